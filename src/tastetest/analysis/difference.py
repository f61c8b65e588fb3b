"""The test of one metric between two runs, and the verdicts of a family of such tests."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..core.errors import UsageError
from ..stats import paired, sequential
from ..stats.f1 import UNSCORED, macro_f1_change
from ..stats.intervals import ALPHA, Interval, Units
from ..stats.paired import amount_interval, amount_p, winsorize
from ..stats.sequential import look_penalty
from .classes import ClassBoard, Guesses
from .scoreboard import ByCase, Scoreboard, ScoredRun, stopping_flag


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
    clusters: int | None = None
    """How many clusters the `n` cases fall in, where those are the unit of the test."""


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
        """`cases` are ones that the base has a score for. The verdict, and `p_adjusted`, still await `assign_verdicts`."""
        both = [key for key in cases if key in self.candidate]
        if not both:
            return Difference()
        before, after = [self.base[key] for key in both], [self.candidate[key] for key in both]
        changes = {
            key: round(new - old, 12) if new != old else 0.0 for key, old, new in zip(both, before, after, strict=True)
        }
        n, change, units = len(both), fmean(changes.values()), self.scoreboard.units(changes)
        direction, width = self.scoreboard.direction, self._width(units)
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
        """Usage has no range. Where none of it changed, its mean says how large an unseen change might be."""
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
        """Changes whose mean does not have the sign of `side` are no evidence for it."""
        return self._p(self.scoreboard.units(changes)) if fmean(changes.values()) * side > 0 else 1.0

    def _in_spans(self, changes: Units) -> list[float]:
        span = self.scoreboard.span
        return [change / span for change in changes.values]

    def _interval(self, changes: Units) -> Interval:
        span = self.scoreboard.span
        if self.sequential:
            low, high = (end * span for end in sequential.confidence_sequence(self._in_spans(changes)))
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
        result.p_adjusted = min(1.0, p_value * look_penalty(look)) if is_gain else p_value
        if result.p_adjusted <= ALPHA and result.difference:
            result.verdict = "better" if is_gain else "worse"
            result.cases_needed = None


def macro_f1_difference(
    board: ClassBoard,
    base: ScoredRun,
    candidate: ScoredRun,
    cases: Sequence[Hashable],
    *,
    sequential: bool,
    with_unscored: bool = False,
) -> Difference:
    """On those of `cases` that both runs scored, or `with_unscored`, that both have. The verdict awaits `assign_verdicts`.

    A gain must also hold when the candidate's unscored and missing cases count as wrong. Runs that could stop early
    (`sequential`) get their figures and no test, since this one does not allow for a choice of when to stop.
    `gains` and `losses` count the cases that became right and wrong.
    """
    of_base, of_candidate = (board.guesses(each, with_unscored=with_unscored) for each in (base, candidate))
    before = {key: of_base[key] for key in cases if key in of_base and key in of_candidate}
    after = {key: of_candidate[key] for key in before}
    if not before:
        return Difference()
    old, new = board.answers(before), board.answers(after)
    moves = [
        after[key].count(board.truth[key]) * len(own) - own.count(board.truth[key]) * len(after[key])
        for key, own in before.items()
    ]
    result = Difference(
        n=len(before),
        base_mean=old.macro_f1,
        candidate_mean=new.macro_f1,
        difference=round(new.macro_f1 - old.macro_f1, 12),
        gains=sum(move > 0 for move in moves),
        losses=sum(move < 0 for move in moves),
        clusters=len(old.unit_sizes) if board.cluster_of else None,
    )
    if sequential:
        return result

    change = macro_f1_change(old, new)
    result.interval, result.standard_error = change.interval, change.units.standard_error
    result.p_value = change.p_value
    if any(len(own) != len(after[key]) for key, own in before.items()):
        # One try and a mean of many cannot be swapped, so a verdict must also hold on as many repeats of each.
        even_before = {key: own[: len(after[key])] for key, own in before.items()}
        even_after = {key: own[: len(before[key])] for key, own in after.items()}
        result.p_value = max(result.p_value, _p_towards(board, even_before, even_after, change.difference))
    result.p_adjusted = result.p_value

    whole = {key: of_base[key] for key in cases if key in of_base}
    if change.difference > 0 and not with_unscored and (candidate.unscored or len(whole) > len(before)):
        given = board.guesses(candidate)
        at_worst = {key: given.get(key, [UNSCORED]) for key in whole}
        result.p_adjusted = max(result.p_value, _p_towards(board, whole, at_worst, 1))
        result.held_back = result.p_value <= ALPHA < result.p_adjusted

    units = change.units
    result.detectable_difference = paired.detectable_gap(units, None)
    result.cases_needed = math.ceil(paired.units_to_settle(units, None) * fmean(old.unit_sizes))
    return result


def _p_towards(board: ClassBoard, before: Guesses, after: Guesses, side: float) -> float:
    """A change that does not have the sign of `side` is no evidence for it."""
    change = macro_f1_change(board.answers(before), board.answers(after))
    return change.p_value if change.difference * side > 0 else 1.0
