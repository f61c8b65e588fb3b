"""A task that raises on replies that all arrived gave a wrong answer, and counts as one everywhere."""

import json
from pathlib import Path

import pytest
from support.helpers import write_rows

from tastetest.analysis.align import align
from tastetest.analysis.overview import overview
from tastetest.analysis.usage import usage_values
from tastetest.core.trial import Output, Score
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise
from tastetest.store.runs import load, save

ANSWERED = {"repeat": 1, "response": "good", "accuracy": 1, "accuracy_reason": "", "error": "", "finish_reason": "stop"}
ANSWERED |= {"latency_s": 1, "cost_usd": 0.001}
CRASH = {"response": "", "accuracy": 0, "error": "ValueError: no such table", "finish_reason": "crashed"}


def stored(name, *rows):
    cases = ({"id": n, "question": f"q{n}", "kind": "ab"[n % 2]} for n in range(len(rows)))
    write_rows(f"{name}.csv", [case | ANSWERED | row for case, row in zip(cases, rows, strict=True)])
    return Path(f"{name}.csv")


def half_crashed(name="half"):
    return stored(name, *[{}] * 20, *[CRASH] * 20)


def test_a_crash_round_trips_with_its_error_and_its_score():
    save(load(half_crashed()), Path("again.csv"))
    crash = Output("", CRASH["error"], "crashed")
    trial = load(Path("again.csv")).trials[-1]
    assert (trial.output, trial.scores, trial.scored) == (crash, {"accuracy": Score(0)}, True)
    trial = load(Path("again.csv"), scores=False).trials[-1]
    assert (trial.output, trial.scores) == (crash, {})


def test_the_summary_counts_crashes_as_wrong_and_shows_their_errors():
    run = load(half_crashed())
    text = terminal(summarise(run))
    assert "The task crashed on the replies in 20 rows, which count as wrong answers." in text
    assert "Error in 20 rows: ValueError: no such table" in text
    assert "50.0%" in text
    assert "unscored" not in text
    assert "scored as they are" not in text
    assert [(score.value, score.unscored) for score in overview(run).scores] == [(0.5, 0)]
    assert usage_values(run, "cost_usd") == [0.001] * 20 + [None] * 20


def test_a_crash_is_not_called_wrong_where_no_worst_score_is_known():
    text = terminal(summarise(load(stored("a", {}, {}, CRASH | {"accuracy": ""}))))
    assert "A crash is unscored on accuracy" in text
    assert "wrong answer" not in text


def test_crashes_are_regressions_and_fail_a_floor(cli):
    runs = stored("base", *[{}] * 40), half_crashed()
    (found,) = cli("compare", *runs, "--json").json["comparisons"]
    assert (found["verdict"], found["n"], len(found["lost"]), found["unscored"]["candidate"]) == ("worse", 40, 20, 0)
    assert "crashed, which counts as a wrong answer, in 20 of 40 rows of half" in cli("compare", *runs).out
    gate = cli("compare", runs[1], "--floor", "0.95", "--json").json["gate"]
    assert gate["failures"] == ["half has accuracy 50.0%, past the floor of 95.0%."]


def test_a_crash_names_no_class():
    path = stored("a", {"predicted": "a"}, {"predicted": "b"}, *[CRASH | {"predicted": ""}] * 2)
    macro_f1 = overview(load(path)).scores[-1]
    assert (macro_f1.value, macro_f1.unscored) == (pytest.approx(2 / 3), 0)


def test_in_pairwise_a_crash_loses_without_a_call_to_the_judge(cli, provider):
    provider.respond = lambda call: json.dumps({"reason": "so", "verdict": "tie"})
    base, candidate = stored("a", *[{}] * 10, CRASH, CRASH), stored("b", {}, {}, *[CRASH] * 9, {})
    found = cli("pairwise", base, candidate, "--json").json
    assert [found[key] for key in ("wins", "ties", "losses", "crashed", "unpaired")] == [1, 3, 8, 10, 0]
    assert len(provider.calls) == 4
    assert "nothing to judge" in cli("pairwise", base, stored("c", *[CRASH] * 12)).err


def test_labels_on_answers_do_not_lift_the_crashes(cli):
    """The judge fails half of the answers, and a person passes all of them."""
    answers = [{"accuracy": n % 2, "mine": 1 if n < 30 else ""} for n in range(40)]
    path = stored("a", *answers, *[CRASH | {"mine": ""}] * 40)
    found = align(load(path), "accuracy", "mine")
    assert (found.n, found.unlabelled, found.unjudged, found.judge_pass_rate) == (30, 10, 0, 0.25)
    assert found.corrected_pass_rate.value == 0.5
    (comparison,) = cli("compare", path, path, "--truth", "mine", "--json").json["comparisons"]
    assert (comparison["n"], comparison["candidate_mean"]) == (80, pytest.approx(0.5))
