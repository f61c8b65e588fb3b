"""The cost limit. An attempt reserves what it may cost before it starts, so calls in flight count."""

import asyncio
from collections import defaultdict, deque
from dataclasses import dataclass

from ..core.call import Reply
from ..core.errors import LimitReached, UsageError, log
from .prices import LONG_REPLY_TOKENS, may_reason, price
from .providers import Route
from .request import Request

_BYTES_PER_TOKEN = 3
_PATIENCE_S = 1.0
_OUTPUT_WEIGHT = 5  # how many input tokens an output token usually costs


def require_price(route: Route) -> None:
    """Refuse a hosted model whose calls could not be counted."""
    if not route.is_local and not route.provider.replies_tell_price and not _is_listed(route):
        raise _no_price(route)


def _is_listed(route: Route) -> bool:
    return price(route, 1000, 1000) is not None


def _no_price(route: Route) -> UsageError:
    return UsageError(
        f"{route.model} has no known price, so --max-cost cannot be kept. Bound the run with --limit instead."
    )


@dataclass
class UsageStats:
    """What one model's replies have shown."""

    tokens_per_byte: float = 1 / _BYTES_PER_TOKEN
    longest: int | None = None
    longest_lost: int = 0
    scale: float | None = None
    """The most that a reply has cost for each unit of `Budget._weight`."""
    lost_weight: float = 0.0
    """That of the replies which were lost before any had told the price."""
    in_flight: int = 0
    tells_no_price: bool = False

    @property
    def ceiling(self) -> int:
        """Short replies prove nothing about the next one, so this never falls below a long reply."""
        return 4 * LONG_REPLY_TOKENS if self.longest is None else max(LONG_REPLY_TOKENS, 2 * self.longest)

    @property
    def likely(self) -> int:
        return max(self.longest or 0, self.longest_lost)


@dataclass(slots=True)
class Reservation:
    """One attempt's place in the budget."""

    request: Request
    trial: str
    size: int
    granted: asyncio.Future[None]
    reserved: float = 0.0


class Budget:
    """Calls go side by side while each could be very long, and one at a time near the limit.

    A trial that has started goes before any new one, so that paid answers are also scored.
    """

    def __init__(self, limit: float, *, batch: bool) -> None:
        self._limit, self._batch = limit, batch
        self._spent = self._reserved = self._dearest_trial = 0.0
        self._in_flight = 0
        self._stats: defaultdict[Route, UsageStats] = defaultdict(UsageStats)
        self._started: dict[str, float] = {}  # what each unfinished trial has spent
        self._going_on: deque[Reservation] = deque()
        self._starting: deque[Reservation] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._reached = self._explained = False

    def set_limit(self, limit: float) -> None:
        """Move the limit. A higher one lets trials start again."""
        self._reached &= limit <= self._limit
        self._limit = limit

    async def reserve(self, request: Request, trial: str) -> Reservation:
        """Wait until the attempt fits, or raise Halted if it never will. End with `pay`, `lose` or `release`."""
        reservation = Reservation(request, trial, request.text_bytes(), asyncio.get_running_loop().create_future())
        if request.blocks_the_run:
            self._going_on.appendleft(reservation)
        else:
            (self._going_on if trial in self._started else self._starting).append(reservation)
        self._grant()
        try:
            await reservation.granted
        except asyncio.CancelledError:
            if not reservation.granted.cancelled() and not reservation.granted.exception():
                self.release(reservation)
            raise
        return reservation

    def pay(self, reservation: Reservation, reply: Reply) -> None:
        """The attempt was answered."""
        stats, route = self._stats[reservation.request.route], reservation.request.route
        written = reply.output_tokens
        if written is None:  # as in a stream that was not asked for its usage
            shown = len(f"{reply.text}{reply.reasoning}{reply.tool_calls}".encode(errors="replace"))
            written = LONG_REPLY_TOKENS if may_reason(route) else shown // _BYTES_PER_TOKEN
            stats.longest = stats.longest or 0
        else:
            stats.longest = max(stats.longest or 0, written)
        if route.provider.replies_tell_price or reply.cost_usd is not None:
            self._learn_price(reservation, reply, written)
        cost = self._price(reservation, written) if reply.cost_usd is None else reply.cost_usd
        if reply.input_tokens:
            stats.tokens_per_byte = max(stats.tokens_per_byte, reply.input_tokens / reservation.size)
        self.release(reservation, cost)

    def _learn_price(self, reservation: Reservation, reply: Reply, written: int) -> None:
        request, stats = reservation.request, self._stats[reservation.request.route]
        read = self._input_tokens(reservation) if reply.input_tokens is None else reply.input_tokens
        cost = reply.cost_usd
        if cost is None:
            cost = price(request.route.served_by(request.served_by), read, written, batch=self._batch)
        if cost is None:
            stats.tells_no_price = bool(reply.input_tokens or reply.text or reply.tool_calls)
        elif weight := self._weight(request.route, read, written):
            stats.scale = max(self._scale(request.route) or 0.0, cost / weight)
            self._spent += stats.lost_weight * stats.scale
            stats.lost_weight = 0.0

    def lose(self, reservation: Reservation, *, timed_out: bool) -> None:
        """The reply never came, but may be billed. One that timed out is taken to have been long."""
        stats = self._stats[reservation.request.route]
        if timed_out:
            stats.longest_lost = max(LONG_REPLY_TOKENS, stats.likely)
        if self._scale(reservation.request.route) is None:
            stats.lost_weight += self._claim_weight(reservation, stats.likely or LONG_REPLY_TOKENS)
        self.release(reservation, self._price(reservation, stats.likely or LONG_REPLY_TOKENS))

    def release(self, reservation: Reservation, cost: float = 0.0) -> None:
        """The attempt is over, and cost this much."""
        self._in_flight -= 1
        self._stats[reservation.request.route].in_flight -= 1
        self._reserved -= reservation.reserved
        self._spent += cost
        if reservation.trial in self._started:
            self._started[reservation.trial] += cost
        self._grant()

    def finish(self, trial: str, is_typical: bool = True) -> None:
        """The trial will make no more calls. One that is not typical says nothing of what the others will cost."""
        spent = self._started.pop(trial, 0.0)
        if is_typical:
            self._dearest_trial = max(self._dearest_trial, spent)
        self._grant()

    def _price(self, reservation: Reservation, output_tokens: int) -> float:
        return self._claim_weight(reservation, output_tokens) * (self._scale(reservation.request.route) or 0.0)

    def _input_tokens(self, reservation: Reservation) -> int:
        return int(reservation.size * self._stats[reservation.request.route].tokens_per_byte) + 1

    def _claim_weight(self, reservation: Reservation, output_tokens: int) -> float:
        protocol, body = reservation.request.protocol, reservation.request.body
        written = min(output_tokens, protocol.output_cap(body) or output_tokens) * protocol.choices(body)
        return self._weight(reservation.request.route, self._input_tokens(reservation), written)

    def _weight(self, route: Route, read: int, written: int) -> float:
        """The listed price of these tokens or, where there is none, a figure in proportion to their price."""
        return price(route, read, written, batch=self._batch) or read + _OUTPUT_WEIGHT * written

    def _scale(self, route: Route) -> float | None:
        """Dollars for each unit of weight, or None until a reply has told the price."""
        if (learnt := self._stats[route].scale) is not None:
            return learnt
        if route.is_local:
            return 0.0
        return 1.0 if _is_listed(route) else None

    def _grant(self, *, waited: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        while queue := self._going_on or self._starting:
            if not queue[0].granted.done() and not self._decide(queue[0], waited=waited):
                return
            queue.popleft()

    def _explain_batches(self) -> None:
        if self._batch and not self._explained:
            self._explained = True
            log.info(
                "--max-cost has no room for every reply to be long, so the calls go in several batches, one after "
                "another. Cap the replies with max_tokens, or raise the limit, to send more at once."
            )

    def _decide(self, reservation: Reservation, *, waited: bool) -> bool:
        """Grant or refuse the reservation, and say whether either could be done yet."""
        request, is_new = reservation.request, reservation.trial not in self._started
        stats = self._stats[request.route]
        if request.route.provider.replies_tell_price and stats.scale is None:
            if stats.tells_no_price:
                reservation.granted.set_exception(_no_price(request.route))
                return True
            if stats.in_flight and not request.blocks_the_run:  # one call goes alone, to learn the price
                return False
        at_most = self._price(reservation, request.protocol.output_cap(request.body) or stats.ceiling)
        left, whole_trial = self._limit - self._spent - self._reserved, 0.0
        if is_new:
            left -= self._dearest_trial * len(self._started)  # kept for the rest of those that have started
            whole_trial = self._dearest_trial
        fits = max(at_most, whole_trial) <= left
        if is_new and self._reached:
            fits = False
        elif request.blocks_the_run:
            fits = self._spent + self._price(reservation, stats.likely) <= self._limit
        elif not fits and self._in_flight:
            self._explain_batches()
            return False
        elif not fits and is_new and self._started and not waited:
            # Only for a moment: they could be waiting for a thread or a lock that this call holds.
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE_S, lambda: self._grant(waited=True))
            return False
        elif not fits:
            fits = max(self._price(reservation, stats.likely), whole_trial) <= left

        if fits:
            reservation.reserved = at_most
            self._reserved += at_most
            self._in_flight += 1
            stats.in_flight += 1
            self._started.setdefault(reservation.trial, 0.0)
            reservation.granted.set_result(None)
        else:
            self._reached = True
            reservation.granted.set_exception(LimitReached(f"the cost limit of ${self._limit:g} was reached"))
        return True
