"""One form for every kind of metric: ragas's decorated and built-in ones, the judge, and plain functions."""

import inspect
import math
import numbers
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.errors import RowError, UsageError, listed, shorten
from ..core.fingerprint import fingerprint
from ..core.scale import Scale
from ..core.secrets import mask
from ..core.table import as_text
from ..core.trial import Score

REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    annotation: Any = str
    default: Any = REQUIRED


@dataclass
class Metric:
    name: str
    function: Callable[..., Any]
    parameters: list[Parameter]
    hash: str
    scale: Scale = field(default_factory=Scale)
    needs_judge: bool = False
    """True where it is built to call the judge. Any other metric may turn out to call a model too."""

    def read(self, result: Any) -> Score:
        """Check what the function returned: a value, `(value, reason)` or a ragas MetricResult."""
        if isinstance(result, tuple) and len(result) == 2:
            value, reason = result
        else:
            value, reason = (result.value, result.reason) if hasattr(result, "reason") else (result, None)
        checked = self._check(value.item() if hasattr(value, "item") else value, reason)
        return Score(checked, sys.intern(mask(as_text(reason))))  # a large run repeats a few reasons

    def _check(self, value: Any, reason: Any) -> float | str:
        scale = self.scale
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            raise RowError(f"the metric gave {value}, not a score" + (f": {reason}" if reason else ""))
        if scale.labels:
            if as_text(value) not in scale.labels:
                raise RowError(f"the metric gave '{shorten(str(value))}', not one of: {listed(scale.labels)}")
            return as_text(value)
        if isinstance(value, str) and value.strip() and scale.low is None:
            return mask(as_text(value))
        if not isinstance(value, numbers.Real):
            raise RowError(f"the metric gave {shorten(repr(value))}, not a number")
        number = round(float(value), 12)  # BleuScore can give 1.0000000000000004
        if scale.low is not None and scale.high is not None and not scale.low <= number <= scale.high:
            raise RowError(f"the metric gave {number:g}, outside {scale.low:g} to {scale.high:g}")
        return number


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    target = getattr(function, "func", function)  # a partial keeps its annotations there
    try:
        return typing.get_type_hints(target if inspect.isroutine(target) else type(target).__call__)
    except NameError as error:
        raise UsageError(f"An annotation of {name_of(function)} cannot be read ({error}). Import that name.") from None


def name_of(function: object) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    hints = annotations_of(function)
    return [
        Parameter(name, hints.get(name, str), parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def from_function(function: Callable[..., Any], name: str, scale: Scale) -> Metric:
    code = fingerprint((function, scale.labels, scale.low, scale.high))
    return Metric(name, function, parameters_of(function), code, scale)
