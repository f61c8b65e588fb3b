"""Accuracy over a column of classes, with the class that each answer names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.scale import Scale, label_key
from ..core.table import as_text, column_key
from .labels import match_label
from .metric import AnyText, Metric, Parameter
from .parsing import json_objects

PREDICTED = "predicted"
_NO_CLASS = "The answer names no single class."


@dataclass
class Classification(Metric):
    """The metric that `classification` makes. It cannot score until it is given the dataset's classes."""

    column: str = ""
    classes: Sequence[str] = ()
    predict: Callable[[str], str | None] = lambda answer: None

    def knowing(self, labels: Iterable[str]) -> "Classification":
        """A copy that can score, given the dataset's labels. Each class takes its most common spelling."""
        spellings: dict[str, str] = {}
        counts = Counter(label.strip() for label in labels)
        for label, _ in counts.most_common():
            if label:
                spellings.setdefault(label_key(label), label)
        classes = sorted(spellings.values())
        column = self.column
        # pandas saves the class 1 as 1.0 if the column has a blank, and a model answers 1.
        by_integer = {label.removesuffix(".0"): label for label in classes if re.fullmatch(r"-?\d+\.0", label)}

        @lru_cache(maxsize=4096)
        def predict(answer: str) -> str | None:
            text = _field_or_answer(answer, column)
            label = match_label(text, classes)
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


def classification(column: str) -> Metric:
    """A metric named `accuracy`, for a task that answers with one of the labels in the dataset's `column`.

    It also writes the column `predicted`, from which come macro-F1, each class's precision and recall, and the
    worst confusions. The answer is read as by `match_label`. One that names no single class is wrong.
    """
    if not isinstance(column, str) or column_key(column) in ("", "prediction", "response", "model", "prompt"):
        raise UsageError(
            f"classification() takes the name of the column of true classes, which cannot be {column!r}. "
            'Write classification("label"), and if need be columns={"label": "its header"} in the Eval.'
        )
    parameters = [Parameter("prediction"), Parameter(column, AnyText)]
    scale = Scale(low=0, high=1, pass_fail=True)
    own_hash = digest("classification", column_key(column))
    return Classification("accuracy", match_label, parameters, own_hash, scale, column=column)


def _field_or_answer(answer: str, column: str) -> str:
    """The field named like `column` in the answer's last JSON object, or else the whole answer."""
    objects = json_objects(answer)
    if objects:
        for key, value in objects[-1].items():
            if column_key(key) == column_key(column):
                return as_text(value)
    return answer
