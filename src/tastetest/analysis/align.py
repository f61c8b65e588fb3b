"""Checking a judge against a person's labels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.errors import UsageError, listed, shorten, unknown
from ..core.scale import Scale, label_key
from ..present.blocks import Block, Grid, Heading, plural
from ..stats.agreement import corrected_pass_rate, kappa
from ..stats.intervals import Interval, wilson
from ..tables import Table
from .experiment import Experiment

Label = str | float
_NUMERIC = re.compile(r"\W*\d[\d\W]*")
_MOST_LABELS, _DISAGREEMENTS_SHOWN = 1000, 10


@dataclass
class Rate:
    value: float
    interval: Interval
    n: int

    @classmethod
    def of(cls, hits: int, n: int) -> "Rate | None":
        return cls(hits / n, wilson(hits / n, n), n) if n else None

    def __str__(self) -> str:
        return (
            f"{self.value:.1%} (95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%}; {plural(self.n, 'row')})"
        )


@dataclass
class Alignment:
    n: int
    agreement: float
    agreement_interval: Interval
    kappa: float | None
    weighted: bool
    labels: list[Label]
    confusion: list[list[int]]  # a row for each true label, a column for each of the judge's
    unlabelled: int
    unjudged: int
    disagreements: list[dict[str, str]]
    passing: list[Label] = field(default_factory=list)
    true_positive_rate: Rate | None = None
    true_negative_rate: Rate | None = None
    judge_pass_rate: float | None = None
    corrected_pass_rate: Rate | None = None


def align(experiment: Experiment, judge: str, truth: str, passing: Sequence[str] = ()) -> Alignment:
    table, scale = experiment.table, experiment.scale(judge) or Scale()
    columns = table.require(judge, "Check --judge."), table.require(truth, "Check --truth.")
    verdicts, truths = _read(table, columns, scale)
    rows = [row for row in range(len(table)) if verdicts[row] is not None and truths[row] is not None]
    if not rows:
        raise UsageError(f"{table.source}: no row has both '{judge}' and '{truth}'. Fill in '{truth}' for some rows.")
    labels: list[Label] = sorted({*verdicts, *truths} - {None})  # type: ignore[arg-type]
    if len(labels) > _MOST_LABELS:
        raise UsageError(f"These columns hold over {_MOST_LABELS:,} different grades. Round them, or check the names.")
    counts = Counter((truths[row], verdicts[row]) for row in rows)
    confusion = [[counts[true, given] for given in labels] for true in labels]
    positions = [label for label in labels if isinstance(label, float)] if len(labels) > 2 else []
    agreement = sum(counts[label, label] for label in labels) / len(rows)

    apart = [row for row in rows if verdicts[row] != truths[row]]
    if positions:
        apart.sort(key=lambda row: -abs(float(verdicts[row] or 0) - float(truths[row] or 0)))
    shown = {"id": "id", "judge": columns[0], "truth": columns[1], "response": "response", "reason": f"{judge}_reason"}
    cells = {key: table.get(name) for key, name in shown.items()}
    result = Alignment(
        n=len(rows),
        agreement=agreement,
        agreement_interval=wilson(agreement, len(rows)),
        kappa=kappa(confusion, positions),
        weighted=bool(positions),
        labels=labels,
        confusion=confusion,
        unlabelled=truths.count(None),
        unjudged=verdicts.count(None),
        disagreements=[{"row": str(table.row_numbers[row])} | {key: cells[key][row] for key in cells} for row in apart],
        passing=_passing(labels, passing or scale.passing, scale),
    )
    if result.passing:
        _add_rates(result, verdicts, truths)
    return result


def _read(table: Table, columns: Sequence[str], scale: Scale) -> list[list[Label | None]]:
    """Both columns in the same terms: numbers, or labels, where `yes`, `1` and `pass` are all one."""
    graded = {name: set(filter(scale.is_score, set(table.columns[name]))) for name in columns}
    if all(any(_NUMERIC.fullmatch(cell) for cell in own) for own in graded.values()):
        return [list(table.numbers(name, blank=set(table.columns[name]) - graded[name])) for name in columns]
    judges, yours = (set(map(label_key, graded[name])) for name in columns)
    spelling = {label: label for label in judges | yours}
    if not (yours <= judges or judges <= yours):
        try:
            passes = Scale().label_values("", spelling.keys() - {"0", "1"}) | {"0": 0.0, "1": 1.0}
            spelling = {label: "pass" if value else "fail" for label, value in passes.items()}
        except UsageError:
            if judges.isdisjoint(yours):
                raise UsageError(
                    f"{table.source}: '{columns[0]}' holds {listed(sorted(judges))}, but '{columns[1]}' holds "
                    f"{listed(sorted(yours))}. Use the judge's labels in both."
                ) from None
    meaning = {cell: spelling[label_key(cell)] for own in graded.values() for cell in own}
    return [list(map(meaning.get, table.columns[name])) for name in columns]


def _passing(labels: Sequence[Label], given: Sequence[str], scale: Scale) -> list[Label]:
    """The labels that pass; empty where nothing says which."""
    numbers = [label for label in labels if isinstance(label, float)]
    if numbers:
        try:
            mark = float(given[0]) if given else scale.pass_at
        except ValueError:
            raise UsageError(f"These grades are numbers, so --pass takes the pass mark, not '{given[0]}'.") from None
        if mark is None:
            return [1.0] if set(numbers) <= {0, 1} else [numbers[1]] if len(numbers) == 2 else []
        return [number for number in numbers if (number <= mark if scale.lower_is_better else number >= mark)]
    names = list(map(str, labels))
    if chosen := [name for name in names if name in map(label_key, given)]:
        return list(chosen)
    try:
        return [name for name, value in Scale().label_values("", names).items() if value]
    except UsageError:
        if given:
            raise unknown("label", given[0], names) from None
        return []


def _add_rates(result: Alignment, verdicts: Sequence[Label | None], truths: Sequence[Label | None]) -> None:
    passes = {label: label in result.passing for label in result.labels} | {None: None}
    counts = Counter((passes[verdict], passes[truth]) for verdict, truth in zip(verdicts, truths, strict=True))
    result.true_positive_rate = Rate.of(counts[True, True], counts[True, True] + counts[False, True])
    result.true_negative_rate = Rate.of(counts[False, False], counts[False, False] + counts[True, False])
    rows = {verdict: sum(counts[verdict, truth] for truth in (True, False, None)) for verdict in (True, False, None)}
    result.judge_pass_rate = rows[True] / (rows[True] + rows[False])
    if result.unlabelled:
        strata = [(size, size - counts[verdict, None], counts[verdict, True]) for verdict, size in rows.items() if size]
        result.corrected_pass_rate = Rate(*corrected_pass_rate(strata), len(truths))


def describe(result: Alignment) -> Iterator[Block]:
    names = [f"{label:g}" if isinstance(label, float) else label for label in result.labels]
    strength = "undefined, as only one label was used" if result.kappa is None else f"{result.kappa:.4f}"
    yield Heading(
        f"The judge agrees with the labels on {Rate(result.agreement, result.agreement_interval, result.n)}. "
        f"Cohen's kappa{' (quadratic weights)' * result.weighted} is {strength}."
    )
    if result.unlabelled or result.unjudged:
        yield f"Left out: {plural(result.unlabelled, 'row')} not labelled, {result.unjudged:,} with no verdict."
    if len(names) <= 21:
        rows = [[name, *map(str, row)] for name, row in zip(names, result.confusion, strict=True)]
        yield Grid(["label \\ judge", *names], rows)
    if not result.passing:
        yield "For the true-positive and true-negative rates, say what passes: --pass LABEL, or --pass MARK."
    else:
        yield f"Passing: {listed(n for n, label in zip(names, result.labels, strict=True) if label in result.passing)}"
        yield f"True-positive rate: {result.true_positive_rate or 'no row is labelled as passing'}"
        yield f"True-negative rate: {result.true_negative_rate or 'no row is labelled as failing'}"
    if result.corrected_pass_rate:
        yield f"The judge passes {result.judge_pass_rate:.1%} of the rows."
        yield f"Corrected for its errors, the pass rate is {result.corrected_pass_rate}."
    if result.disagreements:
        yield Heading(f"{plural(len(result.disagreements), 'disagreement')} to read")
        shown = result.disagreements[:_DISAGREEMENTS_SHOWN]
        keys = [key for key in shown[0] if any(row[key] for row in shown)]
        yield Grid(keys, [[shorten(row[key], 45) for key in keys] for row in shown])
        if len(shown) < len(result.disagreements):
            yield "--json has them all."
