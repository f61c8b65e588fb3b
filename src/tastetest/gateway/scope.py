"""Whose call it is: the task or metric of one trial. The runner sets the scope, and every call finds it."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError as ThreadCancelled
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

from ..core.call import Call
from ..core.errors import Halted, RowError, UsageError, log
from ..core.hashing import digest
from ..core.reasoning import split_reasoning
from ..core.threads import on_loop
from .endpoint import Answer
from .errors import can_retry, describe
from .gateway import Gateway
from .providers import is_same_model
from .request import CallFailure, Request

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


class Aborted(asyncio.CancelledError):
    """Ends user code whose trial is over. Like a cancellation, it passes `except Exception` and the SDKs' retries."""


class NeedsThread(Exception):
    """A model was called from where it would hold up the whole run. Nothing was sent."""


class TooManyCalls(RowError):
    """A task or metric seems to be in an endless loop."""


@dataclass(slots=True, eq=False)
class Scope:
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
    replay: bool = True
    may_call: bool = True
    splits_reasoning: bool = True
    format_1_key: str = ""
    stalls: LoopLagMonitor | None = None
    on_request: Callable[[str | None, Request], None] | None = None
    on_abort: Callable[[], None] | None = None

    calls: list[Call] = field(default_factory=list)
    waited_s: float = 0
    """The time of the calls to `model`, without queues and retries. Calls that were made together count once."""
    pending: int = 0
    ended: bool = False
    aborted: Exception | None = None
    fatal: UsageError | None = None
    """From a failure that was handed to the user's own client, whose code may have a way around it."""
    given_up: dict[object, CallFailure] = field(default_factory=dict)
    missed: list[tuple[Call, str]] = field(default_factory=list)
    """The calls whose reply the user's code did not get in time, or at all, for reasons that may pass, and why."""
    callers: list[Callable[[], bool]] = field(default_factory=list)
    """For each asyncio task or plain thread that made a call: whether it is still alive."""
    _open: dict[Request, tuple[Call, float]] = field(default_factory=dict)
    _keys: set[str] = field(default_factory=set)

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
        self._admit()
        if task := asyncio.current_task():
            self.callers.append(partial(_is_running, weakref.ref(task)))
        try:
            started_at = self.waited_s
            return self._count_time(started_at, *await on_loop(self.gateway.loop, self._call(make_request)))
        except (UsageError, Halted, TooManyCalls) as error:
            self.abort(error)

    def submit_and_wait(self, make_request: Callable[[], Request]) -> Answer:
        """Make a call from any thread but the gateway's."""
        self._admit()
        if hasattr(thread := threading.current_thread(), STARTED_IN_A_TRIAL):
            self.callers.append(thread.is_alive)
        work, started_at = self._call(make_request), self.waited_s
        try:
            return self._count_time(started_at, *asyncio.run_coroutine_threadsafe(work, self.gateway.loop).result())
        except (UsageError, Halted, TooManyCalls) as error:
            self.abort(error)
        except ThreadCancelled:
            raise Aborted from None

    def _count_time(self, started_at: float, model: str, answer: Answer) -> Answer:
        """This runs on the caller's side, so that a replayed call is counted as it was the first time."""
        if self.model is None or is_same_model(self.model, model):
            self.waited_s = max(self.waited_s, started_at + (answer.reply.latency_s or 0))
        return answer

    def _admit(self) -> None:
        if self.aborted:
            raise Aborted
        if self.ended:
            refuse_stray_call()
        if not self.may_call:
            self.abort(NeedsThread())

    async def _call(self, make_request: Callable[[], Request]) -> tuple[str, Answer]:
        if len(self.calls) >= MAX_CALLS:
            raise TooManyCalls(f"it was stopped after {MAX_CALLS:,} calls in one trial")
        self.pending += 1
        try:
            request = make_request()
            if self.on_request:
                self.on_request(self.metric, request)
            return request.model, await self._record(request)
        finally:
            self.pending -= 1

    async def _record(self, request: Request) -> Answer:
        own_key, key = self._take_key(request)
        call = Call(request.model, request.route.address, (), {}, time.time(), self.metric)
        self.calls.append(call)
        self._open[request] = call, time.perf_counter()
        try:
            answer = await self.gateway.call(request, key, replay=self.replay)
        except BaseException as error:
            self._keys.discard(own_key)  # a second try takes its place, and is found there on a resume
            if isinstance(error, CallFailure):
                call.error = describe(error)
                if can_retry(error):
                    self.missed.append((call, call.error))
            elif isinstance(error, asyncio.CancelledError):
                call.error = "the call was cancelled"
                self.give_up_waiting([request])
            else:
                self.calls = [other for other in self.calls if other is not call]  # it was never made
            raise
        finally:
            del self._open[request]
            call.adjustments = request.adjustments
            call.messages, call.settings = request.protocol.read_request(request.body)
        call.reply = reply = answer.reply
        if self.splits_reasoning:
            reply.text, thought = split_reasoning(reply.text)
            reply.reasoning = reply.reasoning or thought
        return answer

    def give_up_waiting(self, requests: Sequence[Request] | None = None) -> None:
        """The user's code no longer waits for these calls, or by default for any. Our queue may be to blame."""
        now = time.perf_counter()
        for request, (call, started) in list(self._open.items()):
            queued = (request.sent_at or now) - started
            if (requests is None or request in requests) and queued > _TOLERATED_WAIT * (now - started):
                self.missed.append((call, "its own deadline passed while the call was queued. Lower --concurrency"))

    def _take_key(self, request: Request) -> tuple[str, str]:
        """The call's key, and the key to use: an earlier run may have left it under format 1's."""
        start = f"{self.trial}-{digest(self.metric, *request.identity)[:20]}"
        sample = 1
        while (key := f"{start}-{sample}") in self._keys:  # the same request made twice is two samples
            sample += 1
        self._keys.add(key)
        if self.format_1_key and self.replay and not self.gateway.store.has(key):
            old = f"{digest(self.format_1_key, *request.identity)}-{sample}"
            if self.gateway.store.has(old) or self.gateway.batches.holds(old):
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
