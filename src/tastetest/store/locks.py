"""Names that only one run may hold at a time."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout


def claim(stack: ExitStack, logs: Path, name: str, *, patience_s: float = 0) -> bool:
    """Hold `name` against other runs until `stack` closes. The system lets go of it if we are killed."""
    (logs / ".locks").mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(logs / ".locks" / name, timeout=patience_s))
    except Timeout:
        return False
    return True
