"""How numbers are written in prose and in LaTeX, and what each is worth."""

import re
import unicodedata
from decimal import Context, Decimal, localcontext
from math import isfinite

CURRENCY = "$€£¥₹"

_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_OTHER_MARKS = str.maketrans("٫٬⁄‐‑‒﹣－＋．\u00a0\u2007\u2009", ".,/-----+.\u202f\u202f\u202f")
_WIDE_COMMA = re.compile(r"(?<=[０-９])，(?=[０-９]{3})")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_RAISED_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺₀₁₂₃₄₅₆₇₈₉", "0123456789-+0123456789")
_RAISED_FRACTION = re.compile("[⁰¹²³⁴-⁹]{1,9}/[₀-₉]+")
_POWER = re.compile(r"(?<=[0-9)])[⁻⁺]?[⁰¹²³⁴-⁹]+")

# 12 500, 12'500. Not "in 2020 500 came", "10 20 300" or "3 100-dollar bills".
_SPACED = re.compile(r"(?<![\d.,/:^])(?<!\d )[1-9]\d{0,2}([ \u202f'’])\d{3}(?>(?:\1\d{3})*)(?![\d/]|-[a-z])", re.ASCII)
_COUNTED_THING = re.compile(r"\b(?:day|week|month|year|step|page|room|chapter|question|jour|étape) $", re.IGNORECASE)
_MONEY = re.compile(rf"[.,]\d|\s?(?:[{CURRENCY}]|euro|dollar|franc)", re.IGNORECASE)

_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")  # 1,250,000.5 and 12,50,000
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3}){2,}(?:,\d+)?|\.\d{3},\d+)")  # 1.250.000 and 1.250,5

DIGITS = r"(?:\d++(?>(?:[.,]\d++)*)|(?<![\w.)])\.\d++)"
"""A pattern for digits with any points and commas between them."""

MINUS = rf"(?<![0-9A-Za-zÀ-ۿ)\]%°'’–-])(?<!\d[ {CURRENCY}])(?<!\d [{CURRENCY}])[-−–]"
"""A pattern for a dash that is a sign if digits follow it: not that of 10-12, 10 -12 or F-16."""

# What `plain_math` replaces, in this order.
_SIGNED = r"[-−–+]?[\d.]{1,30}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\{([,.])\}|(,)\\! ?", r"\1\2"),  # 9{,}500
        (r"\\[,;: ]|~|\\q?quad", "\u202f"),  # 36\,000
        (r"\\(?:text|math|mbox|operatorname)[a-z]{0,6} ?\{([^{}]{0,80})\}", r" \1 "),
        (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\\(?=[$%])", ""),
        (r"\^ ?\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\approx", "≈"),
        (r"\\[dt]?frac ?(\d)", r"\\frac{\1}"),
        (r"(\\[dt]?frac ?\{[^{}]{1,30}\}) ?(\d)", r"\1{\2}"),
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

# Words that multiply a number, each with its power of ten.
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

# After an amount of money, a short form is a magnitude. A "$" that is closed later opens a formula: $5m$.
_SHORT_SCALES = {
    **dict.fromkeys(("k", "grand"), "thousand"),
    **dict.fromkeys(("m", "mm", "mn", "mil", "mln", "mio"), "million"),
    **dict.fromkeys(("b", "bn", "bil", "bln", "md", "mrd"), "billion"),
    **dict.fromkeys(("t", "tn", "trn"), "trillion"),
}
_WORD_END = r"(?!\w|[-&'’]\w)"  # not "5 T-shirts" or "5 M&Ms"
_SHORT_AMOUNT = re.compile(
    rf"((?:[€£¥₹]|\\\$|\$(?![^$\n]{{0,200}}\$(?!\d))|\b(?:USD|EUR|GBP)) ?{DIGITS})"
    rf"[^\S\n]?((?a:{'|'.join(_SHORT_SCALES)})){_WORD_END}",
    re.IGNORECASE,
)
_SCALE_AFTER_BOLD = re.compile(
    rf"(?<=\d)\*\*( ?(?:{'|'.join([*_SCALES, *_SHORT_SCALES])})s?){_WORD_END}", re.IGNORECASE
)
# Elsewhere it may be a magnitude or a unit: 300 K, 5 mn. A bare "m" is metres, unless a currency follows.
_SCALE_OR_UNIT = re.compile(
    rf" ?(?:(?:[kKMB]|MM|(?i:bn|bil|bln|mn|mil|mln|mio|mds?|mrd|tn|trn)|grand(?! \w)){_WORD_END}"
    r"|[mb] ?(?:[€£¥₹]|(?:dollars|euros|USD|EUR|GBP)\b))"
)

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

# Signs that a formula is more than a number with its unit.
_TEXT = re.compile(r"\\(?:text(?:rm|normal)?|mathrm|mbox) ?\{[^{}]{0,80}\}")
_EXPONENT = re.compile(r"(?<=\d)[eE][-−+]?\d+")
_LETTER = r"(?<![A-Za-z\\'’])[A-Za-z](?![A-Za-z'’])"
# 5r and 5 r^2, but not a unit (5m, 25c), a product (5x3) or the start of a word (5 T-shirts).
_COEFFICIENT = re.compile(
    r"\d(?![cghlmpstACFJKLNVW])[A-Za-z](?![A-Za-z\d]| [\d$(]|[.-][A-Za-z]{2})|\d ?(?![ms])[A-Za-z][\^²³]"
)
_VARIABLE_IN_SUM = re.compile(rf"{_LETTER}(?:\^\{{?\d\}}?)? ?(?:\+|[-−] ?[\dA-Za-z]\b)|\+ ?{_LETTER}")
_STRUCTURE = re.compile(r"\\(?:begin|infty|cup|cap|in|pm|sqrt|pi)(?![a-z])|[∞∪∈]|\d_\{?\d")
_LIST = re.compile(r"\d(?:, ?-|, -?[\d./]++, )\d[\d./]*+[\s$)\]*]*$")
_ITEM = r" ?[-−+]?(?:[\d./]++|∞|\\infty) ?"
TUPLE = re.compile(rf"[(\[{{]{_ITEM}(?>(?:[,;]{_ITEM})+)\\?[)\]}}]")
"""A point, an interval or a set, such as `(2,4)` or `(3,4]`."""


def is_expression(formula: str, *, whole: bool = False) -> bool:
    """Whether a formula is algebra, a point, an interval, a list or the like, and so has no one number for its value.

    Of an equation, the last side counts: `a + b = 7` is 7, unless it is to be taken `whole`. `5x + 4 = 0` never is 0.
    """
    formula = _EXPONENT.sub("", _TEXT.sub(" unit ", formula))
    result = re.split("[=≈]", formula)[-1]
    if _COEFFICIENT.search(formula) or _STRUCTURE.search(result):
        return True
    if _VARIABLE_IN_SUM.search(formula if whole else result):
        return True
    result = plain_math(result)
    return bool(TUPLE.search(result) or _LIST.search(result))


def plain_math(text: str) -> str:
    """`text` with its LaTeX and Unicode mathematics in the plain notation that `NUMBER` reads."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return re.sub(" {2,}", " ", plain_digits(text))


def spell_scales(text: str) -> str:
    """`text` with `$5 billion` for `$5bn`, and likewise for the other short forms after an amount of money."""
    text = _SCALE_AFTER_BOLD.sub(r"\1**", text)  # **$5** bn
    return _SHORT_AMOUNT.sub(lambda amount: f"{amount[1]} {_SHORT_SCALES[amount[2].lower()]}", text)


def value_of(number: re.Match[str]) -> float | None:
    """What a match of `NUMBER` is worth. None if it is part of a larger expression, or has no finite value."""
    text, start = number.string, number.start()
    before = text[max(0, start - 20) : start]
    if _PART_BEFORE.search(before) or _PART_AFTER.match(text, number.end()) or _SPACED_RUN.search(before + number[0]):
        return None
    if _SCALE_OR_UNIT.match(text, number.end()):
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
        is_money = before.endswith(tuple(CURRENCY)) or _MONEY.match(number.string, number.end())
        if _COUNTED_THING.search(before) or (len(groups[0]) == 3 and not is_money):
            return number[0]
    return "".join(groups)


def _decimal(digits: str) -> Decimal:
    return Decimal(ungroup(re.sub("[−–]", "-", digits)) or "NaN")
