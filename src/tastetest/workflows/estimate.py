"""`--estimate`: a rehearsal on a sample of cases, in which `complete()` sends nothing."""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..core.errors import RowError, log
from ..models.call import current_scope
from ..models.prices import price
from ..models.session import Session
from ..models.types import Completion, Request
from ..running.plan import Plan
from ..running.trial import Answer, total
from ..running.worker import Worker

REPLY_TOKENS = (10, 1500)
_BYTES_PER_TOKEN = (5.0, 2.5)
_SAMPLE, _MOST_CALLS = 50, 20
_STAND_IN = "word " * 150


@dataclass
class Estimate:
    calls: float = 0
    low: list[float | None] = field(default_factory=list)
    high: list[float | None] = field(default_factory=list)

    @property
    def cost(self) -> tuple[float, float] | None:
        low, high = total(self.low), total(self.high)
        return None if low is None or high is None else (low, high)


class _Rehearsal(Session):
    weight = 1.0
    estimates: defaultdict[tuple[str, bool], Estimate]
    judging = False

    async def call(self, name: str, request: Request, key: str) -> Completion:
        estimate = self.estimates[name, self.judging]
        estimate.calls += self.weight
        for costs, per_token, reply in zip((estimate.low, estimate.high), _BYTES_PER_TOKEN, REPLY_TOKENS, strict=True):
            tokens = int(request.size() / per_token) + 1, min(reply, request.max_tokens or reply)
            cost = price(self.resolve(name)[0], *tokens, batch=self.batch)
            costs.append(cost and cost * self.weight)
        scope = current_scope.get()
        if self.judging or (scope and len(scope.replies) >= _MOST_CALLS):
            raise RowError("a rehearsal")
        return Completion(_STAND_IN, model=name)


def estimate(plan: Plan) -> dict[tuple[str, bool], Estimate]:
    """Calls and cost by (model, whether as the judge). Code that does not call `complete()` is not run."""
    size, sample = len(plan.table), min(len(plan.table), _SAMPLE)
    cases = [place * size // sample for place in range(sample)]

    async def rehearse() -> dict[tuple[str, bool], Estimate]:
        session = _Rehearsal(batch=plan.options.batch)
        session.weight, session.estimates = size * plan.options.repeats / sample, defaultdict(Estimate)
        answering = replace(plan, graders=[])
        judging = replace(plan, graders=[grader for grader in plan.graders if grader.metric.uses_judge])
        answering.case_keys = judging.case_keys = [""] * size
        stand_ins = [Answer(_STAND_IN, extras={"retrieved_contexts": _STAND_IN})] * size
        for variant in plan.variants:
            if plan.task_calls_model:
                session.judging, worker = False, Worker(answering, variant, session, None)
                await asyncio.gather(*(worker.trial(case, 0) for case in cases))
            session.judging = True
            worker = Worker(judging, replace(variant, stored=variant.stored or stand_ins), session, None)
            await asyncio.gather(*(worker.trial(case, 0) for case in cases))
        return session.estimates

    def quiet(record: logging.LogRecord) -> bool:  # a task may well trip over the stand-in reply
        return record.levelno < logging.WARNING

    log.addFilter(quiet)
    try:
        return asyncio.run(rehearse())
    finally:
        log.removeFilter(quiet)
