"""The interface of a protocol: one HTTP API for calling a model, such as OpenAI's Chat or Bedrock's Converse.

To add a protocol, write one file in this package. It subclasses `Protocol`, and lists an instance in `PROTOCOLS`, where
it is found without being registered anywhere else. Calls that an app makes in that protocol are then recorded, priced,
paced and replayed. This is a whole one, for `POST /ask` with `{"model": ..., "question": ...}`:

    import json
    import re
    from typing import Any

    from ..core.call import Message, Reply
    from .base import Protocol
    from .parts import ProviderError, as_count, as_object, as_text


    class Ask(Protocol):
        path = re.compile(r"/ask$")
        usage_format = "openai", "chat"

        def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
            return body if isinstance(body.get("model"), str) and "question" in body else None

        def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
            settings = {name: value for name, value in body.items() if name not in ("model", "question")}
            return [Message("user", as_text(body["question"]))], settings

        def read_reply(self, reply: Any) -> Reply:
            if "answer" not in as_object(reply):
                raise ProviderError(reply)
            answer = Reply(as_text(reply["answer"]))
            answer.input_tokens = as_count(reply.get("tokens_in"))
            answer.output_tokens = as_count(reply.get("tokens_out"))
            return answer

        def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
            tokens = {"tokens_in": reply.input_tokens or 0, "tokens_out": reply.output_tokens or 0}
            return json.dumps({"answer": reply.text, **tokens}).encode()


    PROTOCOLS = [Ask()]

The other methods have defaults. Override `join_stream` and `text_in` if replies can be streamed, `output_cap` if a
request can cap its reply, and `charges` if more than tokens is billed. `parts.py` has helpers for reading JSON and
streams, and `converse.py` is a real example. Only a protocol that `complete()` speaks needs `ClientProtocol`.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.call import Message, Reply, parse_json
from .parts import as_object, as_text, event_data
from .question import Question, ToolResult

# Fields by which a request makes the server read more than the request holds.
_REFERENCES = {
    *("file_id", "file_url", "fileUri", "file_uri", "s3Location", "cachedContent", "container"),
    *("mcp_servers", "web_search_options", "plugins", "data_sources"),
}
_PRICE_FIELDS = ("service_tier", "speed")
_OWN_TOOL_TYPES = ("function", "custom")
_OWN_TOOL_FIELDS = {"name", "function", "custom", "functionDeclarations", "function_declarations", "toolSpec"}


class Charge(NamedTuple):
    """One model's part of the bill for a reply, in the terms of genai-prices. `Charge({})` is an unknown amount."""

    units: Mapping[str, float]
    """What we have counted ourselves, such as `input_tokens` or `web_searches`."""
    model: str = ""
    """As the reply names it. Empty for the model that was asked."""
    source: Any = None
    """JSON from which genai-prices reads the other units, such as audio tokens. None if there are no others."""
    context: Mapping[str, str] = {}
    """What selects another price, such as `{"service_tier": "flex"}`."""


class Protocol(ABC):
    """Reads the requests and responses of one API.

    In these methods, `body` is a request's parsed JSON, and must not be changed. A `reply: Any` is a response's parsed
    JSON, or what the events of a stream add up to. A `Reply` is our own record of the answer.
    """

    path: re.Pattern[str]
    """Required. Matches the end of a request's path. What comes before the match is taken as the API's base URL."""
    usage_format: tuple[str, str]
    """Required. The ids in genai-prices of the API's maker and flavor. Use `"openai", "chat"` if it lists neither.

    The flavor says how to read details such as audio tokens. The maker's prices apply where neither the address nor
    the model's name shows who bills.
    """
    usage_field = "usage"
    """The field of a reply that holds its token counts."""
    kind = ""
    """Empty for a conversation. Otherwise what is asked for, such as `embeddings`."""
    stream_type = "text/event-stream"
    """The content type of a streamed response."""
    batch_api = ""
    """Whose batch API takes these requests, `openai` or `anthropic`. Empty if none does."""

    # Reading a request.

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        """Decide whether a POST whose path matched is a model call. Return its body if so, and else None.

        The returned body must have `model`, and `stream` if the reply is streamed. If only the path says these, copy
        them from `found`, the match of `path`. `at_provider` is true if the host is a known provider's, and so not the
        app's own server. The default accepts a body with `model` and a list of `messages`.
        """
        return body if isinstance(body.get("model"), str) and isinstance(body.get("messages"), list) else None

    @abstractmethod
    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """Split a request into its messages and its settings, which are the rest of the body without the model.

        It must not raise. Keep anything unknown or malformed as JSON in a message's text, or in the settings.
        """

    def output_cap(self, body: dict[str, Any]) -> int | None:
        """The request's limit on the output tokens of one choice, if any. `--max-cost` reserves for that many."""
        return None

    def choices(self, body: dict[str, Any]) -> int:
        """How many choices the request asks for."""
        return 1

    def polled_job(self, path: str) -> str | None:
        """The id of the background job that a GET of this path polls, or None."""
        return None

    def uses_stored_state(self, body: dict[str, Any]) -> bool:
        """Whether the request refers to an earlier reply that the provider keeps, and may forget."""
        return False

    def adds_input(self, body: dict[str, Any]) -> bool:
        """Whether the server reads more than the request holds, so that its size does not bound its cost."""
        return self.uses_stored_state(body) or _refers_to_more(body)

    # Reading a response.

    def parse(self, content: bytes) -> Any:
        """Parse a response's body, joining it if it is a stream.

        Raises ValueError if it is malformed, or is a stream that failed or was cut short.
        """
        text = content.decode(errors="replace")
        # Some servers answer a streamed request whole, or the reverse.
        if not text.lstrip().startswith(("{", "[")) and "data:" in text:
            return self.join_stream(text)
        return parse_json(text)

    def join_stream(self, text: str) -> Any:
        """Join server-sent events into the JSON that an unstreamed response would have had.

        Raise ProviderError for an event that reports a failure, and ValueError if the stream was cut short.
        """
        raise ValueError("the reply was streamed, which this protocol does not do")

    def events(self, content: bytes) -> Iterator[Any]:
        """The JSON of each whole event in a stream, or in the start of one."""
        for data in event_data(content.decode(errors="replace")):
            with suppress(ValueError):
                yield json.loads(data)

    def text_in(self, event: Any) -> str | None:
        """The text of the answer in one of `events`. It times the first token, and recovers an abandoned stream.

        Return "" for a piece of reasoning or of a tool call, and None for an event with no token.
        """
        return None

    @abstractmethod
    def read_reply(self, reply: Any) -> Reply:
        """Read the text, finish reason, tool calls and token counts. Set a cost only if the reply states one.

        Our finish reasons are `stop`, `length`, `tool_calls` and `refusal`. Raise ProviderError, or another ValueError,
        if the reply holds no answer.
        """

    def fallback_model(self, body: dict[str, Any], reply: Any) -> str:
        """The model that answered in place of the one that was asked. Empty if none did."""
        return ""

    def charges(self, body: dict[str, Any], reply: Any, answer: Reply) -> list[Charge]:
        """What is billed for a reply, from which `answer` was read. By default, its tokens. Empty if unknown."""
        units = token_units(answer)
        if not units:
            return []
        usage = as_object(reply.get(self.usage_field))
        source = reply if has_details(usage) else None
        return [Charge(units, as_text(reply.get("model")), source, price_context(reply, usage))]

    # Making up a response.

    @abstractmethod
    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes | None:
        """The body of a response to `body` that holds `reply`, or None if none can be made up.

        An estimate gives this to the app in place of a real call. It also stands in for an error that is really a
        refusal or a cut-off. Write a stream if the request asks for one.
        """


class ClientProtocol(Protocol):
    """A protocol in which `complete()` can also write requests."""

    endpoint: str
    """The path after the API's base URL."""

    @abstractmethod
    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        """A response to `body` that holds this reply. A count of tokens that is not known is written as 0."""

    @abstractmethod
    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body that asks `question`, leaving out the optional features named in `without`."""

    @abstractmethod
    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The turns that continue a tool loop: the model's reply, then a result for each of its calls, in order."""

    @abstractmethod
    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400's message, `said`, complains of. Else None."""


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
    for value in usage.values():
        if isinstance(value, list) or (isinstance(value, dict) and any(value.values())):
            return True
    return False


def price_context(*holders: Mapping[str, Any]) -> dict[str, str]:
    """The tier and the speed at which a reply says that it was served."""
    context = {}
    for holder in holders:
        for name in holder.keys() & _PRICE_FIELDS:
            if isinstance(holder[name], str):
                context[name] = holder[name]
    return context


def _refers_to_more(value: Any, field: str = "") -> bool:
    """Whether JSON names a file by id or address, something cached or stored, or a tool that the server runs."""
    if isinstance(value, list):
        return any(_refers_to_more(item, field) for item in value)
    if not isinstance(value, dict):
        return field in ("url", "image_url") and isinstance(value, str) and not value.startswith("data:")
    if field == "tools":
        is_own_tool = value.get("type", "function") in _OWN_TOOL_TYPES and _OWN_TOOL_FIELDS & value.keys()
        return not is_own_tool
    is_stored_prompt = field == "prompt" and "id" in value
    if value.keys() & _REFERENCES or value.get("type") == "item_reference" or is_stored_prompt:
        return True
    return any(_refers_to_more(item, name) for name, item in value.items())
