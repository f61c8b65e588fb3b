"""Runs the user's tasks and metrics, and times them out.

The thread that starts a run keeps running the user's code: async functions on an event loop, and sync metrics while
that loop is paused. So whatever was opened at import, such as a SQLite connection, works in them. Sync tasks run in
threads. None of this can hold up the gateway, which has its own thread.
"""

import asyncio
import contextvars
import enum
import math
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from ..core.errors import Halted, RowError
from ..core.runtime import in_thread, left_running
from ..gateway.loop_lag import BEAT_S, LoopLagMonitor
from ..gateway.scope import Aborted, NeedsThread, Scope, current_scope
from ..gateway.transports import wrapped

T = TypeVar("T")
_CLEANUP_TIMEOUT_S = 1.0  # for the `finally` blocks of cancelled tasks
_POOL_PATIENCE_S = 5.0  # a job that makes no call for so long is taken for a worker that never ends


class RunOn(enum.Enum):
    """Where a task or metric runs."""

    LOOP = enum.auto()
    """An async function."""
    THREAD = enum.auto()
    """A sync task, or a sync metric that calls a model."""
    MAIN_THREAD = enum.auto()
    """Any other sync metric. The loop is paused while it runs."""


class TimedOut(RowError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out: it did not return within {seconds:g} s, its model calls aside (--timeout)")


class Result(NamedTuple):
    """What a task or metric returned, or else what it raised."""

    value: Any = None
    latency_s: float | None = None
    error: BaseException | None = None


@dataclass(slots=True)
class _Job:
    """One call of a task or metric, while it runs. `own_seconds` is the time that counts toward its timeout."""

    done: "asyncio.Future[Result]"
    task: "asyncio.Task[None] | None" = None
    own_seconds: float = 0.0
    started_at: float = field(default_factory=time.perf_counter)

    def finish(self, result: Result) -> None:
        if not self.done.done():
            self.done.set_result(result)


class UserCode:
    """Owns the event loop on which the user's code runs. `drive` runs the loop, and `call` runs one function."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.loop = asyncio.new_event_loop()
        self.stalls = LoopLagMonitor(self.loop)
        self.interrupted: Halted | None = None
        self.heartbeats = 0
        self._jobs: dict[Scope, _Job] = {}
        self._on_hang: dict[Scope, Callable[[], None] | None] = {}
        self._task_scopes: WeakKeyDictionary[asyncio.Task[Any], Scope] = WeakKeyDictionary()
        if sys.version_info < (3, 12):
            self.loop.set_task_factory(self._create_task)
        self._main_thread_queue: deque[Callable[[], None]] = deque()
        self._main_thread_scope: Scope | None = None
        self._checked_at = time.perf_counter()
        self._earliest_start_of_ended_jobs = math.inf  # of those that have ended since that check

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        """Create an asyncio task and note its scope, since before Python 3.12 no other thread can read its context."""
        task = asyncio.Task(coroutine, loop=loop, **options)
        context = options.get("context")
        scope = current_scope.get() if context is None else context.get(current_scope)
        if scope:
            self._task_scopes[task] = scope
        return task

    def drive(self, main: Coroutine[Any, Any, T]) -> T:
        """Run `main` on this thread, with all the user's code that it calls."""
        task = self.loop.create_task(main)
        task.add_done_callback(lambda _: self.loop.stop())
        self.loop.call_soon(self._heartbeat)
        try:
            while not task.done():
                self._run_loop_once()
            return task.result()
        finally:
            self._close()

    def _run_loop_once(self) -> None:
        """Run the loop until it is stopped, and then the sync metrics that stopped it."""
        try:
            self.loop.run_forever()
        except SystemExit:
            pass  # from a task that the user's code started, which is awaited there and fails its row
        except KeyboardInterrupt:
            self.interrupt()
        while self._main_thread_queue:
            self._main_thread_queue.popleft()()

    def _close(self) -> None:
        """Cancel the tasks that are left, give them a moment to clean up, and close the loop."""
        left = asyncio.all_tasks(self.loop)
        for task in left:
            task.cancel()
        closing = self.loop.create_task(asyncio.wait([*left, self.loop.create_task(self.loop.shutdown_asyncgens())]))
        closing.add_done_callback(lambda _: self.loop.stop())
        deadline = time.monotonic() + _CLEANUP_TIMEOUT_S
        self.loop.call_later(_CLEANUP_TIMEOUT_S, self.loop.stop)
        while not closing.done() and time.monotonic() < deadline:
            self._run_loop_once()
        self.loop.set_exception_handler(lambda loop, context: None)  # what is still pending was given up on
        self.loop.close()

    async def call(
        self, function: Callable[[], Any], scope: Scope, run_on: RunOn, on_hang: Callable[[], None] | None = None
    ) -> Result:
        """Run a task or metric within `scope`. Whatever becomes of it is in the result.

        If it times out and keeps this thread, there is no result, and another thread calls `on_hang`.
        """
        self._on_hang[scope] = on_hang
        scope.stalls = self.stalls
        scope.may_call = run_on is not RunOn.MAIN_THREAD
        try:
            result = await self._start(function, scope, run_on)
            if isinstance(result.value, Awaitable) and not scope.aborted:  # as from a lambda around a coroutine
                scope.may_call = True
                result = await self._start(partial(_identity, result.value), scope, RunOn.LOOP)
            if scope.pending:
                scope.give_up_waiting()
            if scope.pending or scope.pool_jobs:
                await self._wait_for_leftover_calls(scope)
        except asyncio.CancelledError:
            scope.end(Halted("the run was stopped"))
            left_running.set()
            raise
        finally:
            scope.ended = True
            job = self._jobs.pop(scope)
            del self._on_hang[scope]
            if job.task:
                job.task.cancel()
                job.task = None  # it holds the scope, which holds the job
            if not scope.aborted:
                self._earliest_start_of_ended_jobs = min(self._earliest_start_of_ended_jobs, job.started_at)
        if scope.aborted and not isinstance(scope.aborted, NeedsThread):
            left_running.set()
        return Result(error=scope.aborted) if scope.aborted else result

    async def _wait_for_leftover_calls(self, scope: Scope) -> None:
        """Wait for the calls that code left behind, in flight or in a pool. They are paid for, so they are its own."""
        deadline = time.perf_counter() + _POOL_PATIENCE_S
        while not self.interrupted and (not scope.aborted or isinstance(scope.aborted, Halted)):
            if any(other.pending for other in self._jobs):  # the pool may be busy with those
                deadline = time.perf_counter() + _POOL_PATIENCE_S
            is_in_a_pool = not all(job.done() for job in scope.pool_jobs) and time.perf_counter() < deadline
            if not scope.pending and (scope.aborted or not is_in_a_pool):
                break
            await asyncio.sleep(BEAT_S)
        scope.pool_jobs.clear()

    def _start(self, function: Callable[[], Any], scope: Scope, run_on: RunOn) -> "asyncio.Future[Result]":
        """Schedule `function` within `scope`, and return the future of its result."""
        job = self._jobs[scope] = _Job(self.loop.create_future())
        scope.on_abort = partial(self._wake, job)
        context = contextvars.copy_context()
        context.run(current_scope.set, scope)
        if self.interrupted:
            scope.end(self.interrupted)
        elif run_on is RunOn.MAIN_THREAD:
            self._main_thread_queue.append(partial(self._run_on_main_thread, function, job, scope, context))
            self.loop.stop()
        else:
            job.task = self.loop.create_task(self._run(function, job, run_on), context=context)
        return job.done

    def _wake(self, job: _Job) -> None:
        """Stop waiting for a job whose scope was aborted. Any thread may call this."""
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(job.finish, Result())

    def _run_on_main_thread(
        self, function: Callable[[], Any], job: _Job, scope: Scope, context: contextvars.Context
    ) -> None:
        self.stalls.beat()
        if not self.interrupted and not job.done.done():
            self._main_thread_scope = scope
            with suppress(Aborted):  # a break-in just outside the user's code, which finishes the job itself
                job.finish(context.run(_timed, function))
            self._main_thread_scope = None

    async def _run(self, function: Callable[[], Any], job: _Job, run_on: RunOn) -> None:
        if self.interrupted:
            return
        if run_on is RunOn.THREAD:
            job.finish(await in_thread(partial(_timed_in_thread, function)))
            return
        start = self.stalls.start()
        try:
            job.finish(Result(await function(), self.stalls.latency(start)))
        except GeneratorExit:
            raise
        except BaseException as error:
            job.finish(Result(error=error))

    def _heartbeat(self) -> None:
        """Show the watchdog that the loop is alive, and now and then check the timeouts."""
        now = self.stalls.beat()
        self.heartbeats += 1
        interval = min(1.0, self.timeout / 10)
        if now >= self._checked_at + interval:
            # Time for which the loop was blocked is no fault of those who waited.
            seconds = min(now - self._checked_at, 2 * interval)
            self._checked_at = now
            self._enforce_timeout(seconds, self.timeout + 2 * interval)
        self.loop.call_later(BEAT_S, self._heartbeat)

    def _enforce_timeout(self, seconds: float, limit: float) -> None:
        """Add `seconds` to each job's time, and end those that are over `limit`.

        A job may be waiting its turn at the app's own pool or semaphore. So no time counts while calls are in flight,
        and a job's time starts again when an older job ends.
        """
        calls_are_going_on = any(scope.pending for scope in self._jobs)
        for scope, job in self._jobs.items():
            an_older_job_just_ended = job.started_at > self._earliest_start_of_ended_jobs
            if an_older_job_just_ended:
                job.own_seconds = 0
            elif not calls_are_going_on:
                job.own_seconds += seconds
                if job.own_seconds > limit:
                    scope.end(TimedOut(self.timeout))
        self._earliest_start_of_ended_jobs = math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether whatever holds this thread has already been ended, and is only in the way."""
        scope = self._main_thread_scope
        return bool(self.interrupted or (scope and scope.aborted))

    def running_scope(self) -> Scope | None:
        """The scope of the task or metric that is running on the loop's thread now. Any thread may ask."""
        task = asyncio.current_task(self.loop)
        if task is None:
            return self._main_thread_scope
        if sys.version_info >= (3, 12):
            return task.get_context().get(current_scope)
        return self._task_scopes.get(task)

    def report_hang(self, scope: Scope) -> None:
        """Tell whoever called the code of `scope` that it timed out and cannot be stopped."""
        if on_hang := self._on_hang.get(scope):
            on_hang()

    def is_busy(self) -> bool:
        """Whether any task or metric is doing something other than waiting for a call. Any thread may ask."""
        return any(not scope.pending for scope in list(self._jobs))

    def interrupt(self, reason: str = "the run was interrupted") -> None:
        """End every task and metric now, and start no more. A signal handler or any thread may call this."""
        self.interrupted = self.interrupted or Halted(reason)
        for scope in list(self._jobs):
            scope.end(self.interrupted)


def _timed_in_thread(function: Callable[[], Any]) -> Result:
    with wrapped():  # a thread cannot be stopped, so its calls must still be refused once the run has ended
        return _timed(function)


def _timed(function: Callable[[], Any]) -> Result:
    started = time.perf_counter()
    try:
        return Result(function(), time.perf_counter() - started)
    except BaseException as error:
        return Result(error=error)


def _identity(value: T) -> T:
    return value
