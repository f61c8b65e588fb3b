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
    """It can score only once it has been given the dataset's classes."""

    column: str = ""
    classes: Sequence[str] = ()
    predict: Callable[[str], str | None] = lambda answer: None

    def knowing(self, labels: Iterable[str]) -> "Classification":
        """The metric for these labels. Spellings of one label are one class, written as the commonest is."""
        spellings: dict[str, str] = {}
        for label, _ in Counter(filter(None, map(str.strip, labels))).most_common():
            spellings.setdefault(label_key(label), label)
        classes, column = sorted(spellings.values()), self.column

        # pandas saves the class 1 as 1.0 if the column has a blank, and a model answers 1.
        whole = {label.removesuffix(".0"): label for label in classes if re.fullmatch(r"-?\d+\.0", label)}

        def read(text: str) -> str | None:
            return match_label(text, classes) or (whole.get(match_label(text, whole) or "") if whole else None)

        @lru_cache(maxsize=4096)
        def predict(answer: str) -> str | None:
            for fields in json_objects(answer)[-1:]:
                for key, value in fields.items():
                    if column_key(key) == column_key(column):
                        return read(as_text(value))
            return read(answer)

        def accuracy(prediction: str, **truth: str) -> tuple[bool, str]:
            named, expected = predict(prediction), spellings[label_key(truth[column].strip())]
            if named is None:
                return False, f"{_NO_CLASS} Expected {expected}."
            return named == expected, "" if named == expected else f"Expected {expected}, got {named}."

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
    scale, own_hash = Scale(low=0, high=1, pass_fail=True), digest("classification", column_key(column))
    return Classification("accuracy", match_label, parameters, own_hash, scale, column=column)
