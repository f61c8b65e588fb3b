"""What a protocol has to say about its requests and replies."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.call import Message, Reply
from .parts import as_object, as_text, event_data
from .question import Question, ToolResult

_REFERENCES = {
    *("file_id", "file_url", "fileUri", "file_uri", "s3Location", "cachedContent", "container"),
    *("mcp_servers", "web_search_options", "plugins", "data_sources"),
}
_OWN_TOOL_TYPES = ("function", "custom")
_OWN_TOOL_FIELDS = {"name", "function", "custom", "functionDeclarations", "function_declarations", "toolSpec"}


class Charge(NamedTuple):
    """One model's part of the bill for a reply, in the terms of genai-prices."""

    units: Mapping[str, float]
    """What we have counted ourselves, such as `input_tokens` or `web_searches`."""
    model: str = ""
    """As the reply names it. Empty for the model that was asked."""
    source: Any = None
    """JSON from which genai-prices reads the other units, such as audio tokens. None if there are no others."""
    context: Mapping[str, str] = {}
    """What selects another price, such as `{"service_tier": "flex"}`."""


class Protocol(ABC):
    """One way to call a model over HTTP. To add one, write a file here that lists an instance in `PROTOCOLS`.

    A `body` is a request's parsed JSON, and is never changed. A `reply` is a response's parsed JSON, or what the
    events of a stream add up to.
    """

    path: re.Pattern[str]
    """Matches the end of a request's path, from where the API's base URL stops. A group `model` names the model."""
    kind = ""
    """Empty for a conversation. Otherwise what is asked for, such as `embeddings`."""
    usage_format: tuple[str, str]
    """The provider's id and the API flavor by which genai-prices reads the usage."""
    usage_field = "usage"
    stream_type = "text/event-stream"
    batch_api = ""
    """Whose batch API takes these requests, `openai` or `anthropic`. Empty if none does."""

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        """The body of a POST whose path matched, or None if it is no call to a model.

        The result has the `model`, and `stream` if the reply is streamed, even where only the path says so.
        `at_provider` is true where the host is a known provider's. Any other may be the app's own.
        """
        return body if isinstance(body.get("model"), str) and isinstance(body.get("messages"), list) else None

    @abstractmethod
    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """The turns, and the rest of the body less the model.

        It never raises: what is unknown or malformed is kept as JSON in a turn's text, or stays in the rest.
        """

    def output_cap(self, body: dict[str, Any]) -> int | None:
        """The stated cap on the output tokens of one choice."""
        return None

    def choices(self, body: dict[str, Any]) -> int:
        """How many choices the request asks for."""
        return 1

    def parse(self, content: bytes) -> Any:
        """The reply in a response's body. ValueError if it is malformed, or a stream that failed or was cut short."""
        text = content.decode(errors="replace")
        # Some servers answer a streamed request whole, or the reverse.
        if not text.lstrip().startswith(("{", "[")) and "data:" in text:
            return self.join_stream(text)
        return json.loads(text)

    def join_stream(self, text: str) -> Any:
        """The reply that server-sent events add up to. Raises ProviderError for an event that reports a failure."""
        raise ValueError("the reply was streamed, which this protocol does not do")

    def events(self, content: bytes) -> Iterator[Any]:
        """The JSON of each whole event in a stream, or in the start of one."""
        for data in event_data(content.decode(errors="replace")):
            with suppress(ValueError):
                yield json.loads(data)

    def text_in(self, event: Any) -> str | None:
        """The piece of the answer in an event: "" for a piece of reasoning or of a tool call, None for no token."""
        return None

    @abstractmethod
    def read_reply(self, reply: Any) -> Reply:
        """The answer, with a cost only if the reply states one. ValueError if it holds none."""

    def fallback_model(self, body: dict[str, Any], reply: Any) -> str:
        """The model that answered in place of the one that was asked. Empty if none did."""
        return ""

    def charges(self, body: dict[str, Any], reply: Any, answer: Reply) -> list[Charge]:
        """What is billed for a reply, from which `answer` was read. Empty if the reply does not say."""
        units = token_units(answer)
        if not units:
            return []
        usage = as_object(reply.get(self.usage_field))
        source = reply if has_details(usage) else None
        return [Charge(units, as_text(reply.get("model")), source, price_context(reply, usage))]

    @abstractmethod
    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes | None:
        """A response to `body` that holds this reply, streamed if it asks for that. None if none can be made up."""

    def polled_job(self, path: str) -> str | None:
        """The id of the background job that a GET of this path asks after."""
        return None

    def uses_stored_state(self, body: dict[str, Any]) -> bool:
        """Whether the request refers to an earlier reply that the provider keeps, and may forget."""
        return False

    def adds_input(self, body: dict[str, Any]) -> bool:
        """Whether the server reads more than the request holds, so that its size does not bound its cost."""
        return self.uses_stored_state(body) or _refers_to_more(body)


class ClientProtocol(Protocol):
    """A protocol that `complete()` speaks too."""

    endpoint: str
    """The path after the API's base URL."""

    @abstractmethod
    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        """A response to `body` that holds this reply. A count of tokens that is not known is written as 0."""

    @abstractmethod
    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body, without the optional features that this server does not have."""

    @abstractmethod
    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The turns that carry a tool loop on: a reply's JSON, then a result for each of its calls, in order."""

    @abstractmethod
    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400 complains of."""


def _refers_to_more(value: Any, field: str = "") -> bool:
    """Whether JSON names a file by id or address, something cached or stored, or a tool that the server runs."""
    if isinstance(value, list):
        return any(_refers_to_more(item, field) for item in value)
    if not isinstance(value, dict):
        return field in ("url", "image_url") and isinstance(value, str) and not value.startswith("data:")
    if field == "tools":
        return value.get("type", "function") not in _OWN_TOOL_TYPES or not _OWN_TOOL_FIELDS & value.keys()
    if value.keys() & _REFERENCES or value.get("type") == "item_reference" or (field == "prompt" and "id" in value):
        return True
    return any(_refers_to_more(item, name) for name, item in value.items())


def token_units(answer: Reply) -> dict[str, float]:
    """An answer's tokens, under the names that genai-prices uses. Empty unless both sides are known."""
    if answer.input_tokens is None or answer.output_tokens is None:
        return {}
    units: dict[str, float] = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
    if answer.cache_read_tokens:
        units["cache_read_tokens"] = answer.cache_read_tokens
    if answer.cache_write_tokens:
        units["cache_write_tokens"] = answer.cache_write_tokens
    return units


def has_details(usage: Mapping[str, Any]) -> bool:
    """Whether a reply's usage breaks its totals down. If not, asking genai-prices to read it would only cost time."""
    lists_parts = any(isinstance(value, list) for value in usage.values())
    return lists_parts or any(any(value.values()) for value in usage.values() if isinstance(value, dict))


def price_context(*holders: Mapping[str, Any]) -> dict[str, str]:
    """The tier and the speed at which a reply says that it was served."""
    context = {}
    for holder in holders:
        for name in ("service_tier", "speed"):
            if isinstance(holder.get(name), str):
                context[name] = holder[name]
    return context
