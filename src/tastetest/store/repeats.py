"""Finds the repeats in a file from elsewhere, which may call them trials, epochs, seeds or attempts."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..core.run import Record, Role
from ..core.table import Table, column_key
from .columns import GROUP_COLUMNS, find_roles, is_named_like_an_input
from .trial_names import plain_id

# Both match a `column_key`.
_REPEAT = re.compile(
    r"(?:trial|epoch|(?:random)?seed|attempt|rollout|rep|repeat|repetition|replicate)(?:id|idx|index|no|num|number)?"
    r"|run(?:idx|index|no|num|number)"
)
_NAMES_A_CASE = re.compile(r".+id|(?:task|problem|case|test|item|scenario|instance|example)(?:name)?")
_NEARLY_ALL = 0.9  # a sheet may have a row of units or of totals
_Cells = tuple[str, ...]


class Repeats(NamedTuple):
    """Each row's repeat, and the roles that change now that some rows are known to be one case."""

    numbers: list[int]
    roles: dict[str, Role]


def read_repeats(table: Table) -> list[int]:
    """Each row's `repeat`. Those that are not numbers, such as `a` and `b`, are numbered as they appear."""
    return _numbered(table.get("repeat"))


def find_repeats(table: Table, roles: Mapping[str, Role]) -> Repeats | None:
    """Find the columns that are named like a repeat and tell apart rows of one case. None if there are none.

    Where no case comes twice, as when `seed` is all that there is of a case, such a column stays what it was.
    """
    free = [name for name, role in roles.items() if role in (Role.CASE, Role.EXTRA)]
    counters = [name for name in free if _REPEAT.fullmatch(column_key(name))]
    if not counters or Role.REPEAT in roles.values():
        return None
    marks = _cells(table, counters)
    nearly_all = _NEARLY_ALL * len(table)
    are_numbers = sum("".join(mark).isdecimal() for mark in marks) >= nearly_all
    described_by = [name for name, role in roles.items() if role in (Role.ID, Role.CASE) and name not in counters]
    for choice, identity in enumerate(_identities(table, described_by)):
        if all(column_key(name) in GROUP_COLUMNS for name in identity):
            continue
        cases = _cells(table, identity)
        marks_of = _by_case(cases, marks)
        fullest = max(marks_of.values(), key=len)
        shared = sum(mark in fullest for mark in marks)
        if choice == 0:
            are_repeats = len(fullest) > 1 and (are_numbers or shared >= nearly_all)
        else:  # it overrules a column that tells the rows apart, so most cases must have the same several marks
            recurring = sum(len(own) > 1 for own in marks_of.values())
            are_repeats = shared >= nearly_all and 2 * recurring > len(marks_of)
        if not are_repeats:
            continue
        if shared == len(marks):
            numbers = _numbered([" ".join(mark) for mark in marks])
        else:
            numbers = _numbered_within_cases(cases, marks, marks_of)
        changed = dict.fromkeys(counters, Role.REPEAT)
        for name in described_by:
            if len(set(zip(cases, _cells(table, [name]), strict=True))) > len(marks_of):
                changed[name] = Role.EXTRA  # it differs between the trials of a case
        return Repeats(numbers, changed)
    return None


def with_repeat_column(sheet: Table, answers: Collection[str], in_use: Collection[str]) -> tuple[Table, list[str]]:
    """A sheet of answers with a column such as `trial` made into `repeat`, and the columns that describe a trial.

    Those are no part of a case. They differ between its trials, or count them and are `in_use` by a metric.
    """
    roles, _ = find_roles(sheet, Record(), answers)
    repeats = find_repeats(sheet, roles)
    if repeats is None:
        return sheet, []
    used = set(map(sheet.find, in_use))
    replaced = {name for name, role in repeats.roles.items() if role is Role.REPEAT and name not in used}
    columns = {name: cells for name, cells in sheet.columns.items() if name not in replaced}
    columns["repeat"] = list(map(str, repeats.numbers))
    return replace(sheet, columns=columns), [name for name in repeats.roles if name not in replaced]


def _identities(table: Table, columns: Sequence[str]) -> list[list[str]]:
    """The sets of columns that may tell the cases apart, the likeliest first. An id may be a row's, not a case's."""
    id_column = table.find("id")
    inputs = [name for name in columns if name != id_column]
    named = []
    for name in inputs:
        recurs = len(set(table.columns[name])) < len(table)
        if is_named_like_an_input(name) or (recurs and _NAMES_A_CASE.fullmatch(column_key(name))):
            named.append(name)
    return [[id_column] if id_column else inputs, inputs, named]


def _cells(table: Table, columns: Sequence[str]) -> list[_Cells]:
    rows = zip(*(table.columns[name] for name in columns), strict=True)
    return [tuple(plain_id(cell.strip()) for cell in row) for row in rows]


def _by_case(cases: Sequence[_Cells], marks: Sequence[_Cells]) -> dict[_Cells, set[_Cells]]:
    grouped = defaultdict(set)
    for case, mark in zip(cases, marks, strict=True):
        grouped[case].add(mark)
    return grouped


def _numbered(cells: Sequence[str]) -> list[int]:
    distinct = dict.fromkeys(cells)
    if all(cell.isdecimal() and len(cell) < 10 for cell in distinct):
        numbers = {cell: int(cell) for cell in distinct}
    else:
        numbers = {cell: number for number, cell in enumerate(distinct, 1)}
    return [numbers[cell] for cell in cells]


def _numbered_within_cases(
    cases: Sequence[_Cells], marks: Sequence[_Cells], marks_of: Mapping[_Cells, set[_Cells]]
) -> list[int]:
    """Number each case's trials from 1, in an order that does not depend on the order of the rows."""
    numbers = {}
    for case, own in marks_of.items():
        for number, mark in enumerate(sorted(own), 1):
            numbers[case, mark] = number
    return [numbers[slot] for slot in zip(cases, marks, strict=True)]
