"""From any of ragas's metrics to a Metric. tests/test_ragas.py holds ragas to what we know of its inside."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from ragas.metrics.base import MultiTurnMetric, SimpleBaseMetric, SimpleLLMMetric, SingleTurnMetric

from ..core.errors import UsageError
from ..core.hashing import fingerprint
from ..core.scale import Scale
from .declared import scale_of_choices
from .metric import AnyText, Metric, Parameter, from_function, parameters_of
from .ragas_conversation import REFERENCES, TRANSCRIPT, on_transcript
from .ragas_llm import ragas_llm
from .ragas_needs import build, check_collection_metric, check_older_metric, is_kind

# The fields of ragas's samples that are not plain text.
_ANNOTATIONS: dict[str, Any] = {
    "retrieved_contexts": list[str],
    "reference_contexts": list[str],
    "retrieved_context_ids": list[str | int],
    "reference_context_ids": list[str | int],
    "rubrics": dict[str, str],
    **REFERENCES,
}


def from_ragas(thing: Any) -> Metric | None:
    """`thing` as a Metric, or None if it is not from ragas. A class is built with the run's judge."""
    if isinstance(thing, type) and issubclass(thing, SimpleBaseMetric | SingleTurnMetric | MultiTurnMetric):
        thing = build(thing)
    if isinstance(thing, SingleTurnMetric | MultiTurnMetric):
        return _from_older_api(thing)
    if not isinstance(thing, SimpleBaseMetric):
        return None
    scale = _scale(thing.name, thing.allowed_values)
    # A decorated function is called directly: `ascore` hides its exceptions and builds a model per call.
    if function := getattr(thing, "_func", None):
        return from_function(function, thing.name, scale)
    if isinstance(thing, SimpleLLMMetric):
        llm, prompted = ragas_llm(), thing

        async def ask(**values: Any) -> Any:
            return await prompted.ascore(llm=llm, **values)

        parameters = [Parameter(name, AnyText) for name in dict.fromkeys(thing.get_variables())]
        return Metric(thing.name, ask, parameters, _hash(thing), scale, needs_judge=True)
    return _from_collection(thing, scale)


def _from_collection(metric: Any, scale: Scale) -> Metric:
    check_collection_metric(metric)
    # The annotations are read as they are written, since ragas does not import all the names in them.
    taken = inspect.signature(metric.ascore).parameters
    if "user_input" not in taken or "Message" not in str(taken["user_input"].annotation):
        return Metric(
            metric.name, metric.ascore, parameters_of(metric.ascore), _hash(metric), scale, _is_judged(metric)
        )
    parameters = [
        Parameter(name, _ANNOTATIONS.get(name, str), each.default)
        for name, each in taken.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return _on_conversation(metric, metric.ascore, parameters, scale)


def _from_older_api(metric: Any) -> Metric:
    from ragas import MultiTurnSample, SingleTurnSample
    from ragas.metrics._answer_similarity import AnswerSimilarity

    metric = copy.copy(metric)
    if getattr(metric, "llm", False) is None:
        metric.llm = ragas_llm()
    check_older_metric(metric)
    if is_kind(type(metric), "AnswerCorrectness") and metric.weights[1] and metric.answer_similarity is None:
        metric.answer_similarity = AnswerSimilarity(embeddings=metric.embeddings)  # ragas's evaluate() does this

    async def score_answer(**values: Any) -> Any:
        return await metric.single_turn_ascore(SingleTurnSample(**values))

    async def score_conversation(**values: Any) -> Any:
        return await metric.multi_turn_ascore(MultiTurnSample(**values))

    if "SINGLE_TURN" in metric.required_columns:
        parameters = _required(metric, "SINGLE_TURN")
        rules = {}
        if is_kind(type(metric), "InstanceRubrics"):  # it counts even the answer as optional
            parameters += _optional(metric, "SINGLE_TURN")
        elif not parameters:  # as with AspectCritic, whose judge would be shown nothing
            parameters, rules = _optional(metric, "SINGLE_TURN"), {"what a ragas rubric sees": 2}
        is_judged = _is_judged(metric)
        return Metric(metric.name, score_answer, parameters, _hash(metric), Scale(), is_judged, helper_rules=rules)
    if "MULTI_TURN" in metric.required_columns:
        parameters = _required(metric, "MULTI_TURN") + _optional(metric, "MULTI_TURN")
        return _on_conversation(metric, score_conversation, parameters, Scale())
    raise UsageError(f"{type(metric).__name__} does not say what it reads. Set its `required_columns`.")


def _required(metric: Any, turns: str) -> list[Parameter]:
    return [Parameter(name, _ANNOTATIONS.get(name, str)) for name in sorted(metric.required_columns[turns])]


def _optional(metric: Any, turns: str) -> list[Parameter]:
    names = metric.get_required_columns(with_optional=True)[turns] - metric.required_columns[turns]
    return [Parameter(name, _ANNOTATIONS.get(name, str), None) for name in sorted(names)]


def _on_conversation(metric: Any, score: Callable[..., Any], parameters: list[Parameter], scale: Scale) -> Metric:
    """A metric whose `user_input` is the whole conversation."""
    function = on_transcript(score, is_tool_call_f1=is_kind(type(metric), "ToolCallF1"))
    others = [parameter for parameter in parameters if parameter.name != "user_input"]
    return Metric(metric.name, function, [TRANSCRIPT, *others], _hash(metric), scale, _is_judged(metric))


def _is_judged(metric: Any) -> bool:
    return getattr(metric, "llm", None) is ragas_llm()


def _scale(name: str, allowed: Any) -> Scale:
    if isinstance(allowed, int):
        raise UsageError(f"'{name}' is a ranking metric, whose lists cannot be averaged. Return a number.")
    if isinstance(allowed, list) or all(isinstance(value, str) for value in allowed):
        return scale_of_choices(allowed)
    return Scale(low=allowed[0], high=allowed[-1], pass_fail=False)


def _hash(metric: Any) -> str:
    plain = (str, int, float, list, tuple, dict)
    settings = {name: value for name, value in vars(metric).items() if isinstance(value, plain)}
    prompts = [getattr(value, "instruction", None) for value in vars(metric).values()]
    return fingerprint((type(metric), settings, prompts, getattr(getattr(metric, "llm", None), "model", None)))
