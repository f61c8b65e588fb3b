"""95% intervals that hold at small n and never have zero width."""

import math
from collections.abc import Sequence
from statistics import fmean

ALPHA = 0.05
Z = 1.959963984540054
Interval = tuple[float, float]


def variance(values: Sequence[float]) -> float:
    if len(values) < 2:
        return 0.0
    mean = fmean(values)
    return math.fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1)


def wilson(rate: float, n: int) -> Interval:
    """Wilson (1927). It holds, with room to spare, for any mean of values from 0 to 1."""
    centre = (rate + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * math.sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))


def padded_interval(values: Sequence[float], low: float, high: float) -> Interval:
    """Student's interval for the mean, after adding one value at `low` and one at `high`.

    The two stand for extremes that a small sample may have missed. For paired pass/fail differences,
    with -1 and 1, this is Bonett and Price's (2012) adjusted interval, with t in place of z.
    """
    padded = [*values, low, high]
    centre, mean = fmean(padded), fmean(values)
    half = _t_quantile(len(padded) - 1) * math.sqrt(variance(padded) / len(padded))
    return min(centre - half, mean), max(centre + half, mean)


def mean_interval(values: Sequence[float], low: float | None, high: float | None) -> Interval:
    """For scores from `low` to `high`. Without such bounds, the observed ones stand in."""
    if low is not None and high is not None:
        start, end = padded_interval(values, low, high)
        return max(start, low), min(end, high)
    least, most = min(values), max(values)
    reach = (most - least) / 2 or max(abs(most), 1.0)
    return padded_interval(values, least - reach, most + reach)


def _t_quantile(freedom: int) -> float:
    """Student's 97.5% point by Fisher's expansion, which spares a run's summary the import of SciPy."""
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
