"""From whatever an eval lists as a metric to a Metric."""

import sys
from typing import Any

from ..core.errors import UsageError
from .declared import declared_by
from .metric import Metric, from_function, name_of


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
    scale, returns_keys = declared_by(thing)
    metric = from_function(thing, name_of(thing), scale)
    metric.returns_keys = returns_keys
    return metric
