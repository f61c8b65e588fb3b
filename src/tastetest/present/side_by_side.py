"""Several runs as one table: a row for each case and repeat, and each run's own columns."""

from collections.abc import Sequence

from ..analysis.compare import Analysis
from ..analysis.pairing import Slot, case_columns, setting_columns
from ..core.run import Role, Run
from ..core.table import Table
from ..store.cells import column_cells
from ..store.columns import AFTER_SCORES, FIRST_TOKEN, UNPRICED
from ..store.labels import LABEL, NOTE

_OPTIONAL_USAGE = (FIRST_TOKEN, "other_model", "other_cost_usd", UNPRICED)


def side_by_side(analysis: Analysis) -> Table:
    """The columns of the cases once, and then those of each run as `RUN:column`."""
    rows_of = {each: each.slots() for each in analysis.runs}
    lines = list(dict.fromkeys(slot for rows in rows_of.values() for slot in rows))
    base = analysis.runs[0].run

    columns: dict[str, Sequence[str]] = {}
    for name in filter(base.find, ["id", *case_columns(base, analysis.score_columns)]):
        versions = [_cells(each.run, name, rows, lines) for each, rows in rows_of.items()]
        columns[name] = [next(filter(None, cells), "") for cells in zip(*versions, strict=True)]
    columns["repeat"] = [str(repeat) for _, repeat in lines]
    for each, rows in rows_of.items():
        for name in _own_columns(each.run, analysis.score_columns):
            columns[f"{each.run.name}:{name}"] = _cells(each.run, name, rows, lines)
    return Table("side by side", columns, range(len(lines)))


def _own_columns(run: Run, metrics: Sequence[str]) -> list[str]:
    scores = [name for metric in metrics for name in (metric, f"{metric}_reason")]
    others = [name for name in _OPTIONAL_USAGE if name in run.columns_of(Role.USAGE)]
    predicted = [name for name in run.columns_of(Role.EXTRA) if name == "predicted"]
    answers = [*run.columns_of(Role.ANSWER), *predicted]
    return list(
        filter(
            run.find, ["model", "prompt", *setting_columns(run), *answers, *scores, *AFTER_SCORES, *others, LABEL, NOTE]
        )
    )


def _cells(run: Run, name: str, rows: dict[Slot, int], lines: Sequence[Slot]) -> list[str]:
    """A column of `run` in the order of `lines`, blank where the run lacks the line or the column."""
    column = run.find(name)
    if column is None:
        return [""] * len(lines)
    cells = column_cells(run, column)
    return [cells[rows[line]] if line in rows else "" for line in lines]
