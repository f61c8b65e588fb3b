"""The limits of a whole search, from which the final test's share is kept back."""

from dataclasses import dataclass
from typing import Any

from ...core.errors import LimitReached
from ...core.runtime import on_loop
from ...gateway.call_store import Replay
from ...gateway.endpoint import Answer
from ...gateway.gateway import Gateway
from ...gateway.request import Request
from ...running.session import Session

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


class RationedGateway(Gateway):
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


def rationed(session: Session) -> RationedGateway:
    """The gateway of `improve`'s session."""
    assert isinstance(session.gateway, RationedGateway)
    return session.gateway
