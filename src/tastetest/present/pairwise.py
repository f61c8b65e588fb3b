"""A win rate in words."""

from collections.abc import Iterator

from ..analysis.pairwise import WinRate
from .blocks import Block, Heading, p_text, plural
from .figures import verdict_claim


def describe_pairwise(result: WinRate) -> Iterator[Block]:
    """The verdict, the tally behind it, and what was left out."""
    if result.interval is None:
        yield Heading("Unclear: the judge gave no readable verdict.")
    else:
        said = verdict_claim(result.verdict, result.candidate, result.base)
        yield Heading(
            f"{said}: win rate {result.win_rate:.1%} (95% interval {result.interval[0]:.1%} to "
            f"{result.interval[1]:.1%}; {p_text(result.p_value)}; {plural(result.n, 'case')})."
        )
        yield f"Won {result.wins}, tied {result.ties}, lost {result.losses}. A tie counts half."
        if result.clusters:
            yield f"The unit is the cluster: {plural(result.n, 'case')} in {plural(result.clusters, 'cluster')}."
        if result.crashed:
            yield f"A crash, which loses to an answer, decided {plural(result.crashed, 'pair')} without the judge."
        if result.order_changed is not None:
            yield f"The order of the answers changed the verdict in {result.order_changed:.1%} of pairs."
    if result.unjudged or result.unpaired:
        unjudged, unpaired = plural(result.unjudged, "pair"), plural(result.unpaired, "answer")
        yield f"Left out: {unjudged} with no verdict, {unpaired} with no counterpart."
