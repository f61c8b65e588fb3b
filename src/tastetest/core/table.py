"""A table of text cells that knows where each came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .cells import as_cells, as_text, column_key, container_of, stored_numbers, take_cells
from .errors import UsageError, listed, nearest, shorten
from .fields import field_names, find_fields
from .numbers import decimal_mark, read_cell, round_as_shown

__all__ = ["Table", "as_text", "column_key"]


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
        names = dict.fromkeys(name for row in rows for name in row)
        values = {str(name): [row.get(name) for row in rows] for name in names}
        return cls.from_columns(values, source, row_numbers or range(1, len(rows) + 1)).with_fields(expected)

    @classmethod
    def from_columns(cls, values: Mapping[str, Sequence[Any]], source: str, row_numbers: Sequence[int]) -> "Table":
        """A table of Python values, given a column at a time."""
        columns = {name: as_cells(own) for name, own in values.items()}
        nested = {name: kind for name, own in values.items() if (kind := container_of(own))}
        return cls(source, columns, row_numbers, nested=nested)

    def with_fields(self, expected: Iterable[str]) -> "Table":
        """The table with a column `outer.inner` for each `expected` name that only a nested field stands for."""
        keys = set(map(column_key, expected)) - set(map(column_key, self.columns))
        columns: dict[str, Sequence[str]] = {}
        nested = dict(self.nested)
        for outer, cells in self.columns.items():
            fields = Table.from_columns(find_fields(outer, cells, keys), self.source, self.row_numbers)
            columns |= {outer: cells, **fields.columns}
            nested |= fields.nested
        return replace(self, columns=columns, nested=nested)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: Sequence[int]) -> "Table":
        """The `rows` at these places, counting from 0."""
        columns = {name: take_cells(cells, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=[self.row_numbers[row] for row in rows])

    def head(self, limit: int | None) -> "Table":
        """The first `limit` rows, or all of them if there is no limit."""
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
        fields = [inner for outer, cells in self.columns.items() for inner in field_names(outer, cells)]
        fields = [inner for inner in fields if inner not in self.columns]
        namesakes = (inner for inner in fields if column_key(inner.rpartition(".")[2]) == column_key(name))
        guess = next(namesakes, None) or nearest(name, [*self.columns, *fields])
        parts = [f"{self.source} has no column '{name}'."]
        if guess:
            parts.append(f"Did you mean '{guess}'?")
        parts.append(f"Its columns are: {listed(self.columns)}.")
        if fields:
            parts.append(f"Its nested fields are: {listed(fields)}.")
        if self.doubtful_header:
            parts.append(f"If row {self.doubtful_header} is a case, the header is missing: add one above it.")
        raise UsageError(" ".join([*parts, fix.replace("{column}", guess or "YOUR COLUMN")]))

    def get(self, name: str) -> Sequence[str]:
        """A column's cells, or blanks where there is no such column."""
        found = self.find(name)
        return self.columns[found] if found else [""] * len(self)

    def error(self, row: int, column: str, problem: str) -> UsageError:
        return UsageError(f"{self.source}, row {self.row_numbers[row]}, column '{column}': {problem}")

    def numbers(self, column: str, *, blank: Iterable[str] = (), measured: bool = False) -> list[float | None]:
        """A column as numbers, None for a blank.

        `measured` values are known to have no thousands marks, and keep the digits that a workbook's format hides.
        """
        cells = self.columns[column]
        stored = stored_numbers(cells)
        distinct = dict.fromkeys(cells)
        texts = dict.fromkeys(cell for row, cell in enumerate(cells) if row not in stored) if stored else distinct
        values: dict[str, float | None] = dict.fromkeys(blank)
        blanks = set(values)
        mark = "either" if measured else decimal_mark(distinct, self.separator)
        for cell in texts:
            if cell not in values:
                try:
                    values[cell] = read_cell(cell, mark) if cell.strip() else None
                except ValueError as problem:
                    row = next(row for row, own in enumerate(cells) if own == cell and row not in stored)
                    raise self.error(row, column, f"'{shorten(cell)}' {problem}") from None
        numbers = list(map(values.get, cells))
        for row, number in stored.items():
            if cells[row] not in blanks:
                numbers[row] = number if measured else round_as_shown(number, cells[row])
        return numbers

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
