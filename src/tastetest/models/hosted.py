"""What the OpenAI and Anthropic protocols share: one attempt through the official SDK."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import aiohttp
import httpx2

from .routing import Route
from .types import CallFailure, Completion, Request

UNREACHABLE, TIMED_OUT = "unreachable", "timed_out"
BatchResult = Completion | CallFailure


class HostedModel(ABC):
    """A model behind an SDK. The SDK's own retries are off: the gateway is the one layer that retries."""

    sdk: ModuleType
    path: str
    batch_limits: tuple[int, int]  # requests, bytes

    def __init__(self, route: Route, client_type: Any, timeout: float) -> None:
        _allow_many_sockets()
        self.route = route
        self.given_up: set[str] = set()  # features that this server has refused
        self.known_batches: set[str] = set()
        self.client = client_type(
            api_key=route.key(),
            base_url=route.url,
            max_retries=0,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 20)),
            # A redirect could carry the key to another host.
            http_client=self.sdk.DefaultAioHttpClient(follow_redirects=False),
        )
        base = self.client.base_url  # joined once, not by the SDK on every call
        self._url = str(base.copy_with(path=base.path.rstrip("/") + self.path))
        # Spelt out because the SDK deep-copies the default of each option that is left out.
        self._options: dict[str, Any] = {"params": {}, "headers": {}, "max_retries": 0, "timeout": self.client.timeout}
        _reuse_headers(self.client, self._url)

    @abstractmethod
    def body(self, request: Request, *, cache_system: bool = False) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, reply: Any) -> Completion: ...

    @abstractmethod
    def refused_feature(self, request: Request, body: Mapping[str, Any], complaint: str) -> str | None:
        """The optional feature of `body` that a 400 complains of, for `given_up`."""

    @abstractmethod
    def batch_line(self, key: str, body: Mapping[str, Any]) -> bytes: ...

    @abstractmethod
    async def submit_batch(self, lines: list[bytes], tag: str) -> str: ...

    @abstractmethod
    async def find_batch(self, tag: str, size: int, since: float) -> str | None:
        """The id of a batch whose submission went through although its reply never came."""

    @abstractmethod
    async def batch_ended(self, batch_id: str) -> bool: ...

    @abstractmethod
    def batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]: ...

    async def send(self, body: Mapping[str, Any]) -> tuple[Completion, Mapping[str, str]]:
        # `post` skips the typed layer of `create`, which costs more CPU than the request itself.
        content = json.dumps(body).encode()
        with self.failures():
            response = await self.client.post(
                self._url, cast_to=httpx2.Response, content=content, options=self._options
            )
        try:
            reply = json.loads(response.content)
        except ValueError:
            reply = response.text
        result = self.result(reply)
        if isinstance(result, CallFailure):
            raise result
        return result, response.headers

    def result(self, reply: Any) -> BatchResult:
        try:
            answer = self.read(reply)
        except (LookupError, TypeError, AttributeError, ValueError):
            # Gateways such as OpenRouter report an upstream failure inside a 200.
            failure = CallFailure.from_body(502, reply)
            return CallFailure(f"the reply holds no answer: {failure}", 502, code=failure.code)
        if len(key := self.client.api_key) >= 16:  # a shorter one is a placeholder, and may be an ordinary word
            answer.text = answer.text.replace(key, f"<{self.route.provider.key_variable}>")
        return answer

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turn whatever the SDK raises into a CallFailure."""
        try:
            yield
        except self.sdk.APIStatusError as error:
            raise CallFailure.from_body(error.status_code, error.body, error.response.headers) from None
        except (self.sdk.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError | TimeoutError):
                cause = cause.__cause__
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                raise CallFailure(str(cause), code=UNREACHABLE) from None
            if isinstance(cause, TimeoutError):
                raise CallFailure("the call timed out", code=TIMED_OUT) from None
            raise CallFailure(f"the connection was lost ({cause})") from None

    async def close(self) -> None:
        await self.client.close()


def _reuse_headers(client: Any, url: str) -> None:
    """Once the SDK has built the same headers twice for `url`, reuse them: that is a fifth of its CPU time.

    An SDK that varies its headers, or no longer has this method, simply goes on building each request.
    """
    build: Any = getattr(client, "_build_request", None)
    last: httpx2.Request | None = None
    settled = False

    def build_or_reuse(options: Any, **more: Any) -> Any:
        nonlocal last, settled
        if options.url != url:
            return build(options, **more)
        if last and settled:
            return httpx2.Request(
                "POST", last.url, headers=last.headers, content=options.content, extensions=last.extensions
            )
        request = build(options, **more)
        pattern = httpx2.Request("POST", request.url, headers=request.headers, extensions=request.extensions)
        del pattern.headers["content-length"]
        last, settled = pattern, last is not None and last.headers == pattern.headers
        return request

    client._build_request = build_or_reuse


def _allow_many_sockets() -> None:
    """macOS allows 256 open files by default, fewer than we have calls in flight."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8192:
            resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(hard, 8192), hard))
