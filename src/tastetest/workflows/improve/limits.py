"""The limits of a search, and the share of them that is kept back for the final test."""

import math
from dataclasses import dataclass
from typing import Any

from ...core.errors import LimitReached, UsageError
from ...core.runtime import on_loop
from ...gateway.call_store import Replay
from ...gateway.endpoint import Answer
from ...gateway.gateway import Gateway
from ...gateway.request import Request
from ...running.session import Session
from .holdout import Split, Unit

WRITER_KEY = "writer"
"""How the key of each of the writer's calls starts."""


@dataclass(frozen=True)
class Amount:
    """Some calls, and what they cost in US dollars. A limit may be infinite."""

    calls: float = 0
    cost: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.calls + other.calls, self.cost + other.cost)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.calls - other.calls, self.cost - other.cost)

    def __mul__(self, times: float) -> "Amount":
        return Amount(self.calls * times, self.cost * times)

    def larger(self, other: "Amount") -> "Amount":
        return Amount(max(self.calls, other.calls), max(self.cost, other.cost))

    def holds(self, part: "Amount") -> float:
        """How many times `part`, which has some calls, fits into this."""
        return min(self.calls / part.calls, self.cost / part.cost if part.cost else float("inf"))


class LimitedGateway(Gateway):
    """It counts replayed calls too. So a resumed search decides as it did, and the limits hold for it as a whole."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._calls, self._paid_usd = 0, 0.0
        self.has_unpriced_calls = False
        self.paid_earlier = Amount()
        """By the run that is being resumed."""
        self._ceiling = self._replayed = Amount()

    @property
    def used(self) -> Amount:
        """Under `--max-cost`, the cost is the budget's, which has an estimate for each call that states none."""
        paid_usd = self.budget.spent if self.budget else self._paid_usd
        return Amount(self._calls, self._replayed.cost + paid_usd)

    def count_calls(self, calls: int) -> None:
        """Count calls that did not pass through here."""
        self._calls += calls

    async def allow(self, ceiling: Amount) -> None:
        """Let `used` grow to `ceiling`."""

        async def on_own_loop() -> None:
            self._ceiling = ceiling
            self._limit_cost()

        await on_loop(self.loop, on_own_loop())

    def _limit_cost(self) -> None:
        if self.budget:
            self.budget.set_limit(self._ceiling.cost - self._replayed.cost)

    async def call(self, request: Request, key: str, replay: Replay = Replay.AT_ONCE) -> Answer:
        if key.startswith(WRITER_KEY) and not self.store.has(key):
            # From a new draft on, nothing is replayed. What is left was paid for on a path that is not taken again.
            self._count_as_replayed(self.paid_earlier - self._replayed)
        if self.used.calls + 1 > self._ceiling.calls:
            raise LimitReached("the limit on calls was reached")
        self._calls += 1
        try:
            answer = await super().call(request, key, replay)
        except LimitReached:
            self._calls -= 1
            raise
        reply = answer.reply
        self.has_unpriced_calls |= reply.cost_usd is None or reply.cost_is_partial
        if reply.replayed:
            self._replayed += Amount(1, reply.cost_usd or answer.estimated_usd or 0)
            self._limit_cost()
        else:
            self._paid_usd += reply.cost_usd or 0
        return answer

    def _count_as_replayed(self, left: Amount) -> None:
        if left.calls > 0:
            self._calls += int(left.calls)
            self._replayed += left
            self._limit_cost()


def rationed(session: Session) -> LimitedGateway:
    """The gateway of `improve`'s session."""
    assert isinstance(session.gateway, LimitedGateway)
    return session.gateway


FEWEST_SEALED, FEWEST_OPEN = 12, 6
_TEST_SHARE = 0.5
"""The most of the limits that the final test may take."""
_FULL_TRIES, _MANY_TRIES = 6, 12
"""How many prompts the search can try on all its cases: at least the first, and the second once it has enough cases."""
_FEWEST_DRAFTS = 2
_ENOUGH_CASES = 60
_CALLS_MARGIN, _COST_MARGIN = 1.1, 1.3


@dataclass
class Sizes:
    tested: list[Unit]
    """The sealed cases that the final test uses."""
    searched: int
    """How many open cases the search uses."""

    @property
    def tested_cases(self) -> int:
        return sum(map(len, self.tested))


def with_margin(trial: Amount) -> Amount:
    """What to keep back for a trial of the final test, where trials have so far taken `trial` on average."""
    return Amount(trial.calls * _CALLS_MARGIN, trial.cost * _COST_MARGIN)


def kept_back(split: Split, limit: Amount, pair: Amount, cases: int) -> Amount:
    """For a final test of so many cases. Where a `pair` of trials has grown too dear for that, for a smaller one."""
    pair = with_margin(pair)
    return pair * max(min(cases, limit.holds(pair) * _TEST_SHARE), sum(map(len, split.sealed[:FEWEST_SEALED])))


def share_out(split: Split, limit: Amount, trial: Amount, writing: float | None) -> Sizes:
    """A `trial` is expected to take so much, and a draft to cost `writing`. Refuses limits that are too low."""
    pair = with_margin(trial) * 2
    tested = split.sealed_within(limit.holds(pair) * _TEST_SHARE)
    drafts = Amount(cost=(writing or 0) * _FEWEST_DRAFTS)
    left = limit - pair * sum(map(len, tested)) - drafts
    trials = left.holds(trial)
    searched = min(len(split.open), int(max(min(_ENOUGH_CASES, trials / _FULL_TRIES), trials / _MANY_TRIES)))
    if len(tested) >= FEWEST_SEALED and searched >= FEWEST_OPEN:
        return Sizes(tested, searched)
    test = pair * sum(map(len, split.sealed[:FEWEST_SEALED]))
    needed = (test * (1 / _TEST_SHARE)).larger((trial * (FEWEST_OPEN * _FULL_TRIES) + drafts) * (1 / (1 - _TEST_SHARE)))
    if needed.calls >= limit.calls:
        fix = f"--max-calls {limit.calls:g} is too few. It needs at least {math.ceil(needed.calls) + 1:,}"
    else:
        fix = f"--max-cost {limit.cost:g} is too little. It needs at least about ${needed.cost * 1.1:.2g}"
    raise UsageError(f"For a search and a final test, {fix}, and several times that to show a modest gain.")
