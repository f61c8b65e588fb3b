"""A trial's `tool_calls` and `transcript`, put together from the calls of its task."""

import json
import typing
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ..core.call import Call, Message, Reply, ToolCall
from ..core.errors import RowError
from ..core.table import as_text
from ..scoring.metric import AnyText, Parameter
from ..scoring.values import has_fields, kinds_of

FROM_CALLS = ("tool_calls", "transcript")
_KEPT_BY_THE_SERVER = ("previous_response_id", "conversation")


class NotReturned(RowError):
    """The task did not return a value that a metric needs."""


def from_calls(parameter: Parameter, calls: Sequence[Call], answer: str) -> Any:
    """The metric's argument, as its annotation asks. `calls` are the answered ones to the model under test."""
    values: Sequence[Message | ToolCall]
    values = tool_calls(calls) if parameter.name == "tool_calls" else transcript(calls, answer)
    kind = kinds_of(parameter.annotation)[0] if parameter.is_annotated else list
    if kind is AnyText:  # a judge that saw the prompt under test would hold each variant to another standard
        values = [value for value in values if not (isinstance(value, Message) and value.role == "system")]
    if kind in (str, AnyText):
        return "\n\n".join(map(_written, values)) or "(none)"
    item = next(iter(typing.get_args(kind)), None)
    if item is str:
        return [value.name if isinstance(value, ToolCall) else _written(value) for value in values]
    return [asdict(value) for value in values] if item not in (ToolCall, Message) and has_fields(item) else values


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
                waiting.append((made[-1], sum(other.id == asked.id for other in reply.tool_calls[number:])))
    return made


def transcript(calls: Sequence[Call], answer: str) -> list[Message]:
    """The conversation that gave the answer, or else the only one, with any tool calls that were made outside it."""
    likeness = [_likeness(_reply(call).text, answer) for call in calls]
    last = max(range(len(calls)), key=lambda place: (likeness[place], place))
    for place in range(last + 1, len(calls)):  # the answer may hold several replies of one conversation
        if likeness[place] and _continues(calls[place], calls[last]):
            last = place
    first = last
    while first and any(map(calls[first].settings.get, _KEPT_BY_THE_SERVER)):
        first -= 1
    turns: list[Message] = []
    for call in calls[first : last + 1]:
        reply = _reply(call)
        turns += [turn for turn in call.messages if not (turn.role == "system" and turn in turns)]
        turns.append(Message("assistant", reply.text, reply.reasoning, reply.tool_calls))
    said = {turn.text.strip() for turn in turns if turn.role == "assistant"} | {""}
    elsewhere = (reply for reply in map(_reply, calls) if not reply.tool_calls and reply.text.strip() not in said)
    if not likeness[last] and any(elsewhere):
        raise NotReturned(
            "the task held several conversations, and its answer is from none of them, so `transcript` is not known. "
            'Return the last reply of the one to grade, or {"response": answer, "transcript": turns}'
        )
    return _with_tool_calls(turns, tool_calls(calls))


def _continues(call: Call, earlier: Call) -> bool:
    said = (turn.text.strip() for turn in call.messages if turn.role == "assistant")
    return _reply(earlier).text.strip() in said or any(map(call.settings.get, _KEPT_BY_THE_SERVER))


def _likeness(reply: str, answer: str) -> float:
    """From 0 to 1. A task may trim the reply, take a part of it, or add to it."""
    shorter, longer = sorted((text.strip().casefold() for text in (reply, answer)), key=len)
    if not longer:
        return 1
    return len(shorter) / len(longer) if shorter in longer else 0


def _with_tool_calls(turns: Sequence[Message], made: Sequence[ToolCall]) -> list[Message]:
    """Give each tool call its result, and put those that the turns lack before the next that they have."""
    waiting, identities, merged = list(made), list(map(_identity, made)), []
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
    """Without its id, which some servers leave out and some frameworks replace."""
    return json.dumps([asked.name, asked.arguments], sort_keys=True, default=str)


def _reply(call: Call) -> Reply:
    assert call.reply
    return call.reply


def _fill_results(waiting: Sequence[tuple[ToolCall, int]], turns: Sequence[Message]) -> list[tuple[ToolCall, int]]:
    """Give tool calls their results from a request's turns, and return those that still have none.

    Some servers use an id again, even in one reply, so each comes with its place among the turns with its id,
    counted from the newest.
    """
    results = defaultdict(list)
    for turn in turns if waiting else ():
        if turn.role == "tool":
            results[turn.tool_call_id].append(turn.text)
    unanswered = []
    for asked, from_the_end in waiting:
        if len(results[asked.id]) >= from_the_end:
            asked.result = results[asked.id][-from_the_end]
        else:
            unanswered.append((asked, from_the_end))
    return unanswered


def _written(value: Message | ToolCall) -> str:
    if isinstance(value, ToolCall):
        return _request(value) + ("" if value.result is None else f"\nresult: {value.result}")
    files = [f"[a file: {file.media_type}]" for file in value.files]
    parts = [*files, value.text, *(f"[calls {_request(asked)}]" for asked in value.tool_calls)]
    # Later lines are indented, so that no reply can pass for a turn of someone else.
    return f"{value.role}: " + "\n".join(filter(None, parts)).replace("\n", "\n  ")


def _request(asked: ToolCall) -> str:
    return f"{asked.name}({as_text(asked.arguments)})"
