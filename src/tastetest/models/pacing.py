"""How fast, and how many at once: learnt from the provider's replies, with or without limit headers."""

import asyncio
from collections import deque
from collections.abc import Mapping

from .types import Completion

MAX_IN_FLIGHT = 512
_FIRST_WINDOW, _FIRST_BURST, _FIRST_RATE = 256, 10, 50.0
_GRANTS_PER_TURN = 16  # when our own CPU is the limit, more in flight would only inflate latencies
_SLOW_REPLY_S = 120.0
_MEMORY_S = 30.0
_SHORT_WAIT_S = 2.0  # a longer Retry-After holds back every call, not only the refused one
_DENSE = 5  # this many refusals within twice as many calls are a limit
_LIMIT_HEADERS = {
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-tokens-{}": "tokens",
    "anthropic-ratelimit-input-tokens-{}": "input",
    "anthropic-ratelimit-output-tokens-{}": "output",
}


class Pacer:
    """Spaces calls evenly at a rate that it learns, with a window on how many are in flight.

    The rate climbs steeply until refusals come thick, without waiting for replies: refusals come back at
    once, so it overshoots little. After that it falls to what the provider has really accepted, or to
    what its headers allow, and creeps up again while nothing is refused.
    """

    def __init__(self, most: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._most, self._window, self._in_flight = most, min(most, _FIRST_WINDOW), 0
        self._waiting: deque[asyncio.Future[float]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._rate, self._burst, self._next_at = _FIRST_RATE, _FIRST_BURST, 0.0
        self._limited = False  # a limit has shown itself
        self._sent: deque[float] = deque()  # when recent calls left, refused ones aside
        self._refusals: deque[float] = deque()
        self._last_refusal = self._last_shrink = 0.0
        self._calm = 0  # calls sent since the rate was last cut
        self._strays: deque[int] = deque(maxlen=_DENSE)  # how many calls had left at each of the last refusals
        self._longest_wait: float | None = None
        self._streak = 0  # refusals with nothing accepted in between
        self._limits_read_at = 0.0
        self._used = {"requests": 0, "tokens": 0, "input": 0, "output": 0}
        self._ceiling: float | None = None

    async def admit(self, *, first: bool = False) -> float:
        """Wait for a turn and return its time. Call `release` afterwards, whatever happens."""
        turn: asyncio.Future[float] = self._loop.create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        self._wake()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._in_flight -= 1
        self._wake()

    def open(self) -> None:
        """Let every waiting call through now, so that each can learn that the run has halted."""
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                self._in_flight += 1
                turn.set_result(0.0)

    def _wake(self) -> None:
        if self._timer is None and self._waiting and self._in_flight < self._window:
            self._timer = self._loop.call_at(self._next_at, self._grant)

    def _grant(self) -> None:
        self._timer = None
        now = self._loop.time()
        for _ in range(_GRANTS_PER_TURN):
            if not self._waiting or self._in_flight >= self._window or self._next_at > now:
                break
            turn = self._waiting.popleft()
            if not turn.done():
                turn.set_result(now)
                self._count(now)
        self._wake()

    def _count(self, now: float) -> None:
        self._in_flight += 1
        self._sent.append(now)
        while self._sent[0] < now - _MEMORY_S:
            self._sent.popleft()
        self._burst -= 1
        if self._burst > 0:
            return
        held_back = self._next_at > now - 0.05  # only a rate that is being tested may rise
        self._next_at = max(self._next_at, now - 0.05) + 1 / self._rate
        self._calm += 1
        if not self._limited:
            self._rate += 1.5
        elif held_back:  # gently at first, and twice as fast with every 25 calls that pass
            self._rate *= 1 + 0.0005 * 2 ** min(self._calm / 25, 6)
            self._rate = min(self._rate, self._ceiling or self._rate)

    def accepted(self, reply: Completion, headers: Mapping[str, str]) -> None:
        if (reply.latency_s or 0) > _SLOW_REPLY_S:  # the server is queueing our calls
            self._window = max(min(self._most, 16), self._window - 1)
        elif self._in_flight + 1 >= self._window:
            self._window = min(self._most, self._window + 1)
        if not self._limited:  # quick replies let it climb faster still
            self._rate += 5
        read, written = reply.input_tokens or 0, reply.output_tokens or 0
        self._used["requests"] += 1
        self._used["tokens"] += read + written
        self._used["input"] += read - reply.cache_read_tokens
        self._used["output"] += written
        if self._loop.time() > self._limits_read_at + 0.02:
            self._read_limits(headers)

    def refused(self, sent_at: float, headers: Mapping[str, str], wait: float | None) -> None:
        """The provider answered 429, and asked for `wait` seconds if it said."""
        now = self._loop.time()
        if sent_at in self._sent:
            self._sent.remove(sent_at)
        if wait is not None:
            self._longest_wait = max(self._longest_wait or 0, wait, 1 / _FIRST_RATE)
        self._strays.append(self._calm)
        # A climb runs into a real limit hard, so scattered refusals are retried without slowing down.
        is_limit = len(self._strays) == _DENSE and self._calm - self._strays[0] <= 2 * _DENSE
        # Calls sent before the last cut say nothing about the rate since.
        if (self._limited or is_limit or (wait or 0) > _SHORT_WAIT_S) and sent_at > self._last_refusal:
            self._slow_down(now, sent_at, wait)
        self._read_limits(headers)

    def _slow_down(self, now: float, sent_at: float, wait: float | None) -> None:
        self._streak = self._streak + 1 if self._sent_since(self._last_refusal, sent_at) == 0 else 0
        least = max(1.0, 1 / (self._longest_wait or 1))  # a provider that is always ready again soon is not slow
        if not self._limited:
            self._rate = max(self._sent_since(now - 1, now), least)
        elif self._streak == 0:
            cut = 0.98 if self._ceiling and self._calm > _DENSE else 0.8  # at a stated limit, a lone refusal is jitter
            self._rate = min(self._rate, max(self._rate * cut, self._proven_rate(now), least))
        self._limited, self._last_refusal, self._calm, self._burst = True, now, 0, 0
        self._refusals.append(now)
        # Refusals in a row mean a window that has yet to reopen.
        pause = min(2 ** min(self._streak, 20) / self._rate, _SHORT_WAIT_S if wait is None else wait)
        self._next_at = max(self._next_at, now + (wait if wait and wait > _SHORT_WAIT_S else pause))

    def overloaded(self, *, timed_out: bool) -> None:
        """The server said that it is too busy or, worse, has queued a call until it timed out."""
        if (now := self._loop.time()) > self._last_shrink + 1:
            self._window, self._last_shrink = max(min(self._most, 4), self._window * (1 if timed_out else 3) // 4), now

    def _sent_since(self, start: float, end: float) -> int:
        return sum(start < time <= end for time in self._sent)

    def _proven_rate(self, now: float) -> float:
        """The allowance was empty at each refusal, so what passed between two of them is its refill."""
        while self._refusals and self._refusals[0] < now - _MEMORY_S:
            self._refusals.popleft()
        if not self._refusals:
            return 0.0
        return self._sent_since(self._refusals[0], now) / (now - self._refusals[0] + 1e-3)

    def _read_limits(self, headers: Mapping[str, str]) -> None:
        self._limits_read_at = self._loop.time()
        rates = []
        for template, counted in _LIMIT_HEADERS.items():
            try:
                limit, left = (float(headers[template.format(part)]) for part in ("limit", "remaining"))
            except (KeyError, ValueError):
                continue
            per_call = 1 if counted == "requests" else self._used[counted] / (self._used["requests"] or 1)
            if limit > 0 and per_call > 0:
                rates.append(limit / 60 / per_call)
                self._limited |= left < per_call * self._in_flight and left < limit / 2
        if rates and self._limited:
            if self._ceiling is None and self._rate < _FIRST_BURST:  # too little got through to measure
                self._rate = min(rates)
            self._ceiling = min(rates)
            self._rate = min(self._rate, self._ceiling)
