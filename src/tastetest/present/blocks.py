"""What we have to say, as blocks that are set as terminal text or Markdown. In both, a model's text stays text."""

import json
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff

from ..analysis.usage import Cost
from ..core.errors import shorten

MOST_GROUPS = 25
"""How many categories a table shows."""
_IDS_SHOWN, _QUESTIONS_SHOWN = 10, 3
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_CONTEXT_WORDS = 3


@dataclass
class Heading:
    """A line that stands out, and starts a new part."""

    text: str


@dataclass
class Grid:
    """A table of text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = str | Heading | Grid


def plural(count: int, noun: str) -> str:
    """`1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(texts: Sequence[str], most: int = 3) -> str:
    """Join the first few texts and count the rest. Unlike `listed`, it keeps each text whole."""
    line = ", ".join(texts[:most])
    if len(texts) > most:
        line += f" and {len(texts) - most:,} more"
    return line


def dollars(amount: float | None) -> str:
    """An amount with enough places that a small one does not show as nothing."""
    if amount is None:
        return "unknown"
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def price_text(cost: Cost) -> str:
    """A cost, marked if it is only the part that is known."""
    if cost.is_partial and cost.usd is not None:
        return f"at least {dollars(cost.usd)}"
    return dollars(cost.usd)


def places_for(size: float) -> int:
    """How many decimal places a score needs, on a scale that reaches so far from 0."""
    if size > 1:
        return 2
    return 3 if size > 0.05 else 6


def number_text(*values: float | None, pass_fail: bool, size: float = 1.0) -> str:
    """A percentage for pass/fail, and else a number with as many places as its scale needs.

    A figure that could have any of several values is shown as their range.
    """
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    style = ".1%" if pass_fail else f".{places_for(size)}f"
    return "–".join(dict.fromkeys(format(end, style) for end in (min(known), max(known))))


def p_text(p_value: float) -> str:
    """A p-value to two figures, with its `p`."""
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"


def case_label(key: Hashable, questions: Mapping[Hashable, str]) -> str:
    """The start of a case's question, or its id if it has one."""
    return f"'{shorten(questions[key], 50)}'" if key in questions else shorten(str(key))


def case_list(keys: Sequence[Hashable], questions: Mapping[Hashable, str]) -> str:
    """The first few cases, and how many more there are."""
    most = _QUESTIONS_SHOWN if questions else _IDS_SHOWN
    text = ", ".join(case_label(key, questions) for key in keys[:most])
    if len(keys) > most:
        text += f" and {len(keys) - most:,} more"
    return text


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
    """The lines of a table, with its cells padded so that the columns line up."""
    rows = []
    for row in (grid.header, *grid.rows):
        rows.append([shorten(cell, 120) for cell in row])
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        yield f"    {'  '.join(cells).rstrip()}"


def _width(text: str) -> int:
    """How many columns of a terminal a text takes. An East Asian wide character takes two."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide


def markdown(blocks: Iterable[Block]) -> str:
    """Blocks as GitHub's Markdown, in which nothing that they hold becomes markup, a link or a mention."""
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"**{_escape(block.text)}**")
        elif isinstance(block, Grid):
            lines = [_markdown_row(block.header), "|---" * len(block.header) + "|"]
            lines += map(_markdown_row, block.rows)
            parts.append("\n".join(lines))
        else:
            parts.append(_escape(block))
    return "\n\n".join(parts) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _escape(text: str) -> str:
    # A zero-width space keeps an @ from notifying anyone.
    return _MARKUP.sub(r"\\\g<0>", shorten(text, 2000)).replace("@", "@\u200b")


def as_prompt_text(prompt: object) -> str:
    """A prompt as text, though it may be a list of messages or a dict. Empty for None."""
    if prompt is None or isinstance(prompt, str):
        return prompt or ""
    return json.dumps(prompt, ensure_ascii=False, indent=1, default=str)


def word_diff(before: object, after: object, *, most: int = 4, width: int = 96) -> list[str]:
    """At most `most` lines, each a change amid its neighbouring words, as git marks it: `[-old-] {+new+}`."""
    old_text, new_text = as_prompt_text(before), as_prompt_text(after)
    if old_text == new_text:
        return []
    old, new = old_text.split(), new_text.split()
    if old == new:
        return ["Only spaces or line breaks changed."]
    hunks = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_WORDS))
    lines = []
    for number, hunk in enumerate(hunks[:most], 1):
        # Each opcode is (kind, start in old, end in old, start in new, end in new).
        edits = [opcode for opcode in hunk if opcode[0] != "equal"]
        _, old_start, _, new_start, _ = edits[0]
        _, _, old_end, _, new_end = edits[-1]
        removed, added = " ".join(old[old_start:old_end]), " ".join(new[new_start:new_end])
        context_start, context_end = hunk[0][1], hunk[-1][2]
        lead = shorten(" ".join(old[context_start:old_start]), 24)
        tail = shorten(" ".join(old[old_end:context_end]), 24)
        if context_start > 0:
            lead = f"...{lead}"
        if context_end < len(old) and not tail.endswith("..."):
            tail += "..."
        more = ""
        if number == most < len(hunks):
            more = f" (and {plural(len(hunks) - most, 'more change')})"
        lines.append(_line(lead, removed, added, tail, width - len(more)) + more)
    return lines


def line_diff(before: str, after: str) -> list[str]:
    """Every line that was removed (`-`) or added (`+`), with one unchanged line around them."""
    lines = list(unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[3:]
    return ["..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def _line(lead: str, removed: str, added: str, tail: str, width: int) -> str:
    """Fit one change into `width`, by dropping its neighbouring words and then cutting its longer side."""
    marks = len("[--] {++}")
    if len(lead + removed + added + tail) + marks + 2 > width:
        lead = tail = ""
    room = max(width - marks, 16)
    removed = shorten(removed, max(room // 2, room - len(added)))
    added = shorten(added, room - len(removed))
    parts = [lead]
    if removed:
        parts.append(f"[-{removed}-]")
    if added:
        parts.append(f"{{+{added}+}}")
    parts.append(tail)
    return " ".join(filter(None, parts))
