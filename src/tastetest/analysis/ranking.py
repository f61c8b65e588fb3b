"""Runs in order of merit, and which of them are shown to be behind the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.run import Run
from .class_difference import macro_f1_difference
from .classes import ClassBoard
from .difference import Difference, PairedTest, settle
from .pairing import draw_order
from .scoreboard import Mean, Scoreboard, like_for_like
from .truth import TruthBoard
from .usage import cost_per_answer


@dataclass
class Rank:
    """One run in a ranking."""

    run: Run
    mean: Mean
    """Over the cases that all the runs have. An unscored one counts as the worst score."""
    behind: Difference | None = None
    """Against the best, which itself has None."""
    could_be_worse_by: float = 0.0
    """How far behind the best its interval reaches."""

    @property
    def shown_worse(self) -> bool:
        """Whether it is behind the best by more than noise."""
        return self.behind is not None and self.behind.verdict == "worse"


def rank(scoreboard: Scoreboard) -> list[Rank]:
    """Best first, on the cases that all the runs have. Empty if there are none."""
    runs, worst = scoreboard.runs, scoreboard.worst
    shared = set(runs[0].keys).intersection(*(each.keys for each in runs[1:]))
    cases = [key for key in dict.fromkeys(runs[0].keys) if key in shared]
    scores = {}
    for each in runs:
        own = each.by_case(worst)
        scores[each] = {key: own[key] for key in cases}
    means = {each: mean for each in runs if (mean := scoreboard.at_worst(each, cases))}
    if not means:
        return []

    best, *others = sorted(means, key=lambda each: -means[each].value * scoreboard.direction)
    order = draw_order(runs)
    if order:
        cases.sort(key=order.__getitem__)
    ranking = [Rank(best.run, means[best])]
    for each in others:
        if isinstance(scoreboard, ClassBoard):
            behind = macro_f1_difference(
                scoreboard, best, each, cases, sequential=order is not None, with_unscored=True
            )
        elif isinstance(scoreboard, TruthBoard):
            behind = scoreboard.difference(best, each, cases, with_unscored=True)
        else:
            test = PairedTest(scoreboard, scores[best], scores[each], like_for_like(best, each), order is not None)
            behind = test.on(cases)
        # The best was picked after the fact, so every pair that could have been looked at counts.
        behind.p_adjusted = min(1.0, behind.p_value * math.comb(len(runs), 2))
        settle([(behind, scoreboard)])
        shortfalls = [-end * scoreboard.direction for end in behind.interval or (-scoreboard.span, scoreboard.span)]
        ranking.append(Rank(each.run, means[each], behind, max([0.0, *shortfalls])))
    return ranking


def cheapest(ranking: Sequence[Rank]) -> Rank | None:
    """The cheapest run that is not shown to be worse than the best, among those with a known cost."""
    priced = [
        (cost, each) for each in ranking if not each.shown_worse and (cost := cost_per_answer(each.run)) is not None
    ]
    return min(priced, key=lambda item: item[0])[1] if priced else None
