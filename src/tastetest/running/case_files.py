"""The files that a dataset's cells name."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..client.files import ADDRESS, media_type_of
from ..core.errors import shorten
from ..core.secrets import redact
from ..core.table import Table

_FOR_MODELS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


def resolve_paths(table: Table, column: str, values: Sequence[Any]) -> list[Any]:
    """`values` with each `Path`, alone or in a list, taken from the table's folder and checked."""

    @cache
    def checked(given: Path) -> Path:
        if ADDRESS.match(str(given)):
            raise ValueError("it is an address, and nothing is fetched. Download it, and give its path.")
        path = (table.folder / str(given).replace("\\", "/")).absolute()
        try:
            if not path.exists():
                raise ValueError(f"there is no such file. Paths start from {table.folder}. Correct it.")
            if path.suffix.lower() in _FOR_MODELS:
                with path.open("rb") as file:
                    if not media_type_of(file.read(2000)):
                        raise ValueError("the file holds no image and no PDF. Save it again.")
        except OSError as error:
            raise ValueError(f"it cannot be read ({error.strerror}). Correct it.") from None
        return path

    def resolve(value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            return type(value)(map(resolve, value))
        return checked(value) if isinstance(value, Path) else value

    resolved = []
    for row, value in enumerate(values):
        try:
            resolved.append(resolve(value))
        except ValueError as problem:
            raise table.error(row, column, f"'{shorten(redact(table.columns[column][row]))}': {problem}") from None
    return resolved


def files_in(values: Iterable[Any]) -> Iterator[Path]:
    """The files among these arguments, alone or in lists."""
    for value in values:
        for item in value if isinstance(value, list | tuple | set) else [value]:
            if isinstance(item, Path) and item.is_file():
                yield item
