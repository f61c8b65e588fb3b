"""Verdicts that rest on many tests, on gaps or on a run that stopped early."""

import itertools
import json
import re

import pytest
from support.helpers import rows_of, scores, write_rows
from support.provider import Fault

from tastetest import Eval, complete


def says_yes(prediction: str) -> bool:
    return prediction == "yes"


def is_not_no(prediction: str) -> bool:
    return prediction != "no"


def questions(count):
    return write_rows("questions.csv", [{"id": n, "question": f"question {n}"} for n in range(count)])


def test_the_ranking_corrects_for_every_pair_of_runs(cli):
    # Four runs make six pairs. Seven losses give p = 2/128, and eight 2/256: only that is under 0.05 / 6.
    losses = {"best": 0, "one": 1, "seven": 7, "eight": 8}
    runs = [scores(f"{name}.csv", [0] * lost + [1] * (40 - lost)) for name, lost in losses.items()]
    ranking = cli("compare", *runs, "--json").json["ranking"]
    assert [rank["name"] for rank in ranking] == list(losses)
    assert [rank["shown_worse"] for rank in ranking] == [False, False, False, True]


@pytest.mark.parametrize(
    ("others", "verdict"),
    [(["poor"] * 5, "better"), (["unjudgeable"] * 5, "unclear"), ([], "unclear")],
    ids=["ties", "no verdict", "no answer"],
)
def test_a_pairwise_win_must_survive_counting_gaps_as_losses(others, verdict, cli, provider):
    def prefer_the_good_one(call):
        if "unjudgeable" in call.text:
            return Fault(400, "too long", "invalid_request_error")
        good = re.search(r"<answer_([AB])[^>]*>\s*good", call.text)
        return json.dumps({"reason": "so", "verdict": good[1] if good else "tie"})

    provider.respond = prefer_the_good_one
    answers = ["good"] * 7 + others
    base = scores("base.csv", [1] * 12, response=["poor"] * 12)
    candidate = scores("candidate.csv", [1] * len(answers), response=answers)
    result = cli("pairwise", base, candidate, "--judge-model", "gpt-4o", "--json").json
    assert (result["wins"], result["losses"], result["verdict"]) == (7, 0, verdict)


@pytest.mark.parametrize(
    ("gains", "metrics", "decided"),
    [(7, [says_yes], False), (8, [says_yes], True), (8, [says_yes, is_not_no], False)],
    ids=["p = 0.053", "p = 0.030", "p = 0.030 on each of two metrics"],
)
def test_a_run_stops_early_only_where_compare_gives_a_verdict(gains, metrics, decided, cli, provider):
    async def ask_with(question: str, model: str, prompt: str) -> str:
        return (await complete(question, model=model, system=prompt)).text

    # The new prompt wins its first few cases, whichever are drawn, and ties the rest.
    turn = itertools.count()
    provider.respond = lambda call: "yes" if call.system == "New." and next(turn) < gains else "no"
    close = Eval("close", questions(100), ask_with, metrics, prompts={"old": "Old.", "new": "New."})
    command = ("--model", "gpt-4o", "--prompt", "old", "--prompt", "new", "--until-decided", "--name", "run")
    assert cli(*command, on=close).code == 0
    assert (len(rows_of("run-gpt-4o-new")) < 100) == decided
    result = cli("compare", "run-gpt-4o-old", "run-gpt-4o-new", "--json").json["comparisons"][0]
    assert (result["gains"], result["verdict"]) == (gains, "better" if decided else "unclear")
