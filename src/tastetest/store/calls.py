"""`NAME.calls.jsonl`: what each trial sent and received.

A line holds one trial's calls, or one long value under an id. Wherever that value stands, the trial's
line has `{"shared": ID}`, so that a prompt or a file which many trials share is stored once.
Among a call's messages, `{"call": N, "start": A, "stop": B}` stands for those of an earlier call of the trial,
so that a conversation which is sent again at each step is stored once.
"""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ..core.call import Attachment, Call, Message, Reply, ToolCall, encode_json, parse_json
from ..core.errors import log
from ..core.hashing import digest
from ..core.run import Run
from ..core.secrets import MASKED, mask, masking_version
from ..core.table import Table
from ..core.trial import PLAIN_TEXT, Shape
from ..tables import write_atomically
from .files import LineReader
from .trial_names import CaseAliases, answer_hash, plain_id

_SHARED_FROM_CHARS = 200
_TEMPLATE_FROM_CHARS = 1000
_KEPT_WHEN_EMPTY = {
    *("text", "name", "model", "address", "started_at", "result"),
    *("input_tokens", "output_tokens", "latency_s", "cost_usd"),
}
_BYTES_AT_ONCE = 1_000_000
_CHARS_TO_MASK_AT_ONCE = 50_000
_TOOL_CALLS = ("tool_calls", "provider_tool_calls")
_MASKED = MASKED.encode()
_DAMAGE = (ValueError, LookupError, TypeError)
# Files of format 2 have a space after each colon and comma.
_BEFORE_CALLS, _BEFORE_TEXT = re.compile(rb', ?"calls": ?(?=\[)'), re.compile(rb', ?"text":')
_REFERENCE = re.compile(r'\{"shared": ?"(\w+)"\}')


def calls_path(experiment: Path) -> Path:
    return experiment.with_suffix(".calls.jsonl")


def case_names(cases: Table, repeats: Sequence[int] | None = None) -> list[str]:
    """A name for each row that survives sorting the CSV: its id, or else a hash of its cells."""
    ids = cases.ids()
    if ids:
        return ids
    seen: Counter[object] = Counter()
    names = []
    for row, cells in enumerate(zip(*cases.columns.values(), strict=True)):
        name = digest(cells)[:16]
        repeat = repeats[row] if repeats else None
        seen[name, repeat] += 1
        names.append(f"{name}-{seen[name, repeat]}")
    return names


class Span(NamedTuple):
    """The messages from `start` up to `stop` of an earlier call. All three count from 0."""

    call: int
    start: int
    stop: int


def split_into_spans(requests: Sequence[Sequence[Message]]) -> list[list[Message | Span]]:
    """Each request as spans of earlier requests, and the messages that none of those had.

    A request starts with the longest start that it shares with any other, which keeps interleaved conversations apart.
    The rest is looked up a message at a time, for an app that edits its system prompt or drops old turns.
    """
    if len(requests) < 2:
        return [list(messages) for messages in requests]
    numbered = _numbered(requests)
    trie: dict[tuple[int, int], tuple[int, int]] = {}
    latest: dict[int, tuple[int, int]] = {}  # by message: the last call that held it, and its first position there
    split = []
    for call, (messages, numbers) in enumerate(zip(requests, numbered, strict=True)):
        prefix = _add_to_trie(trie, call, numbers)
        parts: list[Message | Span] = [prefix] if prefix.stop else []
        index = prefix.stop
        while index < len(numbers):
            if numbers[index] in latest:
                earlier, start = latest[numbers[index]]
                length = _common_length(numbered[earlier][start:], numbers[index:])
                parts.append(Span(earlier, start, start + length))
                index += length
            else:
                parts.append(messages[index])
                index += 1
        split.append(parts)
        for index in reversed(range(len(numbers))):
            latest[numbers[index]] = call, index
    return split


class CopiedCalls(NamedTuple):
    """A trial's calls as a file holds them, and by id the shared texts that they refer to."""

    json: str
    shared: dict[str, str]


class CallsWriter:
    """Writes a run's calls file. It takes trials in any order, and keeps none in memory."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._draft = stack.enter_context(
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="", dir=folder)  # noqa: SIM115
        )
        self._masked_at: int | None = None  # the `masking_version` of the first line
        self._lines: list[str] = []  # those that have yet to be masked and written
        self._waiting_chars = 0
        self._written: set[str] = set()
        self._ids: dict[str, str] = {}  # by a hash that is not written, since it would confirm a guess at a password
        self._last_settings: tuple[object, str] = None, ""
        self._id_of = lru_cache(maxsize=16)(self._store_once)

    def add(
        self,
        case: str,
        repeat: int,
        calls: Sequence[Call] | CopiedCalls,
        shape: Shape | None = None,
        *,
        answer: str | None = None,
        aliases: Sequence[str] = (),
        lost: bool = False,
    ) -> None:
        """Store a trial's calls, and the shape of what its task returned unless that is plain text.

        Its `answer` and its case's `aliases` find its row once a spreadsheet has changed the `case`.
        `lost` says that the task's calls are not all known, as when the run that is scored again lacks them.
        """
        entry: dict[str, Any] = {"case": case, "repeat": repeat}
        if answer is not None:
            entry["answer"] = answer_hash(mask(answer))
        if aliases:
            entry["aliases"] = aliases
        if lost:
            entry["lost"] = True
        if shape and shape != PLAIN_TEXT:
            entry["returned"] = shape._asdict()
        if isinstance(calls, CopiedCalls):
            for name, text in calls.shared.items():
                self._share(name, text)
            self._write(f'{_as_json(entry)[:-1]},"calls":{calls.json}}}')
        else:
            entry["calls"] = list(map(self._call, calls, split_into_spans([call.messages for call in calls])))
            self._write(_as_json(entry))

    def publish(self, experiment: Path) -> None:
        """Put the file beside the experiment's CSV. A run with nothing to store gets none."""
        if self._masked_at is None:
            calls_path(experiment).unlink(missing_ok=True)
            return
        self._flush()
        self._draft.seek(0)
        with write_atomically(calls_path(experiment)) as file:
            while lines := self._draft.readlines(_BYTES_AT_ONCE):
                file.write_masked("".join(lines), self._masked_at)

    def _write(self, line: str) -> None:
        if self._masked_at is None:  # by now the first call has shown its key
            self._masked_at = masking_version()
        self._lines.append(line)
        self._waiting_chars += len(line)
        if self._waiting_chars > _CHARS_TO_MASK_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        self._draft.write(mask("\n".join([*self._lines, ""])))
        self._lines, self._waiting_chars = [], 0

    def _store_once(self, text: str) -> str:
        """Write a long text unless it is written already, and return its id."""
        unmasked = _text_id(text)
        if unmasked not in self._ids:
            masked = mask(text)
            self._ids[unmasked] = unmasked if masked == text else _text_id(masked)
            self._share(self._ids[unmasked], text)
        return self._ids[unmasked]

    def _share(self, name: str, text: str) -> None:
        if name not in self._written:
            self._written.add(name)
            self._write(_as_json({"shared": name, "text": text}))

    def _text(self, text: str) -> Any:
        """The text itself if it is short, or else a reference to its one stored copy."""
        if len(text) < _SHARED_FROM_CHARS:
            return text
        return {"shared": self._id_of(text)}

    def _message(self, message: Message) -> dict[str, Any]:
        if _may_be_a_template(message):
            separator = "\n\n" if "\n\n" in message.text else "\n"
            head, gap, tail = message.text.rpartition(separator)
            text = [self._text(head), self._text(gap + tail)]
        else:
            text = self._text(message.text)
        stored = {"role": message.role, "text": text}
        if message.reasoning:
            stored["reasoning"] = self._text(message.reasoning)
        if message.tool_calls:
            stored["tool_calls"] = list(map(_nonempty_fields, message.tool_calls))
        if message.files:
            stored["files"] = [{"media_type": f.media_type, "data": self._text(f.data)} for f in message.files]
        if message.tool_call_id:
            stored["tool_call_id"] = message.tool_call_id
        return stored

    def _call(self, call: Call, parts: Sequence[Message | Span]) -> dict[str, Any]:
        stored = _nonempty_fields(call)
        stored["messages"] = [part._asdict() if isinstance(part, Span) else self._message(part) for part in parts]
        if call.settings != self._last_settings[0]:  # most calls have the same ones, and a schema is slow to encode
            self._last_settings = call.settings, _as_json(call.settings)
        settings = self._last_settings[1]
        if len(settings) < _SHARED_FROM_CHARS and "shared" not in call.settings:
            stored["settings"] = call.settings
        else:
            stored["settings"] = {"shared": self._id_of(settings)}
        if call.reply:
            stored["reply"] = _nonempty_fields(call.reply)
            for name in stored["reply"].keys() & _TOOL_CALLS:
                stored["reply"][name] = list(map(_nonempty_fields, stored["reply"][name]))
        return stored


class _Line(NamedTuple):
    """Where a trial's line is, and what it says before its calls. Older files have no `answer` or `aliases`."""

    offset: int
    case: str
    repeat: int
    answer: str | None
    aliases: tuple[str, ...]
    shape: Shape | None
    lost: bool

    @classmethod
    def from_json(cls, offset: int, head: dict[str, Any]) -> "_Line":
        shape = Shape.from_json(head["returned"]) if "returned" in head else None
        aliases = tuple(head.get("aliases", ()))
        return cls(offset, head["case"], head["repeat"], head.get("answer"), aliases, shape, "lost" in head)


class StoredCalls:
    """The calls of a saved run, read a trial at a time. Those that cannot be found or read are reported as lost."""

    def __init__(self, run: Run) -> None:
        self._path = calls_path(run.path) if run.path else None
        self._reader = LineReader()
        self._lines: dict[int, _Line] = {}
        self._shared: dict[str, int] = {}
        self._lost: set[int] = set()
        self._has_shapes = self._is_damaged = self.has_masks = False
        self._shared_text = lru_cache(maxsize=16)(lambda name: json.loads(self._read(self._shared[name]))["text"])
        if self._path and self._path.is_file():
            lines = self._index(self._path)
            self._has_shapes = any(line.shape for line in lines)
            self._lines = _lines_by_row(run, lines)
            self._find_lost(run)

    def _index(self, path: Path) -> list[_Line]:
        """Read the start of every line, and return those of trials. Note where each shared text is."""
        lines, offset, size = [], 0, path.stat().st_size
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                self.has_masks |= _MASKED in line
                try:
                    # Only the last line, where a file is cut, is parsed whole.
                    is_last = offset + len(line) == size
                    head = parse_json(line if is_last else _without_bulk(line))
                    if "case" in head:
                        lines.append(_Line.from_json(offset, head))
                    else:
                        self._shared[head["shared"]] = offset
                except _DAMAGE:
                    if line.strip():
                        self._report_damage(f"line {number} is cut short or damaged")
                offset += len(line)
        return lines

    def _report_damage(self, problem: str) -> None:
        if not self._is_damaged:
            log.warning(
                f"{self._path}: {problem}. The calls that are whole are used. Restore the file to get the rest."
            )
        self._is_damaged = True

    def _find_lost(self, run: Run) -> None:
        """Note and report the rows whose calls are missing.

        A row without a line made no call, unless it used tokens or its line may be in a damaged part.
        """
        for row, trial in enumerate(run.trials):
            if row in self._lines:
                if self._lines[row].lost:
                    self._lost.add(row)
            elif self._is_damaged or trial.usage.input_tokens is not None:
                self._lost.add(row)
        if self._lost:
            log.warning(
                f"{self._path} has no calls for {len(self._lost):,} of {len(run.trials):,} rows, such as row "
                f"{run.cases.row_numbers[min(self._lost)]}. A metric that needs their calls leaves them unscored."
            )

    def _read(self, offset: int) -> bytes:
        assert self._path
        return self._reader.line(self._path, offset)

    def shape(self, row: int) -> Shape | None:
        """The shape of what the task returned in this row. None where the file does not say."""
        if row in self._lines and self._lines[row].shape:
            return self._lines[row].shape
        if self._has_shapes and row not in self._lost:
            return PLAIN_TEXT
        return None

    def of(self, row: int) -> list[Call]:
        """The calls of the run's trial in this row, in the order in which they were made. They share their messages."""
        if row not in self._lines:
            return []
        reader = _TrialReader(self._shared_text)
        try:
            return reader.calls(parse_json(self._read(self._lines[row].offset))["calls"])
        except _DAMAGE:
            self._report_damage(f"a part of the calls of case {self._lines[row].case} is missing or damaged")
            self._lost.add(row)
            return []

    def behind_answer(self, row: int) -> list[Call] | None:
        """The task's calls in this row, without the metrics'. None if they are lost."""
        calls = [call for call in self.of(row) if call.metric is None]
        return None if row in self._lost else calls

    def copy(self, row: int) -> CopiedCalls | None:
        """What `behind_answer` would read, left as it is stored. None unless the line is whole and all the task's."""
        if row not in self._lines or row in self._lost:
            return None
        with suppress(*_DAMAGE):
            line = self._read(self._lines[row].offset).rstrip()
            calls = _BEFORE_CALLS.split(line, maxsplit=1)[1].decode().removesuffix("}")
            if line.endswith(b"]}") and '"metric":' not in calls and parse_json(calls):
                return CopiedCalls(calls, {name: self._shared_text(name) for name in _REFERENCE.findall(calls)})
        return None


class _TrialReader:
    """Reads one trial's calls, with one object for each shared text and each message that was stored once."""

    def __init__(self, shared_text: Callable[[str], str]) -> None:
        self._shared_text = shared_text
        self._texts: dict[str, str] = {}

    def calls(self, stored: Sequence[dict[str, Any]]) -> list[Call]:
        calls: list[Call] = []
        for call in stored:
            calls.append(self._call(call, calls))
        return calls

    def _text(self, stored: Any) -> str:
        if isinstance(stored, str):
            return stored
        if isinstance(stored, list):
            return "".join(map(self._text, stored))
        name = stored["shared"]
        if name not in self._texts:
            self._texts[name] = self._shared_text(name)
        return self._texts[name]

    def _message(self, stored: dict[str, Any]) -> Message:
        return Message(
            stored["role"],
            self._text(stored["text"]),
            self._text(stored.get("reasoning", "")),
            _tool_calls(stored),
            [Attachment(file["media_type"], self._text(file["data"])) for file in stored.get("files", ())] or (),
            stored.get("tool_call_id", ""),
        )

    def _call(self, stored: dict[str, Any], earlier: Sequence[Call]) -> Call:
        messages: list[Message] = []
        for part in stored["messages"]:
            if "call" in part:
                messages += earlier[part["call"]].messages[part["start"] : part["stop"]]
            else:
                messages.append(self._message(part))
        settings = stored["settings"]
        if list(settings) == ["shared"]:
            settings = parse_json(self._text(settings))
        reply = stored.get("reply")
        if reply:
            reply = Reply(**reply | {name: _tool_calls(reply, name) for name in _TOOL_CALLS})
        whole = {
            "messages": messages,
            "settings": settings,
            "adjustments": stored.get("adjustments", ()),
            "reply": reply,
        }
        return Call(**stored | whole)


def _as_json(value: Any) -> str:
    return encode_json(value, errors="replace").decode()


def _without_bulk(line: bytes) -> bytes:
    """A line's JSON without its calls or its shared text, which can be megabytes."""
    before_bulk = _BEFORE_CALLS if line.startswith(b'{"case"') else _BEFORE_TEXT
    return before_bulk.split(line, maxsplit=1)[0] + b"}"


def _numbered(requests: Sequence[Sequence[Message]]) -> list[list[int]]:
    """The requests with a number for each message. Equal messages get the same one."""
    by_content: dict[Hashable, int] = {}
    by_id: dict[int, int] = {}  # calls mostly share their Message objects, and each of those is read once
    for messages in requests:
        for message in messages:
            if id(message) not in by_id:
                by_id[id(message)] = by_content.setdefault(_content(message), len(by_content))
    return [[by_id[id(message)] for message in messages] for messages in requests]


def _content(message: Message) -> Hashable:
    asked = [(call.name, json.dumps(call.arguments, default=str), call.result, call.id) for call in message.tool_calls]
    files = [(file.media_type, file.data) for file in message.files]
    return message.role, message.text, message.reasoning, message.tool_call_id, tuple(asked), tuple(files)


def _add_to_trie(trie: dict[tuple[int, int], tuple[int, int]], call: int, numbers: Sequence[int]) -> Span:
    """Add a request, and return the longest start of it that was there already, which may be empty.

    The trie leads from a node and a message to the next node and the call that first got there.
    """
    node, earlier, length = 0, call, 0
    for number in numbers:
        node, first_call = trie.setdefault((node, number), (len(trie) + 1, call))
        if first_call != call:
            earlier, length = first_call, length + 1
    return Span(earlier, 0, length)


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    for index, (own, others) in enumerate(zip(one, other, strict=False)):
        if own != others:
            return index
    return min(len(one), len(other))


def _may_be_a_template(message: Message) -> bool:
    """Whether a message may be a long prompt followed by the case's own text. The prompt is then stored once."""
    return message.role == "user" and len(message.text) >= _TEMPLATE_FROM_CHARS and "\n" in message.text


def _nonempty_fields(record: Any) -> dict[str, Any]:
    """A record's fields, less those that hold nothing."""
    read_values, kept_when_empty = _readers_of(record.__slots__)
    values = read_values(record)
    fields = dict(compress(zip(record.__slots__, values, strict=True), values))
    for name in kept_when_empty:
        if name not in fields and getattr(record, name) is not None:
            fields[name] = getattr(record, name)
    return fields


def _text_id(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()


@cache
def _readers_of(names: tuple[str, ...]) -> tuple[Callable[[Any], tuple[Any, ...]], list[str]]:
    """A function that reads these fields of a record at once, and those of them that are stored even if empty."""
    return attrgetter(*names), sorted(_KEPT_WHEN_EMPTY.intersection(names))


def _lines_by_row(run: Run, lines: Sequence[_Line]) -> dict[int, _Line]:
    """Each row's line: found by its name and answer, or else by an alias and its answer, or else by its name."""
    names = case_names(run.cases, [trial.repeat for trial in run.trials])
    answers = [answer_hash(trial.output.text) for trial in run.trials]
    by_name = {(line.case, line.repeat): line for line in lines}
    found: dict[int, _Line] = {}
    for row, trial in enumerate(run.trials):
        line = by_name.get((names[row], trial.repeat))
        if line and line.answer in (None, answers[row]):
            found[row] = by_name.pop((line.case, line.repeat))

    # A spreadsheet may have changed the names. `by_name` now holds only the lines that are still free.
    by_alias = defaultdict(list)
    for line in by_name.values():
        for alias in line.aliases or [plain_id(line.case)]:
            by_alias[alias, line.repeat, line.answer].append(line)
    rows_by_alias: dict[tuple[str, int, str | None], list[int]] = defaultdict(list)
    aliases = CaseAliases(run.cases)
    for row, trial in enumerate(run.trials):
        if by_name and row not in found:
            for alias in aliases.of(row) or [plain_id(names[row])]:
                rows_by_alias[alias, trial.repeat, answers[row]].append(row)
                rows_by_alias[alias, trial.repeat, None].append(row)
    for key, rows in rows_by_alias.items():
        free_rows = [row for row in rows if row not in found]
        free_lines = [line for line in by_alias.get(key, ()) if (line.case, line.repeat) in by_name]
        if len(free_rows) == len(free_lines) and _are_of_one_case(free_lines):
            free_lines.sort(key=lambda line: (len(line.case), line.case))  # the order of their rows
            for row, line in zip(free_rows, free_lines, strict=True):
                found[row] = by_name.pop((line.case, line.repeat))

    for row, trial in enumerate(run.trials):
        if row not in found and (names[row], trial.repeat) in by_name:  # its answer was edited
            found[row] = by_name.pop((names[row], trial.repeat))
    return found


def _are_of_one_case(lines: Sequence[_Line]) -> bool:
    """Whether the lines are of identical rows without an id, whose names differ only in the count at the end."""
    return len({line.case.rpartition("-")[0] or line.case for line in lines}) == 1


def _tool_calls(stored: dict[str, Any], name: str = "tool_calls") -> Sequence[ToolCall]:
    return [ToolCall(**call) for call in stored.get(name, ())] or ()
