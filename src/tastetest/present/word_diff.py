"""What changed between two prompts, for a terminal."""

import json
from difflib import SequenceMatcher, unified_diff

from ..core.errors import shorten
from .blocks import plural

_CONTEXT_WORDS = 3


def as_prompt_text(prompt: object) -> str:
    """A prompt as text, though it may be a list of messages or a dict. Empty for None."""
    if prompt is None or isinstance(prompt, str):
        return prompt or ""
    return json.dumps(prompt, ensure_ascii=False, indent=1, default=str)


def word_diff(before: object, after: object, *, most: int = 4, width: int = 96) -> list[str]:
    """At most `most` lines, each a change amid its neighbouring words, as git marks it: `[-old-] {+new+}`."""
    old_text, new_text = as_prompt_text(before), as_prompt_text(after)
    old, new = old_text.split(), new_text.split()
    if old == new:
        return [] if old_text == new_text else ["Only spaces or line breaks changed."]
    places = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_WORDS))
    lines = []
    for number, place in enumerate(places[:most], 1):
        more = f" (and {plural(len(places) - most, 'more change')})" if number == most < len(places) else ""
        edits = [edit for edit in place if edit[0] != "equal"]
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = edits[0], edits[-1]
        removed, added = " ".join(old[old_start:old_end]), " ".join(new[new_start:new_end])
        lead = shorten(" ".join(old[place[0][1] : old_start]), 24)
        tail = shorten(" ".join(old[old_end : place[-1][2]]), 24)
        lead = f"...{lead}" if place[0][1] else lead
        tail = f"{tail}..." if place[-1][2] < len(old) and not tail.endswith("...") else tail
        lines.append(_line(lead, removed, added, tail, width - len(more)) + more)
    return lines


def line_diff(before: str, after: str) -> list[str]:
    """Every line that was removed (`-`) or added (`+`), with one unchanged line around them."""
    lines = list(unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[3:]
    return ["..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def _line(lead: str, removed: str, added: str, tail: str, width: int) -> str:
    """Where it is too long, the neighbouring words go first, and then the end of the longer side."""
    marks = len("[--] {++}")
    if len(lead + removed + added + tail) + marks + 2 > width:
        lead = tail = ""
    room = max(width - marks, 16)
    removed = shorten(removed, max(room // 2, room - len(added)))
    added = shorten(added, room - len(removed))
    return " ".join(filter(None, [lead, removed and f"[-{removed}-]", added and f"{{+{added}+}}", tail]))
