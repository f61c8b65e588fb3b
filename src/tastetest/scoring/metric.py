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
from .parsing import HELPER_VERSIONS

REQUIRED = inspect.Parameter.empty


class AnyText(str):
    """The annotation of our own arguments that show any value to a judge, as text."""


class Parameter(NamedTuple):
    """One argument of a metric or a task."""

    name: str
    annotation: Any = str
    default: Any = REQUIRED
    is_annotated: bool = True


@dataclass
class Metric:
    """A function that scores an answer, with its arguments, its scale, and the hash that identifies it."""

    name: str
    function: Callable[..., Any]
    parameters: list[Parameter]
    hash: str
    scale: Scale = field(default_factory=Scale)
    needs_judge: bool = False
    """True where it is built to call the judge. Any other metric may turn out to call a model too."""
    code_hash: str = ""
    """Like `hash`, but unchanged by docstrings and by Python's version."""
    helper_rules: dict[str, int] = field(default_factory=dict)
    """The version of each helper that it calls, where that is not 1."""
    returns_keys: bool = False
    """Whether it is declared to return a dict. One with no annotation may turn out to."""
    key_scales: dict[str, Scale] = field(default_factory=dict)
    """What the eval says of single columns, such as `fields.total`."""

    def scale_of(self, column: str) -> Scale:
        """The scale of one of the metric's columns."""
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
        for column in self.key_scales:
            if column not in scores:
                raise unknown("metric", column, scores)
        return scores

    def _score_of_key(self, result: Any, shared_reason: Any) -> Score:
        """The score for one key of a returned dict. A bad value leaves only that key unscored."""
        value, reason = _value_and_reason(result)
        try:
            return self._score(value, shared_reason if reason is None else reason)
        except RowError as error:
            return Score(None, str(error), str(error))

    def _score(self, value: Any, reason: Any) -> Score:
        if hasattr(value, "item"):  # a NumPy scalar
            value = value.item()
        checked = self._check(value, reason)
        return Score(checked, sys.intern(as_text(reason)))  # a large run repeats a few reasons

    def _check(self, value: Any, reason: Any) -> float | str:
        """`value` as a label or a number. Raises RowError if it is not a score on this metric's scale."""
        scale = self.scale
        is_declared = bool(scale.labels) or scale.low is not None
        does_not_apply = is_declared and means_no_score(value) and value not in scale.labels
        if value is None or does_not_apply or (isinstance(value, float) and not math.isfinite(value)):
            why = f": {reason}" if reason else ". If it cannot score such an answer, use a metric that can"
            raise RowError(f"the metric gave {value}, not a score{why}")
        if scale.labels:
            if isinstance(value, Enum) and as_text(value) not in scale.labels:
                value = value.value
            if as_text(value) not in scale.labels:
                raise RowError(f"the metric gave '{shorten(str(value))}', not one of: {listed(scale.labels)}")
            return as_text(value)
        if isinstance(value, str) and value.strip() and scale.low is None:
            return as_text(value)
        if not isinstance(value, (int, float, numbers.Real)):  # the abstract class alone is slow to test
            raise RowError(f"the metric gave {shorten(repr(value))}, not a number")
        number = round(float(value), 12)  # BleuScore can give 1.0000000000000004
        if scale.low is not None and scale.high is not None and not scale.low <= number <= scale.high:
            raise RowError(f"the metric gave {number:.13g}, outside {scale.low:g} to {scale.high:g}")
        return number

    def is_best(self, score: Score, column: str) -> bool:
        """Whether a score is a label that passes, or the good end of the range. With no range, that is from 0 to 1."""
        scale, value = self.scale_of(column), score.value
        with suppress(UsageError):  # the user has not said which label passes, or which direction is better
            if isinstance(value, str):
                return bool(scale.label_values(column, [value])[label_key(value)])
            if scale.direction(column) < 0:
                return value == (scale.low or 0)
            return value == (1 if scale.high is None else scale.high)
        return False

    def wrong_answer(self, reason: str, column: str, seen: Collection[float | str] | None = None) -> Score:
        """The score of an answer that does not fit its annotation: the worst one, or unscored if that is not known.

        With no declared range or labels, the worst is worked out from the values `seen` in the whole run.
        """
        worst = None
        with suppress(UsageError):  # the user has not said which label passes, or which direction is better
            worst = _worst_value(self.scale_of(column), column, seen)
        error = ""
        if worst is None:
            error = f"{reason} No worst score is known: give the metric a range, or annotate with `| None`."
        return Score(worst, reason, error, unreadable=True)


def from_function(function: Callable[..., Any], name: str, scale: Scale) -> Metric:
    """A user's function as a Metric, with the hashes that tell it from another grader."""
    subject = (function, scale.labels, scale.low, scale.high)
    metric = Metric(name, function, parameters_of(function), fingerprint(subject), scale)
    walk = CodeWalk(portable=True)
    metric.code_hash = digest(walk.describe(subject))
    for helper in sorted(walk.our_names & HELPER_VERSIONS.keys()):
        metric.helper_rules[helper] = HELPER_VERSIONS[helper]
    return metric


def means_no_score(value: object) -> bool:
    """Whether `value` is None or "n/a", by which a metric says that it does not apply."""
    return value is None or (isinstance(value, str) and value.casefold() == "n/a")


def annotations_of(function: Callable[..., Any], *, include_extras: bool = False) -> dict[str, Any]:
    """The type hints of a function, a partial or a callable object."""
    target = getattr(function, "func", function)  # a partial keeps its annotations there
    try:
        routine = target if inspect.isroutine(target) else type(target).__call__
        return typing.get_type_hints(routine, include_extras=include_extras)
    except NameError as error:
        raise UsageError(f"An annotation of {name_of(function)} cannot be read ({error}). Import that name.") from None


def name_of(function: object) -> str:
    """The name of a function, a partial or a callable object, for messages."""
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """The named parameters of `function`. One with no annotation counts as `str`."""
    hints = annotations_of(function)
    return [
        Parameter(name, hints.get(name, str), parameter.default, name in hints)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def is_async(function: Callable[..., Any]) -> bool:
    """Whether a function or a callable object must be awaited."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _value_and_reason(result: Any) -> tuple[Any, Any]:
    if isinstance(result, tuple) and len(result) == 2:
        return result[0], result[1]
    if hasattr(result, "reason"):  # ragas's MetricResult
        return result.value, result.reason
    return result, None


def _worst_value(scale: Scale, column: str, seen: Collection[float | str] | None) -> float | str | None:
    """The last label that fails, the bad end of the range, or 0 if higher is better and none `seen` is negative."""
    labels = scale.labels
    if not labels and seen:
        labels = sorted(value for value in seen if isinstance(value, str))
    if labels:
        passes = scale.label_values(column, labels)
        for label in reversed(labels):
            if not passes[label_key(label)]:
                return label
        return None
    if scale.low is not None:
        return scale.low if scale.direction(column) > 0 else scale.high
    if seen is not None and scale.direction(column) > 0 and all(float(value) >= 0 for value in seen):
        return 0.0
    return None
