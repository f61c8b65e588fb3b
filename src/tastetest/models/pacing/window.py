"""How many calls may be in flight at once."""

import math

MAX_IN_FLIGHT = 512
_FIRST_SIZE = 256
_SLOW_REPLY_S = 120.0  # a reply this late has probably waited in the server's queue
_LEAST_WHEN_SLOW, _LEAST_WHEN_OVERLOADED = 16, 4
_SHRINK_EVERY_S = 1.0  # calls that fail together report one overload


class Window:
    """Room for `size` calls, never above `most`. It widens while it is full, and narrows when the server struggles."""

    def __init__(self, most: int) -> None:
        self.size = min(most, _FIRST_SIZE)
        self.in_flight = 0
        self._most = most
        self._shrunk_at = -math.inf

    @property
    def has_room(self) -> bool:
        """Whether one more call may leave."""
        return self.in_flight < self.size

    def answered(self, latency_s: float) -> None:
        """Note a reply to a call that still counts as in flight."""
        if latency_s > _SLOW_REPLY_S:
            if self.size > _LEAST_WHEN_SLOW:
                self.size -= 1
        elif self.in_flight + 1 >= self.size:
            self.size = min(self._most, self.size + 1)

    def overloaded(self, now: float, *, timed_out: bool) -> None:
        """Narrow by a quarter if the server said that it is busy, or to a quarter if a call timed out."""
        if now > self._shrunk_at + _SHRINK_EVERY_S:
            kept = 0.25 if timed_out else 0.75
            self.size = max(min(self._most, _LEAST_WHEN_OVERLOADED), int(self.size * kept))
            self._shrunk_at = now
