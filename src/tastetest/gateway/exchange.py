"""One HTTP request of the user's code and its response, in the same form whichever library makes it."""

import asyncio
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.call import parse_json
from .call_store import GaveUp, Response

Headers = Sequence[tuple[str, str]]


class Incoming(NamedTuple):
    """A response whose headers have arrived."""

    status: int
    headers: Mapping[str, str]
    """Found by any case of their names."""
    native: Any
    """The library's own object."""


class Exchange(ABC):
    """An intercepted request. Each HTTP library has a subclass that can send it and build that library's response."""

    method: str
    url: str
    headers: tuple[tuple[str, str], ...]
    """With their names in lower case."""
    content: bytes | None
    """The body, or None where reading it would use it up. Such a request can be sent only once."""
    reads_lazily: bool
    """Whether the caller gets its response before the body, and so can read a stream as it comes."""
    errors: tuple[type[Exception], ...]
    """What the library raises when a connection fails or times out."""
    read_timeout: float
    """How long the client itself waits for a byte, which may be for ever."""
    whole_response: Any = None
    """The library's real response, if it holds its whole body and so can go to the caller as it is."""
    json: dict[str, Any] | None = None
    """The body as a JSON object, once `read_json` has found it to be one."""

    def read_json(self) -> dict[str, Any] | None:
        """Parse the body. None if it is not a JSON object."""
        try:
            parsed = parse_json(self.content or b"")
        except (ValueError, RecursionError):
            return None
        if isinstance(parsed, dict):
            self.json = parsed
        return self.json

    @abstractmethod
    def respond(self, status: int, headers: Headers, body: "bytes | LiveBody", received: Incoming | None) -> Any:
        """Build the library's response for the caller. `body` is decoded, and `headers` have no transfer headers.

        `received` is the real response that this stands for, or None for a replay.
        """

    def hand_over(self, incoming: Incoming) -> Any:
        """What the caller gets for the result of `send_as_is`."""
        return incoming.native

    @abstractmethod
    def timeout_error(self) -> Exception:
        """What the library would raise if the response took too long."""

    def avoid_keep_alive(self) -> None:  # noqa: B027 (only a library that shares connections between loops needs it)
        """Have the connection closed afterwards, since the caller's event loop is about to end."""

    def kept_connection(self, incoming: Incoming) -> Any:
        """The connection that the client may keep, if it has to be closed (`aclose`) along with its event loop."""
        return None


class SyncExchange(Exchange):
    """A sync client's request. Its methods block, and may be called from another thread than the caller's."""

    @abstractmethod
    def send_as_is(self) -> Incoming:
        """Make the caller's own call, with nothing changed."""

    @abstractmethod
    def open(self, timeout: float) -> Incoming:
        """Send the request once, and return at its headers. No wait for bytes may take longer than `timeout`."""

    @abstractmethod
    def chunks(self, incoming: Incoming) -> Iterator[bytes]:
        """The decoded body, each piece as soon as it arrives."""

    @abstractmethod
    def interrupt(self, incoming: Incoming) -> None:
        """Hang up now, though another thread is waiting in `chunks`. That thread still has to `close`."""

    def read(self, incoming: Incoming, check: Callable[[], None]) -> bytes:
        """The whole decoded body. `check` is called between chunks, and raises if it is time to give up."""
        parts = []
        for part in self.chunks(incoming):
            parts.append(part)
            check()
        return b"".join(parts)

    @abstractmethod
    def close(self, incoming: Incoming) -> None:
        """Give the connection back if the body was read to its end, and else hang up."""


class AsyncExchange(Exchange):
    """An async client's request. Its methods run on the caller's event loop."""

    @abstractmethod
    async def send_as_is(self) -> Incoming:
        """Make the caller's own call, with nothing changed."""

    @abstractmethod
    async def open(self) -> Incoming:
        """Send the request once, and return at its headers."""

    @abstractmethod
    def chunks(self, incoming: Incoming) -> AsyncIterator[bytes]:
        """The decoded body, each piece as soon as it arrives."""

    @abstractmethod
    async def read(self, incoming: Incoming) -> bytes:
        """The whole decoded body."""

    @abstractmethod
    async def close(self, incoming: Incoming) -> None:
        """Give the connection back if the body was read to its end, and else hang up."""


class LiveBody:
    """The reader's end of a stream: a queue from which the user's code gets each chunk as it arrives.

    If it is read with `for`, another thread fills it. If with `async for`, it is filled on the reader's own loop.
    """

    def __init__(self, on_hang_up: Callable[[], None], *, is_async: bool) -> None:
        self._on_hang_up = on_hang_up
        self._chunks: Any = asyncio.Queue() if is_async else queue.SimpleQueue()
        self.is_awaited = False
        """Whether a thread is waiting for a chunk right now."""
        self.bytes_read = 0
        self.was_cancelled = False
        """Whether the reader was cancelled while it waited for a chunk, as by a deadline."""

    def put(self, chunk: bytes) -> None:
        self._chunks.put_nowait(chunk)

    def end(self, error: BaseException | None = None) -> None:
        """No more will come. The reader gets `error` after the chunks so far."""
        self._chunks.put_nowait(error)

    def close(self) -> None:
        """The reader wants no more. Any thread may call this, any number of times."""
        self._on_hang_up()

    def __iter__(self) -> Iterator[bytes]:
        while True:
            self.is_awaited = True
            item = self._chunks.get()
            self.is_awaited = False
            chunk = self._take(item)
            if not chunk:
                return
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self.next_chunk():
                yield chunk
        except asyncio.CancelledError:
            self.close()
            raise

    async def next_chunk(self) -> bytes | None:
        """The next chunk, or None at the end. A reader that is cancelled here may ask again."""
        try:
            item = await self._chunks.get()
        except asyncio.CancelledError:
            self.was_cancelled = True
            raise
        self.was_cancelled = False
        return self._take(item)

    def _take(self, item: bytes | BaseException | None) -> bytes | None:
        if isinstance(item, BaseException):
            raise item
        self.bytes_read += len(item or b"")
        return item


class StreamRelay:
    """Passes the chunks of a streamed response to the user's code, and keeps a timed copy for the journal."""

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        started: float,
        incoming: Incoming | None,
        gateway_loop: asyncio.AbstractEventLoop,
        hung_up: "asyncio.Future[Any]",
        reader_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.status, self.headers, self.incoming = status, headers, incoming
        self._started_at = started
        self._gateway_loop = gateway_loop
        self._hung_up = hung_up  # cancelled to tell the gateway that the reader has closed the stream
        self._reader_loop = reader_loop  # None for a sync client
        self.body = LiveBody(self.close, is_async=reader_loop is not None)
        self.is_closed = self.is_whole = self._is_finished = False
        self.last_byte_at = time.perf_counter()
        self._chunks: list[tuple[float, bytes]] = [(self.last_byte_at - started, b"")]

    def add(self, chunk: bytes) -> None:
        if chunk:
            self.last_byte_at = time.perf_counter()
            self._chunks.append((self.last_byte_at - self._started_at, chunk))
            self.body.put(chunk)

    def complete(self) -> Response:
        """End the stream because the server has, and return the whole response."""
        self.is_whole = True
        self.finish()
        return self.response()

    def finish(self, error: BaseException | None = None) -> None:
        """Tell the reader that no more will come. Any thread may call this, and only the first call counts."""
        if self._is_finished:
            return
        self._is_finished = self.is_closed = True
        if self._reader_loop is None:
            self.body.end(error)
        else:
            with suppress(RuntimeError):  # its loop has closed
                self._reader_loop.call_soon_threadsafe(self.body.end, error)

    def close(self) -> None:
        """End the stream because the user's code wants no more, and tell the gateway. Any thread may call this."""
        if not self.is_closed:
            self.finish()
            with suppress(RuntimeError):  # the run is over
                self._gateway_loop.call_soon_threadsafe(self._hung_up.cancel)

    def response(self, gave_up: GaveUp | None = None) -> Response:
        """What has come so far."""
        chunks, arrivals, length = list(self._chunks), [], 0
        for arrived_at, chunk in chunks:
            length += len(chunk)
            arrivals.append((round(arrived_at, 4), length))
        latency = time.perf_counter() - self._started_at if gave_up else chunks[-1][0]
        content = b"".join(chunk for _, chunk in chunks)
        return Response(self.status, content, self.headers, latency, arrivals=arrivals, gave_up=gave_up)
