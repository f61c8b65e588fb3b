"""Handles Ctrl-C and SIGTERM, and breaks into user code that has blocked the main thread.

Python runs a signal's handler only on the main thread, and only when that is not inside C code. So the watchdog
first sends a signal whose handler raises in the user's code. If the thread does not come back, it gives up on it.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from ..gateway.scope import Scope, current_scope
from .user_code import TimedOut, UserCode

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BREAK_IN = getattr(signal, "SIGURG", None)  # nothing else uses it; Windows has none, and has only Ctrl-C
_CPU_ALARM = getattr(signal, "SIGVTALRM", None)
_CHECK_S = 0.1
_GRACE_CHECKS = 30  # counted and not timed, so that a suspended process loses none of it
if hasattr(os, "register_at_fork"):  # a child's signals are not ours
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


class Watchdog:
    """A thread that checks ten times a second whether the user's code has blocked its loop for too long."""

    def __init__(self, user_code: UserCode, give_up: Callable[[Scope], None]) -> None:
        """`give_up` is called on the watchdog's thread, with the scope of the code that cannot be stopped."""
        self._user_code, self._give_up = user_code, give_up
        self._done = threading.Event()
        self._signal_socket: socket.socket | None = (
            None  # gets each signal's number at once, whatever the main thread does
        )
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
