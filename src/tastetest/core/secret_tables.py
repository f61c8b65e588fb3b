"""Finds the cells that stand under or beside a secret's name, in tables that are written as text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

_BAR, _SPACES = re.compile(r"(?<!\\)\||│"), re.compile(r" {2,}")
_DELIMITERS = {re.compile(r"\t"): "\t", re.compile(r",(?! )"): ",", re.compile(r";(?! |$)"): ";"}
_CELL_ENDS = [_BAR, *_DELIMITERS, _SPACES]
_HTML_CELL = re.compile(r"(?:</t[dh]>\s*)?<t[dh]\b[^<>]*>")
_HTML_ROW = re.compile(r"(?:</t[dh]>\s*)?</tr>\s*|<tr\b[^<>]*>\s*")
_LIST = re.compile(r"[(\[]([^()\[\]\n]{3,500})[)\]]")
_QUOTED = re.compile(r"""(?<![^,\n])\s*["'](.*?)["']\s*(?![^,\n])""")
_BORDER = re.compile(r"\A *[|│]|[|│] *\Z")
_FIELD_NAME = re.compile(r"[\w.-]+|(?:secret )?(?:api|access) key", re.IGNORECASE)
_COLUMN_NAME = re.compile(r"[\w-]+ pass(?:word|code)", re.IGNORECASE)  # "Temporary password"
_HEADS_VALUES = re.compile(r"values?|details?|valeur|wert|valor|", re.IGNORECASE)
_RULE = re.compile(r"[-+|:=─┼├┤ \r]{3,}")  # under the header of a table
MIN_CELL_CHARS = 4
_NO_WORD = re.compile(r"(?!\d+\Z)(?=\S*\Z)\S*[\d!@#%^&]\S*")
_HAS_ROWS = re.compile(r"""\bvalues\s*\(|["'](?:rows|data)["']: ?\[""", re.IGNORECASE)
# What a table says about a password, or its type. Any other cell under that name is taken for one.
DESCRIPTION = re.compile(
    r"(?:/[a-z/_-]+|the|an?|at|min(?:imum|\.)?|your|user's|required|optional|mandatory|yes|no|not|none|null|nan|n/a"
    r"|true|false|empty|unset|set|reset|hidden|redacted|hashed|encrypted|(?:un)?changed|expired|enabled|disabled"
    r"|2FA(?:-\w+)?|str|string(?:\(\d+\))?|bytes|text|(?:n?var)?char(?:acter)?(?:\(\d+\))?|secretstr|password"
    r"|passwort|mot de passe|contraseña|\d{4}-\d\d-\d\d\S*"
    r"|(?:(?:in)?valid|incorrect|missing|pending|expiring|compliant|compromised|updated|weak|strong)\Z)"
    r"(?![^\s,])",
    re.IGNORECASE,
)


def listed_secrets(text: str, secret_name: re.Pattern[str]) -> dict[str, str]:
    """`secret_cells` for a list of names that lists of quoted values follow, as in SQL's INSERT."""
    rows = "\n".join(row.replace(", ", ",") for row in _LIST.findall(text))
    has_rows = _HAS_ROWS.search(text)  # if not, a word may be in another list of names
    quoted = set(_QUOTED.findall(rows))
    secrets = {}
    for value, name in secret_cells(rows, secret_name):
        if value in quoted and (has_rows or _NO_WORD.fullmatch(value)):
            secrets[value] = name
    return secrets


def secret_cells(text: str, secret_name: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """The cells of a text's tables under a secret's name or, in a row of two, beside it. Each with that name."""
    header: list[str] = []  # for each column, its heading if that is a secret's name
    end, has_values = None, True
    if "<t" in text:
        text = _HTML_CELL.sub("|", _HTML_ROW.sub("\n", text)).replace("\n\n", "\n")
    for line, following in pairwise([*text.split("\n"), ""]):
        if _RULE.fullmatch(line):
            continue
        if not (header and end and end.search(line)):
            header, end = [], next((each for each in _CELL_ENDS if each.search(line.strip())), None)
        if not end:
            continue
        cells = _cells(line, end)
        names = [
            cell if _is_a_secrets_name(cell, secret_name, is_alone=len(cells) == 2 and not place) else ""
            for place, cell in enumerate(cells)
        ]
        # From the right where spaces part the cells, since pandas heads no index.
        step = -1 if end is _SPACES or len(cells) > len(header) else 1
        pairs = list(zip(header[::step], cells[::step], strict=False))
        is_ruled = bool(_RULE.fullmatch(following))
        if not header:  # unlike in a table of topics and their counts, a word beside a password's name may be one
            has_values = bool(_HEADS_VALUES.fullmatch(cells[-1])) or not is_ruled
        may_be_a_header = not header and (is_ruled or end is not _BAR)
        if len(cells) == 2 and names[0] and (_NO_WORD.fullmatch(cells[1]) or (has_values and not may_be_a_header)):
            pairs.append((names[0], cells[1]))
            names = ["", ""]  # it is a name with its value, and heads no column
        for name, cell in pairs:
            if name and len(cell) >= MIN_CELL_CHARS and not DESCRIPTION.match(cell):
                yield cell, name
        if not header or (any(names) and not any(header) and end is not _BAR):  # it may follow a title
            header = names


def _cells(line: str, end: re.Pattern[str]) -> list[str]:
    line = _BORDER.sub("", line.strip(" \r"))
    cells = end.split(line)
    if '"' in line and end in _DELIMITERS:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=_DELIMITERS[end]))
    return [cell.strip(" \r*`\"'") for cell in cells]


def _is_a_secrets_name(cell: str, secret_name: re.Pattern[str], *, is_alone: bool) -> bool:
    """`is_alone` says that it opens a row of two, where "Reset password" is more likely a topic."""
    is_a_name = _FIELD_NAME.fullmatch(cell) or (not is_alone and _COLUMN_NAME.fullmatch(cell))
    return bool(is_a_name and secret_name.search(cell))
