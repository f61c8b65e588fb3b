"""The requests that `complete()` makes in the Messages protocol."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

from ..question import Question

_ROOM_TO_THINK, _OLDER_MODELS_CAP = 16_000, 4096


def write_request(model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
    """The body for `complete()`, without the optional features that this server has refused."""
    room = _OLDER_MODELS_CAP if "room" in without else _ROOM_TO_THINK
    body = {"model": model, "messages": question.messages, "max_tokens": question.max_tokens or room}
    system = question.system
    if question.schema and "schema" not in without:
        body["output_config"] = {"format": {"type": "json_schema", "schema": _strict_schema(question.schema)}}
    else:
        system = question.system_with_schema()
    if system:
        body["system"] = system
    if question.temperature is not None:
        body["temperature"] = question.temperature
    return body


@lru_cache(maxsize=256)
def _strict_schema(schema: Any) -> dict[str, Any]:
    import anthropic

    return anthropic.transform_schema(schema)


def cache_system(body: dict[str, Any]) -> None:
    """Mark the system prompt of a `write_request` body for the provider's cache."""
    body["system"] = [{"type": "text", "text": body["system"], "cache_control": {"type": "ephemeral"}}]


def refused_feature(question: Question, body: dict[str, Any], said: str) -> str | None:
    """The optional feature of a `write_request` body that a 400 complains of."""
    if "output_config" in body and re.search("output.config|output.format|schema|structured", said):
        return "schema"
    if question.max_tokens is None and body["max_tokens"] == _ROOM_TO_THINK and "max_tokens" in said:
        return "room"
    return None
