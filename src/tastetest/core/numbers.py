"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[, ']\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[. ']\d{3})+(?:,\d*)?"),
}
_UNITS = re.compile(r"^([-+]?)[$€£¥] ?| ?[%$€£¥]$")
_CURRENCY = re.compile(r"(?<![A-Za-z])(?:US|CA|AU|NZ|HK|[ACR])\$|[₹₩₽₺₪₫₱฿₴₦]")
_IN_BRACKETS = re.compile(r"([$€£¥]?) *\(([^-+()]*[.,%$€£¥][^-+()]*)\) *([$€£¥]?)")
_ACCOUNTING_ZERO = re.compile(r"[$€£¥] *-|- *[$€£¥]")
_SHOWN_DIGITS = re.compile(r"(?:\d[\d,]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


class Percentage(float):
    """A number that was written as `80%`, and is held as 0.8."""


def is_plain_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))


def reads_two_ways(text: str) -> bool:
    """Whether the mark in `text` could be a decimal mark or a thousands mark, as in `1.250`."""
    return bool(_TWO_WAYS.fullmatch(text))


def _without_accounting(cell: str) -> str:
    """`(1,200.50)` with a minus sign and `$ -` as 0. A bare `(2)` may be a footnote or an option, and stays."""
    text = _CURRENCY.sub("¥", cell.strip())  # `$` would say that a comma marks thousands
    if brackets := _IN_BRACKETS.fullmatch(text):
        return "-" + "".join(map(str.strip, brackets.groups()))
    return "0" if _ACCOUNTING_ZERO.fullmatch(text) else text


def _bare(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-").replace("’", "'")
    return _UNITS.sub(r"\1", text)


def decimal_mark(cells: Iterable[str], separator: str | None) -> str | None:
    """What settles `1,250` and `1.250` in this column: "." or ",", "plain" for only the second, or None."""
    marks = set()
    grouped = False
    for cell in cells:
        text = _bare(_without_accounting(cell)) if "," in cell or "." in cell else ""
        if text and not _TWO_WAYS.fullmatch(text):
            last = max(".,", key=text.rfind)
            marks.add(last if text.count(last) == 1 else ".,".replace(last, ""))
            grouped |= "," in text and bool(_GROUPED["."].fullmatch(text))
    if marks == {"."}:
        return "." if grouped else "plain"
    if separator == ";":
        return "," if marks == {","} else None
    return None if "," in marks else "plain"


def round_as_shown(stored: float, shown: str) -> float:
    """`stored` to the digits in `shown`. Where those are not its digits, as in `12K` or `1 1/2`, it stays whole."""
    figures = _SHOWN_DIGITS.findall(shown)
    if len(figures) != 1:
        return stored
    number = math.copysign(float(figures[0].replace(",", "")), stored) or 0.0
    return number if abs(number - stored) <= 0.5 or "e" in figures[0].lower() else stored


def read_cell(cell: str, mark: str | None) -> float:
    """Like `read_number`, and also as an accountant's spreadsheet writes money."""
    return read_number(cell if _PLAIN.fullmatch(cell) else _without_accounting(cell), mark)


def read_number(cell: str, mark: str | None = "plain") -> float:
    """The number in `cell`. A ValueError completes the sentence "'cell' ..." with the cause and the fix."""
    text = cell if _PLAIN.fullmatch(cell) else _bare(cell)
    if two_ways := _TWO_WAYS.fullmatch(text):
        used = two_ways[1]
        decimal, whole = text.replace(used, "."), text.replace(used, "")
        if mark in (used, "either") or (mark == "plain" and used == "."):
            return float(decimal)
        if mark in (".", ",") or (used == "," and "$" in cell):
            return float(whole)
        raise ValueError(f"could be read two ways. Write {whole} or {decimal}0.")
    if _GROUPED["."].fullmatch(text):
        text = re.sub(r"[, ']", "", text)
    elif _GROUPED[","].fullmatch(text):
        text = re.sub(r"[. ']", "", text)
    text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text) or math.isinf(number := float(text)):
        raise ValueError("is not a number. Write it in digits, such as 15 or 12.5.")
    return number
