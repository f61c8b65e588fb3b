"""A classifier's run: where its classes are, its macro-F1, each class's figures and its confusions."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.errors import UsageError
from ..core.run import Role, Run
from ..core.scale import Scale, label_key, read_scores
from ..core.table import column_key
from ..stats.f1 import NO_CLASS, UNSCORED, Answers, f1_scores, macro_f1_interval
from .pairing import PairedRun
from .scoreboard import Mean, Scoreboard, ScoredRun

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
    """As a record names them, or else as the cells show. None unless every run is a classifier's."""
    if not all(map(_predicted_column, runs)):
        return None
    recorded = [
        ClassColumns(metric, record.classes_in)
        for run in runs
        for metric, record in run.record.metrics.items()
        if record.classes_in
    ]
    for found in recorded:
        if all(run.find(found.accuracy) and run.find(found.truth) for run in runs):
            return found
    is_bare = all(run.find("accuracy") for run in runs) and not any(
        record.hash for run in runs for record in run.record.metrics.values()
    )
    return _infer(runs) if recorded or is_bare else None


def require_classes(runs: Sequence[Run]) -> ClassColumns:
    """Like `find_classes`, for a user who asked for macro-F1."""
    if found := find_classes(runs):
        return found
    lacking = next((run for run in runs if not find_classes([run])), runs[-1])
    raise UsageError(
        f"{lacking.name} has no {MACRO_F1}, which needs the columns `accuracy` and `predicted`, and the same column "
        'of true classes in every run. Score it with classification("COLUMN").'
    )


def _predicted_column(run: Run) -> str | None:
    """It has a prefix where the dataset has a column of that name."""
    columns = map(run.find, ("predicted", "task_predicted"))
    return next((name for name in columns if name and run.roles[name] is not Role.CASE), None)


def _infer(runs: Sequence[Run]) -> ClassColumns | None:
    """The first column that `predicted` equals exactly where accuracy is 1. With no right answer, none can be told."""
    if not all(run.find("accuracy") for run in runs):
        return None
    try:
        scores = [score for run in runs for score in read_scores(run.text_table("accuracy"), "accuracy", Scale())[0]]
    except UsageError:
        return None
    if 1 not in scores or not set(scores) <= {0, 1, None}:
        return None
    named = [key for run in runs for key in _keys(run.texts(_predicted_column(run) or ""))]
    for column in runs[0].columns_of(Role.CASE):
        truths = [key for run in runs for key in _keys(run.texts(column))]
        rows = zip(scores, named, truths, strict=True)
        if all(score is None or score == bool(guess and guess == truth) for score, guess, truth in rows):
            return ClassColumns(runs[0].require("accuracy"), column)
    return None


def _keys(cells: Sequence[str]) -> list[str]:
    key_of = {cell: label_key(cell) for cell in set(cells)}
    return [key_of[cell] for cell in cells]


class ClassBoard(Scoreboard):
    """The runs' macro-F1. It is no mean over cases, so the values of `runs` are those of accuracy.

    A case with a blank for its true class is left out. Where `predicted` and accuracy disagree, as they may
    after a correction by hand, accuracy says whether the answer was right.
    """

    def __init__(
        self, columns: ClassColumns, runs: Sequence[PairedRun], cluster_of: Mapping[Hashable, str] | None = None
    ) -> None:
        super().__init__(columns.accuracy, runs, cluster_of=cluster_of)
        self.columns = columns
        self.metric = MACRO_F1
        self.scale = Scale(low=0.0, high=1.0, lower_is_better=False)
        self.pass_fail = self.labelled = False
        self.names: list[str] = []
        """Each class by its number, as it is most often spelled."""
        self._numbers = {"": NO_CLASS}
        self.truth: dict[Hashable, int] = {}
        for each in self.runs:  # where runs disagree on a case's class, the earliest wins
            truths = zip(each.keys, self._numbered(each.run.texts(columns.truth)), strict=True)
            self.truth = {key: true for key, true in truths if true != NO_CLASS} | self.truth
        self._named = {each: self._read(each) for each in self.runs}

    def _numbered(self, cells: Sequence[str]) -> list[int]:
        number_of = {}
        for cell, _ in Counter(cells).most_common():
            if (key := label_key(cell)) not in self._numbers:
                self._numbers[key] = len(self.names)
                self.names.append(cell.strip())
            number_of[cell] = self._numbers[key]
        return [number_of[cell] for cell in cells]

    def _read(self, scores: ScoredRun) -> list[int]:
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
        guesses: Guesses = {}
        for key, named, trial in zip(scores.keys, self._named[scores], scores.run.trials, strict=True):
            if key in self.truth and (with_unscored or named != UNSCORED) and repeat in (None, trial.repeat):
                guesses.setdefault(key, []).append(named)
        return guesses

    def answers(self, guesses: Guesses) -> Answers:
        """`guesses`, which is not empty, as arrays. Two with their cases in one order number their units alike."""
        repeats = np.array([len(own) for own in guesses.values()])
        numbers: dict[Hashable, int] = {}
        units = [numbers.setdefault(self.cluster_of.get(key, key), len(numbers)) for key in guesses]
        return Answers(
            true=np.repeat([self.truth[key] for key in guesses], repeats),
            predicted=np.array([named for own in guesses.values() for named in own]),
            weight=np.repeat(1 / repeats, repeats),
            unit=np.repeat(units, repeats),
            classes=len(self.names),
        )

    def overall(self, scores: ScoredRun) -> Mean | None:
        """Over every case, so that leaving hard ones unscored does not raise it. None if no trial has a score."""
        return None if scores.unscored == len(scores.values) else self.at_worst(scores)

    def at_worst(self, scores: ScoredRun, cases: Collection[Hashable] | None = None) -> Mean | None:
        guesses = self.guesses(scores)
        if cases is not None:
            guesses = {key: guesses[key] for key in cases if key in guesses}
        if not guesses:
            return None
        answers = self.answers(guesses)
        clusters = len(answers.unit_sizes) if self.cluster_of else None
        return Mean(answers.macro_f1, macro_f1_interval(answers), len(guesses), clusters)

    def repeat_means(self, scores: ScoredRun) -> list[float]:
        repeats = dict.fromkeys(trial.repeat for trial in scores.run.trials)
        if len(repeats) < 2:
            return []
        of_each = (self.guesses(scores, repeat=repeat) for repeat in repeats)
        return [self.answers(guesses).macro_f1 for guesses in of_each if guesses]

    def by_class(self, scores: ScoredRun) -> list[ClassFigures]:
        """The classes that macro-F1 is the mean of, the lowest F1 first."""
        if not (guesses := self.guesses(scores)):
            return []
        totals = self.answers(guesses).totals
        figures = [
            ClassFigures(name, round(support), hits / named if named else None, hits / support, f1)
            for name, hits, support, named, f1 in zip(
                self.names, *totals.tolist(), f1_scores(*totals).tolist(), strict=True
            )
            if support
        ]
        return sorted(figures, key=lambda each: (each.f1, each.name))

    def confusions(self, scores: ScoredRun) -> list[Confusion]:
        """The wrong answers, the commonest first. Each repeat counts, and unscored trials do not."""
        guesses = self.guesses(scores, with_unscored=False)
        counts = Counter((self.truth[key], named) for key, own in guesses.items() for named in own)
        return [
            Confusion(self.names[true], None if named == NO_CLASS else self.names[named], count)
            for (true, named), count in counts.most_common()
            if named != true
        ]
