"""A table of text cells that knows where each came from, and how values become cells."""

import json
import math
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from .errors import UsageError, listed, nearest, shorten
from .notation import (
    DateCell,
    decimal_mark,
    is_plain_number,
    read_cell,
    read_plain_column,
    reads_two_ways,
    round_as_shown,
)

_SCALARS = {str, int, float, bool, type(None)}

# How far to look for nested fields to suggest in an error.
_SAMPLE_ROWS = 100
_MAX_LISTED_DEPTH = 6

MAX_FILE_BYTES = 1_000_000_000
MAX_CELL_CHARS = 10_000_000


class Null(str):
    """The blank cell that stands for an explicit null, which is a value, where any other blank may be an oversight."""

    __slots__ = ()


NULL = Null()


@dataclass
class Table:
    """Columns of text, by name. `source` and `row_numbers` give an error its place."""

    source: str
    columns: dict[str, Sequence[str]]
    row_numbers: Sequence[int]  # as a spreadsheet would show them
    separator: str | None = None
    nested: Mapping[str, type] = field(default_factory=dict)
    """The columns in which some cell is the JSON of a real `list` or `dict`, and not text that looks like one."""
    doubtful_header: int | None = None
    """The number of the row that was taken for the header, if it holds none of the expected names."""
    folder: Path = Path()
    """Where the paths in its cells start."""

    @classmethod
    def from_rows(
        cls,
        rows: Sequence[Mapping[str, Any]],
        source: str,
        row_numbers: Sequence[int] | None = None,
        *,
        expected: Iterable[str] = (),
    ) -> "Table":
        """Every key of every row becomes a column, and so does each nested field that is `expected`."""
        names = dict.fromkeys(chain.from_iterable(rows))
        values = {str(name): [row.get(name, "") for row in rows] for name in names}
        return cls.from_columns(values, source, row_numbers or range(1, len(rows) + 1)).with_fields(expected)

    @classmethod
    def from_columns(cls, values: Mapping[str, Sequence[Any]], source: str, row_numbers: Sequence[int]) -> "Table":
        """A table of Python values, given a column at a time."""
        columns = {}
        nested = {}
        for name, column in values.items():
            columns[name] = _as_cells(column)
            container = _container_of(column)
            if container:
                nested[name] = container
        return cls(source, columns, row_numbers, nested=nested)

    def with_fields(self, expected: Iterable[str]) -> "Table":
        """The table with a column `outer.inner` for each `expected` name that only a nested field stands for."""
        keys = set(map(column_key, expected)) - set(map(column_key, self.columns))
        columns: dict[str, Sequence[str]] = {}
        nested = dict(self.nested)
        for outer, cells in self.columns.items():
            fields = Table.from_columns(_find_fields(outer, cells, keys), self.source, self.row_numbers)
            columns |= {outer: cells, **fields.columns}
            nested |= fields.nested
        return replace(self, columns=columns, nested=nested)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: Sequence[int]) -> "Table":
        """The `rows` at these places, counting from 0."""
        columns = {name: _take_cells(cells, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=[self.row_numbers[row] for row in rows])

    def head(self, limit: int | None) -> "Table":
        """The first `limit` rows, or all of them if there is no limit."""
        return self.take(range(limit)) if limit and limit < len(self) else self

    def find(self, *names: str) -> str | None:
        """The column that matches the first of `names` to have a match, ignoring case and punctuation."""
        for name in names:
            if name in self.columns:
                return name
            matches = [column for column in self.columns if column_key(column) == column_key(name)]
            if len(matches) > 1:
                raise UsageError(f"{self.source}: the columns {listed(matches)} both mean '{name}'. Rename one.")
            if matches:
                return matches[0]
        return None

    def require(self, name: str, fix: str = "") -> str:
        """Like `find`, but raises a UsageError that ends in `fix`, where `{column}` stands for the nearest column."""
        found = self.find(name)
        if found:
            return found
        fields = []
        for column, cells in self.columns.items():
            fields += [inner for inner in _field_names(column, cells) if inner not in self.columns]
        same_name = [inner for inner in fields if column_key(inner.rpartition(".")[2]) == column_key(name)]
        guess = same_name[0] if same_name else nearest(name, [*self.columns, *fields])
        parts = [f"{self.source} has no column '{name}'."]
        if guess:
            parts.append(f"Did you mean '{guess}'?")
        parts.append(f"Its columns are: {listed(self.columns)}.")
        if fields:
            parts.append(f"Its nested fields are: {listed(fields)}.")
        if self.doubtful_header:
            parts.append(f"If row {self.doubtful_header} is a case, the header is missing: add one above it.")
        parts.append(fix.replace("{column}", guess or "YOUR COLUMN"))
        raise UsageError(" ".join(parts))

    def get(self, name: str) -> Sequence[str]:
        """A column's cells, or blanks where there is no such column."""
        found = self.find(name)
        return self.columns[found] if found else [""] * len(self)

    def error(self, row: int, column: str, problem: str) -> UsageError:
        """The error to raise for one cell, with its file, row and column. `row` counts from 0."""
        return UsageError(f"{self.source}, row {self.row_numbers[row]}, column '{column}': {problem}")

    def numbers(self, column: str, *, blank: Iterable[str] = (), measured: bool = False) -> list[float | None]:
        """A column as numbers, with None for an empty cell and for any text in `blank`.

        `measured` values are known to have no thousands marks, and keep the digits that a workbook's format hides.
        """
        cells = self.columns[column]
        stored = stored_numbers(cells)
        blanks = set(blank)
        point_is_decimal = measured or self.separator != ";"
        if point_is_decimal and not stored and not any(map(is_plain_number, blanks)):
            plain = read_plain_column(cells)
            if plain is not None:
                return plain
        distinct = dict.fromkeys(cells)
        mark = "either" if measured else decimal_mark(distinct, self.separator)
        # Parse each distinct text once, and none that has a real number behind it.
        to_parse = distinct
        if stored:
            to_parse = dict.fromkeys(cell for row, cell in enumerate(cells) if row not in stored)
        parsed = {}
        for cell in to_parse:
            if cell in blanks or not cell.strip():
                continue
            try:
                parsed[cell] = read_cell(cell, mark)
            except ValueError as problem:
                row = next(row for row, other in enumerate(cells) if other == cell and row not in stored)
                raise self.error(row, column, f"'{shorten(cell)}' {problem}") from None
        numbers = list(map(parsed.get, cells))
        for row, number in stored.items():
            if cells[row] not in blanks:
                numbers[row] = number if measured else round_as_shown(number, cells[row])
        return numbers

    def shown_dates(self) -> dict[str, dict[str, str]]:
        """By column, the date behind each text that a workbook showed, unless that text stands for several."""
        by_column = {}
        for name, cells in self.columns.items():
            if DateCell not in set(map(type, cells)):
                continue
            pairs = {(str(cell), cell.iso) for cell in cells if isinstance(cell, DateCell)}
            counts = Counter(shown for shown, _ in pairs)
            dates = {shown: iso for shown, iso in sorted(pairs) if counts[shown] == 1 and shown != iso}
            if dates:
                by_column[name] = dates
        return by_column

    def check_unique(self, column: str, keys: Sequence[object]) -> None:
        """Refuse a duplicate among `keys`, which are one for each row. The error shows the row's `column`."""
        if len(set(keys)) == len(keys):
            return
        first: dict[object, int] = {}
        for row, key in enumerate(keys):
            if first.setdefault(key, row) != row:
                raise self.error(
                    row,
                    column,
                    f"'{shorten(self.columns[column][row])}' is a duplicate of the id in row "
                    f"{self.row_numbers[first[key]]}. Give each case its own id.",
                )

    def ids(self) -> list[str] | None:
        """The `id` column, trimmed, if there is one. Each row must have an id."""
        column = self.find("id")
        if column is None:
            return None
        ids = [cell.strip() for cell in self.columns[column]]
        if "" in ids:
            raise self.error(ids.index(""), column, "the id is empty. Fill it in, or delete the row.")
        return ids


@dataclass(frozen=True, slots=True)
class JsonNumber:
    """A number with the digits that a JSON file gave it, which a float would not keep: `1.10`, or `15.0`."""

    text: str

    def __str__(self) -> str:
        return self.text


JSON = json.JSONDecoder(parse_float=JsonNumber)


class NumberCells(list[str]):
    """A column in which some cells came from real numbers. `stored` has those numbers, by the cell's place."""

    def __init__(self, cells: Iterable[str], stored: Mapping[int, float]) -> None:
        super().__init__(cells)
        self.stored = stored


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Normalize a column name for comparison, so that `Expected Discount` matches `expected_discount`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def as_text(value: Any) -> str:
    """A Python value as a cell. Lists and dicts become JSON, and a missing value is blank."""
    if isinstance(value, str) or type(value) is int:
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


def stored_numbers(cells: Sequence[str]) -> Mapping[int, float]:
    """The numbers behind those cells whose text alone might be misread, by the cell's place."""
    return cells.stored if isinstance(cells, NumberCells) else {}


def check_size(path: Path, size: int) -> None:
    """Refuse a file that holds `size` bytes, once unpacked, if that is too many."""
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{path} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Split it.")


def check_cells(table: Table) -> Table:
    """`table`, unless one of its cells is too long."""
    for name, cells in table.columns.items():
        longest = max(cells, key=len)
        if len(longest) > MAX_CELL_CHARS:
            problem = f"the cell is over the limit of {MAX_CELL_CHARS:,} characters. Shorten it."
            raise table.error(cells.index(longest), name, problem)
    return table


def _take_cells(cells: Sequence[str], rows: Sequence[int]) -> Sequence[str]:
    """The cells in `rows`, with the numbers behind them."""
    taken = [cells[row] for row in rows]
    stored = stored_numbers(cells)
    if not stored:
        return taken
    return NumberCells(taken, {place: stored[row] for place, row in enumerate(rows) if row in stored})


def _as_cells(values: Sequence[Any]) -> Sequence[str]:
    """A column of Python values as cells. A number whose text is ambiguous, such as 1.125, is kept beside it."""
    if set(map(type, values)) == {str}:
        return list(values)
    cells = list(map(as_text, values))
    stored = {}
    for row, cell in enumerate(cells):
        if values[row] is None:
            cells[row] = NULL
        elif "." in cell and not isinstance(values[row], str) and reads_two_ways(cell):
            stored[row] = float(cell)
    return NumberCells(cells, stored) if stored else cells


def _container_of(values: Sequence[Any]) -> type | None:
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
    """`value` as JSON, even if it holds types that `json` does not know."""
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


def _find_fields(column: str, cells: Sequence[str], keys: Collection[str]) -> dict[str, list[Any]]:
    """The nested fields of a column of JSON objects that `keys` ask for, by dotted name, with each row's value."""
    if not _is_prefix_of_any(column, keys):
        return {}
    found: dict[str, list[Any]] = {}
    pending = deque([(column, list(map(_as_object, cells)))])
    while pending:
        outer, values = pending.popleft()
        objects = [value if isinstance(value, dict) else {} for value in values]
        for inner in dict.fromkeys(chain.from_iterable(objects)):
            name = f"{outer}.{inner}"
            if not _is_prefix_of_any(name, keys):
                continue
            inner_values = [item.get(inner) for item in objects]
            pending.append((name, inner_values))
            if column_key(name) in keys:
                merged = found.setdefault(name, [None] * len(cells))
                for row, value in enumerate(inner_values):
                    if merged[row] is None:  # one row may have {"a.b": 1} and the next {"a": {"b": 1}}
                        merged[row] = value
    return found


def _field_names(column: str, cells: Sequence[str]) -> list[str]:
    """The dotted names of the nested fields in a column's first rows, to suggest in an error."""
    names: list[str] = []
    for cell in cells[:_SAMPLE_ROWS]:
        names += _names_within(column, _as_object(cell), _MAX_LISTED_DEPTH)
    return list(dict.fromkeys(names))


def _names_within(outer: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        for inner, item in value.items():
            yield f"{outer}.{inner}"
            yield from _names_within(f"{outer}.{inner}", item, depth - 1)


def _is_prefix_of_any(name: str, keys: Collection[str]) -> bool:
    start = column_key(name)
    return any(key.startswith(start) for key in keys)


def _as_object(cell: str) -> Any:
    if not cell.lstrip().startswith("{"):
        return None
    try:
        return JSON.decode(cell)
    except (ValueError, RecursionError):
        return None
