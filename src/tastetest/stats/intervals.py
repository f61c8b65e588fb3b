"""95% intervals that hold at small n and never have zero width."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist, fmean

ALPHA = 0.05
Z = 1.959963984540054
Interval = tuple[float, float]
_SERIES_FROM = 50  # degrees of freedom, from which the series for a 95% interval is right to ten figures


@dataclass
class Units:
    """The independent units of a test or an interval: cases, or clusters of them, in order of first appearance."""

    values: Sequence[float]
    """Numbers with the mean of the cases, whose ordinary standard error is the cluster-robust one."""
    totals: Sequence[float]
    """The sum of each unit's cases."""
    effective: float
    """How many units of equal size these are worth (Kish, 1965)."""
    cases: int

    @property
    def clustered(self) -> bool:
        """Whether any unit holds more than one case."""
        return len(self.totals) < self.cases

    @cached_property
    def standard_error(self) -> float:
        """Of the mean over cases, and 0 for a single unit."""
        import numpy as np  # here, because the summary of a pass/fail run does not need it

        count = len(self.values)
        return math.sqrt(np.var(self.values, ddof=1) / count) if count > 1 else 0.0


def units_of(values: Sequence[float], clusters: Sequence[Hashable] | None = None) -> Units:
    """Group values, of which there is at least one, by their `clusters`. Without clusters, each value is a unit.

    A cluster's distance from the mean is weighted by its size, as in Liang and Zeger's (1986) standard error.
    """
    if clusters is None:
        return Units(values, values, len(values), len(values))
    members = defaultdict(list)
    for cluster, value in zip(clusters, values, strict=True):
        members[cluster].append(value)
    mean, usual_size = fmean(values), len(values) / len(members)
    return Units(
        values=[round(mean + (sum(own) - len(own) * mean) / usual_size, 12) for own in members.values()],
        totals=[math.fsum(own) for own in members.values()],
        effective=len(values) ** 2 / sum(len(own) ** 2 for own in members.values()),
        cases=len(values),
    )


def wilson(rate: float, n: float) -> Interval:
    """Wilson's (1927) interval for a rate. It also holds, with room to spare, for any mean of values from 0 to 1."""
    centre = (rate + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * math.sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))


def clustered_wilson(units: Units) -> Interval:
    """Wilson's interval on the number of independent cases that the clusters are worth (Korn and Graubard, 1998).

    That number lies between the clusters' and the cases', and is the clusters' where they show no spread.
    """
    rate, worth = min(1.0, max(0.0, fmean(units.values))), units.effective
    if units.standard_error > 1e-9:
        by_spread = min(units.cases, rate * (1 - rate) / units.standard_error**2)
        worth = max(worth, by_spread * (Z / t_quantile(units.effective - 1)) ** 2)
    return wilson(rate, worth)


def padded(units: Units, low: float, high: float) -> Units:
    """With one more unit at `low` and one at `high`, which stand for extremes that a sample may have missed."""
    return replace(units, values=[*units.values, low, high], effective=units.effective + 2)


def padded_interval(units: Units, low: float, high: float) -> Interval:
    """Student's interval for the mean of the `padded` units, stretched if need be to hold the plain mean.

    For paired pass/fail differences, with -1 and 1, this is Bonett and Price's (2012) adjusted interval,
    with t in place of z.
    """
    mean, units = fmean(units.values), padded(units, low, high)
    centre, half = fmean(units.values), t_quantile(units.effective - 1) * units.standard_error
    return min(centre - half, mean), max(centre + half, mean)


def mean_interval(units: Units, low: float | None, high: float | None) -> Interval:
    """The interval of a mean of scores from `low` to `high`. Without such bounds, the observed ones stand in."""
    if low is not None and high is not None:
        start, end = padded_interval(units, low, high)
        return max(start, low), min(end, high)
    least, most = min(units.values), max(units.values)
    reach = (most - least) / 2 or max(abs(most), 1.0)
    return padded_interval(units, least - reach, most + reach)


def t_quantile(degrees_of_freedom: float, alpha: float = ALPHA) -> float:
    """How many standard errors an interval, by default of 95%, reaches to each side, by Student's distribution.

    Where it can, it takes the series of Fisher and Cornish (1960), since SciPy is slow to import.
    """
    z = -NormalDist().inv_cdf(alpha / 2)
    if degrees_of_freedom < _SERIES_FROM * max(1.0, z / Z) ** 2:
        from scipy import special

        return -float(special.stdtrit(max(1.0, degrees_of_freedom), alpha / 2))
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        (27 * z**11 + 339 * z**9 + 930 * z**7 - 1782 * z**5 - 765 * z**3 + 17955 * z) / 368640,
    )
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))
