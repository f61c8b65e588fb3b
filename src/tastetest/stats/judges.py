"""How well a judge agrees with a person, and means that are corrected for its errors.

`corrected_mean` is the regression estimator of survey sampling (Cochran, 1977), also known as prediction-powered
inference (Angelopoulos and others, 2023). A poor judge makes its interval wider, and never wrong.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from .intervals import Interval, t_quantile

_DRAWS = 2000
_UNSEEN_ERRORS = 2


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


@dataclass
class Calibration:
    """The straight line from a judge's score to the true one that fits the labelled cases best."""

    intercept: float
    slope: float
    errors: dict[Hashable, float]
    """For each labelled case, the true score less the line's."""
    stretch: dict[Hashable, float]
    """How much larger each error would be, had the line not been fitted to that case too."""

    @classmethod
    def fit(cls, judged: Mapping[Hashable, float], true: Mapping[Hashable, float]) -> "Calibration":
        """Both have the same cases, and at least one."""
        scores, truths = np.array(list(judged.values())), np.array([true[case] for case in judged])
        apart = scores - scores.mean()
        spread = float(apart @ apart)
        weights = apart / spread if spread > 1e-12 else np.zeros(len(apart))
        slope = float(weights @ truths)
        intercept = float(truths.mean() - slope * scores.mean())
        leverage = np.minimum(1 / len(apart) + weights * apart, 0.75)
        errors, stretch = truths - intercept - slope * scores, 1 / (1 - leverage)
        return cls(intercept, slope, *(dict(zip(judged, own.tolist(), strict=True)) for own in (errors, stretch)))

    def predict(self, score: float) -> float:
        return self.intercept + self.slope * score


@dataclass
class Term:
    """One run's part in a mean or a difference."""

    sign: int
    calibration: Calibration
    predicted: Mapping[Hashable, float]
    """For each case that the run answered. The others count as `worst`."""
    worst: float


@dataclass
class Corrected:
    """A corrected mean or difference."""

    value: float
    standard_error: float
    degrees_of_freedom: int

    @property
    def interval(self) -> Interval:
        half = t_quantile(self.degrees_of_freedom) * self.standard_error
        return self.value - half, self.value + half

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        from scipy import special

        return 2 * float(special.stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))


def corrected_mean(
    terms: Sequence[Term], cases: Collection[Hashable], cluster_of: Mapping[Hashable, str], span: float
) -> tuple[Corrected, list[float]]:
    """The sum of the terms' means over `cases`, and each mean. `span` is the range of the true scores.

    The variance adds up each unit's influence on the result, so labels may be on the same cases in each run or not.
    It allows for two errors across the whole range, which a sample may have missed.
    """
    influences: defaultdict[Hashable, float] = defaultdict(float)
    means, labelled_units = [], []
    for term in terms:
        values = {case: term.predicted.get(case, term.worst) for case in cases}
        answered = sum(case in term.predicted for case in cases) / len(cases)
        errors = {case: error for case, error in term.calibration.errors.items() if case in values}
        mean, bias = fmean(values.values()), fmean(errors.values()) if errors else 0.0
        for case, value in values.items():
            influences[cluster_of.get(case, case)] += term.sign * (value - mean) / len(cases)
        for case, error in errors.items():
            influence = (error - bias) * term.calibration.stretch[case] * answered / len(errors)
            influences[cluster_of.get(case, case)] += term.sign * influence
        means.append(mean + answered * bias)
        labelled_units.append(len({cluster_of.get(case, case) for case in errors}))
    fewest = max(1, min(labelled_units))
    variance = sum(influence**2 for influence in influences.values()) + _UNSEEN_ERRORS * (span / fewest) ** 2
    value = sum(term.sign * mean for term, mean in zip(terms, means, strict=True))
    return Corrected(value, math.sqrt(variance), max(1, fewest - 2)), means


def could_be_random(kinds: Sequence[Hashable], picked: Sequence[Hashable]) -> bool:
    """Whether `picked` could be a random sample of `kinds`: its mix is no further off than that of 2,000 real ones."""
    counts, seen = Counter(kinds), Counter(picked)
    sizes = np.array(list(counts.values()))
    expected = sizes * len(picked) / len(kinds)
    drawn = np.random.default_rng(0).multivariate_hypergeometric(sizes, len(picked), size=_DRAWS)
    distances = ((np.vstack([[seen[kind] for kind in counts], drawn]) - expected) ** 2 / (expected + 1)).sum(axis=1)
    return bool(distances[0] <= distances[1:].max() + 1e-9)
