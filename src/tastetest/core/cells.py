"""Values as the text of cells, without losing the digits or the meaning of a number."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from .numbers import reads_two_ways


@dataclass(frozen=True, slots=True)
class JsonNumber:
    """A number with the digits that a JSON file gave it, which a float would not keep: `1.10`, or `15.0`."""

    text: str

    def __str__(self) -> str:
        return self.text


JSON = json.JSONDecoder(parse_float=JsonNumber)
_SCALARS = {str, int, float, bool, type(None)}


class NumberCells(list[str]):
    """A column in which some cells came from real numbers. `stored` has those numbers, by the cell's place."""

    def __init__(self, cells: Iterable[str], stored: Mapping[int, float]) -> None:
        super().__init__(cells)
        self.stored = stored


def stored_numbers(cells: Sequence[str]) -> Mapping[int, float]:
    """The numbers behind those cells whose text alone might be misread, by the cell's place."""
    return cells.stored if isinstance(cells, NumberCells) else {}


def take_cells(cells: Sequence[str], rows: Sequence[int]) -> Sequence[str]:
    """The cells in `rows`, with the numbers behind them."""
    taken = [cells[row] for row in rows]
    if stored := stored_numbers(cells):
        return NumberCells(taken, {place: stored[row] for place, row in enumerate(rows) if row in stored})
    return taken


def column_key(name: str) -> str:
    """What two spellings of a header share: `Expected Discount` is `expected_discount`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def as_cells(values: Sequence[Any]) -> Sequence[str]:
    """A column of Python values as cells."""
    if set(map(type, values)) == {str}:
        return list(values)
    cells = list(map(as_text, values))
    stored = {
        row: float(cell)
        for row, (cell, value) in enumerate(zip(cells, values, strict=True))
        if not isinstance(value, str) and "." in cell and reads_two_ways(cell)
    }
    return NumberCells(cells, stored) if stored else cells


def container_of(values: Sequence[Any]) -> type | None:
    """`list` if any of `values` is a list, a tuple or an array, or else `dict` if any is a mapping or a model."""
    if _SCALARS.issuperset(map(type, values)):
        return None
    found: type | None = None
    for value in values:
        if isinstance(value, str | int | float | None):
            continue
        if isinstance(value, list | tuple) or (hasattr(value, "ndim") and value.ndim > 0):
            return list
        if isinstance(value, Mapping) or hasattr(value, "model_dump_json"):
            found = dict
    return found


def as_text(value: Any) -> str:
    """A Python value as a cell. Lists and dicts become JSON, and a missing value is blank."""
    if isinstance(value, str):
        return str(value)
    if type(value) not in _SCALARS:
        value = _plain(value)
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value).removesuffix(".0")
    if isinstance(value, Decimal):
        return "" if value.is_nan() else format(value, "f")
    if hasattr(value, "model_dump_json"):
        return str(value.model_dump_json())
    if isinstance(value, list | tuple | dict):
        return _as_json(value)
    return str(value)


def _plain(value: Any) -> Any:
    """A value of NumPy's or pandas's as Python's own."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if not hasattr(value, "tolist"):
        return value
    if getattr(value, "dtype", None) in ("float16", "float32"):
        value = value.astype(str).astype(float)  # by way of its digits, or 0.1 would become 0.10000000149
    return value.tolist()


def _as_json(value: Any) -> str:
    value = _plain(value)
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        pass  # some part of it is not one of JSON's own types
    if isinstance(value, Mapping):
        pairs = (f"{_as_json(as_text(key))}: {_as_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    if isinstance(value, JsonNumber | Decimal) or hasattr(value, "model_dump_json"):
        return as_text(value) or "null"
    return _as_json(str(value))
