"""Several runs in a few tables, however many metrics and categories they have."""

from collections.abc import Iterator
from itertools import chain

from ..analysis.compare import Analysis, Comparison
from ..analysis.scoreboard import Difference, Scoreboard
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import Block, Grid, Heading, plural
from .figures import change_text, cost_text, interval_text, latency_text, score_text
from .race import describe_race, short_base_note

_GROUPS_SHOWN = 6
_MARKS = {"worse": " (-)", "better": " (+)"}


def describe_ranking(analysis: Analysis) -> Iterator[Block]:
    """Each run against the base, the best first, and then the categories that moved."""
    runs, first = _in_order(analysis), analysis.scoreboards[0]
    against_base = Heading(f"Against the base, {analysis.runs[0].run.name}")
    race = analysis.race
    if race:
        yield from describe_race(race, first)
        if len(analysis.scoreboards) > 1:
            yield from (against_base, runs_table(analysis))
        yield from short_base_note(analysis)
    else:
        yield from (against_base, runs_table(analysis))
        if analysis.ranking:
            yield from _cases_ranked(analysis)
    unscored = [f"{each.run.name} {each.unscored:,}" for each in first.runs if each.unscored]
    if unscored and (race is None or race.race.finished):
        yield (
            f"Unscored rows count as the worst {first.metric} in the ranking, and are left out of every change: "
            f"{listed(unscored, 4)}."
        )
    yield from _moved_groups(analysis, list(map(analysis.comparisons_of, runs)))


def runs_table(analysis: Analysis) -> Grid:
    """The runs down, the best first, and every metric, cost and latency across. A verdict is against the base.

    A lone metric leaves room for its change. The runs that are not ranked come last, with no number.
    """
    first, *others = analysis.scoreboards
    means = {id(rank.run): rank.mean.value for rank in analysis.ranking}
    header = ["", *analysis.metrics]
    if not others:
        header += ["change (95% interval)", "verdict"]
    rows = []
    for number, run in enumerate(runs_in_table(analysis), 1):
        own, name = analysis.comparisons_of(run), f"{number}. {run.name}"
        if any(run is each for each in analysis.not_ranked):
            name = f"{run.name} (not ranked: {plural(len(set(first.scores_of(run).keys)), 'case')})"
        cells = [_score(first, run, means.get(id(run)))]
        cells += [_score(board, run) for board in others]
        if not others:
            cells += _change(own)
        elif own:
            cells = [_with_verdict(cell, each.overall) for cell, each in zip(cells, own, strict=True)]
        rows.append([name, *cells, cost_text(run), latency_text(run)])
    return Grid([*header, "per 1,000", "latency"], rows)


def runs_in_table(analysis: Analysis) -> list[Run]:
    """The run of each row of `runs_table`."""
    return [*_in_order(analysis), *analysis.not_ranked]


def _in_order(analysis: Analysis) -> list[Run]:
    """The ranked runs, or if no case is in all of them, those that would have been."""
    if analysis.ranking:
        return [rank.run for rank in analysis.ranking]
    return [each.run for each in analysis.runs if not any(each.run is run for run in analysis.not_ranked)]


def _score(board: Scoreboard, run: Run, ranked_at: float | None = None) -> str:
    """The mean that a run was ranked at, or else its own."""
    if ranked_at is not None:
        return score_text(board, ranked_at)
    mean = board.overall(board.scores_of(run))
    return score_text(board, mean.value if mean else None)


def _with_verdict(score: str, result: Difference) -> str:
    verdict = _verdict_text(result)
    return score if verdict == "unclear" else f"{score} {verdict}"


def _verdict_text(result: Difference) -> str:
    """The verdict on the mean, or where that is not settled, the one on most cases."""
    if result.most_cases != "unclear" and (result.verdict == "unclear" or result.medians):
        return f"{result.most_cases} on more {'clusters' if result.clusters else 'cases'}"
    return result.verdict


def _cases_ranked(analysis: Analysis) -> Iterator[str]:
    shared, changes = analysis.ranking[0].mean.cases, "Each change is on all that the base shares."
    if any(rank.mean.cases != shared for rank in analysis.ranking):
        counts = ", ".join(f"{rank.mean.cases:,}" for rank in analysis.ranking)
        yield "A run that a race dropped is scored on its own cases, and ranks last unless it is shown to be the best."
        yield f"From the top, the cases are: {counts}. {changes}"
    elif shared < max(own.cases for own in analysis.comparisons):
        yield f"The ranking is on the {shared:,} cases that all have. {changes}"


def _change(comparisons: list[Comparison]) -> list[str]:
    """A run's two cells in the ranking: its change on the first metric, and the verdict."""
    if not comparisons:
        return ["", "base"]
    board, result = comparisons[0].scoreboard, comparisons[0].overall
    if not result.n:
        return ["", "no scores"]
    change = change_text(board, result.difference, unit=False)
    if result.interval:
        change += f" ({interval_text(board, result)})"
    return [change, _verdict_text(result)]


def _group_cell(analysis: Analysis, board: Scoreboard, own: list[Comparison], group: str) -> str:
    """A run's mean in a category, with its verdict. The base has no comparisons of its own."""
    results = [each.groups[group] for each in own or analysis.comparisons if each.scoreboard is board]
    result = max(results, key=lambda result: result.n)
    if not own:
        return score_text(board, result.base_mean)
    if not result.n:
        return "-"
    mark = next((mark for verdict, mark in _MARKS.items() if result.shows(verdict)), "")
    return score_text(board, result.candidate_mean) + mark


def _moved_groups(analysis: Analysis, by_run: list[list[Comparison]]) -> Iterator[Block]:
    """A table of the categories that moved, with a column for each run. Losses come first, in the runs' order."""
    count = len(set(analysis.group_of.values()))
    if count < 2 or not any(each.groups for each in analysis.comparisons):
        return
    moved: list[tuple[Scoreboard, str]] = []
    for verdict in ("worse", "better"):
        for each in chain.from_iterable(by_run):
            for group, _ in each.groups_with(verdict):
                moved.append((each.scoreboard, group))
    if not moved:
        yield f"None of the {count} categories clearly moved. `tastetest view` shows them all."
        return
    shown = list(dict.fromkeys(moved))[:_GROUPS_SHOWN]
    rows = []
    for board, group in shown:
        label = shorten(group, 24)
        if board is not analysis.scoreboards[0]:
            label += f", {board.metric}"
        cells = [_group_cell(analysis, board, comparisons, group) for comparisons in by_run]
        rows.append([label, *cells])
    yield Heading("Categories that moved, by rank: (-) is worse than the base, and (+) better")
    ranks = [f"{number}." for number in range(1, len(by_run) + 1)]
    yield Grid([analysis.by or "", *ranks], rows)
    seen = len({group for _, group in shown})
    all_moved = len({group for _, group in moved})
    if seen < count:
        yield groups_not_shown(count, all_moved, all_moved - seen)


def groups_not_shown(count: int, moved: int, moved_but_not_shown: int) -> str:
    more = f"{moved_but_not_shown} more moved, and " if moved_but_not_shown > 0 else ""
    return f"Of {count} categories, {more}{count - moved} show no clear change. `tastetest view` has them all."
