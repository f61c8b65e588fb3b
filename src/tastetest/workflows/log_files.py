"""Reads the files of a log, one record at a time, with their secrets masked."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from ..core.errors import UsageError
from ..core.run import Record
from ..core.secret_search import mask_log
from ..core.secrets import MASKED_IN_LOG
from ..core.table import MAX_FILE_BYTES, Table, as_text, column_key
from ..protocols.conversation import is_conversation
from ..protocols.logs import read_log
from ..protocols.parts import as_object, decoded
from ..protocols.records import FIGURE_FIELDS, Logged
from ..store.columns import USUAL_METRICS
from ..store.files import path_from
from ..tables.read import read_table

_CHARS_AT_ONCE = 1_000_000
_SQL_NULL = r"\N"
_NO_FIGURE = (_SQL_NULL, "NULL", "null", "None", "NaN", "nan", "N/A", "n/a", "-")
_NESTED_FIELDS = {
    "request",
    "request_body",
    "body",
    "usage",
    "usageDetails",
    "usageMetadata",
    "usage_metadata",
    "totalUsage",
    "incomplete_details",
    "outcome",
    "error",
    "observations",
    "resourceSpans",
    "spans",
}
_FLATTENED = re.compile(
    r"(?:request|response|output|result|usage|incomplete_details)\.\w|error\.(?:message|type|code)$"
)
_COUNT_NAME = re.compile(r"\w*(?:tokens|count|status_code)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"\d{1,15}(?:\.0)?")
_SHEETS = {".csv", ".tsv", ".xlsx", ".parquet"}
_BETWEEN_VALUES = re.compile(r"[\s,\]\ufeff]*")
_LIST_OF_RECORDS = re.compile(r'\s*(?:\{\s*"(?:data|conversations|logs|traces|records)"\s*:\s*)?\[\s*(?=\[|\{)')
_DECODER = json.JSONDecoder()


def entries_in(path: Path, encoding: str | None, fields: Mapping[str, str]) -> Iterator[tuple[str, Logged]]:
    """The entries of a file, each with its place. The `fields` of its records get the usual names."""
    unseen = set(fields.values())
    for place, record in _values_in(path, encoding):
        if isinstance(record, ValueError):
            yield place, Logged(problem=str(record))
            continue
        value, passwords = record
        renamed = {}  # apart, since one field's usual name may be another's own
        for name, own in fields.items():
            with suppress(KeyError):
                renamed[name] = _take_field(value, own)
                unseen.discard(own)
        if renamed:
            value.update(renamed)
        for entry in read_log(value):
            if passwords and MASKED_IN_LOG in repr(entry):  # a record may hold many conversations
                entry.passwords = passwords
            yield place, entry
    if unseen:
        raise UsageError(f"No record in {path} has the field '{min(unseen)}'. Correct --column.")


def _take_field(holder: Any, name: str) -> Any:
    """Remove and return a field, which may be named as `outer.inner`. Raises KeyError if there is none."""
    outer, _, inner = name.partition(".")
    for key in as_object(holder):
        if column_key(key) == column_key(name):
            return holder.pop(key)
        if inner and column_key(key) == column_key(outer):
            holder[key] = decoded(holder[key])
            return _take_field(holder[key], inner)
    raise KeyError(name)


def _values_in(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """The rows of a sheet or the JSON values of any other file, each with its place, and as `_masked` gives it."""
    if _is_sheet(path):
        table = read_table(path, encoding=encoding)
        for name in filter(None, map(table.find, sorted(FIGURE_FIELDS))):  # a sheet may write `1,200` or `0,5`
            numbers = table.numbers(name, blank=_NO_FIGURE, measured=not column_key(name).endswith(("tokens", "ms")))
            table.columns[name] = list(map(as_text, numbers))
        for number, record in zip(table.row_numbers, records_in(table), strict=True):
            yield f"{path}, row {number}", _masked(record, json.dumps(record))
        return
    line = 1
    try:
        with _open_log(path, encoding) as file:
            for number, (line, value) in enumerate(_json_values(file), 1):
                yield f"{path}, line {line}" if number == line else f"{path}, line {line}, record {number}", value
    except UnicodeError:
        raise UsageError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as --encoding utf-16."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{path} is cut short or damaged after line {line}. Export it again.") from None


def _is_sheet(path: Path) -> bool:
    return not _SHEETS.isdisjoint(map(str.lower, path.suffixes[-2:]))


def records_in(table: Table) -> Iterator[dict[str, Any]]:
    """Each row of a sheet, as the record that it would be in JSON."""
    columns = {}
    for name, cells in table.columns.items():
        is_heading = name[:1].isupper()  # as "Latency ms" is, while "startTime" is a field's own name
        columns[name.lower().replace(" ", "_") if is_heading else name] = cells
    flattened = [name for name in columns if _FLATTENED.match(name)]
    for row in range(len(table)):
        record = {name: _read_cell(name, cells[row]) for name, cells in columns.items()}
        parts = {name: record.pop(name) for name in flattened if record.get(name.partition(".")[0]) is None}
        filled = {name.partition(".")[0] for name, cell in parts.items() if cell is not None}
        for name, cell in parts.items():
            path = name.split(".")
            record.setdefault(path[0], None)
            if path[0] in filled:
                _put_back(record, path, cell)
        yield record


def _put_back(holder: dict[str, Any], path: Sequence[str], cell: Any) -> None:
    """Put a cell where it was before `pandas.json_normalize` made a column of it."""
    for name in path[:-1]:
        if not isinstance(holder.get(name), dict):
            holder[name] = {}
        holder = holder[name]
    if cell is None:
        holder.setdefault(path[-1], None)
    else:
        holder[path[-1]] = _read_part(path[-1], cell)


def _read_part(name: str, cell: str) -> Any:
    """An object's field. Its text stays text, though the model wrote JSON, unless that is a list of typed blocks."""
    if _COUNT_NAME.fullmatch(name) and _WHOLE_NUMBER.fullmatch(as_text(cell)):
        return int(float(cell))
    value = decoded(cell)
    is_blocks = isinstance(value, list) and all("type" in as_object(part) for part in value)
    return cell if name in ("content", "text", "answer") and not is_blocks else value


def _read_cell(name: str, cell: str) -> Any:
    if cell in ("", _SQL_NULL):
        return None
    if name in USUAL_METRICS:
        with suppress(ValueError, RecursionError):
            if isinstance(score := json.loads(cell.lower()), int | float):
                return score
    # Any other JSON is read where it is needed. In a reply, it may be the very words that were said.
    return decoded(cell) if name in _NESTED_FIELDS else cell


def _open_log(path: Path, encoding: str | None) -> TextIO:
    with path.open("rb") as raw:
        start = raw.read(2)
    if start == b"PK":
        raise UsageError(f"{path} is a zip file. Unpack it, or for Inspect's run `inspect log convert --to json`.")
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise UsageError(f"'{encoding}' is not an encoding. Try --encoding cp1252 or utf-16.") from None
    if codec == "utf-8":
        codec = "utf-8-sig"
    if start == b"\x1f\x8b":
        return gzip.open(path, "rt", encoding=codec)
    return path.open(encoding=codec)


def _json_values(file: TextIO) -> Iterator[tuple[int, Any]]:
    """The values of JSON Lines, or the items of a JSON list, one at a time, with secrets masked and their lines.

    In place of a line that is not JSON comes a ValueError. A damaged value of several lines ends the file.
    """
    text, position, line = file.read(_CHARS_AT_ONCE), 0, 1
    start = _LIST_OF_RECORDS.match(text)
    in_object = is_rest = False
    if start and _opens_records(text, start):
        in_object = "{" in start[0]
        position, line = start.end(), 1 + start[0].count("\n")
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        assert gap
        position, line = gap.end(), line + gap[0].count("\n")
        if in_object and text[position : position + 1] in ("}", '"'):  # what follows the list in its object
            text, position, in_object, is_rest = "{" + text[position:], 0, False, True
        try:
            value, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            failed_at = getattr(error, "pos", position)
            is_cut = text.find("\n", failed_at) < 0 or "Unterminated" in str(error)
            if is_cut and len(text) < MAX_FILE_BYTES and (more := file.read(max(_CHARS_AT_ONCE, len(text) - position))):
                text, position = text[position:] + more, 0
                continue
            if position == len(text):
                return
            end = text.find("\n", position)
            problem = f"it is not valid JSON ({getattr(error, 'msg', 'nested too deeply')})"
            if end < 0 or text[position:end].strip() in ("{", "["):
                yield line, ValueError(f"{problem}, and nothing after it was read")
                return
            yield line, ValueError(f"{problem}, so the rest of its line was not read")
        else:
            if not is_rest:
                yield line, _masked(value, text[position:end])
        is_rest = False
        position, line = end, line + text.count("\n", position, end)


def _masked(value: Any, source: str) -> tuple[Any, set[str]]:
    """The value that was read from `source` without its secrets, and the plain passwords among them."""
    if "\\/" in source:  # as PHP writes a slash, which would hide the password of an address
        source = json.dumps(value)
    passwords: set[str] = set()
    masked = mask_log(source, passwords=passwords)
    return (value if masked == source else _DECODER.decode(masked)), passwords


def _opens_records(text: str, start: re.Match[str]) -> bool:
    """Whether the list that a file starts with holds its records, and is not itself a conversation."""
    try:
        first = _DECODER.raw_decode(text, start.end())[0]
        return not is_conversation([first]) or is_conversation(as_object(first).get("messages"))
    except (ValueError, RecursionError):
        return True


def name_logs(files: Sequence[Path], encoding: str | None, folder: Path) -> dict[str, str]:
    """`Record.logs`, for a run that is saved in `folder`."""
    return {path_from(folder, file): encoding or "utf-8" for file in files}


def find_logged_secrets(experiment: Path, record: Record) -> None:
    """Read again the logs behind an experiment that has their secrets masked, so that those can be put back.

    A log may have grown or changed, since a secret is known by its hash. One that is gone leaves its rows unscored.
    """
    if not record.logs or not any(map(_has_masked_token, (experiment, experiment.with_suffix(".calls.jsonl")))):
        return
    for name, encoding in record.logs.items():
        path = experiment.parent.resolve() / name
        if not path.is_file():
            continue
        with suppress(UsageError, OSError, EOFError, UnicodeError, zlib.error):
            _find_secrets_in(path, encoding)


def _find_secrets_in(path: Path, encoding: str) -> None:
    if _is_sheet(path):  # its lines do not show its cells as they are
        for _ in _values_in(path, None if encoding == "utf-8" else encoding):
            pass
        return
    with _open_log(path, encoding) as file:
        for line in file:
            mask_log(line.replace("\\/", "/"))


def _has_masked_token(path: Path) -> bool:
    if not path.is_file():
        return False
    start = f"{MASKED_IN_LOG}:".encode()
    with path.open("rb") as file:
        return any(start in line for line in file)
