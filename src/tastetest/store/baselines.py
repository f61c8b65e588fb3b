"""An eval's baseline: a run and every reply that it used, as files that are fit to commit.

They are an experiment's three files and `NAME.replies.jsonl`. All are in a fixed order and hold nothing of the time or
the machine, so that accepting a run changes only the lines of what has changed.

The replies that checks have paid for since are appended in the same form to a file among the logs.
"""

import json
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..core.call import Call, parse_json
from ..core.errors import UsageError, file_problem
from ..core.hashing import digest
from ..core.run import Record, Run
from ..core.secrets import ENCRYPTED, allow_made_up_secrets
from ..core.table import Table
from ..gateway.call_store import CASE_KEY_CHARS, TRIAL_KEY_CHARS, trial_key
from ..tables import write_atomically, write_csv
from .calls import CallsWriter, StoredCalls, case_names
from .files import file_name
from .journal import ACCEPTED, Entry
from .record import read_record, write_record

Line = dict[str, Any]
"""A line of a replies file."""
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_ESCAPED_SURROGATE = re.compile(r"\\u[dD]")
# Headers that tell of the moment, the account or the route, and nothing of the reply.
_PASSING_HEADER = re.compile(
    r"date|server|via|vary|connection|keep-alive|alt-svc|cf-.*|x-envoy-.*|strict-transport-security|access-control-.*"
    r"|.*(?:request-?id|trace|ratelimit|organization|project|processing-ms|timing).*"
)
_GIT_FILES = {
    ".gitattributes": "# A changed line end would change an answer.\n* -text\n",
    ".gitignore": "# Baselines are committed, whatever the project ignores.\n!*.csv\n!*.json\n!*.jsonl\n",
}


def baseline_path(folder: Path, eval_name: str) -> Path:
    """The CSV of an eval's baseline. `folder` is the parent of `baselines/`."""
    return folder / "baselines" / f"{file_name(eval_name)}.csv"


def read_baselines(folder: Path) -> dict[str, Record]:
    """The record of each baseline, by its eval's name."""
    records = {}
    for csv in sorted((folder / "baselines").glob("*.csv")):
        record = read_record(csv)
        was_accepted = record is not None and record.eval and not record.created  # and not copied here by hand
        if was_accepted and not _replies_path(csv).is_file():
            raise UsageError(f"{_replies_path(csv)} is missing. Commit all that `accept` wrote.")
    for path in sorted((folder / "baselines").glob("*.replies.jsonl")):
        csv = path.with_name(path.name.removesuffix(".replies.jsonl") + ".csv")
        record = read_record(csv)
        if record is None or not csv.is_file():
            raise UsageError(f"The baseline {csv} lacks its CSV or its JSON file. Commit all that `accept` wrote.")
        records[record.eval] = record
    return records


def replies_of(entries: Iterable[Entry], variant: str, repeats: int) -> list[Line]:
    """One variant's entries of a journal, in the form and the order of the replies file."""
    repeat_of = _repeats_by_key(variant, repeats)
    lines = {}
    for entry in entries:
        if line := _as_line(entry, repeat_of):
            lines[_place(line)] = line
    return [lines[place] for place in sorted(lines)]


def read_replies(path: Path, variant: str) -> dict[str, Entry]:
    """The replies of the baseline at `path`, as entries of a journal, under the keys that this variant asks for."""
    path = _replies_path(path)
    entries = {}
    for number, text in enumerate(path.read_bytes().splitlines(), 1):
        entry = _as_entry(text, variant)
        if entry is None:
            raise UsageError(
                f"{path}, line {number} is damaged, perhaps by a merge. Restore one side's files, or accept a new run."
            )
        entries[entry["key"]] = {**entry, ACCEPTED: True}
    return entries


class CheckReplies:
    """The replies that checks against one baseline have paid for.

    Each is appended as it arrives, since CI cancels a job by killing it, and keeps only this file for the next one.
    """

    def __init__(self, baseline: Path, accepted: Iterable[Entry], variant: str, repeats: int, *, fresh: bool) -> None:
        """A `fresh` check replaces no reply that an earlier one got."""
        self._path = _check_replies_path(baseline)
        self._repeat_of = _repeats_by_key(variant, repeats)
        self._writing = threading.Lock()
        stored = self._path.read_bytes() if self._path.is_file() else b""
        # A line that a kill cut short is skipped, and must not swallow the next one.
        self._line_end = "\n" if stored and not stored.endswith(b"\n") else ""
        self.earlier: dict[str, Entry] = {}
        """Those of earlier checks, as `read_replies` gives them."""
        for text in stored.splitlines():
            if entry := _as_entry(text, variant):
                self.earlier[entry["key"]] = entry
        earlier = replies_of(self.earlier.values(), variant, repeats)
        self._known = set(map(_content, [*replies_of(accepted, variant, repeats), *earlier]))
        self._final = set(map(_place, earlier)) if fresh else set()

    def keep(self, entry: Entry) -> None:
        """Append an entry of a check's journal, unless it is stored already. Any thread may call this."""
        line = _as_line(entry, self._repeat_of)
        if line is None or _place(line) in self._final or _content(line) in self._known:
            return
        text = json.dumps(line)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._writing, self._path.open("ab") as file:
                file.write(f"{self._line_end}{text}\n".encode())
                self._line_end = ""
        except OSError as error:  # it must stop the run, not pass for a crash of the task that it goes through
            raise file_problem(error) from None


def _repeats_by_key(variant: str, repeats: int) -> dict[str, int]:
    """Each repeat's number, by the part of a trial's key that follows the case's."""
    return {trial_key("", variant, repeat): repeat for repeat in range(1, repeats + 1)}


def _as_line(entry: Entry, repeat_of: Mapping[str, int]) -> Line | None:
    """A journal's entry as a line. None if it is another variant's, or of a kind that is not replayed."""
    key = entry.get("portable") or entry["key"]
    repeat = repeat_of.get(key[CASE_KEY_CHARS:TRIAL_KEY_CHARS])
    if repeat is None or entry["kind"] not in ("call", "outcome", "timed"):
        return None
    line = {"case": key[:CASE_KEY_CHARS], "repeat": repeat, "kind": entry["kind"], "key": key[TRIAL_KEY_CHARS + 1 :]}
    if "response" in entry:
        line["response"] = _legible(entry["response"])
    elif "hash" in entry:
        line["hash"] = entry["hash"]
    return line


def _as_entry(text: bytes, variant: str) -> Entry | None:
    """A line as a journal's entry. None if it is damaged."""
    try:
        line = json.loads(text)
        key = f"{trial_key(line.pop('case'), variant, line.pop('repeat'))}-{line.pop('key')}"
        response = line.get("response", {})
        if "body" in response:
            response["content"] = _to_json(response.pop("body"))
        return {"kind": line.pop("kind"), "key": key, **line}
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _place(line: Line) -> tuple[str, int, str]:
    return line["case"], line["repeat"], line["key"]


def _content(line: Line) -> str:
    """A hash of a line. That of a call leaves out its case, which may have been given a new id."""
    return digest({**line, "case": ""} if line["kind"] == "call" else line)


def write_baseline(path: Path, run: Run, table: Table, calls: StoredCalls, replies: Iterable[Line]) -> list[Path]:
    """Write the run, whose CSV holds `table`, as the baseline at `path`. Returns the files."""
    _write_replies(_replies_path(path), replies)
    _check_replies_path(path).unlink(missing_ok=True)
    _write_calls(path, run, calls)
    write_csv(path, _without_own_times(table, run))
    write_record(path, _lasting(run.record))
    for name, text in _GIT_FILES.items():
        if not path.with_name(name).exists():
            path.with_name(name).write_bytes(text.encode())
    files = [path, *map(path.with_suffix, (".json", ".calls.jsonl", ".replies.jsonl"))]
    return [file for file in files if file.exists()]


def first_password(path: Path) -> str:
    """The placeholder of a password in the baseline at `path`, or nothing if it has none."""
    for file in filter(Path.is_file, (path, path.with_suffix(".calls.jsonl"))):
        with file.open(encoding="utf-8", errors="replace") as lines:
            for found in filter(None, map(ENCRYPTED.search, lines)):
                return found[0]
    return ""


def _replies_path(path: Path) -> Path:
    return path.with_suffix(".replies.jsonl")


def _check_replies_path(path: Path) -> Path:
    return path.parent.parent / "logs" / "checks" / _replies_path(path).name


def _write_replies(path: Path, replies: Iterable[Line]) -> None:
    lines = [_to_json(line) + "\n" for line in replies]
    for line in lines:
        allow_made_up_secrets(line)  # a reply with a real one was sealed when it came
    with write_atomically(path) as file:
        file.writelines(lines)


def _legible(response: Mapping[str, Any]) -> dict[str, Any]:
    """A journal's response with its JSON unescaped. A stream keeps its bytes, since its chunks are counted in them."""
    stored = dict(response)
    headers = stored.pop("headers", {})
    if lasting := _lasting_headers(tuple(headers)):
        stored["headers"] = {name: headers[name] for name in lasting}
    if "content" in stored and "arrivals" not in stored:
        with suppress(ValueError):
            body = parse_json(stored["content"])
            if _ESCAPED_SURROGATE.search(stored["content"]):
                _to_json(body).encode()  # half an emoji has to stay escaped
            stored["body"] = body
            del stored["content"]
    return dict(sorted(stored.items()))


@lru_cache(maxsize=64)
def _lasting_headers(names: tuple[str, ...]) -> list[str]:
    return sorted(name for name in names if not _PASSING_HEADER.fullmatch(name.lower()))


def _write_calls(path: Path, run: Run, stored: StoredCalls) -> None:
    """Write the task's calls, which metrics of an agent's steps need, in the order of the rows."""
    names = case_names(run.cases, [trial.repeat for trial in run.trials])
    with ExitStack() as stack:
        writer = CallsWriter(stack, path.parent)
        for row, trial in enumerate(run.trials):
            calls, shape = _lasting_calls(stored, row), stored.shape(row)
            if calls or shape:
                writer.add(names[row], trial.repeat, calls, shape, answer=trial.output.text)
        writer.publish(path)


def _lasting_calls(stored: StoredCalls, row: int) -> list[Call]:
    """The task's calls in a row, without when they were made, where they went and whether they were replayed."""
    calls = stored.behind_answer(row) or []
    for call in calls:
        call.started_at, call.address = 0, ""
        if call.reply:
            call.reply.replayed = False
    return calls


def _without_own_times(table: Table, run: Run) -> Table:
    """The table with no latency where no model answered, since that is the speed of one machine on one day."""
    cells = list(table.get("latency_s"))
    for row, trial in enumerate(run.trials):
        if trial.usage.input_tokens is None:
            cells[row] = ""
    return replace(table, columns={**table.columns, "latency_s": cells})


def _lasting(record: Record) -> Record:
    """The record without what differs between two runs that got the same replies."""
    uses = [replace(use, replayed=0, cost_usd=round(use.cost_usd, 8)) for use in record.models]
    return replace(
        record,
        created="",
        settings={"repeats": record.settings.get("repeats", 1)},
        models=sorted(uses, key=lambda use: (use.purpose, use.model)),
        hosts={},
        task_seconds=[],
        replayed=0,
        reused_answers=0,
        git_commit=None,
        journal="",
        csv_hash="",
        overview=None,
    )
