"""Claims on the metrics and categories in which a run moved against the base."""

from collections.abc import Iterator, Sequence

from ..analysis.compare import Analysis, Comparison
from ..core.errors import shorten
from ..core.run import Run
from .claim import Claim, at_most
from .figures import means_text

MOST_CATCHES = 3


def catches(analysis: Analysis, subject: str) -> list[Claim]:
    """Where the best is shown worse than the base or, if it is the base, than another run."""
    if own := against_base(analysis, analysis.ranking[0].run):
        return at_most(MOST_CATCHES, moved(own, "worse", subject))
    claims: list[Claim] = []
    for rank in analysis.ranking[1:]:
        claims += at_most(1, moved(against_base(analysis, rank.run), "better", rank.run.name))
    return claims[:MOST_CATCHES]


def against_base(analysis: Analysis, run: Run) -> list[Comparison]:
    """A run's comparison on each metric. The base has none."""
    return [each for each in analysis.comparisons if each.candidate.run is run]


def moved(comparisons: Sequence[Comparison], verdict: str, subject: str) -> list[Claim]:
    return [*moved_metrics(comparisons, verdict, subject), *moved_groups(comparisons, verdict, subject)]


def moved_metrics(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    for each in comparisons:
        if each.overall.verdict == verdict:
            board = each.scoreboard
            text = f"{subject} is {verdict} than the base on {board.metric}: {means_text(board, each.overall)}."
            yield Claim(text, verdict, each.candidate.run, board.metric, show=_cases_behind(verdict))


def moved_groups(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    """The largest change first, within each metric. A lone category would only repeat the overall verdict."""
    for each in comparisons:
        board, groups = each.scoreboard, each.groups if len(each.groups) > 1 else {}
        on = "" if board is comparisons[0].scoreboard else f", on {board.metric}"
        for group, result in sorted(groups.items(), key=lambda item: -abs(item[1].difference or 0)):
            if result.verdict == verdict:
                text = f"{subject} is {verdict} than the base in {shorten(group)}{on}: {means_text(board, result)}."
                yield Claim(text, verdict, each.candidate.run, board.metric, group, _cases_behind(verdict))


def _cases_behind(verdict: str) -> str:
    return "regressions" if verdict == "worse" else "gains"
