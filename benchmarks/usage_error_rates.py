"""Verdicts on times and costs, by seeded simulation: `usage_error_rates.py [TRIALS]`."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from error_rates import UNDECLARED, results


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
    "Equal means: 95% fall from 2.5 to 1.5, 5% rise by 19": (lopsided, -1),
}


def verdicts(draw: Callable[[np.random.Generator, int], np.ndarray], side: int, n: int, trials: int) -> float:
    """How often there is a verdict, which must be on `side` if there is a true one."""

    def scores(n: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        base, candidate = draw(random, n)
        return base[:, None], candidate[:, None]

    wanted = {1: ["better"], -1: ["worse"], 0: ["better", "worse"]}[side]  # the simulated score counts higher as better
    return sum(each.verdict in wanted for each in results(scores, UNDECLARED, n, trials)) / trials


if __name__ == "__main__":
    count, sizes = int(sys.argv[1]) if sys.argv[1:] else 1000, (30, 60, 100)
    print("| Verdicts | 30 cases | 60 cases | 100 cases |\n|---|---|---|---|")
    for name, (setting, true_side) in SETTINGS.items():
        print(f"| {name} | {' | '.join(f'{verdicts(setting, true_side, n, count):.1%}' for n in sizes)} |", flush=True)
