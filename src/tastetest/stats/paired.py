"""Tests, intervals and power for differences between two runs on the same cases."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from .intervals import ALPHA, Interval, Units, Z, padded, padded_interval

_EXACT_UP_TO, _LEVELS = 200, 120
_Z_POWER = 0.8416212335729143  # 80%
FEWEST_CHANGES = 6  # five changes, all one way, still give p = 0.0625


def paired_p(differences: Sequence[float]) -> float:
    """The two-sided sign-flip test: could each difference as well have had the other sign?

    Where all changes have one size, as with pass/fail, it is the exact McNemar test. Otherwise it is
    exact up to 200 changes, and beyond that takes the normal limit of the same distribution.
    It assumes that the differences between equal runs are symmetric, which `difference_p` does not.
    """
    from scipy import special

    changes = np.round(np.asarray(differences, dtype=float), 12)
    changes = changes[changes != 0]
    if not changes.size:
        return 1.0
    sizes = np.abs(changes)
    if sizes.min() == sizes.max():
        gains = int((changes > 0).sum())
        return min(1.0, 2 * float(special.bdtr(min(gains, changes.size - gains), changes.size, 0.5)))
    if changes.size > _EXACT_UP_TO:
        distance = max(0.0, abs(changes.sum()) - sizes.min())  # less the continuity correction
        return 2 * float(special.ndtr(-distance / math.sqrt((changes**2).sum())))
    # Whole weights can be convolved. Sizes that fit no grid are rounded, sign unseen, so the test stays exact.
    grids = np.outer(np.arange(1, _LEVELS + 1), sizes / sizes.max())
    fits = np.abs(grids - np.rint(grids)).max(axis=1) < 1e-6
    weights = np.maximum(1, np.rint(grids[fits.argmax() if fits.any() else -1])).astype(int)
    tail = int(min(weights[changes > 0].sum(), weights[changes < 0].sum()))
    chance = np.zeros(tail + 1)
    chance[0] = 1
    for weight in weights:
        chance[weight:] += chance[: max(0, tail + 1 - weight)].copy()
        chance /= 2
    return min(1.0, 2 * float(chance.sum()))


def difference_p(differences: Units, width: float | None) -> float:
    """The two-sided p-value of a mean difference. `width` is the range of graded scores, and None for pass/fail.

    It is the largest of the sign-flip test's and of those behind `difference_interval`, so it is under ALPHA only
    where that interval leaves out zero. Pass/fail cases whose changes have one size take the exact McNemar test alone,
    which is already the stricter of the two at ALPHA.
    """
    p_value = paired_p(differences.totals)
    one_size = len({abs(value) for value in differences.values if value}) <= 1
    if width is None and one_size and not differences.clustered:
        return p_value
    by_student = padded_p(differences, _reach(differences, width))
    if width is None:
        return max(p_value, by_student)
    # The chance that every unit missed a change across the whole scale, were it common enough to cancel the mean.
    all_missed = max(0.0, 1 - abs(fmean(differences.values)) / width) ** differences.effective
    return max(p_value, by_student, float(all_missed))


def padded_p(differences: Units, reach: float) -> float:
    """Student's two-sided test, after adding one loss and one gain of `reach`, which is not 0."""
    from scipy import special

    units = padded(differences, -reach, reach)
    return 2 * float(special.stdtr(units.effective - 1, -abs(fmean(units.values)) / units.standard_error))


def difference_interval(differences: Units, width: float | None) -> Interval:
    """Student's 95% interval for the mean difference, after adding one loss and one gain like those seen.

    For graded scores it reaches at least `unseen_margin` to each side of the mean.
    """
    reach = _reach(differences, width)
    low, high = padded_interval(differences, -reach, reach)
    mean, margin = fmean(differences.values), unseen_margin(differences.effective, width)
    return min(low, mean - margin), max(high, mean + margin)


def unseen_margin(n: float, width: float | None) -> float:
    """How far changes of `width` could move a mean, though none is among `n` units. 0 for pass/fail.

    This is the rule of three (Hanley and Lippman-Hand, 1983): about 3 in n may differ from all those seen.
    """
    return width * (1 - math.pow(ALPHA, 1 / n)) if width else 0.0


def _reach(differences: Units, width: float | None) -> float:
    """The size of the added loss and gain: the largest change seen, or with none, the whole scale.

    Pass/fail cases with repeats take the typical change, since a larger one would cost them power.
    """
    if width is None and not differences.clustered:
        return _typical(differences, width)
    return max(map(abs, differences.values)) or width or 1.0


def _typical(differences: Units, width: float | None) -> float:
    """The median size of a change. Where nothing changed it is half of `width`, or 1 for pass/fail."""
    pairs = zip(differences.values, differences.totals, strict=True)
    sizes = [abs(value) for value, total in pairs if value and round(total, 12)]
    if sizes:
        return median(sizes)
    return width / 2 if width else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) correction: the chance of any false verdict among them all stays at ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def cases_to_detect(gap: float, spread: float) -> int:
    """Cases needed to show `gap` at 5% with 80% power, where the differences have variance `spread`."""
    return math.ceil((Z + _Z_POWER) ** 2 * spread / gap**2)


def detectable_gap(differences: Units, width: float | None) -> float | None:
    """The gap that this many units would show four times in five. None if they are too few to show any."""
    n, error = len(differences.values), differences.standard_error
    if n < FEWEST_CHANGES:
        return None
    margin = max(Z * error, unseen_margin(differences.effective, width))
    return max(margin + _Z_POWER * error, FEWEST_CHANGES * _typical(differences, width) / n)


def units_to_settle(differences: Units, width: float | None) -> int:
    """About how many units like these would show the gap seen, or with none, half of the detectable one.

    Always more than there are.
    """
    n = len(differences.values)
    typical, spread = _typical(differences, width), n * differences.standard_error**2
    gap = abs(round(fmean(differences.values), 12)) or (detectable_gap(differences, width) or typical) / 2
    needs = [cases_to_detect(gap, spread), FEWEST_CHANGES * max(1, typical / gap), n + 1]
    if width:  # solve gap = unseen / count + noise / sqrt(count), where unseen / count is the rule of three
        unseen, noise = -math.log(ALPHA) * width * n / differences.effective, _Z_POWER * math.sqrt(spread)
        needs.append(((noise + math.sqrt(noise**2 + 4 * gap * unseen)) / (2 * gap)) ** 2)
    return math.ceil(max(needs))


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
