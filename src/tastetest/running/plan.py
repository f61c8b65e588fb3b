"""Everything about a run that can be settled, and refused, before the first call."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, listed, log, unknown
from ..core.fingerprint import Fingerprint, digest
from ..models.routing import default_model, load_env
from ..scoring.metric import REQUIRED, Metric, Parameter, as_metric, name_of, parameters_of
from ..store.record import CALL_COLUMNS, CONTEXTS, VARIANT_COLUMNS
from ..tables import Table
from .dataset import ALIASES, Arguments, bind, load_table, rename_columns, tidy
from .eval import Eval
from .options import Options
from .trial import Answer


@dataclass
class Variant:
    """A model and a prompt, or else a column of answers that already exist."""

    model: str | None = None
    prompt: str | None = None
    prompt_text: str | None = None
    stored: Sequence[Answer] | None = None
    label: str = ""


@dataclass
class Grader:
    """A metric with its arguments: from the dataset, and from the trial (an argument's name to its source)."""

    metric: Metric
    arguments: Arguments
    from_trial: dict[str, str]


@dataclass
class Plan:
    name: str
    options: Options
    project: Path
    table: Table
    by: str | None
    graders: list[Grader]
    variants: list[Variant]
    judge_model: str | None
    task: Callable[..., Any] | None = None
    task_arguments: Arguments = field(default_factory=dict)
    from_variant: Sequence[str] = ()
    task_hash: str = ""
    task_calls_model: bool = False

    @cached_property
    def case_keys(self) -> list[str]:
        """A hash of each row. Identical rows are separate cases, with separate samples."""
        names = digest(list(self.table.columns))
        seen: dict[str, int] = {}
        keys = []
        for row in zip(*self.table.columns.values(), strict=True):
            key = digest(names, row)
            seen[key] = seen.get(key, 0) + 1
            keys.append(key if seen[key] == 1 else f"{key}{seen[key]}")
        return keys

    @cached_property
    def dataset_hash(self) -> str:
        return digest(*(digest(self.case_keys[start : start + 1000]) for start in range(0, len(self.table), 1000)))

    @property
    def folder(self) -> Path:
        return self.options.folder(self.project)

    @property
    def command(self) -> str:
        """What makes a command the same as an earlier one. Limits and pace may change on the way."""
        options, source = self.options, self.table.source
        variants = [(variant.model, variant.prompt, variant.label) for variant in self.variants]
        how_much = options.repeats, options.limit, options.until_decided, options.seed
        return digest(self.name, os.path.realpath(source), variants, options.name, how_much)[:10]

    def models(self) -> list[str]:
        """The models that are sure to be called."""
        tested = [variant.model for variant in self.variants] if self.task_calls_model else []
        return [name for name in dict.fromkeys([*tested, self.judge_model]) if name]


def plan_run(spec: Eval, options: Options) -> Plan:
    if spec.task is None:
        raise UsageError(f"The eval '{spec.name}' has no task. Give it one, or use `score FILE` on stored answers.")
    metrics, code, parameters = metrics_of(spec), Fingerprint(spec.task), parameters_of(spec.task)
    table = load_dataset(spec, options, metrics)
    if ids := table.ids():
        table.check_unique("id", ids)
    by = tidy(table, spec.by)

    names = [parameter.name for parameter in parameters]
    if spec.prompts and "prompt" not in names:
        raise UsageError(f"The eval has prompts, but {name_of(spec.task)} takes none. Add `prompt: str` to it.")
    from_variant = [name for name in names if name == "model" or (name == "prompt" and spec.prompts)]
    inputs = [parameter for parameter in parameters if parameter.name not in from_variant]
    table = table.head(options.limit)
    arguments = bind(table, inputs)
    graders = bind_metrics(spec, table, metrics, contexts_from_task=True)
    variants = _variants(spec, options, parameters, code.calls_model)
    plan = new_plan(spec, options, table, by, graders, variants)
    return replace(
        plan,
        task=spec.task,
        task_arguments=arguments,
        from_variant=from_variant,
        task_hash=code.hash,
        task_calls_model=code.calls_model,
    )


def new_plan(
    spec: Eval, options: Options, table: Table, by: str | None, graders: list[Grader], variants: list[Variant]
) -> Plan:
    judged = any(grader.metric.uses_judge for grader in graders)
    judge_model = (options.judge_model or default_model("--judge-model")) if judged else None
    return Plan(spec.name, options, spec.project, table, by, graders, variants, judge_model)


def load_dataset(spec: Eval, options: Options, metrics: Sequence[Metric], also: Iterable[str] = ()) -> Table:
    """The dataset, with its columns under the names that the task and the metrics use."""
    load_env(spec.project)
    source = spec.dataset if options.dataset is None else options.dataset
    if options.dataset is None and isinstance(source, str | Path) and (spec.home / source).exists():
        source = short_path(spec.home / source)
    parameters = [*(parameters_of(spec.task) if spec.task else ()), *(p for m in metrics for p in m.parameters)]
    wanted = ["id", *filter(None, [spec.by]), *(parameter.name for parameter in parameters), *also]
    wanted += [alias for name in wanted for alias in ALIASES.get(name, ())]
    mapping = {**spec.columns, **options.columns}
    table = load_table(source, [*wanted, *mapping.values()], options.encoding)
    rename_columns(table, wanted, mapping)
    if spec.by and not table.find(spec.by):
        log.info(f"{table.source} has no column '{spec.by}', so results are not broken down by it.")
    return table


def short_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def metrics_of(spec: Eval) -> list[Metric]:
    metrics = [as_metric(thing) for thing in spec.metrics]
    names = [metric.name for metric in metrics]
    if not metrics:
        raise UsageError(f"The eval '{spec.name}' has no metric. Add one to metrics=[...].")
    for name in names:
        if names.count(name) > 1 or name in ("id", *VARIANT_COLUMNS, *CALL_COLUMNS):
            raise UsageError(f"The name '{name}' is already a column of the results. Rename that metric.")
    for name in {*spec.passing, *spec.better} - set(names):
        raise unknown("metric", name, names)
    return [
        replace(metric, scale=metric.scale.told(spec.passing.get(name), spec.better.get(name)))
        for name, metric in zip(names, metrics, strict=True)
    ]


def bind_metrics(spec: Eval, table: Table, metrics: Sequence[Metric], *, contexts_from_task: bool) -> list[Grader]:
    task_parameters = parameters_of(spec.task) if spec.task else []
    inputs = [parameter.name for parameter in task_parameters if parameter.name in table.columns]
    graders, expectations = [], {}
    for metric in metrics:
        names = {parameter.name for parameter in metric.parameters}
        from_trial = {name: name for name in names & {"prediction", "model"}}
        if "response" in names and "prediction" not in names:  # ragas's word for the answer
            from_trial["response"] = "prediction"
        if "prompt" in names and spec.prompts:
            from_trial["prompt"] = "prompt"
        from_dataset = [parameter for parameter in metric.parameters if parameter.name not in from_trial]
        for place, parameter in enumerate(from_dataset):
            if parameter.name in (CONTEXTS, "contexts") and contexts_from_task:
                from_trial[parameter.name] = CONTEXTS if parameter.default is REQUIRED else "optional"
                from_dataset[place] = Parameter(parameter.name, list[str], None)
            elif parameter.default is REQUIRED and parameter.name in table.columns and parameter.name not in inputs:
                expectations[parameter.name] = table.columns[parameter.name]
        graders.append(Grader(metric, bind(table, from_dataset, inputs), from_trial))
    for row, cells in enumerate(zip(*expectations.values(), strict=True)):
        if not any(map(str.strip, cells)):
            problem = f"the cell is empty, and the row expects nothing. Fill in {listed(expectations)}, or delete it."
            raise table.error(row, next(iter(expectations)), problem)
    return graders


def _variants(spec: Eval, options: Options, parameters: Sequence[Parameter], calls_model: bool) -> list[Variant]:
    for name in options.prompts:
        if name not in spec.prompts:
            raise unknown("prompt", name, spec.prompts)
    prompts: Sequence[str | None] = options.prompts or list(spec.prompts)[:1] or [None]
    takes_model = next((parameter for parameter in parameters if parameter.name == "model"), None)
    models: Sequence[str | None] = options.models
    if models and not takes_model and not calls_model:
        raise UsageError(f"--model would change nothing: {name_of(spec.task)} takes none. Add `model: str` to it.")
    if not models and takes_model:
        models = [takes_model.default if isinstance(takes_model.default, str) else default_model()]
    models = models or [None]
    if len(set(models)) < len(models) or len(set(prompts)) < len(prompts):
        raise UsageError("A model or prompt is given twice. To run it twice, use --repeats 2.")
    return [
        Variant(model, prompt, spec.prompts.get(prompt or ""), label="-".join(filter(None, (model, prompt))))
        for model in models
        for prompt in prompts
    ]
