"""Which trials of different runs are the same case: by id, or else by content, never by position."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from ..core.errors import UsageError, listed, log, shorten
from ..core.numbers import is_plain_number
from ..core.run import Role, Run
from ..core.table import column_key
from ..store.columns import is_named_like_an_input
from ..store.trial_names import canonical, plain_id
from .groups import group_column
from .outputs import differing, is_left_by_the_run

Slot = tuple[Hashable, int]
"""A case, and which of its trials in a run this is, counted from 1."""
MOST_UNPAIRED = 0.05
"""The share of cases that can be left out of a comparison before it no longer speaks for them all."""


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


def setting_columns(run: Run) -> list[str]:
    """The columns that tell its variant from another: the model, the prompt and any other settings."""
    return list(dict.fromkeys([*run.columns_of(Role.SETTING), *filter(None, map(run.find, run.record.variant))]))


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
    for column in shared:
        if column == group_column(base.run) or not others:
            continue
        if is_left_by_the_run(column, runs, [each.keys for each in paired]):
            _note_outputs([column])
            continue
        for other in others:
            _check_same(base, other, column)
    return paired


def check_one_variant(run: Run, ignore: Collection[str] = ()) -> None:
    """Refuse a table that holds the same cases under several variants, which would pass for repeats."""
    identity = ["id"] if run.cases.find("id") else case_columns(run, ignore)
    for column in setting_columns(run):
        values = run.texts(column)
        variants = sorted(set(values) - {""})
        if len(variants) < 2 or not identity or column_key(column) in map(column_key, ignore):
            continue
        slots = zip(*map(run.cases.get, identity), (trial.repeat for trial in run.trials), strict=True)
        first: dict[Hashable, str] = {}
        if any(value and first.setdefault(slot, value) != value for slot, value in zip(slots, values, strict=True)):
            is_number = column_key(column) not in ("model", "prompt") and all(map(is_plain_number, variants))
            first_value = variants[0] if is_number else repr(shorten(variants[0]))
            raise UsageError(
                f"{run.cases.source} holds several variants (its {column} is {listed(variants)}), and their mean "
                f"would hide a loss in one. Give each a file of its own, or pick one from a DataFrame: "
                f"frame[frame[{column!r}] == {first_value}]."
            )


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
    return PairedRun(paired.run, [plain_id(str(key)) for key in paired.keys])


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
    paired = [PairedRun(run, _canonical_keys(run, columns)) for run in runs]
    base, *others = (set(each.keys) for each in paired)
    if len(columns) == 1 or all(own <= base or base <= own for own in others):
        return paired
    if outputs := _outputs_among(runs, columns):
        _note_outputs(outputs)
        return _by_content(runs, [name for name in columns if name not in outputs])
    _check_what_differs(runs, columns)
    return paired


def _outputs_among(runs: Sequence[Run], columns: Sequence[str]) -> list[str]:
    """The columns that keep the rows from pairing, and that plainly describe the run."""
    anchor, keys = _anchor(runs, columns)
    return [name for name in columns if name not in anchor and is_left_by_the_run(name, runs, keys)]


def _check_what_differs(runs: Sequence[Run], columns: Sequence[str]) -> None:
    """Refuse runs in which many rows fail to pair for the sake of one column: those left would be a biased few."""
    anchor, keys = _anchor(runs, columns)
    if len(set(keys[0])) < len(keys[0]) and not runs[0].columns_of(Role.REPEAT):
        most = len(keys[0]) / 2  # rows that share these columns can be different cases, some of them in each run
    else:
        most = max(1, MOST_UNPAIRED * len(set(keys[0])))
    counts = {name: len(differing(keys, [_canonical_keys(run, [name]) for run in runs])) for name in columns}
    if causes := [name for name, count in counts.items() if count > most]:
        flags = " ".join(f'--ignore "{name}"' for name in causes)
        raise UsageError(
            f"{max(counts.values()):,} cases do not pair: they have the same {listed(anchor)} in each run, but differ "
            f"in {listed(causes)}. If that is no part of the case, pass {flags}. Otherwise run all on one dataset."
        )


def _anchor(runs: Sequence[Run], columns: Sequence[str]) -> tuple[list[str], list[list[Hashable]]]:
    """The one or two columns by which the runs have most cases in common, and each run's keys by them."""

    def merit(names: Sequence[str]) -> tuple[int, int, int]:
        base, *others = (set(_canonical_keys(run, names)) for run in runs)
        return sum(len(base & own) for own in others), -len(names), sum(map(is_named_like_an_input, names))

    best = max(([name] for name in columns), key=merit)
    if len(set(_canonical_keys(runs[0], best))) < len(runs[0].trials) and len(columns) > 2:
        best = max([best, *([*best, name] for name in columns if name not in best)], key=merit)
    return best, [_canonical_keys(run, best) for run in runs]


def _note_outputs(columns: Sequence[str]) -> None:
    log.info(f"Taken as no part of the case, since it describes the run: {listed(columns)}.")


def _canonical_keys(run: Run, columns: Sequence[str]) -> list[Hashable]:
    return list(zip(*(map(canonical, run.cases.get(column)) for column in columns), strict=True))


def _check_same(base: PairedRun, other: PairedRun, name: str) -> None:
    expected = dict(zip(base.keys, base.run.cases.get(name), strict=True))
    cases = other.run.cases
    column = cases.require(name)
    for row, (key, cell) in enumerate(zip(other.keys, cases.columns[column], strict=True)):
        before = expected.get(key, cell)
        if cell != before and canonical(cell) != canonical(before):
            raise cases.error(
                row,
                column,
                f"the id '{shorten(str(key))}' is a different case here ('{shorten(cell, 40)}') than in "
                f"{base.run.name} ('{shorten(before, 40)}'). Run both on one dataset, or give a changed case a new id. "
                f'If this column is no part of the case, pass --ignore "{column}".',
            )
