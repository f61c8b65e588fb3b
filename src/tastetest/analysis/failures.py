"""The failures of runs: why each trial failed, how many are of each kind, and where the expected answer is doubtful."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ..core.errors import UsageError, listed, unknown
from ..core.notation import is_plain_number
from ..core.run import Role, Run
from ..core.scale import label_key
from ..core.table import column_key
from ..store.columns import is_named_like_an_expected_answer
from ..store.files import script_name
from ..store.kinds import OTHER, FailureKinds
from ..store.labels import LABEL, Labels
from .classes import ClassBoard
from .overview import settings_of
from .pairing import PairedRun, case_columns
from .scoreboard import Scoreboard
from .usage import Cost, usage_metric

_FEWEST_UNNAMED = 3
"""Two files that name no model are most often one model, before and after a change."""
_MOST_OPTIONS = 26
_WHOLE_ANSWERS = ("", "stop", "tool_calls")


@dataclass
class Failures:
    """The trials of a run that a metric or a label failed, or that crashed."""

    run: Run
    checked: int = 0
    """How many trials have a score or a label, or crashed. Of the others, it is not known whether they failed."""
    why: dict[int, list[str]] = field(default_factory=dict)
    """By the row of each failure, what failed it, with the reason."""
    notes: dict[int, str] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)
    """What counts as a failure, in words."""

    @property
    def rows(self) -> list[int]:
        return sorted(self.why)


@dataclass
class Explanation:
    """What `explain` made of a run's failures. Each has a kind, or else is in `not_sorted`."""

    failures: Failures
    model: str
    sampled: int = 0
    """From how many failures the kinds were proposed."""
    kinds: FailureKinds | None = None
    """None if none were proposed."""
    reasons: dict[int, str] = field(default_factory=dict)
    """By row, why the model chose its kind."""
    evidence: dict[int, list[str]] = field(default_factory=dict)
    """By row, what the model saw that a judge sees only if its rubric names it, such as `transcript`."""
    not_sorted: dict[int, str] = field(default_factory=dict)
    """By row, the error that left it without a kind."""
    costs: list[Cost] = field(default_factory=list)
    halted: str | None = None
    path: Path | None = None

    def rows_by_kind(self) -> dict[str, list[int]]:
        """The rows of each kind: the commonest first, and `OTHER` last."""
        if self.kinds is None:
            return {}
        rows: dict[str, list[int]] = {name: [] for name in self.kinds.descriptions}
        for row, name in self.kinds.by_row.items():
            if name is not None:
                rows[name].append(row)
        return dict(sorted(rows.items(), key=lambda kind: (kind[0] == OTHER, -len(kind[1]))))


@dataclass
class Doubtful:
    """The cases whose cell in `column` is in doubt, each with the answer that all the runs gave."""

    metric: str
    column: str
    answers: dict[Hashable, str]
    models: int | None
    """How many different models the runs have. None for files that do not say."""


def find_failures(run: Run, metrics: Sequence[str], passing: Sequence[str], better: Mapping[str, str]) -> Failures:
    """The failures on `metrics`, or else on every metric and by the labels. Crashes always count.

    `passing` and `better` are `--pass` and `--better`. Raises UsageError if nothing says which trials failed.
    """
    if not run.columns_of(Role.ANSWER):
        run.require("response", "The answers are needed to tell how they fail.")
    labels = Labels(run).current()
    failures = Failures(run, notes={row: label.note for row, label in labels.items() if label.note})
    checked: set[int] = set()

    def count(rule: str, passes: Mapping[int, bool | None], why: Mapping[int, str]) -> None:
        for row, passed in passes.items():
            if passed is not None:
                checked.add(row)
            if passed is False:
                failures.why.setdefault(row, []).append(why[row])
        if any(passed is not None for passed in passes.values()):
            failures.rules.append(rule)

    names = [name for name in metrics or run.metrics if column_key(name) != column_key(LABEL)]
    for board in _scoreboards(run, names, passing, better):
        scores, reasons = run.texts(board.metric), run.texts(f"{board.metric}_reason")
        why = {}
        for row, (score, reason) in enumerate(zip(scores, reasons, strict=True)):
            why[row] = f"{board.metric} gave {score}. {reason}".strip()
        count(_rule(board), dict(enumerate(board.passes_or_better_half(board.runs[0]))), why)
    if not metrics or len(names) < len(metrics):
        verdicts = {row: label.value == "pass" for row, label in labels.items() if label.value}
        count("you labelled it a fail", verdicts, dict.fromkeys(verdicts, "A person labelled it a fail."))
    crashes = {row: f"The app crashed: {trial.error}" for row, trial in enumerate(run.trials) if trial.output.crashed}
    count("the task crashed", dict.fromkeys(crashes, False), crashes)

    if not checked:
        lacks = f"no score in {listed(metrics)}" if metrics else "no scores and no labels"
        file = run.path or run.name
        raise UsageError(
            f"{run.name} has {lacks}, so nothing says which answers failed. Label some answers in "
            f"`tastetest view {file}`, or score them with `{script_name()} score {file}`. "
            "If a column already holds scores, name it with --metric COLUMN."
        )
    failures.checked = len(checked)
    return failures


def _scoreboards(run: Run, names: Sequence[str], passing: Sequence[str], better: Mapping[str, str]) -> list[Scoreboard]:
    """A scoreboard for each metric. A number in `passing` is the pass mark of those whose range holds it."""
    for name in better:
        if name and name not in names:
            raise unknown("metric", name, names)
    marks = [text for text in passing if is_plain_number(text)]
    if len(marks) > 1:
        raise UsageError("Give --pass one pass mark. With --metric, it applies to that metric alone.")
    words = [text for text in passing if text not in marks]
    unused, boards = set(passing), []
    for name in dict.fromkeys(names):
        if usage_metric(name):
            raise UsageError(f"'{name}' is no grade, so it fails no answer. Give --metric a column of scores.")
        paired = PairedRun(run, list(range(len(run.trials))))
        board = Scoreboard(name, [paired], words, better.get(name, better.get("")))
        unused -= {word for word in words if label_key(word) in map(label_key, board.scale.passing)}
        for mark in marks:
            if not board.pass_fail and board.low <= float(mark) <= board.high:
                board.scale = replace(board.scale, pass_at=float(mark), lower_is_better=board.direction < 0)
                unused.discard(mark)
        boards.append(board)
    for name in better:
        if all(board.labelled for board in boards if name in ("", board.metric)):
            raise UsageError(
                f"--better is for numbers, and {name or 'no metric here'} gives {'labels' if name else 'them'}. "
                "Say which labels pass with --pass LABEL."
            )
    if unused:
        raise UsageError(
            f"--pass {listed(sorted(unused))} fits no metric of {run.name}. Give a label or a grade of one."
        )
    return boards


def _rule(board: Scoreboard) -> str:
    """In words, when this metric fails an answer."""
    if board.scale.pass_at is not None:
        return f"{board.metric} is {'above' if board.scale.lower_is_better else 'below'} {board.scale.pass_at:g}"
    if board.pass_fail:
        return f"{board.metric} failed it"
    side = "below" if board.direction > 0 else "above"
    return f"{board.metric} is {side} {(board.low + board.high) / 2:g} (the middle of its range; --pass sets a mark)"


def find_doubtful(boards: Sequence[Scoreboard], classes: ClassBoard | None) -> Doubtful | None:
    """Look on the first metric that passes or fails an answer against an expected one. None if no case is in doubt.

    One model repeats its own mistakes, so it takes two. Where only two answers are possible, all that fail are the
    same, and agreeing says nothing.
    """
    runs = [each.run for each in boards[0].runs]
    if len(runs) < 2:
        return None
    models = [settings_of(run).get("model", "") for run in runs]
    named = len(set(models) - {""})
    if named >= 2:
        fewest = 2
    elif not named and not any(run.record.eval for run in runs):
        models, fewest = [str(place) for place in range(len(runs))], _FEWEST_UNNAMED
    else:
        return None
    for board in boards:
        board = board.uncorrected
        if not board.is_grade or board.passes(board.runs[0]) is None:
            continue
        is_accuracy = classes is not None and classes.score_column == board.metric
        column = classes.columns.truth if classes and is_accuracy else _expected_column(runs[0], board.metric)
        if column:
            answers = _shared_failures(board, column, classes if is_accuracy else None, models, fewest)
            return Doubtful(board.metric, column, answers, named or None) if answers else None
    return None


def _expected_column(run: Run, metric: str) -> str | None:
    """The column of expected answers, among those that the metric is known to read, or else among all."""
    columns = case_columns(run)
    record = run.record.metrics.get(metric)
    if record and record.reads is not None:
        columns = [name for name in columns if name in record.reads]
    return next(filter(is_named_like_an_expected_answer, columns), None)


def _shared_failures(
    board: Scoreboard, column: str, classes: ClassBoard | None, models: Sequence[str], fewest: int
) -> dict[Hashable, str]:
    """The cases whose trials all fail with one answer, and come from at least `fewest` of the runs' `models`."""
    base = board.runs[0]
    expected = dict(zip(base.keys, base.run.texts(column), strict=True))
    options = {label_key(cell): cell.strip() for cell in set(expected.values()) if cell.strip()}
    if len(options) <= 2:
        return {}

    failing = {key for key, cell in expected.items() if cell.strip()}
    for scores in board.runs:
        failing -= {scores.keys[row] for row in board.misread(scores)}
        for key, passed, trial in zip(scores.keys, board.passes(scores) or (), scores.run.trials, strict=True):
            if passed is not False or trial.output.error or (trial.output.finish_reason or "") not in _WHOLE_ANSWERS:
                failing.discard(key)

    read = _answer_reader(sorted(options.values()), are_options=len(options) <= min(_MOST_OPTIONS, len(expected) / 2))
    given: defaultdict[Hashable, list[str]] = defaultdict(list)
    models_of = defaultdict(set)
    for scores, model in zip(board.runs, models, strict=True):
        guesses = classes.guesses(classes.scores_of(scores.run)) if classes else {}
        for key, trial in zip(scores.keys, scores.run.trials, strict=True):
            if key not in failing:
                continue
            models_of[key].add(model)
            if classes:
                given[key] += [classes.names[guess] if guess >= 0 else "" for guess in guesses.get(key, ())]
            else:
                given[key].append(read(trial.output.text))

    found = {}
    for key, answers in given.items():
        distinct = set(map(label_key, answers))
        if len(distinct) != 1 or len(models_of[key] - {""}) < fewest:
            continue
        # An answer that is the expected one and still fails casts doubt on the metric instead.
        if distinct.isdisjoint({"", label_key(read(expected[key]))}):
            found[key] = answers[0]
    return found


def _answer_reader(expected: Collection[str], *, are_options: bool) -> Callable[[str], str]:
    """A function that gives what a reply comes to, in the terms of the expected answers. Empty if that is unclear."""
    from ..scoring.final_number import final_number  # here, since their patterns are slow to compile
    from ..scoring.labels import match_label

    are_numbers = all(is_plain_number(cell.replace(",", "")) for cell in expected)

    @cache
    def read(text: str) -> str:
        if are_numbers:
            number = final_number(text)
            return "" if number is None else f"{number:.15g}"
        if are_options:
            return match_label(text, expected) or ""
        return " ".join(text.split())

    return read
