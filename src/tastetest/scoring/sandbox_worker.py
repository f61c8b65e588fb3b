"""The process behind `run_python`. It gives each piece of code a new WebAssembly sandbox, and enforces the limits.

It runs as a script and imports nothing of tastetest, so that it starts quickly.
"""

import json
import os
import signal
import threading
import time
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import NoReturn, TextIO

MAX_MEMORY_MB = 256
MAX_FILES_MB = 64
MAX_OUTPUT_BYTES = 1_000_000
_MAX_ERROR_CHARS = 2000
_MAX_GROWTH_MB = 512  # of this process, which also holds the names of files, and the engine does not count those
_TICK_S = 0.05
_IDLE_SHARE = 0.03  # of a processor; the engine's own timer takes about 0.01
_EXITED = "The code exited before its end."


class Attempt:
    """One piece of code, from its start to its reply. The engine cannot be interrupted, so a limit ends the process."""

    def __init__(self, replies: TextIO) -> None:
        self._replies = replies
        self._output = bytearray()
        self._token = os.urandom(16).hex()
        self._gap: str | None = None
        self._lock = threading.Lock()  # so that there is one reply, if the code ends just as its time does
        self._done = threading.Event()

    def run(self, code: str, timeout: float, stand_ins: bool = False) -> None:
        try:
            error = self._execute(code, timeout, stand_ins)
        except BaseException as fault:  # a panic in Rust is no Exception
            self._stop(fault=f"{type(fault).__name__}: {fault}"[:_MAX_ERROR_CHARS])
        with self._lock:
            self._done.set()
            self._reply(error=error.strip()[-_MAX_ERROR_CHARS:], reusable=True)

    def _execute(self, code: str, timeout: float, stand_ins: bool) -> str:
        """Run the code, and return why it failed, or "" if it reached its end."""
        import eryx

        limits = eryx.ResourceLimits(
            execution_timeout_ms=None, max_memory_bytes=MAX_MEMORY_MB * 2**20, max_vfs_bytes=MAX_FILES_MB * 2**20
        )
        time_zones = (str(files("tzdata") / "zoneinfo"), "/zoneinfo", True)  # read-only
        sandbox = eryx.Sandbox(
            resource_limits=limits, volumes=[time_zones], on_stdout=self._print, on_stderr=self._print
        )
        program = f"{_guest(stand_ins)}\nresult = run({code!a}, {self._token!r}, {_system_names()!r}, {stand_ins})"
        threading.Thread(target=self._watch, args=(timeout,), daemon=True).start()
        try:
            result = sandbox.execute(program).result
        except eryx.EryxError as error:  # the code's own doing, so it must not be spared a score
            text = str(error)
            if text.startswith("Traceback"):  # the code left too little memory to report on it, or broke a module
                return text
            if "libc.so!_Exit" in text:
                return _EXITED
            if "libc.so!abort" in text:
                return "The code aborted, or ran out of memory."
            return f"{text}\nThe code crashed its interpreter."
        if result == self._token:
            return ""
        return str(result or "").strip() or _EXITED

    def _print(self, chunk: bytes) -> None:
        if chunk.startswith(self._token.encode()):
            self._gap = chunk[len(self._token) :][:200].decode(errors="replace")
            return
        self._output += chunk[: MAX_OUTPUT_BYTES + 1]
        if len(self._output) > MAX_OUTPUT_BYTES:
            self._stop(error=f"The code printed more than {MAX_OUTPUT_BYTES:,} bytes.")

    def _watch(self, timeout: float) -> None:
        """Stop the code once it has computed and slept for `timeout`. Waiting for a processor is neither."""
        most_memory = _resident_mb() + _MAX_GROWTH_MB
        used, before = 0.0, time.process_time()
        while not self._done.wait(_TICK_S):
            now = time.process_time()
            computed, before = now - before, now
            used += max(computed, _TICK_S) if _is_asleep(computed) else computed
            if used > timeout:
                self._stop(error=f"The code timed out after {timeout:g} s. The sandbox is about four times slower.")
            if _resident_mb() > most_memory:
                self._stop(error="The code ran out of memory.")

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
        reply["gap"] = self._gap
        reply["output"] = self._output[:MAX_OUTPUT_BYTES].decode(errors="replace")
        print(json.dumps(reply), file=self._replies, flush=True)


@cache
def _guest(stand_ins: bool) -> str:
    """The text of the program that runs in the sandbox."""
    text = Path(__file__).with_name("sandbox_guest.py").read_text(encoding="utf-8")
    return text if stand_ins else text.partition("# Stand-ins.")[0]


@cache
def _system_names() -> str:
    """What the modules that depend on the system have here, so that a name missing there is not taken for a typo."""
    names = []
    for module in ("hashlib", "os", "select", "signal", "socket", "ssl", "time"):
        names += [f"{module}.{name}" for name in dir(import_module(module))]
    return f" {' '.join(names)} "


def _resident_mb() -> float:
    """The memory that this process holds, on Linux. Elsewhere 0."""
    try:
        pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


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
