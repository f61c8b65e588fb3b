"""Finds the secrets that nobody declared, by their form or their field's name: in a log, or in a tool's result.

`secrets.py` remembers them, masks them and puts them back.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from .secret_tables import DESCRIPTION, MIN_CELL_CHARS, listed_secrets, secret_cells
from .secrets import (
    FROM_A_LOG,
    FROM_A_TOOL,
    GENERATED,
    MASKED,
    MASKED_IN_LOG,
    MIN_PART_CHARS,
    RANDOM_TEXT,
    SCHEME,
    TOKEN,
    WEB_TOKEN,
    encrypted_placeholder,
    forms_of,
    is_masked_everywhere,
    mask,
    may_be_guessed,
    notice_secrets,
    read_new_variables,
    remember_secret,
    secrets_in,
    token_placeholder,
)
from .whole_words import WholeWords

_KEY_IN_TEXT = re.compile(r"(?:sk-|sk_live_|gsk_|ghp_|github_pat_|hf_|xoxb-|xoxp-|AIza|AKIA)[A-Za-z0-9_-]{16,}")
# The "sk-" of "task-..." starts no key. One after an escaped character does, though the escape ends like a word.
_ENDS_IN_ESCAPE = re.compile(r"(?:\\(?:[a-z]|u[0-9a-f]{4}|x[0-9a-f]{2})|%[0-9a-f]{2})\Z", re.IGNORECASE)
_PEM_KEY = re.compile(  # whole, even as the literals of a program, or else cut short
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?P<whole>(?>(?:[^-]|-(?!----)){0,20000}))-----END|(?>(?:[\w\s+/=:,>\\]|-(?!--))*))"
)
_PEM_PART = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])|([A-Za-z0-9+/=]+)")  # an escape, or else a word or a line

# Secrets in a log, known by the name of their field or variable. Of a live run, only tools' results are searched so.
_PASSWORD = (
    r"passw(?:or)?d|passphrase|passcode|passwort|(?:db_|smtp_|mail_|temp_|access|require)pass\b|temp_pw|psk\b"
    r"|(?:pre.?shared|wifi).?key|key content"
)
_NAMES_A_PASSWORD = re.compile(rf"{_PASSWORD}|pwd$", re.IGNORECASE)
# What follows these is a page, a rule or a count.
_NAMES_A_TOPIC = re.compile(
    r"(?<![a-z])(?:forgot(?:ten)?(?: your)?|can_\w+|invalid|minimum|weak)[ _]password$", re.IGNORECASE
)
_LOGGED_WORDS = (
    rf"{_PASSWORD}|pwd|(?:(?<![a-z])pin|(?-i:Pin))(?:_?code)?|secret"
    r"|(?:api|access|account|private|secret|encryption|signing)[ _-]?key|api key provided|token|cookie|authorization"
)
_THEN_ITS_VALUE = r"""(?:,|\s|\\+n)+\\*["']?value"""  # as in Kubernetes: `name: DB_PASSWORD`, then `value: ...`
_NOT_OF_A_PAGE = r"(?<!page)(?<!page_)(?<!next)(?<!next_)"  # such a token is only a place in a list
_LOGGED_NAME = re.compile(rf"{_NOT_OF_A_PAGE}(?:{_LOGGED_WORDS})$", re.IGNORECASE)
_LOGGED_HINT = re.compile(
    rf"""{_PASSWORD}|identified by| login |(?:"pass|pin)\\*"|access.key|(?:{_LOGGED_WORDS})"""
    rf"""\\*["'*`]*(?:\s*[:=|│;]|</t[dh]>| is\b|,(?! \w)|[\t\r\n]|\\[trn]|  |{_THEN_ITS_VALUE})"""
)
_LOGGED_IN_TEXT = re.compile(
    rf"""{_NOT_OF_A_PAGE}({_LOGGED_WORDS})["'*`]*(?:{_THEN_ITS_VALUE}["']?)?"""  # the name may be in bold
    r"""(?: for [\w@.-]{1,60}| \([^()\n]{1,40}\))?(?:[ \t]*[:=](?:\*+(?=[ \t]))?"""
    r"""| (?:has been |was |is )?(?:(?:re)?set|changed) to\b:?| is\b:?(?: now\b)?)[ \t]*"""
    r"""(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|`([^`\s]+)`"""  # quoted, or as code
    r"""|(?P<bare>(?!=)[^\s"'\\,;&<>()]+)(?![^\s"'\\,;&]))""",  # or bare
    re.IGNORECASE,
)
_CURL_LOGIN = re.compile(r"""( (?:-u|--user) \\*["']?[\w.@+-]+:)(?![$<]|\d+\b)([^\s"'\\]+)""")
# A value that looks generated needs only to be the next after its name, whatever the language's punctuation.
_AFTER_ITS_NAME = re.compile(
    rf"(?i:{_PASSWORD}|secret[ _]access[ _]key|identified by| login [^\n]{{0,80}}? -p)"
    r"(?:\W{1,6}(?i:to|is|str|value)\b){0,2}(?:[^\w.?!(]|\\n){1,24}?(?<![\w$/{-])"
    r"""(\w[^\s"'`\\,;:()<>|]{6,100}[^\s"'`\\,;:()<>|.])(?=[\s"'`\\,;)<|]|\.?\Z|\.\s)"""
)
_MARKED_PASSWORD = re.compile(  # in XML, a command, a Wi-Fi code, a connection string or a line of .pgpass
    r"""((?:<[Pp]assword>(?=[^<]{1,200}</)| --password (?![a-z]+\b)|sshpass -p ?"""
    r"""|WIFI:[^\n]{0,80}?;P:(?=[^;\s]+;)"""
    r"""|jdbc:oracle:\w+:\w+/(?=[^@\s]+@)|[Pp][Ww][Dd]=\{(?=[^}\s]+\};)"""
    r"""|:5432:[\w*-]{1,63}:[\w*-]{1,63}:|\w:(?=[^\s|]{1,80} ?\| ?(?:sudo )?chpasswd)"""
    r"""|(?<![/=-])(?<!name )(?:(?:mysql|mariadb)\w{0,9}(?= -)[^\n|;&]{0,200}? -p(?!\d+:\d)"""
    r"""|redis-cli[^\n|;&]{0,200}? -a ))"""
    r"""(?:\\*["'])?)(?![$<{-])((?<=["'])[^"'\\\n]{1,80}(?=\\*["'])|(?<=;P:)[^;]+"""
    r"""|(?<=\w/)[^@"\\]+|(?<==\{)[^}"\\]+|[^\s"'\\<`]+)"""
)
_REST_OF_LINE = re.compile(  # a passphrase, or a value with signs in it that would end it anywhere else
    r"^[\w ]{0,30}pass(?:word|phrase): ((?:[a-z]{3,} ){2,5}[a-z]{3,}|\w\S*[,;&]\S*\w)$", re.IGNORECASE | re.MULTILINE
)
_WITH_SIGNS = re.compile(  # as "Tr0ub4dor&3x", of which the other patterns take at most the start
    r"""pass(?:word|code)(?::| is:?) +((\w[\w!#$%*+@^-]*)(?:[&(<']|\\(?![nrt]))[^\s"]*\w)(?=[.!,]?(?:\s|\Z))""",
    re.IGNORECASE,
)
_IN_A_SENTENCE = re.compile(r"\b(?:the|your?|and|for|not|with|from|this|that|see|ask|use|click)\b", re.IGNORECASE)
_JSON_VALUE = re.compile(r'"(?>(?:[^"\\]|\\.)*)"|[\w.+-]+')
_VERB = re.compile(r" (?:is|to)\b")
_CLAUSE_END = re.compile(r"""[,;"'\n]|\\n| and |\s*\Z""")
_IS_A_SETTING = re.compile(r"[\w*` -]+: ?[*` ]*\w[\w-]{3,}\s*")  # a line such as `password: sunflower`
_ABOUT_A_PASSWORD = re.compile(  # what a form says of the field
    r"\b(?:(?:must|should|cannot|can't|does not) \w|"
    r"is (?:required|invalid|incorrect)|too (?:short|long|weak)|at least \d)",
    re.IGNORECASE,
)
# What apps and their users say of a password. Any other word is taken for one.
_STATE = re.compile(
    r"(?:in|un)?(?:valid|correct|secure|safe|known|set|usable|active)|weak|strong|wrong|right|good|bad|fine|okay"
    r"|long|short|same|different|blank|missing|gone|lost|forgotten|stolen|broken|confidential|temporary|necessary"
    r"|(?:un)?available|(?:case-)?(?:in)?sensitive|here|there|below|above|working|changing|failing|expiring|pending"
    r"|what|now|still|also|being|sent|expire|(?:alpha)?numeric|\d+-(?:char\w*|digits?)|(?:\w+-)?(?:un)?"
    r"(?:lock|block|sav|stor|protect|accept|reject|refus|need|requir|us|leak|expos|hack|revok|generat|creat"
    r"|email|enter|verifi|confirm|suspend|salt|manag|sync|shar|outdat|attach|includ)ed",
    re.IGNORECASE,
)

# What stands in a field for a secret, and is none. A name in source code is none either, unless it is in quotes.
_STAND_IN = re.compile(
    r"(?!(?-i:(?=\S*[a-z][A-Z])\S*\d\S*)\Z)"  # unless it looks generated
    r"(?:[x*.•]+|\$?\{.*\}|\[.*\]|<.*>|your.*|(?:not?|never) [a-z]+(?: yet)?)",
    re.IGNORECASE,
)
_NAME_IN_CODE = re.compile(r"[a-z_]{2,20}(?:\.[A-Za-z_]\w{1,20})+")


def mask_log(text: str, name: str = "", passwords: set[str] | None = None) -> str:
    """`mask` for a log, and for whatever has the form of a key or the name of a secret as well. `name` is the text's.

    `Passwords` puts back the passwords, and `restore` the keys and tokens that this command has found so.
    The plain passwords are added to `passwords`, since the rest of their conversation may repeat them.
    """

    def hide(key: re.Match[str]) -> str:
        if is_masked_everywhere(key[0]) or not _is_key(key):
            return key[0]
        return logged_placeholder(key[0])

    def hide_password(command: re.Match[str]) -> str:
        found[command[2]] = "password"
        return command[1] + logged_placeholder(command[2])

    found: dict[str, str] = {}
    source = text
    read_new_variables()
    text = _PEM_KEY.sub(_without_key_lines, text)
    text = _KEY_IN_TEXT.sub(hide, WEB_TOKEN.sub(hide, text))
    if "curl " in text:
        text = _CURL_LOGIN.sub(hide_password, text)
    if any(word in text for word in ("assw", " -p", " -a ", ":5432:", ";P:", "jdbc:", "={")):
        text = _MARKED_PASSWORD.sub(hide_password, text)
    masked = mask(text)
    if masked != text:
        for secret in secrets_in(text):
            if secret.name == "secret":  # known by its place in the log, and not from the environment
                masked = masked.replace(secret.placeholder, logged_placeholder(secret.value))
                found[secret.value] = "password"
    masked = str(_without_named(masked, name, found))
    for value in sorted(found, key=len, reverse=True):  # a user may have said the password that a tool was given
        if GENERATED.fullmatch(value):
            for form in sorted(forms_of(value), key=len, reverse=True):
                masked = masked.replace(form, logged_placeholder(value))
    if passwords is not None:
        passwords.update(filter(_is_a_password, _sure_secrets(found, source)))
    return masked


def notice_tool_secrets(result: str) -> list[str]:
    """Remember the keys and passwords in a tool's result, which may come from a real system, as a log does.

    Returns the passwords, since `mask` misses a short or ordinary one, and any that is given other capitals.
    """
    keys = [key[0] for key in chain(_KEY_IN_TEXT.finditer(result), WEB_TOKEN.finditer(result)) if _is_key(key)]
    for pem in _PEM_KEY.finditer(result):
        keys += [line for line in _PEM_PART.findall(pem[0]) if len(line) >= MIN_PART_CHARS]
    found = {each[2]: "password" for each in chain(_MARKED_PASSWORD.finditer(result), _CURL_LOGIN.finditer(result))}
    found |= {place[1]: "password" for place in notice_secrets(result)}
    _without_named(result, "", found)
    named = list(_sure_secrets(found, result))
    for value in [*keys, *named]:
        remember_secret(value, FROM_A_TOOL, is_key=_is_a_token(value))
    return list(filter(_is_a_password, named))


def _sure_secrets(found: Mapping[str, str], text: str) -> Iterator[str]:
    """Those of the values that were `found` in a text, each with its name, that are no stand-in or piece of code."""
    for value, name in found.items():
        is_doubtful = name.lower().endswith(("token", "cookie")) and len(value) < MIN_PART_CHARS  # such as USDC-2024
        is_doubtful |= bool(_NAME_IN_CODE.fullmatch(value)) and not re.search(f"[\"']{re.escape(value)}", text)
        if not is_doubtful and not _STAND_IN.fullmatch(value):
            yield SCHEME.sub("", value)


def _is_a_password(secret: str) -> bool:
    """Whether it is a password, not a token, and long enough to tell from other text."""
    return not _is_a_token(secret) and len(secret) >= MIN_CELL_CHARS and not DESCRIPTION.match(secret)


def _is_a_token(secret: str) -> bool:
    return bool(TOKEN.fullmatch(secret)) and not may_be_guessed(secret)


def _without_key_lines(key: re.Match[str]) -> str:
    """A PEM key with a placeholder for each line, since only its line ends differ at each depth of JSON."""
    parts = [part for part in _PEM_PART.finditer(key[0]) if part[1] and len(part[1]) > 1]
    lines = [part for part in parts if len(part[1]) >= MIN_PART_CHARS]
    if key["whole"] and lines:  # the last line may have any length, and starts as the others do
        opening = key[0][lines[-1].start() - 1]
        lines += [part for part in parts if part.start() > lines[-1].end() and key[0][part.start() - 1] == opening][:1]
    text = key[0]
    for line in reversed(lines):
        text = text[: line.start()] + token_placeholder(line[1]) + text[line.end() :]
    return text


def logged_placeholder(value: str | int) -> str:
    """The placeholder for a secret in a log. One that JSON escapes is left out, since it may stand at any depth."""
    if isinstance(value, int):
        return encrypted_placeholder(FROM_A_LOG, value)
    token = SCHEME.sub("", value)
    if _is_a_token(token):
        return value.removesuffix(token) + token_placeholder(token)
    if json.dumps(value, ensure_ascii=False) != f'"{value}"':
        return f"{MASKED_IN_LOG}>"
    return encrypted_placeholder(FROM_A_LOG, value)


def _is_key(found: re.Match[str]) -> bool:
    """Whether text with the form of a key is one, and not the end of a longer word."""
    if found.re is WEB_TOKEN:
        return True
    before = found.string[max(0, found.start() - 6) : found.start()]
    is_in_a_word = before[-1:].isascii() and before[-1:].isalnum() and not _ENDS_IN_ESCAPE.search(before)
    return not is_in_a_word and bool(RANDOM_TEXT.fullmatch(found[0]))


def _without_named(value: Any, name: str, found: dict[str, str]) -> Any:
    """A value without the secrets that a name announces, in JSON at any depth. `found` gets each with that name."""

    def hide(match: re.Match[str]) -> str:
        group = match.lastindex or 0
        is_variable = match[0] == f"{match[1]}={match[group]}"
        is_in_a_sentence = _VERB.search(value, match.end(1), match.start(group)) or (group >= 4 and not is_variable)
        is_a_setting = _IS_A_SETTING.fullmatch(_line_of(match)) and not DESCRIPTION.match(match[group])
        secret = match[group]
        if match["bare"] and not is_variable:  # it may end a sentence, or be in bold
            secret = secret.strip("*").removesuffix(".").rstrip("*")
        if is_in_a_sentence and not (is_a_setting or _is_generated(secret)):
            secret = _stated_password(match)
        is_code = match["bare"] and " = " in match[0] and _NAME_IN_CODE.fullmatch(secret)
        if is_code or _follows_a_topic(match.string, match.end(1)) or not _is_named_secret(match[1], secret):
            return match[0]
        found[secret] = match[1]
        start = value.index(secret, match.start(group))
        return f"{value[match.start() : start]}{logged_placeholder(secret)}{value[start + len(secret) : match.end()]}"

    if isinstance(value, dict):
        names = _field_names(value, name)
        return {key: _without_named(item, names.get(key, str(key)), found) for key, item in value.items()}
    if isinstance(value, list):
        if name.lower().endswith("headers") and len(value) == 2 and isinstance(value[0], str):  # a name and its value
            return [_without_named(value[0], "", found), _without_named(value[1], value[0], found)]
        own_name = name[:-1] if name.lower().endswith("passwords") else name
        return [_without_named(item, own_name, found) for item in value]
    if type(value) in (str, int) and _LOGGED_NAME.search(name) and _is_named_secret(name, str(value)):
        found[str(value)] = name
        return logged_placeholder(value)
    if not isinstance(value, str) or not _LOGGED_HINT.search(value.lower()):
        return value
    with suppress(ValueError, RecursionError):
        inner = json.loads(value)
        cleaned = _without_named(inner, name if name.lower().endswith("headers") else "", found)
        value = value if cleaned == inner else _in_its_layout(value, cleaned)
        return _without_values(value, listed_secrets(value, _LOGGED_NAME), found)
    whole = {line: "password" for line in _REST_OF_LINE.findall(value) if not _IN_A_SENTENCE.search(line)}
    for password, start in _WITH_SIGNS.findall(value):
        if GENERATED.fullmatch(password):
            whole |= dict.fromkeys(filter(GENERATED.fullmatch, (password, start)), "password")
    value = _LOGGED_IN_TEXT.sub(hide, _without_values(value, whole, found))
    nearby = {}
    for match in _AFTER_ITS_NAME.finditer(value):
        if _is_generated(match[1]) and not _follows_a_topic(value, match.start() + len("password")):
            nearby[match[1]] = "password"
    return _without_values(
        value, nearby | dict(secret_cells(value, _LOGGED_NAME)) | listed_secrets(value, _LOGGED_NAME), found
    )


def _in_its_layout(text: str, changed: Any) -> str:
    """The JSON of `changed`, laid out as the `text` that it was read from, so that unmasking gives that back."""
    written = json.dumps(changed, ensure_ascii=text.isascii())
    values = _JSON_VALUE.findall(written)
    if len(values) != len(_JSON_VALUE.findall(text)):  # a key was there twice
        return written
    new = iter(values)

    def latest(old: re.Match[str]) -> str:
        value: str = next(new)
        return value if MASKED in value else old[0]

    return _JSON_VALUE.sub(latest, text)


def _field_names(fields: dict[str, Any], name: str) -> dict[str, str]:
    """The names to go by for those of an object's keys that only its other fields, or its own `name`, explain."""
    names = {"value": str(fields.get("name", name)), "Value": str(fields.get("Name", ""))}
    said = fields.get("pass")  # which may be a verdict
    if isinstance(said, str) and (fields.keys() & {"user", "username", "login"} or GENERATED.fullmatch(said)):
        names["pass"] = "password"
    return names


def _is_generated(value: str) -> bool:
    return bool(GENERATED.fullmatch(value)) and not _STATE.fullmatch(value)


def _follows_a_topic(text: str, place: int) -> bool:
    return bool(_NAMES_A_TOPIC.search(text, max(0, place - 40), place))


def _stated_password(match: re.Match[str]) -> str:
    """The plain word that a sentence gives as a password, set off or at the end of its clause. Empty if none."""
    word = said = match[match.lastindex or 0]
    if match["bare"]:
        word = said.strip("*.!")
        is_given = said.startswith("*") or said.endswith((".", "!")) or _CLAUSE_END.match(match.string, match.end())
        if not (is_given and word.replace("-", "").isalnum()):
            return ""
    return word if " " not in word and _is_a_password(word) and not _STATE.fullmatch(word) else ""


def _line_of(match: re.Match[str]) -> str:
    """The line of a match, or as much of it as is near."""
    before = match.string[max(0, match.start() - 40) : match.start()].rpartition("\n")[2]
    return before + match.string[match.start() : match.end() + 40].partition("\n")[0]


def _without_values(text: str, suspects: dict[str, str], found: dict[str, str]) -> str:
    """A text without those of the `suspects`, each with its name, that are secrets. They are added to `found`."""
    hidden = {}
    for value, name in suspects.items():
        if _is_named_secret(name, value) and not (_STAND_IN.fullmatch(value) or _NAME_IN_CODE.fullmatch(value)):
            found[value], hidden[value] = name, logged_placeholder(value)
    return WholeWords(hidden).replace(text, hidden) if hidden else text


def _is_named_secret(name: str, value: str) -> bool:
    """Any password is one, but not a form's complaint. A `token`, a `secret` or a `cookie` may be an ordinary word."""
    if not value.strip() or SCHEME.sub("", value).startswith(MASKED) or _NAMES_A_TOPIC.search(name):
        return False
    if name.lower().endswith(("pin", "pin_code", "pincode")):
        return bool(re.fullmatch(r"\d{4,12}", value))
    if _NAMES_A_PASSWORD.search(name):
        is_a_place = value.startswith(("http://", "https://") if "pass" in name.lower() else ("/", "~/"))
        is_about_one = _ABOUT_A_PASSWORD.search(value) or DESCRIPTION.fullmatch(value)
        return not is_a_place and not is_about_one  # a place is a link to reset it, or a folder
    return bool(GENERATED.fullmatch(value)) or (name.lower().endswith("cookie") and "=" in value)
