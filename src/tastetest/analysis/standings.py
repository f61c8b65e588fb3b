"""How a race ended, where all its runs are compared on its metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.run import RaceRecord
from .pairing import MOST_UNPAIRED
from .raced import race_on
from .ranking import Rank, cheapest
from .scoreboard import Scoreboard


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
