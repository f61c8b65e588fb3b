"""What all the work of one command shares: a gateway, a journal, and a place for the user's code."""

import asyncio
import os
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from ..core.errors import Halted, RowError, UsageError, log, shorten
from ..core.runtime import rare_collections, running_loop, start_thread
from ..core.secrets import read_environment, redact
from ..gateway.call_store import CallStore
from ..gateway.gateway import Gateway, Limits
from ..gateway.scope import Scope
from ..gateway.transports import intercepting
from ..protocols import all_protocols
from ..store.journal import Journal
from .user_code import UserCode, Watchdog

T = TypeVar("T")
_ENGINE = str(Path(__file__).parents[1])
_SDKS = ("openai", "anthropic", "botocore", "google.genai")
_MOST_TRACEBACKS = 3
_CLOSING_S = 5.0
_EXIT_UNSCORED, _EXIT_INTERRUPTED = 3, 130


@dataclass
class Session:
    """What `in_session` hands to its work. There is no journal for an estimate."""

    gateway: Gateway
    user_code: UserCode
    journal: Journal | None
    _crashes: set[str] = field(default_factory=set)

    def explain(self, error: BaseException, who: str, hide: Callable[[str], str]) -> str:
        """The text for a row's `error` cell. The first few different exceptions are also logged with a traceback.

        `hide` takes the trial's own secrets out of an exception's text.
        """
        if isinstance(error, Halted):
            return f"not run: {error}"
        if isinstance(error, RowError):
            return redact(str(error))
        if isinstance(error, SystemExit):
            return redact(f"sys.exit({error.code!r}) was called")
        if isinstance(error, asyncio.CancelledError):
            return "something that it awaited was cancelled"
        frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_ENGINE)]
        place = f"{who}{type(error)}{[(frame.filename, frame.lineno) for frame in frames]}"
        message = shorten(redact(hide(f"{type(error).__name__}: {error}")), 1000)
        if self.journal and place not in self._crashes and len(self._crashes) < _MOST_TRACEBACKS:
            self._crashes.add(place)
            lines = "".join(traceback.format_list(frames))
            log.warning(redact(f"{who} raised an exception.\nTraceback (most recent call last):\n{lines}{message}"))
        return message


def in_session(
    work: Callable[[Session], Awaitable[T]],
    limits: Limits,
    journal: Journal | None,
    gateway: type[Gateway] = Gateway,
    *,
    save_early: Callable[[bool], None] | None = None,
) -> tuple[T, bool]:
    """Start the gateway, run `work`, and return its result and whether Ctrl-C cut it short.

    If a task or metric blocks the thread for good, `work` cannot end, so another thread calls `save_early`, with
    whether the run was interrupted. A program whose main thread is blocked then exits. An interactive one, or any other
    thread, gets an error.
    """
    read_environment()
    if any(name in sys.modules for name in _SDKS):  # now, and not while the first calls wait
        all_protocols()
        import_module("genai_prices.data")
    user_code = UserCode(limits.timeout)
    supervisor = _Supervisor(work, user_code, save_early)
    with rare_collections(), intercepting(supervisor.stop), _loop_in_a_thread() as loop:
        session = Session(gateway(loop, limits, journal or CallStore(), user_code.is_busy), user_code, journal)
        try:
            result = supervisor.run(session)
        finally:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_close(session.gateway), loop).result(_CLOSING_S)
    return result, bool(user_code.interrupted)


class _Supervisor(Generic[T]):
    """Runs a session's work under the watchdog, and ends it early if another thread asks."""

    def __init__(
        self, work: Callable[[Session], Awaitable[T]], user_code: UserCode, save_early: Callable[[bool], None] | None
    ) -> None:
        self._work = work
        self._user_code = user_code
        self._save_early = save_early
        self._stopped: asyncio.Future[T] = user_code.loop.create_future()  # gets the error given to `stop`
        self._abandoned: Future[T] = Future()  # gets an error once the work's thread is given up on
        self._needs_a_thread = running_loop() is not None  # a notebook's loop is running here
        is_interactive = hasattr(sys, "ps1") or bool(sys.flags.interactive)
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._may_exit = is_main_thread and not self._needs_a_thread and not is_interactive

    def run(self, session: Session) -> T:
        """Do the work on this thread, or on a new one if this one already runs an event loop."""
        if not self._needs_a_thread:
            return self._drive(session)
        outcomes = [self._abandoned, start_thread(partial(self._drive, session))]
        try:
            wait(outcomes, return_when=FIRST_COMPLETED)
        except KeyboardInterrupt:
            self._user_code.interrupt()
            if not wait(outcomes, _CLOSING_S, FIRST_COMPLETED).done or self._abandoned.done():
                raise
        return next(outcome for outcome in outcomes if outcome.done()).result()

    def stop(self, error: UsageError) -> None:
        """Cancel the work, and have `run` raise `error`. Any thread may call this."""
        with suppress(RuntimeError):  # the run has just ended
            self._user_code.loop.call_soon_threadsafe(self._set_stopped, error)

    def _set_stopped(self, error: UsageError) -> None:
        if not self._stopped.done():
            self._stopped.set_exception(error)

    def _drive(self, session: Session) -> T:
        with Watchdog(self._user_code, self._give_up).watching():
            return self._user_code.drive(self._work_until_stopped(session))

    async def _work_until_stopped(self, session: Session) -> T:
        working = asyncio.ensure_future(self._work(session))
        await asyncio.wait([working, self._stopped], return_when=asyncio.FIRST_COMPLETED)
        working.cancel()
        self._stopped.cancel()
        await asyncio.gather(working, return_exceptions=True)
        closing = [connection.aclose() for connection in session.gateway.kept_connections]
        await asyncio.gather(*closing, return_exceptions=True)
        if self._stopped.cancelled():
            return working.result()
        return self._stopped.result()

    def _give_up(self, scope: Scope) -> None:
        """End a run whose thread is blocked by the code of `scope`. This runs on the watchdog's thread."""
        self._user_code.loop.call_soon_threadsafe(self._block_until_saved)
        error = UsageError("A task or metric could not be stopped, so the run has ended early. It is still running.")
        self.stop(error)
        interrupted = bool(self._user_code.interrupted)
        try:
            self._report_and_save(scope, interrupted=interrupted)
        except Exception as problem:  # nobody is left to catch it
            log.error(redact(f"Error: the rows so far could not be saved: {problem}"))
        if self._may_exit:
            _exit_now(_EXIT_INTERRUPTED if interrupted else _EXIT_UNSCORED)
        self._abandoned.set_exception(error)

    def _block_until_saved(self) -> None:
        """Hold up the user's loop on purpose, so that if it does come back, it changes nothing that is being saved."""
        wait([self._abandoned])

    def _report_and_save(self, scope: Scope, *, interrupted: bool) -> None:
        if interrupted:
            log.error("Interrupted. A task or metric would not stop. Replies are kept, and the same command resumes.")
        else:
            log.error("A task or metric timed out and would not stop, so the run ends here.")
            self._user_code.report_hang(scope)
        self._user_code.interrupt("a task or metric would not stop")
        if self._save_early:
            self._save_early(interrupted)


def _exit_now(code: int) -> NoReturn:
    """Exit without the main thread."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def _fast_loop() -> asyncio.AbstractEventLoop:
    """A loop for the gateway. User code stays on asyncio's own, as it would alone."""
    if not find_spec("uvloop"):
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@contextmanager
def _loop_in_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    loop = _fast_loop()
    thread = threading.Thread(target=loop.run_forever, name="tastetest gateway", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_CLOSING_S)
        if not thread.is_alive():
            loop.close()


async def _close(gateway: Gateway) -> None:
    """Cancel the calls that are still in flight, and close the gateway."""
    calls: set[asyncio.Task[Any]] = asyncio.all_tasks() - {asyncio.current_task()}
    for task in calls:
        task.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    await gateway.close()
