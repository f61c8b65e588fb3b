"""Ties each call to the task or metric that made it. The runner sets `current_scope`, and every call reads it."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError as ThreadCancelled
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from ..core.errors import Halted, RowError, UsageError
from ..core.runtime import on_loop, running_loop
from ..core.secrets import Masked
from .endpoint import Answer
from .gateway import NoKey
from .loop_lag import LoopLagMonitor
from .recorder import CallRecorder, RerunAtOriginalSpeed, Span
from .request import CallFailure, Request, StartOver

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


_ENDS_THE_TRIAL = (UsageError, Halted, TooManyCalls, CannotReplay, NoKey, StartOver, RerunAtOriginalSpeed)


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

    async def _call(self, make_request: Callable[[], Request], span: Span) -> Answer:
        """Build the request and get its answer. Runs on the gateway's loop."""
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


def refuse_stray_call() -> NoReturn:
    """Stop the run because of a call that belongs to no trial, which could be neither counted nor replayed."""
    error = UsageError(
        "A model was called from a thread or a background task that belongs to no trial, "
        f"so that call was not sent. {STRAY_CALL_FIX}"
    )
    for stop in open_runs:
        stop(error)
    raise Aborted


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
