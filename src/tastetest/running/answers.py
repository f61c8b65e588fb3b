"""The answers of a task with no visible call. Nothing shows that they still hold, so reuse has to be asked for."""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.errors import log
from ..core.hashing import digest
from ..core.trial import Output
from ..store.journal import Journal
from .plan import Plan
from .source import source_hash


class Answers:
    def __init__(self, journal: Journal | None, plan: Plan) -> None:
        self._journal, self._plan = journal, plan
        self._started_at, self._told = time.time(), False

    @cached_property
    def _source(self) -> str | None:
        plan = self._plan
        return source_hash(plan.task.function, plan.project, plan.folder, self._started_at) if plan.task else None

    def recall(self, trial: str, arguments: Mapping[str, Any], format_1_key: str) -> tuple[Output, float | None] | None:
        """An earlier output and its latency: under `--resume`, or under `--cache` while the source is unchanged."""
        journal, options = self._journal, self._plan.options
        if not journal or not (options.resume or options.cache):
            return None
        key = _key(trial, arguments)
        if options.resume and (found := journal.unfinished_answer(key) or journal.unfinished_answer(format_1_key)):
            return found
        return journal.cached_answer(key, self._source) if options.cache and self._source else None

    def remember(self, trial: str, arguments: Mapping[str, Any], output: Output, latency_s: float | None) -> None:
        if not self._journal:
            return
        self._journal.remember_answer(_key(trial, arguments), output, latency_s, self._source)
        if self._plan.options.cache and not self._source and not self._told:
            self._told = True
            log.info(
                "--cache cannot reuse this task's answers: it makes no visible model call, and the project's files "
                "cannot show that it is unchanged. It must be a plain function in a file, and no source file may "
                "change while the program runs."
            )


def _key(trial: str, arguments: Mapping[str, Any]) -> str:
    values = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    changed_at = [path.stat().st_mtime_ns for path in values if isinstance(path, Path) and path.is_file()]
    return f"{trial}-answer-{digest(arguments, *changed_at)}"
