"""The tasks and metrics that ended a run by never giving its thread back, so that a repeat can go on past them."""

from collections.abc import Mapping
from typing import Any

from ..core.hashing import digest, fingerprint
from ..store.journal import Journal
from .plan import Plan


class Hangs:
    def __init__(self, journal: Journal, plan: Plan) -> None:
        self._journal, self._plan = journal, plan
        # Now, because a fingerprint made in mid-run would take in the state of the app's objects. A sync task has a
        # thread of its own, and cannot keep the run's.
        self._task_hash = fingerprint(plan.task.function) if plan.task and plan.task.is_async else ""

    def remember(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> None:
        """Note that this metric, or with None the task, hung in this trial."""
        self._journal.remember_failure(f"{trial}-hung")
        self._journal.remember_failure(self._key(trial, metric, arguments))

    def is_known(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> bool:
        """Whether the same code hung on the same arguments and timeout, in the run that is being resumed."""
        # The first key spares every other trial the hashing.
        return self._journal.has_own(f"{trial}-hung") and self._journal.has_own(self._key(trial, metric, arguments))

    def _key(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> str:
        metric_hashes = {bound.metric.name: bound.metric.hash for bound in self._plan.metrics}
        code = metric_hashes[metric] if metric else self._task_hash
        return f"{trial}-hung-{digest(metric, code, fingerprint(arguments), self._plan.options.limits.timeout)}"
