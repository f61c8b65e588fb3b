"""Requests made with urllib3, as boto3 and requests make them."""

import http.client
import io
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from socket import SHUT_RD
from types import SimpleNamespace
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPResponse, Retry, Timeout
from urllib3.exceptions import HTTPError, MaxRetryError, ReadTimeoutError, ResponseError

from ..dispatch import is_watched, send_sync
from ..exchange import Headers, Incoming, LiveBody, SyncExchange

_Method = Callable[..., Any]
_POSITIONAL = (
    *("body", "headers", "retries", "redirect", "assert_same_host", "timeout", "pool_timeout", "release_conn"),
    *("chunked", "body_pos", "preload_content", "decode_content"),
)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_READ_SIZE = 2**16


def hooks() -> Iterator[tuple[Any, str, Callable[[_Method], _Method]]]:
    """The one method that every request passes through."""
    yield HTTPConnectionPool, "urlopen", _wrap_urlopen


def _wrap_urlopen(original: _Method) -> _Method:
    def urlopen(pool: HTTPConnectionPool, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        if not is_watched():
            return original(pool, method, url, *arguments, **options)
        exchange = _Exchange(original, pool, method, url, dict(zip(_POSITIONAL, arguments, strict=False), **options))
        response = send_sync(exchange)
        if isinstance(response, _Response):  # our retries have taken the place of the caller's
            exchange.raise_if_retries_ran_out(response)
        return response

    return urlopen


def _full_url(pool: HTTPConnectionPool, target: str) -> str:
    if not target.startswith("/"):  # as when the pool's host is a proxy
        return target
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if pool.port in (None, _DEFAULT_PORTS.get(pool.scheme)) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{target}"


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _content(body: Any) -> bytes | None:
    """The request's body, or None if it cannot be read without using it up."""
    if body is None:
        return b""
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, io.BytesIO):
        return body.getvalue()[body.tell() :]
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else None


def _without_resending(retries: Retry) -> Retry:
    """The caller's policy without its retries. It follows the same redirects, and raises the same errors."""
    # False means "raise the error itself", and a count that runs out wraps it in a MaxRetryError.
    return retries.new(
        total=False if retries.total is False else None,
        connect=False if retries.connect is False else 0,
        read=False if retries.read is False else 0,
        other=0,
        redirect=retries.total if retries.redirect is None else retries.redirect,
        status_forcelist=None,
    )


def _timeout(pool: HTTPConnectionPool, options: dict[str, Any]) -> Timeout:
    given = options.get("timeout", Timeout.DEFAULT_TIMEOUT)
    if not isinstance(given, Timeout | int | float | None):  # urllib3 1.26 has several markers for "the default"
        given = pool.timeout
    timeout = given.clone() if isinstance(given, Timeout) else Timeout.from_float(given)
    timeout.start_connect()  # or it will not say what it allows for reading
    return timeout


class _Exchange(SyncExchange):
    errors = (HTTPError,)

    def __init__(
        self, original: _Method, pool: HTTPConnectionPool, method: str, target: str, options: dict[str, Any]
    ) -> None:
        self.method, self.url = method.upper(), _full_url(pool, target)
        headers = pool.headers if options.get("headers") is None else options["headers"]
        self.headers = tuple((_text(name).lower(), _text(value)) for name, value in headers.items())
        self.content = _content(options.get("body"))
        if isinstance(options.get("body"), io.BytesIO) and options.get("body_pos") is None:
            options["body_pos"] = options["body"].tell()  # urllib3 rewinds to it for each attempt
        self.reads_lazily = not options.get("preload_content", True)
        self._retries = Retry.from_int(options.get("retries"), options.get("redirect", True), default=pool.retries)
        self._timeout = _timeout(pool, options)
        seconds = self._timeout.read_timeout  # in urllib3 1.26, it can be a marker too
        self.read_timeout = seconds if seconds and isinstance(seconds, int | float) else math.inf
        self._pool, self._target, self._options = pool, target, options
        self._send = partial(original, pool, method, target, **options)

    def send_as_is(self) -> Incoming:
        response = self._send()
        return Incoming(response.status, response.headers, response)

    def open(self, timeout: float) -> Incoming:
        own = self._timeout
        response = self._send(
            retries=_without_resending(self._retries),
            timeout=Timeout(connect=own.connect_timeout, read=min(self.read_timeout, timeout), total=own.total),
            preload_content=False,
            release_conn=False,
        )
        return Incoming(response.status, response.headers, response)

    def chunks(self, incoming: Incoming) -> Iterator[bytes]:
        response: HTTPResponse = incoming.native
        if response.chunked:
            return response.stream(_READ_SIZE, decode_content=True)
        # Without chunks, stream() waits until it has the size that it was asked for.
        if hasattr(response, "read1"):  # which came with urllib3 2.2
            return iter(lambda: response.read1(_READ_SIZE, decode_content=True), b"")
        is_stream = "event-stream" in response.headers.get("content-type", "")
        return response.stream(1 if is_stream else _READ_SIZE, decode_content=True)

    def interrupt(self, incoming: Incoming) -> None:
        with suppress(AttributeError, OSError, RuntimeError, ValueError):  # it refuses if the body has ended
            if hasattr(incoming.native, "shutdown"):  # which came with urllib3 2.3
                incoming.native.shutdown()
            else:
                incoming.native.connection.sock.shutdown(SHUT_RD)

    def close(self, incoming: Incoming) -> None:
        response: HTTPResponse = incoming.native
        response.close()
        response.release_conn()

    def timeout_error(self) -> Exception:
        return ReadTimeoutError(self._pool, self._target, "Read timed out.")

    def respond(self, status: int, headers: Headers, body: bytes | LiveBody, received: Incoming | None) -> Any:
        reason = http.client.responses.get(status, "")
        if received and received.status == status:
            reason = received.native.reason
        # Parsed from bytes as if off a socket, so that each way to read it works as usual, and requests finds cookies.
        wire = _Wire(status, reason, headers, body)
        socket: Any = SimpleNamespace(makefile=lambda _: io.BufferedReader(wire, _READ_SIZE))
        parsed = http.client.HTTPResponse(socket, method=self.method)
        parsed.begin()
        response = _Response(
            parsed,
            headers=parsed.getheaders(),  # type: ignore[arg-type]
            status=status,
            version=parsed.version,
            reason=reason,
            preload_content=not self.reads_lazily,
            decode_content=self._options.get("decode_content", True),
            original_response=parsed,
            retries=self._retries,
            request_method=self.method,
            request_url=self._target,
        )
        response.version_string = "HTTP/1.1"
        return response

    def raise_if_retries_ran_out(self, response: HTTPResponse) -> None:
        """Raise what urllib3 does when the last status is one that the caller's policy retries."""
        retries = self._retries
        if retries.raise_on_status and retries.is_retry(
            self.method, response.status, "retry-after" in response.headers
        ):
            response.close()
            reason = ResponseError(ResponseError.SPECIFIC_ERROR.format(status_code=response.status))
            raise MaxRetryError(self._pool, self._target, reason) from reason


class _Response(HTTPResponse):
    def release_conn(self) -> None:
        self.close()  # there is no connection to give back, but the gateway must hear that the reader is done


class _Wire(io.RawIOBase):
    """A response as HTTP/1.1 bytes. It takes a live body's chunks only as they are needed."""

    def __init__(self, status: int, reason: str, headers: Headers, body: bytes | LiveBody) -> None:
        self._body = body
        framing = ("Content-Length", str(len(body))) if isinstance(body, bytes) else ("Transfer-Encoding", "chunked")
        lines = [f"HTTP/1.1 {status} {reason}", *(f"{name}: {value}" for name, value in [*headers, framing]), "", ""]
        self._unread = memoryview("\r\n".join(lines).encode("latin-1", "replace"))
        if isinstance(body, bytes):
            self._parts = iter([body])
        else:
            self._parts = itertools.chain((b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in body), [b"0\r\n\r\n"])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._parts, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def close(self) -> None:
        if isinstance(self._body, LiveBody):
            self._body.close()
        super().close()
