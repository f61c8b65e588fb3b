"""Differences in times, costs and counts, where one stalled call must not hide a change in all the others."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from .intervals import ALPHA, Interval, padded_interval
from .paired import difference_interval, difference_p
from .units import Units


def winsorize(differences: Units) -> Units:
    """With the largest change cut to the size of the next largest, which is winsorising by one (Dixon, 1960).

    Signs play no part in it, so the sign-flip test stays exact. Two large changes are both left large.
    """
    return replace(differences, values=_pulled_in(differences.values), totals=_pulled_in(differences.totals))


def _pulled_in(changes: Sequence[float]) -> Sequence[float]:
    sizes = sorted(abs(change) for change in changes if change)
    if len(sizes) < 2:
        return changes
    return [max(-sizes[-2], min(sizes[-2], change)) for change in changes]


def amount_p(differences: Units) -> float:
    """The two-sided p-value once the largest change is `pulled_in`, or 1 if the plain mean moved the other way."""
    calmer = winsorize(differences)
    if fmean(calmer.values) * fmean(differences.values) <= 0:
        return 1.0
    return difference_p(calmer, None)


def amount_interval(differences: Units) -> Interval:
    """Student's interval, after adding a loss and a gain of twice the largest change, since amounts have long tails.

    Some difference is not 0. The interval always holds the plain mean.
    Where `amount_p` shows a change, the end nearer to zero is that of the interval behind it.
    """
    mean = fmean(differences.values)
    calm_low, calm_high = difference_interval(winsorize(differences), None)
    largest = max(map(abs, differences.values))
    low, high = padded_interval(differences, -2 * largest, 2 * largest)
    low, high = min(low, calm_low), max(high, calm_high)
    if amount_p(differences) > ALPHA:
        return low, high
    return (min(calm_low, mean), high) if mean > 0 else (low, max(calm_high, mean))
