"""The text that a spreadsheet shows for a number under a format."""

import re
from decimal import ROUND_HALF_UP, Decimal

from openpyxl.styles.numbers import is_date_format
from xlfmt import format_value

from ..core.numbers import reads_two_ways

# Excel shows these two by the settings of whoever opens the file, so there is no one text to give but ISO's.
_LOCAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_FIXED_POINT = re.compile(r'(?:"([$€£¥])")?(#,##)?(0(?:\.0+)?)')
_DOT_IN_DATE = re.compile(rf"({_LITERAL})|\.(?!0)")


class ShownNumber(str):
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
        shown = ShownNumber(text)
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
