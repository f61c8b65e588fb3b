"""Runs in order of merit, and which of them are shown to be behind the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.run import Run
from .difference import Difference, PairedTest, settle
from .pairing import draw_order
from .scoreboard import Mean, Scoreboard, like_for_like
from .usage import cost_per_answer


@dataclass
class Rank:
    """One run in a ranking."""

    run: Run
    mean: Mean
    """Unscored and missing cases count as the worst score."""
    behind: Difference | None = None
    """Against the best, which itself has None."""
    could_be_worse_by: float = 0.0
    """How far behind the best its interval reaches."""

    @property
    def shown_worse(self) -> bool:
        """Whether it is behind the best by more than noise."""
        return self.behind is not None and self.behind.verdict == "worse"


def rank(scoreboard: Scoreboard) -> list[Rank]:
    """Best first, on the base's cases less any that a run which stopped early never reached."""
    runs, worst = scoreboard.runs, scoreboard.worst
    cases = list(dict.fromkeys(runs[0].keys))
    for each in runs:
        if each.run.could_stop_early:
            so_far = set(cases)
            cases = [key for key in dict.fromkeys(each.keys) if key in so_far]
    scores = {}
    for each in runs:
        own = each.by_case(worst)
        scores[each] = {key: own.get(key, worst) for key in cases}
    means = {each: mean for each in runs if (mean := scoreboard.mean(scores[each]))}
    if not means:
        return []

    best, *others = sorted(means, key=lambda each: -means[each].value * scoreboard.direction)
    order = draw_order(runs)
    if order:
        cases.sort(key=order.__getitem__)
    ranking = [Rank(best.run, means[best])]
    for each in others:
        test = PairedTest(scoreboard, scores[best], scores[each], like_for_like(best, each), order is not None)
        behind = test.on(cases)
        # The best was picked after the fact, so every pair that could have been looked at counts.
        behind.p_adjusted = min(1.0, behind.p_value * math.comb(len(runs), 2))
        settle([(behind, scoreboard)])
        shortfalls = [-end * scoreboard.direction for end in behind.interval or ()]
        ranking.append(Rank(each.run, means[each], behind, max([0.0, *shortfalls])))
    return ranking


def cheapest(ranking: Sequence[Rank]) -> Rank | None:
    """The cheapest run that is not shown to be worse than the best, among those with a known cost."""
    priced = [
        (cost, each) for each in ranking if not each.shown_worse and (cost := cost_per_answer(each.run)) is not None
    ]
    return min(priced, key=lambda item: item[0])[1] if priced else None
