"""The test of one metric between two runs, and the verdicts of a family of such tests."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..stats import paired, sequential
from ..stats.intervals import ALPHA, Interval
from .scoreboard import ByCase, Scoreboard


@dataclass
class Difference:
    """Candidate minus base, on the cases that both have a score for."""

    n: int = 0
    base_mean: float | None = None
    candidate_mean: float | None = None
    difference: float | None = None
    interval: Interval | None = None
    standard_error: float | None = None
    gains: int = 0
    losses: int = 0
    p_value: float = 1.0
    p_adjusted: float = 1.0
    verdict: str = "unclear"
    held_back: bool = False
    """Whether it looks better only while its unscored and missing cases are left out."""
    detectable_difference: float | None = None
    cases_needed: int | None = None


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

    def on(self, cases: Sequence[Hashable]) -> Difference:
        """`cases` are ones that the base has a score for. The verdict, and `p_adjusted`, still await `settle`."""
        both = [key for key in cases if key in self.candidate]
        if not both:
            return Difference()
        before, after = [self.base[key] for key in both], [self.candidate[key] for key in both]
        changes = [round(new - old, 12) if new != old else 0.0 for old, new in zip(before, after, strict=True)]
        n, change = len(both), fmean(changes)
        direction, reach = self.scoreboard.direction, self.scoreboard.reach

        p_value = self._p(changes)
        if self.like_for_like and not self.sequential:
            # One try against a mean of many is lopsided even between equal systems, which would fool the test.
            even = [self.like_for_like.get(key, own) for key, own in zip(both, changes, strict=True)]
            p_value = max(p_value, self._p_towards(even, change))
        p_guarded = p_value
        if self.at_worst is not None and change * direction > 0:
            worst = [self.at_worst[key] - self.base[key] for key in cases if key in self.at_worst]
            p_guarded = max(p_value, self._p_towards(worst, direction))

        detectable = paired.detectable_gap(changes, reach)
        gap_to_settle = abs(change) or (detectable or reach) / 2
        improvements = np.array(changes) * direction
        return Difference(
            n=n,
            base_mean=fmean(before),
            candidate_mean=fmean(after),
            difference=change,
            interval=self._interval(changes, p_value),
            standard_error=math.sqrt(improvements.var(ddof=1) / n) if n > 1 else 0.0,
            gains=int((improvements > 0).sum()),
            losses=int((improvements < 0).sum()),
            p_value=p_value,
            p_adjusted=p_guarded,
            held_back=p_value <= ALPHA < p_guarded,
            detectable_difference=detectable,
            cases_needed=paired.cases_to_settle(changes, gap_to_settle, reach),
        )

    def _p(self, changes: Sequence[float]) -> float:
        if self.sequential:
            return sequential.Evidence().add(self._in_spans(changes)).p_value
        return paired.paired_p(changes)

    def _p_towards(self, changes: Sequence[float], side: float) -> float:
        """Changes whose mean does not have the sign of `side` are no evidence for it."""
        return self._p(changes) if fmean(changes) * side > 0 else 1.0

    def _in_spans(self, changes: Sequence[float]) -> list[float]:
        span = self.scoreboard.span
        return [change / span for change in changes]

    def _interval(self, changes: Sequence[float], p_value: float) -> Interval:
        span = self.scoreboard.span
        if self.sequential:
            low, high = (end * span for end in sequential.confidence_sequence(self._in_spans(changes)))
        else:
            low, high = paired.difference_interval(changes, self.scoreboard.reach, p_value)
        if self.scoreboard.bounds[0] is None:
            return low, high
        return max(low, -span), min(high, span)


def settle(family: Sequence[tuple[Difference, Scoreboard]]) -> None:
    """Give verdicts, so that the chance of any false one in the whole family is at most ALPHA."""
    adjusted = paired.holm([result.p_adjusted for result, _ in family])
    for (result, scoreboard), p_value in zip(family, adjusted, strict=True):
        result.p_adjusted = p_value
        if p_value <= ALPHA and result.difference:
            result.verdict = "better" if result.difference * scoreboard.direction > 0 else "worse"
            result.cases_needed = None
