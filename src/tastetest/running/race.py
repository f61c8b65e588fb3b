"""Stopping early: `--race` and `--until-decided` run the cases in a seeded order until the result is known."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from math import fsum
from statistics import fmean

from ..core.errors import UsageError, log, shorten
from ..core.run import RaceRecord, Run, Variant
from ..core.table import Table
from ..core.trial import Trial
from ..scoring.metric import Metric
from ..stats.intervals import ALPHA
from ..stats.sequential import Evidence, Leads
from .plan import Plan

LOOK_AHEAD = 16
CaseScores = Mapping[str, Sequence[float | None]]
"""By variant, the first metric's score in each repeat of one case. None where it is unscored."""


def horizon(cases_done: int) -> int:
    """How many cases may have started. It grows with the run, so at most an eighth is wasted on a long one."""
    return cases_done + max(LOOK_AHEAD, cases_done // 8)


def check_range(metric: Metric, flag: str) -> None:
    """Refuse a metric of numbers unless both their range and their better end are known."""
    if metric.scale.labels:
        return
    if metric.scale.low is None or metric.scale.high is None:
        raise UsageError(
            f"{flag} needs to know the range of '{metric.name}'. Annotate it with `-> bool`, "
            "or with `-> Annotated[float, Field(ge=0, le=10)]` for scores from 0 to 10."
        )
    metric.scale.direction(metric.name)


def _rows_of_each_case(cases: Table) -> list[list[int]]:
    """As in `compare`, rows that are alike in every column, and so have no id, are repeats of one case."""
    rows = defaultdict(list)
    for row, cells in enumerate(zip(*cases.columns.values(), strict=True)):
        rows[cells].append(row)
    return list(rows.values())


class StoppingRule(ABC):
    """Lets the variants run a little ahead of the cases counted, and stops those that `_count` names.

    Cases count in their drawn order, not as they finish: quick answers could be the easy ones. So the decisions,
    and the cases that each variant runs, follow from the scores alone, and a resumed run repeats them.
    """

    def __init__(self, plan: Plan, flag: str) -> None:
        if len(plan.variants) < 2:
            raise UsageError(f"{flag} compares variants. Give two or more, with --model, --prompt or --set.")
        if plan.cluster:
            raise UsageError(f"{flag} needs independent cases, and this eval has clusters. Leave it out.")
        cases = _rows_of_each_case(plan.cases)
        self._drawn = random.Random(plan.options.seed).sample(cases, len(cases))
        self.order = [row for rows in self._drawn for row in rows]
        self._rows_up_to = list(accumulate(map(len, self._drawn)))
        self._done, self._halted = 0, False
        self._metric, self._repeats = plan.metrics[0].metric, plan.options.repeats
        self._span = (self._metric.scale.high or 0) - (self._metric.scale.low or 0) or 1
        self._running = [variant.name for variant in plan.variants]
        self._reach = dict.fromkeys(self._running, self._rows_within_reach())  # how many rows each variant may start
        self._arrived: defaultdict[int, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
        self._finished: Counter[str] = Counter()  # each variant's trials
        self._moved = asyncio.Event()

    @abstractmethod
    def _count(self, scores: CaseScores) -> Collection[str]:
        """Weigh one more case, which `_done` already includes, and name the variants that are to stop."""

    def mark(self, variant: Variant, run: Run) -> None:  # noqa: B027 (a rule may have nothing to add)
        """Write into the run's record what was decided about it."""

    def due(self, variant: Variant) -> Sequence[int]:
        """The cases that the variant needs a row for if calls have to stop."""
        return self.order

    def most_trials(self) -> int:
        """How many trials there will be in all, if no other variant is stopped."""
        cases = len(self.order)
        stopped = [min(reach, cases) for name, reach in self._reach.items() if name not in self._running]
        return (sum(stopped) + len(self._running) * cases) * self._repeats

    async def may_start(self, variant: Variant, place: int) -> bool:
        """Whether the variant is to run the case at this place in `order`. It waits until that is known."""
        while place >= self._reach[variant.name] and variant.name in self._running and not self._halted:
            await self._moved.wait()
        return place < self._reach[variant.name]

    def halt(self) -> None:
        """Some variant can make no more calls, so no more cases count."""
        self._halted = True
        self._wake()

    def add(self, variant: Variant, case: int, trial: Trial) -> None:
        self._finished[variant.name] += 1
        if self._halted or variant.name not in self._running:
            return
        metric, before = self._metric, self._done
        score = trial.scores.get(metric.name)
        value = None if score is None or score.value is None else metric.scale.number(metric.name, score.value)
        self._arrived[case][variant.name].append(value)
        while self._running and self._next_case_is_in():
            arrived = [self._arrived.pop(row) for row in self._drawn[self._done]]
            self._done += 1
            stopped = self._count({name: [value for row in arrived for value in row[name]] for name in self._running})
            self._running = [name for name in self._running if name not in stopped]
            self._reach |= dict.fromkeys(self._running, self._rows_within_reach())
        if self._done != before:
            self._wake()

    def _next_case_is_in(self) -> bool:
        if self._done == len(self._drawn):
            return False
        rows = self._drawn[self._done]
        return all(len(self._arrived[row][name]) == self._repeats for row in rows for name in self._running)

    def _rows_within_reach(self) -> int:
        return self._rows_up_to[min(horizon(self._done), len(self._drawn)) - 1]

    def _wake(self) -> None:
        self._moved.set()
        self._moved.clear()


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


class UntilDecided(StoppingRule):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, "--until-decided")
        for metric in (bound.metric for bound in plan.metrics):
            if metric.returns_keys:
                raise UsageError(
                    f"--until-decided needs to know every metric, and '{metric.name}' returns a dict. Leave it out."
                )
            check_range(metric, "--until-decided")
        self._base, *candidates = self._running
        self._threshold = ALPHA / (len(candidates) * len(plan.metrics))  # as `compare` will correct it
        self._evidence = {name: Evidence() for name in candidates}

    def _count(self, scores: CaseScores) -> Collection[str]:
        known = {name: [value for value in own if value is not None] for name, own in scores.items()}
        for candidate, evidence in self._evidence.items():
            if known[self._base] and known[candidate]:
                evidence.add([(fmean(known[candidate]) - fmean(known[self._base])) / self._span])
        is_decided = all(evidence.p_value <= self._threshold for evidence in self._evidence.values())
        return self._running if is_decided else ()
