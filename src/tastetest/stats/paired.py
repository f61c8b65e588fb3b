"""Tests, intervals and power for differences between two runs on the same cases."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean

import numpy as np

from .intervals import ALPHA, Interval, Units, Z, padded, padded_interval, t_quantile

_EXACT_UP_TO, _LEVELS = 200, 120
_WHOLE_NUMBERS_UP_TO = 1000
_Z_POWER = 0.8416212335729143  # 80%
_UNSEEN = -math.log(ALPHA / 2)
FEWEST_CHANGES = 6  # five changes, all one way, still give p = 0.0625


class Gaffke:
    """Gaffke's (2005) test and interval for the mean of independent changes, each from -`width` to `width`.

    Add one unseen change that is as bad as can be, and weight all the changes at random (Dirichlet). The p-value is
    how often the weighted mean reaches zero, and the interval's ends are its quantiles. It assumes no shape.
    Those chances come from the saddlepoint approximation, whose cost is linear in the number of distinct changes.
    """

    def __init__(self, changes: Sequence[float], width: float) -> None:
        values, counts = np.unique(changes, return_counts=True)
        self._width = width
        self._values = np.clip(values / width, -1, 1)
        self._counts = np.append(counts, 1.0)
        self._side = 1 if self._values @ counts > 0 else -1
        self.p_value = self._p_value(changes)
        """Two-sided."""

    def _p_value(self, changes: Sequence[float]) -> float:
        if np.isin(self._values, (-1, 0, 1)).all():  # as with pass/fail, where it is the exact McNemar test
            return sign_p(changes)
        heights = self._heights(self._side)
        tilt = _bisect(lambda tilt: self._tilted_mean(heights, tilt) < 1)
        return min(1.0, 2 * self._chance_below(heights, tilt))

    def interval(self, alpha: float = ALPHA) -> Interval:
        """The interval, by default the 95% one. It leaves out zero exactly where `p_value` is at most `alpha`."""
        return self._lower_bound(1, alpha), -self._lower_bound(-1, alpha)

    def _lower_bound(self, side: int, alpha: float) -> float:
        heights = self._heights(side)
        tilt = _bisect(lambda tilt: self._chance_below(heights, tilt) < alpha / 2)
        bound = self._tilted_mean(heights, tilt) - 1
        if side == self._side and self.p_value <= alpha:  # an exact p-value overrules the approximation
            return max(bound, 1e-9) * self._width
        return min(bound, -1e-9) * self._width

    def _heights(self, side: int) -> np.ndarray:
        """How far each change lies above the worst, in widths, so that 1 is no change. The unseen one comes last."""
        return np.append(1 + side * self._values, 0.0)

    def _tilted_mean(self, heights: np.ndarray, tilt: float) -> float:
        """The mean whose saddlepoint is `tilt`. It rises with `tilt`, from 0 to the plain mean."""
        weights = self._counts / (heights + tilt)
        return float(weights @ heights / weights.sum())

    def _chance_below(self, heights: np.ndarray, tilt: float) -> float:
        """The chance that the weighted mean is under `_tilted_mean`, by Barndorff-Nielsen's (1986) r*."""
        excess = (self._tilted_mean(heights, tilt) - heights) / (heights + tilt)
        deviance = -2 * float(self._counts @ np.log1p(excess))
        if deviance < 1e-4:
            return 0.5
        root, score = math.sqrt(deviance), math.sqrt(self._counts @ excess**2)
        return math.erfc((root + math.log(score / root) / root) / math.sqrt(2)) / 2


def _bisect(is_too_small: Callable[[float], bool]) -> float:
    """The positive number at which `is_too_small` turns false, to about five figures."""
    low, high = 1e-9, 1e5
    for _ in range(22):
        middle = math.sqrt(low * high)
        if is_too_small(middle):
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)


def signs(changes: Sequence[float]) -> tuple[int, int]:
    """How many changes are up, and how many down."""
    rounded = np.round(np.asarray(changes, dtype=float), 12)
    return int((rounded > 0).sum()), int((rounded < 0).sum())


def sign_p(changes: Sequence[float]) -> float:
    """The exact two-sided sign test: do more changes go one way than the other?"""
    ups, downs = signs(changes)
    if abs(ups - downs) <= 1:
        return 1.0
    return min(1.0, 2 * _binomial_tail(min(ups, downs), ups + downs))


def _binomial_tail(heads: int, tosses: int) -> float:
    """The chance of at most `heads` with a fair coin. SciPy takes longer to import than a comparison does to run."""
    tails = tosses - heads
    if tosses <= _WHOLE_NUMBERS_UP_TO:
        exactly = math.comb(tosses, heads) / (1 << tosses)
    else:
        log_ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tails + 1)
        exactly = math.exp(log_ways - tosses * math.log(2))
    one_fewer = np.arange(heads, 0, -1) / np.arange(tails + 1, tosses + 1)  # each chance over the one before
    return exactly * (1 + float(np.cumprod(one_fewer).sum()))


def paired_p(differences: Sequence[float]) -> float:
    """The two-sided sign-flip test: could each difference as well have had the other sign?

    Where all changes have one size, as with pass/fail, it is the exact McNemar test. Otherwise it is
    exact up to 200 changes, and beyond that takes the normal limit of the same distribution.
    It assumes that the differences between equal runs are symmetric.
    """
    changes = np.round(np.asarray(differences, dtype=float), 12)
    changes = changes[changes != 0]
    if not changes.size:
        return 1.0
    sizes = np.abs(changes)
    if sizes.min() == sizes.max():
        return sign_p(differences)
    if changes.size > _EXACT_UP_TO:
        distance = max(0.0, abs(changes.sum()) - sizes.min())  # less the continuity correction
        return math.erfc(distance / math.sqrt(2 * (changes**2).sum()))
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


def clustered_p(differences: Units, width: float | None) -> float:
    """The two-sided p-value of a mean difference over clusters. `width` is the range of grades, or None for pass/fail.

    It is the largest of the sign-flip test's and of those behind `clustered_interval`, so it is under ALPHA only
    where that interval leaves out zero.
    """
    p_value = max(paired_p(differences.totals), padded_p(differences, _reach(differences, width)))
    if width is None:
        return p_value
    # The chance that every unit missed a change across the whole scale, were it common enough to cancel the mean.
    all_missed = max(0.0, 1 - abs(fmean(differences.values)) / width) ** differences.effective
    return max(p_value, float(all_missed))


def padded_p(differences: Units, reach: float) -> float:
    """Student's two-sided test, after adding one loss and one gain of `reach`, which is not 0."""
    from scipy import special

    units = padded(differences, -reach, reach)
    return 2 * float(special.stdtr(units.effective - 1, -abs(fmean(units.values)) / units.standard_error))


def clustered_interval(differences: Units, width: float | None, alpha: float = ALPHA) -> Interval:
    """Student's interval for the mean difference, after adding one loss and one gain like those seen.

    It reaches at least `_unseen_margin` to each side of the mean, but not back across zero for pass/fail scores.
    """
    reach = _reach(differences, width)
    low, high = widened(padded_interval(differences, -reach, reach), differences.effective, alpha)
    mean, margin = fmean(differences.values), _unseen_margin(differences.effective, width or 1.0, alpha)
    if width or low <= 0:
        low = min(low, mean - margin)
    if width or high >= 0:
        high = max(high, mean + margin)
    return low, high


def widened(interval: Interval, units: float, alpha: float) -> Interval:
    """Stretch a 95% interval of Student's kind, on this many units, so that it misses only `alpha` of the time."""
    ratio = t_quantile(units - 1, alpha) / t_quantile(units - 1)
    low, high = interval
    extra = (ratio - 1) * (high - low) / 2
    return low - extra, high + extra


def _unseen_margin(n: float, width: float, alpha: float = ALPHA) -> float:
    """How far changes of `width` could move a mean, though none is among `n` units.

    This is the rule of three (Hanley and Lippman-Hand, 1983): about 3 in n may differ from all those seen.
    """
    return width * (1 - math.pow(alpha, 1 / n))


def _reach(differences: Units, width: float | None) -> float:
    """The size of the added loss and gain: the largest change seen, or with none, the whole scale."""
    return max(map(abs, differences.values)) or width or 1.0


def _typical(differences: Units, width: float | None) -> float:
    """The median size of a change. Where nothing changed it is half of `width`, or 1 for pass/fail."""
    sizes = np.abs(differences.values)
    sizes = sizes[(sizes != 0) & (np.round(differences.totals, 12) != 0)]
    if sizes.size:
        return float(np.median(sizes))
    return width / 2 if width else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) correction: the chance of any false verdict among them all stays at ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def cases_to_detect(gap: float, spread: float, alpha: float = ALPHA) -> int:
    """Cases needed to show `gap` at level `alpha` with 80% power, where the differences have variance `spread`."""
    return math.ceil((NormalDist().inv_cdf(1 - alpha / 2) + _Z_POWER) ** 2 * spread / gap**2)


def detectable_gap(differences: Units, width: float | None) -> float | None:
    """The gap that this many units would show four times in five. None if they are too few to show any."""
    n, error = len(differences.values), differences.standard_error
    if n < FEWEST_CHANGES:
        return None
    noise = (Z + _Z_POWER) * error
    if width:  # `units_to_show`, solved for the gap
        unseen = _UNSEEN * width / differences.effective
        gap = unseen / 2 + math.hypot(unseen / 2, noise)
        return gap if gap <= width else None
    return max(noise, FEWEST_CHANGES * _typical(differences, width) / n)


def units_to_show(gap: float, spread: float, width: float, alpha: float = ALPHA) -> int:
    """About how many units put a bound within `gap` of the true mean four times in five, by Gaffke's method.

    Some are for the noise, whose variance is `spread`, and the rest outweigh the unseen change of `width`.
    """
    return cases_to_detect(gap, spread, alpha) + math.ceil(-math.log(alpha / 2) / math.log1p(gap / width))


def units_to_settle(differences: Units, width: float | None) -> int:
    """About how many units like these would show the gap seen, or with none, half of the detectable one.

    Always more than there are.
    """
    n = len(differences.values)
    typical, spread = _typical(differences, width), n * differences.standard_error**2
    gap = abs(round(fmean(differences.values), 12)) or (detectable_gap(differences, width) or typical) / 2
    needs = [cases_to_detect(gap, spread), FEWEST_CHANGES * max(1, typical / gap), n + 1]
    if width:
        needs.append(units_to_show(gap, spread, width * n / differences.effective))
    return math.ceil(max(needs))
