"""The sealed cases of `improve`: which they are, and how often they have been tested on."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from ...core.errors import UsageError
from ...core.hashing import digest
from ...core.table import Table
from ...scoring.text import words
from ...tables import write_atomically

T = TypeVar("T")
SEALED_SHARE = 0.6
"""More than half, since a gain that cannot be shown is of no use, however well it was searched for."""
Unit = list[int]
"""The rows of cases that stay together: a cluster, or a single case."""


def case_identities(cases: Table, inputs: Sequence[str]) -> list[str]:
    """A hash of each row's inputs, blind to case, spacing and punctuation, so that near twins share it."""
    columns = [cases.get(name) for name in sorted(inputs)]
    identities = []
    for cells in zip(*columns, strict=True):
        normalized = [words(cell) or cell for cell in cells]
        identities.append(digest(normalized))
    return identities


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
            cases += len(unit)
            if cases > most_cases:
                break
            taken.append(unit)
        return taken


def rows_of(units: Iterable[Unit]) -> list[int]:
    return sorted(row for unit in units for row in unit)


def interleaved(items: Sequence[T], kind_of: Callable[[T], Hashable]) -> list[T]:
    """The first item of each kind, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for kind in map(kind_of, items):
        seen[kind] += 1
        turns.append(seen[kind])
    return [items[place] for place in sorted(range(len(items)), key=turns.__getitem__)]


def split(cases: Table, inputs: Sequence[str], cluster: str | None) -> Split:
    """Split the cases into sealed and open ones, by a hash of each one's cluster or else of its inputs."""
    identities = case_identities(cases, inputs)
    clusters = cases.get(cluster) if cluster else [""] * len(cases)
    units = defaultdict(list)  # by hash
    for row, (identity, cluster_name) in enumerate(zip(identities, clusters, strict=True)):
        units[digest("seal", cluster_name.strip() or identity)].append(row)
    sealed_keys = sorted(key for key in units if int(key[:8], 16) / 16**8 < SEALED_SHARE)
    seen: set[str] = set()

    def unseen(rows: Iterable[int]) -> Unit:
        """The rows that repeat no earlier case. Twins are no further evidence, and a sealed one hides the others."""
        kept = []
        for row in rows:
            if identities[row] not in seen:
                seen.add(identities[row])
                kept.append(row)
        return kept

    sealed = []
    for key in sealed_keys:
        unit = unseen(units[key])
        if unit:
            sealed.append(unit)
    open_rows = unseen(range(len(cases)))
    return Split(sealed, open_rows, identities, len(units) - len(sealed_keys))


_CASE_CHARS = 10


@dataclass
class _Test:
    look: str
    eval: str
    prompt: str
    columns: list[str]
    """The columns from which the hashes in `cases` were made."""
    cases: list[str]


class HoldoutLog:
    """A JSON Lines file with a line for each test. It belongs to the project, so `--out` cannot reset the count."""

    def __init__(self, project: Path) -> None:
        folder = project / "evals"
        self._path = folder / "prompts" / "sealed_tests.jsonl"
        self._lock = folder / "logs" / ".locks" / "sealed_tests"

    def _tests(self) -> list[_Test]:
        if not self._path.is_file():
            return []
        tests = []
        for number, line in enumerate(self._path.read_bytes().splitlines(), 1):
            try:
                if line.strip():
                    tests.append(_Test(**json.loads(line)))
            except (ValueError, TypeError):
                raise UsageError(f"{self._path}, line {number} is damaged. Restore the file, as from git.") from None
        return tests

    def columns(self, eval_name: str) -> list[str]:
        """The columns that identified the cases in the eval's last test. Empty if it has had none."""
        for test in reversed(self._tests()):
            if test.eval == eval_name:
                return test.columns
        return []

    def earlier(self, cases: Collection[str]) -> list[str]:
        """The tests so far that had any of these cases, which are given by their identities."""
        wanted = _shortened(cases)
        looks = []
        for test in self._tests():
            if test.look not in looks and not wanted.isdisjoint(test.cases):
                looks.append(test.look)
        return looks

    def take(self, look: str, cases: Collection[str], prompt: str, eval_name: str, columns: Sequence[str]) -> int:
        """Note a test before it starts, and give its number, from 1. A resumed test keeps the number that it had."""
        for path in (self._path, self._lock):
            path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock):
            earlier = self.earlier(cases)
            if look in earlier:
                return earlier.index(look) + 1
            new = _Test(look, eval_name, prompt, list(columns), sorted(_shortened(cases)))
            lines = [json.dumps(asdict(test)) + "\n" for test in (*self._tests(), new)]
            with write_atomically(self._path) as file:
                file.writelines(lines)
        return len(earlier) + 1


def _shortened(identities: Iterable[str]) -> set[str]:
    return {identity[:_CASE_CHARS] for identity in identities}
