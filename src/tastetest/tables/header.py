"""From a file's raw records to a table: find the header, and check that every row fits it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from ..core.errors import UsageError, log, shorten
from ..core.table import Table, column_key

SAMPLE_ROWS = 30
_TOTALS = ("total", "totals", "grand total")
Records = Iterable[tuple[int, list[str]]]


def filled(records: Records) -> Iterator[tuple[int, list[str]]]:
    """The records that are not empty rows."""
    return (record for record in records if any(map(str.strip, record[1])))


def find_header(sample: Sequence[list[str]], expected: Iterable[str]) -> tuple[int, int]:
    """The header's place among the first rows, and how many of the `expected` names it holds.

    Where no row holds any, it is the first row as full as the rows usually are: a title is shorter.
    """
    wanted = {column_key(name) for name in expected}
    hits = [len(wanted & {column_key(cell) for cell in row if len(cell) < 200}) for row in sample]
    widths = [sum(1 for cell in row if cell.strip()) for row in sample]
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (counts[width], width))
    # pandas leaves the header of its index column blank.
    first_full = next(i for i, row in enumerate(sample) if widths[i] + (not row[0].strip()) >= usual)
    # A lone expected name further down is more likely a cell's value, such as "question", than a header.
    place = max(range(len(sample)), key=lambda i: hits[i] if i <= first_full or hits[i] > 1 else 0)
    return (place, hits[place]) if hits[place] else (first_full, 0)


def build_table(source: str, records: Records, expected: Sequence[str], separator: str | None) -> Table:
    """The table below the header. Each record is a row's number and its cells."""
    rest = filled(records)
    sample = list(islice(rest, SAMPLE_ROWS))
    if not sample:
        raise UsageError(f"{source} has no rows. Add a header and at least one row below it.")
    place, hits = find_header([row for _, row in sample], expected)
    header_number, header = sample[place]
    _check_header(source, sample[place:], expected)
    names = [name.strip().lstrip("\ufeff") for name in header]
    while not names[-1]:
        names.pop()
    width = len(names)

    numbers, rows = [], []
    for number, row in chain(sample[place + 1 :], rest):
        if row == header and width > 1:  # two files joined end to end
            continue
        if len(row) != width:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise _ragged(source, number, row, names)
            del row[width:]
        numbers.append(number)
        rows.append(row)
    if not rows:
        raise UsageError(f"{source} has no rows below its header. Add at least one.")
    if rows[-1][0].strip(" :").casefold() in _TOTALS:
        log.info(
            f"{source}, row {numbers[-1]} looks like a row of totals, but counts as a case. Delete it if it is one."
        )

    columns: dict[str, Sequence[str]] = {}
    for position, (name, cells) in enumerate(zip(names, zip(*rows, strict=True), strict=True), 1):
        if name in columns:
            raise UsageError(f"{source}, row {header_number}: two columns are named '{name}'. Rename one.")
        if name or any(map(str.strip, cells)):
            columns[name or f"column_{position}"] = cells
    return Table(source, columns, numbers, separator, doubtful_header=None if hits else header_number)


def _check_header(source: str, sample: Sequence[tuple[int, list[str]]], expected: Sequence[str]) -> None:
    """Refuse a `sample` that starts with a row of data."""
    number, first = sample[0]
    is_any_name_needed = any(name != "id" for name in expected)
    if is_any_name_needed and (cell := cell_of_data(first, [row for _, row in sample[1:]], expected)):
        raise UsageError(
            f"{source}, row {number}: the header seems to be missing, since '{shorten(cell)}' looks like data. "
            "Add a row above it that names each column. If this row is the header, give its columns short names."
        )


def _ragged(source: str, number: int, row: list[str], names: list[str]) -> UsageError:
    if len(row) < len(names):
        problem = f"ends before column '{names[len(row)]}'. Add the missing cells, or delete the row"
    else:
        extra = next(cell for cell in row[len(names) :] if cell.strip())
        problem = (
            f"goes on after the last column, '{names[-1]}', with '{shorten(extra, 30)}'. "
            "Put double quotes around a cell that holds the separator, or give that column a header"
        )
    return UsageError(f"{source}, row {number}: the row has {len(row)} cells, not {len(names)}. It {problem}.")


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
