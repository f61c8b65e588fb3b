"""A task and its metrics, each with its arguments for every case."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import RowError, UsageError, listed
from ..core.table import Table, as_text
from ..core.trial import Output
from ..core.variant import Variant
from ..scoring.judge import Judge
from ..scoring.metric import REQUIRED, AnyText, Metric, Parameter, annotations_of, is_async, name_of, parameters_of
from ..scoring.text import split_list
from ..scoring.values import answer_reader, has_fields, kinds_of
from ..store.columns import CONTEXTS
from .dataset import Arguments, bind, column_for, has_question, is_unusual_reference, missing_column
from .judging import judge_material
from .output import returned_by, values_by_name

_PASSAGES = (CONTEXTS, "contexts")
_EXPECTATION = re.compile("reference|expected|question$")  # a task cannot supply its own right answer
_Reader = Callable[[Any], Any]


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


class NotReturned(RowError):
    """The task did not return a value that a metric needs."""


@dataclass
class BoundMetric:
    metric: Metric
    from_case: Arguments
    from_variant: Sequence[str]
    answer: Parameter | None
    """The argument that takes the answer, if any does."""
    from_task: Sequence[Parameter]
    """The arguments that take another value which the task returned."""
    judge_saw: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.is_async = is_async(self.metric.function)
        required = (parameter.name for parameter in self.from_task if parameter.default is REQUIRED)
        self.needs = [_key(name) for name in required if name not in self.from_case]
        self.took_returned_value = False
        self._readers = {parameter.name: _reader(parameter) for parameter in self.from_task}
        kinds = kinds_of(self.answer.annotation) if self.answer else [str]
        self.takes_a_value = kinds not in ([str], [AnyText])
        self._takes_fields = any(map(has_fields, kinds))
        self._read_answer = answer_reader(self.answer.annotation) if self.answer and self.takes_a_value else None

    def got_none(self, arguments: Mapping[str, Any]) -> bool:
        """Whether the answer did not fit an annotation that allows None."""
        return self.answer is not None and arguments[self.answer.name] is None

    def arguments(self, case: int, variant: Variant, output: Output) -> dict[str, Any]:
        """Raises Misfit for an answer that does not fit its annotation, and NotReturned for a missing value."""
        arguments = {name: values[case] for name, values in self.from_case.items()}
        arguments |= {name: variant.argument(name) for name in self.from_variant}
        returned = values_by_name(output, are_needed=bool(self.needs)) if self.from_task or not self.answer else {}
        for name, read in self._readers.items():
            if _key(name) in returned:
                arguments[name] = read(returned[_key(name)])
                self.took_returned_value |= name not in (*self.needs, *_PASSAGES)
            elif _key(name) in self.needs:
                raise NotReturned(f"the task did not return '{_key(name)}'")
        if self.answer and self._read_answer:
            value = returned_by(output)
            arguments[self.answer.name] = self._read_answer(value.with_fields if self._takes_fields else value.answer)
        elif self.answer:
            arguments[self.answer.name] = output.text
        elif returned.keys().isdisjoint(map(_key, self._readers)):
            self._refuse_to_grade_the_dataset(returned)
        return arguments

    def _refuse_to_grade_the_dataset(self, returned: Mapping[str, Any]) -> None:
        """A column comes before a returned value of its name, so this metric would see nothing of the output."""
        if name := next((name for name in self.from_case if name in returned), None):
            raise UsageError(
                f"'{name}' is both a column and a value that the task returns, so {self.metric.name} would only "
                f"compare the dataset with itself. Take `prediction`, or rename one, as in 'expected_{name}'."
            )


def _key(argument: str) -> str:
    """The name under which a task's value for this argument is kept."""
    return CONTEXTS if argument in _PASSAGES else argument


def _reader(parameter: Parameter) -> _Reader:
    if parameter.annotation is AnyText:
        return as_text
    if parameter.name in _PASSAGES:
        return _passages
    read = answer_reader(parameter.annotation if parameter.is_annotated else Any)
    if parameter.default is REQUIRED:
        return read
    return lambda value: parameter.default if value is None else read(value)


def _passages(value: Any) -> list[str]:
    """A task returns a list of passages, or a single one. A stored list is its JSON."""
    text = as_text(value)
    if not text:
        return []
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
    taken = parameters_of(task) if task else []
    settings = _settings(taken, has_prompts=has_prompts)
    inputs = [each.name for each in taken if each.name in cases.columns and each.name not in settings]
    bound = [_bind_metric(metric, cases, inputs, has_prompts=has_prompts) for metric in metrics]
    expectations = {
        parameter.name: cases.columns[parameter.name]
        for each in bound
        for parameter in each.metric.parameters
        if parameter.default is REQUIRED and parameter.name in each.from_case and parameter.name in cases.columns
        if parameter.name not in (*inputs, *_PASSAGES)
    }
    for row, cells in enumerate(zip(*expectations.values(), strict=True)):
        if not any(map(str.strip, cells)):
            problem = f"the cell is empty, and the row expects nothing. Fill in {listed(expectations)}, or delete it."
            raise cases.error(row, next(iter(expectations)), problem)
    return bound


def _bind_metric(metric: Metric, cases: Table, inputs: Sequence[str], *, has_prompts: bool) -> BoundMetric:
    by_name = {parameter.name: parameter for parameter in metric.parameters}
    answer = by_name.get("prediction") or by_name.get("response")  # the second is ragas's word
    from_variant = _settings(metric.parameters, has_prompts=has_prompts)
    columns, from_task = [], []
    for parameter in metric.parameters:
        if parameter is answer or parameter.name in from_variant:
            continue
        is_in_case = column_for(cases, parameter.name, inputs) or has_question(parameter.name, inputs)
        if parameter.name in _PASSAGES:  # what the task retrieved comes before a column of that name
            from_task.append(parameter)
            columns.append(Parameter(parameter.name, AnyText if parameter.annotation is AnyText else list[str], None))
        elif is_in_case or _EXPECTATION.match(parameter.name):
            columns.append(parameter)
        else:
            from_task.append(parameter)
    bound = BoundMetric(metric, bind(cases, columns, inputs), from_variant, answer, from_task)

    changed: list[str] = []
    if isinstance(metric, Judge):
        material = judge_material(metric, cases, inputs, bound.from_case.get("reference"))
        bound.judge_saw = material.seen
        if material.conversations:
            bound.from_case |= material.conversations
            changed.append("conversations")
    if "reference" in by_name and is_unusual_reference(cases, inputs):
        changed.append("the reference's column")
    if bound.takes_a_value:
        changed.append("an annotated prediction")
    bound.metric = replace(metric, helper_rules=metric.helper_rules | dict.fromkeys(changed, 2))
    return bound


def _settings(parameters: Sequence[Parameter], *, has_prompts: bool) -> list[str]:
    settings = ("model", "prompt") if has_prompts else ("model",)
    return [parameter.name for parameter in parameters if parameter.name in settings]


def returns_only_an_answer(task: Callable[..., Any]) -> bool:
    """Whether its annotation says that it returns no other values."""
    kinds = kinds_of(annotations_of(task).get("return", Any))
    return all(kind in (str, int, float, bool) for kind in kinds)


def check_needs(metrics: Sequence[BoundMetric], cases: Table, returned: Mapping[str, Any]) -> None:
    """Refuse a metric's argument that is neither a column nor among what the task `returned`."""
    for bound in metrics:
        if name := next((name for name in bound.needs if name not in returned), None):
            example = f'{{"response": answer, "{name}": ...}}'
            raise missing_column(cases, name, f" Or have the task return it for {bound.metric.name}: {example}.")
