"""A run: one variant's trials, whether they were just made or were loaded from disk."""

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .scale import Scale
from .table import Table
from .trial import Trial


class Role(enum.StrEnum):
    """What a column of an experiment CSV holds."""

    ID = "id"
    CASE = "case"
    REPEAT = "repeat"
    SETTING = "setting"
    ANSWER = "answer"
    SCORE = "score"
    REASON = "reason"
    STATUS = "status"
    USAGE = "usage"
    DRAW = "draw"
    EXTRA = "extra"


class Purpose(enum.StrEnum):
    """Why a model was called."""

    TESTED = "tested"
    OTHER = "other"
    JUDGE = "judge"


@dataclass
class ModelUse:
    """The calls of a run to one model, for one purpose. The totals leave out what is not known."""

    model: str
    purpose: Purpose
    calls: int = 0
    replayed: int = 0
    failed: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


@dataclass
class MetricRecord:
    hash: str
    scale: Scale
    judge_model: str | None = None


@dataclass
class Record:
    """What produced a run. A CSV from elsewhere gets one that holds only the roles of its columns."""

    eval: str = ""
    created: str = ""
    finished: bool = True
    model: str | None = None
    prompt: str | None = None
    prompt_text: str | None = None
    dataset: str = ""
    dataset_hash: str = ""
    metrics: dict[str, MetricRecord] = field(default_factory=dict)
    by: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Role] = field(default_factory=dict)
    models: list[ModelUse] = field(default_factory=list)
    replayed: int = 0
    """How many replies came from the journal."""
    reused_answers: int = 0
    """How many answers of a task with no visible call came from the journal."""
    cases_not_run: int = 0
    groups_not_run: list[str] = field(default_factory=list)
    git_commit: str | None = None
    journal: str = ""
    csv_hash: str = ""


@dataclass
class Run:
    name: str
    cases: Table
    """The dataset's columns, with a row for each trial."""
    trials: list[Trial]
    record: Record
    path: Path | None = None
