"""JSON and JSON Lines, with an object for each row."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.cells import JSON, column_key
from ..core.errors import UsageError, listed, shorten
from ..core.table import Table

_FIX = (
    'Save a list with an object for each row, as in [{"question": "..."}, ...]. '
    'In pandas, use to_json(orient="records").'
)


def read_json_lines(lines: Iterable[str], source: str) -> Table:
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


def read_json(text: str, source: str, expected: Sequence[str]) -> Table:
    """A list of objects, an object that holds one such list, or JSON Lines under another name."""
    if not text.strip():
        raise UsageError(f"{source} has no rows. {_FIX}")
    try:
        document = JSON.decode(text)
    except json.JSONDecodeError as error:
        first_value = text[: error.pos].strip()
        if error.msg == "Extra data" and first_value.startswith("{") and "\n" not in first_value:
            return read_json_lines(io.StringIO(text, newline=""), source)
        place = f"{source}, line {error.lineno}, character {error.colno}"
        raise UsageError(f"{place}: not valid JSON ({error.msg}). Correct it. {_FIX}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not readable JSON ({_cause(error)}). {_FIX}") from None

    rows = _rows_in_object(document, source, expected) if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise UsageError(f"{source} holds a single value, not a list of objects. {_FIX}")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise UsageError(f"{source}, row {number}: this item of the list is not a JSON object. {_FIX}")
    if not any(rows):
        raise UsageError(f"{source} has no rows. {_FIX}")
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
        raise UsageError(f"{source} holds no list of objects. Its keys are: {listed(document) or '(none)'}. {_FIX}")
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
