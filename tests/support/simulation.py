"""Callers, a network and a provider on a simulated clock, so that minutes of pacing take milliseconds."""

import asyncio
import random
import selectors
from dataclasses import dataclass

from support.provider import Limit
from tastetest.core.call import Reply
from tastetest.gateway.pacing import MAX_IN_FLIGHT, Pacer

MEAN_TOKENS = 160


class _SkipAhead(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing is due"
        self.now += max(timeout, 1e-6)
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to the next timer."""

    def __init__(self):
        self._clock = _SkipAhead()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def run_simulated(coroutine):
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        return runner.run(coroutine)


def limit_of(calls, period=1, **kind):
    """A limit that is worth so many simulated calls in `period` seconds, whether it counts requests or tokens."""
    cost = MEAN_TOKENS if kind.get("counts") == "tokens" else 1
    return Limit(calls * cost / period, period=period, **kind)


@dataclass
class Outcome:
    seconds: float = 0
    answered: int = 0
    refused: int = 0
    lost: int = 0


def simulate(calls, limit=None, *, reply_s=1.0, callers=1024, trip_s=0.005, refuses=None, seed=0, pacer=Pacer):
    """Make `calls` calls, retried as the gateway does. `refuses(attempt, draw)` adds 429s that no limit explains."""
    draw, outcome, cases = random.Random(seed), Outcome(), iter(range(calls))

    async def travel():
        await asyncio.sleep(trip_s * draw.uniform(0.2, 1.8))

    async def send(pace, attempt):
        """None once answered, or else the wait that the provider asked for."""
        tokens = MEAN_TOKENS + draw.randint(-20, 20)
        sent_at = await pace.admit(first=attempt > 1)
        try:
            await travel()
            stray = refuses and refuses(attempt, draw)
            allowed = not stray and (not limit or limit.take(asyncio.get_running_loop().time(), tokens))
            headers = limit.stated() if limit else {}
            if not allowed:
                wait = None if stray else limit.retry_after
                await travel()
                outcome.refused += 1
                pace.refused(sent_at, headers, wait)
                return wait or 0
            await asyncio.sleep(reply_s * draw.uniform(0.95, 1.05))
            outcome.answered += 1
            pace.accepted(Reply("", input_tokens=tokens - 12, output_tokens=12, latency_s=reply_s), headers)
            return None
        finally:
            pace.release()

    async def caller(pace):
        for _ in cases:
            for attempt in range(1, 15):
                if (wait := await send(pace, attempt)) is None:
                    break
                await asyncio.sleep(max(wait, min(0.125 * 2**attempt, 20) * draw.uniform(0.5, 1)))
            else:
                outcome.lost += 1

    async def run():
        loop, pace = asyncio.get_running_loop(), pacer(MAX_IN_FLIGHT)
        started = loop.time()
        await asyncio.gather(*(caller(pace) for _ in range(min(callers, calls))))
        outcome.seconds = loop.time() - started
        assert getattr(pace, "in_flight", 0) == 0

    run_simulated(run())
    return outcome
