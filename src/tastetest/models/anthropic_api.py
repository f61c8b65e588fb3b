"""Anthropic's protocol."""

import json
import re
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import Any

import anthropic

from .hosted import BatchResult, HostedModel
from .routing import Route
from .types import CallFailure, Completion, Request

_ROOM_TO_THINK, _OLDER_MODELS_CAP = 16_000, 4096
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}
# A batch reports an error's type but not its status.
_STATUSES = {"invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "not_found_error": 404}
_strict_schema = lru_cache(maxsize=256)(anthropic.transform_schema)


class AnthropicModel(HostedModel):
    sdk = anthropic
    path = "/v1/messages"
    batch_limits = (100_000, 245_000_000)

    def __init__(self, route: Route, timeout: float) -> None:
        super().__init__(route, anthropic.AsyncAnthropic, timeout)

    def body(self, request: Request, *, cache_system: bool = False) -> dict[str, Any]:
        room = _OLDER_MODELS_CAP if "room" in self.given_up else _ROOM_TO_THINK
        body = {"model": self.route.model, "messages": request.messages, "max_tokens": request.max_tokens or room}
        system = request.system
        if request.schema and "schema" not in self.given_up:
            body["output_config"] = {"format": {"type": "json_schema", "schema": _strict_schema(request.schema)}}
        else:
            system = request.system_with_schema()
        if system:
            cached = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
            body["system"] = cached if cache_system else system
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body

    def read(self, reply: Any) -> Completion:
        text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        reason, usage = reply.get("stop_reason") or "stop", reply.get("usage") or {}
        read, written = (usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0)
        fresh = usage.get("input_tokens")
        return Completion(
            text,
            _FINISH_REASONS.get(reason, reason),
            None if fresh is None else fresh + read + written,
            usage.get("output_tokens"),
            read,
            written,
        )

    def refused_feature(self, request: Request, body: Mapping[str, Any], complaint: str) -> str | None:
        if "output_config" in body and re.search("output.config|output.format|schema|structured", complaint):
            return "schema"
        if request.max_tokens is None and body["max_tokens"] == _ROOM_TO_THINK and "max_tokens" in complaint:
            return "room"
        return None

    def batch_line(self, key: str, body: Mapping[str, Any]) -> bytes:
        return json.dumps({"custom_id": key, "params": body}).encode()

    async def submit_batch(self, lines: list[bytes], tag: str) -> str:
        content = b'{"requests":[' + b",".join(lines) + b"]}"
        batch = await self.client.post(f"{self.path}/batches", cast_to=object, content=content)
        return str(batch["id"])

    async def find_batch(self, tag: str, size: int, since: float) -> str | None:
        # These batches carry no tag. Taking the wrong one is harmless: it has no result under our ids.
        async for batch in self.client.messages.batches.list(limit=100):
            if batch.created_at.timestamp() < since - 60:
                break
            if sum(batch.request_counts.to_dict().values()) == size and batch.id not in self.known_batches:
                return str(batch.id)
        return None

    async def batch_ended(self, batch_id: str) -> bool:
        return bool((await self.client.messages.batches.retrieve(batch_id)).processing_status == "ended")

    async def batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]:
        async for entry in await self.client.messages.batches.results(batch_id):
            result = entry.result.to_dict(warnings=False)
            if result["type"] == "succeeded":
                yield entry.custom_id, self.result(result["message"])
            else:
                failure = CallFailure.from_body(500, result if "error" in result else f"batch {result['type']}")
                failure.status = _STATUSES.get(failure.code, 500)
                yield entry.custom_id, failure
