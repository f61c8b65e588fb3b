"""Throttles the requests to a host that is not a model provider, once it has answered 429."""

import math
import threading

_FIRST_LIMIT = 16.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 4.0
_LONGEST_REFUSAL_S = 90.0  # longer than a per-minute limit can last
_POLL_S = 0.02


class Throttle:
    """At each 429, pauses and halves the limit on requests in flight. The limit then grows back slowly.

    This suits both rate limits and concurrency limits. Any thread may use it. Times are passed in, in seconds.
    """

    def __init__(self) -> None:
        self._limit, self._in_flight = _FIRST_LIMIT, 0
        self._pause = _FIRST_PAUSE_S
        self._open_at = self._slowed_at = -math.inf
        self._refusing_since: float | None = None
        self._lock = threading.Lock()
        self.has_given_up = False
        """Whether the host refuses for longer than is worth waiting. Requests then go out once, until one passes."""

    def enter(self, now: float, *, at_once: bool = False) -> float:
        """Return 0 if a request may be sent now, or else the seconds to wait before asking again.

        After a 0, call `leave` when the request is over. `at_once` ignores the limit, for a request that those in
        flight may be waiting for.
        """
        with self._lock:
            if not self.has_given_up:
                if now < self._open_at:
                    return min(self._open_at - now, _LONGEST_PAUSE_S)
                if self._in_flight + 1 > self._limit and not at_once:
                    return _POLL_S
            self._in_flight += 1
            return 0

    def leave(self) -> None:
        with self._lock:
            self._in_flight -= 1

    def passed(self) -> None:
        """Note a response other than 429."""
        with self._lock:
            self._limit += 1 / self._limit
            self._pause, self._refusing_since, self.has_given_up = _FIRST_PAUSE_S, None, False

    def refused(self, now: float, sent_at: float, wait: float | None) -> None:
        """Note a 429 for the request that left at `sent_at`, with the wait that it asked for."""
        with self._lock:
            if self._refusing_since is None:
                self._refusing_since = now
            if sent_at < self._slowed_at:  # it left before the last slowing, and says nothing of the pace since
                return
            pause = max(wait or 0, self._pause)
            self._limit = max(1.0, self._limit / 2)
            self._slowed_at, self._open_at = now, now + pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
            self.has_given_up = self._open_at > self._refusing_since + _LONGEST_REFUSAL_S
