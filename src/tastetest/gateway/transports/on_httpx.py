"""Requests on httpx and httpx2, on which the SDKs of OpenAI, Anthropic, Mistral, Cohere and Google are built."""

import math
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

from ..dispatch import is_watched, send_async, send_sync
from ..exchange import AsyncExchange, Exchange, Headers, Incoming, LiveBody, SyncExchange

_Method = Callable[..., Any]


def hooks(library: ModuleType) -> Iterator[tuple[type, str, Callable[[_Method], _Method]]]:
    """The methods of httpx or httpx2 to wrap, each with what makes its wrapper."""
    yield library.Client, "send", partial(_wrap_sync, library)
    yield library.AsyncClient, "send", partial(_wrap_async, library)


def _wrap_sync(library: ModuleType, original: _Method) -> _Method:
    def send(client: Any, request: Any, **options: Any) -> Any:
        if not is_watched():
            return original(client, request, **options)
        return send_sync(_Sync(library, partial(original, client), request, options))

    return send


def _wrap_async(library: ModuleType, original: _Method) -> _Method:
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if not is_watched():
            return await original(client, request, **options)
        return await send_async(_Async(library, partial(original, client), request, options))

    return send


class _HttpxExchange(Exchange):
    def __init__(self, library: ModuleType, send: _Method, request: Any, options: dict[str, Any]) -> None:
        self._library, self._send, self._request, self._options = library, send, request, options
        self.method, self.url = request.method, str(request.url)
        self.headers = _decoded(tuple(request.headers.raw))
        self.reads_lazily = bool(options.get("stream"))
        self.errors = library.TransportError, library.DecodingError
        self.read_timeout = request.extensions.get("timeout", {}).get("read") or math.inf
        try:
            self.content = request.content
        except library.RequestNotRead:
            self.content = request.read() if _is_form(request) else None

    def respond(self, status: int, headers: Headers, body: bytes | LiveBody, received: Incoming | None) -> Any:
        library = self._library
        if isinstance(body, LiveBody):
            response = library.Response(status, headers=headers, stream=_stream_type(library)(body))
        else:
            response = library.Response(status, headers=headers, content=body)
        response.request, response.elapsed = self._request, timedelta()
        if received:
            real = received.native
            response.extensions, response.history = real.extensions, real.history
            response.request, response.default_encoding = real.request, real.default_encoding
            if not isinstance(body, LiveBody):
                response.elapsed = real.elapsed
        return response

    def _drop_stream(self, closed: Any) -> None:
        """Free a closed response's stream. It refers back to the response, which would then stay in memory."""
        with suppress(RuntimeError):  # it was closed by an error, and has no time
            closed.elapsed = closed.elapsed  # httpx2 keeps it on the stream
        closed.stream = self._library.ByteStream(b"")

    def timeout_error(self) -> Exception:
        error: Exception = self._library.ReadTimeout("timed out", request=self._request)
        return error


class _Sync(_HttpxExchange, SyncExchange):
    def send_as_is(self) -> Incoming:
        return _incoming(self._send(self._request, **self._options))

    def open(self, timeout: float) -> Incoming:
        timeouts = self._request.extensions.get("timeout", {})
        self._request.extensions["timeout"] = timeouts | {"read": min(self.read_timeout, timeout)}
        return _incoming(self._send(self._request, **self._options | {"stream": True}))

    def chunks(self, incoming: Incoming) -> Iterator[bytes]:
        yield from incoming.native.iter_bytes()

    def interrupt(self, incoming: Incoming) -> None:
        response = incoming.native
        connection = response.extensions.get("network_stream")
        if connection and response.http_version == "HTTP/1.1" and not response.is_closed:  # HTTP/2 shares its socket
            with suppress(OSError):
                socket.socket.shutdown(connection.get_extra_info("socket"), socket.SHUT_RDWR)  # beneath any TLS

    def close(self, incoming: Incoming) -> None:
        incoming.native.close()
        self._drop_stream(incoming.native)


class _Async(_HttpxExchange, AsyncExchange):
    async def send_as_is(self) -> Incoming:
        return _incoming(await self._send(self._request, **self._options))

    async def open(self) -> Incoming:
        return _incoming(await self._send(self._request, **self._options | {"stream": True}))

    def chunks(self, incoming: Incoming) -> AsyncIterator[bytes]:
        chunks: AsyncIterator[bytes] = incoming.native.aiter_bytes()
        return chunks

    async def read(self, incoming: Incoming) -> bytes:
        content: bytes = await incoming.native.aread()
        self.whole_response = incoming.native
        return content

    async def close(self, incoming: Incoming) -> None:
        await incoming.native.aclose()
        self._drop_stream(incoming.native)

    def avoid_keep_alive(self) -> None:
        self._request.headers["connection"] = "close"

    def kept_connection(self, incoming: Incoming) -> Any:
        return incoming.native.extensions.get("network_stream")


@lru_cache(maxsize=1024)
def _decoded(headers: tuple[tuple[bytes, bytes], ...]) -> tuple[tuple[str, str], ...]:
    """A request's headers as text. A client sends the same ones again and again, apart from the length."""
    return tuple((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers)


def _is_form(request: Any) -> bool:
    """Whether the library builds the body from a form's fields. Any other stream is used up by reading it."""
    return request.headers.get("content-type", "").startswith("multipart/") and hasattr(request.stream, "fields")


def _incoming(response: Any) -> Incoming:
    return Incoming(response.status_code, response.headers, response)


@cache
def _stream_type(library: ModuleType) -> type:
    """A live body as this library's responses take it."""

    class LiveStream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc,name-defined]
        def __init__(self, body: LiveBody) -> None:
            self._body = body

        def __iter__(self) -> Iterator[bytes]:
            return iter(self._body)

        def __aiter__(self) -> AsyncIterator[bytes]:
            return aiter(self._body)

        def close(self) -> None:
            self._body.close()

        async def aclose(self) -> None:
            self._body.close()

    return LiveStream
