"""How to run an eval: the command line's flags, and the keywords of `Eval.run`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..models.session import DEFAULT_TIMEOUT_S


@dataclass
class Options:
    models: Sequence[str] = ()
    prompts: Sequence[str] = ()
    dataset: Any = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    repeats: int = 1
    limit: int | None = None
    name: str | None = None
    out: str | Path | None = None
    judge_model: str | None = None
    cache: bool = False
    batch: bool = False
    max_cost: float | None = None
    until_decided: bool = False
    seed: int = 0
    concurrency: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S

    def folder(self, project: Path) -> Path:
        """The parent of `experiments/` and `logs/`."""
        return Path(self.out) if self.out else project / "evals"

    def __post_init__(self) -> None:
        for name in ("repeats", "limit", "max_cost", "concurrency", "timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise UsageError(f"--{name.replace('_', '-')} must be above zero, not {value}.")
        if self.batch and self.until_decided:
            raise UsageError("--until-decided needs answers as they come, and --batch sends all at once. Pick one.")
