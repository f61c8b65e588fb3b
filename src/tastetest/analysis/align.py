"""Checking a judge against a person's labels, and the blind queue that draws a fair sample to label."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ..core.errors import UsageError, listed, unknown
from ..core.hashing import digest
from ..core.run import Run
from ..core.scale import Scale, is_known_label, label_key, passing_grades
from ..core.table import column_key
from ..core.trial import Trial
from ..stats.intervals import Interval, wilson
from ..stats.judges import corrected_pass_rate, kappa
from ..store.labels import LABEL, Label, Labels
from ..store.trial_names import lasting_case_names
from ..store.tuning import tuned_rows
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
            new_cases = rows.keys() - self._sort_keys.keys()
            if not new_cases:
                continue
            names = lasting_case_names(each.run)
            for case, row in rows.items():
                if case in new_cases:
                    self._sort_keys[case] = digest("queue", names[row] or row)
        self._cases = sorted(self._sort_keys, key=self._sort_keys.__getitem__)
        self.tuned_cases = {each.keys[row] for each in runs for row in tuned_rows(each.run)}
        """The cases that a judge was tuned on, which it does not offer."""
        self.size = sum(len(rows.keys() - self.tuned_cases) for rows in self._rows)
        """How many trials it offers in all, labelled or not."""

    def labelled(self, labels: Sequence[Mapping[int, Label]]) -> int:
        """How many of the trials that it offers have been labelled in it."""
        count = 0
        for each, own in zip(self._runs, labels, strict=True):
            count += sum(label.drawn and each.keys[row] not in self.tuned_cases for row, label in own.items())
        return count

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
        sample = set()
        for case in self._cases:
            if case not in self._rows[index]:
                continue
            if case in drawn:
                sample.add(drawn[case])
            elif case not in self.tuned_cases:
                break
        return sample

    def _waiting(self, labels: Sequence[Mapping[int, Label]]) -> Iterator[tuple[int, int]]:
        """The trials that still need a label, in the queue's order. The runs are shuffled within each case."""
        done = []
        for each, run_labels in zip(self._runs, labels, strict=True):
            done.append({each.keys[row] for row, label in run_labels.items() if label.drawn})
        for case in self._cases:
            if case in self.tuned_cases:
                continue
            waiting = [index for index, rows in enumerate(self._rows) if case in rows and case not in done[index]]
            waiting.sort(key=lambda index: digest(self._sort_keys[case], self._runs[index].run.name))
            for index in waiting:
                yield index, self._rows[index][case]


def fair_rows(runs: Sequence[PairedRun], column: str) -> list[set[int] | None]:
    """For each run, the rows whose label in `column` is part of a random sample. None for a sheet's own column."""
    found: list[set[int] | None] = [None] * len(runs)
    if column_key(column) != column_key(LABEL):
        return found
    queue = None
    for index, each in enumerate(runs):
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
    """How often the judge agrees with the blind queue's labels, over all runs. None until a scored trial has one."""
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
        tuned = tuned_rows(scores.run, board.metric, list(own))
        for row, label in own.items():
            score = scores.values[row]
            if label.drawn and score is not None and row not in tuned:
                judge_passes = board.direction * (score - mark) >= 0
                person_passes = label.value == "pass"
                counts[judge_passes, person_passes] += 1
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
        """The rate of `hits` in `n` rows. None if there are no rows."""
        if not n:
            return None
        return cls(hits / n, wilson(hits / n, n), n)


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
    tuned_on: int = 0
    """How many labels are left out because the judge was tuned on their cases."""


def align(run: Run, judge: str, truth: str, passing: Sequence[str] = ()) -> Alignment:
    """Measure how far the column `judge` agrees with `truth`. `passing` is the labels that pass, or a pass mark."""
    scale = recorded_scale(judge, [run])
    judge_column, truth_column = run.require(judge, "Check --judge."), run.require(truth, "Check --truth.")
    truths: Sequence[LabelValue | None] = []
    if _has_numbers(run, judge_column):
        truths = _as_pass_or_fail(run, truth_column, scale)
    if truths:  # the judge gives grades, and the person said pass or fail
        verdicts = _by_pass_mark(run, judge_column, passing, scale)
        passing, scale = ["pass"], Scale()
    else:
        verdicts, truths, spelling = _read_both(run, judge_column, truth_column, scale)
        passing = [spelling.get(label_key(label), label) for label in passing or scale.passing]

    # No judge saw a crash. It says nothing of the judge, and is a sure failure in the pass rates.
    crashed = {row for row, trial in enumerate(run.trials) if trial.output.crashed}
    verdicts, truths = _without(verdicts, crashed), _without(truths, crashed)

    tuned = {row for row in tuned_rows(run, judge_column) if truths[row] is not None}
    truths = _without(truths, tuned)

    sample, hand_picked = None, set()
    if column_key(truth) == column_key(LABEL):
        (sample,) = fair_rows(pair([run]), truth_column)
    if sample is not None:
        sample -= tuned
        hand_picked = {row for row, label in enumerate(truths) if label is not None} - sample
    if sample:
        truths = _without(truths, hand_picked)

    rows = [row for row in range(len(run.trials)) if verdicts[row] is not None and truths[row] is not None]
    if tuned and not rows:
        raise UsageError(
            f"'{judge}' was tuned on the cases of these labels, so they cannot measure it. "
            f"Label others in the blind queue of `tastetest view {run.name}`."
        )
    if not rows:
        raise UsageError(
            f"{run.cases.source}: no row has both '{judge}' and '{truth}'. Fill in '{truth}' for some rows."
        )
    labels = sorted({label for label in (*verdicts, *truths) if label is not None})
    if len(labels) > _MOST_LABELS:
        raise UsageError(f"These columns hold over {_MOST_LABELS:,} different grades. Round them, or check the names.")
    counts = Counter((truths[row], verdicts[row]) for row in rows)
    confusion = []
    for true in labels:
        confusion.append([counts[true, given] for given in labels])
    positions = []  # three or more numeric grades, for a weighted kappa
    if len(labels) > 2:
        positions = [label for label in labels if isinstance(label, float)]
    agreement = sum(counts[label, label] for label in labels) / len(rows)

    disagreeing = [row for row in rows if verdicts[row] != truths[row]]
    if positions:  # the widest gap first
        disagreeing.sort(key=lambda row: -abs(float(verdicts[row] or 0) - float(truths[row] or 0)))
    shown = {
        "id": "id",
        "judge": judge_column,
        "truth": truth_column,
        "response": "response",
        "reason": f"{judge}_reason",
    }
    result = Alignment(
        n=len(rows),
        agreement=agreement,
        agreement_interval=wilson(agreement, len(rows)),
        kappa=kappa(confusion, positions),
        weighted=bool(positions),
        labels=labels,
        confusion=confusion,
        unlabelled=truths.count(None) - len(crashed) - len(tuned),
        unjudged=verdicts.count(None) - len(crashed),
        disagreements=_rows_to_read(run, disagreeing, shown),
        passing=_passing(judge, labels, passing, scale),
        hand_picked=len(hand_picked),
        is_a_sample=sample is None or bool(sample),
        tuned_on=len(tuned),
    )
    if result.passing:
        _add_rates(result, verdicts, truths, len(crashed))
    return result


def _rows_to_read(run: Run, rows: Sequence[int], columns: Mapping[str, str]) -> list[dict[str, str]]:
    """Each row's number in the file, and its cells. `columns` maps a heading to the column that fills it."""
    cells = {heading: run.texts(column) for heading, column in columns.items()}
    found = []
    for row in rows:
        entry = {"row": str(run.cases.row_numbers[row])}
        for heading, column in cells.items():
            entry[heading] = column[row]
        found.append(entry)
    return found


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
    blank = {cell for cell in set(run.texts(column)) if not scale.is_score(cell)}
    grades = _numbers(run, column, blank)
    if not given and scale.pass_at is None:
        raise UsageError(
            f"'{column}' holds grades, and the labels are pass or fail. Give its pass mark, as in --pass 7."
        )
    distinct = sorted({grade for grade in grades if grade is not None})
    passing = _passing(column, distinct, given, scale)
    meaning: dict[float | None, str] = {grade: "pass" if grade in passing else "fail" for grade in distinct}
    return list(map(meaning.get, grades))


def _read_both(
    run: Run, judge: str, truth: str, scale: Scale
) -> tuple[Sequence[LabelValue | None], Sequence[LabelValue | None], dict[str, str]]:
    """Read the judge's column and the person's in the same terms, so that `yes`, `1` and `pass` are all one.

    It returns the verdicts, the truths, and what each label became.
    """
    judge_cells, truth_cells = run.texts(judge), run.texts(truth)
    judge_grades = set(filter(scale.is_score, set(judge_cells)))
    truth_grades = set(filter(scale.is_score, set(truth_cells)))
    if any(map(_NUMERIC.fullmatch, judge_grades)) and any(map(_NUMERIC.fullmatch, truth_grades)):
        verdicts = _numbers(run, judge, blank=set(judge_cells) - judge_grades)
        truths = _numbers(run, truth, blank=set(truth_cells) - truth_grades)
        return verdicts, truths, {}

    judge_labels = set(map(label_key, judge_grades))
    truth_labels = set(map(label_key, truth_grades))
    spelling = {label: label for label in judge_labels | truth_labels}
    use_same_words = truth_labels <= judge_labels or judge_labels <= truth_labels
    if not use_same_words:
        try:
            words = {*spelling, *scale.labels} - {"0", "1"}
            passes = Scale().label_values(judge, words) | {"0": 0.0, "1": 1.0}
            spelling = {label: "pass" if value else "fail" for label, value in passes.items()}
        except UsageError:
            if judge_labels.isdisjoint(truth_labels):
                raise UsageError(
                    f"{run.cases.source}: '{judge}' holds {listed(sorted(judge_labels))}, but '{truth}' holds "
                    f"{listed(sorted(truth_labels))}. Use the judge's labels in both."
                ) from None
    meaning = {cell: spelling[label_key(cell)] for cell in judge_grades | truth_grades}
    return list(map(meaning.get, judge_cells)), list(map(meaning.get, truth_cells)), spelling


def _numbers(run: Run, column: str, blank: set[str]) -> list[float | None]:
    """Read a column as numbers, with None for the cells in `blank`."""
    values = run.values(column)
    if are_numbers(values):
        return [None if value is None else float(value) for value in values]
    return run.text_table(column).numbers(column, blank=blank)


def _passing(judge: str, labels: Sequence[LabelValue], given: Sequence[str], scale: Scale) -> list[LabelValue]:
    """The labels that pass. `given` is what `--pass` said. Empty where nothing says which."""
    grades = [label for label in labels if isinstance(label, float)]
    if grades:
        return _passing_grades(grades, given, scale)
    names = list(map(str, labels))
    if given:
        wanted = set(map(label_key, given))
        if wanted.isdisjoint(names):
            raise unknown("label", given[0], names)
        return [name for name in names if name in wanted]
    try:
        values = scale.label_values(judge, names)
    except UsageError:
        return []
    return [name for name in names if values[name]]


def _passing_grades(grades: Sequence[float], given: Sequence[str], scale: Scale) -> list[LabelValue]:
    """The grades that reach the pass mark. Without a mark, 1 passes among 0 and 1, as does the higher of two."""
    try:
        marks = list(map(float, given))
    except ValueError:
        raise UsageError(f"These grades are numbers, so --pass takes the pass mark, not '{listed(given)}'.") from None
    if marks:
        return list(passing_grades(grades, marks, lower_is_better=bool(scale.lower_is_better)))
    mark = scale.pass_at
    if mark is None:
        if set(grades) <= {0, 1}:
            return [1.0]
        if len(grades) == 2:
            return [max(grades)]
        return []
    if scale.lower_is_better:
        return [grade for grade in grades if grade <= mark]
    return [grade for grade in grades if grade >= mark]


def _add_rates(
    result: Alignment, verdicts: Sequence[LabelValue | None], truths: Sequence[LabelValue | None], crashes: int
) -> None:
    """Fill in the judge's error rates and the corrected pass rate. Crashed rows have no verdict and no truth."""
    passes = {label: label in result.passing for label in result.labels} | {None: None}
    counts = Counter((passes[verdict], passes[truth]) for verdict, truth in zip(verdicts, truths, strict=True))
    counts[None, None] -= crashes
    result.true_positive_rate = Rate.of(counts[True, True], counts[True, True] + counts[False, True])
    result.true_negative_rate = Rate.of(counts[False, False], counts[False, False] + counts[True, False])
    rows = {}
    for verdict in (True, False, None):
        rows[verdict] = counts[verdict, True] + counts[verdict, False] + counts[verdict, None]
    result.judge_pass_rate = rows[True] / (rows[True] + rows[False] + crashes)
    if not (result.unlabelled or result.tuned_on) or not result.is_a_sample:
        return
    strata = []
    for verdict, name in ((True, "pass"), (False, "fail"), (None, "none")):
        size = rows[verdict]
        labelled = size - counts[verdict, None]
        missing = min(_LEAST_LABELLED, size) - labelled
        if missing > 0:
            result.to_label.append(ToLabel(name, size, labelled, missing))
        if size:
            strata.append((size, labelled, counts[verdict, True]))
    if result.to_label:
        return
    if crashes:
        strata.append((crashes, crashes, 0))
    rate, interval = corrected_pass_rate(strata)
    result.corrected_pass_rate = Rate(rate, interval, len(truths))


def _first_answers(paired: PairedRun) -> dict[Hashable, int]:
    """For each case, the row of its earliest repeat that has an answer."""
    trials = paired.run.trials
    rows: dict[Hashable, int] = {}
    for row, (case, trial) in enumerate(zip(paired.keys, trials, strict=True)):
        if has_answer(trial) and (case not in rows or trial.repeat < trials[rows[case]].repeat):
            rows[case] = row
    return rows
