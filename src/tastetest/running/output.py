"""From what a task returned to a trial's output."""

import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from ..core.call import MAX_REPLY_CHARS
from ..core.errors import RowError
from ..core.secrets import mask
from ..core.table import as_text
from ..core.trial import Output
from ..store.columns import CONTEXTS


def read_output(result: Any) -> Output:
    """From text, anything that JSON can hold, or a dict with its `response`. Raises RowError where it is no answer."""
    extras = None
    if isinstance(result, Mapping) and (key := next((k for k in ("response", "answer") if k in result), None)):
        extras = {str(name): _snapshot(value) for name, value in result.items() if name != key}
        if "contexts" in extras:
            extras.setdefault(CONTEXTS, extras.pop("contexts"))
        result = result[key]
    if not isinstance(result, str):
        _check_is_an_answer(result)
    return Output(_text(result), finish_reason="stop", extras=extras)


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
    text = mask(as_text(value))
    if len(text) > MAX_REPLY_CHARS:
        raise RowError(f"the answer is over the limit of {MAX_REPLY_CHARS:,} characters")
    return text


def _snapshot(value: Any) -> Any:
    """A copy that JSON can hold, with no key in it, which the task can no longer change."""
    if value is None or type(value) in (bool, int, float):
        return value
    text = _text(value)
    return json.loads(text) if isinstance(value, list | tuple | dict) else text
