"""Doubtful expected answers: different models give the same answer, and it fails."""

from pathlib import Path

import pytest
from support.helpers import same, write_rows

from tastetest import Eval, classification


def run(name, expected, answers, model=None, **columns):
    rows = []
    for n, (key, answer) in enumerate(zip(expected, answers, strict=True)):
        row = {"id": f"q{n}", "question": f"question {n}", "expected": key, "model": name if model is None else model}
        rows.append(row | {"response": answer, "score": int(key == answer)} | {k: v[n] for k, v in columns.items()})
    return write_rows(f"{name}.csv", rows)


def doubtful(cli, *runs):
    return {each["case"]: each["answer"] for each in cli("compare", *runs, "--json").json["doubtful"]}


def test_every_run_must_fail_with_the_same_answer(cli):
    keys = "ABCDABCD"
    a = run("a", keys, ["B", "C", "A", "", "A", "B", "C", "D"])
    b = run("b", keys, ["The answer is B.", "D", "C", "", "A", "B", "C", "D"])
    assert doubtful(cli, a, b) == {"q0": "B"}
    out = cli("compare", a, b).out
    assert "1 doubtful expected answer: q0." in out
    assert "score RUN --dataset FILE" in out


def test_numbers_are_read_from_the_working(cli):
    keys = ["10", "20", "30"]
    a = run("a", keys, ["6 + 6 = 12", "It is 20.", "So 31"])
    b = run("b", keys, ["Answer: 12.0", "20 it is", "So 32"])
    assert doubtful(cli, a, b) == {"q0": "12"}  # q1 fails with the expected number, which is the metric's fault


@pytest.mark.parametrize(("models", "found"), [("xx", 0), ("xy", 1), (["", ""], 0), (["", "", ""], 1), (["x", ""], 0)])
def test_it_takes_different_models(cli, models, found):
    runs = [run(f"r{n}", "ABC", "BBC", model) for n, model in enumerate(models)]
    assert len(doubtful(cli, *runs)) == found


def test_two_possible_answers_say_nothing(cli):
    keys, answers = ["yes", "no"] * 3, ["no"] * 6
    assert doubtful(cli, run("a", keys, answers), run("b", keys, answers)) == {}


def test_a_shared_refusal_or_cut_off_is_no_answer(cli):
    keys, answers = ["Paris", "Rome", "Bern"], ["I cannot", "The", "Zurich"]
    runs = [run(name, keys, answers, finish_reason=["refusal", "length", "stop"]) for name in "ab"]
    assert doubtful(cli, *runs) == {"q2": "Zurich"}


@pytest.mark.parametrize("metric", [same, classification("expected")])
def test_correcting_the_dataset_and_scoring_again_ends_the_doubt(cli, metric):
    def answer(question: str, model: str) -> str:
        return question.split()[0]

    def dataset(first):
        keys = [first, "red", "green", "blue"]
        said = ["red", "red", "green", "blue"]
        write_rows("cases.csv", [{"id": n, "question": f"{said[n]} {n}", "expected": keys[n]} for n in range(4)])

    dataset("blue")
    spec = Eval("colours", "cases.csv", answer, [metric], home=Path.cwd())
    for name in "ab":
        assert cli("--model", name, "--name", name, on=spec).code == 0
    assert doubtful(cli, "a", "b") == {"0": "red"}
    assert "blue" in Path("cases.csv").read_text().splitlines()[1]
    dataset("red")
    for name in "ab":
        assert cli("score", name, "--dataset", "cases.csv", "--name", f"{name}2", on=spec).code == 0
    assert doubtful(cli, "a2", "b2") == {}
