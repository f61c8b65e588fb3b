"""The readable log that stands beside a journal."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import log
from ..core.secrets import redact


class _LogFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return redact(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {record.getMessage()}")

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the journal stops the run, with one message."""


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Write every notice, and the details that the terminal does not get, to `path`."""
    handler = _LogFile(path, encoding="utf-8", errors="replace")
    log.addHandler(handler)
    try:
        yield
    except BaseException as error:
        log.debug(f"Stopped: {error!r}")
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
