"""Keeping secrets out of files and terminals, since servers, exceptions and tasks like to echo them.

Apps and metrics see secrets as they are. Text is masked only when it is written or shown. A key or a token leaves its
name and a short hash behind, by which a later command that knows the same secret can put it back. A password, which
might be guessed from a hash, is encrypted instead.
"""

import base64
import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit, urlunsplit

from .call import Message, ToolCall
from .encryption import KEY_VARIABLE, decrypt, encrypt, xor_stream

MASKED = "<masked:"
"""How the placeholder of a secret starts."""
FROM_A_LOG = "logged"
"""The name of a secret that was found in a log."""
MASKED_IN_LOG = f"{MASKED}{FROM_A_LOG}"
FROM_A_TOOL = "tool_result"
"""The name of a secret that a tool returned. It may be new in each run."""
_OF_ONE_TRIAL = (FROM_A_TOOL, FROM_A_LOG)  # the names of passwords that `mask` may not know
_CIPHERTEXT = r"[a-z2-7]{32,}"
_PLACEHOLDER = re.compile(rf"<masked:(?:\w+:(?:[0-9a-f]{{8}}(?::\d+-\d+)?|{_CIPHERTEXT})|logged)>")
ENCRYPTED = re.compile(rf"<masked:(?P<name>\w+):(?P<ciphertext>{_CIPHERTEXT})>")
_WITH_ITS_QUOTES = re.compile(rf'(?P<quote>\\{{0,7}}"|){ENCRYPTED.pattern}(?P=quote)')
_PADDED_TO_BYTES = 10  # which hides a password's length, and fills whole groups of base 32
_PART = re.compile(r":(\d+)-(\d+)(?=>)")  # in a placeholder, which characters of its secret it stands for
LOST_PASSWORD = "it held a password, which was masked when its log was read and cannot be put back"
LOST_RESULT = "it held a secret, which was masked when it was stored"

# Names that announce a credential. Each place has its own rule, since a word that means a credential in one is
# ordinary in another: `key` is one in a header, but seldom in a request's body.

# Environment variables: any that may hold a secret, those that surely do, and those that sign in to a service.
_MAYBE_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(?:(?:API_?|ACCESS_|PRIVATE_|SECRET_)KEY|TOKEN|SECRET|PASSWORD)_?\d*$", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"API_?KEY|ACCESS_KEY", re.IGNORECASE)

# HTTP headers, in lower case and with dashes.
_SECRET_HEADER = re.compile(r"authorization|cookie|(?<!idempotency-)\b(?:apikey|key|token|secret|password|auth|jwt)$")

# Fields of a request's body.
_SECRET_FIELD = re.compile(
    r"authorization|(?:(?:api|access|private|secret).?key|token|secret|password|connection.?string)$", re.IGNORECASE
)

# Query parameters of a URL: any that may hold a secret, and those that surely do.
_MAYBE_SECRET_PARAMETER = re.compile(r"key|token|secret|passw|auth|credential|signature|^(?:sig|code)$", re.IGNORECASE)
_CREDENTIAL_NAME = (
    r"(?:[\w-]*?(?:api[_-]?key|secret|password|(?:access|auth|api|security)[_-]?(?:key|token)|signature|credential)"
    r"|subscription-key|key|token|sig)"
)
_SECRET_PARAMETER = re.compile(f"{_CREDENTIAL_NAME}|code", re.IGNORECASE)

# Secrets in free text, known by what stands before them. `code=` is not among them, since it may be a coupon.
# None of these takes in a quote, a comma or a backslash, so that masking cannot break a line of CSV or JSON.
_PASSWORD_IN_TEXT = re.compile(r"""://[^\s/:@"',\\<>]*:([^\s/"',\\<>]+)@""")
_PARAMETER_IN_TEXT = re.compile(rf"[?&]{_CREDENTIAL_NAME}=([\w%.~+/=-]{{7,}}[\w=])", re.IGNORECASE)
_BEARER_IN_TEXT = re.compile(r"Bearer ([\w.~+/=-]{19,}[\w=])")
WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]{8,}")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[a-z/])")

TOKEN = re.compile(r"[\w.~+/=-]{20,}")  # too long to guess, and the same at any depth of JSON
SCHEME = re.compile(r"\A(?:Bearer|Basic|Token) ")  # what stands before the token in an Authorization header
GENERATED = re.compile(rf"(?:{SCHEME.pattern})?(?=\S*\d)(?=\S*[A-Za-z])\S{{8,}}")

# What `redact` cuts out of a URL in an error message, where taking too much does no harm.
_IN_ADDRESS = re.compile(r"(?<=://)[^/@\s]+@|(?<=[?&])(?:[\w-]*(?:key|token|secret)|sig)=[^&\s'\"]*", re.IGNORECASE)

# What a value looks like: a stand-in from documentation, a generated key, or ordinary text.
_EXAMPLE = re.compile(r"(?:my.?)?(?:pass(?:word)?|pwd|secret)|your.*|[x*.]+|[${\[%].*", re.IGNORECASE)
RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=+-]{20,}")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z_.-]{,15}|\d+")
_MIN_SECRET_CHARS = 8  # a shorter value is a stand-in, such as "none"
_MOST_PARTS = 4
_MAX_SCANNED = 100
MIN_PART_CHARS = 20
_BLOCK_CHARS = MIN_PART_CHARS // 2  # so that any such part of a secret holds one of its blocks whole


class Masked(Exception):
    """A stored text held a secret that this command does not know. It has no `name` if none ever will."""

    def __init__(self, name: str) -> None:
        source = "a password or a token" if name == "secret" else f"the value of {name}"
        problem = f"it held {source}, which was masked when it was stored and is not known now"
        self.fix = "Set that again, or run the task again"
        if name == KEY_VARIABLE:
            problem = f"{LOST_RESULT}, under another key than this machine's"
            self.fix = f"Set {KEY_VARIABLE} to that key"
        elif name == FROM_A_LOG:
            problem = "it held a secret, which was masked when its log was read and is not in that log now"
            self.fix = "Put the log back where it was"
        elif name == FROM_A_TOOL:
            problem = f"{LOST_RESULT}, and which only its tool knows"
            self.fix = "Run the task again, with --cache"
        elif not name:
            problem = LOST_PASSWORD
            self.fix = "Only one with no quote or backslash can"
        super().__init__(problem)


class Secret(NamedTuple):
    """A value to keep out of files, and the name that its placeholder shows."""

    value: str
    name: str
    is_certain: bool = True
    """Whether no ordinary text would hold it by chance. If not, it is only kept out of errors."""
    is_key: bool = False
    """Whether it signs in to a service."""
    part: str = ""
    """Which of its characters were found, as `:START-END`, if not all."""

    @property
    def placeholder(self) -> str:
        if may_be_guessed(self.value):
            return encrypted_placeholder(self.name, self.value)
        return f"{MASKED}{self.name}:{_hash_secret(self.value)[:4].hex()}{self.part}>"


def may_be_guessed(secret: str) -> bool:
    """Whether a hash could give it away: a person may have chosen it, and the dataset does not show it anyway."""
    is_generated = len(secret) >= MIN_PART_CHARS and GENERATED.fullmatch(secret)
    return not is_generated and secret not in _registry.in_dataset


def encrypted_placeholder(name: str, password: str | int) -> str:
    content = json.dumps(password).encode()
    content += b" " * (-len(content) % _PADDED_TO_BYTES)
    return f"{MASKED}{name}:{base64.b32encode(encrypt(content)).decode().lower()}>"


def decrypted(text: str, opened: dict[str, set[str]], withheld: Collection[str] = ()) -> str | int:
    """A text with the passwords that the local key opens, which are added to `opened` under their names.

    One that was a number in JSON loses its quotes again. Those whose name is `withheld` stay masked.
    """

    def password_in(found: re.Match[str]) -> str | int:
        name, ciphertext = found["name"], found["ciphertext"]
        content = None if name in withheld or len(ciphertext) % 8 else decrypt(base64.b32decode(ciphertext.upper()))
        if content is None:
            return f"{MASKED}{name}:{ciphertext}>"
        password: str | int = json.loads(content)
        opened.setdefault(name, set()).add(str(password))
        if name != FROM_A_LOG:  # its variable may no longer be set
            remember_secret(str(password), name)
        return password

    def put_back(found: re.Match[str]) -> str:
        password = password_in(found)
        return str(password) if isinstance(password, int) else f"{found['quote']}{password}{found['quote']}"

    if MASKED not in text:
        return text
    whole = ENCRYPTED.fullmatch(text)
    return password_in(whole) if whole else _WITH_ITS_QUOTES.sub(put_back, text)


def is_locked(text: str) -> bool:
    """Whether a text's first password is under another key than the local one."""
    found = ENCRYPTED.search(text)
    return found is not None and decrypted(found[0], {}) == found[0]


def without_ciphertext(text: str) -> str:
    """A masked text in a form that is the same under every key."""
    return ENCRYPTED.sub(rf"{MASKED}\g<name>>", text) if MASKED in text else text


class _Index:
    """Texts to search for, each with its secret.

    The first few are scanned for one by one, which is quickest. The rest are looked up, so that thousands of tokens
    do not slow every search. Other threads read the tuples without a lock, so they are replaced and never changed.
    """

    def __init__(self) -> None:
        self._scanned: tuple[str, ...] = ()
        self._lengths: tuple[int, ...] = ()
        self._secrets: dict[str, Secret] = {}

    def add(self, form: str, secret: Secret) -> None:
        is_new = form not in self._secrets
        self._secrets[form] = secret
        if not is_new:
            return
        if len(self._scanned) < _MAX_SCANNED or len(form.split()) > 1:
            self._scanned += (form,)
        else:
            self._lengths = tuple({*self._lengths, len(form)})

    def find(self, text: str, shortest_word: int = 0) -> list[tuple[str, Secret]]:
        found = [(form, self._secrets[form]) for form in filter(text.__contains__, self._scanned)]
        for length in self._lengths:
            for word in re.findall(rf"\S{{{max(length, shortest_word)},}}", text):
                for start in range(len(word) - length + 1):
                    piece = word[start : start + length]
                    if piece in self._secrets:
                        found.append((piece, self._secrets[piece]))
        return found


class _Registry:
    """Every secret seen so far. None is ever forgotten, though a client may make a new token for every call."""

    def __init__(self) -> None:
        self.by_value: dict[str, Secret] = {}
        self.made_up: set[str] = set()
        self.in_dataset: set[str] = set()
        self.logged: dict[str, str] = {}  # the secrets found in logs, by placeholder
        self.by_hash: dict[str, str] = {}  # of the first `hashed` values. It is filled only when it is needed.
        self.hashed = 0
        self.restored_from_logs: set[str] = set()
        self.variables_read = 0
        self.version = 0  # rises with each secret that is to be masked wherever it stands
        self._forms = _Index()  # each certain secret, under every escaped form
        self._blocks = _Index()  # the generated ones cut into blocks, by which a part of one is found
        self._lock = threading.Lock()

    def add(self, secret: Secret) -> None:
        """Remember a secret. One that is known keeps its name, and can only become certain, or a key."""
        with self._lock:
            old = self.by_value.get(secret.value)
            if old:
                secret = Secret(old.value, old.name, old.is_certain or secret.is_certain, old.is_key or secret.is_key)
            if secret == old:
                return
            self.by_value[secret.value] = secret
            if not secret.is_certain or (old and old.is_certain):
                return
            for form in forms_of(secret.value):
                self._forms.add(form, secret)
            for block in _blocks(secret.value):
                self._blocks.add(block, secret)
            self.version += 1  # last, since another thread that reads it takes the secret to be masked already

    def find(self, text: str) -> dict[str, Secret]:
        """The certain secrets in `text`, and long parts of them, by the form that they have there."""
        found = dict(self._forms.find(text))
        if len(text) >= MIN_PART_CHARS:
            for block, secret in self._blocks.find(text, MIN_PART_CHARS):
                for start, end in _parts_around(block, secret.value, text):
                    found.setdefault(secret.value[start:end], secret._replace(part=f":{start}-{end}"))
        return found


_registry = _Registry()


def mask(text: str) -> str:
    """`text` with a placeholder for each secret. What could be ordinary text stays."""
    read_new_variables()
    noticed = notice_secrets(text)
    if noticed:
        text = _with_placeholders(text, noticed)
    found = _registry.find(text)
    return _replaced(text, found) if found else text


def masked_anew(stored: str) -> str:
    """A stored text as it would be masked now. The passwords that it held are masked from now on."""
    return mask(str(decrypted(stored, {}, _OF_ONE_TRIAL)))


def masking_version() -> int:
    """A number that changes when a secret is learned. Until then, text that was masked needs no more masking."""
    read_new_variables()
    return _registry.version


def mask_keys(text: str, variables: Iterable[str] | None = None) -> str:
    """`text` without the keys to any service, or to those of `variables`. It is for text that goes to a model."""
    keys = {}
    held = [os.environ.get(name, "").strip() for name in variables or ()]
    for form, secret in _registry.find(text).items():
        if _registry.by_value[secret.value].is_key and (variables is None or secret.value in held):
            keys[form] = secret
    return _replaced(text, keys)


def redact(text: str) -> str:
    """An error or a notice without anything that could be a secret, the credentials of an address included."""
    read_environment()
    doubtful = {}
    for secret in list(_registry.by_value.values()):
        if not secret.is_certain and len(secret.value) >= _MIN_SECRET_CHARS and secret.value in text:
            doubtful[secret.value] = secret
    return _replaced(mask(_IN_ADDRESS.sub("", text)), doubtful)


def for_good(masked: str) -> str:
    """A masked text that `restore` leaves as it is. A model that never saw a secret must not seem to have said it."""
    return _PLACEHOLDER.sub(lambda found: ":".join(found[0].removesuffix(">").split(":")[:2]) + ">", masked)


def restore(value: Any, *, for_judge: bool = False, in_tool_call: bool = False) -> Any:
    """A stored value with its secrets put back, at any depth. Raises Masked if one of them is not known.

    A judge is never shown a log's secrets, so for one those stay masked. So do a tool's unknown ones, for a judge
    or in a tool call, since nobody can set a token again that the tool made up. The passwords of a tool or a log
    are left to `Passwords.put_back`, which can mask them again.
    """

    def put_back(found: re.Match[str]) -> str:
        is_logged = found[0].startswith((f"{MASKED_IN_LOG}:", f"{MASKED_IN_LOG}>"))
        if is_logged and for_judge:
            return found[0]
        whole = _PART.sub("", found[0])
        try:
            if ENCRYPTED.fullmatch(whole):
                raise Masked(KEY_VARIABLE)
            secret = _logged_value(whole) if is_logged else _value_of(whole)
        except Masked:
            if whole.startswith(f"{MASKED}{FROM_A_TOOL}:") and (for_judge or in_tool_call):
                return found[0]
            raise
        part = _PART.search(found[0])
        return secret[int(part[1]) : int(part[2])] if part else secret

    if isinstance(value, str):
        if MASKED not in value:
            return value
        value = decrypted(value, {}, _OF_ONE_TRIAL)
        return _PLACEHOLDER.sub(put_back, value) if isinstance(value, str) else value
    if isinstance(value, int | float | None) or MASKED not in repr(value):
        return value
    in_tool_call |= isinstance(value, ToolCall) or (isinstance(value, Message) and value.role == "tool")
    return _rebuilt(value, partial(restore, for_judge=for_judge, in_tool_call=in_tool_call))


class _MaskedText:
    """Stands for a text that lacks a secret, and raises on any use but `repr`."""

    def _refuse(self, *_: object) -> NoReturn:
        raise Masked(FROM_A_TOOL)

    __eq__ = __ne__ = __str__ = __format__ = __hash__ = _refuse


def is_stored_as(text: str, stored: str) -> bool:
    """Whether a masked text is the `stored` one, in which a secret that only a tool reveals may be masked too."""
    if text == stored or MASKED not in stored:
        return text == stored
    parts = re.split(rf"{MASKED}{FROM_A_TOOL}(?::\w+)?>", stored)
    found = re.fullmatch(r"(\S{8,200}?)".join(map(re.escape, parts)), text) if len(parts) <= _MOST_PARTS else None
    values = [Secret(value, FROM_A_TOOL).placeholder for value in found.groups()] if found else []
    return bool(values) and all(value in stored or without_ciphertext(value) in stored for value in values)


def holds_a_masked_result(value: Any) -> bool:
    """Whether a restored value still lacks a secret from a tool's result, at any depth."""
    return any(found.startswith(f"{MASKED}{FROM_A_TOOL}:") for found in _PLACEHOLDER.findall(repr(value)))


def without_masked_results(value: Any) -> Any:
    """A restored value in which no text that lacks a tool's secret can be used."""
    if not holds_a_masked_result(value):
        return value
    return _MaskedText() if isinstance(value, str) else _rebuilt(value, without_masked_results)


def _rebuilt(value: Any, inner: Callable[[Any], Any]) -> Any:
    """A container or a record, with `inner` applied to each of its parts."""
    if isinstance(value, dict):
        return {inner(key): inner(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(inner, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{item.name: inner(getattr(value, item.name)) for item in fields(value) if item.init})
    if hasattr(value, "model_copy"):
        return value.model_copy(update=inner(dict(value)))
    raise Masked("secret")


def secrets_in(text: str) -> list[Secret]:
    """The secrets that `mask` would take out of `text`."""
    read_new_variables()
    secrets: dict[Secret, None] = {}
    rest = text
    for form, secret in sorted(_registry.find(text).items(), key=lambda item: -len(item[0])):
        if form in rest:  # and not only as a part of a longer one
            secrets[secret._replace(part="")] = None
            rest = rest.replace(form, " ")
    for match in notice_secrets(text):
        secrets[_registry.by_value[match[1]]] = None
    return list(secrets)


def remember_secret(value: str, name: str = "secret", *, is_certain: bool = True, is_key: bool = False) -> None:
    """From now on, mask `value` wherever it is written."""
    if len(value) >= _MIN_SECRET_CHARS and MASKED not in value:
        is_certain = is_certain and not _WORD_OR_NUMBER.fullmatch(value)
        _registry.add(Secret(value, re.sub(r"\W", "_", name), is_certain, is_key))


def is_masked_everywhere(value: str) -> bool:
    """Whether `mask` already knows this secret, wherever it stands."""
    known = _registry.by_value.get(value)
    return bool(known and known.is_certain)


def read_environment() -> None:
    """Remember the secrets that the environment holds now."""
    variables = os.environ.copy()
    _registry.variables_read = len(variables)
    for name, value in variables.items():
        if _MAYBE_SECRET_VARIABLE.search(name):
            is_certain = bool(_SECRET_VARIABLE.search(name) or RANDOM_TEXT.fullmatch(value.strip()))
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
        if _SECRET_FIELD.search(name) or (name == "key" and RANDOM_TEXT.fullmatch(settings)):
            remember_secret(settings.rpartition(" ")[2])
        elif settings.startswith("http"):
            public_address(settings)
    return settings


def is_credential(parameter: str) -> bool:
    """Whether a query parameter of this name holds a credential."""
    return bool(_SECRET_PARAMETER.fullmatch(parameter))


def public_address(url: str) -> str:
    """`url` without anything that could be a credential. What is taken out is remembered as a secret."""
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
    """Find secrets by what stands before them, such as the password in a URL. Each is group 1 of its match."""
    may_have_parameters = "=" in text and ("?" in text or "&" in text)
    if not ("@" in text or may_have_parameters or "Bearer " in text):  # true of most texts
        return []
    found: list[re.Match[str]] = []
    if "@" in text:
        found += _PASSWORD_IN_TEXT.finditer(text)
    if may_have_parameters:
        for match in _PARAMETER_IN_TEXT.finditer(text):
            if not _WORD_OR_NUMBER.fullmatch(match[1]):
                found.append(match)
    if "Bearer " in text:
        found += _BEARER_IN_TEXT.finditer(text)
    return [match for match in found if not _EXAMPLE.fullmatch(match[1])]


def allow_made_up_secrets(reply: str) -> None:
    """Leave unmasked the passwords that a model made up, as for example code, having never been shown them."""
    _registry.made_up.update(match[1] for match in secrets_by_place(reply) if match[1] not in _registry.by_value)


def notice_secrets(text: str) -> list[re.Match[str]]:
    """Remember and return what `secrets_by_place` finds, apart from what a model made up."""
    found = []
    for match in secrets_by_place(text):
        if match[1] in _registry.made_up:
            continue
        found.append(match)
        _registry.add(Secret(match[1], "secret", is_certain=False))  # however short it is, it can then be put back
        remember_secret(match[1])
    return found


def notice_dataset(columns: Iterable[Sequence[str]]) -> None:
    """Remember the secrets in an eval's cases, such as an example's address. Whoever runs it knows those."""
    for cells in columns:
        _registry.in_dataset.update(match[1] for match in notice_secrets("\n".join(cells)))


def seal(content: bytes, secrets: Sequence[Secret]) -> bytes:
    """Encrypt `content` under the secrets that it holds, so that only someone who knows them can read it.

    A stream may cut a secret into pieces, and its framing has checksums, so a placeholder would not do there.
    """
    nonce = os.urandom(16)
    return nonce + _crypt(content, nonce, [secret.value for secret in secrets])


def unseal(sealed: bytes, placeholders: Iterable[str]) -> bytes:
    """The reverse of `seal`, given the placeholders of its secrets. Raises Masked if one of them is not known."""
    return _crypt(sealed[16:], sealed[:16], list(map(_value_of, placeholders)))


def read_new_variables() -> None:
    if len(os.environ) != _registry.variables_read:
        read_environment()


def _hidden_header(name: str, value: object) -> str:
    if isinstance(value, str):  # a reply may repeat the request's settings
        remember_header(name, value)
        if not name.lower().startswith(("accept", "content-", "user-agent")):
            remember_secret(value)
    return "<header>"


def _with_placeholders(text: str, matches: list[re.Match[str]]) -> str:
    """`text` with a placeholder for group 1 of each match. Of overlapping matches, the first counts."""
    pieces = []
    position = 0
    for match in sorted(matches, key=lambda match: match.start(1)):
        if match.start(1) >= position:
            pieces.append(text[position : match.start(1)])
            pieces.append(_registry.by_value[match[1]].placeholder)
            position = match.end(1)
    pieces.append(text[position:])
    return "".join(pieces)


def _replaced(text: str, secrets: Mapping[str, Secret]) -> str:
    for form in sorted(secrets, key=len, reverse=True):  # so that a key which starts with another is masked whole
        text = text.replace(form, secrets[form].placeholder)
    return text


@lru_cache(maxsize=256)
def _value_of(placeholder: str) -> str:
    """The secret that a placeholder stands for. Raises Masked if it is not known."""
    name, _, check = placeholder.removeprefix(MASKED).removesuffix(">").partition(":")
    read_environment()
    values = list(_registry.by_value)
    for value in values[_registry.hashed :]:
        _registry.by_hash[_hash_secret(value)[:4].hex()] = value
    _registry.hashed = len(values)
    if check not in _registry.by_hash:
        raise Masked(name)
    return _registry.by_hash[check]


def forms_of(value: str) -> set[str]:
    """Every way in which a value may be written in a file: as it is, or escaped up to twice."""
    with_escaped_quotes = repr(f"{value}'\"")[1:-4]  # with both kinds of quote in it, repr escapes the single one
    in_text: set[str] = set()  # as a program may print it
    for text in (value, repr(value)[1:-1], with_escaped_quotes):
        in_text.update((text, *_in_json(text)))
    in_file: set[str] = set()  # as that then stands in CSV or JSON
    for text in in_text:
        in_file.update((text, text.replace('"', '""'), repr(text)[1:-1], *_in_json(text)))
    return in_file


def _blocks(value: str) -> list[str]:
    """A generated secret in blocks. Any other has none, since a part of it may be ordinary text."""
    if WEB_TOKEN.fullmatch(value):  # all but its signature may be the same in another
        value = value.rpartition(".")[2]
    if not TOKEN.fullmatch(value) or not GENERATED.fullmatch(value):
        return []
    return [value[start : start + _BLOCK_CHARS] for start in range(0, len(value) - _BLOCK_CHARS + 1, _BLOCK_CHARS)]


def _parts_around(block: str, value: str, text: str) -> Iterator[tuple[int, int]]:
    """Where in `value` each long part starts and ends that `text` has around a block."""
    offset, place = value.index(block), text.find(block)
    while place >= 0:
        shift = place - offset
        start, end = offset, offset + len(block)
        if not text.startswith(value, max(shift, 0)):  # or it is there whole
            while start > max(0, -shift) and text[shift + start - 1] == value[start - 1]:
                start -= 1
            while end < min(len(value), len(text) - shift) and text[shift + end] == value[end]:
                end += 1
        if end - start >= MIN_PART_CHARS:
            for escape in _ESCAPE.finditer(text, max(0, shift + start - 5), shift + start + 5):
                start = max(start, escape.end() - shift)  # to take the n of a \n would break a line of JSON
            yield start, end
        place = text.find(block, place + 1)


def _in_json(text: str) -> tuple[str, str]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


@lru_cache(maxsize=4096)
def _hash_secret(value: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"tastetest", 1)


def _crypt(content: bytes, nonce: bytes, values: Sequence[str]) -> bytes:
    return xor_stream(content, b"".join([nonce, *map(_hash_secret, values)]))


# Secrets in logs.


def holds_logged_secret(value: Any) -> bool:
    """Whether it holds, at any depth, a secret that `restore` has put back from a log."""
    if not _registry.restored_from_logs:
        return False
    return any(secret.value in _registry.restored_from_logs for secret in _registry.find(repr(value)).values())


def token_placeholder(token: str) -> str:
    placeholder = Secret(token, FROM_A_LOG).placeholder
    _registry.logged[placeholder] = token
    return placeholder


def _logged_value(placeholder: str) -> str:
    """The secret behind a log's placeholder. It is masked from now on, since a metric may repeat it."""
    value = _registry.logged.get(placeholder)
    if value is None:
        raise Masked("" if placeholder == f"{MASKED_IN_LOG}>" else FROM_A_LOG)
    if len(value) >= MIN_PART_CHARS:  # a shorter piece of a PEM key may be in other texts by chance
        _registry.add(Secret(value, FROM_A_LOG, is_key=True))
        _registry.restored_from_logs.add(value)
    return value
