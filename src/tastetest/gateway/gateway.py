"""The one way to a model. Every call passes once through replay, budget, pace or batch, retry and the journal."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakSet

from ..core.call import Reply
from ..core.errors import UsageError
from ..core.secrets import mask
from .batch import Batches
from .budget import Budget, require_price
from .call_store import CallStore, Recorded
from .endpoint import Answer, Endpoint, Rejections
from .pacing import MAX_IN_FLIGHT
from .prices import cost_of, price
from .providers import Route
from .request import CallFailure, Request, Response

DEFAULT_TIMEOUT_S = 600.0
_OLLAMA_IN_FLIGHT = 4  # it answers a few calls at a time and queues the rest, which would count as latency

# True in the gateway's own HTTP traffic, which must not be led through it again.
inside_gateway: ContextVar[bool] = ContextVar("tastetest_inside_gateway", default=False)


@dataclass(frozen=True)
class Limits:
    batch: bool = False
    max_cost: float | None = None
    concurrency: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S


class Closeable(Protocol):
    async def close(self) -> None: ...


class Gateway:
    """It lives on one event loop. During a run, that is in a thread of its own, which user code cannot block."""

    needs_keys = True

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        limits: Limits,
        store: CallStore,
        more_may_come: Callable[[], bool] = lambda: False,
    ) -> None:
        """`more_may_come` says whether any task is still on its way to a call, for which a batch should wait."""
        self.loop, self.limits, self.store = loop, limits, store
        self.max_open_calls = max_open_calls()
        self.kept_connections: WeakSet[Any] = WeakSet()
        """Those of the user's async clients. They work only on this run's loop, so they must end with it."""
        self.batches = Batches(store, more_may_come)
        self._budget = None if limits.max_cost is None else Budget(limits.max_cost, batch=limits.batch)
        self.client: Closeable | None = None
        """The models that `complete()` has reached through this gateway, whose connections end with it."""
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        self._rejections: defaultdict[tuple[str, str], Rejections] = defaultdict(Rejections)

    def check(self, found: Route) -> None:
        """Refuse a model on which `--max-cost` or `--batch` could have no effect."""
        if self._budget:
            require_price(found)
        if self.limits.batch and found.provider.name not in ("openai", "anthropic"):
            raise UsageError(f"--batch works with OpenAI and Anthropic models, not with {found.model}. Leave it out.")
        price(found, 1, 1)  # loads the price table now, not in the middle of timed calls

    async def call(self, request: Request, key: str, *, replay: bool = True) -> Answer:
        """The answer that an earlier run left under `key`, or else a new one, journalled before it is returned."""
        if replay and (earlier := self._recall(request, key)):
            self._rejections[request.route.address, request.route.model].replayed += 1
            return earlier
        if self.limits.batch and request.body.get("stream"):
            raise UsageError("A streamed call cannot go into a batch. Turn off streaming, or leave out --batch.")
        marker = inside_gateway.set(True)
        try:
            return await self._collect(request, key) or await self._ask(request, key)
        finally:
            inside_gateway.reset(marker)

    def _recall(self, request: Request, key: str) -> Answer | None:
        recorded = self.store.recall(key)
        if isinstance(recorded, Reply):
            return Answer(recorded, Response(200, b""))
        if recorded is None:
            return None
        answer = _read(request, Response(200, recorded.content.encode(), {}, recorded.latency_s), recorded.batched)
        if answer:
            answer.reply.replayed = True
            answer.reply.cost_usd = recorded.cost_usd or answer.reply.cost_usd
        return answer

    async def _collect(self, request: Request, key: str) -> Answer | None:
        if not self.batches.holds(key):
            await self.batches.refuse_to_pay_twice(key)
            return None
        response = await self.batches.collect(request, key)
        answer = _read(request, request.as_answer(response), batched=True) if response else None
        if answer and answer.response.stands_for_error:
            self._remember(key, answer)
        return answer

    async def _ask(self, request: Request, key: str) -> Answer:
        answer = await self._endpoint(request.route).answer(request, key)
        if not self.limits.batch or answer.response.stands_for_error:  # a batch journals its replies as it ends
            self._remember(key, answer)
        return answer

    def _remember(self, key: str, answer: Answer) -> None:
        content = mask(answer.response.content.decode(errors="replace"))
        self.store.remember(key, Recorded(content, answer.reply.latency_s, answer.reply.cost_usd))

    def _endpoint(self, found: Route) -> Endpoint:
        place = found.address, found.model
        if place not in self._endpoints:
            self.check(found)
            usual = _OLLAMA_IN_FLIGHT if found.provider.name == "ollama" else MAX_IN_FLIGHT
            most = 1 if found.is_local else min(self.limits.concurrency or usual, self.max_open_calls)
            batches = self.batches if self.limits.batch else None
            self._endpoints[place] = Endpoint(most, self.limits.timeout, self._budget, batches, self._rejections[place])
        return self._endpoints[place]

    def finish_trial(self, key: str, *, is_typical: bool = True) -> None:
        """Let the budget know that a trial is over. Any thread may call this."""
        if self._budget:
            self.loop.call_soon_threadsafe(self._budget.finish, key, is_typical)

    async def close(self) -> None:
        await self.batches.close()
        if self.client:
            await self.client.close()


def _read(request: Request, response: Response, batched: bool) -> Answer | None:
    with suppress(CallFailure):
        reply = request.read(response)
        reply.cost_usd = cost_of(reply, request.route.served_by(request.served_by), batch=batched)
        return Answer(reply, response)
    return None


_WANTED, _KEPT_FREE = 65_536, 64
_FILES_PER_CALL = 6  # a socket to each of two models, the event loop of a sync task, and one to spare


def max_open_calls() -> int:
    """Raise the limit on open files as far as is allowed (macOS starts at 256), and say how many calls fit."""
    if sys.platform == "win32":
        return _WANTED
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED, 10_240):  # macOS refuses more than the second, whatever its hard limit
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(hard, wanted), hard))
            soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, ((_WANTED if soft < 0 else soft) - _KEPT_FREE) // _FILES_PER_CALL)
