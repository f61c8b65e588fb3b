"""The images and PDFs of `complete(files=)`. Each is read, hashed and encoded once, however many calls send it."""

import base64
import hashlib
import json
import os
import re
import secrets
import stat
import threading
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, shorten
from ..core.secrets import redact
from ..protocols.question import PDF, DataUrl, File, FileData

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    PDF: re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}%PDF-"),
}
ADDRESS = re.compile(r"(?:https?|ftp|file|s3|gs):[/\\]|data:", re.IGNORECASE)  # a Path keeps one slash of the two
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_LARGEST_FILE_BYTES = 50_000_000
_CACHE_CHARS = 48_000_000

_PLACEHOLDER = f"file-{secrets.token_hex(16)}"  # stands for a file's data, and can be in no prompt
_CHUNK_BYTES = 256 * 1024  # a connection may copy what it cannot send at once


def load_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[File, ...]:
    """The files at `paths`. UsageError for anything but an image or a PDF on this machine."""
    if isinstance(paths, str | bytes | os.PathLike):
        raise UsageError("files= takes a list of paths. Write files=[path].")
    return tuple(map(_load, paths))


def media_type_of(start: bytes) -> str | None:
    """What a file is, from its first kilobytes. None unless it is an image or a PDF that models take."""
    for media_type, signature in _SIGNATURES.items():
        if signature.match(start):
            return media_type
    return None


def encode(body: Mapping[str, Any]) -> list[bytes]:
    """A request's JSON as pieces of bytes. Each file is one piece, which calls share and do not encode again."""
    files: list[FileData] = []
    first, *rest = json.dumps(_with_placeholders(body, files)).encode().split(_PLACEHOLDER.encode())
    pieces = [first]
    for file, text in zip(files, rest, strict=True):
        pieces += file.encoded, text
    return pieces


async def chunks(pieces: Iterable[bytes]) -> AsyncIterator[memoryview]:
    """The pieces as views that are small enough to hand to a connection."""
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield memoryview(piece)[start : start + _CHUNK_BYTES]


class _Cache:
    """A least-recently-used cache of files, up to a total size."""

    def __init__(self) -> None:
        self._files: dict[tuple[Path, int, int], File] = {}
        self._chars = 0
        self._lock = threading.Lock()

    def get(self, path: Path, status: os.stat_result) -> File:
        key = path, status.st_size, status.st_mtime_ns
        with self._lock:
            file = self._files.pop(key, None)
            if file is None:
                file = _read(path)
                self._chars += len(file.data)
            self._files[key] = file
            while self._chars > _CACHE_CHARS and len(self._files) > 1:
                oldest = next(iter(self._files))
                self._chars -= len(self._files.pop(oldest).data)
            return file


_cache = _Cache()


def _load(given: object) -> File:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"files= takes paths, not {type(given).__name__}. Save it as a file, and pass its path.")
    path = os.fspath(given)
    if ADDRESS.match(path):
        raise UsageError(
            f"{shorten(redact(path), 120)} is an address, and files= fetches nothing. Download it, and pass its path."
        )
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{path} is not a file. Pass the path of each image or PDF in files=.")
        if status.st_size > _LARGEST_FILE_BYTES:
            raise UsageError(f"{path} is over {_LARGEST_FILE_BYTES // 10**6} MB. Shrink it or split it.")
        return _cache.get(Path(path).absolute(), status)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"The file '{shorten(path, 200)}' cannot be read ({cause}). Check its path.") from None


def _read(path: Path) -> File:
    content = path.read_bytes()
    media_type = media_type_of(content)
    if media_type is None:
        raise UsageError(
            f"{path} is not a PNG, JPEG, GIF, WebP or PDF file. Convert it, or put its text into the message."
        )
    data = FileData(base64.b64encode(content), "ascii")
    data.pages = max(1, len(_PDF_PAGE.findall(content))) if media_type == PDF else 1
    return File(path, media_type, data, hashlib.sha256(content).hexdigest())


def _with_placeholders(value: Any, files: list[FileData]) -> Any:
    """A copy of the JSON with a placeholder for each file's data, which is appended to `files`."""
    if isinstance(value, dict):
        return {key: _with_placeholders(inner, files) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_placeholders(inner, files) for inner in value]
    if isinstance(value, DataUrl):
        return f"{value.heading},{_with_placeholders(value.data, files)}"
    if isinstance(value, FileData):
        files.append(value)
        return _PLACEHOLDER
    return value
