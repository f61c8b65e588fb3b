"""Excel workbooks, with each cell as the sheet shows it."""

import datetime
import re
import warnings
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.utils.escape import unescape
from xlfmt import format_value

from ..core.errors import UsageError, listed
from ..core.notation import date_cell, reads_two_ways
from ..core.table import NumberCells, Table, check_size
from .header import SAMPLE_ROWS, build_table, filled, find_header

# Excel shows these two by the settings of whoever opens the file, so there is no one text to give but ISO's.
_LOCAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_FIXED_POINT = re.compile(r'(?:"([$€£¥])")?(#,##)?(0(?:\.0+)?)')
_DOT_IN_DATE = re.compile(rf"({_LITERAL})|\.(?!0)")
_BUILT_IN_FORMATS = {
    # Dates and times of East Asian editions, which differ by language.
    **dict.fromkeys([*range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys(range(32, 36), "hh:mm:ss"),
    # openpyxl's copies of these two lack a semicolon and a colon.
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}

# Markup to look for in the workbook's XML.
_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_FORMULA = re.compile(rb"[<:]f[ />]")
_MERGE = re.compile(rb"mergeCell ")

# openpyxl raises TypeError for markup that it does not expect.
_DAMAGED_FILE_ERRORS = (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError, OverflowError, ParseError)


def read_xlsx(path: Path, expected: Sequence[str]) -> Table:
    """Read the one sheet that is meant, which the `expected` column names help to find."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            check_size(path, sum(member.file_size for member in archive.infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(path, book, expected)
            records = list(filled(_shown_rows(sheet)))
            calculated = _formulas(file, sheet) if _holds(archive, _FORMULA) else []
            merged = _merges(file, sheet) if _holds(archive, _MERGE) else []
            is_stale = _holds(archive, _CALCULATE_ON_OPENING)
    except _DAMAGED_FILE_ERRORS as error:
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
        sample = [row for _, row in islice(filled(_shown_rows(sheet)), SAMPLE_ROWS)]
        if sample and sheet.sheet_state == "visible":
            hits[sheet.title] = find_header(sample, expected)[1]
    most_hits = max(hits.values(), default=0)
    best = [title for title in hits if hits[title] == most_hits]
    if len(best) > 1:
        raise UsageError(f"{path}: the sheets {listed(best)} could each be meant. Save one in a file of its own.")
    return book[best[0]] if best else book.worksheets[0]


def _holds(archive: zipfile.ZipFile, markup: re.Pattern[bytes]) -> bool:
    """Whether any XML in the workbook has this markup. It spares most workbooks a second and a third reading."""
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
    """The cells as plain text, with the numbers that are stored behind them."""
    stored = {row: cell.stored for row, cell in enumerate(cells) if type(cell) is _ShownNumber}
    if not stored:
        return cells
    return NumberCells((str(cell) if row in stored else cell for row, cell in enumerate(cells)), stored)


def _shown_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row's number, and its cells as they are shown. The workbook is open read-only, with values."""
    formats: dict[int, NumberFormat] = {}
    epoch = sheet.parent.epoch

    def shown(cell: Any) -> str:
        value = cell.value
        if value is None:
            return ""
        if isinstance(value, str):
            return str(unescape(value)) if "_x" in value else value
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            value = to_excel(value, epoch)
        number = cell.style_array.numFmtId
        if number not in formats:
            formats[number] = NumberFormat(
                _BUILT_IN_FORMATS.get(number) or cell.number_format, from_1904=epoch == MAC_EPOCH
            )
        text = formats[number].show(value)
        if isinstance(cell.value, datetime.datetime) and text:
            return date_cell(text, _iso(cell.value, text))
        return text

    for number, row in enumerate(_rows(sheet), 1):
        cells = list(map(shown, row))
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def _iso(moment: datetime.datetime, shown: str) -> str:
    """A stored date, with its time only if the cell shows one."""
    return moment.isoformat() if ":" in shown else moment.date().isoformat()


def _formulas(file: BinaryIO, sheet: Any) -> list[tuple[int, int, Any]]:
    """The row, column and saved value of each formula. The value is None if none was saved."""
    written = openpyxl.load_workbook(file, read_only=True)[sheet.title]
    found = []
    for row, saved_row in zip(_rows(written), _rows(sheet), strict=True):
        for cell, saved in zip(row, saved_row, strict=True):
            if cell.data_type == "f":
                value = saved.value
                if value is None and saved.data_type == "str":  # it was calculated, and gave an empty text
                    value = ""
                found.append((cell.row, cell.column, value))
    return found


def _merges(file: BinaryIO, sheet: Any) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each merged range, counting from 1. A read-only sheet does not have them."""
    return [merge.bounds for merge in openpyxl.load_workbook(file)[sheet.title].merged_cells.ranges]


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
    return sheet.iter_rows()


class _ShownNumber(str):
    """A cell's text, with the number that is stored behind it. A percentage counts in hundredths: 15% is 15."""

    __slots__ = ("stored",)
    stored: float


class NumberFormat:
    """One of a workbook's formats, such as `#,##0.00` or `dd/mm/yyyy`."""

    def __init__(self, code: str, *, from_1904: bool) -> None:
        code = _LOCAL_FORMATS.get(code, code)
        self._is_general = code.casefold() in ("general", "@", "")
        self._is_date = is_date_format(code)
        self._is_percent = "%" in re.sub(_LITERAL, "", code)
        if self._is_date:  # xlfmt leaves out the dots of dd.mm.yyyy unless they are escaped
            code = _DOT_IN_DATE.sub(lambda match: match[1] or r"\.", code)
        self._code = code
        self._fixed_point = _FIXED_POINT.fullmatch(code)
        self._from_1904 = from_1904
        self._known: dict[float, str] = {}

    def show(self, value: float) -> str:
        """`value` as it is shown, without the spaces that only align it."""
        if value not in self._known:
            self._known[value] = self._show(value)
        return self._known[value]

    def _show(self, value: float) -> str:
        text = _general(value) if self._is_general else self._formatted(value)
        if self._is_date or not text or (self._is_general and not reads_two_ways(text)):
            return text
        shown = _ShownNumber(text)
        shown.stored = float(f"{value * 100:.15g}") if self._is_percent else float(value)
        return shown

    def _formatted(self, value: float) -> str:
        try:
            if self._fixed_point and value > 0:  # the commonest formats, several times as fast as by xlfmt
                currency, grouped, digits = self._fixed_point.groups("")
                rounded = Decimal(repr(value)).quantize(Decimal(digits), ROUND_HALF_UP)
                return currency + format(rounded, ",f" if grouped else "f")
            text = format_value(value, self._code, date1904=self._from_1904)
        except (ArithmeticError, ValueError):  # too large for the format
            return _general(value)
        if set(text) == {"#"}:  # no date has this number
            return _general(value)
        return " ".join(filter(None, text.split(" ")))


def _general(value: float) -> str:
    """All 15 digits that a spreadsheet keeps, however many the width of the column leaves room for."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.15g}"
