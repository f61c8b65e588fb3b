"""A hash of a project's source files, by which `--cache` knows that a task with no visible call is unchanged."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..core import IMPORTED_AT
from ..core.hashing import digest

_SUFFIXES = (
    *(".py", ".sh", ".js", ".ts", ".sql", ".env"),
    *(".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".yaml", ".yml", ".toml", ".json", ".ini"),
)
_NOT_SOURCE = ("node_modules", "__pycache__", "site-packages")
_MOST_FILES, _MOST_BYTES_READ = 20_000, 1_000_000


def source_hash(task: Callable[..., Any], project: Path, results: Path, started_at: float) -> str | None:
    """None where the files cannot vouch for the task.

    That is so for a closure, a partial or a notebook's function, for too many files, and for a file that
    has changed since its code may have been loaded, or since the run was `started_at`.
    """
    if not inspect.isfunction(task) or task.__closure__ or not Path(task.__code__.co_filename).is_file():
        return None
    skipped = {(results / name).resolve() for name in ("experiments", "logs")}
    files = list(islice(_files(project.resolve(), skipped), _MOST_FILES + 1))
    if len(files) > _MOST_FILES:
        return None
    sources = sorted({Path(task.__code__.co_filename).resolve(), *(f for f in files if f.name.endswith(_SUFFIXES))})
    try:
        sources = [file for file in sources if file.is_file()]
        contents = [(file.name, _content(file)) for file in sources]
        if any(file.stat().st_mtime > (IMPORTED_AT if file.suffix == ".py" else started_at) for file in sources):
            return None
    except OSError:
        return None
    return digest(task.__qualname__, task.__code__.co_firstlineno, contents)


def _files(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _may_hold_source(Path(root, name), skipped)]
        yield from (Path(root, name) for name in names)


def _may_hold_source(folder: Path, skipped: set[Path]) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110 (Path's raises without permission)
    return not (folder.name.startswith(".") or folder.name in _NOT_SOURCE or folder in skipped or is_environment)


def _content(file: Path) -> object:
    status = file.stat()
    if status.st_size > _MOST_BYTES_READ:
        return status.st_size, status.st_mtime_ns
    return hashlib.blake2b(file.read_bytes()).hexdigest()
