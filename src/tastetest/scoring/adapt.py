"""From whatever an eval lists as a metric to a Metric."""

import sys
import typing
from typing import Any

from ..core.errors import UsageError
from ..core.scale import Scale
from .metric import Metric, annotations_of, from_function, name_of
from .values import has_fields, kinds_of


def as_metric(thing: Any) -> Metric:
    """`thing` may be a plain function, a judge, or any of ragas's metrics or their classes."""
    if isinstance(thing, Metric):
        return thing
    if "ragas" in sys.modules:  # else it cannot be one of theirs, and the slow import is saved
        from .ragas_adapter import from_ragas

        if metric := from_ragas(thing):
            return metric
    if not callable(thing):
        raise UsageError(f"{thing!r} is not a metric. Give a function, a ragas metric or a judge().")
    returns = _without_reason(annotations_of(thing).get("return"))
    returns_keys = has_fields(returns)
    value_type = _without_reason((typing.get_args(returns) or [None])[-1]) if returns_keys else returns
    if value_type is bool:
        scale = Scale(low=0, high=1, pass_fail=True)
    else:
        is_number = all(kind in (int, float) for kind in kinds_of(value_type))
        scale = Scale(pass_fail=False if is_number else None)
    metric = from_function(thing, name_of(thing), scale)
    metric.returns_keys = returns_keys
    return metric


def _without_reason(annotation: Any) -> Any:
    return typing.get_args(annotation)[0] if typing.get_origin(annotation) is tuple else annotation
