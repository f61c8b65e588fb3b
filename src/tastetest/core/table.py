"""A table of text cells that knows where each came from."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import UsageError, listed, nearest, shorten
from .numbers import decimal_mark, read_number


def column_key(name: str) -> str:
    """What two spellings of a header share: `Expected Discount` is `expected_discount`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def as_text(value: Any) -> str:
    """A Python value as a cell. Lists and dicts become JSON, and a missing value is blank."""
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        value = value.tolist()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value).removesuffix(".0")
    if hasattr(value, "model_dump_json"):
        return str(value.model_dump_json())
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return str(value)


@dataclass
class Table:
    source: str
    columns: dict[str, Sequence[str]]
    row_numbers: Sequence[int]  # as a spreadsheet would show them
    separator: str | None = None
    nested: Mapping[str, type] = field(default_factory=dict)
    """The columns in which some cell is the JSON of a real `list` or `dict`, and not text that looks like one."""

    @classmethod
    def from_rows(
        cls, rows: Sequence[Mapping[str, Any]], source: str, row_numbers: Sequence[int] | None = None
    ) -> "Table":
        """Every key of every row becomes a column."""
        names = dict.fromkeys(name for row in rows for name in row)
        columns: dict[str, Sequence[str]] = {str(n): [as_text(row.get(n)) for row in rows] for n in names}
        return cls(source, columns, row_numbers or range(1, len(rows) + 1))

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: Sequence[int]) -> "Table":
        columns: dict[str, Sequence[str]] = {n: [cells[i] for i in rows] for n, cells in self.columns.items()}
        return Table(self.source, columns, [self.row_numbers[i] for i in rows], self.separator)

    def head(self, limit: int | None) -> "Table":
        return self.take(range(limit)) if limit and limit < len(self) else self

    def find(self, *names: str) -> str | None:
        """The column that the first of `names` to have one stands for."""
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
        """Like `find`, with an error that ends in `fix`, where `{column}` stands for the nearest column."""
        if found := self.find(name):
            return found
        guess = nearest(name, self.columns)
        hint = f" Did you mean '{guess}'?" if guess else ""
        raise UsageError(
            f"{self.source} has no column '{name}'.{hint} Its columns are: {listed(self.columns)}. "
            + fix.replace("{column}", guess or "YOUR COLUMN")
        )

    def get(self, name: str) -> Sequence[str]:
        """A column's cells, or blanks where there is no such column."""
        found = self.find(name)
        return self.columns[found] if found else [""] * len(self)

    def error(self, row: int, column: str, problem: str) -> UsageError:
        return UsageError(f"{self.source}, row {self.row_numbers[row]}, column '{column}': {problem}")

    def numbers(self, column: str, *, blank: Iterable[str] = (), measured: bool = False) -> list[float | None]:
        """A column as numbers, None for a blank. `measured` values are known to have no thousands marks."""
        cells = self.columns[column]
        distinct = dict.fromkeys(cells)
        values: dict[str, float | None] = dict.fromkeys(blank)
        mark = "either" if measured else decimal_mark(distinct, self.separator)
        for cell in distinct:
            if cell not in values:
                try:
                    values[cell] = read_number(cell, mark) if cell.strip() else None
                except ValueError as problem:
                    raise self.error(cells.index(cell), column, f"'{shorten(cell)}' {problem}") from None
        return [values[cell] for cell in cells]

    def check_unique(self, column: str, keys: Sequence[object]) -> None:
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
