"""Excel workbooks, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.utils import get_column_letter

from ..core.cells import NumberCells
from ..core.errors import UsageError, listed
from ..core.table import Table
from .header import SAMPLE_ROWS, build_table, filled, find_header
from .limits import check_size
from .sheet import formulas, merges, shown_rows
from .shown import ShownNumber

_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_FORMULA, _MERGE = re.compile(rb"[<:]f[ />]"), re.compile(rb"mergeCell ")
_DAMAGE = (zipfile.BadZipFile, zlib.error, LookupError, ValueError, OverflowError, ParseError)


def read_xlsx(path: Path, expected: Sequence[str]) -> Table:
    """Read the one sheet that is meant, which the `expected` column names help to find."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            check_size(path, sum(member.file_size for member in archive.infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(path, book, expected)
            records = list(filled(shown_rows(sheet)))
            calculated = formulas(file, sheet) if _holds(archive, _FORMULA) else []
            merged = merges(file, sheet) if _holds(archive, _MERGE) else []
            is_stale = _holds(archive, _CALCULATE_ON_OPENING)
    except _DAMAGE as error:
        raise UsageError(f"{path} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from None

    # A workbook stores no empty cells at the end of a row.
    width = max((len(row) for _, row in records), default=0)
    for _, row in records:
        row.extend([""] * (width - len(row)))
    if records:
        place, _ = find_header([row for _, row in records[:SAMPLE_ROWS]], expected)
        _check_formulas(path, calculated, records[place][0], is_stale=is_stale)
        _fill_merges(records, place, merged)
        del records[:place]
    table = build_table(str(path), records, expected, None)
    table.columns = {name: _with_numbers(cells) for name, cells in table.columns.items()}
    return table


def _choose_sheet(path: Path, book: Any, expected: Sequence[str]) -> Any:
    """The visible sheet that has most of the expected columns."""
    hits = {}
    for sheet in book.worksheets:
        sample = [row for _, row in islice(filled(shown_rows(sheet)), SAMPLE_ROWS)]
        if sample and sheet.sheet_state == "visible":
            hits[sheet.title] = find_header(sample, expected)[1]
    best = [title for title in hits if hits[title] == max(hits.values())]
    if len(best) > 1:
        raise UsageError(f"{path}: the sheets {listed(best)} could each be meant. Save one in a file of its own.")
    return book[best[0]] if best else book.worksheets[0]


def _holds(archive: zipfile.ZipFile, markup: re.Pattern[bytes]) -> bool:
    """A quick look, which spares most workbooks a second and a third reading."""
    return any(markup.search(archive.read(name)) for name in archive.namelist() if name.endswith(".xml"))


def _check_formulas(path: Path, cells: Sequence[tuple[int, int, Any]], header_number: int, *, is_stale: bool) -> None:
    """Refuse a formula with no value. XlsxWriter, which pandas uses, saves 0 for each and marks the file as stale."""
    has_placeholders = is_stale and not any(value for _, _, value in cells)
    for row, column, value in cells:
        if row >= header_number and (value is None or (has_placeholders and value == 0)):
            raise UsageError(
                f"{path}, row {row}, cell {get_column_letter(column)}{row}: the formula was never calculated, so it "
                "has no value. Open the file in a spreadsheet program, recalculate and save it, or type in the value."
            )


def _fill_merges(records: list[tuple[int, list[str]]], place: int, ranges: Sequence[tuple[int, int, int, int]]) -> None:
    """Give each cell of a merged range its value. The header is `records[place]`, and a title above it stays one."""
    numbers = [number for number, _ in records]
    header_number, header = records[place]
    for left, top, right, bottom in sorted(ranges, key=lambda bounds: bounds[1]):
        first = bisect_left(numbers, top)
        if bottom < header_number or top not in numbers[first : first + 1] or left > len(header):
            continue
        value = records[first][1][left - 1]
        if top <= header_number:  # a name that is two rows high, or two columns wide, still names one column
            header[left - 1] = value
            continue
        named = [column for column, name in enumerate(header) if name.strip()]
        covered = [column for column in named if left <= column + 1 <= right]
        if covered == named and len(named) > 2:  # a heading across the whole table must not pass for a case
            continue
        for _, row in records[first : bisect_right(numbers, bottom)]:
            for column in covered:
                row[column] = value


def _with_numbers(cells: Sequence[str]) -> Sequence[str]:
    stored = {row: cell.stored for row, cell in enumerate(cells) if type(cell) is ShownNumber}
    return NumberCells(map(str, cells), stored) if stored else cells
