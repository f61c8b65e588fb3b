"""Promises of the manual that a small slip would break in silence, checked through the command line alone."""

import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
from support.helpers import column, rows_of, scores, write_rows
from support.provider import Fault, Provider

from tastetest import Eval, complete


async def ask(question: str, model: str) -> str:
    return (await complete(question, model=model, max_tokens=2)).text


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
    ("better", "floor", "code"),
    [("lower", 4, 1), ("lower", 5, 0), ("lower", 6, 0), ("higher", 4, 0), ("higher", 5, 0), ("higher", 6, 1)],
)
def test_a_floor_is_a_ceiling_where_lower_is_better(better, floor, code, cli):
    runs = [scores(f"{name}.csv", [3, 7] * 5) for name in ("base", "candidate")]
    assert cli("compare", *runs, "--better", f"score={better}", "--floor", f"score={floor}").code == code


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


@pytest.mark.parametrize("flags", [(), ("--batch",)], ids=["direct", "batched"])
def test_two_identical_calls_in_a_trial_are_two_samples(flags, cli, provider):
    async def ask_twice(question: str, model: str) -> str:
        return f"{await ask(question, model)}, {await ask(question, model)}"

    provider.respond = lambda call: f"sample {len(provider.calls)}"
    twice = Eval("twice", questions(1), ask_twice, [says_yes])
    for name in ("paid", "replayed"):
        assert cli("--model", "gpt-4o", "--cache", "--name", name, *flags, on=twice).code == 0
        assert (column(name, "response"), len(provider.calls)) == (["sample 1, sample 2"], 2)


@pytest.mark.parametrize("model", ["gpt-4o", "claude-haiku-5-5"])
def test_one_servers_answers_are_not_reused_for_another(model, cli, provider, monkeypatch):
    asking = Eval("asking", questions(2), ask, [says_yes])

    def answers(server, name):
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        assert cli("--model", model, "--cache", "--name", name, on=asking).code == 0
        return column(name, "response")

    with Provider() as other:
        provider.respond, other.respond = lambda call: "yes", lambda call: "no"
        assert answers(provider, "first") == ["yes", "yes"]
        assert answers(other, "elsewhere") == ["no", "no"]
        assert answers(provider, "back") == ["yes", "yes"]
    assert (len(provider.calls), len(other.calls)) == (2, 2)


def test_answers_are_not_reused_once_the_local_weights_change(cli):
    pytest.importorskip("mistralrs")
    from huggingface_hub import snapshot_download

    tiny = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]
    )
    shutil.copytree(tiny, "tuned", copy_function=shutil.copyfile)
    asking = Eval("asking", questions(3), ask, [says_yes])

    def latencies(name):
        """A reused answer keeps its original latency, and a new one has its own."""
        assert cli("--model", "local/tuned", "--cache", "--name", name, on=asking).code == 0
        return [float(cell) for cell in column(name, "latency_s")]

    first = latencies("first")
    assert latencies("unchanged") == first
    with Path("tuned/model.safetensors").open("r+b") as weights:  # the lowest bit of the last weight
        weights.seek(-2, 2)
        (byte,) = weights.read(1)
        weights.seek(-2, 2)
        weights.write(bytes([byte ^ 1]))
    assert latencies("retrained") != first
    shutil.rmtree("tuned")  # pytest would keep its 270 MB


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
