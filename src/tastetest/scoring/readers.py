"""What the helpers that read a reply share: they skip its reasoning, and the summary counts what they cannot read."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar, cast

from ..core.call import split_reasoning

P = ParamSpec("P")
T = TypeVar("T")

RULES = {"final_number": 2, "match_keywords": 2, "match_label": 2, "match_words": 2, "words": 2}
RULES |= {"evaluer_pipeline": 2}  # it reaches match_keywords only through another function
"""The edition of each helper whose results have changed since the first. Runs are compared only within one."""

readings: ContextVar[list[tuple[str, bool]] | None] = ContextVar("tastetest_readings", default=None)
"""While a metric runs: each text that a helper was given, and whether it could be read."""


def reader(helper: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """For a helper whose first argument is the reply, named `text`, and which gives None for what it cannot read."""

    @wraps(helper)
    def read(text: str, *arguments: P.args, **keywords: P.kwargs) -> T:
        value = helper(split_reasoning(text)[0], *arguments, **keywords)
        if (noted := readings.get()) is not None:
            noted.append((text, value is not None))
        return value

    return cast("Callable[Concatenate[str, P], T]", read)
