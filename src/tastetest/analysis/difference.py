"""The test of one metric between two runs, and the verdicts of a family of such tests."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..core.errors import UsageError
from ..stats import paired, sequential
from ..stats.intervals import ALPHA, Interval, Units
from ..stats.paired import amount_interval, amount_p, winsorize
from ..stats.sequential import look_penalty
from .race import stopping_flag
from .scoreboard import ByCase, Difference, Scoreboard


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

    def __post_init__(self) -> None:
        if self.sequential and self.scoreboard.cluster_of:
            flag = stopping_flag(each.run for each in self.scoreboard.runs)
            raise UsageError(
                f"A run that could stop early ({flag}) was tested case by case, so it cannot be compared by "
                f"cluster. Run it again without {flag}, or leave out the cluster column."
            )

    def on(self, cases: Sequence[Hashable]) -> Difference:
        """Test the change on `cases`, all of which the base has scored. `assign_verdicts` then gives the verdict."""
        both = [key for key in cases if key in self.candidate]
        if not both:
            return Difference()
        before = [self.base[key] for key in both]
        after = [self.candidate[key] for key in both]
        changes = dict.fromkeys(both, 0.0)
        for key, old, new in zip(both, before, after, strict=True):
            if new != old:
                changes[key] = round(new - old, 12)
        n = len(both)
        change = fmean(changes.values())
        units = self.scoreboard.units(changes)
        direction = self.scoreboard.direction
        width = self._width(units)
        for_power = winsorize(units) if self.scoreboard.usage else units

        p_value = self._p(units)
        if self.like_for_like and not self.sequential:
            # One try against a mean of many is lopsided even between equal systems, which would fool the test.
            even = {key: self.like_for_like.get(key, own) for key, own in changes.items()}
            p_value = max(p_value, self._p_towards(even, change))
        p_guarded = p_value
        if self.at_worst is not None and change * direction > 0:
            worst = {key: self.at_worst[key] - self.base[key] for key in cases if key in self.at_worst}
            p_guarded = max(p_value, self._p_towards(worst, direction))

        improvements = np.array(list(changes.values())) * direction
        return Difference(
            n=n,
            base_mean=fmean(before),
            candidate_mean=fmean(after),
            difference=change,
            interval=self._interval(units),
            standard_error=units.standard_error,
            gains=int((improvements > 0).sum()),
            losses=int((improvements < 0).sum()),
            p_value=p_value,
            p_adjusted=p_guarded,
            held_back=p_value <= ALPHA < p_guarded,
            detectable_difference=paired.detectable_gap(for_power, width),
            cases_needed=math.ceil(paired.units_to_settle(for_power, width) * n / len(units.values)),
            clusters=len(units.values) if self.scoreboard.cluster_of else None,
        )

    def _width(self, changes: Units) -> float | None:
        """How far apart two scores could be. Usage has no range, so where none of it changed, its mean stands in."""
        if self.scoreboard.usage and not any(changes.values):
            return fmean(self.base.values()) or self.scoreboard.span
        return self.scoreboard.width

    def _p(self, changes: Units) -> float:
        if self.sequential:
            return sequential.Evidence().add(self._in_spans(changes)).p_value
        if self.scoreboard.usage:
            return amount_p(changes)
        return paired.difference_p(changes, self.scoreboard.width)

    def _p_towards(self, changes: ByCase, side: float) -> float:
        """The p-value of changes whose mean has the sign of `side`, and 1 for any others."""
        if fmean(changes.values()) * side > 0:
            return self._p(self.scoreboard.units(changes))
        return 1.0

    def _in_spans(self, changes: Units) -> list[float]:
        """The changes as fractions of the scale, which is what the sequential tests take."""
        span = self.scoreboard.span
        return [change / span for change in changes.values]

    def _interval(self, changes: Units) -> Interval:
        span = self.scoreboard.span
        if self.sequential:
            low, high = sequential.confidence_sequence(self._in_spans(changes))
            low, high = low * span, high * span
        elif self.scoreboard.usage and any(changes.values):
            low, high = amount_interval(changes)
        else:
            low, high = paired.difference_interval(changes, self._width(changes))
        if self.scoreboard.bounds[0] is None or self.scoreboard.usage:
            return low, high
        return max(low, -span), min(high, span)


def assign_verdicts(family: Sequence[tuple[Difference, Scoreboard]], look: int = 1) -> None:
    """Give verdicts, so that the chance of any false one in the whole family is at most ALPHA.

    `look` counts the times that `improve` has tried for a gain on these cases.
    """
    adjusted = paired.holm([result.p_adjusted for result, _ in family])
    for (result, scoreboard), p_value in zip(family, adjusted, strict=True):
        is_gain = (result.difference or 0) * scoreboard.direction > 0
        result.p_adjusted = p_value
        if is_gain:
            result.p_adjusted = min(1.0, p_value * look_penalty(look))
        if result.p_adjusted <= ALPHA and result.difference:
            result.verdict = "better" if is_gain else "worse"
            result.cases_needed = None
