"""Whose call it is: the task or metric of one trial. The runner sets the scope, and every call finds it."""

import asyncio
import heapq
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError as ThreadCancelled
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from ..core.call import Call, Message, split_reasoning
from ..core.errors import Halted, RowError, UsageError, log
from ..core.hashing import digest
from ..core.run import HostUse
from ..core.runtime import on_loop, running_loop
from ..core.secrets import Masked, notice_secrets, without_credentials
from .call_store import Replay
from .endpoint import Answer
from .errors import describe, is_forgotten, may_be_billed, may_pass
from .gateway import Gateway
from .request import CallFailure, Request, StartOver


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


BEAT_S = 0.02
_STALL_S = 0.06
_FEW_STALLS = 3  # a few come from the imports of a first call, whatever the code
_TOLERATED_SHARE = 0.25


class LoopLagMonitor:
    """Use it on its loop's thread. Other threads may only read `last_beat`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.last_beat = time.perf_counter()
        self._count = 0
        self._seconds = 0.0
        self._told = False

    def beat(self) -> float:
        """Note that the loop is alive. Call it at least every BEAT_S. Gives the time."""
        now = time.perf_counter()
        if (gap := now - self.last_beat) > _STALL_S:
            self._count += 1
            self._seconds += gap
        self.last_beat = now
        return now

    def start(self) -> tuple[float, float]:
        """Start to time something. Give the result to `latency`."""
        return self.beat(), self._seconds

    def latency(self, start: tuple[float, float]) -> float | None:
        """The time since `start`, or None if the loop was blocked for much of it.

        A stall counts from the next beat, so code that has just blocked for its own reasons is timed rightly.
        """
        seconds, stalled = time.perf_counter() - start[0], self._seconds - start[1]
        return seconds if self._count <= _FEW_STALLS or stalled <= _TOLERATED_SHARE * seconds else None

    def explain_blank(self) -> None:
        """Tell the user, once, why a latency is left blank."""
        if not self._told:
            self._told = True
            log.warning(
                "A task or metric blocks the event loop, so the latencies that this delayed are left blank. "
                "Write such a task as a plain `def`, move its slow step to asyncio.to_thread, or lower --concurrency."
            )


T = TypeVar("T")
MAX_CALLS = 1000
STARTED_IN_A_TRIAL = "tastetest_started_in_a_trial"  # an attribute of such a thread
STRAY_CALL_FIX = (
    "Make the call before the task returns: in the task, in a thread that it starts, or in a "
    "concurrent.futures.ThreadPoolExecutor. Hand work to any other thread with contextvars.copy_context().run."
)
_TOLERATED_WAIT = 0.1  # of the time that the user's code gave a call
_NEGLIGIBLE_WAIT_S, _NOTICEABLE_WAIT_S = 0.05, 0.25
_QUEUED = "its own deadline passed while the call was queued. Lower --concurrency"


class Aborted(asyncio.CancelledError):
    """Ends user code whose trial is over. Like a cancellation, it passes `except Exception` and the SDKs' retries."""


class NeedsThread(Exception):
    """A model was called from where it would hold up the whole run. Nothing was sent."""


class NeedsItsPace(Exception):
    """After replays that took no time, a task asks for a call that it did not make before. It may read a clock."""


class TooManyCalls(RowError):
    """A task or metric seems to be in an endless loop."""


class CannotReplay(RowError):
    """A stored reply held a secret that is not known now. Asking again would draw only such replies anew."""

    def __init__(self, cause: Masked) -> None:
        super().__init__(f"its stored reply cannot be replayed: {cause}. Set that again, or pass --fresh")


_ENDS_THE_TRIAL = (UsageError, Halted, TooManyCalls, CannotReplay, StartOver, NeedsItsPace)


@dataclass(slots=True, eq=False)
class Scope:
    """Makes the calls of one task or metric in one trial, and keeps their record."""

    gateway: Gateway
    trial: str = ""
    """The trial's key: its case, variant and repeat."""
    metric: str | None = None
    model: str | None = None
    """For a `complete()` that names none."""
    rivals: Sequence[str] = ()
    """All the models under test. They are checked together, before any of them is paid for."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The variant's `effort`, `temperature` and `max_tokens`, for `complete()` calls to the model under test."""
    varied: Collection[str] = ()
    """The names of all the variant's settings, those that the task passes on by itself too."""
    replay: Replay = Replay.AT_ONCE
    may_call: bool = True
    splits_reasoning: bool = True
    format_1_key: str = ""
    stalls: LoopLagMonitor | None = None
    on_request: Callable[[str | None, Request], None] | None = None
    on_abort: Callable[[], None] | None = None

    traffic: Traffic = field(default_factory=Traffic)
    pending: int = 0
    ended: bool = False
    aborted: Exception | None = None
    fatal: UsageError | None = None
    """From a failure that was handed to the user's own client, whose code may have a way around it."""
    given_up: dict[object, CallFailure] = field(default_factory=dict)
    pool_jobs: list[Future[Any]] = field(default_factory=list)
    """The work that the code has handed to a thread pool, which may make calls after the code has returned."""
    callers: list[Callable[[], bool]] = field(default_factory=list)
    """For each asyncio task or plain thread that made a call: whether it is still alive."""
    _open: dict[Request, Span] = field(default_factory=dict)
    _keys: set[str] = field(default_factory=set)

    @property
    def calls(self) -> list[Call]:
        return self.traffic.calls

    def end(self, error: Exception) -> None:
        """End the task or metric with `error`, whatever its code goes on to do."""
        if self.on_abort and not self.ended:
            self.aborted, self.ended = error, True
            self.on_abort()

    def abort(self, error: Exception) -> NoReturn:
        """Like `end`, from inside the user's code. Outside a run, just raise the error."""
        if self.on_abort is None:
            raise error
        self.end(error)
        raise Aborted from None

    async def submit(self, make_request: Callable[[], Request]) -> Answer:
        """Make a call from any event loop. Raises CallFailure if it failed for good."""
        span = self._admit()
        try:
            return await on_loop(self.gateway.loop, self._call(make_request, span))
        except _ENDS_THE_TRIAL as error:
            self.abort(error)
        finally:
            span.done_at = time.perf_counter()  # on the caller's side, so that a replay is counted as the call was

    def submit_and_wait(self, make_request: Callable[[], Request]) -> Answer:
        """Make a call from any thread but the gateway's."""
        span = self._admit()
        try:
            return asyncio.run_coroutine_threadsafe(self._call(make_request, span), self.gateway.loop).result()
        except _ENDS_THE_TRIAL as error:
            self.abort(error)
        except ThreadCancelled:
            raise Aborted from None
        finally:
            span.done_at = time.perf_counter()

    def start(self, request: Request) -> Future[Answer]:
        """Start a call whose response the user's code reads while it goes on, from any thread but the gateway's."""
        span = self._admit()

        async def call() -> Answer:
            try:
                return await self._call(lambda: request, span)
            except _ENDS_THE_TRIAL as error:
                self.abort(error)
            finally:
                span.done_at = request.last_byte_at or time.perf_counter()

        return asyncio.run_coroutine_threadsafe(call(), self.gateway.loop)

    def _admit(self) -> Span:
        """Check, on the caller's side, that a call may be made from here."""
        if self.aborted:
            raise Aborted
        if self.ended:
            refuse_stray_call()
        if not self.may_call:
            self.abort(NeedsThread())
        if running_loop() and (task := asyncio.current_task()):
            self.callers.append(partial(_is_running, weakref.ref(task)))
        elif hasattr(thread := threading.current_thread(), STARTED_IN_A_TRIAL):
            self.callers.append(thread.is_alive)
        self.traffic.spans.append(span := Span(time.perf_counter()))
        return span

    async def _call(self, make_request: Callable[[], Request], span: Span) -> Answer:
        if len(self.calls) >= MAX_CALLS:
            raise TooManyCalls(f"it was stopped after {MAX_CALLS:,} calls in one trial")
        self.pending += 1
        try:
            request = make_request()
            if self.on_request:
                self.on_request(self.metric, request)
            return await self._record(request, span)
        except Masked as cause:
            raise CannotReplay(cause) from None
        finally:
            self.pending -= 1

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

    def give_up_waiting(self) -> None:
        """Note that the user's code has returned, though calls are open, and hang up on its streams."""
        for request, span in list(self._open.items()):
            if request.is_handed_over:
                request.hang_up()
            else:
                self.traffic.gave_up = True
                self._blame_the_queue(request, span)

    def _blame_the_queue(self, request: Request, span: Span) -> None:
        """Count a call that the code gave up on as missed, if we had held it back for a fair part of that time."""
        now = time.perf_counter()
        queued = (request.sent_at or now) - span.asked_at
        if span.call and queued > max(_NEGLIGIBLE_WAIT_S, _TOLERATED_WAIT * (now - span.asked_at)):
            self.traffic.missed.append((span.call, _QUEUED))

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


def _is_running(reference: "weakref.ref[asyncio.Task[Any]]") -> bool:
    """The reference is weak because a task holds its scope, and a cycle would be left for the collector."""
    task = reference()
    return task is not None and not task.done()


current_scope: ContextVar[Scope | None] = ContextVar("tastetest_scope", default=None)
open_runs: list[Callable[[UsageError], None]] = []
"""The way to stop each run that is going on in this process."""


def refuse_stray_call() -> NoReturn:
    """A call during a run that belongs to no trial could be neither counted nor replayed, so it stops the run."""
    error = UsageError(
        "A model was called from a thread or a background task that belongs to no trial, "
        f"so that call was not sent. {STRAY_CALL_FIX}"
    )
    for stop in open_runs:
        stop(error)
    raise Aborted


def _leave_runs() -> None:
    """A forked process has no gateway thread, so its calls go straight out."""
    open_runs.clear()
    current_scope.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_runs)
