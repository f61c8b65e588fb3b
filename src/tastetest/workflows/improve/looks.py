"""The count of tests on the sealed cases. Each one is another chance for luck, so later ones need more evidence."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from ...core.errors import UsageError
from ...tables import write_atomically

_CASE_CHARS = 10


@dataclass
class _Test:
    look: str
    eval: str
    prompt: str
    columns: list[str]
    """Those from which the hashes in `cases` were made."""
    cases: list[str]


class Looks:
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
