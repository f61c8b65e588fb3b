"""The numbers that a reply may have meant, whichever of them `final_number` chose.

None of them is ever scored. A run only tries them, to mark a failed answer that may be misread.
"""

import re
from collections.abc import Iterator

from .label_guesses import DECLINES
from .numbers import NUMBER, NUMBER_WORDS, SCALES, face_value, plain_math, readings_of_points, spell_scales
from .text import DIGITS, ends_of

_FIRST_GUESSES = 10
_MAX_GUESSES = 40
_SAID_IN_OTHER_WORDS = [*range(13), *(1 / whole for whole in (2, 3, 4, 5, 10))]  # "a single wheel", "the fifth"

# A hedge, unlike "0.08 or 8%".
_HEDGE = re.compile(rf"(?:between \$?{DIGITS} and|{DIGITS} or) \$?{DIGITS}(?![%/\d])")
_MAY_BE_NEGATIVE = re.compile(
    r"\b(?:below|loss|los[et]s?|decreas|declin|deficit|down|drop|f[ae]ll|owes?|BCE?\b)", re.IGNORECASE
)
_OUT_OF = re.compile(r" (?:in|out of) (\d{1,9})\b")
_STEP_NUMBER = re.compile(r"\bStep \d{1,2}\b|(?<=\n)[ #*]{0,8}\d[.)] (?=\S)")
# Magnitudes that are not read, since some of them are units too.
_MAGNITUDES = {
    re.compile(r" ?(?:Milliarden?|Mrd|mil millones|bn|B)\b"): 1e9,
    re.compile(r" ?[億亿억]"): 1e8,
    re.compile(r" ?(?:Millionen|Mio|millones|milioni|milhões|mn|M)\b"): 1e6,
    re.compile(r" ?[万萬만](\d*)"): 1e4,
    re.compile(r" ?(?:mil|mille|[kK])\b"): 1e3,
    re.compile(r" dozen\b"): 12,
    re.compile(r" pairs\b"): 2,
    re.compile(r" ?(?:%|per ?cent\b|cents\b)"): 0.01,
}

_ADDED = NUMBER_WORDS | {"no": 0, "none": 0, "nothing": 0, "free": 0, "once": 1, "twice": 2}
_FACTORS = {word: 10**power for word, power in SCALES.items()} | {"dozen": 12, "half": 0.5}
_WORD = rf"\b(?:{'|'.join([*_ADDED, *_FACTORS])})\b"
_IN_WORDS = re.compile(rf"{_WORD}(?:(?:[ -]| a |(?<=hundred) and |(?<=thousand) and ){_WORD}){{0,8}}")

# The units that a question may have asked for in place of the reply's, each kind with their sizes.
_UNITS: list[dict[str, float]] = [
    {
        "second": 1,
        "sec": 1,
        "minute": 60,
        "min": 60,
        "hour": 3600,
        "hr": 3600,
        "h": 3600,
        "day": 86_400,
        "week": 604_800,
    },
    {"month": 1, "year": 12},
    {
        "mm": 1,
        "cm": 10,
        "centimeter": 10,
        "centimetre": 10,
        "m": 1e3,
        "meter": 1e3,
        "metre": 1e3,
        "km": 1e6,
        "kilometer": 1e6,
        "kilometre": 1e6,
    },
    {"inch": 1, "foot": 12, "feet": 12, "ft": 12, "yard": 36, "mile": 63_360},
    {"mg": 1, "g": 1e3, "gram": 1e3, "kg": 1e6, "kilogram": 1e6, "tonne": 1e9},
    {"ounce": 1, "oz": 1, "pound": 16, "lb": 16},
    {"ml": 1, "l": 1e3, "liter": 1e3, "litre": 1e3, "gallon": 3785.41},
    {"cent": 1, "dollar": 100, "euro": 100},
    {"": 1, "dozen": 12},
    {"": 1} | {word: 10**power for word, power in SCALES.items()},
]
_QUANTITY = re.compile(
    rf"({DIGITS}|\ban?(?= )|{_IN_WORDS.pattern})(?: an?)?[ *-]*"
    rf"({'|'.join(unit for kind in _UNITS for unit in kind if unit)})(?:e?s)?\b( and a half)?"
)


def guesses(text: str) -> Iterator[float]:
    """The numbers of a text, in digits or in words, but for the ends of a hedge. Of many, the first and last.

    They are worked out only when asked for, which is only for an answer that failed.
    """
    text = ends_of(text)
    values = []
    for reading in readings_of_points(_STEP_NUMBER.sub("", text)):
        plain = _HEDGE.sub("", plain_math(spell_scales(reading)))
        for number in NUMBER.finditer(plain):
            values += _values(number)
    in_words = map(_in_words, _IN_WORDS.findall(text.lower()))
    distinct = list(dict.fromkeys([*values[:_FIRST_GUESSES], *in_words, *reversed(values)]))
    yield from distinct[:_MAX_GUESSES]
    if not distinct and not re.search(r"\d", text) and re.search(r"\w", text) and not DECLINES.search(text):
        yield from _SAID_IN_OTHER_WORDS
    converted = dict.fromkeys(_in_other_units(plain_math(text).lower()))
    yield from list(converted)[-_MAX_GUESSES:]


def are_other_units(first: str, second: str) -> bool:
    """Whether two words are both units and not the same, as "days" and "weeks" are, but not "lbs" and "pounds"."""
    first, second = (re.sub(r"(?<=ch)es$|s$", "", word.lower()) for word in (first, second))
    sizes = [[kind.get(word) for kind in _UNITS] for word in (first, second) if word]
    return len(sizes) == 2 and all(map(any, sizes)) and sizes[0] != sizes[1]


def _in_other_units(text: str) -> Iterator[float]:
    """Each quantity in every unit of its kind. Neighbours of one kind are added up, as in "2 hours 30 minutes"."""
    total, previous = 0.0, None
    for found in _QUANTITY.finditer(text):
        written, unit, half = found.groups()
        kind = next(kind for kind in _UNITS if unit in kind)
        number = NUMBER.match(written)
        amount = face_value(number) if number else _in_words(written) + (written in ("a", "an"))
        if not (previous and previous[2] in kind and text[previous.end() : found.start()].strip(" ,*") in ("", "and")):
            total = 0
        total += ((amount or 0) + 0.5 * bool(half)) * kind[unit]
        previous = found
        for size in set(kind.values()):
            yield round(total / size, 10)


def _values(number: re.Match[str]) -> list[float]:
    """A number at face value, with any magnitude that follows it, and as a loss if words near it suggest one."""
    text, value = number.string, face_value(number)
    if value is None:
        return []
    values = [value]
    for magnitude, factor in _MAGNITUDES.items():
        if found := magnitude.match(text, number.end()):
            rest = found[1] if found.lastindex else ""  # as in 1万2000
            values.append(round(value * factor, 10) + float(rest or 0))
    if (whole := _OUT_OF.match(text, number.end())) and int(whole[1]):
        values.append(value / int(whole[1]))
    if text.startswith(" and a half", number.end()):
        values.append(value + 0.5)
    if 0 < value < 1:
        values.append(round(value * 100, 10))  # in percent, or in cents
    if _MAY_BE_NEGATIVE.search(text, max(0, number.start() - 30), number.end() + 30):
        values.append(-value)
    return values


def _in_words(phrase: str) -> float:
    """The value of a number such as "two thousand and forty-two"."""
    total = group = 0.0
    for word in re.findall(_WORD, phrase):
        if word in _ADDED:
            group += _ADDED[word]
            continue
        group = (group or 1) * _FACTORS[word]
        if _FACTORS[word] > 100:
            total, group = total + group, 0
    return total + group
