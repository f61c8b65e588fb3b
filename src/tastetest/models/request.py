"""What passes through the gateway: an HTTP request to a model, its response, or its failure."""

import enum
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..core.call import Reply
from ..core.errors import UsageError
from ..core.secrets import mask
from .protocols import WireProtocol
from .routing import Route

_FILE_DATA = re.compile(r"[A-Za-z0-9+/]{2000,}")
_BYTES_PER_FILE = 6000  # as much text as costs what an image does


@dataclass(slots=True)
class Response:
    status: int
    content: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    latency_s: float | None = None


class Trouble(enum.Enum):
    """Why an attempt has no reply, where no status says it."""

    UNREACHABLE = enum.auto()
    TIMED_OUT = enum.auto()
    CONNECTION_LOST = enum.auto()
    NO_ANSWER = enum.auto()


class CallFailure(Exception):
    """An attempt failed, with an HTTP `status` or else some `trouble`.

    It keeps the `response` or the transport's `error`, to hand to the user's own client.
    """

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        code: str = "",
        trouble: Trouble | None = None,
        response: Response | None = None,
        error: Exception | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.trouble, self.response, self.error = status, code, trouble, response, error
        self.attempts = 1
        self.fatal: UsageError | None = None  # set where every other call would fail the same way

    @property
    def headers(self) -> Mapping[str, str]:
        return self.response.headers if self.response else {}

    @classmethod
    def from_response(cls, response: Response) -> "CallFailure":
        """From an error's body, however the provider nests it."""
        text = response.content.decode(errors="replace")
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        if isinstance(body, list) and body:
            body = body[0]
        while isinstance(body, dict) and body.get("error"):
            body = body["error"]
        if not isinstance(body, dict):
            return cls(str(body or "no explanation"), response.status, response=response)
        code = " ".join(str(body[key]) for key in ("type", "code", "param") if body.get(key))
        return cls(str(body.get("message") or body), response.status, code=code, response=response)


class Request(ABC):
    """A request from `complete()` or from the user's own client, and the means to send it."""

    protocol: WireProtocol
    route: Route
    model: str
    """The name to record, which for `complete()` is as the user typed it."""
    body: dict[str, Any]
    identity: tuple[object, object]
    """Where it goes and what it asks. A reply is reused only if both are the same."""
    adjustments: Sequence[str] = ()
    """See `Call.adjustments`. It is read once the call is over."""
    blocks_the_run = False
    """True for a sync call on the run's event loop. It must not wait for calls in flight, which need that loop."""
    sent_at: float | None = None
    """When the attempt that is under way, or that was answered, left, on the clock of `time.perf_counter`."""

    @abstractmethod
    async def send(self, timeout: float) -> Response:
        """Make one attempt. Raises CallFailure if no whole response came."""

    def connection(self) -> tuple[str, Mapping[str, str]]:
        """The API's base URL and this request's headers, with which to reach its batch API."""
        raise NotImplementedError

    def prepared(self, *, batch: bool) -> AbstractAsyncContextManager[None]:
        """Entered around all the attempts of a request that is not replayed."""
        return nullcontext()

    def revise(self, failure: CallFailure) -> bool:
        """Change the request so that it may pass, and say whether it was changed."""
        return False

    def as_answer(self, response: Response) -> Response:
        """The response to go on with, for a sender that takes some errors for answers."""
        return response

    def text_bytes(self) -> int:
        """The input's size in UTF-8, which follows tokens across languages better than characters do."""
        text, files = _FILE_DATA.subn("", json.dumps(self.body, ensure_ascii=False))
        return len(text.encode(errors="replace")) + files * _BYTES_PER_FILE

    def read(self, response: Response) -> Reply:
        """The reply in `response`, with no known key in it. Raises CallFailure if there is none."""
        if not 200 <= response.status < 300:
            raise CallFailure.from_response(response)
        text = mask(response.content.decode(errors="replace"))
        # Some servers answer a streamed request whole, or the reverse.
        streamed = not text.lstrip().startswith("{") and "data:" in text
        try:
            reply = self.protocol.read_reply(self.protocol.join_stream(text) if streamed else json.loads(text))
        except (ValueError, RecursionError) as problem:
            # Gateways such as OpenRouter report an upstream failure inside a 200.
            cause = problem if streamed else CallFailure.from_response(response)
            raise CallFailure(
                f"the reply holds no answer: {cause}", trouble=Trouble.NO_ANSWER, response=response
            ) from None
        if not reply.text.isascii():  # half an emoji is valid JSON but cannot be written to a file
            reply.text = reply.text.encode(errors="replace").decode()
        reply.model, reply.latency_s = self.model, response.latency_s and round(response.latency_s, 4)
        return reply
