"""The contract with ragas: if one of these fails after an upgrade, look at scoring/ragas_adapter.py."""

import json
import warnings

import numpy
import pytest
from conftest import column, rows_of
from ragas.metrics import DiscreteMetric, MetricResult, discrete_metric, numeric_metric
from ragas.metrics.collections import ExactMatch, Faithfulness

from tastetest import Eval, ragas_llm

ROWS = [{"question": "Where is it?", "expected_answer": "In Lyon."}]


def rag(question):
    return {"response": "In Lyon.", "retrieved_contexts": ["It is in Lyon; really.", "Other."]}


def ragas_judge(call):
    if "value" in call.schema["properties"]:
        return '{"reason": "kind", "value": "pass"}'
    if call.schema["properties"]["statements"]["items"].get("type") == "string":
        return '{"statements": ["one", "two"]}'
    assert "It is in Lyon; really." in call.text
    return json.dumps({"statements": [{"statement": "s", "reason": "r", "verdict": n} for n in (0, 1)]})


@pytest.mark.parametrize("judge", ["gpt-4o", "claude-sonnet-5-5"])
def test_ragas_own_metrics_work_on_every_provider(judge, cli, provider):
    with warnings.catch_warnings(action="ignore"):
        from ragas.metrics import Faithfulness as OlderFaithfulness

    provider.respond = ragas_judge
    polite = DiscreteMetric(name="polite", prompt="Is {response} a polite answer to {question}?")
    metrics = [
        Faithfulness,
        Faithfulness(ragas_llm(), name="built"),
        OlderFaithfulness(name="older"),
        polite,
        ExactMatch(),
    ]
    spec = Eval("rag", ROWS, rag, metrics)
    assert cli("--judge-model", judge, "--name", "run", on=spec).code == 0
    (row,) = rows_of("run")
    assert [row[name] for name in ("faithfulness", "built", "older", "polite", "exact_match")] == ["0.5"] * 3 + [
        "pass",
        "1",
    ]
    assert {call.body["model"] for call in provider.calls} == {judge}
    assert cli("score", "run", "--judge-model", judge, "--name", "again", on=spec).code == 0
    assert cli("compare", "run", "again").code == 0


def test_a_metric_that_needs_contexts_says_so(cli, provider):
    ran = cli("--name", "run", on=Eval("rag", ROWS, lambda question: "text", [Faithfulness]))
    assert (ran.code, "retrieved_contexts" in ran.err, provider.calls) == (2, True, [])


@pytest.mark.parametrize(
    ("value", "cell", "error"),
    [
        (numpy.float32(0.5), "0.5", ""),
        (1.0000000000000004, "1", ""),
        (2, "", "m: the metric gave 2, outside 0 to 1"),
        (None, "", "m: the metric gave None, not a score: why"),
        ("high", "", "m: the metric gave 'high', not a number"),
    ],
)
def test_no_value_silently_becomes_a_blank(value, cell, error, cli):
    @numeric_metric(name="m", allowed_values=(0, 1))
    async def metric(prediction: str):
        return MetricResult(value=value, reason="why")

    cli("--name", "run", on=Eval("e", ROWS, rag, [metric]))
    assert (column("run", "m"), column("run", "error")) == ([cell], [error])


def test_a_tuple_of_labels_is_no_range(cli):
    @discrete_metric(name="tone", allowed_values=("warm", "cold"))
    def tone(response: str):
        return "warm"

    assert "Which label of 'tone' passes: cold, warm?" in cli(on=Eval("e", ROWS, rag, [tone])).err
    assert "tone: 0.0%" in cli("--name", "b", on=Eval("e", ROWS, rag, [tone], passing={"tone": "cold"})).out
