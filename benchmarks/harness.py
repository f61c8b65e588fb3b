"""What the timing scripts share: datasets of any size, a stand-in provider, and a stopwatch for processes."""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]
EVALS = [sys.executable, str(ROOT / "evals.py")]


@dataclass
class Timing:
    seconds: float
    megabytes: float
    output: str
    code: int
    user_seconds: float
    kernel_seconds: float


def write_dataset(path: Path, rows: int) -> Path:
    """The shipped cases over and over, each made distinct and of its own length."""
    with (ROOT / "evals/datasets/discount_benchmark.csv").open(encoding="utf-8", newline="") as file:
        header, *cases = csv.reader(file)
    draw = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for number in range(rows):
            _, profile, *rest = cases[number % len(cases)]
            writer.writerow([number, f"{profile} Account {number}.{' Noted.' * draw.randrange(20)}", *rest])
    return path


def stand_in() -> Any:
    from support.provider import Provider

    provider, draw = Provider(), random.Random(0)
    provider.calls, provider.answered = deque(maxlen=1), deque(maxlen=1)
    provider.respond = lambda call: json.dumps(
        {"reason": "tier " * draw.randrange(1, 30), "discount_percentage": draw.choice([2, 6.5, 15, 25])}
    )
    return provider


def timed(command: Sequence[Any], folder: Path, env: Mapping[str, str], most_seconds: float = 600) -> Timing:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env = {**inherited, "RAGAS_DO_NOT_TRACK": "true", **env}
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=output, stderr=output)
        limit = threading.Timer(most_seconds, process.kill)
        limit.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        limit.cancel()
        output.seek(0)
        unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
        text = output.read().decode(errors="replace")
        return Timing(seconds, usage.ru_maxrss / unit, text, process.returncode, usage.ru_utime, usage.ru_stime)
