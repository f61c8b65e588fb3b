"""Where tasks and metrics run, and how one that never returns is ended.

The thread that starts a run keeps running the user's code: async functions on an event loop, and sync
metrics between that loop's turns. So whatever was opened at import, such as a SQLite connection, works
in them. Sync tasks run in threads. None of this can hold up the gateway, which has its own thread.
"""

import asyncio
import contextvars
import enum
import math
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
from ..gateway.scope import BEAT_S, Aborted, LoopLagMonitor, NeedsThread, Scope, current_scope

T = TypeVar("T")
_LAST_WISHES_S = 1.0  # for the `finally` blocks of cancelled tasks
_POOL_PATIENCE_S = 5.0  # a job that makes no call for so long is taken for a worker that never ends


class Place(enum.Enum):
    LOOP = enum.auto()
    THREAD = enum.auto()
    BETWEEN_TURNS = enum.auto()


class TimedOut(RowError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out: it did not return within {seconds:g} s, its model calls aside (--timeout)")


class Result(NamedTuple):
    value: Any = None
    latency_s: float | None = None
    error: BaseException | None = None


@dataclass(slots=True)
class _Job:
    done: "asyncio.Future[Result]"
    task: "asyncio.Task[None] | None" = None
    own_seconds: float = 0.0
    started_at: float = field(default_factory=time.perf_counter)

    def settle(self, result: Result) -> None:
        if not self.done.done():
            self.done.set_result(result)


class UserCode:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.loop = asyncio.new_event_loop()
        self.stalls = LoopLagMonitor(self.loop)
        self.interrupted: Halted | None = None
        self.heartbeats = 0
        self._jobs: dict[Scope, _Job] = {}
        self._on_hang: dict[Scope, Callable[[], None] | None] = {}
        self._task_scopes: WeakKeyDictionary[asyncio.Task[Any], Scope] = WeakKeyDictionary()
        self.loop.set_task_factory(self._create_task)
        self._between_turns: deque[Callable[[], None]] = deque()
        self._in_between: Scope | None = None
        self._checked_at = time.perf_counter()
        self._oldest_finished = math.inf  # the start of the oldest job to have ended since that check

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        """Note whose each task is. Before Python 3.12, another thread cannot read a task's context."""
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
        self.loop.call_soon(self._beat)
        try:
            while not task.done():
                self._turn()
            return task.result()
        finally:
            self._close()

    def _turn(self) -> None:
        try:
            self.loop.run_forever()
        except SystemExit:
            pass  # from a task that the user's code started, which is awaited there and fails its row
        except KeyboardInterrupt:
            self.interrupt()
        while self._between_turns:
            self._between_turns.popleft()()

    def _close(self) -> None:
        left = asyncio.all_tasks(self.loop)
        for task in left:
            task.cancel()
        closing = self.loop.create_task(asyncio.wait([*left, self.loop.create_task(self.loop.shutdown_asyncgens())]))
        closing.add_done_callback(lambda _: self.loop.stop())
        deadline = time.monotonic() + _LAST_WISHES_S
        self.loop.call_later(_LAST_WISHES_S, self.loop.stop)
        while not closing.done() and time.monotonic() < deadline:
            self._turn()
        self.loop.set_exception_handler(lambda loop, context: None)  # what is still pending was given up on
        self.loop.close()

    async def call(
        self, function: Callable[[], Any], scope: Scope, place: Place, on_hang: Callable[[], None] | None = None
    ) -> Result:
        """Run a task or metric within `scope`. Whatever becomes of it is in the result.

        If it times out and keeps this thread, there is no result, and another thread calls `on_hang`.
        """
        self._on_hang[scope] = on_hang
        scope.stalls, scope.may_call = self.stalls, place is not Place.BETWEEN_TURNS
        try:
            result = await self._start(function, scope, place)
            if isinstance(result.value, Awaitable) and not scope.aborted:  # as from a lambda around a coroutine
                scope.may_call = True
                result = await self._start(partial(_same, result.value), scope, Place.LOOP)
            if scope.pending:
                scope.give_up_waiting()
            if scope.pending or scope.pool_jobs:
                await self._wait_for_the_rest(scope)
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
                self._oldest_finished = min(self._oldest_finished, job.started_at)
        if scope.aborted and not isinstance(scope.aborted, NeedsThread):
            left_running.set()
        return Result(error=scope.aborted) if scope.aborted else result

    async def _wait_for_the_rest(self, scope: Scope) -> None:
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

    def _start(self, function: Callable[[], Any], scope: Scope, place: Place) -> "asyncio.Future[Result]":
        job = self._jobs[scope] = _Job(self.loop.create_future())
        scope.on_abort = partial(self._wake, job)
        context = contextvars.copy_context()
        context.run(current_scope.set, scope)
        if self.interrupted:
            scope.end(self.interrupted)
        elif place is Place.BETWEEN_TURNS:
            self._between_turns.append(partial(self._run_between_turns, function, job, scope, context))
            self.loop.stop()
        else:
            job.task = self.loop.create_task(self._run(function, job, place), context=context)
        return job.done

    def _wake(self, job: _Job) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(job.settle, Result())

    def _run_between_turns(
        self, function: Callable[[], Any], job: _Job, scope: Scope, context: contextvars.Context
    ) -> None:
        self.stalls.beat()
        if not self.interrupted and not job.done.done():
            self._in_between = scope
            with suppress(Aborted):  # a break-in just outside the user's code, which settles the job itself
                job.settle(context.run(_timed, function))
            self._in_between = None

    async def _run(self, function: Callable[[], Any], job: _Job, place: Place) -> None:
        if self.interrupted:
            return
        if place is Place.THREAD:
            job.settle(await in_thread(partial(_timed, function)))
            return
        start = self.stalls.start()
        try:
            job.settle(Result(await function(), self.stalls.latency(start)))
        except GeneratorExit:
            raise
        except BaseException as error:
            job.settle(Result(error=error))

    def _beat(self) -> None:
        now = self.stalls.beat()
        self.heartbeats += 1
        interval = min(1.0, self.timeout / 10)
        if now >= self._checked_at + interval:
            # Time for which the loop was blocked is no fault of those who waited.
            seconds, self._checked_at = min(now - self._checked_at, 2 * interval), now
            self._count_time(seconds, self.timeout + 2 * interval)
        self.loop.call_later(BEAT_S, self._beat)

    def _count_time(self, seconds: float, limit: float) -> None:
        """A job may be waiting its turn at the app's own pool or semaphore, behind calls or behind older jobs."""
        calls_are_going_on = any(scope.pending for scope in self._jobs)
        for scope, job in self._jobs.items():
            if job.started_at > self._oldest_finished:
                job.own_seconds = 0
            elif not calls_are_going_on:
                job.own_seconds += seconds
                if job.own_seconds > limit:
                    scope.end(TimedOut(self.timeout))
        self._oldest_finished = math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether whatever holds this thread has already been ended, and is only in the way."""
        scope = self._in_between
        return bool(self.interrupted or (scope and scope.aborted))

    def running_scope(self) -> Scope | None:
        """The scope of the task or metric that is running on the loop's thread now. Any thread may ask."""
        task = asyncio.current_task(self.loop)
        return self._task_scopes.get(task) if task else self._in_between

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


def _timed(function: Callable[[], Any]) -> Result:
    started = time.perf_counter()
    try:
        return Result(function(), time.perf_counter() - started)
    except BaseException as error:
        return Result(error=error)


def _same(value: T) -> T:
    return value
