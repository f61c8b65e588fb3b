"""What one task or metric sent in one trial, and how long it waited."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.call import Call, Message
from ..core.run import HostUse
from ..core.secrets import notice_secrets, without_credentials
from .request import Request


@dataclass(slots=True)
class Span:
    """A call or another request, from when the user's code asked until it had its answer."""

    asked_at: float
    done_at: float = math.inf
    held_s: float = 0.0
    """How long we kept it from leaving, in queues and on attempts that failed."""
    call: Call | None = None


class Job(NamedTuple):
    """A call that goes on in the background, and the request that started it."""

    call: Call
    request: Request


@dataclass(slots=True)
class Traffic:
    calls: list[Call] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    missed: list[tuple[Call, str]] = field(default_factory=list)
    """The calls whose reply the user's code did not get in time, or at all, for reasons that may pass, and why."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By id, the background jobs that have not been seen to end."""
    gave_up: bool = False
    """Whether the code stopped waiting for some reply, so that its outcome depends on when the replies came."""
    hosts: dict[str, HostUse] = field(default_factory=dict)
    """The requests that were no calls to a model."""
    held_back: dict[object, str] = field(default_factory=dict)
    """For each of those that we slowed down and that has got no response: its host, and why."""
    has_just_failed: bool = False
    """Whether the latest request of any kind was one of those, and failed outside the app, as with a 5xx."""
    _messages: dict[tuple[str, str, str], list[Message]] = field(default_factory=dict)

    def describe(self, call: Call, request: Request) -> None:
        """Fill in a call's messages and settings, and take note of the secrets in them, which its reply may repeat."""
        messages, settings = request.protocol.read_request(request.body)
        call.messages = list(map(self._shared, messages))
        call.settings = without_credentials(settings) if request.may_hold_credentials else settings
        if len(self.calls) > 1 and call.settings == self.calls[-2].settings:
            call.settings = self.calls[-2].settings

    def _shared(self, message: Message) -> Message:
        """An agent sends its whole conversation at every step, and one copy of each message is enough."""
        alike = self._messages.setdefault((message.role, message.text, message.tool_call_id), [])
        for earlier in reversed(alike):
            if earlier == message:
                return earlier
        alike.append(message)
        notice_secrets(message.text)
        return message

    def latency(self, calls: Sequence[Call]) -> float:
        """The time that these calls took, without queues and retries. Calls that were made together count once."""
        counted = set(map(id, calls))

        def seconds(span: Span) -> float:
            if span.call and span.call.reply and id(span.call) in counted:
                return span.call.reply.latency_s or 0.0
            return 0.0

        return _longest_chain(self.spans, seconds)

    @property
    def held_s(self) -> float:
        """How much longer the code took because we made its requests wait."""
        return _longest_chain(self.spans, lambda span: span.held_s)


def _longest_chain(spans: Iterable[Span], seconds: Callable[[Span], float]) -> float:
    """The highest sum of `seconds` over spans of which each was done before the next was asked for."""
    longest = longest_done = 0.0
    running: list[tuple[float, float]] = []  # when each will be done, with the sum up to then
    for span in spans:
        while running and running[0][0] <= span.asked_at:
            longest_done = max(longest_done, heapq.heappop(running)[1])
        total = longest_done + seconds(span)
        heapq.heappush(running, (span.done_at, total))
        longest = max(longest, total)
    return longest
