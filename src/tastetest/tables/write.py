"""Files that appear whole or not at all, and CSVs whose text stays text in a spreadsheet."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..core.notation import is_plain_number
from ..core.secrets import mask, masking_version
from ..core.table import NumberCells, Table, stored_numbers

# Apostrophes already in front get one more, which is what makes the escaping exactly reversible.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@＝＋－＠])")
# Only the files we write have one of these, so other people's apostrophes are left alone.
_OUR_COLUMNS = ("finish_reason", "review_status")


class MaskedFile:
    """A text file that no secret reaches. Each piece is masked by itself, so a piece must not end in mid-word."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        return self._file.write(mask(text))

    def write_masked(self, text: str, version: int) -> None:
        """Write text that was masked at this `masking_version`. It is masked again only if that has changed."""
        self._file.write(text if version == masking_version() else mask(text))

    def writelines(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            self.write(piece)


@contextmanager
def write_atomically(path: Path, encoding: str = "utf-8") -> Iterator[MaskedFile]:
    """A file to write, which takes the place of `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("w", encoding=encoding, errors="replace", newline="") as file:
            yield MaskedFile(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_csv(path: Path, table: Table) -> None:
    """Write a table atomically, as UTF-8 with a BOM, without which Excel garbles accents."""
    write_csv_in_parts(path, list(table.columns), [table.columns.values()])


def write_csv_in_parts(path: Path, header: Sequence[str], parts: Iterable[Iterable[Sequence[str]]]) -> None:
    """Like `write_csv`, with one part in memory at a time. A part is some rows, given as a list of their columns."""
    with write_atomically(path, "utf-8-sig") as file:
        csv.writer(file).writerow(_escape_formulas(header))
        for columns in parts:
            part = io.StringIO(newline="")  # masking many rows at once is far quicker
            csv.writer(part).writerows(zip(*map(_escape_formulas, columns), strict=True))
            file.write(part.getvalue())


def restore_formulas(table: Table) -> Table:
    """Remove the apostrophes that `write_csv` put before formulas. A table from elsewhere is left alone."""
    if any(name.endswith(_OUR_COLUMNS) for name in table.columns):
        names = _unescape_formulas(list(table.columns))
        table.columns = dict(zip(names, map(_unescape_formulas, table.columns.values()), strict=True))
    return table


def _escape_formulas(cells: Sequence[str]) -> Sequence[str]:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    risky = {cell for cell in filter(_FORMULA.match, set(cells)) if not is_plain_number(cell)}
    if not risky:
        return cells
    return [f"'{cell}" if cell in risky else cell for cell in cells]


def _unescape_formulas(cells: Sequence[str]) -> Sequence[str]:
    if "'" not in "".join(cells):  # true of most columns, and far quicker to find out
        return cells
    restored = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
    stored = stored_numbers(cells)
    return NumberCells(restored, stored) if stored else restored
