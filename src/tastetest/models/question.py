"""What `complete()` is asked, before it is put into any protocol's words."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..core.hashing import digest

if TYPE_CHECKING:
    from pydantic import BaseModel


@lru_cache(maxsize=256)
def schema_json(schema: "type[BaseModel]") -> str:
    return json.dumps(schema.model_json_schema())


@lru_cache(maxsize=256)
def _shared_hash(system: str | None, schema: "type[BaseModel] | None") -> str:
    return digest(system, schema and schema_json(schema))


@dataclass(slots=True)
class Question:
    messages: list[dict[str, Any]]
    system: str | None = None
    schema: "type[BaseModel] | None" = None
    temperature: float | None = None
    max_tokens: int | None = None

    def identity(self) -> tuple[object, ...]:
        """Part of a journal's keys, those of format 1 included."""
        return self.messages, _shared_hash(self.system, self.schema), self.temperature, self.max_tokens

    def system_with_schema(self) -> str | None:
        """The system prompt for a model that cannot be held to a schema."""
        if self.schema is None:
            return self.system
        ask = f"Reply with one JSON object, and nothing else, that fits this schema:\n{schema_json(self.schema)}"
        return f"{self.system}\n\n{ask}" if self.system else ask
