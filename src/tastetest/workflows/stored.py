"""Plans that score answers which already exist, with no call to the model that gave them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..analysis.pairing import question_column
from ..core.call import split_reasoning
from ..core.errors import UsageError, listed, log, shorten
from ..core.notation import date_cell, round_as_shown
from ..core.run import Prompt, Record, Role, Run, Variant
from ..core.secrets import MASKED, is_locked, is_stored_as, mask, masked_anew, notice_dataset, without_ciphertext
from ..core.table import NumberCells, Table, column_key
from ..core.trial import CRASHED, Output, Trial, Usage
from ..protocols.conversation import NO_REPLY
from ..running.binding import BoundMetric, bind_metrics, check_needs
from ..running.dataset import LOG_ANSWER, chosen_part, column_for, is_log, load_table, mask_if_logged, read_as_log, tidy
from ..running.output import values_by_name, without_reasoning
from ..running.plan import (
    Plan,
    cluster_column,
    input_columns,
    load_dataset,
    metrics_of,
    prompt_columns,
    task_parameters,
    usual_settings,
    with_classes,
)
from ..running.spec import EvalSpec, Options
from ..running.variants import convert, placeholders
from ..scoring.metric import REQUIRED, Metric
from ..store.calls import StoredCalls
from ..store.cells import labels_of_old_answers, read_repeats, with_repeat_column
from ..store.columns import ANSWER_COLUMNS, RESERVED, is_experiment
from ..store.files import path_from
from ..store.labels import LABEL, NOTE, Change, Labels, labels_path
from ..store.record import read_record
from ..store.runs import from_table, load
from ..store.trial_names import answer_hash
from .log_files import find_logged_secrets, name_logs
from .log_sheets import check_answers, logs_failures, mask_errors, refuse_sdk_objects, refuse_traces

_Columns = Mapping[str, Sequence[str]]


@dataclass
class DatasetChanges:
    """How today's dataset differs from the cases of a stored run. A case is named by its id, or else by its input."""

    old_cases: int = 0
    rows: list[int] = field(default_factory=list)
    """For each stored answer that still has its case: that case's row in today's dataset."""
    old_rows: list[int] = field(default_factory=list)
    """And its own row in the stored run."""
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    corrected: list[str] = field(default_factory=list)
    """The cases with other white space in their input, or another value in a column such as the expected answer."""
    renamed: list[str] = field(default_factory=list)
    """The new ids of cases whose input is the same."""
    reworded: list[str] = field(default_factory=list)
    """The ids with another input, so that their old answers no longer count."""

    def named(self) -> dict[str, list[str]]:
        return {how: getattr(self, how) for how in ("added", "removed", "corrected", "renamed", "reworded")}

    def sentences(self) -> list[str]:
        return [f"Cases {how} ({len(names):,}): {listed(names)}" for how, names in self.named().items() if names]


class _Regraded(NamedTuple):
    """Of an experiment whose cases were replaced by today's."""

    record: Record
    old_cases: Table


def plan_scoring(spec: EvalSpec, options: Options, answer_columns: Sequence[str]) -> Plan:
    """Score `options.dataset`: an experiment CSV, or any sheet with columns of answers."""
    metrics = metrics_of(spec)
    table = load_dataset(spec, options, metrics, also=[*answer_columns, *ANSWER_COLUMNS, "repeat"])
    if is_experiment(table):
        return _plan_scoring(spec, options, answer_columns, table)
    refuse_traces(table)
    was_masked, is_a_log = mask_if_logged(table), is_log(table)
    if not was_masked:
        mask_errors(table)
    as_logged = replace(table, columns=dict(table.columns))
    if is_a_log:
        read_as_log(table, answer_columns, input_columns(spec, table), _argument_names(metrics))
    if not answer_columns:
        refuse_sdk_objects(table, has_turns=was_masked)
    finish_reasons, is_logged = {}, was_masked or logs_failures(table)
    if is_logged:
        answers = None if answer_columns else table.find(*ANSWER_COLUMNS)
        finish_reasons = check_answers(as_logged, table.columns[answers] if answers else None)
    plan = _plan_scoring(spec, options, answer_columns, table)
    for run in plan.stored.values():
        if was_masked:
            experiments = options.folder(spec.project) / "experiments"
            run.record.logs = name_logs([Path(table.source)], options.encoding, experiments)
        if not is_logged:
            continue
        for trial, error, number in zip(run.trials, run.cases.get("error"), run.cases.row_numbers, strict=True):
            reason = finish_reasons.get(number, "stop")
            if not trial.output.text.strip() and (is_a_log or reason == CRASHED):  # as in `import`
                trial.output = replace(trial.output, text="", error=error or NO_REPLY, finish_reason=CRASHED)
            elif reason != CRASHED:
                trial.output.finish_reason = reason
    return plan


def todays_cases(spec: EvalSpec, options: Options) -> Table:
    """The dataset that `options` names, as a run would read it."""
    cases = load_dataset(spec, options, metrics_of(spec))
    ids = cases.ids()
    if ids:
        cases.check_unique("id", ids)
    tidy(cases, spec.by)
    return cases


def plan_regrading(
    spec: EvalSpec, options: Options, today: Table, baseline: Record | None = None
) -> tuple[Plan | None, DatasetChanges]:
    """Score the experiment `options.dataset` by the cases in `today`. There is no plan if none of its own is left."""
    path = Path(options.dataset)
    table = load_dataset(replace(spec, columns={}, by=None), options, metrics_of(spec), also=["response", "repeat"])
    if not is_experiment(table):
        raise UsageError(f"--dataset needs a run that evals.py made, and {path} is not one. Correct its cells instead.")
    stored_record = read_record(path)
    old = from_table(path.stem, table, stored_record, scores=False)
    changes = _match_cases(spec, old, today)
    if not changes.rows:
        return None, changes

    results = _without(table, list(old.cases.columns)).take(changes.old_rows)
    taken = set(map(column_key, results.columns)) | labels_of_old_answers(today)
    cases, roles = {}, {}
    for name, cells in today.take(changes.rows).columns.items():
        if column_key(name) in taken:
            name = f"dataset_{name}"
        cases[name] = cells
        roles[name] = Role.ID if column_key(name) == "id" else Role.CASE
    record = stored_record or old.record
    for name, role in record.columns.items():
        if role not in (Role.ID, Role.CASE):
            roles[name] = role
    record = replace(record, columns=roles, numbers={}, dataset_folder=str(today.folder.resolve()))
    table = replace(results, columns={**cases, **results.columns}, nested=today.nested)
    return _plan_scoring(spec, options, (), table, _Regraded(record, old.cases), baseline), changes


def _match_cases(spec: EvalSpec, old: Run, today: Table) -> DatasetChanges:
    """Find each stored answer's case in `today`."""
    shared = {}  # today's name for a column, to the run's
    for name in today.columns:
        column = old.cases.find(f"dataset_{name}", name)
        if column:
            shared[name] = column
    inputs = _inputs_among(list(shared), spec, old, today)
    known_by = ["id"] if "id" in shared else inputs
    if not known_by:
        raise UsageError(f"{old.cases.source} and {today.source} share no id and no input. Give both an `id` column.")

    notice_dataset(today.columns.values())
    # Both as a run's CSV would hold them today, since the secrets that are known may have changed.
    before = {name: list(map(masked_anew, old.cases.columns[column])) for name, column in shared.items()}
    now = {name: list(map(mask, today.columns[name])) for name in shared}
    for name in shared:
        if is_locked("".join(before[name])):
            before[name], now[name] = (list(map(without_ciphertext, cells[name])) for cells in (before, now))
    old_keys = _keys(before, known_by, [trial.repeat for trial in old.trials])
    first_row: dict[object, int] = {}  # a case has a row for each repeat
    for old_row, key in enumerate(old_keys):
        first_row.setdefault(key, old_row)
    row_of = _pair_rows(before, now, list(first_row.values()), inputs)

    changes = _changes(before, now, list(first_row.values()), row_of, known_by[0])
    for old_row, key in enumerate(old_keys):
        if first_row[key] in row_of:
            changes.old_rows.append(old_row)
            changes.rows.append(row_of[first_row[key]])
    return changes


def _inputs_among(names: Sequence[str], spec: EvalSpec, old: Run, today: Table) -> list[str]:
    """Those of today's columns that the task or its prompt takes, or else the question."""
    settings = [*usual_settings(spec), *old.record.variant]
    asked = [column_for(today, name) for name in task_parameters(spec) if name not in settings]
    asked += prompt_columns(spec, today, placeholders([old.record.prompt_text])).values()
    inputs = [name for name in names if name in asked and name != "id"]
    question = question_column(old)
    if not inputs and question and question in names:
        return [question]
    return inputs


def _changes(
    before: _Columns, now: _Columns, old_rows: Sequence[int], row_of: Mapping[int, int], name_column: str
) -> DatasetChanges:
    """What became of each case in `old_rows`, given today's row for those that have one."""
    changes = DatasetChanges(len(old_rows))
    unpaired = dict(enumerate(now[name_column]))
    lost = []
    for old_row in old_rows:
        if old_row not in row_of:
            lost.append(before[name_column][old_row])
            continue
        row = row_of[old_row]
        differing = {name for name in now if not is_stored_as(now[name][row], before[name][old_row])}
        name = shorten(unpaired.pop(row))
        if "id" in differing:
            changes.renamed.append(name)
        if differing - {"id"}:
            changes.corrected.append(name)
    reworded = set()
    if "id" in now:
        reworded = set(lost).intersection(unpaired.values())
    for name in lost:
        if name in reworded:
            changes.reworded.append(shorten(name))
        else:
            changes.removed.append(shorten(name))
    changes.added = [shorten(name) for name in unpaired.values() if name not in reworded]
    return changes


def _pair_rows(before: _Columns, now: _Columns, old_rows: Sequence[int], inputs: list[str]) -> dict[int, int]:
    """Today's row for each of `old_rows` whose input is still there, white space aside. The closest pair first."""

    def without_spaces(cell: str) -> str:
        return "".join(cell.split())

    rules: list[tuple[list[str], Callable[[str], str]]] = []
    if "id" in now:
        rules += [(["id", *inputs], str), (["id", *inputs], without_spaces)]
    if inputs:
        rules += [(inputs, str), (inputs, without_spaces)]
    row_of: dict[int, int] = {}
    for names, form in rules:
        taken = set(row_of.values())
        free: defaultdict[tuple[str, ...], deque[int]] = defaultdict(deque)
        for row, cells in enumerate(_rows_of(now, names)):
            if row not in taken:
                free[tuple(map(form, cells))].append(row)
        for old_row in old_rows:
            rows = free.get(tuple(form(before[name][old_row]) for name in names))
            if rows and old_row not in row_of:
                row_of[old_row] = rows.popleft()
    return row_of


def _rows_of(columns: _Columns, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(columns[name] for name in names), strict=True)


def _keys(columns: _Columns, names: Sequence[str], repeats: Sequence[int]) -> list[tuple[tuple[str, ...], int]]:
    """Each row's cells in the columns `names`, with a count that tells identical cases apart."""
    seen: Counter[object] = Counter()
    keys = []
    for cells, repeat in zip(_rows_of(columns, names), repeats, strict=True):
        seen[cells, repeat] += 1
        keys.append((cells, seen[cells, repeat]))
    return keys


@dataclass
class _Answers:
    """The stored answers as runs, with what a metric may read beside them."""

    runs: list[Run]
    variants: list[Variant]
    readable: Table
    settings: list[str]
    in_prompt: Mapping[str, str] = field(default_factory=dict)
    calls: StoredCalls | None = None


def _plan_scoring(
    spec: EvalSpec,
    options: Options,
    answer_columns: Sequence[str],
    table: Table,
    regraded: _Regraded | None = None,
    baseline: Record | None = None,
) -> Plan:
    """Plan the scoring of `table`."""
    metrics = metrics_of(spec)
    table, of_trial = with_repeat_column(table, answer_columns, _argument_names(metrics))
    ids = table.ids()
    if ids:
        table.check_unique("id", list(zip(ids, table.get("repeat"), strict=True)))
    columns = _answer_columns(table, answer_columns)
    # Today's cases are tidy already, and what a task returned must reach a judge as it first did.
    by = tidy(table, spec.by, keep=list(table.columns) if regraded else columns)
    if by in of_trial:
        by = None
    inputs = input_columns(spec, table) or list(_without(table, [*columns, *RESERVED]).columns)
    labelled = _labelled_run(table, options)
    metrics = with_classes(metrics, table, spec, _recorded_classes(Path(table.source)))
    table = _chosen_rows(table, options, by, inputs, of_trial)

    if columns == ["response"] and is_experiment(table):
        answers = _experiments_answers(spec, options, table, metrics, regraded)
    else:
        answers = _sheets_answers(spec, table, columns, of_trial)
    cases = answers.runs[0].cases
    _notice_datasets_secrets(spec, cases)
    if labelled:
        answers.readable = _with_labels(answers.readable, labelled)
    bound = _bind(metrics, answers, spec)
    _check_calls_are_stored(bound, answers.runs[0], answers.calls, table.source)
    if by not in cases.columns:
        by = None
    return Plan(
        spec.name,
        options,
        spec.project,
        cases,
        by,
        bound,
        answers.variants,
        stored={run.name: run for run in answers.runs},
        stored_calls=answers.calls,
        cluster=cluster_column(spec, cases),
        baseline=baseline,
    )


def _chosen_rows(
    table: Table, options: Options, by: str | None, inputs: Sequence[str], of_trial: Sequence[str]
) -> Table:
    """The rows that `--limit` or `--sample` keeps. The columns `of_trial` differ between repeats, so name no case."""
    if not of_trial:
        return chosen_part(table, options, by, inputs, read_repeats(table))
    inputs = [name for name in inputs if name not in of_trial]
    chosen = chosen_part(_without(table, of_trial), options, by, inputs, read_repeats(table))
    return table.take(_rows_in(table, chosen))


def _experiments_answers(
    spec: EvalSpec, options: Options, table: Table, metrics: Sequence[Metric], regraded: _Regraded | None
) -> _Answers:
    """The run that one of our CSVs holds, with its variant and its calls."""
    path = Path(table.source)
    stored_record: Record | None
    if regraded:
        stored_record = regraded.record
    else:
        stored_record = _renamed_record(path, table, {**spec.columns, **options.columns})
    run = from_table(path.stem, table, stored_record, [metric.name for metric in metrics], scores=False)
    run.path, record = path, run.record
    prompt, settings = None, [*usual_settings(spec), *record.variant]
    if record.prompt is not None:
        prompt = Prompt(record.prompt, record.prompt_text or "")
        settings.append("prompt")
    variant = replace(Variant.of(record.model, prompt, _settings(spec, record)), name=run.name)
    in_prompt = prompt_columns(spec, run.cases, placeholders([record.prompt_text]))
    table.folder = run.cases.folder = _dataset_folder(spec, record)

    as_saved = run
    if regraded:  # the calls of a case with no id are found by its cells
        as_saved = replace(run, cases=regraded.old_cases.take(_rows_in(regraded.old_cases, table)))
    calls = StoredCalls(as_saved)
    for row, trial in enumerate(run.trials):
        trial.output.shape = calls.shape(row)
    if not all(metric.needs_judge for metric in metrics):
        find_logged_secrets(path, record)
    folder = options.folder(spec.project) / "experiments"  # `--out` may put the new run elsewhere
    record.logs = {path_from(folder, path.parent / name): encoding for name, encoding in record.logs.items()}
    return _Answers([run], [variant], _readable_columns(table, run), settings, in_prompt, calls)


def _sheets_answers(spec: EvalSpec, table: Table, columns: Sequence[str], of_trial: Sequence[str]) -> _Answers:
    """A run for each of these columns of a sheet from elsewhere."""
    answers = _Answers([], [], _without(table, [*columns, "repeat"]), usual_settings(spec))
    repeats = read_repeats(table)
    for column in columns:
        run = _answers_as_run(column, answers.readable, table.columns[column], repeats, column)
        _move_to_trials(run, of_trial)
        answers.runs.append(run)
        answers.variants.append(Variant.of(model=column))
    return answers


def _bind(metrics: Sequence[Metric], answers: _Answers, spec: EvalSpec) -> list[BoundMetric]:
    """Find each metric's arguments, and take the reasoning out of the answers."""
    runs, cases = answers.runs, answers.runs[0].cases
    _tell_of_log_answer(answers.readable, metrics, runs[0])
    without_calls = runs
    if answers.calls and any(map(answers.calls.behind_answer, range(len(cases)))):
        without_calls = []
    in_prompt = answers.in_prompt.values()
    bound = bind_metrics(metrics, answers.readable, spec.task, answers.settings, in_prompt, without_calls)
    for run in runs:
        for trial in run.trials:
            trial.output = without_reasoning(trial.output)
    if any(each.needs for each in bound):
        check_needs(bound, cases, _returned_values(runs))
    return bound


def labels_to_carry(stored: Run, options: Options) -> dict[int, Change]:
    """By row, what the labels file says of the answers that are being scored again. A sheet may hold others too."""
    labelled = _labelled_run(stored.cases, options)
    if labelled is None:
        return {}
    changes = Labels(labelled).changes()

    def seen(trial: Trial) -> str:
        return answer_hash(split_reasoning(trial.output.text)[0])

    carried = {}
    for new, old in enumerate(_rows_in(labelled.cases, stored.cases)):
        if old in changes and seen(labelled.trials[old]) == seen(stored.trials[new]):
            carried[new] = changes[old]
    return carried


def plan_pairwise(sheet: Table, metrics: Sequence[Metric], options: Options, name: str, project: Path) -> Plan:
    """Judge a sheet that holds a base's and a candidate's answer on each row."""
    cases = _without(sheet, ["repeat"])
    for column in ("base_response", "candidate_response"):
        cases.columns[column] = [split_reasoning(text)[0] for text in cases.columns[column]]
    run = _answers_as_run(name, cases, [""] * len(cases), read_repeats(sheet), model="")
    bound = bind_metrics(metrics, cases)
    check_needs(bound, cases, {})
    return Plan("pairwise", options, project, cases, None, bound, [Variant(name)], stored={name: run})


def _answer_columns(table: Table, given: Sequence[str]) -> list[str]:
    """The columns that `--answers` names, or else the likeliest one."""
    names = given or [table.find(*ANSWER_COLUMNS) or "response"]
    fix = "Name the column that holds the answers with --answers COLUMN."
    columns = [table.require(name, fix) for name in names]
    if len(set(columns)) < len(columns):
        raise UsageError("An --answers column is given twice. Name each once.")
    return columns


def _returned_values(runs: Sequence[Run]) -> dict[str, Any]:
    """By name, every value that the task returned in some row."""
    values: dict[str, Any] = {}
    for run in runs:
        for trial in run.trials:
            values.update(values_by_name(trial.output, are_needed=True))
    return values


def _check_calls_are_stored(metrics: Sequence[BoundMetric], run: Run, calls: StoredCalls | None, source: str) -> None:
    """Refuse a metric that needs `tool_calls` or `transcript`, if no row has either calls or such a column."""

    def is_known(name: str) -> bool:
        for row, trial in enumerate(run.trials):
            if (calls and calls.of(row)) or name in (trial.output.extras or ()):
                return True
        return False

    def has_tool_calls(row: int) -> bool:
        replies = [call.reply for call in (calls and calls.of(row)) or () if call.reply]
        is_returned = "tool_calls" in (run.trials[row].output.extras or ())
        return is_returned or any(reply.tool_calls or reply.provider_tool_calls for reply in replies)

    for bound in metrics:
        for name, parameter in bound.from_calls.items():
            if parameter.default is REQUIRED and not is_known(name):
                raise UsageError(
                    f"{source} has no `{name}`. Add it as a column, or keep an experiment's .calls.jsonl beside it."
                )
            # Unlike a run of ours, a log may have left its tool calls out, and then none must not mean none were made.
            if name == "tool_calls" and run.record.logs and not any(map(has_tool_calls, range(len(run.trials)))):
                raise UsageError(
                    f"The log behind {source} shows no tool call, so {bound.metric.name} has nothing to check. "
                    "If it has them in a field of its own, import it with --column tool_calls=FIELD."
                )


def _tell_of_log_answer(cases: Table, metrics: Sequence[Metric], run: Run) -> None:
    """Say how to make a log's `answer` the reference, where a metric would take one and has none."""
    column = cases.find(LOG_ANSWER)
    takes_reference = "reference" in _argument_names(metrics)
    if not column or not takes_reference or column_for(cases, "reference"):
        return
    for cell, trial in zip(cases.columns[column], run.trials, strict=True):
        if cell.strip() and cell.split() != trial.output.text.split():
            header = column if run.path else "answer"
            log.warning(
                "The log's `answer` is not used as the reference, since it may be the app's own. "
                f"If it is the expected answer, pass --column reference={header}."
            )
            return


def _argument_names(metrics: Sequence[Metric]) -> list[str]:
    return [parameter.name for metric in metrics for parameter in metric.parameters]


def _notice_datasets_secrets(spec: EvalSpec, cases: Table) -> None:
    """Learn from the eval's dataset the secrets that are masked in stored cases, such as an address's signature."""
    if any(MASKED in "".join(cells) for cells in cases.columns.values()):
        source = spec.dataset
        if isinstance(source, str | Path):
            source = spec.home / source
        with suppress(UsageError):
            notice_dataset(load_table(source, ()).columns.values())


def _labelled_run(table: Table, options: Options) -> Run | None:
    """The whole file that `table` came from, as the run that its labels were given to. None if it has no labels."""
    path = Path(table.source)
    if path.is_file() and labels_path(path).is_file():
        return load(path, encoding=options.encoding)
    return None


def _rows_in(whole: Table, table: Table) -> list[int]:
    """For each row of `table`, which may be a part of the file with its columns renamed, the row of `whole`."""
    rows = {number: row for row, number in enumerate(whole.row_numbers)}
    return [rows[number] for number in table.row_numbers]


def _with_labels(table: Table, labelled: Run) -> Table:
    rows, columns = _rows_in(labelled.cases, table), dict(table.columns)
    for name in (LABEL, NOTE):
        cells = labelled.texts(name)
        columns[table.find(name) or name] = [cells[row] for row in rows]
    return replace(table, columns=columns)


def _recorded_classes(path: Path) -> list[str]:
    record = read_record(path)
    classes: list[str] = []
    if record:
        for metric in record.metrics.values():
            classes += metric.classes
    return classes


def _settings(spec: EvalSpec, record: Record) -> dict[str, Any]:
    """The run's settings, in the form in which its task got them."""
    parameters = task_parameters(spec)
    settings = dict(record.variant)
    for name, value in record.variant.items():
        if name in parameters and value and isinstance(value, str):
            settings[name] = convert(value, parameters[name])
    return settings


def _dataset_folder(spec: EvalSpec, record: Record) -> Path:
    """Where the paths in an experiment's cases start."""
    if record.dataset_folder:
        return spec.project / record.dataset_folder
    if isinstance(spec.dataset, str | Path):
        return (spec.home / spec.dataset).parent
    return spec.home


def _readable_columns(table: Table, run: Run) -> Table:
    """The columns that a metric may read: all but what the task returned, which it gets from the output."""
    returned = {"reasoning"}
    for shape in {trial.output.shape for trial in run.trials}:
        if shape:
            returned.update(shape.texts, shape.values)
    returned_columns = [name for name in run.columns_of(Role.EXTRA) if name.removeprefix("task_") in returned]
    readable = _without(table, returned_columns)
    for name in run.cases.columns:
        if name.startswith("dataset_") and name.removeprefix("dataset_") in RESERVED:
            readable.columns[name.removeprefix("dataset_")] = readable.columns[name]
    for column, cells in _typed_cells(run).items():
        readable.columns[column] = run.cases.columns[column] = cells
    return readable


def _typed_cells(run: Run) -> dict[str, Sequence[str]]:
    """The columns that had numbers or dates which their text does not settle, with those put back."""
    typed: dict[str, Sequence[str]] = {}
    for name, numbers in run.record.numbers.items():
        column = run.cases.find(name)
        if column:
            cells = run.cases.columns[column]
            known = {row: round_as_shown(numbers[cell], cell) for row, cell in enumerate(cells) if cell in numbers}
            typed[column] = NumberCells(cells, known)
    for name, dates in run.record.dates.items():
        column = run.cases.find(name)
        if column:
            shown = {text: date_cell(text, date) for text, date in dates.items()}
            typed[column] = [shown.get(cell, cell) for cell in run.cases.columns[column]]
    return typed


def _answers_as_run(name: str, cases: Table, texts: Sequence[str], repeats: Sequence[int], model: str) -> Run:
    """A column of answers as a run."""
    usage = Usage(model)
    trials = []
    for repeat, text in zip(repeats, texts, strict=True):
        trials.append(Trial(repeat, Output(text, finish_reason="stop"), usage))
    return Run(name, cases, trials, Record())


def _move_to_trials(run: Run, columns: Sequence[str]) -> None:
    """Make these columns of the cases into values beside each answer. A row's own `id` becomes `row_id`."""
    if not columns:
        return
    moved = {}
    for name in columns:
        cells = run.cases.columns[name]
        if column_key(name) == "id":
            name = "row_id"
        moved[name] = cells
    for row, trial in enumerate(run.trials):
        trial.output = replace(trial.output, extras={name: cells[row] for name, cells in moved.items()})
    run.cases = _without(run.cases, columns)


def _renamed_record(path: Path, table: Table, mapping: Mapping[str, str]) -> Record | None:
    """The experiment's record, with the roles of columns that `--column` has just renamed."""
    record = read_record(path)
    if record:
        roles = {column_key(column): role for column, role in record.columns.items()}
        for name, header in mapping.items():
            if column_key(header) in roles and not table.find(header):
                record.columns[name] = roles[column_key(header)]
    return record


def _without(table: Table, names: Sequence[str]) -> Table:
    return replace(table, columns={name: cells for name, cells in table.columns.items() if name not in names})
