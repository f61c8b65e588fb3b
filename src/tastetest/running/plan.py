"""Everything about a run that can be settled, and refused, before the first call."""

import math
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from ..client.routing import default_model
from ..core.errors import UsageError, log, unknown
from ..core.hashing import digest
from ..core.run import Prompt, Run, Variant
from ..core.scale import Scale
from ..core.table import Table
from ..gateway.call_store import CASE_KEY_CHARS, TRIAL_KEY_CHARS
from ..gateway.providers import load_env
from ..scoring.classification import Classification
from ..scoring.metric import Metric, parameters_of
from ..scoring.text import check_can_split
from ..store.calls import StoredCalls
from ..store.columns import RESERVED
from ..store.files import short_path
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
from .dataset import ALIASES, chosen_part, load_table, rename_columns, tidy
from .spec import EvalSpec, Options
from .variants import columns_to_fill, placeholders, prompts_of, read_settings, refuse_to_show_the_answer

MAX_TRIALS = 5_000_000
MAX_VARIANTS = 200
_repeat_key = lru_cache(maxsize=1024)(digest)


@dataclass
class Plan:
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

    def __post_init__(self) -> None:
        if self.size > MAX_TRIALS:
            raise UsageError(
                f"This run has {self.size:,} trials, over the limit of {MAX_TRIALS:,}. Lower --repeats, or use --limit."
            )
        for metric in (bound.metric for bound in self.metrics):
            if metric.scale.labels:
                metric.scale.label_values(metric.name)  # asks which one passes, if it has to, before any call
        self.judge_model = self.options.judge_model
        if not self.judge_model and any(bound.metric.needs_judge for bound in self.metrics):
            self.judge_model = default_model("--judge-model")

    @property
    def size(self) -> int:
        """How many trials there are."""
        return len(self.cases) * self.options.repeats * len(self.variants)

    @property
    def folder(self) -> Path:
        return self.options.folder(self.project)

    @cached_property
    def case_keys(self) -> list[str]:
        """What makes a case the same in a later run: its id, or else the task's inputs. Twins are told apart."""
        names = [self.cases.find("id")]
        if not names[0]:
            names = [self.cases.find(name, *ALIASES.get(name, ())) for name in self.task.from_case] if self.task else []
        columns = [self.cases.columns[name] for name in names if name] or list(self.cases.columns.values())
        seen: Counter[tuple[str, ...]] = Counter()
        keys = []
        for cells in zip(*columns, strict=True) if columns else [()] * len(self.cases):
            seen[cells] += 1
            keys.append(digest(cells, seen[cells])[:CASE_KEY_CHARS])
        return keys

    def trial_key(self, case: int, variant: Variant, repeat: int) -> str:
        return (self.case_keys[case] + _repeat_key(variant.name, repeat))[:TRIAL_KEY_CHARS]

    @cached_property
    def dataset_hash(self) -> str:
        parts = range(0, len(self.cases), 1000)  # so that a large dataset is never copied whole
        columns = self.cases.columns.items()
        return digest(*(digest(name, list(cells[start : start + 1000])) for name, cells in columns for start in parts))

    @cached_property
    def git_commit(self) -> str | None:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            described = subprocess.run(command, cwd=self.project, capture_output=True, text=True, timeout=10)
        except (OSError, subprocess.TimeoutExpired):
            return None
        return described.stdout.strip() or None

    @property
    def command(self) -> str:
        """What makes a command the same as an earlier one, of format 1 too. Limits and pace may change on the way."""
        options = self.options
        variants = [(variant.model, variant.prompt and variant.prompt.name, variant.name) for variant in self.variants]
        how_much: tuple[object, ...] = options.repeats, options.limit, options.until_decided, options.seed
        if options.sample:
            how_much += (options.sample,)
        if options.race:
            how_much += ("race",)
        return digest(self.name, os.path.realpath(self.cases.source), variants, options.name, how_much)[:10]


def plan_run(spec: EvalSpec, options: Options) -> Plan:
    """Plan the eval's task on its dataset, for every variant that the options ask for."""
    if spec.task is None:
        raise UsageError(f"The eval '{spec.name}' has no task. Give it one, or use `score FILE` on stored answers.")
    if not callable(spec.task):
        raise UsageError(f"The task of '{spec.name}' is a {type(spec.task).__name__}. Give a function.")
    metrics = metrics_of(spec)
    cases = load_dataset(spec, options, metrics)
    if ids := cases.ids():
        cases.check_unique("id", ids)
    by = tidy(cases, spec.by)
    metrics = with_classes(metrics, cases, spec)
    prompts = prompts_of(spec, options)
    if prompts and not spec.prompts and cases.find("prompt"):
        raise UsageError(f"--prompt would replace the column 'prompt' of {cases.source}. Rename that column.")
    named = placeholders(prompt.text for prompt in prompts)
    settings = read_settings(options.settings, spec.task, metrics, cases, named)
    names = ["model", *(["prompt"] if prompts else []), *settings]
    in_prompt = prompt_columns(spec, cases, named)
    refuse_to_show_the_answer(in_prompt, cases, metrics)
    cases = chosen_part(cases, options, by, input_columns(spec, cases) or list(in_prompt.values()))
    task = bind_task(spec.task, cases, names, in_prompt)
    bound = bind_metrics(metrics, cases, spec.task, names, in_prompt.values())
    refuse_to_grade_stored_calls(bound)
    if returns_only_an_answer(spec.task):
        check_needs(bound, cases, {})
    variants = _variants(options, task, prompts, settings)
    return Plan(spec.name, options, spec.project, cases, by, bound, variants, task, cluster=cluster_column(spec, cases))


def usual_settings(spec: EvalSpec) -> list[str]:
    """The names that every variant of the eval fills."""
    return ["model", "prompt"] if spec.prompts else ["model"]


def input_columns(spec: EvalSpec, cases: Table) -> list[str]:
    """The columns that the task takes."""
    columns = cases.columns.keys() - set(usual_settings(spec))
    return [
        parameter.name for parameter in (parameters_of(spec.task) if spec.task else ()) if parameter.name in columns
    ]


def prompt_columns(spec: EvalSpec, cases: Table, named: Sequence[str]) -> dict[str, str]:
    """The column that fills each of the placeholders that are `named`."""
    return columns_to_fill(named, cases, [each.name for each in (parameters_of(spec.task) if spec.task else ())])


def with_classes(metrics: Sequence[Metric], cases: Table, spec: EvalSpec, known: Iterable[str] = ()) -> list[Metric]:
    """The metrics, with `classification` told the labels of all the cases, and those `known` from an earlier run."""
    told = list(metrics)
    for place, metric in enumerate(metrics):
        if isinstance(metric, Classification):
            column = cases.require(
                metric.column, f'If it has another name, pass --column "{metric.column}={{column}}".'
            )
            if column in input_columns(spec, cases):
                raise UsageError(f"The task takes '{column}', which holds the right answers. Rename that argument.")
            if (blank := next((row for row, cell in enumerate(cases.columns[column]) if not cell.strip()), -1)) >= 0:
                raise cases.error(blank, column, "the cell is empty. Fill in the true class, or delete the row.")
            told[place] = metric.knowing([*known, *cases.columns[column]])
    return told


def cluster_column(spec: EvalSpec, cases: Table) -> str | None:
    """Unlike `by`, it must be there: without it, a verdict would claim too much."""
    fix = 'It is the eval\'s cluster. If it has another name, pass --column "NAME={column}".'
    return cases.require(spec.cluster, fix.replace("NAME", spec.cluster)) if spec.cluster else None


def load_dataset(spec: EvalSpec, options: Options, metrics: Sequence[Metric], also: Iterable[str] = ()) -> Table:
    """The dataset, with its columns under the names that the task and the metrics use."""
    load_env(spec.project)
    source = spec.dataset if options.dataset is None else options.dataset
    if options.dataset is None and isinstance(source, str | Path) and (spec.home / source).exists():
        source = short_path(spec.home / source)
    parameters = [*(parameters_of(spec.task) if spec.task else ()), *(p for m in metrics for p in m.parameters)]
    wanted = ["id", *filter(None, [spec.by, spec.cluster]), *(parameter.name for parameter in parameters), *also]
    wanted += [alias for name in wanted for alias in ALIASES.get(name, ())]
    mapping = {**spec.columns, **options.columns}
    table = load_table(source, [*wanted, *mapping.values()], options.encoding)
    table.folder = Path(source).parent if isinstance(source, str | Path) else spec.home
    rename_columns(table, wanted, mapping)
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
    told = {*spec.passing, *spec.better}
    for name in told:
        if name not in names and not any(name.startswith(f"{metric}.") for metric in names):
            raise unknown("metric", name, names)

    def scale(of: Scale, column: str) -> Scale:
        return of.told(spec.passing.get(column), spec.better.get(column))

    for place, metric in enumerate(metrics):
        own = scale(metric.scale, metric.name)
        keys = [name for name in told if name.startswith(f"{metric.name}.") and name not in names]
        metrics[place] = replace(metric, scale=own, key_scales={column: scale(own, column) for column in keys})
    return metrics


def _variants(
    options: Options, task: BoundTask, prompts: Sequence[Prompt], settings: Mapping[str, Sequence[Any]]
) -> list[Variant]:
    if len(set(options.models)) < len(options.models) or len({prompt.name for prompt in prompts}) < len(prompts):
        raise UsageError("A model or prompt is given twice. To run it twice, use --repeats 2.")
    models: Sequence[str | None] = options.models
    if not models and "model" in task.from_variant:
        own = next(parameter.default for parameter in parameters_of(task.function) if parameter.name == "model")
        models = [own if isinstance(own, str) else default_model()]
    axes: list[Sequence[Any]] = [models or [None], prompts or [None], *settings.values()]
    if (count := math.prod(map(len, axes))) > MAX_VARIANTS:
        raise UsageError(f"This run has {count:,} variants, over the limit of {MAX_VARIANTS}. Give fewer values.")
    return [
        Variant.of(model, prompt, dict(zip(settings, values, strict=True))) for model, prompt, *values in product(*axes)
    ]
