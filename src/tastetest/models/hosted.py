"""Hosted models, as `complete()` reaches them: the SDK's headers and a body that we write, over aiohttp."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from ..core.errors import log
from .failures import complaint, describe, error_as_answer, from_transport
from .protocols import chat, chat_requests, messages, messages_requests
from .question import Question
from .request import CallFailure, Request, Response
from .routing import Route

_CACHEABLE_CHARS = 4000  # about the 1,024 tokens below which Anthropic caches nothing
_CONNECT_S = 20.0


class HostedModel:
    """The SDK's own request path is left out: it retries by itself, and costs more CPU than the request."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.identity = route.model, route.url, None
        self.is_anthropic = route.provider.name == "anthropic"
        self.protocol = messages if self.is_anthropic else chat
        self.writer = messages_requests if self.is_anthropic else chat_requests
        self.refused: set[str] = set()  # the optional features that this server does not have
        if route.provider.name not in ("openai", "azure", "anthropic"):
            self.refused.add("max_completion_tokens")
        self.headers: dict[str, str] = {}
        self._session: aiohttp.ClientSession | None = None
        self._cache_written: dict[int, asyncio.Event | None] = {}
        base = URL(route.url)
        path = base.path.rstrip("/") + ("/v1/messages" if self.is_anthropic else chat.PATH)
        self._url = base.with_user(None).with_path(path, keep_query=True)
        self._login = aiohttp.BasicAuth.from_url(base)

    def request(self, name: str, question: Question) -> Request:
        return _HostedRequest(self, name, question)

    def open(self) -> aiohttp.ClientSession:
        """Import the SDK and get ready to connect, once. It can take seconds, so do it before timing any call."""
        if self._session is None:
            self.headers = self._headers()
            certificates = httpx2.create_ssl_context() if self._url.scheme == "https" else True
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=certificates),
                cookie_jar=aiohttp.DummyCookieJar(),
                # Found once: `trust_env` would look for it in a thread on every call.
                proxy=None if proxy_bypass(self._url.host or "") else _proxy_for(self._url.scheme),
            )
        return self._session

    def _headers(self) -> dict[str, str]:
        key = self.route.key()
        given: dict[str, object]
        if self.is_anthropic:
            import anthropic

            with anthropic.Anthropic(api_key=key, base_url=self.route.url) as claude:
                given = {**claude.auth_headers, **claude.default_headers}
        else:
            import openai

            with openai.OpenAI(api_key=key, base_url=self.route.url) as client:
                # The SDK adds what OPENAI_* variables hold, such as an organisation, and that is for OpenAI alone.
                own = client.default_headers if self.route.provider.name == "openai" else {}
                given = {"authorization": f"Bearer {key}", "user-agent": client.user_agent, **own}
        headers = {"accept": "application/json", "content-type": "application/json"}
        headers |= {name.lower(): value for name, value in given.items() if isinstance(value, str)}
        if self._login:
            headers["authorization"] = self._login.encode()
        return headers

    async def post(self, body: Mapping[str, Any], timeout: float) -> Response:
        session, content = self.open(), json.dumps(body).encode()
        limits = aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout / 2, _CONNECT_S))
        started = time.perf_counter()
        try:
            # A redirect could carry the key to another host.
            async with session.post(
                self._url, data=content, headers=self.headers, timeout=limits, allow_redirects=False
            ) as response:
                return Response(response.status, await response.read(), response.headers, time.perf_counter() - started)
        except (aiohttp.ClientError, OSError) as error:
            raise from_transport(error) from None

    @asynccontextmanager
    async def caching(self, system: str, *, batch: bool) -> AsyncIterator[bool]:
        """Whether to have a system prompt cached.

        Writing the cache costs extra, so it waits for a second use, and one call writes while the rest wait.
        """
        prefix = hash(system)
        shared = prefix in self._cache_written
        written = self._cache_written.setdefault(prefix, None)
        if written:
            await written.wait()
        elif shared and not batch:
            written = self._cache_written[prefix] = asyncio.Event()
        try:
            yield shared
        finally:
            if written:
                written.set()

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _proxy_for(scheme: str) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class _HostedRequest(Request):
    def __init__(self, hosted: HostedModel, name: str, question: Question) -> None:
        self._hosted, self._question, self._cached = hosted, question, False
        self.protocol, self.route, self.model = hosted.protocol, hosted.route, name
        self.identity = hosted.identity, question.identity()
        self._write()

    def _write(self) -> None:
        hosted = self._hosted
        self._without = frozenset(hosted.refused)
        self.body = hosted.writer.write_request(self.route.model, self._question, without=self._without)
        if self._cached:
            messages_requests.cache_system(self.body)

    async def send(self, timeout: float) -> Response:
        if self._without != self._hosted.refused:  # another call found out while this one waited
            self._write()
        return await self._hosted.post(self.body, timeout)

    def connection(self) -> tuple[str, Mapping[str, str]]:
        self._hosted.open()
        return self.route.url, self._hosted.headers

    def prepared(self, *, batch: bool) -> AbstractAsyncContextManager[None]:
        if self._hosted.is_anthropic and len(self._question.system or "") >= _CACHEABLE_CHARS:
            return self._with_cache(batch=batch)
        return nullcontext()

    @asynccontextmanager
    async def _with_cache(self, *, batch: bool) -> AsyncIterator[None]:
        async with self._hosted.caching(self._question.system or "", batch=batch) as self._cached:
            self._write()
            yield

    def revise(self, failure: CallFailure) -> bool:
        """Give up an optional feature that the server refused."""
        if failure.status not in (400, 422, 501):
            return False
        feature = self._hosted.writer.refused_feature(self._question, self.body, complaint(failure))
        if feature is None:
            return False
        if feature not in self._hosted.refused:
            self._hosted.refused.add(feature)
            log.info(f"{self.route.model}: going on without {feature} ({describe(failure)})")
        self._write()
        return True

    def as_answer(self, response: Response) -> Response:
        """An error that is really a refusal or a cut-off is scored like one."""
        return error_as_answer(self, response)
