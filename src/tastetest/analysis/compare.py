"""Better, worse or noise: each candidate against the base, overall and by category."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ..core.errors import UsageError, listed, log
from ..core.run import Run
from .difference import Difference, PairedTest, settle
from .graders import check_same_grader
from .groups import BLANK, group_column, groups_of
from .pairing import PairedRun, draw_order, pair
from .ranking import Rank, rank
from .scoreboard import Scoreboard, ScoredRun, like_for_like


@dataclass
class Side:
    """The base or the candidate of a comparison."""

    run: Run
    unscored: int
    """How many of its trials have no score."""
    unmatched: int
    """How many of its cases the other side lacks."""
    repeat_means: list[float]


@dataclass
class Comparison:
    """One candidate against the base, on one metric. `gained` and `lost` are cases, the largest change first."""

    base: Side
    candidate: Side
    scoreboard: Scoreboard
    overall: Difference
    groups: dict[str, Difference]
    gained: list[Hashable]
    lost: list[Hashable]
    sequential: bool


@dataclass
class Analysis:
    """All that `compare` finds. The first run is the base, and the ranking is on the first metric."""

    runs: list[PairedRun]
    by: str | None
    group_of: dict[Hashable, str]
    scoreboards: list[Scoreboard]
    comparisons: list[Comparison]
    ranking: list[Rank]

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that were compared."""
        return [scoreboard.metric for scoreboard in self.scoreboards]


def compare(
    runs: Sequence[Run],
    metrics: Sequence[str] = (),
    *,
    by: str | None = None,
    passing: Sequence[str] = (),
    better: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    same_grader: bool = False,
) -> Analysis:
    """Compare each later run with the first, on `metrics` or else on all that they share.

    `better` maps a metric, or "" for all, to `higher` or `lower`.
    """
    if len(runs) < 2:
        raise UsageError("Give two or more experiments to compare, the base first.")
    base, better = runs[0], better or {}
    names = [base.find(name) or name for name in dict.fromkeys(metrics)] or _shared_metrics(runs)
    for name in names:
        check_same_grader(runs, name, trusted=same_grader)
    paired = pair(runs, [*ignore, *names])
    scoreboards = [Scoreboard(name, paired, passing, better.get(name, better.get(""))) for name in names]

    by = base.require(by, "Name a column with --by.") if by else next(filter(None, map(group_column, runs)), None)
    group_of: dict[Hashable, str] = {}
    for each in reversed(paired):  # where runs disagree on a case's category, the earliest wins
        group_of |= groups_of(each.run, each.keys, by)

    by_metric = [[_compare(board, each, group_of) for each in board.runs[1:]] for board in scoreboards]
    comparisons = [each for of_one_candidate in zip(*by_metric, strict=True) for each in of_one_candidate]
    settle([(each.overall, each.scoreboard) for each in comparisons])
    settle([(group, each.scoreboard) for each in comparisons for group in each.groups.values()])
    return Analysis(paired, by, group_of, scoreboards, comparisons, rank(scoreboards[0]))


def _shared_metrics(runs: Sequence[Run]) -> list[str]:
    found = dict.fromkeys(name for run in runs for name in run.metrics)
    shared = [name for name in found if all(run.find(name) for run in runs)]
    if not shared:
        columns = "; ".join(f"{run.name} has {listed(run.metrics or run.roles)}" for run in runs)
        raise UsageError(f"Which column holds the scores? Name one that every file has, with --metric ({columns}).")
    if left_out := [name for name in found if name not in shared]:
        log.info(f"Not compared, since not every run has it: {listed(left_out)}.")
    return shared


def _compare(scoreboard: Scoreboard, candidate: ScoredRun, group_of: Mapping[Hashable, str]) -> Comparison:
    base = scoreboard.runs[0]
    base_cases, candidate_cases = set(base.keys), set(candidate.keys)
    if base_cases.isdisjoint(candidate_cases):
        raise UsageError(
            f"{base.run.name} and {candidate.run.name} have no case in common. Run both on one dataset, or give both "
            "an `id` column. If a column differs because it is an output, name it with --ignore."
        )
    before, after = base.by_case(), candidate.by_case()
    # A run that stopped early left its cases out by lot, so they cannot flatter it.
    missing = set() if candidate.run.could_stop_early else base_cases - candidate_cases
    at_worst = None
    if missing or candidate.unscored:
        at_worst = dict.fromkeys(missing, scoreboard.worst) | candidate.by_case(scoreboard.worst)
    order = draw_order([candidate, base])
    test = PairedTest(scoreboard, before, after, like_for_like(base, candidate), order is not None, at_worst)

    cases = sorted(before, key=lambda key: order.get(key, math.inf)) if order else list(before)
    members = defaultdict(list)
    if group_of:
        for key in cases:
            members[group_of.get(key, BLANK)].append(key)
    moves = {key: move for key in before if key in after and (move := round(after[key] - before[key], 12))}
    moved = sorted(moves, key=lambda key: -abs(moves[key]))
    return Comparison(
        Side(base.run, base.unscored, len(base_cases - candidate_cases), base.repeat_means()),
        Side(candidate.run, candidate.unscored, len(candidate_cases - base_cases), candidate.repeat_means()),
        scoreboard,
        overall=test.on(cases),
        groups={group: test.on(own) for group, own in members.items()},
        gained=[key for key in moved if moves[key] * scoreboard.direction > 0],
        lost=[key for key in moved if moves[key] * scoreboard.direction < 0],
        sequential=order is not None,
    )
