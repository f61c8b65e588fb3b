"""Writes runs/: what tastetest 0.1.0 (commit a02e430) leaves on disk after each of COMMANDS.

Only that commit may write them, so run this against a checkout of it:

    PYTHONPATH=/path/to/checkout/src:tests python tests/format_1/make.py

A journal's name holds a hash of the dataset's real path, which is stored as the word COMMAND.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web
from filelock import FileLock
from support.provider import Fault, Provider

HERE = Path(__file__).resolve().parent
PORT = 18417  # below the ports that systems hand out by themselves
GPT, CLAUDE = "gpt-4o", "claude-haiku-5-5"
COMMANDS = {
    "baseline": {"eval": "quiz", "model": GPT, "judge-model": CLAUDE, "name": "baseline"},
    "unfinished": {"eval": "quiz", "model": GPT, "judge-model": CLAUDE, "repeats": 2, "limit": 5},
    "unfinished_named": {"eval": "quiz", "model": CLAUDE, "judge-model": GPT, "repeats": 2, "limit": 5, "name": "run"},
    "batch_openai": {"eval": "quick", "model": GPT, "limit": 3, "name": "run"},
    "batch_anthropic": {"eval": "quick", "model": CLAUDE, "limit": 3, "name": "run"},
    "no_calls": {"eval": "lookup"},
}
REFUSED = {(3, "judge"), (4, "solution"), (5, "draft")}  # the case and step at which an unfinished run's rows failed


def flags(command):
    return [part for name, value in command.items() for part in (f"--{name}", str(value))]


def step_of(call):
    """Which case a call is for, and which of its steps."""
    case = int(re.search(r"What is (\d+)", call.text)[1])
    return case, "judge" if "Rubric:" in call.system else "solution" if call.schema else "draft"


def reply(call, mark, *, right=True):
    """`mark` goes into the text, to tell one sample from another."""
    case, step = step_of(call)
    if step == "judge":
        return json.dumps({"reason": mark, "score": 9 if right else 2})
    if step == "solution":
        return json.dumps({"working": mark, "answer": str(case * 10) if right else "no idea"})
    return mark


class FixedProvider(Provider):
    """At the same address every time, since a format 1 key holds the server's URL."""

    def __enter__(self):
        super().__enter__()
        site = web.TCPSite(self._runner, "127.0.0.1", PORT)
        asyncio.run_coroutine_threadsafe(site.start(), self._loop).result()
        self.url = f"http://127.0.0.1:{PORT}"
        return self


@contextmanager
def port_held():
    with FileLock(Path(tempfile.gettempdir()) / f"tastetest-port-{PORT}.lock", timeout=600):
        yield


class RecordingProvider(FixedProvider):
    async def _submit(self, request):
        body = await request.json()
        self.submitted = body.get("requests") or list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
        return await super()._submit(request)


def run(name, server, folder):
    refused = REFUSED if name.startswith("unfinished") else ()
    fault = Fault(400, "too long", "invalid_request_error")
    server.respond = lambda call: fault if step_of(call) in refused else reply(call, f"old {len(server.calls)}")
    command = [sys.executable, HERE / "quiz.py", *flags(COMMANDS[name]), "--out", "."]
    options = {"cwd": folder, "env": os.environ | server.env | {"RAGAS_DO_NOT_TRACK": "true"}}
    (folder / "outage").touch()
    if name.startswith("batch"):
        server.batches_end = False
        with subprocess.Popen([*command, "--batch"], stderr=subprocess.PIPE, text=True, **options) as process:
            assert any("Submitted batch" in line for line in process.stderr)
            process.kill()
        (folder / "submitted.json").write_text(json.dumps(server.submitted, indent=2) + "\n")
    else:
        assert subprocess.run(command, **options).returncode == (0 if name == "baseline" else 3)


def store(folder, target):
    (journal,) = folder.glob("logs/*.jsonl")
    command = re.search(r"-([0-9a-f]{10})\.", journal.name)[1]
    shutil.rmtree(target, ignore_errors=True)
    for path in [journal, *folder.glob("experiments/*"), *folder.glob("submitted.json")]:
        copy = target / str(path.relative_to(folder)).replace(command, "COMMAND")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes().replace(command.encode(), b"COMMAND"))


if __name__ == "__main__":
    for name in COMMANDS:
        with port_held(), RecordingProvider() as server, tempfile.TemporaryDirectory() as folder:
            run(name, server, Path(folder))
            store(Path(folder), HERE / "runs" / name)
