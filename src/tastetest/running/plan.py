"""The plan of a run: everything that can be worked out, or refused, before the first call."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from ..client.routing import default_model
from ..core.env import load_env
from ..core.errors import UsageError, log, unknown
from ..core.hashing import digest
from ..core.run import Prompt, Record, Run, Variant
from ..core.scale import Scale
from ..core.secrets import notice_dataset
from ..core.table import Table
from ..gateway.call_store import CASE_KEY_CHARS, trial_key
from ..scoring.classification import Classification
from ..scoring.judge import Judge
from ..scoring.metric import Metric, Parameter, parameters_of
from ..scoring.sandbox import check_can_run
from ..scoring.text import check_can_split
from ..store.calls import StoredCalls
from ..store.columns import ALL_CLASSES, RESERVED
from ..store.files import short_path
from ..store.journal import Entry
from ..store.tuning import tuned_on
from .binding import (
    BoundMetric,
    BoundTask,
    as_metric,
    bind_metrics,
    bind_task,
    check_needs,
    refuse_to_grade_stored_calls,
    returns_only_an_answer,
)
from .dataset import ALIASES, chosen_part, column_for, holds_paths, load_table, rename_columns, take_all_classes, tidy
from .spec import EvalSpec, Options
from .variants import columns_to_fill, placeholders, prompts_of, read_settings, refuse_to_show_the_answer

MAX_TRIALS = 5_000_000
MAX_VARIANTS = 200


@dataclass
class Plan:
    """The cases, variants, task and metrics of one command, all checked against each other."""

    name: str
    options: Options
    project: Path
    cases: Table
    by: str | None
    metrics: list[BoundMetric]
    variants: list[Variant]
    task: BoundTask | None = None
    stored: Mapping[str, Run] = field(default_factory=dict)
    """In place of a task: by variant, a run whose answers are scored again, with a trial for each case."""
    stored_calls: StoredCalls | None = None
    cluster: str | None = None
    baseline: Record | None = None
    """For `check`: the baseline's record. Its models are the defaults, whichever keys this machine has."""
    replies: Mapping[str, Entry] = field(default_factory=dict)
    """For `check`: the replies to replay, by key."""
    on_entry: Callable[[Entry], None] | None = None
    """For `check`: called with each entry that the journal writes under a key."""
    trial_keys: Sequence[str] = ()
    """For stored answers that share their judge's replies with another plan: each row's key in that plan."""

    def __post_init__(self) -> None:
        if self.size > MAX_TRIALS:
            raise UsageError(
                f"This run has {self.size:,} trials, over the limit of {MAX_TRIALS:,}. Lower --repeats, or use --limit."
            )
        for bound in self.metrics:
            if bound.metric.scale.labels:
                bound.metric.scale.label_values(bound.metric.name)  # raises unless it is known which labels pass
        judges = [bound.metric for bound in self.metrics if isinstance(bound.metric, Judge)]
        self.tuned_on = {each.name: tuned_on(self.project, each.name, each.rubric) for each in judges}
        self.judge_model = self.options.judge_model
        if not self.judge_model and any(bound.metric.needs_judge for bound in self.metrics):
            self.judge_model = self.baseline_judge or default_model("--judge-model")

    @cached_property
    def baseline_judge(self) -> str | None:
        """The baseline's judge. If it had several, that of a metric which does not name its own."""
        recorded = self.baseline.metrics if self.baseline else {}
        following = {bound.metric.name for bound in self.metrics if bound.metric.needs_judge}
        for column in sorted(recorded, key=lambda column: column.partition(".")[0] not in following):
            judge = recorded[column].judge_model
            if judge and " + " not in judge:
                return judge
        return None

    @cached_property
    def baseline_model(self) -> str | None:
        """The one model that gave the baseline's answers."""
        return _only_model(self.baseline)

    @property
    def size(self) -> int:
        """How many trials there are."""
        return len(self.cases) * self.options.repeats * len(self.variants)

    @property
    def folder(self) -> Path:
        """The parent of `experiments/` and `logs/`."""
        return self.options.folder(self.project)

    @property
    def task_columns(self) -> list[str]:
        """The columns that the task takes, or that fill its prompt."""
        names = [*self.task.from_case, *self.task.in_prompt] if self.task else []
        return list(filter(None, (column_for(self.cases, name) for name in names)))

    @cached_property
    def path_columns(self) -> list[str]:
        """The columns that the task or a metric takes as a `Path`, alone or in a list."""
        columns = set()
        for bound in filter(None, (self.task, *self.metrics)):
            for name, values in bound.from_case.items():
                if holds_paths(values):
                    columns.add(column_for(self.cases, name, self.task_columns))
        return sorted(filter(None, columns))

    @cached_property
    def case_keys(self) -> list[str]:
        """A key for each case that is the same in a later run. Identical cases are told apart by a count."""
        columns = [self.cases.columns[name] for name in self._key_columns()]
        rows: Iterable[tuple[str, ...]] = zip(*columns, strict=True) if columns else [()] * len(self.cases)
        seen: Counter[tuple[str, ...]] = Counter()
        keys = []
        for cells in rows:
            seen[cells] += 1
            keys.append(digest(cells, seen[cells])[:CASE_KEY_CHARS])
        return keys

    def _key_columns(self) -> list[str]:
        """The columns that identify a case: its id, or else the task's inputs, or else all."""
        id_column = self.cases.find("id")
        if id_column:
            return [id_column]
        inputs = []
        if self.task:
            for name in self.task.from_case:
                column = self.cases.find(name, *ALIASES.get(name, ()))
                if column:
                    inputs.append(column)
        return inputs or list(self.cases.columns)

    def trial_key(self, case: int, variant: Variant, repeat: int) -> str:
        """The key under which the journal keeps a trial's calls."""
        if self.trial_keys:
            return self.trial_keys[case]
        return trial_key(self.case_keys[case], variant.name, repeat)

    @cached_property
    def dataset_hash(self) -> str:
        """A hash of every cell, taken in parts so that a large dataset is never copied whole."""
        parts = []
        for name, cells in self.cases.columns.items():
            for start in range(0, len(self.cases), 1000):
                parts.append(digest(name, list(cells[start : start + 1000])))
        return digest(*parts)

    @property
    def command(self) -> str:
        """A hash by which a repeated command finds its unfinished run. Limits and pace are no part of it."""
        options = self.options
        variants = [(variant.model, variant.prompt and variant.prompt.name, variant.name) for variant in self.variants]
        extent: tuple[object, ...] = options.repeats, options.limit, options.until_decided, options.seed
        if options.sample:
            extent += (options.sample,)
        if options.race:
            extent += ("race",)
        if self.baseline:
            extent += ("check", options.fresh)
        return digest(self.name, os.path.realpath(self.cases.source), variants, options.name, extent)[:10]


def plan_run(spec: EvalSpec, options: Options, baseline: Record | None = None) -> Plan:
    """Plan the eval's task on its dataset, for every variant that the options ask for."""
    if spec.task is None:
        raise UsageError(f"The eval '{spec.name}' has no task. Give it one, or use `score FILE` on stored answers.")
    if not callable(spec.task):
        raise UsageError(f"The task of '{spec.name}' is a {type(spec.task).__name__}. Give a function.")
    metrics = metrics_of(spec)
    cases = load_dataset(spec, options, metrics)
    notice_dataset(cases.columns.values())
    ids = cases.ids()
    if ids:
        cases.check_unique("id", ids)
    by = tidy(cases, spec.by)
    metrics = with_classes(metrics, cases, spec)

    prompts = prompts_of(spec, options)
    if prompts and not spec.prompts and cases.find("prompt"):
        raise UsageError(f"--prompt would replace the column 'prompt' of {cases.source}. Rename that column.")
    placeholder_names = placeholders(prompt.text for prompt in prompts)
    settings = read_settings(options.settings, spec.task, metrics, cases, placeholder_names)
    setting_names = ["model", "prompt", *settings] if prompts else ["model", *settings]
    in_prompt = prompt_columns(spec, cases, placeholder_names)
    refuse_to_show_the_answer(in_prompt, cases, metrics)

    cases = chosen_part(cases, options, by, input_columns(spec, cases) or list(in_prompt.values()))
    task = bind_task(spec.task, cases, setting_names, in_prompt)
    bound = bind_metrics(metrics, cases, spec.task, setting_names, in_prompt.values())
    refuse_to_grade_stored_calls(bound)
    if returns_only_an_answer(spec.task):
        check_needs(bound, cases, {})
    variants = _variants(options, task, prompts, settings, baseline)
    cluster = cluster_column(spec, cases)
    return Plan(spec.name, options, spec.project, cases, by, bound, variants, task, cluster=cluster, baseline=baseline)


def usual_settings(spec: EvalSpec) -> list[str]:
    """The names that every variant of the eval fills."""
    return ["model", "prompt"] if spec.prompts else ["model"]


def input_columns(spec: EvalSpec, cases: Table) -> list[str]:
    """The columns that the task takes."""
    columns = cases.columns.keys() - set(usual_settings(spec))
    return [name for name in task_parameters(spec) if name in columns]


def task_parameters(spec: EvalSpec) -> dict[str, Parameter]:
    """The task's parameters by name. Empty if the eval has no task."""
    if not spec.task:
        return {}
    return {parameter.name: parameter for parameter in parameters_of(spec.task)}


def prompt_columns(spec: EvalSpec, cases: Table, named: Sequence[str]) -> dict[str, str]:
    """The column that fills each of the placeholders that are `named`."""
    return columns_to_fill(named, cases, task_parameters(spec))


def with_classes(metrics: Sequence[Metric], cases: Table, spec: EvalSpec, known: Iterable[str] = ()) -> list[Metric]:
    """The metrics, with `classification` given the labels of all the cases, and those `known` from an earlier run."""
    result: list[Metric] = []
    for metric in metrics:
        if not isinstance(metric, Classification):
            result.append(metric)
            continue
        column = cases.require(metric.column, f'If it has another name, pass --column "{metric.column}={{column}}".')
        if column in input_columns(spec, cases):
            raise UsageError(f"The task takes '{column}', which holds the right answers. Rename that argument.")
        for row, cell in enumerate(cases.columns[column]):
            if not cell.strip():
                raise cases.error(row, column, "the cell is empty. Fill in the true class, or delete the row.")
        if ALL_CLASSES not in task_parameters(spec):
            known = [*known, *take_all_classes(cases)]
        result.append(metric.knowing([*known, *cases.columns[column]]))
    return result


def cluster_column(spec: EvalSpec, cases: Table) -> str | None:
    """The eval's cluster column. Unlike `by` it must exist, since without it a verdict would claim too much."""
    if not spec.cluster:
        return None
    fix = f'It is the eval\'s cluster. If it has another name, pass --column "{spec.cluster}={{column}}".'
    return cases.require(spec.cluster, fix)


def load_dataset(spec: EvalSpec, options: Options, metrics: Sequence[Metric], also: Iterable[str] = ()) -> Table:
    """The dataset, with its columns under the names that the task and the metrics use."""
    load_env(spec.project)
    source = spec.dataset if options.dataset is None else options.dataset
    if options.dataset is None and isinstance(source, str | Path) and (spec.home / source).exists():
        source = short_path(spec.home / source)
    wanted = ["id", *filter(None, [spec.by, spec.cluster]), *task_parameters(spec)]
    for metric in metrics:
        wanted += [parameter.name for parameter in metric.parameters]
    wanted += also
    for name in list(wanted):
        wanted += ALIASES.get(name, ())
    mapping = {**spec.columns, **options.columns}
    table = load_table(source, [*wanted, *mapping.values()], options.encoding)
    table.folder = Path(source).parent if isinstance(source, str | Path) else spec.home
    rename_columns(table, wanted, mapping)
    check_can_run([spec.task, *spec.metrics])
    check_can_split([spec.task, *spec.metrics], map(table.get, wanted))
    if spec.by and not table.find(spec.by):
        log.info(f"{table.source} has no column '{spec.by}', so results are not broken down by it.")
    return table


def metrics_of(spec: EvalSpec) -> list[Metric]:
    """The eval's metrics in one form, each with what the eval says of its scale."""
    metrics = [as_metric(thing) for thing in spec.metrics]
    names = [metric.name for metric in metrics]
    if not metrics:
        raise UsageError(f"The eval '{spec.name}' has no metric. Add one to metrics=[...].")
    for name in names:
        if names.count(name) > 1 or name in RESERVED:
            raise UsageError(f"The name '{name}' is already a column of the results. Rename that metric.")
    configured = {*spec.passing, *spec.better}
    for name in configured:
        if name not in names and not any(name.startswith(f"{metric}.") for metric in names):
            raise unknown("metric", name, names)

    def scale(of: Scale, column: str) -> Scale:
        return of.told(spec.passing.get(column), spec.better.get(column))

    for index, metric in enumerate(metrics):
        own = scale(metric.scale, metric.name)
        keys = [name for name in configured if name.startswith(f"{metric.name}.") and name not in names]
        metrics[index] = replace(metric, scale=own, key_scales={column: scale(own, column) for column in keys})
    return metrics


def _only_model(record: Record | None) -> str | None:
    model = record.model if record else None
    return model if model and " + " not in model else None


def _variants(
    options: Options,
    task: BoundTask,
    prompts: Sequence[Prompt],
    settings: Mapping[str, Sequence[Any]],
    baseline: Record | None,
) -> list[Variant]:
    """Every combination of the models, prompts and settings."""
    if len(set(options.models)) < len(options.models) or len({prompt.name for prompt in prompts}) < len(prompts):
        raise UsageError("A model or prompt is given twice. To run it twice, use --repeats 2.")
    models: Sequence[str | None] = options.models
    if not models and "model" in task.from_variant:
        defaults = {parameter.name: parameter.default for parameter in parameters_of(task.function)}
        if isinstance(defaults["model"], str):
            models = [defaults["model"]]
        else:
            models = [_only_model(baseline) or default_model()]
    axes: list[Sequence[Any]] = [models or [None], prompts or [None], *settings.values()]
    count = math.prod(map(len, axes))
    if count > MAX_VARIANTS:
        raise UsageError(f"This run has {count:,} variants, over the limit of {MAX_VARIANTS}. Give fewer values.")
    variants = []
    for model, prompt, *values in product(*axes):
        variants.append(Variant.of(model, prompt, dict(zip(settings, values, strict=True))))
    return variants
