"""Leading the user's own SDK calls through the gateway, for as long as a run lasts.

The official SDKs, and the frameworks over them, all end in an HTTP client's public `send`, so that is
what is wrapped. Threads do not inherit a context by themselves, so starting one is wrapped too.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from types import ModuleType
from typing import Any

import httpx
import httpx2

from ..core.errors import UsageError
from .gateway import inside_gateway
from .own_client import OwnRequest, model_request
from .scope import STARTED_IN_A_TRIAL, Aborted, Scope, current_scope, open_runs, refuse_stray_call

_Method = Callable[..., Any]
_changing = threading.Lock()
_wrappers = ExitStack()


@contextmanager
def intercepting(stop: Callable[[UsageError], None]) -> Iterator[None]:
    """Wrap for one run. `stop` ends it when a call belongs to no trial. Runs that overlap share the wrappers."""
    with _changing:
        if not open_runs:
            for library in (httpx2, httpx):
                _wrap(library.Client, "send", partial(_sync_send, library))
                _wrap(library.AsyncClient, "send", partial(_async_send, library))
            _wrap(ThreadPoolExecutor, "submit", _submit)
            _wrap(threading.Thread, "start", _start)
        open_runs.append(stop)
    try:
        yield
    finally:
        with _changing:
            open_runs.remove(stop)
            if not open_runs:
                _wrappers.close()


def _wrap(owner: type, name: str, make_wrapper: Callable[[_Method], _Method]) -> None:
    original = getattr(owner, name)
    wrapper = wraps(original)(make_wrapper(original))
    setattr(owner, name, wrapper)

    def unwrap() -> None:
        # If a library has wrapped ours since, its wrapper stays, and outside a run ours only passes things on.
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)

    _wrappers.callback(unwrap)


def _own_request(library: ModuleType, request: Any) -> OwnRequest | None:
    if inside_gateway.get() or not (open_runs or current_scope.get()) or not (found := model_request(request)):
        return None
    return OwnRequest(library, request, *found, current_scope.get() or refuse_stray_call())


def _sync_send(library: ModuleType, original: _Method) -> _Method:
    def send(client: Any, request: Any, **options: Any) -> Any:
        if own := _own_request(library, request):
            return own.wait_for_answer(lambda: original(client, request, **options | {"stream": True}))
        return original(client, request, **options)

    return send


def _async_send(library: ModuleType, original: _Method) -> _Method:
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if own := _own_request(library, request):
            return await own.answer(lambda: original(client, request, **options | {"stream": True}))
        return await original(client, request, **options)

    return send


def _within(scope: Scope | None, function: _Method, /, *arguments: Any, **keywords: Any) -> Any:
    if scope and scope.aborted:  # it waited in a pool, and by now the run may no longer be there to see its calls
        raise Aborted
    marker = current_scope.set(scope)
    try:
        return function(*arguments, **keywords)
    finally:
        current_scope.reset(marker)


def _submit(original: _Method) -> _Method:
    def submit(pool: ThreadPoolExecutor, function: _Method, /, *arguments: Any, **keywords: Any) -> Any:
        # The pool's threads outlive this job, so they are started outside any scope.
        job = partial(_within, current_scope.get(), function, *arguments, **keywords)
        return _within(None, original, pool, job)

    return submit


def _start(original: _Method) -> _Method:
    def start(thread: threading.Thread) -> None:
        if scope := current_scope.get():
            run = thread.run

            def run_in_scope() -> None:
                del thread.run
                with suppress(Aborted):
                    _within(scope, run)

            setattr(thread, STARTED_IN_A_TRIAL, True)
            thread.run = run_in_scope  # type: ignore[method-assign]
        original(thread)

    return start
