"""The test of one metric between two runs, and the verdicts of a family of such tests."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, median
from typing import cast

import numpy as np

from ..core.errors import UsageError
from ..stats import paired, sequential
from ..stats.intervals import ALPHA, Interval, Units
from ..stats.sequential import look_penalty
from .race import stopping_flag
from .scoreboard import ByCase, Difference, Scoreboard, ScoredRun


@dataclass
class PairedTest:
    """The test of one metric between two runs, on any subset of their cases."""

    scoreboard: Scoreboard
    base: ByCase
    candidate: ByCase
    like_for_like: ByCase
    sequential: bool
    at_worst: ByCase | None = None
    """The candidate's scores with its gaps filled by the worst score, if it has gaps."""
    alpha: float = ALPHA
    """How often its intervals may miss."""
    runs: tuple[ScoredRun, ScoredRun] = field(kw_only=True)
    """Whose scores `base` and `candidate` are."""

    def __post_init__(self) -> None:
        if self.sequential and self.scoreboard.cluster_of:
            flag = stopping_flag(each.run for each in self.scoreboard.runs)
            raise UsageError(
                f"A run that could stop early ({flag}) was tested case by case, so it cannot be compared by "
                f"cluster. Run it again without {flag}, or leave out the cluster column."
            )

    def on(self, cases: Sequence[Hashable]) -> Difference:
        """Test the change on `cases`, all of which the base has scored. `assign_verdicts` then gives the verdict."""
        result = self._on(cases)
        if not result.n or not self._other_readings:
            return result
        others = [test._on(cases) for test in self._other_readings]
        return held_to_all(result, others, self.scoreboard.direction)

    @cached_property
    def _other_readings(self) -> list["PairedTest"]:
        """This test under each other way of counting the answers that may be misread."""
        tests = []
        for readings in self.scoreboard.other_readings(*self.runs):
            of_base, of_candidate = map(_moves, self.runs, readings)
            even = {}
            for key, change in self.like_for_like.items():
                even[key] = change + of_candidate.get(key, 0) - of_base.get(key, 0)
            base, candidate = _moved(self.base, of_base), _moved(self.candidate, of_candidate)
            at_worst = self.at_worst and _moved(self.at_worst, of_candidate)
            tests.append(replace(self, base=base, candidate=candidate, like_for_like=even, at_worst=at_worst))
        return tests

    def _on(self, cases: Sequence[Hashable]) -> Difference:
        both = [key for key in cases if key in self.candidate]
        if not both:
            return Difference()
        before = [self.base[key] for key in both]
        after = [self.candidate[key] for key in both]
        changes = _rounded(np.subtract(after, before))
        board, n = self.scoreboard, len(both)
        units = board.units_of(both, changes)
        gains, losses = paired.signs(changes)[:: board.direction]
        ups, downs = paired.signs(units.totals)
        result = Difference(
            n=n,
            base_mean=fmean(before),
            candidate_mean=fmean(after),
            difference=fmean(changes),
            standard_error=units.standard_error,
            gains=gains,
            losses=losses,
            most_cases_counts=(ups, downs) if board.direction > 0 else (downs, ups),
            clusters=len(units.values) if board.cluster_of else None,
        )
        change = round(result.difference or 0, 12)
        at_worst = even = None
        if self.at_worst is not None:
            at_worst = board.units({key: self.at_worst[key] - self.base[key] for key in cases if key in self.at_worst})
        if self.like_for_like:
            # One try against a mean of many is lopsided even between equal systems, which would fool a test of signs.
            even = board.units_of(both, list(map(self.like_for_like.get, both, changes)))

        # Runs that could stop early watched the mean, and get no second test.
        tests_mean = board.has_range or (self.sequential and not board.usage)
        if not (tests_mean and self.sequential):
            sign_p, guarded = self._guarded(self._sign_p, units, ups - downs, at_worst, even)
            result.most_cases_p = sign_p
            if change * (ups - downs) > 0 or not (change or tests_mean):
                result.most_cases_p_adjusted = guarded
                result.held_back = sign_p <= ALPHA < guarded
        if not tests_mean:
            result.p_value, result.p_adjusted = result.most_cases_p, result.most_cases_p_adjusted
            result.medians = median(before), median(after)
            return result

        result.p_value, result.p_adjusted = self._guarded(
            self._mean_p, units, change, at_worst, even if units.clustered else None
        )
        result.held_back |= result.p_value <= ALPHA < result.p_adjusted
        result.interval = self._interval(units)
        result.detectable_difference = paired.detectable_gap(units, board.width)
        result.cases_needed = math.ceil(paired.units_to_settle(units, board.width) * n / len(units.values))
        return result

    def _guarded(
        self,
        test: Callable[[Units, float], float],
        changes: Units,
        side: float,
        at_worst: Units | None,
        even: Units | None,
    ) -> tuple[float, float]:
        """A test's p-value towards `side`, and the same once a gain has to hold with the candidate's gaps too.

        Both have to hold on `even`, the changes over equally many repeats.
        """
        p_value = test(changes, side)
        if even is not None:
            p_value = max(p_value, test(even, side))
        if at_worst is not None and side * self.scoreboard.direction > 0:
            return p_value, max(p_value, test(at_worst, side))
        return p_value, p_value

    def _mean_p(self, changes: Units, side: float) -> float:
        """The p-value of changes whose mean has the sign of `side`, and 1 for any others."""
        if fmean(changes.values) * side <= 0:
            return 1.0
        if self.sequential:
            return sequential.Evidence().add(self._in_spans(changes)).p_value
        if changes.clustered:
            return paired.clustered_p(changes, self.scoreboard.width)
        return paired.Gaffke(changes.values, self.scoreboard.width or 1.0).p_value

    def _sign_p(self, changes: Units, side: float) -> float:
        """The p-value of changes of which most have the sign of `side`, and 1 for any others."""
        ups, downs = paired.signs(changes.totals)
        if (ups - downs) * side <= 0:
            return 1.0
        if self.sequential:
            return sequential.Evidence().add([(each > 0) - (each < 0) for each in changes.totals]).p_value
        return paired.sign_p(changes.totals)

    def _in_spans(self, changes: Units) -> list[float]:
        """The changes as fractions of the scale, which is what the sequential tests take."""
        span = self.scoreboard.span
        return [change / span for change in changes.values]

    def _interval(self, changes: Units) -> Interval:
        span = self.scoreboard.span
        if self.sequential:
            low, high = sequential.confidence_sequence(self._in_spans(changes), self.alpha)
            low, high = low * span, high * span
        elif changes.clustered:
            low, high = paired.clustered_interval(changes, self.scoreboard.width, self.alpha)
        else:
            return paired.Gaffke(changes.values, self.scoreboard.width or 1.0).interval(self.alpha)
        if self.scoreboard.bounds[0] is None:
            return low, high
        return max(low, -span), min(high, span)


def _moves(scores: ScoredRun, reading: ScoredRun) -> ByCase:
    """How far each case's score is moved by another reading."""
    given = scores.by_case()
    return {key: score - given[key] for key, score in reading.by_case().items() if score != given[key]}


def _moved(scores: ByCase, moves: ByCase) -> ByCase:
    return {key: score + moves.get(key, 0) for key, score in scores.items()}


def held_to_all(result: Difference, others: Sequence[Difference], direction: int) -> Difference:
    """`result`, with p-values and an interval that also hold for its results under `Scoreboard.other_readings`."""
    readings = [result, *others]
    gains = [(each.difference or 0) * direction for each in readings]
    agree = min(gains) > 0 or max(gains) < 0
    shown = [min(each.p_adjusted, each.most_cases_p_adjusted) for each in readings]
    held = replace(result, if_right=(others[0].base_mean or 0, others[0].candidate_mean or 0))
    worst = min if direction > 0 else max
    if_wrong = worst(each.base_mean or 0 for each in readings), worst(each.candidate_mean or 0 for each in readings)
    if if_wrong != (result.base_mean or 0, result.candidate_mean or 0):
        held.if_wrong = if_wrong
    changes = [round(each.difference or 0, 12) for each in readings]
    held.difference_range = min(changes), max(changes)
    losses = [p_value for p_value, gain in zip(shown, gains, strict=True) if gain < 0]
    held.loss_p = min([*losses, *(each.loss_p for each in readings)])
    for name in ("p_value", "p_adjusted", "most_cases_p", "most_cases_p_adjusted"):
        setattr(held, name, max(getattr(each, name) for each in readings) if agree else 1.0)
    held.rests_on_reading = min(shown) <= ALPHA < min(held.p_adjusted, held.most_cases_p_adjusted)
    if ends := [end for each in readings for end in each.interval or ()]:
        held.interval = min(ends), max(ends)
    if not agree and any(gains):
        held.cases_needed = held.detectable_difference = None  # more cases would not make them agree
    return held


def _rounded(changes: np.ndarray) -> Sequence[float]:
    """The changes without their floating-point error, as plain floats that NumPy can take back without a copy."""
    distinct, places = np.unique(changes, return_inverse=True)
    rounded = np.array([round(change, 12) for change in distinct.tolist()], dtype=float)
    return cast("Sequence[float]", rounded[places].data)


def cases_for_margin(board: Scoreboard, result: Difference, margin: float, alpha: float = ALPHA) -> int | None:
    """About how many cases like these would show, four times in five, that the candidate is within `margin`.

    It is more than there are. None if more would not help: the loss seen is as large, or there is no interval.
    """
    if result.interval is None:
        return None
    gap = round(margin + result.least_gain(board.direction), 12)
    if gap <= 0:
        return None
    units = result.clusters or result.n
    needed = paired.units_to_show(gap, units * (result.standard_error or 0) ** 2, board.width or board.span, alpha)
    return math.ceil(max(needed, units + 1) * result.n / units)


def assign_verdicts(family: Sequence[tuple[Difference, Scoreboard]], look: int = 1) -> None:
    """Give both statements, so that for each the chance of any false one in the whole family is at most ALPHA.

    `look` counts the times that `improve` has tried for a gain on these cases.
    """
    on_mean = paired.holm([result.p_adjusted for result, _ in family])
    on_cases = paired.holm([result.most_cases_p_adjusted for result, _ in family])
    for (result, scoreboard), mean_p, cases_p in zip(family, on_mean, on_cases, strict=True):
        gains, losses = result.most_cases_counts
        gain = (result.difference or 0) * scoreboard.direction
        if result.medians:  # the sign test is the only test, and the mean must not point the other way
            is_opposed = round(gain, 12) * (gains - losses) < 0
            gain = gains - losses
            mean_p = cases_p = 1.0 if is_opposed else mean_p
        result.verdict, result.p_adjusted = _verdict(gain, mean_p, look)
        result.most_cases, result.most_cases_p_adjusted = _verdict(gains - losses, cases_p, look)
        result.may_be_worse = result.shows("worse") or result.loss_p * len(family) <= ALPHA
        if result.verdict != "unclear":
            result.cases_needed = None


def _verdict(gain: float, p_value: float, look: int) -> tuple[str, float]:
    """A verdict and its p-value, which for a gain is corrected for `look`."""
    if gain > 0:
        p_value = min(1.0, p_value * look_penalty(look))
    if p_value > ALPHA or not gain:
        return "unclear", p_value
    return "better" if gain > 0 else "worse", p_value
