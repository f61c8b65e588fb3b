"""Macro-F1, each class's figures and confusions, from stored runs."""

import csv
import json
import random
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support
from support.helpers import write_rows

from tastetest import assert_no_regression
from tastetest.core.run import MetricRecord
from tastetest.core.scale import Scale, label_key
from tastetest.present.blocks import terminal
from tastetest.present.summary import summarise
from tastetest.stats.f1 import Answers, permutation_p
from tastetest.store.runs import load, save


def classified(path, truths, *repeats, **columns):
    """A bare CSV of ours. A guess of None is unscored."""
    rows = [
        {"id": case, "category": true, **{name: own[case] for name, own in columns.items() if name != "draw_order"}}
        | {"repeat": repeat, "model": "m", "prompt": "p", "response": guess or ""}
        | {"accuracy": "" if guess is None else int(label_key(guess) == label_key(true)), "accuracy_reason": ""}
        | {"error": "", "finish_reason": "stop", "predicted": guess or ""}
        | ({"draw_order": case + 1} if "draw_order" in columns else {})
        for repeat, guesses in enumerate(repeats, 1)
        for case, (true, guess) in enumerate(zip(truths, guesses, strict=False))
    ]
    write_rows(path, rows)
    return path


def guessing(truths, skill, seed):
    draw, choices = random.Random(seed), [*sorted(set(truths)), ""]
    return [true if draw.random() < skill else draw.choice(choices) for true in truths]


def by_sklearn(truths, guesses):
    return f1_score(truths, guesses, labels=sorted(set(truths)), average="macro", zero_division=0)


TRUTHS = ["card"] * 120 + ["loan"] * 50 + ["fraud"] * 20 + ["other"] * 10
WEAK, STRONG = guessing(TRUTHS, 0.5, 1), guessing(TRUTHS, 0.9, 2)


def test_the_figures_are_scikit_learns(cli):
    found = cli("compare", classified("a.csv", TRUTHS, WEAK), classified("b.csv", TRUTHS, STRONG), "--json").json
    accuracy, macro = found["comparisons"]
    assert (macro["metric"], macro["verdict"], macro.keys()) == ("macro_f1", "better", accuracy.keys())
    assert macro["base_mean"] == pytest.approx(by_sklearn(TRUTHS, WEAK))
    assert macro["candidate_mean"] == pytest.approx(by_sklearn(TRUTHS, STRONG))
    assert 0 < macro["interval"][0] < macro["difference"] < macro["interval"][1]
    assert accuracy["p_adjusted"] == pytest.approx(2 * accuracy["p_value"])
    classes, confusions = (found["classifiers"][0][key] for key in ("classes", "confusions"))
    expected = precision_recall_fscore_support(TRUTHS, WEAK, labels=[each["name"] for each in classes])
    for key, figures in zip(("precision", "recall", "f1", "cases"), expected, strict=True):
        assert [each[key] for each in classes] == pytest.approx(list(figures))
    assert sum(each["count"] for each in confusions) == sum(map(str.__ne__, TRUTHS, WEAK))


def test_the_permutation_test_and_the_jackknife_match_brute_force():
    true, old, new = np.array([[0, 0, 0, 1, 1, 2, 2, 3], [1, 0, -1, 0, 1, 0, 2, 0], [0, 0, 0, 1, 2, 2, 2, 3]])
    unit = np.array([0, 0, 1, 2, 3, 4, 4, 5])
    base, candidate = (Answers(true, guesses, np.ones(8), unit, 4) for guesses in (old, new))
    gaps = [
        abs(by_sklearn(true, np.where(swap[unit], old, new)) - by_sklearn(true, np.where(swap[unit], new, old)))
        for swap in np.array(list(product([False, True], repeat=6)))
    ]
    assert permutation_p(base, candidate) == np.mean(np.array(gaps) >= gaps[0] - 1e-12)
    without = [by_sklearn(true[unit != left], old[unit != left]) for left in range(6)]
    assert base.influences() == pytest.approx(5 * (base.macro_f1 - np.array(without)))


def test_a_lost_rare_class_fails_the_gate_though_accuracy_holds(cli):
    truths = ["common"] * 300 + ["usual"] * 300 + ["rare"] * 20
    before = classified("a.csv", truths, ["usual"] * 20 + truths[20:])
    after = classified("b.csv", truths, truths[:600] + ["common"] * 20)
    assert [each["verdict"] for each in cli("compare", before, after, "--json").json["comparisons"]] == [
        "unclear",
        "worse",
    ]
    outputs = ("--markdown", "out.md", "--html", "out.html", "--csv", "out.csv")
    assert cli("compare", before, after, "--metric", "macro_f1", "--gate", *outputs).code == 1
    assert "b is worse than a on macro_f1" in Path("out.md").read_text()
    assert '["rare","20","-","0.0%"' in Path("out.html").read_text()
    assert "b:predicted" in Path("out.csv").read_text()
    assert [cli("compare", run, "--floor", "macro_f1=0.8").code for run in (before, after)] == [0, 1]
    with pytest.raises(AssertionError, match=r"past the floor of 0\.800"):
        assert_no_regression(before, after, metrics="accuracy", floors={"macro_f1": 0.8})


def test_three_runs_are_ranked_by_macro_f1(cli):
    files = [classified(f"{n}.csv", TRUTHS, guesses) for n, guesses in enumerate((WEAK, TRUTHS, STRONG))]
    ranking = cli("compare", *files, "--metric", "macro_f1", "--json").json["ranking"]
    assert [rank["name"] for rank in ranking] == ["1", "2", "0"]
    assert (ranking[2]["mean"], ranking[2]["shown_worse"]) == (pytest.approx(by_sklearn(TRUTHS, WEAK)), True)


@pytest.mark.parametrize("rest", [[], [None] * 100])
def test_gaps_never_flatter(cli, rest):
    truths = ["a", "b"] * 100
    files = classified("a.csv", truths, guessing(truths, 0.6, 1)), classified("b.csv", truths, truths[:100] + rest)
    found = cli("compare", *files, "--json").json
    assert (found["comparisons"][1]["verdict"], found["comparisons"][1]["held_back"]) == ("unclear", True)
    assert found["classifiers"][1]["macro_f1"] == (0.5 if rest else 1)
    assert cli("compare", *files, "--floor", "macro_f1=0.8").code == 1


def test_repeats_and_clusters_are_no_more_evidence(cli):
    def macro(*arguments):
        return cli("compare", *arguments, "--json").json["comparisons"][1]

    documents = [case % 4 for case in range(200)]
    once = classified("a.csv", TRUTHS, WEAK, doc=documents), classified("b.csv", TRUTHS, STRONG, doc=documents)
    thrice = classified("c.csv", TRUTHS, *[WEAK] * 3), classified("d.csv", TRUTHS, *[STRONG] * 3)
    assert macro(*thrice)["interval"] == pytest.approx(macro(*once)["interval"])
    assert macro(once[0], thrice[1])["verdict"] == "better"
    clustered = macro(*once, "--cluster", "doc")
    assert (clustered["verdict"], clustered["clusters"], clustered["p_value"] >= 2 / 16) == ("unclear", 4, True)


def test_a_run_that_could_stop_early_gets_no_verdict(cli):
    files = classified("a.csv", TRUTHS, WEAK), classified("b.csv", TRUTHS, STRONG, draw_order=True)
    accuracy, macro = cli("compare", *files, "--json").json["comparisons"]
    assert (accuracy["verdict"], accuracy["p_adjusted"]) == ("better", accuracy["p_value"])
    assert (macro["verdict"], macro["interval"], macro["test"]) == ("unclear", None, None)
    ran = cli("compare", *files, "--gate", "--html", "out.html")
    assert (ran.code, "gets no verdict on macro_f1" in ran.out) == (1, True)


def test_a_record_names_the_classes_even_when_no_answer_is_right(cli):
    run = load(Path(classified("a.csv", ["Card", "card.", "Card", "Loan"], ["Loan", "", "Loan", "Card"])))
    assert "has no macro_f1" in cli("compare", "a.csv", "--floor", "macro_f1=0.5").err
    record = MetricRecord("hash", Scale(pass_fail=True), classes_in="category")
    run.record = replace(run.record, eval="tickets", metrics={"accuracy": record})
    save(run, Path("b.csv"))
    (found,) = cli("compare", "b.csv", "--floor", "macro_f1=0.5", "--json").json["classifiers"]
    assert [(each["name"], each["cases"]) for each in found["classes"]] == [("Card", 3), ("Loan", 1)]
    assert found["confusions"][0] == {"true": "Card", "predicted": "Loan", "count": 2}


def test_a_candidate_without_its_predictions_fails_the_gate(cli):
    rows = csv.DictReader(Path(classified("a.csv", TRUTHS, STRONG)).read_text(encoding="utf-8-sig").splitlines())
    write_rows("b.csv", [{name: cell for name, cell in row.items() if name != "predicted"} for row in rows])
    assert "missing the metric macro_f1" in cli("compare", "a.csv", "b.csv", "--gate").out


def test_the_summary_of_77_classes_is_short_and_needs_no_scipy():
    truths = [f"intent {n % 77}" for n in range(770)]
    said = terminal(summarise(load(Path(classified("a.csv", truths, guessing(truths, 0.7, 1))))))
    assert ("over 77 classes" in said, said.count("category"), len(said.splitlines()) < 35) == (True, 1, True)
    script = (
        "import json, pathlib, sys; from tastetest.present.summary import summarise; "
        "from tastetest.store.runs import load; summarise(load(pathlib.Path('a.csv'))); "
        "print(json.dumps('scipy' in sys.modules))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) is False
