"""Seeded simulations of how often the statistics mislead. The tests run a quick version.

uv run python benchmarks/error_rates.py [TRIALS]
"""

import sys
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from tastetest.analysis.compare import compare
from tastetest.analysis.gate import gate_failures
from tastetest.core.run import MetricRecord, Record, Run
from tastetest.core.scale import Scale
from tastetest.core.table import Table
from tastetest.core.trial import Output, Score, Trial
from tastetest.stats.agreement import corrected_pass_rate
from tastetest.stats.sequential import Evidence

KINDS = ("pass/fail", "1 to 10", "3 repeats")
GAIN = 0.5


def draw(kind: str, ease: Any, random: np.random.Generator) -> Any:
    """Scores, a column per repeat, for cases whose ease both runs share."""
    skill = ease[:, None] + random.normal(size=(len(ease), 3 if kind == "3 repeats" else 1))
    return np.clip(np.rint(7.5 + 1.4 * skill), 1, 10).astype(int) if kind == "1 to 10" else (skill > -1).astype(int)


@cache
def true_mean(kind: str, gain: float) -> float:
    random = np.random.default_rng(1)
    return float(draw(kind, random.normal(size=2_000_000) + gain, random).mean())


def run_with(scores: Any, categories: int) -> Run:
    cases, repeats = np.indices(scores.shape).reshape(2, -1).tolist()
    columns: dict[str, Any] = {"id": list(map(str, cases)), "category": [str(case % categories) for case in cases]}
    trials = [
        Trial(repeat + 1, Output(), scores={"score": Score(float(score))})
        for repeat, score in zip(repeats, scores.ravel().tolist(), strict=True)
    ]
    record = Record(metrics={"score": MetricRecord("", Scale())})
    return Run("run", Table("run", columns, range(scores.size)), trials, record)


def simulate(kind: str, n: int, categories: int, trials: int) -> dict[str, float]:
    """False alarms between equal systems, and coverage between unequal ones, through `compare` itself."""
    random, counts = np.random.default_rng([n, categories]), Counter[str]()
    for _ in range(trials):
        ease = random.normal(size=n)
        base, twin, stronger = (run_with(draw(kind, ease + gain, random), categories) for gain in (0, 0, GAIN))
        equal = compare([base, twin])
        counts["overall"] += equal.comparisons[0].overall.verdict != "unclear"
        counts["category"] += any(group.verdict != "unclear" for group in equal.comparisons[0].groups.values())
        counts["gate"] += bool(gate_failures(equal, {}))
        unequal = compare([base, stronger])
        low, high = unequal.comparisons[0].overall.interval or (0, 0)
        counts["difference"] += low <= true_mean(kind, GAIN) - true_mean(kind, 0) <= high
        low, high = next(rank.mean.interval for rank in unequal.ranking if rank.run is base)
        counts["mean"] += low <= true_mean(kind, 0) <= high
    return {name: count / trials for name, count in counts.items()}


def sequential_false_verdicts(n: int, trials: int) -> float:
    random = np.random.default_rng(0)
    runs = (random.choice([-1, 0, 1], size=n, p=[0.15, 0.7, 0.15]).tolist() for _ in range(trials))
    return sum(Evidence().add(changes).p_value <= 0.05 for changes in runs) / trials


def corrected_coverage(truth: float, labelled: int, trials: int, rows: int = 500) -> float:
    """With a lenient judge, which passes 95% of good answers and 30% of bad ones."""
    random, covered = np.random.default_rng(labelled), 0
    known = np.arange(rows) < labelled
    for _ in range(trials):
        good = random.random(rows) < truth
        passed = random.random(rows) < np.where(good, 0.95, 0.3)
        strata = [(own.sum(), (own & known).sum(), (own & known & good).sum()) for own in (passed, ~passed)]
        _, (low, high) = corrected_pass_rate(strata)
        covered += low <= truth <= high
    return covered / trials


def main(trials: int) -> None:
    print(
        "| Scores | Cases | False verdict | False category verdict | Gate trips | Difference covered | Mean covered |"
    )
    for kind in KINDS:
        for n in (10, 30, 200, 1000):
            runs = [simulate(kind, n, categories, trials) for categories in (1, 5, 25)]
            worst = [max(run[name] for run in runs) for name in ("overall", "category", "gate")]
            worst += [min(run[name] for run in runs) for name in ("difference", "mean")]
            print(f"| {kind} | {n:,} | {' | '.join(f'{rate:.1%}' for rate in worst)} |", flush=True)
    print(f"Anytime-valid test, false verdicts in 1,000 cases: {sequential_false_verdicts(1000, 5 * trials):.1%}")
    rates = [corrected_coverage(truth, size, trials) for truth in (0.3, 0.7, 0.9) for size in (20, 50, 200)]
    print(f"Corrected pass rate covered: {min(rates):.1%} to {max(rates):.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
