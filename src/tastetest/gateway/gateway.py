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
from ..core.errors import Halted, RowError, UsageError, log
from ..core.passwords import Passwords
from ..core.secrets import allow_made_up_secrets, secrets_by_place, secrets_in
from .batch import Batches
from .budget import Budget, require_price
from .call_store import TRIAL_KEY_CHARS, CallStore, Recorded, Replay, Response
from .endpoint import Answer, Endpoint, Rejections
from .pacing import MAX_IN_FLIGHT
from .providers import Route, is_listed
from .request import CallFailure, Request
from .throttle import Throttle

DEFAULT_TIMEOUT_S = 600.0
NO_KEY = "there is no key to send it with"
_OLLAMA_IN_FLIGHT = 4  # it answers a few calls at a time and queues the rest, which would count as latency
_WANTED_FILES, _FILES_KEPT_FREE = 65_536, 64
_FILES_PER_CALL = 6  # a socket to each of two models, the event loop of a sync task, and one to spare

# True in the gateway's own HTTP traffic, which must not be led through it again.
inside_gateway: ContextVar[bool] = ContextVar("tastetest_inside_gateway", default=False)


class NoKey(RowError):
    """A request has no stored reply, and cannot be sent."""

    def __init__(self, missing: str) -> None:
        super().__init__(f"{NO_KEY} ({missing} is not set)")


@dataclass(frozen=True)
class Limits:
    """The flags that govern calls: `--batch`, `--max-cost`, `--concurrency` and `--timeout`."""

    batch: bool = False
    max_cost: float | None = None
    concurrency: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S


class Client(Protocol):
    """What the gateway needs of the models that `complete()` reaches through it."""

    def connect(self) -> None:
        """Get them all ready to be called. Raises if one lacks its key."""

    async def close(self) -> None: ...


class Gateway:
    """Answers the calls of a command. During a run its event loop has a thread of its own, which no task can block."""

    sends_calls = True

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
        """The keep-alive connections of the user's async clients. They must be closed with this run's loop."""
        self.batches = Batches(store, more_may_come)
        self.budget = None if limits.max_cost is None else Budget(limits.max_cost)
        self.client: Client | None = None
        self.throttles: dict[str, Throttle] = {}
        """For each other host that has answered 429."""
        self.passwords: defaultdict[str, Passwords] = defaultdict(Passwords)
        """For each trial that is under way."""
        self._endpoints: dict[tuple[str, str, bool], Endpoint] = {}
        self._rejections: defaultdict[tuple[str, str], Rejections] = defaultdict(Rejections)
        self._reported_as_unpriced: set[str] = set()
        self._halted: str | None = None

    def check(self, route: Route, *, may_batch: bool = True) -> None:
        """Refuse a model on which `--max-cost` or `--batch` could have no effect."""
        if self.budget:
            require_price(route)
        if self.limits.batch and may_batch and route.provider.name not in ("openai", "anthropic"):
            raise _cannot_batch(route)
        is_listed(route)  # loads the price table now, not in the middle of timed calls

    async def call(self, request: Request, key: str, replay: Replay = Replay.AT_ONCE) -> Answer:
        """The answer that an earlier run left under `key`, or else a new one, journalled before it is returned."""
        if replay is not Replay.OFF and self.store.has(key):
            earlier = await self._replay(request, key, replay)
            if earlier:
                self._rejections[request.route.address, request.route.model].replayed += 1
                return earlier
        if (self.store.has_baseline or request.is_from_own_client) and (missing := request.missing_key()):
            raise NoKey(missing)
        if self.client:  # so that no answer is paid for while the judge lacks its key
            self.client.connect()
        marker = inside_gateway.set(True)
        try:
            answer = await self._collect_from_batch(request, key) if self.batches.were_left_open else None
            answer = answer or await self._send(request, key)
            await asyncio.sleep(0)  # so that the replies which came together share one write
            return answer
        finally:
            inside_gateway.reset(marker)
            self.store.flush()

    def has_called(self, origin: str) -> bool:
        """Whether a model has been called at this scheme and host. Any thread may ask."""
        return any(f"{address}/".startswith(f"{origin}/") for address, _ in list(self._rejections))

    def halt(self, reason: str) -> None:
        """Send no more calls, though those in flight are awaited and stored. Call this on the gateway's loop."""
        self._halted = reason
        for endpoint in self._endpoints.values():
            endpoint.halt(reason)

    def finish_trial(self, key: str, *, is_typical: bool = True) -> None:
        """Note that a trial is over. Any thread may call this."""
        self.passwords.pop(key, None)
        if self.budget:
            self.loop.call_soon_threadsafe(self.budget.finish, key, is_typical)

    async def close(self) -> None:
        await self.batches.close()
        if self.client:
            await self.client.close()

    async def _replay(self, request: Request, key: str, replay: Replay) -> Answer | None:
        """Replay the answer stored under `key`. None if it cannot be used, so that the call has to be sent."""
        recorded = self.store.recall(key)
        if isinstance(recorded, Reply):  # format 1 kept no response
            return Answer(recorded, Response(200, b""))
        if recorded is None or self._may_have_changed(request.route, key, recorded):
            return None
        response, is_timed = recorded.response, self.store.is_timed(key[:TRIAL_KEY_CHARS])
        if response.gave_up and not is_timed:
            return None
        if not response.status:  # the code gave up before any response came
            await request.replay_silence(response)
            return None  # this time the code is still waiting
        answer = _read(request, response, batched=recorded.batched)
        if answer:
            answer.reply.replayed = True
            self._notice_results(key, answer.reply)
            allow_made_up_secrets(answer.reply.text)  # a real one is known by now, or the reply would not have opened
            answer.reply.cost_usd = recorded.cost_usd or answer.reply.cost_usd
            await request.replay(response, is_timed=is_timed or replay is Replay.PACED)
            answer = answer._replace(estimated_usd=recorded.estimated_usd)
        return answer

    def _may_have_changed(self, route: Route, key: str, recorded: Recorded) -> bool:
        """Whether to ask again, because the user may have mended their own server since the last run ended.

        A hosted model with no price may be on such a server. `--resume` and `--cache` reuse its replies anyway.
        """
        may_be_self_hosted = not (recorded.cost_usd or route.is_local or is_listed(route))
        if not (may_be_self_hosted and self.store.is_from_ended_run(key)):
            return False
        if route.model not in self._reported_as_unpriced:
            self._reported_as_unpriced.add(route.model)
            log.info(
                f"{route.model} has no known price, so it may be a server of your own that has changed. "
                "It is asked again. --resume reuses its replies."
            )
        return True

    async def _collect_from_batch(self, request: Request, key: str) -> Answer | None:
        """The answer from a batch that an earlier run left open, if it has this call."""
        if not self.batches.holds(key):
            if request.protocol.batch_api:
                await self.batches.refuse_to_pay_twice(key)
            return None
        response = await self.batches.collect(request, key)
        if not response:
            return None
        answer = _read(request, request.as_answer(response), batched=True)
        if answer:
            self._remember(request, key, answer, is_from_a_batch=True)
        return answer

    async def _send(self, request: Request, key: str) -> Answer:
        """Get a new answer from the provider, and journal it."""
        if self._halted:
            raise Halted(self._halted)
        # Other kinds of call, such as embeddings, are sent at once: a batch for each would only add a day.
        request.is_batched = self.limits.batch and not (request.protocol.kind or request.polled_job)
        if request.is_batched and not request.protocol.batch_api:
            raise _cannot_batch(request.route)
        if request.is_batched and request.body.get("stream"):
            raise UsageError("A streamed call cannot go into a batch. Turn off streaming, or leave out --batch.")
        if request.is_batched and self._may_repeat_a_secret(request, key):
            self.batches.defer(key)
        try:
            answer = await self._endpoint(request).answer(request, key)
        except (CallFailure, asyncio.CancelledError) as error:
            if silence := request.silence(error):
                self.store.remember(key, Recorded(silence))
            raise
        if not (request.polled_job and answer.reply.job):  # a poll that finds its job unfinished is not stored
            self._remember(request, key, answer, is_from_a_batch=request.is_batched)
        return answer

    def _may_repeat_a_secret(self, request: Request, key: str) -> bool:
        """Whether the reply may hold a secret that a later command learns only by making the same request."""
        if self.passwords[key[:TRIAL_KEY_CHARS]] or request.protocol.adds_input(request.body):
            return True
        return bool(secrets_in(str(request.body)))

    def _notice_results(self, key: str, reply: Reply) -> None:
        """Remember the secrets in the results of the tools that the provider ran itself."""
        for call in reply.provider_tool_calls:
            self.passwords[key[:TRIAL_KEY_CHARS]].notice(call.result or "")

    def _remember(self, request: Request, key: str, answer: Answer, *, is_from_a_batch: bool) -> None:
        response, reply = answer.response, answer.reply
        batched = is_from_a_batch and not response.stands_for_error
        if batched and not self.batches.is_deferred(key):
            return  # it was journalled as its batch ended
        self._notice_results(key, reply)
        recorded = Recorded(response, reply.cost_usd, batched, answer.estimated_usd, request.replayed_headers(response))
        recorded.has_tool_results = any(call.result for call in reply.provider_tool_calls)
        self.store.remember(key, recorded, _written_text(request, answer), self.passwords.get(key[:TRIAL_KEY_CHARS]))

    def _endpoint(self, request: Request) -> Endpoint:
        """The endpoint for a request's model and address, which is checked and created on first use."""
        route = request.route
        place = route.address, route.model, request.is_batched
        if place not in self._endpoints:
            self.check(route, may_batch=request.is_batched)
            most = self._max_in_flight(route)
            rejections = self._rejections[route.address, route.model]
            self._endpoints[place] = Endpoint(most, self.limits.timeout, self.budget, self.batches, rejections)
        return self._endpoints[place]

    def _max_in_flight(self, route: Route) -> int:
        if route.is_local:
            return 1
        default = _OLLAMA_IN_FLIGHT if route.provider.name == "ollama" else MAX_IN_FLIGHT
        return min(self.limits.concurrency or default, self.max_open_calls)


def max_open_calls() -> int:
    """Raise the limit on open files as far as is allowed (macOS starts at 256), and say how many calls fit."""
    if sys.platform == "win32":
        return _WANTED_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < 0:  # a negative limit means none
        soft = _WANTED_FILES
    for wanted in (_WANTED_FILES, 10_240):  # macOS refuses more than the second, whatever its hard limit
        if soft < wanted:
            allowed = wanted if hard < 0 else min(hard, wanted)
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, (soft - _FILES_KEPT_FREE) // _FILES_PER_CALL)


def _written_text(request: Request, answer: Answer) -> str:
    """All that the model wrote, as one text in which to look for secrets. A stream may cut one into pieces."""
    reply = answer.reply
    text = f"{reply.text}\n{reply.reasoning}\n{reply.tool_calls}\n{reply.provider_tool_calls}"
    if request.protocol.choices(request.body) > 1:
        with suppress(ValueError):
            text += str(request.protocol.parse(answer.response.content))
    # Unless the server adds input, the model has seen no secret that we have not.
    if secrets_by_place(text) and not request.protocol.adds_input(request.body):
        allow_made_up_secrets(text)
    return text


def _cannot_batch(route: Route) -> UsageError:
    return UsageError(
        f"--batch needs OpenAI's or Anthropic's own API, and {route.model} is called through another. Leave it out."
    )


def _read(request: Request, response: Response, *, batched: bool) -> Answer | None:
    """The answer in a response, or None if it holds none."""
    with suppress(CallFailure):
        return Answer(request.read(response, batched=batched), response)
    return None
