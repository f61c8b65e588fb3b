"""The runs of one race in a table."""

from collections.abc import Iterator

from ..analysis.ranking import Standings
from ..analysis.scoreboard import Scoreboard
from .blocks import Block, Grid, Heading
from .figures import cost_text, latency_text, score_text
from .race_mark import race_mark


def describe_race(standings: Standings, board: Scoreboard) -> Iterator[Block]:
    """Those left, the best first, and then the dropped, the last to go first."""
    rows = []
    for number, rank in enumerate([*standings.left, *standings.dropped], 1):
        run, race = rank.run, rank.run.record.race
        assert race
        # The rows that an unfinished race has yet to run are no failures.
        mean = rank.mean if race.finished else board.overall(next(each for each in board.runs if each.run is run))
        figures = [score_text(board, mean.value), f"{mean.cases:,}"] if mean else ["-", "0"]
        mark = race_mark(race, race.dropped_by and standings.name_of(race.dropped_by))
        rows.append([f"{number}. {run.name}", *figures, mark, cost_text(run), latency_text(run)])
    yield Heading("The race")
    yield Grid(["", board.metric, "cases", "result", "per 1,000", "latency"], rows)
    if standings.dropped:
        yield "Each score is on that run's own cases, so the score of one that was dropped early is rough."
