"""The requests that `complete()` makes in the Chat protocol."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

from ..question import Question


def write_request(model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
    """The body for `complete()`, without the optional features that this server has refused."""
    body: dict[str, Any] = {"model": model, "messages": question.messages}
    system = question.system
    if question.schema and "json_schema" not in without:
        body["response_format"] = _strict_format(question.schema)
    elif question.schema:
        system = question.system_with_schema()
        if "json_object" not in without:
            body["response_format"] = {"type": "json_object"}
    if system:
        body["messages"] = [{"role": "system", "content": system}, *question.messages]
    if question.temperature is not None:
        body["temperature"] = question.temperature
    # With no cap a reasoning model has room, and the cap is not counted against the token limit.
    if question.max_tokens is not None:
        body["max_tokens" if "max_completion_tokens" in without else "max_completion_tokens"] = question.max_tokens
    return body


@lru_cache(maxsize=256)
def _strict_format(schema: Any) -> dict[str, Any]:
    import openai

    strict = openai.pydantic_function_tool(schema)["function"]["parameters"]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.__name__)[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": strict}}


def refused_feature(question: Question, body: dict[str, Any], said: str) -> str | None:
    """The optional feature of a `write_request` body that a 400 complains of."""
    if "response_format" in body and re.search("response.format|schema|json|structured|grammar", said):
        return str(body["response_format"]["type"])
    if "max_completion_tokens" in body and re.search(r"(?=.*max_completion_tokens).*(un\w+ed|extra)", said):
        return "max_completion_tokens"
    return None
