"""Runs in order of merit, and which of them are shown to be behind the best."""

import math
from collections.abc import Sequence

from .difference import PairedTest, assign_verdicts
from .pairing import draw_order, in_draw_order
from .race import Dropouts, cases_lasted, penalty_between, was_cut_short
from .scoreboard import ByCase, Difference, Rank, Scoreboard, ScoredRun, like_for_like
from .usage import cost_per_answer


def rank(scoreboard: Scoreboard) -> list[Rank]:
    """Rank the runs, best first, on the cases that they all have. Empty if they share none.

    Runs that a race dropped come last, the earliest dropped at the very end, unless one is shown to be better than
    the best of the rest.
    """
    tests = _RankingTests(scoreboard)
    dropouts = tests.dropouts
    means = {}
    for each in scoreboard.runs:
        mean = scoreboard.at_worst(each, tests.cases[each])
        if mean is None:
            return []
        means[each] = mean

    def merit(each: ScoredRun) -> float:
        return means[each].value * scoreboard.direction

    contenders = sorted(tests.contenders, key=merit, reverse=True)
    dropped = sorted(dropouts.runs, key=lambda each: (cases_lasted(each), merit(each)), reverse=True)
    leader = contenders[0]
    lead_of, behind = {}, []
    for each in dropped:
        if not penalty_between(scoreboard, leader.run, each.run):  # they were in different races
            result = tests.against(leader, each)
            if result.verdict == "better":
                lead_of[each] = abs(result.difference or 0)
                continue
        behind.append(each)
    ahead = sorted(lead_of, key=lambda each: lead_of[each], reverse=True)

    best, *others = [*ahead, *contenders, *behind]
    ranking = [Rank(best.run, means[best])]
    for each in others:
        result = tests.against(best, each)
        interval = result.interval or (-scoreboard.span, scoreboard.span)
        shortfalls = [-end * scoreboard.direction for end in interval]
        shown_worse = result.verdict == "worse" or (each in dropped and dropouts.was_beaten(each, tests.against))
        ranking.append(Rank(each.run, means[each], shown_worse, max(0.0, *shortfalls)))
    return ranking


def cheapest(ranking: Sequence[Rank]) -> Rank | None:
    """The cheapest run that is not shown to be worse than the best, among those whose whole cost is known."""
    found, lowest = None, math.inf
    for each in ranking:
        if each.shown_worse:
            continue
        cost = cost_per_answer(each.run).whole
        if cost is not None and cost < lowest:
            found, lowest = each, cost
    return found


class _RankingTests:
    """Which cases each run is ranked on, and the test between any two runs. Unscored trials count as the worst.

    A run that a race cut short is ranked on its own few cases, so that it does not narrow those of the others.
    """

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self.dropouts = Dropouts(board)
        self.contenders = [each for each in board.runs if each not in self.dropouts.runs]
        self._complete = [each for each in self.contenders if not was_cut_short(each.run)]
        self.cases = {each: list(dict.fromkeys(each.keys)) for each in board.runs}
        if self._complete:
            first, *others = self._complete
            in_all = set(first.keys).intersection(*(each.keys for each in others))
            shared = [key for key in self.cases[first] if key in in_all]
            self.cases.update(dict.fromkeys(self._complete, shared))
        self._scores: dict[ScoredRun, ByCase] = {}
        for each, keys in self.cases.items():
            by_case = each.by_case(board.worst)
            self._scores[each] = {key: by_case[key] for key in keys}

    def against(self, best: ScoredRun, other: ScoredRun) -> Difference:
        """`other` minus `best`, with its verdict."""
        board, scores = self._board, self._scores
        order = draw_order([each for each in board.runs if each in (best, other) or each in self._complete])
        cases = in_draw_order([key for key in scores[best] if key in scores[other]], order)
        sequential = order is not None
        result = board.own_test(best, other, cases, sequential=sequential, with_unscored=True)
        if result is None:
            result = PairedTest(board, scores[best], scores[other], like_for_like(best, other), sequential).on(cases)
        # The best was picked after the fact, so every pair that could have been looked at counts.
        penalty = self.dropouts.penalty(best.run, other.run) or math.comb(len(board.runs), 2)
        result.p_adjusted = min(1.0, result.p_value * penalty)
        assign_verdicts([(result, board)])
        return result
