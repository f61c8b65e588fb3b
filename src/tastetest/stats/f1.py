"""Precision, recall and macro-F1 of a classifier, with an interval, and the test of a difference between two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.scale import NO_CLASS, UNSCORED
from .intervals import Interval, Units, Z, padded_interval, t_quantile, wilson
from .paired import padded_p

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
_EXACT_UP_TO = 13
_DRAWS, _DRAWS_IF_MANY, _MANY = 9_999, 1_999, 5_000
_CELLS_AT_ONCE = 2_000_000


def f1_scores(hits: Floats, support: Floats, named: Floats) -> Floats:
    """Each class's F1, from how often it was rightly named, was true and was named. 0 where it was never true."""
    is_true = support > 1e-9
    return np.where(is_true, 2 * hits / np.where(is_true, support + named, 1.0), 0.0)


@dataclass
class Answers:
    """A classifier's trials, of which there is at least one. Each array has an entry for each trial.

    Classes and units are numbered from 0. The weights of a case's repeats add up to 1.
    """

    true: Integers
    predicted: Integers
    weight: Floats
    unit: Integers
    """The trial's case, or its cluster. No number is skipped."""
    classes: int
    label_sets: Sequence[Sequence[int]] | None = None
    """With several labels a case, `true` and `predicted` number these sets of classes."""

    @cached_property
    def entries(self) -> tuple[Integers, Integers, Floats]:
        """Each unit and class that meet, and for each such pair its hits, support and times named, as three rows."""
        named = np.where(self.predicted == UNSCORED, self.true, self.predicted)
        if self.label_sets is not None:
            return self._entries_of_sets(self.label_sets, named)
        says = named != NO_CLASS
        pairs = np.concatenate([self.unit * self.classes + self.true, (self.unit * self.classes + named)[says]])
        distinct, place = np.unique(pairs, return_inverse=True)
        of_true, of_named = place[: len(self.true)], place[len(self.true) :]
        counts = [
            np.bincount(of_true, self.weight * (self.predicted == self.true), len(distinct)),
            np.bincount(of_true, self.weight, len(distinct)),
            np.bincount(of_named, self.weight[says], len(distinct)),
        ]
        return distinct // self.classes, distinct % self.classes, np.array(counts, dtype=float)

    def _entries_of_sets(self, sets: Sequence[Sequence[int]], named: Integers) -> tuple[Integers, Integers, Floats]:
        """`entries`, where each class of a set is a hit, a miss or a false alarm by itself."""
        from scipy import sparse

        # A row for each set, and an empty last one, which NO_CLASS picks.
        starts = np.cumsum([0, *map(len, sets), 0])
        classes = np.array([number for own in sets for number in own], dtype=np.int64)
        members = sparse.csr_array((np.ones(len(classes)), classes, starts), shape=(len(sets) + 1, self.classes))
        true, given = members[self.true], members[named]
        hits = true.multiply(members[np.maximum(self.predicted, NO_CLASS)])
        weights = sparse.csr_array((self.weight, (self.unit, np.arange(len(self.unit)))))
        tables = [weights @ each for each in (hits, true, given)]
        units, met = (tables[1] + tables[2]).nonzero()
        counts = np.array([table[units, met] for table in tables]) if len(units) else np.zeros((3, 0))
        return units.astype(np.int64), met.astype(np.int64), counts

    @cached_property
    def totals(self) -> Floats:
        """For each class: its hits, its support and how often it was named, as three rows."""
        _, classes, counts = self.entries
        return np.array([np.bincount(classes, row, self.classes) for row in counts], dtype=float)

    @cached_property
    def averaged(self) -> int:
        """How many classes macro-F1 is the mean of: those that are true of some case."""
        return max(1, int(np.count_nonzero(self.totals[1])))

    @cached_property
    def macro_f1(self) -> float:
        """As scikit-learn's `f1_score(labels=the true classes, average="macro")`."""
        return float(f1_scores(*self.totals).sum() / self.averaged)

    def at_lowest(self, unread: NDArray[np.bool_]) -> "Answers":
        """These answers, where each `unread` one names the wrong class that costs most, or else the next set."""
        predicted = self.predicted.copy()
        if self.label_sets is not None and len(self.label_sets) > 1:
            predicted[unread] = (self.true[unread] + 1) % len(self.label_sets)
        elif self.label_sets is None and self.classes > 1:
            hits, support, named = self.totals.copy()
            for trial in np.flatnonzero(unread):
                costs = f1_scores(hits, support, named) - f1_scores(hits, support, named + self.weight[trial])
                costs[self.true[trial]] = -1
                predicted[trial] = costs.argmax()
                named[predicted[trial]] += self.weight[trial]
        return replace(self, predicted=predicted)

    @cached_property
    def unit_sizes(self) -> Floats:
        """How many cases each unit holds."""
        return np.bincount(self.unit, self.weight).round().astype(np.float64)

    @property
    def effective_units(self) -> float:
        """How many units of equal size these are worth (Kish, 1965)."""
        return float(self.unit_sizes.sum() ** 2 / (self.unit_sizes**2).sum())

    @property
    def effective_cases(self) -> float:
        """How many cases in classes of equal size these are worth, since a rare class weighs as much as any."""
        support = self.totals[1]
        if not support.any():
            return 1.0
        return float(self.averaged**2 / (1 / support[support > 0]).sum())

    def influences(self) -> Floats:
        """Each unit's jackknife pseudo-value (Tukey, 1958), less macro-F1 itself.

        Their standard error is that of macro-F1, and their mean is the correction for its bias.
        A class that is true only in the unit left out leaves the average with it.
        """
        units, classes, counts = self.entries
        scores, rest = f1_scores(*self.totals), self.totals[:, classes] - counts
        count = len(self.unit_sizes)
        total = scores.sum() + np.bincount(units, f1_scores(*rest) - scores[classes], count)
        averaged = self.averaged - np.bincount(units, (counts[1] > 0) & (rest[1] < 1e-9), count)
        without_each: Floats = total / np.maximum(averaged, 1)
        return (len(total) - 1) * (self.macro_f1 - without_each)


def macro_f1_interval(answers: Answers) -> Interval:
    """Wilson's interval, on as many cases as the jackknife's standard error is worth (Korn and Graubard, 1998).

    They are never more than `effective_cases`, so a rare class that happens to be all right does not narrow it.
    Macro-F1 runs low where classes have few cases, so the interval also holds that of the value corrected for bias.
    """
    value, influences = answers.macro_f1, answers.influences()
    variance = float(influences.var(ddof=1)) / len(influences) if len(influences) > 1 else 0.0
    worth = answers.effective_units
    if variance > 1e-18 and 0 < value < 1:
        by_spread = value * (1 - value) / variance
        if answers.unit_sizes.max() > 1:  # a few clusters show their spread only roughly
            by_spread *= (Z / t_quantile(worth - 1)) ** 2
        worth = max(1.0, by_spread)
    worth = min(worth, answers.effective_cases)
    corrected = min(1.0, max(0.0, value + float(influences.mean())))
    ends = (*wilson(value, worth), *wilson(corrected, worth))
    return min(ends), max(ends)


@dataclass
class F1Change:
    """Candidate minus base."""

    difference: float
    p_value: float
    interval: Interval
    units: Units
    """A value for each unit, whose mean is the difference and whose standard error is the jackknife's."""


def macro_f1_change(base: Answers, candidate: Answers, draws: int | None = None) -> F1Change:
    """The change in macro-F1 between two runs on the same cases, with its p-value and interval.

    The interval is Student's on the jackknife's pseudo-values, after adding one loss and one gain. Those are as large
    as the largest seen, and at least what a case of an average class weighs. The p-value is the larger of
    `permutation_p` and that interval's, so it is under 5% only where the interval leaves out zero.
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


def _by_unit(answers: Answers) -> Any:
    """A row for each unit: its hits in each class, and then how often it named each."""
    from scipy import sparse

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
