"""The less usual paths of `evals.py improve`: its limits, its seal, and its count of earlier tests."""

from pathlib import Path

from provider import Reply
from test_improve import FLAGS, STRONG, WRITER, answer, named, serve, spec

from tastetest.core.table import Table
from tastetest.workflows.improve.looks import Looks
from tastetest.workflows.improve.seal import rows_of, split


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
        if not Path("prompts/sealed_tests.jsonl").exists():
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
    looks = Looks(tmp_path)
    assert looks.take("first", ["a", "b"], "tuned") == 1
    assert looks.take("other cases", ["c", "d"], "tuned") == 1
    assert looks.take("second", ["b", "e"], "tuned") == 2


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
        if stops and Path("prompts/sealed_tests.jsonl").exists():
            stops.clear()
            raise KeyboardInterrupt
        return await answer(question, model, prompt)

    serve(provider, gain=0.5)
    command = (*FLAGS, "--name", "tuned", "--json")
    assert cli(*command, on=spec(60, task=task)).code == 130
    assert not Path("prompts/tuned.md").exists()
    result = cli(*command, on=spec(60, task=task)).json
    assert (result["verdict"], result["sealed_test"]) == ("better", 1)


def test_a_search_that_could_go_on_stops_in_time_for_a_whole_final_test(cli, provider):
    serve(provider, [f"{STRONG} Style {n}." for n in range(99)], gain=0.2)
    ran = cli(*FLAGS, "--max-calls", 300, "--json", on=spec())
    assert ran.json["drafts"] > 1
    assert (ran.code, ran.json["n"]) == (0, ran.json["outlook"]["tested"])
