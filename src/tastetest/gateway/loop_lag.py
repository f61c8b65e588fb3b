"""Detects when the user's code blocks the event loop, which would inflate the latencies measured on it."""

import asyncio
import time

from ..core.errors import log

BEAT_S = 0.02
_STALL_S = 0.06  # a longer gap between two beats means that the loop was blocked
_FEW_STALLS = 3  # a few come from the imports of a first call, whatever the code
_TOLERATED_SHARE = 0.25  # of a latency, which may have been spent blocked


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
