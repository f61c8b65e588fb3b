"""An answer stands for one sample of one model on one server."""

from pathlib import Path

import pytest
from support.helpers import column, write_rows
from support.local_models import untrained_model
from support.provider import Provider

from tastetest import Eval, complete


async def ask(question: str, model: str) -> str:
    return (await complete(question, model=model, max_tokens=2)).text


def says_yes(prediction: str) -> bool:
    return prediction == "yes"


def questions(count):
    return write_rows("questions.csv", [{"id": n, "question": f"question {n}"} for n in range(count)])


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
    model = untrained_model("tuned")
    asking = Eval("asking", questions(3), ask, [says_yes])

    def latencies(name):
        """A reused answer keeps its original latency, and a new one has its own."""
        assert cli("--model", model, "--cache", "--name", name, on=asking).code == 0
        return [float(cell) for cell in column(name, "latency_s")]

    first = latencies("first")
    assert latencies("unchanged") == first
    with Path("tuned/model.safetensors").open("r+b") as weights:  # the lowest bit of the last weight
        weights.seek(-2, 2)
        (byte,) = weights.read(1)
        weights.seek(-2, 2)
        weights.write(bytes([byte ^ 1]))
    assert latencies("retrained") != first
