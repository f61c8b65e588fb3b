"""The exceptions, the logger, and helpers that word error messages."""

import difflib
import errno
import logging
import re
import sys
from collections.abc import Iterable

from .secrets import mask

# The engine prints nothing: it reports through this logger, whose notices go to standard error.
log = logging.getLogger("tastetest")
log.setLevel(logging.DEBUG)  # for the run's log file; each handler has its own level
log.propagate = False


class _Notices(logging.Handler):
    """Writes log messages to standard error, with secrets masked."""

    def emit(self, record: logging.LogRecord) -> None:
        # Looked up late, since a progress bar or a notebook replaces it.
        sys.stderr.write(mask(record.getMessage()) + "\n")


log.addHandler(_Notices(logging.INFO))


class UsageError(Exception):
    """Wrong usage, input or configuration. It stops the run, and its message names the fix."""


class RowError(Exception):
    """One row failed for good. The run goes on, and the row stays in the CSV with this message."""


class Halted(RowError):
    """The run may make no more calls: its cost limit is reached, the provider is down, or it was interrupted."""


class LimitReached(Halted):
    """A limit that the user set, on cost or on calls, leaves no room for another call."""


def shorten(text: str, width: int = 60) -> str:
    """`text` on one line, cut to `width`, with no control characters for a terminal to obey, and no secret."""
    text = mask(text)  # before cutting, since half a secret would not be recognized
    start = text[: width * 4]  # so that a huge text costs no more
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", start).split())
    if len(line) <= width and len(start) == len(text):
        return line
    return line[: width - 3] + "..."


def listed(items: Iterable[str], most: int = 12) -> str:
    """The first `most` items, shortened and joined by commas, and a count of the rest."""
    names = list(items)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(shorten(name) for name in names[:most]) + more


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a typo of, if any."""
    by_case = {item.casefold(): item for item in known}
    close = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.5)
    return by_case[close[0]] if close else None


def file_problem(error: OSError) -> UsageError:
    """The error to raise when a file cannot be read or written."""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    fix = "Free some disk space" if full else "Check the path, and close the file if it is open elsewhere"
    return UsageError(f"{error}. {fix}, then run the same command: answers so far are kept.")


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error to raise for a name that is not `known`, with a suggestion and the choices."""
    choices = list(known)
    guess = nearest(name, choices)
    hint = f" Did you mean '{guess}'?" if guess else ""
    return UsageError(f"There is no {kind} '{name}'.{hint} Choose from: {listed(choices) or '(none)'}.")
