"""From whatever an eval lists as a metric to a Metric."""

import sys
import typing
from typing import Any

from ..core.errors import UsageError
from ..core.scale import Scale
from .metric import Metric, annotations_of, from_function, name_of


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
    returns = annotations_of(thing).get("return")
    value_type = typing.get_args(returns)[0] if typing.get_origin(returns) is tuple else returns
    return from_function(thing, name_of(thing), Scale(low=0, high=1) if value_type is bool else Scale())
