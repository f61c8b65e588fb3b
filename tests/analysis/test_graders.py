"""A grader that changed without a change in its hash, and graders that only look as if they had."""

import itertools
import json
import re
from pathlib import Path

import pytest
from support.helpers import ask, questions, scores, write_rows

from tastetest import Eval


def shout(question: str) -> str:
    return "YES"


def run(cli, name, metric, *flags, task=shout, cases=None):
    dataset = write_rows("cases.csv", cases or questions(8))
    ran = cli("--name", name, *flags, on=Eval("quiz", dataset=dataset, task=task, metrics=[metric]))
    assert ran.code == 0, ran.err


def matcher(flags):
    pattern = re.compile("yes", flags)

    def agrees(prediction: str, expected: str) -> bool:
        return bool(pattern.search(prediction))

    return agrees


def allowed(prediction: str, question: str) -> bool:
    return prediction in Path("allowed.txt").read_text()


def assert_refused(cli, base="a"):
    ran = cli("compare", base, "b")
    assert (ran.code, "two scores for the same arguments" in ran.err, "evals.py score" in ran.err) == (2, True, True)


def assert_better(cli, *arguments):
    ran = cli("compare", *(arguments or ("a", "b")), "--json")
    assert ran.code == 0, ran.err
    assert ran.json["comparisons"][0]["verdict"] == "better"


@pytest.fixture
def edited_file(cli):
    for name, text in (("a", "yes"), ("b", "yes YES")):
        Path("allowed.txt").write_text(text)
        run(cli, name, allowed)


def test_a_new_flag_on_a_regex_is_refused_until_the_base_is_scored_again(cli):
    run(cli, "a", matcher(0))
    run(cli, "b", matcher(re.I))
    assert_refused(cli)
    assert_better(cli, "a", "b", "--same-grader")
    today = Eval("quiz", dataset="cases.csv", task=shout, metrics=[matcher(re.I)])
    assert cli("score", "experiments/a.csv", "--name", "again", on=today).code == 0
    assert cli("compare", "again", "b", "--json").json["comparisons"][0]["difference"] == 0
    assert cli("compare", "a", "again").code == 2


def test_an_edited_file_is_refused_even_against_an_older_record(cli, edited_file):
    assert_refused(cli)
    path = Path("experiments/a.json")
    record = json.loads(path.read_text())
    del record["metrics"]["allowed"]["reads"]
    path.write_text(json.dumps(record))
    assert_refused(cli)


def test_scores_that_a_person_corrected_are_compared(cli, edited_file):
    path = Path("experiments/b.csv")
    path.write_bytes(path.read_bytes().replace(b"YES,1,", b"YES,0,", 1))
    assert_better(cli)


def test_files_from_elsewhere_are_compared(cli):
    assert_better(cli, *(scores(f"{n}.csv", [n] * 8, response=["YES"] * 8) for n in (0, 1)))


def test_a_returned_value_is_an_argument(cli):
    def quick(prediction: str, seconds: float) -> bool:
        return seconds < float(Path("limit.txt").read_text())

    def timed(seconds):
        return lambda question: {"response": "YES", "seconds": seconds}

    Path("limit.txt").write_text("2")
    run(cli, "a", quick, task=timed(3))
    run(cli, "b", quick, task=timed(1))
    assert_better(cli)
    Path("limit.txt").write_text("0.5")
    run(cli, "c", quick, task=timed(1))
    assert_refused(cli, "c")


@pytest.mark.parametrize("by_default", [False, True])
def test_a_setting_is_an_argument(by_default, cli):
    def enough(prediction: str, top_k: int) -> bool:
        return top_k > 2

    for name, value in (("a", 1), ("b", 3)):

        def search(question: str, top_k: int = value) -> str:
            return "YES"

        run(cli, name, enough, *([] if by_default else ["--set", f"top_k={value}"]), task=search)
    assert_better(cli)


def test_an_ignored_column_is_still_an_argument(cli):
    def right(prediction: str, reference: str) -> bool:
        return prediction == reference

    for name, expected in (("a", "yes"), ("b", "YES")):
        run(cli, name, right, cases=[{"question": f"q{n}", "expected": expected} for n in range(8)])
    assert_better(cli, "a", "b", "--ignore", "expected")


def test_a_transcript_is_an_argument(cli, provider):
    def polite(prediction: str, transcript: str) -> bool:
        return "please" in transcript

    def asking(word):
        async def task(question: str) -> str:
            await ask(f"{question} {word}")
            return "YES"

        return task

    run(cli, "a", polite, "--model", "gpt-4o-mini", task=asking("now"))
    run(cli, "b", polite, "--model", "gpt-4o-mini", task=asking("please"))
    assert_better(cli)


def test_a_metric_that_varies_within_a_run_is_compared(cli):
    draws = itertools.count()

    def lucky(prediction: str) -> float:
        return next(draws) / 100

    run(cli, "a", lucky)
    run(cli, "b", lucky)
    assert cli("compare", "a", "b").code == 0
