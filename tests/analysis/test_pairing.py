"""Which rows are the same case, what a case is called, and which cases count as one unit."""

import json
from pathlib import Path

import pytest
from support.helpers import scores, write_rows

from tastetest import Eval, assert_no_regression
from tastetest.analysis.pairwise import ORDERS, pair_answers, win_rate
from tastetest.core.errors import UsageError
from tastetest.core.run import Record
from tastetest.core.table import Table
from tastetest.present.summary import summarise
from tastetest.store.runs import from_table, load

LEFT_BY_A_RUN = {
    "passed": lambda run, n, score: bool(score),
    "is_correct": lambda run, n, score: score,
    "ok": lambda run, n, score: "yes" if score else "no",
    "when": lambda run, n, score: f"2026-03-0{run}T10:00:{n:02}Z",
    "duration": lambda run, n, score: run + n / 7,
    "wall": lambda run, n, score: f"{run * 100 + n} ms",
    "run_id": lambda run, n, score: f"run {run}",
    "build": lambda run, n, score: f"build {run}",
    "uuid": lambda run, n, score: f"{run}b1deb4d-3b7d-4bad-9bdd-{n:012}",
}


def sheets(header, makers):
    """Two runs of 50 cases, of which 45 and then 25 pass."""

    def row(run, n, score):
        cells = {"id": n, "question": f"question {n}", "sentence": f"sentence {n}", "score": score}
        return {name: cells[name] if name in cells else makers[name](run, n, score) for name in header}

    return [
        write_rows(f"{run}.csv", [row(run, n, int(n < right)) for n in range(50)]) for run, right in ((1, 45), (2, 25))
    ]


@pytest.mark.parametrize("columns", [*([name] for name in LEFT_BY_A_RUN), list(LEFT_BY_A_RUN)], ids=" ".join)
def test_what_a_run_leaves_behind_is_no_part_of_the_case(columns, cli):
    for header in (
        ["question", "score", *columns],
        ["question", *columns, "score"],
        [*columns, "sentence", "score"],
        ["score", *columns, "sentence"],
        ["id", "question", *columns, "score"],
    ):
        ran = cli("compare", *sheets(header, LEFT_BY_A_RUN), "--json")
        assert ran.code == 0, (header, ran.err)
        (result,) = ran.json["comparisons"]
        assert (result["n"], result["candidate_mean"], result["verdict"]) == (50, 0.5, "worse"), header


def test_a_column_that_keeps_many_rows_apart_is_named_before_any_verdict(cli):
    files = sheets(["question", "route", "score"], {"route": lambda run, n, score: "search" if score else "guess"})
    ran = cli("compare", *files)
    assert (ran.code, ran.out, '--ignore "route"' in ran.err) == (2, "", True)
    assert cli("compare", *files, "--ignore", "route").out.startswith("2 is worse")


def test_a_verdict_does_not_split_the_repeats_of_a_case(cli):
    def repeated(path, right):
        trials = [(n, r, int(r < right)) for n in range(10) for r in range(5)]
        return write_rows(path, [{"question": f"q{n}", "repeat": r, "ok": bool(s), "score": s} for n, r, s in trials])

    (result,) = cli("compare", repeated("a.csv", 4), repeated("b.csv", 1), "--json").json["comparisons"]
    assert (result["n"], result["verdict"]) == (10, "worse")


def test_an_input_after_the_score_still_tells_cases_apart(cli):
    rows = [{"question": f"question {n // 4}", "score": 1, "persona": f"persona {n % 4}"} for n in range(20)]
    sheet = write_rows("a.csv", rows)
    assert cli("compare", sheet, sheet, "--json").json["comparisons"][0]["n"] == 20


def test_runs_are_ranked_on_the_cases_that_all_have(cli):
    files = scores("a.csv", [0, 1] * 10 + [1] * 20), scores("b.csv", [1] * 20), scores("c.csv", [0] * 20 + [1] * 20)
    ranking = cli("compare", *files, "--json").json["ranking"]
    assert [(each["name"], each["mean"], each["n"]) for each in ranking] == [("b", 1, 20), ("a", 0.5, 20), ("c", 0, 20)]
    assert "This is over the 20 cases that all the runs have" in cli("compare", *files).out
    rest = write_rows("d.csv", [{"id": n, "score": 1} for n in range(20, 40)])
    assert "Not ranked: no case" in cli("compare", *files[:2], rest, "--html", "r.html").out


@pytest.mark.parametrize("asked", ["question", "ticket"])
def test_a_case_with_no_id_is_named_by_its_question(asked, cli):
    def right(prediction) -> bool:
        return prediction == "good"

    rows = [{"context": f"a long passage {n} " * 9, "intent": "card_payment_fee", asked: f"Why {n}?"} for n in range(3)]
    cli("--name", "a", on=Eval("e", rows, lambda context: "good", [right]))
    assert "Failed 'Why 0?'" in cli("--name", "b", on=Eval("e", rows, lambda context: "bad", [right])).out
    assert "Lost on 3 cases: 'Why 0?'" in cli("compare", "a", "b", "--html", "r.html").out
    assert f'"question":"{asked}"' in Path("r.html").read_text()
    assert cli("compare", "a", "b", "--json").json["comparisons"][0]["lost"][0] == list(rows[0].values())


def test_clusters_come_from_the_flag_or_the_record(cli):
    documents = ["a", "a ", "b", "b", "", ""]
    files = [scores(name, [1] * 6, source=documents) for name in ("a.csv", "b.csv")]
    said = "The unit is the source: 6 cases in 4 clusters."
    assert said in cli("compare", *files, "--cluster", "source").out
    assert "--cluster COLUMN" in cli("compare", *files, "--cluster", "typo").err
    with pytest.raises(UsageError, match="no column 'typo'"):
        assert_no_regression(*files, cluster="typo")
    Path("b.json").write_text(json.dumps({"format_version": 2, "cluster": "source"}))
    (result,) = cli("compare", *files, "--json").json["comparisons"]
    assert (result["cluster"], result["clusters"]) == ("source", 4)
    assert said in summarise(load(Path("b.csv")))


@pytest.mark.parametrize(("cluster", "verdict"), [(None, "better"), ("document", "unclear")])
def test_pairwise_counts_clusters(cluster, verdict):
    rows = [{"id": n, "question": f"question {n}", "document": n % 2, "response": "text"} for n in range(12)]
    run = from_table("a", Table.from_rows(rows, "a"), Record(cluster=cluster))
    pairs = pair_answers(run, run)
    sheet = pairs.sheet
    sheet.columns |= {order: ["candidate"] * 12 for order in ORDERS}
    result = win_rate(from_table("judged", sheet, scored=ORDERS), "a", "b", pairs)
    assert (result.verdict, result.clusters) == (verdict, cluster and 2)
