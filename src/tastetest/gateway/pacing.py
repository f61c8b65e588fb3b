"""Decides how fast to call a model, and how many calls to have in flight. It learns both from the replies.

`Pacer` queues the calls, and admits one when both of these allow it:

- `Rate` spaces the calls. It starts in `SlowStart`, and changes to `SteadyRate` once refusals (429s) or headers show
  a limit. If `WindowDetector` finds that the limit is a sliding window, it follows a `SlidingWindowSchedule`.
- `Window` limits the calls in flight.

A call "passed" if it was not refused. A provider's "allowance" is what is left of its rate limit.
"""

import asyncio
import math
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from ..core.call import Reply

# History
_CALLS_KEPT, _REFUSALS_KEPT = 10_000, 32
_STEADY_SPAN_S = 0.9  # a shorter span may hold one burst, and overstate the rate
_BEST_RATE_KEPT = 0.998  # at each refusal, since a limit can fall

# SlowStart and SteadyRate
_FIRST_RATE = 50.0  # calls a second
_FIRST_STEP = 0.0002  # the rise with each call, just after a cut
_MOST_DOUBLINGS = 5
_FIRST_CALLS_PER_DOUBLING, _MOST_CALLS_PER_DOUBLING = 25.0, 100.0  # the calls in which the step doubles
_LONG_RUN = 10  # a refusal after this many calls means that the rate was nearly right
_LEAST_HEADROOM = 0.95

# SlidingWindowSchedule and WindowDetector
_LEAST_MARGIN_S, _MOST_MARGIN_SHARE = 0.01, 0.02  # for jitter on the way; the most is a share of the period
_ROUNDS_BETWEEN_PROBES = 4
_LATE_REFUSAL_S = 0.1  # how much longer than usual a probe's refusal may take
_CLOSED_FOR_CALLS = 4  # a bucket lets a call through about once in each spacing
_OPEN_FOR_CALLS = 3
_USUAL_CONNECTING_S, _CONNECTING_S = 0.03, 0.2  # the first call has to connect, so it arrives, and expires, late

# Rate and BlockedPeriod
_FIRST_BURST = 10  # a small run leaves all at once
_CATCH_UP_S = 0.05  # timers fire late, so the turns missed within this time may still be taken
_SHORT_WAIT_S = 2.0  # a longer Retry-After holds back every call, not only the refused one
_REOPENED_AFTER = 3  # calls that passed; one or two may only have overtaken the refused ones

# Usage
_LIMIT_HEADERS = {
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-tokens-{}": "tokens",
    "anthropic-ratelimit-input-tokens-{}": "input tokens",
    "anthropic-ratelimit-output-tokens-{}": "output tokens",
}

# Window
MAX_IN_FLIGHT = 512
_FIRST_SIZE = 256
_SLOW_REPLY_S = 120.0  # a reply this late has probably waited in the server's queue
_LEAST_WHEN_SLOW, _LEAST_WHEN_OVERLOADED = 16, 4
_SHRINK_EVERY_S = 1.0  # calls that fail together report one overload

# Pacer
_GRANTS_PER_TICK = 64  # when our own CPU is the limit, more in flight would only inflate latencies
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
            self._read_headers(headers)

    def refused(self, sent_at: float, headers: Mapping[str, str], wait: float | None) -> None:
        """The provider answered 429 to the call admitted at `sent_at`, and asked for `wait` seconds if it said."""
        self._rate.refused(self._loop.time(), sent_at, wait)
        self._read_headers(headers)

    def overloaded(self, *, timed_out: bool) -> None:
        """The server said that it is too busy or, worse, has queued a call until it timed out."""
        self._window.overloaded(self._loop.time(), timed_out=timed_out)

    def _read_headers(self, headers: Mapping[str, str]) -> None:
        self._headers_read_at = self._loop.time()
        if limit := self._usage.stated_limit(headers, self.in_flight):
            self._rate.stated(limit.per_second, nearly_spent=limit.nearly_spent)

    def _wake(self) -> None:
        if self._timer is None and self._waiting and self._window.has_room:
            self._timer = self._loop.call_at(self._rate.next_at, self._grant)

    def _grant(self) -> None:
        self._timer = None
        now = self._loop.time()
        for _ in range(_GRANTS_PER_TICK):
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


class Rate:
    """Spaces calls evenly: at a climbing rate until refusals or headers show a limit, and just under it afterwards.

    Where the limit turns out to be a sliding window, calls leave in `SlidingWindowSchedule` for as long as those fit.
    """

    def __init__(self) -> None:
        self.next_at = 0.0
        self._phase: SlowStart | SteadyRate = SlowStart()
        self._history = History()
        self._blocked_period: BlockedPeriod | None = None
        self._burst = _FIRST_BURST
        self._slowed_at = -math.inf
        self._has_restarted = False
        self._window_detector: WindowDetector | None = None
        self._schedule: SlidingWindowSchedule | None = None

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
        if self._window_detector and (schedule := self._window_detector.schedule(now)):
            self._window_detector, self._blocked_period, self._schedule = None, None, schedule
        if self._schedule and self._schedule.still_fits:
            self.next_at = max(self.next_at, self._schedule.sent(now))
        else:
            self._schedule = None
            self._space_evenly(now)

    def _space_evenly(self, now: float) -> None:
        had_to_wait = self.next_at > now - _CATCH_UP_S
        self.next_at = max(self.next_at, now - _CATCH_UP_S) + 1 / self.per_second
        if had_to_wait or isinstance(self._phase, SlowStart):  # near a limit, only a rate that is being tested may rise
            self._phase.sent()
        if self._window_detector and (hold_s := self._window_detector.hold_s(now)):
            self.next_at = max(self.next_at, now + hold_s)

    def answered(self) -> None:
        """Note a reply."""
        if isinstance(self._phase, SlowStart):
            self._phase.answered()

    def stated(self, per_second: float, *, nearly_spent: bool) -> None:
        """Note the limit in the headers. While much of the allowance is left, calls may go faster than it refills."""
        if nearly_spent and isinstance(self._phase, SlowStart):
            self._phase = SteadyRate(self.per_second)
        if isinstance(self._phase, SteadyRate):
            self._phase.stated(per_second)

    def refused(self, now: float, sent_at: float, wait: float | None) -> None:
        """Note a 429 for the call that left at `sent_at`, with the wait that it asked for."""
        self._history.refused(sent_at)
        self._phase.refusals.refused(self._history.passed(sent_at, now))
        long_wait = wait if wait and wait > _SHORT_WAIT_S else 0.0
        if long_wait:
            self.next_at, self._burst = max(self.next_at, now + long_wait), 0
        if self._schedule:
            self.next_at = max(self.next_at, self._schedule.refused())
            return
        if self._window_detector:
            self._window_detector.refused(now, sent_at)
        is_limit = isinstance(self._phase, SteadyRate) or self._phase.refusals.shows_limit or long_wait
        if is_limit and sent_at > self._slowed_at:  # earlier calls say nothing about the rate since
            self._slow_down(now, sent_at)
        if self._history.is_empty and not long_wait:
            self._restart_cautiously()

    def _slow_down(self, now: float, sent_at: float) -> None:
        """React to a limit: cut the rate if calls have been passing, or else pause until the block may be over."""
        refill = self._history.ran_out(sent_at)
        if isinstance(self._phase, SlowStart):
            self._phase = SteadyRate(self._history.passed(sent_at - 1, sent_at) or _FIRST_RATE)
        if self._slowed_at == -math.inf and not self._history.is_empty:
            self._window_detector = WindowDetector(self._history, sent_at, self.per_second)
        self._blocked_period = self._blocked_period or BlockedPeriod(sent_at)
        self._slowed_at, self._burst = now, 0
        round_trip = now - sent_at  # the refusals of calls this close to ours may still be on their way
        passed = self._history.passed(self._blocked_period.began_at, sent_at - round_trip)
        if passed >= _REOPENED_AFTER:
            self._phase.cut(passed, refill, self._history.best_rate)
            self._blocked_period, self._window_detector = self._blocked_period.next(sent_at), None
        else:
            try_at = now + self._blocked_period.pause(now, 1 / self.per_second)
            if self._window_detector:
                try_at = min(try_at, self._window_detector.next_opening(now))
            self.next_at = max(self.next_at, try_at)

    def _restart_cautiously(self) -> None:
        """Start again, once, because every call has been refused and the headers state no limit."""
        if isinstance(self._phase, SteadyRate) and self._phase.stated_rate is None and not self._has_restarted:
            self._phase, self._blocked_period, self._has_restarted = CautiousStart(), None, True


class RefusalCount:
    """Tells a real limit from scattered refusals, by summing the refusals beyond `share` of the calls (a CUSUM)."""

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
        """Count a refusal. The calls `sent_since` the refused one stay counted, since their outcome is unknown."""
        self._excess = max(self._excess, -self._share * sent_since) + 1

    def reset(self) -> None:
        """Start again, once the refusals so far have been acted on."""
        self._excess = 0.0


class History:
    """The times at which recent calls were sent. Each counts as passed unless it is refused, which happens quickly."""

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
        """Note that the allowance was empty at `at`, and return how fast it refills, in calls a second (0 if unknown).

        It was also empty at each earlier refusal, so the calls that passed in between measure the refill. We may have
        left some of it unused, so the highest measure is taken.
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
        """The number of calls that passed, and the seconds they took, counted from the first one after `start`."""
        first, last = bisect_right(self._passed, start), bisect_right(self._passed, end) - 1
        if first >= last or self._passed[first] >= end:
            return None
        return last - first, end - self._passed[first]


class SlowStart:
    """The first phase: the rate rises with every call until refusals stop it. It does not wait for replies."""

    def __init__(self) -> None:
        self.per_second = _FIRST_RATE
        self.refusals = RefusalCount()

    def sent(self) -> None:
        """Note a call. At this step the rate doubles in half a second."""
        self.per_second += 1.5

    def answered(self) -> None:
        """Note a reply. Quick ones let the rate climb faster still."""
        self.per_second += 20


class CautiousStart(SlowStart):
    """A slower start, for a provider that refused the very first calls, which our pace cannot have caused.

    It may refuse two calls in three at any pace, and then slowing down would gain nothing. Under a real limit the share
    of refusals soon rises above that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.refusals = RefusalCount(share=0.7, margin=8)

    def sent(self) -> None:
        """Leave the rate alone, since a call that has left is likely to be refused."""

    def answered(self) -> None:
        """Note a reply."""
        self.per_second += 1.5


class SteadyRate:
    """The phase near a limit: a refusal cuts the rate to what the provider let through, and it then creeps up."""

    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self.refusals = RefusalCount()
        self.stated_rate: float | None = None
        self._headroom = 1.0  # the share of the stated rate to use: at all of it, jitter overfills a strict window
        self._calls_per_doubling = _FIRST_CALLS_PER_DOUBLING
        self._calls_since_cut = 0

    @property
    def _ceiling(self) -> float:
        return self.stated_rate * self._headroom if self.stated_rate else math.inf

    def sent(self) -> None:
        """Note a call that had to wait for its turn. The rate rises gently at first, and then ever faster."""
        self._calls_since_cut += 1
        doublings = min(self._calls_since_cut / self._calls_per_doubling, _MOST_DOUBLINGS)
        rise = self.per_second * _FIRST_STEP * _FIRST_CALLS_PER_DOUBLING / self._calls_per_doubling * 2**doublings
        gap = self._ceiling - self.per_second
        if gap < self.per_second:  # close a fifth of it a second; a wider gap means that another limit binds
            rise += gap * 0.2 / max(self.per_second, 1)
        self.per_second = min(self._ceiling, self.per_second + rise)

    def stated(self, per_second: float) -> None:
        """Stay under the limit that the headers state."""
        if self.stated_rate is None:  # a low rate may only mean that too little got through to measure
            self.per_second = max(self.per_second, _FIRST_RATE)
        self.stated_rate = per_second
        self.per_second = min(self.per_second, self._ceiling)

    def cut(self, passed: int, refill: float, best_rate: float) -> None:
        """Slow down after a refusal that followed `passed` calls. The two rates are those that `History` measured."""
        if passed > _LONG_RUN:
            self._calls_per_doubling = min(_MOST_CALLS_PER_DOUBLING, self._calls_per_doubling * 1.3)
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


class _Probe(Enum):
    """A call sent while the window should be full. If it passes, the limit is not what it seemed."""

    NONE = auto()
    NEXT = auto()
    SENT = auto()


class SlidingWindowSchedule:
    """Paces calls for a limit of `size` calls in any `period` seconds.

    Each call is sent `period` seconds after the one `size` calls before it, so every round repeats the first. Even
    spacing has the same rate, but spreads the last round over a whole period, and so ends later.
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
        """Whether to keep this schedule: not if refusals are frequent, a probe passed, or there is no time for one."""
        never_pauses = self._calls_until_probe < -2 * self._size
        return not (self._refusals.shows_limit or self._probe is _Probe.SENT or never_pauses)

    def sent(self, now: float) -> float:
        """Note a call, and say when the next may leave."""
        self._refusals.sent()
        self._calls_until_probe -= 1
        if self._probe is _Probe.NEXT:
            self._probe = _Probe.SENT
            return now + self._probe_takes
        if self._calls_until_probe <= 0 and self._next_slot_at() > now + self._probe_takes:
            self._probe = _Probe.NEXT
            return now
        return max(self._next_slot_at(), now + self._least_gap)

    def refused(self) -> float:
        """Note a refusal, of a probe or of a call that arrived too early, and say when the next call may leave."""
        if self._probe is _Probe.NONE:
            self._refusals.refused(sent_since=0)
            self._margin = min(self._period, self._margin * 1.25)
        else:
            self._probe, self._calls_until_probe = _Probe.NONE, self._size * _ROUNDS_BETWEEN_PROBES
        return self._next_slot_at()

    def _next_slot_at(self) -> float:
        return self._history.left_at(self._size) + self._period + min(self._margin, self._period * _MOST_MARGIN_SHARE)


class WindowDetector:
    """Tells a sliding window from a token bucket, by how the limit behaves the first time that it is hit.

    A window stays shut until a whole number of seconds after the first call, and then takes several calls in a row.
    """

    def __init__(self, history: History, began_at: float, per_second: float) -> None:
        self._history = history
        self._first_call_at = history.first_after(-math.inf)
        self._long_block_at = began_at + _CLOSED_FOR_CALLS / per_second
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
        """How long other calls wait after one was sent at `now`, so that only one at a time probes a long block."""
        is_first_try = self._history.passed(self._last_refused_at, now) == 1
        return 2 * self._round_trip if is_first_try and self._last_refused_at > self._long_block_at else 0.0

    def schedule(self, now: float) -> SlidingWindowSchedule | None:
        """The schedule to follow, if the provider has reopened as a sliding window does. Else None."""
        passed = self._history.passed(self._last_refused_at, now - 2 * self._round_trip)
        if self._last_refused_at <= self._long_block_at or passed < _OPEN_FOR_CALLS:
            return None
        period = int(self._history.first_after(self._last_refused_at) - self._first_call_at)
        size = self._history.passed(-math.inf, self._last_refused_at)
        if not size or period < max(1, self._last_refused_at - self._first_call_at - _CONNECTING_S):
            return None
        return SlidingWindowSchedule(self._history, size, period, self._round_trip)


class BlockedPeriod:
    """A time in which the provider refuses everything, as a sliding window does until its oldest call expires."""

    def __init__(self, began_at: float, expected_s: float = 0.0) -> None:
        self.began_at = began_at
        self._expected_s = expected_s
        self._length_s = 0.0

    def pause(self, now: float, spacing: float) -> float:
        """How long to wait before trying again: longer as the blocked period lasts."""
        self._length_s = now - self.began_at
        pause = min(max(spacing, self._length_s / 2), _SHORT_WAIT_S)
        if self._length_s > _SHORT_WAIT_S:  # a long one will probably last as long as the one before
            return max(pause, self._expected_s - self._length_s)
        return pause

    def next(self, began_at: float) -> "BlockedPeriod":
        """The blocked period that may begin with a later refusal."""
        return BlockedPeriod(began_at, self._length_s if self._length_s > _SHORT_WAIT_S else self._expected_s)


@dataclass(frozen=True, slots=True)
class StatedLimit:
    """The tightest of the stated limits, and whether the calls in flight may use up any of them."""

    per_second: float
    nearly_spent: bool


class Usage:
    """Counts the tokens used so far, to convert a limit on tokens into a limit on calls."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()

    def add(self, reply: Reply) -> None:
        """Count one answered call. Tokens that it does not report count as none."""
        read, written = reply.input_tokens or 0, reply.output_tokens or 0
        self._used["requests"] += 1
        self._used["tokens"] += read + written
        self._used["input tokens"] += read - reply.cache_read_tokens
        self._used["output tokens"] += written

    def stated_limit(self, headers: Mapping[str, str], in_flight: int) -> StatedLimit | None:
        """None if the headers state no usable limit. One on tokens is of no use before the first reply."""
        rates, nearly_spent = [], False
        for template, unit in _LIMIT_HEADERS.items():
            try:
                per_minute = float(headers[template.format("limit")])
                left = float(headers[template.format("remaining")])
            except (KeyError, ValueError):
                continue
            per_call = 1 if unit == "requests" else self._used[unit] / max(1, self._used["requests"])
            if 0 < per_minute < math.inf and per_call > 0:
                rates.append(per_minute / 60 / per_call)
                nearly_spent |= 0 <= left < min(per_call * in_flight, per_minute / 2)
        return StatedLimit(min(rates), nearly_spent) if rates else None


class Window:
    """Limits the calls in flight to `size`. It grows up to `most` while full, and shrinks when the server struggles."""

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
