"""Scores, costs, times and a run's place in its race, as text."""

import math
from typing import TYPE_CHECKING

from ..analysis.scoreboard import Scoreboard
from ..analysis.usage import Cost, cost_per_answer, latency
from ..core.errors import shorten
from ..core.run import RaceRecord, Run
from .blocks import number_text, places_for, plural, price_text

if TYPE_CHECKING:
    from ..analysis.difference import Difference

_UNITS = {"steps": "steps", "input_tokens": "tokens", "output_tokens": "tokens", "latency_s": "s", "first_token_s": "s"}


def score_text(scoreboard: Scoreboard, value: float | None) -> str:
    """A score or a mean: a percentage for pass/fail, and else a number with as many places as its scale needs."""
    if value is not None and scoreboard.usage and not scoreboard.pass_fail:
        return _amount(scoreboard, value, unit=True)
    text = number_text(value, pass_fail=scoreboard.pass_fail, size=_size(scoreboard))
    # "hallucinated 93%" would say the opposite of what is meant.
    is_reversed = value is not None and scoreboard.labelled and scoreboard.scale.lower_is_better
    return f"{text} passing" if is_reversed else text


def change_text(scoreboard: Scoreboard, change: float | None, *, signed: bool = True, unit: bool = True) -> str:
    """A difference between scores. For pass/fail it is in percentage points, which `unit` says."""
    if change is None:
        return "-"
    sign = "+" if signed else ""
    change += 0.0  # turns -0.0 into 0.0
    if scoreboard.usage and not scoreboard.pass_fail:
        return ("-" if change < 0 else sign) + _amount(scoreboard, abs(change), unit=unit)
    if not scoreboard.pass_fail:
        return f"{change:{sign}.{places_for(_size(scoreboard))}f}"
    points = f"{change * 100:{sign}.1f}"
    return f"{points} points" if unit else points


def means_text(scoreboard: Scoreboard, result: "Difference") -> str:
    """From the base's mean to the candidate's."""
    return " to ".join(score_text(scoreboard, mean) for mean in (result.base_mean, result.candidate_mean))


def interval_text(scoreboard: Scoreboard, result: "Difference") -> str:
    """The two ends of a difference's interval."""
    if result.interval is None:
        return "-"
    return " to ".join(change_text(scoreboard, end, unit=False) for end in result.interval)


def _amount(scoreboard: Scoreboard, amount: float, *, unit: bool) -> str:
    """Usage in its own unit. A cost has three figures, however small it is."""
    if scoreboard.usage == "cost_usd":
        places = 2 - math.floor(math.log10(amount)) if amount > 0 else 2
        return f"${amount:,.{min(max(places, 2), 10)}f}"
    name = _UNITS[scoreboard.usage or ""]
    places = 2
    if name == "tokens":
        places = 1
    elif name == "s" and scoreboard.high < 1:
        places = 4
    return f"{amount:,.{places}f} {name}" if unit else f"{amount:,.{places}f}"


def _size(scoreboard: Scoreboard) -> float:
    return max(abs(scoreboard.low), abs(scoreboard.high))


def cost_per_thousand(run: Run) -> Cost:
    """The cost of 1,000 answers, the unit in which runs' costs are shown."""
    cost = cost_per_answer(run)
    return cost if cost.usd is None else Cost(cost.usd * 1000, cost.is_partial)


def cost_text(run: Run) -> str:
    """The cost of 1,000 answers."""
    return price_text(cost_per_thousand(run))


def latency_text(run: Run) -> str:
    """The median time of an answer."""
    times = latency(run)
    return f"{times.median:.2f} s" if times else "unknown"


def verdict_claim(verdict: str, candidate: str, base: str) -> str:
    """A verdict as the start of a sentence."""
    if verdict == "unclear":
        return f"It is unclear whether {candidate} differs from {base}"
    return f"{candidate} is {verdict} than {base}"


def race_mark(race: RaceRecord, dropped_by: str | None = None) -> str:
    """`dropped_by` is the rival's name, where the reader knows it by another than its variant's."""
    after = f"after {plural(race.after, 'case')}"
    if race.dropped_by is not None:
        return f"dropped by {shorten(dropped_by or race.dropped_by)} {after}"
    if race.won:
        return f"the winner {after}"
    return f"still in {after}" if race.finished else f"unfinished {after}"
