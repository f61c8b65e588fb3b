"""What a run's answers cost and how long they took, or what they are expected to cost."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import quantiles
from typing import NamedTuple

from ..core.errors import UsageError
from ..core.run import ModelUse, Purpose, Role, Run
from ..core.scale import USAGE_METRICS
from ..core.table import column_key
from ..core.trial import Trial
from ..store.columns import JUDGE_COST, STEPS, UNPRICED

_COST_FIGURES = {Purpose.TESTED: "cost_usd", Purpose.OTHER: "other_cost_usd", Purpose.JUDGE: JUDGE_COST}
SHORT_REPLY_TOKENS = 10


@dataclass(frozen=True, slots=True)
class Cost:
    """The part of a bill that is known, in dollars. `usd` is None if none of it is."""

    usd: float | None = None
    is_partial: bool = False
    """Whether the bill may be higher."""

    @property
    def whole(self) -> float | None:
        """The amount, if it is all of the bill. Only that can show something to be cheap."""
        return None if self.is_partial else self.usd


@dataclass
class Latency:
    """In seconds."""

    median: float
    p95: float


def known(run: Run, figure: str) -> list[float]:
    """The values of a field of `Usage`, such as `cost_usd`, from the trials that have one."""
    return [value for value in run.figures(figure) if value is not None]


def sum_costs(costs: Iterable[Cost]) -> Cost:
    """Add up costs. The sum is partial if any of them is, and unknown if it is partial and 0."""
    amounts, is_partial = [], False
    for cost in costs:
        is_partial |= cost.is_partial
        if cost.usd is not None:
            amounts.append(cost.usd)
    return _total(amounts, is_partial=is_partial)


def _total(amounts: Sequence[float], *, is_partial: bool) -> Cost:
    if not amounts or (is_partial and not any(amounts)):
        return Cost()
    return Cost(sum(amounts), is_partial)


def trial_cost(trial: Trial) -> Cost:
    """What the task's calls cost, to every model. The judge is no part of it."""
    return Cost(*_amount_and_partial(trial))


def _amount_and_partial(trial: Trial) -> tuple[float | None, bool]:
    """The fields of `trial_cost`. Making a `Cost` for each trial would take most of the time of a run's total."""
    usage = trial.usage
    if usage.cost_usd is not None and usage.other_cost_usd is None and not usage.other_model:  # as in most runs
        return usage.cost_usd, bool(usage.unpriced_calls)
    amounts = [amount for amount in (usage.cost_usd, usage.other_cost_usd) if amount is not None]
    is_partial = bool(usage.unpriced_calls) or _is_blank(trial, Purpose.TESTED) or _is_blank(trial, Purpose.OTHER)
    return sum(amounts) if amounts else None, is_partial


def _is_blank(trial: Trial, purpose: Purpose) -> bool:
    """Whether a cost is missing where the task got replies. In older files, nothing else shows an unpriced call."""
    usage = trial.usage
    if purpose is Purpose.JUDGE or (trial.output.error and not trial.output.crashed):
        return False
    if purpose is Purpose.OTHER:
        return bool(usage.other_model) and usage.other_cost_usd is None
    only_others_replied = bool(usage.other_model) and usage.latency_s is None and usage.input_tokens is None
    return usage.cost_usd is None and not only_others_replied


def trial_costs(run: Run) -> list[Cost]:
    """Each `trial_cost`. It is an error if the file has a cost that cannot be read."""
    _check_costs_are_readable(run)
    return list(map(trial_cost, run.trials))


def _check_costs_are_readable(run: Run) -> None:
    for figure in ("cost_usd", "other_cost_usd", UNPRICED):
        if figure in run.unreadable:
            raise UsageError(run.unreadable[figure])


def task_cost(run: Run) -> Cost:
    """What all the answers cost."""
    return _bill(run)[0]


def cost_per_answer(run: Run) -> Cost:
    """The mean cost of a trial. One that failed with no known cost is left out."""
    total, answers = _bill(run)
    if total.usd is None:
        return total
    return Cost(total.usd / answers, total.is_partial)


def _bill(run: Run) -> tuple[Cost, int]:
    """The sum of each `trial_cost`, and how many trials it is shared among."""
    _check_costs_are_readable(run)
    amounts, any_partial, left_out = [], False, 0
    for trial in run.trials:
        amount, is_partial = _amount_and_partial(trial)
        if is_partial:
            any_partial = True
        if amount is not None:
            amounts.append(amount)
        elif trial.output.error and not trial.output.crashed:
            left_out += 1
    return _total(amounts, is_partial=any_partial), len(run.trials) - left_out


def purpose_cost(run: Run, purpose: Purpose) -> Cost:
    """What the model under test cost, or the task's other models, or the judges."""
    unpriced = {use.purpose for use in run.record.models if use.unpriced}
    if unpriced <= {Purpose.JUDGE} and any(run.figures(UNPRICED)):  # the rows do not say whose calls those were
        unpriced |= {Purpose.TESTED, Purpose.OTHER}
    is_partial = purpose in unpriced or any(_is_blank(trial, purpose) for trial in run.trials)
    return _total(known(run, _COST_FIGURES[purpose]), is_partial=is_partial)


def models_cost(uses: Iterable[ModelUse]) -> Cost:
    """What these calls of a record cost."""
    return sum_costs(Cost(use.cost_usd, use.unpriced > 0) for use in uses)


def latency(run: Run, figure: str = "latency_s") -> Latency | None:
    """The median and 95th percentile of a time. None if no trial has one."""
    times = known(run, figure)
    if not times:
        return None
    if len(times) == 1:
        return Latency(times[0], times[0])
    percentiles = quantiles(times, n=100, method="inclusive")  # from the 1st to the 99th; NumPy is slow to import
    return Latency(percentiles[49], percentiles[94])


def usage_metric(name: str) -> str | None:
    """Which of `USAGE_METRICS` a name stands for, however it is spelled."""
    for metric in USAGE_METRICS:
        if column_key(metric) == column_key(name):
            return metric
    return None


def find_metric(run: Run, name: str) -> str | None:
    """Find a metric's column. A run of ours always has `steps`, though that column is written only for more than 1."""
    column = run.find(name)
    if column:
        return column
    if usage_metric(name) == STEPS and run.find("finish_reason"):
        return STEPS
    return None


def usage_values(run: Run, name: str) -> list[float | None] | None:
    """What each trial took, as a metric. None if `name` is not one of `USAGE_METRICS`, or is someone else's column.

    A trial is unscored where the figure is not known, and where the task failed, since failing is quick and cheap.
    Cost is that of every model that the task called, and counts only where it is whole.
    """
    metric, column = usage_metric(name), run.find(name)
    if metric is None or not find_metric(run, name) or (column and run.roles[column] is not Role.USAGE):
        return None
    if metric == "cost_usd":
        values = [cost.whole for cost in trial_costs(run)]
    elif column:
        values = run.figures(metric)
    else:
        values = list(map(_steps, run.trials))
    return [None if trial.output.error else value for trial, value in zip(run.trials, values, strict=True)]


def _steps(trial: Trial) -> float | None:
    """A trial's steps, in a run with no such column: 1 if the trial shows any sign of a call."""
    usage = trial.usage
    was_counted = any(figure is not None for figure in (usage.input_tokens, usage.output_tokens, usage.cost_usd))
    if usage.steps:
        return usage.steps
    if was_counted or trial.output.finish_reason:
        return 1
    return None


class Caller(NamedTuple):
    """A model, and whether it is called as a judge."""

    model: str
    is_judge: bool


@dataclass
class Spending:
    """The calls that one model is expected to get, and the range of their cost.

    The low end is for short replies, and the high end for replies of up to `longest_reply` tokens.
    """

    calls: float = 0
    low_usd: float = 0
    high_usd: float = 0
    priced: bool = True
    longest_reply: int = 0
    has_tools: bool = False
    """Whether a call offered tools. Then more calls may follow it, and none of those is counted."""
    has_hidden_input: bool = False
    """Whether the server adds input to a call, such as a stored file or search results, which is not counted."""


@dataclass
class Estimate:
    """What a run is expected to take."""

    spending: dict[Caller, Spending]
    trials: int
    unseen_task: str | None = None
    """Where the task made no visible call, so that it ran for real on one case: its error, or else blank."""
    stopped_at: str = ""
    """The kind of call, such as `embeddings`, on whose stand-in reply the task could not go on."""
    hosts: Counter[str] = field(default_factory=Counter)
    """How many requests really went to each host that is no model provider."""
