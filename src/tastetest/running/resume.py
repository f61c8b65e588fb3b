"""What a repeated command learns from its journal, besides the replies: how each trial ended last time."""

from collections.abc import Mapping
from typing import Any

from ..core.errors import log
from ..core.hashing import digest, fingerprint
from ..core.secrets import Masked, restore
from ..core.trial import Output
from ..gateway.call_store import CallStore
from ..gateway.scope import Scope
from ..store.journal import Journal
from .dataset import files_in
from .plan import Plan
from .user_code import Result


class Answers:
    """Keeps the answers of a task that makes no visible call, since it has no replies to replay."""

    def __init__(self, journal: Journal | None, plan: Plan) -> None:
        self._journal, self._options = journal, plan.options
        self._has_warned = False

    def recall(self, trial: str, arguments: Mapping[str, Any], legacy_key: str) -> tuple[Output, float | None] | None:
        """The output and latency from the run that `--resume` takes up, unless it holds a secret we now lack."""
        journal = self._journal
        if not journal or not self._options.resume:
            return None
        found = journal.unfinished_answer(_answer_key(trial, arguments)) or journal.unfinished_answer(legacy_key)
        if found is None:
            return None
        output, latency_s = found
        try:
            return restore(output), latency_s
        except Masked:
            return None

    def remember(self, trial: str, arguments: Mapping[str, Any], output: Output, latency_s: float | None) -> None:
        """Write the answer to the journal."""
        if not self._journal:
            return
        self._journal.remember_answer(_answer_key(trial, arguments), output, latency_s)
        if self._options.cache and not self._has_warned:
            self._has_warned = True
            log.info("--cache reuses the replies of models. This task makes no visible model call, so it runs again.")


class Outcomes:
    """Notices a task that makes something else of its replies when they are replayed at once.

    It may read a clock, or take whichever reply comes first, so it has to get them again at their original pace.
    """

    def __init__(self, store: CallStore) -> None:
        self._store = store

    def has_changed(self, trial: str, result: Result, scope: Scope) -> bool:
        """Whether the task was given its replies at once, and ended otherwise than in the earlier run."""
        return scope.was_hurried and self._store.outcome(trial) not in ("", _outcome(result))

    def remember(self, trial: str, result: Result, scope: Scope) -> None:
        """Journal a hash of the task's result, unless that is just its one reply, as it is for most tasks."""
        replies = [call.reply for call in scope.calls if call.reply]
        if scope.aborted or not replies or len(replies) < len(scope.calls):
            return
        earlier = self._store.outcome(trial)
        is_the_reply = len(replies) == 1 and not result.error and result.value.text == replies[0].text
        if is_the_reply and not earlier:
            return
        outcome = _outcome(result)
        if outcome != earlier:
            self._store.remember_outcome(trial, outcome)


class Hangs:
    """Remembers the code that hung and could not be stopped, so that the same command skips those rows."""

    def __init__(self, journal: Journal, plan: Plan) -> None:
        self._journal, self._plan = journal, plan
        # Now, because a fingerprint made in mid-run would take in the state of the app's objects. A sync task has a
        # thread of its own, and cannot keep the run's.
        self._task_hash = fingerprint(plan.task.function) if plan.task and plan.task.is_async else ""

    def remember(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> None:
        """Note that this metric, or with None the task, hung in this trial."""
        self._journal.set_flag(f"{trial}-hung")
        self._journal.set_flag(self._key(trial, metric, arguments))

    def is_known(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> bool:
        """Whether the same code hung on the same arguments and timeout, in the run that is being resumed."""
        # The first key spares every other trial the hashing.
        return self._journal.has_own(f"{trial}-hung") and self._journal.has_own(self._key(trial, metric, arguments))

    def _key(self, trial: str, metric: str | None, arguments: Mapping[str, Any]) -> str:
        metric_hashes = {bound.metric.name: bound.metric.hash for bound in self._plan.metrics}
        code = metric_hashes[metric] if metric else self._task_hash
        return f"{trial}-hung-{digest(metric, code, fingerprint(arguments), self._plan.options.limits.timeout)}"


def _answer_key(trial: str, arguments: Mapping[str, Any]) -> str:
    """The journal's key for an answer. It changes with the arguments, and when a file among them is edited."""
    changed_at = [path.stat().st_mtime_ns for path in files_in(arguments.values())]
    return f"{trial}-answer-{digest(arguments, *changed_at)}"


def _outcome(result: Result) -> str:
    return digest(type(result.error).__name__ if result.error else result.value.text)[:8]
