"""Keeping keys out of files and terminals, since servers, exceptions and tasks like to echo them."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit, urlunsplit

_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|^(?:sig|code)$", re.IGNORECASE)
_SECRET_FIELD = re.compile(r"authorization|(?:api.?key|token|secret|password|connection.?string)$", re.IGNORECASE)
_MAYBE_A_KEY = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SURELY_A_KEY = re.compile(r"(?:(?:API_?|ACCESS_|PRIVATE_|SECRET_)KEY|TOKEN|SECRET|PASSWORD)(?:_?\d*)$", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=+-]{20,}")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z_.-]{,15}|\d+")
_IN_ADDRESS = re.compile(r"(?<=://)[^/@\s]+@|(?<=[?&])(?:[\w-]*(?:key|token|secret)|sig)=[^&\s'\"]*", re.IGNORECASE)
_SHORTEST, _MOST_KEPT = 8, 500  # a shorter one is a placeholder; a client may make a new token for every call


class _Secret(NamedTuple):
    value: str
    placeholder: str
    certain: bool  # no answer would hold it by chance


_secrets: list[_Secret] = []  # replaced and never changed, since other threads read it
_variables_read = 0


def remember_secret(value: str, name: str, *, certain: bool = True) -> None:
    """From now on, write `<name>` in place of `value`."""
    global _secrets
    secret = _Secret(value, f"<{name}>", certain and not _WORD_OR_NUMBER.fullmatch(value))
    if len(value) >= _SHORTEST and not any(old.value == value and old.certain >= secret.certain for old in _secrets):
        # Longest first, so that a key which starts with another is masked whole.
        _secrets = sorted([*_secrets[-_MOST_KEPT:], secret], key=lambda each: -len(each.value))


def public_address(url: str) -> str:
    """`url` without the credentials in it, which are remembered as secrets."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    login, _, host = parts.netloc.rpartition("@")
    query = parse_qsl(parts.query, keep_blank_values=True)
    found = [login if parts.password else "", parts.password or "", unquote(parts.password or "")]
    for name, value in query:
        if _SECRET_NAME.search(name) and value:
            found += [f"{name}={value}", value]
    for value in found:
        remember_secret(value, "secret")
    public_query = urlencode([(name, value) for name, value in query if not _SECRET_NAME.search(name)])
    return urlunsplit((parts.scheme, host, parts.path, public_query, ""))


def remember_secrets_in(settings: object, name: str = "") -> None:
    """Remember the credentials among a request's settings, such as those of a remote tool."""
    if isinstance(settings, dict):
        for field, value in settings.items():
            if field not in ("parameters", "input_schema", "schema"):
                remember_secrets_in(value, field)
    elif isinstance(settings, list):
        for value in settings:
            remember_secrets_in(value, name)
    elif isinstance(settings, str):
        if _SECRET_FIELD.search(name) or (name == "key" and _RANDOM_TEXT.fullmatch(settings)):
            remember_secret(settings.rpartition(" ")[2], "secret")
        elif settings.startswith("http"):
            public_address(settings)


def read_environment() -> None:
    """Remember the secrets that the environment holds now."""
    global _variables_read
    variables = os.environ.copy()
    _variables_read = len(variables)
    for name, value in variables.items():
        if _MAYBE_A_KEY.search(name):
            certain = bool(_SURELY_A_KEY.search(name) or _RANDOM_TEXT.fullmatch(value.strip()))
            remember_secret(value.strip(), name, certain=certain)
        elif "://" in value:
            public_address(value.strip())


def mask(text: str) -> str:
    """A prompt or an answer without any known key. What could be ordinary text stays, since it is scored."""
    if len(os.environ) != _variables_read:
        read_environment()
    for value, placeholder, certain in _secrets:
        if certain and value in text:
            text = text.replace(value, placeholder)
    return text


def redact(text: str) -> str:
    """An error or a notice without anything that could be a secret, the credentials of an address included."""
    read_environment()
    text = _IN_ADDRESS.sub("", text)
    for value, placeholder, _ in _secrets:
        text = text.replace(value, placeholder)
    return text
