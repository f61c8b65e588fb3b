"""Intercepts the HTTP requests of the user's code while a run lasts. Each library has a file here.

Every SDK ends in a public method of one of a few HTTP libraries, so that is what is wrapped. Threads do not inherit
a context by themselves, so starting one is wrapped too.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...core.errors import UsageError
from ..scope import STARTED_IN_A_TRIAL, Aborted, Scope, current_scope, open_runs
from . import on_aiohttp, on_httpx

_Method = Callable[..., Any]
_lock = threading.Lock()
_wrappers = ExitStack()
_holders = 0


@contextmanager
def intercepting(stop: Callable[[UsageError], None]) -> Iterator[None]:
    """Intercept requests for one run. `stop` ends it if a call belongs to no trial."""
    with wrapped():
        open_runs.append(stop)
        try:
            yield
        finally:
            open_runs.remove(stop)


@contextmanager
def wrapped() -> Iterator[None]:
    """Keep the libraries wrapped. Runs share the wrappers, as do their threads, which may outlive them."""
    global _holders
    with _lock:
        if not _holders:
            for owner, name, make_wrapper in _hooks():
                _wrap(owner, name, make_wrapper)
            _wrap(ThreadPoolExecutor, "submit", _wrap_submit)
            _wrap(threading.Thread, "start", _wrap_start)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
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


def _hooks() -> Iterator[tuple[type, str, Callable[[_Method], _Method]]]:
    """The methods to wrap, in every library that is installed: a task may import one at any time."""
    for name in ("httpx2", "httpx"):
        if find_spec(name):
            yield from on_httpx.hooks(import_module(name))
    yield from on_aiohttp.hooks()
    if find_spec("urllib3"):
        from . import on_urllib3

        yield from on_urllib3.hooks()


def _call_in_scope(scope: Scope | None, function: _Method, /, *arguments: Any, **keywords: Any) -> Any:
    if scope and scope.aborted:  # it waited in a pool, and by now the run may no longer be there to see its calls
        raise Aborted
    marker = current_scope.set(scope)
    try:
        return function(*arguments, **keywords)
    finally:
        current_scope.reset(marker)


def _wrap_submit(original: _Method) -> _Method:
    def submit(pool: ThreadPoolExecutor, function: _Method, /, *arguments: Any, **keywords: Any) -> Any:
        # The pool's threads outlive this job, so they are started outside any scope.
        scope = current_scope.get()
        in_scope = partial(_call_in_scope, scope, function, *arguments, **keywords)
        job = _call_in_scope(None, original, pool, in_scope)
        if scope:
            scope.pool_jobs.append(job)
        return job

    return submit


def _wrap_start(original: _Method) -> _Method:
    def start(thread: threading.Thread) -> None:
        if scope := current_scope.get():
            run = thread.run

            def run_in_scope() -> None:
                del thread.run
                with suppress(Aborted):
                    _call_in_scope(scope, run)

            setattr(thread, STARTED_IN_A_TRIAL, True)
            thread.run = run_in_scope  # type: ignore[method-assign]
        original(thread)

    return start
