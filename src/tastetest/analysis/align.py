"""Checking a judge against a person's labels, and the blind queue that draws a fair sample to label."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from ..core.errors import UsageError, listed, unknown
from ..core.hashing import digest
from ..core.run import Run
from ..core.scale import Scale, is_known_label, label_key
from ..core.table import column_key
from ..core.trial import Trial
from ..stats.intervals import Interval, wilson
from ..stats.judges import corrected_pass_rate, kappa
from ..store.labels import LABEL, Label, Labels
from ..store.trial_names import lasting_case_names
from .pairing import PairedRun, pair
from .scoreboard import Scoreboard, are_numbers, judges_scoreboard, recorded_scale

LabelValue = str | float
_NUMERIC = re.compile(r"\W*\d[\d\W]*")
_MOST_LABELS = 1000
_LEAST_LABELLED = 5
"""How many rows of each verdict need a label before their pass rate stands for the rest."""


class BlindQueue:
    """One trial of each case and run, in an order that looks at no answer and no score.

    A case's place follows from its name alone, so runs that are labelled apart still draw the same cases.
    """

    def __init__(self, runs: Sequence[PairedRun]) -> None:
        self._runs = runs
        self._rows = [_first_answers(each) for each in runs]
        self._sort_keys: dict[Hashable, str] = {}
        for each, rows in zip(runs, self._rows, strict=True):
            if new := rows.keys() - self._sort_keys.keys():
                names = lasting_case_names(each.run)
                self._sort_keys |= {
                    case: digest("queue", names[row] or row) for case, row in rows.items() if case in new
                }
        self._cases = sorted(self._sort_keys, key=self._sort_keys.__getitem__)
        self.size = sum(map(len, self._rows))
        """How many trials it offers in all, labelled or not."""

    def upcoming(self, labels: Sequence[Mapping[int, Label]], count: int) -> list[tuple[int, int]]:
        """The next trials to label, as (index of the run, row). `labels` has those of each run, by row."""
        return list(islice(self._waiting(labels), max(0, count)))

    def fair_rows(self, index: int, labels: Mapping[int, Label]) -> set[int]:
        """The rows of one run whose labels are a random sample: those drawn before the first case that still waits.

        A gap is left by a label that was changed or cleared, or by an answer that came only with a retry. Neither
        happens at random, so what follows it counts again only once the queue has filled it.
        """
        keys = self._runs[index].keys
        drawn = {keys[row]: row for row, label in labels.items() if label.drawn}
        offered = (case for case in self._cases if case in self._rows[index])
        return {drawn[case] for case in takewhile(drawn.__contains__, offered)}

    def _waiting(self, labels: Sequence[Mapping[int, Label]]) -> Iterator[tuple[int, int]]:
        done = [
            {each.keys[row] for row, label in own.items() if label.drawn}
            for each, own in zip(self._runs, labels, strict=True)
        ]
        for case in self._cases:
            waiting = [index for index, rows in enumerate(self._rows) if case in rows and case not in done[index]]
            waiting.sort(key=lambda index: digest(self._sort_keys[case], self._runs[index].run.name))
            yield from ((index, self._rows[index][case]) for index in waiting)


def fair_rows(runs: Sequence[PairedRun], column: str) -> list[set[int] | None]:
    """For each run, the rows whose label in `column` is part of a random sample. None for a sheet's own column."""
    found: list[set[int] | None] = [None] * len(runs)
    queue = None
    for index, each in enumerate(runs):
        if column_key(column) == column_key(LABEL):
            labels = Labels(each.run)
            if any("label" in change for change in labels.changes().values()):
                queue = queue or BlindQueue(runs)
                found[index] = queue.fair_rows(index, labels.current())
    return found


def has_answer(trial: Trial) -> bool:
    """Whether there is anything to label. An empty reply is an answer, and a failed call or a crash is not."""
    return bool(trial.output.text) or not trial.output.error


@dataclass
class Agreement:
    """How often the judge's pass or fail is the person's, on the `n` drawn trials that the judge scored."""

    metric: str
    n: int
    agreed: int
    interval: Interval
    """The 95% interval of `agreed / n`."""
    false_passes: int
    """The judge passed them, and the person failed them."""
    false_fails: int
    """The judge failed them, and the person passed them."""
    assumed_mark: float | None = None
    """For grades with no pass mark: the middle of their scale, which was taken as the mark."""


def agreement_so_far(scoreboards: Sequence[Scoreboard], labels: Sequence[Mapping[int, Label]]) -> Agreement | None:
    """Over all the runs. None until a trial that the judge scored has a drawn label."""
    board = judges_scoreboard(scoreboards)
    if board is None:
        return None
    assumed = None
    if board.scale.pass_at is not None:
        mark = board.scale.pass_at
    elif board.pass_fail:
        mark = 0.5
    else:
        mark = assumed = (board.low + board.high) / 2
    counts: Counter[tuple[bool, bool]] = Counter()
    cases = set()
    for scores, own in zip(board.runs, labels, strict=True):
        for row, label in own.items():
            if label.drawn and (score := scores.values[row]) is not None:
                counts[board.direction * (score - mark) >= 0, label.value == "pass"] += 1
                cases.add(scores.keys[row])
    if not counts:
        return None
    n, agreed = counts.total(), counts[True, True] + counts[False, False]
    # The runs often give one case the same answer, so it is the cases that count as independent.
    interval = wilson(agreed / n, len(cases))
    return Agreement(board.metric, n, agreed, interval, counts[True, False], counts[False, True], assumed)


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
    truths = _as_pass_or_fail(run, truth_column, scale) if _has_numbers(run, judge_column) else []
    if truths:  # the judge gives grades, and the person said pass or fail
        verdicts = _by_pass_mark(run, judge_column, passing, scale)
        passing, scale = ["pass"], Scale()
    else:
        (verdicts, truths), spelling = _read(run, judge_column, truth_column, scale)
        passing = [spelling.get(label_key(label), label) for label in passing or scale.passing]

    # No judge saw a crash. It says nothing of the judge, and is a sure failure in the pass rates.
    crashed = {row for row, trial in enumerate(run.trials) if trial.output.crashed}
    verdicts, truths = _without(verdicts, crashed), _without(truths, crashed)

    sample, hand_picked = None, set()
    if column_key(truth) == column_key(LABEL):
        (sample,) = fair_rows(pair([run]), truth_column)
    if sample is not None:
        hand_picked = {row for row, label in enumerate(truths) if label is not None} - sample
    if sample:
        truths = _without(truths, hand_picked)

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
        hand_picked=len(hand_picked),
        is_a_sample=sample is None or bool(sample),
    )
    if result.passing:
        _add_rates(result, verdicts, truths, len(crashed))
    return result


def _without(labels: Sequence[LabelValue | None], rows: set[int]) -> list[LabelValue | None]:
    """The labels, with None in these rows."""
    return [None if row in rows else label for row, label in enumerate(labels)]


def _has_numbers(run: Run, column: str) -> bool:
    """Whether it holds grades, and not just 0 and 1."""
    return any(_NUMERIC.fullmatch(cell) for cell in set(run.texts(column)) - {"0", "1"})


def _as_pass_or_fail(run: Run, column: str, scale: Scale) -> Sequence[LabelValue | None]:
    """Read a column of words such as `yes` and `no` as `pass` and `fail`. Empty if it holds anything else."""
    cells = run.texts(column)
    given = set(filter(scale.is_score, set(cells)))
    if not given or not all(map(is_known_label, given)):
        return []
    passes = Scale().label_values(column, given)
    meaning = {cell: "pass" if passes[label_key(cell)] else "fail" for cell in given}
    return list(map(meaning.get, cells))


def _by_pass_mark(run: Run, column: str, given: Sequence[str], scale: Scale) -> Sequence[LabelValue | None]:
    """Read a column of grades as `pass` and `fail`, by the mark that was `given` or else by the scale's."""
    grades = _numbers(run, column, blank={cell for cell in set(run.texts(column)) if not scale.is_score(cell)})
    if not given and scale.pass_at is None:
        raise UsageError(
            f"'{column}' holds grades, and the labels are pass or fail. Give its pass mark, as in --pass 7."
        )
    distinct = sorted({grade for grade in grades if grade is not None})
    passing = _passing(column, distinct, given, scale)
    meaning: dict[float | None, str] = {grade: "pass" if grade in passing else "fail" for grade in distinct}
    return list(map(meaning.get, grades))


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
    """Fill in the judge's error rates and the corrected pass rate. Crashed rows have no verdict and no truth."""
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


def _first_answers(paired: PairedRun) -> dict[Hashable, int]:
    """For each case, the row of its earliest repeat that has an answer."""
    trials = paired.run.trials
    rows: dict[Hashable, int] = {}
    for row, (case, trial) in enumerate(zip(paired.keys, trials, strict=True)):
        if has_answer(trial) and (case not in rows or trial.repeat < trials[rows[case]].repeat):
            rows[case] = row
    return rows
