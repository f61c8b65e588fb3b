"""A claim about the runs, and the phrases that claims share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..analysis.compare import Analysis
from ..analysis.ranking import Rank
from ..analysis.usage import cost_per_answer
from ..core.errors import listed
from ..core.run import Run
from .figures import cost_text, score_text

NAMES_SHOWN = 3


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
    """`regressions` or `gains`, which are against the base; `failures`, `errors`, `cut-off`; or empty for all."""


def at_most(most: int, claims: Sequence[Claim]) -> list[Claim]:
    """The last one that fits names the places of those that do not."""
    if len(claims) <= most:
        return list(claims)
    *kept, last = claims[:most]
    places = dict.fromkeys(each.group or each.metric for each in claims[most:] if each.run is last.run)
    places.pop(last.group or last.metric, None)
    return [*kept, replace(last, text=f"{last.text} Also: {listed(places, NAMES_SHOWN)}.") if places else last]


def run_names(runs: Sequence[Run]) -> str:
    names = [run.name for run in runs]
    if len(names) == 1 or len(names) > NAMES_SHOWN:
        return listed(names, NAMES_SHOWN - 1)
    return f"{listed(names[:-1])} and {names[-1]}"


def price_clause(run: Run, base: Run) -> str:
    """The end of a sentence. Empty if the cost is not known. Only whole costs have a ratio."""
    cost, base_cost = cost_per_answer(run), cost_per_answer(base)
    if cost.usd is None:
        return "" if base_cost.usd is None else ", at an unknown cost"
    if not cost.usd:
        return ", at no cost" if base_cost.usd else ""
    price = f", {'for' if cost.is_partial else 'at'} {cost_text(run)} per 1,000 answers"
    if run is base or not cost.whole or not base_cost.whole:
        return price
    ratio = cost.whole / base_cost.whole
    if ratio >= 1.5:
        times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
        return f"{price} ({times} times the base)"
    if abs(ratio - 1) < 0.05:
        return f"{price} (about the same as the base)"
    return f"{price} ({min(abs(ratio - 1), 0.99):.0%} {'more' if ratio > 1 else 'less'} than the base)"


def rank_text(analysis: Analysis, rank: Rank) -> str:
    board, base = analysis.scoreboards[0], analysis.runs[0].run
    if analysis.race:  # which has no base
        base = rank.run
    name = f"{rank.run.name} (the base)" if rank.run is base and not analysis.race else rank.run.name
    return f"{name}, {board.metric} {score_text(board, rank.mean.value)}{price_clause(rank.run, base)}"
