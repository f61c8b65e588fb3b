"""Our own CPU time per call, and peak memory, for tool loops and images beside plain calls in the same run.

uv run python benchmarks/agents.py [TRIALS]
"""

import random
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any

from harness import Timing, stand_in, timed
from support.provider import Reply

EVALS = Path(__file__).resolve().with_name("agent_evals.py")
# title: (eval, calls per trial, whether each trial has an image of its own)
WORK = {
    "plain call": ("plain", 1, False),
    "five-step agent": ("agent", 5, False),
    "one shared 1 MB image": ("image", 1, False),
    "a 1 MB image each": ("image", 1, True),
}
FEW, ROUNDS = 10, 3


def respond(call: Any) -> Any:
    has_steps_left = call.body.get("tools") and len(call.turns) < 9
    return Reply(tool_calls=[("look_up", {"key": str(len(call.turns))})]) if has_steps_left else "done"


def measure(launcher: Executor, name: str, trials: int, *, own_images: bool) -> Timing:
    with tempfile.TemporaryDirectory() as made, stand_in() as provider:
        folder, provider.respond, pixels = Path(made), respond, random.Random(0).randbytes(1_000_000)
        for number in range(trials if own_images else 1):
            (folder / f"{number}.png").write_bytes(b"\x89PNG\r\n\x1a\n%d" % number + pixels)
        rows = (f"Question {number}?,{number if own_images else 0}.png\n" for number in range(trials))
        (folder / "cases.csv").write_text("question,scan\n" + "".join(rows))
        command = [sys.executable, EVALS, "--eval", name, "--model", "gpt-4o", "--dataset", "cases.csv", "--out", "."]
        timing = launcher.submit(timed, command, folder, provider.env).result()
    if timing.code or "100.0%" not in timing.output:
        raise SystemExit(timing.output)
    return timing


def main(launcher: Executor, trials: int) -> None:
    for title, (name, calls, own_images) in WORK.items():
        few, many = ([measure(launcher, name, n, own_images=own_images) for _ in range(ROUNDS)] for n in (FEW, trials))
        user, kernel = (
            (median(map(figure, many)) - median(map(figure, few))) * 1000 / ((trials - FEW) * calls)
            for figure in (attrgetter("user_seconds"), attrgetter("kernel_seconds"))
        )
        peak = max(each.megabytes for each in many)
        print(f"{title:24} {user:5.2f} ms per call, and {kernel:5.2f} ms in the kernel; {peak:5.0f} MB", flush=True)


if __name__ == "__main__":
    # A child's peak memory starts from its parent's, and the stand-in makes this process large.
    with ProcessPoolExecutor(1, get_context("spawn")) as small_process:
        main(small_process, int(sys.argv[1]) if sys.argv[1:] else 1000)
