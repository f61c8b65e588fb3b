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
from ..protocols.base import Protocol
from ..protocols.parts import EmptyTurn, as_object, as_text, read_error
from ..protocols.question import DataUrl, FileData
from .providers import Route

# Our own codes, for failures that come before any response.
UNTRUSTED_CERTIFICATE, PROXY_LOGIN = "untrusted_certificate", "proxy_login"


@dataclass(slots=True)
class Response:
    status: int
    content: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    latency_s: float | None = None
    stands_for_error: bool = False
    """True if we wrote it, in place of an error that is really a refusal or a cut-off."""


class TransportError(enum.Enum):
    """Why an attempt has no reply, where no status says it."""

    UNREACHABLE = enum.auto()
    TIMED_OUT = enum.auto()
    CONNECTION_LOST = enum.auto()
    NO_ANSWER = enum.auto()


class CallFailure(Exception):
    """An attempt failed, with an HTTP `status` or else a `transport_error`.

    It keeps the `response` or the transport's `error`, to hand to the user's own client.
    """

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        code: str = "",
        transport_error: TransportError | None = None,
        response: Response | None = None,
        error: Exception | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.transport_error, self.response, self.error = (
            status,
            code,
            transport_error,
            response,
            error,
        )
        self.attempts = 1
        self.fatal: UsageError | None = None  # set where every other call would fail the same way

    @property
    def headers(self) -> Mapping[str, str]:
        return self.response.headers if self.response else {}

    @classmethod
    def from_response(cls, response: Response) -> "CallFailure":
        """From an error's body, however the provider nests it."""
        message, codes = read_error(response.content.decode(errors="replace"))
        return cls(message or "no explanation", response.status, code=" ".join(codes), response=response)


class Request(ABC):
    """A request from `complete()` or from the user's own client, and the means to send it."""

    protocol: Protocol
    route: Route
    endpoint: str
    """The path after the route's URL."""
    model: str
    """The name to record, which for `complete()` is as the user typed it."""
    body: dict[str, Any]
    identity: tuple[object, object]
    """Where it goes and what it asks. A reply is reused only if both are the same."""
    adjustments: Sequence[str] = ()
    """See `Call.adjustments`. It is read once the call is over."""
    is_from_own_client = False
    blocks_the_run = False
    """True for a sync call on the run's event loop. It must not wait for calls in flight, which need that loop."""
    served_by = ""
    """The model that the last reply named, which on Azure is the one behind the deployment."""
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
        return text_bytes(self.body)

    def read(self, response: Response) -> Reply:
        """The reply in `response`, with no known key in it. Raises CallFailure if there is none."""
        if not 200 <= response.status < 300:
            raise CallFailure.from_response(response)
        text = mask(response.content.decode(errors="replace"))
        try:
            reply = self._read_parsed(self.protocol.parse(text.encode()))
        except (ValueError, RecursionError) as problem:
            # Gateways such as OpenRouter report an upstream failure inside a 200.
            stated = CallFailure.from_response(response)
            cause = stated if isinstance(problem, json.JSONDecodeError) else problem
            raise CallFailure(
                f"the reply holds no answer: {cause}",
                code=stated.code,
                transport_error=TransportError.NO_ANSWER,
                response=response,
            ) from None
        if not reply.text.isascii():  # half an emoji is valid JSON but cannot be written to a file
            reply.text = reply.text.encode(errors="replace").decode()
        reply.model, reply.latency_s = self.model, response.latency_s and round(response.latency_s, 4)
        return reply

    def _read_parsed(self, parsed: Any) -> Reply:
        self.served_by = as_text(as_object(parsed).get("model"))
        try:
            return self.protocol.read_reply(parsed)
        except EmptyTurn as empty:
            turns, _ = self.protocol.read_request(self.body)
            if not any(turn.role == "tool" for turn in turns[-2:]):
                raise
            return empty.reply


_FILE_FIELDS = frozenset({"data", "file_data", "url", "image_url", "video_url", "document_url"})
_START_OF_FILE = re.compile(r"data:[^,]{0,200};base64,|(?=[A-Za-z0-9+/]{64})")
_START_OF_PDF = "JVBER"  # "%PDF" in base64
_BYTES_PER_FILE = 6000  # as much text as costs what an image does
_PDF_BYTES_PER_TEXT_BYTE = 6  # a page of 50 kB is billed as its text and a picture of it, nearly 3,000 tokens
_MOST_BYTES_PER_PDF = 3_000_000  # no model reads more
_PUNCTUATION = 3


def text_bytes(value: Any, field: str = "") -> int:
    """About the size of `value` as JSON in UTF-8, with an allowance for each file. Only a file's start is read."""
    if isinstance(value, str):
        if field in _FILE_FIELDS and (start := _START_OF_FILE.match(value)):
            return _allowance(value, start.end())
        return _PUNCTUATION + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    if isinstance(value, dict):
        return sum(len(str(name)) + _PUNCTUATION + text_bytes(part, name) for name, part in value.items())
    if isinstance(value, list | tuple):
        return sum(map(text_bytes, value))
    return len(str(value))


def _allowance(encoded: str, start: int) -> int:
    data = encoded.data if isinstance(encoded, DataUrl) else encoded
    if isinstance(data, FileData):  # the pages of a file that we read ourselves have been counted
        return data.pages * _BYTES_PER_FILE
    if not encoded.startswith(_START_OF_PDF, start) and not encoded.startswith("data:application/pdf"):
        return _BYTES_PER_FILE
    size = (len(encoded) - start) * 3 // 4
    return min(_BYTES_PER_FILE + size // _PDF_BYTES_PER_TEXT_BYTE, _MOST_BYTES_PER_PDF)
