"""A request from the user's own SDK client. It goes out as they wrote it, through their own HTTP client."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from functools import lru_cache
from types import ModuleType
from typing import Any

from ..core.errors import UsageError
from ..core.secrets import public_address, remember_secret, remember_secrets_in
from ..core.threads import in_thread, on_loop, running_loop
from ..protocols import protocols_at
from ..protocols.base import Protocol
from .errors import from_transport
from .providers import Route, observed_route
from .request import CallFailure, Request, Response
from .scope import Scope

# These differ between two sendings of one request, and do not change its reply.
_CHANGING_HEADER = re.compile(
    r"^(?:accept|content-|connection$|user-agent|cookie|x-stainless-|(?:x-)?api-key$)|authorization|idempoten|trace"
    r"|\b(?:auth|token|jwt|signature|baggage|span|b3|sentry|langsmith|correlation|date|timestamp|nonce)\b"
    r"|\b(?:request|session|run|call)-?id\b"
)
_SECRET_HEADER = re.compile(r"authorization|\b(?:api-?key|key|token|secret|password|auth|jwt)$")
_CONVERSATION = ("model", "messages", "input", "system", "instructions")
_OF_THE_TRANSFER = ("content-encoding", "content-length", "transfer-encoding")


def model_request(request: Any) -> tuple[Protocol, dict[str, Any]] | None:
    """The protocol and body of an HTTP request to a model, or None for any other."""
    found = protocols_at(request.url.path) if request.method == "POST" else None
    if not found:
        return None
    try:
        body = json.loads(request.content)
    except (ValueError, RuntimeError):  # not JSON, or an upload that is being streamed
        return None
    protocol, match = found[0]
    body = protocol.recognize(match, body, False) if isinstance(body, dict) else None
    return (protocol, body) if body else None


@lru_cache(maxsize=256)
def _route(url: str, protocol_path: str, model: str) -> Route:
    path, mark, query = url.partition("?")
    base = path.rstrip("/").removesuffix(protocol_path)
    if protocol_path == "/messages":
        return observed_route(base.removesuffix("/v1") + mark + query, model, "anthropic")
    return observed_route(base + mark + query, model, "openai")


@lru_cache(maxsize=256)
def _lasting_headers(headers: tuple[tuple[bytes, bytes], ...]) -> list[tuple[str, str]]:
    """Those that could change a reply, such as a beta's. Any key among them is remembered as a secret."""
    lasting = []
    for name, value in ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers):
        if _SECRET_HEADER.search(name.replace("_", "-")):
            remember_secret(value.rpartition(" ")[2], "secret")
        if not _CHANGING_HEADER.search(name.replace("_", "-")):
            lasting.append((name, value))
    return sorted(lasting)


class OwnRequest(Request):
    """A streamed reply is read to its end before their code sees it, so that it can be retried and recorded."""

    is_from_own_client = True

    def __init__(
        self, library: ModuleType, original: Any, protocol: Protocol, body: dict[str, Any], scope: Scope
    ) -> None:
        """`library` is httpx2 or httpx, and `original` one of its requests."""
        self._library, self._original, self._scope = library, original, scope
        self._send: Callable[[], Any]
        self._loop: asyncio.AbstractEventLoop | None = None  # that of an async client
        self._received: tuple[Response, Any] | None = None  # the last response to an async client: ours, and theirs
        self.protocol, self.body, self.model = protocol, body, body["model"]
        self.endpoint = protocols_at(original.url.path)[0][1][0].removeprefix("/v1")
        self.route = _route(str(original.url), self.endpoint, self.model)
        remember_secrets_in({name: value for name, value in body.items() if name not in _CONVERSATION})
        headers = _lasting_headers(tuple(pair for pair in original.headers.raw if pair[0] != b"Content-Length"))
        self.identity = (self.route.address, self.endpoint, *headers), hashlib.blake2b(original.content).hexdigest()

    async def answer(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """The response for an async client. `send` starts one attempt, and runs on the caller's event loop."""
        self._send, self._loop = send, asyncio.get_running_loop()
        if self._scope.stalls and self._loop is not self._scope.stalls.loop:
            # As under a framework's run_sync: each thread has a loop, and a kept connection works on only one.
            self._original.headers["connection"] = "close"
        try:
            self._refuse_second_round()
            _, response = await self._scope.submit(lambda: self)
        except CallFailure as failure:
            return self._hand_over_failure(failure)
        return self._hand_over(response)

    def wait_for_answer(self, send: Callable[[], Any]) -> Any:
        """The response for a sync client."""
        scope = self._scope
        self.blocks_the_run = scope.stalls is not None and running_loop() is scope.stalls.loop
        if self.blocks_the_run and scope.gateway.limits.batch:
            scope.abort(
                UsageError(
                    "A sync client is called in an async function, so each call would wait for a batch of its own. "
                    "Write that function as a plain `def`, use the async client, or leave out --batch."
                )
            )
        self._send = send
        try:
            self._refuse_second_round()
            _, response = scope.submit_and_wait(lambda: self)
        except CallFailure as failure:
            return self._hand_over_failure(failure)
        finally:
            if self.blocks_the_run and scope.stalls:
                scope.stalls.beat()
        return self._hand_over(response)

    async def send(self, timeout: float) -> Response:
        try:
            async with asyncio.timeout(timeout):
                if self._loop:
                    return await on_loop(self._loop, self._send_async())
                return await in_thread(lambda: self._send_sync(timeout))
        except TimeoutError:
            raise from_transport(self._library.ReadTimeout("timed out", request=self._original)) from None
        except (self._library.TransportError, self._library.DecodingError) as error:
            raise from_transport(error) from None
        except RuntimeError as error:
            if "event loop" not in str(error).lower():
                raise
            raise from_transport(error) from None  # a connection kept from another loop, which the client now drops

    async def _send_async(self) -> Response:
        stalls = self._scope.stalls
        if stalls and stalls.loop is not asyncio.get_running_loop():
            stalls = None
        started, start = time.perf_counter(), stalls.start() if stalls else None
        response = await self._send()
        if stalls and (connection := response.extensions.get("network_stream")):
            self._scope.gateway.kept_connections.add(connection)
        try:
            content = await response.aread()
        finally:
            await response.aclose()
        latency: float | None = time.perf_counter() - started
        if stalls and start:
            stalls.beat()
            if (latency := stalls.latency(start)) is None and self._scope.metric is None:
                stalls.explain_blank()
        ours = Response(response.status_code, content, response.headers, latency)
        self._received = ours, response
        return ours

    def _send_sync(self, timeout: float) -> Response:
        # A thread cannot be cancelled, so it has to give up by itself.
        timeouts = self._original.extensions.get("timeout", {})
        self._original.extensions["timeout"] = timeouts | {"read": min(timeouts.get("read") or timeout, timeout)}
        started, parts = time.perf_counter(), []
        response = self._send()
        try:
            for part in response.iter_bytes():
                parts.append(part)
                if time.perf_counter() - started > timeout:
                    raise TimeoutError
        finally:
            response.close()
        return Response(response.status_code, b"".join(parts), response.headers, time.perf_counter() - started)

    def connection(self) -> tuple[str, Mapping[str, str]]:
        return self.route.url, self._original.headers

    def _refuse_second_round(self) -> None:
        """An SDK tries again by itself after a lost connection. The gateway already has, so it fails at once."""
        failure = self._scope.given_up.get(self.identity)
        if failure and failure.status != 401 and self._original.headers.get("x-stainless-retry-count", "0") != "0":
            raise failure

    def _hand_over_failure(self, failure: CallFailure) -> Any:
        self._scope.given_up[self.identity] = failure
        self._scope.fatal = failure.fatal or self._scope.fatal
        if failure.response is None:
            raise failure.error or self._library.ConnectError(public_address(str(failure)), request=self._original)
        response = self._hand_over(failure.response)
        response.headers["x-should-retry"] = "false"
        return response

    def _hand_over(self, response: Response) -> Any:
        if self._received and self._received[0] is response:
            return self._received[1]
        headers = self._library.Headers(response.headers)
        for name in _OF_THE_TRANSFER:
            headers.pop(name, None)
        if not response.headers:  # replayed, or from a batch
            is_json = response.content.lstrip().startswith(b"{")
            headers["content-type"] = "application/json" if is_json else "text/event-stream"
        own = self._library.Response(response.status, headers=headers, content=response.content, request=self._original)
        own.elapsed = timedelta(seconds=response.latency_s or 0)
        return own
