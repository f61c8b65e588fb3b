"""Finding what earlier releases left in a journal, under the keys that they used.

Format 1 keyed a trial by a hash of the task's source and of the whole row, so its keys fit only while neither has
changed. Format 2 has today's trial keys, and differs only in which headers are part of a call's key.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from ..core.hashing import digest, fingerprint
from ..core.run import Variant
from ..core.table import Table
from ..gateway.scope import Scope

_ROWS_PER_HASH = 1000


class LegacyKeys:
    """Translates today's trials into the keys of older journals. Where there are none, every key is empty."""

    def __init__(self, formats: Collection[int] = ()) -> None:
        """`formats` are the format versions of the entries that were read."""
        self.has_old_trial_keys = 1 in formats
        self.has_old_call_keys = 2 in formats
        self._task_hash = ""
        self._case_keys: list[str] = []

    def index(self, task: Callable[..., Any] | None, cases: Table) -> None:
        """Work out the old key of each case. Call it before the task runs, which may change its fingerprint."""
        if not self.has_old_trial_keys:
            return
        if task:
            self._task_hash = fingerprint(task)
        header = digest(list(cases.columns))
        seen: Counter[str] = Counter()
        for row in zip(*cases.columns.values(), strict=True):
            key = digest(header, row)
            seen[key] += 1
            self._case_keys.append(key if seen[key] == 1 else f"{key}{seen[key]}")

    def trial_key(self, case: int, variant: Variant, repeat: int) -> str:
        """The old key of a trial, under which its answer was stored."""
        if not self._case_keys:
            return ""
        variant_key = digest(self._task_hash, variant.model, variant.name, variant.argument("prompt"))
        return f"{variant_key}{self._case_keys[case]}-{repeat - 1}"

    def csv_key(self, variant: Variant) -> str:
        """The old key under which the name of the variant's CSV was stored."""
        if not self._case_keys:
            return ""
        starts = range(0, len(self._case_keys), _ROWS_PER_HASH)
        parts = [digest(self._case_keys[start : start + _ROWS_PER_HASH]) for start in starts]
        return digest(variant.name, variant.argument("prompt"), self._task_hash, digest(*parts))

    def apply_to_trial(self, scope: Scope, case: int, variant: Variant, repeat: int) -> None:
        """Let the calls of a task or metric find their old replies."""
        if self._case_keys:
            scope.format_1_key = self.trial_key(case, variant, repeat) + (scope.metric or "")

    @staticmethod
    def apply_to_draft(scope: Scope, turn: int) -> None:
        """Let a call of `generate` find its old reply."""
        scope.format_1_key = f"generate-{turn}"
