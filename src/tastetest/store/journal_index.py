"""What earlier journals hold. Only where each reply lies is kept in memory, and it is read when it is needed."""

import json
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..gateway.call_store import CASE_KEY_CHARS, Batch
from .lines import read_line
from .record import FORMAT_VERSION

_KEYED_LINE = re.compile(rb'\{"kind": "(call|answer|failure|timed|outcome)", "key": "([\w-]+)"(?:, "at": (\d+))?')


@dataclass
class JournalIndex:
    places: dict[str, tuple[Path, int]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """Of lines, by kind."""
    names: dict[str, str] = field(default_factory=dict)
    batches: dict[str, Batch] = field(default_factory=dict)
    answered_at: float | None = None
    """When the last reply or answer came, or else when the journal was started. Format 1 does not say."""
    has_format_1: bool = False
    has_format_2: bool = False
    ended: set[str] = field(default_factory=set)
    """The keys that were last written by a run which then reached its end."""

    def read(self, path: Path, cases: Container[str] | None = None) -> None:
        """Add a journal, whose entries win over earlier ones. With `cases`, add only their replies and answers."""
        offset = 0
        with path.open("rb") as file:
            for line in file:
                if keyed := _KEYED_LINE.match(line):
                    key, at = keyed[2].decode(), keyed[3]
                    is_whole = line.endswith(b"}\n")
                    if is_whole and (cases is None or at is None or key[:CASE_KEY_CHARS] in cases):
                        self._add_keyed(keyed[1].decode(), key, at, (path, offset))
                else:
                    self._add_other(path, _parse(line), own=cases is None)
                offset += len(line)

    def _add_keyed(self, kind: str, key: str, at: bytes | None, place: tuple[Path, int]) -> None:
        is_new = key not in self.places  # a row that is asked anew every day must not keep the others young
        self.counts[kind] += is_new
        self.places[key] = place
        self.ended.discard(key)
        if at is None:
            self.has_format_1 = True
        elif is_new and kind in ("call", "answer"):
            self.answered_at = int(at)

    def _add_other(self, path: Path, entry: dict[str, Any], *, own: bool) -> None:
        kind = entry.get("kind")
        if kind == "start":
            if entry["format_version"] > FORMAT_VERSION:
                raise UsageError(f"{path} was written by a later tastetest. Upgrade tastetest to use it.")
            self.has_format_1 |= own and entry["format_version"] == 1
            self.has_format_2 |= own and entry["format_version"] == 2
            self.answered_at = self.answered_at or entry.get("at")
        elif kind == "end" and own:
            self.ended.update(self.places)
        elif kind == "name" and own:
            self.names[entry["key"]] = entry["name"]
        elif kind == "batch" and own:
            batch = Batch(**entry["batch"])
            if batch.tag not in self.batches:  # it asks anew, so any earlier reply is out of date
                for key in batch.keys:
                    self.places.pop(key, None)
            self.batches[batch.tag] = batch

    def open_batches(self) -> list[Batch]:
        """Those whose results have not been fetched."""
        waiting = (batch for batch in self.batches.values() if not batch.collected)
        return [batch for batch in waiting if any(key not in self.places for key in batch.keys)]

    def entry(self, key: str) -> dict[str, Any]:
        """The latest entry under `key`; empty if there is none."""
        if key not in self.places:
            return {}
        path, offset = self.places[key]
        try:
            return _parse(read_line(path, offset))
        except FileNotFoundError:  # the run that was writing it has finished
            return _parse(read_line(path.with_name(path.name.replace(".unfinished.", ".")), offset))


def _parse(line: bytes) -> dict[str, Any]:
    """A line that a crash or a full disk cut short holds nothing."""
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}
