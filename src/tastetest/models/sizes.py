"""How much input a request holds, for an estimate of its cost before it is sent."""

import re
from typing import Any

from .files import DataUrl, FileData

_FILE_FIELDS = frozenset({"data", "file_data", "url", "image_url", "video_url", "document_url"})
_START_OF_FILE = re.compile(r"data:[^,]{0,200};base64,|(?=[A-Za-z0-9+/]{64})")
_START_OF_PDF = "JVBER"  # "%PDF" in base64
_BYTES_PER_FILE = 6000  # as much text as costs what an image does
_PDF_BYTES_PER_TEXT_BYTE = 6  # a page of 50 kB is billed as its text and a picture of it, nearly 3,000 tokens
_MOST_BYTES_PER_PDF = 3_000_000  # no model reads more
_PUNCTUATION = 3


def text_bytes(value: Any, field: str = "") -> int:
    """About the size of `value` as JSON in UTF-8, with an allowance for each file. Only a file's start is read."""
    if isinstance(value, str):
        if field in _FILE_FIELDS and (start := _START_OF_FILE.match(value)):
            return _allowance(value, start.end())
        return _PUNCTUATION + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    if isinstance(value, dict):
        return sum(len(str(name)) + _PUNCTUATION + text_bytes(part, name) for name, part in value.items())
    if isinstance(value, list | tuple):
        return sum(map(text_bytes, value))
    return len(str(value))


def _allowance(encoded: str, start: int) -> int:
    data = encoded.data if isinstance(encoded, DataUrl) else encoded
    if isinstance(data, FileData):  # the pages of a file that we read ourselves have been counted
        return data.pages * _BYTES_PER_FILE
    if not encoded.startswith(_START_OF_PDF, start) and not encoded.startswith("data:application/pdf"):
        return _BYTES_PER_FILE
    size = (len(encoded) - start) * 3 // 4
    return min(_BYTES_PER_FILE + size // _PDF_BYTES_PER_TEXT_BYTE, _MOST_BYTES_PER_PDF)
