"""Finding the parts of a request's conversation that an earlier call of its trial has already sent."""

import json
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..core.call import Message


class Span(NamedTuple):
    """The messages from `start` up to `stop` of an earlier call. All three count from 0."""

    call: int
    start: int
    stop: int


def split_into_spans(requests: Sequence[Sequence[Message]]) -> list[list[Message | Span]]:
    """Each request as spans of earlier requests, and the messages that none of those had.

    A request starts with the longest start that it shares with any other, which keeps interleaved conversations apart.
    The rest is looked up a message at a time, for an app that edits its system prompt or drops old turns.
    """
    if len(requests) < 2:
        return [list(messages) for messages in requests]
    numbered = _numbered(requests)
    trie: dict[tuple[int, int], tuple[int, int]] = {}
    latest: dict[int, tuple[int, int]] = {}  # by message: the last call that held it, and its first place there
    split = []
    for call, (messages, numbers) in enumerate(zip(requests, numbered, strict=True)):
        prefix = _add_to_trie(trie, call, numbers)
        parts: list[Message | Span] = [prefix] if prefix.stop else []
        place = prefix.stop
        while place < len(numbers):
            if numbers[place] in latest:
                earlier, start = latest[numbers[place]]
                length = _common_length(numbered[earlier][start:], numbers[place:])
                parts.append(Span(earlier, start, start + length))
                place += length
            else:
                parts.append(messages[place])
                place += 1
        split.append(parts)
        for place in reversed(range(len(numbers))):
            latest[numbers[place]] = call, place
    return split


def _numbered(requests: Sequence[Sequence[Message]]) -> list[list[int]]:
    """The requests with a number for each message. Equal messages get the same one."""
    by_content: dict[Hashable, int] = {}
    by_id: dict[int, int] = {}  # calls mostly share their Message objects, and each of those is read once
    for messages in requests:
        for message in messages:
            if id(message) not in by_id:
                by_id[id(message)] = by_content.setdefault(_content(message), len(by_content))
    return [[by_id[id(message)] for message in messages] for messages in requests]


def _content(message: Message) -> Hashable:
    asked = [(call.name, json.dumps(call.arguments, default=str), call.result, call.id) for call in message.tool_calls]
    files = [(file.media_type, file.data) for file in message.files]
    return message.role, message.text, message.reasoning, message.tool_call_id, tuple(asked), tuple(files)


def _add_to_trie(trie: dict[tuple[int, int], tuple[int, int]], call: int, numbers: Sequence[int]) -> Span:
    """Add a request, and return the longest start of it that was there already, which may be empty.

    The trie leads from a node and a message to the next node and the call that first got there.
    """
    node, earlier, length = 0, call, 0
    for number in numbers:
        node, first_call = trie.setdefault((node, number), (len(trie) + 1, call))
        if first_call != call:
            earlier, length = first_call, length + 1
    return Span(earlier, 0, length)


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    for place, (own, others) in enumerate(zip(one, other, strict=False)):
        if own != others:
            return place
    return min(len(one), len(other))
