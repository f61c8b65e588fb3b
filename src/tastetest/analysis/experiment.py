"""An experiment as it is read back: ours, the ragas template's, or a sheet graded by hand."""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.errors import UsageError, listed, unknown
from ..core.scale import Scale
from ..store.record import CALL_COLUMNS, DRAW, GROUP_COLUMNS, JUDGE_MODEL, Record, read_record
from ..tables import Table, read_table

_USUAL_METRICS = ("score", "grade", "accuracy", "correct", "quality", "rating")


@dataclass
class Experiment:
    name: str
    table: Table
    record: Record

    @cached_property
    def metrics(self) -> list[str]:
        """The columns that hold scores, as far as the file shows."""
        table = self.table
        recorded = [name for name in self.record.metrics if table.find(name)]
        explained = [name for name in table.columns if name != "finish" and table.find(f"{name}_reason")]
        return recorded or explained or [name for name in _USUAL_METRICS if table.find(name)]

    @cached_property
    def by(self) -> str | None:
        return self.table.find(*filter(None, [self.record.by]), *GROUP_COLUMNS)

    @property
    def could_stop_early(self) -> bool:
        return self.table.find(DRAW) is not None

    def scale(self, metric: str) -> Scale | None:
        recorded = self.record.metrics.get(metric)
        return recorded.scale if recorded else None

    def judge(self, metric: str) -> str | None:
        if recorded := self.record.metrics.get(metric):
            return recorded.judge_model
        judged = self.table.find(f"{metric}_reason")
        return ", ".join(sorted(set(self.table.get(JUDGE_MODEL)) - {""})) or None if judged else None

    def figures(self, column: str) -> list[float]:
        """The known values of a column of times, tokens or costs."""
        found = self.table.find(column)
        numbers = self.table.numbers(found, blank=["N/A", "NA", "None", "nan"], measured=True) if found else []
        return [number for number in numbers if number is not None]

    @cached_property
    def cost_per_row(self) -> float | None:
        costs = self.figures("cost_usd")
        return sum(costs) / len(costs) if costs else None

    @cached_property
    def latencies(self) -> tuple[float, float] | None:
        """The median and the 95th percentile."""
        times = sorted(self.figures("latency_s"))
        return (_quantile(times, 0.5), _quantile(times, 0.95)) if times else None


def _quantile(ordered: Sequence[float], share: float) -> float:
    below, part = divmod(share * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - part) + ordered[min(int(below) + 1, len(ordered) - 1)] * part


def locate(given: str | Path, folder: Path) -> Path:
    """A path, the name of an experiment in `folder`, or a part of one that fits no other."""
    for path in (Path(given), Path(f"{given}.csv"), folder / given, folder / f"{given}.csv"):
        if path.is_file():
            return path
    if Path(given).name != str(given) or not folder.is_dir():
        return Path(given)  # the reader says that it is missing
    fits = sorted(folder.glob(f"*{glob.escape(str(given))}*.csv"))
    if len(fits) > 1:
        raise UsageError(f"'{given}' fits several experiments: {listed(path.stem for path in fits)}. Name one.")
    if not fits:
        raise unknown(f"file, or experiment in {folder},", str(given), (path.stem for path in folder.glob("*.csv")))
    return fits[0]


def load(path: Path, expected: Iterable[str] = (), encoding: str | None = None) -> Experiment:
    names = (*expected, *_USUAL_METRICS, *GROUP_COLUMNS, *CALL_COLUMNS, "question", "response")
    return Experiment(path.stem, read_table(path, names, encoding), read_record(path) or Record())


def load_all(
    given: Iterable[str | Path], folder: Path, expected: Sequence[str] = (), encoding: str | None = None
) -> list[Experiment]:
    paths = [locate(item, folder) for item in given]
    experiments = [load(path, expected, encoding) for path in paths]
    stems = [path.stem for path in paths]
    for place, (experiment, path) in enumerate(zip(experiments, paths, strict=True), 1):
        if stems.count(path.stem) > 1:
            experiment.name = str(path) if paths.count(path) == 1 else f"{path.stem} ({place})"
    return experiments
