"""From whatever an eval lists as a metric to a Metric."""

import sys
from enum import Enum
from typing import Any

from ..core.errors import UsageError
from ..core.trial import Score
from .declared import declared_by
from .metric import Metric, from_function, name_of


class _PlainMetric(Metric):
    """A plain function, which may give an Enum's member in place of its value."""

    def _score(self, value: Any, reason: Any) -> Score:
        is_label = isinstance(value, Enum) and self.scale.labels  # an IntEnum's member is a number as it is
        return super()._score(value.value if is_label else value, reason)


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
    metric = _PlainMetric(**vars(from_function(thing, name_of(thing), scale)))
    metric.returns_keys = returns_keys
    return metric
