"""Writes runs/: what tastetest at commit 23cac47 leaves on disk after each of COMMANDS.

Only that commit may write them, so run this against a checkout of it:

    PYTHONPATH=/path/to/checkout/src:$PWD/tests python tests/format_2/make.py

As in format 1, the hash in a journal's name is stored as the word COMMAND.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from format_1.make import CLAUDE, GPT, RecordingProvider, flags, port_held, reply, step_of, store
from support.provider import Fault, Reply

HERE = Path(__file__).resolve().parent
COMMANDS = {
    "baseline": {"eval": "agent", "model": GPT, "judge-model": CLAUDE, "limit": 3, "name": "baseline"},
    "baseline_no_ids": {"eval": "no_ids", "model": CLAUDE, "repeats": 2, "name": "baseline"},
    "unfinished": {"eval": "quiz", "model": GPT, "judge-model": CLAUDE, "limit": 4},
    "unfinished_own": {"eval": "own", "model": GPT, "limit": 4, "name": "run"},
    "batch_openai": {"eval": "own_quick", "model": GPT, "limit": 2, "name": "run"},
    "batch_anthropic": {"eval": "quick", "model": CLAUDE, "limit": 2, "name": "run"},
}
REFUSED = {(2, "judge"), (3, "solution"), (4, "draft")}  # the case and step at which an unfinished run's rows failed
LABELS = [("pass", ""), ("fail", "Too terse.")]  # of a baseline's first rows


def agent_reply(call, mark, *, right=True):
    """Ask for the tool, and then answer with its result."""
    if "Rubric:" in call.system:
        return reply(call, mark, right=right)
    if call.text.isdecimal():
        return json.dumps({"working": mark, "answer": call.text if right else "no idea"})
    return Reply(None, tool_calls=[("times_ten", {"number": int(re.search(r"\d+", call.text)[0])})])


def label(path):
    from tastetest.store.labels import Labels
    from tastetest.store.runs import load

    labels = Labels(load(path))
    for row, (value, note) in enumerate(LABELS):
        labels.save(row, value=value, note=note or None)


def run(name, server, folder):
    def respond(call):
        mark = f"old {len(server.calls)}"
        if name.startswith("baseline"):
            return agent_reply(call, mark)
        if name.startswith("unfinished") and step_of(call) in REFUSED:
            return Fault(400, "too long", "invalid_request_error")
        return reply(call, mark)

    server.respond = respond
    command = [sys.executable, HERE / "apps.py", *flags(COMMANDS[name]), "--out", "."]
    options = {"cwd": folder, "env": os.environ | server.env | {"RAGAS_DO_NOT_TRACK": "true"}}
    if name.startswith("batch"):
        server.batches_end = False
        with subprocess.Popen([*command, "--batch"], stderr=subprocess.PIPE, text=True, **options) as process:
            assert any("Submitted batch" in line for line in process.stderr)
            process.kill()
        (folder / "submitted.json").write_text(json.dumps(server.submitted) + "\n")
    elif name.startswith("baseline"):
        subprocess.run(command, check=True, **options)
        label(folder / "experiments" / "baseline.csv")
    else:
        assert subprocess.run(command, **options).returncode == 3


if __name__ == "__main__":
    for name in COMMANDS:
        with port_held(), RecordingProvider() as server, tempfile.TemporaryDirectory() as folder:
            run(name, server, Path(folder))
            store(Path(folder), HERE / "runs" / name)
