"""What to call a case that has no id."""

import re
from collections.abc import Hashable, Sequence

from ..core.run import Run
from ..core.table import column_key
from .groups import group_column
from .pairing import PairedRun, case_columns

_QUESTION_COLUMNS = ("question", "userinput", "query", "input", "prompt", "instruction", "text", "message")
_NOT_ASKED = re.compile(
    r"^(?:expected|reference|gold|groundtruth|target|ideal|label|answer|solution|keyword|rubric|system)"
    r"|context|passage|document|attendu"
)


def questions_of(runs: Sequence[PairedRun]) -> dict[Hashable, str]:
    """The question of each case that is paired by content. Empty where the cases have ids."""
    questions: dict[Hashable, str] = {}
    for each in reversed(runs):
        if each.keys and isinstance(each.keys[0], tuple) and (column := question_column(each.run)):
            questions.update(zip(each.keys, each.run.cases.get(column), strict=True))
    return questions


def question_column(run: Run) -> str | None:
    """One with a usual name, or else the input that best tells the cases apart, with words before figures."""
    columns = {column_key(name): name for name in case_columns(run)}
    if usual := next((key for key in _QUESTION_COLUMNS if key in columns), None):
        return columns[usual]
    asked = [name for key, name in columns.items() if not _NOT_ASKED.search(key) and name != group_column(run)]

    def merit(name: str) -> tuple[int, bool]:
        cells = set(run.cases.get(name))
        return len(cells), any(" " in cell for cell in cells)

    return max(asked or columns.values(), key=merit, default=None)
