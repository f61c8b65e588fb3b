"""Which cases are sealed. That follows from each case's own text, so no added row, new id or seed can change it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...core.hashing import digest
from ...core.table import Table
from ...scoring.text import words

SEALED_SHARE = 0.6
"""More than half, since a gain that cannot be shown is of no use, however well it was searched for."""
Unit = list[int]
"""The rows of cases that stay together: a cluster, or a single case."""


def case_identities(cases: Table, inputs: Sequence[str]) -> list[str]:
    """A hash of each row's inputs, blind to case, spacing and punctuation, so that near twins share it."""
    columns = [cases.get(name) for name in sorted(inputs)]
    return [digest([words(cell) or cell for cell in cells]) for cells in zip(*columns, strict=True)]


@dataclass
class Split:
    """The sealed units, in an order that is as fixed as the seal, and the open rows."""

    sealed: list[Unit]
    open: list[int]
    identities: list[str]
    open_units: int

    def sealed_within(self, most_cases: float) -> list[Unit]:
        """The first whole units that hold no more than so many cases."""
        taken, cases = [], 0
        for unit in self.sealed:
            if (cases := cases + len(unit)) > most_cases:
                break
            taken.append(unit)
        return taken


def rows_of(units: Iterable[Unit]) -> list[int]:
    return sorted(row for unit in units for row in unit)


def split(cases: Table, inputs: Sequence[str], cluster: str | None) -> Split:
    identities = case_identities(cases, inputs)
    clusters = [cell.strip() for cell in cases.get(cluster)] if cluster else [""] * len(cases)
    units = defaultdict(list)
    for row, (identity, own) in enumerate(zip(identities, clusters, strict=True)):
        units[digest("seal", own or identity)].append(row)
    sealed = sorted(lot for lot in units if int(lot[:8], 16) / 16**8 < SEALED_SHARE)
    seen: set[str] = set()

    def new(rows: Iterable[int]) -> Unit:
        """Twins are no further evidence, and one in a sealed cluster keeps the others out of the search."""
        kept = []
        for row in rows:
            if identities[row] not in seen:
                seen.add(identities[row])
                kept.append(row)
        return kept

    tested = [unit for lot in sealed if (unit := new(units[lot]))]
    return Split(tested, new(range(len(cases))), identities, len(units) - len(sealed))
