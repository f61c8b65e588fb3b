"""The test of macro-F1 between two runs."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean

from ..stats import paired
from ..stats.f1 import UNSCORED, macro_f1_change
from ..stats.intervals import ALPHA
from .classes import ClassBoard, Guesses
from .difference import Difference
from .scoreboard import ScoredRun


def macro_f1_difference(
    board: ClassBoard,
    base: ScoredRun,
    candidate: ScoredRun,
    cases: Sequence[Hashable],
    *,
    sequential: bool,
    with_unscored: bool = False,
) -> Difference:
    """On those of `cases` that both runs scored, or `with_unscored`, that both have. The verdict awaits `settle`.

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
