"""The requests that `complete()` makes in the Messages protocol."""

import re
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any

from ..files import PDF, File
from ..question import Question
from ..tools import Tool, ToolResult
from .schemas import blames_schema

_ROOM_TO_THINK, _OLDER_MODELS_CAP = 16_000, 4096
_TEMPERATURE_REFUSED = re.compile(
    r"temperature.{0,40}(?:deprecated|not supported|unsupported|not permitted|no longer|may only be)"
    r"|(?:not support|unsupported|unknown|unexpected).{0,30}temperature"
)


def write_request(model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
    """The body for `complete()`, without the optional features that this server has refused."""
    room = _OLDER_MODELS_CAP if "room" in without else _ROOM_TO_THINK
    turns = question.turns("text", _write_file)
    body: dict[str, Any] = {"model": model, "messages": turns, "max_tokens": question.max_tokens or room}
    system = question.system
    if question.schema and "json_schema" not in without:
        body["output_config"] = {"format": {"type": "json_schema", "schema": _strict_schema(question.schema)}}
    else:
        system = question.system_with_schema()
    if system:
        body["system"] = system
    if question.temperature is not None and "temperature" not in without:
        body["temperature"] = question.temperature
    if question.effort is not None:
        body.setdefault("output_config", {})["effort"] = question.effort
    if question.tools:
        body["tools"] = list(map(_write_tool, question.tools))
    return question.with_extra(body)


@lru_cache(maxsize=256)
def _strict_schema(schema: Any) -> dict[str, Any]:
    import anthropic

    return anthropic.transform_schema(schema)


def _write_file(file: File) -> dict[str, Any]:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _write_tool(tool: Tool) -> dict[str, Any]:
    return {"name": tool.spec.name, "description": tool.spec.description, "input_schema": tool.spec.parameters}


def write_step(reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
    """The model's blocks, its thinking included, unchanged, and then one turn with all the results."""
    ids = (result.id for result in results)
    blocks = [
        block | {"id": next(ids)} if block["type"] == "tool_use" else block
        for block in reply["content"]
        if block["type"] != "text" or block["text"].strip()  # a reply may hold blank text, but a request may not
    ]
    answers = [
        {"type": "tool_result", "tool_use_id": result.id, "content": result.text, "is_error": result.is_error}
        for result in results
    ]
    return [{"role": "assistant", "content": blocks}, {"role": "user", "content": answers}]


def cache_system(body: dict[str, Any]) -> None:
    """Mark the system prompt of a `write_request` body for the provider's cache."""
    if isinstance(body["system"], str):
        body["system"] = [{"type": "text", "text": body["system"], "cache_control": {"type": "ephemeral"}}]


def refused_feature(question: Question, body: dict[str, Any], said: str) -> str | None:
    """The optional feature of a `write_request` body that a 400 complains of."""
    if question.temperature is not None and "temperature" in body and _TEMPERATURE_REFUSED.search(said):
        return "temperature"
    if question.schema and "format" in body.get("output_config", ()) and blames_schema(said):
        return "json_schema"
    if question.max_tokens is None and body["max_tokens"] == _ROOM_TO_THINK and "max_tokens" in said:
        return "room"
    return None
