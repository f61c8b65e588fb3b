"""What a run's answers cost, and how long they took."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..core.run import Run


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
    costs = zip(run.trials, run.figures("cost_usd"), run.figures("other_cost_usd"), strict=True)
    return [
        tested + (other or 0.0)
        for trial, tested, other in costs
        if tested is not None and (other is not None or not trial.usage.other_model)
    ]


def cost_per_answer(run: Run) -> float | None:
    """The mean of `answer_costs`. The judge is no part of it."""
    costs = answer_costs(run)
    return fmean(costs) if costs else None


def latency(run: Run) -> Latency | None:
    """None if no trial has a time."""
    times = known(run, "latency_s")
    return Latency(*np.quantile(times, [0.5, 0.95]).tolist()) if times else None
