"""Three or more runs in a few tables, however many categories they have."""

from collections.abc import Iterator, Sequence
from itertools import chain

from ..analysis.compare import Analysis, Comparison
from ..analysis.scoreboard import Difference, Scoreboard
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import Block, Grid, Heading
from .figures import change_text, cost_text, interval_text, latency_text, score_text
from .race import describe_race, short_base_note

_GROUPS_SHOWN = 6
_MARKS = {"worse": " (-)", "better": " (+)", "unclear": ""}


def describe_ranking(analysis: Analysis) -> Iterator[Block]:
    """Each run against the base, the best first, and then the categories that moved."""
    runs = [rank.run for rank in analysis.ranking] or [each.run for each in analysis.runs]
    first, *others = analysis.scoreboards
    against_base = Heading(f"Against the base, {analysis.runs[0].run.name}")
    race = analysis.race
    if race:
        yield from describe_race(race, first)
        if others:
            yield against_base
            yield _other_metrics_table(analysis, runs)
        yield from short_base_note(analysis)
    else:
        yield against_base
        yield _ranking_table(analysis, runs)
        if others:
            yield _other_metrics_table(analysis, runs)
        if analysis.ranking:
            yield from _cases_ranked(analysis)
    unscored = [f"{each.run.name} {each.unscored:,}" for each in first.runs if each.unscored]
    if unscored and (race is None or race.race.finished):
        yield (
            f"Unscored rows count as the worst {first.metric} in the ranking, and are left out of every change: "
            f"{listed(unscored, 4)}."
        )
    yield from _moved_groups(analysis, list(map(analysis.comparisons_of, runs)))


def _ranking_table(analysis: Analysis, runs: Sequence[Run]) -> Grid:
    board = analysis.scoreboards[0]
    rows = []
    for place, run in enumerate(runs):
        mean = score_text(board, analysis.ranking[place].mean.value) if analysis.ranking else "-"
        change = _change(analysis.comparisons_of(run))
        rows.append([f"{place + 1}. {run.name}", mean, *change, cost_text(run), latency_text(run)])
    return Grid(["", board.metric, "change (95% interval)", "verdict", "per 1,000", "latency"], rows)


def _other_metrics_table(analysis: Analysis, runs: Sequence[Run]) -> Grid:
    boards = analysis.scoreboards[1:]
    rows = []
    for number, run in enumerate(runs, 1):
        cells = [_cell(analysis, board, analysis.comparisons_of(run)) for board in boards]
        rows.append([f"{number}. {run.name}", *cells])
    return Grid(["", *(board.metric for board in boards)], rows)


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
    return [f"{change_text(board, result.difference, unit=False)} ({interval_text(board, result)})", result.verdict]


def _result(comparisons: list[Comparison], board: Scoreboard, group: str | None) -> Difference:
    """The result on one metric, overall or in `group`. Of several, the one with the most cases."""
    results = []
    for each in comparisons:
        if each.scoreboard is board:
            results.append(each.overall if group is None else each.groups[group])
    return max(results, key=lambda result: result.n)


def _cell(analysis: Analysis, board: Scoreboard, own: list[Comparison], group: str | None = None) -> str:
    """A run's mean with its verdict. The base has no comparisons of its own."""
    result = _result(own or analysis.comparisons, board, group)
    if not own:
        return score_text(board, result.base_mean)
    if not result.n:
        return "-"
    mean = score_text(board, result.candidate_mean)
    if group is None:
        return f"{mean} {result.verdict}"
    return mean + _MARKS[result.verdict]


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
        cells = [_cell(analysis, board, comparisons, group) for comparisons in by_run]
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
