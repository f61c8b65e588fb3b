"""The cases that `improve` holds out, its final test, and its count of earlier tests."""

from pathlib import Path

import pytest
from support.helpers import rows_of as rows_of_file
from support.helpers import same
from support.improving import FLAGS, answer, cases, named, serve, spec, writer_calls
from support.provider import Fault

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


def test_a_metric_that_fails_on_the_drafts_answers_could_hide_a_loss(cli, provider):
    def safe(question: str, prompt: str) -> bool:
        if "Think twice" in prompt and "1" in question:
            raise ValueError("the judge refused")
        return True

    serve(provider, gain=0.5)
    ran = cli(*FLAGS, on=spec(60, metrics=[same, safe]))
    assert ran.code == 3
    assert "but too many cases are unscored on safe. Keep the original" in ran.out


@pytest.mark.parametrize("is_for_good", [False, True])
def test_a_final_test_with_many_errors_is_retried_by_the_same_command(cli, provider, is_for_good):
    serve(provider, gain=0.5)
    answer, down = provider.respond, [True]

    def respond(call):
        is_final_test = Path("evals/prompts/sealed_tests.jsonl").exists()
        return Fault(400) if is_final_test and down[0] and "1" in call.text else answer(call)

    provider.respond = respond
    first = cli(*FLAGS, "--name", "tuned", on=spec(60))
    assert (first.code, "of the final test got no answer" in first.err, "Keep the" in first.out) == (3, True, False)
    down[0], writer_had = is_for_good, len(writer_calls(provider))
    second = cli(*FLAGS, "--name", "tuned", "--json", on=spec(60))
    assert (second.code, second.json["sealed_test"]) == (3 if is_for_good else 0, 1)
    assert len(writer_calls(provider)) == writer_had and Path("prompts/tuned.md").exists()


def test_a_value_inside_a_json_cell_is_a_copy_too():
    rows = [{"text": f"Letter {n}", "expected": {"order": f"zx{n}qq", "paid": True}} for n in range(5)]
    table = Table.from_rows(rows, "cases")
    rules = DraftRules("Extract.", table, list(table.columns), dict(enumerate("abcde")))
    assert rules.problem("Extract the order, such as zx3qq.", shown=[3])
    assert not rules.problem("Extract the order, and whether paid is true.", shown=[3])


def test_rows_with_the_same_inputs_are_one_case(cli, provider):
    serve(provider, gain=0.5)
    rows = [row | {"id": f"{row['id']}-{copy}"} for row in cases(50) for copy in range(5)]
    result = cli(*FLAGS, "--json", on=spec(rows=rows)).json
    asked = [row["question"] for row in rows_of_file(result["files"][0])]
    assert 20 < result["n"] == len(asked) == len(set(asked))


def test_more_metrics_need_a_larger_gain(cli, provider):
    one, three = (
        cli(*FLAGS, "--estimate", "--json", on=spec(metrics=list(map(named, range(count))))).json for count in (1, 3)
    )
    assert three["smallest_gain"] == pytest.approx(one["smallest_gain"] * 1.155, rel=0.01)
