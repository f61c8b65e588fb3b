"""`--race` at its edges: ranges, repeats that fail, the size of the field, and a loser that ran every case."""

from collections import Counter
from typing import Annotated

import pytest
from conftest import record_of
from pydantic import Field
from test_race import decisions, files, quiz, racing


def test_the_width_of_a_range_changes_no_decision(cli):
    def stars(prediction: str) -> Annotated[float, Field(ge=1, le=5)]:
        return 5 if prediction == "yes" else 1

    cli(*racing(), on=quiz())
    cli(*racing(name="stars"), on=quiz(metrics=[stars]))
    assert decisions(name="stars") == decisions()


def test_a_failed_repeat_counts_against_a_lead(cli):
    tries = Counter()

    async def every_second_try_fails(case, model):
        tries[case, model] += 1
        if model == "flaky" and tries[case, model] == 2:
            raise ConnectionError

    rates = {"flaky": 1, "steady": 0.6}
    ran = cli(*racing(rates), "--repeats", 2, on=quiz(100, rates, before=every_second_try_fails))
    assert (ran.code, record_of("r-steady")["race"]["dropped_by"]) == (3, None)


@pytest.mark.parametrize(("variants", "after"), [(2, 8), (3, 8), (5, 9), (8, 10)])
def test_a_larger_field_needs_more_evidence(variants, after, cli):
    """After 7 to 10 wins in a row the e-value is 37, 67, 123 and 226. The bar is 20 for each rival, and at least 40."""
    rates = {"best": 1} | {f"m{number}": 0 for number in range(1, variants)}
    cli(*racing(rates), on=quiz(40, rates))
    assert record_of("r-m1")["race"]["after"] == after


def test_a_loser_that_ran_every_case_still_fails_the_gate(cli):
    rates = {"best": 1, "worst": 0}
    cli(*racing(rates), on=quiz(16, rates))
    winner, loser = (cli("compare", name, "--floor", 0) for name in files(rates))
    assert record_of("r-worst")["cases_not_run"] == 0
    assert (winner.code, loser.code, "lost its race" in loser.out) == (0, 1, True)
