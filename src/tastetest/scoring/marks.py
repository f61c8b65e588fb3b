"""Where a reply says "this is my answer": in a box, between tags, or after words such as "Answer:"."""

import re
from collections import deque
from typing import NamedTuple

_MOST_MARKS = 50
_LONGEST_ANSWER = 400

_BOX = r"\\(?:boxed|fbox) ?\{"
_COLON = r"[*_\"'` }]{0,6}[:：=]"
_VERB = r"[*_]{0,2}(?: (?:to|for|à) (?:\w{1,20} ){0,2}\w{1,20})? (?:is|would be|should be|must be|est|serait)\b:?"
_HEADING_END = r"[*_]{0,2}(?=\n)"
_SUPPOSED = re.compile(r"\b(?:if|whether|wrong|incorrect|tempting|mauvaise|si|not think|n't think) (?:\w+ )?$", re.I)
_BRACE = re.compile("[{}]")


class Mark(NamedTuple):
    """One statement of an answer."""

    start: int
    text: str
    """What is in the box or the tags, or else what follows the words. Empty if the reply was cut off in a box."""
    is_enclosed: bool
    is_final: bool
    """Whether it outranks a plain statement: a box, tags, or "final answer"."""
    is_sentence: bool = False
    """Whether it is "the answer is", which may go on to say something else, as in "the answer is checked"."""


def marks(text: str, nouns: str) -> list[Mark]:
    """The last statements of an answer in `text`, in order. `nouns` is a pattern for the words that announce one."""
    pattern = (
        rf"(?P<box>{_BOX})|(?P<tag><(?:{nouns})>)|答案[是为為:：]{{1,2}}"
        rf"|(?<![^\W_])(?P<final>final[ _])?(?:{nouns})(?P<finale> finale)?(?: correcte)?"
        rf"(?:{_COLON}|(?P<verb>{_VERB})|{_HEADING_END})"
    )
    found = []
    for mark in deque(re.finditer(pattern, text, re.IGNORECASE), maxlen=_MOST_MARKS):
        after = text[mark.end() : mark.end() + _LONGEST_ANSWER]
        if mark["box"]:
            if after.lstrip()[:1] != "}":  # an empty box repeats the instructions
                found.append(Mark(mark.start(), _up_to_closing_brace(after), True, True))
        elif mark["tag"] and "</" in after:
            found.append(Mark(mark.start(), after.partition("</")[0], True, True))
        elif not _SUPPOSED.search(text[max(0, mark.start() - 30) : mark.start()]):
            found.append(Mark(mark.start(), after, False, bool(mark["final"] or mark["finale"]), bool(mark["verb"])))
    return found


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return ""
