"""The independent units behind a mean over cases: the cases themselves, or their clusters."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass
class Units:
    """One entry for each unit, in the order in which the units first appear."""

    values: Sequence[float]
    """Numbers with the mean of the cases, whose ordinary standard error is the cluster-robust one."""
    totals: Sequence[float]
    """The sum of each unit's cases."""
    effective: float
    """How many units of equal size these are worth (Kish, 1965)."""
    cases: int

    @property
    def clustered(self) -> bool:
        """Whether any unit holds more than one case."""
        return len(self.totals) < self.cases

    @property
    def standard_error(self) -> float:
        """Of the mean over cases, and 0 for a single unit."""
        import numpy as np  # here, because the summary of a pass/fail run does not need it

        count = len(self.values)
        return math.sqrt(np.var(self.values, ddof=1) / count) if count > 1 else 0.0


def units_of(values: Sequence[float], clusters: Sequence[Hashable] | None = None) -> Units:
    """`values` is not empty, and `clusters` names the cluster of each. Without it, each value is a unit.

    A cluster's distance from the mean is weighted by its size, as in Liang and Zeger's (1986) standard error.
    """
    if clusters is None:
        return Units(values, values, len(values), len(values))
    members = defaultdict(list)
    for cluster, value in zip(clusters, values, strict=True):
        members[cluster].append(value)
    mean, usual_size = fmean(values), len(values) / len(members)
    return Units(
        values=[round(mean + (sum(own) - len(own) * mean) / usual_size, 12) for own in members.values()],
        totals=[math.fsum(own) for own in members.values()],
        effective=len(values) ** 2 / sum(len(own) ** 2 for own in members.values()),
        cases=len(values),
    )
