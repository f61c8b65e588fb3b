"""`--until-decided`: stop once every later variant is shown better or worse than the first, on the first metric."""

from collections.abc import Collection
from statistics import fmean

from ..core.errors import UsageError
from ..stats.intervals import ALPHA
from ..stats.sequential import Evidence
from .plan import Plan
from .stopping import CaseScores, StoppingRule, check_range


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
