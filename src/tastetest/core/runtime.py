"""Moving work between threads and event loops, noticing a blocked loop, and tuning the garbage collector."""

import asyncio
import contextvars
import gc
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from .errors import log

T = TypeVar("T")
_Job = Callable[[], None]
_IDLE_S = 1.0
BEAT_S = 0.02
_STALL_S = 0.06  # a longer gap between two beats means that the loop was blocked
_FEW_STALLS = 3  # a few come from the imports of a first call, whatever the code
_TOLERATED_SHARE = 0.25  # of a latency, which may have been spent blocked
_idle_threads: list[queue.SimpleQueue[_Job]] = []
left_running = threading.Event()
"""Set once a task or metric has been given up on. A thread of its own may then never end."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Run `work` in a daemon thread. Unlike an executor's, it cannot hold up the exit after Ctrl-C."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            future.set_result(context.run(work))
        except StopIteration as error:  # asyncio refuses to carry this one, and would wait for ever
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        # In an empty context: the thread outlives the trial that happens to start it.
        contextvars.Context().run(threading.Thread(target=_serve, args=(inbox,), daemon=True).start)
    inbox.put(job)
    return future


async def in_thread(work: Callable[[], T]) -> T:
    """Await blocking `work`. Cancelling leaves it running."""
    return await asyncio.wrap_future(start_thread(work))


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on `loop`, which may belong to another thread. Cancelling cancels it.

    Every call passes here, and `run_coroutine_threadsafe` would take a tenth of a fast run.
    """
    here = asyncio.get_running_loop()
    if loop is here:
        return await work
    if loop.is_closed():  # it would never answer
        work.close()
        raise RuntimeError("Event loop is closed")
    handoff = _Handoff(work, here, loop)
    _post(loop, handoff.start, here)
    try:
        await handoff.finished
    except asyncio.CancelledError:
        _post(loop, handoff.cancel)
        raise
    return handoff.result()


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's running event loop, if it has one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class LoopLagMonitor:
    """Measures how long an event loop has been blocked, from the gaps between calls to `beat`.

    Use it on its loop's thread. Other threads may only read `last_beat`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.last_beat = time.perf_counter()
        self._stall_count = 0
        self._stalled_s = 0.0
        self._warned = False

    def beat(self) -> float:
        """Note that the loop is running, and return the time. Call it at least every BEAT_S."""
        now = time.perf_counter()
        gap = now - self.last_beat
        if gap > _STALL_S:
            self._stall_count += 1
            self._stalled_s += gap
        self.last_beat = now
        return now

    def start(self) -> tuple[float, float]:
        """Start to time something. Give the result to `latency`."""
        return self.beat(), self._stalled_s

    def latency(self, start: tuple[float, float]) -> float | None:
        """The time since `start`, or None if the loop was blocked for much of it.

        A stall counts from the next beat, so code that has just blocked for its own reasons is timed rightly.
        """
        started_at, stalled_before_s = start
        seconds = time.perf_counter() - started_at
        stalled_s = self._stalled_s - stalled_before_s
        if self._stall_count > _FEW_STALLS and stalled_s > _TOLERATED_SHARE * seconds:
            return None
        return seconds

    def explain_blank(self) -> None:
        """Tell the user, once, why a latency is left blank."""
        if not self._warned:
            self._warned = True
            log.warning(
                "A task or metric blocks the event loop, so the latencies that this delayed are left blank. "
                "Write such a task as a plain `def`, move its slow step to asyncio.to_thread, or lower --concurrency."
            )


@contextmanager
def rare_collections() -> Iterator[None]:
    """Make the garbage collector run rarely. Imports, runs and tables make many objects and little garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def keep_until_exit() -> None:
    """Leave all that exists now out of later collections, the slow one at the exit included."""
    gc.freeze()


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    """A worker thread's loop: run the jobs in `inbox`, and end after a second without one."""
    while True:
        try:
            inbox.get(timeout=_IDLE_S)()
            _idle_threads.append(inbox)
        except queue.Empty:
            with suppress(ValueError):  # it was taken just now, and a job is on its way
                _idle_threads.remove(inbox)
                return


class _Handoff(Generic[T]):
    """Work that a `caller` loop has handed to another loop. `start` and `cancel` run on that other one."""

    __slots__ = ("_caller", "_context", "_error", "_loop", "_task", "_value", "_work", "finished")
    _value: T

    def __init__(
        self, work: Coroutine[Any, Any, T], caller: asyncio.AbstractEventLoop, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._work, self._caller, self._loop = work, caller, loop
        self._context = contextvars.copy_context()
        self._error: BaseException | None = None
        self.finished: asyncio.Future[None] = caller.create_future()

    def start(self) -> None:
        if sys.version_info >= (3, 12):  # starting at once saves a turn of the loop
            self._task = asyncio.Task(self._run(), loop=self._loop, context=self._context, eager_start=True)
        else:
            self._task = self._loop.create_task(self._run(), context=self._context)

    def cancel(self) -> None:
        self._loop.call_soon(self._task.cancel)  # after its first step, or the work would never be awaited

    def result(self) -> T:
        """What the work returned. Raises what it raised."""
        if self._error is not None:
            raise self._error
        return self._value

    async def _run(self) -> None:
        try:
            self._value = await self._work
        except GeneratorExit:  # its loop is gone
            raise
        except BaseException as error:
            self._error = error
        _post(self._caller, self._wake, self._loop)

    def _wake(self) -> None:
        if not self.finished.done():
            self.finished.set_result(None)


class _Mailbox:
    """Jobs for one loop from other threads. Waking a loop costs a system call, so one wake-up serves many jobs."""

    def __init__(self) -> None:
        self.jobs: deque[_Job] = deque()
        self.is_awake = False
        self.senders: set[asyncio.AbstractEventLoop | None] = set()
        """The loops that have posted a job in their current turn, and will wake this one after it."""

    def drain(self) -> None:
        self.is_awake = False
        while self.jobs:
            self.jobs.popleft()()


_mailboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox] = WeakKeyDictionary()


def _post(loop: asyncio.AbstractEventLoop, job: _Job, sender: asyncio.AbstractEventLoop | None = None) -> None:
    """Have `loop` run `job`. With `sender`, the loop that is running here, it is woken at the end of this turn."""
    mailbox = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox())
    mailbox.jobs.append(job)
    if sender is None:
        _wake(loop, mailbox)
    elif sender not in mailbox.senders:
        mailbox.senders.add(sender)
        sender.call_soon(_wake, loop, mailbox, sender)


def _wake(loop: asyncio.AbstractEventLoop, mailbox: _Mailbox, sender: asyncio.AbstractEventLoop | None = None) -> None:
    mailbox.senders.discard(sender)
    if mailbox.is_awake or not mailbox.jobs:
        return
    mailbox.is_awake = True
    try:
        loop.call_soon_threadsafe(mailbox.drain, context=contextvars.Context())
    except RuntimeError:  # the loop has closed, and nobody is waiting on it
        _mailboxes.pop(loop, None)
