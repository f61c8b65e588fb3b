"""The models in use on one event loop, with the journal and the budget that they share."""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.errors import RowError, UsageError
from .budget import Budget, require_price
from .local import LocalModel, weights_identity
from .pacing import MAX_IN_FLIGHT
from .prices import price
from .routing import Route, default_model, route
from .types import MAX_REPLY_CHARS, Completion, Request

if TYPE_CHECKING:
    from .batching import Batch
    from .gateway import Gateway

DEFAULT_TIMEOUT_S = 600.0


class CallStore:
    """Where replies and batch ids outlive the process. This one, for calls outside a run, keeps nothing."""

    def __init__(self) -> None:
        self.batches: dict[str, Batch] = {}  # by request key, those that an earlier run left open

    def recall(self, key: str) -> Completion | None:
        return None

    def remember(self, key: str, reply: Completion) -> None:
        pass

    def remember_batch(self, batch: "Batch") -> None:
        pass


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports and loading, which make many objects and no garbage: collecting only slows them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@dataclass
class Session:
    store: CallStore = field(default_factory=CallStore)
    batch: bool = False
    max_cost: float | None = None
    concurrency: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    on_fatal: Callable[[Exception], None] = lambda error: None
    _routes: dict[str, tuple[Route, object]] = field(default_factory=dict)
    _models: dict[Route, "Gateway | LocalModel"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._budget = None if self.max_cost is None else Budget(self.max_cost)

    @cached_property
    def default_model(self) -> str:
        return default_model()

    def resolve(self, name: str) -> tuple[Route, object]:
        """A model's route, and what tells it from any other model of that name."""
        if name not in self._routes:
            found = route(name)
            weights = weights_identity(found.model) if found.provider.name == "local" else None
            self._routes[name] = found, (found.model, found.url, weights)
        return self._routes[name]

    def check(self, name: str) -> None:
        """Raise now what the first call to this model would raise before reaching it."""
        found, _ = self.resolve(name)
        found.key()
        if self._budget:
            require_price(found)
        if self.batch and found.provider.name not in ("openai", "anthropic"):
            raise UsageError(f"--batch works with OpenAI and Anthropic models, not with {name}. Leave it out.")

    def open(self, name: str) -> "Gateway | LocalModel":
        found, _ = self.resolve(name)
        if found not in self._models:
            self.check(name)
            with collector_paused():
                self._models[found] = (
                    LocalModel(found.model) if found.provider.name == "local" else self._gateway(found)
                )
                price(found, 1, 1)  # loads the price table now, not in the middle of timed calls
        return self._models[found]

    def _gateway(self, found: Route) -> "Gateway":
        from .batching import Batcher
        from .gateway import Gateway
        from .hosted import HostedModel

        model: HostedModel
        if found.provider.name == "anthropic":
            from .anthropic_api import AnthropicModel

            model = AnthropicModel(found, self.timeout)
        else:
            from .openai_api import OpenAIModel

            model = OpenAIModel(found, self.timeout)
        batcher = Batcher(model, self.store.batches, self.store.remember_batch)
        # Ollama answers a few calls at a time and queues the rest, which would count as latency.
        most = self.concurrency or (4 if found.provider.name == "ollama" else MAX_IN_FLIGHT)
        return Gateway(model, most, batcher, batch=self.batch)

    async def call(self, name: str, request: Request, key: str) -> Completion:
        """The reply journalled under `key`, or else a new one, journalled before it is returned."""
        if earlier := self.store.recall(key):
            return earlier
        found, model = self.resolve(name)[0], self.open(name)
        if isinstance(model, LocalModel):
            reply = await model.answer(request)
        elif key in self.store.batches and (collected := await model.collect(key)):
            reply = _priced(collected, found, batch=True)
        elif self._budget is None:
            reply = _priced(await model.answer(request, key), found, batch=self.batch)
        else:
            async with self._budget.reserve(found, request, self.batch) as paid:
                paid.append(reply := _priced(await model.answer(request, key), found, batch=self.batch))
        if len(reply.text) > MAX_REPLY_CHARS:
            raise RowError(f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters. Pass max_tokens.")
        if not reply.text.isascii():  # half an emoji is valid JSON but cannot be written to a file
            reply.text = reply.text.encode(errors="replace").decode()
        reply.model = name
        self.store.remember(key, reply)
        return reply

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()


def _priced(reply: Completion, found: Route, *, batch: bool) -> Completion:
    if reply.input_tokens is not None and reply.output_tokens is not None:
        cached = {"read": reply.cache_read_tokens, "written": reply.cache_write_tokens}
        reply.cost_usd = price(found, reply.input_tokens, reply.output_tokens, batch=batch, **cached)
    return reply
