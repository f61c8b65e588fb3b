"""Plans that score answers which already exist, with no call to the model that gave them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import UsageError
from ..running.dataset import tidy
from ..running.eval import Eval
from ..running.options import Options
from ..running.plan import Plan, Variant, bind_metrics, load_dataset, metrics_of, new_plan
from ..running.trial import Answer
from ..scoring.metric import Metric
from ..store.record import ANSWER_COLUMNS, CALL_COLUMNS, DRAW, JUDGE_COST, JUDGE_MODEL, Record, read_record
from ..tables import Table


def plan_scoring(spec: Eval, options: Options, answer_columns: Sequence[str]) -> Plan:
    """Score `options.dataset`: an experiment CSV, or any sheet with columns of answers."""
    metrics = metrics_of(spec)
    table = load_dataset(spec, options, metrics, also=[*answer_columns, *ANSWER_COLUMNS, "repeat"])
    table = table.head(options.limit)
    if ids := table.ids():
        table.check_unique("id", list(zip(ids, table.get("repeat"), strict=True)))
    fix = "Name the column that holds the answers with --answers COLUMN."
    columns = [table.require(name, fix) for name in answer_columns or [table.find(*ANSWER_COLUMNS) or "response"]]
    if len(set(columns)) < len(columns):
        raise UsageError("An --answers column is given twice. Name each once.")
    by = tidy(table, spec.by, keep=columns)

    is_experiment = columns == ["response"] and all(map(table.find, ("repeat", "error", "finish_reason")))
    if is_experiment:
        record = read_record(Path(table.source)) or Record()
        answers, cases = _split_experiment(table, [metric.name for metric in metrics])
        variants = [Variant(record.model, record.prompt, record.prompt_text, answers, f"{Path(table.source).stem}")]
    else:
        repeats = [{"repeat": cell} if cell else None for cell in table.get("repeat")]
        variants = [
            Variant(
                column,
                stored=[
                    Answer(text, finish_reason="stop", extras=extras)
                    for text, extras in zip(cells, repeats, strict=True)
                ],
                label=column,
            )
            for column, cells in ((column, table.columns[column]) for column in columns)
        ]
        cases = _without(table, [*columns, "repeat"])
    # A metric may read any column of the file, such as the contexts that the task retrieved.
    unanswered = any(answer.error for answer in variants[0].stored or ())
    graders = bind_metrics(spec, table if is_experiment else cases, metrics, contexts_from_task=unanswered)
    return new_plan(spec, options, cases, by if by in cases.columns else None, graders, variants)


def plan_pairwise(sheet: Table, metrics: Sequence[Metric], options: Options, label: str) -> Plan:
    """Judge a sheet that holds a base's and a candidate's answer on each row."""
    spec = Eval("pairwise", metrics=metrics)
    answers = [Answer(finish_reason="stop", extras={"repeat": cell}) for cell in sheet.columns["repeat"]]
    cases = _without(sheet, ["repeat"])
    graders = bind_metrics(spec, cases, metrics, contexts_from_task=False)
    return new_plan(spec, options, cases, None, graders, [Variant(stored=answers, label=label)])


def _without(table: Table, names: Sequence[str]) -> Table:
    return replace(table, columns={name: cells for name, cells in table.columns.items() if name not in names})


def _split_experiment(table: Table, metrics: Sequence[str]) -> tuple[list[Answer], Table]:
    """An experiment's answers, with what they cost and any columns added by hand, and its cases."""
    names = list(table.columns)
    after_cases = names[names.index("repeat") :]
    graded = {name.removesuffix("_reason") for name in after_cases if name.endswith("_reason")}.union(metrics)
    dropped = {
        *graded,
        *(f"{name}_reason" for name in graded),
        *CALL_COLUMNS,
        "model",
        "response",
        JUDGE_MODEL,
        JUDGE_COST,
    }
    kept = {name: table.columns[name] for name in (*after_cases, DRAW) if name in table.columns and name not in dropped}
    figures = [
        table.numbers(column, measured=name in ("latency_s", "cost_usd"))
        if (column := table.find(name))
        else [None] * len(table)
        for name in CALL_COLUMNS[2:]
    ]
    rows = zip(*map(table.get, ("response", "error", "finish_reason", "model")), *figures, strict=True)
    answers = []
    for row, (text, error, finish_reason, model, *usage) in enumerate(rows):
        # A metric's error is forgotten here. The task's stays: there is still no answer.
        failure = "" if text or finish_reason else error
        latency, read, written, cost = usage
        extras = {name: cells[row] for name, cells in kept.items()}
        answers.append(Answer(text, failure, finish_reason, latency, read, written, cost, model, extras))
    return answers, _without(table, [*after_cases, *dropped])
