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


def is_plain_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))


def _bare(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-").replace("’", "'")
    return _UNITS.sub(r"\1", text)


def decimal_mark(cells: Iterable[str], separator: str | None) -> str | None:
    """What settles `1,250` and `1.250` in this column: "." or ",", "plain" for only the second, or None."""
    marks = set()
    grouped = False
    for cell in cells:
        text = _bare(cell) if "," in cell or "." in cell else ""
        if text and not _TWO_WAYS.fullmatch(text):
            last = max(".,", key=text.rfind)
            marks.add(last if text.count(last) == 1 else ".,".replace(last, ""))
            grouped |= "," in text and bool(_GROUPED["."].fullmatch(text))
    if marks == {"."}:
        return "." if grouped else "plain"
    if separator == ";":
        return "," if marks == {","} else None
    return None if "," in marks else "plain"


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
