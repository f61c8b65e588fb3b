"""Printing to standard output."""

import json
import sys
from collections.abc import Iterable

from ..core.secrets import mask
from ..present.blocks import Block
from ..present.typeset import terminal


def show(blocks: Iterable[Block]) -> None:
    """Print blocks as text, with bold headings if a terminal is there to show them."""
    print(terminal(blocks, bold=sys.stdout.isatty()), flush=True)


def show_json(value: object) -> None:
    """Print strict JSON, which has no NaN."""
    print(mask(json.dumps(value, indent=2, allow_nan=False)), flush=True)
