"""What a run's answers cost, and how long they took."""

from dataclasses import dataclass
from statistics import fmean, quantiles

from ..core.run import Role, Run
from ..core.scale import USAGE_METRICS
from ..core.table import column_key
from ..core.trial import Trial
from ..store.columns import STEPS


@dataclass
class Latency:
    """In seconds."""

    median: float
    p95: float


def known(run: Run, figure: str) -> list[float]:
    """The values of a field of `Usage`, such as `cost_usd`, from the trials that have one."""
    return [value for value in run.figures(figure) if value is not None]


def total(run: Run, figure: str) -> float | None:
    """The sum of what is `known`, or None if nothing is."""
    values = known(run, figure)
    return sum(values) if values else None


def answer_costs(run: Run) -> list[float]:
    """What each answer cost, with every model that the task called, where all of that is known."""
    return [cost for cost in _whole_costs(run) if cost is not None]


def _whole_costs(run: Run) -> list[float | None]:
    costs = zip(run.trials, run.figures("cost_usd"), run.figures("other_cost_usd"), strict=True)
    return [
        None if tested is None or (other is None and trial.usage.other_model) else tested + (other or 0.0)
        for trial, tested, other in costs
    ]


def cost_per_answer(run: Run) -> float | None:
    """The mean of `answer_costs`. The judge is no part of it."""
    costs = answer_costs(run)
    return fmean(costs) if costs else None


def latency(run: Run) -> Latency | None:
    """None if no trial has a time."""
    times = known(run, "latency_s")
    if len(times) < 2:
        return Latency(times[0], times[0]) if times else None
    percentiles = dict(enumerate(quantiles(times, n=100, method="inclusive"), start=1))  # NumPy is slow to import
    return Latency(percentiles[50], percentiles[95])


def usage_metric(name: str) -> str | None:
    """Which of `USAGE_METRICS` a name stands for, however it is spelled."""
    return next((metric for metric in USAGE_METRICS if column_key(metric) == column_key(name)), None)


def find_metric(run: Run, name: str) -> str | None:
    """Like `Run.find`. A run of ours has `steps` even with no such column, which is written only for more than 1."""
    if column := run.find(name):
        return column
    return STEPS if usage_metric(name) == STEPS and run.find("finish_reason") else None


def usage_values(run: Run, name: str) -> list[float | None] | None:
    """What each trial took, as a metric. None if `name` is not one of `USAGE_METRICS`, or is someone else's column.

    A trial is unscored where the figure is not known, and where the task failed, since failing is quick and cheap.
    Cost is that of every model that the task called.
    """
    metric, column = usage_metric(name), run.find(name)
    if metric is None or not find_metric(run, name) or (column and run.roles[column] is not Role.USAGE):
        return None
    if metric == "cost_usd":
        values = _whole_costs(run)
    elif column:
        values = run.figures(metric)
    else:
        values = list(map(_steps, run.trials))
    return [None if trial.output.error else value for trial, value in zip(run.trials, values, strict=True)]


def _steps(trial: Trial) -> float | None:
    """In a run with no column of steps: 1 if the trial shows any sign of a call."""
    usage = trial.usage
    was_counted = any(figure is not None for figure in (usage.input_tokens, usage.output_tokens, usage.cost_usd))
    return usage.steps or (1 if was_counted or trial.output.finish_reason else None)
