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
from typing import Any, NoReturn, TypeVar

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
    gateway: Gateway
    user_code: UserCode
    journal: Journal | None
    _crashes: set[str] = field(default_factory=set)

    def explain(self, error: BaseException, who: str) -> str:
        """The user's error as a row's. The first few of different kinds also get their traceback."""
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
        message = shorten(redact(f"{type(error).__name__}: {error}"), 1000)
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
    """Do `work`, and say whether it was interrupted. Then it has ended early, with whatever it had by then.

    If a task or metric keeps the thread for good, `work` cannot end, so another thread calls `save_early`, with
    whether the run was interrupted. A program whose main thread is lost then exits. An interactive one, or any
    other thread, gets an error.
    """
    read_environment()
    if any(name in sys.modules for name in _SDKS):  # now, and not while the first calls wait
        all_protocols()
        import_module("genai_prices.data")
    user_code = UserCode(limits.timeout)
    stopped: asyncio.Future[T] = user_code.loop.create_future()
    abandoned: Future[T] = Future()
    is_interactive = hasattr(sys, "ps1") or bool(sys.flags.interactive)
    needs_a_thread = running_loop() is not None  # a notebook's loop is running here
    may_exit = threading.current_thread() is threading.main_thread() and not needs_a_thread and not is_interactive

    def set_stopped(error: UsageError) -> None:
        if not stopped.done():
            stopped.set_exception(error)

    def stop(error: UsageError) -> None:
        with suppress(RuntimeError):  # the run has just ended
            user_code.loop.call_soon_threadsafe(set_stopped, error)

    async def main(session: Session) -> T:
        working = asyncio.ensure_future(work(session))
        await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
        working.cancel()
        stopped.cancel()
        await asyncio.gather(working, return_exceptions=True)
        closing = [connection.aclose() for connection in session.gateway.kept_connections]
        await asyncio.gather(*closing, return_exceptions=True)
        return working.result() if stopped.cancelled() else stopped.result()

    def give_up(scope: Scope) -> None:
        # If the thread does come back, the work must not go on while it is being saved.
        user_code.loop.call_soon_threadsafe(wait, [abandoned])
        error = UsageError("A task or metric could not be stopped, so the run has ended early. It is still running.")
        stop(error)
        exit_code = _EXIT_INTERRUPTED if user_code.interrupted else _EXIT_UNSCORED
        _abandon(user_code, scope, save_early)
        if may_exit:
            _exit_now(exit_code)
        abandoned.set_exception(error)

    def drive(session: Session) -> T:
        with Watchdog(user_code, give_up).watching():
            return user_code.drive(main(session))

    def drive_in_a_thread(session: Session) -> T:
        outcomes = [abandoned, start_thread(partial(drive, session))]
        try:
            wait(outcomes, return_when=FIRST_COMPLETED)
        except KeyboardInterrupt:
            user_code.interrupt()
            if not wait(outcomes, _CLOSING_S, FIRST_COMPLETED).done or abandoned.done():
                raise
        return next(outcome for outcome in outcomes if outcome.done()).result()

    with rare_collections(), intercepting(stop), _loop_in_a_thread() as loop:
        session = Session(gateway(loop, limits, journal or CallStore(), user_code.is_busy), user_code, journal)
        try:
            result = drive_in_a_thread(session) if needs_a_thread else drive(session)
        finally:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_close(session.gateway), loop).result(_CLOSING_S)
    return result, bool(user_code.interrupted)


def _abandon(user_code: UserCode, scope: Scope, save_early: Callable[[bool], None] | None) -> None:
    """End a run whose thread the code of `scope` has kept, and save what there is."""
    interrupted = bool(user_code.interrupted)
    try:
        if interrupted:
            log.error("Interrupted. A task or metric would not stop. Replies are kept, and the same command resumes.")
        else:
            log.error("A task or metric timed out and would not stop, so the run ends here.")
            user_code.report_hang(scope)
        user_code.interrupt("a task or metric would not stop")
        if save_early:
            save_early(interrupted)
    except Exception as error:  # nobody is left to catch it
        log.error(redact(f"Error: the rows so far could not be saved: {error}"))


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
    calls: set[asyncio.Task[Any]] = asyncio.all_tasks() - {asyncio.current_task()}
    for task in calls:
        task.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    await gateway.close()
