"""Serving the page to this computer's own browser, and to nothing else."""

import asyncio
import errno
import secrets
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web
from pydantic import ValidationError

from ..core.errors import UsageError
from ..core.secrets import redact
from .api import Api, Question
from .library import Library
from .page import as_json, document

_HOST_NAMES = ("127.0.0.1", "localhost")
_LARGEST_REQUEST_BYTES = 50_000_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def serve(library: Library, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` gets the page's address, with its token, as soon as it can be opened."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        cause = "is in use" if getattr(error, "errno", None) == errno.EADDRINUSE else f"cannot be used ({error})"
        raise UsageError(f"Port {port} {cause}. Choose another --port, or leave it out.") from None
    token = secrets.token_urlsafe(24)
    announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
    web.run_app(_app(library, token), sock=listener, print=None, access_log=None, shutdown_timeout=1)


def _app(library: Library, token: str) -> web.Application:
    api = Api(library)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_ours(request, token):
            return web.Response(status=403, text="Open the address that `tastetest view` printed.", headers=_HEADERS)
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def page(request: web.Request) -> web.Response:
        return web.Response(text="".join(document({"served": True, "start": library.given})), content_type="text/html")

    async def ask(request: web.Request) -> web.Response:
        action = getattr(api, request.match_info["action"])
        try:
            question = Question.model_validate_json(await request.read())
            status, text = 200, await asyncio.to_thread(lambda: as_json(action(question)))
        except (UsageError, ValidationError, OSError) as error:
            status, text = 400, as_json({"error": redact(str(error))})
        return web.Response(status=status, body=text.encode(errors="replace"), content_type="application/json")

    app = web.Application(middlewares=[guard], client_max_size=_LARGEST_REQUEST_BYTES)
    app.router.add_get(f"/{token}/", page)
    app.router.add_post(f"/{token}/{{action:{'|'.join(Api.ACTIONS)}}}", ask)
    return app


def _is_ours(request: web.Request, token: str) -> bool:
    """The token keeps out other users, the Host a site that points its name here, and the Origin any other page.

    The Host may have any port, so that a forwarded one works.
    """
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    name, _, port = host.partition(":")
    given = request.path.removeprefix("/").partition("/")[0]
    return (
        secrets.compare_digest(given.encode(errors="replace"), token.encode())
        and name in _HOST_NAMES
        and (port.isdecimal() or not port)
        and origin in (None, f"http://{host}")
    )
