"""Past runs in the terminal: `list`, `latest`, a bare `compare`, and the line after a run."""

import json
import os
from pathlib import Path

import pytest
from support.helpers import ask, number_in, questions, same

from tastetest import Eval

LUNA, SOL = "gpt-6-luna", "gpt-6.2-sol"


@pytest.fixture
def run(cli, provider):
    """Runs an eval on which the model gets the cases in `wrong` wrong, and gives what was printed."""

    def of(name, *flags, model=LUNA, wrong=(), eval_name="quiz", cases=None):
        provider.respond = lambda call: "no" if number_in(call) in wrong else "yes"
        spec = Eval(eval_name, cases or questions(12), ask, [same])
        ran = cli("--model", model, "--name", name, "--fresh", *flags, on=spec)
        assert ran.code == 0
        return ran.out

    return of


def listed(cli, *arguments):
    return [line.split()[0] for line in cli("list", *arguments).out.splitlines()[1:]]


def compared(cli, *runs):
    (result,) = cli("compare", *runs, "--json").json["comparisons"]
    return result["base"], result["candidate"]


def test_list_sorts_by_time_a_column_or_a_metric(cli, run):
    run("b", wrong=range(3))
    run("c", model=SOL)
    run("a", wrong=range(6))
    assert listed(cli) == ["b", "c", "a"]
    assert listed(cli, "--sort", "name") == ["a", "b", "c"]
    assert listed(cli, "--sort", "cost")[-1] == "c"
    assert listed(cli, "--sort", "same") == ["a", "b", "c"]
    refused = cli("list", "--sort", "sane")
    assert refused.code == 2
    assert "same" in refused.err


def test_list_puts_the_lowest_last_where_lower_is_better(cli):
    def toxicity(prediction: str) -> float:
        return float(prediction)

    def echo(question: str) -> str:
        return question

    for name, level in (("mild", "0.2"), ("harsh", "0.9"), ("kind", "0.1")):
        spec = Eval(name, [{"question": level}], echo, [toxicity], better={"toxicity": "lower"})
        assert cli("--name", name, on=spec).code == 0
    assert listed(cli, "--sort", "toxicity") == ["harsh", "mild", "kind"]


def test_list_keeps_the_runs_that_fit_every_filter(cli, run):
    run("one")
    run("two", model=SOL)
    run("three", model=SOL, eval_name="exam")
    assert listed(cli, "SOL") == ["two", "three"]
    assert listed(cli, "sol", "quiz") == ["two"]
    assert listed(cli, "--eval", "quiz") == ["one", "two"]
    assert cli("list", "--eval", "qui").code == 2


def test_list_sees_an_edit_that_keeps_the_files_size_and_time(cli, run):
    run("one")
    assert "same 100.0%" in cli("list").out
    path = Path("experiments/one.csv")
    before = path.stat()
    header, *rows = path.read_bytes().splitlines(keepends=True)
    place = header.split(b",").index(b"same")
    cells = rows[0].split(b",")
    cells[place] = b"0"
    path.write_bytes(b"".join([header, b",".join(cells), *rows[1:]]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert "same 91.7%" in cli("list").out


def test_latest_is_the_last_run_even_after_an_older_file_is_saved_again(cli, run):
    assert "no run" in cli("compare", "latest", "--floor", "0.5").err
    run("z")
    run("a", model=SOL)
    record = Path("experiments/z.json")
    stored = json.loads(record.read_text(encoding="utf-8"))
    record.write_text(json.dumps(stored | {"created": "2020-01-01T00:00:00+00:00"}), encoding="utf-8")
    Path("experiments/z.csv").touch()
    assert compared(cli, "z", "latest") == ("z", "a")


def test_a_bare_compare_passes_over_the_runs_of_another_eval(cli, run):
    assert "no runs" in cli("compare").err
    run("first")
    assert "only one run" in cli("compare").err
    run("other", eval_name="exam")
    refused = cli("compare")
    assert refused.code == 2
    assert "has no earlier one" in refused.err
    run("second", model=SOL)
    assert compared(cli) == ("first", "second")
    run("third")
    assert compared(cli) == ("second", "third")


def test_a_run_is_set_against_the_last_with_the_same_eval_and_cases(run):
    run("full")
    assert "Against" not in run("fewer", cases=questions(6))
    assert "Against" not in run("other", eval_name="exam")
    printed = run("again", model=SOL, wrong=range(9))
    assert printed.splitlines()[-1] == "Against full: worse on same, 100.0% to 25.0%."


def test_the_line_after_a_run_names_a_category_that_fell(run):
    cases = [case | {"category": "cards" if n < 15 else "loans"} for n, case in enumerate(questions(30))]
    run("old", cases=cases, wrong=range(15, 30))
    printed = run("new", cases=cases, model=SOL, wrong=range(15))
    assert printed.splitlines()[-1] == "Against old: no clear difference on same, 50.0% to 50.0%. Worse in cards."
