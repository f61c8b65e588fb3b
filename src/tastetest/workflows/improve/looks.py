"""The count of tests on the sealed cases. Each one is another chance for luck, so later ones need more evidence."""

import json
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock

from ...core.errors import UsageError

_CASE_CHARS = 10


class Looks:
    """A JSON Lines file beside the prompts, with a line for each test: its `look`, and hashes of its `cases`."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / "prompts" / "sealed_tests.jsonl", folder / "logs" / ".locks" / "sealed_tests"

    def earlier(self, cases: Collection[str]) -> list[str]:
        """The tests so far that had any of these cases, which are given by their identities."""
        if not self._path.is_file():
            return []
        wanted = {case[:_CASE_CHARS] for case in cases}
        try:
            entries = [json.loads(line) for line in self._path.read_bytes().splitlines() if line.strip()]
            return list(dict.fromkeys(entry["look"] for entry in entries if not wanted.isdisjoint(entry["cases"])))
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self._path} is damaged. Restore it, or delete the line that is not whole.") from None

    def take(self, look: str, cases: Collection[str], prompt: str) -> int:
        """Note a test before it starts, and give its number, from 1. A resumed test keeps the number that it had."""
        for path in (self._path, self._lock):
            path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock):
            earlier = self.earlier(cases)
            if look in earlier:
                return earlier.index(look) + 1
            entry = {"look": look, "prompt": prompt, "cases": sorted({case[:_CASE_CHARS] for case in cases})}
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
        return len(earlier) + 1
