"""Catching the HTTP requests of the user's code while a run lasts. Each library has a file here."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from importlib.util import find_spec
from typing import Any

from ...core.errors import UsageError
from ..scope import STARTED_IN_A_TRIAL, Aborted, Scope, current_scope, open_runs
from . import on_aiohttp, on_httpx

# Catching the HTTP requests of the user's code, for as long as a run lasts.
#
# Every SDK ends in a public method of one of a few HTTP libraries, so that is what is wrapped. Threads do not inherit
# a context by themselves, so starting one is wrapped too.

_Method = Callable[..., Any]
_changing = threading.Lock()
_wrappers = ExitStack()


@contextmanager
def intercepting(stop: Callable[[UsageError], None]) -> Iterator[None]:
    """Wrap for one run. `stop` ends it when a call belongs to no trial. Runs that overlap share the wrappers."""
    with _changing:
        if not open_runs:
            for owner, name, make_wrapper in _hooks():
                _wrap(owner, name, make_wrapper)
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


def _hooks() -> Iterator[tuple[type, str, Callable[[_Method], _Method]]]:
    yield from on_httpx.hooks()
    yield from on_aiohttp.hooks()
    if find_spec("urllib3"):
        from . import on_urllib3

        yield from on_urllib3.hooks()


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
        scope = current_scope.get()
        job = _within(None, original, pool, partial(_within, scope, function, *arguments, **keywords))
        if scope:
            scope.pool_jobs.append(job)
        return job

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
