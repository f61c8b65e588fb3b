"""Setting blocks as terminal text or Markdown. In both, a model's text stays text."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator

from ..core.errors import shorten
from ..present.blocks import Block, Grid, Heading

_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def show(blocks: Iterable[Block]) -> None:
    print("\n".join(_terminal_lines(blocks)).strip("\n"), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


def _terminal_lines(blocks: Iterable[Block]) -> Iterator[str]:
    bold = "\033[1m{}\033[0m" if sys.stdout.isatty() else "{}"
    for block in blocks:
        if isinstance(block, Heading):
            yield "\n" + bold.format(shorten(block.text, 2000))
        elif isinstance(block, Grid):
            rows = [[shorten(cell, 120) for cell in row] for row in (block.header, *block.rows)]
            widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                cells = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
                yield f"    {'  '.join(cells).rstrip()}"
        else:
            yield f"  {shorten(block, 2000)}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(sign) in "WF" else 1 for sign in text)


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"**{_escape(block.text)}**")
        elif isinstance(block, Grid):
            lines = [f"| {' | '.join(map(_escape, row))} |" for row in (block.header, *block.rows)]
            parts.append("\n".join([lines[0], "|---" * len(block.header) + "|", *lines[1:]]))
        else:
            parts.append(_escape(block))
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    # A zero-width space keeps an @ from notifying anyone.
    return _MARKUP.sub(r"\\\g<0>", shorten(text, 2000)).replace("@", "@\u200b")
