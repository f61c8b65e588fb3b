"""Dates as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import datetime

_TIME = re.compile(r",? (?:at )?(\d{1,2}:\d\d(?::\d\d)?) ?([AP]M)?$", re.IGNORECASE)
_DECORATION = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bof\b|(?<=sep)t\b", re.IGNORECASE
)
_DAY_NUMBER = re.compile(r"\d{1,5}(?:\.\d+)?")
_GAP = re.compile(r"[\s,./年月日-]+")
_YEAR_FIRST = ("%Y %m %d", "%y %m %d", "%Y %b %d", "%Y %B %d")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")


class DateCell(str):
    """A workbook's cell as it is shown, with the date that is stored behind it."""

    __slots__ = ("iso",)
    iso: str


def date_cell(shown: str, iso: str) -> DateCell:
    """The cell that shows the date `iso` as `shown`."""
    cell = DateCell(shown)
    cell.iso = iso
    return cell


def iso_date(cell: str) -> str:
    """The date in a cell, with any time, in ISO's form. A cell that is in no form known here is returned as it is.

    For `03/04/2025`, a ValueError completes the sentence "'cell' ..." with the cause and the fix.
    """
    if isinstance(cell, DateCell):
        return cell.iso
    text = cell.strip()
    if _DAY_NUMBER.fullmatch(text):  # pydantic would take it for seconds since 1970
        raise ValueError("is a number, not a date. Format the cell as a date, or write it as 2025-03-04.")
    with suppress(ValueError):
        return datetime.fromisoformat(text).isoformat().removesuffix("T00:00:00")
    day, time, time_form = text, "", ""
    if found := _TIME.search(text):
        day, time = text[: found.start()], f" {found[1]}{found[2] or ''}"
        seconds = ":%S" if found[1].count(":") == 2 else ""
        time_form = f" %I:%M{seconds}%p" if found[2] else f" %H:%M{seconds}"
    forms = [*_YEAR_FIRST, *_MONTH_NAMED, *_DAY_FIRST]
    if "." not in day:  # where dates are written with dots, the day comes first
        forms += _MONTH_FIRST
    parts = _GAP.sub(" ", _DECORATION.sub("", day)).strip()
    readings = set()
    for form in forms:
        with suppress(ValueError):
            readings.add(datetime.strptime(parts + time, form + time_form).isoformat().removesuffix("T00:00:00"))
    if len(readings) > 1:
        count = "two" if len(readings) == 2 else "three"
        raise ValueError(f"could be read {count} ways. Write {' or '.join(sorted(readings))}.")
    return readings.pop() if readings else text
