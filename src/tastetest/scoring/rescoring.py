"""Runs a metric again, to see what its score owes to how a helper read the answer.

It may pass only because `None == None`, and may pass or fail only because the answer was not read as it was meant.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence

from ..core.trial import MAY_BE_MISREAD, Score, Trial
from .classification import Classification
from .metric import Metric
from .parsing import HelperNotes
from .text import words

_FAR_MORE = 1.5
_NO_NUMBERS = "Neither the answer nor what it was compared with is a number."

Rerun = Callable[[HelperNotes, Mapping[str, object]], Awaitable[dict[str, Score]]]
"""Runs the metric again, with these notes and with some arguments changed."""


class NoNumber(float):
    """A stand-in for None that equals nothing, and notes when it is compared with another missing number."""

    notes: HelperNotes

    def __eq__(self, other: object) -> bool:
        self.notes.compared_nones |= other is None or isinstance(other, NoNumber)
        return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(None)  # so that a set compares them too

    def __bool__(self) -> bool:
        return False


async def without_empty_matches(
    scores: dict[str, Score],
    numberless: frozenset[str],
    answer: str,
    arguments: Mapping[str, object],
    rerun: Rerun,
) -> dict[str, Score]:
    """A metric's `scores`, less any that come of `None == None` between the `numberless` texts.

    First the answer's None gets a stand-in. A score that this
    changes is replaced, unless another expected text changes it too: the metric has then fallen back on the texts.
    """
    cells = {name: cell.strip() for name, cell in arguments.items() if isinstance(cell, str) and cell != answer}
    not_cells = numberless - set(cells.values())
    probe = HelperNotes(probed={text for text in not_cells if text in answer} or not_cells or numberless)
    unequal = await rerun(probe, {})
    values = {column: unequal.get(column, Score(None)).value for column in scores}
    suspect = [column for column, score in scores.items() if values[column] != score.value]
    if not (probe.compared_nones and suspect):
        return scores

    changed = {}
    for text in sorted(filter(None, numberless), key=len):
        for name, cell in cells.items():
            if text in cell:
                changed[name] = cell.replace(text, "?")
    unrelated = dict(scores)
    if changed:
        unrelated |= await rerun(HelperNotes(), changed)
    checked = dict(scores)
    for column in suspect:
        if unrelated[column].value == scores[column].value:
            error = _NO_NUMBERS if values[column] is None else ""
            checked[column] = Score(values[column], _NO_NUMBERS, error, unreadable=True)
    return checked


async def with_misreadings_marked(
    scores: dict[str, Score],
    metric: Metric,
    notes: HelperNotes,
    answer: str,
    arguments: Mapping[str, object],
    rerun: Rerun,
) -> dict[str, Score]:
    """The `scores`, with a mark on each that another reading of the answer makes the best, or no longer the best."""
    scored = {column for column, score in scores.items() if score.value is not None}
    best = {column for column in scored if metric.is_best(scores[column], column)}
    marked = dict(scores)
    for columns, readings in ((scored - best, notes.other_readings), (set(best), notes.unsettled)):
        if not columns:
            continue
        for key, value in _of_the_answer(readings, answer, arguments):
            for column, score in (await rerun(HelperNotes(assumed={key: value}), {})).items():
                if column in columns and metric.is_best(score, column) != (column in best):
                    columns.remove(column)
                    # A reply that names a label may mean it, whatever the same words meant in other cases.
                    is_named = isinstance(value, str) and set(words(value.replace("_", " "))) <= set(words(answer))
                    meant = "" if is_named else _as_class(metric, value)
                    marked[column] = scores[column]._replace(error=MAY_BE_MISREAD, meant=meant)
            if not columns:
                break
    return marked


def _of_the_answer(
    readings: Mapping[tuple[str, str], Iterable[object]], answer: str, arguments: Mapping[str, object]
) -> Iterator[tuple[tuple[str, str], object]]:
    """Each reading after its key, but for those of an expected answer."""
    cells = [cell for cell in arguments.values() if isinstance(cell, str) and cell != answer]
    for (helper, text), values in readings.items():
        if text == answer or not any(text.strip() in cell for cell in cells):
            for value in values:
                yield (helper, text), value


def _as_class(metric: Metric, value: object) -> str:
    """A classifier's label or labels. Empty for letters and digits, which may be other options in each case."""
    if not isinstance(metric, Classification) or all(len(label) == 1 for label in metric.classes):
        return ""
    return repr(sorted(value) if isinstance(value, list) else value)


def wording(trial: Trial) -> str:
    """An answer without its case and punctuation."""
    return " ".join(words(trial.output.text)) or trial.output.text


def keep_one_meaning(trials: Sequence[Trial], column: str, metric: Classification) -> None:
    """Where several cases got the same answer, keep the marks only of those whose label is the commonest among them.

    The same words mean one label at most. So "Delivery" may be right every time, and nonsense cannot be.
    A rare label keeps its marks too, if far more of its own cases got those words.
    """
    marked: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        score = trial.scores.get(column)
        if score and score.meant:
            marked[wording(trial)].append(trial)
    sizes = {_as_class(metric, label): size for label, size in metric.sizes.items()}
    for alike in marked.values():
        counts = Counter(trial.scores[column].meant for trial in alike)
        shares = {meant: count / sizes.get(meant, len(trials)) for meant, count in counts.items()}
        ((commonest, _),) = counts.most_common(1)
        for trial in alike:
            meant = trial.scores[column].meant
            if meant != commonest and shares[meant] < _FAR_MORE * shares[commonest]:
                trial.scores = {**trial.scores, column: trial.scores[column]._replace(error="", meant="")}
