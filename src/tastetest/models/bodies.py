"""A request's body as bytes, in pieces, so that calls which send the same file share one copy of it."""

import json
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from .files import DataUrl, FileData

_MARK = f"file-{secrets.token_hex(16)}"  # stands for a file's data, and can be in no prompt
_CHUNK_BYTES = 256 * 1024  # a connection may copy what it cannot send at once


def encode(body: Mapping[str, Any]) -> list[bytes]:
    """Pieces that add up to the body's JSON. Those of files are shared, and are not encoded again."""
    files: list[FileData] = []
    first, *rest = json.dumps(_with_marks(body, files)).encode().split(_MARK.encode())
    pieces = [first]
    for file, text in zip(files, rest, strict=True):
        pieces += file.encoded, text
    return pieces


async def chunks(pieces: Iterable[bytes]) -> AsyncIterator[memoryview]:
    """The pieces as views that are small enough to hand to a connection."""
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield memoryview(piece)[start : start + _CHUNK_BYTES]


def _with_marks(value: Any, files: list[FileData]) -> Any:
    if isinstance(value, dict):
        return {key: _with_marks(inner, files) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_marks(inner, files) for inner in value]
    if isinstance(value, DataUrl):
        return f"{value.heading},{_with_marks(value.data, files)}"
    if isinstance(value, FileData):
        files.append(value)
        return _MARK
    return value
