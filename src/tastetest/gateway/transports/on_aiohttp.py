"""Requests made with aiohttp, as async google-genai makes them."""

import asyncio
import copy
import inspect
import math
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http.client import responses as reasons
from http.cookies import SimpleCookie
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import aiohttp
from aiohttp.helpers import parse_mimetype
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from ..dispatch import is_watched, send_async
from ..exchange import AsyncExchange, Headers, Incoming, LiveBody

_Method = Callable[..., Any]
_TAKES_STREAM_WRITER = "stream_writer" in inspect.signature(aiohttp.ClientResponse).parameters  # since aiohttp 3.14


def hooks() -> Iterator[tuple[Any, str, Callable[[_Method], _Method]]]:
    """The functions to wrap: every public way to make a request, since the method that they share is private."""
    yield aiohttp.ClientSession, "request", _wrap_request
    for verb in ("get", "options", "head", "post", "put", "patch", "delete"):
        yield aiohttp.ClientSession, verb, partial(_wrap_verb, verb.upper())
    yield aiohttp, "request", _wrap_sessionless


def _wrap_request(original: _Method) -> _Method:
    def request(session: aiohttp.ClientSession, method: str, url: str | URL, **options: Any) -> Any:
        if not is_watched():
            return original(session, method, url, **options)
        return _PendingResponse(_send(session, partial(original, session, method, url), method, url, options))

    return request


def _wrap_verb(method: str, original: _Method) -> _Method:
    def request(session: aiohttp.ClientSession, url: str | URL, **options: Any) -> Any:
        if not is_watched():
            return original(session, url, **options)
        return _PendingResponse(_send(session, partial(original, session, url), method, url, options))

    return request


def _wrap_sessionless(original: _Method) -> _Method:
    def request(method: str, url: str | URL, **options: Any) -> Any:
        if not is_watched():
            return original(method, url, **options)
        return _in_own_session(method, url, **options)

    return request


@asynccontextmanager
async def _in_own_session(method: str, url: str | URL, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
    settings = {name: options.pop(name) for name in ("version", "cookies", "timeout", "loop") if name in options}
    given = options.pop("connector", None)
    connector = given or aiohttp.TCPConnector(force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, connector_owner=given is None, **settings) as session,
        session.request(method, url, **options) as response,
    ):
        yield response


class _PendingResponse(Coroutine[Any, Any, aiohttp.ClientResponse]):
    """What a wrapped request returns. Like aiohttp's own, it can be awaited, made a task or used in `async with`."""

    def __init__(self, sending: Coroutine[Any, Any, aiohttp.ClientResponse]) -> None:
        self._sending = sending

    def send(self, value: Any) -> Any:
        return self._sending.send(value)

    def throw(self, *error: Any) -> Any:
        return self._sending.throw(*error)

    def close(self) -> None:
        self._sending.close()

    def __await__(self) -> Generator[Any, None, aiohttp.ClientResponse]:
        return self._sending.__await__()

    async def __aenter__(self) -> aiohttp.ClientResponse:
        self._response = await self._sending
        return await self._response.__aenter__()

    async def __aexit__(self, *error: Any) -> None:
        await self._response.__aexit__(*error)


async def _send(
    session: aiohttp.ClientSession, send: _Method, method: str, url: str | URL, options: dict[str, Any]
) -> aiohttp.ClientResponse:
    address = await _full_url(send, url)
    if options.get("params"):
        address = address.extend_query(options["params"])
    # The gateway needs a 429 or a 500 as a status, so the caller's check waits for the last response.
    check = options.get("raise_for_status")
    if check is None:
        check = session.raise_for_status
    exchange = _Exchange(session, send, method, address, options | {"raise_for_status": False})
    response: aiohttp.ClientResponse = await send_async(exchange)
    try:
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
    except BaseException:
        response.close()
        raise
    return response


class _BuiltError(Exception):
    """Stops a request once aiohttp has built its URL, before it connects."""


async def _full_url(send: _Method, url: str | URL) -> URL:
    """The URL that a request goes to, with the session's base URL before a relative one."""
    try:
        address = URL(url)
    except ValueError as error:
        raise aiohttp.InvalidUrlClientError(url) from error

    async def stop(request: aiohttp.ClientRequest, _: Any) -> None:
        raise _BuiltError(request.original_url)

    if not address.absolute:  # a session's base_url is private, but a middleware is shown the result
        try:
            await send(middlewares=[stop])
        except _BuiltError as built:
            address = built.args[0]
    return address


def _content(session: aiohttp.ClientSession, options: Mapping[str, Any]) -> bytes | None:
    """The request's body, or None if it cannot be read without using it up."""
    data = options.get("data")
    if options.get("json") is not None:
        try:
            data = session.json_serialize(options["json"])
        except (TypeError, ValueError):  # aiohttp will raise it, unless the session has another serializer
            return None
    elif isinstance(data, Mapping) and all(isinstance(value, str) for value in data.values()):
        data = urlencode(data)
    elif isinstance(data, aiohttp.BytesPayload):
        return data.decode("latin-1").encode("latin-1")
    if data is None:
        return b""
    if isinstance(data, str):
        return data.encode()
    return bytes(data) if isinstance(data, bytes | bytearray | memoryview) else None


def _read_timeout(timeout: object) -> float:
    if isinstance(timeout, aiohttp.ClientTimeout):
        return min(timeout.sock_read or math.inf, timeout.total or math.inf)
    return timeout if isinstance(timeout, int | float) and timeout else math.inf


class _Exchange(AsyncExchange):
    reads_lazily = True
    errors = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)

    def __init__(
        self, session: aiohttp.ClientSession, send: _Method, method: str, url: URL, options: dict[str, Any]
    ) -> None:
        self.method, self.url = method.upper(), str(url)
        self.content = _content(session, options)
        # aiohttp would have read these by now. The caller may change them while the request waits its turn.
        own_headers = options["headers"] = CIMultiDict[str](options.get("headers") or ())
        if self.content and options.get("json") is not None:
            options["json"] = copy.deepcopy(options["json"])
        headers = CIMultiDict(session.headers)
        headers.update(own_headers)
        self.headers = tuple((name.lower(), value) for name, value in headers.items())
        self._request = aiohttp.RequestInfo(url.with_fragment(None), self.method, CIMultiDictProxy(headers), url)
        self.read_timeout = _read_timeout(options.get("timeout", session.timeout))
        self._session, self._send = session, partial(send, **options)

    async def send_as_is(self) -> Incoming:
        response = await self._send()
        return Incoming(response.status, response.headers, response)

    async def open(self) -> Incoming:
        response = await self._send(auto_decompress=True)
        return Incoming(response.status, response.headers, response)

    def chunks(self, incoming: Incoming) -> AsyncIterator[bytes]:
        response: aiohttp.ClientResponse = incoming.native
        return response.content.iter_any()

    async def read(self, incoming: Incoming) -> bytes:
        response: aiohttp.ClientResponse = incoming.native
        return await response.read()

    async def close(self, incoming: Incoming) -> None:
        incoming.native.close()  # at the end of a body, aiohttp has already given the connection back

    def timeout_error(self) -> Exception:
        return aiohttp.SocketTimeoutError("Timeout on reading data from socket")

    def respond(self, status: int, headers: Headers, body: bytes | LiveBody, received: Incoming | None) -> Any:
        real = received.native if received else None
        return _Response(self._session, self._request, status, headers, body, real)


class _Response(aiohttp.ClientResponse):
    """A response with no connection of its own. `real` is the one that it stands for, if any."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        request: aiohttp.RequestInfo,
        status: int,
        headers: Headers,
        body: bytes | LiveBody,
        real: aiohttp.ClientResponse | None,
    ) -> None:
        request = real.request_info if real else request
        already_sent: dict[str, Any] = {"writer": None, "continue100": None, "timer": None, "traces": []}
        if _TAKES_STREAM_WRITER:
            already_sent["stream_writer"] = SimpleNamespace(output_size=0)
        loop = asyncio.get_running_loop()
        super().__init__(
            request.method, request.real_url, request_info=request, loop=loop, session=session, **already_sent
        )
        self.status, self.version, self.reason = status, aiohttp.HttpVersion11, reasons.get(status, "")
        self._redirects = real.history if real else ()
        if real and real.status == status:
            self.version, self.reason, self.cookies = real.version, real.reason, SimpleCookie(real.cookies)
        framing = ("Content-Length", str(len(body))) if isinstance(body, bytes) else ("Transfer-Encoding", "chunked")
        self._all_headers = CIMultiDictProxy(CIMultiDict([*headers, framing]))
        self.content = self._reader = _Content(body)

    @property
    def headers(self) -> CIMultiDictProxy[str]:
        return self._all_headers

    @property
    def raw_headers(self) -> tuple[tuple[bytes, bytes], ...]:
        return tuple((name.encode(), value.encode(errors="surrogateescape")) for name, value in self.headers.items())

    @property
    def history(self) -> tuple[aiohttp.ClientResponse, ...]:
        return self._redirects

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "application/octet-stream").partition(";")[0].strip().lower()

    @property
    def charset(self) -> str | None:
        return parse_mimetype(self.headers.get("content-type", "")).parameters.get("charset")

    @property
    def content_length(self) -> int | None:
        length = self.headers.get("content-length")
        return None if length is None else int(length)

    @property
    def content_disposition(self) -> None:
        return None  # a model's reply is no attachment

    @property
    def closed(self) -> bool:
        return self.content.is_eof() or self.content.exception() is not None

    def close(self) -> None:
        self._reader.hang_up()
        super().close()

    def release(self) -> Any:
        self._reader.hang_up()
        return super().release()


class _Content(aiohttp.StreamReader):
    """A response's `content`. It takes a chunk only when the reader needs one, so the gateway knows what was read."""

    def __init__(self, body: bytes | LiveBody) -> None:
        super().__init__(None, 2**16)  # type: ignore[arg-type]
        self._unread = bytearray(body if isinstance(body, bytes) else b"")
        self._live = body if isinstance(body, LiveBody) else None  # None once it has ended

    def hang_up(self) -> None:
        if self._live:
            self._live.close()

    __del__ = hang_up

    def is_eof(self) -> bool:
        return self._live is None

    def at_eof(self) -> bool:
        return self.is_eof() and not self._unread

    async def wait_eof(self) -> None:
        await self._fill_until(lambda: False)

    def read_nowait(self, n: int = -1) -> bytes:
        if error := self.exception():
            raise error
        data = bytes(self._unread if n < 0 else self._unread[:n])
        del self._unread[: len(data)]
        return data

    async def read(self, n: int = -1) -> bytes:
        await self._fill_until(lambda: n == 0 or (n > 0 and bool(self._unread)))
        return self.read_nowait(n)

    async def readany(self) -> bytes:
        await self._fill_until(lambda: bool(self._unread))
        return self.read_nowait()

    async def readchunk(self) -> tuple[bytes, bool]:
        return await self.readany(), not self.is_eof()

    async def readuntil(self, separator: bytes = b"\n", *, max_size: int | None = None) -> bytes:
        await self._fill_until(lambda: separator in self._unread)
        start = self._unread.find(separator)
        return self.read_nowait(-1 if start < 0 else start + len(separator))

    async def _fill_until(self, is_enough: Callable[[], bool]) -> None:
        while self._live and not self.exception() and not is_enough():
            try:
                chunk = await self._live.next_chunk()
            except Exception as error:
                self.set_exception(error)
                raise
            if chunk:
                self._unread += chunk
            else:
                self._live = None
