"""Splits text into words, and finds words and keywords in an answer, whatever their case, accents or script."""

import ast
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..core.call import split_reasoning
from ..core.errors import UsageError
from ..core.extras import has_extra, require_extra
from ..core.hashing import CodeWalk

_HAN = "\u3005-\u3007\u3400-\u9fff\U00020000-\U0003ffff"
_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff"
_THAI_LIKE = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"  # Thai, Lao, Burmese, Khmer
UNSPACED = _HAN + _HIRAGANA + _KATAKANA + _THAI_LIKE
VOWEL_SIGNS = "".join(sign for sign in map(chr, range(0x700, 0xE00)) if unicodedata.category(sign).startswith("M"))
"""The marks of Indian scripts, which are part of a word although `\\w` leaves them out."""

_OPTIONAL_MARKS = re.compile(
    "(?!(?<=[иуИУ])\u0306|(?<=[іІ])\u0308|(?<=[гкГК])\u0301)"  # й, ў, ї, ѓ and ќ are letters of their own
    "[\u0300-\u036f"  # accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\u0610-\u061a\u061c\u0640\u064b-\u065f\u0670\u06d6-\u06ed"  # Arabic vowels, hamza and the stretching stroke
    "\u00ad\u200c-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff]"  # invisible signs
)
_LETTER_VARIANTS = str.maketrans(
    {"ı": "i", "œ": "oe", "Œ": "OE", "æ": "ae", "Æ": "AE", "ß": "ss", "’": "'", "♯": "#"}
    | {"ٱ": "ا", "ى": "ي", "ی": "ي", "ک": "ك", "ة": "ه"}
)
_MARK_PILE = re.compile(r"([^\w\s\x00-\x7f]{30})(?=[^\w\s])")  # normalising a longer pile takes quadratic time

_ARABIC_PREFIXES = [
    joiner + word for joiner in ("", "و", "ف") for word in ("", "ب", "ك", "ل", "ال", "بال", "كال", "لل")
]
_HEBREW_PREFIXES = [joiner + word for joiner in ("", "ו", "ש", "וש", "כש") for word in ("", *"הבלכמ", "מה")]
_KOREAN_ENDING = re.compile(
    "들?(?:에서|에게서?|한테|께서|부터|까지|처럼|보다|마다|밖에|하고|으?로[서써]?|이?랑|[에와과])?[은는이가을를의도만]?"
    "|들?(?:입니다|입니까|이?다|이에요|예요|이?고|이?며|이?라고|이?라는|이?나|이?야|이?죠|인|(?:이었|였)(?:다|습니다|어요))"
    "|합니다|한다|하다|해요|했다|했습니다|됩니다|된다"
)
_AFTER_CONSONANT, _AFTER_VOWEL = "은이을과으", "는가를와랑예였다고며라나야죠"

CURRENCY = "$€£¥₹"

_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_OTHER_MARKS = str.maketrans("٫٬⁄‐‑‒﹣－＋．\u00a0\u2007\u2009", ".,/-----+.\u202f\u202f\u202f")
_WIDE_COMMA = re.compile(r"(?<=[０-９])，(?=[０-９]{3})")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_RAISED_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺₀₁₂₃₄₅₆₇₈₉", "0123456789-+0123456789")
_RAISED_FRACTION = re.compile("[⁰¹²³⁴-⁹]{1,9}/[₀-₉]+")
_POWER = re.compile(r"(?<=[0-9)])[⁻⁺]?[⁰¹²³⁴-⁹]+")

# 12 500, 12'500. Not "in 2020 500 came", "10 20 300" or "3 100-dollar bills".
_SPACED = re.compile(r"(?<![\d.,/:^])(?<!\d )[1-9]\d{0,2}([ \u202f'’])\d{3}(?>(?:\1\d{3})*)(?!/?\d|-[a-z])", re.ASCII)
_COUNTED_THING = re.compile(r"\b(?:day|week|month|year|step|page|room|chapter|question|jour|étape) $", re.IGNORECASE)
MONEY = re.compile(rf"[.,]\d|\s?(?:[{CURRENCY}]|euro|dollar|franc)", re.IGNORECASE)

_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")  # 1,250,000.5 and 12,50,000
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3}){2,}(?:,\d+)?|\.\d{3},\d+)")  # 1.250.000 and 1.250,5

DIGITS = r"(?:\d++(?>(?:[.,]\d++)*)|(?<![\w.)])\.\d++)"
"""A pattern for digits with any points and commas between them."""

MINUS = rf"(?<![0-9A-Za-zÀ-ۿ)\]%°'’–-])(?<!\d[ {CURRENCY}])(?<!\d [{CURRENCY}])[-−–]"
"""A pattern for a dash that is a sign if digits follow it: not that of 10-12, 10 -12 or F-16."""

_END_CHARS = 5_000
_WORD = re.compile(
    rf"""
    (?P<unspaced>[{_THAI_LIKE}]{{1,2000}}|[{_HIRAGANA}][{_HIRAGANA}ー]{{0,2000}}|[{_KATAKANA}]{{1,2000}})
    | [{_HAN}] | [가-힣]+
    | (?P<minus>{MINUS}[{CURRENCY}]?)?(?P<digits>{DIGITS})
    | (?<!\.)\.net(?![a-z])
    | (?:[cfj]\#|[abcdefo][-+]|ab[-+])(?![-+a-z\d(])                  # C#, and grades such as A-
    | (?>(?:[^\W_{UNSPACED}가-힣]|[{VOWEL_SIGNS}])+)(?:\+\+)?
    """,
    re.VERBOSE,
)
_DOTTED = re.compile(r"\.[a-z]+")  # .env, .js
_COMPOUND_PART = re.compile(rf"[{_THAI_LIKE}]{{6,}}|[{_KATAKANA}]{{4,}}")  # too long to be in another word by chance

_LITERAL_PART = re.compile(
    r"""
    (?P<numpy>\b(?:array|np\.\w+)(?=\()|,\s*dtype=[^()]+)
    | (?P<value>[bru]?(?:'(?>(?:[^'\\]|\\.)*)'|"(?>(?:[^"\\]|\\.)*)")|[-+\w.]+)
    | \S
    """,
    re.VERBOSE,
)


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


def ends_of(text: str) -> str:
    """A text without its middle, if it is very long."""
    if len(text) <= 2 * _END_CHARS:
        return text
    return f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"


def words(text: str) -> list[str]:
    """The words, without case or accents. A number is one word, with its sign; in Chinese, each character is."""
    found: list[str] = []
    for word in _WORD.finditer(bare(text).casefold()):
        if word["unspaced"]:
            found += _word_breaker()(word[0], "en")
        elif word["digits"]:
            found += _numbers(word["digits"], "-" if word["minus"] else "")
        else:
            found.append(word[0])
    return found


def match_words(answer: str, expected: str | None) -> Match:
    """Which of the distinct words of `expected` are in `answer`, leaving out the answer's reasoning."""
    present: set[str] = set()
    for word in set(words(split_reasoning(answer)[0])):
        present |= _stems(word)
    match = Match([], [])
    for word in dict.fromkeys(words(expected or "")):
        if word in present or any(len(stem) > 1 for stem in _stems(word) & present):
            match.found.append(word)
        else:
            match.missing.append(word)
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

    if isinstance(keywords, str):
        keywords = split_list(keywords)
    match = Match([], [])
    for keyword in keywords or ():
        if any(present(choice.strip()) for choice in str(keyword).split("|")):
            match.found.append(keyword)
        else:
            match.missing.append(keyword)
    return match


def split_list(cell: str) -> list[str]:
    """A JSON list, a list as pandas saves it, or items separated by `;`."""
    text = cell.strip()
    if not text.startswith("["):
        return [item.strip() for item in text.split(";") if item.strip()]
    for parse in (json.loads, python_literal):
        try:
            items = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list):
            return [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]
    raise ValueError('is not a list. Write ["one", "two"] with straight quotes, or one; two.')


def python_literal(text: str, *, arrays: bool = True) -> Any:
    """A value as Python prints it. With `arrays`, also as NumPy does, which puts no commas between a list's items.

    Texts that stand side by side are never joined, as Python itself would join them.
    """
    parts: list[str] = []
    brackets: list[str] = []
    after_value = False
    for match in _LITERAL_PART.finditer(text):
        part = match[0]
        if match["numpy"]:
            continue
        if part == "...":
            raise ValueError("the list was cut short when it was printed")
        if after_value and (match["value"] or part in "[{("):
            if not arrays or brackets[-1:] != ["["]:
                raise ValueError("a comma is missing")
            parts.append(",")
        if part in "[{(":
            brackets.append(part)
        elif part in "]})":
            del brackets[-1:]
        after_value = bool(match["value"]) or part in "]})"
        parts.append(part)
    return ast.literal_eval("".join(parts))


def bare(text: str) -> str:
    """`text` without accents or optional marks, and with one spelling for each letter and digit. Case is kept."""
    text = plain_digits(text)
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKD", _MARK_PILE.sub(r"\1 ", text.replace("™", " ")))
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", text)).translate(_LETTER_VARIANTS)
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")  # Thai and Lao "am", split by NFKD


def check_can_split(code: Sequence[object], columns: Iterable[Sequence[str]]) -> None:
    """Raise now if a task or metric in `code` splits text into words, and the columns have text that needs ICU."""
    if has_extra("icu"):
        return
    walk = CodeWalk()
    walk.describe(list(code))
    if walk.our_names.isdisjoint(("words", "match_words", "match_keywords")):
        return
    for cells in columns:
        for cell in cells:
            if not cell.isascii():
                words(cell)


@cache
def _word_breaker() -> Callable[[str, str], Iterable[str]]:
    """ICU's splitter for Thai, kana and the like. It has no fallback, which would give other scores."""
    try:
        require_extra("icu", "Splitting Thai, Lao, Burmese, Khmer or Japanese into words")
    except UsageError as error:
        from ..gateway.scope import current_scope

        if scope := current_scope.get():
            scope.abort(error)  # or a metric that catches errors would be scored on its fallback
        raise
    from icu4py.breakers import WordBreaker

    return WordBreaker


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


def _stems(word: str) -> set[str]:
    """The word, and what it may be without an Arabic or Hebrew prefix or a Korean particle."""
    found = {word}
    if "א" <= word[0] <= "ת":
        found |= _without_prefix(word, _HEBREW_PREFIXES)
    elif "ء" <= word[0] <= "ي":
        found |= _without_prefix(word, _ARABIC_PREFIXES)
        found |= {"ال" + stem[2:] for stem in found if stem.startswith("لل")}
    elif "가" <= word[-1] <= "힣":
        cuts = range(max(1, len(word) - 6), len(word))
        found |= {word[:cut] for cut in cuts if _is_particle(word[cut:], word[cut - 1])}
    return found


def _without_prefix(word: str, prefixes: list[str]) -> set[str]:
    """What is left of the word after each prefix that it has, unless that is too short to be a word."""
    rests = set()
    for prefix in prefixes:
        rest = word.removeprefix(prefix)
        shortest = 2 if prefix.endswith("ال") else 3
        if len(rest) >= shortest:
            rests.add(rest)
    return rests


def _is_particle(ending: str, syllable: str) -> bool:
    """Whether `ending` is a Korean particle that may follow `syllable`.

    Some follow only a consonant and some only a vowel, so 사과 (apple) is not 사 with 과.
    """
    if not _KOREAN_ENDING.fullmatch(ending):
        return False
    ends_in_vowel = (ord(syllable) - ord("가")) % 28 == 0
    impossible = _AFTER_CONSONANT if ends_in_vowel else _AFTER_VOWEL
    return ending[0] not in impossible


def _places(text: str) -> dict[str, set[int]]:
    """Where in `text` each word stands, under each form that a keyword may have."""
    written = defaultdict(list)
    for place, word in enumerate(words(text)):
        written[word].append(place)
    places = defaultdict(set)
    for word, where in written.items():
        singular = word[:-1] if word.endswith(("s", "x")) else word
        for form in _stems(word) | {singular}:
            places[form].update(where)
    return places


def _has_phrase(places: dict[str, set[int]], parts: list[str], any_ending: bool) -> bool:
    """Whether the words in `parts` stand in a row. With `any_ending`, the last may be the start of a word."""
    *first, last = parts
    ends = set(places.get(last, ()))
    if any_ending:
        for form, where in places.items():
            if form.startswith(last):
                ends |= where
    for distance, part in enumerate(reversed(first), start=1):
        ends = {end for end in ends if end - distance in places.get(part, ())}
    return bool(ends)


def plain_digits(text: str) -> str:
    """`text` with the digits 0 to 9 for those of any script, ` 1/2` for `½`, `10^3` for `10³`, and 12 500 joined."""
    if not text.isascii():
        text = _WIDE_COMMA.sub(",", text)
        text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
        text = _FRACTION_SIGN.sub(lambda sign: " " + unicodedata.normalize("NFKD", sign[0]), text)
        text = text.translate(_OTHER_MARKS)
        text = _RAISED_FRACTION.sub(lambda fraction: " " + fraction[0].translate(_RAISED_DIGITS), text)
        text = _POWER.sub(lambda power: "^" + power[0].translate(_RAISED_DIGITS), text)
        text = re.sub(r"([-−–]) (?=\d+/)", r"\1", text)
    return _SPACED.sub(_join_groups, text).replace("\u202f", " ")


def ungroup(digits: str) -> str | None:
    """`1,250.5` and `1.250,5` as `1250.5`. None for what is not one number, such as `1,2,3` or `1.2.3`."""
    if _COMMA_GROUPS.fullmatch(digits):
        return digits.replace(",", "")
    if _POINT_GROUPS.fullmatch(digits):
        return digits.replace(".", "").replace(",", ".")
    if digits.count(".") + digits.count(",") <= 1:
        return digits.replace(",", ".")
    return None


def _join_groups(number: re.Match[str]) -> str:
    """`12 500` as `12500`, unless the space may separate numbers, as in "on day 3 250 came" and "100 200 300"."""
    groups = number[0].split(number[1])
    if number[1] == " " and not any(group.startswith("0") for group in groups):
        before = number.string[max(0, number.start() - 12) : number.start()]
        is_money = before.endswith(tuple(CURRENCY)) or MONEY.match(number.string, number.end())
        if _COUNTED_THING.search(before) or (len(groups[0]) == 3 and not is_money):
            return number[0]
    return "".join(groups)
