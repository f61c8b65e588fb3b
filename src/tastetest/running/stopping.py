"""`--until-decided`: cases in a seeded random order, a bounded look-ahead, and an anytime-valid stop."""

import asyncio
import random
from collections import defaultdict
from statistics import fmean

from ..core.errors import UsageError
from ..core.trial import Trial
from ..core.variant import Variant
from ..stats.intervals import ALPHA
from ..stats.sequential import Evidence
from .plan import Plan

LOOK_AHEAD = 16


def horizon(cases_done: int) -> int:
    """How many cases may have started. It grows with the run, so at most an eighth is wasted on a long one."""
    return cases_done + max(LOOK_AHEAD, cases_done // 8)


class StoppingRule:
    """Stops once every later variant is shown better or worse than the first, on the first metric.

    Cases count in their drawn order, not as they finish: quick answers could be the easy ones.
    """

    def __init__(self, plan: Plan) -> None:
        metric, variants = plan.metrics[0].metric, len(plan.variants)
        if variants < 2:
            raise UsageError("--until-decided compares variants. Give two or more, with --model or --prompt.")
        if plan.cluster:
            raise UsageError("--until-decided needs independent cases, and this eval has clusters. Leave it out.")
        for each in (bound.metric for bound in plan.metrics if not bound.metric.scale.labels):
            if each.returns_keys:
                raise UsageError(
                    f"--until-decided needs to know every metric, and '{each.name}' returns a dict. Leave it out."
                )
            if each.scale.low is None:
                raise UsageError(
                    f"--until-decided needs to know the range of '{each.name}'. Annotate it with `-> bool`, "
                    "or decorate it with @numeric_metric(allowed_values=(low, high))."
                )
            each.scale.direction(each.name)
        self._metric = metric
        self._span = (metric.scale.high or 0) - (metric.scale.low or 0) or 1
        self._threshold = ALPHA / ((variants - 1) * len(plan.metrics))  # as `compare` will correct it
        self._trials_per_case = variants * plan.options.repeats
        self._base, *candidates = (variant.name for variant in plan.variants)
        self._evidence = {name: Evidence() for name in candidates}
        self._arrived: defaultdict[int, list[tuple[str, float | None]]] = defaultdict(list)  # by case
        self._done, self._horizon, self._over = 0, horizon(0), False
        self._moved = asyncio.Event()
        self.order = random.Random(plan.options.seed).sample(range(len(plan.cases)), len(plan.cases))

    async def may_start(self, place: int) -> bool:
        """Whether the case at this place in `order` is to run. It waits until that is known."""
        while place >= self._horizon and not self._over:
            await self._moved.wait()
        return place < self._horizon

    def add(self, variant: Variant, case: int, trial: Trial, *, halted: bool) -> None:
        score = trial.scores.get(self._metric.name)
        value = (
            None if score is None or score.value is None else self._metric.scale.number(self._metric.name, score.value)
        )
        self._arrived[case].append((variant.name, value))
        before = self._horizon
        self._over |= halted
        while not self._over and self._next_case_is_in():
            self._count(self._arrived.pop(self.order[self._done]))
            self._done += 1
            self._over = all(evidence.p_value <= self._threshold for evidence in self._evidence.values())
            if not self._over:
                self._horizon = horizon(self._done)
        if self._over or self._horizon != before:
            self._moved.set()
            self._moved.clear()

    def _next_case_is_in(self) -> bool:
        return self._done < len(self.order) and len(self._arrived[self.order[self._done]]) == self._trials_per_case

    def _count(self, arrived: list[tuple[str, float | None]]) -> None:
        scores = defaultdict(list)
        for variant, value in arrived:
            if value is not None:
                scores[variant].append(value)
        for candidate, evidence in self._evidence.items():
            if scores[self._base] and scores[candidate]:
                evidence.add([(fmean(scores[candidate]) - fmean(scores[self._base])) / self._span])
