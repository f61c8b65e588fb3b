"""One pass over a worksheet. openpyxl's public reader needs three, to also see formulas and merged cells."""

import datetime
from collections.abc import Iterator
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from .shown import NumberFormat

_BUILT_IN = {
    **BUILTIN_FORMATS,
    # Dates and times of East Asian editions, which differ by language.
    **dict.fromkeys([*range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys(range(32, 36), "hh:mm:ss"),
    # openpyxl's copies of these two lack a semicolon and a colon.
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}


class Sheet(WorkSheetParser):  # type: ignore[misc]
    """A worksheet of a workbook that was opened read-only. Its lists are complete once `records` has ended."""

    def __init__(self, worksheet: Any) -> None:
        super().__init__(worksheet._get_source(), worksheet._shared_strings, data_only=True)
        self._book = worksheet.parent
        self._formats: dict[int, NumberFormat] = {}
        self.formulas: list[tuple[int, int, Any]] = []
        """The row, column and saved value of each formula. The value is None if none was saved."""

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's number, and its cells as they are shown."""
        with self.source:
            for number, cells in self.parse():
                shown = {cell["column"]: self._shown(cell) for cell in cells if cell["value"] is not None}
                yield number, [shown.get(column, "") for column in range(1, max(shown, default=0) + 1)]

    def merges(self) -> list[tuple[int, int, int, int]]:
        """The left, top, right and bottom of each merged range, counting from 1."""
        return [merge.bounds for merge in self.merged_cells.mergeCell] if self.merged_cells else []

    def parse_cell(self, element: Any) -> Any:
        """openpyxl calls this for every cell."""
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            is_empty_text = cell["value"] is None and cell["data_type"] == "str"
            self.formulas.append((cell["row"], cell["column"], "" if is_empty_text else cell["value"]))
        return cell

    def _shown(self, cell: dict[str, Any]) -> str:
        value = cell["value"]
        if isinstance(value, str):
            return str(unescape(value)) if "_x" in value else value
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            value = to_excel(value, self._book.epoch)
        style = cell["style_id"] or 0
        if style not in self._formats:
            self._formats[style] = NumberFormat(self._format_code(style), from_1904=self._book.epoch == MAC_EPOCH)
        return self._formats[style].show(value)

    def _format_code(self, style: int) -> str:
        number = self._book._cell_styles[style].numFmtId
        if number >= BUILTIN_FORMATS_MAX_SIZE:
            return str(self._book._number_formats[number - BUILTIN_FORMATS_MAX_SIZE])
        return str(_BUILT_IN.get(number, "General"))
