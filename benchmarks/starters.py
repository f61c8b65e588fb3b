"""Ten rows of each starter beside ten rows of pydantic-evals, on a loopback server, taking turns.

uv run python benchmarks/starters.py [--rounds N] [--starter NAME]...
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from against_peers import WORK, run_once
from harness import ROOT, Timing, stand_in, timed
from support.schemas import example

from tastetest.cli.arguments import STARTERS

PEER, ROWS = "pydantic-evals", 10
# These have fewer than ten cases, so five are run twice.
SMALL = ("summarize",)


def answer(call: Any) -> str:
    """The start of the question, which gets some keywords right: a run of all-or-nothing scores needs no SciPy."""
    return json.dumps(example(call.schema, call.schema)) if call.schema else call.text[:120]


def run_starter(project: Path) -> Timing:
    """A first run, with no earlier one to be compared with."""
    rows = ["--limit", ROWS // 2, "--repeats", 2] if project.name in SMALL else ["--limit", ROWS]
    with tempfile.TemporaryDirectory() as out, stand_in() as provider:
        provider.respond = answer
        command = [sys.executable, "evals.py", "--model", "gpt-4o", *rows, "--out", out]
        timing = timed(command, project, provider.env | {"PYTHONPATH": str(ROOT / "src")})
    if timing.code or f"{ROWS} of {ROWS} scored" not in timing.output:
        raise SystemExit(f"{project.name} failed:\n{timing.output[-2000:]}")
    return timing


def run_peer() -> Timing:
    timing, _ = run_once(WORK["10"], PEER, most_seconds=60)
    if f"{ROWS} of {ROWS} scored" not in timing.output:
        raise SystemExit(f"{PEER} failed:\n{timing.output[-2000:]}")
    return timing


def medians(timings: list[Timing]) -> tuple[float, float]:
    """Seconds on the clock and of CPU. The first run is left out, since it compiles bytecode."""
    later = timings[1:]
    return median(each.seconds for each in later), median(each.user_seconds + each.kernel_seconds for each in later)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--starter", action="append", choices=STARTERS)
    arguments = parser.parse_args()
    names = arguments.starter or STARTERS
    timings: dict[str, list[Timing]] = {name: [] for name in (PEER, *names)}
    with tempfile.TemporaryDirectory() as folder:
        projects = [shutil.copytree(ROOT / "src/tastetest/starters" / name, Path(folder, name)) for name in names]
        for _ in range(1 + arguments.rounds):
            timings[PEER].append(run_peer())
            for project in projects:
                timings[project.name].append(run_starter(project))
    peer_seconds, peer_cpu = medians(timings[PEER])
    for name, own in timings.items():
        seconds, cpu = medians(own)
        print(f"{name:15} {seconds:.2f} s ({peer_seconds / seconds:.1f}x), {cpu:.2f} s of CPU ({peer_cpu / cpu:.1f}x)")
    print(f"load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
