"""A trial: one case, variant and repeat, with its output, its calls and its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .call import Call

WENT_ON_WITHOUT = "it went on without a reply from"
"""The start of the error for a task that returned a text although one of its model calls failed."""
CRASHED = "crashed"
"""The finish reason of a task that raised although all its calls succeeded. It is scored as a wrong answer."""


class Shape(NamedTuple):
    """How to read back what a task returned from its text cells."""

    answer_key: str = ""
    """The answer's key, if the task returned it in a dict beside other values."""
    answer_is_json: bool = False
    texts: tuple[str, ...] = ()
    """The keys of the other values that were text."""
    values: tuple[str, ...] = ()
    """The keys of those that were not."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Shape":
        return cls(stored["answer_key"], stored["answer_is_json"], tuple(stored["texts"]), tuple(stored["values"]))


PLAIN_TEXT = Shape()


@dataclass(slots=True)
class Output:
    """What the task gave: its answer and any other values, or else the `error` that left it without one."""

    text: str = ""
    error: str = ""
    finish_reason: str = ""
    extras: Mapping[str, Any] | None = None
    shape: Shape | None = None
    """None for a stored answer where it is not known."""
    returned: Any = None
    """The answer and the other values as the task returned them. It is dropped once they are scored."""

    @property
    def crashed(self) -> bool:
        return self.finish_reason == CRASHED


@dataclass(slots=True)
class Usage:
    """The time, tokens and cost of a trial's calls. The first fields are the tested model's. None means unknown."""

    model: str = ""
    latency_s: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None
    steps: int | None = None
    """How many turns of conversation the task asked for, from any model."""
    other_model: str = ""
    """The task's other models, such as a simulated user."""
    other_cost_usd: float | None = None
    judge_model: str = ""
    judge_cost_usd: float | None = None
    first_token_s: float | None = None
    """That of the first streamed call to the model under test."""
    unpriced_calls: int | None = None
    """How many of the task's calls may have cost more than the figures hold. With any, the costs are only a part."""


MAY_BE_MISREAD = "may be misread"
"""The `error` of a score that another reading of the answer makes the best, or no longer the best. CSVs hold it."""
PASSED_AS_COMMITTED = "passed as committed"
"""In a `check`: the `error` of a baseline's answer that fails today's grading, but may have been right for its code."""


class Score(NamedTuple):
    """A number or a label. With no `value` the trial is unscored, and `error` says why. A value may have one too."""

    value: float | str | None
    reason: str = ""
    error: str = ""
    unreadable: bool = False
    """Whether the metric could not read the answer. It is counted in the record, and is no part of the CSV."""
    meant: str = ""
    """If a classifier's answer may be misread: the class that it would have to mean. It is not stored."""

    @property
    def may_be_misread(self) -> bool:
        """Whether no verdict may rest on it."""
        return self.error in (MAY_BE_MISREAD, PASSED_AS_COMMITTED)

    @property
    def is_real(self) -> bool:
        """Whether the metric read the answer and gave it this value."""
        return self.value is not None and not self.unreadable


@dataclass(slots=True)
class Trial:
    """One run of the task on one case, and its scores."""

    repeat: int
    """Counted from 1."""
    output: Output
    usage: Usage = field(default_factory=Usage)
    scores: Mapping[str, Score] = field(default_factory=dict)
    """By metric. Empty where there was no answer to score."""
    calls: Sequence[Call] = ()
    """Emptied once they are stored, so that a large run stays small. `store.calls` reads them back."""
    draw_order: int | None = None
    """The case's place in the random order of a run that could stop early."""
    replayed: bool = False
    """In a `check`: whether the task made calls, the baseline answered them all, and no other host was used."""

    @property
    def scored(self) -> bool:
        """Whether it has scores, and every one has a value."""
        for score in self.scores.values():  # it is asked often, and `all` takes three times as long
            if score.value is None:
                return False
        return bool(self.scores)

    @property
    def has_error(self) -> bool:
        """Whether something went wrong, other than a doubt about how the answer was read."""
        if self.output.error:
            return True
        return any(score.error and not score.may_be_misread for score in self.scores.values())

    @property
    def error(self) -> str:
        """Why there is no answer, or else what went wrong in each metric."""
        problems = [f"{name}: {score.error}" for name, score in self.scores.items() if score.error]
        return self.output.error or "; ".join(problems)
