"""A task and its metrics, each with its arguments for every case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import UsageError, listed
from ..core.table import Table, as_text
from ..core.trial import Output
from ..core.variant import Variant
from ..scoring.metric import REQUIRED, Metric, Parameter, is_async, name_of, parameters_of
from ..scoring.text import split_list
from ..store.columns import CONTEXTS
from .dataset import Arguments, bind


@dataclass
class BoundTask:
    function: Callable[..., Any]
    name: str
    is_async: bool
    from_case: Arguments
    from_variant: Sequence[str]

    def arguments(self, case: int, variant: Variant) -> dict[str, Any]:
        own = {name: values[case] for name, values in self.from_case.items()}
        return own | {name: variant.argument(name) for name in self.from_variant}


@dataclass
class BoundMetric:
    metric: Metric
    is_async: bool
    from_case: Arguments
    from_variant: Sequence[str]
    answer_as: Sequence[str]
    """The argument that takes the answer, if any does."""
    passages_as: Sequence[Parameter]
    """The arguments that take the passages which the task retrieved."""

    def arguments(self, case: int, variant: Variant, output: Output) -> dict[str, Any]:
        arguments = {name: values[case] for name, values in self.from_case.items()}
        arguments |= {name: variant.argument(name) for name in self.from_variant}
        arguments |= dict.fromkeys(self.answer_as, output.text)
        for parameter in self.passages_as:
            if output.extras and CONTEXTS in output.extras:
                arguments[parameter.name] = _passages(output.extras[CONTEXTS])
            elif parameter.default is REQUIRED and arguments.get(parameter.name) is None:
                raise UsageError(
                    f"{self.metric.name} needs the retrieved contexts. "
                    f'Have the task return {{"response": answer, "{CONTEXTS}": passages}}.'
                )
        return arguments


def _passages(value: Any) -> list[str]:
    """A task returns a list of passages, or a single one. A stored list is its JSON."""
    text = as_text(value)
    try:
        return split_list(text) if text.startswith("[") else [text]
    except ValueError:
        return [text]


def bind_task(function: Callable[..., Any], cases: Table, *, has_prompts: bool) -> BoundTask:
    """Check every case against the task's arguments."""
    parameters = parameters_of(function)
    from_variant = _settings(parameters, has_prompts=has_prompts)
    if has_prompts and "prompt" not in from_variant:
        raise UsageError(f"The eval has prompts, but {name_of(function)} takes none. Add `prompt: str` to it.")
    from_case = bind(cases, [parameter for parameter in parameters if parameter.name not in from_variant])
    return BoundTask(function, name_of(function), is_async(function), from_case, from_variant)


def bind_metrics(
    metrics: Sequence[Metric], cases: Table, task: Callable[..., Any] | None = None, *, has_prompts: bool = False
) -> list[BoundMetric]:
    """Check every case against the metrics' arguments. The `task`'s columns stand in for a question."""
    inputs = [parameter.name for parameter in (parameters_of(task) if task else ()) if parameter.name in cases.columns]
    bound, expectations = [], {}
    for metric in metrics:
        names = [parameter.name for parameter in metric.parameters]
        answer_as = [name for name in ("prediction", "response") if name in names][:1]  # the second is ragas's word
        from_variant = _settings(metric.parameters, has_prompts=has_prompts)
        rest = [parameter for parameter in metric.parameters if parameter.name not in (*answer_as, *from_variant)]
        passages_as = [parameter for parameter in rest if parameter.name in (CONTEXTS, "contexts")]
        columns = [parameter for parameter in rest if parameter not in passages_as]
        for parameter in columns:
            if parameter.default is REQUIRED and parameter.name in cases.columns and parameter.name not in inputs:
                expectations[parameter.name] = cases.columns[parameter.name]
        fallbacks = [Parameter(parameter.name, list[str], None) for parameter in passages_as]
        from_case = bind(cases, [*columns, *fallbacks], inputs)
        bound.append(BoundMetric(metric, is_async(metric.function), from_case, from_variant, answer_as, passages_as))
    for row, cells in enumerate(zip(*expectations.values(), strict=True)):
        if not any(map(str.strip, cells)):
            problem = f"the cell is empty, and the row expects nothing. Fill in {listed(expectations)}, or delete it."
            raise cases.error(row, next(iter(expectations)), problem)
    return bound


def _settings(parameters: Sequence[Parameter], *, has_prompts: bool) -> list[str]:
    settings = ("model", "prompt") if has_prompts else ("model",)
    return [parameter.name for parameter in parameters if parameter.name in settings]
