"""Groups the plain records of a log that are calls of one trial, and joins them as the spans of a trace are."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..core.call import Message, ToolCall
from ..core.hashing import digest
from .conversation import NO_REPLY, last_question
from .records import Logged
from .side_calls import NOT_NAMED, CallKinds
from .traces import join_trace

_RETRY_WITHIN_S, _RETRY_WITHIN_RECORDS = 60, 10
_WHO_ASKED = re.compile(
    r"user|mail|customer|account|visitor|session|conversation|thread|chat_?id|distinct|(?:^|_)(?:uid|ip)$",
    re.IGNORECASE,
)
# The fields in which a retry may differ from the request that failed.
_OF_ONE_ATTEMPT = re.compile(
    r"status|state|error|exception|level|reason|time|date|^ts$|^created|_at$|attempt|retr|cache|model|provider"
    r"|(?:call|span|request|response)_?id",
    re.IGNORECASE,
)


class RecordGroups:
    """Finds the plain records that are calls of one trial.

    They have one `trace_id`, or are the steps of a tool loop, or are a failed request and its retry.
    """

    def __init__(self, kinds: CallKinds) -> None:
        self._kinds = kinds
        self._first_with_id: dict[str, int] = {}
        self._has_real_traces = False  # a retry is then in its own trace
        self._group_of: dict[int, int] = {}
        self._asks_for: defaultdict[str, list[int]] = defaultdict(list)  # by a tool call's id, or by `_step`
        self._brings_results_of: dict[int, str] = {}
        self._answered: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)  # by request: when, and where
        self._failed: dict[int, tuple[int, float]] = {}  # by place: which request, and when
        self._models: dict[int, str] = {}  # by place
        self._details: dict[int, dict[str, int]] = {}  # by place: a hash of each other text in its metadata

    def add(self, place: int, record: Logged) -> None:
        """Take note of the record at this place in the logs."""
        self._group_of[place] = place
        if record.trace_id and record.calls:
            self._has_real_traces |= record.trace_id in self._first_with_id
            self._group_of[place] = self._first_with_id.setdefault(record.trace_id, place)
        if not record.is_call:
            return
        last = record.outcome
        if last.reply and any(asked.result is None for asked in last.reply.tool_calls):
            for key in (_step(last.messages, last.reply.tool_calls), *(asked.id for asked in last.reply.tool_calls)):
                self._asks_for[key].append(place)
        if step := _step_before(last.messages):
            self._brings_results_of[place] = step
        request = hash((*who_asked(record), *(turn.text for turn in last.messages)))
        self._models[place] = last.model
        texts = {name: value for name, value in record.metadata.items() if isinstance(value, str)}
        self._details[place] = {
            sys.intern(name): hash(texts[name]) for name in texts if not _OF_ONE_ATTEMPT.search(name)
        }
        if last.reply:
            self._answered[request].append((last.started_at, place))
        elif last.error != NO_REPLY:
            self._failed[place] = request, last.started_at

    def may_have_been_retried(self, place: int) -> bool:
        """Whether a failed request that has no sure retry was answered soon after, perhaps for another user."""
        return place in self._failed and bool(self._answers_after(place))

    def _answers_after(self, place: int) -> list[int]:
        """The places of the answers that may be to a retry of this failed request."""
        if self._has_real_traces:
            return []
        request, failed_at = self._failed[place]
        found = []
        for at, other in self._answered.get(request, ()):
            if failed_at:
                is_soon = 0 <= at - failed_at <= _RETRY_WITHIN_S
            else:
                is_soon = abs(other - place) <= _RETRY_WITHIN_RECORDS
            if is_soon and self._kinds.may_stand_in(self._models[other], self._models[place]):
                found.append(other)
        return found

    def groups(self) -> Iterable[list[int]]:
        """The places of each trial's records, in the order of the logs.

        A proxy may give each call a `trace_id` of its own, so a step or a retry is also sought in other traces.
        """
        group_of = self._group_of
        goes_with = self._retries()
        asked_in_group = {(step, group_of[asker]) for step, askers in self._asks_for.items() for asker in askers}
        for place, step in self._brings_results_of.items():
            askers = self._asks_for.get(step, [])
            is_placed = group_of[place] in goes_with or (step, group_of[place]) in asked_in_group
            if askers and not is_placed:
                goes_with[group_of[place]] = group_of[askers[0]]
                if len(askers) > 1:  # the last one stays, for a retry
                    askers.pop(0)
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for place, first in self._group_of.items():
            seen = set()
            while first in goes_with and first not in seen:  # ids that are used again can form a ring
                seen.add(first)
                first = goes_with[first]
            groups[first].append(place)
        return groups.values()

    def _retries(self) -> dict[int, int]:
        """The place of each failed request that was surely retried, and that of its answer or its next failure."""
        found = {}
        next_failure: dict[int, tuple[int, float]] = {}  # by request: its place and time
        for place, (request, failed_at) in sorted(self._failed.items(), key=lambda item: -item[1][1]):
            is_popular = len(self._answered.get(request, ())) > 1  # as a suggested question is, among many users
            if not failed_at or is_popular or self._has_real_traces:
                continue
            retries = self._answers_after(place)
            later, later_at = next_failure.get(request, (0, math.inf))
            if not retries and later_at - failed_at <= _RETRY_WITHIN_S:
                retries = [later]
            next_failure[request] = place, failed_at
            for other in retries:
                details = self._details[other]
                if all(details.get(name, value) == value for name, value in self._details[place].items()):
                    found[place] = other
        return found


def who_asked(record: Logged) -> list[tuple[str, str]]:
    """The fields that name a record's user or session, with their values."""
    return sorted((name, str(value)) for name, value in record.metadata.items() if _WHO_ASKED.search(name))


def _step(turns: Sequence[Message], asked: Sequence[ToolCall]) -> str:
    """A hash of the tool calls with which a model answered these turns. Some servers use an id again, or give none."""
    position = sum(turn.role == "assistant" for turn in turns)
    return digest(position, last_question(turns), [(call.id, call.name, call.arguments) for call in asked])


def _step_before(turns: Sequence[Message]) -> str:
    """The `_step` whose results a request brings, or the id of one if the provider keeps the history. Else empty."""
    for place in reversed(range(len(turns))):
        if turns[place].role == "assistant":
            return _step(turns[:place], turns[place].tool_calls) if turns[place].tool_calls else ""
    return turns[-1].tool_call_id if turns else ""


def join_records(records: Sequence[Logged], kinds: CallKinds) -> Logged:
    """One trial from a group of plain records, which is most often a single one."""
    if len(records) > 1:
        spans = []
        for place, record in enumerate(_in_order(records)):
            call, name = record.outcome, record.trace_id or record.id
            spans.append(replace(record, id=name, span=str(place), calls=[call], error=call.error))
        trial = join_trace(spans, kinds)
        trial.left_out = [name for record in records for name in record.left_out]
        for record in records:
            if trial.calls and record.outcome is trial.outcome:
                trial.may_have_answered |= record.may_have_answered
        return trial
    (record,) = records
    if record.is_call:
        record.kinds = {kinds.kind_of(record.outcome)}
    if kinds.names and record.calls and not record.problem:
        record.is_named = kinds.is_named(record.outcome)
        record.problem = "" if record.is_named else NOT_NAMED
    return record


def _in_order(records: Sequence[Logged]) -> list[Logged]:
    """A trial's records as they happened, though a log may have its newest first. Without times, the turns show it."""
    has_times = all(record.outcome.started_at for record in records)
    if not last_question(records[0].outcome.messages):  # it brings only results, so it cannot have been the first
        records = records[::-1]

    def progress(record: Logged) -> tuple[float, int, bool]:
        call = record.outcome
        replies = sum(turn.role == "assistant" for turn in call.messages)
        is_answered = call.error in ("", NO_REPLY)  # a failure comes before its retry, but silence is seldom retried
        return call.started_at if has_times else 0, replies, is_answered

    return sorted(records, key=progress)
