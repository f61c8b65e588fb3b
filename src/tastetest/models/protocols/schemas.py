"""What the protocols have in common when they hold a model to a schema."""

import re
from functools import lru_cache
from typing import Any

_SCHEMA_REFUSED = re.compile(
    r"response.format|output.format|text\.format|output_config(?!.effort)|json.(?:schema|object|mode)"
    r"|structured.output|grammar|response.(?:schema|mime.type)|(?:invalid|unsupported) schema|schema is too"
)
_ABOUT_A_TOOL = re.compile(r"schema for function|\btools[.\[]\d|input_schema|function_declarations")
_SAYS_WHAT_IT_HOLDS = {"type", "$ref", "enum", "const", "anyOf", "oneOf", "allOf"}


def blames_schema(said: str) -> bool:
    """Whether a 400 complains of the reply's schema, and does not just mention JSON or a tool's schema."""
    return bool(_SCHEMA_REFUSED.search(said)) and not _ABOUT_A_TOOL.search(said)


@lru_cache(maxsize=256)
def is_open_ended(schema: Any) -> bool:
    """Whether a pydantic model has a `dict` or `Any` field at any depth, which strict output cannot express."""
    return _is_open(schema.model_json_schema())


def _is_open(node: Any) -> bool:
    if not isinstance(node, dict):
        return node is True
    if not node.keys() & _SAYS_WHAT_IT_HOLDS:
        return True
    if node.get("type") == "object" and ("properties" not in node or node.get("additionalProperties")):
        return True
    inner = [node.get("items"), *node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        inner += node.get(key, ())
    return any(map(_is_open, inner))


@lru_cache(maxsize=256)
def openai_format(schema: Any) -> dict[str, Any]:
    """A pydantic model as OpenAI's strict output takes it, in Chat and in Responses."""
    import openai

    strict = openai.pydantic_function_tool(schema)["function"]["parameters"]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.__name__)[:64]
    return {"name": name, "strict": True, "schema": strict}
