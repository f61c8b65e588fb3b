"""The answers of a task with no visible call. Nothing shows that they still hold, so only `--resume` reuses them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.errors import log
from ..core.hashing import digest
from ..core.secrets import Masked, restore
from ..core.trial import Output
from ..store.journal import Journal
from .case_files import files_in
from .plan import Plan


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
