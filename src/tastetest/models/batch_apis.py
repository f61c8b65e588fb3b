"""OpenAI's and Anthropic's batch APIs, through their SDKs, behind one interface."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import httpx2

from .call_store import Batch
from .failures import from_transport, is_queue_limit
from .protocols import messages
from .request import CallFailure, Request, Response

# Anthropic reports a failed request's type, but not its status.
_STATUSES = {"invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "not_found_error": 404}


@dataclass
class BatchResults:
    responses: dict[str, Response] = field(default_factory=dict)
    cancelled: bool = False
    rejection: str = ""
    over_queue_limit: bool = False
    """Whether it was rejected only because too many tokens would have been queued."""


class BatchApi(ABC):
    """It signs in with the headers of the request that it was made for, whoever's client that came from."""

    most_requests: int
    most_bytes: int

    def __init__(self, sdk: ModuleType, client_type: Any, url: str, headers: Mapping[str, str]) -> None:
        self._sdk = sdk
        own = {name: value for name, value in headers.items() if not name.startswith(("content-", "x-stainless-"))}

        async def sign_in(request: httpx2.Request) -> None:
            # Only these: the SDK would add the environment's keys, which may be for another server.
            kept = {name: value for name, value in request.headers.items() if name.startswith("content-")}
            same_server = request.url.netloc == self._client.base_url.netloc
            request.headers = httpx2.Headers({**(own if same_server else {}), **kept, "host": request.headers["host"]})
            request.headers.pop("accept-encoding", None)

        http_client = sdk.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks={"request": [sign_in]})
        self._client: Any = client_type(api_key="none", base_url=url, max_retries=0, http_client=http_client)

    @abstractmethod
    def line(self, key: str, request: Request) -> bytes:
        """One request as the API takes it."""

    @abstractmethod
    async def submit(self, lines: list[bytes], tag: str) -> str:
        """The new batch's id."""

    @abstractmethod
    async def find(self, batch: Batch) -> list[str]:
        """The ids that could be this batch's, whose submission was never answered."""

    @abstractmethod
    async def results(self, batch_id: str) -> BatchResults | None:
        """None until the batch has ended."""

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turn whatever the SDK raises into a CallFailure."""
        try:
            yield
        except self._sdk.APIStatusError as error:
            raise CallFailure.from_response(_response(error.status_code, error.body)) from None
        except (self._sdk.APIConnectionError, httpx2.HTTPError) as error:
            raise from_transport(error) from None

    async def close(self) -> None:
        await self._client.close()


def batch_api(request: Request) -> BatchApi:
    """The batch API of the server that `request` is for."""
    return _AnthropicBatches(request) if request.protocol is messages else _OpenAIBatches(request)


def _response(status: int, body: Any) -> Response:
    return Response(status, json.dumps(body).encode())


class _OpenAIBatches(BatchApi):
    most_requests, most_bytes = 50_000, 190_000_000

    def __init__(self, request: Request) -> None:
        import openai

        super().__init__(openai, openai.AsyncOpenAI, *request.connection())
        self._endpoint = f"/v1{request.protocol.PATH}"

    def line(self, key: str, request: Request) -> bytes:
        return json.dumps({"custom_id": key, "method": "POST", "url": self._endpoint, "body": request.body}).encode()

    async def submit(self, lines: list[bytes], tag: str) -> str:
        upload = await self._client.files.create(file=("requests.jsonl", b"\n".join(lines) + b"\n"), purpose="batch")
        batch = await self._client.batches.create(
            input_file_id=upload.id, endpoint=self._endpoint, completion_window="24h", metadata={"tastetest": tag}
        )
        return str(batch.id)

    async def find(self, batch: Batch) -> list[str]:
        async for listed in self._client.batches.list(limit=100):
            if (listed.metadata or {}).get("tastetest") == batch.tag:
                return [listed.id]
            if listed.created_at < batch.submitted_at - 3600:
                break
        return []

    async def results(self, batch_id: str) -> BatchResults | None:
        batch = await self._client.batches.retrieve(batch_id)
        if batch.status == "failed":
            errors = getattr(batch.errors, "data", None) or ()
            causes = "; ".join(dict.fromkeys(str(error.message) for error in errors))
            is_over = any(is_queue_limit(f"{error.code} {error.message}") for error in errors)
            return BatchResults(rejection=causes or "no cause was given", over_queue_limit=is_over)
        if batch.status not in ("completed", "expired", "cancelled"):
            return None
        results = BatchResults(cancelled=batch.status == "cancelled")
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in filter(bytes.strip, (await self._client.files.content(file_id)).content.splitlines()):
                entry = json.loads(line)
                response = entry.get("response") or {"status_code": 500, "body": entry.get("error")}
                results.responses[entry["custom_id"]] = _response(response["status_code"], response["body"])
        return results


class _AnthropicBatches(BatchApi):
    most_requests, most_bytes = 100_000, 245_000_000

    def __init__(self, request: Request) -> None:
        import anthropic

        super().__init__(anthropic, anthropic.AsyncAnthropic, *request.connection())

    def line(self, key: str, request: Request) -> bytes:
        return json.dumps({"custom_id": key, "params": request.body}).encode()

    async def submit(self, lines: list[bytes], tag: str) -> str:
        content = b'{"requests":[' + b",".join(lines) + b"]}"
        batch = await self._client.post("/v1/messages/batches", cast_to=object, content=content)
        return str(batch["id"])

    async def find(self, batch: Batch) -> list[str]:
        # These batches carry no tag, so any of the right size could be it. Its results will tell.
        found = []
        async for listed in self._client.messages.batches.list(limit=100):
            if listed.created_at.timestamp() < batch.submitted_at - 60:
                break
            if sum(listed.request_counts.to_dict().values()) == len(batch.keys):
                found.append(listed.id)
        return found

    async def results(self, batch_id: str) -> BatchResults | None:
        if (await self._client.messages.batches.retrieve(batch_id)).processing_status != "ended":
            return None
        results = BatchResults()
        async for entry in await self._client.messages.batches.results(batch_id):
            result = entry.result.to_dict(warnings=False)
            results.cancelled |= result["type"] == "canceled"
            if result["type"] == "succeeded":
                response = _response(200, result["message"])
            else:
                response = _response(500, result.get("error") or {"error": {"message": f"batch {result['type']}"}})
                response.status = _STATUSES.get(CallFailure.from_response(response).code, 500)
            results.responses[entry.custom_id] = response
        return results
