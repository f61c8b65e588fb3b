"""Parses the JSON of every call, with pydantic's library, which is quicker than Python's.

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
