"""Inspect AI on the chat completions protocol, as it comes or tuned with `max_connections`."""

from typing import Any

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, ResponseSchema
from inspect_ai.scorer import Score, accuracy, scorer
from shared import AT_ONCE, ROWS, SCHEMA, SYSTEM, is_right


@scorer(metrics=[accuracy()])
def right() -> Any:
    async def score(state: Any, target: Any) -> Score:
        return Score(value=float(is_right(state.output.completion, target.text)))

    return score


samples = [
    Sample(
        [ChatMessageSystem(content=SYSTEM), ChatMessageUser(content=row["customer_profile"])],
        target=row["expected_discount"],
    )
    for row in ROWS
]
(log,) = eval(
    Task(samples, scorer=right()),
    model="openai/gpt-4o",
    model_args={"responses_api": False},
    response_schema=ResponseSchema(name="Discount", json_schema=SCHEMA, strict=True),
    max_connections=AT_ONCE,
    display="none",
)
print(f"{log.results.completed_samples if log.results else 0} of {len(ROWS)} scored")
