"""Scores, changes, costs and times, as text."""

import math

from ..analysis.scoreboard import Difference, Mean, Scoreboard
from ..analysis.usage import Cost, cost_per_answer, latency
from ..core.run import Run
from .blocks import number_text, places_for, price_text

_UNITS = {"steps": "steps", "input_tokens": "tokens", "output_tokens": "tokens", "latency_s": "s", "first_token_s": "s"}
_TIMES = ("latency_s", "first_token_s")


def score_text(scoreboard: Scoreboard, value: float | None) -> str:
    """A score or a mean: a percentage for pass/fail, and else a number with as many places as its scale needs."""
    if value is not None and scoreboard.usage and not scoreboard.pass_fail:
        return _amount(scoreboard, value, unit=True)
    text = number_text(value, pass_fail=scoreboard.pass_fail, size=_size(scoreboard))
    # "hallucinated 93%" would say the opposite of what is meant.
    if value is not None and scoreboard.labelled and scoreboard.scale.lower_is_better:
        text += " passing"
    return text


def mean_text(scoreboard: Scoreboard, mean: Mean) -> str:
    """A run's figure with its interval."""
    low, high = mean.interval
    interval = f"{score_text(scoreboard, low)} to {score_text(scoreboard, high)}"
    return f"{score_text(scoreboard, mean.value)} (95% interval {interval})"


def change_text(scoreboard: Scoreboard, change: float | None, *, signed: bool = True, unit: bool = True) -> str:
    """A difference between scores. For pass/fail it is in percentage points, which `unit` says."""
    if change is None:
        return "-"
    sign = "+" if signed else ""
    change += 0.0  # turns -0.0 into 0.0
    if scoreboard.usage and not scoreboard.pass_fail:
        if change < 0:
            sign = "-"
        return sign + _amount(scoreboard, abs(change), unit=unit)
    if not scoreboard.pass_fail:
        return f"{change:{sign}.{places_for(_size(scoreboard))}f}"
    points = f"{change * 100:{sign}.1f}"
    return f"{points} points" if unit else points


def means_text(scoreboard: Scoreboard, result: Difference) -> str:
    """From the base's mean to the candidate's."""
    return f"{score_text(scoreboard, result.base_mean)} to {score_text(scoreboard, result.candidate_mean)}"


def medians_text(scoreboard: Scoreboard, result: Difference) -> str:
    """From the base's median to the candidate's, which scores with no range have."""
    before, after = result.medians or (None, None)
    return f"median {score_text(scoreboard, before)} to {score_text(scoreboard, after)}"


def most_cases_text(scoreboard: Scoreboard, result: Difference) -> str:
    """Which way more cases went, as in `better on more cases (14 to 3)`."""
    gains, losses = result.most_cases_counts
    words = ("better", "worse")
    if scoreboard.direction < 0 and scoreboard.usage in _TIMES:
        words = ("faster", "slower")
    elif scoreboard.direction < 0 and scoreboard.usage == "cost_usd":
        words = ("cheaper", "dearer")
    most, fewest = max(gains, losses), min(gains, losses)
    share = "most" if result.medians and 2 * most > (result.clusters or result.n) else "more"
    units = "clusters" if result.clusters else "cases"
    return f"{words[gains < losses]} on {share} {units} ({most:,} to {fewest:,})"


def interval_text(scoreboard: Scoreboard, result: Difference) -> str:
    """The two ends of a difference's interval."""
    if result.interval is None:
        return "-"
    low, high = result.interval
    return f"{change_text(scoreboard, low, unit=False)} to {change_text(scoreboard, high, unit=False)}"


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
    text = f"{amount:,.{places}f}"
    if unit:
        text += f" {name}"
    return text


def _size(scoreboard: Scoreboard) -> float:
    return max(abs(scoreboard.low), abs(scoreboard.high))


def cost_per_thousand(run: Run) -> Cost:
    """The cost of 1,000 answers, the unit in which runs' costs are shown."""
    cost = cost_per_answer(run)
    if cost.usd is None:
        return cost
    return Cost(cost.usd * 1000, cost.is_partial)


def cost_text(run: Run) -> str:
    """The cost of 1,000 answers."""
    return price_text(cost_per_thousand(run))


def latency_text(run: Run) -> str:
    """The median time of an answer."""
    times = latency(run)
    return f"{times.median:.2f} s" if times else "unknown"
