"""Telling a first row of data from a header, so that a file with no header never loses a case."""

import re
from collections.abc import Iterable, Sequence

from ..core.table import column_key

_FIGURE = re.compile(r"[-+($€£¥ ]*\d[\d.,:/ -]*[%)$€£¥]?")  # a number, a date or a time
_YEAR = re.compile(r"(?:19|20)\d\d")
_SENTENCE = re.compile(r"\S\s+\S.*[.?!]$|[。？！]$|^(?:\S+\s+){6}", re.DOTALL)
_ENOUGH_ROWS = 3
_LONGEST_NAME = 200


def cell_of_data(first: Sequence[str], below: Sequence[Sequence[str]], expected: Iterable[str]) -> str | None:
    """A cell which shows that `first` is a row of data and not a header, if one does.

    Where the row holds an `expected` name, a user may have picked that cell with --column, and more is asked:
    the cell itself must be like those below it, and no other may be a name as code spells one.
    """
    first = [cell.strip() for cell in first]
    if first == [str(place) for place in range(len(first))]:  # pandas's names for columns that have none
        return None
    columns = [
        (cell, [row[place].strip() for row in below if place < len(row) and row[place].strip() and row != first])
        for place, cell in enumerate(first)
        if cell
    ]
    if any(_names_figures(cell, cells) for cell, cells in columns):
        return None
    names = list(expected)
    wanted = set(map(column_key, names))
    picked = [(cell, cells) for cell, cells in columns if column_key(cell) in wanted]
    if not picked:
        return next((cell for cell, cells in columns if _is_like(cell, cells) or _is_sentence(cell)), None)

    in_code = {column_key(name) for name in names if name.isidentifier() and name.islower()}
    alike = [cell for cell, cells in picked if _is_like(cell, cells)]
    if any(column_key(cell) in in_code and cell not in alike for cell, _ in picked):
        return None
    # A column named `label` may well hold the word "label", so that needs a second sign.
    has_second_sign = sum(_is_like(cell, cells) for cell, cells in columns) > 1
    return next((cell for cell in alike if has_second_sign or column_key(cell) not in in_code), None)


def _is_like(cell: str, cells: Sequence[str]) -> bool:
    if _YEAR.fullmatch(cell):
        return any(map(_YEAR.fullmatch, cells))
    if _FIGURE.fullmatch(cell):
        return not cells or any(map(_FIGURE.fullmatch, cells))
    if _is_sentence(cell):
        return any(_is_sentence(other) and other.endswith("?") == cell.endswith("?") for other in cells)
    return cell in cells


def _is_sentence(cell: str) -> bool:
    return len(cell) > _LONGEST_NAME or bool(_SENTENCE.search(cell))


def _names_figures(cell: str, cells: Sequence[str]) -> bool:
    """Whether `cell` is a word above a column of figures, which only a header is."""
    return len(cells) >= _ENOUGH_ROWS and not _FIGURE.fullmatch(cell) and all(map(_FIGURE.fullmatch, cells))
