"""Readers for what the protocols have in common. The JSON comes from outside, so any value may have any type."""

import json
import mimetypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...core.call import Attachment, Message, ToolCall

RAW_ARGUMENTS = "raw_arguments"
"""The one key of a tool call's arguments when the model did not write a JSON object."""

UNKNOWN_MEDIA = "application/octet-stream"
MALFORMED = (LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""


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
    source = require_text(source)
    if source.startswith("data:"):
        heading, _, data = source.partition(",")
        if heading.endswith(";base64"):
            return Attachment(heading.removeprefix("data:").partition(";")[0] or fallback_type, data)
    name = as_text(filename)
    if not name and source.startswith(("http://", "https://")):
        name = source.partition("?")[0]
    return Attachment(mimetypes.types_map.get("." + name.rpartition(".")[2].lower(), fallback_type), source)


def complaint(holder: Any) -> str:
    """The provider's own words for the failure that a reply or an event reports."""
    error = as_object(holder).get("error") or holder
    return as_text(as_object(error).get("message") or error)[:2000]


def no_answer(reply: Any) -> ValueError:
    """The error for a reply that came with status 200 and yet holds no answer."""
    return ValueError(complaint(reply) or "the reply is empty")
