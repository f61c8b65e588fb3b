"""Tests that may be looked at again and again, as a race and `improve` do."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from .intervals import ALPHA, Interval

_STAKES = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
_POWER = 0.8


class Evidence:
    """An e-process for "the mean difference is zero", on differences from -1 to 1.

    Twenty gamblers share a dollar and each stakes a fixed part on every difference, half on gains and
    half on losses. If the runs are equal the game is fair, and by Ville's inequality their total ever
    reaches 1/p with probability at most p. See Waudby-Smith and Ramdas (2024) on betting.
    """

    def __init__(self) -> None:
        self._bets = np.concatenate([_STAKES, -_STAKES])
        self._log_wealth = np.zeros(len(self._bets))
        self._seen = 0
        self.p_value = 1.0
        self.strongest_at = 0
        """After how many differences the p-value last fell."""

    def add(self, differences: Sequence[float]) -> "Evidence":
        if len(differences):
            path = self._log_wealth + np.cumsum(np.log1p(np.outer(differences, self._bets)), axis=0)
            self._log_wealth = path[-1]
            totals = np.logaddexp.reduce(path, axis=1) - np.log(len(self._bets))
            p_value = float(np.exp(-max(totals.max(), 0)))
            if p_value < self.p_value:
                self.p_value, self.strongest_at = p_value, self._seen + int(totals.argmax()) + 1
            self._seen += len(differences)
        return self


def race_penalty(variants: int) -> float:
    """What a race multiplies the p-value of a pair by: it tests one side only, against each of the rivals."""
    return max(1.0, (variants - 1) / 2)


class Leads:
    """For each ordered pair of variants, the ten gamblers of `Evidence` who bet that the first is better.

    A variant is beaten once a rival's gamblers have 20 times their money for each rival there is, and at least 40
    times. So the best is beaten at most 5% of the time. `Evidence` on that pair, times `race_penalty`, then agrees.
    """

    def __init__(self, variants: int) -> None:
        self._log_wealth = np.zeros((variants, variants, len(_STAKES)))
        self._enough = np.log(len(_STAKES) * 2 * race_penalty(variants) / ALPHA)

    def add(self, leaders: Mapping[int, float], rivals: Mapping[int, float]) -> None:
        """One case's scores from 0 to 1, by variant: as they count in its own leads, and in the leads over it."""
        differences = np.subtract.outer(list(leaders.values()), list(rivals.values()))
        self._log_wealth[np.ix_(list(leaders), list(rivals))] += np.log1p(differences[..., None] * _STAKES)

    def beaten(self, among: Sequence[int]) -> dict[int, int]:
        """Those of `among` that are beaten, each with the one that leads it most surely. One is always left."""
        totals = np.asarray(np.logaddexp.reduce(self._log_wealth[np.ix_(among, among)], axis=2))
        beaten = {}
        for loser in np.argsort(-totals.max(axis=0), kind="stable").tolist():
            winner = int(totals[:, loser].argmax())
            if totals[winner, loser] >= self._enough:
                beaten[among[loser]] = among[winner]
                totals[loser] = -np.inf
        return beaten


def confidence_sequence(differences: Sequence[float]) -> Interval:
    """The mean differences that the same gamblers cannot rule out: valid whenever the run stopped.

    What they ruled out when the evidence was strongest stays ruled out, as it does for the p-value.
    """
    looks = {Evidence().add(differences).strongest_at, len(differences)} - {0}
    tallies = [np.unique(differences[:count], return_counts=True) for count in looks]

    def ruled_out(mean: float) -> bool:
        bets = np.concatenate([_STAKES / (1 + mean), -_STAKES / (1 - mean)])
        wealth = max(
            np.logaddexp.reduce(counts @ np.log1p(np.outer(values - mean, bets))) for values, counts in tallies
        )
        return bool(wealth - np.log(len(bets)) >= -np.log(ALPHA))

    def edge(outside: float) -> float:
        inside = float(np.clip(np.mean(differences), -1 + 1e-9, 1 - 1e-9))
        for _ in range(20):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if ruled_out(middle) else (middle, outside)
        return outside

    return edge(-1.0), edge(1.0)


def look_penalty(look: int) -> int:
    """What the p-value of a gain is multiplied by at this look, counted from 1: 1, 2, 6, 12, 20 and so on.

    The first look, being two-sided, finds a false gain in 2.5% of cases. The inverses of the later penalties add up
    to 1, so all the later looks together find one in 2.5% too.
    """
    return max(1, look * (look - 1))


def evidence_needed(look: int, metrics: int) -> float:
    """How many standard errors large a gain must be, for this look at so many metrics to show it four times in five."""
    return NormalDist().inv_cdf(1 - ALPHA / 2 / look_penalty(look) / metrics) + NormalDist().inv_cdf(_POWER)
