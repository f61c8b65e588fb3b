"""What one trial (a case, a variant and a repeat) yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import RowError
from ..models.types import MAX_REPLY_CHARS, Completion
from ..scoring.metric import Score
from ..store.record import CONTEXTS
from ..tables import as_text


@dataclass(slots=True)
class Answer:
    text: str = ""
    error: str = ""  # set when there is no answer to score
    finish_reason: str = ""
    latency_s: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None
    model: str | None = None
    extras: Mapping[str, str] | None = None

    @classmethod
    def from_result(cls, result: Any) -> "Answer":
        """From what a task returned: text, anything that JSON can hold, or a dict with its `response`."""
        extras = None
        if isinstance(result, Mapping) and (key := next((k for k in ("response", "answer") if k in result), None)):
            extras = {str(name): as_text(value) for name, value in result.items() if name != key}
            if "contexts" in extras:
                extras.setdefault(CONTEXTS, extras.pop("contexts"))
            result = result[key]
        if result is None:
            raise RowError("the task returned None. Return the answer")
        text = as_text(result)
        if max(map(len, [text, *(extras or {}).values()])) > MAX_REPLY_CHARS:
            raise RowError(f"the answer is over the limit of {MAX_REPLY_CHARS:,} characters")
        return cls(text, finish_reason="stop", extras=extras)

    def add_calls(self, replies: Sequence[Completion], model: str | None) -> None:
        """Take the figures of the calls behind this answer. Their time leaves out waits and retries."""
        models = dict.fromkeys(reply.model for reply in replies)
        self.model = model if model in models else " + ".join(models)
        self.latency_s = total([reply.latency_s for reply in replies])
        self.input_tokens = total([reply.input_tokens for reply in replies])
        self.output_tokens = total([reply.output_tokens for reply in replies])
        self.cost_usd = total([reply.cost_usd for reply in replies])
        if not self.error:
            self.finish_reason = replies[-1].finish_reason


@dataclass(slots=True)
class Trial:
    answer: Answer
    scores: Sequence[Score] = ()
    judge_cost_usd: float | None = None

    @property
    def scored(self) -> bool:
        return bool(self.scores) and all(score.cell for score in self.scores)

    def error(self, metrics: Sequence[str]) -> str:
        problems = (f"{name}: {score.error}" for name, score in zip(metrics, self.scores, strict=False) if score.error)
        return self.answer.error or "; ".join(problems)


def total(values: Sequence[float | None]) -> float | None:
    """The sum, unknown if any part is."""
    return None if not values or None in values else sum(values)  # type: ignore[arg-type]
