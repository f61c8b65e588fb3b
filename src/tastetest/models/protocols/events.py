"""Server-sent events, in which all three protocols stream."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

CUT_SHORT = "the stream ended before the reply was complete"

# Not str.splitlines, which also splits at characters that JSON allows inside a string, such as U+2028.
_LINE_END = re.compile(r"\r\n|\r|\n")


def event_data(text: str) -> Iterator[str]:
    """The data of each event. Comments and event names are skipped: the data repeats the name."""
    lines: list[str] = []
    # Some servers leave out the blank line after the last event.
    for line in (*_LINE_END.split(text.removeprefix("\ufeff")), ""):
        if line.startswith("data:"):
            lines.append(line.removeprefix("data:"))
        elif not line:
            if data := "\n".join(lines).strip():
                yield data
            lines.clear()


def parse_event(data: str) -> Any:
    """An event's JSON. ValueError if it is not whole."""
    try:
        return json.loads(data)
    except ValueError:
        raise ValueError(f"{CUT_SHORT}, at an event that is not JSON") from None


def write_event(data: str, name: str = "") -> bytes:
    """One event, whose data must be a single line."""
    heading = f"event: {name}\n" if name else ""
    return f"{heading}data: {data}\n\n".encode()


def write_typed_events(events: Iterable[dict[str, Any]]) -> bytes:
    """A stream in which each event is named after its `type`."""
    return b"".join(write_event(json.dumps(event), event["type"]) for event in events)
