"""NAME.calls.jsonl: each trial's calls, beside its CSV."""

import base64
import json
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import ask, column, questions, rows_of, same, write_rows
from support.provider import Reply

from tastetest import Eval, complete, judge
from tastetest.core.call import Attachment, Call, Message, ToolCall
from tastetest.core.call import Reply as StoredReply
from tastetest.core.run import Record, Run
from tastetest.core.table import Table
from tastetest.core.trial import Output, Trial
from tastetest.running.output import tool_calls as tool_calls_in
from tastetest.store.calls import CallsWriter, StoredCalls
from tastetest.store.runs import load


def calls_of(name):
    run = load(Path(f"experiments/{name}.csv"))
    stored = StoredCalls(run)
    return [stored.of(row) for row in range(len(run.trials))]


@pytest.mark.parametrize("with_ids", [True, False])
def test_calls_stay_with_their_rows_through_sorting_and_scoring(with_ids, cli, provider):
    provider.respond = lambda call: (
        '{"reason": "so", "score": 7}' if call.system else Reply(f"{call.text} {len(provider.calls)}", reasoning="Hm.")
    )
    rows = [row | {"id": n} if with_ids else row for n, row in enumerate(questions(4))]
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "run", on=Eval("e", rows, ask, [judge("good", "Good?")]))
    write_rows("experiments/run.csv", rows_of("run")[::-1])
    for row, (answering, judging) in zip(rows_of("run"), calls_of("run"), strict=True):
        assert (answering.messages[0].text, answering.reply.text) == (row["question"], row["response"])
        assert (answering.reply.reasoning, answering.metric, judging.metric) == ("Hm.", None, "good")
        assert answering.reply.cost_usd == pytest.approx(float(row["cost_usd"]))

    cli("score", "run", "--name", "again", on=Eval("e", rows, ask, [same]))
    assert calls_of("again") == [calls[:1] for calls in calls_of("run")]


def test_what_many_trials_share_is_stored_once(cli, provider):
    system, template = "Be brief. " * 50, "Some rules.\n\n" * 200
    image = base64.b64encode(random.Random(0).randbytes(30_000)).decode()

    async def task(question):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        turns = [{"role": "user", "content": [picture]}, {"role": "user", "content": template + question}]
        return await complete(turns, system=system)

    cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(50), task, [same]))
    stored = Path("experiments/run.calls.jsonl").read_text()
    assert (stored.count(system), stored.count(image), stored.count("Some rules.")) == (1, 1, 200)
    assert "authorization" not in stored.lower()
    messages = calls_of("run")[7][0].messages
    assert (messages[1].files, messages[2].text) == ([Attachment("image/png", image)], f"{template}question 7")


texts = st.text(max_size=9) | st.text('ab\n"', min_size=1, max_size=5).map(lambda text: text * 300)
values = st.dictionaries(st.sampled_from(["shared", "text", "calls"]), texts | st.integers(), max_size=2)
tool_calls = st.lists(st.builds(ToolCall, texts, values, st.none() | texts, texts), max_size=2).map(
    lambda own: own or ()
)
files = st.lists(st.builds(Attachment, texts, texts), max_size=2).map(lambda own: own or ())
counts = st.none() | st.integers(0, 2)
replies = st.builds(StoredReply, texts, input_tokens=counts, cost_usd=counts, reasoning=texts, tool_calls=tool_calls)
messages = st.builds(Message, st.sampled_from(["user", "tool"]), texts, texts, tool_calls, files, texts)
calls = st.builds(
    Call,
    texts,
    texts,
    st.lists(messages, max_size=2),
    values,
    st.integers(0, 9),
    st.sampled_from([None, "m"]),
    st.none() | replies,
    texts,
)


@given(st.lists(calls, max_size=2), st.sampled_from(["1", 'x", "calls": [', "é"]))
def test_what_is_written_is_read_back(own, case):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        path, writer = Path(folder, "run.csv"), CallsWriter(stack, Path(folder))
        writer.add(case, 1, own)
        writer.publish(path)
        run = Run("run", Table.from_rows([{"id": case}], "cases"), [Trial(1, Output())], Record(), path)
        assert StoredCalls(run).of(0) == own
        assert StoredCalls(run).behind_answer(0) == [call for call in own if call.metric is None]


def stored_and_read(requests):
    """The calls that send these requests, as they are read back, and the size of their file."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        path, writer = Path(folder, "run.csv"), CallsWriter(stack, Path(folder))
        writer.add("1", 1, [Call("m", "", messages, {}, 0) for messages in requests])
        writer.publish(path)
        run = Run("run", Table.from_rows([{"id": 1}], "cases"), [Trial(1, Output())], Record(), path)
        return StoredCalls(run).of(0), path.with_suffix(".calls.jsonl").stat().st_size


@given(st.lists(st.lists(st.sampled_from([1, True, 1.0, "a"]), max_size=6), max_size=6))
def test_requests_that_overlap_in_any_way_are_read_back(arguments):
    requests = [[Message("assistant", tool_calls=[ToolCall("f", {"n": n})]) for n in own] for own in arguments]
    read, _ = stored_and_read(requests)
    assert repr([call.messages for call in read]) == repr(requests)  # since 1 == True


def conversation(steps, seed, *, long_arguments=False):
    chance, turns = random.Random(seed), [Message("system", "Play."), Message("user", "Go.")]
    for step in range(steps):
        asked = [ToolCall("write", {"text": chance.randbytes(500).hex()}, id=str(step))] if long_arguments else ()
        turns.append(Message("assistant", chance.choice(["yes", "no"]), tool_calls=asked))
        turns.append(Message("user", chance.choice(["ok", "why"])))
    return turns


def requests_of(habit, steps):
    turns, other = conversation(steps, 1, long_arguments=habit == "long arguments"), conversation(steps, 2)
    for step in range(1, steps + 1):
        if habit == "a changing system prompt":
            yield [Message("system", f"Step {step}."), *turns[1 : 2 * step]]
        elif habit == "a passing last turn":
            yield [*turns[: 2 * step], Message("user", f"Step {step}.")]
        else:
            yield turns[: 2 * step]
        if habit == "two conversations":
            yield other[: 2 * step]


@pytest.mark.parametrize(
    "habit", ["short turns", "long arguments", "two conversations", "a changing system prompt", "a passing last turn"]
)
def test_the_file_and_what_is_read_grow_in_step_with_the_conversation(habit):
    _, half = stored_and_read(list(requests_of(habit, 50)))
    requests = list(requests_of(habit, 100))
    read, whole = stored_and_read(requests)
    assert [call.messages for call in read] == requests
    assert whole < 2.2 * half
    assert len({id(message) for call in read for message in call.messages}) <= 4 * len(requests)


def test_a_long_conversation_is_stored_scored_and_shown_once(cli, provider):
    provider.respond = lambda call: f"reply {len(provider.calls)}."

    async def task(question):
        turns = []
        for step in range(20):
            turns.append({"role": "user", "content": f"turn {step}."})
            reply = await complete(turns, system=f"It is step {step}.")
            turns.append({"role": "assistant", "content": reply.text})
        return reply.text

    def turn_count(prediction: str, transcript: list) -> float:
        return len(transcript)

    assert cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(1), task, [same])).code == 0
    assert cli("score", "run", "--name", "again", on=Eval("e", questions(1), task, [turn_count])).code == 0
    assert column("again", "turn_count") == ["41"]
    assert Path("experiments/again.calls.jsonl").read_text().count("turn 5.") == 1
    assert cli("view", "again", "--html", "report.html").code == 0
    assert Path("report.html").read_text(encoding="utf-8").count("turn 5.") == 1


def test_each_tool_call_gets_its_result_from_the_first_request_that_has_one():
    replies = [StoredReply("", tool_calls=[ToolCall("f", id=name)]) for name in ("late", "never", "soon")]
    results = [[], [], [Message("tool", "a", tool_call_id="late")], [Message("tool", "b", tool_call_id="soon")]]
    replies.append(StoredReply("Done."))
    own = [Call("m", "", turns, {}, 0, reply=reply) for turns, reply in zip(results, replies, strict=True)]
    assert [made.result for made in tool_calls_in(own)] == ["a", None, "b"]
    assert replies[0].tool_calls[0].result is None


def asked(question: str, prediction: str, transcript: list) -> bool:
    return [turn.text for turn in transcript[-2:]] == [question, prediction]


def run_and_edit(cli, rows, edit):
    """Run on `rows`, and replace the rows of the CSV with what `edit` makes of them."""
    assert cli("--model", "gpt-4o", "--name", "run", on=Eval("e", rows, ask, [same])).code == 0
    write_rows("experiments/run.csv", edit(rows_of("run")))


def score_again(cli, source="run", name="again", *more):
    return cli("score", source, "--name", name, *more, on=Eval("e", questions(1), ask, [asked]))


@pytest.mark.parametrize(
    ("ids", "saved_as"),
    [
        (["001", "002", "010"], ["1", "2", "10"]),
        (["1", "2", "3"], ["1.0", "2.0", "3.0"]),
        (["001", "1", "02"], ["001", "1", "2"]),
    ],
)
def test_calls_follow_an_id_that_a_spreadsheet_rewrote(ids, saved_as, cli, provider):
    rows = [row | {"id": name} for row, name in zip(questions(3), ids, strict=True)]
    run_and_edit(cli, rows, lambda rows: [row | {"id": name} for row, name in zip(rows, saved_as, strict=True)][::-1])
    for source, name in [("run", "again"), ("again", "third")]:
        assert score_again(cli, source, name).code == 0
        assert column(name, "asked") == ["1"] * 3


@pytest.mark.parametrize("change", [{"weight": "1.5", "is_new": "TRUE"}, {"weight": "2"}, {"my_label": "pass"}])
def test_calls_follow_a_row_without_an_id_whose_cells_were_saved_again(change, cli, provider):
    provider.respond = lambda call: f"answer {len(provider.calls)}"
    rows = [row | {"weight": "1.50", "is_new": "true"} for row in questions(2) * 2]
    run_and_edit(cli, rows, lambda rows: [row | change for row in rows[::-1]])
    assert score_again(cli).code == 0
    assert column("again", "asked") == ["1"] * 4


def test_rows_with_the_same_cells_keep_their_own_calls_when_sorted(cli, provider):
    provider.respond = lambda call: f"answer {len(provider.calls)}"
    run_and_edit(cli, questions(1) * 4, lambda rows: rows[::-1])
    assert score_again(cli).code == 0
    assert column("again", "asked") == ["1"] * 4


def test_calls_stay_with_a_row_whose_answer_was_edited_or_whose_secret_was_masked(cli, provider, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "shop-key-0123456789")
    rows = [row | {"account": "shop-key-0123456789"} for row in questions(2)]
    run_and_edit(cli, rows, lambda rows: [row | {"response": "new"} for row in rows])
    assert [calls[0].messages[0].text for calls in calls_of("run")] == ["question 0", "question 1"]


def test_a_row_that_no_longer_fits_its_calls_is_reported(cli, provider):
    rows = [row | {"id": n} for n, row in enumerate(questions(2))]
    run_and_edit(cli, rows, lambda rows: [rows[0], rows[1] | {"id": "renamed"}])
    ran = score_again(cli)
    assert (ran.code, column("again", "asked")) == (3, ["1", ""])
    assert "no calls for 1 of 2 rows, such as row 3" in ran.err


DAMAGE = {
    "cut in its calls": lambda lines: [*lines[:-1], lines[-1][:-30]],
    "cut in its name": lambda lines: [*lines[:-1], lines[-1][:5]],
    "cut and saved with a line end": lambda lines: [*lines[:-1], lines[-1][:-30] + "\n"],
    "cut between lines": lambda lines: lines[:-1],
    "cut in the middle of the file": lambda lines: [lines[-1][:-30] + "\n", *lines[:-1]],
    "without a shared text": lambda lines: [*lines[:-2], lines[-1]],
    "with half a shared text": lambda lines: [*lines[:-2], lines[-2][:-30] + "\n", lines[-1]],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_whole_lines_of_a_damaged_file_are_used_and_the_rest_is_reported(damage, cli, provider):
    run_and_edit(cli, [{"id": n, "question": f"{n} " * 200, "expected": "yes"} for n in range(3)], list)
    path = Path("experiments/run.calls.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    scores = ["" if str(n) == json.loads(lines[-1])["case"] else "1" for n in range(3)]
    path.write_text("".join(DAMAGE[damage](lines)))

    for source, name in [("run", "again"), ("again", "third")]:
        ran = score_again(cli, source, name)
        assert (ran.code, column(name, "asked")) == (3, scores)
        assert f"{source}.calls.jsonl" in ran.err
    assert cli("view", "run", "--html", "report.html").code == 0


def test_lost_calls_are_not_taken_for_none_by_a_metric_with_a_default(cli, provider):
    def no_tools(prediction: str, tool_calls: list | None = None) -> bool:
        return not tool_calls

    run_and_edit(cli, questions(2), list)
    path = Path("experiments/run.calls.jsonl")
    path.write_bytes(path.read_bytes()[:-30])
    assert cli("score", "run", "--name", "again", on=Eval("e", questions(2), ask, [no_tools])).code == 3
    assert sorted(column("again", "no_tools")) == ["", "1"]


def test_another_models_time_is_no_part_of_the_latency(provider):
    async def routed(question: str, model: str) -> str:
        await complete(question, model="gpt-4o-mini")
        return str((await complete("Answer.", model=model)).latency_s)

    provider.respond = lambda call: Reply("yes", delay=0.1)
    frame = Eval("a", questions(1), routed, [same]).run("gpt-4o")
    assert frame["latency_s"][0] == pytest.approx(float(frame["response"][0]), abs=1e-3)


def test_scoring_again_leaves_the_old_judges_long_texts_behind(cli, provider):
    provider.respond = lambda call: '{"reason": "so", "score": 7}' if call.system else "yes"
    judged = Eval("e", questions(2), ask, [judge("good", "Is it kind to the reader? " * 20)])
    cli("--model", "gpt-4o", "--name", "run", on=judged)
    cli("score", "run", "--name", "again", on=Eval("e", questions(2), ask, [same]))
    before, after = (Path(f"experiments/{name}.calls.jsonl").read_text() for name in ("run", "again"))
    assert ("kind to the reader" in before, "kind to the reader" in after, "question 1" in after) == (True, False, True)


def test_scoring_again_without_a_judge_keeps_the_calls_and_their_shared_texts(cli, provider):
    async def task(question):
        return await complete(question, system="Be brief. " * 50)

    cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(5), task, [same]))
    cli("score", "run", "--name", "again", on=Eval("e", questions(5), task, [same]))
    before, after = (Path(f"experiments/{name}.calls.jsonl").read_text().splitlines() for name in ("run", "again"))
    assert len(before) == 6
    assert sorted(after) == sorted(before)
