"""What a user asks to run: the parts of an eval, and the options of the command line and `Eval.run`."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

from ..core.errors import UsageError
from ..gateway.gateway import DEFAULT_TIMEOUT_S, Limits
from ..store.journal import Resume

_CONFLICTS = {
    ("batch", "until_decided"): "one sends all calls at once, and the other needs answers as they come",
    ("batch", "race"): "one sends all calls at once, and the other needs answers as they come",
    ("race", "until_decided"): "one looks for the best variant, and the other tests each against the first",
    ("limit", "sample"): "one takes the first cases, and the other spreads them",
    ("fresh", "resume"): "one starts over, and the other goes on",
    ("fresh", "cache"): "one takes new samples, and the other reuses old ones",
}


def _callers_folder() -> Path:
    file = sys._getframe(2).f_globals.get("__file__")  # above this function and the dataclass's __init__
    return Path(file).resolve().parent if file else Path.cwd()


@dataclass
class EvalSpec:
    """The fields of `Eval`, which adds only the means to run it."""

    name: str
    dataset: Any = None
    """A path (CSV, TSV, xlsx, JSON, JSON Lines or Parquet), a list of dicts, a DataFrame or a ragas Dataset."""
    task: Callable[..., Any] | None = None
    """Any function, sync or async. An eval that only scores stored answers needs none."""
    metrics: Sequence[Any] = ()
    _: KW_ONLY
    prompts: Mapping[str, str | Path] = field(default_factory=dict)
    """Each prompt's name to its text, or to the `Path` of a text file."""
    by: str | None = None
    """The column to break results down by."""
    cluster: str | None = None
    """The column shared by cases that are not independent, such as the document that questions are about."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """An argument's name to the dataset's header for it, where they differ."""
    passing: Mapping[str, float | str | Sequence[str]] = field(default_factory=dict)
    """A metric's name to its pass mark, or to the labels that pass."""
    better: Mapping[str, Literal["higher", "lower"]] = field(default_factory=dict)
    home: Path = field(default_factory=_callers_folder, repr=False)
    """Where its paths start: the folder of the file that builds it, so that it runs from any folder."""

    def __post_init__(self) -> None:
        self.home = Path(self.home)
        for name in ("columns", "passing", "better"):
            if not isinstance(getattr(self, name), Mapping):
                raise UsageError(f"{name}= takes a dict, not {getattr(self, name)!r}. Give one, or leave it out.")

    @property
    def project(self) -> Path:
        """The folder that holds `evals/` and `.env`."""
        return self.home if (self.home / "evals").is_dir() or (self.home / "evals.py").is_file() else Path.cwd()


def flag(option: str) -> str:
    """An option's name on the command line."""
    return f"--{option.replace('_', '-')}"


@dataclass
class Options:
    """How to run an eval. Each field is a flag of the command line, and is checked here."""

    models: Sequence[str] = ()
    prompts: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Each setting's value, or a list of values to compare."""
    dataset: Any = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    repeats: int = 1
    limit: int | None = None
    sample: int | None = None
    name: str | None = None
    out: str | Path | None = None
    judge_model: str | None = None
    cache: bool = False
    fresh: bool = False
    resume: bool = False
    batch: bool = False
    max_cost: float | None = None
    until_decided: bool = False
    race: bool = False
    margin: float | Mapping[str, float] | None = None
    """How much worse still counts as no worse: a number for the first metric, or one for each metric by name."""
    seed: int = 0
    concurrency: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Mapping):
            raise UsageError('settings= takes a dict, such as {"top_k": [2, 5]}.')
        for name in ("repeats", "limit", "sample", "concurrency"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) > 0):
                raise UsageError(f"{flag(name)} must be a whole number above zero, not {value!r}.")
        for name in ("max_cost", "timeout"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise UsageError(f"{flag(name)} must be a number above zero, not {value!r}.")
        for (first, second), why in _CONFLICTS.items():
            if getattr(self, first) and getattr(self, second):
                raise UsageError(f"{flag(first)} and {flag(second)} do not go together: {why}. Pick one.")

    def folder(self, project: Path) -> Path:
        """The parent of `experiments/` and `logs/`."""
        return Path(self.out) if self.out else project / "evals"

    @property
    def margins(self) -> Mapping[str, float]:
        """Each margin by its metric's name, or by "" if it was given none."""
        if isinstance(self.margin, Mapping):
            return self.margin
        return {} if self.margin is None else {"": self.margin}

    @property
    def limits(self) -> Limits:
        return Limits(self.batch, self.max_cost, self.concurrency, self.timeout)

    @property
    def when_to_resume(self) -> Resume:
        if self.fresh:
            return Resume.NEVER
        return Resume.ALWAYS if self.resume else Resume.IF_RECENT
