"""Columns that were taken for part of a case, but that differ from run to run as outputs do."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from ..core.run import Run
from ..core.scale import is_known_label
from ..core.table import column_key
from ..store.columns import is_named_like_an_input

_NAMED_LIKE_A_MEASURE = re.compile(r"duration|latency|elapsed|time|took|seconds|tokens|cost|(?:created|updated)at|^ts$")
_MEASURE = re.compile(r"[$\d\s.,:/+TZe-]*(?:m?s|secs?)?")
_STAMP = re.compile(
    r".{0,20}\d:\d\d:\d\d.{0,20}|\d+[-/.]\d+[-/.]\d+[ T]\d+:\d\d.{0,10}"  # a time
    r"|1\d{9}(?:\d{3}|\.\d+)?"  # a Unix time
    r"|[\d.,]+ ?m?s"  # a duration
    r"|(?:\w+[-_])?(?=.*\d)[\da-f-]{12,}"  # a random id
)


def is_left_by_the_run(column: str, runs: Sequence[Run], keys: Sequence[Sequence[Hashable]]) -> bool:
    """Whether a column of files from elsewhere differs between them and plainly describes the run, not the case.

    That is a time, a duration, a random id, one value for each whole run, or a verdict that changes only with
    a score. `keys` has each run's cases, as told apart without this column.
    """
    if is_named_like_an_input(column) or any(run.record.eval or run.find("finish_reason") for run in runs):
        return False
    cells = [run.cases.get(column) for run in runs]
    distinct = {cell.strip() for own in cells for cell in own} - {""}
    if all(map(_STAMP.fullmatch, distinct)) or all(len(set(own)) == 1 < len(own) for own in cells):
        return bool(differing(keys, cells))
    if _NAMED_LIKE_A_MEASURE.search(column_key(column)) and all(map(_MEASURE.fullmatch, distinct)):
        return bool(differing(keys, cells))
    if all(cell in ("0", "1") or is_known_label(cell) for cell in distinct):
        scores = [list(zip(*map(run.texts, run.metrics), strict=True)) for run in runs]
        changed = differing(keys, cells)
        return bool(changed) and all(scores) and changed <= differing(keys, scores)
    return False


def differing(keys: Sequence[Sequence[Hashable]], cells: Sequence[Sequence[Hashable]]) -> set[Hashable]:
    """The cases for which some run has other cells than the first run has. Both arguments have an item a run."""
    base, *others = map(_by_case, keys, cells)
    return {key for other in others for key, own in other.items() if base.get(key, own) != own}


def _by_case(keys: Sequence[Hashable], cells: Sequence[Hashable]) -> dict[Hashable, set[Hashable]]:
    grouped = defaultdict(set)
    for key, cell in zip(keys, cells, strict=True):
        grouped[key].add(cell)
    return grouped
