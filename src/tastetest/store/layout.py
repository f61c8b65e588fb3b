"""From a run to text cells: which columns it gets, and how each value is written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..core.run import OWN_PROMPT, Role, Run
from ..core.table import Table, as_text, column_key
from .columns import (
    AFTER_SCORES,
    BEFORE_SCORES,
    DECIMAL_PLACES,
    DRAW,
    FIRST_TOKEN,
    JUDGE_COST,
    JUDGE_MODEL,
    OPTIONAL,
    STEPS,
    UNPRICED,
)

_PLACES = {column_key(name): places for name, places in DECIMAL_PLACES.items()}


def lay_out(run: Run) -> None:
    """Fill in `record.columns`. A column of the dataset or of the task that is named like another gets a prefix."""
    *before_answer, answer = BEFORE_SCORES.items()
    ours = dict([*before_answer, *((name, Role.SETTING) for name in run.record.variant), answer])
    for metric in run.metrics:
        ours |= {metric: Role.SCORE, f"{metric}_reason": Role.REASON}
    ours |= AFTER_SCORES | {name: OPTIONAL[name] for name in _optional_columns(run)}
    # These two change how a CSV without its record is compared, so they are never anyone else's.
    taken = {column_key(name) for name in (*ours, DRAW, JUDGE_MODEL)}

    case_names = _free_names(run.cases.columns, "dataset_", taken)
    run.cases = replace(run.cases, columns={case_names[name]: own for name, own in run.cases.columns.items()})
    extras = dict.fromkeys(name for trial in run.trials for name in trial.output.extras or () if name != OWN_PROMPT)
    extra_names = _free_names(extras, "task_", taken)
    _rename_extras(run, {old: new for old, new in extra_names.items() if old != new})

    cases = {name: Role.ID if column_key(name) == "id" else Role.CASE for name in run.cases.columns}
    run.record.columns = cases | ours | dict.fromkeys(extra_names.values(), Role.EXTRA)
    if run.record.by:
        run.record.by = case_names.get(run.record.by, run.record.by)
    for record in run.record.metrics.values():
        if record.classes_in:
            record.classes_in = case_names.get(record.classes_in, record.classes_in)


def _optional_columns(run: Run) -> list[str]:
    columns = []
    usages = [trial.usage for trial in run.trials]
    if any(usage.first_token_s is not None for usage in usages):
        columns.append(FIRST_TOKEN)
    if any((usage.steps or 0) > 1 for usage in usages):
        columns.append(STEPS)
    if any(usage.other_model for usage in usages):
        columns += ["other_model", "other_cost_usd"]
    # Where no cost is known, the blank cells say so already.
    has_cost = any(usage.cost_usd is not None or usage.other_cost_usd is not None for usage in usages)
    if has_cost and any(usage.unpriced_calls for usage in usages):
        columns.append(UNPRICED)
    if run.judge_model:
        columns += [JUDGE_MODEL, JUDGE_COST]
    if run.could_stop_early:
        columns.append(DRAW)
    return columns


def _free_names(names: Iterable[str], prefix: str, taken: set[str]) -> dict[str, str]:
    """Each name, with `prefix` as often as it takes to differ from the keys in `taken`, which it then joins."""
    free = {}
    for name in names:
        free[name] = name
        while column_key(free[name]) in taken:
            free[name] = prefix + free[name]
        taken.add(column_key(free[name]))
    return free


def _rename_extras(run: Run, names: dict[str, str]) -> None:
    if not names:
        return
    # Trials may share an output, or be shared themselves, so neither is changed in place.
    for row, trial in enumerate(run.trials):
        if trial.output.extras:
            extras = {names.get(name, name): value for name, value in trial.output.extras.items()}
            run.trials[row] = replace(trial, output=replace(trial.output, extras=extras))


def cells(run: Run) -> Table:
    """The run's CSV, in memory. A run that is not yet saved is given its columns first."""
    if not run.record.columns:
        lay_out(run)
    return replace(run.cases, columns={name: column_cells(run, name) for name in run.record.columns})


def column_cells(run: Run, column: str, rows: slice = slice(None)) -> Sequence[str]:
    """The cells of one of the run's columns."""
    values = run.values(column, rows)
    if column in run.cases.columns:
        return values
    if run.roles[column] is Role.USAGE and (places := _PLACES.get(column_key(column))):
        texts = {value: _figure(value, places) for value in set(values)}
        return [texts[value] for value in values]
    return [value if type(value) is str else as_text(value) for value in values]


def _figure(value: float | None, places: int) -> str:
    return "" if value is None else f"{value:.{places}f}".rstrip("0").rstrip(".")
