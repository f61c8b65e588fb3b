"""What an eval is made of."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal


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

    @property
    def project(self) -> Path:
        """The folder that holds `evals/` and `.env`."""
        return self.home if (self.home / "evals").is_dir() or (self.home / "evals.py").is_file() else Path.cwd()
