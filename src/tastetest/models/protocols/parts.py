"""Readers for what the protocols have in common. The JSON comes from outside, so any value may have any type."""

import json
import math
import mimetypes
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ...core.call import Attachment, Message, Reply, ToolCall
from .errors import read_error

RAW_ARGUMENTS = "raw_arguments"
"""The one key of a tool call's arguments when the model did not write a JSON object."""

UNKNOWN_MEDIA = "application/octet-stream"
MALFORMED = (LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""


class EmptyTurn(ValueError):
    """The model ended its turn without a word. That is an answer only after a tool's result."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("the model's turn is empty")
        self.reply = reply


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


def as_count(value: Any) -> int | None:
    """The value if it is a whole number that is not negative, else None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and value >= 0 else None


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
    return Attachment(mimetypes.types_map.get("." + name.rpartition(".")[2].lower(), fallback_type), source)


@lru_cache(maxsize=128)
def _split_data_url(source: str) -> tuple[str | None, str]:
    """The media type and the base64, or None and the text itself. Calls that share a file get one copy of it."""
    if source.startswith("data:"):
        heading, _, data = source.partition(",")
        if heading.endswith(";base64"):
            return heading.removeprefix("data:").partition(";")[0], data
    return None, source


def stated_cost(usage: dict[str, Any]) -> float | None:
    """What the provider says that the call cost, in US dollars, as OpenRouter does."""
    cost = _as_dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # only the router's fee: the rest is billed to the user's own key
        return cost + (_as_dollars(as_object(usage.get("cost_details")).get("upstream_inference_cost")) or 0.0)
    return cost


def _as_dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < math.inf else None


def split_cause(reason: str) -> tuple[str, str]:
    """A finish reason and its cause, which Gemini joins as in `content_filter: PROHIBITED_CONTENT`."""
    reason, _, cause = reason.partition(":")
    return reason, cause.strip()


def filter_reason(reply: Reply) -> str:
    """A refusal's finish reason as `split_cause` reads it."""
    return f"content_filter: {reply.cause}" if reply.cause else "content_filter"


def complaint(holder: Any) -> str:
    """The provider's own words for the failure that a reply or an event reports."""
    return read_error(holder).message[:2000]


def no_answer(reply: Any) -> ValueError:
    """The error for a reply that came with status 200 and yet holds no answer."""
    return ValueError(complaint(reply) or "the reply is empty")
