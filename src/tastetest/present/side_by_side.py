"""Several runs as one table: a row for each case and repeat, and each run's own columns."""

from collections import Counter
from collections.abc import Hashable, Sequence

from ..analysis.compare import Analysis
from ..analysis.experiment import Experiment
from ..analysis.pairing import case_columns
from ..store.record import ANSWER_COLUMNS, CALL_COLUMNS
from ..tables import Table


def answer_column(run: Experiment) -> str:
    return run.table.find(*ANSWER_COLUMNS) or "response"


def slots(keys: Sequence[Hashable]) -> dict[tuple[Hashable, int], int]:
    """The row of each (case, repeat)."""
    seen: Counter[Hashable] = Counter()
    rows = {}
    for row, key in enumerate(keys):
        seen[key] += 1
        rows[key, seen[key]] = row
    return rows


def side_by_side(analysis: Analysis) -> Table:
    runs, metrics = analysis.experiments, [measure.name for measure in analysis.measures]
    rows_of = [slots(keys) for keys in analysis.keys]
    lines = list(dict.fromkeys(slot for own in rows_of for slot in own))

    def cells(place: int, name: str) -> list[str]:
        column, rows = runs[place].table.get(name), rows_of[place]
        return [column[rows[line]] if line in rows else "" for line in lines]

    columns: dict[str, Sequence[str]] = {}
    for name in filter(runs[0].table.find, ["id", *case_columns(runs[0], metrics)]):
        versions = zip(*(cells(place, name) for place in range(len(runs))), strict=True)
        columns[name] = [next(filter(None, version), "") for version in versions]
    columns["repeat"] = [str(repeat) for _, repeat in lines]
    for place, run in enumerate(runs):
        own = ["model", "prompt", answer_column(run), *(n for m in metrics for n in (m, f"{m}_reason")), *CALL_COLUMNS]
        columns |= {f"{run.name}:{name}": cells(place, name) for name in own if run.table.find(name)}
    return Table("side by side", columns, range(len(lines)))
