"""What the gateway needs of a journal: replies and batches that outlive the process."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ..core.call import Reply
from ..core.hashing import digest
from ..core.passwords import Passwords

# The key of a call starts with that of its trial, which starts with that of its case.
CASE_KEY_CHARS, TRIAL_KEY_CHARS = 14, 24
_repeat_key = lru_cache(maxsize=1024)(digest)


def trial_key(case_key: str, variant: str, repeat: int) -> str:
    """The key under which a trial's calls are kept."""
    return case_key + _repeat_key(variant, repeat)[: TRIAL_KEY_CHARS - CASE_KEY_CHARS]


class Replay(enum.Enum):
    """How stored replies are given to the user's code."""

    AT_ONCE = enum.auto()
    PACED = enum.auto()
    """Each takes as long as it first did."""
    OFF = enum.auto()


class GaveUp(enum.StrEnum):
    """How the user's code stopped waiting for the rest of a response."""

    HUNG_UP = enum.auto()
    TIMED_OUT = enum.auto()


@dataclass(slots=True)
class Response:
    """An HTTP response, or as much of it as the user's code waited for. Times are from when the request left."""

    status: int
    """0 if not even the headers came."""
    content: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    latency_s: float | None = None
    stands_for_error: bool = False
    """True if we wrote it, in place of an error that is really a refusal or a cut-off."""
    arrivals: Sequence[Sequence[float]] = ()
    """For a stream: when the headers and then each chunk came, and how many bytes had come by then."""
    gave_up: GaveUp | None = None
    """If set, `latency_s` is how long the code waited."""


@dataclass(slots=True)
class Recorded:
    """A response as it came, and what it cost."""

    response: Response
    cost_usd: float | None = None
    batched: bool = False
    estimated_usd: float | None = None
    """What it counted as against `--max-cost`, where its cost is not known."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those of the response's headers to store, for a replay to give."""
    has_tool_results: bool = False
    """Whether the provider ran tools, whose secrets nothing but this response would reveal again."""


@dataclass
class Batch:
    """A batch of calls. It is journalled three times: before it is sent, once it has an id, and when it is over."""

    tag: str
    keys: list[str]
    submitted_at: float
    id: str | None = None
    rejected: bool = False
    collected: bool = False
    format_version: int = 1
    """Format 1 did not store it, and its keys do not start with their trial's."""
    unstored: list[str] = field(default_factory=list)
    """The keys whose replies are stored only once their trials ask for them, as they may have to be encrypted."""


class CallStore:
    """Where the gateway stores replies and batches. The journal subclasses it, and this base class keeps nothing."""

    has_replies = False
    """Whether earlier runs left anything to replay."""
    resumes_format_2 = False
    has_baseline = False
    """Whether this is a `check`, in which a missing key fails only the rows that need it."""

    def expect(self, key: str, portable_key: str, old_keys: Sequence[str] = ()) -> None:
        """Learn the other keys of a call that is about to be made. A baseline may hold its reply under one of them."""

    def is_accepted(self, key: str) -> bool:
        """Whether the reply under `key` is the baseline's own, and not one that a check has drawn since."""
        return False

    def open_batches(self) -> Iterable[Batch]:
        """The batches that an earlier run submitted and did not collect."""
        return ()

    def has(self, key: str) -> bool:
        """Whether an earlier run left anything under `key`."""
        return False

    def recall(self, key: str) -> Recorded | Reply | None:
        """An earlier run's response. Format 1 kept only the reply that was read from it.

        Raises Masked if it holds a secret that is not known now.
        """
        return None

    def is_from_ended_run(self, key: str) -> bool:
        """Whether the run that left `key` reached its end, and reusing its replies was not asked for."""
        return False

    def is_timed(self, trial: str) -> bool:
        """Whether `remember_timed` was called for this trial in an earlier run."""
        return False

    def remember(self, key: str, recorded: Recorded, text: str = "", passwords: Passwords | None = None) -> None:
        """Take a response, which `flush` then stores. `text` is all that the model wrote in it, joined.

        `passwords` are those of its trial.
        """

    def flush(self) -> None:
        """Store the responses taken so far. Call this before the user's code sees one."""

    def remember_timed(self, trial: str) -> None:
        """Note that a trial's outcome depends on when its replies came, since it gave up waiting for one."""

    def outcome(self, trial: str) -> str:
        """What `remember_outcome` was given for this trial in an earlier run, or else nothing."""
        return ""

    def remember_outcome(self, trial: str, outcome: str) -> None:
        """Store a hash of the result of a trial's task."""

    def remember_batch(self, batch: Batch) -> None:
        """Keep the batch as it stands now."""
