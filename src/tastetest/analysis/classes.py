"""A classifier's run: where its classes are, its macro-F1, each class's figures and its confusions."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean
from typing import TYPE_CHECKING

from ..core.errors import UsageError
from ..core.run import Role, Run
from ..core.scale import NO_CLASS, UNSCORED, Scale, label_key, read_scores
from ..core.table import column_key
from ..scoring.classification import are_label_sets, is_label_list, label_set, labels_text, split_labels
from ..stats.intervals import ALPHA
from .pairing import PairedRun
from .scoreboard import Difference, Mean, Scoreboard, ScoredRun, either_way

if TYPE_CHECKING:  # it is imported where it is used, because a run without classes needs no NumPy
    from ..stats.f1 import Answers

MACRO_F1 = "macro_f1"
Guesses = dict[Hashable, list[int]]
"""For each case, the number of the class that each of its trials named, or `NO_CLASS`, or `UNSCORED`."""


@dataclass
class ClassColumns:
    """The metric that says whether an answer named the true class, and the column of true classes."""

    accuracy: str
    truth: str


@dataclass
class ClassFigures:
    """One true class. `precision` is None if no answer named it."""

    name: str
    cases: int
    precision: float | None
    recall: float
    f1: float


@dataclass
class Confusion:
    """How many trials of one class were taken for another. `predicted` is None where they named no class."""

    true: str
    predicted: str | None
    count: int


def is_macro_f1(name: str, runs: Iterable[Run]) -> bool:
    """Whether a name stands for the figure worked out here. A column of that name takes its place."""
    return column_key(name) == column_key(MACRO_F1) and not any(run.find(name) for run in runs)


def find_classes(runs: Sequence[Run]) -> ClassColumns | None:
    """Find the classifier's columns, from a record or else from the cells. None unless every run is a classifier's."""
    if not all(map(_predicted_column, runs)):
        return None
    recorded, has_graders = [], False
    for run in runs:
        for metric, record in run.record.metrics.items():
            has_graders |= bool(record.hash)
            if record.classes_in:
                recorded.append(ClassColumns(metric, record.classes_in))
    for found in recorded:
        if all(run.find(found.accuracy) and run.find(found.truth) for run in runs):
            return found
    if has_graders and not recorded:  # the records would say so if these were classifiers
        return None
    return _infer(runs)


def require_classes(runs: Sequence[Run]) -> ClassColumns:
    """Like `find_classes`, for a user who asked for macro-F1."""
    found = find_classes(runs)
    if found:
        return found
    for lacking in runs:  # name the first that is no classifier's, or else the last
        if not find_classes([lacking]):
            break
    raise UsageError(
        f"{lacking.name} has no {MACRO_F1}, which needs the columns `accuracy` and `predicted`, and the same column "
        'of true classes in every run. Score it with classification("COLUMN").'
    )


class ClassBoard(Scoreboard):
    """The runs' macro-F1. It is no mean over cases, so the values of `runs` are those of accuracy.

    A case with a blank for its true class is left out. Where `predicted` and accuracy disagree, as they may
    after a correction by hand, accuracy says whether the answer was right.

    With several labels a case, each distinct set of them is numbered as a class would be, so guesses and confusions
    are of whole sets. F1 counts the labels one by one.
    """

    has_case_scores = False
    has_group_verdicts = False  # a category may hold one class alone

    def __init__(
        self, columns: ClassColumns, runs: Sequence[PairedRun], cluster_of: Mapping[Hashable, str] | None = None
    ) -> None:
        super().__init__(columns.accuracy, runs, cluster_of=cluster_of)
        self.columns = columns
        self.metric = MACRO_F1
        self.scale = Scale(low=0.0, high=1.0, lower_is_better=False)
        self.pass_fail = self.labelled = self.is_grade = False
        self.names: list[str] = []
        """Each class by its number, as it is most often spelled."""
        self._numbers: dict[Hashable, int] = {"": NO_CLASS}
        self._has_sets = any(_has_label_sets(each.run, columns) for each in self.runs)
        self._labels: dict[str, int] = {}
        self._label_names: list[str] = []
        self._sets: list[list[int]] = []
        self.truth: dict[Hashable, int] = {}
        for each in self.runs:  # where runs disagree on a case's class, the earliest wins
            truths = zip(each.keys, self._numbered(each.run.texts(columns.truth)), strict=True)
            self.truth = {key: true for key, true in truths if true != NO_CLASS} | self.truth
        self._named = {each: self._read(each) for each in self.runs}

    def _numbered(self, cells: Sequence[str]) -> list[int]:
        """The number of the class in each cell. A class not seen before is added to `names`."""
        number_of = {}
        for cell, _ in Counter(cells).most_common():
            key = label_set(cell) if self._has_sets and cell.strip() else label_key(cell)
            if key not in self._numbers:
                self._numbers[key] = len(self.names)
                self.names.append(self._add_set(cell) if self._has_sets else cell.strip())
            number_of[cell] = self._numbers[key]
        return [number_of[cell] for cell in cells]

    def _add_set(self, cell: str) -> str:
        """Note a new set of labels, and return its name."""
        members = set()
        for label in split_labels(cell):
            number = self._labels.setdefault(label_key(label), len(self._labels))
            if number == len(self._label_names):
                self._label_names.append(label)
            members.add(number)
        self._sets.append(sorted(members))
        return labels_text(self._label_names[number] for number in members)

    @property
    def _classes(self) -> list[str]:
        """The names of the classes that each have an F1."""
        return self._label_names if self._has_sets else self.names

    def _read(self, scores: ScoredRun) -> list[int]:
        """The class that each trial named, corrected to agree with its accuracy."""
        named = self._numbered(scores.run.texts(_predicted_column(scores.run) or ""))
        for row, (key, right) in enumerate(zip(scores.keys, scores.values, strict=True)):
            true = self.truth.get(key, NO_CLASS)
            if right is None:
                named[row] = UNSCORED
            elif right:
                named[row] = true
            elif named[row] == true:
                named[row] = NO_CLASS
        return named

    def guesses(self, scores: ScoredRun, *, with_unscored: bool = True, repeat: int | None = None) -> Guesses:
        """What a run named for each case, in all its repeats or in one."""
        if scores not in self._named:  # it is another reading of a run
            self._named[scores] = self._read(scores)
        guesses: Guesses = {}
        for key, named, trial in zip(scores.keys, self._named[scores], scores.run.trials, strict=True):
            if key in self.truth and (with_unscored or named != UNSCORED) and repeat in (None, trial.repeat):
                guesses.setdefault(key, []).append(named)
        return guesses

    def answers(self, guesses: Guesses) -> "Answers":
        """Turn `guesses`, which is not empty, into arrays. The units are numbered in the order of the cases."""
        import numpy as np

        from ..stats.f1 import Answers

        repeats = np.array([len(own) for own in guesses.values()])
        numbers: dict[Hashable, int] = {}
        units = [numbers.setdefault(self.cluster_of.get(key, key), len(numbers)) for key in guesses]
        return Answers(
            true=np.repeat([self.truth[key] for key in guesses], repeats),
            predicted=np.array([named for own in guesses.values() for named in own]),
            weight=np.repeat(1 / repeats, repeats),
            unit=np.repeat(units, repeats),
            classes=max(1, len(self._classes)),
            label_sets=self._sets if self._has_sets else None,
        )

    def overall(self, scores: ScoredRun) -> Mean | None:
        """Macro-F1 over every case, so that leaving hard ones unscored cannot raise it. None if none is scored."""
        if scores.unscored == len(scores.values):
            return None
        return self.at_worst(scores)

    def at_worst(self, scores: ScoredRun, cases: Collection[Hashable] | None = None) -> Mean | None:
        from ..stats.f1 import macro_f1_interval

        means = []
        for answers in self.each_way(scores, cases):
            clusters = len(answers.unit_sizes) if self.cluster_of else None
            means.append(Mean(answers.macro_f1, macro_f1_interval(answers), int(answers.unit_sizes.sum()), clusters))
        return either_way(means) if means else None

    def each_way(
        self, scores: ScoredRun, cases: Collection[Hashable] | None = None, *, with_unscored: bool = True
    ) -> list["Answers"]:
        """A run's answers as they stand and, if any may be misread, with those right and with those at their lowest."""
        ways = []
        for reading in self.readings(scores):
            guesses = self.guesses(reading, with_unscored=with_unscored)
            if cases is not None:
                guesses = {key: guesses[key] for key in cases if key in guesses}
            if guesses:
                ways.append(self.answers(guesses))
        if len(ways) > 1:
            given, if_right = ways[:2]
            ways.append(given.at_lowest((given.predicted == NO_CLASS) & (if_right.predicted != NO_CLASS)))
        return ways

    def repeat_means(self, scores: ScoredRun) -> list[float]:
        repeats = dict.fromkeys(trial.repeat for trial in scores.run.trials)
        if len(repeats) < 2:
            return []
        means = []
        for repeat in repeats:
            guesses = self.guesses(scores, repeat=repeat)
            if guesses:
                means.append(self.answers(guesses).macro_f1)
        return means

    def test_name(self, *, sequential: bool) -> str | None:
        return None if sequential else "permutation"

    def own_test(
        self,
        base: ScoredRun,
        candidate: ScoredRun,
        cases: Sequence[Hashable],
        *,
        sequential: bool,
        with_unscored: bool = False,
    ) -> Difference:
        """Test the change in macro-F1 by permutation. `gains` and `losses` count the cases that became right and wrong.

        A gain must also hold when the candidate's unscored and missing cases count as wrong. Runs that could stop
        early get their figures and no test, since this test does not allow for a choice of when to stop.
        """
        from .difference import held_to_all

        test = partial(self._test, cases=cases, sequential=sequential, with_unscored=with_unscored)
        result, readings = test(base, candidate), self.other_readings(base, candidate)
        if not result.n or not readings:
            return result
        result = held_to_all(result, [test(*runs) for runs in readings], self.direction)
        of_base, of_candidate = (self.guesses(each, with_unscored=with_unscored) for each in (base, candidate))
        both = [key for key in cases if key in of_base and key in of_candidate]
        before, after = (
            [way.macro_f1 for way in self.each_way(each, both, with_unscored=with_unscored)]
            for each in (base, candidate)
        )
        result.if_wrong = min(before), min(after)
        low, high = result.difference_range or (0, 0)
        result.difference_range = low - (after[0] - min(after)), high + (before[0] - min(before))
        return result

    def _test(
        self,
        base: ScoredRun,
        candidate: ScoredRun,
        cases: Sequence[Hashable],
        *,
        sequential: bool,
        with_unscored: bool,
    ) -> Difference:
        from ..stats import paired  # here, because the summary of one run does not need it
        from ..stats.f1 import macro_f1_change

        of_base = self.guesses(base, with_unscored=with_unscored)
        of_candidate = self.guesses(candidate, with_unscored=with_unscored)
        before: Guesses = {}
        after: Guesses = {}
        for key in cases:
            if key in of_base and key in of_candidate:
                before[key] = of_base[key]
                after[key] = of_candidate[key]
        if not before:
            return Difference()
        old, new = self.answers(before), self.answers(after)
        result = Difference(
            n=len(before),
            base_mean=old.macro_f1,
            candidate_mean=new.macro_f1,
            difference=round(new.macro_f1 - old.macro_f1, 12),
            clusters=len(old.unit_sizes) if self.cluster_of else None,
        )
        for key in before:
            was_right = before[key].count(self.truth[key]) / len(before[key])
            is_right = after[key].count(self.truth[key]) / len(after[key])
            result.gains += is_right > was_right
            result.losses += is_right < was_right
        if sequential:
            return result

        change = macro_f1_change(old, new)
        result.interval, result.standard_error = change.interval, change.units.standard_error
        result.p_value = change.p_value
        if any(NO_CLASS in named for named in (*before.values(), *after.values())):
            # Naming no class costs less than naming a wrong one, and a run must not gain by being unreadable.
            strict_old, strict_new = (self.answers(self._with_wrong_classes(each)) for each in (before, after))
            strict = macro_f1_change(strict_old, strict_new)
            result.loss_p = change.p_value if change.difference < 0 else 1.0  # the gate still stops that
            result.interval = min(*change.interval, *strict.interval), max(*change.interval, *strict.interval)
            result.p_value = max(change.p_value, strict.p_value) if strict.difference * change.difference > 0 else 1.0
        if any(len(before[key]) != len(after[key]) for key in before):
            # One try and a mean of many cannot be swapped, so a verdict must also hold on as many repeats of each.
            even_before = {key: before[key][: len(after[key])] for key in before}
            even_after = {key: after[key][: len(before[key])] for key in before}
            result.p_value = max(result.p_value, self._p_towards(even_before, even_after, change.difference))
        result.p_adjusted = result.p_value

        all_of_base = {key: of_base[key] for key in cases if key in of_base}
        has_gaps = candidate.unscored or len(all_of_base) > len(before)
        if change.difference > 0 and has_gaps and not with_unscored:
            given = self.guesses(candidate)
            at_worst = {key: given.get(key, [UNSCORED]) for key in all_of_base}
            result.p_adjusted = max(result.p_value, self._p_towards(all_of_base, at_worst, 1))
            result.held_back = result.p_value <= ALPHA < result.p_adjusted

        result.detectable_difference = paired.detectable_gap(change.units, None)
        result.cases_needed = math.ceil(paired.units_to_settle(change.units, None) * fmean(old.unit_sizes))
        return result

    def _with_wrong_classes(self, guesses: Guesses) -> Guesses:
        """The guesses, with the class after the true one wherever an answer named none."""
        if len(self.names) < 2:
            return guesses
        changed = {}
        for key, classes in guesses.items():
            wrong = (self.truth[key] + 1) % len(self.names)
            changed[key] = [wrong if named == NO_CLASS else named for named in classes]
        return changed

    def _p_towards(self, before: Guesses, after: Guesses, side: float) -> float:
        """The p-value of a change that has the sign of `side`, and 1 for any other."""
        from ..stats.f1 import macro_f1_change

        change = macro_f1_change(self.answers(before), self.answers(after))
        return change.p_value if change.difference * side > 0 else 1.0

    def by_class(self, scores: ScoredRun, *, at_lowest: bool = False) -> list[ClassFigures]:
        """The classes that macro-F1 is the mean of, the lowest F1 first.

        With `at_lowest`, each class is taken to be what the other classes' unread answers gave.
        """
        from ..stats.f1 import f1_scores

        guesses = self.guesses(scores)
        if not guesses or not self._classes:
            return []
        totals = self.answers(guesses).totals
        if at_lowest:
            for row in self.misread(scores):
                key = scores.keys[row]
                if key in guesses and self._named[scores][row] == NO_CLASS:
                    true = self.truth[key]
                    totals[2] += 1 / len(guesses[key])
                    totals[2, self._sets[true] if self._has_sets else true] -= 1 / len(guesses[key])
        figures = []
        for name, hits, support, named, f1 in zip(
            self._classes, *totals.tolist(), f1_scores(*totals).tolist(), strict=True
        ):
            if support:
                precision = hits / named if named else None
                figures.append(ClassFigures(name, round(support), precision, hits / support, f1))
        return sorted(figures, key=lambda each: (each.f1, each.name))

    def confusions(self, scores: ScoredRun) -> list[Confusion]:
        """The wrong answers, the commonest first. Each repeat counts, and unscored trials do not."""
        guesses = self.guesses(scores, with_unscored=False)
        counts: Counter[tuple[int, int]] = Counter()
        for key, classes in guesses.items():
            true = self.truth[key]
            for named in classes:
                if named != true:
                    counts[true, named] += 1
        confusions = []
        for (true, named), count in counts.most_common():
            predicted = None if named == NO_CLASS else self.names[named]
            confusions.append(Confusion(self.names[true], predicted, count))
        return confusions


def _predicted_column(run: Run) -> str | None:
    """The column of predicted classes, which is `task_predicted` if the dataset has its own `predicted`."""
    for name in ("predicted", "task_predicted"):
        column = run.find(name)
        if column and run.roles[column] is not Role.CASE:
            return column
    return None


def _has_label_sets(run: Run, columns: ClassColumns) -> bool:
    """Whether a run's cases have several labels each. Where it recorded its classes, that is not guessed."""
    truths, predicted = set(run.texts(columns.truth)), set(run.texts(_predicted_column(run) or ""))
    record = run.record.metrics.get(columns.accuracy)
    if any(map(is_label_list, predicted)):
        return True
    if record and record.classes:
        known = set(map(label_key, record.classes))
        return any(label_key(cell) not in known and len(split_labels(cell)) > 1 for cell in truths)
    are_sets = are_label_sets(truths)
    return bool(are_label_sets(truths | predicted) if are_sets is None else are_sets)


def _infer(runs: Sequence[Run]) -> ClassColumns | None:
    """Guess the column of true classes: the first that equals `predicted` exactly where accuracy is 1."""
    if not all(run.find("accuracy") for run in runs):
        return None
    scores: list[float | None] = []
    for run in runs:
        try:
            values, _ = read_scores(run.text_table("accuracy"), "accuracy", Scale())
        except UsageError:
            return None
        scores += values
    if 1 not in scores or not set(scores) <= {0, 1, None}:
        return None
    predicted = [cell for run in runs for cell in run.texts(_predicted_column(run) or "")]
    labels = cache(label_set)

    def is_right(guess: str, truth: str) -> bool:
        return bool(guess.strip()) and labels(guess) == labels(truth)

    for column in runs[0].columns_of(Role.CASE):
        truths = [cell for run in runs for cell in run.texts(column)]
        rows = zip(scores, predicted, truths, strict=True)
        if all(score is None or score == is_right(guess, truth) for score, guess, truth in rows):
            return ClassColumns(runs[0].require("accuracy"), column)
    return None
