"""Excel workbooks, with each cell as the sheet shows it."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.utils.escape import unescape

from ..core.errors import UsageError, listed
from ..core.table import Table, as_text
from .header import SAMPLE_ROWS, build_table, filled, find_header
from .limits import check_size


def read_xlsx(path: Path, expected: Sequence[str]) -> Table:
    """Read the one sheet that is meant, which the `expected` column names help to find."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            records = list(filled(_records(_choose_sheet(path, book, expected))))
    except (zipfile.BadZipFile, KeyError, ValueError, ParseError) as error:
        raise UsageError(f"{path} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from None
    # A workbook stores no empty cells at the end of a row.
    width = max((len(row) for _, row in records), default=0)
    padded = ((number, row + [""] * (width - len(row))) for number, row in records)
    return build_table(str(path), padded, expected, None)


def _choose_sheet(path: Path, book: Any, expected: Sequence[str]) -> Any:
    """The visible sheet that has most of the expected columns."""
    hits = {}
    for sheet in book.worksheets:
        sample = [row for _, row in islice(filled(_records(sheet)), SAMPLE_ROWS)]
        if sample and sheet.sheet_state == "visible":
            hits[sheet.title] = find_header(sample, expected)[1]
    best = [title for title in hits if hits[title] == max(hits.values())]
    if len(best) > 1:
        raise UsageError(f"{path}: the sheets {listed(best)} could each be meant. Save one in a file of its own.")
    return book[best[0]] if best else book.worksheets[0]


def _records(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        style = cell.number_format
        if style.endswith("%") and not style.endswith("\\%"):  # "15%" is stored as 0.15
            return f"{value * 100:.12g}%"
        if set(style) == {"0"} and value == int(value):  # "0042" is stored as 42
            return str(int(value)).zfill(len(style))
    return as_text(value)
