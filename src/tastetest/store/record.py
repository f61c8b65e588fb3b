"""The stored form of an experiment: its CSV's own columns, and the JSON record beside it."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.scale import Scale

FORMAT_VERSION = 1
VARIANT_COLUMNS = ("repeat", "model", "prompt", "response")
CALL_COLUMNS = ("error", "finish_reason", "latency_s", "input_tokens", "output_tokens", "cost_usd")
JUDGE_MODEL, JUDGE_COST = "judge_model", "judge_cost_usd"
CONTEXTS = "retrieved_contexts"
DRAW = "draw_order"  # present only when the run could stop early: each case's place in the random order
ANSWER_COLUMNS = ("response", "prediction", "answer", "output")
GROUP_COLUMNS = ("category", "domain", "group", "topic")


@dataclass
class MetricRecord:
    hash: str
    scale: Scale
    judge_model: str | None = None


@dataclass
class Record:
    """What produced an experiment CSV. A bare CSV gets an empty one."""

    format_version: int = FORMAT_VERSION
    eval: str = ""
    created: str = ""
    finished: bool = True
    model: str | None = None
    prompt: str | None = None
    prompt_text: str | None = None
    dataset: str = ""
    dataset_hash: str = ""
    task_hash: str = ""
    metrics: dict[str, MetricRecord] = field(default_factory=dict)
    by: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    cases_not_run: int = 0
    groups_not_run: list[str] = field(default_factory=list)
    git_commit: str | None = None
    journal: str = ""
    csv_hash: str = ""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"


def read_record(experiment: Path) -> Record | None:
    """The record beside `experiment`, or None where there is none of ours."""
    path = experiment.with_suffix(".json")
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or "format_version" not in stored:
            return None
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a later tastetest. Upgrade tastetest to read it.")
        record = Record(**{item.name: stored[item.name] for item in fields(Record) if item.name in stored})
        record.metrics = {
            name: MetricRecord(metric["hash"], Scale(**metric["scale"]), metric["judge_model"])
            for name, metric in stored.get("metrics", {}).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it to use the CSV on its own.") from None
    return record
