"""Three or more runs in a few tables, however many categories they have."""

from collections.abc import Iterator

from ..analysis.compare import Analysis, Comparison
from ..analysis.difference import Difference
from ..analysis.scoreboard import Scoreboard
from ..core.errors import listed, shorten
from .blocks import Block, Grid, Heading
from .figures import change_text, cost_text, interval_text, latency_text, score_text
from .race import describe_race

_GROUPS_SHOWN = 6
_MARKS = {"worse": " (-)", "better": " (+)", "unclear": ""}


def describe_ranking(analysis: Analysis) -> Iterator[Block]:
    """Each run against the base, the best first, and then the categories that moved."""
    runs = [rank.run for rank in analysis.ranking] or [each.run for each in analysis.runs]
    rows = [[each for each in analysis.comparisons if each.candidate.run is run] for run in runs]
    first, *others = analysis.scoreboards
    names = [f"{number}. {run.name}" for number, run in enumerate(runs, 1)]
    if analysis.race:
        yield from describe_race(analysis.race, first)
    if others or not analysis.race:
        yield Heading(f"Against the base, {analysis.runs[0].run.name}")
    if not analysis.race:
        means = [score_text(first, rank.mean.value) for rank in analysis.ranking] or ["-"] * len(runs)
        yield Grid(
            ["", first.metric, "change (95% interval)", "verdict", "per 1,000", "latency"],
            [
                [name, mean, *_change(own), cost_text(run), latency_text(run)]
                for name, run, mean, own in zip(names, runs, means, rows, strict=True)
            ],
        )
    if others:
        cells = [
            [name, *(_cell(analysis, board, own) for board in others)] for name, own in zip(names, rows, strict=True)
        ]
        yield Grid(["", *(board.metric for board in others)], cells)
    if analysis.ranking and not analysis.race:
        yield from _cases_ranked(analysis)
    if analysis.race and (others or analysis.group_of) and (base := analysis.runs[0]).run.record.cases_not_run:
        cases = len(set(base.keys))
        yield f"Other metrics and categories are compared with {base.run.name}, which ran only {cases:,} cases."
    unscored = [f"{each.run.name} {each.unscored:,}" for each in first.runs if each.unscored]
    if unscored and not (analysis.race and not analysis.race.race.finished):
        yield (
            f"Unscored rows count as the worst {first.metric} in the ranking, and are left out of every change: "
            f"{listed(unscored, 4)}."
        )
    yield from _groups(analysis, rows)


def _cases_ranked(analysis: Analysis) -> Iterator[str]:
    shared, changes = analysis.ranking[0].mean.cases, "Each change is on all that the base shares."
    if any(rank.mean.cases != shared for rank in analysis.ranking):
        counts = ", ".join(f"{rank.mean.cases:,}" for rank in analysis.ranking)
        yield "A run that a race dropped is scored on its own cases, and ranks last unless it is shown to be the best."
        yield f"From the top, the cases are: {counts}. {changes}"
    elif shared < max(own.cases for own in analysis.comparisons):
        yield f"The ranking is on the {shared:,} cases that all have. {changes}"


def _change(own: list[Comparison]) -> list[str]:
    if not own:
        return ["", "base"]
    board, result = own[0].scoreboard, own[0].overall
    if not result.n:
        return ["", "no scores"]
    return [f"{change_text(board, result.difference, unit=False)} ({interval_text(board, result)})", result.verdict]


def _result(comparisons: list[Comparison], board: Scoreboard, group: str | None) -> Difference:
    """Of several, the one with most cases."""
    own = (each for each in comparisons if each.scoreboard is board)
    return max((each.overall if group is None else each.groups[group] for each in own), key=lambda result: result.n)


def _cell(analysis: Analysis, board: Scoreboard, own: list[Comparison], group: str | None = None) -> str:
    """A run's mean with its verdict. The base has no comparisons of its own."""
    result = _result(own or analysis.comparisons, board, group)
    if not own:
        return score_text(board, result.base_mean)
    if not result.n:
        return "-"
    verdict = f" {result.verdict}" if group is None else _MARKS[result.verdict]
    return score_text(board, result.candidate_mean) + verdict


def _groups(analysis: Analysis, rows: list[list[Comparison]]) -> Iterator[Block]:
    """Losses come first, and of those the ones of the highest-ranked run."""
    count = len(set(analysis.group_of.values()))
    if count < 2 or not any(each.groups for each in analysis.comparisons):
        return
    moved = dict.fromkeys(
        (each.scoreboard, group)
        for verdict in ("worse", "better")
        for own in rows
        for each in own
        for group, result in sorted(each.groups.items(), key=lambda item: -abs(item[1].difference or 0))
        if result.verdict == verdict
    )
    if not moved:
        yield f"None of the {count} categories clearly moved. `tastetest view` shows them all."
        return
    shown = list(moved)[:_GROUPS_SHOWN]
    yield Heading("Categories that moved, by rank: (-) is worse than the base, and (+) better")
    yield Grid(
        [analysis.by or "", *(f"{number}." for number in range(1, len(rows) + 1))],
        [
            [
                shorten(group, 24) + ("" if board is analysis.scoreboards[0] else f", {board.metric}"),
                *(_cell(analysis, board, own, group) for own in rows),
            ]
            for board, group in shown
        ],
    )
    seen, all_moved = len({group for _, group in shown}), len({group for _, group in moved})
    more = f"{all_moved - seen} more moved, and " if all_moved > seen else ""
    if seen < count:
        yield f"Of {count} categories, {more}{count - all_moved} show no clear change. `tastetest view` has them all."
