"""95% intervals that hold at small n and never have zero width."""

import math
from collections.abc import Sequence
from statistics import fmean

ALPHA = 0.05
Z = 1.959963984540054
Interval = tuple[float, float]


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
    # Imported here so that the summary of a pass/fail run, which needs only `wilson`, loads neither.
    import numpy as np
    from scipy import special

    padded = [*values, low, high]
    centre, mean = fmean(padded), fmean(values)
    t_quantile = float(special.stdtrit(len(padded) - 1, 1 - ALPHA / 2))
    half = t_quantile * math.sqrt(np.var(padded, ddof=1) / len(padded))
    return min(centre - half, mean), max(centre + half, mean)


def mean_interval(values: Sequence[float], low: float | None, high: float | None) -> Interval:
    """For scores from `low` to `high`. Without such bounds, the observed ones stand in."""
    if low is not None and high is not None:
        start, end = padded_interval(values, low, high)
        return max(start, low), min(end, high)
    least, most = min(values), max(values)
    reach = (most - least) / 2 or max(abs(most), 1.0)
    return padded_interval(values, least - reach, most + reach)
