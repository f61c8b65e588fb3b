"""The labels or the range that a plain function declares in its return annotation."""

import math
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, Flag
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple

from ..core.errors import UsageError
from ..core.scale import Scale, is_known_label, label_key
from ..core.table import as_text
from .metric import annotations_of, means_no_score, name_of
from .values import has_fields

_RANGE_EXAMPLE = "`Annotated[float, Field(ge=0, le=1)]`"


class Declared(NamedTuple):
    """What a metric's return annotation says: what its values mean, and whether it gives a dict of them."""

    scale: Scale
    returns_keys: bool


class _Kind(NamedTuple):
    """One type that a value may have, with the constraints that `Annotated` puts on it."""

    annotation: Any
    constraints: tuple[Any, ...] = ()

    @property
    def choices(self) -> list[Any]:
        """The values of a Literal or the members of an Enum. Any other type has none."""
        if typing.get_origin(self.annotation) is Literal:
            return [value for value in typing.get_args(self.annotation) if not means_no_score(value)]
        is_enum = isinstance(self.annotation, type) and issubclass(self.annotation, Enum)
        return list(self.annotation) if is_enum else []

    @property
    def is_bounded(self) -> bool:
        return bool(self.choices or self.constraints)


class _Unusable(Exception):
    """An annotation cannot take effect. The message completes "The return annotation of 'metric' ..."."""


def declared_by(function: Callable[..., Any]) -> Declared:
    """Read the scale from the function's return annotation. It stays unknown if no labels or range are declared.

    Labels or a range that cannot take effect raise a UsageError.
    """
    annotation = annotations_of(function, include_extras=True).get("return", Any)
    returned = list(_kinds(annotation))
    returns_keys = any(has_fields(kind.annotation) for kind in returned)
    try:
        values = []
        for kind in returned:
            values += _values_in(kind)
        return Declared(_common_scale(values), returns_keys)
    except NameError as error:  # in a TypedDict
        raise UsageError(f"An annotation of {name_of(function)} cannot be read ({error}). Import that name.") from None
    except _Unusable as problem:
        raise UsageError(f"The return annotation of '{name_of(function)}' {problem}") from None


def scale_of_choices(choices: Sequence[Any]) -> Scale:
    """The scale of a list of allowed values: the range that they span if they are numbers, or else labels."""
    if all(type(value) in (int, float, bool) for value in choices) and not isinstance(choices[0], bool):
        return Scale(low=min(choices), high=max(choices), pass_fail=set(choices) == {0, 1})
    return Scale(labels=[as_text(value) for value in choices])


def _kinds(annotation: Any, constraints: tuple[Any, ...] = ()) -> Iterator[_Kind]:
    """Each type that the annotation allows, None aside. Of `tuple[value, reason]`, only the value counts."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        yield from _kinds(arguments[0], (*constraints, *_constraints(arguments[1:])))
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from _kinds(argument, constraints)
    elif origin in (tuple, typing.Required, typing.NotRequired) and arguments:
        yield from _kinds(arguments[0], constraints)
    elif hasattr(annotation, "__value__"):  # an alias made by the `type` statement
        yield from _kinds(annotation.__value__, constraints)
    elif annotation not in (None, type(None)) and not (origin is Literal and all(map(means_no_score, arguments))):
        yield _Kind(annotation, constraints)


def _constraints(notes: Sequence[Any]) -> Iterator[Any]:
    """What pydantic would enforce among the notes of an `Annotated`. Other notes, such as text, are left alone."""
    import annotated_types
    from pydantic.fields import FieldInfo

    for note in notes:
        if isinstance(note, FieldInfo):
            yield from _constraints(note.metadata)
        elif isinstance(note, annotated_types.GroupedMetadata):
            yield from _constraints(list(note))
        elif isinstance(note, annotated_types.BaseMetadata) or hasattr(note, "__get_pydantic_core_schema__"):
            yield note


def _values_in(kind: _Kind) -> list[_Kind]:
    """The types of a dict's values, or else the type itself."""
    if not has_fields(kind.annotation):
        return [kind]
    arguments = typing.get_args(kind.annotation)
    if typing.is_typeddict(kind.annotation):
        annotations = list(typing.get_type_hints(kind.annotation, include_extras=True).values())
    elif arguments:
        annotations = [arguments[-1]]
    else:
        annotations = [Any]
    by_key = [list(_kinds(annotation, kind.constraints)) for annotation in annotations]
    values = list(chain.from_iterable(by_key))
    if any(value.is_bounded for value in values) and any(kinds != by_key[0] for kinds in by_key):
        raise _Unusable("gives its keys different labels or ranges. Write one metric for each.")
    return values


def _common_scale(kinds: Sequence[_Kind]) -> Scale:
    """The one scale that covers all of `kinds`: unknown, a set of choices, or a range."""
    if not any(kind.is_bounded for kind in kinds):
        plain = {kind.annotation for kind in kinds}
        if plain == {bool}:
            return Scale(low=0, high=1, pass_fail=True)
        if plain <= {int, float}:
            return Scale(pass_fail=False)
        return Scale()
    if all(kind.choices and not kind.constraints for kind in kinds):
        choices = []
        for kind in kinds:
            choices += kind.choices
        values = [_value_of(choice) for choice in choices]
        _check_order(choices)
        return scale_of_choices(list(dict.fromkeys(values)))
    if any(kind.choices or not kind.constraints for kind in kinds):
        raise _Unusable("mixes labels or a range with something else. Declare one, and return None for no score.")
    first, *others = map(_range, kinds)
    if any(other != first for other in others):
        raise _Unusable("has several ranges. Write one metric for each.")
    return first


def _value_of(choice: Any) -> Any:
    """The score that a Literal's value or an Enum's member stands for."""
    if not isinstance(choice, Enum):
        return choice
    # The 1 and 2 that `auto()` gives to CORRECT and INCORRECT are no scores.
    if isinstance(choice, Flag) or not (isinstance(choice.value, str) or isinstance(choice, int | float)):
        raise _Unusable(
            f"is {type(choice).__name__}, whose values are not text. Make it a StrEnum, or an IntEnum of scores."
        )
    return choice.value


def _check_order(choices: Sequence[Any]) -> None:
    """Refuse an IntEnum in which a fail is the higher number, as `auto()` makes of PASS and FAIL."""
    members = []
    for choice in choices:
        if isinstance(choice, Enum) and isinstance(choice, int) and is_known_label(choice.name):
            members.append(choice)
    passes = Scale().label_values("", [member.name for member in members])
    in_order = [passes[label_key(member.name)] for member in sorted(members)]
    if in_order != sorted(in_order):
        raise _Unusable(f"is {type(members[0]).__name__}, in which a fail is the higher number. Make it a StrEnum.")


def _range(kind: _Kind) -> Scale:
    """The scale that a number's `ge` and `le` constraints declare."""
    from annotated_types import Ge, Le

    if kind.annotation not in (int, float):
        raise _Unusable(f"constrains something that is no int or float. Write a Literal, or {_RANGE_EXAMPLE}.")
    lows, highs = [], []
    for constraint in kind.constraints:
        if isinstance(constraint, Ge):
            lows.append(constraint.ge)
        elif isinstance(constraint, Le):
            highs.append(constraint.le)
        else:
            raise _Unusable(
                f"has {constraint!r}, which would not be checked. Give only `ge` and `le`, as in {_RANGE_EXAMPLE}."
            )
    if not (lows and highs):
        raise _Unusable(f"has a range with one end. Give both, as in {_RANGE_EXAMPLE}, or write `float`.")
    low, high = max(map(_finite, lows)), min(map(_finite, highs))
    if low >= high:
        raise _Unusable(f"has a range from {low:g} to {high:g}. Put `ge` below `le`.")
    return Scale(low=low, high=high, pass_fail=False)


def _finite(end: object) -> float:
    if not isinstance(end, int | float) or not math.isfinite(end):
        raise _Unusable(f"has a range that ends at {end!r}. Give two finite numbers, or write `float`.")
    return end
