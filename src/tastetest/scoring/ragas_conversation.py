"""A trial's conversation, and what the dataset expects of it, in the form that ragas's multi-turn metrics take."""

import json
import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field
from ragas.messages import AIMessage, HumanMessage, ToolCall, ToolMessage

from ..core.call import Message
from .metric import Parameter
from .text import split_list

TRANSCRIPT = Parameter("transcript", list[Message])
RagasMessage = HumanMessage | AIMessage | ToolMessage


def _from_json(arguments: Any) -> Any:
    """OpenAI's logs hold a call's arguments as JSON text."""
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _split(topics: Any) -> Any:
    return split_list(topics) if isinstance(topics, str) else topics


class ExpectedCall(BaseModel):
    """One of a case's `reference_tool_calls`. An unknown key is refused, since it may be the arguments misnamed."""

    model_config = ConfigDict(extra="forbid")

    name: str
    args: Annotated[dict[str, Any], BeforeValidator(_from_json)] = Field(
        default_factory=dict, validation_alias=AliasChoices("args", "arguments")
    )


# With these annotations, every row of the dataset is checked before the first call.
REFERENCES: dict[str, Any] = {
    "reference_tool_calls": list[ExpectedCall],
    "reference_topics": Annotated[list[str], Field(min_length=1), BeforeValidator(_split)],
}


def ragas_messages(transcript: Sequence[Message]) -> list[RagasMessage]:
    """The turns as ragas's messages, which have no place for a system prompt, reasoning or files."""
    messages: list[RagasMessage] = []
    for turn in transcript:
        if turn.role == "user":
            messages.append(HumanMessage(content=turn.text))
        elif turn.role == "tool":
            messages.append(ToolMessage(content=turn.text))
        elif turn.role == "assistant":
            calls = [ToolCall(name=call.name, args=call.arguments) for call in turn.tool_calls]
            messages.append(AIMessage(content=turn.text, tool_calls=calls or None))
    return messages


def on_transcript(score: Callable[..., Awaitable[Any]], *, is_tool_call_f1: bool) -> Callable[..., Awaitable[Any]]:
    """`score`, which takes ragas's messages as `user_input`, as a function that takes a `transcript`."""
    # ragas warns of every trial that made too few or too many calls, which its score already says.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"ragas\.metrics\..*tool_call_accuracy")

    async def score_transcript(transcript: Sequence[Message], **values: Any) -> Any:
        expected = values.get("reference_tool_calls")
        if is_tool_call_f1 and not expected and not any(turn.tool_calls for turn in transcript):
            return 1.0, "No tool call was expected, and none was made."  # ragas gives this right answer 0
        if expected:
            values["reference_tool_calls"] = [ToolCall(name=call.name, args=call.args) for call in expected]
        return await score(user_input=ragas_messages(transcript), **values)

    return score_transcript
