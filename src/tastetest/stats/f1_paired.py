"""The test and the interval for a difference in macro-F1 between two classifiers, on the same cases and units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .f1 import Answers, Floats, f1_scores
from .intervals import Interval, padded_interval
from .paired import padded_p
from .units import Units

_EXACT_UP_TO = 13
_DRAWS, _DRAWS_IF_MANY, _MANY = 9_999, 1_999, 5_000
_CELLS_AT_ONCE = 2_000_000


@dataclass
class F1Change:
    """Candidate minus base."""

    difference: float
    p_value: float
    interval: Interval
    units: Units
    """A value for each unit, whose mean is the difference and whose standard error is the jackknife's."""


def macro_f1_change(base: Answers, candidate: Answers, draws: int | None = None) -> F1Change:
    """The interval is Student's on the jackknife's pseudo-values, after adding one loss and one gain.

    Those are as large as the largest seen, and at least what a case of an average class weighs. The p-value is the
    larger of `permutation_p` and that interval's, so it is under 5% only where the interval leaves out zero.
    """
    difference = round(candidate.macro_f1 - base.macro_f1, 12)
    influences = candidate.influences() - base.influences()
    values = (influences - influences.mean() + difference).round(12).tolist()
    cases = int(base.unit_sizes.sum())
    units = Units(values, values, base.effective_units, cases)
    reach = max(max(map(abs, values)), len(values) / base.effective_cases)
    p_value = max(permutation_p(base, candidate, draws), padded_p(units, reach))
    low, high = padded_interval(units, -reach, reach)
    return F1Change(difference, p_value, (max(low, -1.0), min(high, 1.0)), units)


def permutation_p(base: Answers, candidate: Answers, draws: int | None = None) -> float:
    """The two-sided paired permutation test (Yeh, 2000): could each unit's answers as well be the other run's?

    It tries every swap of up to 13 units that differ. Beyond that it takes 9,999 seeded draws, or 1,999 for over
    5,000 such units, and counts the observed one among them (Phipson and Smyth, 2010), so it is never 0.
    """
    changes = _by_unit(candidate) - _by_unit(base)
    changes = changes[np.flatnonzero(abs(changes).sum(axis=1) > 1e-9)]
    count = changes.shape[0]
    observed = abs(candidate.macro_f1 - base.macro_f1) - 1e-12
    if not count or observed <= 0:
        return 1.0

    def as_extreme(swaps: Floats) -> int:
        hits, named = np.split((changes.T @ swaps).T, 2, axis=1)
        before = f1_scores(base.totals[0] + hits, base.totals[1], base.totals[2] + named)
        after = f1_scores(candidate.totals[0] - hits, base.totals[1], candidate.totals[2] - named)
        return int((np.abs((after - before).sum(axis=1)) / base.averaged >= observed).sum())

    if count <= _EXACT_UP_TO:
        every_swap = (np.arange(2**count) >> np.arange(count)[:, None]) & 1
        parts = np.array_split(every_swap.astype(float), 1 + 2**count * base.classes // _CELLS_AT_ONCE, axis=1)
        return float(sum(map(as_extreme, parts)) / 2**count)
    draws = draws or (_DRAWS_IF_MANY if count > _MANY else _DRAWS)
    return (1 + sum(map(as_extreme, _random_swaps(count, draws, base.classes)))) / (1 + draws)


def _by_unit(answers: Answers) -> sparse.csr_array:
    """A row for each unit: its hits in each class, and then how often it named each."""
    units, classes, (hits, _, named) = answers.entries
    places = (np.concatenate([units, units]), np.concatenate([classes, classes + answers.classes]))
    shape = (len(answers.unit_sizes), 2 * answers.classes)
    return sparse.csr_array((np.concatenate([hits, named]), places), shape=shape)


def _random_swaps(units: int, draws: int, classes: int) -> Iterator[Floats]:
    """A column for each draw, with 1 where a unit is swapped. They come in parts, to keep memory small."""
    random = np.random.default_rng(0)
    at_once = max(1, _CELLS_AT_ONCE // max(units, 2 * classes))
    for start in range(0, draws, at_once):
        yield random.integers(0, 2, (units, min(at_once, draws - start)), dtype=bool).astype(float)
