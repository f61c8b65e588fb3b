"""The contract with ragas: if one of these fails after an upgrade, look at scoring/ragas_*.py."""

import json
import sys
import warnings
from importlib.util import find_spec

import numpy
import pytest
import ragas.metrics
from openai import AsyncOpenAI, OpenAI
from ragas.embeddings import BaseRagasEmbedding, OpenAIEmbeddings
from ragas.llms import llm_factory
from ragas.metrics import DiscreteMetric, MetricResult, MetricType, collections, discrete_metric, numeric_metric
from ragas.metrics.collections import ExactMatch, Faithfulness
from support.helpers import column, rows_of
from support.schemas import example

from tastetest import Eval, complete, ragas_llm
from tastetest.core.call import Message, ToolCall
from tastetest.running.binding import as_metric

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


OLDER = {name: kind for name, kind in ragas.metrics._DEPRECATED_METRICS.items() if name != "DistanceMeasure"}
COLLECTION = [name for name in collections.__all__ if name not in ("BaseMetric", "DistanceMeasure")]
PACKAGES = {
    "BleuScore": ("sacrebleu", "uv add sacrebleu"),
    "CHRFScore": ("sacrebleu", "uv add sacrebleu"),
    "ChrfScore": ("sacrebleu", "uv add sacrebleu"),
    "RougeScore": ("rouge_score", "uv add rouge-score"),
    "NonLLMStringSimilarity": ("rapidfuzz", "uv add rapidfuzz"),
    "NonLLMContextRecall": ("rapidfuzz", "uv add rapidfuzz"),
    "NonLLMContextPrecisionWithReference": ("rapidfuzz", "uv add rapidfuzz"),
    "DataCompyScore": ("datacompy", 'uv add "datacompy<1"'),
}
REFUSED = {
    **dict.fromkeys(["AnswerCorrectness", "AnswerRelevancy", "SemanticSimilarity"], "embeddings=..."),
    **dict.fromkeys(["MultiModalFaithfulness", "MultiModalRelevance"], "files=[path]"),
}
OLDER_REFUSED = {
    **REFUSED,
    **dict.fromkeys(["AnswerSimilarity", "ResponseRelevancy"], "embeddings=..."),
    **dict.fromkeys(["AnswerAccuracy", "ContextRelevance", "ResponseGroundedness"], "ragas.metrics.collections"),
    **dict.fromkeys(["AspectCritic", "SimpleCriteriaScore"], "name=..., definition=..."),
    "DataCompyScore": "ragas.metrics.collections",
    "FaithfulnesswithHHEM": "downloads a model",
}
ANSWER = "city,degrees\nLyon,20"  # a table, so that DataCompyScore can read it too
WEATHER = {"name": "weather", "args": {"city": "Lyon"}}
CASE = {
    "question": "How warm is Lyon?",
    "reference": ANSWER,
    "reference_contexts": ["It is 20 degrees in Lyon."],
    "reference_context_ids": [1, "b"],
    "reference_tool_calls": [WEATHER],
    "reference_topics": "weather; travel",
    "rubrics": {"score1_description": "Wrong.", "score5_description": "Right."},
}


async def agent(question):
    await complete(question)
    transcript = [
        Message("system", "Be brief."),
        Message("user", question),
        Message("assistant", tool_calls=[ToolCall("weather", {"city": "Lyon"}, "20 degrees", "1")]),
        Message("tool", "20 degrees", tool_call_id="1"),
        Message("assistant", ANSWER),
    ]
    found = {"retrieved_contexts": ["It is 20 degrees in Lyon."], "retrieved_context_ids": [1]}
    return {"response": ANSWER, "transcript": transcript, **found}


class Embeddings(BaseRagasEmbedding):
    def embed_text(self, text, **_):
        return [1.0, len(text)]

    async def aembed_text(self, text, **_):
        return self.embed_text(text)


def any_judge(call):
    if not call.schema:
        return "An answer."
    if "rating" in call.schema["properties"]:
        return '{"rating": 2}'  # AnswerAccuracy takes only 0, 2 and 4, which its schema does not say
    return json.dumps(example(call.schema, call.schema))


@pytest.fixture
def outcome(cli, provider):
    """A metric's score on one case, or the error with which it was refused before any call."""
    provider.respond = any_judge

    def run(metric, task=agent, **columns):
        ran = cli("--judge-model", "gpt-4o", "--name", "run", on=Eval("e", [CASE | columns], task, [metric]))
        if ran.code == 2:
            assert provider.calls == []
            return " ".join(ran.err.split())
        (row,) = rows_of("run")
        assert (ran.code, row.get("error", "")) == (0, "")
        return float(row[as_metric(metric).name])

    return run


@pytest.mark.parametrize(
    ("kind", "name", "refused"),
    [pytest.param(getattr(collections, name), name, REFUSED, id=name) for name in COLLECTION]
    + [pytest.param(OLDER[name], name, OLDER_REFUSED, id=f"older {name}") for name in OLDER if name[0].isupper()],
)
def test_every_metric_runs_or_is_refused_before_the_first_call(kind, name, refused, outcome):
    result = outcome(kind)
    if name in refused:
        assert refused[name] in result
    elif name in PACKAGES and not find_spec(PACKAGES[name][0]):
        assert PACKAGES[name][1] in result
    else:
        assert isinstance(result, float), result


@pytest.mark.parametrize("name", ["BleuScore", "CHRFScore", "RougeScore"])
def test_a_built_metric_names_its_missing_package(name, outcome, monkeypatch):
    module, fix = PACKAGES[name]
    monkeypatch.setitem(sys.modules, module, None)
    assert fix in outcome(getattr(collections, name)())


@pytest.mark.parametrize(
    "build",
    [
        lambda: collections.AnswerCorrectness(ragas_llm(), Embeddings()),
        lambda: collections.AnswerCorrectness(ragas_llm(), weights=[1.0, 0.0]),
        lambda: collections.AnswerRelevancy(ragas_llm(), Embeddings()),
        lambda: collections.SemanticSimilarity(Embeddings()),
        lambda: OLDER["AnswerCorrectness"](embeddings=Embeddings()),
        lambda: OLDER["AnswerCorrectness"](weights=[1.0, 0.0]),
        lambda: OLDER["SemanticSimilarity"](embeddings=Embeddings()),
    ],
)
def test_a_metric_runs_once_it_has_what_it_asked_for(build, outcome):
    assert isinstance(outcome(build()), float)


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda: collections.MultiModalRelevance(llm_factory("gpt-4o", client=AsyncOpenAI())), "files=[path]"),
        (lambda: OLDER["multimodal_faithness"], "files=[path]"),
        (lambda: OLDER["answer_relevancy"], "embeddings=..."),
        (lambda: OLDER["AnswerRelevancy"](embeddings=Embeddings()), "ragas.metrics.collections"),
        (lambda: collections.BleuScore(kwargs={"tokenize": "flores200"}), "would download"),
        (lambda: Faithfulness(llm_factory("gpt-4o", client=OpenAI())), "AsyncOpenAI()"),
        (lambda: collections.AnswerRelevancy(ragas_llm(), OpenAIEmbeddings(OpenAI())), "AsyncOpenAI()"),
    ],
)
def test_a_built_metric_that_cannot_run_is_refused(build, fix, outcome):
    assert fix in outcome(build())


TOOL_METRICS = [collections.ToolCallAccuracy, collections.ToolCallF1, OLDER["ToolCallAccuracy"], OLDER["ToolCallF1"]]


@pytest.mark.parametrize("metric", TOOL_METRICS)
@pytest.mark.parametrize(
    ("expected", "score"),
    [
        ([WEATHER], 1),
        ('[{"name": "weather", "arguments": {"city": "Lyon"}}]', 1),
        ([{"name": "weather", "arguments": '{"city": "Lyon"}'}], 1),
        ([{"name": "weather", "args": {"city": "Nice"}}], 0),
        ([], 0),
    ],
)
def test_tool_calls_are_compared_with_the_column(metric, expected, score, outcome):
    assert outcome(metric, reference_tool_calls=expected) == score


@pytest.mark.parametrize("metric", TOOL_METRICS)
def test_no_call_is_right_where_none_is_expected(metric, outcome):
    def answer(question):
        return {"response": "Warm.", "transcript": [Message("user", question), Message("assistant", "Warm.")]}

    assert outcome(metric, answer, reference_tool_calls=[]) == 1


@pytest.mark.parametrize(
    ("metric", "name", "cell"),
    [
        (collections.ToolCallF1, "reference_tool_calls", [{"name": "weather", "parameters": {}}]),
        (collections.ToolCallF1, "reference_tool_calls", [{"name": "weather", "arguments": "{"}]),
        (collections.ToolCallF1, "reference_tool_calls", "weather"),
        (collections.TopicAdherence, "reference_topics", []),
    ],
)
def test_a_bad_reference_is_refused(metric, name, cell, outcome):
    assert name in outcome(metric, **{name: cell})


@pytest.mark.parametrize(
    "metric",
    [
        collections.AgentGoalAccuracyWithoutReference,
        OLDER["AspectCritic"]("brief", "Is it brief?", required_columns={MetricType.MULTI_TURN: {"user_input"}}),
    ],
)
def test_the_judge_sees_the_conversation(metric, outcome, provider, cli):
    assert outcome(metric) in (0, 1)
    shown = provider.calls[1].text
    assert all(part in shown for part in ("Human: How warm", "weather: {'city': 'Lyon'}", "ToolOutput: 20 degrees"))
    assert "Be brief." not in shown
    spec = Eval("e", [CASE], agent, [metric])
    assert cli("score", "run", "--judge-model", "gpt-4o", "--name", "again", on=spec).code == 0


@pytest.mark.parametrize(
    "metric",
    [
        OLDER["InstanceRubrics"],
        OLDER["AspectCritic"]("brief", "Is it brief?", required_columns={MetricType.SINGLE_TURN: {"response"}}),
    ],
)
def test_an_older_rubric_is_shown_the_answer(metric, outcome, provider):
    outcome(metric)
    assert "Lyon,20" in provider.calls[1].text


def test_an_older_rubric_metric_sees_the_answer_by_default(provider):
    from ragas.metrics._aspect_critic import AspectCritic

    provider.respond = lambda call: '{"reason": "r", "verdict": 1}'
    critic = AspectCritic(name="kind", definition="Is it kind?")
    Eval("r", [{"question": "Who is there?"}], lambda question: "An otter.", [critic]).run(judge_model="gpt-4o")
    assert "Who is there?" in provider.calls[0].text
    assert "An otter." in provider.calls[0].text
