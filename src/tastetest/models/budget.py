"""The cost limit. A call reserves what it may cost before it starts, so calls in flight count."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..core.errors import Halted, UsageError
from .prices import price
from .routing import Route
from .types import Completion, Request

_UNSEEN_REPLY_TOKENS = 4096


def require_price(route: Route) -> None:
    if price(route, 1000, 1000) is None and route.provider.name != "local":
        raise UsageError(
            f"{route.model} has no known price, so --max-cost cannot be kept. Bound the run with --limit instead."
        )


class Budget:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._spent = 0.0
        self._reserved = 0.0
        self._in_flight = 0
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()
        self._longest_reply: dict[Route, int] = {}
        self._tokens_per_byte: dict[Route, float] = {}

    @asynccontextmanager
    async def reserve(self, route: Route, request: Request, batch: bool) -> AsyncIterator[list[Completion]]:
        """Wait until the call fits, or raise Halted if it never will. Append its reply to what is yielded."""
        size = request.size() or 1
        async with self._queue:
            while True:
                input_tokens = int(size * self._tokens_per_byte.get(route, 1 / 3)) + 1
                longest = self._longest_reply.get(route)
                cap = request.max_tokens or _UNSEEN_REPLY_TOKENS
                likely = price(route, input_tokens, longest or 0, batch=batch) or 0
                ample = price(route, input_tokens, cap if longest is None else 2 * longest, batch=batch) or 0
                if self._spent + self._reserved + ample <= self._limit:
                    break
                if not self._in_flight:  # near the limit, calls go one at a time
                    if self._spent + likely <= self._limit:
                        break
                    raise Halted(f"the cost limit of ${self._limit:g} was reached")
                self._settled.clear()
                await self._settled.wait()
            self._in_flight += 1
            self._reserved += ample
        replies: list[Completion] = []
        try:
            yield replies
        finally:
            self._in_flight -= 1
            self._reserved -= ample
            for reply in replies:
                self._spent += ample if reply.cost_usd is None else reply.cost_usd
                if reply.input_tokens and reply.output_tokens is not None:
                    self._longest_reply[route] = max(self._longest_reply.get(route, 0), reply.output_tokens)
                    self._tokens_per_byte[route] = reply.input_tokens / size
            self._settled.set()
