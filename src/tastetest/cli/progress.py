"""The progress bar, with the running score and cost. Only a terminal gets one."""

from contextlib import ExitStack, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..core.errors import UsageError
from ..present.blocks import dollars
from ..running.plan import Plan
from ..running.runner import Watcher
from ..running.trial import Trial


def progress_bar(plan: Plan, stack: ExitStack) -> Watcher:
    columns = (
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5))
    line = bar.add_task("", total=len(plan.table) * plan.options.repeats * len(plan.variants))
    metric = plan.graders[0].metric
    points = cost = 0.0
    scored = unscored = 0

    def watch(trial: Trial) -> None:
        nonlocal points, cost, scored, unscored
        cost += (trial.answer.cost_usd or 0) + (trial.judge_cost_usd or 0)
        unscored += not trial.scored
        with suppress(UsageError, ValueError):  # unscored, or a label whose meaning is not known
            points += metric.scale.number(metric.name, trial.scores[0].cell if trial.scores else "")
            scored += 1
        parts = [f"{metric.name} {points / scored:{'.1%' if metric.scale.labels else '.2f'}}"] if scored else []
        parts += [f"{unscored} unscored"] * bool(unscored) + [dollars(cost)] * bool(cost)
        bar.update(line, advance=1, description="  ".join(parts))

    return watch
