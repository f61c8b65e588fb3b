"""`--race` at its edges: ranges, repeats that fail, the size of the field, and a loser that ran every case."""

from collections import Counter
from statistics import fmean
from typing import Annotated

import pytest
from pydantic import Field
from support.helpers import column, number_in, record_of, same
from support.provider import Fault
from test_race import decisions, files, hosted, quiz, racing

from tastetest import Eval, assert_no_regression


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


@pytest.mark.parametrize("flag", ["--race", "--until-decided"])
def test_identical_rows_are_one_case(cli, flag):
    def task(question: str, model: str) -> str:
        return "yes" if (question == "common") == (model == "narrow") else "no"

    rows = [{"question": text, "expected": "yes"} for text in ["common"] * 300 + [f"rare {n}" for n in range(100)]]
    ran = cli("--model", "narrow", "--model", "broad", flag, "--name", "r", on=Eval("twins", rows, task, [same]))
    assert "Dropped broad" not in ran.err
    assert cli("compare", "r-narrow", "r-broad", "--json").json["comparisons"][0]["verdict"] == "better"


def test_a_winner_that_ended_early_does_not_narrow_the_ranking_of_full_runs(cli):
    cli(*racing(), on=quiz())
    cli("--model", "weak", "--model", "fair", "--name", "full", on=quiz())
    ranking = cli("compare", "full-weak", "full-fair", "r-good", "--json").json["ranking"]
    means = {each["name"]: each["mean"] for each in ranking}
    assert means["full-fair"] == pytest.approx(fmean(map(float, column("full-fair", "same"))))


def test_runs_that_lasted_the_whole_race_pass_the_gate_from_python(cli):
    frame = quiz(120, {"weak": 0.1, "good": 0.9, "twin": 0.9}).run(["weak", "good", "twin"], race=True)
    weak, good, twin = (frame[frame["model"] == name] for name in ("weak", "good", "twin"))
    assert_no_regression(good, twin)
    with pytest.raises(AssertionError, match="dropped"):
        assert_no_regression(good, weak)


def test_a_race_that_errors_held_up_is_no_tie_and_claims_no_saving_once_resumed(cli, provider):
    rates = {"gpt-4o-mini": 0.6, "gpt-4o": 0.95}
    chosen = hosted(provider, 200, rates)
    plain = provider.respond
    provider.respond = lambda call: (
        Fault(400, "not now") if call.body["model"] == "gpt-4o" and number_in(call) % 3 == 0 else plain(call)
    )
    held_up = cli(*racing(rates), on=chosen).out
    assert "No winner yet" in held_up
    assert "Cheapest" not in held_up
    provider.respond = plain
    resumed = cli(*racing(rates), on=chosen).out
    assert "Winner after" in resumed
    assert "Earlier attempts at this race may have made more." in resumed
