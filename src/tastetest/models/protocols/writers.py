"""For each protocol, the module that writes the requests of `complete()` in it."""

from collections.abc import Container, Sequence
from typing import Any, Protocol

from ..question import Question
from ..tools import ToolResult
from . import WireProtocol, chat, chat_requests, messages, messages_requests, responses, responses_requests


class Writer(Protocol):
    """What each of those modules offers."""

    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body, without the optional features that this server does not have."""

    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The turns that carry a tool loop on: a reply's JSON, then a result for each of its calls, in order."""

    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400 complains of."""


WRITERS: dict[WireProtocol, Writer] = {chat: chat_requests, responses: responses_requests, messages: messages_requests}
