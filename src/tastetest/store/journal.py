"""The journal: every reply, appended as it arrives, so that nothing paid for is lost."""

import base64
import enum
import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.call import Reply, encode_json, parse_json
from ..core.encryption import decrypt, encrypt
from ..core.errors import UsageError, file_problem, log
from ..core.passwords import Passwords
from ..core.secrets import mask, may_be_guessed, seal, secrets_in, unseal
from ..core.trial import CRASHED, Output, Shape
from ..gateway.call_store import CASE_KEY_CHARS, TRIAL_KEY_CHARS, Batch, CallStore, GaveUp, Recorded, Response
from .files import LineReader, claim, file_name, logging_to
from .migrations import LegacyKeys
from .record import FORMAT_VERSION

_KEYED_LINE = re.compile(rb'\{"kind": "(call|answer|failure|timed|outcome)", "key": "([\w-]+)"(?:, "at": (\d+))?')
Entry = dict[str, Any]
"""A line of a journal."""
ACCEPTED = "accepted"
"""The field that marks an entry as a baseline's own."""
_UNFINISHED = ".unfinished.jsonl"
_DAY_S = 24 * 3600


class Resume(enum.Enum):
    """When a command takes up its unfinished run."""

    IF_RECENT = enum.auto()
    ALWAYS = enum.auto()
    NEVER = enum.auto()


@dataclass
class JournalIndex:
    """Where each entry of some journals is. Replies stay on disk until they are asked for."""

    places: dict[str, tuple[Path, int]] = field(default_factory=dict)
    """By key, the file and offset of its latest entry."""
    counts: Counter[str] = field(default_factory=Counter)
    """Of lines, by kind."""
    names: dict[str, str] = field(default_factory=dict)
    batches: dict[str, Batch] = field(default_factory=dict)
    answered_at: float | None = None
    """When the last reply or answer came, or else when the journal was started. None if not recorded."""
    formats: set[int] = field(default_factory=set)
    """The format versions of the entries."""
    ended: set[str] = field(default_factory=set)
    """The keys that were last written by a run which then reached its end."""
    _reader: LineReader = field(default_factory=LineReader)

    def read(self, path: Path, cases: Container[str] | None = None) -> None:
        """Add a journal, whose entries win over earlier ones. With `cases`, add only their replies and answers."""
        offset = 0
        with path.open("rb") as file:
            for line in file:
                if keyed := _KEYED_LINE.match(line):
                    key, at = keyed[2].decode(), keyed[3]
                    is_whole = line.endswith(b"}\n")
                    if is_whole and (cases is None or at is None or key[:CASE_KEY_CHARS] in cases):
                        self._add_keyed(keyed[1].decode(), key, at, (path, offset))
                else:
                    self._add_other(path, _parse(line), own=cases is None)
                offset += len(line)

    def _add_keyed(self, kind: str, key: str, at: bytes | None, place: tuple[Path, int]) -> None:
        is_new = key not in self.places  # a row that is asked anew every day must not keep the others young
        self.counts[kind] += is_new
        self.places[key] = place
        self.ended.discard(key)
        if at is None:
            self.formats.add(1)  # the only one whose entries have no time
        elif is_new and kind in ("call", "answer"):
            self.answered_at = int(at)

    def _add_other(self, path: Path, entry: dict[str, Any], *, own: bool) -> None:
        kind = entry.get("kind")
        if kind == "start":
            if entry["format_version"] > FORMAT_VERSION:
                raise UsageError(f"{path} was written by a later tastetest. Upgrade tastetest to use it.")
            if own:
                self.formats.add(entry["format_version"])
            self.answered_at = self.answered_at or entry.get("at")
        elif kind == "end" and own:
            self.ended.update(self.places)
        elif kind == "name" and own:
            self.names[entry["key"]] = entry["name"]
        elif kind == "batch" and own:
            batch = Batch(**entry["batch"])
            if batch.tag not in self.batches:  # it asks anew, so any earlier reply is out of date
                for key in batch.keys:
                    self.places.pop(key, None)
            self.batches[batch.tag] = batch

    def open_batches(self) -> list[Batch]:
        """Those with results that have not been stored."""
        waiting = []
        for batch in self.batches.values():
            if any(key not in self.places for key in (batch.unstored if batch.collected else batch.keys)):
                waiting.append(batch)
        return waiting

    def entry(self, key: str) -> dict[str, Any]:
        """The latest entry under `key`; empty if there is none."""
        if key not in self.places:
            return {}
        path, offset = self.places[key]
        try:
            return _parse(self._reader.line(path, offset))
        except FileNotFoundError:  # the run that was writing it has finished
            return _parse(self._reader.line(path.with_name(path.name.replace(".unfinished.", ".")), offset))


class Journal(CallStore):
    """One command's JSON Lines file. While it is unfinished, the same command can take it up again."""

    def __init__(
        self,
        stack: ExitStack,
        logs: Path,
        eval_name: str,
        command: str,
        *,
        resume: Resume = Resume.IF_RECENT,
        cached_cases: Container[str] | None = None,
        batch: bool = False,
        baseline: Mapping[str, Entry] | None = None,
        on_entry: Callable[[Entry], None] | None = None,
    ) -> None:
        """`command` is a hash of what makes a command the same. Any run's replies to `cached_cases` are reused.

        The entries of a `baseline` come before all others. What is replayed from elsewhere is copied into this file,
        so that it holds every reply that the run used.
        """
        self.logs, self._on_entry = logs, on_entry
        self.has_baseline = baseline is not None
        self._baseline = dict(baseline or {})
        self._by_request = _by_request(self._baseline, CASE_KEY_CHARS) | _by_request(self._baseline, TRIAL_KEY_CHARS)
        self._portable_keys: dict[str, str] = {}  # of the calls under way
        self._copied: set[str] = set()
        self.sent, self.spent_usd = 0, 0.0
        """The new replies that this process got, and what they cost."""
        self._writing = threading.Lock()
        self._unwritten = bytearray()
        label = file_name(eval_name)
        _refuse_a_second_batch(stack, logs, f"{label}-{command}", batch=batch)
        self._unfinished: list[str] = []  # this command's unfinished journals that no other run holds, oldest first
        paths = logs.glob(f"*-{label}-{command}*{_UNFINISHED}")
        for stem in sorted(path.name.removesuffix(_UNFINISHED) for path in paths):
            if claim(stack, logs, stem) and self._path(stem).exists():
                self._unfinished.append(stem)
        earlier = self._read_unfinished(resume)
        resumed = earlier is not None
        self._index = earlier or JournalIndex()
        self._own_keys = self._index.places
        self._open_batches = self._index.open_batches()
        if cached_cases is not None:
            self._add_cache(label, cached_cases)
        self.has_replies = bool(self._index.places or self._baseline)
        self.is_a_retry = bool(self._index.ended)
        """Whether an earlier attempt tried every row, and left some to be tried again."""
        self.legacy = LegacyKeys(self._index.formats)
        self.resumes_format_2 = self.legacy.has_old_call_keys
        self._reuse_was_asked_for = resume is Resume.ALWAYS or cached_cases is not None

        self.id = self._unfinished.pop() if resumed else _claim_new_id(stack, logs, f"{label}-{command}")
        stack.enter_context(logging_to(logs / f"{self.id}.log"))
        self._file = stack.enter_context(self._path(self.id).open("ab", buffering=0))
        # A line cut short by a crash or a full disk must not swallow the next one.
        start = {"kind": "start", "format_version": FORMAT_VERSION, "at": int(time.time())}
        self._append(start, before=b"\n" if resumed else b"")

    def _path(self, stem: str) -> Path:
        return self.logs / f"{stem}{_UNFINISHED}"

    def _read_unfinished(self, resume: Resume) -> JournalIndex | None:
        """The index of the unfinished run to resume, or None to start afresh. It tells the user which."""
        if not self._unfinished and resume is Resume.ALWAYS:
            raise UsageError("This command left no unfinished run for --resume to take up. Leave out --resume.")
        if not self._unfinished:
            return None
        index = JournalIndex()
        for stem in self._unfinished if resume is Resume.ALWAYS else self._unfinished[-1:]:
            index.read(self._path(stem))
        paid = [batch.id or "with no id yet" for batch in index.open_batches() if not batch.rejected]
        if resume is Resume.NEVER:
            if paid:
                log.info(f"Batch {', '.join(paid)} is left uncollected. If it still runs, cancel it at the provider.")
            self._mark_finished()
            return None
        modified = self._path(self._unfinished[-1]).stat().st_mtime
        left_at = min(modified, index.answered_at or modified)
        if resume is Resume.IF_RECENT and not paid and time.time() - left_at > _DAY_S:
            day = time.strftime("%Y-%m-%d", time.localtime(left_at))
            log.info(f"The unfinished run of {day} is over a day old, so this one starts afresh. --resume takes it up.")
            return None
        if replies := index.counts["call"]:
            log.info(
                f"Resuming an unfinished run. A stored reply is reused if its request is unchanged ({replies:,} are "
                "stored). --fresh starts over."
            )
        answers = index.counts["answer"]
        if answers and resume is Resume.IF_RECENT:
            log.info(
                f"An unfinished run has {answers:,} answers for which the task made no visible model call. They could "
                "be out of date, so those rows run again. The old answers are kept, and --resume uses them."
            )
        return index

    def _add_cache(self, label: str, cases: Container[str]) -> None:
        """Index the replies that any run of this eval got for these cases, for `--cache`."""
        cache = JournalIndex()
        for path in sorted(self.logs.glob(f"*-{label}-*.jsonl"), key=_last_written):
            with suppress(FileNotFoundError):  # another run has just finished with it
                cache.read(path, cases)
        for batch in self._open_batches:  # these are paid for, and newer
            for key in batch.keys:
                cache.places.pop(key, None)
        self._index.places = cache.places | self._index.places
        self._index.formats |= cache.formats

    def _append(self, entry: Entry, before: bytes = b"") -> None:
        """Write an entry now."""
        self._add_line(before + mask(json.dumps(entry)).encode())
        self.flush()

    def _add_line(self, line: bytes) -> None:
        with self._writing:
            self._unwritten += line + b"\n"

    def flush(self) -> None:
        try:
            with self._writing:
                while self._unwritten:
                    del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:  # it must stop the run, not pass for a crash of the task that it goes through
            raise file_problem(error) from None

    def _append_keyed(self, kind: str, key: str, **fields: Any) -> None:
        """Write an entry that is looked up by its key. That of a call waits for `flush`."""
        entry = {"kind": kind, "key": key, "at": int(time.time()), **fields}
        if kind == "call":  # not masked: its secrets are sealed, so that it can be replayed
            self._add_line(_call_line(key, entry["at"], fields))
        else:
            self._append(entry)
        if self._on_entry:
            self._on_entry(entry)

    @property
    def names(self) -> dict[str, str]:
        """The names that this run has given its CSVs, by `remember_name`'s key."""
        return self._index.names

    def has(self, key: str) -> bool:
        return key in self._baseline or key in self._index.places

    def expect(self, key: str, portable_key: str, old_keys: Sequence[str] = ()) -> None:
        self._portable_keys[key] = portable_key
        for known_as in (portable_key, key, *old_keys):
            if known_as in self._baseline:
                self._baseline[key] = self._baseline[known_as]
                return
        # Its case was edited or has a new id, or it is made once, by whichever trial needs it first.
        by_request = self._by_request
        if entry := by_request.get(portable_key[CASE_KEY_CHARS:]) or by_request.get(portable_key[TRIAL_KEY_CHARS:]):
            self._baseline[key] = entry

    def is_accepted(self, key: str) -> bool:
        return ACCEPTED in self._baseline.get(key, ())

    def _use(self, key: str) -> Entry:
        """The entry under `key`, or an empty one. One from elsewhere is copied into this journal."""
        entry = self._baseline.get(key) or self._index.entry(key)
        portable_key = self._portable_keys.get(key)
        is_own = key in self._own_keys and key not in self._baseline
        if entry and not is_own and key not in self._copied:
            self._copied.add(key)
            fields = {name: value for name, value in entry.items() if name not in ("kind", "key", "at", ACCEPTED)}
            if portable_key:
                fields["portable"] = portable_key
            self._append_keyed(entry["kind"], key, **fields)
            self.flush()
        return entry

    def has_own(self, key: str) -> bool:
        """Whether the run that is being resumed has it, leaving aside what `--cache` adds."""
        return key in self._own_keys

    def may_have_trial(self, trial: str) -> bool:
        """Whether anything of this trial can be had without paying."""
        return self.legacy.has_old_trial_keys or trial in self._trials

    @cached_property
    def _trials(self) -> set[str]:
        batched = (key for batch in self.open_batches() for key in batch.keys)
        return {key[:TRIAL_KEY_CHARS] for key in (*self._index.places, *self._baseline, *batched)}

    def open_batches(self) -> Iterable[Batch]:
        return self._open_batches

    def recall(self, key: str) -> Recorded | Reply | None:
        entry = self._use(key)
        if "reply" in entry:
            return Reply(**entry["reply"], replayed=True)
        return _call_from_json(entry["response"]) if "response" in entry else None

    def is_from_ended_run(self, key: str) -> bool:
        return key in self._index.ended and key not in self._baseline and not self._reuse_was_asked_for

    def is_timed(self, trial: str) -> bool:
        return self.has(f"{trial}-timed")

    def earlier_costs(self) -> list[float]:
        """What each reply counted as in the run that is being resumed, or 0 where that is not known."""
        costs = []
        for key in self._own_keys:
            entry = self._index.entry(key)
            stored = entry.get("response") or entry.get("reply")
            if stored:
                costs.append(stored.get("cost_usd") or stored.get("estimated_usd") or 0.0)
        return costs

    def remember(self, key: str, recorded: Recorded, text: str = "", passwords: Passwords | None = None) -> None:
        self.sent += 1
        self.spent_usd += recorded.cost_usd or recorded.estimated_usd or 0
        portable_key = self._portable_keys.pop(key, None)
        self._append_keyed("call", key, portable=portable_key, response=_call_to_json(recorded, text, passwords))

    def remember_timed(self, trial: str) -> None:
        self._append_keyed("timed", f"{trial}-timed")

    def outcome(self, trial: str) -> str:
        key = f"{trial}-outcome"
        return str(self._use(key).get("hash", "")) if self.has(key) else ""

    def remember_outcome(self, trial: str, outcome: str) -> None:
        self._append_keyed("outcome", f"{trial}-outcome", hash=outcome)

    def unfinished_answer(self, key: str) -> tuple[Output, float | None] | None:
        """The output and latency of a task that made no visible call, from the run that is being resumed."""
        return _read_answer(self._index.entry(key)) if key in self._own_keys else None

    def remember_answer(self, key: str, output: Output, latency_s: float | None) -> None:
        """Keep the output of a task that made no visible call. If it has an error, the task crashed."""
        shape = (output.shape or Shape())._asdict()
        answer = {"text": output.text, "extras": output.extras, "shape": shape, "latency_s": latency_s}
        if output.error:
            answer["error"] = output.error
        self._append_keyed("answer", key, answer=answer)

    def set_flag(self, key: str) -> None:
        """Store a fact about the run, such as that a row hung. A later run finds it with `has_own`."""
        self._append_keyed("failure", key)

    def remember_end(self) -> None:
        """Note that the run has tried every row, though some are left for the same command to try again."""
        self._append({"kind": "end"})

    def remember_batch(self, batch: Batch) -> None:
        self._append({"kind": "batch", "batch": asdict(batch)})

    def remember_name(self, key: str, name: str) -> None:
        self._append({"kind": "name", "key": key, "name": name})

    def finish(self) -> None:
        """Mark the run as finished, so that the same command starts afresh."""
        self._file.close()
        self._unfinished.append(self.id)
        self._mark_finished()

    def _mark_finished(self) -> None:
        while self._unfinished:
            stem = self._unfinished.pop()
            self._path(stem).replace(self.logs / f"{stem}.jsonl")


def read_entries(logs: Path, journal_id: str) -> list[Entry]:
    """The latest entry under each key of a run's journal. None at all if the journal is gone."""
    entries = {}
    for path in (logs / f"{journal_id}{_UNFINISHED}", logs / f"{journal_id}.jsonl"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in filter(_KEYED_LINE.match, file):
                if entry := _parse(line):
                    entries[entry["key"]] = entry
    return list(entries.values())


def _by_request(entries: Mapping[str, Entry], start: int) -> dict[str, Entry]:
    """The entries by their keys from `start`, which leaves out the case or the trial. Only unique ones are kept."""
    counts = Counter(key[start:] for key in entries)
    return {key[start:]: entry for key, entry in entries.items() if counts[key[start:]] == 1}


def _parse(line: bytes) -> dict[str, Any]:
    """A line's entry. It is empty for a line that a crash or a full disk cut short."""
    try:
        entry = parse_json(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}


def _claim_new_id(stack: ExitStack, logs: Path, command: str) -> str:
    """Lock and return a name for a new journal: the time and the command, and a number if that is taken."""
    first = f"{time.strftime('%Y%m%d-%H%M%S')}-{command}"
    name, number = first, 1
    while (logs / f"{name}.log").exists() or not claim(stack, logs, name):
        number += 1
        name = f"{first}-{number}"
    return name


def _last_written(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _call_line(key: str, at: int, fields: Mapping[str, Any]) -> bytes:
    """A call's entry as JSON. It starts as `_KEYED_LINE` expects, and the rest is left to the quicker writer."""
    return f'{{"kind": "call", "key": "{key}", "at": {at}, '.encode() + encode_json(fields)[1:]


def _call_to_json(recorded: Recorded, text: str, passwords: Passwords | None) -> dict[str, Any]:
    """A response as the journal holds it. One with a secret in it is sealed, with its headers."""
    response, headers = recorded.response, recorded.headers
    stored: dict[str, Any] = {"headers": headers} if headers else {}
    try:
        readable = stored["content"] = response.content.decode()
    except UnicodeError:
        readable = response.content.decode(errors="replace")
        stored["base64"] = base64.b64encode(response.content).decode()
    secrets = secrets_in("\n".join([readable, text, *headers.values()]))
    has_password = any(may_be_guessed(secret.value) for secret in secrets)
    has_password |= bool(passwords and passwords.are_in(f"{readable}\n{text}"))
    if has_password or (secrets and recorded.has_tool_results):
        stored = {"encrypted": base64.b64encode(encrypt(json.dumps(stored).encode())).decode()}
    elif secrets:
        sealed = base64.b64encode(seal(json.dumps(stored).encode(), secrets)).decode()
        stored = {"sealed": sealed, "secrets": [secret.placeholder for secret in secrets]}
    if response.status != 200:
        stored["status"] = response.status
    if response.latency_s:
        stored["latency_s"] = response.latency_s
    if response.arrivals:
        stored["arrivals"] = response.arrivals
    if response.gave_up:
        stored["gave_up"] = response.gave_up
    if recorded.cost_usd:
        stored["cost_usd"] = recorded.cost_usd
    if recorded.batched:
        stored["batched"] = True
    if recorded.estimated_usd:
        stored["estimated_usd"] = recorded.estimated_usd
    return stored


def is_encrypted(entry: Entry) -> bool:
    """Whether it takes the local key to read an entry's response."""
    return "encrypted" in entry.get("response", ())


def is_under_another_key(entry: Entry) -> bool:
    """Whether an entry's response was encrypted on another machine."""
    return is_encrypted(entry) and _call_from_json(entry["response"]) is None


def _call_from_json(stored: dict[str, Any]) -> Recorded | None:
    if "encrypted" in stored:
        opened = decrypt(base64.b64decode(stored["encrypted"]))
        if opened is None:
            return None
        stored = stored | json.loads(opened)
    if "sealed" in stored:
        stored = stored | json.loads(unseal(base64.b64decode(stored["sealed"]), stored["secrets"]))
    content = base64.b64decode(stored["base64"]) if "base64" in stored else stored.get("content", "").encode()
    response = Response(stored.get("status", 200), content, stored.get("headers", {}), stored.get("latency_s"))
    response.arrivals = stored.get("arrivals", ())
    response.gave_up = GaveUp(stored["gave_up"]) if "gave_up" in stored else None
    return Recorded(response, stored.get("cost_usd"), stored.get("batched", False), stored.get("estimated_usd"))


def _read_answer(entry: dict[str, Any]) -> tuple[Output, float | None] | None:
    answer = entry.get("answer")
    if not answer:
        return None
    if answer.get("error"):
        return Output(error=answer["error"], finish_reason=CRASHED), answer["latency_s"]
    shape = Shape.from_json(answer["shape"]) if "shape" in answer else None
    return Output(answer["text"], finish_reason="stop", extras=answer["extras"], shape=shape), answer["latency_s"]


def _refuse_a_second_batch(stack: ExitStack, logs: Path, command: str, *, batch: bool) -> None:
    """Raise if another run of this command is waiting for a paid batch. With `batch`, lock others out in turn."""
    with ExitStack() as only_to_look:
        if not claim(stack if batch else only_to_look, logs, f"batch-{command}", patience_s=0.5):
            raise UsageError(
                "The same command is already running with --batch, and will collect its results. "
                "Wait for it, or stop it and run this again."
            )
