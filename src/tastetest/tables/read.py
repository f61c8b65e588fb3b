"""CSV, TSV, xlsx, JSON, JSON Lines and Parquet, as people save them. Every cell comes back as its exact text."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ..core.errors import UsageError, listed, nearest, shorten
from ..core.extras import require_extra
from ..core.table import JSON, MAX_CELL_CHARS, Table, check_cells, check_size, column_key
from .header import SAMPLE_ROWS, build_table, filled, find_header
from .write import restore_formulas

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")
_JSON_ADVICE = (
    'Save a list with an object for each row, as in [{"question": "..."}, ...]. '
    'In pandas, use to_json(orient="records").'
)


def read_table(path: Path, expected: Iterable[str] = (), encoding: str | None = None) -> Table:
    """Read `path`. The `expected` column names help to tell the header from a title above it.

    A nested field becomes a column, named `outer.inner`, only if it is expected.
    """
    expected = ("id", *expected)
    if not path.is_file() and not path.is_dir():
        siblings = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
        guess = nearest(path.name, siblings)
        hint = f"Did you mean {path.with_name(guess)}?" if guess else "Check the path."
        raise UsageError(f"There is no file {path}. {hint}")
    check_size(path, path.stat().st_size)
    try:
        return _read_file(path, expected, encoding).with_fields(expected)
    except RecursionError:
        raise UsageError(f"{path} holds a value that is nested too deeply. Flatten it.") from None


def stream_columns(path: Path, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Some columns of a CSV that is just as `write_csv` left it, a row at a time. One that it lacks is blank.

    Guards against formulas stay on.
    """
    csv.field_size_limit(MAX_CELL_CHARS)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            yield tuple(row.get(name, "") for name in names)


def _read_file(path: Path, expected: Sequence[str], encoding: str | None) -> Table:
    suffix = ".parquet" if path.is_dir() else path.suffix.lower()
    is_gzipped = suffix == ".gz"
    if is_gzipped:
        suffix = Path(path.stem).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise UsageError(f"{path}: {suffix} files are not read. Save it as CSV, TSV, xlsx, JSON or Parquet.")
    if suffix in _ARCHIVES or (is_gzipped and suffix in (".xlsx", ".xlsm", ".parquet", ".pq")):
        raise UsageError(f"{path} is an archive, and only gzipped CSV and JSON are unpacked. Unpack it first.")
    if path.is_dir() and not any(path.rglob("*.parquet")):
        raise UsageError(f"{path} is a folder, and holds no Parquet files. Name a file in it.")
    if suffix in (".xlsx", ".xlsm"):
        from .xlsx import read_xlsx  # openpyxl is slow to import

        return restore_formulas(check_cells(read_xlsx(path, expected)))
    if suffix in (".parquet", ".pq"):
        require_extra("parquet", "Reading a Parquet file")
        from .parquet import read_parquet  # and so is pyarrow

        return _without_null_ids(check_cells(read_parquet(path, expected)))
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        binary = _unpacked(path) if is_gzipped else path.open("rb")
        with binary, io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec, newline="") as file:
            if suffix in (".jsonl", ".ndjson"):
                return _without_null_ids(check_cells(_read_json_lines(file, str(path))))
            if suffix == ".json":
                return _without_null_ids(check_cells(_read_json(file.read(), str(path), expected)))
            return restore_formulas(_read_delimited(file, str(path), expected))
    except LookupError:
        raise UsageError(f"'{encoding}' is not an encoding. Try --encoding cp1252 or utf-16.") from None
    except UnicodeError:
        raise UsageError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8', or name its encoding: "
            "--encoding cp1252 for Excel's plain CSV in Western Europe and the Americas, "
            "--encoding utf-16 for its 'Unicode Text'."
        ) from None


def _unpacked(path: Path) -> io.BytesIO:
    """What a gzipped file holds, unless that is too much."""
    content = io.BytesIO()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(1 << 20):
                content.write(chunk)
                check_size(path, content.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is not a readable gzip file ({error}). Download or save it again.") from None
    content.seek(0)
    return content


def _without_null_ids(table: Table) -> Table:
    """Drop an `id` column that is all empty. Inspect saves samples that have no ids with `"id": null`."""
    if "id" in table.columns and len(table.columns) > 1 and not any(table.columns["id"]):
        del table.columns["id"]
    return table


def _read_delimited(file: TextIO, source: str, expected: Sequence[str]) -> Table:
    """Read a CSV or TSV, with the separator that a `sep=` line names, or else the one that fits best."""
    csv.field_size_limit(MAX_CELL_CHARS)
    first = file.readline()
    if "\0" in first:  # UTF-16 with no BOM can pass for UTF-8
        raise UnicodeError
    declared = _SEPARATOR_LINE.fullmatch(first)

    def records(separator: str, *, padded: bool = False, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        file.seek(0)
        if declared:
            file.readline()
        number = 0
        try:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=padded, strict=strict)
            for number, row in enumerate(reader, 1):
                yield number, row
        except csv.Error as error:
            if strict:
                raise _unreadable_row(source, number + 1, error) from None

    def fit(separator: str) -> tuple[tuple[int, bool, float, int], list[str]]:
        """How well a separator fits the first rows, as a tuple to compare, and the header that it gives."""
        sample = [row for _, row in islice(filled(records(separator)), SAMPLE_ROWS)] or [["?"]]
        place, hits = find_header(sample, expected)
        header, body = sample[place], sample[place:]
        regular = sum(len(row) == len(header) for row in body) / len(sample)
        return (hits, len(header) > 1, regular, len(header)), header

    candidates = declared[1] if declared else ",;\t|"
    fits = {separator: fit(separator) for separator in candidates}
    separator = max(fits, key=lambda candidate: fits[candidate][0])
    _, header = fits[separator]
    later_names = [name for name in header[1:] if name]
    padded = bool(later_names) and all(name.startswith(" ") for name in later_names)
    return build_table(source, records(separator, padded=padded, strict=True), expected, separator)


def _unreadable_row(source: str, number: int, error: csv.Error) -> UsageError:
    if "field limit" in str(error):
        problem = f"a cell is over the limit of {MAX_CELL_CHARS:,} characters. Shorten it, or close its quote."
    else:
        problem = 'a quote is not closed. End the cell with ", and write a quote inside it as "".'
    return UsageError(f"{source}, row {number}: {problem}")


def _read_json_lines(lines: Iterable[str], source: str) -> Table:
    """A row for each line that is not empty."""
    rows: list[dict[str, Any]] = []
    numbers = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        cause = ""
        try:
            row = JSON.decode(line.lstrip("\ufeff"))  # files joined end to end each keep their BOM
        except (ValueError, RecursionError) as error:
            row, cause = None, f" ({_cause(error)})"
        if not isinstance(row, dict):
            fix = "Write one object per line"
            if not rows:
                fix += ", or name the file .json if it holds one list of objects"
            raise UsageError(f"{source}, row {number}: not a JSON object{cause}. {fix}.")
        rows.append(row)
        numbers.append(number)
    if not any(rows):
        raise UsageError(f"{source} has no rows. Add one JSON object per line.")
    return Table.from_rows(rows, source, numbers)


def _read_json(text: str, source: str, expected: Sequence[str]) -> Table:
    """A list of objects, an object that holds one such list, or JSON Lines under another name."""
    if not text.strip():
        raise UsageError(f"{source} has no rows. {_JSON_ADVICE}")
    try:
        document = JSON.decode(text)
    except json.JSONDecodeError as error:
        first_value = text[: error.pos].strip()
        if error.msg == "Extra data" and first_value.startswith("{") and "\n" not in first_value:
            return _read_json_lines(io.StringIO(text, newline=""), source)
        place = f"{source}, line {error.lineno}, character {error.colno}"
        raise UsageError(f"{place}: not valid JSON ({error.msg}). Correct it. {_JSON_ADVICE}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not readable JSON ({_cause(error)}). {_JSON_ADVICE}") from None

    rows = _rows_in_object(document, source, expected) if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise UsageError(f"{source} holds a single value, not a list of objects. {_JSON_ADVICE}")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise UsageError(f"{source}, row {number}: this item of the list is not a JSON object. {_JSON_ADVICE}")
    if not any(rows):
        raise UsageError(f"{source} has no rows. {_JSON_ADVICE}")
    return Table.from_rows(rows, source)


def _rows_in_object(document: dict[str, Any], source: str, expected: Sequence[str]) -> list[Any]:
    """The one list of objects in `document`, unless it is itself a row, as in JSON Lines with one line."""
    wanted = {column_key(name) for name in expected} - {"id"}

    def hits(row: dict[str, Any]) -> int:
        return len(wanted & set(map(column_key, row)))

    lists = dict(_lists_of_objects(document))
    if not lists:
        is_by_column = {type(value) for value in document.values()} in ({list}, {dict})
        if hits(document) and not is_by_column:
            return [document]
        raise UsageError(
            f"{source} holds no list of objects. Its keys are: {listed(document) or '(none)'}. {_JSON_ADVICE}"
        )
    if hits(document) > max(hits(rows[0]) for rows in lists.values()):
        return [document]
    if len(lists) > 1:
        raise UsageError(f"{source}: the lists {listed(lists)} could each be meant. Save one in a file of its own.")
    return next(iter(lists.values()))


def _lists_of_objects(document: dict[str, Any], outer: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield outer + key, value
        elif isinstance(value, dict) and not outer:
            yield from _lists_of_objects(value, f"{key}.")


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return error.msg if isinstance(error, json.JSONDecodeError) else shorten(str(error))
