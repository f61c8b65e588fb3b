"""What the gateway needs of a journal: replies and batches that outlive the process."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..core.call import Reply

# The key of a call starts with that of its trial, which starts with that of its case.
CASE_KEY_CHARS, TRIAL_KEY_CHARS = 14, 24


@dataclass(slots=True)
class Recorded:
    """A response's body as it came, and what it took."""

    content: str
    latency_s: float | None = None
    cost_usd: float | None = None
    batched: bool = False


@dataclass
class Batch:
    """A submission, journalled before it is sent, once it has an id, and when it is over."""

    tag: str
    keys: list[str]
    submitted_at: float
    id: str | None = None
    rejected: bool = False
    collected: bool = False
    format_version: int = 1
    """Format 1 did not store it, and its keys do not start with their trial's."""


class CallStore:
    """This one, for calls that are not journalled, keeps nothing."""

    def open_batches(self) -> Iterable[Batch]:
        """Those that an earlier run left with the provider."""
        return ()

    def has(self, key: str) -> bool:
        """Whether an earlier run left anything under `key`."""
        return False

    def recall(self, key: str) -> Recorded | Reply | None:
        """An earlier run's response. Format 1 kept only the reply that was read from it."""
        return None

    def remember(self, key: str, recorded: Recorded) -> None:
        """Keep a response before anything is made of it."""

    def remember_batch(self, batch: Batch) -> None:
        """Keep the batch as it stands now."""
