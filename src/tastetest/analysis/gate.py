"""The gate: should this change be stopped? It is, on a regression and on whatever could not be checked."""

import enum
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..core.errors import UsageError, unknown
from ..core.notation import Percentage
from ..core.run import Run
from ..stats.paired import FEWEST_CHANGES
from .classes import MACRO_F1, is_macro_f1
from .compare import Analysis, Comparison
from .race import may_have_stopped
from .scoreboard import Mean, Scoreboard, ScoredRun
from .usage import find_metric

LARGE_FALL = 0.33
"""As a share of the scale. Only on a few cases can so large a fall be luck, and then it could not be checked."""


class Fault(enum.Enum):
    """What can be wrong with a candidate, against the base."""

    WORSE = enum.auto()
    NOT_WITHIN_MARGIN = enum.auto()
    NOTHING_TO_COMPARE = enum.auto()
    WORSE_IN_A_GROUP = enum.auto()
    MAY_BE_WORSE = enum.auto()
    NOT_TESTED = enum.auto()
    MISSING_CASES = enum.auto()
    TOO_FEW_TO_DECIDE = enum.auto()
    TOO_FEW_PAIRS = enum.auto()
    TOO_FEW_PAIRS_IN_A_GROUP = enum.auto()


@dataclass
class FailedComparison:
    """A comparison that stops the change, and why."""

    comparison: Comparison
    fault: Fault


@dataclass
class MissingMetric:
    """A candidate that lacks a metric which the base has, or which has a floor."""

    run: Run
    metric: str


@dataclass
class Unscored:
    """A candidate with rows that a metric did not score."""

    run: Run
    metric: str
    rows: int


@dataclass
class StoppedEarly:
    """A run that did not reach the end of its dataset, or cannot show that it did. Or a candidate that lost a race."""

    run: Run


@dataclass
class PastFloor:
    """A candidate whose mean is worse than the gate allows, or may be, with unscored trials at the worst score."""

    run: Run
    scoreboard: Scoreboard
    mean: Mean
    floor: float

    @property
    def is_certain(self) -> bool:
        """Whether it is past the floor even if the answers that may be misread are right."""
        return self.mean.if_right is None or _is_past(self.scoreboard, self.mean.if_right, self.floor)


@dataclass
class WorseOnReplay:
    """Trials that got the base's own replies, and on balance score worse on them."""

    metric: str
    lost: list[Hashable]
    """The case of each trial that got worse."""
    gained: int
    questions: Mapping[Hashable, str]


@dataclass
class FailingTool:
    """A tool that gives errors in cases where the base had none."""

    name: str
    error: str
    """The first of its errors."""
    trials: int


@dataclass
class AllFailToday:
    """A metric that most of a baseline's answers passed as committed, and that now fails every answer of both runs."""

    metric: str


@dataclass
class LostGroups:
    """Names, such as of classes or tools, whose cases passed a metric as committed and now all fail it."""

    metric: str
    names: list[str]
    cases: int


@dataclass
class HalfRename:
    """A name that a lost case expects and the model is no longer offered, or that it now gives and no case expects."""

    metric: str
    name: str
    is_expected: bool


Failure = (
    WorseOnReplay
    | FailingTool
    | AllFailToday
    | LostGroups
    | HalfRename
    | FailedComparison
    | MissingMetric
    | Unscored
    | StoppedEarly
    | PastFloor
)


def gate_failures(analysis: Analysis, floors: Mapping[str, float]) -> list[Failure]:
    """Every reason to stop. `floors` maps a metric, or "" for the first, to the worst mean allowed.

    A run that has no base is the candidate, and needs a floor.
    """
    if len(analysis.runs) == 1 and not floors:
        raise UsageError("One run has nothing to be checked against. Give a base before it, or a floor.")
    if "" in floors:
        analysis.scoreboards[0].check_is_meant("floor", 0.8)
    failures: list[Failure] = [MissingMetric(run, metric) for run, metric in analysis.lacking]
    failures += [FailedComparison(each, fault) for each in analysis.comparisons for fault in _faults(each)]
    for scoreboard in analysis.scoreboards:
        for candidate in scoreboard.runs[1:] or scoreboard.runs:
            if candidate.unscored:
                failures.append(Unscored(candidate.run, scoreboard.metric, candidate.unscored))
    failures += _stopped(analysis)
    for metric, floor in floors.items():
        failures += _past_floor(analysis, metric or analysis.metrics[0], floor)
    return failures


def worse_on_replay(analysis: Analysis, pairs: Sequence[tuple[int, int]]) -> Iterator[Failure]:
    """The losses that need no test, since the code caused them. `pairs` has each trial's row in both runs."""
    for comparison in analysis.comparisons:
        board = comparison.scoreboard
        if board.usage or not board.has_case_scores or comparison.no_worse:
            continue
        base, candidate = board.runs
        # The replies are the same, so a misread one is as right in one run as in the other.
        for runs in board.like_readings(base, candidate):
            if loss := _loss_on_replay(board, *runs, pairs, analysis.questions):
                yield loss
                break


def _loss_on_replay(
    board: Scoreboard,
    base: ScoredRun,
    candidate: ScoredRun,
    pairs: Sequence[tuple[int, int]],
    questions: Mapping[Hashable, str],
) -> WorseOnReplay | None:
    metric = candidate.run.record.metrics.get(board.metric)
    has_judge = metric is not None and metric.judge_model
    changes, lost = [], []
    for old, new in pairs:
        trial, before, after = candidate.run.trials[new], base.values[old], candidate.values[new]
        if not trial.replayed or before is None or after is None:
            continue
        if has_judge and not (trial.output.crashed or base.run.trials[old].output.crashed):
            continue  # its verdict on a new answer is a new draw
        change = round(after - before, 9) * board.direction
        changes.append(change)
        if change < 0:
            lost.append(candidate.keys[new])
    if round(sum(changes), 6) >= 0:
        return None
    return WorseOnReplay(board.metric, lost, sum(change > 0 for change in changes), questions)


def _faults(comparison: Comparison) -> Iterator[Fault]:
    if comparison.overall.shows("worse") and not comparison.no_worse:
        yield Fault.WORSE
    elif comparison.overall.may_be_worse and not comparison.no_worse:
        yield Fault.MAY_BE_WORSE
    if comparison.no_worse is False:
        yield Fault.NOT_WITHIN_MARGIN
    if failing_groups(comparison):
        yield Fault.WORSE_IN_A_GROUP
    if not comparison.is_tested:
        yield Fault.NOT_TESTED
    if comparison.base.unmatched > len(comparison.removed):
        yield Fault.MISSING_CASES
    if not comparison.overall.n:
        yield Fault.NOTHING_TO_COMPARE
    elif _fell_unchecked(comparison) and not comparison.no_worse:
        yield Fault.MAY_BE_WORSE if comparison.overall.if_right else Fault.TOO_FEW_TO_DECIDE
    if comparison.lacks_base:
        yield Fault.TOO_FEW_PAIRS
    elif comparison.groups_without_base:
        yield Fault.TOO_FEW_PAIRS_IN_A_GROUP


def failing_groups(comparison: Comparison) -> list[str]:
    """The categories that got worse, by either statement, or may have, and are not shown to be within a margin."""
    board, failing = comparison.scoreboard, []
    for group, result in comparison.groups.items():
        shortfall = board.shortfall(result)
        is_within = board.margin is not None and shortfall is not None and shortfall <= board.margin
        if result.may_be_worse and not is_within:
            failing.append(group)
    return failing


def _fell_unchecked(comparison: Comparison) -> bool:
    """Whether the mean fell with no verdict: on too few cases or clusters for any, or too far to be let through."""
    result, board = comparison.overall, comparison.scoreboard
    fall = -result.least_gain(board.direction)
    if fall <= 0 or result.may_be_worse:
        return False
    is_large = board.has_range and fall >= LARGE_FALL * (board.width or board.span)
    return is_large or (result.clusters or result.n) < FEWEST_CHANGES


def _stopped(analysis: Analysis) -> Iterator[StoppedEarly]:
    """The runs that stopped early or may have, and the candidates that lost a race.

    A run with no record of how it ended is cleared if it has the same cases as a run that did reach the end.
    """
    complete = [each for each in analysis.runs if not may_have_stopped(each.run)]
    candidates = analysis.runs[1:] or analysis.runs
    lacking_cases = []
    for comparison in analysis.comparisons:
        if comparison.candidate.not_drawn:
            lacking_cases.append(comparison.base.run)
        if comparison.base.not_drawn:
            lacking_cases.append(comparison.candidate.run)
    for each in analysis.runs:
        record = each.run.record
        lost = record.was_dropped and each in candidates
        is_short = record.cases_not_run or each.run in lacking_cases
        is_cleared = each in complete or any(other.cases == each.cases for other in complete)
        if lost or is_short or not is_cleared:
            yield StoppedEarly(each.run)


def _past_floor(analysis: Analysis, name: str, floor: float) -> Iterator[Failure]:
    """Check the candidates against a floor, which may be on any column, whether or not it was compared."""
    runs = [each.run for each in analysis.runs]
    metric = next(filter(None, (find_metric(run, name) for run in runs)), None)
    candidates = having = analysis.runs[1:] or analysis.runs
    if is_macro_f1(name, runs):
        metric = MACRO_F1
    else:
        having = [each for each in candidates if find_metric(each.run, name)]
    if metric is None:
        raise unknown("metric", name, dict.fromkeys(known for run in runs for known in run.metrics))
    yield from (MissingMetric(each.run, metric) for each in candidates if each not in having)
    if not having:
        return
    if metric in analysis.metrics:
        scoreboard = analysis.scoreboards[analysis.metrics.index(metric)]
    else:
        scoreboard = analysis.scoreboard_of(metric, having)
    _check_floor(scoreboard, floor)
    for candidate in scoreboard.runs[-len(having) :]:
        if candidate.unscored:
            yield Unscored(candidate.run, metric, candidate.unscored)
        # Usage has no worst score to stand in for what is not known.
        mean = scoreboard.overall(candidate) if scoreboard.usage else scoreboard.at_worst(candidate)
        if mean and _is_past(scoreboard, mean.at_least, floor):
            yield PastFloor(candidate.run, scoreboard, mean, floor)


def _is_past(scoreboard: Scoreboard, mean: float, floor: float) -> bool:
    return round(mean - floor, 12) * scoreboard.direction < 0


def _check_floor(scoreboard: Scoreboard, floor: float) -> None:
    """Refuse a floor that lies off the scale, as 80% does on a scale of 1 to 10."""
    if not math.isfinite(floor):
        raise UsageError(f"The floor of '{scoreboard.metric}' is {floor}. Give a number.")
    if isinstance(floor, Percentage) and (scoreboard.high > 1 or scoreboard.usage):
        raise UsageError(
            f"'{scoreboard.metric}' does not run from 0 to 1, so give its floor on its own scale, with no %."
        )
    if scoreboard.labelled and scoreboard.scale.lower_is_better and floor < 0.5:
        raise UsageError(
            f"'{scoreboard.metric}' holds labels, so its floor is the share that must pass. To let at most "
            f"{floor:.0%} fail, give {1 - floor:g}."
        )
    low, high = scoreboard.scale.low, scoreboard.scale.high
    best = high if scoreboard.direction > 0 else low
    if scoreboard.labelled:
        best = 1
    if best is not None and _is_past(scoreboard, best, floor):
        raise UsageError(
            f"The best {scoreboard.metric} is {best:g}, so a floor of {floor:g} could never be met. "
            "Give one on that scale, or end it with %."
        )
    if low is None or high is None:
        return
    if (floor > high) if scoreboard.direction < 0 else (0 < floor < low):
        raise UsageError(
            f"'{scoreboard.metric}' runs from {low:g} to {high:g}, so a floor of {floor:g} could never fail. "
            "Give one on that scale."
        )
