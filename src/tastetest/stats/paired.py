"""Tests, intervals and power for differences between two runs on the same cases."""

import math
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np
from scipy import special

from .intervals import ALPHA, Interval, Z, padded_interval

_EXACT_UP_TO, _LEVELS = 200, 120
_Z_POWER = 0.8416212335729143  # 80%
FEWEST_CHANGES = 6  # five changes, all one way, still give p = 0.0625


def paired_p(differences: Sequence[float]) -> float:
    """The two-sided sign-flip test: could each difference as well have had the other sign?

    Where all changes have one size, as with pass/fail, it is the exact McNemar test. Otherwise it is
    exact up to 200 changes, and beyond that takes the normal limit of the same distribution.
    """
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


def difference_interval(differences: Sequence[float], reach: float, p_value: float) -> Interval:
    """A 95% interval for the mean difference. `reach` is a change that a case could plausibly show.

    Where the exact test has ruled out zero, the interval does not cross it.
    """
    reach = max(reach, max(map(abs, differences)))
    low, high = padded_interval(differences, -reach, reach)
    if p_value > ALPHA:
        return low, high
    return (max(low, 0.0), high) if fmean(differences) > 0 else (low, min(high, 0.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) correction: the chance of any false verdict among them all stays at ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def cases_to_detect(gap: float, spread: float) -> int:
    """Cases needed to show `gap` at 5% with 80% power, where the differences have variance `spread`."""
    return math.ceil((Z + _Z_POWER) ** 2 * spread / gap**2)


def detectable_gap(differences: Sequence[float], reach: float) -> float | None:
    """The gap that this many cases would show four times in five. None if they are too few to show any."""
    n = len(differences)
    if n < FEWEST_CHANGES:
        return None
    typical = median([abs(change) for change in differences if change] or [reach])
    return max((Z + _Z_POWER) * math.sqrt(np.var(differences, ddof=1) / n), FEWEST_CHANGES * typical / n)


def cases_to_settle(differences: Sequence[float], gap: float, reach: float) -> int:
    """About how many cases like these would show `gap`. Always more than there are."""
    typical = median([abs(change) for change in differences if change] or [reach])
    fewest = math.ceil(FEWEST_CHANGES * max(1, typical / gap))
    spread = float(np.var(differences, ddof=1)) if len(differences) > 1 else 0.0
    return max(cases_to_detect(gap, spread), fewest, len(differences) + 1)
