"""`--race`: drop each variant as soon as another is shown to be better on the first metric."""

from collections.abc import Collection, Sequence
from math import fsum
from statistics import fmean

from ..core.errors import UsageError, log, shorten
from ..core.run import RaceRecord, Run, Variant
from ..stats.sequential import Leads
from .plan import Plan
from .stopping import CaseScores, StoppingRule, check_range


class Race(StoppingRule):
    """An unscored row counts as the worst score in a variant's own lead, and is left out of any lead over it.

    So no variant gains by its errors, and none is dropped for an outage.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, "--race")
        metric, scale = self._metric, self._metric.scale
        if metric.returns_keys:
            raise UsageError(
                f"--race goes by the first metric, and '{metric.name}' returns a dict. "
                "Put a metric with one score first in metrics=[...]."
            )
        check_range(metric, "--race")
        self._direction = 1 if scale.labels else scale.direction(metric.name)
        self._worst = 0 if scale.labels else (scale.low if self._direction > 0 else scale.high) or 0
        self._names = list(self._running)
        self._leads = Leads(len(self._names))
        self._dropped: dict[str, tuple[str, int]] = {}  # by whom, and after how many cases

    def _count(self, scores: CaseScores) -> Collection[str]:
        at_worst, scored = {}, {}
        for name, own in scores.items():
            merits = [(value - self._worst) * self._direction / self._span for value in own if value is not None]
            place = self._names.index(name)
            at_worst[place] = fsum(merits) / len(own)
            if merits:
                scored[place] = fmean(merits)
        self._leads.add(at_worst, scored)
        for loser, winner in self._leads.beaten(list(at_worst)).items():
            name, by = self._names[loser], self._names[winner]
            self._dropped[name] = by, self._done
            log.info(f"Dropped {shorten(name)} after {self._done:,} cases: {shorten(by)} is better.")
        return self._names if self._has_winner else self._dropped

    @property
    def _has_winner(self) -> bool:
        return len(self._dropped) == len(self._names) - 1

    def due(self, variant: Variant) -> Sequence[int]:
        return self.order if variant.name in self._running else self.order[: self._reach[variant.name]]

    def mark(self, variant: Variant, run: Run) -> None:
        record = run.record
        calls = sum(use.calls for use in record.models) or self._finished[variant.name]
        dropped_by, after = self._dropped.get(variant.name, (None, self._done))
        graded = record.metrics.get(self._metric.name)
        record.race = RaceRecord(
            id=record.journal,
            variant=variant.name,
            variants=len(self._names),
            metric=self._metric.name,
            grading=graded.grading if graded else "",
            after=after,
            calls=calls,
            calls_saved=round(calls * record.cases_not_run / (len(self.order) - record.cases_not_run)),
            dropped_by=dropped_by,
            won=self._has_winner and dropped_by is None,
            finished=self._has_winner or self._done == len(self._drawn),
        )
