"""What a comparison or a run is missing, in words."""

from collections.abc import Iterator

from ..analysis.compare import Comparison
from .blocks import plural

HELD_BACK = "the gain is gone if its unscored and missing cases count as the worst score"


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
