"""The categories that results are broken down by."""

from collections import Counter
from collections.abc import Hashable, Sequence

from ..core.run import Run
from ..core.scale import label_key
from ..store.columns import GROUP_COLUMNS

BLANK = "(blank)"


def group_column(run: Run) -> str | None:
    """The column that the eval named, or else one with a usual name."""
    return run.find(run.record.by, *GROUP_COLUMNS) if run.record.by else run.find(*GROUP_COLUMNS)


def groups_of(run: Run, keys: Sequence[Hashable], by: str | None) -> dict[Hashable, str]:
    """Each case's category, given each trial's case. Empty if the run has no column `by`."""
    if by is None or not run.find(by):
        return {}
    cells = run.texts(by)
    spelling = _usual_spellings(cells)
    return {key: spelling[cell] for key, cell in zip(keys, cells, strict=True)}


def _usual_spellings(cells: Sequence[str]) -> dict[str, str]:
    """`Billing` and `billing.` are one category, under its commonest spelling."""
    usual: dict[str, str] = {}
    return {cell: usual.setdefault(label_key(cell), cell.strip() or BLANK) for cell, _ in Counter(cells).most_common()}
