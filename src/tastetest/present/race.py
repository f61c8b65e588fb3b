"""Races and other early stops, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING

from ..analysis.race import Standings, may_have_stopped, race_of, stopping_flag
from ..analysis.scoreboard import Scoreboard
from ..analysis.usage import cost_per_answer
from ..core.errors import listed, shorten
from ..core.run import Overview, RaceRecord, Record, Run
from .blocks import Block, Grid, Heading, plural
from .figures import cost_text, figure_text, latency_text
from .verdict import NAMES_SHOWN, Claim, could_be_behind, rank_text, run_names

if TYPE_CHECKING:  # `list` imports this file, and does not need NumPy
    from ..analysis.compare import Analysis, Comparison


def describe_race(standings: Standings, board: Scoreboard) -> Iterator[Block]:
    """The table of a race: the runs that are left, the best first, and then the dropped, the last to go first."""
    rows = []
    for number, rank in enumerate(standings.ranks, 1):
        run, race = rank.run, race_of(rank)
        # The rows that an unfinished race has yet to run are no failures.
        mean = rank.mean if race.finished else board.overall(board.scores_of(run))
        figures = ["-", "0"]
        if mean:
            figures = [figure_text(board, mean), f"{mean.cases:,}"]
        rival = standings.name_of(race.dropped_by) if race.dropped_by else None
        rows.append([f"{number}. {run.name}", *figures, _place(race, rival), cost_text(run), latency_text(run)])
    yield Heading("The race")
    yield Grid(["", board.metric, "cases", "result", "per 1,000", "latency"], rows)
    if standings.dropped:
        yield "Each score is on that run's own cases, so the score of one that was dropped early is rough."


def short_base_note(analysis: Analysis) -> Iterator[str]:
    """Warn that the race cut the base short, if other metrics or categories are compared with it."""
    base = analysis.runs[0]
    if base.run.record.cases_not_run and (len(analysis.scoreboards) > 1 or analysis.group_of):
        cases = len(base.cases)
        yield f"Other metrics and categories are compared with {base.run.name}, which ran only {cases:,} cases."


def race_result(analysis: Analysis, standings: Standings) -> Iterator[Claim]:
    """Name the winner, or the run that is within the margin, or else those that cannot be told apart."""
    race = standings.race
    best, *others = standings.left
    metric = race.metric
    after = f"after {plural(race.after, 'case')}"
    if not race.finished:
        left = run_names([rank.run for rank in standings.left])
        yield Claim(f"The race is not finished: {left} are left {after}. The same command goes on with it.", "unclear")
        return
    first = rank_text(analysis, best)
    failed = [rank.run for rank in standings.dropped if race_of(rank).failed]
    if race.won:
        among = " among those that answered" if failed else ""
        yield Claim(f"Winner {after}{among}: {first}.", "better", best.run, metric)
    elif race.within is not None:
        yield from _margin_result(analysis, standings)
    elif len(standings.tied) > 1 and not standings.has_gaps:
        tied = run_names([rank.run for rank in standings.tied])
        text = f"No single winner: {tied} cannot be told apart {after}. First is {first}."
        yield Claim(text, "unclear", best.run, metric)
        yield _cheapest_of_tie(analysis, standings)
    else:
        yield Claim(f"No winner yet. First is {first}.", "unclear", best.run, metric)
    if failed:
        text = (
            f"Dropped since every row failed, and so not judged: {run_names(failed)}. The same command retries those."
        )
        yield Claim(text, "note", failed[0], metric, show="errors")
    failing = [rank.run for rank in others if rank.shown_worse and not all(trial.scored for trial in rank.run.trials)]
    if failing and not race.is_within_margin:
        text = (
            "Behind once unscored rows count as the worst, but not dropped, since those may yet be scored: "
            f"{run_names(failing)}. The same command retries those rows."
        )
        yield Claim(text, "note", failing[0], metric, show="errors")


def race_saving(standings: Standings) -> Claim:
    """How many calls the race took, and how many it saved."""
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


def raced_claims(runs: Sequence[Run]) -> list[Claim]:
    """How runs fared in a race, when they are compared apart from the rest of it, or on another metric."""
    raced = [(run, run.record.race) for run in runs if run.record.race]
    if not raced:
        return []
    marks = "; ".join(f"{run.name}, {_place(race)}" for run, race in raced[:NAMES_SHOWN])
    if len(raced) > NAMES_SHOWN:
        marks += f"; and {len(raced) - NAMES_SHOWN} more"
    _, first_race = raced[0]
    return [Claim(f"In the race on {first_race.metric}: {marks}.", "note")]


def race_place(record: Record) -> str:
    """How a run fared in its race, such as `the winner after 40 cases`. Empty if it was in none."""
    return _place(record.race) if record.race else ""


def race_line(run: Run) -> Iterator[str]:
    """The line about its race in the summary of one run."""
    record = run.record
    if record.race:
        line = f"In its race: {race_place(record)}"
        if record.cases_not_run:
            line += f", with {plural(record.cases_not_run, 'case')} not run"
        yield f"{line}."


def early_stop_warning(run: Run) -> Iterator[str]:
    """The warning in the summary of a run that stopped early, or may have, other than in a race."""
    if run.record.race:
        return
    if run.record.cases_not_run:
        yield f"Stopped early, once decided: {plural(run.record.cases_not_run, 'case')} not run."
    elif may_have_stopped(run):
        yield f"These answers come from a run under {stopping_flag([run])}, which may have stopped early."


def stopped_label(record: Record, figures: Overview) -> str:
    """What a list of runs says of one that raced or stopped early. Empty for any other."""
    if record.race:
        return f"race: {race_place(record)}"
    if not figures.may_have_stopped:
        return ""
    if record.cases_not_run:
        return "stopped early"
    return "may have stopped early"


def sequential_test_note(comparison: Comparison) -> str:
    """Say that the tests allow for stopping early, and what was not run."""
    record, sentences = comparison.candidate.run.record, []
    if record.race or comparison.base.not_drawn or comparison.candidate.not_drawn:
        return "The tests and intervals are anytime-valid ones, each on the cases that both runs drew."
    if record.cases_not_run:
        sentences.append(f"The run stopped early, with {plural(record.cases_not_run, 'case')} not run.")
    sentences.append("The test and the intervals are anytime-valid ones.")
    if record.groups_not_run:
        sentences.append(f"Never seen: {listed(record.groups_not_run)}.")
    return " ".join(sentences)


def stopped_reason(run: Run) -> str:
    """Why the gate fails a run that lost a race, stopped early, or may have."""
    risk = "so a regression in any one category could be hidden"
    if run.record.race and run.record.was_dropped:
        sentence = f"{run.name} lost its race: {_place(run.record.race)}."
    elif run.record.cases_not_run:
        sentence = f"{run.name} stopped early, {risk}."
    else:
        sentence = f"{run.name} may have stopped early (no record says that it did not), {risk}."
    if run.record.groups_not_run:
        sentence += f" It never saw: {listed(run.record.groups_not_run)}."
    return f"{sentence} Run it without {stopping_flag([run])}."


def _margin_result(analysis: Analysis, standings: Standings) -> Iterator[Claim]:
    """Name the run that is shown to be within the margin, or else say which margin the cases do support."""
    race, leader = standings.race, standings.left[0]
    assert race.margin and race.within
    first, cases = rank_text(analysis, leader), plural(race.after, "case")
    asked, rivals = _margin_text(race, race.margin), _rivals(race)
    if race.is_within_margin:
        yield _recommended(analysis, standings)
        on = f" on {race.metric}" if len(analysis.choice.grades) > 1 else ""
        yield Claim(f"Within {asked} of {rivals}{on} after {cases}: {first}.", "note", leader.run, race.metric)
        for other in standings.tied[1:NAMES_SHOWN]:
            yield Claim(f"Also within that margin: {rank_text(analysis, other)}.", "note", other.run, race.metric)
        return
    text = f"No run is shown to be within {asked} of {rivals}: the race ran out after {cases}. Closest is {first}."
    yield Claim(text, "unclear", leader.run, race.metric)
    rounded_up = Context(prec=2, rounding=ROUND_CEILING).create_decimal(str(race.within))
    text = f"These cases support a margin of {_margin_text(race, float(rounded_up))}."
    if race.cases_needed:
        about = Context(prec=2, rounding=ROUND_CEILING).create_decimal(race.cases_needed)
        text += f" Showing {asked} would take about {int(about):,} cases."
    yield Claim(text, "note", leader.run, race.metric)


def _recommended(analysis: Analysis, standings: Standings) -> Claim:
    """Name the one run to take after a race that met its margin."""
    pick, metric = standings.pick, standings.race.metric
    if pick is None:
        text = "No run is recommended: none is shown to be within the margin on every metric."
        return Claim(text, "unclear", metric=metric)
    which = "the cheapest that is shown" if pick is standings.cheapest else "shown"
    text = f"Recommended: {pick.run.name}. It is {which} to be within the margin on every metric."
    return Claim(text, "better", pick.run, metric)


def _rivals(race: RaceRecord) -> str:
    return "every rival that answered" if race.any_failed else "every rival"


def _margin_text(race: RaceRecord, margin: float) -> str:
    """A margin in the units of the race's metric, such as `5 points` or `0.3`."""
    if not race.in_points:
        return f"{margin:g}"
    points = f"{margin * 100:g}"
    return "1 point" if points == "1" else f"{points} points"


def _cheapest_of_tie(analysis: Analysis, standings: Standings) -> Claim:
    """Name the cheapest of the runs that the race could not tell apart."""
    board, cheap = analysis.scoreboards[0], standings.cheapest
    costs = [cost_per_answer(rank.run) for rank in standings.tied]
    if cheap is None:
        if any(cost.whole is not None for cost in costs):
            return Claim("None with a known cost is shown to be within the margin on every metric.", "note")
        if any(cost.is_partial for cost in costs):
            return Claim("Their costs are not known in full, so none is named the cheapest.", "note")
        return Claim("Their costs are not known, so none is named the cheapest.", "note")
    has_prices = all(cost.whole is not None for cost in costs)
    among = "them" if has_prices else "those with a known cost"
    if any(cost.whole is not None and cost.whole < analysis.choice.price(cheap) for cost in costs):
        among = "those shown to be within the margin"
    text = f"Cheapest of {among}: {rank_text(analysis, cheap)}."
    if cheap is not standings.left[0]:
        text += f" {could_be_behind(board, cheap)}"
    return Claim(text, "note", cheap.run, board.metric)


def _place(race: RaceRecord, dropped_by: str | None = None) -> str:
    """A run's place in its race. `dropped_by` is the rival's name, if the reader knows it by another name."""
    after = f"after {plural(race.after, 'case')}"
    if race.failed:
        return f"dropped {after}, which all failed"
    if race.dropped_by is not None:
        return f"dropped by {shorten(dropped_by or race.dropped_by)} {after}"
    if race.won:
        return f"the winner {after}"
    if race.margin and race.is_within_margin:
        return f"within {_margin_text(race, race.margin)} of {_rivals(race)} {after}"
    if race.finished:
        return f"still in {after}"
    return f"unfinished {after}"
