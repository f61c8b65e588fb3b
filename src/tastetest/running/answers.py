"""The answers of a task with no visible call. Nothing shows that they still hold, so only `--resume` reuses them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.errors import log
from ..core.hashing import digest
from ..core.secrets import Masked, restore
from ..core.trial import Output
from ..gateway.call_store import CallStore
from ..gateway.scope import Scope
from ..store.journal import Journal
from .case_files import files_in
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
