"""What a run is expected to cost."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

SHORT_REPLY_TOKENS = 10


class Caller(NamedTuple):
    model: str
    is_judge: bool


@dataclass
class Spending:
    """The low end is for short replies, and the high end for replies of up to `longest_reply` tokens."""

    calls: float = 0
    low_usd: float = 0
    high_usd: float = 0
    priced: bool = True
    longest_reply: int = 0
    has_tools: bool = False
    """Whether a call offered tools. Then more calls may follow it, and none of those is counted."""
    has_hidden_input: bool = False
    """Whether the server adds input to a call, such as a stored file or search results, which is not counted."""


@dataclass
class Estimate:
    spending: dict[Caller, Spending]
    trials: int
    unseen_task: str | None = None
    """Where the task made no visible call, so that it ran for real on one case: its error, or else blank."""
    stopped_at: str = ""
    """The kind of call, such as `embeddings`, on whose stand-in reply the task could not go on."""
    hosts: Counter[str] = field(default_factory=Counter)
    """How many requests really went to each host that is no model provider."""
