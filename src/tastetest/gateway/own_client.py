"""A call from the user's own client. It goes out as they wrote it, and they get the response as it comes."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Awaitable, Mapping
from concurrent.futures import CancelledError as ThreadCancelled
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from ..core.call import Reply, encode_json
from ..core.env import PLACEHOLDER_KEY
from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.runtime import in_thread, on_loop, running_loop
from ..core.secrets import is_credential, is_secret_header, public_address, remember_header
from ..protocols.base import Protocol
from .call_store import GaveUp, Response
from .endpoint import Answer
from .errors import error_as_answer, from_transport
from .exchange import AsyncExchange, Exchange, Headers, Incoming, StreamRelay, SyncExchange
from .providers import Route, portable_address
from .request import ABANDONED, CallFailure, Request, StartOver, TransportError, patience_for
from .scope import Aborted, Scope

# Headers that are no part of a request's identity: they authenticate it, or differ each time that it is sent.
_NOISE_HEADER = re.compile(
    r"accept(?:-encoding)?|content-(?:type|length)|connection|keep-alive|user-agent|cookie|date|expect"
    r"|(?:proxy-|cf-aig-)?authorization|(?:.*-)?api-?key|ocp-apim-subscription-key|helicone-auth"
    r"|(?:x-)?idempotency-key|(?:.*-)?(?:request|correlation|trace|span)-?id"
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|(?:sentry|langsmith)-trace|x-cloud-trace-context"
    r"|x-stainless-.*|x-fern-.*|x-goog-api-client|amz-sdk-.*|x-amz-(?:date|security-token|content-sha256)"
)
# What the keys in a journal of format 2 left out.
_FORMAT_2_NOISE = re.compile(
    r"^(?:accept|content-|connection$|user-agent|cookie|x-stainless-|(?:x-)?api-key$)|authorization|idempoten|trace"
    r"|\b(?:auth|token|jwt|signature|baggage|span|b3|sentry|langsmith|correlation|date|timestamp|nonce)\b"
    r"|\b(?:request|session|run|call)-?id\b"
)
# Nor do these count for a baseline: they name an account, a machine or a version of an SDK.
_LOCAL_HEADER = re.compile(
    r"host|(?:http-)?referer|x-title|anthropic-version|.*-(?:organization|project|workspace)(?:-id)?"
    r"|(?:.*-)?(?:sdk|client|user-agent)(?:-.*)?"
)
_TRANSFER_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
_BOUNDARY = re.compile(r"""^multipart/.*boundary="?([^";]+)""")
_OWN_TIMEOUT_SHARE = 0.9  # a timeout that comes before this share of --timeout is the client's own


class OwnRequest(Request):
    """A model call that was intercepted, and is sent through the user's own HTTP client.

    The user's code enters at `answer` or `wait_for_answer`, and the gateway then calls `send` or `replay`. A stream is
    handed to the code as soon as its headers arrive, and is recorded while the code reads it.
    """

    is_from_own_client = may_hold_credentials = True
    _hung_up: "asyncio.Future[Any]"
    """Done once the user's code closes a stream. It is made anew for each attempt, on the gateway's loop."""

    def __init__(
        self, exchange: Exchange, scope: Scope, protocol: Protocol, route: Route, endpoint: str, body: dict[str, Any]
    ) -> None:
        self._exchange, self._scope = exchange, scope
        self.protocol, self.route, self.endpoint, self.body, self.model = protocol, route, endpoint, body, route.model
        self.is_live = exchange.reads_lazily and bool(body.get("stream"))
        self.job_started_at: float | None = None
        self._client_loop: asyncio.AbstractEventLoop | None = None  # that of an async client
        self._received: tuple[Response, Incoming] | None = None
        self._stream: StreamRelay | None = None
        self._first_result: Future[Any] | None = None  # see `_start_stream`
        self.can_be_resent = exchange.content is not None
        self._destination = _hash_destination(route.address, endpoint, route.model, exchange.url, exchange.headers)
        self.identity = self._destination.here, _hash_of_body(exchange)

    def format_2_identity(self) -> tuple[object, object]:
        headers = [pair for pair in self._exchange.headers if not _FORMAT_2_NOISE.search(pair[0].replace("_", "-"))]
        body = hashlib.blake2b(_comparable_content(self._exchange)).hexdigest()
        return (self.route.address, self.endpoint.removeprefix("/v1"), *sorted(headers)), body

    def portable_identity(self) -> tuple[object, object]:
        return self._destination.anywhere, self.identity[1]

    def missing_key(self) -> str:
        return "the key of the app's client" if has_placeholder_key(self._exchange) else ""

    # Called by the user's code, on its own thread or loop.

    async def answer(self) -> Any:
        """Make the call for an async client, and return its library's response."""
        self._client_loop, monitor = asyncio.get_running_loop(), self._scope.stalls
        if monitor and self._client_loop is not monitor.loop:
            # As under a framework's run_sync: each thread has a loop, and a kept connection works on only one.
            self._exchange.avoid_keep_alive()
        try:
            self._refuse_sdk_retry()
            if not self.is_live:
                return self._respond((await self._scope.submit(lambda: self)).response)
            first, call = self._start_stream()
            try:
                return self._respond(await asyncio.wrap_future(first))
            except asyncio.CancelledError:
                call.cancel()
                raise
        except CallFailure as failure:
            return self._respond_with_failure(failure)

    def wait_for_answer(self) -> Any:
        """Make the call for a sync client, and return its library's response."""
        scope = self._scope
        self.blocks_the_run = scope.stalls is not None and running_loop() is scope.stalls.loop
        if self.blocks_the_run and scope.gateway.limits.batch and not self.protocol.kind:
            scope.abort(
                UsageError(
                    "A sync client is called in an async function, so each call would wait for a batch of its own. "
                    "Write that function as a plain `def`, use the async client, or leave out --batch."
                )
            )
        try:
            self._refuse_sdk_retry()
            if not self.is_live:
                return self._respond(scope.submit_and_wait(lambda: self).response)
            return self._respond(self._start_stream()[0].result())
        except ThreadCancelled:
            raise Aborted from None
        except CallFailure as failure:
            return self._respond_with_failure(failure)
        finally:
            if self.blocks_the_run and scope.stalls:
                scope.stalls.beat()

    def _start_stream(self) -> "tuple[Future[Response | StreamRelay], Future[Answer]]":
        """Start a streamed call, and return two futures.

        The first gets the stream as soon as it begins, or the whole response or error if it never does. The second is
        done when the call is over.
        """
        first: Future[Response | StreamRelay] = Future()
        self._first_result = first

        def ended(call: Future[Answer]) -> None:
            self._first_result = None
            error = Aborted() if call.cancelled() else call.exception()
            if self._stream:
                # `send` has already passed on the client's own exception for a CallFailure.
                self._stream.finish(None if isinstance(error, CallFailure) else error)
            with suppress(InvalidStateError):  # the stream has begun
                if isinstance(error, Aborted):
                    first.cancel()
                elif error:
                    first.set_exception(error)
                else:
                    first.set_result(call.result().response)

        call = self._scope.start(self)
        call.add_done_callback(ended)
        return first, call

    def _refuse_sdk_retry(self) -> None:
        """Fail at once if this is an SDK's automatic retry of a call that the gateway has already given up on."""
        failure = self._scope.failures.get(self.identity)
        if failure and failure.status != 401 and _is_sdk_retry(dict(self._exchange.headers)):
            raise failure

    def _respond_with_failure(self, failure: CallFailure) -> Any:
        """Give the user's client the error response, or raise the exception, that it would have got alone."""
        if failure.is_deadline:  # we made one attempt, and the SDK's retries are the app's own
            raise failure.error or self._exchange.timeout_error()
        self._scope.failures[self.identity] = failure
        if failure.response is None:
            raise failure.error or ConnectionError(public_address(str(failure)))
        return self._respond(failure.response, ("x-should-retry", "false"))

    def _respond(self, result: "Response | StreamRelay", *more_headers: tuple[str, str]) -> Any:
        """Build the library's response from a whole response or a stream."""
        if isinstance(result, StreamRelay):
            status, body, incoming = result.status, result.body, result.incoming
            return self._exchange.respond(status, _decoded_headers(result.headers), body, incoming)
        incoming = None  # stays so for a replay
        if self._received and self._received[0] is result:
            incoming = self._received[1]
            if incoming.native is self._exchange.whole_response and not more_headers:
                return incoming.native
        headers = _decoded_headers(result.headers)
        if not headers:  # from a batch, an estimate, or a journal of format 2
            is_json = result.content.lstrip().startswith((b"{", b"["))
            headers = [("content-type", "application/json" if is_json else self.protocol.stream_type)]
        response = self._exchange.respond(result.status, [*headers, *more_headers], result.content, incoming)
        for name, value in more_headers:
            with suppress(TypeError):  # some libraries' headers are read-only
                response.headers[name] = value
        return response

    # Called by the gateway.

    async def send(self, timeout: float) -> Response:
        exchange, started = self._exchange, time.perf_counter()
        failures: tuple[type[Exception], ...] = (TimeoutError, RuntimeError, *exchange.errors)
        try:
            async with asyncio.timeout(timeout):
                if isinstance(exchange, AsyncExchange):
                    assert self._client_loop
                    work = on_loop(self._client_loop, self._send_async(exchange))
                else:
                    assert isinstance(exchange, SyncExchange)
                    work = in_thread(lambda: self._send_sync(exchange, timeout))
                if self.is_live:
                    response = await self._until_hang_up(work)
                else:
                    response = await work
        except failures as error:
            # One RuntimeError is worth a retry: that of a connection kept from another loop, which is now dropped.
            if type(error) is RuntimeError and "event loop" not in str(error).lower():
                raise
            failure = from_transport(exchange.timeout_error() if type(error) is TimeoutError else error)
            is_early = time.perf_counter() - started < _OWN_TIMEOUT_SHARE * timeout
            failure.is_deadline = is_early and failure.transport_error is TransportError.TIMED_OUT
            if self._stream:
                self._stream.finish(failure.error)
                if failure.is_deadline:
                    return self._stream.response(GaveUp.TIMED_OUT)
            raise failure from None
        if self.polled_job:
            response.latency_s = self.job_started_at and time.perf_counter() - self.job_started_at
        return response

    def read(self, response: Response, *, batched: bool = False) -> Reply:
        """Read the reply. An error that is really a refusal or a cut-off is recorded as that reply.

        The user's code still gets the error.
        """
        readable = response if self.protocol.kind else error_as_answer(self, response)
        reply = super().read(readable, batched=batched)
        had_it_all = self._stream and not self._stream.body.was_cancelled and reply.finish_reason != ABANDONED
        if had_it_all and response.gave_up is GaveUp.HUNG_UP:  # an SDK leaves at the last event, before the body ends
            response.gave_up = None
        return reply

    async def _until_hang_up(self, work: Awaitable[Response]) -> Response:
        """The result of `work`, or what has come so far if the user's code hangs up first."""
        self._hung_up = asyncio.get_running_loop().create_future()
        reading: asyncio.Future[Response] = asyncio.ensure_future(work)
        try:
            await asyncio.wait([reading, self._hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
            self._interrupt_reading()
        if self._stream and self._stream.is_closed and not self._stream.is_whole:
            if reading.done() and not reading.cancelled():
                reading.exception()  # a client that is closed breaks its streams, which is no failure of theirs
            return self._stream.response(GaveUp.HUNG_UP)
        if self._stream and not reading.done():
            return self._stream.response()
        return reading.result()

    def _interrupt_reading(self) -> None:
        """Hang up on a sync client's stream now. Its thread cannot be cancelled, and would wait for the next chunk."""
        stream = self._stream
        if isinstance(self._exchange, SyncExchange) and stream and stream.incoming and not stream.is_whole:
            self._exchange.interrupt(stream.incoming)

    def _begin_stream(
        self, status: int, headers: Mapping[str, str], started: float, incoming: Incoming | None
    ) -> "StreamRelay":
        """Hand a stream to the user's code, which is waiting for the response's headers."""
        stream = StreamRelay(
            status, headers, started, incoming, self._scope.gateway.loop, self._hung_up, self._client_loop
        )
        self._stream, self.is_handed_over = stream, True
        first = self._first_result
        if first is not None:
            with suppress(InvalidStateError):
                first.set_result(stream)
                return stream
        stream.close()  # the code gave up just now
        return stream

    async def _send_async(self, exchange: AsyncExchange) -> Response:
        monitor = self._scope.stalls
        if monitor and monitor.loop is not asyncio.get_running_loop():
            monitor = None
        started = time.perf_counter()
        lag_timer = monitor.start() if monitor else None
        incoming = await exchange.open()
        if monitor and (connection := exchange.kept_connection(incoming)):
            self._scope.gateway.kept_connections.add(connection)
        try:
            if self.is_live and 200 <= incoming.status < 300:
                stream = self._begin_stream(incoming.status, incoming.headers, started, incoming)
                async for chunk in exchange.chunks(incoming):
                    stream.add(chunk)
                response = stream.complete()
            else:
                content = await exchange.read(incoming)
                response = Response(incoming.status, content, incoming.headers, time.perf_counter() - started)
                self._received = response, incoming
        finally:
            await exchange.close(incoming)
        if monitor and lag_timer:
            monitor.beat()
            if monitor.latency(lag_timer) is None:
                response.latency_s = None
                if self._scope.metric is None:
                    monitor.explain_blank()
        return response

    def _send_sync(self, exchange: SyncExchange, timeout: float) -> Response:
        started = time.perf_counter()

        def check_time() -> None:  # a thread cannot be cancelled, so it has to give up by itself
            if time.perf_counter() - started > timeout:
                raise TimeoutError

        incoming = exchange.open(timeout)
        try:
            if self.is_live and 200 <= incoming.status < 300:
                check_time()  # or another attempt is already under way
                stream = self._begin_stream(incoming.status, incoming.headers, started, incoming)
                for chunk in exchange.chunks(incoming):
                    if stream.is_closed:
                        return stream.response(GaveUp.HUNG_UP)
                    stream.add(chunk)
                return stream.complete()
            content = exchange.read(incoming, check_time)
        finally:
            exchange.close(incoming)
        response = Response(incoming.status, content, incoming.headers, time.perf_counter() - started)
        self._received = response, incoming
        return response

    async def replay(self, response: Response, *, is_timed: bool) -> None:
        if not (self.is_live and response.arrivals):
            await super().replay(response, is_timed=is_timed)
            return
        self.sent_at = time.perf_counter()
        playing = on_loop(
            self._client_loop or asyncio.get_running_loop(), self._replay_stream(response, is_timed=is_timed)
        )
        await self._until_hang_up(playing)

    async def _replay_stream(self, response: Response, *, is_timed: bool) -> Response:
        """Give the user's code a stored stream in its original chunks, and if `is_timed` at its original pace."""
        started = time.perf_counter()

        async def wait_until(seconds: float) -> None:
            if is_timed:
                await asyncio.sleep(started + seconds - time.perf_counter())

        (headers_at, position), *chunks = response.arrivals
        await wait_until(headers_at)
        stream = self._begin_stream(response.status, response.headers, started, None)
        for arrived_at, length in chunks:
            await wait_until(arrived_at)
            stream.add(response.content[int(position) : int(length)])
            position = length
        if not response.gave_up:
            return stream.complete()
        silent_s = (response.latency_s or 0) - response.arrivals[-1][0]
        if response.gave_up is GaveUp.TIMED_OUT and self._would_time_out(silent_s):
            await asyncio.sleep(silent_s)
            stream.finish(self._exchange.timeout_error())
            return response
        await wait_until(patience_for(response))
        raise StartOver  # this time the code wants more of the stream than was stored

    async def replay_silence(self, response: Response) -> None:
        if response.gave_up is not GaveUp.TIMED_OUT:
            await super().replay_silence(response)
        elif self._would_time_out(response.latency_s or 0):
            await super().replay(response, is_timed=True)
            failure = from_transport(self._exchange.timeout_error())
            failure.is_deadline = True
            raise failure

    def _would_time_out(self, silent_s: float) -> bool:
        """Whether the client would give up again after so long a silence. Its timeout may have been raised since."""
        return self._exchange.read_timeout <= silent_s * 1.1

    def replayed_headers(self, response: Response) -> Mapping[str, str]:
        kept: dict[str, str] = {}
        for name, value in _decoded_headers(response.headers):
            name = name.lower()
            if not is_secret_header(name):
                kept[name] = f"{kept[name]}, {value}" if name in kept else value
        return kept

    def hang_up(self) -> None:
        if self._stream:
            self._stream.body.was_cancelled |= self._stream.body.is_awaited
            self._stream.close()

    def may_have_had_a_deadline(self, response: Response) -> bool:
        """True if the reader was cancelled, or closed the stream by its first token, perhaps because that was late."""
        assert self._stream
        read = self._stream.body.bytes_read
        before_last_chunk = max((int(length) for _, length in response.arrivals if length < read), default=0)
        return self._stream.body.was_cancelled or not self.has_token(response.content[:before_last_chunk])

    @property
    def last_byte_at(self) -> float | None:
        return self._stream.last_byte_at if self._stream else None

    def connection(self) -> tuple[str, Mapping[str, str]]:
        return self.route.url, dict(self._exchange.headers)


def has_placeholder_key(exchange: Exchange) -> bool:
    """Whether the request carries the stand-in for a missing key."""
    return PLACEHOLDER_KEY in exchange.url or _holds_placeholder_key(exchange.headers)


@lru_cache(maxsize=1024)
def _holds_placeholder_key(headers: Headers) -> bool:
    return any(PLACEHOLDER_KEY in value for _, value in headers)


class _Destination(NamedTuple):
    """Hashes of where a request goes, with the headers and parameters that may change its reply."""

    here: str
    anywhere: str
    """Without what differs between machines."""


@lru_cache(maxsize=4096)  # a client's requests differ only in their length
def _hash_destination(address: str, endpoint: str, model: str, url: str, headers: Headers) -> _Destination:
    """Hash a request's destination, and remember the credentials among its headers."""
    for name, value in headers:
        remember_header(name, value)
    endpoint = endpoint.removeprefix("/v1")
    significant = sorted(pair for pair in headers if not _is_noise(pair[0]))
    portable = [pair for pair in significant if _is_portable(pair[0])]
    return _Destination(
        digest(address, endpoint, significant, _hidden_parameters(url)),
        digest(portable_address(address), endpoint, model, portable),
    )


def form_boundary(exchange: Exchange) -> bytes:
    """The boundary between the parts of a multipart form. Empty for any other request."""
    found = _BOUNDARY.match(dict(exchange.headers).get("content-type", ""))
    return found[1].encode() if found else b""


def _hash_of_body(exchange: Exchange) -> str:
    """A hash of a request's body that is the same with any version of an SDK."""
    if exchange.json is None:
        return hashlib.sha256(_comparable_content(exchange)).hexdigest()
    # The SDK orders the outer fields. Further in, as in a schema, the order can change the reply.
    return hashlib.sha256(encode_json(sorted(exchange.json.items()))).hexdigest()


def _comparable_content(exchange: Exchange) -> bytes:
    content = exchange.content
    if content is None:  # a body that we cannot read must never match a stored one
        return os.urandom(16)
    if content.startswith(b"--"):  # a form's boundary is random
        return content.replace(form_boundary(exchange), b"")
    return content


def _decoded_headers(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The headers that go with a body once it is decoded."""
    pairs = headers.multi_items() if hasattr(headers, "multi_items") else headers.items()
    return [(name, value) for name, value in pairs if name.lower() not in _TRANSFER_HEADERS]


def _is_sdk_retry(headers: Mapping[str, str]) -> bool:
    """Whether the headers mark a request as a retry, as those of boto3 and of the OpenAI and Anthropic SDKs do."""
    is_boto_retry = headers.get("amz-sdk-request", "attempt=1").partition(";")[0] != "attempt=1"
    return is_boto_retry or headers.get("x-stainless-retry-count", "0") != "0"


@lru_cache(maxsize=1024)
def _is_noise(header: str) -> bool:
    return bool(_NOISE_HEADER.fullmatch(header.replace("_", "-")))


@lru_cache(maxsize=1024)
def _is_portable(header: str) -> bool:
    name = header.replace("_", "-")
    return not (is_secret_header(name) or _FORMAT_2_NOISE.search(name) or _LOCAL_HEADER.fullmatch(name))


@lru_cache(maxsize=256)
def _hidden_parameters(url: str) -> list[tuple[str, str]]:
    """The query parameters that may change the reply, but are left out of a stored address in case they are secret."""
    shown = parse_qsl(urlsplit(public_address(url)).query, keep_blank_values=True)
    given = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    return [(name, value) for name, value in given if (name, value) not in shown and not is_credential(name)]
