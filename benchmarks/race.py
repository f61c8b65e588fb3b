"""How many calls `--race` saves, and how often it picks wrongly, on real scores.

uv run python benchmarks/race.py FILE [--margin 0.05] [--sets 200] [--equal-sets 100]

FILE has `id`, `category`, `task`, and a column of scores from 0 to 1 for each model. Each race is a real command,
whose task looks the score up. A call counts as soon as it starts.
"""

import argparse
import asyncio
import io
import random
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from ragas.metrics import numeric_metric

from tastetest import Eval
from tastetest.cli import run_command
from tastetest.store.record import read_record
from tastetest.tables import read_table

MODELS = 8
Scores = Mapping[str, Sequence[float]]


@dataclass
class Raced:
    calls: int
    dropped: set[str]
    picked: set[str]
    """Those shown to be within the margin of every rival."""


@numeric_metric(name="score", allowed_values=(0.0, 1.0))
def score(prediction: str) -> float:
    return float(prediction)


def race(scores: Scores, seed: int, margin: float | None = None) -> Raced:
    calls = 0

    async def look_up(row: int, model: str) -> str:
        nonlocal calls
        calls += 1
        await asyncio.sleep(0)  # so that calls overlap, as a provider's do
        return str(scores[model][row])

    cases = [{"row": row} for row in range(len(next(iter(scores.values()))))]
    flags = [part for model in scores for part in ("--model", model)]
    if margin:
        flags += ["--margin", str(margin)]
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        code = run_command(
            [Eval("race", cases, look_up, [score])], [*flags, "--race", "--seed", str(seed), "--out", folder]
        )
        records = [read_record(path) for path in Path(folder, "experiments").glob("*.csv")]
    if code:
        raise SystemExit(errors.getvalue())
    dropped = {record.model for record in records if record.was_dropped}
    return Raced(calls, dropped, {record.model for record in records if record.race.is_within_margin})


def real_models(table: Scores, sets: int, margin: float | None) -> None:
    """The best of a set is the one with the highest mean over all the cases."""
    draw, calls, lost, winners = random.Random(1), [], 0, 0
    shortfalls = []  # of the worst pick, in each set that has one
    for seed in range(sets):
        scores = {model: table[model] for model in draw.sample(list(table), MODELS)}
        result = race(scores, seed, margin)
        means = {model: fmean(own) for model, own in scores.items()}
        if result.picked:
            shortfalls.append(max(means.values()) - min(means[model] for model in result.picked))
        calls.append(result.calls)
        lost += max(means, key=means.get) in result.dropped
        winners += len(result.dropped) == MODELS - 1
    full = MODELS * len(next(iter(table.values())))
    print(f"{sets} sets of {MODELS} models, {full:,} calls in a full run")
    print(f"  fewer calls: {full / fmean(calls):.2f}x in all, {full / median(calls):.2f}x in the median set,")
    print(f"  {full / max(calls):.2f}x in the worst and {full / min(calls):.2f}x in the best")
    print(f"  the best was dropped in {lost} sets, and {winners} ended with a single winner", flush=True)
    if margin:
        outside = sum(shortfall > margin for shortfall in shortfalls)
        print(f"  {len(shortfalls)} sets ended with a pick, which was outside the margin in {outside}")
        print(f"  the worst pick was {max(shortfalls, default=0):.3f} behind the best", flush=True)


def equal_models(table: Scores, sets: int) -> None:
    """Dealing out each case's scores at random makes the models equal."""
    draw, dropped = random.Random(2), []
    for seed in range(sets):
        models = draw.sample(list(table), MODELS)
        dealt = [draw.sample(case, MODELS) for case in zip(*(table[model] for model in models), strict=True)]
        dropped.append(len(race(dict(zip(models, zip(*dealt, strict=True), strict=True)), seed).dropped))
    print(f"{sets} sets of {MODELS} equal models")
    print(f"  {fmean(dropped) / MODELS:.1%} of models were dropped, at least one in {fmean(map(bool, dropped)):.1%}")
    print(f"  of sets, and {dropped.count(MODELS - 1)} ended with a single winner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--margin", type=float, help="for the sets of real models")
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--equal-sets", type=int, default=100)
    arguments = parser.parse_args()
    columns = read_table(arguments.file).columns
    table = {name: list(map(float, cells)) for name, cells in columns.items() if name not in ("id", "category", "task")}
    if arguments.sets:
        real_models(table, arguments.sets, arguments.margin)
    if arguments.equal_sets:
        equal_models(table, arguments.equal_sets)


if __name__ == "__main__":
    main()
