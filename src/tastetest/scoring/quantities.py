"""Finding the numbers in prose or LaTeX, and working out what each is worth."""

import re
from decimal import Context, Decimal, localcontext
from math import isfinite

from .numerals import CURRENCY, DIGITS, MINUS, plain_digits, ungroup

_SIGNED = r"[-−–+]?[\d.]{1,30}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\{([,.])\}|(,)\\!", r"\1\2"),  # 9{,}500
        (r"\\[,;: ]|~|\\q?quad", "\u202f"),  # 36\,000
        (r"\\(?:text|math|mbox|operatorname)[a-z]{0,6} ?\{([^{}]{0,80})\}", r" \1 "),
        (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\\(?=[$%])", ""),
        (r"\^ ?\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\approx", "≈"),
        (r"\\[dt]?frac ?(\d)(\d)", r"\\frac{\1}{\2}"),
        (r"(?<=\d)\\[dt]?frac", r" \\frac"),
        (r"\\[dt]?frac ?\{ ?([-−]?[\d.,]{1,30}) ?\} ?\{ ?(-?[\d.,]{1,30}) ?\}", r"\1/\2"),
        (rf"\^ ?[{{(] ?({_SIGNED}) ?[}})]", r"^\1"),
        (r"(?<=\d)\*\*(?=-?\d)", "^"),
        (r"(?<=[^\W\d])[ }]{0,3}\^[-−–+]?\d+", ""),  # the exponent of a unit: cm^2, s^-1
        (r"(?<=[^\W_])_(?:\{\w{1,9}\}|\d+)", ""),  # a subscript
        (r"[^\S\n\u202f]+", " "),
        (r"(?<=\d) \^ (?=\d)", "^"),
        (r"(?<=\d) / (?=\d)", "/"),
        (r"(?:^|(?<=[=≈])) ?[-−] (?=\d[\d/.]{0,30} ?(?:$|[.$]))(?<!^- )", " -"),  # x = - 7
        (r"(?<!\d )− (?=\d)", "-"),
        (r"(?i)(?<!\d )(?<!or )\b(?:negative|minus) (?=\d)", "-"),
        (r"\b(fait|est|à) moins (?=\d)", r"\1 -"),
        (r"(?<=\d) (?:and|et) (?=\d/\d)", " "),  # 3 and 1/2
    ]
]
_SCALES = {
    "hundred": 2,
    "thousand": 3,
    "lakh": 5,
    "million": 6,
    "crore": 7,
    "billion": 9,
    "milliard": 9,
    "trillion": 12,
}

NUMBER = re.compile(
    rf"""
    (?P<minus>{MINUS})? [{CURRENCY}]?
    (?<![A-Za-z\d]) (?<![A-Z]{{2}}-) (?<![A-Za-z]/)         # not in CO2, COVID-19 or L/100 km
    (?:(?P<whole>\d++)[ -](?=\d{{1,3}}/\d))?                # 3 1/2
    (?P<digits>{DIGITS})
    (?:/(?P<divisor>-?{DIGITS}))?
    (?:(?:[eE]|\ ?[×x*·]\ ?10\^)(?P<tens>[-−–+]?\d++))?     # 4.5e3 and 4.5 x 10^3
    (?:\^(?P<power>[-−–+]?{DIGITS}))?
    (?:\ (?P<scale>(?i:{"|".join(_SCALES)}))s?\b)?
    """,
    re.VERBOSE,
)

# A number with one of these beside it is only a part of something: a sum, a root, a time, a date.
_OPERATOR = r"(?: ?[+×÷·^/±] ?|[*x:]| [-*x−] |−| minus | plus | times )"
_PART_BEFORE = re.compile(
    rf"(?:[\d)π!]{_OPERATOR}\(?|\b[a-z] ?[+^] ?|\b[b-z] - |[\^√±] ?[({{]?|\d-\d\d?-"
    r"|(?:sqrt|root of|log|ln|sin|cos|tan|\\pm|\\div|\\pi|\\[dt]?frac)[ ({\[]{0,2}"
    r"|[}\]]\{|(?<!\\)\^\{[^{}]*|(?:pi|π)/)\Z"
)
_PART_AFTER = re.compile(
    rf"{_OPERATOR}[({CURRENCY}]?\d|\)?\^|/\(|[xyzn]\b|[kKMB]\b"
    r"| ?[+×*/]? ?(?:[π√万萬億亿千百]|pi\b|\\(?:sqrt|pi|pm|div|[dt]?frac|ln|log))"
    r"| ?\+ ?[a-z]\b|\.?\\(?:overline|bar|dot)|\(\d|!\s?[=/×*]| (?:squared|cubed|dozen|thirds?|quarters?|and a half)\b"
)
_SPACED_RUN = re.compile(r"(?<![\d.,])\d{3} \d{3}\Z")  # 250 500: one number, or two?


def plain_math(text: str) -> str:
    """`text` with its LaTeX and Unicode mathematics in the plain notation that `NUMBER` reads."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return re.sub(" {2,}", " ", plain_digits(text))


def value_of(number: re.Match[str]) -> float | None:
    """What a match of `NUMBER` is worth. None if it is part of a larger expression, or has no finite value."""
    text, start = number.string, number.start()
    before = text[max(0, start - 20) : start]
    if _PART_BEFORE.search(before) or _PART_AFTER.match(text, number.end()) or _SPACED_RUN.search(before + number[0]):
        return None
    if number["divisor"] and (number["power"] or number["tens"]):
        return None
    with localcontext(Context(traps=[])):  # what cannot be worked out becomes NaN or infinite
        value = _decimal(number["digits"])
        if number["divisor"]:
            value /= _decimal(number["divisor"])
        if number["whole"]:
            if not value.is_finite() or value >= 1:
                return None
            value += _decimal(number["whole"])
        if number["power"]:
            value = (+value) ** +_decimal(number["power"])
        if number["tens"]:
            value *= 10 ** +_decimal(number["tens"])
        if number["scale"]:
            value *= 10 ** _SCALES.get(number["scale"].lower(), Decimal("NaN"))
        result = float(-value if number["minus"] else value)
    return result if isfinite(result) else None


def _decimal(digits: str) -> Decimal:
    return Decimal(ungroup(re.sub("[−–]", "-", digits)) or "NaN")
