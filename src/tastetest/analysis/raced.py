"""What a race's records say of the runs on a scoreboard."""

from dataclasses import replace

from ..core.run import RaceRecord, Run
from ..stats.sequential import race_penalty
from .scoreboard import Scoreboard


def race_on(board: Scoreboard, run: Run) -> RaceRecord | None:
    """The run's race, if that went by this metric, graded as it is here."""
    race, metric = run.record.race, run.record.metrics.get(board.metric)
    if race is None or metric is None or race.metric != board.metric:
        return None
    return race if replace(metric, scale=board.scale).grading == race.grading else None


def penalty_between(board: Scoreboard, one: Run, other: Run) -> float | None:
    """How their race corrected a p-value between two runs. None unless they raced each other on this metric."""
    first, second = race_on(board, one), race_on(board, other)
    return race_penalty(first.variants) if first and second and first.id == second.id else None
