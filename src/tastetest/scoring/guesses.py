"""The numbers that a reply may have meant, where `final_number` cannot be sure.

None of them is ever scored. A run only tries them, to mark a failed answer that may be misread.
"""

import re

from .clues import bold_numbers
from .numbers import NUMBER, face_value, plain_math, readings_of_points, spell_scales
from .prose import SENTENCE_END
from .text import DIGITS

_END_CHARS = 1_000
_FIRST_GUESSES = 3
_MAX_GUESSES = 12

# A hedge, unlike "0.08 or 8%".
_RANGE = re.compile(rf"(?:between \$?{DIGITS} and|{DIGITS} (?:or|to)) \$?{DIGITS}(?!%)")
_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_WORD = re.compile(rf"\b(?:{'|'.join(_WORDS)})\b", re.IGNORECASE)
# Magnitudes that are not read, since some of them are units too.
_MAGNITUDES = {
    re.compile(r" ?(?:Milliarden?|Mrd|mil millones)\b"): 1e9,
    re.compile(r" ?[億亿억]"): 1e8,
    re.compile(r" ?(?:Millionen|Mio|millones|milioni|milhões)\b"): 1e6,
    re.compile(r" ?[万萬만](\d*)"): 1e4,
    re.compile(r" ?(?:mil|mille|[kK])\b"): 1e3,
}


def guesses(text: str) -> list[float]:
    """The first few and the last few numbers of a text, but for the ends of a range, and then those in words."""
    text = f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    values: list[float] = []
    for reading in readings_of_points(text):
        for number in NUMBER.finditer(_RANGE.sub("", plain_math(spell_scales(reading)))):
            values += _values(number)
    words = [float(_WORDS.index(word.lower())) for word in _WORD.findall(text)]
    return list(dict.fromkeys([*values[:_FIRST_GUESSES], *reversed(values), *words]))[:_MAX_GUESSES]


def stated_earlier(text: str) -> list[float]:
    """The numbers that a reply may have answered with before it went on: those in bold, and in its opening sentence."""
    values = [value for number in bold_numbers(text[:_END_CHARS]) for value in _values(number)]
    opening, *rest = SENTENCE_END.split(text[:_END_CHARS].strip().partition("\n")[0])
    if not any("=" in sentence for sentence in rest):  # or it is the first step of a working
        values += guesses(opening)
    return values[:_MAX_GUESSES]


def _values(number: re.Match[str]) -> list[float]:
    """A number at face value, and also with any magnitude that follows it."""
    value = face_value(number)
    if value is None:
        return []
    for magnitude, factor in _MAGNITUDES.items():
        if found := magnitude.match(number.string, number.end()):
            rest = found[1] if found.lastindex else ""  # as in 1万2000
            return [value, round(value * factor, 6) + float(rest or 0)]
    return [value]
