"""What a run adds to the user's own AsyncOpenAI client: the same calls in a bare asyncio loop, then under tastetest.

uv run python benchmarks/own_client.py [--rows N] [--rounds N] [--transport NAME]...
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import ROOT, Timing, stand_in, timed, write_dataset

HERE = Path(__file__).resolve().parent
OURS = "tastetest"
# The client's pool takes more CPU for each call as more are in flight. Our time is set against the quickest loop.
BARE_LOOPS = {f"bare, {at_once} at once": at_once for at_once in (64, 256)}
TRANSPORTS = ("default", "aiohttp")


def measure(way: str, transport: str, rows: int) -> Timing:
    with tempfile.TemporaryDirectory() as name, stand_in() as provider:
        folder = Path(name)
        dataset = write_dataset(folder / "cases.csv", rows)
        if way in BARE_LOOPS:
            command = [sys.executable, HERE / "async_client.py", dataset, BARE_LOOPS[way]]
        else:
            command = [sys.executable, HERE / "async_client_evals.py", "--dataset", dataset, "--out", folder]
        timing = timed(command, folder, provider.env | {"BENCHMARK_TRANSPORT": transport, "PYTHONPATH": str(ROOT)})
    if f"{rows} of {rows} scored" not in timing.output:
        raise SystemExit(f"{way} failed:\n{timing.output[-2000:]}")
    return timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--transport", action="append", choices=TRANSPORTS)
    arguments = parser.parse_args()
    measure(OURS, "default", 10)  # compiles the bytecode
    for transport in arguments.transport or TRANSPORTS:
        timings: dict[str, list[Timing]] = {way: [] for way in (*BARE_LOOPS, OURS)}
        for _ in range(arguments.rounds):
            for way, own in timings.items():
                own.append(measure(way, transport, arguments.rows))
        seconds = {way: median(each.seconds for each in own) for way, own in timings.items()}
        for way, own in timings.items():
            cpu = median(each.user_seconds + each.kernel_seconds for each in own)
            ratio = seconds[way] / min(seconds[bare] for bare in BARE_LOOPS)
            print(f"{transport:8} {way:18} {seconds[way]:6.2f} s, {ratio:.2f}x  (CPU {cpu:.2f} s)", flush=True)


if __name__ == "__main__":
    main()
