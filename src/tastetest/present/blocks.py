"""What we have to say, before it is set as terminal text or Markdown."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ..analysis.usage import Cost
from ..core.errors import shorten

MOST_GROUPS = 25
"""How many categories a table shows."""
_IDS_SHOWN, _QUESTIONS_SHOWN = 10, 3


@dataclass
class Heading:
    """A line that stands out, and starts a new part."""

    text: str


@dataclass
class Grid:
    """A table of text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = str | Heading | Grid


def plural(count: int, noun: str) -> str:
    """`1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """An amount with enough places that a small one does not show as nothing."""
    if amount is None:
        return "unknown"
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def price_text(cost: Cost) -> str:
    """A cost, marked if it is only the part that is known."""
    if cost.is_partial and cost.usd is not None:
        return f"at least {dollars(cost.usd)}"
    return dollars(cost.usd)


def places_for(size: float) -> int:
    """How many decimal places a score needs, on a scale that reaches so far from 0."""
    if size > 1:
        return 2
    return 3 if size > 0.05 else 6


def number_text(value: float | None, *, pass_fail: bool, size: float) -> str:
    """A percentage for pass/fail, and else a number with as many places as its scale needs."""
    if value is None:
        return "-"
    return f"{value:.1%}" if pass_fail else f"{value:.{places_for(size)}f}"


def p_text(p_value: float) -> str:
    """A p-value to two figures, with its `p`."""
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"


def case_label(key: Hashable, questions: Mapping[Hashable, str]) -> str:
    """The start of a case's question, or its id if it has one."""
    return f"'{shorten(questions[key], 50)}'" if key in questions else shorten(str(key))


def case_list(keys: Sequence[Hashable], questions: Mapping[Hashable, str]) -> str:
    """The first few cases, and how many more there are."""
    most = _QUESTIONS_SHOWN if questions else _IDS_SHOWN
    more = f" and {len(keys) - most:,} more" if len(keys) > most else ""
    return ", ".join(case_label(key, questions) for key in keys[:most]) + more
