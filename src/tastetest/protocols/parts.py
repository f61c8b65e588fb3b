"""Helpers that protocols share, for JSON values, turns, errors and the two formats of streams.

The JSON comes from outside, so any value may have any type.
"""

import ast
import json
import math
import mimetypes
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from ..core.call import Attachment, Message, Reply, ToolCall

REFUSAL_CODES = (
    "content_filter",
    "invalid_prompt",
    "bio_policy",
    "cyber_policy",
    "content_policy_violation",
    "image_content_policy_violation",
    # Groq turns down what the model wrote, which is an outcome too, and must not be drawn again.
    "tool_use_failed",
    "json_validate_failed",
    "misalignment_policy_violation",
)
"""The codes of errors by which a provider declines to answer a prompt."""

_CODE_FIELDS = ("type", "code", "param", "status", "reason", "error_code", "error_type", "quotaId")
_FIELDS_WITH_MORE_CODES = ("details", "violations", "metadata", "innererror")

CUT_SHORT = "the stream ended before the reply was complete"

# Not str.splitlines, which also splits at characters that JSON allows inside a string, such as U+2028.
_LINE_END = re.compile(r"\r\n|\r|\n")

RAW_ARGUMENTS = "raw_arguments"
"""The one key of a tool call's arguments when the model did not write a JSON object."""

UNKNOWN_MEDIA = "application/octet-stream"
MALFORMED = (LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""

# Amazon's event stream.
EVENT_STREAM_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")  # the lengths of the frame and of its headers, and a checksum of the two
_CHECKSUM_SIZE = 4
_STRING = 7
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; the others state their size


# JSON values.


def as_text(value: Any) -> str:
    """Text as it is, nothing for None, and any other value as its JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def require_text(value: Any) -> str:
    """The value, or TypeError if it is not text."""
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return value


def as_object(value: Any) -> dict[str, Any]:
    """The value if it is an object, else an empty one."""
    return value if isinstance(value, dict) else {}


def decoded(value: Any) -> Any:
    """The list or object whose JSON a text holds, however often it was encoded. Any other value stays as it is."""
    inner = value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        while isinstance(inner, str) and inner.lstrip().startswith(("[", "{", '"')):
            is_as_python_prints_it = inner.startswith(("{'", "[{'"))
            inner = json.loads(json.dumps(ast.literal_eval(inner)) if is_as_python_prints_it else inner)
    return inner if isinstance(inner, list | dict) else value


def first_of(holder: Any, *names: str) -> Any:
    """The value under the first of `names` that has one."""
    holder = as_object(holder)
    for name in names:
        if holder.get(name) is not None:
            return holder[name]
    return None


def result_in(call: Any) -> str | None:
    """The result or the error that a log holds inside a tool call. None if it has neither."""
    if error := first_of(call, "error", "errorText"):
        return f"Error: {as_text(error)}"
    result = first_of(call, "result", "output", "tool_output", "observation", "response")
    return None if result is None else as_text(result)


def as_count(value: Any) -> int | None:
    """The value if it is a whole number that is not negative, else None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and value >= 0 else None


def stated_cost(usage: dict[str, Any]) -> float | None:
    """What the provider says that the call cost, in US dollars, as OpenRouter does."""
    cost = _as_dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # only the router's fee: the rest is billed to the user's own key
        upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost")
        cost += _as_dollars(upstream) or 0.0
    return cost


def _as_dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < math.inf else None


# Turns and their parts.


@dataclass(slots=True)
class Parts:
    """The parts of one turn, sorted by kind."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)

    def add(self, content: Any, read_part: Callable[["Parts", Any], None]) -> None:
        """Add text or a list of parts. A part for which `read_part` raises one of MALFORMED is kept as its JSON."""
        if content is None:
            return
        for part in content if isinstance(content, list) else [content]:
            try:
                read_part(self, part)
            except MALFORMED:
                self.texts.append(as_text(part))

    def message(self, role: str, tool_call_id: str = "") -> Message:
        """The turn that these parts make."""
        # A model's text is split in mid-sentence around citations, whereas a caller's parts are separate passages.
        separator = "" if role == "assistant" else "\n"
        text, reasoning = separator.join(self.texts), join_thoughts(self.thoughts)
        return Message(role, text, reasoning, self.tool_calls or (), self.files or (), tool_call_id)


def read_turn(role: str, content: Any, read_part: Callable[[Parts, Any], None], tool_call_id: str = "") -> Message:
    """A turn whose content is text, or a list of parts."""
    if isinstance(content, str):
        return Message(role, content, tool_call_id=tool_call_id)
    parts = Parts()
    parts.add(content, read_part)
    return parts.message(role, tool_call_id)


def join_thoughts(thoughts: list[str]) -> str:
    """Passages of reasoning as paragraphs. Reasoning that the provider hides comes as an empty passage."""
    return "\n\n".join(filter(None, thoughts))


def read_arguments(arguments: Any) -> dict[str, Any]:
    """A tool call's arguments, given as an object or as its JSON. Anything else is kept under RAW_ARGUMENTS."""
    if isinstance(arguments, dict):
        return arguments
    text = as_text(arguments)
    if not text.strip():
        return {}
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {RAW_ARGUMENTS: text}


def read_attachment(source: Any, fallback_type: str, filename: Any = None) -> Attachment:
    """A file given as a data URL, bare base64, an address or an id."""
    media_type, source = _split_data_url(require_text(source))
    if media_type is not None:
        return Attachment(media_type or fallback_type, source)
    name = as_text(filename)
    if not name and source.startswith(("http://", "https://")):
        name = source.partition("?")[0]
    extension = name.rpartition(".")[2].lower()
    return Attachment(mimetypes.types_map.get(f".{extension}", fallback_type), source)


@lru_cache(maxsize=128)
def _split_data_url(source: str) -> tuple[str | None, str]:
    """The media type and the base64, or None and the text itself. Calls that share a file get one copy of it."""
    if source.startswith("data:"):
        heading, _, data = source.partition(",")
        if heading.endswith(";base64"):
            return heading.removeprefix("data:").partition(";")[0], data
    return None, source


# Errors and refusals.


class ProviderError(ValueError):
    """A failure that a provider reports inside a response with status 200, as it must once a stream has begun."""

    def __init__(self, holder: Any) -> None:
        """`holder` is the JSON that states it."""
        stated = read_error(holder)
        super().__init__(stated.message[:2000] or "the reply is empty")
        self.codes = stated.codes


class NoAnswer(ValueError):
    """The model ended its turn normally, and the call is billed, but the reply holds nothing to use."""

    def __init__(self, problem: str, reply: Reply) -> None:
        super().__init__(problem)
        self.reply = reply


class EmptyTurn(NoAnswer):
    """The model ended its turn with no text. After a tool's result, that counts as an answer."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("the model's turn is empty", reply)


class StatedError(NamedTuple):
    """What a provider says of a failure, in words and in codes."""

    message: str
    codes: list[str]


def read_error(body: Any) -> StatedError:
    """Read the error in a body, which is parsed JSON or text. For a router, read the error that it passes on."""
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return StatedError(body, [])
    if isinstance(body, list) and body:
        body = body[0]
    while isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return StatedError(str(body or ""), [])

    codes, metadata = list(_codes(body)), body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        passed_on = read_error(metadata["raw"])
        source = metadata.get("provider_name") or "the provider behind the router"
        return StatedError(f"{passed_on.message} (from {source})", [*passed_on.codes, *codes])
    return StatedError(str(body.get("message") or json.dumps(body, ensure_ascii=False)), codes)


def _codes(holder: Any) -> Iterator[str]:
    """Every code in an error, or in a list of errors, including those of nested details."""
    parts = holder if isinstance(holder, list) else [holder]
    for part in parts:
        if not isinstance(part, dict):
            continue
        for name in _CODE_FIELDS:
            if part.get(name):
                yield str(part[name])
        for name in _FIELDS_WITH_MORE_CODES:
            yield from _codes(part.get(name))


def refusal_cause(error: StatedError) -> str | None:
    """The code and message of an error that is a refusal, or None for any other."""
    for code in error.codes:
        if code in REFUSAL_CODES:
            return f"{code}: {error.message[:500]}"
    return None


def split_cause(reason: str) -> tuple[str, str]:
    """A finish reason and its cause, which Gemini joins as in `content_filter: PROHIBITED_CONTENT`."""
    reason, _, cause = reason.partition(":")
    return reason, cause.strip()


def filter_reason(reply: Reply) -> str:
    """A refusal's finish reason as `split_cause` reads it."""
    return f"content_filter: {reply.cause}" if reply.cause else "content_filter"


# Server-sent events.


def event_data(text: str) -> Iterator[str]:
    """The data of each event. Comments and event names are skipped: the data repeats the name."""
    lines: list[str] = []
    # Some servers leave out the blank line after the last event.
    for line in (*_LINE_END.split(text.removeprefix("\ufeff")), ""):
        if line.startswith("data:"):
            lines.append(line.removeprefix("data:"))
        elif not line:
            if data := "\n".join(lines).strip():
                yield data
            lines.clear()


def parse_event(data: str) -> Any:
    """An event's JSON. ValueError if it is not whole."""
    try:
        return json.loads(data)
    except ValueError:
        raise ValueError(f"{CUT_SHORT}, at an event that is not JSON") from None


def write_event(data: str, name: str = "") -> bytes:
    """One event, whose data must be a single line."""
    heading = f"event: {name}\n" if name else ""
    return f"{heading}data: {data}\n\n".encode()


def write_typed_events(events: Iterable[dict[str, Any]]) -> bytes:
    """A stream in which each event is named after its `type`."""
    return b"".join(write_event(json.dumps(event), event["type"]) for event in events)


# Amazon's binary event stream, which Bedrock uses.


def is_event_stream(content: bytes) -> bool:
    """Whether a body starts with a frame's length, as no JSON does."""
    return content.startswith(b"\0")


def read_events(content: bytes) -> Iterator[tuple[str, Any]]:
    """Each event's type and JSON. ProviderError at an exception, and ValueError at a frame that is not whole."""
    start = 0
    while start < len(content):
        frame = content[start : start + int.from_bytes(content[start : start + 4])]
        if len(frame) < _PRELUDE.size + _CHECKSUM_SIZE or not _is_intact(frame):
            raise ValueError(CUT_SHORT)
        start += len(frame)
        headers_end = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
        headers = _read_headers(frame[_PRELUDE.size : headers_end])
        payload = parse_event(frame[headers_end:-_CHECKSUM_SIZE].decode(errors="replace") or "{}")
        if code := headers.get(":exception-type") or headers.get(":error-code"):
            message = as_object(payload).get("message") or headers.get(":error-message")
            raise ProviderError({"type": code, "message": message or code})
        yield headers.get(":event-type", ""), payload


def write_frame(kind: str, payload: Any) -> bytes:
    """Encode one event as a frame."""
    headers = b""
    for name, value in {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}.items():
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value)) + value.encode()
    rest = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", _PRELUDE.size + len(rest) + _CHECKSUM_SIZE, len(headers))
    return _with_checksum(_with_checksum(lengths) + rest)


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_SIZE)


def _is_intact(frame: bytes) -> bool:
    return _with_checksum(frame[:-_CHECKSUM_SIZE]) == frame


def _read_headers(data: bytes) -> dict[str, str]:
    """Decode a frame's headers. Each is the name's length, the name, a type byte and the value."""
    headers = {}
    while data:
        name, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        size, data = _VALUE_SIZES.get(int.from_bytes(data[:1])), data[1:]
        if size is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        headers[name.decode(errors="replace")], data = data[:size].decode(errors="replace"), data[size:]
    return headers
