"""Keeping secrets out of files and terminals, since servers, exceptions and tasks like to echo them.

Apps and metrics see secrets as they are. Text is masked only when it is written or shown. A masked value leaves its
name and a short hash behind, by which a later command that knows the same secret can put it back.
"""

import hashlib
import json
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit, urlunsplit

MASKED = "<masked:"
"""How the placeholder of a secret starts."""
_PLACEHOLDER = re.compile(r"<masked:(\w+):([0-9a-f]{8})>")

_MAYBE_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(?:(?:API_?|ACCESS_|PRIVATE_|SECRET_)KEY|TOKEN|SECRET|PASSWORD)_?\d*$", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"API_?KEY|ACCESS_KEY", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"authorization|cookie|(?<!idempotency-)\b(?:api-?key|key|token|secret|password|auth|jwt)$")
_SECRET_FIELD = re.compile(
    r"authorization|(?:(?:api|access|private|secret).?key|token|secret|password|connection.?string)$", re.IGNORECASE
)
_CREDENTIAL_NAME = (
    r"(?:[\w-]*?(?:api[_-]?key|secret|password|(?:access|auth|api|security)[_-]?(?:key|token)|signature|credential)"
    r"|subscription-key|key|token|sig)"
)
_CREDENTIAL_PARAMETER = re.compile(f"{_CREDENTIAL_NAME}|code", re.IGNORECASE)  # in plain text, a code may be a coupon
_MAYBE_SECRET_PARAMETER = re.compile(r"key|token|secret|passw|auth|credential|signature|^(?:sig|code)$", re.IGNORECASE)
# None of these takes in a quote, a comma or a backslash, so that masking cannot break a line of CSV or JSON.
_PASSWORD_IN_TEXT = re.compile(r"""://[^\s/:@"',\\<>]*:([^\s/"',\\<>]+)@""")
_PARAMETER_IN_TEXT = re.compile(rf"[?&]{_CREDENTIAL_NAME}=([\w%.~+/=-]{{7,}}[\w=])", re.IGNORECASE)
_BEARER_IN_TEXT = re.compile(r"Bearer ([\w.~+/=-]{19,}[\w=])")
_IN_ADDRESS = re.compile(r"(?<=://)[^/@\s]+@|(?<=[?&])(?:[\w-]*(?:key|token|secret)|sig)=[^&\s'\"]*", re.IGNORECASE)
_EXAMPLE = re.compile(r"(?:my.?)?(?:pass(?:word)?|pwd|secret)|your.*|[x*.]+|[${\[%].*", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=+-]{20,}")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z_.-]{,15}|\d+")

_SHORTEST_CHARS = 8  # a shorter value is a stand-in, such as "none"
_GUESSABLE_CHARS, _SLOW_HASH_ROUNDS = 20, 50_000
_MOST_SEARCHED_IN_TURN = 100


class Masked(Exception):
    """A stored text held a secret that this command does not know, so it cannot be put back."""

    def __init__(self, name: str) -> None:
        source = "a password or a token" if name == "secret" else f"the value of {name}"
        super().__init__(f"it held {source}, which was masked when it was stored and is not known now")


class Secret(NamedTuple):
    value: str
    name: str
    is_certain: bool = True
    """Whether no ordinary text would hold it by chance. If not, it is only kept out of errors."""
    is_key: bool = False
    """Whether it signs in to a service."""

    @property
    def placeholder(self) -> str:
        return f"{MASKED}{self.name}:{_stretched(self.value)[:4].hex()}>"


class _Known:
    """The secrets so far. None is ever forgotten, though a client may make a new token for every call."""

    def __init__(self) -> None:
        self.by_value: dict[str, Secret] = {}
        self.made_up: set[str] = set()
        self.variables_read = 0
        # Each secret under the forms that it takes in a file. Other threads read these, so they are replaced whole.
        self._searched_in_turn: tuple[tuple[str, Secret], ...] = ()
        self._lengths: tuple[int, ...] = ()
        self._looked_up: dict[str, Secret] = {}
        self._lock = threading.Lock()

    def add(self, secret: Secret) -> None:
        with self._lock:
            if old := self.by_value.get(secret.value):
                secret = Secret(old.value, old.name, old.is_certain or secret.is_certain, old.is_key or secret.is_key)
            if secret == old:
                return
            self.by_value[secret.value] = secret
            if not secret.is_certain or (old and old.is_certain):
                return
            for form in _forms(secret.value):
                if len(self._searched_in_turn) < _MOST_SEARCHED_IN_TURN or len(form.split()) > 1:
                    self._searched_in_turn += ((form, secret),)
                else:
                    self._looked_up[form] = secret
                    self._lengths = tuple({*self._lengths, len(form)})

    def find(self, text: str) -> dict[str, Secret]:
        """The certain ones in `text`, by the form that they have there."""
        found = {}
        for form, secret in self._searched_in_turn:
            if form in text:
                found[form] = secret
        for length in self._lengths:
            for word in re.findall(rf"\S{{{length},}}", text):
                for start in range(len(word) - length + 1):
                    if (piece := word[start : start + length]) in self._looked_up:
                        found[piece] = self._looked_up[piece]
        return found


_known = _Known()


def _forms(value: str) -> set[str]:
    """A value as it is, as JSON and `repr` escape it, and as each of those then stands in JSON or in CSV."""
    quoted = repr(f"{value}'\"")[1:-4]  # with both kinds of quote in it, repr escapes the single one
    given = {value, repr(value)[1:-1], quoted}
    given |= {form for text in given for form in _in_json(text)}
    return {form for text in given for form in (text, text.replace('"', '""'), *_in_json(text))}


def _in_json(text: str) -> tuple[str, str]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


@lru_cache(maxsize=4096)
def _stretched(value: str) -> bytes:
    """A hash of a secret. That of a short one is slow, so that guesses cannot be tried against it quickly."""
    rounds = _SLOW_HASH_ROUNDS if len(value) < _GUESSABLE_CHARS else 1
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"tastetest", rounds)


def remember_secret(value: str, name: str = "secret", *, is_certain: bool = True, is_key: bool = False) -> None:
    """From now on, mask `value` wherever it is written."""
    if len(value) >= _SHORTEST_CHARS and MASKED not in value:
        is_certain = is_certain and not _WORD_OR_NUMBER.fullmatch(value)
        _known.add(Secret(value, re.sub(r"\W", "_", name), is_certain, is_key))


def read_environment() -> None:
    """Remember the secrets that the environment holds now."""
    variables = os.environ.copy()
    _known.variables_read = len(variables)
    for name, value in variables.items():
        if _MAYBE_SECRET_VARIABLE.search(name):
            is_certain = bool(_SECRET_VARIABLE.search(name) or _RANDOM_TEXT.fullmatch(value.strip()))
            remember_secret(value.strip(), name, is_certain=is_certain, is_key=bool(_KEY_VARIABLE.search(name)))
        elif "://" in value:
            public_address(value.strip())


@lru_cache(maxsize=1024)
def is_secret_header(name: str) -> bool:
    """Whether a header's name says that it holds credentials or cookies."""
    return bool(_SECRET_HEADER.search(name.lower().replace("_", "-")))


@lru_cache(maxsize=1024)
def remember_header(name: str, value: str) -> None:
    """Remember the credentials in an HTTP header, if its name says that it holds any."""
    if name.lower() == "cookie":
        for cookie in value.split(";"):
            remember_secret(cookie.partition("=")[2].strip())
    elif is_secret_header(name) and "Signature=" not in value:  # a signature is good for one request only
        remember_secret(value.rpartition(" ")[2], is_key=True)


def without_credentials(settings: Any, name: str = "") -> Any:
    """A request's settings with no header's value in them. Any other credentials are remembered, to be masked."""
    if isinstance(settings, dict):
        if name.lower().endswith("headers"):
            return {header: _hidden_header(header, value) for header, value in settings.items()}
        cleaned = dict(settings)
        for field, value in settings.items():
            is_apps_label = name == "metadata" and field.lower().endswith("token") and isinstance(value, str)
            if field not in ("parameters", "input_schema", "schema") and not is_apps_label:
                cleaned[field] = without_credentials(value, field)
        return cleaned
    if isinstance(settings, list):
        return [without_credentials(value, name) for value in settings]
    if isinstance(settings, str):
        if _SECRET_FIELD.search(name) or (name == "key" and _RANDOM_TEXT.fullmatch(settings)):
            remember_secret(settings.rpartition(" ")[2])
        elif settings.startswith("http"):
            public_address(settings)
    return settings


def _hidden_header(name: str, value: object) -> str:
    if isinstance(value, str):  # a reply may repeat the request's settings
        remember_header(name, value)
        if not name.lower().startswith(("accept", "content-", "user-agent")):
            remember_secret(value)
    return "<header>"


def is_credential(parameter: str) -> bool:
    """Whether a parameter of an address signs the request in, and so says nothing of what is asked."""
    return bool(_CREDENTIAL_PARAMETER.fullmatch(parameter))


def public_address(url: str) -> str:
    """`url` without anything that could be a credential. Those that surely are, are remembered as secrets."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    if parts.password:
        remember_secret(parts.password)
        remember_secret(unquote(parts.password))
    public_query = []
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if _MAYBE_SECRET_PARAMETER.search(name):
            remember_secret(value, is_certain=is_credential(name))
        else:
            public_query.append((name, value))
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, urlencode(public_query), ""))


def secrets_by_place(text: str) -> list[re.Match[str]]:
    """Find the values that their place gives away, such as the password in an address."""
    found: list[re.Match[str]] = []
    if "@" in text:
        found += _PASSWORD_IN_TEXT.finditer(text)
    if "=" in text:
        found += (match for match in _PARAMETER_IN_TEXT.finditer(text) if not _WORD_OR_NUMBER.fullmatch(match[1]))
    if "Bearer " in text:
        found += _BEARER_IN_TEXT.finditer(text)
    return found and [match for match in found if not _EXAMPLE.fullmatch(match[1])]


def allow_made_up_secrets(reply: str) -> None:
    """Leave unmasked the passwords that a model made up, as for example code, having never been shown them."""
    _known.made_up.update(match[1] for match in secrets_by_place(reply) if match[1] not in _known.by_value)


def notice_secrets(text: str) -> list[re.Match[str]]:
    """Remember the secrets that their place gives away, and return them."""
    found = []
    for match in secrets_by_place(text):
        if match[1] in _known.made_up:
            continue
        found.append(match)
        _known.add(Secret(match[1], "secret", is_certain=False))  # however short it is, it can then be put back
        remember_secret(match[1])
    return found


def secrets_in(text: str) -> list[Secret]:
    """Those that `mask` would take out of `text`."""
    if len(os.environ) != _known.variables_read:
        read_environment()
    secrets = dict.fromkeys(_known.find(text).values())
    for match in notice_secrets(text):
        secrets[_known.by_value[match[1]]] = None
    return list(secrets)


def mask(text: str) -> str:
    """`text` with a placeholder for each secret. What could be ordinary text stays."""
    if len(os.environ) != _known.variables_read:
        read_environment()
    if noticed := notice_secrets(text):
        pieces: list[str] = []
        position = 0
        for match in sorted(noticed, key=lambda match: match.start(1)):
            if match.start(1) >= position:
                pieces += text[position : match.start(1)], _known.by_value[match[1]].placeholder
                position = match.end(1)
        text = "".join([*pieces, text[position:]])
    found = _known.find(text)
    return _replaced(text, found) if found else text


def mask_keys(text: str, variables: Iterable[str] | None = None) -> str:
    """`text` without the keys to any service, or to those of `variables`. It is for text that goes to a model."""
    keys, held = {}, [os.environ.get(name, "").strip() for name in variables or ()]
    for form, secret in _known.find(text).items():
        if _known.by_value[secret.value].is_key and (variables is None or secret.value in held):
            keys[form] = secret
    return _replaced(text, keys)


def _replaced(text: str, secrets: Mapping[str, Secret]) -> str:
    for form in sorted(secrets, key=len, reverse=True):  # so that a key which starts with another is masked whole
        text = text.replace(form, secrets[form].placeholder)
    return text


def redact(text: str) -> str:
    """An error or a notice without anything that could be a secret, the credentials of an address included."""
    read_environment()
    doubtful = {}
    for secret in list(_known.by_value.values()):
        if not secret.is_certain and len(secret.value) >= _SHORTEST_CHARS and secret.value in text:
            doubtful[secret.value] = secret
    return _replaced(mask(_IN_ADDRESS.sub("", text)), doubtful)


def restore(value: Any) -> Any:
    """A stored value with its secrets put back, at any depth. Raises Masked if one of them is not known."""
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: _value_of(found[0]), value) if MASKED in value else value
    if isinstance(value, int | float | None) or MASKED not in repr(value):
        return value
    if isinstance(value, dict):
        return {restore(key): restore(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(restore, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{item.name: restore(getattr(value, item.name)) for item in fields(value) if item.init})
    if hasattr(value, "model_copy"):
        return value.model_copy(update=restore(dict(value)))
    raise Masked("secret")


@lru_cache(maxsize=256)
def _value_of(placeholder: str) -> str:
    name, _, check = placeholder.removeprefix(MASKED).removesuffix(">").partition(":")
    read_environment()
    for secret in sorted(_known.by_value.values(), key=lambda secret: secret.name != name):
        if _stretched(secret.value)[:4].hex() == check:
            return secret.value
    raise Masked(name)


def seal(content: bytes, secrets: Sequence[Secret]) -> bytes:
    """Encrypt `content` under the secrets that it holds, so that only someone who knows them can read it.

    A stream may cut a secret into pieces, and its framing has checksums, so a placeholder would not do there.
    """
    nonce = os.urandom(16)
    return nonce + _crypt(content, nonce, [secret.value for secret in secrets])


def unseal(sealed: bytes, placeholders: Iterable[str]) -> bytes:
    """The reverse of `seal`, given the placeholders of its secrets. Raises Masked if one of them is not known."""
    return _crypt(sealed[16:], sealed[:16], list(map(_value_of, placeholders)))


def _crypt(content: bytes, nonce: bytes, values: Sequence[str]) -> bytes:
    keystream = hashlib.shake_256(b"".join([nonce, *map(_stretched, values)])).digest(len(content))
    return (int.from_bytes(content) ^ int.from_bytes(keystream)).to_bytes(len(content))
