"""Claims on how a race ended, and what it saved."""

from collections.abc import Iterator, Sequence

from ..analysis.compare import Analysis
from ..analysis.ranking import Standings
from ..analysis.usage import cost_per_answer
from ..core.run import Run
from .blocks import plural
from .catches import catches
from .claim import NAMES_SHOWN, Claim, rank_text, run_names
from .figures import change_text
from .race_mark import race_mark


def of_race(analysis: Analysis, standings: Standings) -> Iterator[Claim]:
    """The winner, or else those that cannot be told apart and the cheapest of them."""
    race, (best, *others) = standings.race, standings.left
    after, metric = f"after {plural(race.after, 'case')}", race.metric
    if not race.finished:
        left = run_names([rank.run for rank in standings.left])
        yield Claim(f"The race is not finished: {left} are left {after}. The same command goes on with it.", "unclear")
        return
    first = rank_text(analysis, best)
    if race.won:
        yield Claim(f"Winner {after}: {first}.", "better", best.run, metric)
    elif len(standings.tied) > 1 and not standings.has_gaps:
        tied = run_names([rank.run for rank in standings.tied])
        text = f"No single winner: {tied} cannot be told apart {after}. First is {first}."
        yield Claim(text, "unclear", best.run, metric)
        yield _cheapest_of_tie(analysis, standings)
    else:
        yield Claim(f"No winner yet. First is {first}.", "unclear", best.run, metric)
    if failing := [rank.run for rank in others if rank.shown_worse]:
        text = (
            "Behind once unscored rows count as the worst, but not dropped, since errors drop nobody: "
            f"{run_names(failing)}. The same command retries those rows."
        )
        yield Claim(text, "note", failing[0], metric, show="errors")
    yield from catches(analysis, best.run.name)


def _cheapest_of_tie(analysis: Analysis, standings: Standings) -> Claim:
    board, thrifty = analysis.scoreboards[0], standings.cheapest
    if thrifty is None:
        in_full = " in full" if any(cost_per_answer(rank.run).is_partial for rank in standings.tied) else ""
        return Claim(f"Their costs are not known{in_full}, so none is named the cheapest.", "note")
    has_prices = all(cost_per_answer(rank.run).whole is not None for rank in standings.tied)
    text = f"Cheapest of {'them' if has_prices else 'those with a known cost'}: {rank_text(analysis, thrifty)}."
    if thrifty is not standings.left[0]:
        text += f" It could be up to {change_text(board, thrifty.could_be_worse_by, signed=False)} behind."
    return Claim(text, "note", thrifty.run, board.metric)


def saving(standings: Standings) -> Claim:
    calls, saved = standings.calls, standings.calls_saved
    if not standings.race.finished:
        return Claim(f"The race has taken {plural(calls, 'call')} so far.", "note")
    if standings.was_resumed:
        text = f"These runs hold {plural(calls, 'call')}, of the {calls + saved:,} that a full run takes."
        return Claim(f"{text} Earlier attempts at this race may have made more.", "note")
    if not saved:
        return Claim(f"The race took {plural(calls, 'call')} and saved none: every variant ran every case.", "note")
    ratio = f"{(calls + saved) / calls:.1f}x fewer than a full run"
    return Claim(f"The race took {plural(calls, 'call')} and saved {saved:,}: {ratio}.", "note")


def race_marks(runs: Sequence[Run]) -> list[Claim]:
    """For runs that are compared apart from the rest of their race, or on another metric."""
    raced = [(run, run.record.race) for run in runs if run.record.race]
    if not raced:
        return []
    marks = "; ".join(f"{run.name}, {race_mark(race)}" for run, race in raced[:NAMES_SHOWN])
    more = f"; and {len(raced) - NAMES_SHOWN} more" if len(raced) > NAMES_SHOWN else ""
    return [Claim(f"In the race on {raced[0][1].metric}: {marks}{more}.", "note")]
