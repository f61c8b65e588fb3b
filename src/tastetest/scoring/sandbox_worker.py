"""The process behind `run_python`. It gives each piece of code a new WebAssembly sandbox, and enforces the limits.

It runs as a script and imports nothing of tastetest, so that it starts quickly.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path
from typing import NoReturn, TextIO

MAX_MEMORY_MB = 256
MAX_OUTPUT_BYTES = 1_000_000
_MAX_ERROR_CHARS = 2000
_TICK_S = 0.05
_IDLE_SHARE = 0.03  # of a processor; the engine's own timer takes about 0.01
_EXITED = "The code exited before its end."

# This runs inside the sandbox, after a line that sets `source`. The engine hands back `result`, which is the error,
# or else a random token: the code can change how `result` is written, so a fixed value could be faked.
_RUNNER = """
import linecache, sys, traceback, types

def use_python_lru_cache():
    # The C version overflows the engine's stack within a few hundred levels of recursion.
    import functools
    sys.modules["_functools"] = None
    functools.__loader__.exec_module(functools)
    sys.setrecursionlimit(2000)  # the Python version takes two frames a level

def allow_asyncio_run():
    # The engine's own loop has no timers, and the usual one needs sockets, which it can do without here.
    import asyncio, selectors, time

    class Sleeper(selectors.SelectSelector):
        def select(self, timeout=None):
            time.sleep(1 if timeout is None else timeout)
            return []

    class NoSocket:
        def fileno(self):
            return 0
        def send(self, *_):
            pass
        close = setblocking = send

    asyncio.selector_events.socket.socketpair = lambda: (NoSocket(), NoSocket())
    selectors.DefaultSelector = Sleeper
    asyncio._set_running_loop(None)  # exported, for those who implement a loop

def run(token):
    if "cache" in source:
        use_python_lru_cache()
    if "async" in source:
        allow_asyncio_run()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    linecache.cache["code.py"] = len(source), None, source.splitlines(True), "code.py"
    try:
        exec(compile(source, "code.py", "exec"), vars(main))
    except SystemExit:
        return None
    except BaseException as error:
        return "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next)) or "An error."
    return token

engine_main = sys.modules["__main__"]
result = run(TOKEN)
sys.modules["__main__"] = engine_main
"""


class Attempt:
    """One piece of code, from its start to its reply. The engine cannot be interrupted, so a limit ends the process."""

    def __init__(self, replies: TextIO) -> None:
        self._replies = replies
        self._output = bytearray()
        self._lock = threading.Lock()  # so that there is one reply, if the code ends just as its time does
        self._done = threading.Event()

    def run(self, code: str, timeout: float) -> None:
        try:
            error = self._execute(code, timeout)
        except BaseException as fault:  # a panic in Rust is no Exception
            self._stop(fault=f"{type(fault).__name__}: {fault}"[:_MAX_ERROR_CHARS])
        with self._lock:
            self._done.set()
            self._reply(error=error.strip()[-_MAX_ERROR_CHARS:], reusable=True)

    def _execute(self, code: str, timeout: float) -> str:
        """Run the code, and return why it failed, or "" if it reached its end."""
        import eryx

        limits = eryx.ResourceLimits(execution_timeout_ms=None, max_memory_bytes=MAX_MEMORY_MB * 2**20)
        sandbox = eryx.Sandbox(resource_limits=limits, on_stdout=self._print, on_stderr=self._print)
        threading.Thread(target=self._watch, args=(timeout,), daemon=True).start()
        token = os.urandom(16).hex()
        try:
            result = sandbox.execute(f"source = {code!a}\n{_RUNNER.replace('TOKEN', repr(token))}").result
        except eryx.ExecutionError as error:
            text = str(error)
            if text.startswith("Traceback"):  # the code left too little memory to report on it, or broke a module
                return text
            if "libc.so!_Exit" in text:
                return _EXITED
            if "libc.so!abort" in text:
                return "The code aborted, or ran out of memory."
            raise
        if result == token:
            return ""
        return str(result or "").strip() or _EXITED

    def _print(self, chunk: bytes) -> None:
        self._output += chunk[: MAX_OUTPUT_BYTES + 1]
        if len(self._output) > MAX_OUTPUT_BYTES:
            self._stop(error=f"The code printed more than {MAX_OUTPUT_BYTES:,} bytes.")

    def _watch(self, timeout: float) -> None:
        """Stop the code once it has computed and slept for `timeout`. Waiting for a processor is neither."""
        used, before = 0.0, time.process_time()
        while not self._done.wait(_TICK_S):
            now = time.process_time()
            computed, before = now - before, now
            used += max(computed, _TICK_S) if _is_asleep(computed) else computed
            if used > timeout:
                self._stop(error=f"The code timed out after {timeout:g} s.")

    def _stop(self, **reply: str) -> NoReturn:
        """Reply, and end the process. If the code has just finished, end only this thread."""
        with self._lock:
            if self._done.is_set():
                raise SystemExit
            try:
                self._reply(**reply, reusable=False)
            finally:
                os._exit(0)

    def _reply(self, **reply: object) -> None:
        reply["output"] = self._output[:MAX_OUTPUT_BYTES].decode(errors="replace")
        print(json.dumps(reply), file=self._replies, flush=True)


def _is_asleep(computed: float) -> bool:
    """Whether the main thread has no use for a processor. Linux says so; elsewhere it shows in the last tick's use."""
    try:
        status = Path(f"/proc/self/task/{os.getpid()}/stat").read_bytes()
    except OSError:
        return computed < _TICK_S * _IDLE_SHARE
    return status.rpartition(b")")[2].split()[0] == b"S"


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The engine lets code use this process's standard streams, so the requests and replies are moved off them.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    for line in requests:
        Attempt(replies).run(**json.loads(line))


if __name__ == "__main__":
    main()
