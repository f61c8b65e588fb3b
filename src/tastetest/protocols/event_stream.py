"""Amazon's binary framing of a stream, `application/vnd.amazon.eventstream`."""

import json
import struct
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from .parts import CUT_SHORT, ProviderError, as_object, parse_event

MEDIA_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")  # the lengths of the frame and of its headers, and a checksum of the two
_CHECKSUM_SIZE = 4
_STRING = 7
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; the others state their size


def is_event_stream(content: bytes) -> bool:
    """Whether a body starts with a frame's length, as no JSON does."""
    return content.startswith(b"\0")


def read_events(content: bytes) -> Iterator[tuple[str, Any]]:
    """Each event's type and JSON. ProviderError at an exception, and ValueError at a frame that is not whole."""
    start = 0
    while start < len(content):
        frame = content[start : start + int.from_bytes(content[start : start + 4])]
        if len(frame) < _PRELUDE.size + _CHECKSUM_SIZE or not _is_intact(frame):
            raise ValueError(CUT_SHORT)
        start += len(frame)
        headers_end = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
        headers = _read_headers(frame[_PRELUDE.size : headers_end])
        payload = parse_event(frame[headers_end:-_CHECKSUM_SIZE].decode(errors="replace") or "{}")
        if code := headers.get(":exception-type") or headers.get(":error-code"):
            message = as_object(payload).get("message") or headers.get(":error-message")
            raise ProviderError({"type": code, "message": message or code})
        yield headers.get(":event-type", ""), payload


def write_frame(kind: str, payload: Any) -> bytes:
    """One event."""
    headers = b""
    for name, value in {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}.items():
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value)) + value.encode()
    rest = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", _PRELUDE.size + len(rest) + _CHECKSUM_SIZE, len(headers))
    return _with_checksum(_with_checksum(lengths) + rest)


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_SIZE)


def _is_intact(frame: bytes) -> bool:
    return _with_checksum(frame[:-_CHECKSUM_SIZE]) == frame


def _read_headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        size, data = _VALUE_SIZES.get(int.from_bytes(data[:1])), data[1:]
        if size is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        headers[name.decode(errors="replace")], data = data[:size].decode(errors="replace"), data[size:]
    return headers
