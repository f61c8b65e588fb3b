"""The blind queue, which draws a fair sample of trials to label, and the judge's agreement with those labels."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from ..core.hashing import digest
from ..core.table import column_key
from ..core.trial import Trial
from ..stats.intervals import Interval, wilson
from ..store.labels import LABEL, Label, Labels
from ..store.trial_names import lasting_case_names
from .pairing import PairedRun
from .scoreboard import Scoreboard, judges_scoreboard


class BlindQueue:
    """One trial of each case and run, in an order that looks at no answer and no score.

    A case's place follows from its name alone, so runs that are labelled apart still draw the same cases.
    """

    def __init__(self, runs: Sequence[PairedRun]) -> None:
        self._runs = runs
        self._rows = [_first_answers(each) for each in runs]
        self._lots: dict[Hashable, str] = {}
        for each, rows in zip(runs, self._rows, strict=True):
            if new := rows.keys() - self._lots.keys():
                names = lasting_case_names(each.run)
                self._lots |= {case: digest("queue", names[row] or row) for case, row in rows.items() if case in new}
        self._cases = sorted(self._lots, key=self._lots.__getitem__)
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
            waiting.sort(key=lambda index: digest(self._lots[case], self._runs[index].run.name))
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


def _first_answers(paired: PairedRun) -> dict[Hashable, int]:
    """For each case, the row of its earliest repeat that has an answer."""
    trials = paired.run.trials
    rows: dict[Hashable, int] = {}
    for row, (case, trial) in enumerate(zip(paired.keys, trials, strict=True)):
        if has_answer(trial) and (case not in rows or trial.repeat < trials[rows[case]].repeat):
            rows[case] = row
    return rows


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
    assumed = None if board.pass_fail or board.scale.pass_at is not None else (board.low + board.high) / 2
    mark = next(mark for mark in (board.scale.pass_at, assumed, 0.5) if mark is not None)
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
