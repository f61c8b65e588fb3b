"""The protocols in which models are called. Each file is the only place that knows its protocol's paths and JSON."""

from collections.abc import Container, Sequence
from typing import Any, Protocol

from ..core.call import Message, Reply
from . import chat, messages, responses
from .question import Question, ToolResult


class WireProtocol(Protocol):
    """What the module of each protocol offers. `body` is a request's parsed JSON, and is never changed."""

    PATH: str
    """How the path of a request in this protocol ends."""

    def is_request(self, body: dict[str, Any]) -> bool:
        """Whether the body names a model and has this protocol's shape."""

    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """The turns, and the rest of the body less the model.

        It never raises: what is unknown or malformed is kept as JSON in a turn's text, or stays in the rest.
        Marks on a known part, such as a signature or a cache hint, are left out, so two requests that read
        the same may still differ.
        """

    def output_cap(self, body: dict[str, Any]) -> int | None:
        """The stated cap on the output tokens of one choice."""

    def choices(self, body: dict[str, Any]) -> int:
        """How many choices the request asks for."""

    def read_reply(self, reply: Any) -> Reply:
        """The answer in a reply's parsed JSON, with a cost only if it states one. ValueError if it holds none."""

    def join_stream(self, text: str) -> Any:
        """The JSON that the call would have given unstreamed. ValueError if the stream failed or was cut short."""

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        """The reply's text, finish reason and tokens as an answer to `body`: events if `body["stream"]`, else JSON.

        A count of tokens that is not known is written as 0.
        """

    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body, without the optional features that this server does not have."""

    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The turns that carry a tool loop on: a reply's JSON, then a result for each of its calls, in order."""

    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400 complains of."""


_PROTOCOLS: tuple[WireProtocol, ...] = (chat, responses, messages)


def protocol_at(path: str) -> WireProtocol | None:
    """The protocol spoken at a URL's path (given without its query), or None if it is not a model call."""
    path = path.rstrip("/")
    for protocol in _PROTOCOLS:
        if path.endswith(protocol.PATH):
            return protocol
    return None
