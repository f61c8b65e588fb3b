"""The queue in which calls wait until both the rate and the window let them leave."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping

from ...core.call import Reply
from .rate import Rate
from .stated import Usage
from .window import Window

_GRANTS_PER_TURN = 16  # when our own CPU is the limit, more in flight would only inflate latencies
_READ_HEADERS_EVERY_S = 0.02  # reading them on every reply would cost more than the rest of pacing


class Pacer:
    """Paces one model's calls, with at most `most` in flight. It belongs to the event loop that it was made in."""

    def __init__(self, most: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._rate, self._window, self._usage = Rate(), Window(most), Usage()
        self._waiting: deque[asyncio.Future[float]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._headers_read_at = -math.inf

    @property
    def in_flight(self) -> int:
        """How many calls have been admitted and not yet released."""
        return self._window.in_flight

    async def admit(self, *, first: bool = False, at_once: bool = False) -> float:
        """Wait for a turn, ahead of the queue if `first`, and return its time. Always call `release` afterwards.

        `at_once` skips the wait, for a call that the others are waiting for.
        """
        if at_once:
            self._window.in_flight += 1
            return self._loop.time()
        turn: asyncio.Future[float] = self._loop.create_future()
        if first:
            self._waiting.appendleft(turn)
        else:
            self._waiting.append(turn)
        self._wake()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():  # granted, but the caller will never know
                self.release()
            raise

    def release(self) -> None:
        """Give back an admitted call's place in the window."""
        self._window.in_flight -= 1
        self._wake()

    def open(self) -> None:
        """Let every waiting call through now, so that each can learn that the run has halted."""
        while self._waiting:
            self._admit_next(self._loop.time())

    def accepted(self, reply: Reply, headers: Mapping[str, str]) -> None:
        """The provider answered. Call this before `release`."""
        self._window.answered(reply.latency_s or 0)
        self._rate.answered()
        self._usage.add(reply)
        if self._loop.time() > self._headers_read_at + _READ_HEADERS_EVERY_S:
            self._read(headers)

    def refused(self, sent_at: float, headers: Mapping[str, str], wait: float | None) -> None:
        """The provider answered 429 to the call admitted at `sent_at`, and asked for `wait` seconds if it said."""
        self._rate.refused(self._loop.time(), sent_at, wait)
        self._read(headers)

    def overloaded(self, *, timed_out: bool) -> None:
        """The server said that it is too busy or, worse, has queued a call until it timed out."""
        self._window.overloaded(self._loop.time(), timed_out=timed_out)

    def _read(self, headers: Mapping[str, str]) -> None:
        self._headers_read_at = self._loop.time()
        if limit := self._usage.stated_limit(headers, self.in_flight):
            self._rate.stated(limit.per_second, nearly_spent=limit.nearly_spent)

    def _wake(self) -> None:
        if self._timer is None and self._waiting and self._window.has_room:
            self._timer = self._loop.call_at(self._rate.next_at, self._grant)

    def _grant(self) -> None:
        self._timer = None
        now = self._loop.time()
        for _ in range(_GRANTS_PER_TURN):
            if not self._waiting or not self._window.has_room or self._rate.next_at > now:
                break
            if self._admit_next(now):
                self._rate.sent(now)
        self._wake()

    def _admit_next(self, now: float) -> bool:
        """False if the call at the head of the queue had been cancelled."""
        turn = self._waiting.popleft()
        if turn.done():
            return False
        self._window.in_flight += 1
        turn.set_result(now)
        return True
