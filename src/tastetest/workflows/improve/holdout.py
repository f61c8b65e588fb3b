"""The sealed cases of `improve`: which they are, and how often they have been tested on."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from ...core.errors import UsageError
from ...core.hashing import digest
from ...core.table import Table
from ...scoring.text import words
from ...tables import write_atomically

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


_CASE_CHARS = 10


@dataclass
class _Test:
    look: str
    eval: str
    prompt: str
    columns: list[str]
    """Those from which the hashes in `cases` were made."""
    cases: list[str]


class HoldoutLog:
    """A JSON Lines file with a line for each test. It belongs to the project, so `--out` cannot reset the count."""

    def __init__(self, project: Path) -> None:
        folder = project / "evals"
        self._path, self._lock = folder / "prompts" / "sealed_tests.jsonl", folder / "logs" / ".locks" / "sealed_tests"

    def _tests(self) -> list[_Test]:
        if not self._path.is_file():
            return []
        tests = []
        for number, line in enumerate(self._path.read_bytes().splitlines(), 1):
            try:
                tests += [_Test(**json.loads(line))] if line.strip() else []
            except (ValueError, TypeError):
                raise UsageError(f"{self._path}, line {number} is damaged. Restore the file, as from git.") from None
        return tests

    def columns(self, eval_name: str) -> list[str]:
        """Those by which the eval's last test knew its cases. Empty if it has had none."""
        return next((test.columns for test in reversed(self._tests()) if test.eval == eval_name), [])

    def earlier(self, cases: Collection[str]) -> list[str]:
        """The tests so far that had any of these cases, which are given by their identities."""
        wanted = {case[:_CASE_CHARS] for case in cases}
        return list(dict.fromkeys(test.look for test in self._tests() if not wanted.isdisjoint(test.cases)))

    def take(self, look: str, cases: Collection[str], prompt: str, eval_name: str, columns: Sequence[str]) -> int:
        """Note a test before it starts, and give its number, from 1. A resumed test keeps the number that it had."""
        for path in (self._path, self._lock):
            path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock):
            earlier = self.earlier(cases)
            if look in earlier:
                return earlier.index(look) + 1
            new = _Test(look, eval_name, prompt, list(columns), sorted({case[:_CASE_CHARS] for case in cases}))
            lines = [json.dumps(asdict(test)) + "\n" for test in (*self._tests(), new)]
            with write_atomically(self._path) as file:
                file.writelines(lines)
        return len(earlier) + 1
