"""Pacing under a sliding window, where each call that expires makes room for exactly one more."""

import math
from enum import Enum, auto

from .history import History, RefusalCount

_LEAST_MARGIN_S, _MOST_MARGIN_SHARE = 0.01, 0.02  # for jitter on the way; the most is a share of the period
_ROUNDS_BETWEEN_PROBES = 4
_LATE_REFUSAL_S = 0.1  # how much longer than usual a probe's refusal may take
_CLOSED_FOR_CALLS = 4  # a bucket lets a call through about once in each spacing
_OPEN_FOR_CALLS = 3
_USUAL_CONNECTING_S, _CONNECTING_S = 0.03, 0.2  # the first call has to connect, so it arrives, and expires, late


class _Probe(Enum):
    """A call sent while the window should be full. If it passes, the limit is not what it seemed."""

    NONE = auto()
    NEXT = auto()
    SENT = auto()


class Rounds:
    """Each call leaves `period` seconds after the one `size` calls before it, so every round repeats the first.

    Even spacing has the same rate, but spreads the last round over a whole period, and so ends later.
    """

    def __init__(self, history: History, size: int, period: float, round_trip: float) -> None:
        self._history, self._size, self._period = history, size, period
        self._margin = max(_LEAST_MARGIN_S, round_trip)
        self._least_gap = period / size / 4  # calls that leave all at once would arrive too unevenly
        self._probe_takes = round_trip + _LATE_REFUSAL_S
        self._refusals = RefusalCount(share=0.01, margin=6)  # as under a token limit, where rounds vary in size
        self._probe, self._calls_until_probe = _Probe.NONE, 0

    @property
    def still_fits(self) -> bool:
        """Asked as a call leaves. False if refusals are frequent, a probe passed, or a round had no pause for one."""
        never_pauses = self._calls_until_probe < -2 * self._size
        return not (self._refusals.shows_limit or self._probe is _Probe.SENT or never_pauses)

    def sent(self, now: float) -> float:
        """Note a call, and say when the next may leave."""
        self._refusals.sent()
        self._calls_until_probe -= 1
        if self._probe is _Probe.NEXT:
            self._probe = _Probe.SENT
            return now + self._probe_takes
        if self._calls_until_probe <= 0 and self._room_at() > now + self._probe_takes:
            self._probe = _Probe.NEXT
            return now
        return max(self._room_at(), now + self._least_gap)

    def refused(self) -> float:
        """Note a refusal, of a probe or of a call that arrived too early, and say when the next call may leave."""
        if self._probe is _Probe.NONE:
            self._refusals.refused(sent_since=0)
            self._margin = min(self._period, self._margin * 1.25)
        else:
            self._probe, self._calls_until_probe = _Probe.NONE, self._size * _ROUNDS_BETWEEN_PROBES
        return self._room_at()

    def _room_at(self) -> float:
        return self._history.left_at(self._size) + self._period + min(self._margin, self._period * _MOST_MARGIN_SHARE)


class FirstClosure:
    """Tells a sliding window from a bucket by the first time that it runs out.

    A window stays shut until a whole number of seconds after the first call, and then takes several calls in a row.
    """

    def __init__(self, history: History, began_at: float, per_second: float) -> None:
        self._history = history
        self._first_call_at = history.first_after(-math.inf)
        self._long_from = began_at + _CLOSED_FOR_CALLS / per_second
        self._last_refused_at, self._round_trip = began_at, 0.0

    def refused(self, now: float, sent_at: float) -> None:
        """Note a refusal."""
        self._last_refused_at, self._round_trip = max(self._last_refused_at, sent_at), now - sent_at

    def next_opening(self, now: float) -> float:
        """The next time at which a window may open: just over a whole number of seconds after the first call."""
        since = now - self._first_call_at
        if 1 < since < 1 + _CONNECTING_S:
            return now + _USUAL_CONNECTING_S
        return now + (_USUAL_CONNECTING_S + self._round_trip - since) % 1

    def hold_s(self, now: float) -> float:
        """How long other calls wait after one left at `now`, so that a long closure is tried by one at a time."""
        is_first_try = self._history.passed(self._last_refused_at, now) == 1
        return 2 * self._round_trip if is_first_try and self._last_refused_at > self._long_from else 0.0

    def rounds(self, now: float) -> Rounds | None:
        """The rounds that fit, once the provider has opened again as a window does."""
        passed = self._history.passed(self._last_refused_at, now - 2 * self._round_trip)
        if self._last_refused_at <= self._long_from or passed < _OPEN_FOR_CALLS:
            return None
        period = int(self._history.first_after(self._last_refused_at) - self._first_call_at)
        size = self._history.passed(-math.inf, self._last_refused_at)
        if not size or period < max(1, self._last_refused_at - self._first_call_at - _CONNECTING_S):
            return None
        return Rounds(self._history, size, period, self._round_trip)
