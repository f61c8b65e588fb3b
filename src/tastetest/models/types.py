"""What goes to a model and what comes back, in the same form for every provider."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..core.fingerprint import digest

if TYPE_CHECKING:
    from pydantic import BaseModel

MAX_REPLY_CHARS = 2_000_000


@lru_cache(maxsize=256)
def schema_json(schema: "type[BaseModel]") -> str:
    return json.dumps(schema.model_json_schema())


@lru_cache(maxsize=256)
def _shared_hash(system: str | None, schema: "type[BaseModel] | None") -> str:
    return digest(system, schema and schema_json(schema))


@dataclass(slots=True)
class Request:
    messages: list[dict[str, Any]]
    system: str | None = None
    schema: "type[BaseModel] | None" = None
    temperature: float | None = None
    max_tokens: int | None = None

    def identity(self) -> tuple[object, ...]:
        return self.messages, _shared_hash(self.system, self.schema), self.temperature, self.max_tokens

    def size(self) -> int:
        """In UTF-8 bytes, which follow tokens across languages better than characters do."""
        parts = [self.system or "", schema_json(self.schema) if self.schema else ""]
        parts += (str(message["content"]) for message in self.messages)
        return len("".join(parts).encode(errors="replace"))

    def system_with_schema(self) -> str | None:
        """The system prompt for a model that cannot be held to a schema."""
        if self.schema is None:
            return self.system
        ask = f"Reply with one JSON object, and nothing else, that fits this schema:\n{schema_json(self.schema)}"
        return f"{self.system}\n\n{ask}" if self.system else ask


@dataclass(slots=True)
class Completion:
    """A model's reply. `finish_reason` is `stop`, `length` (cut off), `refusal` or the provider's own word."""

    text: str
    finish_reason: str = "stop"
    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    latency_s: float | None = None
    cost_usd: float | None = None
    model: str = ""
    replayed: bool = False  # read back from the journal, not paid for again

    def __str__(self) -> str:
        return self.text


class CallFailure(Exception):
    """One attempt failed. With no `status`, no reply came."""

    def __init__(
        self, message: str, status: int | None = None, *, code: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}

    @classmethod
    def from_body(cls, status: int, body: Any, headers: Mapping[str, str] | None = None) -> "CallFailure":
        """From an error body, however the provider nests it."""
        if isinstance(body, list) and body:
            body = body[0]
        while isinstance(body, dict) and body.get("error"):
            body = body["error"]
        if not isinstance(body, dict):
            return cls(str(body or "no explanation"), status, headers=headers)
        code = " ".join(str(body[key]) for key in ("type", "code", "param") if body.get(key))
        return cls(str(body.get("message") or body), status, code=code, headers=headers)
