"""The fields of JSON objects in a column's cells, which are named `outer.inner`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .cells import JSON, column_key

_SAMPLE_ROWS = 100
_DEEPEST_LISTED = 6


def find_fields(column: str, cells: Sequence[str], keys: Collection[str]) -> dict[str, list[Any]]:
    """The values, a row at a time, of each field in `cells` whose name has one of `keys` as its `column_key`."""
    if not _leads_to(column, keys):
        return {}
    found: dict[str, list[Any]] = {}
    pending = [(column, list(map(_as_object, cells)))]
    for outer, values in pending:
        objects = [value if isinstance(value, dict) else {} for value in values]
        for inner in dict.fromkeys(inner for item in objects for inner in item):
            name = f"{outer}.{inner}"
            if _leads_to(name, keys):
                own = [item.get(inner) for item in objects]
                pending.append((name, own))
                if column_key(name) in keys:
                    earlier = found.get(name, own)  # one row may have {"a.b": 1} and the next {"a": {"b": 1}}
                    found[name] = [new if old is None else old for old, new in zip(earlier, own, strict=True)]
    return found


def field_names(column: str, cells: Sequence[str]) -> list[str]:
    """The names of the fields in the first of `cells`, to offer in an error."""
    names = (name for cell in cells[:_SAMPLE_ROWS] for name in _names(column, _as_object(cell), _DEEPEST_LISTED))
    return list(dict.fromkeys(names))


def _names(outer: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        for inner, item in value.items():
            yield f"{outer}.{inner}"
            yield from _names(f"{outer}.{inner}", item, depth - 1)


def _leads_to(name: str, keys: Collection[str]) -> bool:
    start = column_key(name)
    return any(key.startswith(start) for key in keys)


def _as_object(cell: str) -> Any:
    if not cell.lstrip().startswith("{"):
        return None
    try:
        return JSON.decode(cell)
    except (ValueError, RecursionError):
        return None
