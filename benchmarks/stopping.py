"""How many cases `--until-decided` needs, replayed on a CSV with `id` and one 0/1 column per model.

uv run python benchmarks/stopping.py FILE
"""

import random
import statistics
import sys
from itertools import combinations
from pathlib import Path

from tastetest.running.race import horizon
from tastetest.stats.intervals import ALPHA
from tastetest.stats.sequential import Evidence
from tastetest.tables import read_table

ORDERS = 1000


def cases_started(changes: list[int]) -> int | None:
    """Those in flight at the verdict included. None if there is no verdict."""
    evidence = Evidence()
    for done, change in enumerate(changes):
        if change and evidence.add([change]).p_value <= ALPHA:
            return min(horizon(done), len(changes))
    return None


def main(path: Path) -> None:
    marks = {name: list(map(int, cells)) for name, cells in read_table(path).columns.items() if name != "id"}
    draw = random.Random(0)
    for base, candidate in combinations(marks, 2):
        changes = [new - old for old, new in zip(marks[base], marks[candidate], strict=True)]
        n = len(changes)
        used = [cases_started(draw.sample(changes, n)) or n for _ in range(ORDERS)]
        # Swapping the two answers at random makes the models equal.
        false = sum(bool(cases_started([c * draw.choice((1, -1)) for c in changes])) for _ in range(ORDERS))
        print(
            f"{base} to {candidate}: gap {statistics.fmean(changes):+.1%}, median {statistics.median(used):.0f} "
            f"of {n} cases, {n / statistics.fmean(used):.1f}x fewer on average, {false / ORDERS:.1%} false verdicts"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
