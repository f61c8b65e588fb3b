"""Parquet files. Binary data, such as an image beside each case, is left unread."""

import datetime
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy
import pyarrow
import pyarrow.parquet
from pyarrow import types

from ..core.errors import UsageError, listed, shorten
from ..core.extras import require_extra
from ..core.table import Table, check_size, column_key

_BATCH_ROWS = 100  # a text that repeats is stored once, so only unpacking shows its true size
_BYTES_PER_VALUE = 8
_PANDAS_INDEX = "__index_level_"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SPLIT = re.compile(r"(?:^|/)(train|test|validation|dev)(?![a-z])")


def read_parquet(path: Path, expected: Sequence[str]) -> Table:
    """Read a file, or a folder of parts. A column that cannot be text is refused only if it is `expected`."""
    values: dict[str, list[Any]] = {}
    size = 0
    for part in _parts(path) if path.is_dir() else [path]:
        own, size = _read_part(part, expected, size)
        if not own:
            continue
        rows = len(next(iter(own.values())))
        for folder in part.relative_to(path).parts[:-1]:  # a column that the rows were split by, as in `lang=fr`
            name, has_value, value = map(unquote, folder.partition("="))
            if has_value:
                own.setdefault(name, [None if value == _HIVE_NULL else value] * rows)
        if values and own.keys() != values.keys():
            differing = listed(sorted(own.keys() ^ values.keys()))
            raise UsageError(f"{part} and the files before it do not both have {differing}. Name one file.")
        for name, column in own.items():
            values.setdefault(name, []).extend(column)
    if not any(values.values()):
        raise UsageError(f"{path} has no rows of text or numbers. Add at least one.")
    count = len(next(iter(values.values())))
    columns = {name: _midnights_as_dates(column) for name, column in values.items()}
    return Table.from_columns(columns, str(path), range(1, count + 1))


def _parts(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part 2 before part 10. Hidden ones, and those of unfinished jobs, are left out."""
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*.parquet") if path.is_file()]
    names = [name for name in names if not re.search(r"(?:^|/)[._]", name)]
    splits = {split for name in names for split in _SPLIT.findall(name)}
    if len(splits) > 1:
        raise UsageError(f"{folder}: the splits {listed(sorted(splits))} could each be meant. Name the file of one.")
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in names]


def _read_part(path: Path, expected: Sequence[str], size: int) -> tuple[dict[str, list[Any]], int]:
    """One file's values by column, and `size` with the bytes that they take added."""
    values: dict[str, list[Any]] = {}
    try:
        with path.open("rb") as source, pyarrow.parquet.ParquetFile(source) as file:
            names = _readable_columns(path, file.schema_arrow, expected)
            check_size(path, size + _declared_size(file.metadata, names))
            for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                size += batch.nbytes
                check_size(path, size)
                for field, column in zip(batch.schema, batch.columns, strict=True):
                    values.setdefault(field.name, []).extend(_periods(field, column) or _values(column))
            if values:
                values = _range_index(file.schema_arrow, file.metadata.num_rows) | values
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = shorten(str(error), 120)
        raise UsageError(f"{path} is not a readable Parquet file ({cause}). Download or save it again.") from None
    return values, size


def _range_index(schema: Any, rows: int) -> dict[str, list[Any]]:
    """A named index of evenly spaced numbers, of which pandas stores only the start, the end and the step."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range" and index.get("name") is not None:
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == rows:
                return {str(index["name"]): list(numbers)}
    return {}


def _periods(field: Any, column: Any) -> list[Any] | None:
    """A column of pandas's periods, such as `2024-01`, which are stored as counts since 1970. None for any other."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":  # pandas has told Arrow of its types
        frequency, column = field.type.freq, column.storage
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return None
    require_extra("pandas", f"Reading the periods in the column '{field.name}'")
    from pandas import Period

    return [None if count is None else str(Period(ordinal=count, freq=frequency)) for count in column.to_pylist()]


def _readable_columns(path: Path, schema: Any, expected: Sequence[str]) -> list[str]:
    """The columns, and fields of columns, that hold no binary data."""
    wanted = set(map(column_key, expected))
    names: list[str] = []
    for field in schema:
        if schema.names.count(field.name) > 1:
            raise UsageError(f"{path}: two columns are named '{field.name}'. Rename one.")
        if not field.name.startswith(_PANDAS_INDEX):
            names.extend(_readable_parts(path, field.name, field.type, wanted))
    return names


def _readable_parts(path: Path, name: str, kind: Any, wanted: set[str]) -> Iterator[str]:
    """The name of a column if it holds no binary data, or else those of its fields that hold none."""
    if not _holds_binary(kind):
        yield name
    elif column_key(name) in wanted:
        raise UsageError(
            f"{path}, column '{name}': it holds binary data, which cannot be a cell. "
            "Save it as text, or put each value in a file and give that file's path."
        )
    elif types.is_struct(kind):
        for field in kind:
            yield from _readable_parts(path, f"{name}.{field.name}", field.type, wanted)


def _holds_binary(kind: Any) -> bool:
    if types.is_dictionary(kind):
        return _holds_binary(kind.value_type)
    checks = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view)
    return any(check(kind) for check in checks) or any(map(_holds_binary, _inner_types(kind)))


def _holds_short_floats(kind: Any) -> bool:
    return types.is_float32(kind) or types.is_float16(kind) or any(map(_holds_short_floats, _inner_types(kind)))


def _inner_types(kind: Any) -> list[Any]:
    return [kind.field(place).type for place in range(kind.num_fields)]


def _declared_size(metadata: Any, names: Sequence[str]) -> int:
    """How many bytes the file says that these columns hold once unpacked."""
    prefixes = tuple(f"{name}." for name in names)
    size = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(prefixes):
                size += max(chunk.total_uncompressed_size, chunk.num_values * _BYTES_PER_VALUE)
    return size


def _values(column: Any) -> list[Any]:
    """An Arrow column as Python values."""
    values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    if _holds_short_floats(column.type):
        return [_round_short_floats(value, column.type) for value in values]
    return values


def _round_short_floats(value: Any, kind: Any) -> Any:
    """`value` with each float32 in it as it was written: 0.1, and not 0.10000000149."""
    if value is None:
        return None
    if types.is_float32(kind):
        return float(str(numpy.float32(value)))
    if types.is_float16(kind):
        return float(str(numpy.float16(value)))
    if types.is_struct(kind):
        return {field.name: _round_short_floats(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return {key: _round_short_floats(item, kind.item_type) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_short_floats(item, kind.value_type) for item in value]
    return value


def _midnights_as_dates(values: list[Any]) -> list[Any]:
    """Dates, where every value is a midnight with no time zone, which is how pandas stores a date."""
    present = (value for value in values if value is not None)
    if all(isinstance(value, datetime.datetime) and value.timetz() == datetime.time() for value in present):
        return [value and value.date() for value in values]
    return values
