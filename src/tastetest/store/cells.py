"""Converts a run to the text cells of its CSV, and a table back to a run, whether it is ours or from elsewhere."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

from ..core.errors import UsageError
from ..core.run import OWN_PROMPT, MetricRecord, Record, Role, Run
from ..core.scale import Scale, has_digit
from ..core.table import Table, as_text, column_key
from ..core.trial import WENT_ON_WITHOUT, Output, Score, Trial, Usage
from .columns import (
    AFTER_SCORES,
    BEFORE_SCORES,
    COUNTS,
    DECIMAL_PLACES,
    DRAW,
    FIRST_TOKEN,
    GROUP_COLUMNS,
    JUDGE_COST,
    JUDGE_MODEL,
    LABEL,
    NOTE,
    OPTIONAL,
    STEPS,
    UNPRICED,
    find_roles,
    is_experiment,
    is_named_like_an_input,
)
from .trial_names import plain_id

_PLACES = {column_key(name): places for name, places in DECIMAL_PLACES.items()}
_UNKNOWN_FIGURES = ("N/A", "NA", "None", "nan")
_GRADING = {column_key(JUDGE_MODEL), column_key(JUDGE_COST)}


# Both match a `column_key`.
_REPEAT = re.compile(
    r"(?:trial|epoch|(?:random)?seed|attempt|rollout|rep|repeat|repetition|replicate)(?:id|idx|index|no|num|number)?"
    r"|run(?:idx|index|no|num|number)"
)
_NAMES_A_CASE = re.compile(r".+id|(?:task|problem|case|test|item|scenario|instance|example)(?:name)?")
_NEARLY_ALL = 0.9  # a sheet may have a row of units or of totals
_Cells = tuple[str, ...]


def lay_out(run: Run) -> None:
    """Fill in `record.columns`. A column of the dataset or of the task that is named like another gets a prefix."""
    ours = _our_columns(run)
    # The last two are reserved even where the run lacks them, because `compare` gives those names a meaning.
    taken = {column_key(name) for name in (*ours, DRAW, JUDGE_MODEL)}
    taken |= labels_of_old_answers(run.cases)

    case_names = _free_names(run.cases.columns, "dataset_", taken)
    run.cases = replace(run.cases, columns={case_names[name]: own for name, own in run.cases.columns.items()})
    extra_names = _free_names(_extra_names(run), "task_", taken)
    _rename_extras(run, {old: new for old, new in extra_names.items() if old != new})

    cases = dict.fromkeys(run.cases.columns, Role.CASE)
    for name in cases:
        if column_key(name) == "id":
            cases[name] = Role.ID
    run.record.columns = cases | ours | dict.fromkeys(extra_names.values(), Role.EXTRA)
    if run.record.by:
        run.record.by = case_names.get(run.record.by, run.record.by)
    for record in run.record.metrics.values():
        if record.classes_in:
            record.classes_in = case_names.get(record.classes_in, record.classes_in)


def labels_of_old_answers(cases: Table) -> set[str]:
    """The keys of the label columns, if the cases come with answers. Such labels must not pass to new ones."""
    if not any(column_key(name) == "response" for name in cases.columns):
        return set()
    return {column_key(LABEL), column_key(NOTE)}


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
    places = _PLACES.get(column_key(column))
    if run.roles[column] is Role.USAGE and places:
        texts = {value: _format_number(value, places) for value in set(values)}
        return [texts[value] for value in values]
    return [value if type(value) is str else as_text(value) for value in values]


def from_table(
    name: str,
    table: Table,
    record: Record | None = None,
    scored: Iterable[str] = (),
    *,
    ignore: Collection[str] = (),
    scores: bool = True,
) -> Run:
    """The run that `table` holds. Neither `table` nor `record` is changed.

    `scored` names more columns that hold scores, and `ignore` ones that say nothing about the case.
    With `scores=False`, for a run that is to be graded again, all that the old grading left is dropped unread:
    scores, reasons, the metrics' errors and the judge.
    """
    record = replace(record) if record else Record()
    record.columns, metrics = find_roles(table, record, scored, ignore)
    if not scores:
        record.columns = {column: role for column, role in record.columns.items() if not _is_grading(column, role)}
        metrics = []

    repeats = _find_repeats(table, record.columns)
    if repeats:
        record.columns |= repeats.roles
    differing = _read_settings(table, record)

    part = partial(_columns_with_role, table, record)
    grades = part(Role.SCORE, Role.REASON)
    status = part(Role.STATUS)
    usage = part(Role.USAGE, Role.SETTING)
    recorded, record.metrics = record.metrics, {}
    for metric in metrics:
        record.metrics[metric] = recorded.get(metric) or _infer_metric_record(metric, grades, usage)

    extras = part(Role.EXTRA).columns | differing
    prompt_column = usage.find("prompt")
    if prompt_column:
        prompts = table.columns[prompt_column]
        if len(set(prompts)) == 1:
            record.prompt = prompts[0] or None
        else:
            extras[OWN_PROMPT] = prompts

    answers = next(iter(part(Role.ANSWER).columns.values()), [""] * len(table))
    usages, unreadable = _usages(usage, part(Role.USAGE))
    if unreadable and not scores:  # these figures would be lost from the file that is written next
        raise UsageError(next(iter(unreadable.values())))
    outputs = map(Output, answers, [""] * len(table), status.get("finish_reason"), _extras_by_row(extras, len(table)))
    numbers = repeats.numbers if repeats else read_repeats(part(Role.REPEAT))
    no_calls = [()] * len(table)
    draws = _draw_order(part(Role.DRAW))
    trials = list(map(Trial, numbers, outputs, usages, _scores(grades, record.metrics), no_calls, draws))
    ours = is_experiment(table)
    for trial, error in zip(trials, status.get("error"), strict=True):
        if error:
            _add_error(trial, error, ours=ours)
    return Run(name, part(Role.ID, Role.CASE), trials, record, unreadable=unreadable)


def _columns_with_role(table: Table, record: Record, *roles: Role) -> Table:
    columns = {column: table.columns[column] for column, role in record.columns.items() if role in roles}
    return replace(table, columns=columns)


def _our_columns(run: Run) -> dict[str, Role]:
    """The columns between the dataset's and the task's, in order, with their roles."""
    *before_answer, answer = BEFORE_SCORES.items()
    columns = dict(before_answer) | dict.fromkeys(run.record.variant, Role.SETTING) | dict([answer])
    for metric in run.metrics:
        columns[metric] = Role.SCORE
        columns[f"{metric}_reason"] = Role.REASON
    columns |= AFTER_SCORES
    for name in _optional_columns(run):
        columns[name] = OPTIONAL[name]
    return columns


def _extra_names(run: Run) -> list[str]:
    """The names of the values that the task returned beside its answers, in order of first appearance."""
    extras: dict[str, Any] = {}
    for trial in run.trials:
        if trial.output.extras:
            extras.update(trial.output.extras)
    extras.pop(OWN_PROMPT, None)
    return list(extras)


def _optional_columns(run: Run) -> list[str]:
    """The optional columns that this run has something to put in."""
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
    """Map each name to one that is not `taken`, by adding `prefix` as often as needed. The new names become taken."""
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


def _format_number(value: float | None, places: int) -> str:
    if value is None:
        return ""
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


def _read_settings(table: Table, record: Record) -> dict[str, Sequence[str]]:
    """Put into the record what the cells say each setting was. Returns the columns in which the rows differ."""
    differing = {}
    recorded = {table.find(name): value for name, value in record.variant.items()}
    record.variant = {}
    for column, role in record.columns.items():
        if role is not Role.SETTING or column_key(column) in ("model", "prompt"):
            continue
        distinct = set(table.columns[column])
        if len(distinct) != 1:
            differing[column] = table.columns[column]
            continue
        (cell,) = distinct
        if column in recorded and as_text(recorded[column]) == cell:
            record.variant[column] = recorded[column]  # unedited, so it keeps its type
        else:
            record.variant[column] = cell
    return differing


def _is_grading(column: str, role: Role) -> bool:
    return role in (Role.SCORE, Role.REASON) or (role is Role.USAGE and column_key(column) in _GRADING)


def _infer_metric_record(metric: str, grades: Table, usage: Table) -> MetricRecord:
    """The record of a metric that has none. If it gives reasons and there is a judge, it is taken to be the judge's."""
    judges: set[str] = set()
    if grades.find(f"{metric}_reason"):
        judges = set(usage.get(JUDGE_MODEL)) - {""}
    return MetricRecord("", Scale(), ", ".join(sorted(judges)) or None)


def _extras_by_row(columns: Mapping[str, Iterable[Any]], rows: int) -> Sequence[dict[str, Any] | None]:
    """Each row's extra values by name, or None for each row if there are no such columns."""
    if not columns:
        return [None] * rows
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _draw_order(table: Table) -> Sequence[int | None]:
    column = table.find(DRAW)
    if not column:
        return [None] * len(table)
    return [int(position or 0) for position in table.numbers(column)]


def _usages(table: Table, figures: Table) -> tuple[list[Usage], dict[str, str]]:
    """Each row's usage, and what is wrong with each figure that cannot be read. `figures` has no settings."""
    columns: list[Sequence[Any]] = []
    unreadable = {}
    for field in fields(Usage):
        name = field.name
        if name not in DECIMAL_PLACES:
            columns.append(table.get(name))
            continue
        try:
            columns.append(_figures(figures, name))
        except UsageError as problem:
            unreadable[name] = str(problem)
            columns.append([None] * len(table))
    return list(map(Usage, *columns)), unreadable


def _figures(table: Table, name: str) -> Sequence[float | None]:
    column = table.find(name)
    if column is None:
        return [None] * len(table)
    figures = table.numbers(column, blank=_UNKNOWN_FIGURES, measured=not name.endswith("_tokens"))
    if name not in COUNTS:
        return figures
    return [None if figure is None else int(figure) for figure in figures]


def _scores(table: Table, metrics: Mapping[str, MetricRecord]) -> list[dict[str, Score]]:
    rows: list[dict[str, Score]] = [{} for _ in range(len(table))]
    for name, metric in metrics.items():
        values = _score_values(table, table.require(name), metric.scale)
        for scores, value, reason in zip(rows, values, table.get(f"{name}_reason"), strict=True):
            scores[name] = Score(value, reason)
    return rows


def _score_values(table: Table, column: str, scale: Scale) -> Sequence[float | str | None]:
    """A column's scores: numbers if it plainly holds numbers, and otherwise text, as labels are.

    What `75%` means, or whether a stray word is a mistake, depends on the scale that a comparison settles on.
    """
    cells = table.columns[column]
    distinct = set(cells)
    labelled = bool(scale.labels or scale.passing) or not any(map(has_digit, distinct))
    if not labelled and not any("%" in cell for cell in distinct):
        unscored = [cell for cell in distinct if not scale.is_score(cell)]
        with suppress(UsageError):
            return table.numbers(column, blank=unscored, measured=scale.below_a_thousand)
    return [cell if cell.strip() else None for cell in cells]


def _add_error(trial: Trial, error: str, *, ours: bool) -> None:
    """Put a cell of the `error` column on the trial's output, or else on the scores of the metrics that it names."""
    answered = bool(trial.output.text or trial.output.finish_reason) and not error.startswith(WENT_ON_WITHOUT)
    if trial.output.crashed or not answered or not ours:
        trial.output.error = error
        if all(score == Score(None) for score in trial.scores.values()):
            trial.scores = {}
    elif trial.scores:
        problems = _metric_errors(error, list(trial.scores))
        trial.scores = {name: score._replace(error=problems.get(name, "")) for name, score in trial.scores.items()}


def _metric_errors(cell: str, metrics: Sequence[str]) -> dict[str, str]:
    """The reverse of `Trial.error`. Text that names no metric goes to the first, so that it is still shown."""
    starts = "|".join(map(re.escape, metrics))
    unnamed, *parts = re.split(f"(?:^|; )({starts}): ", cell)
    problems = dict(zip(parts[::2], parts[1::2], strict=True))
    return {metrics[0]: cell} if unnamed else problems


class _Repeats(NamedTuple):
    """Each row's repeat, and the roles that change now that some rows are known to be one case."""

    numbers: list[int]
    roles: dict[str, Role]


def read_repeats(table: Table) -> list[int]:
    """Each row's `repeat`. Those that are not numbers, such as `a` and `b`, are numbered as they appear."""
    return _numbered(table.get("repeat"))


def _find_repeats(table: Table, roles: Mapping[str, Role]) -> _Repeats | None:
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
        return _Repeats(numbers, changed)
    return None


def with_repeat_column(sheet: Table, answers: Collection[str], in_use: Collection[str]) -> tuple[Table, list[str]]:
    """A sheet of answers with a column such as `trial` made into `repeat`, and the columns that describe a trial.

    Those are no part of a case. They differ between its trials, or count them and are `in_use` by a metric.
    """
    roles, _ = find_roles(sheet, Record(), answers)
    repeats = _find_repeats(sheet, roles)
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
