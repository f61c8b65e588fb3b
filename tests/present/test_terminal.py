"""What the terminal says: the conclusion, what differs, and past runs."""

import math
from pathlib import Path

from support.helpers import ask, questions, rows_of, same, scores, write_rows

from tastetest import Eval


def test_six_runs_fit_a_screen_and_end_with_the_price_and_the_catch(cli):
    groups = [f"group_{n // 40}" for n in range(3080)]
    files = [
        scores(f"run{k}.csv", [int(n % 10 < 5 + k // 2) for n in range(3080)], groups, cost_usd=[0.00004] * 3080)
        for k in range(5)
    ]
    best = scores("best.csv", [int(n >= 40) for n in range(3080)], groups, cost_usd=[0.002] * 3080)
    lines = cli("compare", *files, best).out.splitlines()
    assert sum(math.ceil(len(line) / 100) or 1 for line in lines) <= 50
    assert lines[-2] == "Best: best, score 98.7%, at $2.00 per 1,000 answers (50 times the base)."
    assert "worse than the base in group_0" in lines[-1]


def test_a_run_is_compared_with_the_last_and_an_edit_shows_in_the_list(cli, provider):
    quiz = Eval("quiz", questions(12), ask, [same])
    provider.respond = lambda call: "no"
    assert "Against" not in cli("--model", "gpt-6-luna", "--name", "old", on=quiz).out
    provider.respond = lambda call: "yes"
    assert "Against old: better on same" in cli("--model", "gpt-6.2-sol", "--name", "new", on=quiz).out
    assert "model: gpt-6-luna -> gpt-6.2-sol" in cli("compare").out
    assert cli("compare", "old", "latest", "--json").json["comparisons"][0]["candidate"] == "new"
    assert "old" not in cli("list", "sol").out
    rows = rows_of("new")
    write_rows(Path("experiments/new.csv"), [row | {"same": rows_of("old")[0]["same"]} for row in rows])
    assert "100.0%" not in cli("list", "--sort", "same").out


def test_an_error_in_every_row_is_the_conclusion(cli):
    error = "401: Incorrect API key"
    files = [scores("a.csv", [1] * 8), scores("b.csv", [""] * 8, error=[error] * 8)]
    assert cli("compare", *files).out.splitlines()[-1] == f"All 8 rows of b failed: {error}"
