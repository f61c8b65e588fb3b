"""From what a task returned to a trial's output."""

import dataclasses
import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.call import MAX_REPLY_CHARS, Reply
from ..core.errors import RowError
from ..core.reasoning import split_reasoning
from ..core.secrets import mask
from ..core.table import as_text
from ..core.trial import Output
from ..scoring.parsing import json_objects
from ..scoring.values import fields_of
from ..store.columns import CONTEXTS


class _Returned(NamedTuple):
    answer: Any
    others: Mapping[str, Any]


def read_output(result: Any, *, keep_fields: bool = False) -> Output:
    """From text, anything that JSON can hold, or a dict with its `response`. Raises RowError where it is no answer.

    With `keep_fields`, which is for a metric that asks for fields, `answer` may be just one of them.
    """
    if isinstance(result, Reply):
        result = result.text
    others: dict[str, Any] = {}
    key = _answer_key(result, keep_fields=keep_fields) if isinstance(result, Mapping) else None
    if key:
        others = {str(name): value for name, value in result.items() if name != key}
        if "contexts" in others:
            others.setdefault(CONTEXTS, others.pop("contexts"))
        result = result[key].text if isinstance(result[key], Reply) else result[key]
    if not isinstance(result, str):
        _check_is_an_answer(result)
    extras = {name: _snapshot(value) for name, value in others.items()}
    output = Output(_text(result), finish_reason="stop", extras=extras or None, is_json=_is_json(result))
    if not output.is_json:
        output = without_reasoning(output)
    answer = output.text if isinstance(result, str) else result
    output.returned = _Returned(answer, others | {key: answer} if key else others)
    return output


def _answer_key(result: Mapping[str, Any], *, keep_fields: bool) -> str | None:
    if "response" in result:
        return "response"
    if "answer" not in result:
        return None
    holds_the_fields = bool(fields_of(result["answer"]) or json_objects(as_text(result["answer"])))
    return None if keep_fields and not holds_the_fields else "answer"


def _is_json(value: Any) -> bool:
    return isinstance(value, list | tuple | dict) or (not isinstance(value, str) and bool(fields_of(value)))


def without_reasoning(output: Output) -> Output:
    """The output with any reasoning moved from its text to a column of its own, where it is never scored."""
    text, reasoning = split_reasoning(output.text)
    if text == output.text:
        return output
    extras = dict(output.extras or {})
    if reasoning:
        extras["reply_reasoning" if extras.get("reasoning") else "reasoning"] = reasoning
    return dataclasses.replace(output, text=text, extras=extras or None)


def answer_value(output: Output) -> Any:
    """The answer as the task returned it, or as near as its stored text allows."""
    if output.returned:
        return output.returned.answer
    if output.is_json:
        with suppress(ValueError):
            return json.loads(output.text)
    return output.text


def returned_values(output: Output, *, also_in_text: bool) -> Mapping[str, Any]:
    """What a metric can ask for by name: the answer's fields, and what the task returned beside it."""
    answer = answer_value(output)
    if also_in_text and isinstance(answer, str) and not output.returned:  # a stored answer, of an unknown kind
        answer = next(reversed(json_objects(answer)), None)
    return {**fields_of(answer), **(output.extras or {}), **(output.returned.others if output.returned else {})}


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
    text = mask(as_text(dataclasses.asdict(value) if is_dataclass else value))
    if len(text) > MAX_REPLY_CHARS:
        raise RowError(f"the answer is over the limit of {MAX_REPLY_CHARS:,} characters")
    return text


def _snapshot(value: Any) -> Any:
    """A copy that JSON can hold, with no key in it, which the task can no longer change."""
    if value is None or type(value) in (bool, int, float):
        return value
    text = _text(value)
    return json.loads(text) if _is_json(value) and not isinstance(value, Reply) else text
