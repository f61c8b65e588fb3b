"""Hosted models, as `complete()` reaches them: the SDK's headers and a body that we write, over aiohttp."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from . import bodies
from .failures import from_transport
from .features import Features
from .hosted_request import HostedRequest
from .protocols import WireProtocol, chat, messages, responses
from .question import Question
from .request import Request, Response
from .routing import Route

_CONNECT_S = 20.0
_ENCODER = json.JSONEncoder(check_circular=False)
_PATHS: dict[WireProtocol, str] = {chat: chat.PATH, responses: responses.PATH, messages: f"/v1{messages.PATH}"}


class HostedModel:
    """The SDK's own request path is left out: it retries by itself, and costs more CPU than the request."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.identity = route.model, route.url, None
        self.is_anthropic = route.provider.name == "anthropic"
        self.features = Features(route)
        self.headers: dict[str, str] = {}
        self._session: aiohttp.ClientSession | None = None
        self._cache_written: dict[int, asyncio.Event | None] = {}
        base = URL(route.url)
        self._url = base.with_user(None)
        self._urls = {
            protocol: self._url.with_path(base.path.rstrip("/") + path, keep_query=True)
            for protocol, path in _PATHS.items()
        }
        self._login = aiohttp.BasicAuth.from_url(base)

    def request(self, name: str, question: Question) -> Request:
        """The request that asks this question, recorded under the model's `name`."""
        return HostedRequest(self, name, question)

    def open(self) -> aiohttp.ClientSession:
        """Get ready to connect, once. Importing an SDK can take seconds, so do this before timing any call."""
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
            given = {"authorization": f"Bearer {key}", "user-agent": "tastetest"}
            # The SDK adds what OPENAI_* variables hold, such as an organisation, and that is for OpenAI alone.
            if self.route.provider.name == "openai" and _has_openai_settings():
                import openai

                with openai.OpenAI(api_key=key, base_url=self.route.url) as client:
                    given |= client.default_headers
        headers = {"accept": "application/json", "content-type": "application/json"}
        headers |= {name.lower(): value for name, value in given.items() if isinstance(value, str)}
        if self._login:
            headers["authorization"] = self._login.encode()
        return headers

    async def post(
        self, protocol: WireProtocol, body: Mapping[str, Any], timeout: float, *, has_files: bool
    ) -> Response:
        """Make one attempt. Raises CallFailure if no whole response came."""
        session, headers = self.open(), self.headers
        content: bytes | AsyncIterator[memoryview]
        if has_files:
            pieces = bodies.encode(body)
            content, headers = bodies.chunks(pieces), headers | {"content-length": str(sum(map(len, pieces)))}
        else:
            content = _ENCODER.encode(body).encode()
        started = time.perf_counter()
        try:
            # A redirect could carry the key to another host.
            async with session.post(
                self._urls[protocol], data=content, headers=headers, timeout=_limits(timeout), allow_redirects=False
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


@cache
def _limits(timeout: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout / 2, _CONNECT_S))


def _has_openai_settings() -> bool:
    """Without any, the SDK has no header to add, and importing it would take a third of a small run."""
    names = {name for name, value in os.environ.items() if name.startswith("OPENAI_") and value}
    return bool(names - {"OPENAI_API_KEY", "OPENAI_BASE_URL"})


def _proxy_for(scheme: str) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
