"""Which cases are not independent of each other, such as the questions on one document."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from .pairing import PairedRun

_ALONE = " "
"""How the made-up name of a cluster of one starts. The names that are read are trimmed, so none clashes."""


@dataclass
class Clusters:
    """The column that names the clusters, and the cluster of every case. Empty where each case stands alone."""

    column: str | None = None
    of: dict[Hashable, str] = field(default_factory=dict)

    def name(self, case: Hashable) -> str:
        """The case's cell in the column, which is blank for one that is a cluster of its own."""
        return "" if self.of[case].startswith(_ALONE) else self.of[case]

    def count(self, cases: Sequence[Hashable]) -> int | None:
        """How many clusters these cases fall into. None without clusters."""
        return len({self.of[key] for key in cases}) if self.column else None


def find_clusters(runs: Sequence[PairedRun], column: str | None = None) -> Clusters:
    """By `column`, or else by the one that a run records. A case with a blank there is a cluster of its own.

    Where the runs disagree, as they may on a column that the task returned, the earliest wins.
    """
    column = column or next((each.run.record.cluster for each in runs if each.run.record.cluster), None)
    if not column:
        return Clusters()
    if not any(each.run.find(column) for each in runs):
        runs[0].run.require(column, "Name the column of clusters with --cluster COLUMN.")
    named: dict[Hashable, str] = {}
    for each in runs:
        for key, cell in zip(each.keys, each.run.texts(column), strict=True):
            if cell.strip():
                named.setdefault(key, cell.strip())
    cases = dict.fromkeys(key for each in runs for key in each.keys)
    return Clusters(column, {key: named.get(key, f"{_ALONE}{number}") for number, key in enumerate(cases)})


def recorded_clusters(paired: PairedRun) -> Clusters:
    """One run's own clusters, or none if it lacks their column, as when its task never returned."""
    column = paired.run.record.cluster
    return find_clusters([paired]) if column and paired.run.find(column) else Clusters()
