"""Reading JSON out of a model's reply. What cannot be read is None: nothing is repaired or guessed."""

import json
import re
from typing import Any

from ..core.numbers import read_number
from .readers import reader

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
