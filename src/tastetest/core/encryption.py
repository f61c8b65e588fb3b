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


def local_key() -> str:
    """The key in `TASTETEST_SECRET`, or else this user's own, which is made on first use."""
    given = os.environ.get(KEY_VARIABLE, "").strip()
    return given or _key_in(os.path.expanduser(KEY_FILE))  # noqa: PTH111 (it cannot raise)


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


@cache
def _key_in(file: str) -> str:
    path, new_key = Path(file), os.urandom(32).hex()
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(new_key)
                draft.flush()
                os.link(draft.name, path)  # it appears whole, and never replaces another command's
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if len(key) < MIN_KEY_CHARS:
            raise OSError("it holds no key")
    except OSError as error:  # replies may have been paid for, so the run goes on
        fix = f"Set {KEY_VARIABLE} to a long random text, or later commands cannot put passwords back"
        logging.getLogger("tastetest").warning(f"{path} cannot be used: {error.strerror or error}. {fix}.")
        return new_key
    return key
