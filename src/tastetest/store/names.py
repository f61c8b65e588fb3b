"""File names that are valid everywhere, Windows included."""

import re
from pathlib import Path

from ..core.errors import UsageError

_RESERVED = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


def file_name(text: str, most: int = 60) -> str:
    """`text` as part of a file name. A long one keeps its end, which is where model names differ."""
    safe = re.sub(r"[^\w.]+", "-", text).encode()[-most:].decode(errors="ignore")
    return safe.strip("-.") or "x"


def check_name(name: str) -> str:
    """`--name` as typed, if a file can have it."""
    name = name.removesuffix(".csv")
    odd = re.search(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^$', name)
    if odd or _RESERVED.fullmatch(name) or len(name.encode(errors="replace")) > 120:
        raise UsageError(f"--name {name!r} cannot be a file's name on every system. Try 'my-{file_name(name)}'.")
    return name


def short_path(path: Path) -> Path:
    """`path` from the working folder, if it lies below it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
