"""`--until-decided`: cases in a seeded random order, a bounded look-ahead, and an anytime-valid stop."""

import asyncio
import random
from collections import defaultdict
from statistics import fmean

from ..core.errors import UsageError
from ..stats.intervals import ALPHA
from ..stats.sequential import Evidence
from .plan import Plan
from .trial import Trial

LOOK_AHEAD = 16


def horizon(cases_done: int) -> int:
    """How many cases may have started. It grows with the run, so at most an eighth is wasted on a long one."""
    return cases_done + max(LOOK_AHEAD, cases_done // 8)


class StoppingRule:
    """Stops once every later variant is shown better or worse than the first, on the first metric.

    Cases count in their drawn order, not as they finish: quick answers could be the easy ones.
    """

    def __init__(self, plan: Plan) -> None:
        metric, variants = plan.graders[0].metric, len(plan.variants)
        if variants < 2:
            raise UsageError("--until-decided compares variants. Give two or more, with --model or --prompt.")
        for each in (grader.metric for grader in plan.graders):
            if each.scale.labels:
                each.scale.label_values(each.name)  # asks now, before any call, if it has to
            elif each.scale.low is None:
                raise UsageError(
                    f"--until-decided needs to know the range of '{each.name}'. Annotate it with `-> bool`, "
                    "or decorate it with @numeric_metric(allowed_values=(low, high))."
                )
            else:
                each.scale.direction(each.name)
        self._metric = metric
        self._span = (metric.scale.high or 0) - (metric.scale.low or 0) or 1
        self._threshold = ALPHA / ((variants - 1) * len(plan.graders))  # as `compare` will correct it
        self._trials_per_case = variants * plan.options.repeats
        self._evidence = [Evidence() for _ in range(variants - 1)]
        self._arrived: defaultdict[int, list[tuple[int, float | None]]] = defaultdict(list)
        self._done, self._horizon, self._over = 0, horizon(0), False
        self._moved: asyncio.Event = asyncio.Event()
        self.order = random.Random(plan.options.seed).sample(range(len(plan.table)), len(plan.table))

    async def may_start(self, place: int) -> bool:
        while place >= self._horizon and not self._over:
            await self._moved.wait()
        return place < self._horizon

    def add(self, place: int, variant: int, trial: Trial, *, halted: bool) -> None:
        cell = trial.scores[0].cell if trial.scores else ""
        value = self._metric.scale.number(self._metric.name, cell) / self._span if cell else None
        self._arrived[place].append((variant, value))
        before = self._horizon
        self._over |= halted
        while not self._over and len(self._arrived[self._done]) == self._trials_per_case:
            self._count(self._arrived.pop(self._done))
            self._done += 1
            self._over = all(evidence.p_value <= self._threshold for evidence in self._evidence)
            if not self._over:
                self._horizon = horizon(self._done)
        if self._over or self._horizon != before:
            self._moved.set()
            self._moved.clear()

    def _count(self, arrived: list[tuple[int, float | None]]) -> None:
        base, *candidates = (
            [value for own, value in arrived if own == variant and value is not None]
            for variant in range(len(self._evidence) + 1)
        )
        for evidence, scores in zip(self._evidence, candidates, strict=True):
            if base and scores:
                evidence.add([fmean(scores) - fmean(base)])
