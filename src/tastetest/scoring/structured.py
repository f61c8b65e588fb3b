"""Asking a model for one object of a given shape, again if need be, and never guessing at its reply."""

import re
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ..client.complete import complete
from ..core.errors import RowError, shorten
from ..protocols.question import schema_json
from .parsing import json_objects

Reply = TypeVar("Reply", bound=BaseModel)
ATTEMPTS = 3
_ESCAPE = re.compile(r"""\\(?:(["\\/bfnrt]|u[0-9a-fA-F]{4})|('))?""")


class Unreadable(RowError):
    def __init__(self, reply: str, problem: str = f"the judge gave no readable verdict in {ATTEMPTS} attempts") -> None:
        super().__init__(problem)
        self.reply = reply


async def ask_for(schema: type[Reply], message: str, system: str | None = None) -> Reply:
    """The one object of `schema` in the judge's reply. Raises Unreadable once the attempts are used up."""
    reminder = ""
    for _ in range(ATTEMPTS):
        reply = await complete(message + reminder, system=system, schema=schema)
        if reply.finish_reason == "refusal":  # it would refuse again, and be paid again
            raise Unreadable(reply.text, "the judge refused" + (f" ({shorten(reply.cause)})" if reply.cause else ""))
        readings = []
        for candidate in json_objects(_with_valid_escapes(reply.text)):
            with suppress(ValidationError):
                readings.append(schema.model_validate(candidate))
        # Two different verdicts are none: one may be quoted from the answer being judged.
        if readings and all(reading == readings[0] for reading in readings):
            return readings[0]
        reminder = f"\n\nReply with exactly one JSON object that fits this schema:\n{schema_json(schema)}"
    raise Unreadable(reply.text)


def _with_valid_escapes(text: str) -> str:
    """A reason may hold a backslash that JSON does not allow, as in LaTeX. Mending that cannot change a verdict."""
    return _ESCAPE.sub(lambda escape: escape[0] if escape[1] else escape[2] or "\\\\", text)
