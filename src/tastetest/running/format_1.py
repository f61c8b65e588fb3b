"""The keys under which a journal of format 1 holds its entries. Its tests use files that the release wrote."""

from collections import Counter

from ..core.hashing import digest, fingerprint
from ..core.run import Variant
from .plan import Plan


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
