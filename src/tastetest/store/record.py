"""The JSON record beside an experiment CSV, and the experiments of a folder in the order of their records."""

import json
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.run import HostUse, MetricRecord, ModelUse, Overview, OverviewScore, Purpose, RaceRecord, Record, Role
from ..core.scale import Scale
from ..core.table import as_text
from ..tables import write_atomically

FORMAT_VERSION = 3
LATEST = "latest"
"""The name of the last run, wherever a run is named."""


def write_record(csv_path: Path, record: Record) -> None:
    """Write the record beside `csv_path`."""
    stored = {"format_version": FORMAT_VERSION, **asdict(record)}
    with write_atomically(csv_path.with_suffix(".json")) as file:
        file.write(json.dumps(stored, indent=2, ensure_ascii=False, default=as_text) + "\n")


def read_record(csv_path: Path) -> Record | None:
    """The record beside `csv_path`, or None where there is none of ours. The oldest have no `columns`."""
    path = csv_path.with_suffix(".json")
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or "format_version" not in stored:
            return None
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a later tastetest. Upgrade tastetest to read it.")
        return _from_json(stored)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it to use the CSV on its own.") from None


def git_commit(project: Path) -> str | None:
    """The project's commit, with `-dirty` if it has changes. None if git cannot tell."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        described = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return described.stdout.strip() or None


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
    """The experiments in a folder, oldest first. Records tell whole seconds, so the files' times settle a tie."""
    found = []
    for path in folder.glob("*.csv"):
        with suppress(FileNotFoundError):  # another run has just moved it aside
            found.append(saved(path))
    return sorted(found, key=lambda each: (each.written.replace(microsecond=0), each.modified_ns, each.path))


def past_runs(folder: Path) -> list[Saved]:
    """`history` without the verdicts of `pairwise`, which are no variant's answers."""
    return [each for each in history(folder) if each.record.eval != "pairwise"]


def _metric_from_json(stored: dict[str, Any]) -> MetricRecord:
    values = {**stored}
    values["scale"] = Scale(**stored["scale"])
    return MetricRecord(**values)


def _use_from_json(stored: dict[str, Any]) -> ModelUse:
    values = {**stored}
    values["purpose"] = Purpose(stored["purpose"])
    return ModelUse(**values)


def _overview_from_json(stored: dict[str, Any]) -> Overview:
    values = {**stored}
    values["scores"] = [OverviewScore(**score) for score in stored["scores"]]
    return Overview(**values)


def _from_json(stored: dict[str, Any]) -> Record:
    record = Record(**{item.name: stored[item.name] for item in fields(Record) if item.name in stored})
    record.metrics = {name: _metric_from_json(metric) for name, metric in stored.get("metrics", {}).items()}
    record.columns = {name: Role(role) for name, role in stored.get("columns", {}).items()}
    record.models = [_use_from_json(use) for use in stored.get("models", [])]
    record.hosts = {host: HostUse(**use) for host, use in stored.get("hosts", {}).items()}
    if stored.get("race"):
        record.race = RaceRecord(**stored["race"])
    if stored.get("overview"):
        record.overview = _overview_from_json(stored["overview"])
    return record
