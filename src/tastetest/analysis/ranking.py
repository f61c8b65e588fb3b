"""Runs in order of merit, and which of them are shown to be behind the best."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.run import RaceRecord, Run
from ..stats.sequential import race_penalty
from .classes import ClassBoard
from .difference import Difference, PairedTest, assign_verdicts, macro_f1_difference
from .pairing import MOST_UNPAIRED, draw_order
from .scoreboard import ByCase, Mean, Scoreboard, ScoredRun, like_for_like, may_have_raced, penalty_between, race_on
from .truth import TruthBoard
from .usage import cost_per_answer


@dataclass
class Rank:
    """One run in a ranking."""

    run: Run
    mean: Mean
    """Over the cases that all the runs have, or its own if a race cut it short. An unscored one counts as the worst."""
    shown_worse: bool = False
    """Whether it is behind the best by more than noise, or lost its race to another of the runs."""
    could_be_worse_by: float = 0.0
    """How far behind the best its interval reaches."""


def rank(scoreboard: Scoreboard) -> list[Rank]:
    """Best first, on the cases that all the runs have. Empty if there are none.

    A run that a race cut short has only its own few cases, so it does not narrow those of the others. One that was
    dropped follows them, the last to be dropped first, unless it is shown to be better than their best.
    """
    runs = scoreboard.runs
    dropped = _dropped(runs)
    contenders = [each for each in runs if each not in dropped]
    whole = [each for each in contenders if not (each.run.record.race and each.run.record.cases_not_run)]
    cases = {each: list(dict.fromkeys(each.keys)) for each in runs}
    if whole:
        shared = set(whole[0].keys).intersection(*(each.keys for each in whole[1:]))
        cases |= {each: [key for key in cases[whole[0]] if key in shared] for each in whole}
    means = {each: mean for each in runs if (mean := scoreboard.at_worst(each, cases[each]))}
    if len(means) < len(runs):
        return []

    def merit(each: ScoredRun) -> float:
        return means[each].value * scoreboard.direction

    field = _Field(scoreboard, cases, dropped, whole)
    contenders.sort(key=merit, reverse=True)
    dropped.sort(key=lambda each: (_lasted(each), merit(each)), reverse=True)
    leader = contenders[0]
    tests = {
        each: field.against(leader, each) for each in dropped if not penalty_between(scoreboard, leader.run, each.run)
    }
    ahead = [each for each, result in tests.items() if result.verdict == "better"]
    ahead.sort(key=lambda each: abs(tests[each].difference or 0), reverse=True)
    best, *others = [*ahead, *contenders, *(each for each in dropped if each not in ahead)]
    ranking = [Rank(best.run, means[best])]
    for each in others:
        behind = field.against(best, each)
        shortfalls = [-end * scoreboard.direction for end in behind.interval or (-scoreboard.span, scoreboard.span)]
        shown_worse = behind.verdict == "worse" or (each in dropped and field.was_beaten(each))
        ranking.append(Rank(each.run, means[each], shown_worse, max([0.0, *shortfalls])))
    return ranking


def _lasted(scores: ScoredRun) -> int:
    race = scores.run.record.race
    return race.after if race else len(set(scores.keys))


def _dropped(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    """Never all of them. With no record, a run was dropped if another one of the same draw went on for longer."""
    draws = {each: set((draw_order([each]) or {}).items()) for each in runs if may_have_raced(each.run)}
    dropped = [
        each
        for each, own in draws.items()
        if each.run.record.was_dropped or (not each.run.record.race and any(own < other for other in draws.values()))
    ]
    if len(dropped) == len(runs):
        dropped.remove(max(dropped, key=_lasted))
    return dropped


class _Field:
    """Tests between the runs of a ranking, each of which counts on its `cases`."""

    def __init__(
        self,
        board: Scoreboard,
        cases: Mapping[ScoredRun, Sequence[Hashable]],
        dropped: Sequence[ScoredRun],
        whole: Sequence[ScoredRun],
    ) -> None:
        self._board, self._dropped, self._whole = board, dropped, whole
        self._scores: dict[ScoredRun, ByCase] = {}
        for each, keys in cases.items():
            own = each.by_case(board.worst)
            self._scores[each] = {key: own[key] for key in keys}

    def against(self, best: ScoredRun, other: ScoredRun) -> Difference:
        """`other` minus `best`, with its verdict."""
        board, scores = self._board, self._scores
        cases = [key for key in scores[best] if key in scores[other]]
        order = draw_order([each for each in board.runs if each in (best, other) or each in self._whole])
        if order:
            cases.sort(key=lambda key: order.get(key, math.inf))
        if isinstance(board, ClassBoard):
            result = macro_f1_difference(board, best, other, cases, sequential=order is not None, with_unscored=True)
        elif isinstance(board, TruthBoard):
            result = board.difference(best, other, cases, with_unscored=True)
        else:
            test = PairedTest(board, scores[best], scores[other], like_for_like(best, other), order is not None)
            result = test.on(cases)
        result.p_adjusted = min(1.0, result.p_value * self._penalty(best.run, other.run))
        assign_verdicts([(result, board)])
        return result

    def was_beaten(self, dropped: ScoredRun) -> bool:
        """Whether another of the runs put it out of their race, on this metric. With no record, it is tested again."""
        board, run = self._board, dropped.run
        rivals = [each for each in board.runs if each is not dropped and _lasted(each) >= _lasted(dropped)]
        if race := run.record.race:
            raced = [each.run.record.race for each in rivals if penalty_between(board, each.run, run)]
            return any(other and other.variant == race.dropped_by for other in raced)
        return any(self.against(each, dropped).verdict == "worse" for each in rivals)

    def _penalty(self, *pair: Run) -> float:
        count = len(self._board.runs)
        if self._dropped and all(may_have_raced(run) and not run.record.race for run in pair):
            return race_penalty(count)
        # The best was picked after the fact, so every pair that could have been looked at counts.
        return penalty_between(self._board, *pair) or math.comb(count, 2)


def cheapest(ranking: Sequence[Rank]) -> Rank | None:
    """The cheapest run that is not shown to be worse than the best, among those whose whole cost is known."""
    priced = [
        (cost, each)
        for each in ranking
        if not each.shown_worse and (cost := cost_per_answer(each.run).whole) is not None
    ]
    return min(priced, key=lambda item: item[0])[1] if priced else None


@dataclass
class Standings:
    race: RaceRecord
    """As the first of the ranking has it."""
    left: list[Rank]
    """Those that were not dropped, the best first."""
    dropped: list[Rank]
    calls: int
    calls_saved: int
    has_gaps: bool
    """Whether one of those left has so many unscored rows that trying them again could still decide the race."""

    @property
    def was_resumed(self) -> bool:
        """Then calls may have been paid for that the runs do not hold."""
        return any(rank.run.record.replayed for rank in (*self.left, *self.dropped))

    @property
    def tied(self) -> list[Rank]:
        """Those left, but for any that is behind the best once its unscored rows count as the worst."""
        return [rank for rank in self.left if not rank.shown_worse]

    @property
    def cheapest(self) -> Rank | None:
        """Of the tied, once the race is over."""
        return cheapest(self.tied) if self.race.finished and not self.has_gaps else None

    def as_dict(self) -> dict[str, Any]:
        """`race` in the JSON of `compare`, and in the `attrs` of `Eval.run`. The keys are a contract."""
        thrifty = self.cheapest
        return {
            "metric": self.race.metric,
            "finished": self.race.finished,
            "winner": self.left[0].run.name if self.race.won else None,
            "left": [rank.run.name for rank in self.left],
            "cheapest": thrifty.run.name if thrifty else None,
            "dropped": [
                {"name": rank.run.name, "by": self.name_of(race.dropped_by), "after": race.after}
                for rank in self.dropped
                if (race := rank.run.record.race) and race.dropped_by
            ],
            "calls": self.calls,
            "calls_saved": self.calls_saved,
        }

    def name_of(self, variant: str) -> str:
        """The name of a variant's run."""
        runs = (rank.run for rank in (*self.left, *self.dropped))
        return next(run.name for run in runs if run.record.race and run.record.race.variant == variant)


def standings(board: Scoreboard, ranking: Sequence[Rank]) -> Standings | None:
    """None unless the ranking is of one whole race and nothing else."""
    races = [race for rank in ranking if (race := race_on(board, rank.run))]
    if len({race.id for race in races}) != 1:
        return None
    if not len({race.variant for race in races}) == races[0].variants == len(ranking):
        return None
    calls, saved = sum(race.calls for race in races), sum(race.calls_saved for race in races)
    left = [rank for rank in ranking if not rank.run.record.was_dropped]
    dropped = [rank for rank in ranking if rank.run.record.was_dropped]
    still_in = [each for each in board.runs if not each.run.record.was_dropped]
    has_gaps = any(each.unscored > MOST_UNPAIRED * len(each.values) for each in still_in)
    return Standings(races[0], left, dropped, calls, saved, has_gaps) if left else None
