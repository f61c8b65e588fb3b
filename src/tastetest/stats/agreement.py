"""How well a judge agrees with a person, and what its errors do to a pass rate."""

from collections.abc import Sequence

import numpy as np

from .intervals import Interval


def kappa(confusion: Sequence[Sequence[int]], positions: Sequence[float] | None = None) -> float | None:
    """Cohen's kappa, with quadratic weights when the labels have `positions` on a scale.

    None when both graders gave one and the same label throughout, which chance alone explains.
    """
    seen = np.array(confusion, dtype=float)
    by_chance = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
    penalty = np.subtract.outer(positions, positions) ** 2 if positions else 1 - np.eye(len(seen))
    expected = float((penalty * by_chance).sum())
    return 1 - float((penalty * seen).sum()) / expected if expected else None


def corrected_pass_rate(strata: Sequence[tuple[int, int, int]]) -> tuple[float, Interval]:
    """The true pass rate, from (rows, rows labelled, labelled rows that truly pass) for each judge verdict.

    Each verdict's rows pass at the rate that its labelled ones do (Tenenbein's double sampling, 1970).
    The rows to label may be picked by the judge's verdict, but must otherwise be picked at random.
    A verdict with no labelled row is given even odds, so show the result only where each has some.
    The interval is that of a seeded draw from the posterior, with Jeffreys' priors.
    """
    rows, labelled, passed = np.array(strata, dtype=float).T
    rates = np.divide(passed, labelled, out=np.full(len(rows), 0.5), where=labelled > 0)
    estimate = float(rows @ rates / rows.sum())
    random = np.random.default_rng(0)
    shares = random.dirichlet(rows + 0.5, size=20_000)
    draws = (shares * random.beta(passed + 0.5, labelled - passed + 0.5, size=shares.shape)).sum(axis=1)
    low, high = np.quantile(draws, [0.02, 0.98])  # a little wide, since Jeffreys' runs narrow at small n
    return estimate, (min(float(low), estimate), max(float(high), estimate))
