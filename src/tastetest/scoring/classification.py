"""Accuracy over a column of classes, with the class or classes that each answer names."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from ..core.call import split_reasoning
from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.scale import Scale, label_key
from ..core.table import as_text, column_key
from .labels import match_label, match_labels
from .metric import AnyText, Metric, Parameter
from .parsing import json_objects
from .text import split_list

PREDICTED = "predicted"
_NO_CLASS = "The answer names no single class."
_SEPARATOR = re.compile(r"[,;|\n]")
# A comma that is part of one name: "Yes, with conditions", "Billing, refunds", "1,000".
_ONE_NAME = re.compile(r"(?i:, (?:with|without|but|not|if|unless|please) )|^[A-Z][a-z][^,]*, [a-z]|\d,0\d\d\b")


@dataclass
class Classification(Metric):
    """The metric that `classification` makes. It cannot score until it is given the dataset's classes."""

    column: str = ""
    multilabel: bool | None = None
    classes: Sequence[str] = ()
    predict: Callable[[str], str | None] = lambda answer: None
    """The cell of `predicted` for an answer: its class or, with several labels a case, a JSON list of them."""

    def knowing(self, labels: Iterable[str]) -> "Classification":
        """A copy that can score, given the dataset's labels. Each class takes its most common spelling."""
        cells = list(labels)
        if self.multilabel or (self.multilabel is None and are_label_sets(set(cells))):
            return self._knowing_sets(cells)
        spellings = _spellings(cells)
        classes = sorted(spellings.values())
        by_parts = {label_set(label): label for label in classes if _SEPARATOR.search(label)}
        column = self.column
        # pandas saves the class 1 as 1.0 if the column has a blank, and a model answers 1.
        by_integer = {label.removesuffix(".0"): label for label in classes if re.fullmatch(r"-?\d+\.0", label)}

        @lru_cache(maxsize=4096)
        def predict(answer: str) -> str | None:
            text = _field_or_answer(answer, column)
            label = match_label(text, classes)
            if by_parts and not label:
                label = by_parts.get(label_set(text))
            if label:
                return label
            if by_integer:
                return by_integer.get(match_label(text, by_integer) or "")
            return None

        def accuracy(prediction: str, **truth: str) -> tuple[bool, str]:
            predicted = predict(prediction)
            expected = spellings[label_key(truth[column].strip())]
            if predicted is None:
                return False, f"{_NO_CLASS} Expected {expected}."
            if predicted != expected:
                return False, f"Expected {expected}, got {predicted}."
            return True, ""

        return replace(self, function=accuracy, classes=classes, predict=predict)

    def _knowing_sets(self, cells: Iterable[str]) -> "Classification":
        """Like `knowing`, where each cell holds any number of labels. An answer must give exactly those."""
        column = self.column
        spellings = _spellings(label for cell in cells for label in split_labels(cell))
        classes = sorted(spellings.values())
        if not classes:
            raise UsageError(f"No case has a label in '{column}'. Fill in the true labels.")

        @lru_cache(maxsize=4096)
        def predict(answer: str) -> str | None:
            labels = match_labels(_field_or_answer(split_reasoning(answer)[0], column), classes)
            return None if labels is None else json.dumps(sorted(_unless_none(labels)), ensure_ascii=False)

        def accuracy(prediction: str, **truth: str) -> tuple[bool, str]:
            predicted = predict(prediction)
            expected = {spellings[key] for key in label_set(truth[column])}
            if predicted is None:
                return False, f"The answer names no class. Expected {labels_text(expected)}."
            given = set(json.loads(predicted))
            if given != expected:
                return False, f"Expected {labels_text(expected)}; got {labels_text(given)}."
            return True, ""

        rules = {"several labels a case": 3}
        return replace(self, function=accuracy, classes=classes, predict=predict, helper_rules=rules)


def classification(column: str, *, multilabel: bool | None = None) -> Metric:
    """A metric named `accuracy`, for a task that answers with the label or labels in the dataset's `column`.

    It also writes the column `predicted`, from which come macro-F1, each class's precision and recall, and the
    worst confusions. The answer is read as by `match_label`. One that names no single class is wrong.

    Several labels a case, as in `joy, trust` or a JSON list, are scored as sets. `multilabel` says whether the
    column holds such sets, where its cells would mislead.
    """
    if not isinstance(column, str) or column_key(column) in ("", "prediction", "response", "model", "prompt"):
        raise UsageError(
            f"classification() takes the name of the column of true classes, which cannot be {column!r}. "
            'Write classification("label"), and if need be columns={"label": "its header"} in the Eval.'
        )
    parameters = [Parameter("prediction"), Parameter(column, AnyText)]
    scale = Scale(low=0, high=1, pass_fail=True)
    own_hash = digest("classification", column_key(column))
    return Classification("accuracy", match_label, parameters, own_hash, scale, column=column, multilabel=multilabel)


def split_labels(cell: str) -> list[str]:
    """The labels in a cell: the items of a list, or else its parts between commas, semicolons or bars."""
    items = _listed(cell)
    if items is None:
        items = _SEPARATOR.split(cell)
    return _unless_none([item.strip() for item in items if label_key(item)])


def label_set(cell: str) -> frozenset[str]:
    """The labels in a cell, normalized for comparison."""
    return frozenset(map(label_key, split_labels(cell)))


def labels_text(labels: Iterable[str]) -> str:
    """A set of labels, as it is shown."""
    return ", ".join(sorted(labels)) or "(none)"


def is_label_list(cell: str) -> bool:
    """Whether a cell is a list, as JSON or pandas writes one."""
    return _listed(cell) is not None


def are_label_sets(cells: Collection[str]) -> bool:
    """Whether a column's distinct cells hold several labels each, and not classes with a comma in their name.

    They do if one is a list, or has a part that is also a whole cell. They also do if one has only parts that other
    cells have too, unless each part keeps to its place, as in `high, urgent` and `low, urgent`.
    """
    if any(map(is_label_list, cells)):
        return True
    lists = {tuple(map(label_key, split_labels(cell))) for cell in cells if not _ONE_NAME.search(cell)}
    counts = Counter(label for labels in lists for label in labels)
    places = Counter(label for _, label in {placed for labels in lists for placed in enumerate(labels)})
    for labels in lists:
        if len(labels) < 2:
            continue
        if any((label,) in lists for label in labels):
            return True
        if all(counts[label] > 1 for label in labels) and any(places[label] > 1 for label in labels):
            return True
    return False


def _unless_none(labels: list[str]) -> list[str]:
    """`labels`, where the word "none" by itself is the empty set."""
    return [] if list(map(label_key, labels)) == ["none"] else labels


def _listed(cell: str) -> list[str] | None:
    if cell.lstrip().startswith("["):
        with suppress(ValueError):
            return split_list(cell)
    return None


def _spellings(labels: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each label, by its `label_key`."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(label.strip() for label in labels).most_common():
        if label:
            spellings.setdefault(label_key(label), label)
    return spellings


def _field_or_answer(answer: str, column: str) -> str:
    """The field named like `column` in the answer's last JSON object, or else the whole answer."""
    objects = json_objects(answer)
    if objects:
        for key, value in objects[-1].items():
            if column_key(key) == column_key(column):
                return as_text(value)
    return answer
