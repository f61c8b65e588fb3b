"""Ties each call to the task or metric that made it, gets its answer, and records what happened to it.

The runner sets `current_scope`, and every call reads it.
"""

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
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote_plus

from ..core.call import Call, Message, split_reasoning
from ..core.encryption import has_local_key, local_key
from ..core.errors import Halted, RowError, UsageError
from ..core.hashing import digest
from ..core.passwords import Passwords
from ..core.run import HostUse
from ..core.runtime import LoopLagMonitor, on_loop, running_loop
from ..core.secrets import (
    FROM_A_LOG,
    Masked,
    holds_logged_secret,
    mask,
    may_be_guessed,
    secrets_in,
    without_credentials,
)
from .call_store import Replay
from .endpoint import Answer
from .errors import describe, is_forgotten, is_temporary, may_be_billed
from .gateway import Gateway, NoKey
from .request import CallFailure, Request, StartOver

_TOLERATED_WAIT = 0.1  # of the time that the user's code gave a call
_NEGLIGIBLE_WAIT_S, _NOTICEABLE_WAIT_S = 0.05, 0.25
_QUEUED = "its own deadline passed while the call was queued. Lower --concurrency"
MAX_CALLS = 1000
STARTED_IN_A_TRIAL = "tastetest_started_in_a_trial"  # an attribute that marks the threads which a trial started
STRAY_CALL_FIX = (
    "Make the call before the task returns: in the task, in a thread that it starts, or in a "
    "concurrent.futures.ThreadPoolExecutor. Hand work to any other thread with contextvars.copy_context().run."
)

current_scope: ContextVar["Scope | None"] = ContextVar("tastetest_scope", default=None)
open_runs: list[Callable[[UsageError], None]] = []
"""For each run in this process, a function that stops it."""


class Aborted(asyncio.CancelledError):
    """Ends user code whose trial is over. Like a cancellation, it passes `except Exception` and the SDKs' retries."""


class NeedsThread(Exception):
    """The code must be run again in a thread, since its call would block the whole run. Nothing was sent."""


class TooManyCalls(RowError):
    """A task or metric seems to be in an endless loop."""


class CannotReplay(RowError):
    """A stored reply has a masked secret whose value is no longer known.

    The call is not sent again, since resampling only such replies would bias the run.
    """

    def __init__(self, cause: Masked) -> None:
        super().__init__(f"its stored reply cannot be replayed: {cause}. Set that again, or pass --fresh")


class WouldLeak(RowError):
    """A metric's call holds a secret from a log, which was put back for the metric's own code alone."""


class RerunAtOriginalSpeed(Exception):
    """The task has to be run again, with each replay taking as long as the original call.

    After instant replays it asked for a call that it did not make before, perhaps because it reads a clock.
    """


_ENDS_THE_TRIAL = (UsageError, Halted, TooManyCalls, CannotReplay, WouldLeak, NoKey, StartOver, RerunAtOriginalSpeed)


@dataclass(slots=True)
class Span:
    """The time from when the user's code made a request until it had the answer."""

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
    """The record of all the HTTP requests of one task or metric."""

    calls: list[Call] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    missed: list[tuple[Call, str]] = field(default_factory=list)
    """The calls whose reply came late or never for a temporary reason, each with that reason."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By id, the background jobs that have not been seen to end."""
    gave_up: bool = False
    """Whether the code stopped waiting for some reply, so that its outcome depends on when the replies came."""
    hosts: dict[str, HostUse] = field(default_factory=dict)
    """By host, the counts of requests that were not model calls."""
    held_back: dict[object, str] = field(default_factory=dict)
    """For each such request that we throttled and that has no response yet: its host, and the reason."""
    has_just_failed: bool = False
    """Whether the latest request was not a model call, and failed outside the app, as with a 5xx."""
    _messages: dict[tuple[str, str, str], list[Message]] = field(default_factory=dict)
    _with_passwords: set[int] = field(default_factory=set)  # the ids of some of those

    def describe(self, call: Call, request: Request, passwords: Passwords) -> None:
        """Fill in a call's messages and settings, and remember any secrets in them, since the reply may repeat them."""
        messages, settings = request.protocol.read_request(request.body)
        call.messages = [self._deduplicate(message, passwords) for message in messages]
        call.settings = without_credentials(settings) if request.may_hold_credentials else settings
        if self.calls and call.settings == self.calls[-1].settings:
            call.settings = self.calls[-1].settings

    def sends_a_password(self, call: Call) -> bool:
        """Whether a described call holds a secret that might be guessed from a hash of it."""
        return bool(self._with_passwords) and not self._with_passwords.isdisjoint(map(id, call.messages))

    def _deduplicate(self, message: Message, passwords: Passwords) -> Message:
        """Return an equal earlier message if there is one, since an agent resends its whole conversation."""
        alike = self._messages.setdefault((message.role, message.text, message.tool_call_id), [])
        for earlier in reversed(alike):
            if earlier == message:
                return earlier
        alike.append(message)
        if message.role == "tool":
            passwords.notice(message.text)
        if passwords.are_in(message) or any(may_be_guessed(secret.value) for secret in secrets_in(message.text)):
            self._with_passwords.add(id(message))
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
    def has_replays(self) -> bool:
        """Whether any call was answered with a stored reply."""
        for call in self.calls:
            if call.reply and call.reply.replayed:
                return True
        return False

    @property
    def held_s(self) -> float:
        """How much longer the code took because we made its requests wait."""
        if len(self.spans) == 1:
            return self.spans[0].held_s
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

    answers: dict[str, Answer] | None = None
    """If given, each answer is kept here by its key, and a call that is here already is not sent again."""

    traffic: Traffic = field(default_factory=Traffic)
    fatal: UsageError | None = None
    """A failure that every call would meet. It stops the run unless the user's code works around it."""
    _open: dict[Request, Span] = field(default_factory=dict)
    _keys: dict[str, None] = field(default_factory=dict)  # in the order of the calls

    @property
    def calls(self) -> list[Call]:
        return self.traffic.calls

    @property
    def was_hurried(self) -> bool:
        """Whether all of a task's calls were replayed, in noticeably less time than they first took."""
        store = self.gateway.store
        if self.replay is not Replay.AT_ONCE or self.metric is not None or not store.has_replies:
            return False
        if store.is_timed(self.trial):
            return False
        return self._has_only_replays() and self.traffic.latency(self.calls) > _NOTICEABLE_WAIT_S

    def _has_only_replays(self) -> bool:
        return all(call.reply and call.reply.replayed for call in self.calls)

    async def _record(self, request: Request, span: Span) -> Answer:
        """Get a call's answer from the gateway, and record the call whether or not it succeeds."""
        traffic, original_body = self.traffic, request.body
        job = traffic.jobs.get(request.polled_job)  # polling is part of the call that started the job
        call = job.call if job else self._new_call(request)
        own_key, stored_key = self._assign_key(request, is_secret=traffic.sends_a_password(call))
        if self.gateway.store.has_replies and self._may_be_extra_call(stored_key):
            raise RerunAtOriginalSpeed
        span.call = call
        if not job:
            traffic.calls.append(call)
        self._open[request] = span
        try:
            answer = await self._answer(request, stored_key)
        except (CallFailure, asyncio.CancelledError) as error:
            self._note_failure(request, call, error, own_key)
            raise
        except BaseException:  # the call was never made
            self._keys.pop(own_key, None)
            traffic.calls = [other for other in traffic.calls if other is not call or other.reply]
            raise
        finally:
            del self._open[request]
            span.held_s = (request.sent_at or time.perf_counter()) - span.asked_at
            call.adjustments = request.adjustments
            if request.body is not original_body:  # it was revised for a retry
                traffic.describe(call, request, self.gateway.passwords[self.trial])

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
                self._note_if_queued_too_long(request, span)
        if reply.job or request.polled_job:
            self._track_job(request, span, own_key)
        return answer

    async def _answer(self, request: Request, key: str) -> Answer:
        if self.answers is None:
            return await self.gateway.call(request, key, self.replay)
        if key in self.answers:
            await request.replay(self.answers[key].response, is_timed=False)
        else:
            self.answers[key] = await self.gateway.call(request, key, self.replay)
        return self.answers[key]

    def _new_call(self, request: Request) -> Call:
        call = Call(request.model, request.route.address, (), {}, time.time(), self.metric, kind=request.protocol.kind)
        self.traffic.describe(call, request, self.gateway.passwords[self.trial])
        return call

    def give_up_waiting(self) -> None:
        """Close the open streams, and mark other open calls as abandoned, because the user's code has returned."""
        for request, span in list(self._open.items()):
            if request.is_handed_over:
                request.hang_up()
            else:
                self.traffic.gave_up = True
                self._note_if_queued_too_long(request, span)

    def has_only_accepted_replies(self) -> bool:
        """Whether there were calls, and a baseline's own replies answered them all."""
        store = self.gateway.store
        if not (store.has_baseline and self.calls):
            return False
        return self._has_only_replays() and all(map(store.is_accepted, self._keys))

    def _assign_key(self, request: Request, *, is_secret: bool) -> tuple[str, str]:
        """Return the call's own key, and the key to look it up by, which differs if an older format stored it.

        If the request `is_secret`, its keys depend on the local key too, so that they confirm no guess.
        """
        prefix = self._key_prefix(request.identity, is_secret)
        sample = 1
        while f"{prefix}-{sample}" in self._keys:  # the same request made twice is two samples
            sample += 1
        key = f"{prefix}-{sample}"
        self._keys[key] = None

        store = self.gateway.store
        old_keys = []
        if self.format_1_key:
            old_keys.append(f"{digest(self.format_1_key, *request.identity)}-{sample}")
        if store.resumes_format_2 or store.has_baseline:
            old_keys.append(f"{self._key_prefix(request.format_2_identity(), False)}-{sample}")
        portable_key = f"{self._key_prefix(request.portable_identity(), is_secret)}-{sample}"
        store.expect(key, portable_key, old_keys)
        if (store.has_replies or self.gateway.batches.were_left_open) and not store.has(key) and has_local_key():
            # Whether a word is known as a password may depend on which trial came first.
            for identity in (request.identity, request.portable_identity()):
                old_keys.append(f"{self._key_prefix(identity, not is_secret)}-{sample}")
            store.expect(key, portable_key, old_keys)
        if old_keys and self.replay is not Replay.OFF and not store.has(key):
            for old_key in old_keys:
                if store.has(old_key) or self.gateway.batches.holds(old_key):
                    return key, old_key
        return key, key

    def _key_prefix(self, identity: tuple[object, object], is_secret: bool) -> str:
        salt = [local_key()] if is_secret else []
        return f"{self.trial}-{digest(self.metric, *identity, *salt)[:20]}"

    def _may_be_extra_call(self, key: str) -> bool:
        """Whether the task finished last time without making this call.

        Instant replies may have left it time for more calls, so it has to run again at the original speed.
        Trials of one call seldom store an outcome, so they are assumed to have finished.
        """
        store = self.gateway.store
        if store.has(key) or not self.was_hurried:
            return False
        return len(self.calls) == 1 or bool(store.outcome(self.trial))

    def _track_job(self, request: Request, span: Span, own_key: str) -> None:
        """Keep `traffic.jobs` up to date after a request that started or polled a background job."""
        call, jobs = span.call, self.traffic.jobs
        assert call and call.reply
        if call.reply.job:
            span.call = None  # only the poll that finds the job ended counts towards latency
            jobs.setdefault(call.reply.job, Job(call, request))
            if request.polled_job:
                self._keys.pop(own_key, None)  # only the last poll is stored, so a replay polls once
        else:
            jobs.pop(request.polled_job, None)

    def _note_failure(self, request: Request, call: Call, error: BaseException, own_key: str) -> None:
        """Record a call that failed for good, timed out in the user's client, or was cancelled."""
        if not isinstance(error, CallFailure):
            self._note_abandoned(request, call, "the call was cancelled")
            self._note_if_queued_too_long(request, self._open[request])
        elif self._depends_on_lost_state(request, error):
            raise StartOver from None
        elif error.is_deadline:  # the client's timeout starts when the request leaves, so our queue is not the cause
            self._note_abandoned(request, call, describe(error))
        else:
            self._keys.pop(own_key, None)  # a second try takes its place, and is found there on a resume
            call.error = describe(error)
            call.may_be_billed = may_be_billed(error)
            self.fatal = error.fatal or self.fatal
            if is_temporary(error) or request.polled_job:
                self.traffic.missed.append((call, call.error))

    def _note_abandoned(self, request: Request, call: Call, reason: str) -> None:
        call.error = reason
        call.may_be_billed = request.sent_at is not None
        self.traffic.gave_up = True

    def _depends_on_lost_state(self, request: Request, failure: CallFailure) -> bool:
        """Whether the request failed because the provider has forgotten a replayed reply, or a replayed job failed."""
        if not self.traffic.has_replays:
            return False
        if request.polled_job:
            return failure.response is not None and failure.response.status in (200, 404)
        return is_forgotten(failure) or (failure.status == 404 and request.protocol.uses_stored_state(request.body))

    def _note_if_queued_too_long(self, request: Request, span: Span) -> None:
        """Count an abandoned call as missed, if it spent a fair part of the code's wait in our queue."""
        now = time.perf_counter()
        queued = (request.sent_at or now) - span.asked_at
        if span.call and queued > max(_NEGLIGIBLE_WAIT_S, _TOLERATED_WAIT * (now - span.asked_at)):
            self.traffic.missed.append((span.call, _QUEUED))


@dataclass(slots=True, eq=False)
class Scope(CallRecorder):
    """One task or metric of one trial, while it runs.

    It decides whether the code may make a call, moves the call to the gateway's thread, and can abort the code.
    """

    # What `complete()` takes from the variant.
    model: str | None = None
    """The model for a call that names none."""
    rivals: Sequence[str] = ()
    """All the models under test. They are checked together, before any of them is paid for."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The variant's `effort`, `temperature` and `max_tokens`, for calls to the model under test."""
    varied: Collection[str] = ()
    """The names of all the variant's settings, including those that the task passes on by itself."""

    # Set by the runner.
    may_call: bool = True
    """False while the code runs where waiting for a call would block the whole run."""
    is_a_judge: bool = False
    """If so it was shown only masks, so a word in its request is a log's password only by chance."""
    stalls: LoopLagMonitor | None = None
    on_request: Callable[[str | None, Request], None] | None = None
    """Called with the metric's name and each request, before it is sent or replayed."""
    on_abort: Callable[[], None] | None = None
    """Wakes the runner when the code is aborted. None outside a run."""

    # The state of the user's code.
    pending: int = 0
    """How many calls are under way."""
    ended: bool = False
    aborted: Exception | None = None
    """The error that ended the code early."""
    failures: dict[object, CallFailure] = field(default_factory=dict)
    """By `Request.identity`, the calls of the user's own client that the gateway has given up on."""
    pool_jobs: list[Future[Any]] = field(default_factory=list)
    """The work that the code has handed to a thread pool, which may make calls after the code has returned."""
    callers: list[Callable[[], bool]] = field(default_factory=list)
    """For each asyncio task or plain thread that made a call: whether it is still alive."""

    def end(self, error: Exception) -> None:
        """End the task or metric with `error`, whatever its code goes on to do."""
        if self.on_abort and not self.ended:
            self.aborted, self.ended = error, True
            self.on_abort()

    def abort(self, error: Exception) -> NoReturn:
        """Like `end`, but called from inside the user's code, which it unwinds. Outside a run, raises `error`."""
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
        """Make a call and block until it is answered. Use it from any thread but the gateway's."""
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
        """Start a streamed call without waiting for it. Use it from any thread but the gateway's."""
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
        """Check that the code may make a call now, and start timing it. Runs on the caller's thread."""
        if self.aborted:
            raise Aborted
        if self.ended:
            refuse_stray_call()
        if not self.may_call:
            self.abort(NeedsThread())
        task = asyncio.current_task() if running_loop() else None
        if task:
            self.callers.append(partial(_is_running, weakref.ref(task)))
        elif hasattr(threading.current_thread(), STARTED_IN_A_TRIAL):
            self.callers.append(threading.current_thread().is_alive)
        span = Span(time.perf_counter())
        self.traffic.spans.append(span)
        return span

    def would_leak(self, request: object) -> bool:
        """Whether a metric's request holds a secret that was put back from a log."""
        if self.metric is None:
            return False
        passwords = None if self.is_a_judge else self.gateway.passwords.get(self.trial)
        if passwords and passwords.are_in((request, unquote_plus(str(request))), FROM_A_LOG):
            return True
        return holds_logged_secret(request)

    async def _call(self, make_request: Callable[[], Request], span: Span) -> Answer:
        """Build the request and get its answer. Runs on the gateway's loop."""
        if len(self.calls) >= MAX_CALLS:
            raise TooManyCalls(f"it was stopped after {MAX_CALLS:,} calls in one trial")
        self.pending += 1
        try:
            request = make_request()
            if self.would_leak(request.body):
                raise WouldLeak("its call was not sent, since it holds a secret from a log. judge() is shown masks")
            if self.on_request:
                self.on_request(self.metric, request)
            return await self._record(request, span)
        except Masked as cause:
            raise CannotReplay(cause) from None
        finally:
            self.pending -= 1


def as_stored(text: str, scope: Scope | None) -> str:
    """A text without its trial's passwords or any other secret, so that a hash of it may be written."""
    passwords = scope.gateway.passwords.get(scope.trial) if scope else None
    return mask(passwords.hide(text) if passwords else text)


def refuse_stray_call() -> NoReturn:
    """Stop the run because of a call that belongs to no trial, which could be neither counted nor replayed."""
    error = UsageError(
        "A model was called from a thread or a background task that belongs to no trial, "
        f"so that call was not sent. {STRAY_CALL_FIX}"
    )
    for stop in open_runs:
        stop(error)
    raise Aborted


def _longest_chain(spans: Iterable[Span], seconds: Callable[[Span], float]) -> float:
    """The critical path: the highest sum of `seconds` over spans that ran one after another."""
    longest = longest_done = 0.0
    running: list[tuple[float, float]] = []  # when each will be done, with the sum up to then
    for span in spans:
        while running and running[0][0] <= span.asked_at:
            longest_done = max(longest_done, heapq.heappop(running)[1])
        total = longest_done + seconds(span)
        heapq.heappush(running, (span.done_at, total))
        longest = max(longest, total)
    return longest


def _is_running(reference: "weakref.ref[asyncio.Task[Any]]") -> bool:
    """Whether a task is still running. A strong reference would form a cycle, since a task holds its scope."""
    task = reference()
    return task is not None and not task.done()


def _leave_runs() -> None:
    """Let the calls of a forked process go straight out, since it has no gateway thread."""
    open_runs.clear()
    current_scope.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_runs)
