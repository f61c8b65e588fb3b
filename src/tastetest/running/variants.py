"""What differs between the variants of a run: their prompts, with the `{placeholders}`, and their `--set` values."""

import json
import math
import os
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, SupportsIndex

from ..core.call import Call
from ..core.errors import UsageError, listed, log, shorten, unknown
from ..core.run import Prompt
from ..core.secrets import mask, read_environment
from ..core.table import Table, as_text, column_key
from ..protocols.question import CALL_SETTINGS
from ..scoring.annotations import allows_none, answer_reader, cell_reader, kinds_of
from ..scoring.metric import Metric, Parameter, name_of, parameters_of
from ..store.columns import RESERVED
from .dataset import column_for
from .spec import EvalSpec, Options

# Doubled braces are matched too, so that what they hold stays text.
_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}|\{([^\W\d]\w*(?:[ -]\w+)*)\}")
_NONE = ("none", "null")


def prompts_of(spec: EvalSpec, options: Options) -> list[Prompt]:
    """The prompts that the options name, or else the eval's first. A name that the eval lacks is a file's."""
    prompts = []
    names = [os.fspath(name) for name in options.prompts] or list(spec.prompts)[:1]
    for name in names:
        text = spec.prompts[name] if name in spec.prompts else _find_prompt_file(name, spec, options)
        if isinstance(text, Path):
            is_saved_json = name not in spec.prompts and text.suffix == ".json" and text.stem == name
            text = _read_prompt(name, spec.home / text)
            if is_saved_json:
                text = _parse_prompt(name, text)
        elif not isinstance(text, str | list | dict):
            raise UsageError(f"The prompt '{name}' is a {type(text).__name__}. Give its text, or a file's Path.")
        stem = _prompt_name(name, spec)
        is_ambiguous = stem in spec.prompts or [_prompt_name(other, spec) for other in names].count(stem) > 1
        prompts.append(Prompt(name if name in spec.prompts or is_ambiguous else stem, text))
    return prompts


def placeholders(texts: Iterable[object]) -> list[str]:
    """The names in single braces. Only those of a column or a setting are ever filled."""
    names = []
    for text in texts:
        if isinstance(text, str):
            names += _PLACEHOLDER.findall(text)
    return list(dict.fromkeys(filter(None, names)))


def fill(text: str, values: Mapping[str, str]) -> str:
    """Put `values` into the text's placeholders. It is done in one pass, so braces in a value stay text."""
    filled = _Filled(_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text))
    filled.template, filled.values = text, values
    return filled


def warn_of_unfilled(names: Iterable[str], calls: Sequence[Call]) -> None:
    """Warn of each placeholder in `names`, which the task was to fill, that was sent to the model unfilled."""
    sent = [turn.text for call in calls for turn in call.messages]
    for name in names:
        if any(f"{{{name}}}" in text for text in sent):
            log.warning(
                f"The prompt was sent with {{{name}}} unfilled. The task takes `{name}`, so that is left to it: "
                f'write prompt.replace("{{{name}}}", str({name})), or take the argument away.'
            )


def columns_to_fill(names: Iterable[str], cases: Table, taken: Collection[str]) -> dict[str, str]:
    """Each placeholder's column, but for those that are `taken` by the task, which may format them itself."""
    left = {*taken, *(column_for(cases, name) for name in taken)}
    columns = {}
    for name in names:
        column = cases.find(name)
        if column and name not in left and column not in left:
            columns[name] = column
    return columns


def refuse_to_show_the_answer(columns: Mapping[str, str], cases: Table, metrics: Sequence[Metric]) -> None:
    """Raise if a placeholder would be filled with a column that a metric reads, unless that is the question.

    `Reply as {sentiment}` is more often an example of a format than a wish to give the answer away.
    """
    question = column_for(cases, "question")
    for metric in metrics:
        graded_by = {column_for(cases, parameter.name) for parameter in metric.parameters}
        for name, column in columns.items():
            if column in graded_by and column != question:
                raise UsageError(
                    f"In the prompt, {{{name}}} would show the model the column that {metric.name} grades by. "
                    f"Write it another way, such as <{name}>. To show it on purpose, have the task take that column."
                )
    if columns:
        log.info(f"The prompt is filled from these columns: {listed(columns.values())}.")


def read_settings(
    given: Mapping[str, Any],
    task: Callable[..., Any],
    metrics: Sequence[Metric],
    cases: Table,
    in_prompts: Sequence[str],
) -> dict[str, list[Any]]:
    """Each setting's values. Refuses one that reaches neither the task, a placeholder `in_prompts` nor a call."""
    taken = {parameter.name: parameter for parameter in parameters_of(task)}
    used = {*taken, *in_prompts}
    result_names = [*RESERVED, "prediction"]
    for metric in metrics:
        used.update(parameter.name for parameter in metric.parameters)
        result_names.append(metric.name)
    results = set(map(column_key, result_names))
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
        is_call_setting = name not in taken and name in CALL_SETTINGS
        if is_call_setting:
            parameter = Parameter(name, CALL_SETTINGS[name].kind)
        else:
            parameter = taken.get(name, Parameter(name))
        settings[name] = [convert(value, parameter) for value in values]
        _check_setting(name, settings[name], is_call_setting=is_call_setting)
    return settings


def convert(value: Any, parameter: Parameter) -> Any:
    """Convert a `--set` value to the parameter's type.

    With no annotation it is read as JSON, unless the default is text.
    """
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


def _prompt_name(name: str, spec: EvalSpec) -> str:
    """A file's name without its suffix. Any other name is kept whole, since a saved prompt's may hold a dot."""
    if os.path.isfile(name) or os.path.isfile(spec.home / name):  # noqa: PTH113
        return Path(name).stem
    return name


def _find_prompt_file(name: str, spec: EvalSpec, options: Options) -> Path:
    candidates = [Path(name), spec.home / name]
    for folder in (options.folder(spec.project), spec.project / "evals"):
        candidates += [folder / "prompts" / f"{name}.md", folder / "prompts" / f"{name}.json"]
    for path in candidates:
        if os.path.isfile(path):  # noqa: PTH113, since Path's own raises for a name that is too long
            return path.absolute()
    raise UsageError(f"{unknown('prompt', name, spec.prompts)} Or give the path of a text file.")


def _read_prompt(name: str, path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"The prompt '{name}' cannot be read ({error}). Give a UTF-8 text file.") from None
    if "\0" in text:
        raise UsageError(f"The prompt '{name}' is not UTF-8 text. Save it as UTF-8.")
    return text


def _parse_prompt(name: str, text: str) -> Any:
    """Parse a prompt that is a list or a dict, which `improve` saves as JSON."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError(f"The prompt '{name}' is not valid JSON ({error}). Correct it.") from None


def _check_setting(name: str, values: Sequence[Any], *, is_call_setting: bool) -> None:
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
        lowest = 1 if name == "max_tokens" else 0
        if is_call_setting and not isinstance(value, str) and not lowest <= value < math.inf:
            raise UsageError(f"--set {name}={text} is out of range. Give a number from {lowest} up.")


class _Filled(str):
    """A filled prompt that remembers its template, so that the task's own `format` or `replace` overrides a value.

    Otherwise `prompt.format(context=retrieved)` would send the dataset's own `context`, and test no retrieval.
    """

    template: str
    values: Mapping[str, str]

    def format(self, *args: object, **kwargs: object) -> str:
        return self.template.format(*args, **{**self.values, **kwargs})

    def format_map(self, mapping: Any) -> str:
        return self.template.format_map(ChainMap(mapping, dict(self.values)))

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> str:
        found = _PLACEHOLDER.fullmatch(old)
        if found and found[1] and old in self.template and (count == -1 or found[1] in self.values):
            return fill(self.template, {**self.values, found[1]: new})
        return self._changed(lambda text: text.replace(old, new, count))

    def strip(self, chars: str | None = None, /) -> str:
        return self._changed(lambda text: text.strip(chars))

    def lstrip(self, chars: str | None = None, /) -> str:
        return self._changed(lambda text: text.lstrip(chars))

    def rstrip(self, chars: str | None = None, /) -> str:
        return self._changed(lambda text: text.rstrip(chars))

    def __add__(self, other: str, /) -> str:
        return self._changed(lambda text: text + other)

    def __radd__(self, other: str, /) -> str:
        return self._changed(lambda text: other + text)

    def _changed(self, change: Callable[[str], str]) -> str:
        changed = _Filled(change(str(self)))
        changed.template, changed.values = change(self.template), self.values
        return changed
