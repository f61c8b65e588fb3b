"""Reading a model's reply: its JSON, and where it marks its answer. Nothing is repaired or guessed."""

import json
import re
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from ..core.call import split_reasoning
from ..core.numbers import read_number

P = ParamSpec("P")
T = TypeVar("T")

RULES = {"final_number": 2, "match_keywords": 2, "match_label": 2, "match_words": 2, "words": 2}
RULES |= {"evaluer_pipeline": 2}  # it reaches match_keywords only through another function
"""The edition of each helper whose results have changed since the first. Runs are compared only within one."""

readings: ContextVar[list[tuple[str, bool]] | None] = ContextVar("tastetest_readings", default=None)
"""While a metric runs: each text that a helper was given, and whether it could be read."""


def reader(helper: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """For a helper whose first argument is the reply, named `text`, and which gives None for what it cannot read."""

    @wraps(helper)
    def read(text: str, *arguments: P.args, **keywords: P.kwargs) -> T:
        value = helper(split_reasoning(text)[0], *arguments, **keywords)
        if (noted := readings.get()) is not None:
            noted.append((text, value is not None))
        return value

    return cast("Callable[Concatenate[str, P], T]", read)


_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)  # models put real line breaks inside strings


def json_objects(text: str) -> list[dict[str, Any]]:
    """The whole JSON objects in `text`, past any prose or code fence. No part of a cut-off one counts."""
    objects: list[dict[str, Any]] = []
    position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            found, position = _DECODER.raw_decode(text, start.start())
            objects.append(found)
        except json.JSONDecodeError as error:
            position, false_starts = max(error.pos, start.start() + 1), false_starts + 1
        except (ValueError, RecursionError):
            break
    return objects


@reader
def json_field(text: str, name: str) -> Any:
    """The field `name` of the last JSON object in `text` that has it, or None."""
    return _field(text, name)


def _field(text: str, name: str) -> Any:
    return next((found[name] for found in reversed(json_objects(text)) if name in found), None)


@reader
def json_number(text: str, name: str) -> float | None:
    """`json_field` as a number: 15, 15.0, "15" and "15%" are all 15.0. Anything else is None."""
    value = _field(text, name)
    try:
        return read_number(str(value)) if type(value) in (int, float, str) else None
    except ValueError:
        return None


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
