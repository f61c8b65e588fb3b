"""The JSON record beside an experiment CSV."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.run import HostUse, MetricRecord, ModelUse, Overview, OverviewScore, Purpose, RaceRecord, Record, Role
from ..core.scale import Scale
from ..core.table import as_text
from ..tables import write_atomically

FORMAT_VERSION = 3


def write_record(csv_path: Path, record: Record) -> None:
    """Write the record beside `csv_path`."""
    stored = {"format_version": FORMAT_VERSION, **asdict(record)}
    with write_atomically(csv_path.with_suffix(".json")) as file:
        file.write(json.dumps(stored, indent=2, ensure_ascii=False, default=as_text) + "\n")


def read_record(csv_path: Path) -> Record | None:
    """The record beside `csv_path`, or None where there is none of ours. One of format 1 has no `columns`."""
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


def _from_json(stored: dict[str, Any]) -> Record:
    record = Record(**{item.name: stored[item.name] for item in fields(Record) if item.name in stored})
    record.metrics = {
        name: MetricRecord(**metric | {"scale": Scale(**metric["scale"])})
        for name, metric in stored.get("metrics", {}).items()
    }
    record.columns = {name: Role(role) for name, role in stored.get("columns", {}).items()}
    record.models = [ModelUse(**use | {"purpose": Purpose(use["purpose"])}) for use in stored.get("models", [])]
    record.hosts = {host: HostUse(**use) for host, use in stored.get("hosts", {}).items()}
    if race := stored.get("race"):
        record.race = RaceRecord(**race)
    if overview := stored.get("overview"):
        record.overview = Overview(**overview | {"scores": [OverviewScore(**each) for each in overview["scores"]]})
    return record
