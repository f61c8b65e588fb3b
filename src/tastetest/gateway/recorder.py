"""Gets the answers to the calls of one task or metric, and records what happened to each."""

import asyncio
import heapq
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.call import Call, Message, split_reasoning
from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.run import HostUse
from ..core.secrets import notice_secrets, without_credentials
from .call_store import Replay
from .endpoint import Answer
from .errors import describe, is_forgotten, may_be_billed, may_pass
from .gateway import Gateway
from .request import CallFailure, Request, StartOver

_TOLERATED_WAIT = 0.1  # of the time that the user's code gave a call
_NEGLIGIBLE_WAIT_S, _NOTICEABLE_WAIT_S = 0.05, 0.25
_QUEUED = "its own deadline passed while the call was queued. Lower --concurrency"


class NeedsItsPace(Exception):
    """After replays that took no time, a task asks for a call that it did not make before. It may read a clock."""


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


@dataclass(slots=True, eq=False)
class CallRecorder:
    """Gives each call its key in the journal, passes it to the gateway, and records the outcome in `traffic`."""

    gateway: Gateway
    trial: str = ""
    """The trial's key: its case, variant and repeat."""
    metric: str | None = None
    """The metric's name, or None for a task."""
    replay: Replay = Replay.AT_ONCE
    splits_reasoning: bool = True
    """Whether reasoning that is written into a reply's text is moved to `Reply.reasoning`."""
    format_1_key: str = ""
    """What the keys of these calls were made from in a journal of format 1."""

    traffic: Traffic = field(default_factory=Traffic)
    fatal: UsageError | None = None
    """A failure that every call would meet. It stops the run unless the user's code works around it."""
    _open: dict[Request, Span] = field(default_factory=dict)
    _keys: set[str] = field(default_factory=set)

    @property
    def calls(self) -> list[Call]:
        return self.traffic.calls

    @property
    def was_hurried(self) -> bool:
        """Whether all of a task's calls were replayed, in noticeably less time than they first took."""
        if self.replay is not Replay.AT_ONCE or self.metric is not None or not self.gateway.store.has_replies:
            return False
        if self.gateway.store.is_timed(self.trial) or not all(
            call.reply and call.reply.replayed for call in self.calls
        ):
            return False
        return self.traffic.latency(self.calls) > _NOTICEABLE_WAIT_S

    async def _record(self, request: Request, span: Span) -> Answer:
        """Get a call's answer, and keep what came of it. Asking after a background job is a part of the job's call."""
        traffic, body = self.traffic, request.body
        own_key, key = self._take_key(request)
        if self.gateway.store.has_replies and self._may_have_been_hurried(key):
            raise NeedsItsPace
        if job := traffic.jobs.get(request.polled_job):
            call = span.call = job.call
        else:
            kind = request.protocol.kind
            call = span.call = Call(request.model, request.route.address, (), {}, time.time(), self.metric, kind=kind)
            traffic.calls.append(call)
            traffic.describe(call, request)
        self._open[request] = span
        try:
            answer = await self.gateway.call(request, key, self.replay)
        except (CallFailure, asyncio.CancelledError) as error:
            self._note_failure(request, call, error, own_key)
            raise
        except BaseException:
            self._keys.discard(own_key)
            traffic.calls = [other for other in traffic.calls if other is not call or other.reply]  # it was never made
            raise
        finally:
            del self._open[request]
            span.held_s = (request.sent_at or time.perf_counter()) - span.asked_at
            call.adjustments = request.adjustments
            if request.body is not body:
                traffic.describe(call, request)
        call.reply = reply = answer.reply
        traffic.has_just_failed = False
        if answer.response.status >= 400:  # a refusal that the user's own client gets as an error
            call.error = describe(CallFailure.from_response(answer.response))
        if self.splits_reasoning:
            reply.text, thought = split_reasoning(reply.text)
            reply.reasoning = reply.reasoning or thought
        if answer.response.gave_up:
            traffic.gave_up = True
            if span.held_s > _NOTICEABLE_WAIT_S and request.may_have_had_a_deadline(answer.response):
                self._blame_the_queue(request, span)
        if reply.job or request.polled_job:
            self._follow_job(request, span, own_key)
        return answer

    def give_up_waiting(self) -> None:
        """Note that the user's code has returned, though calls are open, and hang up on its streams."""
        for request, span in list(self._open.items()):
            if request.is_handed_over:
                request.hang_up()
            else:
                self.traffic.gave_up = True
                self._blame_the_queue(request, span)

    def _take_key(self, request: Request) -> tuple[str, str]:
        """The call's key, and the key to use: an earlier run may have left it under that of an older format."""
        start = f"{self.trial}-{digest(self.metric, *request.identity)[:20]}"
        sample = 1
        while (key := f"{start}-{sample}") in self._keys:  # the same request made twice is two samples
            sample += 1
        self._keys.add(key)
        store, older = self.gateway.store, []
        if self.format_1_key:
            older.append(f"{digest(self.format_1_key, *request.identity)}-{sample}")
        if store.resumes_format_2:
            older.append(f"{self.trial}-{digest(self.metric, *request.format_2_identity())[:20]}-{sample}")
        if older and self.replay is not Replay.OFF and not store.has(key):
            for old in older:
                if store.has(old) or self.gateway.batches.holds(old):
                    return key, old
        return key, key

    def _may_have_been_hurried(self, key: str) -> bool:
        """Whether the task may once have ended here. A trial of one call may have no stored outcome to tell by."""
        store = self.gateway.store
        return not store.has(key) and self.was_hurried and (len(self.calls) == 1 or bool(store.outcome(self.trial)))

    def _follow_job(self, request: Request, span: Span, own_key: str) -> None:
        call, jobs = span.call, self.traffic.jobs
        assert call and call.reply
        if call.reply.job:
            span.call = None  # its time is that of the request which finds it ended
            jobs.setdefault(call.reply.job, Job(call, request))
            if request.polled_job:
                self._keys.discard(own_key)  # only the last of them is stored, so a replay need not ask twice
        else:
            jobs.pop(request.polled_job, None)

    def _note_failure(self, request: Request, call: Call, error: BaseException, own_key: str) -> None:
        if isinstance(error, CallFailure) and self._cannot_go_on(request, error):
            raise StartOver from None
        if isinstance(error, CallFailure) and not error.is_deadline:
            self._keys.discard(own_key)  # a second try takes its place, and is found there on a resume
            call.error, call.may_be_billed = describe(error), may_be_billed(error)
            self.fatal = error.fatal or self.fatal
            if may_pass(error) or request.polled_job:
                self.traffic.missed.append((call, call.error))
            return
        call.error = describe(error) if isinstance(error, CallFailure) else "the call was cancelled"
        call.may_be_billed = request.sent_at is not None
        self.traffic.gave_up = True
        if not isinstance(error, CallFailure):  # a client's own timeout starts only when its request leaves
            self._blame_the_queue(request, self._open[request])

    def _cannot_go_on(self, request: Request, failure: CallFailure) -> bool:
        """Whether the request needs a replayed reply that the provider has forgotten, or a replayed job failed."""
        if not any(call.reply and call.reply.replayed for call in self.calls):
            return False
        if request.polled_job:
            return failure.response is not None and failure.response.status in (200, 404)
        return is_forgotten(failure) or (failure.status == 404 and request.protocol.uses_stored_state(request.body))

    def _blame_the_queue(self, request: Request, span: Span) -> None:
        """Count a call that the code gave up on as missed, if we had held it back for a fair part of that time."""
        now = time.perf_counter()
        queued = (request.sent_at or now) - span.asked_at
        if span.call and queued > max(_NEGLIGIBLE_WAIT_S, _TOLERATED_WAIT * (now - span.asked_at)):
            self.traffic.missed.append((span.call, _QUEUED))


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
