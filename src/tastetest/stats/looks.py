"""Testing again and again on the same cases, with at most a 5% chance of ever finding a gain that is not there."""

from statistics import NormalDist

from .intervals import ALPHA

_POWER = 0.8


def look_penalty(look: int) -> int:
    """What the p-value of a gain is multiplied by at this look, counted from 1: 1, 2, 6, 12, 20 and so on.

    The first look, being two-sided, finds a false gain in 2.5% of cases. The inverses of the later penalties add up
    to 1, so all the later looks together find one in 2.5% too.
    """
    return max(1, look * (look - 1))


def evidence_needed(look: int, metrics: int) -> float:
    """How many standard errors large a gain must be, for this look at so many metrics to show it four times in five."""
    return NormalDist().inv_cdf(1 - ALPHA / 2 / look_penalty(look) / metrics) + NormalDist().inv_cdf(_POWER)
