"""From what a task returned to a trial's output."""

import dataclasses
import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from ..core.call import MAX_REPLY_CHARS, Reply, split_reasoning
from ..core.errors import RowError
from ..core.table import as_text
from ..core.trial import PLAIN_TEXT, Output, Shape
from ..scoring.parsing import json_objects
from ..scoring.values import fields_of
from ..store.columns import CONTEXTS

_PREFIX = "task_"  # of a column whose own name was taken


class Returned(NamedTuple):
    """What a task returned, as values."""

    answer: Any
    others: Mapping[str, Any]
    answer_key: str = ""

    @property
    def by_name(self) -> Mapping[str, Any]:
        """What a metric can ask for: the answer's fields, and what stood beside the answer."""
        return {**fields_of(self.answer), **self.whole}

    @property
    def whole(self) -> Mapping[str, Any]:
        return {self.answer_key: self.answer, **self.others} if self.answer_key else self.others

    @property
    def with_fields(self) -> Any:
        """The answer for a metric that asks for fields. A key such as `answer` may be just one of them."""
        holds_fields = fields_of(self.answer) or (isinstance(self.answer, str) and json_objects(self.answer))
        return self.whole if self.answer_key and not holds_fields else self.answer


def read_output(result: Any) -> Output:
    """From text, anything that JSON can hold, or a dict with its `response`. Raises RowError where it is no answer."""
    if type(result) is str:
        return _with_returned(Output(_text(result), finish_reason="stop", shape=PLAIN_TEXT), result, {}, "")
    others: dict[str, Any] = {}
    key = next((key for key in ("response", "answer") if key in result), "") if isinstance(result, Mapping) else ""
    if key:
        others = {str(name): value for name, value in result.items() if name != key}
        if "contexts" in others:
            others.setdefault(CONTEXTS, others.pop("contexts"))
        result = result[key]
    if isinstance(result, Reply):
        result = result.text
    elif type(result) is dict:
        result = {name: split_reasoning(own)[0] if isinstance(own, str) else own for name, own in result.items()}
    elif not isinstance(result, str):
        _check_is_an_answer(result)
    extras = {name: _snapshot(value) for name, value in others.items()}
    texts = tuple(name for name in extras if isinstance(extras[name], str))
    shape = _one_of_each(Shape(key, _is_json(result), texts, tuple(name for name in extras if name not in texts)))
    output = Output(_text(result), finish_reason="stop", extras=extras or None, shape=shape)
    return _with_returned(output, result, others, key)


def _with_returned(output: Output, answer: Any, others: Mapping[str, Any], key: str) -> Output:
    output = without_reasoning(output)
    output.returned = Returned(output.text if isinstance(answer, str) else answer, others, key)
    return output


@lru_cache(maxsize=256)
def _one_of_each(shape: Shape) -> Shape:
    return shape


def _is_json(value: Any) -> bool:
    if isinstance(value, str | Reply):
        return False
    return isinstance(value, list | tuple | dict | Real) or hasattr(value, "tolist") or bool(fields_of(value))


def without_reasoning(output: Output) -> Output:
    """The output with any reasoning moved from its text to a column of its own, where it is never scored."""
    text, reasoning = split_reasoning(output.text)
    if text == output.text or (output.shape and output.shape.answer_is_json):
        return output
    extras = dict(output.extras or {})
    if reasoning:
        extras["reply_reasoning" if extras.get("reasoning") else "reasoning"] = reasoning
    return dataclasses.replace(output, text=text, extras=extras or None)


def returned_by(output: Output) -> Returned:
    """What the task returned, or as near to it as a stored output allows."""
    if isinstance(output.returned, Returned):
        return output.returned
    extras, shape = output.extras or {}, output.shape
    if shape is None:
        renamed = {name.removeprefix(_PREFIX): extras[name] for name in extras if name.startswith(_PREFIX)}
        return Returned(output.text, {**extras, **renamed})
    keys, others = (*shape.texts, *shape.values), {}
    for key in keys:
        column = _PREFIX + key if _PREFIX + key in extras and _PREFIX + key not in keys else key
        if column in extras:
            others[key] = _value(extras[column]) if key in shape.values else extras[column]
    return Returned(_value(output.text) if shape.answer_is_json else output.text, others, shape.answer_key)


def values_by_name(output: Output, *, are_needed: bool) -> Mapping[str, Any]:
    """What a metric can ask for by name. Where they `are_needed`, a stored text of unknown shape may be fields too."""
    in_text = json_objects(output.text)[-1:] if are_needed and output.shape is None else []
    reasoning = {name: value for name, value in (output.extras or {}).items() if name == "reasoning"}
    return {**next(iter(in_text), {}), **reasoning, **returned_by(output).by_name}


def _value(cell: Any) -> Any:
    """A cell that was edited into text stays text."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return json.loads({"": "null", "True": "true", "False": "false"}.get(cell, cell))
    return cell


def _check_is_an_answer(result: Any) -> None:
    value = result.item() if getattr(result, "shape", None) == () else result
    kind = type(value)
    if value is None or as_text(value) == "" or (isinstance(value, float) and not math.isfinite(value)):
        raise RowError(f"the task returned {value!r}. Return the answer")
    if isinstance(value, bytes | bytearray | memoryview):
        raise RowError("the task returned bytes. Decode them, and return the text")
    if isinstance(value, Iterator | AsyncIterator) or hasattr(value, "__aiter__"):
        raise RowError(f"the task returned a {kind.__name__}. Read it to its end, and return the whole answer")
    if as_text(value) == object.__repr__(value):
        raise RowError(f"the task returned a {kind.__name__}, which has no text. Return the answer itself")


def _text(value: Any) -> str:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type | Reply)
    text = as_text(dataclasses.asdict(value) if is_dataclass else value)
    if len(text) > MAX_REPLY_CHARS:
        raise RowError(f"the answer is over the limit of {MAX_REPLY_CHARS:,} characters")
    return text


def _snapshot(value: Any) -> Any:
    """A copy that JSON can hold, and which the task can no longer change."""
    if value is None or type(value) in (bool, int, float):
        return value
    return _value(_text(value)) if _is_json(value) else _text(value)
