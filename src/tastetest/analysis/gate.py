"""The gate: should this change be stopped?"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from ..core.errors import unknown
from ..core.run import Run
from .compare import Analysis, Comparison
from .scoreboard import Scoreboard


class Fault(enum.Enum):
    """What can be wrong with a candidate, against the base."""

    WORSE = enum.auto()
    NOTHING_TO_COMPARE = enum.auto()
    WORSE_IN_A_GROUP = enum.auto()
    UNSCORED = enum.auto()
    MISSING_CASES = enum.auto()
    STOPPED_EARLY = enum.auto()


@dataclass
class FailedComparison:
    """A comparison that stops the change, and why."""

    comparison: Comparison
    fault: Fault


@dataclass
class PastFloor:
    """A candidate whose mean is worse than the gate allows, with unscored trials at the worst score."""

    run: Run
    scoreboard: Scoreboard
    mean: float
    floor: float


Failure = FailedComparison | PastFloor


def gate_failures(analysis: Analysis, floors: Mapping[str, float]) -> list[Failure]:
    """Every reason to stop. `floors` maps a metric, or "" for the first, to the worst mean allowed."""
    scoreboards = {scoreboard.metric: scoreboard for scoreboard in analysis.scoreboards}
    failures: list[Failure] = [
        FailedComparison(comparison, fault) for comparison in analysis.comparisons for fault in _faults(comparison)
    ]
    for metric, floor in floors.items():
        if metric and metric not in scoreboards:
            raise unknown("metric", metric, scoreboards)
        scoreboard = scoreboards[metric] if metric else analysis.scoreboards[0]
        for candidate in scoreboard.runs[1:]:
            mean = fmean(candidate.by_case(scoreboard.worst).values())
            if round(mean - floor, 12) * scoreboard.direction < 0:
                failures.append(PastFloor(candidate.run, scoreboard, mean, floor))
    return failures


def _faults(comparison: Comparison) -> Iterator[Fault]:
    if comparison.overall.verdict == "worse":
        yield Fault.WORSE
    if not comparison.overall.n:
        yield Fault.NOTHING_TO_COMPARE
    if any(result.verdict == "worse" for result in comparison.groups.values()):
        yield Fault.WORSE_IN_A_GROUP
    if comparison.candidate.unscored:
        yield Fault.UNSCORED
    if comparison.base.unmatched:
        yield Fault.MISSING_CASES
    run = comparison.candidate.run
    # With no record to say so, a run that could stop early is taken to have stopped.
    if run.record.cases_not_run or (run.could_stop_early and not run.record.eval):
        yield Fault.STOPPED_EARLY
