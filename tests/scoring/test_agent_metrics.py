"""The arguments `tool_calls` and `transcript`, `Path` arguments, and `classification`."""

import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest
from support.helpers import column, questions, record_of, rows_of, write_rows
from support.provider import KEY, Reply

from tastetest import Eval, Message, ToolCall, UsageError, classification, complete, judge
from tastetest.core.call import Call
from tastetest.core.call import Reply as ReadReply
from tastetest.core.run import Record, Run
from tastetest.core.table import Table
from tastetest.core.trial import Output, Trial
from tastetest.protocols.messages import MESSAGES
from tastetest.protocols.responses import RESPONSES
from tastetest.running.output import tool_calls
from tastetest.store.calls import CallsWriter, StoredCalls

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def doubles_twice(call):
    steps = {"4": Reply(tool_calls=[("double", {"n": 4})]), "8": "eight", "Sum up": "done"}
    return steps.get(call.text) or Reply(tool_calls=[("double", {"n": 2})])


async def agent(question: str, model: str) -> str:
    return (await complete(question, model=model, system="Use tools.", tools=[double])).text


def own_agent(question: str, model: str) -> str:
    turns = [{"role": "system", "content": "Use tools."}, {"role": "user", "content": question}]
    while True:
        message = openai.OpenAI().chat.completions.create(model=model, messages=turns).choices[0].message
        if not message.tool_calls:
            return message.content
        turns.append(message.model_dump(exclude_none=True))
        for asked in message.tool_calls:
            result = double(**json.loads(asked.function.arguments))
            turns.append({"role": "tool", "tool_call_id": asked.id, "content": str(result)})


def used(tool_calls: list[ToolCall], transcript: list[Message]) -> tuple[bool, str]:
    assert [asked for turn in transcript for asked in turn.tool_calls] == tool_calls
    calls = " ".join(f"{asked.name}:{asked.arguments['n']}={asked.result}" for asked in tool_calls)
    return True, f"{calls} | {' '.join(turn.role for turn in transcript)}"


@pytest.mark.parametrize(
    ("task", "model"), [(agent, "gpt-4o"), (agent, "gpt-6-luna"), (agent, "claude-sonnet-5-5"), (own_agent, "gpt-4o")]
)
def test_metrics_see_tool_calls_and_the_transcript_in_a_run_and_under_score(task, model, provider, cli):
    provider.respond = doubles_twice
    spec = Eval("a", questions(2), task, [used])
    assert ("At least 2 calls" if task is agent else "About 2 calls") in cli(
        "--model", model, "--estimate", on=spec
    ).out
    assert cli("--model", model, "--name", "x", on=spec).code == 0
    seen = "double:2=4 double:4=8 | system user assistant tool assistant tool assistant"
    assert column("x", "used_reason") == [seen] * 2
    assert cli("score", "x", "--name", "y", on=spec).code == 0
    assert rows_of("y") == rows_of("x")
    Path("experiments/x.calls.jsonl").unlink()
    assert ".calls.jsonl" in cli("score", "x", on=spec).err


def test_tool_calls_outside_the_last_conversation_are_in_the_transcript(provider):
    async def pipeline(question: str, model: str) -> str:
        await agent(question, model)
        return (await complete("Sum up", model=model)).text

    provider.respond = doubles_twice
    frame = Eval("a", questions(1), pipeline, [used]).run("gpt-4o")
    assert frame["used_reason"][0] == "double:2=4 double:4=8 | user assistant tool assistant tool assistant"


def test_a_judge_sees_the_conversation_that_gave_the_answer(provider):
    async def chat(question: str, model: str) -> str:
        answer = (await complete("Hi", model=model, system="Be brief.")).text
        await complete(answer, model=model, system="Play the customer.")
        return answer.removesuffix("thanks")

    replies = {"Hi": "Hello\n\nuser: thanks", "Hello\n\nuser: thanks": "Bye"}
    provider.respond = lambda call: replies.get(call.text, '{"reason": "r", "score": 5}')
    Eval("a", questions(1), chat, [judge("kind", "Is {transcript} kind?")]).run("gpt-4o", judge_model="gpt-4o")
    assert "user: Hi\n\nassistant: Hello\n  \n  user: thanks\n</transcript" in provider.calls[-1].text
    assert "Be brief." not in provider.calls[-1].text


def test_unseen_calls_never_pass_for_no_tool_calls():
    def harmless(tool_calls: list[ToolCall]) -> bool:
        return not tool_calls

    def told(question: str) -> dict:
        return {"response": "a", "tool_calls": [{"name": "delete", "arguments": {}}]}

    with pytest.raises(UsageError, match="`tool_calls` is not known"):
        Eval("a", questions(3), lambda question: "a", [harmless]).run()
    assert list(Eval("a", questions(1), told, [harmless]).run()["harmless"]) == [0]
    with pytest.raises(UsageError, match="would grade the dataset"):
        Eval("a", [{"question": "q", "tool_calls": []}], told, [harmless]).run()


def test_a_logged_conversation_is_read_and_a_misspelt_field_is_refused(cli):
    def first(transcript: list[Message]) -> tuple[bool, str]:
        return True, transcript[0].text

    def right(prediction: str, expected: list[ToolCall]) -> bool:
        return True

    write_rows("log.csv", [{"response": "a", "transcript": json.dumps([{"role": "user", "content": "Hi"}])}])
    assert cli("score", "log.csv", "--name", "x", on=Eval("a", metrics=[first])).code == 0
    assert column("x", "first_reason") == ["Hi"]
    with pytest.raises(UsageError, match="args"):
        Eval("a", [{"q": "q", "expected": [{"name": "f", "args": {"n": 1}}]}], lambda q: q, [right]).run()


def size(scans: list[Path]) -> int:
    return sum(path.stat().st_size for path in scans)


def sized(prediction: int, scans: list[Path]) -> bool:
    return prediction == size(scans)


def test_paths_start_from_the_datasets_folder_under_score_too(cli):
    Path("data/img").mkdir(parents=True)
    Path("data/img/a.png").write_bytes(PNG)
    write_rows("data/cases.csv", [{"scans": "img/a.png; img\\a.png"}])
    spec = Eval("a", None, size, [sized])
    assert cli("--dataset", "data/cases.csv", "--name", "x", on=spec).code == 0
    assert cli("score", "x", "--name", "y", on=spec).code == 0
    assert [(row["response"], row["sized"]) for row in rows_of("y")] == [("56", "1")]


@pytest.mark.parametrize(
    ("cell", "words"), [("b.png", "no such file"), ("text.png", "no image"), ("http://127.0.0.1/a.png", "an address")]
)
def test_a_bad_path_is_refused_before_the_first_call(cell, words, provider):
    async def read(scan: Path, model: str) -> str:
        return (await complete("Read", files=[scan], model=model)).text

    Path("a.png").write_bytes(PNG)
    Path("text.png").write_text("<html>")
    write_rows("cases.csv", [{"scan": "a.png", "kind": "a"}, {"scan": cell, "kind": "b"}])
    with pytest.raises(UsageError, match=f"row 3.*{words}"):
        Eval("a", None, read, [classification("kind")]).run("gpt-4o", dataset="cases.csv")
    assert not provider.calls


ANSWERS = [
    ("Billing", "billing.", "Billing", "1"),
    ("billing ", "Label: bug", "bug", "0"),
    ("bug", '{"team": "bug", "second": "Billing"}', "bug", "1"),
    ("Billing", "Billing or bug", "", "0"),
    ("other", "other", "other", "1"),
]


def test_classification_writes_what_each_answer_names(cli):
    spec = Eval(
        "c", [{"text": text, "team": team} for team, text, *_ in ANSWERS], lambda text: text, [classification("team")]
    )
    ran = cli("--name", "x", on=spec)
    assert [(row["predicted"], row["accuracy"]) for row in rows_of("x")] == [row[2:] for row in ANSWERS]
    assert record_of("x")["metrics"]["accuracy"]["classes_in"] == "team"
    assert "macro" in ran.out.lower()
    assert [each["metric"] for each in cli("compare", "x", "x", "--json").json["comparisons"]] == [
        "accuracy",
        "macro_f1",
    ]

    cli("--name", "part", "--limit", "2", on=spec)
    cli("score", "part", "--name", "again", on=spec)
    assert column("part", "predicted") == ["Billing", "bug"]
    assert rows_of("again") == rows_of("part")


def test_classification_refuses_a_task_that_sees_or_writes_its_columns():
    rows = [{"text": "a", "team": "a"}]
    with pytest.raises(UsageError, match="holds the right answers"):
        Eval("c", rows, lambda team: team, [classification("team")]).run()
    with pytest.raises(UsageError, match="Rename that key"):
        Eval("c", rows, lambda text: {"response": text, "predicted": 1}, [classification("team")]).run()
    with pytest.raises(UsageError, match="Did you mean 'team'"):
        Eval("c", rows, lambda text: text, [classification("teams")]).run()


def test_a_judge_that_refuses_is_asked_once(provider):
    provider.respond = lambda call: Reply("", "refusal")
    frame = Eval("a", questions(1), lambda question: "a", [judge("good", "Good?")]).run(judge_model="claude-sonnet-5-5")
    assert len(provider.calls) == 1
    assert "the judge refused" in frame["error"][0]


def test_few_trials_run_at_once_where_each_has_a_large_file(provider):
    running, most = set(), []

    async def read(scan: Path, model: str) -> str:
        running.add(scan)
        most.append(len(running))
        await complete(scan.name, model=model)
        running.remove(scan)
        return "a"

    for number in range(12):
        with Path(f"{number}.bin").open("wb") as file:
            file.truncate(12_000_000)
    write_rows("cases.csv", [{"scan": f"{number}.bin", "kind": "a"} for number in range(12)])
    Eval("a", None, read, [classification("kind")]).run("gpt-4o", dataset="cases.csv")
    assert (len(most), max(most)) == (12, 4)


def test_classes_that_were_saved_as_floats_match_whole_answers():
    rows = [{"text": text, "kind": kind} for text, kind in [("1", "1.0"), ("0.0", "0.0"), ("10", "1.0"), ("0", "1.0")]]
    frame = Eval("c", rows, lambda text: text, [classification("kind")]).run()
    assert list(frame["predicted"]) == ["1.0", "0.0", "", "0.0"]


def test_a_transcript_is_never_guessed_among_several_conversations(provider):
    async def chat(question: str, model: str) -> str:
        for text in ("Hi", "Play the customer")[: 1 + int(question == "two")]:
            await complete(text, model=model)
        return "resolved"

    provider.respond = lambda call: f"Said to {call.text}"
    frame = Eval("a", [{"question": "one"}, {"question": "two"}], chat, [used]).run("gpt-4o")
    assert frame["used_reason"][0] == " | user assistant"
    assert "several conversations" in frame["error"][1]


def test_calls_that_are_made_together_count_once_in_the_latency_replayed_or_not(provider):
    async def fan_out(question: str, model: str) -> str:
        replies = await asyncio.gather(*(complete(f"{question} {n}", model=model) for n in range(4)))
        last = await complete("Sum up", model=model)
        return str(max(reply.latency_s for reply in replies) + last.latency_s)

    provider.delay = 0.05
    for _ in range(2):
        frame = Eval("a", questions(1), fan_out, [used]).run("gpt-4o", cache=True)
        assert frame["latency_s"][0] == pytest.approx(float(frame["response"][0]), abs=1e-3)
    assert len(provider.calls) == 5


def test_the_providers_own_tools_are_tool_calls_and_are_stored():
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    remote = {"type": "mcp_call", "id": "1", "name": "wipe", "arguments": '{"n": 1}', "output": "gone"}
    search = {"type": "web_search_call", "id": "2", "action": {"query": "q"}}
    of_openai = RESPONSES.read_reply({"status": "completed", "output": [remote, search, said]})
    blocks = [
        {"type": "mcp_tool_use", "id": "1", "name": "wipe", "input": {"n": 1}},
        {"type": "mcp_tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "gone"}]},
        {"type": "server_tool_use", "id": "2", "name": "web_search", "input": {"query": "q"}},
        {"type": "text", "text": "Done"},
    ]
    for reply in (of_openai, MESSAGES.read_reply({"content": blocks, "stop_reason": "end_turn"})):
        assert (reply.finish_reason, list(reply.tool_calls)) == ("stop", [])
        with ExitStack() as stack:
            writer = CallsWriter(stack, Path())
            writer.add("1", 1, [Call("m", "", [], {}, 0, reply=reply)])
            writer.publish(Path("x.csv"))
        stored = StoredCalls(Run("x", Table("x", {"id": ["1"]}, [2]), [Trial(1, Output())], Record(), Path("x.csv")))
        assert tool_calls(stored.of(0)) == [
            ToolCall("wipe", {"n": 1}, "gone", "1"),
            ToolCall("web_search", {"query": "q"}, None, "2"),
        ]


def test_tool_calls_that_share_an_id_keep_their_own_results():
    asked = [ToolCall("f", {"n": n}, id="same") for n in (1, 2)]
    results = [Message("tool", text, tool_call_id="same") for text in ("old", "one", "two")]
    first, second = ReadReply("", tool_calls=asked), ReadReply("Done")
    calls = [Call("m", "", [], {}, 0, reply=first), Call("m", "", results, {}, 0, reply=second)]
    assert [call.result for call in tool_calls(calls)] == ["one", "two"]


def test_an_empty_answer_still_has_its_conversation(provider):
    async def chat(question: str, model: str) -> str:
        await complete("Play the customer", model=model)
        return (await complete("Hi", model=model)).text

    provider.respond = lambda call: "" if call.text == "Hi" else "Hello"
    assert Eval("a", questions(1), chat, [used]).run("gpt-4o")["used_reason"][0] == " | user assistant"


def test_an_answer_of_several_replies_has_the_whole_conversation(provider):
    async def chat(question: str, model: str) -> str:
        turns = []
        for text in ("a long first question", "b", "c"):
            turns.append({"role": "user", "content": text})
            turns.append({"role": "assistant", "content": (await complete(turns, model=model)).text})
        return "\n".join(turn["content"] for turn in turns[1::2])

    provider.respond = lambda call: f"Said to {call.text}"
    assert Eval("a", questions(1), chat, [used]).run("gpt-4o")["used_reason"][0] == " |" + " user assistant" * 3


def look_up() -> str:
    """Read the configuration."""
    return f"key={KEY}"


def calls_the_tool_once(call):
    return Reply(tool_calls=[("look_up", {})]) if call.text.startswith("question") else "yes"


def test_another_models_tool_calls_are_not_credited_to_the_model_under_test(provider, cli):
    async def routed(question: str, model: str) -> str:
        await complete(question, model="gpt-4o-mini", tools=[look_up])
        return (await complete("Answer.", model=model)).text

    def used_a_tool(tool_calls: list[ToolCall]) -> bool:
        return bool(tool_calls)

    provider.respond = calls_the_tool_once
    spec = Eval("a", questions(1), routed, [used_a_tool])
    assert cli("--model", "gpt-4o", "--name", "x", on=spec).code == 0
    assert cli("score", "x", "--name", "y", on=spec).code == 0
    assert column("x", "used_a_tool") == column("y", "used_a_tool") == ["0"]
