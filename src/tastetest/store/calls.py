"""`NAME.calls.jsonl`: what each trial sent and received.

A line holds one trial's calls, or one long value under an id. Wherever that value stands, the trial's
line has `{"shared": ID}`, so that a prompt or a file which many trials share is stored once.
"""

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from ..core.call import Attachment, Call, Message, Reply, ToolCall
from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.run import Run
from ..core.secrets import mask
from ..core.table import Table
from ..core.trial import PLAIN_TEXT, Shape
from ..tables import write_atomically
from .lines import read_line

_SHARED_FROM_CHARS = 200
_TEMPLATE_FROM_CHARS = 1000
_KEPT_WHEN_EMPTY = {"text", "name", "model", "address", "started_at", "result"}
_KEPT_WHEN_EMPTY |= {"input_tokens", "output_tokens", "latency_s", "cost_usd"}
_TOOL_CALLS = ("tool_calls", "provider_tool_calls")
_SHARED_ID = re.compile(rb'\{"shared": "(\w+)"\}')
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str)


def calls_path(experiment: Path) -> Path:
    return experiment.with_suffix(".calls.jsonl")


def case_names(cases: Table, repeats: Sequence[int] | None = None) -> list[str]:
    """What ties each row to its calls, however the CSV is sorted later: its id, or else a hash of its cells."""
    if ids := cases.ids():
        return ids
    seen: Counter[object] = Counter()
    names = []
    for row, cells in enumerate(zip(*cases.columns.values(), strict=True)):
        name = digest(cells)[:16]
        seen[name, repeats and repeats[row]] += 1
        names.append(f"{name}-{seen[name, repeats and repeats[row]]}")
    return names


class CopiedCalls(NamedTuple):
    """Calls on their way from one file to another, with the ids of the shared values that must go with them."""

    calls: list[dict[str, Any]]
    shared_ids: list[str]
    shared_text: Callable[[str], str]


class CallsWriter:
    """Takes trials in any order, and keeps none in memory."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._draft = stack.enter_context(
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="", dir=folder)  # noqa: SIM115
        )
        self._written: set[str] = set()
        self._id_of = lru_cache(maxsize=16)(self._store_once)

    def add(
        self,
        case: str,
        repeat: int,
        calls: Sequence[Call],
        shape: Shape | None = None,
        earlier: CopiedCalls | None = None,
    ) -> None:
        """Store a trial's calls after its `earlier` ones, and the shape of what its task returned unless plain text."""
        stored = [*(self._copy(earlier) if earlier else ()), *map(self._call, calls)]
        returned = {"returned": shape._asdict()} if shape and shape != PLAIN_TEXT else {}
        if stored or returned:
            self._write({"case": case, "repeat": repeat, **returned, "calls": stored})

    def publish(self, experiment: Path) -> None:
        """Put the file beside the experiment's CSV. A run with nothing to store gets none."""
        if not self._draft.tell():
            calls_path(experiment).unlink(missing_ok=True)
            return
        self._draft.seek(0)
        with write_atomically(calls_path(experiment)) as file:
            shutil.copyfileobj(self._draft, file)

    def _write(self, entry: dict[str, Any]) -> None:
        self._draft.write(mask(_ENCODER.encode(entry)) + "\n")

    def _store_once(self, text: str) -> str:
        name = blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()
        if name not in self._written:
            self._share(name, text)
        return name

    def _share(self, name: str, text: str) -> None:
        self._written.add(name)
        self._write({"shared": name, "text": text})

    def _copy(self, earlier: CopiedCalls) -> list[dict[str, Any]]:
        for name in earlier.shared_ids:
            if name not in self._written:
                self._share(name, earlier.shared_text(name))
        return earlier.calls

    def _text(self, text: str) -> Any:
        return text if len(text) < _SHARED_FROM_CHARS else {"shared": self._id_of(text)}

    def _message(self, message: Message) -> dict[str, Any]:
        if _may_be_a_template(message):
            head, gap, tail = message.text.rpartition("\n\n" if "\n\n" in message.text else "\n")
            text = [self._text(head), self._text(gap + tail)]
        else:
            text = self._text(message.text)
        stored = {"role": message.role, "text": text}
        if message.reasoning:
            stored["reasoning"] = self._text(message.reasoning)
        if message.tool_calls:
            stored["tool_calls"] = [_filled(call) for call in message.tool_calls]
        if message.files:
            stored["files"] = [{"media_type": f.media_type, "data": self._text(f.data)} for f in message.files]
        if message.tool_call_id:
            stored["tool_call_id"] = message.tool_call_id
        return stored

    def _call(self, call: Call) -> dict[str, Any]:
        stored = _filled(call)
        stored["messages"] = [self._message(message) for message in call.messages]
        settings = _ENCODER.encode(call.settings)
        is_inline = len(settings) < _SHARED_FROM_CHARS and "shared" not in call.settings
        stored["settings"] = call.settings if is_inline else {"shared": self._id_of(settings)}
        if call.reply:
            stored["reply"] = _filled(call.reply)
            for name in stored["reply"].keys() & _TOOL_CALLS:
                stored["reply"][name] = [_filled(each) for each in stored["reply"][name]]
        return stored


def _may_be_a_template(message: Message) -> bool:
    """A long prompt often stands before the case's own text, in one message."""
    return message.role == "user" and len(message.text) >= _TEMPLATE_FROM_CHARS and "\n" in message.text


def _filled(record: Any) -> dict[str, Any]:
    """A record's fields, less those that hold nothing."""
    return {
        name: value
        for name in record.__slots__
        if (value := getattr(record, name)) or (value is not None and name in _KEPT_WHEN_EMPTY)
    }


class StoredCalls:
    """The calls of a saved run, read a trial at a time."""

    def __init__(self, run: Run) -> None:
        self._path = calls_path(run.path) if run.path else None
        self._trials: dict[tuple[str, int], int] = {}
        self._shapes: dict[tuple[str, int], Shape] = {}
        self._shared: dict[str, int] = {}
        self._run = run
        self._names: list[str] = []
        self._shared_text = lru_cache(maxsize=16)(lambda name: json.loads(self._line(self._shared[name]))["text"])
        if self._path and self._path.is_file():
            self._names = case_names(run.cases, [trial.repeat for trial in run.trials])
            self._index(self._path)

    def _index(self, path: Path) -> None:
        offset = 0
        with path.open("rb") as file:
            for line in file:
                try:
                    # Only the start is parsed here: what follows it can be megabytes.
                    bulk = b', "calls": [' if line.startswith(b'{"case"') else b', "text": '
                    head = json.loads(line.partition(bulk)[0] + b"}")
                    if "case" in head:
                        self._trials[head["case"], head["repeat"]] = offset
                        if "returned" in head:
                            self._shapes[head["case"], head["repeat"]] = Shape.from_json(head["returned"])
                    else:
                        self._shared[head["shared"]] = offset
                except (ValueError, KeyError):
                    raise UsageError(f"{path} is damaged. Delete it to use the CSV without its calls.") from None
                offset += len(line)

    def _line(self, offset: int) -> bytes:
        assert self._path
        return read_line(self._path, offset)

    def shape(self, row: int) -> Shape | None:
        """Of what the task returned in this row. None where the file does not say for any."""
        return self._shapes.get((self._names[row], self._run.trials[row].repeat), PLAIN_TEXT) if self._shapes else None

    def of(self, row: int) -> list[Call]:
        """The calls of the run's trial in this row, in the order in which they were made."""
        line = self._line_of(row)
        return [self._call(stored) for stored in json.loads(line)["calls"]] if line else []

    def behind_answer(self, row: int) -> CopiedCalls | None:
        """The task's calls in this row, without the metrics', as they are stored."""
        line = self._line_of(row)
        if not line:
            return None
        stored = json.loads(line)["calls"]
        calls = [call for call in stored if call.get("metric") is None]
        if len(calls) < len(stored):
            line = json.dumps(calls).encode()
        ids = [name for name in map(bytes.decode, _SHARED_ID.findall(line)) if name in self._shared]
        return CopiedCalls(calls, ids, self._shared_text)

    def _line_of(self, row: int) -> bytes | None:
        offset = self._trials.get((self._names[row], self._run.trials[row].repeat)) if self._trials else None
        return None if offset is None else self._line(offset)

    def _text(self, stored: Any) -> str:
        if isinstance(stored, list):
            return "".join(map(self._text, stored))
        return stored if isinstance(stored, str) else str(self._shared_text(stored["shared"]))

    def _message(self, stored: dict[str, Any]) -> Message:
        return Message(
            stored["role"],
            self._text(stored["text"]),
            self._text(stored.get("reasoning", "")),
            _tool_calls(stored),
            [Attachment(file["media_type"], self._text(file["data"])) for file in stored.get("files", ())] or (),
            stored.get("tool_call_id", ""),
        )

    def _call(self, stored: dict[str, Any]) -> Call:
        settings, reply = stored["settings"], stored.get("reply")
        whole = {
            "messages": [self._message(message) for message in stored["messages"]],
            "settings": json.loads(self._text(settings)) if list(settings) == ["shared"] else settings,
            "adjustments": stored.get("adjustments", ()),
            "reply": reply and Reply(**reply | {name: _tool_calls(reply, name) for name in _TOOL_CALLS}),
        }
        return Call(**stored | whole)


def _tool_calls(stored: dict[str, Any], name: str = "tool_calls") -> Sequence[ToolCall]:
    return [ToolCall(**call) for call in stored.get(name, ())] or ()
