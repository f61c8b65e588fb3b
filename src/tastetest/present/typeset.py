"""Setting blocks as terminal text or Markdown. In both, a model's text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from ..core.errors import shorten
from .blocks import Block, Grid, Heading

_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def terminal(blocks: Iterable[Block], *, bold: bool = False) -> str:
    """Blocks as lines of text. With `bold`, headings carry the codes that make a terminal show them so."""
    lines = []
    for block in blocks:
        if isinstance(block, Heading):
            text = shorten(block.text, 2000)
            lines += ["", f"\033[1m{text}\033[0m" if bold else text]
        elif isinstance(block, Grid):
            lines += _aligned(block)
        else:
            lines.append(f"  {shorten(block, 2000)}")
    return "\n".join(lines).strip("\n")


def _aligned(grid: Grid) -> Iterator[str]:
    rows = [[shorten(cell, 120) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        yield f"    {'  '.join(cells).rstrip()}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(sign) in "WF" else 1 for sign in text)


def markdown(blocks: Iterable[Block]) -> str:
    """Blocks as GitHub's Markdown, in which nothing that they hold becomes markup, a link or a mention."""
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
