"""The journal: every answer, appended as it arrives, so that nothing paid for is lost."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..core.errors import UsageError, file_problem, log, redact
from ..models.session import CallStore
from ..models.types import Completion
from ..running.trial import Answer
from .names import file_name
from .record import FORMAT_VERSION

if TYPE_CHECKING:
    from ..models.batching import Batch

_UNFINISHED = ".unfinished.jsonl"
_REPLY_FIELDS = [name for name in Completion.__slots__ if name != "replayed"]


def claim(stack: ExitStack, logs: Path, name: str) -> bool:
    """Hold `name` against other runs until `stack` closes. The system lets go of it if we are killed."""
    try:
        stack.enter_context(FileLock(logs / ".locks" / name, timeout=0))
    except Timeout:
        return False
    return True


class Journal(CallStore):
    """One command's JSON Lines file. While it is unfinished, the same command takes it up again."""

    def __init__(self, stack: ExitStack, logs: Path, eval_name: str, command: str, *, cache: bool = False) -> None:
        super().__init__()
        (logs / ".locks").mkdir(parents=True, exist_ok=True)
        self.logs = logs
        self.names: dict[str, str] = {}  # a variant's content hash to its CSV's name
        self._earlier: dict[str, bytes] = {}  # parsed when recalled, which takes a third of the memory

        label = file_name(eval_name)
        left = sorted(logs.glob(f"*-{label}-{command}*{_UNFINISHED}"), reverse=True)
        stems = (path.name.removesuffix(_UNFINISHED) for path in left)
        resumed = next((stem for stem in stems if claim(stack, logs, stem) and self._path(stem).exists()), None)
        first = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{command}"
        fresh = (first if number == 1 else f"{first}-{number}" for number in count(1))
        self.id = resumed or next(s for s in fresh if claim(stack, logs, s) and not (logs / f"{s}.log").exists())

        for path in sorted(logs.glob(f"*-{label}-*.jsonl")) if cache else ():
            with suppress(FileNotFoundError):  # another run has just finished with it
                self._load(path, own=False)
        if resumed and (kept := self._load(self._path(resumed), own=True)):
            log.info(
                f"Resuming an unfinished run, with {kept:,} answers kept. To start afresh, delete {self._path(resumed)}"
            )
        stack.enter_context(_readable_log(logs / f"{self.id}.log"))
        self._file = stack.enter_context(self._path(self.id).open("ab", buffering=0))
        # A line cut short by a crash or a full disk must not swallow the next one.
        self._append({"kind": "start", "format_version": FORMAT_VERSION}, before="\n" if resumed else "")

    def _path(self, stem: str) -> Path:
        return self.logs / f"{stem}{_UNFINISHED}"

    def _load(self, path: Path, *, own: bool) -> int:
        kept = 0
        with path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                    kind = entry["kind"]
                except (ValueError, KeyError, TypeError):
                    continue
                if kind in ("call", "answer"):
                    self._earlier[entry["key"]] = line
                    kept += 1
                elif kind == "start" and entry["format_version"] > FORMAT_VERSION:
                    raise UsageError(f"{path} was written by a later tastetest. Upgrade tastetest to use it.")
                elif kind == "name" and own:
                    self.names[entry["key"]] = entry["name"]
                elif kind == "batch" and own:
                    from ..models.batching import Batch

                    batch = Batch(**entry["batch"])
                    self.batches |= dict.fromkeys(batch.keys, batch)
        self.batches = {key: batch for key, batch in self.batches.items() if key not in self._earlier}
        return kept

    def _append(self, entry: dict[str, Any], before: str = "") -> None:
        data = f"{before}{json.dumps(entry)}\n".encode()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:  # it must stop the run, not pass for a crash of the task that it goes through
            raise file_problem(error) from None

    @property
    def has_unused_answers(self) -> bool:
        return bool(self._earlier)

    def _take(self, key: str) -> dict[str, Any] | None:
        line = self._earlier.pop(key, None)
        return json.loads(line) if line else None

    def recall(self, key: str) -> Completion | None:
        entry = self._take(key)
        return Completion(**entry["reply"], replayed=True) if entry else None

    def remember(self, key: str, reply: Completion) -> None:
        self._append({"kind": "call", "key": key, "reply": {name: getattr(reply, name) for name in _REPLY_FIELDS}})

    def recall_answer(self, key: str) -> Answer | None:
        entry = self._take(key)
        return Answer(**entry["answer"]) if entry else None

    def remember_answer(self, key: str, answer: Answer) -> None:
        self._append({"kind": "answer", "key": key, "answer": asdict(answer)})

    def remember_batch(self, batch: "Batch") -> None:
        self._append({"kind": "batch", "batch": asdict(batch)})

    def remember_name(self, key: str, name: str) -> None:
        self._append({"kind": "name", "key": key, "name": name})

    def finish(self) -> None:
        """From now on, the same command starts afresh."""
        self._file.close()
        self._path(self.id).replace(self.logs / f"{self.id}.jsonl")


class _LogFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return redact(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {record.getMessage()}")

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the journal stops the run, with one message."""


@contextmanager
def _readable_log(path: Path) -> Iterator[None]:
    handler = _LogFile(path, encoding="utf-8", errors="replace")
    log.addHandler(handler)
    try:
        yield
    except BaseException as error:
        log.debug(f"Stopped: {error!r}")
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
