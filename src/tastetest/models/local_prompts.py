"""What a local model is shown, and the grammar that its reply is held to.

Many chat templates drop tools, calls and results without a word. So these are written into the text of the turns,
in one form for every model.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..core.call import Attachment, Message, Reply, ToolCall
from .question import Question, schema_json
from .tools import Tool

# Small models ramble, and a CPU pays for every token. A field's own bounds override these.
_MAX_STRING_CHARS, _MAX_NUMBER, _MAX_CALLS_AT_ONCE = 160, 10**12, 4
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TOOLS = """You have access to the following tools:
<tools>{tools}</tools>

To call tools, reply in this format, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Once you have the results, or if no tool is needed, answer the user."""


def write_turns(messages: Sequence[Message], tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """The messages as system, user and assistant turns, which every chat template takes."""
    turns: list[dict[str, Any]] = []
    for place, message in enumerate(messages):
        if message.role != "tool":
            turns.append({"role": message.role, "content": _content(message)})
            continue
        result = f"<tool_response>{message.text}</tool_response>"
        if place and messages[place - 1].role == "tool":  # some templates refuse two user turns in a row
            turns[-1]["content"] += f"\n{result}"
        else:
            turns.append({"role": "user", "content": result})
    if tools:
        specs = [tool.spec for tool in tools]
        listed = [{"name": spec.name, "description": spec.description, "parameters": spec.parameters} for spec in specs]
        system = [turns.pop(0)["content"]] if turns and turns[0]["role"] == "system" else []
        system.append(_TOOLS.format(tools=json.dumps(listed, ensure_ascii=False)))
        turns.insert(0, {"role": "system", "content": "\n\n".join(system)})
    return turns


def _content(message: Message) -> str | list[dict[str, Any]]:
    text = message.text
    if message.tool_calls:
        calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
        text += f"{_OPEN}{json.dumps(calls, ensure_ascii=False)}{_CLOSE}"
    return [*map(_image, message.files), {"type": "text", "text": text}] if message.files else text


def _image(file: Attachment) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": f"data:{file.media_type};base64,{file.data}"}}


def grammar(question: Question) -> dict[str, str]:
    """The settings of mistralrs that allow only well-formed calls of the tools, or else the answer."""
    schema = _bounded(schema_json(question.schema)) if question.schema else None
    if not question.tools:
        return {"grammar_type": "json_schema", "grammar": schema} if schema else {}
    rules = [
        f'start: "{_OPEN}[" call (", " call){{0,{_MAX_CALLS_AT_ONCE - 1}}} "]{_CLOSE}" | answer',
        f"answer: %json {schema}" if schema else "answer: /[^<](?s:.*)/",
        "call: " + " | ".join(f"call_{place}" for place in range(len(question.tools))),
    ]
    for place, tool in enumerate(question.tools):
        opening = json.dumps(f'{{"name": "{tool.spec.name}", "arguments": ')
        rules.append(f'call_{place}: {opening} arguments_{place} "}}"')
        rules.append(f"arguments_{place}: %json {_bounded(json.dumps(tool.spec.parameters), spaced=True)}")
    return {"grammar_type": "lark", "grammar": "\n".join(rules)}


def read_tool_calls(reply: Reply) -> None:
    """Move the calls that the grammar let through out of the reply's text. Calls that were cut off stay text."""
    if reply.text.startswith(_OPEN) and reply.text.endswith(f"]{_CLOSE}") and reply.finish_reason == "stop":
        calls = json.loads(reply.text.removeprefix(_OPEN).removesuffix(_CLOSE))
        reply.tool_calls = [ToolCall(call["name"], call["arguments"]) for call in calls]
        reply.text, reply.finish_reason = "", "tool_calls"


@cache
def _bounded(schema: str, *, spaced: bool = False) -> str:
    """The schema as a grammar that ends: no endless string, number or run of spaces."""

    def bound(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "string" and not node.keys() & {"enum", "const", "format", "pattern"}:
            node.setdefault("maxLength", max(_MAX_STRING_CHARS, node.get("minLength", 0)))
        elif node.get("type") in ("number", "integer") and "enum" not in node:
            step = {"multipleOf": 0.0001} if node["type"] == "number" else {}
            node = {"minimum": -_MAX_NUMBER, "maximum": _MAX_NUMBER, **step, **node}
        elif node.get("type") == "object" and "properties" in node:
            node.setdefault("additionalProperties", False)
        return node

    separators = {"item_separator": ", ", "key_separator": ": "} if spaced else {}
    layout = {"whitespace_flexible": False, **separators}
    return json.dumps(json.loads(schema, object_hook=bound) | {"x-guidance": layout})
