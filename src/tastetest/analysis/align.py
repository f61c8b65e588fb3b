"""Checking a judge against a person's labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.errors import UsageError, listed, unknown
from ..core.run import Run
from ..core.scale import Scale, is_known_label, label_key
from ..core.table import column_key
from ..stats.intervals import Interval, wilson
from ..stats.judges import corrected_pass_rate, kappa
from ..store.labels import LABEL
from .pairing import pair
from .queue import fair_rows
from .scoreboard import are_numbers, recorded_scale

LabelValue = str | float
_NUMERIC = re.compile(r"\W*\d[\d\W]*")
_MOST_LABELS = 1000
_LEAST_LABELLED = 5
"""How many rows of each verdict need a label before their pass rate stands for the rest."""


@dataclass
class Rate:
    """A share of `n` rows, with its 95% interval."""

    value: float
    interval: Interval
    n: int

    @classmethod
    def of(cls, hits: int, n: int) -> "Rate | None":
        """None where there are no rows."""
        return cls(hits / n, wilson(hits / n, n), n) if n else None


@dataclass
class ToLabel:
    """A verdict of the judge (`pass`, `fail` or `none`) that needs `more` of its `rows` labelled."""

    verdict: str
    rows: int
    labelled: int
    more: int


@dataclass
class Alignment:
    """How far a judge agrees with a person, on the `n` rows that both graded."""

    n: int
    agreement: float
    agreement_interval: Interval
    kappa: float | None
    weighted: bool
    labels: list[LabelValue]
    confusion: list[list[int]]  # a row for each true label, a column for each of the judge's
    unlabelled: int
    unjudged: int
    disagreements: list[dict[str, str]]
    passing: list[LabelValue] = field(default_factory=list)
    true_positive_rate: Rate | None = None
    true_negative_rate: Rate | None = None
    judge_pass_rate: float | None = None
    corrected_pass_rate: Rate | None = None
    to_label: list[ToLabel] = field(default_factory=list)
    """What stands in the way of a corrected pass rate."""
    hand_picked: int = 0
    """How many labels from `view` are no part of the blind queue's sample. They count only if there are no others."""
    is_a_sample: bool = True


def align(run: Run, judge: str, truth: str, passing: Sequence[str] = ()) -> Alignment:
    """Set the column `judge` against the column `truth`. `passing` is the labels that pass, or a pass mark."""
    scale = recorded_scale(judge, [run])
    judge_column, truth_column = run.require(judge, "Check --judge."), run.require(truth, "Check --truth.")
    if _has_numbers(run, judge_column) and (sides := _as_pass_or_fail(run, truth_column, scale)):
        verdicts, truths = _by_pass_mark(run, judge_column, passing, scale), sides
        passing, scale = ["pass"], Scale()
    else:
        (verdicts, truths), spelling = _read(run, judge_column, truth_column, scale)
        passing = [spelling.get(label_key(label), label) for label in passing or scale.passing]
    # No judge saw a crash. It says nothing of the judge, and is a sure failure in the pass rates.
    crashed = {row for row, trial in enumerate(run.trials) if trial.output.crashed}
    verdicts = [None if row in crashed else own for row, own in enumerate(verdicts)]
    truths = [None if row in crashed else own for row, own in enumerate(truths)]
    (fair,) = fair_rows(pair([run]), truth_column) if column_key(truth) == column_key(LABEL) else [None]
    hand_picked = 0 if fair is None else sum(own is not None and row not in fair for row, own in enumerate(truths))
    if fair:
        truths = [own if row in fair else None for row, own in enumerate(truths)]
    rows = [row for row in range(len(run.trials)) if verdicts[row] is not None and truths[row] is not None]
    if not rows:
        raise UsageError(
            f"{run.cases.source}: no row has both '{judge}' and '{truth}'. Fill in '{truth}' for some rows."
        )
    labels = sorted({label for label in (*verdicts, *truths) if label is not None})
    if len(labels) > _MOST_LABELS:
        raise UsageError(f"These columns hold over {_MOST_LABELS:,} different grades. Round them, or check the names.")
    counts = Counter((truths[row], verdicts[row]) for row in rows)
    confusion = [[counts[true, given] for given in labels] for true in labels]
    positions = [label for label in labels if isinstance(label, float)] if len(labels) > 2 else []
    agreement = sum(counts[label, label] for label in labels) / len(rows)

    apart = [row for row in rows if verdicts[row] != truths[row]]
    if positions:
        apart.sort(key=lambda row: -abs(float(verdicts[row] or 0) - float(truths[row] or 0)))
    shown = {
        "id": "id",
        "judge": judge_column,
        "truth": truth_column,
        "response": "response",
        "reason": f"{judge}_reason",
    }
    cells = {key: run.texts(name) for key, name in shown.items()}
    result = Alignment(
        n=len(rows),
        agreement=agreement,
        agreement_interval=wilson(agreement, len(rows)),
        kappa=kappa(confusion, positions),
        weighted=bool(positions),
        labels=labels,
        confusion=confusion,
        unlabelled=truths.count(None) - len(crashed),
        unjudged=verdicts.count(None) - len(crashed),
        disagreements=[
            {"row": str(run.cases.row_numbers[row])} | {key: cells[key][row] for key in cells} for row in apart
        ],
        passing=_passing(judge, labels, passing, scale),
        hand_picked=hand_picked,
        is_a_sample=fair is None or bool(fair),
    )
    if result.passing:
        _add_rates(result, verdicts, truths, len(crashed))
    return result


def _has_numbers(run: Run, column: str) -> bool:
    """Whether it holds grades, and not just 0 and 1."""
    return any(_NUMERIC.fullmatch(cell) for cell in set(run.texts(column)) - {"0", "1"})


def _as_pass_or_fail(run: Run, column: str, scale: Scale) -> Sequence[LabelValue | None]:
    """A column of words such as `yes` and `no`. Empty if it holds anything else."""
    cells = run.texts(column)
    given = set(filter(scale.is_score, set(cells)))
    if not given or not all(map(is_known_label, given)):
        return []
    passes = Scale().label_values(column, given)
    return [("pass" if passes[label_key(cell)] else "fail") if cell in given else None for cell in cells]


def _by_pass_mark(run: Run, column: str, given: Sequence[str], scale: Scale) -> Sequence[LabelValue | None]:
    grades = _numbers(run, column, blank={cell for cell in set(run.texts(column)) if not scale.is_score(cell)})
    if not given and scale.pass_at is None:
        raise UsageError(
            f"'{column}' holds grades, and the labels are pass or fail. Give its pass mark, as in --pass 7."
        )
    passing = _passing(column, sorted({grade for grade in grades if grade is not None}), given, scale)
    return [None if grade is None else "pass" if grade in passing else "fail" for grade in grades]


def _read(run: Run, judge: str, truth: str, scale: Scale) -> tuple[list[Sequence[LabelValue | None]], dict[str, str]]:
    """Both columns in the same terms, and what each label became: `yes`, `1` and `pass` are all one."""
    columns = (judge, truth)
    texts = {name: run.texts(name) for name in columns}
    graded = {name: set(filter(scale.is_score, set(texts[name]))) for name in columns}
    if all(any(_NUMERIC.fullmatch(cell) for cell in own) for own in graded.values()):
        return [_numbers(run, name, blank=set(texts[name]) - graded[name]) for name in columns], {}
    judges, yours = (set(map(label_key, graded[name])) for name in columns)
    spelling = {label: label for label in judges | yours}
    if not (yours <= judges or judges <= yours):
        try:
            words = {*spelling, *scale.labels} - {"0", "1"}
            passes = Scale().label_values(judge, words) | {"0": 0.0, "1": 1.0}
            spelling = {label: "pass" if value else "fail" for label, value in passes.items()}
        except UsageError:
            if judges.isdisjoint(yours):
                raise UsageError(
                    f"{run.cases.source}: '{judge}' holds {listed(sorted(judges))}, but '{truth}' holds "
                    f"{listed(sorted(yours))}. Use the judge's labels in both."
                ) from None
    meaning = {cell: spelling[label_key(cell)] for own in graded.values() for cell in own}
    return [list(map(meaning.get, texts[name])) for name in columns], spelling


def _numbers(run: Run, column: str, blank: set[str]) -> list[float | None]:
    values = run.values(column)
    if are_numbers(values):
        return [None if value is None else float(value) for value in values]
    return run.text_table(column).numbers(column, blank=blank)


def _passing(judge: str, labels: Sequence[LabelValue], given: Sequence[str], scale: Scale) -> list[LabelValue]:
    """The labels that pass; empty where nothing says which."""
    numbers = [label for label in labels if isinstance(label, float)]
    if numbers:
        try:
            mark = float(given[0]) if given else scale.pass_at
        except ValueError:
            raise UsageError(f"These grades are numbers, so --pass takes the pass mark, not '{given[0]}'.") from None
        if mark is None and set(numbers) <= {0, 1}:
            return [1.0]
        if mark is None:
            return [max(numbers)] if len(numbers) == 2 else []
        return [number for number in numbers if (number <= mark if scale.lower_is_better else number >= mark)]
    names = list(map(str, labels))
    if chosen := [name for name in names if name in map(label_key, given)]:
        return list(chosen)
    if given:
        raise unknown("label", given[0], names)
    try:
        values = scale.label_values(judge, names)
    except UsageError:
        return []
    return [name for name in names if values[name]]


def _add_rates(
    result: Alignment, verdicts: Sequence[LabelValue | None], truths: Sequence[LabelValue | None], crashes: int
) -> None:
    """The rows that crashed have neither a verdict nor a truth."""
    passes = {label: label in result.passing for label in result.labels} | {None: None}
    counts = Counter((passes[verdict], passes[truth]) for verdict, truth in zip(verdicts, truths, strict=True))
    counts[None, None] -= crashes
    result.true_positive_rate = Rate.of(counts[True, True], counts[True, True] + counts[False, True])
    result.true_negative_rate = Rate.of(counts[False, False], counts[False, False] + counts[True, False])
    rows = {verdict: sum(counts[verdict, truth] for truth in (True, False, None)) for verdict in (True, False, None)}
    result.judge_pass_rate = rows[True] / (rows[True] + rows[False] + crashes)
    if not result.unlabelled or not result.is_a_sample:
        return
    for verdict, name in ((True, "pass"), (False, "fail"), (None, "none")):
        labelled = rows[verdict] - counts[verdict, None]
        if (more := min(_LEAST_LABELLED, rows[verdict]) - labelled) > 0:
            result.to_label.append(ToLabel(name, rows[verdict], labelled, more))
    if not result.to_label:
        strata = [(size, size - counts[verdict, None], counts[verdict, True]) for verdict, size in rows.items() if size]
        if crashes:
            strata.append((crashes, crashes, 0))
        result.corrected_pass_rate = Rate(*corrected_pass_rate(strata), len(truths))
