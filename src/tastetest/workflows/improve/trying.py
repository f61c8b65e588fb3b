"""Trying prompts on open cases, within the limits. No prompt meets a case twice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...core.errors import LimitReached
from ...core.hashing import digest
from ...core.run import Run
from ...core.scale import label_key
from ...core.table import as_text
from ...core.trial import Trial
from ...core.variant import Prompt, Variant
from ...running.runner import Runner
from ...running.session import Session
from ...running.transcripts import NotReturned, from_calls
from ...scoring.metric import AnyText, Metric, Parameter
from .preparing import Job
from .ration import Amount, RationedGateway
from .sizes import with_margin

_FIRST_METRICS_WEIGHT = 2 / 3
_LONGEST_FIELD, _LONGEST_TRANSCRIPT = 2000, 6000


@dataclass
class Tried:
    """One prompt on one case."""

    merit: float
    """From 0 for the worst scores, or an error, to 1 for the best."""
    report: dict[str, Any]
    """What the writer may read of it."""


class Trier:
    def __init__(self, session: Session, job: Job) -> None:
        assert isinstance(session.gateway, RationedGateway)
        self._job, self._gateway, self._runner = job, session.gateway, Runner(session, job.plan)
        self.results: defaultdict[str, dict[int, Tried]] = defaultdict(dict)
        """By prompt, and then by row."""
        self._taken: defaultdict[str, Amount] = defaultdict(Amount)
        self._ranges: dict[str, tuple[float, float]] = {}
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
        return self._job.limit - with_margin(pair) * self.tested_cases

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
            await self._gateway.allow(ceiling, unseen_calls=sum(not trial.calls for trial in run.trials))
            self._taken[prompt] += self._gateway.used - before
            for row, trial in zip(new, run.trials, strict=True):
                self.results[prompt][row] = Tried(self._merit(run, trial), self._report(row, trial))
        return [self.results[prompt][row] for row in rows]

    def _variant(self, prompt: str) -> Variant:
        return self._job.variant(Prompt(f"draft-{digest(prompt)[:8]}", prompt))

    def _merit(self, run: Run, trial: Trial) -> float:
        """The first metric counts twice as much as all the others together."""
        first, *others = (self._on_metric(bound.metric, run, trial) for bound in self._job.plan.metrics)
        return _FIRST_METRICS_WEIGHT * first + (1 - _FIRST_METRICS_WEIGHT) * fmean(others) if others else first

    def _on_metric(self, metric: Metric, run: Run, trial: Trial) -> float:
        columns = [name for name in trial.scores if name == metric.name or name.startswith(f"{metric.name}.")]
        return fmean([self._on_column(name, run, trial) for name in columns] or [0.0])

    def _on_column(self, column: str, run: Run, trial: Trial) -> float:
        scale, value = run.record.metrics[column].scale, trial.scores[column].value
        if value is None:
            return 0.0
        if isinstance(value, str):
            return scale.label_values(column, [value])[label_key(value)]
        if column not in self._ranges:  # with none declared, the first scores stand for it
            seen = [own for each in run.trials if each.scores and isinstance(own := each.scores[column].value, float)]
            self._ranges[column] = (min(0.0, *seen), max(seen)) if scale.low is None else (scale.low, scale.high or 0)
        low, high = self._ranges[column]
        share = (value - low) / (high - low or 1.0)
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
        calls = [call for call in trial.calls if call.reply and call.metric is None]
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
