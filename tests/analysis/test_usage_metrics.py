"""pass^k, usage as a metric, and the settings of a variant, from stored runs."""

from pathlib import Path

import numpy as np
import pytest
from support.helpers import write_rows

from tastetest.analysis.overview import settings_of
from tastetest.analysis.pairing import check_one_variant
from tastetest.core.errors import UsageError
from tastetest.core.run import MetricRecord
from tastetest.core.scale import Scale
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise
from tastetest.store.runs import load

USUAL = {"repeat": 1, "model": "m", "prompt": "p", "response": "r", "score": 1, "score_reason": "", "error": ""}
USUAL |= {"finish_reason": "stop", "latency_s": 1, "input_tokens": 10, "output_tokens": 5, "cost_usd": 0.001}


def stored(path, **columns):
    """A bare CSV of ours, in which each keyword gives a column's cells."""
    rows = zip(*columns.values(), strict=True)
    write_rows(path, [{"id": n} | USUAL | dict(zip(columns, row, strict=True)) for n, row in enumerate(rows)])
    return path


def repeated(path, *cases):
    trials = [
        (name, repeat, score) for name, own in zip("abcd", cases, strict=True) for repeat, score in enumerate(own, 1)
    ]
    return stored(path, **dict(zip(("id", "repeat", "score"), zip(*trials, strict=True), strict=True)))


def test_pass_k_counts_an_unscored_repeat_as_no_pass(cli):
    before = repeated("a.csv", [1, 1, 1], [1, 0, 1], [1, "", 1], [0, 0, 0])
    after = repeated("b.csv", *[[1, 1, 1]] * 4)
    said = terminal(summarise(load(Path(before))))
    assert "passes all 3 repeats in 25.0% of cases (pass^3; 95% interval 4.6% to 69.9%)" in said
    assert "flaky on 1 case: b" in said
    found = cli("compare", before, after, "--json").json["comparisons"][0]["pass_k"]
    assert [(side["k"], side["rate"], side["flaky"]) for side in found.values()] == [(3, 0.25, ["b"]), (3, 1, [])]
    assert "b passes all 3 repeats in 100.0%" in cli("compare", before, after).out


def test_grades_have_pass_k_only_with_a_pass_mark():
    run = load(Path(repeated("a.csv", [9, 7], [9, 6], [2, 3], [8, 8])))
    assert "pass^" not in terminal(summarise(run))
    run.record.metrics["score"] = MetricRecord("hash", Scale(low=1, high=10, pass_at=7))
    assert "passes all 2 repeats in 50.0%" in terminal(summarise(run))


@pytest.mark.parametrize("stalled", [0, 1])
@pytest.mark.parametrize(("metric", "size", "factor"), [("latency_s", 2, 0.5), ("cost_usd", 0.002, 2)])
def test_one_outlier_does_not_hide_a_halving_or_a_doubling(cli, metric, size, factor, stalled):
    random = np.random.default_rng(0)
    runs = size * random.lognormal(0, 0.6, 30) * random.lognormal(0, 0.3, (2, 30)) * [[1], [factor]]
    runs[stalled, 0] *= 10
    files = [stored(f"{name}.csv", **{metric: own.tolist()}) for name, own in zip("ab", runs, strict=True)]
    (found,) = cli("compare", *files, "--metric", metric, "--json").json["comparisons"]
    assert found["verdict"] == ("better" if factor < 1 else "worse")
    assert (found["interval"], found["medians"]) == (None, pytest.approx(np.median(runs, axis=1), rel=0.01))


def test_steps_are_one_without_a_column_and_are_no_grade(cli):
    files = stored("a.csv", score=[1] * 30), stored("b.csv", steps=[2] * 10 + [1] * 20)
    ran = cli("compare", *files, "--metric", "steps", "--gate", "--html", "out.html", "--csv", "out.csv")
    assert (ran.code, "b is worse on more cases (10 to 0) on steps: median 1.00 steps" in ran.out) == (1, True)
    assert [cli("compare", run, "--floor", "steps=1.2").code for run in files] == [0, 1]


def test_cost_counts_other_models_and_what_is_unknown_is_unscored(cli):
    before = stored("a.csv", score=[1] * 4)
    last_fails = {"error": ["", "", "", "broke"], "response": ["r"] * 3 + [""], "finish_reason": ["stop"] * 3 + [""]}
    after = stored("b.csv", other_model=["u"] * 4, other_cost_usd=[0.002, 0.002, "", 0], **last_fails)
    (found,) = cli("compare", before, after, "--metric", "cost_usd", "--json").json["comparisons"]
    assert (found["candidate_mean"], found["unscored"]["candidate"]) == (pytest.approx(0.003), 2)
    assert "cost_usd $0.00300, past the floor of $0.00200" in cli("compare", after, "--floor", "cost_usd=0.002").out
    ran = cli("compare", stored("c.csv", cost_usd=[""] * 4), "--floor", "cost_usd=0.5")
    assert (ran.code, "4 rows unscored on cost_usd" in ran.out, "past the floor" in ran.out) == (1, True, False)


def test_other_settings_tell_variants_apart():
    run = load(Path(stored("a.csv", id=[1, 1], top_k=[2, 5])))
    run.record.variant = {"top_k": 2}
    assert settings_of(run) == {"model": "m", "prompt": "p", "top_k": "2"}
    with pytest.raises(UsageError, match=r"its top_k is 2, 5.*== 2\]"):
        check_one_variant(run)
