"""The two ways to set a rate: climb while no limit is known, and cruise just under it afterwards."""

import math

from .history import RefusalCount

FIRST_RATE = 50.0


class Climb:
    """A rate that rises with every call, without waiting for replies: refusals come back soon enough to stop it."""

    def __init__(self) -> None:
        self.per_second = FIRST_RATE
        self.refusals = RefusalCount()

    def sent(self) -> None:
        """Note a call. At this step the rate doubles in half a second."""
        self.per_second += 1.5

    def answered(self) -> None:
        """Note a reply. Quick ones let the rate climb faster still."""
        self.per_second += 20


class WaryClimb(Climb):
    """For a provider that refused the very first calls, which our pace cannot have caused.

    It may refuse two calls in three at any pace, and then slowing down would gain nothing. Under a real limit the
    share of refusals soon rises above that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.refusals = RefusalCount(share=0.7, margin=8)

    def sent(self) -> None:
        """Leave the rate alone, since a call that has left is likely to be refused."""

    def answered(self) -> None:
        """Note a reply."""
        self.per_second += 1.5


_FIRST_STEP = 0.0002  # the rise with each call, just after a cut
_MOST_DOUBLINGS = 5
_FIRST_PATIENCE, _MOST_PATIENCE = 25.0, 100.0  # the calls in which the step doubles
_LONG_RUN = 10  # a refusal after this many calls means that the rate was nearly right
_LEAST_HEADROOM = 0.95


class Cruise:
    """A rate that falls at each refusal to what the provider let through, and creeps up again in between."""

    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self.refusals = RefusalCount()
        self.stated_rate: float | None = None
        self._headroom = 1.0  # the share of the stated rate to use: at all of it, jitter overfills a strict window
        self._patience = _FIRST_PATIENCE
        self._calls_since_cut = 0

    @property
    def _ceiling(self) -> float:
        return self.stated_rate * self._headroom if self.stated_rate else math.inf

    def sent(self) -> None:
        """Note a call that had to wait for its turn. The rate rises gently at first, and then ever faster."""
        self._calls_since_cut += 1
        doublings = min(self._calls_since_cut / self._patience, _MOST_DOUBLINGS)
        rise = self.per_second * _FIRST_STEP * _FIRST_PATIENCE / self._patience * 2**doublings
        gap = self._ceiling - self.per_second
        if gap < self.per_second:  # close a fifth of it a second; a wider gap means that another limit binds
            rise += gap * 0.2 / max(self.per_second, 1)
        self.per_second = min(self._ceiling, self.per_second + rise)

    def stated(self, per_second: float) -> None:
        """Stay under the limit that the headers state."""
        if self.stated_rate is None:  # a low rate may only mean that too little got through to measure
            self.per_second = max(self.per_second, FIRST_RATE)
        self.stated_rate = per_second
        self.per_second = min(self.per_second, self._ceiling)

    def cut(self, passed: int, refill: float, best_rate: float) -> None:
        """Slow down after a refusal that followed `passed` calls. The two rates are those that `History` measured."""
        if passed > _LONG_RUN:
            self._patience = min(_MOST_PATIENCE, self._patience * 1.3)
            self._headroom = max(_LEAST_HEADROOM, self._headroom - 0.01)
        least = self.per_second * 0.9
        # A deep cut needs more than a stray refusal and, to overrule the headers, a measure over a steady span.
        if self.refusals.shows_limit and (self.stated_rate is None or best_rate > 0):
            least = self.per_second * 0.05
            self.refusals.reset()
        target = min(self.per_second, max(refill, least)) * 0.995
        # Refusals that no limit explains would otherwise drive the rate down and down.
        target = max(target, best_rate * 0.9)
        self.per_second = min(self.per_second, self._ceiling, target)
        self._calls_since_cut = 0
