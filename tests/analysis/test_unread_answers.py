"""An answer that a helper could not read counts as wrong, but it may be right, so it cannot decide a verdict."""

from pathlib import Path

from support.helpers import column

from tastetest import Eval, final_number, match_label
from tastetest.core.trial import MAY_BE_RIGHT

CASES = [{"id": n, "question": str(n), "expected": n + 100} for n in range(100)]


def correct(prediction: str, expected: float) -> bool:
    return final_number(prediction) == expected


def run(name, *, unread=(), wrong=(), refused=()):
    """A run that is right but for the `wrong` and `refused` cases. Its `unread` replies have two numbers."""

    def answer(question: str) -> str:
        case = int(question)
        number = case + (500 if case in wrong else 100)
        if case in refused:
            return "I cannot tell."
        return f"Ann has {number} cards and Bo has 7." if case in unread else f"Answer: {number}"

    Eval("sums", CASES, answer, [correct]).run(name=name, out=Path.cwd())


def compared(cli, *arguments):
    return cli("compare", *arguments, "--json").json["comparisons"][0]


def test_only_an_unread_answer_that_names_the_right_number_is_marked():
    run("a", unread={0, 1}, wrong={1, 2}, refused={3})
    assert column("a", "correct")[:5] == ["0", "0", "0", "0", "1"]
    assert column("a", "error")[:5] == [f"correct: {MAY_BE_RIGHT}", "", "", "", ""]


def test_a_failed_answer_is_marked_if_the_right_number_was_a_runner_up():
    replies = ["9 x 2 = 18\n\nShe makes $18 from 9 eggs.", "She makes $18 from 9 eggs.\n\nAnswer: 18"]
    cases = [{"question": reply, "expected": expected} for reply in replies for expected in (18, 9, 5)]
    frame = Eval("eggs", cases, lambda question: question, [correct]).run()
    assert list(frame["correct"]) == [1, 0, 0, 1, 0, 0]
    assert [bool(error) for error in frame["error"].fillna("")] == [False, True, False, False, False, False]


def test_a_race_drops_no_variant_for_answers_that_could_not_be_read():
    def answer(question: str, prompt: str) -> str:
        number = int(question) + 100
        is_unread = prompt == "free" and number % 2
        return f"Ann has {number} cards and Bo has 7." if is_unread else f"Answer: {number}"

    frame = Eval("sums", CASES, answer, [correct], prompts={"free": "free", "format": "format"}).run(
        prompt=["free", "format"], race=True
    )
    assert len(frame) == 2 * len(CASES)


def test_a_label_that_is_named_but_not_read_is_marked():
    def routed(prediction: str, team: str) -> bool:
        return match_label(prediction, ["billing", "shipping", "other"]) == team

    cases = [{"question": "Billing, I guess, or shipping.", "team": team} for team in ("billing", "other")]
    frame = Eval("teams", cases, lambda question: question, [routed]).run()
    assert list(frame["error"].fillna("")) == [f"routed: {MAY_BE_RIGHT}", ""]


def test_a_loss_does_not_pass_for_a_gain_because_the_base_could_not_be_read(cli):
    run("free", unread=range(40))
    run("format", wrong=range(80, 95))
    result = compared(cli, "free", "format")
    assert (result["verdict"], result["most_cases"], result["if_right"]) == ("unclear", "unclear", [1, 0.85])
    assert result["interval"][0] < -0.15 and result["interval"][1] > 0.25
    gate = cli("compare", "free", "format", "--gate")
    assert gate.code == 1
    assert "format may be worse on correct" in gate.out and "If they are, it is 100.0% to 85.0%" in gate.out
    assert compared(cli, "free", "format", "--margin", "0.05")["no_worse"] is False


def test_a_candidate_that_could_not_be_read_is_not_called_worse_and_does_not_pass_the_gate(cli):
    run("format")
    run("free", unread=range(40))
    assert compared(cli, "format", "free")["verdict"] == "unclear"
    assert cli("compare", "format", "free", "--gate").code == 1


def test_a_gain_that_holds_either_way_is_called(cli):
    run("before", unread=range(5), wrong=range(50, 70), refused=range(70, 80))
    run("after")
    assert compared(cli, "before", "after")["verdict"] == "better"
    assert cli("compare", "before", "after", "--gate").code == 0


def test_unread_answers_that_are_wrong_anyway_hold_nothing_back(cli):
    run("before", unread=range(40), wrong=range(40))
    run("after")
    result = compared(cli, "before", "after")
    assert (result["verdict"], result["if_right"]) == ("better", None)


def test_as_many_unread_answers_in_both_runs_pass_the_gate(cli):
    run("a", unread=range(20))
    run("b", unread=range(20, 40))
    assert cli("compare", "a", "b", "--gate").code == 0


def test_no_run_is_ranked_clearly_first_or_recommended_for_being_readable(cli):
    run("free", unread=range(40))
    run("chatty", unread=range(10, 50))
    run("format", wrong=range(80, 95))
    said = cli("compare", "free", "chatty", "format").out
    assert "No clear winner" in said and "could not be read for certain" in said
