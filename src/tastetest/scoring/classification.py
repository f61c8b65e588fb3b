"""Accuracy over a column of classes, with the class or classes that each answer names."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ..core.call import split_reasoning
from ..core.errors import UsageError, log, shorten
from ..core.hashing import digest
from ..core.scale import Scale, label_key
from ..core.table import as_text, column_key
from .metric import AnyText, Metric, Parameter
from .parsing import HELPER_VERSIONS, json_objects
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
    sizes: Mapping[str, int] = field(default_factory=dict)
    """How many cases each class has, where a case has one."""
    predict: Callable[[str], str | None] = lambda answer: None
    """The cell of `predicted` for an answer: its class or, with several labels a case, a JSON list of them."""

    def knowing(self, labels: Iterable[str]) -> "Classification":
        """A copy that can score, given the dataset's labels. Each class takes its most common spelling."""
        cells = list(labels)
        are_sets = are_label_sets(set(cells)) if self.multilabel is None else self.multilabel
        if are_sets is None:
            raise UsageError(
                f"In '{self.column}', '{shorten(_seemingly_sets(cells)[0])}' could be one class or several labels. "
                f'Write classification("{self.column}", multilabel=False) if each cell is one class, '
                "or multilabel=True if it lists labels."
            )
        if are_sets:
            if self.multilabel is None and not any(map(is_label_list, cells)):
                log.info(
                    f"Each cell of '{self.column}' is read as a set of labels. Pass multilabel=False to "
                    "classification() if each is one class, or multilabel=True to drop this notice."
                )
            return self._knowing_sets(cells)
        from .labels import match_label  # here, since every run imports this file and the patterns are slow to compile

        spellings = _spellings(cells)
        classes = sorted(spellings.values())
        by_parts = {label_set(label): label for label in classes if _SEPARATOR.search(label)}
        column = self.column
        # pandas saves the class 1 as 1.0 if the column has a blank, and a model answers 1.
        by_integer = {label.removesuffix(".0"): label for label in classes if re.fullmatch(r"-?\d+\.0", label)}

        def read(answer: str) -> str | None:
            text = _field_or_answer(answer, column)
            label = match_label(text, classes)
            if by_parts and not label:
                label = by_parts.get(label_set(text))
            if label:
                return label
            if by_integer:
                return by_integer.get(match_label(text, by_integer) or "")
            return None

        predict = _cached(read)

        def accuracy(prediction: str, **truth: str) -> tuple[bool, str]:
            expected = spellings[label_key(truth[column].strip())]
            predicted = expected if predict(prediction) == expected else read(prediction)
            if predicted is None:
                return False, f"{_NO_CLASS} Expected {expected}."
            if predicted != expected:
                return False, f"Expected {expected}, got {predicted}."
            return True, ""

        sizes = Counter(spellings.get(label_key(cell.strip()), "") for cell in cells)
        return replace(self, function=accuracy, classes=classes, sizes=sizes, predict=predict)

    def _knowing_sets(self, cells: Iterable[str]) -> "Classification":
        """Like `knowing`, where each cell holds any number of labels. An answer must give exactly those."""
        from .label_sets import OBJECT_LIST, match_labels

        column = self.column
        spellings = _spellings(label for cell in cells for label in split_labels(cell))
        classes = sorted(spellings.values())
        if not classes:
            raise UsageError(f"No case has a label in '{column}'. Fill in the true labels.")

        def read(answer: str, expected: Collection[str] | None = None) -> str | None:
            text = split_reasoning(answer)[0]
            if not OBJECT_LIST.match(text) and len(json_objects(text)) == 1:  # of several, each may hold a label
                text = _field_or_answer(text, column)
            labels = match_labels(text, classes, expected)
            return None if labels is None else json.dumps(sorted(_unless_none(labels)), ensure_ascii=False)

        predict = _cached(read)

        def accuracy(prediction: str, **truth: str) -> tuple[bool, str]:
            expected = {spellings[key] for key in label_set(truth[column])}
            predicted = predict(prediction)
            if predicted is None or set(json.loads(predicted)) != expected:
                predicted = read(prediction, expected)
            if predicted is None:
                return False, f"The answer names no class. Expected {labels_text(expected)}."
            given = set(json.loads(predicted))
            if given != expected:
                return False, f"Expected {labels_text(expected)}; got {labels_text(given)}."
            return True, ""

        rules = self.helper_rules | {"several labels a case": 4}
        return replace(self, function=accuracy, classes=classes, predict=predict, helper_rules=rules)


def classification(column: str, *, multilabel: bool | None = None) -> Metric:
    """A metric named `accuracy`, for a task that answers with the label or labels in the dataset's `column`.

    It also writes the column `predicted`, from which come macro-F1, each class's precision and recall, and the
    worst confusions. The answer is read as by `match_label`. One that names no single class is wrong.

    Several labels a case, as in `joy, trust` or a JSON list, are scored as sets. `multilabel` says whether the
    column holds such sets. It is required where the cells leave that open, as `France` and `Paris, France` do.
    """
    if not isinstance(column, str) or column_key(column) in ("", "prediction", "response", "model", "prompt"):
        raise UsageError(
            f"classification() takes the name of the column of true classes, which cannot be {column!r}. "
            'Write classification("label"), and if need be columns={"label": "its header"} in the Eval.'
        )
    from .labels import match_label

    parameters = [Parameter("prediction"), Parameter(column, AnyText)]
    scale = Scale(low=0, high=1, pass_fail=True)
    own_hash = digest("classification", column_key(column))
    rules = {"match_label": HELPER_VERSIONS["match_label"]}
    return Classification(
        "accuracy", match_label, parameters, own_hash, scale, helper_rules=rules, column=column, multilabel=multilabel
    )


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


def are_label_sets(cells: Collection[str]) -> bool | None:
    """Whether a column's distinct cells hold several labels each, or classes with a comma in their name.

    None if they could be either. `France` beside `Paris, France` has the same shape as `Joy` beside `Trust, Joy`,
    so names with capitals are sets only if some come in two orders, or all of them also stand alone.
    """
    if any(map(is_label_list, cells)):
        return True
    lists = {tuple(map(label_key, split_labels(cell))) for cell in cells}
    several = [labels for labels in lists if len(labels) > 1]
    if len(set(map(frozenset, several))) < len(several):
        return True
    suspects = _seemingly_sets(cells)
    if not suspects:
        return False
    if all((label,) in lists for labels in several for label in labels):
        return True
    # As in a list of places, no first part stands alone or comes last.
    is_hierarchy = {labels[0] for labels in several}.isdisjoint(labels[-1] for labels in lists if labels)
    if is_hierarchy or any("," in cell and cell.lower() != cell for cell in suspects):
        return None
    return True


def _seemingly_sets(cells: Iterable[str]) -> list[str]:
    """The cells with a part that is also a whole cell, or with only parts that other cells have too.

    The latter do not count if each part keeps to its place, as in `high, urgent` and `low, urgent`.
    """
    parts = {cell: tuple(map(label_key, split_labels(cell))) for cell in sorted(set(cells))}
    lists = set(parts.values())
    counts = Counter(label for labels in lists for label in labels)
    places = Counter(label for _, label in {placed for labels in lists for placed in enumerate(labels)})
    found = []
    for cell, labels in parts.items():
        alone = [(label,) in lists for label in labels]
        if len(labels) < 2 or (_ONE_NAME.search(cell) and not all(alone)):
            continue
        are_shared = all(counts[label] > 1 for label in labels) and any(places[label] > 1 for label in labels)
        if any(alone) or are_shared:
            found.append(cell)
    return found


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
    if objects and not answer.lstrip().startswith("["):
        for key, value in objects[-1].items():
            if column_key(key) == column_key(column):
                return as_text(value)
    return answer


def _cached(read: Callable[[str], str | None]) -> Callable[[str], str | None]:
    """`read` with a cache, and without the helpers' notes. To leave its notes, a failed answer is read again."""

    @lru_cache(maxsize=4096)
    def predict(answer: str) -> str | None:
        return Context().run(read, answer)

    return predict
