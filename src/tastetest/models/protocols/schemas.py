"""What the protocols have in common when they hold a model to a schema."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

_SCHEMA_REFUSED = re.compile(
    r"response.format|output.format|text\.format|output_config(?!.effort)|json.(?:schema|object|mode)"
    r"|structured.output|grammar|response.(?:schema|mime.type)|(?:invalid|unsupported) schema|schema is too"
)
_ABOUT_A_TOOL = re.compile(r"schema for function|\btools[.\[]\d|input_schema|function_declarations")
_SAYS_WHAT_IT_HOLDS = {"type", "$ref", "enum", "const", "anyOf", "oneOf", "allOf"}
_NEEDS_REWRITING = {"oneOf", "allOf", "prefixItems", "definitions", "default"}


def blames_schema(said: str) -> bool:
    """Whether a 400 complains of the reply's schema, and does not just mention JSON or a tool's schema."""
    return bool(_SCHEMA_REFUSED.search(said)) and not _ABOUT_A_TOOL.search(said)


@lru_cache(maxsize=256)
def is_open_ended(schema: Any) -> bool:
    """Whether a pydantic model has a `dict` or `Any` field at any depth, which strict output cannot express."""
    return any(map(_is_open, _nodes(schema.model_json_schema())))


def _is_open(node: Any) -> bool:
    if not isinstance(node, dict):
        return node is True
    if not node.keys() & _SAYS_WHAT_IT_HOLDS:
        return True
    return node.get("type") == "object" and bool("properties" not in node or node.get("additionalProperties"))


def _nodes(node: Any) -> Iterator[Any]:
    """A JSON schema and every schema inside it."""
    yield node
    if isinstance(node, dict):
        inner = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
        if "items" in node:
            inner.append(node["items"])
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            inner += node.get(key, ())
        for each in inner:
            yield from _nodes(each)


@lru_cache(maxsize=256)
def openai_format(schema: Any) -> dict[str, Any]:
    """A pydantic model as OpenAI's strict output takes it, in Chat and in Responses."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.__name__)[:64]
    return {"name": name, "strict": True, "schema": _strict(schema)}


def _strict(schema: Any) -> Any:
    """Most schemas only need their objects closed, which saves the slow import of the SDK."""
    whole = schema.model_json_schema()
    nodes = list(_nodes(whole))
    if not all(map(_is_plain, nodes)):
        import openai

        return openai.pydantic_function_tool(schema)["function"]["parameters"]
    for node in nodes:
        if node.get("type") == "object":
            node.setdefault("additionalProperties", False)
        if "properties" in node:
            node["required"] = list(node["properties"])
    return whole


def _is_plain(node: Any) -> bool:
    if not isinstance(node, dict) or _is_open(node):
        return False
    return len(node) == 1 if "$ref" in node else not node.keys() & _NEEDS_REWRITING
