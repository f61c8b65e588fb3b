"""False verdicts, power and coverage for times and costs, by seeded simulation: `usage_error_rates.py [TRIALS]`."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from tastetest.stats.intervals import units_of
from tastetest.stats.paired import amount_interval, amount_p, difference_p


def log_normal(random: np.random.Generator, n: int, *, factor: float, stalls: int | None) -> np.ndarray:
    """Two runs, as rows. Cases vary by 0.6 in logs and calls by 0.3. One call of run `stalls` is 10 times larger."""
    runs = random.lognormal(0, 0.6, n) * random.lognormal(0, 0.3, (2, n)) * [[1], [factor]]
    if stalls is not None:
        runs[stalls, 0] *= 10
    return runs


def lopsided(random: np.random.Generator, n: int) -> np.ndarray:
    """Equal means: 95% of the cases fall from 2.5 to 1.5, and 5% rise by 19."""
    return np.array([np.full(n, 2.5), np.where(random.random(n) < 0.05, 21.5, 1.5)])


SETTINGS = {
    "Equal": (partial(log_normal, factor=1, stalls=None), 0),
    "Equal, with an outlier in the candidate": (partial(log_normal, factor=1, stalls=1), 0),
    "Halved, with an outlier in the base": (partial(log_normal, factor=0.5, stalls=0), -1),
    "Halved, with an outlier in the candidate": (partial(log_normal, factor=0.5, stalls=1), -1),
    "Doubled, with an outlier in the base": (partial(log_normal, factor=2, stalls=0), 1),
    "Doubled, with an outlier in the candidate": (partial(log_normal, factor=2, stalls=1), 1),
    "Equal means: 95% fall from 2.5 to 1.5, 5% rise by 19": (lopsided, 0),
}


def verdicts(draw: Callable[[np.random.Generator, int], np.ndarray], side: int, n: int, trials: int) -> str:
    """How often there is a verdict (on `side`, if there is a true one), and how often grades' rules would give one."""
    random, found = np.random.default_rng(1), []
    for _ in range(trials):
        runs = draw(random, n)
        changes = runs[1] - runs[0]
        units, counts = units_of(changes.tolist()), not side or changes.mean() * side > 0
        found.append([counts and amount_p(units) <= 0.05, counts and difference_p(units, runs.max()) <= 0.05])
    return "{:.1%} ({:.1%})".format(*np.mean(found, axis=0))


def coverage(n: int, trials: int) -> str:
    """How often the interval holds the true difference, when the amounts double."""
    random, truth, held = np.random.default_rng(1), np.exp((0.6**2 + 0.3**2) / 2), 0
    for _ in range(trials):
        base, candidate = log_normal(random, n, factor=2, stalls=None)
        low, high = amount_interval(units_of((candidate - base).tolist()))
        held += low <= truth <= high
    return f"{held / trials:.1%}"


if __name__ == "__main__":
    count, sizes = int(sys.argv[1]) if sys.argv[1:] else 1000, (30, 60, 100)
    print("| Verdicts | 30 cases | 60 cases | 100 cases |\n|---|---|---|---|")
    for name, (setting, true_side) in SETTINGS.items():
        print(f"| {name} | {' | '.join(verdicts(setting, true_side, n, count) for n in sizes)} |", flush=True)
    print(f"| Doubled: the difference is covered | {' | '.join(coverage(n, count) for n in sizes)} |")
