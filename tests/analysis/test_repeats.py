"""Cases that have fewer repeats than the others."""

import pytest
from support.helpers import ask, number_in, questions, rows_of, same, write_rows

from tastetest import Eval, classification


def without_repeat(name, question, repeat):
    """A copy of the run that lacks one trial."""
    kept = [row for row in rows_of(name) if (row["question"], row["repeat"]) != (question, str(repeat))]
    return write_rows("short.csv", kept)


def test_a_missing_repeat_is_no_pass_and_is_not_flaky(provider, cli):
    provider.respond = lambda call: "yes"
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "x", on=Eval("a", questions(2), ask, [same]))
    found = cli("compare", "x", without_repeat("x", "question 0", 2), "--json").json["comparisons"][0]["pass_k"]
    assert [(side["rate"], side["flaky"]) for side in found.values()] == [(1, []), (0.5, [])]


def test_a_case_weighs_the_same_in_macro_f1_however_many_repeats_it_has(provider, cli):
    provider.respond = lambda call: "ham" if number_in(call) else "spam"
    cases = [{"question": f"question {n}", "label": label} for n, label in enumerate(["spam", "spam", "ham"])]
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "x", on=Eval("a", cases, ask, [classification("label")]))
    short = without_repeat("x", "question 1", 2)
    (found,) = cli("compare", "x", short, "--metric", "macro_f1", "--json").json["comparisons"]
    assert (found["base_mean"], found["candidate_mean"]) == pytest.approx((2 / 3, 2 / 3))
