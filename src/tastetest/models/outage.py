"""Noticing that a server is down for everyone, and holding all calls but a probe until it is back."""

import asyncio
import time
from contextlib import suppress

from .failures import is_rate_limit
from .request import CallFailure, Trouble

_FEWEST_FAILURES = 5
_SERVER_IS_DOWN = (502, 503, 529)
# A plain 500 is often about its own request, so it takes many different ones to blame the server.
_FEWEST_REQUESTS, _FEWEST_VAGUE_REQUESTS = 2, 16
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 4.0


class Outage:
    """One model's failures since its last answer."""

    def __init__(self) -> None:
        self.active = False
        self.failures = 0
        self._first_at = self._next_probe_at = 0.0
        self._pause = _FIRST_PAUSE_S
        self._requests: set[str] = set()
        self._over = asyncio.Event()

    @property
    def seconds(self) -> float:
        """How long there have been only failures."""
        return time.monotonic() - self._first_at if self.failures else 0.0

    def failed(self, key: str, failure: CallFailure, in_flight: int) -> None:
        """Note a failure that can be retried. While more calls than failures are in flight, it is no outage."""
        if not self.failures:
            self._first_at = time.monotonic()
        self.failures += 1
        if self.active or is_rate_limit(failure) or failure.trouble is Trouble.TIMED_OUT:
            return
        self._requests.add(key)
        plainly_down = failure.status in _SERVER_IS_DOWN or failure.trouble is Trouble.UNREACHABLE
        enough = _FEWEST_REQUESTS if plainly_down else _FEWEST_VAGUE_REQUESTS
        if len(self._requests) >= enough and self.failures >= max(_FEWEST_FAILURES, in_flight):
            self.active, self._pause = True, _FIRST_PAUSE_S
            self._next_probe_at = time.monotonic() + self._pause
            self._over.clear()

    def end(self) -> None:
        """The server answered, or the run has given up on it."""
        if self.failures:
            self.active, self.failures = False, 0
            self._requests.clear()
            self._over.set()

    async def wait(self) -> bool:
        """Wait until the outage is over, or until it is this call's turn to probe. True for a probe."""
        while self.active:
            if (wait := self._next_probe_at - time.monotonic()) <= 0:
                self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
                self._next_probe_at = time.monotonic() + self._pause
                return True
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._over.wait()
        return False
