"""The command line: arguments, terminal output and exit codes."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from ..core.errors import UsageError, file_problem, log, redact
from .arguments import parse

if TYPE_CHECKING:
    from ..running.eval import Eval

DONE, GATE_FAILED, WRONG_USAGE, UNSCORED, INTERRUPTED = 0, 1, 2, 3, 130


def main(*evals: "Eval", argv: Sequence[str] | None = None) -> NoReturn:
    """Run the command line over `evals`, the first being the default, and exit with its code."""
    gc.freeze()  # what the imports made lives until the exit; leaving it out of collections saves half a second
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, _as_ctrl_c)
    code = run_command(evals, sys.argv[1:] if argv is None else argv)
    gc.freeze()
    sys.exit(code)


def _as_ctrl_c(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)  # a background job ignores Ctrl-C, but must still obey a kill
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def run_command(evals: Sequence["Eval"], argv: Sequence[str]) -> int:
    arguments = parse(argv, evals)
    module, function = arguments.handler.split(".")
    try:
        return int(getattr(import_module(f".{module}", __name__), function)(arguments))
    except UsageError as error:
        log.error(redact(f"Error: {error}"))
    except KeyboardInterrupt:
        log.error("Interrupted. Answers so far are kept, and the same command resumes.")
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; the files are written by then
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    except OSError as error:
        log.error(f"Error: {file_problem(error)}")
    return WRONG_USAGE
