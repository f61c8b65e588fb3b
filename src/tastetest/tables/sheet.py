"""A worksheet's cells, formulas and merged ranges. openpyxl needs a pass of its own for each."""

import datetime
from collections.abc import Iterator
from typing import Any, BinaryIO

import openpyxl
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.utils.escape import unescape

from .shown import NumberFormat

_BUILT_IN = {
    # Dates and times of East Asian editions, which differ by language.
    **dict.fromkeys([*range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys(range(32, 36), "hh:mm:ss"),
    # openpyxl's copies of these two lack a semicolon and a colon.
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}


def shown_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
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
            formats[number] = NumberFormat(_BUILT_IN.get(number) or cell.number_format, from_1904=epoch == MAC_EPOCH)
        return formats[number].show(value)

    for number, row in enumerate(_rows(sheet), 1):
        cells = list(map(shown, row))
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def formulas(file: BinaryIO, sheet: Any) -> list[tuple[int, int, Any]]:
    """The row, column and saved value of each formula. The value is None if none was saved."""
    written = openpyxl.load_workbook(file, read_only=True)[sheet.title]
    return [
        (cell.row, cell.column, "" if saved.value is None and saved.data_type == "str" else saved.value)
        for row, saved_row in zip(_rows(written), _rows(sheet), strict=True)
        for cell, saved in zip(row, saved_row, strict=True)
        if cell.data_type == "f"
    ]


def merges(file: BinaryIO, sheet: Any) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each merged range, counting from 1. A read-only sheet does not have them."""
    return [merge.bounds for merge in openpyxl.load_workbook(file)[sheet.title].merged_cells.ranges]


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
    return sheet.iter_rows()
