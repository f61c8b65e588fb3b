"""The less usual paths of `evals.py improve`: its limits, its seal, and its count of earlier tests."""

import json
import random
from pathlib import Path

import pytest
from support.helpers import record_of, same
from support.helpers import rows_of as rows_of_file
from support.improving import FLAGS, STRONG, WRITER, answer, cases, named, serve, spec, writer_calls
from support.provider import Fault, Reply

from tastetest.core.table import Table
from tastetest.workflows.improve.holdout import HoldoutLog, rows_of, split
from tastetest.workflows.improve.writer import DraftRules


def test_a_case_in_a_sealed_cluster_is_not_searched_through_an_open_one():
    rows = [{"text": text, "document": n} for n in range(30) for text in ("In every document", f"Only in {n}")]
    parts = split(Table.from_rows(rows, "cases"), ["text"], "document")
    sealed, opened = ({rows[row]["text"] for row in side} for side in (rows_of(parts.sealed), parts.open))
    assert "In every document" in sealed
    assert opened
    assert opened.isdisjoint(sealed)


def test_a_draft_that_makes_far_more_calls_cannot_pass_the_limit(cli, provider):
    async def dithers(question: str, model: str, prompt: str) -> str:
        for step in range(15 * ("Think twice" in prompt)):
            await answer(f"Step {step}", model, prompt)
        return await answer(question, model, prompt)

    serve(provider)
    result = cli(*FLAGS, "--max-calls", 100, "--json", on=spec(60, task=dithers)).json
    assert result["drafts"] == 1
    assert len(provider.calls) <= 100


def test_replayed_calls_count_towards_the_limit_on_cost(cli, provider):
    """The sealed cases are far dearer than expected, so only the limit itself ends the final test."""
    opened, interrupt_after = set(), [30]

    async def task(question: str, model: str, prompt: str) -> str:
        if len(provider.calls) >= interrupt_after[0]:
            raise KeyboardInterrupt
        return await answer(question, model, prompt)

    def dollars(call):
        if not Path("evals/prompts/sealed_tests.jsonl").exists():
            opened.add(call.text)
        return 0.0015 if call.text in opened else 0.009

    serve(provider, gain=0.5)
    plain, paid = provider.respond, []

    def respond(call):
        paid.append(0 if call.body["model"] == WRITER else dollars(call))
        return Reply(plain(call), usage={"prompt_tokens": round(paid[-1] / 0.15e-6), "completion_tokens": 0})

    provider.respond = respond
    command = (*FLAGS, "--max-cost", 0.3, "--concurrency", 1, "--json")
    assert cli(*command, on=spec(60, task=task)).code == 130
    interrupt_after[0] = 10_000
    assert cli(*command, on=spec(60, task=task)).json["sealed_test"] == 1
    assert 0.25 < sum(paid) <= 0.31


def test_a_trial_with_no_visible_call_counts_as_one(cli, provider):
    asked = []

    async def unseen(question: str, prompt: str) -> str:
        asked.append(question)
        return "yes" if "Think twice" in prompt else "no"

    serve(provider)
    result = cli("improve", "--writer-model", WRITER, "--json", on=spec(60, task=unseen)).json
    assert result["verdict"] == "better"
    assert result["calls"] == len(asked[1:]) + len(provider.calls)  # the estimate rehearses one trial


def test_the_search_lowers_a_metric_for_which_lower_is_better(cli, provider):
    def mistaken(prediction: str, expected: str) -> bool:
        return prediction != expected

    serve(provider, gain=0.5)
    chosen = spec(60, metrics=[mistaken])
    chosen.better = {"mistaken": "lower"}
    result = cli(*FLAGS, "--json", on=chosen).json
    assert result["verdict"] == "better"
    assert result["difference"] < 0


def test_only_earlier_tests_that_share_a_case_are_counted(tmp_path):
    looks = HoldoutLog(tmp_path)
    assert looks.take("first", ["a", "b"], "tuned", "parcels", ["question"]) == 1
    assert looks.take("other cases", ["c", "d"], "tuned", "parcels", ["question"]) == 1
    assert looks.take("second", ["b", "e"], "tuned", "parcels", ["question"]) == 2


def test_a_later_test_needs_no_more_evidence_for_a_loss(cli, provider):
    def brief(prompt: str) -> bool:
        return len(prompt) < 30

    def right(prediction: str) -> bool:
        return prediction == "yes"

    serve(provider, gain=0.5)
    first, second = (
        cli(*FLAGS, "--json", on=spec(60, metrics=[right, brief, *map(named, range(3))])).json for _ in range(2)
    )
    assert (second["sealed_test"], second["comparisons"][1]["verdict"]) == (2, "worse")
    assert second["comparisons"][1]["p_adjusted"] == first["comparisons"][1]["p_adjusted"]


def test_an_interrupted_final_test_gives_no_verdict_and_goes_on_later(cli, provider):
    stops = [True]

    async def task(question: str, model: str, prompt: str) -> str:
        if stops and Path("evals/prompts/sealed_tests.jsonl").exists():
            stops.clear()
            raise KeyboardInterrupt
        return await answer(question, model, prompt)

    serve(provider, gain=0.5)
    command = (*FLAGS, "--name", "tuned", "--json")
    assert cli(*command, on=spec(60, task=task)).code == 130
    assert not Path("prompts/tuned.md").exists()
    result = cli(*command, on=spec(60, task=task)).json
    assert (result["verdict"], result["sealed_test"]) == ("better", 1)


@pytest.mark.parametrize("limit", [0.09, 0.2])
def test_a_dear_writer_keeps_within_the_limit_and_leaves_the_test_its_share(cli, provider, limit):
    serve(provider, [f"{STRONG} Style {n}." for n in range(99)])
    plain = provider.respond

    def respond(call):
        written = call.body["max_completion_tokens"] if call.body["model"] == WRITER else 3
        return Reply(plain(call), usage={"prompt_tokens": 40, "completion_tokens": written})

    provider.respond = respond
    ran = cli(*FLAGS, "--max-cost", limit, "--json", on=spec())
    assert (ran.code, ran.json["verdict"], ran.json["n"]) == (0, "better", ran.json["outlook"]["tested"])
    assert limit / 2 < ran.json["cost_usd"] <= limit


def test_a_limit_with_no_room_for_the_writer_is_refused(cli, provider):
    ran = cli(*FLAGS, "--max-cost", 0.02, on=spec())
    assert (ran.code, list(provider.calls)) == (2, [])
    assert "--max-cost 0.02 is too little" in ran.err


async def strict(question: str, model: str, prompt: str) -> str:
    if (reply := await answer(question, model, prompt)) != "yes":
        raise ValueError(f"cannot read {reply}")
    return reply


def test_a_draft_whose_replies_no_longer_crash_the_task_is_better(cli, provider):
    serve(provider, gain=0.4)
    ran = cli(*FLAGS, "--json", on=spec(task=strict))
    assert (ran.code, ran.json["verdict"]) == (0, "better")
    crashed = [row for row in rows_of_file(ran.json["files"][0]) if "cannot read" in row["error"]]
    assert crashed
    assert {float(row["same"]) for row in crashed} == {0}
    assert cli("compare", *ran.json["files"], "--json").json["comparisons"][0]["interval"] == ran.json["interval"]


@pytest.mark.parametrize("bad_reply", ["junk", Fault(400, "not today")])
def test_the_limit_on_calls_holds_over_resumes_though_trials_fail(cli, provider, bad_reply):
    """A call that failed is made again, and may send the resumed search another way."""
    stop_at, draw = [0], random.Random(1)

    async def task(question: str, model: str, prompt: str) -> str:
        if len(provider.calls) >= stop_at[0]:
            raise KeyboardInterrupt
        return await strict(question, model, prompt)

    replies = []

    def respond(call):
        is_writer = call.body["model"] == WRITER
        replies.append(f"Style {draw.random()} for a {{audience}}." if is_writer else draw.choice(["yes", bad_reply]))
        return replies[-1]

    provider.respond = respond
    for stop_at[0] in (200, 330, 10_000):
        ran = cli(*FLAGS, "--max-calls", 500, "--concurrency", 1, "--json", on=spec(task=task))
    paid = sum(isinstance(reply, str) for reply in replies)
    assert paid <= 500
    assert isinstance(bad_reply, Fault) or abs(ran.json["calls"] - paid) <= 2


def test_another_prompt_column_or_folder_keeps_the_seal_and_the_count(cli, provider):
    async def with_tone(question: str, tone: str, model: str, prompt: str) -> str:
        return await answer(question, model, prompt)

    serve(provider)
    first = cli(*FLAGS, "--json", on=spec()).json
    looks = Path("evals/prompts/sealed_tests.jsonl")
    looks.write_text(looks.read_text().rstrip())
    Path("plain.md").write_text("Answer.")
    serve(provider, ["Think twice."])
    changed = spec(rows=[row | {"tone": "warm"} for row in cases(150)], task=with_tone)
    second = cli(*FLAGS, "--prompt", "plain.md", "--out", "elsewhere", "--json", on=changed).json
    assert second["sealed_test"] == 2
    assert len({tuple(row["id"] for row in rows_of_file(each["files"][0])) for each in (first, second)}) == 1
    assert cli(*FLAGS, "--estimate", "--json", on=spec()).json["look"] == 3


def test_a_score_with_no_range_can_always_be_beaten(cli, provider):
    def points(prompt: str) -> float:
        return 9.0 if "Think twice" in prompt else 4.0

    serve(provider)
    ran = cli(*FLAGS, on=spec(60, metrics=[points]))
    assert "on the open cases: points 4 (" in ran.err
    assert "is better on the sealed cases" in ran.out


def test_a_prompt_that_passes_every_case_is_left_alone(cli, provider):
    provider.respond = lambda call: "yes"
    ran = cli(*FLAGS, on=spec(60, metrics=[lambda prediction: prediction == "yes"]))
    assert "The search ended because no open case failed." in ran.out
    assert not writer_calls(provider)


@pytest.mark.parametrize(
    "reply", ["````\n{}\n````", "```text\n{}\n```", "```\nAnswer.\n```\nor rather\n```\nReply.\n```\nGood luck."]
)
def test_a_draft_keeps_its_own_fences_and_nothing_around_it(cli, provider, reply):
    draft = f"{STRONG} Use <thinking>x</thinking>, and \\boxed{{y}}.\n```json\n[1]\n```"
    serve(provider, [Reply(reply.replace("{}", draft)), Reply(f"```\n{draft}\n```")])
    cli(*FLAGS, "--name", "tuned.v2", on=spec(60))
    assert Path("prompts/tuned.v2.md").read_text() == draft
    cli("--model", "gpt-4o-mini", "--prompt", "tuned.v2", "--limit", 1, "--name", "again", on=spec(60))
    assert record_of("again")["prompt"] == "tuned.v2"


@pytest.mark.parametrize("before", ["Here it is:\n", "<think>It needs a format.</think>\n"])
def test_a_draft_keeps_its_own_reasoning_tags_after_the_writers_remarks(cli, provider, before):
    draft = f"{STRONG} Reply like this:\n<thinking>\nyour steps\n</thinking>\nyour answer"
    serve(provider, [Reply(f"{before}```\n{draft}\n```")])
    cli(*FLAGS, "--name", "tuned", on=spec(60))
    assert Path("prompts/tuned.md").read_text() == draft


def test_the_help_offers_only_what_improve_takes(cli, capsys):
    with pytest.raises(SystemExit):
        cli("improve", "--help", on=spec(60))
    text = " ".join(capsys.readouterr().out.split())
    assert "the prompt to improve" in text
    assert not any(flag in text for flag in ("--sample", "--race", "default: the first (repeatable)"))


def test_a_metric_that_fails_on_the_drafts_answers_could_hide_a_loss(cli, provider):
    def safe(question: str, prompt: str) -> bool:
        if "Think twice" in prompt and "1" in question:
            raise ValueError("the judge refused")
        return True

    serve(provider, gain=0.5)
    ran = cli(*FLAGS, on=spec(60, metrics=[same, safe]))
    assert ran.code == 3
    assert "but too many cases are unscored on safe. Keep the original" in ran.out


def test_a_value_inside_a_json_cell_is_a_copy_too():
    rows = [{"text": f"Letter {n}", "expected": {"order": f"zx{n}qq", "paid": True}} for n in range(5)]
    table = Table.from_rows(rows, "cases")
    rules = DraftRules("Extract.", table, list(table.columns), dict(enumerate("abcde")))
    assert rules.problem("Extract the order, such as zx3qq.", shown=[3])
    assert not rules.problem("Extract the order, and whether paid is true.", shown=[3])


def test_the_final_test_shrinks_to_fit_a_draft_that_takes_more_calls(cli, provider):
    async def thorough(question: str, model: str, prompt: str) -> str:
        for step in range(4 * ("Think twice" in prompt)):
            await answer(f"Step {step}", model, prompt)
        return await answer(question, model, prompt)

    serve(provider, gain=0.5)
    ran = cli(*FLAGS, "--max-calls", 700, "--json", on=spec(120, task=thorough))
    assert (ran.code, ran.json["verdict"]) == (0, "better")
    assert 12 <= ran.json["n"] < ran.json["outlook"]["tested"]
    assert len(provider.calls) <= 700


def test_a_search_that_could_go_on_stops_in_time_for_a_whole_final_test(cli, provider):
    serve(provider, [f"{STRONG} Style {n}." for n in range(99)], gain=0.2)
    ran = cli(*FLAGS, "--max-calls", 300, "--json", on=spec())
    assert ran.json["drafts"] > 1
    assert (ran.code, ran.json["n"]) == (0, ran.json["outlook"]["tested"])


def test_rows_with_the_same_inputs_are_one_case(cli, provider):
    serve(provider, gain=0.5)
    rows = [row | {"id": f"{row['id']}-{copy}"} for row in cases(50) for copy in range(5)]
    result = cli(*FLAGS, "--json", on=spec(rows=rows)).json
    asked = [row["question"] for row in rows_of_file(result["files"][0])]
    assert 20 < result["n"] == len(asked) == len(set(asked))


def test_a_prompt_that_is_a_list_is_improved_as_json(cli, provider):
    async def task(question: str, model: str, prompt: list) -> str:
        return await answer(question, model, prompt[0]["content"])

    better = [{"role": "system", "content": "Think twice."}]
    serve(provider, ["Think twice.", '{"content": "Think twice."}', json.dumps(better)], gain=0.5)
    chosen = spec(60, task=task)
    chosen.prompts = {"weak": [{"role": "system", "content": "Answer."}]}
    result = cli(*FLAGS, "--name", "tuned", "--json", on=chosen).json
    assert result["verdict"] == "better"
    assert result["refused"]["it is not a JSON list, as the prompt was"] >= 2
    assert json.loads(Path("prompts/tuned.json").read_text()) == better
    assert cli("--model", "gpt-4o-mini", "--prompt", "tuned", "--limit", 1, on=chosen).code == 0
    assert provider.calls[-1].system == "Think twice."


def test_more_metrics_need_a_larger_gain(cli, provider):
    one, three = (
        cli(*FLAGS, "--estimate", "--json", on=spec(metrics=list(map(named, range(count))))).json for count in (1, 3)
    )
    assert three["smallest_gain"] == pytest.approx(one["smallest_gain"] * 1.155, rel=0.01)
