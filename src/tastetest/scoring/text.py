"""Words and keywords, whatever their case, accents or script."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..core.call import split_reasoning
from .numerals import CURRENCY, DIGITS, MINUS, ungroup
from .scripts import HAN, HIRAGANA, KATAKANA, THAI_LIKE, UNSPACED, VOWEL_SIGNS, bare, split_unspaced, stems

_WORD = re.compile(
    rf"""
    (?P<unspaced>[{THAI_LIKE}]{{1,2000}}|[{HIRAGANA}][{HIRAGANA}ー]{{0,2000}}|[{KATAKANA}]{{1,2000}})
    | [{HAN}] | [가-힣]+
    | (?P<minus>{MINUS}[{CURRENCY}]?)?(?P<digits>{DIGITS})
    | (?<!\.)\.net(?![a-z])
    | (?:[cfj]\#|[abcdefo][-+]|ab[-+])(?![-+a-z\d(])                  # C#, and grades such as A-
    | (?:[^\W_{UNSPACED}가-힣]|[{VOWEL_SIGNS}])++(?:\+\+)?
    """,
    re.VERBOSE,
)
_DOTTED = re.compile(r"\.[a-z]+")  # .env, .js
_COMPOUND_PART = re.compile(rf"[{THAI_LIKE}]{{6,}}|[{KATAKANA}]{{4,}}")  # too long to be in another word by chance


class Match(NamedTuple):
    """What was expected, as found and missing."""

    found: list[str]
    missing: list[str]

    @property
    def share(self) -> float:
        """The share found; 1.0 when nothing was expected."""
        expected = len(self.found) + len(self.missing)
        return len(self.found) / expected if expected else 1.0

    @property
    def reason(self) -> str:
        """The count, and what is missing."""
        count = f"found {len(self.found)} of {len(self.found) + len(self.missing)}"
        return f"{count}; missing: {', '.join(self.missing)}" if self.missing else count


def words(text: str) -> list[str]:
    """The words, without case or accents. A number is one word, with its sign; in Chinese, each character is."""
    found = []
    for word in _WORD.finditer(bare(text).casefold()):
        if word["unspaced"]:
            found += split_unspaced(word[0])
        elif word["digits"]:
            found += _numbers(word["digits"], "-" if word["minus"] else "")
        else:
            found.append(word[0])
    return found


def _numbers(digits: str, sign: str) -> list[str]:
    """One spelling for equal numbers. A list such as 1,2,3 is several; a version or a code such as 007 is kept."""
    number = ungroup(digits)
    if number is None:
        return (sign + digits).split(",")
    whole, _, decimals = number.partition(".")
    if len(whole) <= 2:
        whole = whole.lstrip("0") or "0"
    number = f"{whole}.{decimals.rstrip('0')}".removesuffix(".")
    return [number if number == "0" else sign + number]


def match_words(answer: str, expected: str | None) -> Match:
    """Which of the distinct words of `expected` are in `answer`, leaving out the answer's reasoning."""
    given = set(words(split_reasoning(answer)[0]))
    present = {stem for word in given for stem in stems(word)}
    match = Match([], [])
    for word in dict.fromkeys(words(expected or "")):
        hit = word in present or any(len(stem) > 1 and stem in present for stem in stems(word))
        (match.found if hit else match.missing).append(word)
    return match


def match_keywords(answer: str, keywords: Sequence[str] | str | None) -> Match:
    """Which keywords are in `answer`, as whole words or phrases, leaving out the answer's reasoning.

    A plural s or x still matches, `stem*` matches any ending, and `a|b` matches either.
    """
    answer = split_reasoning(answer)[0]
    folded, places = bare(answer).casefold(), _places(answer)

    def present(choice: str) -> bool:
        parts, literal = words(choice), bare(choice).casefold()
        if not parts or _COMPOUND_PART.fullmatch(literal):  # no parts: a symbol such as % or €
            return bool(literal) and literal in folded
        if _DOTTED.fullmatch(literal):
            return re.search(rf"(?<!\.){re.escape(literal)}(?![a-z])", folded) is not None
        return _has_phrase(places, parts, any_ending=choice.endswith("*"))

    match = Match([], [])
    for keyword in split_list(keywords) if isinstance(keywords, str) else keywords or ():
        hit = any(present(choice.strip()) for choice in str(keyword).split("|"))
        (match.found if hit else match.missing).append(keyword)
    return match


def _places(text: str) -> dict[str, set[int]]:
    """Where in `text` each word stands, under each form that a keyword may have."""
    written = defaultdict(list)
    for place, word in enumerate(words(text)):
        written[word].append(place)
    places = defaultdict(set)
    for word, where in written.items():
        singular = word[:-1] if word.endswith(("s", "x")) else word
        for form in stems(word) | {singular}:
            places[form].update(where)
    return places


def _has_phrase(places: dict[str, set[int]], parts: list[str], any_ending: bool) -> bool:
    *first, last = parts
    forms = [form for form in places if form.startswith(last)] if any_ending else [last]
    ends = {place for form in forms for place in places.get(form, ())}
    for distance, part in enumerate(reversed(first), start=1):
        ends = {end for end in ends if end - distance in places.get(part, ())}
    return bool(ends)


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
