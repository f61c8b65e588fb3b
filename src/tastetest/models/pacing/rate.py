"""When the next call may leave. Every time is passed in, in seconds, so that any clock will do."""

import math

from .history import History
from .phases import FIRST_RATE, Climb, Cruise, WaryClimb
from .rounds import FirstClosure, Rounds

_FIRST_BURST = 10  # a small run leaves all at once
_CATCH_UP_S = 0.05  # timers fire late, so the turns missed within this time may still be taken
_SHORT_WAIT_S = 2.0  # a longer Retry-After holds back every call, not only the refused one
_REOPENED_AFTER = 3  # calls that passed; one or two may only have overtaken the refused ones


class Closure:
    """A time in which the provider refuses everything, as a sliding window does until its oldest call expires."""

    def __init__(self, began_at: float, expected_s: float = 0.0) -> None:
        self.began_at = began_at
        self._expected_s = expected_s
        self._length_s = 0.0

    def pause(self, now: float, spacing: float) -> float:
        """How long to wait before trying again: longer as the closure lasts."""
        self._length_s = now - self.began_at
        pause = min(max(spacing, self._length_s / 2), _SHORT_WAIT_S)
        if self._length_s > _SHORT_WAIT_S:  # a long one will probably last as long as the one before
            return max(pause, self._expected_s - self._length_s)
        return pause

    def next(self, began_at: float) -> "Closure":
        """The closure that may begin with a later refusal."""
        return Closure(began_at, self._length_s if self._length_s > _SHORT_WAIT_S else self._expected_s)


class Rate:
    """Spaces calls evenly: at a climbing rate until refusals or headers show a limit, and just under it afterwards.

    Where the limit turns out to be a sliding window, calls leave in `Rounds` for as long as those fit.
    """

    def __init__(self) -> None:
        self.next_at = 0.0
        self._phase: Climb | Cruise = Climb()
        self._history = History()
        self._closure: Closure | None = None
        self._burst = _FIRST_BURST
        self._slowed_at = -math.inf
        self._was_wary = False
        self._first_closure: FirstClosure | None = None
        self._rounds: Rounds | None = None

    @property
    def per_second(self) -> float:
        """The rate at present."""
        return self._phase.per_second

    def sent(self, now: float) -> None:
        """Note a call that left at `now`, which is not before `next_at`."""
        self._history.sent(now)
        self._phase.refusals.sent()
        self._burst -= 1
        if self._burst > 0:
            return
        if self._first_closure and (rounds := self._first_closure.rounds(now)):
            self._first_closure, self._closure, self._rounds = None, None, rounds
        if self._rounds and self._rounds.still_fits:
            self.next_at = max(self.next_at, self._rounds.sent(now))
        else:
            self._rounds = None
            self._space_evenly(now)

    def _space_evenly(self, now: float) -> None:
        had_to_wait = self.next_at > now - _CATCH_UP_S
        self.next_at = max(self.next_at, now - _CATCH_UP_S) + 1 / self.per_second
        if had_to_wait or isinstance(self._phase, Climb):  # near a limit, only a rate that is being tested may rise
            self._phase.sent()
        if self._first_closure and (hold_s := self._first_closure.hold_s(now)):
            self.next_at = max(self.next_at, now + hold_s)

    def answered(self) -> None:
        """Note a reply."""
        if isinstance(self._phase, Climb):
            self._phase.answered()

    def stated(self, per_second: float, *, nearly_spent: bool) -> None:
        """Note the limit in the headers. While much of the allowance is left, calls may go faster than it refills."""
        if nearly_spent and isinstance(self._phase, Climb):
            self._phase = Cruise(self.per_second)
        if isinstance(self._phase, Cruise):
            self._phase.stated(per_second)

    def refused(self, now: float, sent_at: float, wait: float | None) -> None:
        """Note a 429 for the call that left at `sent_at`, with the wait that it asked for."""
        self._history.refused(sent_at)
        self._phase.refusals.refused(self._history.passed(sent_at, now))
        long_wait = wait if wait and wait > _SHORT_WAIT_S else 0.0
        if long_wait:
            self.next_at, self._burst = max(self.next_at, now + long_wait), 0
        if self._rounds:
            self.next_at = max(self.next_at, self._rounds.refused())
            return
        if self._first_closure:
            self._first_closure.refused(now, sent_at)
        is_limit = isinstance(self._phase, Cruise) or self._phase.refusals.shows_limit or long_wait
        if is_limit and sent_at > self._slowed_at:  # earlier calls say nothing about the rate since
            self._slow_down(now, sent_at)
        if self._history.is_empty and not long_wait:
            self._doubt_the_limit()

    def _slow_down(self, now: float, sent_at: float) -> None:
        refill = self._history.ran_out(sent_at)
        if isinstance(self._phase, Climb):
            self._phase = Cruise(self._history.passed(sent_at - 1, sent_at) or FIRST_RATE)
        if self._slowed_at == -math.inf and not self._history.is_empty:
            self._first_closure = FirstClosure(self._history, sent_at, self.per_second)
        self._closure = self._closure or Closure(sent_at)
        self._slowed_at, self._burst = now, 0
        round_trip = now - sent_at  # the refusals of calls this close to ours may still be on their way
        passed = self._history.passed(self._closure.began_at, sent_at - round_trip)
        if passed >= _REOPENED_AFTER:
            self._phase.cut(passed, refill, self._history.best_rate)
            self._closure, self._first_closure = self._closure.next(sent_at), None
        else:
            try_at = now + self._closure.pause(now, 1 / self.per_second)
            if self._first_closure:
                try_at = min(try_at, self._first_closure.next_opening(now))
            self.next_at = max(self.next_at, try_at)

    def _doubt_the_limit(self) -> None:
        """Nothing has passed at all, so unless the headers state a limit, climb once more."""
        if isinstance(self._phase, Cruise) and self._phase.stated_rate is None and not self._was_wary:
            self._phase, self._closure, self._was_wary = WaryClimb(), None, True
