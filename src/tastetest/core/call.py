"""A call: a request to a model with its reply, in the same form for every provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, ClassVar

MAX_REPLY_CHARS = 2_000_000


@dataclass(slots=True)
class ToolCall:
    """A tool that the model asked for. `result` is None until a later request carries it."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    result: str | None = None
    id: str = ""
    __pydantic_config__: ClassVar = {"extra": "forbid"}  # in a dataset, a misspelt field must not be dropped


@dataclass(slots=True)
class Attachment:
    """An image or a document in a message. `data` is base64, or else the address or id that was sent."""

    media_type: str
    data: str


@dataclass(slots=True)
class Message:
    """One turn. `role` is `system`, `user`, `assistant` or `tool`; a tool's turn answers `tool_call_id`."""

    role: str
    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    files: Sequence[Attachment] = ()
    tool_call_id: str = ""
    __pydantic_config__: ClassVar = {"extra": "forbid"}


@dataclass(slots=True)
class Reply:
    """A model's reply. `finish_reason` is `stop`, `length` (cut off), `refusal`, `tool_calls` or the provider's word.

    A figure that is not known is None.
    """

    text: str
    finish_reason: str = "stop"
    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None  # reasoning included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    latency_s: float | None = None
    cost_usd: float | None = None
    model: str = ""
    replayed: bool = False  # read back from the journal, not paid for again
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    provider_tool_calls: Sequence[ToolCall] = ()
    """Those of the provider's own tools, such as a web search or a remote MCP server's, which no loop runs."""
    cause: str = ""
    """Why the model refused, in the provider's own code or words, where it says."""
    first_token_s: float | None = None
    """For a stream: the time until its first piece of text, of reasoning or of a tool call."""
    cost_is_partial: bool = False
    """Whether the bill has more on it than `cost_usd`, such as a tool whose price is not known."""
    answered_by: str = ""
    """The model that the provider fell back on, if another answered than the one that was asked."""
    job: str = ""
    """The id of a background job, while the reply only says that it has not ended."""

    def __str__(self) -> str:
        return self.text


def total(replies: Sequence[Reply], figure: str) -> Any:
    """The sum of one of their figures, such as `cost_usd`. It is unknown if any part is, or if there is none."""
    values = list(map(attrgetter(figure), replies))
    return sum(values) if values and None not in values else None


@dataclass(slots=True)
class Call:
    """A request and what came of it: a reply, or the error of its last attempt. It never holds headers."""

    model: str
    address: str
    messages: Sequence[Message]
    settings: Mapping[str, Any]
    """The rest of the request's body, such as its tools, schema and temperature."""
    started_at: float
    """In seconds since 1970."""
    metric: str | None = None
    """The metric that made the call, or None if the task did."""
    reply: Reply | None = None
    error: str = ""
    adjustments: Sequence[str] = ()
    """How the request differs from what was asked for, such as `without temperature`."""
    kind: str = ""
    """Empty for a conversation. Otherwise what was asked for, such as `embeddings`."""
    may_be_billed: bool = False
    """Whether it reached the provider although no reply came, as when it timed out."""

    @property
    def is_unpriced(self) -> bool:
        """Whether it may have cost more than its reply says."""
        if self.reply is None:
            return self.may_be_billed
        return self.reply.cost_usd is None or self.reply.cost_is_partial
