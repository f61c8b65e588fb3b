"""Which earlier experiment a run can be compared with. Only records are read."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..core.run import Record, Run
from ..core.table import Table
from ..store.record import Saved, past_runs
from .graders import check_same_grader


def last_comparable(record: Record, earlier: Sequence[Saved]) -> Saved | None:
    """The last of `earlier` with the same eval, cases and grader, that neither failed nor was dropped from a race."""
    return next((each for each in reversed(earlier) if _is_comparable(each.record, record)), None)


def last_two(folder: Path) -> list[Path]:
    """The last two runs, the older first. If they are of different evals, the last and the last comparable one."""
    runs = past_runs(folder)
    if len(runs) < 2:
        raise UsageError(
            f"{folder} has {'only one run' if runs else 'no runs'}, and a comparison needs two. "
            "Run the eval again, or name the files to compare."
        )
    *earlier, last = runs
    base = earlier[-1] if earlier[-1].record.eval == last.record.eval else last_comparable(last.record, earlier)
    if base is None:
        raise UsageError(
            f"The last run, {last.path.stem}, has no earlier one with the same eval, cases and grader. "
            "Name the runs to compare; `tastetest list` shows them."
        )
    return [base.path, last.path]


def _is_comparable(old: Record, new: Record) -> bool:
    if not new.dataset_hash or (old.eval, old.dataset_hash) != (new.eval, new.dataset_hash):
        return False
    if old.was_dropped:
        return False
    if not old.finished and (_variant(old) == _variant(new) or _mostly_failed(old)):
        return False
    shared = [metric for metric in new.metrics if metric in old.metrics]
    runs = [Run("", Table("", {}, ()), [], record) for record in (old, new)]
    try:
        for metric in shared:
            check_same_grader(runs, metric)
    except UsageError:
        return False
    return bool(shared)


def _variant(record: Record) -> tuple[object, ...]:
    return record.model, record.prompt, record.prompt_text, record.variant


def _mostly_failed(record: Record) -> bool:
    return record.overview is not None and 2 * record.overview.errors >= record.overview.rows
