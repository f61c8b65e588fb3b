"""Reading a value out of a model's reply. What cannot be read is None: nothing is repaired or guessed."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from ..core.numbers import read_number
from .text import words

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)  # models put real line breaks inside strings
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)%])[-−])?[$€£]?(?<![A-Za-z\d])"
    r"(?P<digits>\d+(?:[.,\u00a0\u202f]\d+)*(?:[eE][-+]?\d+)?|(?<![\w.])\.\d+)"
    r"(?:/(?P<divisor>\d+)(?![\d/]))?"
)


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


def json_field(text: str, name: str) -> Any:
    """The field `name` of the last JSON object in `text` that has it, or None."""
    return next((found[name] for found in reversed(json_objects(text)) if name in found), None)


def json_number(text: str, name: str) -> float | None:
    """`json_field` as a number: 15, 15.0, "15" and "15%" are all 15.0. Anything else is None."""
    value = json_field(text, name)
    try:
        return read_number(str(value)) if type(value) in (int, float, str) else None
    except ValueError:
        return None


def final_number(text: str) -> float | None:
    """The last number in prose: `$1,200.00` is 1200, `12,5` is 12.5 and `3/4` is 0.75."""
    matches = list(_NUMBER.finditer(text))
    if not matches:
        return None
    last = matches[-1]
    try:
        value = read_number(last["digits"], ".")
    except ValueError:  # a list such as 1,2,3
        value = float(re.findall(r"\d+", last["digits"])[-1])
    if last["divisor"]:
        value = value / divisor if (divisor := float(last["divisor"])) else math.nan
    return (-value if last["sign"] else value) if math.isfinite(value) else None


def match_label(text: str, labels: Iterable[str]) -> str | None:
    """The one label that `text` names, as whole words, whatever the case or punctuation.

    None when it names several or none. A label inside a longer one, or after "not", is not named.
    """
    labels = list(labels)
    if text.strip() in labels:
        return text.strip()
    rest = f" {' '.join(words(text))} "
    phrases = {label: f" {' '.join(words(label))} " for label in labels}
    named = []
    for label in sorted(phrases, key=lambda label: -len(phrases[label])):
        if phrases[label] in rest.replace(f" not{phrases[label]}", " | "):
            named.append(label)
        while phrases[label] in rest:
            rest = rest.replace(phrases[label], " | ")
    return named[0] if len(named) == 1 else None
