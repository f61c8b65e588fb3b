"""Sorts each HTTP request of a trial: a model call goes through the gateway, and any other goes out as it is."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from email.parser import BytesParser
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn
from urllib.parse import parse_qsl, unquote, urlsplit

from ..core.run import HostUse
from ..core.runtime import running_loop
from ..core.secrets import remember_header
from ..protocols import all_protocols, protocols_at
from ..protocols.base import ClientProtocol, Protocol
from ..protocols.other import ANY_CALL
from .errors import retry_after
from .exchange import AsyncExchange, Exchange, Headers, Incoming, SyncExchange
from .gateway import NoKey, inside_gateway
from .own_client import OwnRequest, form_boundary, has_placeholder_key
from .providers import Route, is_provider, observed_route
from .scope import Aborted, Scope, Span, WouldLeak, current_scope, open_runs, refuse_stray_call
from .throttle import Throttle

_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)/")  # on Azure, where the body need not name a model
_LONGEST_FORM_FIELD = 100_000
_NOT_THE_MODELS_FAULT = (401, 407, 408)  # a login that has expired, or a timeout

# The host to which a request is on its way. One library may send through another, which must not count it again.
_sending_to: ContextVar[str] = ContextVar("tastetest_sending_to", default="")


def is_watched() -> bool:
    """Whether a request made now should be dispatched: during a run, unless it is the gateway's own."""
    return not inside_gateway.get() and bool(open_runs or current_scope.get())


def send_sync(exchange: SyncExchange) -> Any:
    """Send a sync client's request, and return its library's response."""
    if own := _as_model_call(exchange):
        return own.wait_for_answer()
    other = _OtherRequest.of(exchange)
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
    """Send an async client's request, and return its library's response."""
    if own := _as_model_call(exchange):
        return await own.answer()
    other = _OtherRequest.of(exchange)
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


def refuse_placeholder_key(host: str) -> NoReturn:
    """End the trial, or else the command, whose request carries the placeholder for a missing key."""
    scope = current_scope.get()
    if scope is None or scope.ended:
        refuse_stray_call()
    scope.abort(NoKey(f"the key for {host}"))


class _Address(NamedTuple):
    path: str
    query: str
    origin: str


@lru_cache(maxsize=256)
def _split_url(url: str) -> _Address:
    parts = urlsplit(url)
    return _Address(unquote(parts.path).rstrip("/"), parts.query, f"{parts.scheme}://{parts.netloc}")


def _as_model_call(exchange: Exchange) -> "OwnRequest | None":
    """The request as a call to a model, or None if it is not one."""
    address, scope = _split_url(exchange.url), current_scope.get()
    if exchange.method == "GET" and scope and scope.traffic.jobs:
        return _as_poll(exchange, address, scope)
    if exchange.method != "POST":
        return None
    matches = protocols_at(address.path)
    at_provider = is_provider(address.origin + address.path) or _is_signed_for_bedrock(exchange.headers)
    if matches[0][0] is ANY_CALL and not at_provider:  # it matches every path, and the body may be a large upload
        return None

    fields = _read_fields(exchange)
    if fields is not None:
        if deployment := _DEPLOYMENT.search(address.path):
            fields.setdefault("model", deployment[1])
        for protocol, found in matches:
            body = protocol.recognize(found, fields, at_provider)
            if not body:
                continue
            if scope is None:
                refuse_stray_call()
            route = _route(address, found.start(), protocol, body["model"])
            return OwnRequest(exchange, scope, protocol, route, found[0], body)

    # A model's path at a model's host is a call, even if we cannot read the body or it names no model.
    _, found = matches[0]
    endpoint = found[0]
    if scope and endpoint and (at_provider or scope.gateway.has_called(address.origin)):
        body = (fields or {}) | {"model": endpoint.strip("/")}
        route = _route(address, found.start(), ANY_CALL, body["model"])
        return OwnRequest(exchange, scope, ANY_CALL, route, endpoint, body)
    return None


def _as_poll(exchange: Exchange, address: _Address, scope: Scope) -> "OwnRequest | None":
    """The request as a poll of one of this trial's background jobs, or None if it is not one."""
    for protocol in all_protocols():
        job = protocol.polled_job(address.path)
        if job and job in scope.traffic.jobs:
            started = scope.traffic.jobs[job].request
            body = started.body | {"stream": ("stream", "true") in parse_qsl(address.query)}
            poll = OwnRequest(exchange, scope, protocol, started.route, f"{started.endpoint}/{job}", body)
            poll.polled_job, poll.job_started_at = job, started.sent_at
            return poll
    return None


@lru_cache(maxsize=1024)
def _is_signed_for_bedrock(headers: Headers) -> bool:
    """Whether the request is for Bedrock. Its signature tells, even at a private endpoint or a proxy."""
    return "/bedrock/aws4_request" in dict(headers).get("authorization", "")


def _read_fields(exchange: Exchange) -> dict[str, Any] | None:
    """A request's JSON object, or the text fields of its form. None if it has neither."""
    if not exchange.content:
        return None
    if exchange.content.startswith(b"--") and form_boundary(exchange):
        heading = f"content-type: {dict(exchange.headers)['content-type']}\r\n\r\n".encode()
        fields = {}
        for part in BytesParser().parsebytes(heading + exchange.content).walk():
            name, value = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
            if name and not part.get_filename() and isinstance(value, bytes) and len(value) < _LONGEST_FORM_FIELD:
                fields[str(name)] = value.decode(errors="replace")
        return fields
    return exchange.read_json()


@lru_cache(maxsize=256)
def _route(address: _Address, base_length: int, protocol: Protocol, model: str) -> Route:
    """The route of a call whose API's base URL ends after `base_length` characters of the path."""
    url = address.origin + address.path[:base_length]
    if address.query:
        url += f"?{address.query}"
    maker, _ = protocol.usage_format
    return observed_route(url, model, maker, is_widely_served=isinstance(protocol, ClientProtocol))


class _OtherRequest:
    """A request that calls no model. It is counted, and resent after a 429, which our concurrency may have caused."""

    def __init__(self, exchange: Exchange, scope: Scope, host: str) -> None:
        self._exchange, self._scope, self._traffic, self._host = exchange, scope, scope.traffic, host
        self._identity = exchange.method, exchange.url, exchange.content
        self._throttle: Throttle | None = None
        self._asked_at = self._sent_at = time.perf_counter()
        self._host_use = scope.traffic.hosts.setdefault(host, HostUse())
        self._host_use.requests += 1
        for name, value in exchange.headers:
            remember_header(name, value)

    @classmethod
    def of(cls, exchange: Exchange) -> "_OtherRequest | None":
        """Start counting a request. None if it belongs to no running trial, or is already counted."""
        scope, host = current_scope.get(), urlsplit(exchange.url).netloc.rpartition("@")[2]
        if has_placeholder_key(exchange):
            refuse_placeholder_key(host)
        if scope is None or scope.ended or host == _sending_to.get():
            return None
        if scope.would_leak((exchange.url, exchange.content)):
            scope.abort(WouldLeak(f"its request to {host} was not sent, since it holds a secret from a log"))
        return cls(exchange, scope, host)

    def wait(self, *, at_once: bool = False) -> float:
        """0 if it may be sent now, or else how long to wait before asking again."""
        if self._scope.aborted:
            raise Aborted
        self._throttle = self._scope.gateway.throttles.get(self._host)
        if self._throttle is None:
            return 0
        wait = self._throttle.enter(time.perf_counter(), at_once=at_once)
        if wait:
            self._hold_back("its own deadline passed while we slowed down for a 429")
        return wait

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wrap one sending of the request, to record a connection error and to free its place in the throttle."""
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
        """Record the response, and return whether to drop it and send the request again."""
        if incoming.status != 429:
            if self._throttle:
                self._throttle.passed()
            self._finish(has_failed=incoming.status >= 500 or incoming.status in _NOT_THE_MODELS_FAULT)
            return False
        throttle = self._scope.gateway.throttles.setdefault(self._host, Throttle())
        throttle.refused(time.perf_counter(), self._sent_at, retry_after(incoming.headers))
        self._host_use.rate_limited += 1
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
        self._host_use.failed += has_failed
        if self._throttle:
            traffic.spans.append(Span(self._asked_at, time.perf_counter(), self._sent_at - self._asked_at))
