"""Trying prompts on open cases, within the limits. No prompt meets a case twice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...analysis.improvement import Running
from ...core.errors import LimitReached
from ...core.hashing import digest
from ...core.run import Prompt, Variant
from ...core.scale import Scale, label_key
from ...core.table import as_text
from ...core.trial import Trial
from ...running.runner import Runner
from ...running.session import Session
from ...running.transcripts import NotReturned, from_calls
from ...scoring.metric import AnyText, Parameter
from .preparing import Job
from .ration import Amount, rationed
from .sizes import kept_back, with_margin

_FIRST_METRICS_WEIGHT = 2 / 3
_LONGEST_FIELD, _LONGEST_TRANSCRIPT = 2000, 6000


@dataclass
class Tried:
    """One prompt on one case."""

    merit: float
    """From 0 for the worst scores, or an error, to 1 for the best."""
    values: dict[str, float]
    """Its scores by column, where a label is 1 if it passes and else 0."""
    report: dict[str, Any]
    """What the writer may read of it."""


class Trier:
    def __init__(self, session: Session, job: Job) -> None:
        self._job, self._gateway, self._runner = job, rationed(session), Runner(session, job.plan)
        self.results: defaultdict[str, dict[int, Tried]] = defaultdict(dict)
        """By prompt, and then by row."""
        self._taken: defaultdict[str, Amount] = defaultdict(Amount)
        self._scales: dict[str, Scale] = {}
        self._usual_sizes: dict[str, float] = {}
        self._labelled: set[str] = set()
        self._graded: set[str] = set()  # the columns that have had a number other than 0 and 1
        self.best = job.original.text
        self.tested_cases = 0
        """How many cases the final test will have, for which the limits must leave room."""

    def per_trial(self, prompt: str) -> Amount:
        """What a trial has taken on average. A new prompt is taken to cost as the best does, or more if longer."""
        if self.results[prompt]:
            return self._taken[prompt] * (1 / len(self.results[prompt]))
        if prompt == self.best:
            return Amount(calls=1)
        usual = self.per_trial(self.best)
        return Amount(usual.calls, usual.cost * min(2, max(1, len(prompt) / max(1, len(self.best)))))

    def ceiling(self, prompt: str) -> Amount:
        """How much may be used while `prompt` is tried, so that the final test can have either it or the best."""
        pair = self.per_trial(self._job.original.text) + self.per_trial(prompt).larger(self.per_trial(self.best))
        return self._job.limit - kept_back(self._job.split, self._job.limit, pair, self.tested_cases)

    def room_for_pairs(self) -> float:
        """On how many cases the limits still let the original meet the best prompt."""
        pair = self.per_trial(self._job.original.text) + self.per_trial(self.best)
        return (self._job.limit - self._gateway.used).holds(with_margin(pair)) + 1e-6

    async def try_on(self, prompt: str, rows: Sequence[int]) -> list[Tried]:
        """Raises LimitReached where the limits have no room for it, and Halted where the run must stop."""
        if new := sorted(set(rows) - self.results[prompt].keys()):
            ceiling, before = self.ceiling(prompt), self._gateway.used
            if (ceiling - before).holds(self.per_trial(prompt)) < len(new):
                raise LimitReached("the rest is kept for the final test")
            await self._gateway.allow(ceiling)
            run = await self._runner.run(self._variant(prompt), new)
            if self._runner.halted:
                raise self._runner.halted
            self._gateway.count_calls(sum(not trial.calls for trial in run.trials))  # each counts as one call
            self._taken[prompt] += self._gateway.used - before
            self._scales |= {column: own.scale for column, own in run.record.metrics.items()}
            values = [self._values(trial) for trial in run.trials]
            for column in self._scales.keys() - self._usual_sizes.keys():
                if size := sum(abs(own.get(column, 0)) for own in values) / len(values):
                    self._usual_sizes[column] = size
            for row, trial, own in zip(new, run.trials, values, strict=True):
                self.results[prompt][row] = Tried(self._merit(own), own, self._report(row, trial))
        return [self.results[prompt][row] for row in rows]

    def _variant(self, prompt: str) -> Variant:
        return self._job.variant(Prompt(f"draft-{digest(prompt)[:8]}", prompt))

    def means(self, prompt: str, rows: Sequence[int]) -> dict[str, Running]:
        """By column, over those of the rows that have a score."""
        means = {}
        for column in self._scales:
            if values := [own[column] for row in rows if column in (own := self.results[prompt][row].values)]:
                means[column] = Running(fmean(values), self._is_rate(column), unscored=len(rows) - len(values))
        return means

    def _is_rate(self, column: str) -> bool:
        return column in self._labelled or (self._scales[column].pass_fail is not False and column not in self._graded)

    def _values(self, trial: Trial) -> dict[str, float]:
        scores = {column: own.value for column, own in trial.scores.items() if own.value is not None}
        return {column: self._number(column, value) for column, value in scores.items()}

    def _number(self, column: str, value: float | str) -> float:
        if not isinstance(value, str):
            if value not in (0, 1):
                self._graded.add(column)
            return value
        self._labelled.add(column)
        return self._scales[column].label_values(column, [value])[label_key(value)]

    def _merit(self, values: Mapping[str, float]) -> float:
        """The first metric counts twice as much as all the others together."""
        first, *others = (self._on_metric(bound.metric.name, values) for bound in self._job.plan.metrics)
        return _FIRST_METRICS_WEIGHT * first + (1 - _FIRST_METRICS_WEIGHT) * fmean(others) if others else first

    def _on_metric(self, metric: str, values: Mapping[str, float]) -> float:
        keys = [column for column in self._scales if column.startswith(f"{metric}.")]
        return fmean(self._on_column(name, values[name]) if name in values else 0.0 for name in keys or [metric])

    def _on_column(self, column: str, value: float) -> float:
        scale = self._scales[column]
        if column in self._labelled:
            return value
        if self._is_rate(column):
            share = value
        elif scale.low is None or scale.high is None:  # any score can be beaten, and is better than an error
            share = (1 + value / (abs(value) + self._usual_sizes.get(column, 1.0))) / 2
        else:
            share = (value - scale.low) / (scale.high - scale.low or 1.0)
        return share if scale.direction(column) > 0 else 1 - share

    def _report(self, row: int, trial: Trial) -> dict[str, Any]:
        cases, output = self._job.plan.cases, trial.output
        report: dict[str, Any] = {
            "case": _cut({name: cells[row] for name, cells in cases.columns.items() if name != "id"}),
            **_cut({"answer": output.text, "error": trial.error, **(output.extras or {})}),
            "scores": {name: _cut({"score": own.value, "reason": own.reason}) for name, own in trial.scores.items()},
        }
        if output.finish_reason not in ("", "stop"):
            report["finish_reason"] = output.finish_reason
        calls = [call for call in trial.calls if call.reply and call.metric is None and not call.kind]
        if len(calls) > 1:
            with suppress(NotReturned):
                transcript = from_calls(Parameter("transcript", AnyText), calls, output.text)
                report |= _cut({"transcript": transcript}, _LONGEST_TRANSCRIPT)
        return report


def _cut(values: Mapping[str, Any], most: int = _LONGEST_FIELD) -> dict[str, str]:
    """Those that are not empty, as text, with the middle of a long one left out."""
    texts = {name: as_text(value) for name, value in values.items()}
    half = most // 2
    return {
        name: text if len(text) <= most else f"{text[:half]} [...] {text[-half:]}"
        for name, text in texts.items()
        if text
    }
