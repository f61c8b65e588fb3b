"""Words and keywords, whatever their case, accents or script."""

import ast
import json
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"  # Thai, Lao, kana, Han
_WORD = re.compile(
    rf"[{_UNSPACED}]|\d+(?:[.,]\d+)*|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0981-\u0dff])+(?:\+\+|(?<=\b[cf])#)?"
)
_THOUSANDS = re.compile(r"(?<=\d)[,\u00a0\u202f](?=\d{3}(?!\d))")
_ACCENTS = re.compile("[\u0300-\u036f]")


class Match(NamedTuple):
    found: list[str]
    missing: list[str]

    @property
    def share(self) -> float:
        """The share found; 1.0 when nothing was expected."""
        expected = len(self.found) + len(self.missing)
        return len(self.found) / expected if expected else 1.0

    @property
    def reason(self) -> str:
        count = f"found {len(self.found)} of {len(self.found) + len(self.missing)}"
        return f"{count}; missing: {', '.join(self.missing)}" if self.missing else count


def _fold(text: str) -> str:
    text = _THOUSANDS.sub("", text)
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold().replace("œ", "oe").replace("æ", "ae")


def words(text: str) -> list[str]:
    """The words, without case or accents. A number is one word; in a script with no spaces, each sign is."""
    return [word.replace(",", ".") for word in _WORD.findall(_fold(text))]


def match_words(answer: str, expected: str | None) -> Match:
    """Which of the distinct words of `expected` are in `answer`."""
    present, wanted = set(words(answer)), dict.fromkeys(words(expected or ""))
    return Match([word for word in wanted if word in present], [word for word in wanted if word not in present])


def match_keywords(answer: str, keywords: Sequence[str] | str | None) -> Match:
    """Which keywords are in `answer`, as whole words or phrases.

    A plural s or x still matches, `stem*` matches any ending, and `a|b` matches either.
    """
    spaced = f" {' '.join(words(answer))} "

    def present(choice: str) -> bool:
        parts = words(choice)
        if not parts:  # a symbol such as % or €
            return bool(choice) and _fold(choice) in _fold(answer)
        pattern = "[sx]? ".join(map(re.escape, parts)) + ("" if choice.endswith("*") else "[sx]? ")
        return re.search(f" {pattern}", spaced) is not None

    match = Match([], [])
    for keyword in split_list(keywords) if isinstance(keywords, str) else keywords or ():
        hit = any(present(choice.strip()) for choice in str(keyword).split("|"))
        (match.found if hit else match.missing).append(keyword)
    return match


def split_list(cell: str) -> list[str]:
    """A JSON list, a list as pandas saves it, or items separated by `;`."""
    text = cell.strip()
    if not text.startswith("["):
        return [item.strip() for item in text.split(";") if item.strip()]
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(text)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(items, list):
            return [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]
    raise ValueError('is not a list. Write ["one", "two"] with straight quotes, or one; two.')
