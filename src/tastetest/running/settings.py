"""`--set`: the values of each setting, in the form that the task or `complete()` takes."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..core.errors import UsageError, listed, shorten
from ..core.secrets import mask, read_environment
from ..core.table import Table, as_text, column_key
from ..protocols.question import CALL_SETTINGS
from ..scoring.metric import Metric, Parameter, name_of, parameters_of
from ..scoring.values import allows_none, answer_reader, cell_reader, kinds_of
from ..store.columns import RESERVED

_NONE = ("none", "null")


def read_settings(
    given: Mapping[str, Any],
    task: Callable[..., Any],
    metrics: Sequence[Metric],
    cases: Table,
    in_prompts: Sequence[str],
) -> dict[str, list[Any]]:
    """Each setting's values. Refuses one that reaches neither the task, a placeholder `in_prompts` nor a call."""
    taken = {parameter.name: parameter for parameter in parameters_of(task)}
    used = {*taken, *in_prompts, *(parameter.name for metric in metrics for parameter in metric.parameters)}
    results = {column_key(name) for name in (*RESERVED, "prediction", *(metric.name for metric in metrics))}
    settings = {}
    read_environment()
    for name, values in given.items():
        if name in ("model", "prompt"):
            raise UsageError(f"--set cannot change the {name}. Use --{name}.")
        if name not in (*taken, *in_prompts, *CALL_SETTINGS):
            free = [own for own in taken if own not in ("model", "prompt") and not cases.find(own)]
            raise UsageError(
                f"--set {name} would change nothing: {name_of(task)} takes no such argument. Add `{name}` to it, "
                f"or set one of: {listed(dict.fromkeys([*free, *CALL_SETTINGS]))}."
            )
        if column_key(name) in results:
            raise UsageError(f"The name '{name}' is already a column of the results. Rename that setting.")
        if name in used and cases.find(name):
            raise UsageError(f"--set {name} would replace a column of {cases.source} on every row. Rename one of them.")
        values = list(values) if isinstance(values, list | tuple | range) else [values]
        of_call = name not in taken and name in CALL_SETTINGS
        parameter = Parameter(name, CALL_SETTINGS[name].kind) if of_call else taken.get(name, Parameter(name))
        settings[name] = [convert(value, parameter) for value in values]
        _check(name, settings[name], of_call=of_call)
    return settings


def convert(value: Any, parameter: Parameter) -> Any:
    """By the annotation, or else as JSON would read it, unless the default is text."""
    kinds = kinds_of(parameter.annotation)
    if not parameter.is_annotated or kinds == [Any]:
        if isinstance(value, str) and not isinstance(parameter.default, str):
            with suppress(ValueError):
                return json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
        return value
    if value is None or (isinstance(value, str) and value.lower() in _NONE and str not in kinds):
        if allows_none(parameter.annotation):
            return None
        raise UsageError(f"--set {parameter.name}: its annotation does not allow None. Give a value.")
    try:
        if kinds == [str]:
            return as_text(value)
        if isinstance(value, str):
            return cell_reader(kinds, splits_text=True)(value or " ")
        return answer_reader(parameter.annotation)(value)
    except (ValueError, IndexError) as problem:
        raise UsageError(f"--set {parameter.name}: '{shorten(as_text(value))}' {problem}") from None


def _check(name: str, values: Sequence[Any], *, of_call: bool) -> None:
    texts = list(map(as_text, values))
    if not values:
        raise UsageError(f"The setting {name} has no value. Give one or more.")
    if len(set(texts)) < len(texts):
        raise UsageError(f"--set {name} has a value twice. To run it twice, use --repeats 2.")
    for value, text in zip(values, texts, strict=True):
        if mask(text) != text:
            raise UsageError(f"--set {name} holds a key, and settings are saved. Pass it through the environment.")
        if " at 0x" in text and not isinstance(value, str):
            raise UsageError(f"The setting {name} holds an object, which cannot be saved. Pass a name for it.")
        if of_call and not isinstance(value, str) and not (name == "max_tokens") <= value < math.inf:
            raise UsageError(f"--set {name}={text} is out of range. Give a number above zero.")
