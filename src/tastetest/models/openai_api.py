"""OpenAI's protocol, which Gemini, Azure, OpenRouter, Ollama, vLLM and llama.cpp speak too."""

import json
import re
import sys
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import Any

import openai
from pydantic import BaseModel

from ..core.errors import UsageError, redact
from .hosted import BatchResult, HostedModel
from .routing import Route
from .types import CallFailure, Completion, Request


@lru_cache(maxsize=256)
def _strict_format(schema: type[BaseModel]) -> dict[str, Any]:
    strict = openai.pydantic_function_tool(schema)["function"]["parameters"]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.__name__)[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": strict}}


class OpenAIModel(HostedModel):
    sdk = openai
    path = "/chat/completions"
    batch_limits = (50_000, 190_000_000)

    def __init__(self, route: Route, timeout: float) -> None:
        super().__init__(route, openai.AsyncOpenAI, timeout)
        self._options["security"] = {"bearer_auth": True}  # the API key, never an admin key
        if route.provider.name != "openai":
            # The SDK reads these from OPENAI_* variables, and they are for OpenAI alone.
            self.client.organization = self.client.project = self.client.admin_api_key = None
            self.client._custom_headers = {}
        if route.provider.name not in ("openai", "azure"):
            self.given_up.add("max_completion_tokens")

    def body(self, request: Request, *, cache_system: bool = False) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.route.model, "messages": request.messages}
        system = request.system
        if request.schema and "json_schema" not in self.given_up:
            body["response_format"] = _strict_format(request.schema)
        elif request.schema:
            system = request.system_with_schema()
            if "json_object" not in self.given_up:
                body["response_format"] = {"type": "json_object"}
        if system:
            body["messages"] = [{"role": "system", "content": system}, *request.messages]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        # With no cap a reasoning model has room, and the cap is not counted against the token limit.
        if request.max_tokens is not None:
            older = "max_completion_tokens" in self.given_up
            body["max_tokens" if older else "max_completion_tokens"] = request.max_tokens
        return body

    def read(self, reply: Any) -> Completion:
        choice = reply["choices"][0]
        message, usage = choice["message"], reply.get("usage") or {}
        text = message.get("content") or message.get("refusal") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        reason = sys.intern(choice.get("finish_reason") or "stop")
        if reason == "error":
            raise ValueError(reason)
        return Completion(
            text,
            "refusal" if message.get("refusal") or reason == "content_filter" else reason,
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        )

    def refused_feature(self, request: Request, body: Mapping[str, Any], complaint: str) -> str | None:
        if "response_format" in body and re.search("response.format|schema|json|structured|grammar", complaint):
            return str(body["response_format"]["type"])
        if "max_completion_tokens" in body and re.search("(?=.*max_completion_tokens).*(un\\w+ed|extra)", complaint):
            return "max_completion_tokens"
        return None

    def batch_line(self, key: str, body: Mapping[str, Any]) -> bytes:
        return json.dumps({"custom_id": key, "method": "POST", "url": f"/v1{self.path}", "body": body}).encode()

    async def submit_batch(self, lines: list[bytes], tag: str) -> str:
        upload = await self.client.files.create(file=("requests.jsonl", b"\n".join(lines) + b"\n"), purpose="batch")
        batch = await self.client.batches.create(
            input_file_id=upload.id, endpoint=f"/v1{self.path}", completion_window="24h", metadata={"tastetest": tag}
        )
        return str(batch.id)

    async def find_batch(self, tag: str, size: int, since: float) -> str | None:
        async for batch in self.client.batches.list(limit=100):
            if (batch.metadata or {}).get("tastetest") == tag:
                return str(batch.id)
            if batch.created_at < since - 3600:
                break
        return None

    async def batch_ended(self, batch_id: str) -> bool:
        batch = await self.client.batches.retrieve(batch_id)
        return batch.status in ("completed", "expired", "cancelled", "failed")

    async def batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]:
        batch = await self.client.batches.retrieve(batch_id)
        if batch.status == "failed":
            causes = "; ".join(dict.fromkeys(str(e.message) for e in getattr(batch.errors, "data", None) or ()))
            raise UsageError(
                redact(f"OpenAI rejected batch {batch_id}: {causes}. Fix that, lower --limit, or leave out --batch.")
            )
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in (await self.client.files.content(file_id)).content.splitlines():
                if line.strip():
                    entry = json.loads(line)
                    response = entry.get("response") or {"status_code": 500, "body": entry.get("error")}
                    status, reply = response["status_code"], response["body"]
                    yield (
                        entry["custom_id"],
                        self.result(reply) if status == 200 else CallFailure.from_body(status, reply),
                    )
