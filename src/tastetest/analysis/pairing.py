"""Which trials of different runs are the same case: by id, or else by content, never by position."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ..core.errors import UsageError, listed, shorten
from ..core.numbers import read_number
from ..core.run import Role, Run
from ..core.table import column_key
from .groups import group_column

Slot = tuple[Hashable, int]
"""A case, and which of its trials in a run this is, counted from 1."""
_BOOLEANS = {"true": "true", "vrai": "true", "wahr": "true", "false": "false", "faux": "false", "falsch": "false"}
_WHOLE_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0+)?$")


@dataclass(eq=False)
class PairedRun:
    """A run with a key for each trial's case. Trials that share a key within one run are repeats."""

    run: Run
    keys: Sequence[Hashable]

    def slots(self) -> dict[Slot, int]:
        """The row of each slot."""
        seen: Counter[Hashable] = Counter()
        rows = {}
        for row, key in enumerate(self.keys):
            seen[key] += 1
            rows[key, seen[key]] = row
        return rows


def case_columns(run: Run, ignore: Collection[str] = ()) -> list[str]:
    """The columns that describe the case, as opposed to naming it or holding what a run made of it."""
    ignored = set(map(column_key, ignore))
    return [name for name in run.columns_of(Role.CASE) if column_key(name) not in ignored]


def pair(runs: Sequence[Run], ignore: Collection[str] = ()) -> list[PairedRun]:
    """The runs, with keys that are equal for the same case. The columns in `ignore` are no part of a case."""
    in_each = [set(map(column_key, case_columns(run, ignore))) for run in runs]
    shared = [name for name in case_columns(runs[0], ignore) if all(column_key(name) in own for own in in_each)]
    if not all(run.cases.find("id") for run in runs):
        return _by_content(runs, shared)

    paired = [_by_id(run) for run in runs]
    if not _same_cases(paired):
        plain = [_with_plain_ids(each) for each in paired]
        if all(len(set(new.keys)) == len(set(old.keys)) for new, old in zip(plain, paired, strict=True)):
            paired = plain
    base, *others = paired
    for other in others:
        for column in shared:
            if column != group_column(base.run):
                _check_same(base, other, column)
    return paired


def draw_order(runs: Sequence[PairedRun]) -> dict[Hashable, int] | None:
    """Each case's turn in the first of the runs that could stop early, or None if none could."""
    for each in runs:
        if each.run.could_stop_early:
            return {key: trial.draw_order or 0 for key, trial in zip(each.keys, each.run.trials, strict=True)}
    return None


def _same_cases(paired: Sequence[PairedRun]) -> bool:
    base, *others = paired
    return all(set(other.keys) == set(base.keys) for other in others)


def _by_id(run: Run) -> PairedRun:
    ids = run.cases.ids() or []
    repeats = [trial.repeat for trial in run.trials]
    run.cases.check_unique(run.cases.require("id"), list(zip(ids, repeats, strict=True)))
    return PairedRun(run, ids)


def _with_plain_ids(paired: PairedRun) -> PairedRun:
    """A spreadsheet turns the id 007 into 7."""
    return PairedRun(paired.run, [_WHOLE_NUMBER.sub(r"\1", str(key)) for key in paired.keys])


def _by_content(runs: Sequence[Run], columns: Sequence[str]) -> list[PairedRun]:
    if not columns:
        if len(runs) == 1:
            return [PairedRun(runs[0], range(len(runs[0].trials)))]
        raise UsageError(
            "These files share no `id` column and no column of inputs, and rows are never paired by position. "
            "Add an `id` column to each."
        )
    paired = []
    for run in runs:
        keys = list(zip(*map(run.cases.get, columns), strict=True))
        if not run.columns_of(Role.REPEAT) and 2 * len(set(keys)) < len(keys):
            raise UsageError(
                f"{run.cases.source}: the columns {listed(map(run.cases.require, columns))} do not tell its rows "
                "apart. Add an `id` column, or a `repeat` column if they really are repeats."
            )
        paired.append(PairedRun(run, keys))
    if _same_cases(paired):
        return paired
    return [PairedRun(run, _canonical_keys(run, columns)) for run in runs]


def _canonical_keys(run: Run, columns: Sequence[str]) -> list[Hashable]:
    return list(zip(*(map(_canonical, run.cases.get(column)) for column in columns), strict=True))


@lru_cache(maxsize=4096)
def _canonical(cell: str) -> str:
    """What is left of a cell after a trip through a spreadsheet."""
    text = " ".join(unicodedata.normalize("NFKC", cell).split()).lstrip("'")
    if len(text) < 30:
        with suppress(ValueError):
            return f"{read_number(text, 'either'):.15g}"
    return _BOOLEANS.get(text.casefold(), text)


def _check_same(base: PairedRun, other: PairedRun, name: str) -> None:
    expected = dict(zip(base.keys, base.run.cases.get(name), strict=True))
    cases = other.run.cases
    column = cases.require(name)
    for row, (key, cell) in enumerate(zip(other.keys, cases.columns[column], strict=True)):
        before = expected.get(key, cell)
        if cell != before and _canonical(cell) != _canonical(before):
            raise cases.error(
                row,
                column,
                f"the id '{shorten(str(key))}' is a different case here ('{shorten(cell, 40)}') than in "
                f"{base.run.name} ('{shorten(before, 40)}'). Run both on one dataset, or give a changed case a new id. "
                f'If this column is no part of the case, pass --ignore "{column}".',
            )
