"""The program that runs inside the sandbox, around a model's code. It is sent there as text, and never imported.

The sandbox is 32-bit, and has a small stack and no threads. The first attempt is abandoned as soon as the code meets
such a gap. The second has stand-ins for most of them, which are slower, and its outcome is final.
None of this is a barrier: the code can undo it all, and the engine and the worker enforce the limits.
"""

import asyncio
import builtins
import functools
import inspect
import io
import itertools
import linecache
import os
import selectors
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any

FILES = "/data"  # the engine's file system, which is in memory
HOME = f"{FILES}/home"
STDERR = sys.stderr

# What the sandbox lacks, by the name of the error that it causes and a part of the message.
WIDE, THREADS, PROCESSES, NETWORK = "sizes beyond 32 bits", "threads that run at once", "subprocesses", "a network"
GAPS = {
    "OverflowError": {"C ssize_t": WIDE, "C long": WIDE, "C unsigned long": WIDE, "index-sized": WIDE},
    "ValueError": {"sys.maxsize": WIDE},
    "error": {"<= 2147483647": WIDE, "not supported": NETWORK, "networking not": NETWORK},  # of struct and socket
    "URLError": {"networking not": NETWORK},
    "RuntimeError": {"start new thread": THREADS, "stack size": THREADS},
    "NotImplementedError": {"multiprocessing": PROCESSES},
    "OSError": {"support processes": PROCESSES, "I/O error": "room for more files"},
    "OperationalError": {"unable to open": "that path for SQLite, such as /tmp"},
    "PermissionError": {"not permitted": "links and file permissions"},
}


class Sys(ModuleType):
    """`sys`, whose `maxsize` is 64-bit for the code, which uses it as infinity. The standard library hands it to C."""

    @property
    def maxsize(self) -> int:
        frame = inspect.currentframe()
        if frame and frame.f_back and frame.f_back.f_globals.get("__name__") == "__main__":
            return 2**63 - 1
        return 2**31 - 1


class Stream(io.RawIOBase):
    """One of the engine's streams as a file, so that `sys.stdout` has all its usual parts."""

    def __init__(self, engines: Any) -> None:
        self.engines = engines

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.engines.write(bytes(data).decode(errors="replace"))
        return len(data)


class Sleeper(selectors.SelectSelector):
    """A selector for an event loop with timers and no sockets."""

    def select(self, timeout: float | None = None) -> list[Any]:
        time.sleep(1 if timeout is None else timeout)
        return []


def patch(target: object, **values: object) -> None:
    for name, value in values.items():
        setattr(target, name, value)


def prepare() -> None:
    """Make the sandbox like an ordinary Python, where that costs nothing."""
    for folder in ("home", "tmp", "dev"):
        os.mkdir(f"{FILES}/{folder}")  # noqa: PTH102, since pathlib is slow to import
    add_tmp()
    os.chdir(HOME)
    os.environ.update(HOME=HOME, TMPDIR=f"{FILES}/tmp", PYTHONTZPATH="/zoneinfo")
    sys.path.insert(0, HOME)
    sys.argv[:] = ["code.py"]
    sys.__class__ = Sys
    out, err = (io.TextIOWrapper(Stream(each), "utf-8", write_through=True) for each in (sys.stdout, sys.stderr))  # type: ignore[type-var]
    patch(sys, stdout=out, __stdout__=out, stderr=err, __stderr__=err)

    # The engine's own event loop has no timers, and the usual one wants a pair of sockets.
    no_socket = SimpleNamespace(fileno=lambda: 0, send=len, close=lambda: None, setblocking=bool)
    for module in (socket, vars(asyncio.selector_events)["socket"]):
        patch(module, socketpair=lambda: (no_socket, no_socket))
    patch(selectors, DefaultSelector=Sleeper)
    asyncio._set_running_loop(None)  # exported, for those who implement a loop


def add_tmp() -> None:
    """Serve /tmp and /dev/null from the sandbox's files."""

    def moved(path: Any) -> Any:
        if isinstance(path, str | os.PathLike) and f"{path}/".startswith(("/tmp/", "/dev/null/")):
            return f"{FILES}{path}"
        return path

    def moving(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(function)(lambda *arguments, **options: function(*map(moved, arguments), **options))

    names = "access chdir chmod listdir lstat mkdir open remove rename replace rmdir scandir stat unlink"
    patch(os, **{name: moving(getattr(os, name)) for name in names.split()})
    for module in (builtins, io):
        patch(module, open=moving(module.open))


def gap_behind(error: BaseException, system_names: str) -> str | None:
    """What the sandbox lacks, if that is the cause of the error. Code may raise millions, so this must be quick."""
    kind = type(error).__name__
    if kind in GAPS:
        message = str(error)
        for part, gap in GAPS[kind].items():
            if part in message:
                return gap
    elif isinstance(error, ModuleNotFoundError):
        return f"the module {error.name}"
    elif isinstance(error, ImportError):
        name = f"{error.name}.{getattr(error, 'name_from', '')}"
        if f" {name} " in system_names:
            return name
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = f"{error.obj.__name__}.{error.name}"
        if f" {name} " in system_names:
            return name
    return None


def run(source: str, token: str, system_names: str, stand_ins: bool) -> str | None:
    """Run the code. Return its traceback, None if it exited, or else `token`, which it cannot guess.

    Each gap that it meets is written to standard error, after `token`, even if the code catches the error.
    """
    main = ModuleType("__main__")
    main.__file__ = f"{HOME}/code.py"
    linecache.cache["code.py"] = len(source), None, source.splitlines(True), "code.py"

    def report(gap: str) -> None:
        STDERR.write(token + gap)
        if not stand_ins:
            os._exit(0)

    def on_raise(code: CodeType, _offset: int, error: BaseException) -> None:
        if code.co_filename in ("code.py", "<string>"):  # the standard library handles many such errors itself
            if gap := gap_behind(error, system_names):
                report(gap)

    prepare()
    patch(os, utime=lambda *_, **__: report("a way to set a file's times"))  # the engine would ignore it
    if stand_ins:
        run_threads_in_turn(report)
        widen_sizes()
        spare_the_stack()
    sys.monitoring.use_tool_id(4, "tastetest")
    sys.monitoring.register_callback(4, sys.monitoring.events.RAISE, on_raise)
    sys.monitoring.set_events(4, sys.monitoring.events.RAISE)
    engine_main, sys.modules["__main__"] = sys.modules["__main__"], main
    try:
        exec(compile(source, "code.py", "exec"), vars(main))
    except SystemExit:
        return None
    except BaseException as error:
        assert error.__traceback__
        return "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next, -20)) or "An error."
    finally:
        sys.modules["__main__"] = engine_main
    return token


# Stand-ins. The first attempt is not sent these, since compiling them takes longer than most code runs.


def widen_sizes() -> None:
    """Let ranges be longer than 32 bits, and take a greater limit as no limit."""
    import csv

    size, islice, field_size_limit = len, itertools.islice, csv.field_size_limit

    def wide_len(items: Any) -> int:
        if isinstance(items, range) and items:
            return (items[-1] - items.start) // items.step + 1
        return size(items)

    def narrow(numbers: tuple[Any, ...]) -> list[Any]:
        return [number and min(number, 2**31 - 1) for number in numbers]

    patch(builtins, len=wide_len)
    patch(itertools, islice=lambda items, *bounds: islice(items, *narrow(bounds)))
    patch(csv, field_size_limit=lambda *limit: field_size_limit(*narrow(limit)))
    use_python_version("bisect")


def use_python_version(name: str) -> None:
    """Load a module of the standard library again, without its part in C."""
    sys.modules[f"_{name}"] = None  # type: ignore[assignment]
    module = __import__(name)
    module.__loader__.exec_module(module)  # type: ignore[union-attr]


def spare_the_stack() -> None:
    """Keep recursion out of C, where a few hundred levels overflow the engine's stack."""

    def draining(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if arguments and isinstance(arguments[0], GeneratorType):
                arguments = ([item for item in arguments[0]], *arguments[1:])  # noqa: C416, since `list` is in C
            return function(*arguments, **options)

        return call

    def lazy_map(function: Callable[..., Any], *iterables: Any, strict: bool = False) -> Iterator[Any]:
        return (function(*items) for items in zip(*iterables, strict=strict))

    patch(builtins, map=lazy_map, sum=draining(sum), max=draining(max), min=draining(min), sorted=draining(sorted))
    use_python_version("functools")
    free_objects_in_turn()
    set_limit = sys.setrecursionlimit
    patch(sys, setrecursionlimit=lambda limit: set_limit(min(2 * limit, 2**31 - 1)))  # a stand-in takes a frame too
    sys.setrecursionlimit(1000)


def free_objects_in_turn() -> None:
    """Free the nodes of a linked list one after another, and not each inside the last."""
    waiting: list[object] = []
    is_freeing = False

    def postpone(node: object) -> None:
        nonlocal is_freeing
        if not is_freeing:
            is_freeing = True
            while waiting:
                waiting.pop()
            is_freeing = False
        waiting.append(node)

    def build(*arguments: Any, build_class: Any = builtins.__build_class__, **options: Any) -> Any:
        made = build_class(*arguments, **options)
        if made.__module__ == "__main__" and not hasattr(made, "__del__"):
            made.__del__ = postpone
        return made

    patch(builtins, __build_class__=build)


def run_threads_in_turn(report: Callable[[str], None]) -> None:
    """Run each thread to its end as it is started. One that has to wait cannot be run like that."""
    import concurrent.futures

    running = []

    def in_turn(function: Callable[[], object]) -> None:
        report(THREADS)  # which may be why the code fails, if it does
        running.append(function)
        try:
            function()
        finally:
            running.pop()

    def start(thread: threading.Thread) -> None:
        try:
            in_turn(thread.run)
        except SystemExit:
            pass
        except Exception:
            traceback.print_exc()

    def submit(_pool: object, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            in_turn(lambda: future.set_result(function(*arguments, **options)))
        except Exception as error:
            future.set_exception(error)
        return future

    def outside_threads(wait: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if running:  # to go on would hang, or hide a race that a test is looking for
                os._exit(0)
            return wait(*arguments, **options)

        return call

    patch(threading.Thread, start=start, join=lambda self, timeout=None: None)
    patch(threading, stack_size=lambda size=0: 0)
    patch(concurrent.futures.ThreadPoolExecutor, submit=submit)
    patch(threading.Condition, wait=outside_threads(threading.Condition.wait))  # behind queues, events and semaphores
    patch(time, sleep=outside_threads(time.sleep))
