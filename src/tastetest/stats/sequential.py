"""Tests that may be looked at again and again, as a race and `improve` do."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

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
        self._enough = _log_bar(variants)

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


class Margins:
    """For each ordered pair of variants, ten gamblers who bet that the first is less than `margin` behind the second.

    The bar is that of `Leads`, and so is the 5% risk. A variant can wrongly beat the best, or be wrongly shown within
    a margin of it, only if gamblers who bet against the true gap between the two would have reached that bar too.
    """

    def __init__(self, variants: int, margin: float) -> None:
        """`margin` is a share of the scale, below 1."""
        self._margin = margin
        self._log_wealth = np.zeros((variants, variants, len(_STAKES)))
        self._enough = _log_bar(variants)
        self._shown = np.eye(variants, dtype=bool)
        self._cases: list[tuple[Mapping[int, float], Mapping[int, float]]] = []

    def add(self, leaders: Mapping[int, float], rivals: Mapping[int, float]) -> None:
        """One case's scores, as for `Leads.add`."""
        self._cases.append((leaders, rivals))
        differences = np.subtract.outer(list(leaders.values()), list(rivals.values()))
        self._log_wealth[np.ix_(list(leaders), list(rivals))] += _log_returns(differences, self._margin)
        self._shown |= np.logaddexp.reduce(self._log_wealth, axis=2) >= self._enough

    def within(self, among: Sequence[int]) -> list[int]:
        """Those of `among` that are shown to be within the margin of all the others."""
        return [leader for leader in among if self._shown[leader, among].all()]

    def smallest_shown(self, leader: int, among: Sequence[int]) -> float:
        """The smallest margin, from the one asked for up to 1, that is shown for `leader` against all the others."""
        smallest = self._margin
        for differences in self._open_pairs(leader, among):
            too_small, enough = smallest, 1.0
            for _ in range(20):
                middle = (too_small + enough) / 2
                path = np.cumsum(_log_returns(differences, middle), axis=0)
                if np.any(np.logaddexp.reduce(path, axis=1) >= self._enough):
                    enough = middle
                else:
                    too_small = middle
            smallest = enough
        return smallest

    def cases_needed(self, leader: int, among: Sequence[int]) -> int | None:
        """Roughly how many cases like these would show the margin. None if no number of them would."""
        needed = len(self._cases)
        for differences in self._open_pairs(leader, among):
            growth = _log_returns(differences, self._margin).sum(axis=0).max() / len(self._cases)
            if growth <= 0:
                return None
            needed = max(needed, math.ceil(self._enough / growth))
        return needed

    def _open_pairs(self, leader: int, among: Sequence[int]) -> Iterator[NDArray[np.float64]]:
        """The leader's differences from each rival that it is not yet shown to be within the margin of."""
        for rival in among:
            if not self._shown[leader, rival]:
                yield np.array([own[leader] - other[rival] for own, other in self._cases if rival in other])


def _log_bar(variants: int) -> float:
    """The log of what ten gamblers, who start with a dollar each, must have for a race to act on it."""
    return math.log(len(_STAKES) * 2 * race_penalty(variants) / ALPHA)


def _log_returns(differences: NDArray[np.float64], margin: float) -> NDArray[np.float64]:
    """The log of what each stake returns on each difference, in a game that is fair if their mean is -`margin`."""
    return np.log1p((differences[..., None] + margin) / (1 - margin) * _STAKES)


def confidence_sequence(differences: Sequence[float], alpha: float = ALPHA) -> Interval:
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
        return bool(wealth - np.log(len(bets)) >= -np.log(alpha))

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
