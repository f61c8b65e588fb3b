"""What a run adds to the wait for a stream's first chunk: the same app alone, then under tastetest.

uv run python benchmarks/first_chunk.py [--rows N] [--rounds N] [--client NAME]... [--at-once N]...
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

from harness import stand_in, timed, write_dataset

HERE = Path(__file__).resolve().parent
CLIENTS = ("async-openai", "openai", "urllib3")
WAYS = ("alone", "tastetest")
FIRST_CHUNK_S = 0.05


def measure(client: str, way: str, rows: int, at_once: int) -> tuple[list[float], int]:
    """Each row's milliseconds until its first chunk, and the most streams that the server had open."""
    from support.provider import Reply

    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as name, stand_in() as provider:
        # Streams differ in length, so that those which start together do not stay in step.
        provider.respond = lambda call: Reply(
            "An answer.", first_delay=FIRST_CHUNK_S, chunk_delay=draw.uniform(0.01, 0.05)
        )
        folder = Path(name)
        dataset, times = write_dataset(folder / "cases.csv", rows), folder / "times.json"
        command = [sys.executable, HERE / "streaming_client.py", client, way, dataset, at_once, times]
        timing = timed(command, folder, provider.env)
        if timing.code:
            raise SystemExit(f"{client}, {way} failed:\n{timing.output[-2000:]}")
        seconds = json.loads(times.read_text())
    return [1000 * each for each in seconds], provider.most_in_flight


def describe(way: str, middle: float, tail: float) -> str:
    return f"{way} {middle:5.1f} ms, p95 {tail:5.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="by default, 25 for each trial at once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client", action="append", choices=CLIENTS)
    parser.add_argument("--at-once", action="append", type=int)
    arguments = parser.parse_args()
    for client in arguments.client or CLIENTS:
        for at_once in arguments.at_once or (1, 32):
            rows = arguments.rows or 25 * at_once
            warm_up = rows // 5  # these pay for imports, new connections and the pacer's slow start
            waits: dict[str, list[float]] = {way: [] for way in WAYS}
            most_open, slowest_start = dict.fromkeys(WAYS, 0), dict.fromkeys(WAYS, 0.0)
            for _ in range(arguments.rounds):
                for way in WAYS:
                    own, opened = measure(client, way, rows, at_once)
                    waits[way] += own[warm_up:]
                    slowest_start[way] = max([slowest_start[way], *own[:warm_up]])
                    most_open[way] = max(most_open[way], opened)
            alone, ours = [(median(own), quantiles(own, n=20, method="inclusive")[-1]) for own in waits.values()]
            added = describe("added", ours[0] - alone[0], ours[1] - alone[1])
            print(
                f"{client:12} {at_once:3} at once: {describe('alone', *alone)}; {describe('tastetest', *ours)}; "
                f"{added}\n  most streams open: {most_open['alone']} and {most_open['tastetest']}; "
                f"slowest in the warm-up: {slowest_start['alone']:.0f} ms and {slowest_start['tastetest']:.0f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
