"""JSON for the work that is done at every call. pydantic's library is several times quicker than Python's.

Whatever it refuses, such as half an emoji, is left to Python's, so the results and the errors are those of `json`.
"""

import json
from typing import Any


def parse(content: str | bytes) -> Any:
    """What `json.loads` gives."""
    import pydantic_core  # here, because most commands need none of this

    try:
        return pydantic_core.from_json(content, cache_strings="keys")
    except (ValueError, TypeError):
        return json.loads(content)


def compact(value: object) -> bytes:
    """A request's body as the SDKs send it: in UTF-8, without spaces."""
    import pydantic_core

    try:
        return pydantic_core.to_json(value)
    except ValueError:
        return json.dumps(value).encode()
