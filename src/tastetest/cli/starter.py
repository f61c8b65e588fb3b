"""The command that starts a project."""

from argparse import Namespace

from ..present.blocks import Heading
from ..workflows.starter import write_project
from .exit_codes import DONE
from .output import show


def new(arguments: Namespace) -> int:
    """`tastetest new`."""
    write_project(arguments.folder, arguments.task, arguments.source)
    heading = Heading(f"Wrote a project to {arguments.folder}. Edit prompt.py and evals.py there, then run:")
    show([heading, "uv run python evals.py"])
    return DONE
