"""95% intervals that hold at small n and never have zero width."""

import math
from dataclasses import replace
from statistics import fmean

from .units import Units

ALPHA = 0.05
Z = 1.959963984540054
Interval = tuple[float, float]


def wilson(rate: float, n: float) -> Interval:
    """Wilson (1927). It holds, with room to spare, for any mean of values from 0 to 1."""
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
    """For scores from `low` to `high`. Without such bounds, the observed ones stand in."""
    if low is not None and high is not None:
        start, end = padded_interval(units, low, high)
        return max(start, low), min(end, high)
    least, most = min(units.values), max(units.values)
    reach = (most - least) / 2 or max(abs(most), 1.0)
    return padded_interval(units, least - reach, most + reach)


def t_quantile(degrees_of_freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side, by Student's distribution."""
    from scipy import special  # here, because the summary of a pass/fail run needs only `wilson`

    return float(special.stdtrit(max(1.0, degrees_of_freedom), 1 - ALPHA / 2))
