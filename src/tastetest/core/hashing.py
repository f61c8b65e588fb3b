"""The one hash behind every key and record. Stored files depend on it, so it never changes."""

import hashlib


def digest(*parts: object) -> str:
    """32 hex digits for plain values: text, numbers, None, and lists, tuples and dicts of them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()
