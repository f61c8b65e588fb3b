"""`Eval`, the one type that a user builds."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import log, unknown
from ..running.spec import EvalSpec

if TYPE_CHECKING:
    import pandas


class Eval(EvalSpec):
    """A dataset, a task that answers each of its rows, and the metrics that score the answers.

    The arguments of the task and the metrics are filled by name from the dataset's columns and
    converted by their annotations. `prediction` is the answer; `model` and `prompt` come from the variant.
    """

    def run(
        self, model: str | Sequence[str] = (), prompt: str | Sequence[str] = (), *, estimate: bool = False, **flags: Any
    ) -> "pandas.DataFrame":
        """Run as the command line does, CSVs included, and return every variant's rows in one DataFrame.

        `flags` are the command line's, such as `repeats=3`, `limit=10`, `dataset=rows` or `judge_model="..."`.
        `--set` is `settings={"top_k": [2, 5]}`.
        It works inside a running event loop too, as in a notebook. `attrs["paths"]` lists the CSVs.
        With `race=True`, `attrs["race"]` names the winner, or those that are left.
        With `estimate`, nothing is sent, and the DataFrame has each model's calls and range of cost.
        """
        from ..running.options import Options
        from ..running.plan import plan_run
        from .estimate import estimate as rehearse
        from .execute import execute
        from .frames import estimate_frame, runs_frame

        known = [item.name for item in fields(Options) if item.name not in ("models", "prompts")]
        for name in flags.keys() - set(known):
            raise unknown("keyword", name, known)
        models, prompts = ([str(given)] if isinstance(given, str | Path) else list(given) for given in (model, prompt))
        plan = plan_run(self, Options(models=models, prompts=prompts, **flags))
        if estimate:
            return estimate_frame(rehearse(plan))
        outcome = execute(plan)
        if outcome.unscored:
            log.warning(f"{outcome.unscored} rows are unscored: see the `error` column. The same call retries them.")
        return runs_frame(outcome.runs)
