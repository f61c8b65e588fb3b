"""`Eval`, the one type that a user builds."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..core.errors import log
from .options import Options

if TYPE_CHECKING:
    import pandas


@dataclass
class Eval:
    """A dataset, a task that answers each of its rows, and the metrics that score the answers.

    The arguments of the task and the metrics are filled by name from the dataset's columns and
    converted by their annotations. `prediction` is the answer; `model` and `prompt` come from the variant.
    """

    name: str
    dataset: Any = None
    """A path (CSV, TSV, xlsx or JSON Lines), a list of dicts, a DataFrame or a ragas Dataset."""
    task: Callable[..., Any] | None = None
    """Any function, sync or async. An eval that only scores stored answers needs none."""
    metrics: Sequence[Any] = ()
    _: KW_ONLY
    prompts: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None
    """The column to break results down by."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """An argument's name to the dataset's header for it, where they differ."""
    passing: Mapping[str, float | str | Sequence[str]] = field(default_factory=dict)
    """A metric's name to its pass mark, or to the labels that pass."""
    better: Mapping[str, Literal["higher", "lower"]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Paths are taken from the file that builds the Eval, so that it runs from any folder.
        file = sys._getframe(2).f_globals.get("__file__")
        self.home = Path(file).resolve().parent if file else Path.cwd()

    @property
    def project(self) -> Path:
        """The folder that holds `evals/` and `.env`."""
        return self.home if (self.home / "evals").is_dir() or (self.home / "evals.py").is_file() else Path.cwd()

    def run(
        self, model: str | Sequence[str] = (), prompt: str | Sequence[str] = (), **options: Any
    ) -> "pandas.DataFrame":
        """Run as the command line does, CSVs included, and return every variant's rows in one DataFrame.

        `options` are the flags, such as `repeats=3`, `limit=10`, `dataset=rows` or `judge_model="..."`.
        It works inside a running event loop too, as in a notebook. `attrs["paths"]` lists the CSVs.
        """
        from ..workflows.frames import to_frame
        from .plan import plan_run
        from .runner import execute

        models, prompts = ([given] if isinstance(given, str) else list(given) for given in (model, prompt))
        outcome = execute(plan_run(self, Options(models=models, prompts=prompts, **options)))
        if outcome.unscored:
            log.warning(f"{outcome.unscored} rows are unscored: see the `error` column. The same call retries them.")
        return to_frame(outcome.results)
