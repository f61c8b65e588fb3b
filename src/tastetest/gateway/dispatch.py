"""Where each HTTP request of a trial goes: through the gateway if it calls a model, and otherwise out as it is."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from ..core.run import HostUse
from ..core.runtime import running_loop
from ..core.secrets import remember_header
from .errors import retry_after
from .exchange import AsyncExchange, Exchange, Incoming, SyncExchange
from .gateway import inside_gateway
from .own_client import own_request
from .scope import Aborted, Scope, Span, current_scope, open_runs
from .throttle import Throttle

_NOT_THE_MODELS_FAULT = (401, 407, 408)  # a login that has expired, or a timeout

# The host to which a request is on its way. One library may send through another, which must not count it again.
_sending_to: ContextVar[str] = ContextVar("tastetest_sending_to", default="")


def is_watched() -> bool:
    """Whether a request that is made here and now has to be dispatched."""
    return not inside_gateway.get() and bool(open_runs or current_scope.get())


def send_sync(exchange: SyncExchange) -> Any:
    """The response for a caller that blocks."""
    if own := own_request(exchange):
        return own.wait_for_answer()
    other = OtherRequest.of(exchange)
    if other is None:
        return exchange.hand_over(exchange.send_as_is())
    while True:
        while wait := other.wait(at_once=running_loop() is not None):
            time.sleep(wait)
        with other.attempt():
            incoming = exchange.send_as_is()
        if not other.must_resend(incoming):
            return exchange.hand_over(incoming)
        exchange.close(incoming)


async def send_async(exchange: AsyncExchange) -> Any:
    """The response for a caller that awaits."""
    if own := own_request(exchange):
        return await own.answer()
    other = OtherRequest.of(exchange)
    if other is None:
        return exchange.hand_over(await exchange.send_as_is())
    while True:
        while wait := other.wait():
            await asyncio.sleep(wait)
        with other.attempt():
            incoming = await exchange.send_as_is()
        if not other.must_resend(incoming):
            return exchange.hand_over(incoming)
        await exchange.close(incoming)


class OtherRequest:
    """A request that calls no model. It is counted, and sent again after a 429, which our concurrency caused."""

    def __init__(self, exchange: Exchange, scope: Scope, host: str) -> None:
        self._exchange, self._scope, self._traffic, self._host = exchange, scope, scope.traffic, host
        self._identity = exchange.method, exchange.url, exchange.content
        self._throttle: Throttle | None = None
        self._asked_at = self._sent_at = time.perf_counter()
        self._use = scope.traffic.hosts.setdefault(host, HostUse())
        self._use.requests += 1
        for name, value in exchange.headers:
            remember_header(name, value)

    @classmethod
    def of(cls, exchange: Exchange) -> "OtherRequest | None":
        """None for a request that belongs to no running trial, or that is already being sent."""
        scope, host = current_scope.get(), urlsplit(exchange.url).netloc.rpartition("@")[2]
        if scope is None or scope.ended or host == _sending_to.get():
            return None
        return cls(exchange, scope, host)

    def wait(self, *, at_once: bool = False) -> float:
        """0 if it may be sent now, or else how long to wait before asking again."""
        if self._scope.aborted:
            raise Aborted
        self._throttle = self._scope.gateway.throttles.get(self._host)
        wait = self._throttle.enter(time.perf_counter(), at_once=at_once) if self._throttle else 0
        if wait:
            self._hold_back("its own deadline passed while we slowed down for a 429")
        return wait

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._sent_at = time.perf_counter()
        marker = _sending_to.set(self._host)
        try:
            yield
        except self._exchange.errors:
            self._finish(has_failed=True)
            raise
        finally:
            _sending_to.reset(marker)
            if self._throttle:
                self._throttle.leave()

    def must_resend(self, incoming: Incoming) -> bool:
        """Take in the response, and say whether it is to be dropped for another attempt."""
        if incoming.status != 429:
            if self._throttle:
                self._throttle.passed()
            self._finish(has_failed=incoming.status >= 500 or incoming.status in _NOT_THE_MODELS_FAULT)
            return False
        throttle = self._scope.gateway.throttles.setdefault(self._host, Throttle())
        throttle.refused(time.perf_counter(), self._sent_at, retry_after(incoming.headers))
        self._use.rate_limited += 1
        if self._exchange.content is not None and not throttle.has_given_up:
            return True
        self._finish(has_failed=True)
        self._hold_back("HTTP 429. Lower --concurrency")
        return False

    def _hold_back(self, why: str) -> None:
        self._traffic.held_back[self._identity] = f"{self._host}: {why}"

    def _finish(self, *, has_failed: bool) -> None:
        traffic = self._traffic
        traffic.held_back.pop(self._identity, None)  # also after the app's own second try
        traffic.has_just_failed = has_failed
        self._use.failed += has_failed
        if self._throttle:
            traffic.spans.append(Span(self._asked_at, time.perf_counter(), self._sent_at - self._asked_at))
