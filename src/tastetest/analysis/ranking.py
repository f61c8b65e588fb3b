"""Runs in order of merit, where the best loses to another, and which of them are safe to pick on price."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..core.run import Run
from ..stats.intervals import ALPHA
from ..stats.paired import widened
from ..stats.sequential import race_penalty
from .difference import PairedTest, assign_verdicts, cases_for_margin
from .pairing import PairedRun, cases_by_group, draw_order, in_draw_order
from .race import Dropouts, cases_lasted, may_have_raced, penalty_between, was_cut_short
from .scoreboard import Difference, Rank, Scoreboard, ScoredRun, like_for_like
from .usage import Cost, cost_per_answer

_DEFAULT_MARGIN = 0.05
"""As a share of a metric's scale."""


def too_short_to_rank(runs: Sequence[PairedRun]) -> list[Run]:
    """The runs that would cut the others down to a few cases. At least two runs are always left.

    Such a run has fewer cases because of `--limit` or `--sample`, or has under half of them for any reason but a race.
    """
    cases = {each: len(each.cases) for each in runs if not may_have_raced(each.run)}
    if len(cases) < 3:
        return []
    usual = sorted(cases.values())[-2]
    short = []
    for each, count in cases.items():
        if 2 * count < usual or (count < usual and each.run.record.part):
            short.append(each.run)
    return short


def rank(scoreboard: Scoreboard) -> list[Rank]:
    """Rank the runs, best first, on the cases that they all have. Empty if they share none.

    Runs that a race dropped come last, the earliest dropped at the very end, unless one is shown to be better than
    the best of the rest. Those that are `too_short_to_rank` are left out.
    """
    tests = _RankingTests(scoreboard)
    dropouts = tests.dropouts
    means = {}
    for each in tests.runs:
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


def margin_of(board: Scoreboard) -> float:
    """How far behind a run may be and still be picked on price, in the metric's units."""
    if board.margin is not None:
        return board.margin
    race = board.runs[0].run.record.race
    if race and race.margin and race.metric == board.metric:
        return race.margin
    return _DEFAULT_MARGIN * (board.width or board.span)


@dataclass
class Gap:
    """A run against one rival, on one metric, overall or in one category."""

    board: Scoreboard
    rival: Run
    result: Difference
    """The run minus the rival."""
    group: str = ""
    has_gaps: bool = False
    """Whether some of the run's trials are unscored or missing, and were given the worst score."""
    alpha: float = ALPHA
    """How often its interval may miss."""

    @property
    def behind(self) -> float:
        """How far behind the rival the run was measured to be. Negative if it is ahead."""
        return -(self.result.difference or 0) * self.board.direction

    @property
    def could_be_behind(self) -> float:
        """How far behind the rival its interval reaches. Infinite if there is no interval."""
        shortfall = self.board.shortfall(self.result)
        return math.inf if shortfall is None else shortfall

    @property
    def is_within_margin(self) -> bool:
        return self.could_be_behind <= margin_of(self.board)

    @property
    def cases_needed(self) -> int | None:
        """About how many cases would show the run to be within the margin. None if more would not help."""
        return cases_for_margin(self.board, self.result, margin_of(self.board), self.alpha)


class Choice:
    """The ranked runs against each other, on every metric. Those `past_margin` against the base are never picked."""

    def __init__(
        self,
        boards: Sequence[Scoreboard],
        ranking: Sequence[Rank],
        group_of: Mapping[Hashable, str],
        past_margin: Sequence[Run],
    ) -> None:
        self._past_margin = past_margin
        self._boards, self._ranking, self._group_of = boards, ranking, group_of
        self._gaps: dict[tuple[Scoreboard, Run, Run], Gap] = {}
        self.grades = [board for board in boards if not board.usage]
        """The metrics on which a run must be within the margin. Usage is a part of its price instead."""
        self._losses: dict[Run, list[Gap]] = {}
        # Any run could get in by luck, so they share the 5%. On a single metric one is truly the best, and cannot.
        self._alpha = ALPHA / race_penalty(len(ranking) + (len(self.grades) > 1))

    def price(self, rank: Rank) -> float:
        """What an answer of a ranked run costs at least."""
        return self._costs[rank.run].usd or 0

    @cached_property
    def _costs(self) -> dict[Run, Cost]:
        return {each.run: cost_per_answer(each.run) for each in self._ranking}

    @cached_property
    def by_price(self) -> list[Rank]:
        """The runs whose whole cost is known, the cheapest first. Of two at one price, the better comes first."""
        priced = [each for each in self._ranking if self._costs[each.run].whole is not None]
        return sorted(priced, key=self.price)

    @cached_property
    def cheapest(self) -> Rank | None:
        """The cheapest run that `is_within_margin`, among those whose whole cost is known."""
        return next((each for each in self.by_price if self.is_within_margin(each.run)), None)

    def is_within_margin(self, run: Run) -> bool:
        """Whether a run is shown to be within the margin of every other, on every metric.

        The leader has to show it too, since on a few cases any run can lead.
        """
        if run.record.was_dropped or run in self._past_margin:
            return False
        has_rival = False
        for gap in self._gaps_of(run):
            if not gap.is_within_margin:
                return False
            has_rival = True
        return has_rival

    def obstacle(self, run: Run, *, skip: Scoreboard | None = None) -> Gap | None:
        """The gap that most stands in the way of recommending a run. None if nothing does, or it has no rival."""
        misses = [gap for gap in self._gaps_of(run) if gap.board is not skip and not gap.is_within_margin]
        return max(misses, key=lambda gap: (gap.cases_needed or math.inf, gap.behind / gap.board.span), default=None)

    def trade_offs(self, run: Run) -> list[Gap]:
        """Each metric after the first on which a run is shown to be worse than another, with the furthest ahead."""
        return [gap for gap in self._losses_of(run) if not gap.group]

    def catches(self, run: Run) -> list[Gap]:
        """Each category in which a run is shown to be worse than another, with the one that is furthest ahead."""
        return [gap for gap in self._losses_of(run) if gap.group]

    def _losses_of(self, run: Run) -> list[Gap]:
        """A run's trade-offs and catches, which are one family of tests."""
        if run in self._losses:
            return self._losses[run]
        members = cases_by_group(self._group_of)
        gaps = []
        for place, board in enumerate(self._boards):
            by_group = board.has_group_verdicts and len(members) > 1  # a lone category would repeat the whole
            if not place and not by_group:
                continue
            for rival in self._others(run):
                pair = _PairOfRuns(board, rival, run)
                if place:
                    gaps.append(Gap(board, rival, pair.overall()))
                if by_group:
                    gaps += [Gap(board, rival, pair.loss_on(keys), group) for group, keys in members.items()]
        self._losses[run] = _clear_losses(gaps, len(self._ranking))
        return self._losses[run]

    def _others(self, run: Run) -> list[Run]:
        return [each.run for each in self._ranking if each.run is not run]

    def _gaps_of(self, run: Run) -> Iterator[Gap]:
        """A run against each rival on each metric. They are tested only as needed, since one miss rules a run out.

        A run that is too short to rank is a rival too, or else having fewer of its cases would help the others.
        """
        for rival in (each.run for each in self._boards[0].runs):
            if rival is run or rival.record.was_dropped:
                continue
            for board in self.grades:
                scores = board.scores_of(rival)
                if scores.unscored == len(scores.values):
                    continue
                key = (board, rival, run)
                if key not in self._gaps:
                    pair = _PairOfRuns(board, rival, run, at_worst=True, alpha=self._alpha)
                    self._gaps[key] = Gap(board, rival, pair.overall(), has_gaps=pair.has_gaps, alpha=self._alpha)
                yield self._gaps[key]


class _PairOfRuns:
    """Tests of `run` minus `rival`, on the cases that both have and the rival has scored.

    With `at_worst`, the trials of `run` that are unscored, or that it may have skipped, count as the worst score.
    """

    def __init__(
        self, board: Scoreboard, rival: Run, run: Run, *, at_worst: bool = False, alpha: float = ALPHA
    ) -> None:
        self._board, self._at_worst, self._alpha = board, at_worst, alpha
        self._runs = before, after = board.scores_of(rival), board.scores_of(run)
        self._order = draw_order([after, before])
        self._before, self._after = before.by_case(), after.by_case(board.worst if at_worst else None)
        record = run.record
        ran_its_dataset = record.dataset_hash and record.finished and not record.part
        if at_worst and not ran_its_dataset and not run.could_stop_early:
            self._after = dict.fromkeys(self._before, board.worst) | self._after
        self.has_gaps = at_worst and (after.unscored > 0 or len(self._after) > len(after.cases))

    @cached_property
    def _test(self) -> PairedTest:
        even, sequential = like_for_like(*self._runs), self._order is not None
        return PairedTest(self._board, self._before, self._after, even, sequential, alpha=self._alpha, runs=self._runs)

    def overall(self) -> Difference:
        cases, sequential = self._shared(list(self._before)), self._order is not None
        own = self._board.own_test(*self._runs, cases, sequential=sequential, with_unscored=self._at_worst)
        if own and own.interval:
            own.interval = widened(own.interval, own.clusters or own.n, self._alpha)
        return own or self._test.on(cases)

    def loss_on(self, keys: Sequence[Hashable]) -> Difference:
        """The test on these cases if the run is behind there, and else an empty result, which saves the work."""
        cases = self._shared(keys)
        gain = sum(self._after[key] - self._before[key] for key in cases) * self._board.direction
        if gain < 0 or not self._board.has_range:  # with no range, the verdict does not follow the mean
            return self._test.on(cases)
        return Difference()

    def _shared(self, keys: Sequence[Hashable]) -> list[Hashable]:
        return in_draw_order([key for key in keys if key in self._before and key in self._after], self._order)


def _clear_losses(gaps: Sequence[Gap], runs: int) -> list[Gap]:
    """Judge one run's `gaps` as a family of tests, and keep the widest clear loss of each metric and category."""
    # The run was picked after the fact, so each of the `runs` counts. A loss is only one side of a p-value.
    penalty = max(1.0, runs / 2)
    for gap in gaps:
        gap.result.p_adjusted = min(1.0, gap.result.p_adjusted * penalty)
        gap.result.most_cases_p_adjusted = min(1.0, gap.result.most_cases_p_adjusted * penalty)
    assign_verdicts([(gap.result, gap.board) for gap in gaps])
    widest: dict[tuple[Scoreboard, str], Gap] = {}
    for gap in sorted(gaps, key=lambda gap: (gap.result.verdict != "worse", -gap.behind / gap.board.span)):
        if gap.result.shows("worse"):
            widest.setdefault((gap.board, gap.group), gap)
    return list(widest.values())


class _RankingTests:
    """Which cases each run is ranked on, and the test between any two runs. Unscored trials count as the worst.

    A run that a race cut short is ranked on its own few cases, so that it does not narrow those of the others.
    """

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self.dropouts = Dropouts(board)
        short = too_short_to_rank(board.runs)
        self.runs = [each for each in board.runs if each.run not in short]
        self.contenders = [each for each in self.runs if each not in self.dropouts.runs]
        self._complete = [each for each in self.contenders if not was_cut_short(each.run)]
        self._scores = {each: each.by_case(board.worst) for each in self.runs}
        if any(each.keys != self._complete[0].keys for each in self._complete):
            first, *others = self._complete
            in_all = first.cases.intersection(*(each.cases for each in others))
            shared = [key for key in self._scores[first] if key in in_all]
            for each in self._complete:
                self._scores[each] = {key: self._scores[each][key] for key in shared}
        self.cases = {each: scores.keys() for each, scores in self._scores.items()}

    def against(self, best: ScoredRun, other: ScoredRun) -> Difference:
        """`other` minus `best`, with its verdict."""
        board, scores = self._board, self._scores
        order = draw_order([each for each in board.runs if each in (best, other) or each in self._complete])
        cases = in_draw_order([key for key in scores[best] if key in scores[other]], order)
        sequential = order is not None
        result = board.own_test(best, other, cases, sequential=sequential, with_unscored=True)
        if result is None:
            even = like_for_like(best, other)
            result = PairedTest(board, scores[best], scores[other], even, sequential, runs=(best, other)).on(cases)
        # The best was picked after the fact, so every pair that could have been looked at counts.
        penalty = self.dropouts.penalty(best.run, other.run) or math.comb(len(self.runs), 2)
        result.p_adjusted = min(1.0, result.p_value * penalty)
        assign_verdicts([(result, board)])
        return result
