"""What a repeated command takes from its journal, besides replies: answers made with no call, and rows that hung."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.errors import log
from ..core.hashing import digest, fingerprint
from ..core.run import Variant
from ..core.secrets import Masked, restore
from ..core.trial import Output
from ..gateway.call_store import CallStore
from ..gateway.scope import Scope
from ..store.journal import Journal
from .dataset import files_in
from .plan import Plan
from .user_code import Result


class Answers:
    def __init__(self, journal: Journal | None, plan: Plan) -> None:
        self._journal, self._options = journal, plan.options
        self._told = False

    def recall(self, trial: str, arguments: Mapping[str, Any], format_1_key: str) -> tuple[Output, float | None] | None:
        """The output and latency from the run that `--resume` takes up."""
        journal = self._journal
        if not journal or not self._options.resume:
            return None
        found = journal.unfinished_answer(_key(trial, arguments)) or journal.unfinished_answer(format_1_key)
        with suppress(Masked):
            return found and (restore(found[0]), found[1])
        return None

    def remember(self, trial: str, arguments: Mapping[str, Any], output: Output, latency_s: float | None) -> None:
        if not self._journal:
            return
        self._journal.remember_answer(_key(trial, arguments), output, latency_s)
        if self._options.cache and not self._told:
            self._told = True
            log.info("--cache reuses the replies of models. This task makes no visible model call, so it runs again.")


def _key(trial: str, arguments: Mapping[str, Any]) -> str:
    changed_at = [path.stat().st_mtime_ns for path in files_in(arguments.values())]
    return f"{trial}-answer-{digest(arguments, *changed_at)}"


class Outcomes:
    """Notices a task that makes something else of its replies when they are replayed at once.

    It may read a clock, or take whichever reply comes first, so it has to get them again at their original pace.
    """

    def __init__(self, store: CallStore) -> None:
        self._store = store

    def has_changed(self, trial: str, result: Result, scope: Scope) -> bool:
        return scope.was_hurried and self._store.outcome(trial) not in ("", _outcome(result))

    def remember(self, trial: str, result: Result, scope: Scope) -> None:
        """Most tasks just return their one reply, which is not worth a line in the journal."""
        replies = [call.reply for call in scope.calls if call.reply]
        if scope.aborted or not replies or len(replies) < len(scope.calls):
            return
        earlier = self._store.outcome(trial)
        is_the_reply = len(replies) == 1 and not result.error and result.value.text == replies[0].text
        if (earlier or not is_the_reply) and (outcome := _outcome(result)) != earlier:
            self._store.remember_outcome(trial, outcome)


def _outcome(result: Result) -> str:
    return digest(type(result.error).__name__ if result.error else result.value.text)[:8]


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


class Format1Keys:
    """They hold a hash of the task's source and of the whole row, so they fit only while neither has changed."""

    def __init__(self, plan: Plan) -> None:
        self._task = fingerprint(plan.task.function) if plan.task else ""
        names, seen = digest(list(plan.cases.columns)), Counter[str]()
        self._cases = []
        for row in zip(*plan.cases.columns.values(), strict=True):
            key = digest(names, row)
            seen[key] += 1
            self._cases.append(key if seen[key] == 1 else f"{key}{seen[key]}")

    def trial(self, case: int, variant: Variant, repeat: int) -> str:
        """The key of a task's answer, and the start of its calls' keys. A metric's name follows it."""
        own = digest(self._task, variant.model, variant.name, variant.argument("prompt"))
        return f"{own}{self._cases[case]}-{repeat - 1}"

    def csv_name(self, variant: Variant) -> str:
        dataset = digest(*(digest(self._cases[start : start + 1000]) for start in range(0, len(self._cases), 1000)))
        return digest(variant.name, variant.argument("prompt"), self._task, dataset)
