"""The experiments in a folder, in the order in which they were run. Only their records are read."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..core.errors import UsageError
from ..core.run import Record
from .record import read_record

LATEST = "latest"
"""The name of the last run, wherever a run is named."""


@dataclass
class Saved:
    """An experiment that has not been loaded. Its record is empty where there is none that can be read."""

    path: Path
    record: Record
    written: datetime
    """In local time: when the record was created, or else when the file last changed."""
    modified_ns: int


def saved(path: Path) -> Saved:
    """The experiment whose CSV is at `path`."""
    stat, record = path.stat(), Record()
    written = datetime.fromtimestamp(stat.st_mtime)
    with suppress(UsageError, OSError, ValueError, TypeError):  # whoever loads it is told what is wrong
        record = read_record(path) or record
        written = datetime.fromisoformat(record.created)
    return Saved(path, record, written.astimezone(), stat.st_mtime_ns)


def history(folder: Path) -> list[Saved]:
    """Oldest first. A record's time is in whole seconds, so the files' own times settle a tie."""
    found = []
    for path in folder.glob("*.csv"):
        with suppress(FileNotFoundError):  # another run has just moved it aside
            found.append(saved(path))
    return sorted(found, key=lambda each: (each.written.replace(microsecond=0), each.modified_ns, each.path))


def past_runs(folder: Path) -> list[Saved]:
    """`history` without the verdicts of `pairwise`, which are no variant's answers."""
    return [each for each in history(folder) if each.record.eval != "pairwise"]
