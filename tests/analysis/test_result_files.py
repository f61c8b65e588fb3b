"""Repeats and metrics under other names, and what is said of a corrected case."""

import json
from pathlib import Path

import pytest
from support.helpers import ask, column, same, scores, write_rows

from tastetest import Eval
from tastetest.core.run import Record, Run
from tastetest.core.table import Table
from tastetest.core.trial import Output, Trial
from tastetest.store.runs import load
from tastetest.store.trial_names import TrialNames


def trials(header, name="trial"):
    """Two runs of 10 tasks and 4 trials. The first passes 3 tasks, and the second 5."""

    def row(run, task, trial):
        unique = run * 1000 + task * 4 + trial
        cells = {"task_id": task, "id": task, "question": f"question {task}", "reward": int(task < 1 + 2 * run)}
        cells |= {name: trial, "random_seed": unique * 7919, "duration": unique / 7, "messages": f"said {unique}"}
        cells |= {"ID": unique, "sample_id": unique}
        return {each: cells[each] for each in header}

    return [write_rows(f"{run}.csv", [row(run, n, r) for r in range(4) for n in range(10)]) for run in (1, 2)]


def assert_ten_cases(ran):
    assert ran.code == 0, ran.err
    (result,) = ran.json["comparisons"]
    assert (result["n"], result["verdict"], result["gains"], result["p_value"]) == (10, "unclear", 2, 0.5)


@pytest.mark.parametrize("name", ["trial", "epoch", "seed", "attempt", "Trial No.", "rollout_index"])
def test_repeats_under_another_name_are_one_case(name, cli):
    assert_ten_cases(cli("compare", *trials(["task_id", name, "reward"], name), "--json"))


@pytest.mark.parametrize(
    "header",
    [
        "id trial reward",
        "trial task_id reward",
        "question reward trial",
        "task_id random_seed reward",
        "task_id trial random_seed reward",
        "task_id trial duration messages reward",
        "ID task_id trial reward",
        "sample_id task_id trial reward",
    ],
)
def test_repeats_are_found_in_any_layout(header, cli):
    files = trials(header.split())
    assert_ten_cases(cli("compare", *files, "--json"))
    assert "pass^4" in cli("compare", *files).out


@pytest.mark.parametrize("header", ["seed reward", "category seed reward", "question expected seed reward"])
def test_a_seed_is_no_repeat_where_no_case_comes_twice(header):
    rows = [{"seed": n, "category": n % 2, "question": f"q{n}", "expected": "yes", "reward": 1} for n in range(8)]
    run = load(Path(write_rows("a.csv", [{name: row[name] for name in header.split()} for row in rows])))
    assert ({trial.repeat for trial in run.trials}, "seed" in run.cases.columns) == ({1}, True)


def test_trials_in_json_give_pass_k(cli):
    rows = [{"task_id": n, "trial": r, "reward": float(n + r > 7)} for r in range(4) for n in range(10)]
    Path("a.json").write_text(json.dumps(rows))
    line = next(line for line in cli("compare", "a.json", "a.json").out.splitlines() if "pass^4" in line)
    assert "20.0%" in line


@pytest.mark.parametrize("spelling", ["Quality Score", "qualityScore", "QUALITY-SCORE"])
def test_two_spellings_of_a_metric_are_one_comparison(spelling, cli):
    files = scores("a.csv", [0] * 6 + [1] * 4, metric="quality_score"), scores("b.csv", [1] * 10, metric=spelling)
    for order, verdict in ((files, "better"), (files[::-1], "worse")):
        (result,) = cli("compare", *order, "--json").json["comparisons"]
        assert (result["verdict"], result["p_adjusted"]) == (verdict, pytest.approx(0.03125))


@pytest.mark.parametrize(("changed", "can_be_graded_again"), [("expected", True), ("question", False)])
def test_a_corrected_case_is_shown_where_it_differs(changed, can_be_graded_again, cli):
    def echo(question: str) -> str:
        return question

    start, end = "You may return it for any reason, as the handbook says. " * 3, " Keep the receipt." * 9
    for name, days in (("old", 30), ("new", 45)):
        row = {"id": 1, "question": "Can I?", "expected": "Yes", changed: f"{start}You have {days} days.{end}"}
        cli("--name", name, on=Eval("returns", dataset=write_rows("cases.csv", [row]), task=echo, metrics=[same]))
    ran = cli("compare", "old", "new")
    assert (ran.code, "have 30 days" in ran.err, "have 45 days" in ran.err) == (2, True, True)
    assert ("score old --dataset " in ran.err and "cases.csv`" in ran.err) == can_be_graded_again


def answers_in_trials():
    rows = [(n, r, "yes" if n < 2 or r else "no") for n in range(10) for r in range(4)]
    return [{"question": f"q{n}", "expected": "yes", "trial": r, "response": text} for n, r, text in rows]


def test_a_sheet_of_trials_is_scored_as_repeats(cli):
    sheet = write_rows("sheet.csv", answers_in_trials())
    ran = cli("score", sheet, "--name", "scored", on=Eval("quiz", dataset=sheet, task=ask, metrics=[same]))
    assert ran.code == 0, ran.err
    (result,) = cli("compare", "scored", "scored", "--json").json["comparisons"]
    assert (result["n"], "20.0%" in ran.out) == (10, True)


def test_a_label_from_when_a_trial_was_a_case_keeps_its_row():
    rows = answers_in_trials()
    path = Path(write_rows("sheet.csv", rows))
    cases = Table.from_rows([{name: row[name] for name in row if name != "response"} for row in rows], "sheet.csv")
    as_cases = Run("sheet", cases, [Trial(1, Output(row["response"])) for row in rows], Record())
    line = TrialNames(as_cases).of(6)._asdict() | {"label": "fail"}
    Path("sheet.labels.jsonl").write_text(json.dumps(line) + "\n")
    assert [row for row, label in enumerate(load(path).texts("my_label")) if label] == [6]


def test_a_row_of_units_does_not_hide_the_repeats(cli):
    files = trials(["task_id", "trial", "reward"])
    for path in map(Path, files):
        header, rows = path.read_text().split("\n", 1)
        path.write_text(f"{header}\n(id),(count),\n{rows}")
    assert_ten_cases(cli("compare", *files, "--json"))


def test_one_question_that_comes_twice_does_not_overrule_the_ids():
    rows = [{"id": n, "question": f"q{max(n, 1)}", "attempt": n % 2, "score": 1} for n in range(10)]
    assert list(load(Path(write_rows("a.csv", rows))).cases.columns) == ["id", "question", "attempt"]


@pytest.mark.parametrize("varying", ["id", "messages", "trial"])
def test_a_sheet_of_trials_is_scored_as_repeats_whatever_differs_between_them(varying, cli):
    def reads_it(response: str, trial: int) -> bool:
        return response == "yes" and trial >= 0

    for name, start in (("a", 0), ("b", 100)):
        rows = [{varying: start + n, "task_id": n // 4, **row} for n, row in enumerate(answers_in_trials())]
        sheet = write_rows(f"sheet-{name}.csv", rows)
        quiz = Eval("quiz", dataset=sheet, task=ask, metrics=[reads_it if varying == "trial" else same])
        ran = cli("score", sheet, "--name", name, on=quiz)
        assert (ran.code, "pass^4" in ran.out) == (0, True), ran.err
    assert column("b", "row_id" if varying == "id" else varying) == [str(row[varying]) for row in rows]
    assert cli("score", "b", "--name", "again", on=quiz).code == 0
    assert cli("score", sheet, "--sample", 12, "--name", "part", on=quiz).code == 0
    for other in ("b", "again"):
        assert cli("compare", "a", other, "--json").json["comparisons"][0]["n"] == 10


@pytest.mark.parametrize(
    ("values", "fits", "misfit"),
    [(["great", "poor"], "great", "graet"), ([3, 9], "8", "80"), ([3, 9], "8", "good"), ([0, 1], "1", "8")],
)
def test_a_pass_that_fits_no_metric_is_refused(values, fits, misfit, cli):
    files = scores("a.csv", values * 4), scores("b.csv", values * 4)
    assert cli("compare", *files, "--pass", fits).code == 0
    ran = cli("compare", *files, "--pass", misfit)
    assert (ran.code, f"--pass {misfit} fits no metric" in ran.err) == (2, True)


def test_a_pass_may_be_for_a_metric_that_only_has_a_floor(cli):
    files = [scores(name, [0, 1] * 4, tone=["warm", "cold"] * 4) for name in ("a.csv", "b.csv")]
    assert cli("compare", *files, "--metric", "score", "--floor", "tone=0.6", "--pass", "warm").code == 1
