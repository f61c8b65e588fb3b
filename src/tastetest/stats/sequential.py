"""A test that may be looked at after every case, for runs that stop as soon as they are decided."""

from collections.abc import Sequence

import numpy as np

from .intervals import ALPHA, Interval

_STAKES = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])


class Evidence:
    """An e-process for "the mean difference is zero", on differences from -1 to 1.

    Twenty gamblers share a dollar and each stakes a fixed part on every difference, half on gains and
    half on losses. If the runs are equal the game is fair, and by Ville's inequality their total ever
    reaches 1/p with probability at most p. See Waudby-Smith and Ramdas (2024) on betting.
    """

    def __init__(self) -> None:
        self._bets = np.concatenate([_STAKES, -_STAKES])
        self._log_wealth = np.zeros(len(self._bets))
        self.p_value = 1.0

    def add(self, differences: Sequence[float]) -> "Evidence":
        if len(differences):
            path = self._log_wealth + np.cumsum(np.log1p(np.outer(differences, self._bets)), axis=0)
            self._log_wealth = path[-1]
            best = np.logaddexp.reduce(path, axis=1).max() - np.log(len(self._bets))
            self.p_value = min(self.p_value, float(np.exp(-max(best, 0))))
        return self


def confidence_sequence(differences: Sequence[float]) -> Interval:
    """The mean differences that the same gamblers cannot rule out: valid whenever the run stopped."""
    values, counts = np.unique(differences, return_counts=True)

    def ruled_out(mean: float) -> bool:
        bets = np.concatenate([_STAKES / (1 + mean), -_STAKES / (1 - mean)])
        log_wealth = counts @ np.log1p(np.outer(values - mean, bets))
        return bool(np.logaddexp.reduce(log_wealth) - np.log(len(bets)) >= -np.log(ALPHA))

    def edge(outside: float) -> float:
        inside = float(np.clip(np.mean(differences), -1 + 1e-9, 1 - 1e-9))
        for _ in range(20):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if ruled_out(middle) else (middle, outside)
        return outside

    return edge(-1.0), edge(1.0)
