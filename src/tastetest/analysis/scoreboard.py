"""One metric across experiments: its meaning, and each case's score."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ..core.errors import UsageError
from ..core.scale import Scale, label_key, read_scores
from ..stats.intervals import Interval, mean_interval, wilson
from .experiment import Experiment

Rows = Sequence[float | None]


@dataclass
class Mean:
    value: float
    interval: Interval
    cases: int


class Measure:
    def __init__(
        self, name: str, experiments: Sequence[Experiment], passing: Sequence[str] = (), better: str | None = None
    ) -> None:
        self.name = name
        recorded = next(filter(None, (each.scale(name) for each in reversed(experiments))), Scale())
        scale = recorded.told(None, better)
        fix = "Name the column of scores with --metric COLUMN."
        columns = [each.table.require(name, fix) for each in experiments]
        seen = {
            cell.strip().casefold()
            for each, column in zip(experiments, columns, strict=True)
            for cell in set(each.table.columns[column])
        }
        # --pass applies to the metrics that have that label.
        own = [label for label in passing if label.casefold() in seen or label in scale.labels]
        self.scale = scale.told(own or None, None)
        read = [read_scores(each.table, column, self.scale) for each, column in zip(experiments, columns, strict=True)]
        self.rows: list[Rows] = [values for values, _ in read]
        self.labelled = any(labelled for _, labelled in read)

        values = {value for rows in self.rows for value in set(rows) if value is not None}
        declared = (self.scale.low, self.scale.high)
        self.pass_fail = self.labelled or (values <= {0, 1} and declared in ((None, None), (0, 1)))
        if self.labelled and not values <= {0, 1}:
            raise UsageError(f"'{name}' holds labels in one file and numbers in another. Grade both the same way.")
        self.bounds: tuple[float | None, float | None] = (0.0, 1.0) if self.pass_fail else declared
        self.low = min(values, default=0.0) if self.bounds[0] is None else self.bounds[0]
        self.high = max(values, default=1.0) if self.bounds[1] is None else self.bounds[1]
        spread = max(values, default=0.0) - min(values, default=0.0)
        # A change that one case could plausibly show, whether or not any has.
        self.reach = 1.0 if self.pass_fail else spread / 2 or (self.high - self.low) / 2 or 1.0

    @cached_property
    def direction(self) -> int:
        return 1 if self.labelled else self.scale.direction(self.name)

    @property
    def worst(self) -> float:
        return self.low if self.direction > 0 else self.high

    def mean(self, scores: Sequence[float]) -> Mean | None:
        """Of one score per case."""
        if not scores:
            return None
        value = fmean(scores)
        return Mean(
            value, wilson(value, len(scores)) if self.pass_fail else mean_interval(scores, *self.bounds), len(scores)
        )

    def show(self, value: float | None) -> str:
        if value is None:
            return "-"
        return f"{value:.1%}" if self.pass_fail else f"{value:.{self._places}f}"

    def show_change(self, change: float | None, sign: str = "+", unit: bool = True) -> str:
        if change is None:
            return "-"
        if self.pass_fail:
            return f"{change * 100 + 0.0:{sign}.1f}" + (" points" if unit else "")
        return f"{change + 0.0:{sign}.{self._places}f}"

    @cached_property
    def _places(self) -> int:
        size = max(abs(self.low), abs(self.high))
        return 2 if size > 1 else 3 if size > 0.05 else 6


def by_case(keys: Sequence[Hashable], rows: Rows, unscored: float | None = None) -> dict[Hashable, float]:
    """Each case's mean over its repeats. An unscored row counts as `unscored`, or else is left out."""
    if unscored is not None:
        rows = [unscored if value is None else value for value in rows]
    scored = {key: value for key, value in zip(keys, rows, strict=True) if value is not None}
    if len(scored) == len(rows) - rows.count(None):
        return scored
    return {key: sum(values) / len(values) for key, values in _repeats(keys, rows).items()}


def _repeats(keys: Sequence[Hashable], rows: Rows) -> dict[Hashable, list[float]]:
    repeats = defaultdict(list)
    for key, value in zip(keys, rows, strict=True):
        if value is not None:
            repeats[key].append(value)
    return repeats


def like_for_like(keys: Sequence[Sequence[Hashable]], rows: Sequence[Rows]) -> dict[Hashable, float]:
    """For the cases that two runs scored unequally often: the change over as many repeats of each."""
    if all(len(set(own)) == len(own) for own in keys):
        return {}
    base, candidate = map(_repeats, keys, rows)
    return {
        key: fmean(new - old for old, new in zip(before, after, strict=False))
        for key, before in base.items()
        if (after := candidate.get(key)) and len(after) != len(before)
    }


def groups_of(experiment: Experiment, keys: Sequence[Hashable], by: str | None) -> dict[Hashable, str]:
    if by is None or not experiment.table.find(by):
        return {}
    cells = experiment.table.get(by)
    return dict(zip(keys, map(_usual_spellings(cells).__getitem__, cells), strict=True))


def _usual_spellings(cells: Sequence[str]) -> dict[str, str]:
    """`Billing` and `billing.` are one category, under its commonest spelling."""
    usual: dict[str, str] = {}
    return {
        cell: usual.setdefault(label_key(cell), cell.strip() or "(blank)") for cell, _ in Counter(cells).most_common()
    }


def repeat_means(experiment: Experiment, rows: Rows) -> list[float]:
    """The mean of each repeat on its own; empty without repeats."""
    repeats = experiment.table.get("repeat")
    return list(by_case(repeats, rows).values()) if len(set(repeats)) > 1 else []
