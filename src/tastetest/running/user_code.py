"""Runs the user's tasks and metrics, times them out, and stops them on Ctrl-C or SIGTERM.

The thread that starts a run keeps running the user's code: async functions on an event loop, and sync metrics while
that loop is paused. So whatever was opened at import, such as a SQLite connection, works in them. Sync tasks run in
threads. None of this can hold up the gateway, which has its own thread.

Python runs a signal's handler only on the main thread, and only when that is not inside C code. So the watchdog
first sends a signal whose handler raises in the user's code. If the thread does not come back, it gives up on it.
"""

import asyncio
import contextvars
import enum
import math
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from ..core.errors import Halted, RowError
from ..core.runtime import BEAT_S, LoopLagMonitor, in_thread, left_running
from ..gateway.scope import Aborted, NeedsThread, Scope, current_scope
from ..gateway.transports import wrapped

T = TypeVar("T")
_CLEANUP_TIMEOUT_S = 1.0  # for the `finally` blocks of cancelled tasks
_POOL_PATIENCE_S = 5.0  # a job that makes no call for so long is taken for a worker that never ends

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BREAK_IN = getattr(signal, "SIGURG", None)  # nothing else uses it; Windows has none, and has only Ctrl-C
_CPU_ALARM = getattr(signal, "SIGVTALRM", None)
_CHECK_S = 0.1
_GRACE_CHECKS = 30  # counted and not timed, so that a suspended process loses none of it
if hasattr(os, "register_at_fork"):  # a child's signals are not ours
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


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
            if hasattr(type(result.value), "__await__") and not scope.aborted:  # as from a lambda around a coroutine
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


class Watchdog:
    """A thread that checks ten times a second whether the user's code has blocked its loop for too long."""

    def __init__(self, user_code: UserCode, give_up: Callable[[Scope], None]) -> None:
        """`give_up` is called on the watchdog's thread, with the scope of the code that cannot be stopped."""
        self._user_code, self._give_up = user_code, give_up
        self._done = threading.Event()
        # It gets each signal's number at once, whatever the main thread is doing.
        self._signal_socket: socket.socket | None = None
        self._has_cpu_alarm = False
        self._stop_is_unhandled = False
        self._is_interrupting = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the user's code on this thread. If it is the main thread, handle signals too."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                self._handle_signals(stack)
            thread = threading.Thread(target=self._watch, name="tastetest watchdog", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._done.set)
            yield

    def _handle_signals(self, stack: ExitStack) -> None:
        """Install the signal handlers until `stack` closes."""

        def handle(number: int, handler: Callable[[int, FrameType | None], None]) -> None:
            before = signal.signal(number, handler)
            stack.callback(signal.signal, number, signal.SIG_DFL if before is None else before)

        self._signal_socket, sender = socket.socketpair()
        for end in (self._signal_socket, sender):
            stack.enter_context(end).setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False))
        if _CPU_ALARM and signal.getsignal(_CPU_ALARM) == signal.SIG_DFL:  # else a profiler has it
            handle(_CPU_ALARM, self._break_in)
            stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
            self._has_cpu_alarm = True
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                handle(number, self._interrupt)
        if _BREAK_IN:
            handle(_BREAK_IN, self._break_in)

    def _watch(self) -> None:
        user_code = self._user_code
        last_seen, overdue_checks = None, 0
        while True:
            self._reset_cpu_alarm()
            if self._done.wait(_CHECK_S):
                return
            self._read_stop_signals()
            scope = user_code.running_scope()
            seen = scope, user_code.heartbeats
            if seen != last_seen or scope is None or _awaits_a_call(scope):
                overdue_checks = 0
            elif overdue_checks or self._stop_is_unhandled or user_code.interrupted or self._is_past_timeout():
                overdue_checks += 1
            last_seen = seen

            if scope and overdue_checks > _GRACE_CHECKS:
                if self._stop_is_unhandled:
                    user_code.interrupt()
                self._give_up(scope)
                return
            if _BREAK_IN and self._signal_socket and (self._stop_is_unhandled or self._is_stuck()):
                signal.pthread_kill(threading.main_thread().ident or 0, _BREAK_IN)

    def _reset_cpu_alarm(self) -> None:
        """Put off the alarm, which goes off only if code holding the GIL, such as a regex, blocks this thread."""
        if self._has_cpu_alarm:
            delay = _CHECK_S if self._user_code.interrupted else max(self._user_code.timeout, 1)
            signal.setitimer(signal.ITIMER_VIRTUAL, delay, _CHECK_S)

    def _read_stop_signals(self) -> None:
        """Note any Ctrl-C or SIGTERM that has arrived.

        A signal that lands just before a blocking call, or on another thread, does not wake the main thread.
        """
        try:
            numbers = self._signal_socket.recv(4096) if self._signal_socket else b""
        except BlockingIOError:
            return
        if any(number in _STOP_SIGNALS for number in numbers):
            self._stop_is_unhandled = True

    def _blocked_s(self) -> float:
        return time.perf_counter() - self._user_code.stalls.last_beat

    def _is_past_timeout(self) -> bool:
        return self._blocked_s() > max(self._user_code.timeout, _CHECK_S)

    def _is_stuck(self) -> bool:
        return self._is_past_timeout() or (self._user_code.is_overdue and self._blocked_s() > _CHECK_S)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        """The handler of Ctrl-C and SIGTERM: end every task and metric."""
        if self._is_interrupting:
            return
        self._is_interrupting = True  # handlers nest, and one that raised in here would leave some jobs unended
        try:
            self._user_code.interrupt()
            self._reset_cpu_alarm()
        finally:
            self._is_interrupting = False
        self._break_in(number, frame)

    def _break_in(self, number: int, frame: FrameType | None) -> None:
        """The signal handler that aborts stuck user code. It runs in that code's context, and so sees its scope."""
        self._stop_is_unhandled = False  # Python runs all pending handlers together
        scope = current_scope.get()
        if scope is None or self._is_interrupting or not self._is_stuck() or _awaits_a_call(scope):
            return
        if not self._user_code.interrupted:
            self._user_code.stalls.beat()  # whatever runs next gets its own time
        scope.abort(TimedOut(self._user_code.timeout))


def _awaits_a_call(scope: Scope) -> bool:
    return bool(scope.pending) and not scope.ended
