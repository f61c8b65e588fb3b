"""Encrypts the secrets that people choose, such as a PIN or a word, since guesses could be tried against a hash.

The key is outside the project, so no file that is shared or committed confirms a guess.
"""

import hashlib
import hmac
import logging
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

KEY_VARIABLE = "TASTETEST_SECRET"
KEY_FILE = "~/.tastetest/secret"
MIN_KEY_CHARS = 20
_TAG_BYTES = 10
_NEW_KEY = os.urandom(32).hex()


def local_key() -> str:
    """The key in `TASTETEST_SECRET`, or else this user's own, which is made on first use."""
    return os.environ.get(KEY_VARIABLE, "").strip() or _key_in(_key_path())


def has_local_key() -> bool:
    """Whether `local_key` would not have to make one."""
    return bool(os.environ.get(KEY_VARIABLE)) or os.access(_key_path(), os.R_OK)


def encrypt(content: bytes) -> bytes:
    """`content` under the local key. Equal contents give equal results, so stored texts can still be compared."""
    key = local_key().encode()
    tag = _tag(key, content)
    return tag + xor_stream(content, tag + key)


def decrypt(encrypted: bytes) -> bytes | None:
    """The reverse of `encrypt`. None if it was made under another key."""
    key, tag = local_key().encode(), encrypted[:_TAG_BYTES]
    content = xor_stream(encrypted[_TAG_BYTES:], tag + key)
    return content if tag == _tag(key, content) else None


def xor_stream(content: bytes, seed: bytes) -> bytes:
    """Encrypt or decrypt: XOR `content` with a stream made from the seed."""
    stream = hashlib.shake_256(seed).digest(len(content))
    return (int.from_bytes(content) ^ int.from_bytes(stream)).to_bytes(len(content))


def _tag(key: bytes, content: bytes) -> bytes:
    return hmac.digest(key, content, "sha256")[:_TAG_BYTES]


def _key_path() -> str:
    return os.path.expanduser(KEY_FILE)  # noqa: PTH111 (unlike Path's, it cannot raise)


@cache
def _key_in(file: str) -> str:
    path = Path(file)
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(_NEW_KEY)
                draft.flush()
                os.link(draft.name, path)  # it appears whole, and never replaces another command's
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if len(key) < MIN_KEY_CHARS:
            raise OSError("it holds no key")
    except OSError as error:  # replies may have been paid for, so the run goes on
        fix = f"Set {KEY_VARIABLE} to a long random text, or later commands cannot put passwords back"
        logging.getLogger("tastetest").warning(f"{path} cannot be used: {error.strerror or error}. {fix}.")
        return _NEW_KEY
    return key
