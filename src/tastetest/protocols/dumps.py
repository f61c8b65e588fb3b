"""Rewrites the objects that frameworks and SDKs dump into the forms in which they were sent."""

import re
from typing import Any

from .parts import as_object, first_of

_SNAKE_CASE = re.compile(r"(?<=[a-z])_([a-z])")
_BY_NUMBER = {0: "STOP", 1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}
_APPS_OWN_DATA = ("args", "response", "parsed", "input", "json")


def from_framework(turn: Any) -> Any:
    """A message of LangChain's, LlamaIndex's or ShareGPT's, with each thing in one place. Any other stays as it is."""
    match turn:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return _from_langchain(fields | {"type": kind.partition("Message")[0]})
        case {"type": str(kind), "data": {"content": _, "additional_kwargs": _} as fields}:
            return _from_langchain(fields | {"type": kind})
        case {"from": str(speaker), "value": str(text)}:
            return {"type": "ai" if speaker == "gpt" else speaker, "content": text}
        case {"additional_kwargs": _, "content": _}:
            return _from_langchain(turn)
        case {"additional_kwargs": dict(more), "blocks": [{"block_type": _}, *_] | [] as blocks, "role": role}:
            content = list(map(_from_block, blocks))
            has_calls = any(part["type"] == "tool_call" for part in content)
            return more | {"role": role, "content": content} | ({"tool_calls": None} if has_calls else {})
    return turn


def _from_langchain(turn: dict[str, Any]) -> dict[str, Any]:
    content = turn.get("content") or first_of(turn.get("additional_kwargs"), "refusal") or ""
    if isinstance(content, list) and turn.get("tool_calls"):
        content = [block for block in content if first_of(block, "type") not in ("function_call", "tool_call")]
    return turn | {"content": content}


def _from_block(block: Any) -> dict[str, Any]:
    """One of LlamaIndex's blocks, as a part of a message."""
    return as_object(block) | {
        "type": first_of(block, "block_type"),
        "id": first_of(block, "tool_call_id"),
        "args": first_of(block, "tool_kwargs"),
    }


def as_sent(value: Any) -> Any:
    """Gemini's or Converse's JSON in camelCase, and without the unset fields that a dump or a Parquet file adds."""
    if isinstance(value, list):
        return list(map(as_sent, value))
    if not isinstance(value, dict):
        return value
    fields = {}
    for name, own in value.items():
        if own is not None:
            sent_as = _SNAKE_CASE.sub(lambda found: found[1].upper(), name)
            fields[sent_as] = own if name in _APPS_OWN_DATA else as_sent(own)
    if isinstance(fields.get("finishReason"), int):  # Vertex's older SDK writes the enum's number
        fields["finishReason"] = _BY_NUMBER.get(fields["finishReason"], "OTHER")
    return fields
