"""One form for every kind of metric: ragas's decorated and built-in ones, the judge, and plain functions."""

import inspect
import math
import numbers
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from ..core.errors import RowError, UsageError, listed, shorten, unknown
from ..core.hashing import CodeWalk, digest, fingerprint
from ..core.scale import Scale, label_key
from ..core.table import as_text
from ..core.trial import Score
from .parsing import RULES

REQUIRED = inspect.Parameter.empty


class AnyText(str):
    """The annotation of our own arguments that show any value to a judge, as text."""


class Parameter(NamedTuple):
    name: str
    annotation: Any = str
    default: Any = REQUIRED
    is_annotated: bool = True


@dataclass
class Metric:
    name: str
    function: Callable[..., Any]
    parameters: list[Parameter]
    hash: str
    scale: Scale = field(default_factory=Scale)
    needs_judge: bool = False
    """True where it is built to call the judge. Any other metric may turn out to call a model too."""
    code_hash: str = ""
    helper_rules: dict[str, int] = field(default_factory=dict)
    returns_keys: bool = False
    """Whether it is declared to return a dict. One with no annotation may turn out to."""
    key_scales: dict[str, Scale] = field(default_factory=dict)
    """What the eval says of single columns, such as `fields.total`."""

    def scale_of(self, column: str) -> Scale:
        return self.key_scales.get(column, self.scale)

    def read(self, result: Any) -> dict[str, Score]:
        """The scores by column, from a value, `(value, reason)`, a ragas MetricResult or a dict of any of those."""
        value, reason = _value_and_reason(result)
        if not isinstance(value, Mapping):
            scores = {self.name: self._score(value, reason)}
        elif not value:
            raise RowError("the metric gave an empty dict, not a score")
        else:
            scores = {f"{self.name}.{key}": self._score_of_key(own, reason) for key, own in value.items()}
        if missing := self.key_scales.keys() - scores.keys():
            raise unknown("metric", min(missing), scores)
        return scores

    def _score_of_key(self, result: Any, shared_reason: Any) -> Score:
        value, reason = _value_and_reason(result)
        try:
            return self._score(value, shared_reason if reason is None else reason)
        except RowError as error:
            return Score(None, str(error), str(error))

    def _score(self, value: Any, reason: Any) -> Score:
        checked = self._check(value.item() if hasattr(value, "item") else value, reason)
        return Score(checked, sys.intern(as_text(reason)))  # a large run repeats a few reasons

    def _check(self, value: Any, reason: Any) -> float | str:
        scale = self.scale
        does_not_apply = means_no_score(value) and value not in scale.labels and (scale.labels or scale.low is not None)
        if value is None or does_not_apply or (isinstance(value, float) and not math.isfinite(value)):
            raise RowError(f"the metric gave {value}, not a score" + (f": {reason}" if reason else ""))
        if scale.labels:
            value = value.value if isinstance(value, Enum) and as_text(value) not in scale.labels else value
            if as_text(value) not in scale.labels:
                raise RowError(f"the metric gave '{shorten(str(value))}', not one of: {listed(scale.labels)}")
            return as_text(value)
        if isinstance(value, str) and value.strip() and scale.low is None:
            return as_text(value)
        if not isinstance(value, numbers.Real):
            raise RowError(f"the metric gave {shorten(repr(value))}, not a number")
        number = round(float(value), 12)  # BleuScore can give 1.0000000000000004
        if scale.low is not None and scale.high is not None and not scale.low <= number <= scale.high:
            raise RowError(f"the metric gave {number:.13g}, outside {scale.low:g} to {scale.high:g}")
        return number

    def wrong_answer(self, reason: str, column: str, seen: Collection[float | str] | None = None) -> Score:
        """The worst score, for an answer that does not fit its annotation. Unscored where no worst is known.

        With no declared range or labels, that takes the values `seen` in the whole run.
        """
        scale = self.scale_of(column)
        labels = scale.labels or sorted(value for value in seen or () if isinstance(value, str))
        worst: float | str | None = None
        with suppress(UsageError):
            if labels:
                passes = scale.label_values(column, labels)
                worst = next((label for label in reversed(labels) if not passes[label_key(label)]), None)
            elif scale.low is not None:
                worst = scale.low if scale.direction(column) > 0 else scale.high
            elif seen is not None and scale.direction(column) > 0 and all(float(value) >= 0 for value in seen):
                worst = 0.0
        unknown_worst = f"{reason} No worst score is known: give the metric a range, or annotate with `| None`."
        return Score(worst, reason, unknown_worst if worst is None else "", unreadable=True)


def means_no_score(value: object) -> bool:
    """A metric says so with None, or with "n/a"."""
    return value is None or (isinstance(value, str) and value.casefold() == "n/a")


def _value_and_reason(result: Any) -> tuple[Any, Any]:
    if isinstance(result, tuple) and len(result) == 2:
        return result[0], result[1]
    return (result.value, result.reason) if hasattr(result, "reason") else (result, None)


def annotations_of(function: Callable[..., Any], *, include_extras: bool = False) -> dict[str, Any]:
    target = getattr(function, "func", function)  # a partial keeps its annotations there
    try:
        routine = target if inspect.isroutine(target) else type(target).__call__
        return typing.get_type_hints(routine, include_extras=include_extras)
    except NameError as error:
        raise UsageError(f"An annotation of {name_of(function)} cannot be read ({error}). Import that name.") from None


def name_of(function: object) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    hints = annotations_of(function)
    return [
        Parameter(name, hints.get(name, str), parameter.default, name in hints)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def from_function(function: Callable[..., Any], name: str, scale: Scale) -> Metric:
    """A user's function as a Metric, with the hashes that tell it from another grader."""
    subject, walk = (function, scale.labels, scale.low, scale.high), CodeWalk(lasting=True)
    metric = Metric(name, function, parameters_of(function), fingerprint(subject), scale)
    metric.code_hash = digest(walk.describe(subject))
    metric.helper_rules = {helper: RULES[helper] for helper in sorted(walk.our_names) if helper in RULES}
    return metric
