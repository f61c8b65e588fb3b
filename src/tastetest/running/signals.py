"""Ctrl-C, SIGTERM, and breaking into user code that has blocked the main thread."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ..core.errors import log
from ..gateway.scope import current_scope
from .user_code import TimedOut, UserCode

INTERRUPTED = 130
_BREAK_IN = getattr(signal, "SIGURG", None)  # nothing else uses it; Windows has none, and has only Ctrl-C
_CHECK_S, _LAST_RESORT_S = 0.1, 3.0


class Signals:
    def __init__(self, user_code: UserCode) -> None:
        self._user_code = user_code
        self._interrupted_at: float | None = None
        self._handling = False

    @contextmanager
    def handled(self, gateway_loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Handle them until the run ends, if this is the main thread. One that is ignored stays so."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        stops = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._interrupt) for number in stops}
        if _BREAK_IN:
            before[_BREAK_IN] = signal.signal(_BREAK_IN, self._break_in)
            self._handling = True
            gateway_loop.call_soon_threadsafe(self._watch)
        try:
            yield
        finally:
            self._handling = False
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _is_stuck(self) -> bool:
        blocked_s = time.perf_counter() - self._user_code.stalls.last_beat
        return blocked_s > (_CHECK_S if self._user_code.is_overdue else max(self._user_code.timeout, _CHECK_S))

    def _watch(self) -> None:
        """On the gateway's thread, which user code cannot block."""
        if self._handling and _BREAK_IN:
            if self._is_stuck():
                signal.pthread_kill(threading.main_thread().ident or 0, _BREAK_IN)
            asyncio.get_running_loop().call_later(_CHECK_S, self._watch)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self._interrupted_at = self._interrupted_at or time.monotonic()
        self._user_code.interrupt()
        self._break_in(number, frame)

    def _break_in(self, number: int, frame: FrameType | None) -> None:
        """A handler runs in the context of the code that it interrupts, so the scope says whose that is."""
        scope = current_scope.get()
        if scope is None or not self._is_stuck() or (scope.pending and not scope.ended):
            return
        if self._interrupted_at and time.monotonic() > self._interrupted_at + _LAST_RESORT_S:
            log.error("Interrupted. A task or metric would not stop, so no CSV is written. The same command resumes.")
            os._exit(INTERRUPTED)
        if not self._interrupted_at:
            self._user_code.stalls.beat()  # whatever runs next gets its own time
        scope.abort(TimedOut(self._user_code.timeout))
