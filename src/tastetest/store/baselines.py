"""An eval's baseline: a run and every reply that it used, as files that are fit to commit.

They are an experiment's three files and `NAME.replies.jsonl`. All are in a fixed order and hold nothing of the time or
the machine, so that accepting a run changes only the lines of what has changed.

The replies that checks have paid for since are kept in the same form, among the logs.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.hashing import digest
from ..core.run import Record, Run
from ..core.secrets import allow_made_up_secrets
from ..core.table import Table
from ..gateway.call_store import CASE_KEY_CHARS, TRIAL_KEY_CHARS, trial_key
from ..tables import write_atomically, write_csv
from .calls import CallsWriter, StoredCalls, case_names
from .files import file_name
from .journal import ACCEPTED, Entry
from .record import read_record, write_record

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


def replies_of(entries: Iterable[Entry], variant: str, repeats: int) -> list[dict[str, Any]]:
    """One variant's entries of a journal, in the form and the order of the replies file."""
    repeat_of = {trial_key("", variant, repeat): repeat for repeat in range(1, repeats + 1)}
    lines = {}
    for entry in entries:
        key = entry.get("portable") or entry["key"]
        case, request = key[:CASE_KEY_CHARS], key[TRIAL_KEY_CHARS + 1 :]
        repeat = repeat_of.get(key[CASE_KEY_CHARS:TRIAL_KEY_CHARS])
        if repeat is None or entry["kind"] not in ("call", "outcome", "timed"):
            continue
        line = {"case": case, "repeat": repeat, "kind": entry["kind"], "key": request}
        if "response" in entry:
            line["response"] = _legible(entry["response"])
        elif "hash" in entry:
            line["hash"] = entry["hash"]
        lines[case, repeat, request] = line
    return [lines[place] for place in sorted(lines)]


def read_replies(path: Path, variant: str) -> dict[str, Entry]:
    """The replies of the baseline at `path`, as entries of a journal, under the keys that this variant asks for."""
    path = _replies_path(path)
    if not path.is_file():
        raise UsageError(f"{path} is missing. Commit all that `accept` wrote.")
    entries = _read(path, variant, ", perhaps by a merge. Restore one side's files, or accept a new run")
    return {key: {**entry, ACCEPTED: True} for key, entry in entries.items()}


def read_check_replies(path: Path, variant: str) -> dict[str, Entry]:
    """Like `read_replies`, the replies that checks against this baseline have paid for."""
    path = _check_replies_path(path)
    return _read(path, variant, ". Delete that file") if path.is_file() else {}


def keep_check_replies(path: Path, entries: Iterable[Entry], variant: str, repeats: int, *, fresh: bool) -> None:
    """Add what is new among a check's `entries`. A `fresh` check replaces no reply that an earlier one got."""

    def content(line: Mapping[str, Any]) -> str:
        return digest({**line, "case": ""} if line["kind"] == "call" else line)  # its case may have a new id

    kept = read_check_replies(path, variant)
    known = set(map(content, replies_of([*read_replies(path, variant).values(), *kept.values()], variant, repeats)))
    new = [line for line in replies_of(entries, variant, repeats) if content(line) not in known]
    if not new:
        return
    old = replies_of(kept.values(), variant, repeats)
    lines = {}
    for line in [*new, *old] if fresh else [*old, *new]:
        lines[line["case"], line["repeat"], line["key"]] = line
    _write_replies(_check_replies_path(path), lines.values())


def _read(path: Path, variant: str, fix: str) -> dict[str, Entry]:
    entries = {}
    for number, text in enumerate(path.read_bytes().splitlines(), 1):
        try:
            line = json.loads(text)
            key = f"{trial_key(line.pop('case'), variant, line.pop('repeat'))}-{line.pop('key')}"
            response = line.get("response", {})
            if "body" in response:
                response["content"] = json.dumps(response.pop("body"), ensure_ascii=False)
            entries[key] = {"kind": line.pop("kind"), "key": key, **line}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{path}, line {number} is damaged{fix}.") from None
    return entries


def write_baseline(path: Path, run: Run, table: Table, replies: Iterable[Mapping[str, Any]]) -> list[Path]:
    """Write the run, whose CSV holds `table`, as the baseline at `path`. Returns the files."""
    _write_replies(_replies_path(path), replies)
    _check_replies_path(path).unlink(missing_ok=True)
    _write_calls(path, run)
    write_csv(path, _without_own_times(table, run))
    write_record(path, _lasting(run.record))
    for name, text in _GIT_FILES.items():
        if not path.with_name(name).exists():
            path.with_name(name).write_bytes(text.encode())
    files = [path, *map(path.with_suffix, (".json", ".calls.jsonl", ".replies.jsonl"))]
    return [file for file in files if file.exists()]


def _replies_path(path: Path) -> Path:
    return path.with_suffix(".replies.jsonl")


def _check_replies_path(path: Path) -> Path:
    return path.parent.parent / "logs" / "checks" / _replies_path(path).name


def _write_replies(path: Path, replies: Iterable[Mapping[str, Any]]) -> None:
    lines = [json.dumps(line, ensure_ascii=False) + "\n" for line in replies]
    for line in lines:
        allow_made_up_secrets(line)  # a reply with a real one was sealed when it came
    with write_atomically(path) as file:
        file.writelines(lines)


def _legible(response: Mapping[str, Any]) -> dict[str, Any]:
    """A journal's response with its JSON unescaped. A stream keeps its bytes, since its chunks are counted in them."""
    stored = dict(response)
    headers = {}
    for name, value in sorted(stored.pop("headers", {}).items()):
        if not _PASSING_HEADER.fullmatch(name.lower()):
            headers[name] = value
    if "content" in stored and "arrivals" not in stored:
        with suppress(ValueError):
            body = json.loads(stored["content"])
            json.dumps(body, ensure_ascii=False).encode()  # half an emoji has to stay escaped
            stored["body"] = body
            del stored["content"]
    if headers:
        stored["headers"] = headers
    return dict(sorted(stored.items()))


def _write_calls(path: Path, run: Run) -> None:
    """Write the task's calls, which metrics of an agent's steps need, in the order of the rows."""
    stored = StoredCalls(run)
    names = case_names(run.cases, [trial.repeat for trial in run.trials])
    with ExitStack() as stack:
        writer = CallsWriter(stack, path.parent)
        for row, trial in enumerate(run.trials):
            calls, shape = stored.behind_answer(row) or [], stored.shape(row)
            for call in calls:
                call.started_at, call.address = 0, ""
                if call.reply:
                    call.reply.replayed = False
            if calls or shape:
                writer.add(names[row], trial.repeat, calls, shape, answer=trial.output.text)
        writer.publish(path)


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
