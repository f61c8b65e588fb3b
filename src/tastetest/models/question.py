"""What `complete()` is asked, before it is put into any protocol's words."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.hashing import digest
from .files import File
from .tools import Tool

if TYPE_CHECKING:
    from pydantic import BaseModel


@lru_cache(maxsize=256)
def schema_json(schema: "type[BaseModel]") -> str:
    return json.dumps(schema.model_json_schema())


@lru_cache(maxsize=256)
def _shared_hash(system: str | None, schema: "type[BaseModel] | None") -> str:
    return digest(system, schema and schema_json(schema))


class CallSetting(NamedTuple):
    """The type of a setting's values, and the keys of `extra` that would override it."""

    kind: type
    keys: tuple[str, ...]


CALL_SETTINGS = {
    "effort": CallSetting(str, ("reasoning_effort", "effort")),
    "temperature": CallSetting(float, ("temperature",)),
    "max_tokens": CallSetting(int, ("max_tokens", "max_completion_tokens", "max_output_tokens")),
}
"""The settings of a run that apply to `complete()` itself, where the task does not take them."""


class Step(NamedTuple):
    """A reply that called tools, and their results, as turns of the protocol whose PATH is `path`."""

    path: str
    turns: list[dict[str, Any]]


@dataclass(slots=True)
class Question:
    """The arguments of `complete()`, and the `steps` that its tool loop has taken so far."""

    messages: list[dict[str, Any]]
    system: str | None = None
    schema: "type[BaseModel] | None" = None
    temperature: float | None = None
    max_tokens: int | None = None
    effort: str | None = None
    tools: Sequence[Tool] = ()
    files: Sequence[File] = ()
    extra: Mapping[str, Any] | None = None
    steps: Sequence[Step] = ()
    required: Collection[str] = ()
    """The names of the run's settings among these. They must take effect, or else be refused."""

    def identity(self) -> tuple[object, ...]:
        """Part of a journal's keys. What format 1 could not ask is added only where it is asked, so its keys hold."""
        first = self.messages, _shared_hash(self.system, self.schema), self.temperature, self.max_tokens
        if self.effort is None and not (self.tools or self.files or self.extra):
            return first
        tools, files = [tool.spec.digest for tool in self.tools], [file.digest for file in self.files]
        return *first, self.effort, tools, files, self.extra or None, [step.turns for step in self.steps]

    def turns(self, text_type: str, write_file: Callable[[File], dict[str, Any]]) -> list[dict[str, Any]]:
        """The messages, with the files before the text of the last user turn, and then the steps."""
        turns = list(self.messages)
        if self.files:
            place = max(place for place, turn in enumerate(turns) if turn.get("role") == "user")
            content = turns[place].get("content") or []
            parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
            turns[place] = turns[place] | {"content": [*map(write_file, self.files), *parts]}
        for step in self.steps:
            turns += step.turns
        return turns

    def with_extra(self, body: dict[str, Any]) -> dict[str, Any]:
        """The body, changed to hold `extra`. An object that both have is merged, so that a schema beside it stays."""
        for key, value in (self.extra or {}).items():
            are_objects = isinstance(value, dict) and isinstance(body.get(key), dict)
            body[key] = body[key] | value if are_objects else value
        return body

    def system_with_schema(self) -> str | None:
        """The system prompt for a model that cannot be held to a schema."""
        if self.schema is None:
            return self.system
        ask = f"Reply with one JSON object, and nothing else, that fits this schema:\n{schema_json(self.schema)}"
        return f"{self.system}\n\n{ask}" if self.system else ask
