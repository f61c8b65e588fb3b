"""The sentences that state a verdict. The terminal, the Markdown summary, the gate and the page all use these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..analysis.scoreboard import Difference, Rank, Scoreboard
from ..analysis.usage import cost_per_answer
from ..core.errors import listed
from ..core.run import Run
from ..stats.intervals import ALPHA
from .blocks import p_text, plural
from .figures import (
    change_text,
    cost_text,
    difference_text,
    figure_text,
    interval_text,
    means_text,
    medians_text,
    most_cases_text,
    score_text,
    side_texts,
)

if TYPE_CHECKING:  # `list` imports this file, and does not need NumPy
    from ..analysis.compare import Analysis, Comparison

NAMES_SHOWN = 3
ASK_FOR_A_MARK = "Have the prompt ask for one marked answer, such as a last line `Answer: X`."
_HELD_BACK = "the gain is gone if its unscored and missing cases count as the worst score"
NOT_CALLED_BETTER = f"It is not called better: {_HELD_BACK}."


@dataclass
class Claim:
    """One thing that the runs show, and which cases back it."""

    text: str
    tone: str
    """`better`, `worse`, `unclear`, `error` or `note`."""
    run: Run | None = None
    metric: str = ""
    group: str = ""
    show: str = ""
    """`regressions` or `gains`, which are against the base; `failures`, `errors`, `cut-off`, `doubtful`; or empty."""


def verdict_claim(verdict: str, candidate: str, base: str) -> str:
    """A verdict as the start of a sentence."""
    if verdict == "unclear":
        return f"It is unclear whether {candidate} differs from {base}"
    return f"{candidate} is {verdict} than {base}"


def headline(comparison: Comparison) -> str:
    """The overall verdict with its evidence."""
    board, result = comparison.scoreboard, comparison.overall
    candidate, base = comparison.candidate.run.name, comparison.base.run.name
    if result.medians and result.verdict != "unclear":
        said = f"Against {base}, {candidate} is {most_cases_text(board, result)}"
    else:
        said = verdict_claim(result.verdict, candidate, base)
    return " ".join([f"{said} on {board.metric}: {_evidence(comparison)}", *_second_statement(comparison)])


def _second_statement(comparison: Comparison) -> Iterator[str]:
    """What the sign test shows where the verdict is unclear."""
    board, result, name = comparison.scoreboard, comparison.overall, comparison.candidate.run.name
    if result.verdict != "unclear":
        return
    if result.most_cases != "unclear":
        p_values = _p_values(result.most_cases_p, result.most_cases_p_adjusted)
        yield f"{name} is {most_cases_text(board, result)}, by more than luck ({p_values})."
    elif _is_opposed(board, result):
        yield f"{name} is {most_cases_text(board, result)}, but its mean went the other way."


def _is_opposed(board: Scoreboard, result: Difference) -> bool:
    """Whether scores with no range get no verdict only because a few large changes outweigh the many."""
    gains, losses = result.most_cases_counts
    mean_gain = round(result.difference or 0, 12) * board.direction
    return bool(result.medians) and result.most_cases_p <= ALPHA and mean_gain * (gains - losses) < 0


def brief_verdict(comparison: Comparison) -> str:
    """The overall verdict and the two means, as the end of a sentence."""
    board, result = comparison.scoreboard, comparison.overall
    figures = medians_text(board, result) if result.medians else means_text(board, result)
    verdict = result.verdict
    if result.rests_on_most_cases:
        verdict = most_cases_text(board, result)
    elif verdict == "unclear":
        verdict = "no verdict" if worst_cases(comparison) or result.rests_on_reading else "no clear difference"
    return ". ".join([f"{verdict} on {board.metric}, {figures}", *worst_cases(comparison)])


def worst_cases(comparison: Comparison) -> list[str]:
    """The worst case of each side that has many unscored rows, as a sentence with no full stop."""
    sentences = []
    for side in (comparison.base, comparison.candidate):
        if side.at_worst is not None:
            rows, figure = plural(side.unscored, "unscored row"), score_text(comparison.scoreboard, side.at_worst)
            sentences.append(f"With its {rows} at the worst score, {side.run.name} has {figure}")
    return sentences


def margin_text(comparison: Comparison) -> str:
    """Whether the candidate is shown to be within the margin. If not, which margin is shown, and what it would take."""
    from ..analysis.difference import cases_for_margin  # here, since it needs NumPy

    board, result = comparison.scoreboard, comparison.against_margin
    candidate, base = comparison.candidate.run.name, comparison.base.run.name
    margin, shortfall = board.margin or 0.0, board.shortfall(result)
    claim = f"no more than {change_text(board, margin, signed=False)} worse than {base} on {board.metric}"
    if comparison.no_worse:
        return f"{candidate} is shown to be {claim}."
    text = f"{candidate} is not shown to be {claim}."
    if shortfall is None:
        return text
    if comparison.lacks_base:
        return f"{text} {base} has no score for {plural(comparison.without_base, 'case')}."
    supported = f"these {plural(result.n, 'case')} support a margin of {change_text(board, shortfall, signed=False)}"
    if result.difference != comparison.overall.difference or result.n != comparison.overall.n:
        return f"{text} With its unscored and missing cases at the worst score, {supported}."
    needed = cases_for_margin(board, result, margin)
    if needed is None and result.if_right:
        return f"{text} Allowing for the {doubt_text(board)}, {supported}."
    if needed is None:
        return f"{text} The loss seen is at least that large, and {supported}."
    return f"{text} That takes about {needed:,} cases; {supported}."


def uncertainty(board: Scoreboard, result: Difference, p_values: str) -> str:
    """A change's interval, or its medians where it has none, followed by its p-values."""
    if result.medians:
        return f"{medians_text(board, result)}; {p_values}"
    return f"95% interval {interval_text(board, result)}; {p_values}"


def could_be_behind(board: Scoreboard, rank: Rank) -> str:
    """How much worse than the best a run might be."""
    return f"It could be up to {change_text(board, rank.could_be_worse_by, signed=False)} behind."


def verdict_of_two(pair: Comparison) -> Claim:
    """The first claim of a conclusion about two runs."""
    claim = _verdict_of_two(pair)
    sentences = [claim.text, *(f"{sentence}." for sentence in worst_cases(pair))]
    if pair.no_worse is not None:
        sentences.append(margin_text(pair))
    return replace(claim, text=" ".join(sentences))


def _verdict_of_two(pair: Comparison) -> Claim:
    base, candidate, board, result = pair.base.run, pair.candidate.run, pair.scoreboard, pair.overall
    metric, means = board.metric, means_text(board, result)
    if result.rests_on_most_cases:
        if result.medians:
            figures = medians_text(board, result)
        else:
            figures = f"{means}. The mean is not settled. {_reach(board, result)}".removesuffix(".")
        text = f"{candidate.name} is {most_cases_text(board, result)} on {metric}: {figures}."
        show = "gains" if result.most_cases == "better" else "regressions"
        return Claim(text, result.most_cases, candidate, metric, show=show)
    if result.verdict == "better":
        before, after = side_texts(board, result)
        text = f"Best: {candidate.name}, {metric} {after} against {before}{price_clause(candidate, base)}."
        return Claim(text, "better", candidate, metric, show="gains")
    if result.verdict == "worse":
        text = f"{candidate.name} is worse on {metric}: {means}. Best: {base.name}, the base{price_clause(base, base)}."
        return Claim(text, "worse", candidate, metric, show="regressions")
    if not result.n:
        text = f"No verdict on {metric}: no case has a score in both runs."
    elif not pair.is_tested:
        text = f"No verdict on {metric} ({means}), since a run could stop early."
    elif result.rests_on_reading:
        text = f"No verdict on {metric}: {means}, since the difference rests on {doubt_text(board)}."
    elif result.held_back:
        text = f"{candidate.name} is not shown to be better on {metric} ({means}): {_HELD_BACK}."
    elif worst_cases(pair):
        text = f"No verdict on {metric}: {means} on only the {plural(result.n, 'case')} that both runs scored."
    elif _is_opposed(board, result):
        said = f"{candidate.name} is {most_cases_text(board, result)}, {medians_text(board, result)}"
        text = f"No verdict on {metric}: {said}, but its mean went the other way, {means}."
    elif result.medians:
        text = f"No clear difference on {metric}: {medians_text(board, result)}."
    elif result.p_value <= ALPHA:
        text = f"No clear difference on {metric}: {means}, which could be luck among so many tests."
    else:
        text = f"No clear difference on {metric}: {means}. {_reach(board, result)}"
    return Claim(text, "unclear", candidate, metric)


def doubt_text(board: Scoreboard) -> str:
    """Which answers make a metric's figures ranges."""
    if board.passed_as_committed():
        return "old answers that passed as committed, and fail today's expected values or metric"
    return "answers that may be misread"


def misread_text(metric: str, count: int, run: Run | None = None) -> str:
    """Say why a metric's figure is a range, and what to do about it. `run` is named if it is one of several."""
    answers = plural(count, "answer")
    if run:
        answers += f" of {run.name}"
    return f"{answers} may be misread (see `error`), so {metric} is given as a range. {ASK_FOR_A_MARK}"


def misread_in(board: Scoreboard, run: Run) -> Iterator[str]:
    """The `misread_text` of one of several runs, if it needs one."""
    rows = board.misread(board.scores_of(run))
    if run is board.runs[0].run and (outdated := board.passed_as_committed()):
        rows -= outdated
        yield (
            f"{run.name} is given as a range on {board.metric}, since today's grading fails {len(outdated):,} of its "
            "answers that passed as committed. After a rename, or if a secret is masked in them, they may be right."
        )
    if rows:
        yield misread_text(board.metric, len(rows), run)


def _reach(board: Scoreboard, result: Difference) -> str:
    return f"The true change could be {interval_text(board, result)}{' points' if board.pass_fail else ''}."


def gaps(comparison: Comparison) -> Iterator[str]:
    """Each side's unscored rows, and its cases that the other lacks."""
    base, candidate = comparison.base, comparison.candidate
    for side, other in ((base, candidate), (candidate, base)):
        if side.unscored:
            yield f"{side.run.name} has {plural(side.unscored, 'unscored row')} of {len(side.run.trials):,}."
        if side.unmatched:
            yield f"{plural(side.unmatched, 'unmatched case')} of {side.run.name}, missing from {other.run.name}."


def left_out(comparison: Comparison) -> str:
    """For a comparison that leaves many cases out, how many and why."""
    compared = f"Only {comparison.overall.n:,} of {plural(comparison.cases_due, 'case')} can be compared."
    return " ".join([compared, *gaps(comparison)])


def rank_text(analysis: Analysis, rank: Rank) -> str:
    """A run's name, score and price. A race has no base to set the price against."""
    board, name = analysis.scoreboards[0], rank.run.name
    base = analysis.runs[0].run
    if analysis.race:
        base = rank.run
    elif rank.run is base:
        name += " (the base)"
    return f"{name}, {board.metric} {figure_text(board, rank.mean)}{price_clause(rank.run, base)}"


def run_names(runs: Sequence[Run]) -> str:
    """The names of runs, as in `a, b and c`, or the first few of many."""
    names = [run.name for run in runs]
    if len(names) == 1 or len(names) > NAMES_SHOWN:
        return listed(names, NAMES_SHOWN - 1)
    return f"{listed(names[:-1])} and {names[-1]}"


def price_clause(run: Run, base: Run) -> str:
    """A run's cost, and its ratio to the base's, to end a sentence with. Only whole costs have a ratio."""
    cost = cost_per_answer(run)
    base_cost = cost if run is base else cost_per_answer(base)
    if cost.usd is None:
        return "" if base_cost.usd is None else ", at an unknown cost"
    if not cost.usd:
        return ", at no cost" if base_cost.usd else ""
    preposition = "for" if cost.is_partial else "at"  # a partial cost starts with "at least"
    price = f", {preposition} {cost_text(run)} per 1,000 answers"
    if run is base or not cost.whole or not base_cost.whole:
        return price
    ratio = cost.whole / base_cost.whole
    if ratio >= 1.5:
        times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
        return f"{price} ({times} times the base)"
    if abs(ratio - 1) < 0.05:
        return f"{price} (about the same as the base)"
    if ratio > 1:
        return f"{price} ({ratio - 1:.0%} more than the base)"
    return f"{price} ({min(1 - ratio, 0.99):.0%} less than the base)"


def _evidence(comparison: Comparison) -> str:
    """The figures behind the overall verdict."""
    result, board = comparison.overall, comparison.scoreboard
    if not result.n:
        return "no case has a score in both."
    change = f"{means_text(board, result)}, {difference_text(board, result)}"
    cases = plural(result.n, "case")
    if not comparison.is_tested:
        return f"{change} ({cases})."
    p_values = p_text(result.p_value)
    if not _is_opposed(board, result):
        how = "with its gaps at the worst score" if result.held_back else "once corrected"
        p_values = _p_values(result.p_value, result.p_adjusted, how)
    if result.medians:
        return f"{medians_text(board, result)}, mean {means_text(board, result)} ({p_values}; {cases})."
    return f"{change} ({uncertainty(board, result, p_values)}; {cases})."


def _p_values(p_value: float, adjusted: float, how: str = "once corrected") -> str:
    """A p-value, and the adjusted one if that reads differently."""
    if p_text(adjusted) == p_text(p_value):
        return p_text(p_value)
    return f"{p_text(p_value)}, {p_text(adjusted)} {how}"
