"""Detects when the user's code blocks the event loop, which would inflate the latencies measured on it."""

import asyncio
import time

from ..core.errors import log

BEAT_S = 0.02
_STALL_S = 0.06
_FEW_STALLS = 3  # a few come from the imports of a first call, whatever the code
_TOLERATED_SHARE = 0.25


class LoopLagMonitor:
    """Use it on its loop's thread. Other threads may only read `last_beat`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.last_beat = time.perf_counter()
        self._count = 0
        self._seconds = 0.0
        self._told = False

    def beat(self) -> float:
        """Note that the loop is alive. Call it at least every BEAT_S. Gives the time."""
        now = time.perf_counter()
        if (gap := now - self.last_beat) > _STALL_S:
            self._count += 1
            self._seconds += gap
        self.last_beat = now
        return now

    def start(self) -> tuple[float, float]:
        """Start to time something. Give the result to `latency`."""
        return self.beat(), self._seconds

    def latency(self, start: tuple[float, float]) -> float | None:
        """The time since `start`, or None if the loop was blocked for much of it.

        A stall counts from the next beat, so code that has just blocked for its own reasons is timed rightly.
        """
        seconds, stalled = time.perf_counter() - start[0], self._seconds - start[1]
        return seconds if self._count <= _FEW_STALLS or stalled <= _TOLERATED_SHARE * seconds else None

    def explain_blank(self) -> None:
        """Tell the user, once, why a latency is left blank."""
        if not self._told:
            self._told = True
            log.warning(
                "A task or metric blocks the event loop, so the latencies that this delayed are left blank. "
                "Write such a task as a plain `def`, move its slow step to asyncio.to_thread, or lower --concurrency."
            )
