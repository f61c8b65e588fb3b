"""The requests that `complete()` makes in the Responses protocol. None relies on what the provider has stored."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ..files import PDF, File
from ..question import Question
from ..tools import Tool, ToolResult
from .parts import as_object
from .responses import TOOL_CALLS
from .schemas import blames_schema, openai_format


def write_request(model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
    """The body for `complete()`, without the optional features that this server has refused."""
    items = [item for turn in question.messages for item in _from_chat(turn)]
    turns = replace(question, messages=items).turns("input_text", _write_file)
    body: dict[str, Any] = {"model": model, "input": turns, "store": False}
    if question.schema and "json_schema" not in without:
        body["text"] = {"format": {"type": "json_schema", **openai_format(question.schema)}}
    elif question.schema:
        if "json_object" not in without:
            body["text"] = {"format": {"type": "json_object"}}
        # JSON mode looks for the word JSON in the input, and not in the instructions.
        turns.insert(0, {"role": "system", "content": question.system_with_schema()})
    if question.system and not (question.schema and "json_schema" in without):
        body["instructions"] = question.system
    if question.temperature is not None:
        body["temperature"] = question.temperature
    if question.max_tokens is not None:
        body["max_output_tokens"] = question.max_tokens
    if question.effort is not None:
        body["reasoning"] = {"effort": question.effort}
    if question.tools:
        body["tools"] = list(map(_write_tool, question.tools))
        if "encrypted_content" not in without:
            body["include"] = ["reasoning.encrypted_content"]
    return question.with_extra(body)


def _from_chat(turn: dict[str, Any]) -> list[dict[str, Any]]:
    """A turn of the user's own, who wrote it for Chat and cannot know which protocol will be used."""
    role, content = turn.get("role"), turn.get("content")
    if role is None:
        return [turn]
    if isinstance(content, list):
        content = [_part_from_chat(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": turn.get("tool_call_id"), "output": content}]
    calls = [
        {"type": "function_call", "call_id": call.get("id"), **as_object(call.get("function"))}
        for call in turn.get("tool_calls") or ()
    ]
    return calls if calls and not content else [{"role": role, "content": content}, *calls]


def _part_from_chat(part: Any, role: str) -> Any:
    kind = as_object(part).get("type")
    if kind == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part.get("text")}
    if kind == "image_url":
        image = as_object(part.get(kind))
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    if kind == "file":
        return {"type": "input_file", **as_object(part.get(kind))}
    return part


def _write_file(file: File) -> dict[str, Any]:
    if file.media_type == PDF:
        return {"type": "input_file", "filename": "document.pdf", "file_data": file.url}
    return {"type": "input_image", "image_url": file.url, "detail": "auto"}


def _write_tool(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    # Strict is the default here, and it would make the model fill in every optional parameter.
    described = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", **described, "strict": False}


def write_step(reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
    """The model's items, its encrypted reasoning included, unchanged, and then an item for each result."""
    ids = (result.id for result in results)
    items = [item | {"call_id": next(ids)} if item["type"] in TOOL_CALLS else item for item in reply["output"]]
    return items + [{"type": "function_call_output", "call_id": result.id, "output": result.text} for result in results]


def refused_feature(question: Question, body: dict[str, Any], said: str) -> str | None:
    """The optional feature of a `write_request` body that a 400 complains of."""
    output_format = as_object(body.get("text")).get("format")
    if question.schema and output_format and blames_schema(said):
        return str(output_format["type"])
    if "include" in body and "encrypted content is not supported" in said:
        return "encrypted_content"
    return None
