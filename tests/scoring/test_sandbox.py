"""run_python: what passes, each limit, and what the sandbox lacks."""

import asyncio
import json
import os
import platform
import socket
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from support.helpers import ask, questions, rows_of

from tastetest import Eval, UsageError, run_python
from tastetest.core.extras import has_extra, require_extra
from tastetest.scoring import sandbox_worker
from tastetest.scoring.sandbox_worker import MAX_FILES_MB, MAX_MEMORY_MB, MAX_OUTPUT_BYTES

needs_sandbox = pytest.mark.skipif(not has_extra("sandbox"), reason="needs the sandbox extra")
DEEP = "import sys\nsys.setrecursionlimit(10**4)\n"


def run(code, **options):
    return asyncio.run(run_python(code, **options))


async def runs(prediction):
    result = await run_python(prediction)
    return result.ok, result.error


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("print('é', '\\'\"')", "é '\"\n"),
        ("import sys\nprint(1)\nprint(2, file=sys.stderr)", "1\n2\n"),
        ("from __future__ import annotations\nresult = object()\nprint(__name__)", "__main__\n"),
        ("import functools\n@functools.cache\ndef f(n): return n and f(n - 1) + 1\nprint(f(900))", "900\n"),
        ("import asyncio\nprint(asyncio.run(asyncio.wait_for(asyncio.sleep(0.01, 7), 9)))", "7\n"),
        ("import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))) is A)", "True\n"),
        ("import os\nos.write(1, b'not a reply\\n')\nprint(os.read(0, 9))", "b''\n"),
    ],
)
def test_right_code_passes(code, output):
    result = run(code)
    assert (result.ok, result.output, result.error) == (True, output, "")


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("assert 1 + 1 == 3", "assert 1 + 1 == 3"),
        ("def f(): f()\nf()", "RecursionError"),
        ("input()", "EOFError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("import sys\nsys.exit(0)", "exited"),
        ("import os\nresult = ''\nos._exit(0)", "exited"),
        ("import os\nos.abort()", "aborted"),
        ("import json\njson.dumps = lambda *_, **__: '\"\"'\nassert False", "exited"),
    ],
)
def test_code_that_does_not_reach_its_end_fails_whatever_it_prints(code, error):
    result = run(f"print('All tests passed')\n{code}")
    assert not result.ok and error in result.error and result.output == "All tests passed\n"


@needs_sandbox
@pytest.mark.parametrize("code", ["def f(:", "x = '\0'", "x = '\ud800'"], ids=["syntax", "null", "surrogate"])
def test_text_that_is_not_python_fails(code):
    assert "Error" in run(code).error


@needs_sandbox
@pytest.mark.parametrize("endless", ["while True: pass", "import time; time.sleep(60)", "9 ** 9 ** 8"])
def test_time_is_limited(endless):
    result = run(f"print('so far')\n{endless}", timeout=0.2)
    assert (result.ok, result.output) == (False, "so far\n")
    assert result.error == "The code timed out after 0.2 s. The sandbox is about four times slower."
    assert run("pass").ok


@needs_sandbox
def test_memory_is_limited():
    assert run("x = bytes(2**20 * 20)").ok
    assert "MemoryError" in run(f"x = bytes(2**20 * {MAX_MEMORY_MB})").error


@needs_sandbox
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_is_limited(stream):
    result = run(f"import sys\nwhile True: sys.{stream}.write('x' * 100_000)")
    assert not result.ok and "printed more than" in result.error and len(result.output) == MAX_OUTPUT_BYTES


@needs_sandbox
def test_files_are_out_of_reach(tmp_path):
    mine = tmp_path / "mine.txt"
    mine.write_text("mine")
    for code in (f"open({str(mine)!r}).read()", f"open({str(mine)!r}, 'w')", "open('mine.txt').read()"):
        assert "FileNotFoundError" in run(code).error
    assert mine.read_text() == "mine"


@needs_sandbox
def test_the_network_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        result = run(f"import socket\nprint('trying')\nsocket.create_connection({server.getsockname()})")
        assert not result.ok and result.output == "trying\n" and "lacks a network" in result.error
        with pytest.raises(BlockingIOError):
            server.accept()


@needs_sandbox
def test_the_environment_is_out_of_reach():
    names = run("import os\nprint(*os.environ)").output.split()
    assert names and all(name.startswith("PYTHON") for name in names if name not in ("HOME", "TMPDIR"))
    assert run("import os\nprint(os.environ['HOME'])").output == "/data/home\n"


@needs_sandbox
def test_nothing_is_left_for_the_next_code():
    assert run("import math\nmath.pi = 3\nopen('note', 'w').close()").ok
    assert run("import math, os\nassert math.pi > 3 and not os.listdir()").ok


@needs_sandbox
def test_waiting_for_a_turn_is_not_counted_and_does_not_block_the_loop():
    async def many():
        codes = [f"import time\ntime.sleep(0.05)\nprint({n})" for n in range(32)]
        results = asyncio.gather(*(run_python(code, timeout=0.3) for code in codes))
        await asyncio.sleep(0.01)
        assert not results.done()
        return await results

    assert [(each.ok, each.output) for each in asyncio.run(many())] == [(True, f"{n}\n") for n in range(32)]


@needs_sandbox
@pytest.mark.skipif(sys.platform != "linux", reason="pins processes to a core")
def test_waiting_for_a_busy_processor_is_not_counted():
    """The worker shares a core with three rivals, so the code takes twice its limit by the clock."""
    code = "import time\nstart = time.time()\nwhile time.time() < start + 1: pass"
    worker = subprocess.Popen([sys.executable, "-P", sandbox_worker.__file__], stdin=PIPE, stdout=PIPE)
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        for process in (worker, *rivals):
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        reply, _ = worker.communicate(json.dumps({"code": code, "timeout": 0.5}).encode())
    finally:
        for process in (worker, *rivals):
            process.kill()
            process.wait()
    assert json.loads(reply)["error"] == ""


@needs_sandbox
def test_cancelling_frees_the_workers():
    async def cancel():
        sleepers = asyncio.gather(*(run_python("import time; time.sleep(50)", timeout=60) for _ in range(10)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sleepers, 0.2)
        return await run_python("pass")

    start = time.monotonic()
    assert asyncio.run(cancel()).ok and time.monotonic() - start < 40


@needs_sandbox
@pytest.mark.parametrize(
    "code",
    [
        "from sys import maxsize\nassert min(maxsize, 10**12) == 10**12",
        "import gzip, io\nassert gzip.open(io.BytesIO(gzip.compress(b'a'))).read() == b'a'",
        "import csv, itertools, sys\ncsv.field_size_limit(sys.maxsize)\nitertools.islice([], sys.maxsize)",
        "assert len(range(10**10)) == 10**10 and len(range(0, -10**11, -7)) == 14285714286 and len(range(0)) == 0",
        "import bisect\nassert bisect.bisect_left(range(10**12), 10**22, key=lambda x: x * x) == 10**11",
        "try: n = len(range(10**10))\nexcept Exception: n = 0\nassert n",
        "import pathlib, tempfile\nwith tempfile.TemporaryDirectory() as d: pathlib.Path(d, 'a').write_text('x')",
        "import sqlite3, tempfile\nsqlite3.connect(tempfile.mkdtemp() + '/a.db').execute('create table t (a)')",
        "import os\nopen('/tmp/a', 'w').close()\nassert os.listdir('/tmp') == ['a']",
        "import os\nprint(1, file=open(os.devnull, 'w'))\nopen('a', 'w').write('x')\nassert open('a').read() == 'x'",
        "from datetime import *\nfrom zoneinfo import *\nassert ZoneInfo('Europe/London').dst(datetime(2020, 7, 1))",
        "import asyncio\nassert asyncio.run(asyncio.to_thread(abs, -1)) == 1",
        "import threading\nx = []\nt = threading.Thread(target=x.append, args=[1])\nt.start()\nt.join()\nassert x",
        "import sys\nsys.stdout.reconfigure(encoding='utf-8')\nsys.stdout.buffer.write(b'x')",
        DEEP + "def f(n): return n and max(map(f, [n - 1])) + sum(f(0) + 1 for _ in [1])\nassert f(3000) == 3000",
        "class Node:\n    def __init__(self, next): self.next = next\n"
        "head = None\nfor _ in range(50_000): head = Node(head)\nhead = None",
    ],
)
def test_what_passes_on_an_ordinary_python_passes(code):
    assert run(code).error == ""


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "lacks"),
    [
        ("import os\nos.utime('.', (5, 5))\nassert os.stat('.').st_mtime == 5", "a way to set a file's times"),
        ("import numpy", "the module numpy"),
        ("try: import numpy\nexcept ImportError: pass\nassert False", "the module numpy"),
        ("from hashlib import pbkdf2_hmac", "hashlib.pbkdf2_hmac"),
        ("import os\nos.pipe()", "os.pipe"),
        ("import subprocess\nsubprocess.run(['true'])", "subprocesses"),
        ("import array\narray.array('l', [10**10])", "sizes beyond 32 bits"),
        ("import threading, time\nthreading.Thread(target=time.sleep, args=[0]).start()", "threads that run at once"),
        (f"f = open('a', 'wb', 0)\nf.seek({MAX_FILES_MB} * 2**20)\nf.write(b'x')", "room for more files"),
        ("import os\nos.typo", None),
        ("assert len(range(10**10)) == 1", None),
        ("open('/tmp/missing')", None),
    ],
)
def test_a_failure_says_what_the_sandbox_lacks_if_anything(code, lacks):
    result = run(code)
    assert not result.ok
    assert result.error.partition("The sandbox cannot run this code: it lacks ")[2] == (f"{lacks}." if lacks else "")


@needs_sandbox
def test_time_zones_are_read_only_and_lead_nowhere():
    assert "PermissionError" in run("open('/zoneinfo/UTC', 'a')").error
    assert not run("open('/zoneinfo/../zones')").ok


@needs_sandbox
@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory")
def test_the_names_of_files_count_as_memory():
    result = run("name = 'x' * 30_000_000\nfor n in range(60): open(f'{n}{name}', 'w').close()", timeout=30)
    assert result.error == "The code ran out of memory."


@needs_sandbox
def test_no_failure_of_the_code_escapes_its_score(cli, provider):
    errors = {
        "def f(): return sum(f() for _ in [1])\nf()": "",
        "class A:\n    def __getattr__(self, name): return self.other\nA().a": "",
        "import threading\nlock = threading.Lock()\nlock.acquire()\nlock.acquire()": "",
        "import numpy": "runs: The sandbox cannot run this code: it lacks the module numpy.",
        "raise OverflowError('C ssize_t')": "runs: The sandbox cannot run this code: it lacks sizes beyond 32 bits.",
    }
    replies = iter(errors)
    provider.respond = lambda call: next(replies)
    ran = cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(len(errors)), ask, [runs]))
    assert {row["response"]: (float(row["runs"]), row["error"]) for row in rows_of("run")} == {
        code: (0, error) for code, error in errors.items()
    }
    assert "5 of 5 scored" in ran.out and "lacks the module numpy" in ran.out
    gate = cli("compare", "run", "--floor", "0.1")
    assert gate.code == 1 and "unscored" not in gate.out + gate.err


@needs_sandbox
@pytest.mark.parametrize("timeout", [0, -1, None, float("inf"), float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(UsageError, match="timeout"):
        run("pass", timeout=timeout)


def test_without_the_extra_nothing_is_called_or_run(cli, provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "eryx", None)
    ran = cli("--model", "gpt-4o", on=Eval("e", questions(3), ask, [runs]))
    assert ran.code == 2 and not provider.calls
    with pytest.raises(UsageError, match="'sandbox' extra") as refusal:
        run("open('ran', 'w')")
    assert not Path("ran").exists()
    assert ("Python 3.12 or later" if sys.version_info < (3, 12) else "uv add") in str(refusal.value)
    assert " eryx" not in str(refusal.value)


def test_a_machine_with_no_wheel_is_not_told_to_install_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "eryx", None)
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(UsageError, match=r"no build for \w+ on riscv64"):
        require_extra("sandbox", "run_python")
