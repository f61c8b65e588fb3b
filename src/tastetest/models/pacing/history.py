"""What a provider's refusals show: whether it has a limit at all, and how many calls a second it lets through."""

import math
from bisect import bisect_left, bisect_right
from collections import deque

_CALLS_KEPT, _REFUSALS_KEPT = 10_000, 32
_STEADY_SPAN_S = 0.9  # a shorter span may hold one burst, and overstate the rate
_BEST_RATE_KEPT = 0.998  # at each refusal, since a limit can fall


class RefusalCount:
    """Tells a limit from scattered refusals, by counting the refusals beyond a share of the calls (Page's CUSUM)."""

    # By default: seven refusals in a row, which chance seldom gives where one call in ten is refused.
    def __init__(self, share: float = 0.3, margin: float = 4.5) -> None:
        self._share, self._margin = share, margin
        self._excess = 0.0

    @property
    def shows_limit(self) -> bool:
        """Whether some latest stretch of calls had `margin` more refusals than `share` of them."""
        return self._excess >= self._margin

    def sent(self) -> None:
        """Count a call, whatever comes of it."""
        self._excess -= self._share

    def refused(self, sent_since: int) -> None:
        """Count a refusal. The calls `sent_since` the refused one keep their share, which has yet to come back."""
        self._excess = max(self._excess, -self._share * sent_since) + 1

    def reset(self) -> None:
        """Start again, once the refusals so far have been acted on."""
        self._excess = 0.0


class History:
    """When the recent calls left. A call counts as passed unless it is refused, since refusals come back at once."""

    def __init__(self) -> None:
        self._passed: list[float] = []
        self._ran_out: deque[float] = deque(maxlen=_REFUSALS_KEPT)
        self._best_ever = 0.0
        self.best_rate = 0.0
        """The most calls a second that have passed between two refusals. It fades, to half at most."""

    @property
    def is_empty(self) -> bool:
        """Whether every call so far has been refused."""
        return not self._passed

    def sent(self, now: float) -> None:
        """Note a call. Times must not go backwards."""
        self._passed.append(now)
        if len(self._passed) > 2 * _CALLS_KEPT:
            del self._passed[:_CALLS_KEPT]

    def refused(self, sent_at: float) -> None:
        """Take back the call that left at `sent_at`, unless it is too old to be remembered."""
        place = bisect_left(self._passed, sent_at)
        if place < len(self._passed) and self._passed[place] == sent_at:
            del self._passed[place]

    def passed(self, after: float, until: float) -> int:
        """How many calls passed in that span."""
        return bisect_right(self._passed, until) - bisect_right(self._passed, after)

    def left_at(self, calls_ago: int) -> float:
        """When an earlier call that passed left, 1 being the latest. Minus infinity if it is not remembered."""
        return self._passed[-calls_ago] if calls_ago <= len(self._passed) else -math.inf

    def first_after(self, moment: float) -> float:
        """When the first call that passed after `moment` left. There must be one."""
        return self._passed[bisect_right(self._passed, moment)]

    def ran_out(self, at: float) -> float:
        """Note that the allowance was empty at `at`, and return its refill in calls a second (0 if not yet known).

        It was empty at each earlier refusal too, so what passed in between is what it gained meanwhile. We may have
        left some unused, so the highest figure is the truest.
        """
        spans = [span for start in self._ran_out if (span := self._span(start, at))]
        self._ran_out.append(at)
        steady = max((calls / seconds for calls, seconds in spans if seconds >= _STEADY_SPAN_S), default=0.0)
        self._best_ever = max(self._best_ever, steady)
        self.best_rate = max(self.best_rate * _BEST_RATE_KEPT, steady, self._best_ever / 2)
        if steady or not spans:
            return steady
        calls, seconds = spans[0]
        return calls / seconds

    def _span(self, start: float, end: float) -> tuple[int, float] | None:
        """The calls and the seconds from the first call that passed after `start`, since all was closed until then."""
        first, last = bisect_right(self._passed, start), bisect_right(self._passed, end) - 1
        if first >= last or self._passed[first] >= end:
            return None
        return last - first, end - self._passed[first]
