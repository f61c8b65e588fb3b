"""A trial's output: what its task returned, and the `tool_calls` and `transcript` of its calls."""

import dataclasses
import json
import math
import typing
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from ..core.call import MAX_REPLY_CHARS, Call, Message, Reply, ToolCall, split_reasoning
from ..core.errors import RowError
from ..core.secrets import MASKED
from ..core.table import as_text
from ..core.trial import PLAIN_TEXT, Output, Shape
from ..scoring.annotations import fields_of, has_fields, kinds_of
from ..scoring.metric import AnyText, Parameter
from ..scoring.parsing import json_objects
from ..store.columns import CONTEXTS

_PREFIX = "task_"  # of a column whose own name was taken
FROM_CALLS = ("tool_calls", "transcript")
_SERVER_HISTORY_SETTINGS = ("previous_response_id", "conversation")


class NotReturned(RowError):
    """The task did not return a value that a metric needs."""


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
        """All that the task's dict held, the answer included."""
        if self.answer_key:
            return {self.answer_key: self.answer, **self.others}
        return self.others

    @property
    def with_fields(self) -> Any:
        """The answer for a metric that asks for fields. A key such as `answer` may be just one of them."""
        holds_fields = fields_of(self.answer) or (isinstance(self.answer, str) and json_objects(self.answer))
        if self.answer_key and not holds_fields:
            return self.whole
        return self.answer


def read_output(result: Any) -> Output:
    """Make an Output of what a task returned: text, anything that JSON can hold, or a dict with its `response`.

    Raises RowError if that is no answer.
    """
    if type(result) is str:
        return _with_returned(Output(_text(result), finish_reason="stop", shape=PLAIN_TEXT), result, {}, "")
    others: dict[str, Any] = {}
    key = _answer_key(result)
    if key:
        others = {str(name): value for name, value in result.items() if name != key}
        if "contexts" in others and CONTEXTS not in others:
            others[CONTEXTS] = others.pop("contexts")
        result = result[key]
    if isinstance(result, Reply):
        result = result.text
    elif type(result) is dict:
        result = dict(result)
        for name, value in result.items():
            if isinstance(value, str):
                result[name] = split_reasoning(value)[0]
    elif not isinstance(result, str):
        _check_is_an_answer(result)
    extras = {}
    texts, values = [], []  # the names of the extras that are text, and of the rest
    for name, value in others.items():
        extras[name] = _snapshot(value)
        if isinstance(extras[name], str):
            texts.append(name)
        else:
            values.append(name)
    shape = _intern_shape(Shape(key, _is_json(result), tuple(texts), tuple(values)))
    output = Output(_text(result), finish_reason="stop", extras=extras or None, shape=shape)
    return _with_returned(output, result, others, key)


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
    keys = (*shape.texts, *shape.values)
    others = {}
    for key in keys:
        column = key
        if _PREFIX + key in extras and _PREFIX + key not in keys:
            column = _PREFIX + key
        if column in extras:
            others[key] = _from_json(extras[column]) if key in shape.values else extras[column]
    answer = _from_json(output.text) if shape.answer_is_json else output.text
    return Returned(answer, others, shape.answer_key)


def with_masked_values_parsed(output: Output) -> Output:
    """A stored output whose masked lists and dicts are no longer JSON, in which a password would need escapes."""
    if not (output.shape and output.extras and output.shape.values):
        return output
    extras = dict(output.extras)
    for column, cell in extras.items():
        is_a_value = not {column, column.removeprefix(_PREFIX)}.isdisjoint(output.shape.values)
        if is_a_value and isinstance(cell, str) and MASKED in cell:
            extras[column] = _from_json(cell)
    return dataclasses.replace(output, extras=extras)


def values_by_name(output: Output, *, are_needed: bool) -> Mapping[str, Any]:
    """What a metric can ask for by name. Where they `are_needed`, a stored text of unknown shape may be fields too."""
    values: dict[str, Any] = {}
    if are_needed and output.shape is None:
        objects = json_objects(output.text)
        if objects:
            values.update(objects[-1])
    if output.extras and "reasoning" in output.extras:
        values["reasoning"] = output.extras["reasoning"]
    values.update(returned_by(output).by_name)
    return values


def from_calls(parameter: Parameter, calls: Sequence[Call], answer: str) -> Any:
    """The metric's argument, as its annotation asks. `calls` are the answered ones to the model under test."""
    return as_annotated(parameter, tool_calls(calls) if parameter.name == "tool_calls" else transcript(calls, answer))


def answer_text(reply: Reply | Message) -> str:
    """What stands for a logged reply as an answer: its text, or if it only calls tools, those calls."""
    if reply.text.strip():
        return reply.text
    return "\n".join(f"[calls {_tool_call_text(asked)}]" for asked in reply.tool_calls)


def turn_text(turn: Message) -> str:
    """A turn's files, text and tool calls in words."""
    parts = [f"[a file: {file.media_type}]" for file in turn.files]
    parts.append(turn.text)
    for asked in turn.tool_calls:
        parts.append(f"[calls {_tool_call_text(asked)}]")
    return "\n".join(filter(None, parts))


def as_annotated(parameter: Parameter, values: Sequence[Message | ToolCall]) -> Any:
    """Turns or tool calls in the form that the parameter's annotation asks for."""
    kind = kinds_of(parameter.annotation)[0] if parameter.is_annotated else list
    if kind is AnyText:  # a judge that saw the prompt under test would hold each variant to another standard
        values = [value for value in values if not (isinstance(value, Message) and value.role == "system")]
    if kind in (str, AnyText):
        return "\n\n".join(map(_as_readable_text, values)) or "(none)"
    item = next(iter(typing.get_args(kind)), None)
    if item is str:
        return [value.name if isinstance(value, ToolCall) else _as_readable_text(value) for value in values]
    if item not in (ToolCall, Message) and has_fields(item):
        return [asdict(value) for value in values]
    return values


def tool_calls(calls: Sequence[Call]) -> list[ToolCall]:
    """Every tool that the model asked for, in order, with the result that a later request carried."""
    made: list[ToolCall] = []
    waiting: list[tuple[ToolCall, int]] = []
    for call in calls:
        waiting = _fill_results(waiting, call.messages)
        reply = _reply(call)
        made += map(replace, reply.provider_tool_calls)
        for number, asked in enumerate(reply.tool_calls):
            made.append(replace(asked))
            if asked.result is None:
                from_the_end = sum(other.id == asked.id for other in reply.tool_calls[number:])
                waiting.append((made[-1], from_the_end))
    return made


def transcript(calls: Sequence[Call], answer: str) -> list[Message]:
    """The conversation that gave the answer, or else the only one, with any tool calls that were made outside it."""
    similarity = [_similarity(_reply(call).text, answer) for call in calls]
    if answer and answer == answer_text(_reply(calls[-1])):
        similarity[-1] = 1
    last = max(range(len(calls)), key=lambda place: (similarity[place], place))
    for place in range(last + 1, len(calls)):  # the answer may hold several replies of one conversation
        if similarity[place] and _continues(calls[place], calls[last]):
            last = place
    first = last
    while first and _has_history_on_server(calls[first]):
        first -= 1
    turns: list[Message] = []
    for call in calls[first : last + 1]:
        reply = _reply(call)
        turns += [turn for turn in call.messages if not (turn.role == "system" and turn in turns)]
        turns.append(Message("assistant", reply.text, reply.reasoning, reply.tool_calls))
    if not similarity[last] and _has_reply_outside(turns, calls):
        raise NotReturned(
            "the task held several conversations, and its answer is from none of them, so `transcript` is not known. "
            'Return the last reply of the one to grade, or {"response": answer, "transcript": turns}'
        )
    return _with_tool_calls(turns, tool_calls(calls))


def _answer_key(result: Any) -> str:
    """The key under which a task's dict holds its answer. Empty if the whole result is the answer."""
    if isinstance(result, Mapping):
        for key in ("response", "answer"):
            if key in result:
                return key
    return ""


def _with_returned(output: Output, answer: Any, others: Mapping[str, Any], key: str) -> Output:
    """The output without reasoning, and with the values that its metrics will get."""
    output = without_reasoning(output)
    output.returned = Returned(output.text if isinstance(answer, str) else answer, others, key)
    return output


@lru_cache(maxsize=256)
def _intern_shape(shape: Shape) -> Shape:
    """One object for all equal shapes, to save memory."""
    return shape


def _is_json(value: Any) -> bool:
    if isinstance(value, str | Reply):
        return False
    return isinstance(value, list | tuple | dict | Real) or hasattr(value, "tolist") or bool(fields_of(value))


def _from_json(cell: Any) -> Any:
    """The value whose JSON a cell holds. A cell that is not JSON stays as it is."""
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
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Reply):
        value = asdict(value)
    text = as_text(value)
    if len(text) > MAX_REPLY_CHARS:
        raise RowError(f"the answer is over the limit of {MAX_REPLY_CHARS:,} characters")
    return text


def _snapshot(value: Any) -> Any:
    """A copy that JSON can hold, and which the task can no longer change."""
    if value is None or type(value) in (bool, int, float):
        return value
    if _is_json(value):
        return _from_json(_text(value))
    return _text(value)


def _continues(call: Call, earlier: Call) -> bool:
    """Whether `call` carries on the conversation of `earlier`."""
    said = [turn.text.strip() for turn in call.messages if turn.role == "assistant"]
    return _reply(earlier).text.strip() in said or _has_history_on_server(call)


def _has_history_on_server(call: Call) -> bool:
    """Whether the request refers to earlier turns that it does not carry."""
    return any(map(call.settings.get, _SERVER_HISTORY_SETTINGS))


def _has_reply_outside(turns: Sequence[Message], calls: Sequence[Call]) -> bool:
    """Whether some call got a plain text reply that is not among the turns."""
    said = {turn.text.strip() for turn in turns if turn.role == "assistant"}
    for reply in map(_reply, calls):
        text = reply.text.strip()
        if text and not reply.tool_calls and text not in said:
            return True
    return False


def _similarity(reply: str, answer: str) -> float:
    """How much of a reply and an answer is the same, from 0 to 1. A task may trim the reply, or add to it."""
    shorter, longer = sorted([reply.strip().casefold(), answer.strip().casefold()], key=len)
    if not longer:
        return 1
    if shorter not in longer:
        return 0
    return len(shorter) / len(longer)


def _with_tool_calls(turns: Sequence[Message], made: Sequence[ToolCall]) -> list[Message]:
    """Give each tool call its result, and put those that the turns lack before the next that they have."""
    waiting = list(made)
    identities = list(map(_identity, made))  # of those that are waiting
    merged = []
    present = Counter(_identity(asked) for turn in turns for asked in turn.tool_calls)
    results = {turn.tool_call_id: turn.text for turn in turns if turn.role == "tool"}
    for turn in turns:
        if turn is turns[-1] or any(_identity(asked) in identities for asked in turn.tool_calls):
            while waiting and not present[identities[0]]:
                outside = waiting.pop(0)
                del identities[0]
                merged.append(Message("assistant", tool_calls=[outside]))
                if outside.result is not None:
                    merged.append(Message("tool", outside.result, tool_call_id=outside.id))
        own = []
        for asked in turn.tool_calls:
            identity = _identity(asked)
            present[identity] -= 1
            if identity in identities:
                own.append(waiting.pop(identities.index(identity)))
                identities.remove(identity)
            else:
                own.append(replace(asked, result=results.get(asked.id)))
        merged.append(replace(turn, tool_calls=own))
    return merged


def _identity(asked: ToolCall) -> str:
    """A tool call's name and arguments, without its id, which some servers omit and some frameworks replace."""
    return json.dumps([asked.name, asked.arguments], sort_keys=True, default=str)


def _reply(call: Call) -> Reply:
    assert call.reply
    return call.reply


def _fill_results(waiting: Sequence[tuple[ToolCall, int]], turns: Sequence[Message]) -> list[tuple[ToolCall, int]]:
    """Give tool calls their results from a request's turns, and return those that still have none.

    Some servers use an id again, even in one reply, so each comes with its place among the turns with its id,
    counted from the newest.
    """
    if not waiting:
        return []
    results = defaultdict(list)
    for turn in turns:
        if turn.role == "tool":
            results[turn.tool_call_id].append(turn.text)
    unanswered = []
    for asked, from_the_end in waiting:
        if len(results[asked.id]) >= from_the_end:
            asked.result = results[asked.id][-from_the_end]
        else:
            unanswered.append((asked, from_the_end))
    return unanswered


def _as_readable_text(value: Message | ToolCall) -> str:
    if isinstance(value, ToolCall):
        if value.result is None:
            return _tool_call_text(value)
        return f"{_tool_call_text(value)}\nresult: {value.result}"
    # Later lines are indented, so that no reply can pass for a turn of someone else.
    return f"{value.role}: " + turn_text(value).replace("\n", "\n  ")


def _tool_call_text(asked: ToolCall) -> str:
    return f"{asked.name}({as_text(asked.arguments)})"
