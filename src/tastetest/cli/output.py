"""What a command prints: its result, its progress bar and its exit code."""

import json
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..analysis.usage import Cost, trial_cost
from ..core.errors import UsageError
from ..core.secrets import mask
from ..core.trial import Trial
from ..present.blocks import Block, price_text, terminal
from ..running.plan import Plan
from ..workflows import execute

DONE = 0
GATE_FAILED = 1
WRONG_USAGE = 2
UNSCORED = 3
INTERRUPTED = 130


def show(blocks: Iterable[Block]) -> None:
    """Print blocks as text, with bold headings if a terminal is there to show them."""
    print(terminal(blocks, bold=sys.stdout.isatty()), flush=True)


def show_json(value: object) -> None:
    """Print strict JSON, which has no NaN."""
    print(mask(json.dumps(value, indent=2, allow_nan=False)), flush=True)


def progress_bar(plan: Plan, stack: ExitStack) -> execute.Progress:
    columns = (
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5))
    line = bar.add_task("", total=plan.size)
    metric = plan.metrics[0].metric
    points = spent = 0.0
    is_partial = False
    scored = unscored = 0

    def watch(trial: Trial, total: int) -> None:
        nonlocal points, spent, is_partial, scored, unscored
        answer, usage = trial_cost(trial), trial.usage
        spent += (answer.usd or 0) + (usage.judge_cost_usd or 0)
        is_partial |= bool(plan.task and answer.is_partial)
        is_partial |= bool(usage.judge_model) and usage.judge_cost_usd is None
        unscored += not trial.scored
        if (score := trial.scores.get(metric.name)) and score.value is not None:
            with suppress(UsageError, ValueError):  # a label whose meaning is not known
                points += metric.scale.number(metric.name, score.value)
                scored += 1
        parts = []
        if scored:
            parts.append(f"{metric.name} {points / scored:{'.1%' if metric.scale.labels else '.2f'}}")
        if unscored:
            parts.append(f"{unscored} unscored")
        if spent:
            parts.append(price_text(Cost(spent, is_partial)))
        bar.update(line, advance=1, total=total, description="  ".join(parts))

    return watch
