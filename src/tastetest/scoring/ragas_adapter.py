"""All that we know about the inside of ragas's metrics. tests/test_ragas.py holds ragas to it."""

import copy
import inspect
from typing import Any

from ragas.metrics.base import SimpleBaseMetric, SimpleLLMMetric, SingleTurnMetric

from ..core.errors import UsageError
from ..core.fingerprint import fingerprint
from ..core.scale import Scale
from ..core.table import as_text
from .metric import AnyText, Metric, Parameter, from_function, parameters_of
from .ragas_llm import ragas_llm


def from_ragas(thing: Any) -> Metric | None:
    """`thing` as a Metric, or None if it is not from ragas. A class is built with the run's judge."""
    if isinstance(thing, type) and issubclass(thing, SimpleBaseMetric | SingleTurnMetric):
        needs = inspect.signature(thing).parameters
        try:
            thing = thing(**({"llm": ragas_llm()} if "llm" in needs else {}))  # type: ignore[arg-type]
        except TypeError as error:
            raise UsageError(f"Build {thing.__name__}(llm=ragas_llm(), ...) yourself: {error}.") from None
    if isinstance(thing, SingleTurnMetric):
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
    judged = getattr(thing, "llm", None) is ragas_llm()
    return Metric(thing.name, thing.ascore, parameters_of(thing.ascore), _hash(thing), scale, judged)


def _from_older_api(metric: Any) -> Metric:
    from ragas import SingleTurnSample

    metric = copy.copy(metric)
    if getattr(metric, "llm", False) is None:
        metric.llm = ragas_llm()

    async def score(**values: Any) -> Any:
        return await metric.single_turn_ascore(SingleTurnSample(**values))

    names = sorted(metric.required_columns["SINGLE_TURN"])
    parameters = [Parameter(name, list[str] if name.endswith("contexts") else str) for name in names]
    return Metric(metric.name, score, parameters, _hash(metric), Scale(), getattr(metric, "llm", None) is ragas_llm())


def _scale(name: str, allowed: Any) -> Scale:
    if isinstance(allowed, int):
        raise UsageError(f"'{name}' is a ranking metric, whose lists cannot be averaged. Return a number.")
    if isinstance(allowed, list) or all(isinstance(value, str) for value in allowed):
        if all(type(value) in (int, float, bool) for value in allowed) and not isinstance(allowed[0], bool):
            return Scale(low=min(allowed), high=max(allowed), pass_fail=set(allowed) == {0, 1})
        return Scale(labels=[as_text(value) for value in allowed])
    return Scale(low=allowed[0], high=allowed[-1], pass_fail=False)


def _hash(metric: Any) -> str:
    plain = (str, int, float, list, tuple, dict)
    settings = {name: value for name, value in vars(metric).items() if isinstance(value, plain)}
    prompts = [getattr(value, "instruction", None) for value in vars(metric).values()]
    return fingerprint((type(metric), settings, prompts, getattr(getattr(metric, "llm", None), "model", None)))
