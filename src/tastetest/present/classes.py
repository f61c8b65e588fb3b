"""A classifier's macro-F1, its classes and its confusions, in words and for scripts."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..analysis.classes import ClassBoard, ClassFigures
from ..analysis.scoreboard import ScoredRun
from .blocks import MOST_GROUPS, Block, Grid, plural
from .figures import score_text

_WEAKEST_SHOWN = 15
_CONFUSIONS_SHOWN = 5


def macro_f1_line(board: ClassBoard, scores: ScoredRun) -> str:
    """Macro-F1 with its interval, and how many classes it is the mean of."""
    mean = board.overall(scores)
    if mean is None:
        return f"{board.metric}: 0 of {len(scores.values)} scored"
    value, low, high = (score_text(board, number) for number in (mean.value, *mean.interval))
    count = len(board.by_class(scores))
    line = (
        f"{board.metric}: {value} (95% interval {low} to {high}), over {count} {'class' if count == 1 else 'classes'}"
    )
    if scores.unscored:
        line += f", with {plural(scores.unscored, 'unscored row')} counted as wrong"
    return line


def describe_classes(board: ClassBoard, scores: ScoredRun) -> Iterator[Block]:
    """Each class, or the weakest of many, and then the commonest confusions."""
    classes = board.by_class(scores)
    shown = classes if len(classes) <= MOST_GROUPS else classes[:_WEAKEST_SHOWN]
    yield class_table(board, shown)
    if len(shown) < len(classes):
        yield f"These are the weakest {len(shown)} of {len(classes)}. `tastetest view` has them all."
    if (confusions := confusion_table(board, scores)).rows:
        yield "The commonest mistakes:"
        yield confusions


def class_table(board: ClassBoard, classes: Sequence[ClassFigures]) -> Grid:
    """A row for each class."""
    rows = [
        [
            each.name,
            f"{each.cases:,}",
            "-" if each.precision is None else f"{each.precision:.1%}",
            f"{each.recall:.1%}",
            f"{each.f1:.3f}",
        ]
        for each in classes
    ]
    return Grid([board.columns.truth, "cases", "precision", "recall", "F1"], rows)


def confusion_table(board: ClassBoard, scores: ScoredRun, most: int = _CONFUSIONS_SHOWN) -> Grid:
    """A row for each of the commonest confusions."""
    rows = [[each.true, each.predicted or "(no class)", f"{each.count:,}"] for each in board.confusions(scores)[:most]]
    return Grid(["true class", "taken for", "times"], rows)


def classes_json(board: ClassBoard, scores: ScoredRun) -> dict[str, Any]:
    """One run's entry under `classifiers` in the JSON of `compare`."""
    mean = board.overall(scores)
    return {
        "name": scores.run.name,
        "column": board.columns.truth,
        "macro_f1": mean.value if mean else None,
        "interval": mean.interval if mean else None,
        "unscored": scores.unscored,
        "classes": list(map(asdict, board.by_class(scores))),
        "confusions": list(map(asdict, board.confusions(scores))),
    }
