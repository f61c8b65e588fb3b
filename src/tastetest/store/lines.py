"""One line out of a large file."""

from pathlib import Path

_USUAL_LINE_BYTES = 2048


def read_line(path: Path, offset: int) -> bytes:
    """The line that starts at `offset`. The file is not kept open, since Windows could not then rename it."""
    with path.open("rb", buffering=_USUAL_LINE_BYTES) as file:
        file.seek(offset)
        return file.readline()
