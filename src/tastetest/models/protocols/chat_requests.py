"""The requests that `complete()` makes in the Chat protocol."""

import re
from collections.abc import Container, Sequence
from typing import Any

from ..files import PDF, File
from ..question import Question
from ..tools import Tool, ToolResult
from .parts import as_text
from .schemas import blames_schema, openai_format

# What servers need back of their own turn. Some refuse the rest, such as `annotations`, in a request.
_SENT_BACK = ("reasoning", "reasoning_content", "reasoning_details", "extra_content", "thought_signature")


def write_request(model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
    """The body for `complete()`, without the optional features that this server has refused."""
    body: dict[str, Any] = {"model": model, "messages": question.turns("text", _write_file)}
    system = question.system
    if question.schema and "json_schema" not in without:
        body["response_format"] = {"type": "json_schema", "json_schema": openai_format(question.schema)}
    elif question.schema:
        system = question.system_with_schema()
        if "json_object" not in without:
            body["response_format"] = {"type": "json_object"}
    if system:
        body["messages"].insert(0, {"role": "system", "content": system})
    if question.temperature is not None:
        body["temperature"] = question.temperature
    # With no cap a reasoning model has room, and the cap is not counted against the token limit.
    if question.max_tokens is not None:
        body["max_tokens" if "max_completion_tokens" in without else "max_completion_tokens"] = question.max_tokens
    if question.effort is not None:
        body["reasoning_effort"] = question.effort
    if question.tools:
        body["tools"] = list(map(_write_tool, question.tools))
    return question.with_extra(body)


def _write_file(file: File) -> dict[str, Any]:
    if file.media_type == PDF:
        # Not the file's own name, which could give the answer away, and is no part of the request's identity.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": file.url}}
    return {"type": "image_url", "image_url": {"url": file.url}}


def _write_tool(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}


def write_step(reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
    """The model's turn, with its reasoning and signatures unchanged, and then a turn for each result."""
    message = reply["choices"][0]["message"]
    calls = message.get("tool_calls") or [{"function": message["function_call"]}]
    turn = {"role": "assistant", "content": message.get("content")}
    turn |= {key: message[key] for key in _SENT_BACK if message.get(key) is not None}
    turn["tool_calls"] = [_write_call(call, result.id) for call, result in zip(calls, results, strict=True)]
    return [turn, *({"role": "tool", "tool_call_id": result.id, "content": result.text} for result in results)]


def _write_call(call: dict[str, Any], call_id: str) -> dict[str, Any]:
    written = {"type": "function"} | {key: value for key, value in call.items() if key != "index" and value is not None}
    if function := call.get("function"):
        written["function"] = function | {"arguments": as_text(function.get("arguments")) or "{}"}
    return written | {"id": call_id}


def refused_feature(question: Question, body: dict[str, Any], said: str) -> str | None:
    """The optional feature of a `write_request` body that a 400 complains of."""
    if question.schema and "response_format" in body and blames_schema(said):
        return str(body["response_format"]["type"])
    if "max_completion_tokens" in body and re.search(r"(?=.*max_completion_tokens).*(un\w+ed|extra)", said):
        return "max_completion_tokens"
    return None
