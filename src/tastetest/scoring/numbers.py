"""How a number is written in prose and in LaTeX, and what it is worth. `final_number` picks among them."""

import re
from collections import deque
from decimal import Context, Decimal, localcontext
from math import isfinite

from .text import CURRENCY, DIGITS, MINUS, plain_digits, ungroup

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
        (r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?=\**\s?(?:€|[Ee]uro|pesos|reais|kroner))", r"\1\2"),  # 2.975 €
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\approx", "≈"),
        (r"\bRp(?=\d)", "Rp "),
        (r"\b(vs|approx)\.(?= )", r"\1"),
        (r"(?<=\d )([ap])\. ?m\.(?= [a-z])", r"\1m"),  # neither ends a sentence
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
        # The least that will do is what was asked for, and no bound.
        (r"\b((?:[Nn]eeds?|must|ha(?:s|ve) to|doit|faut)(?: (?!be\b)[^\W\d]+){0,4}) (?:at least|au moins)\b", r"\1"),
        (r"(?<=\d) (?:and|et) (?=\d/\d)", " "),  # 3 and 1/2
    ]
]

# Whether "1.250" is over a thousand. It is in "250 x 5 = 1.250", and in languages that write a decimal comma.
_THOUSANDS_POINT = re.compile(r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?![.,]?\d)")
_THREE_DECIMALS = re.compile(r"(?<![\d.,$])([1-9]\d{0,2}),(\d\d[1-9])(?![.,]?\d)")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])(?<!\d )(\d{3}) (\d{3})(?! ?\d)")
_WHOLE_PRODUCT = re.compile(r"(?m)(?:^|[^\W\d]:? )\d+ [×x*+] \d+ = \**[1-9]\d{0,2}\.(?!000)\d{3}(?!\d)")
_ENGLISH = re.compile(r"\b(?:the|are|of|and|is)\b", re.IGNORECASE)
_CHARS_PER_ENGLISH_WORD = 500  # a quoted title may have one
_COMMA_LANGUAGE = re.compile(
    r"[àáâãäçèéêíñóôõöùúüßğåđ]|\b(?:der|das|ist|sind|eine?|und"
    r"|se|del|el|los|las|es|tiene|tem|il|sono|het|zijn|adalah"
    r"|en total|son(?= \d)|por|ergebnis|resultado|antwort|antwoord|respuesta|resposta|risposta|jawaban)\b",
    re.IGNORECASE,
)
_DECIMAL_POINT = re.compile(r"(?<![\d.])(?:0\.\d|\d+\.(?:\d\d?|\d{4,})(?![\d.]?\d))")
_MAY_GIVE_DECIMALS = re.compile(r"/ ?[\d(]|[÷≈√π]|\\(?:[dt]?frac|div|approx|sqrt|pi)")

# Words that multiply a number, each with its power of ten.
SCALES = {
    "hundred": 2,
    "thousand": 3,
    "lakh": 5,
    "million": 6,
    "crore": 7,
    "billion": 9,
    "milliard": 9,
    "trillion": 12,
}

# Numbers in words are never read, but they may be what a reply answers with.
_SMALL_NUMBERS = [
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen",
    "zéro - deux trois quatre cinq six sept huit neuf dix onze douze",
    "cero uno dos tres cuatro cinco seis siete ocho nueve diez - doce",
    "- eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
]
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for language in _SMALL_NUMBERS for value, word in enumerate(language.split())}
del NUMBER_WORDS["-"]  # in place of a word that has a commoner sense: "un", "once", "null"
NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}

# After an amount of money, a short form is a magnitude. A "$" that is closed later opens a formula: $5m$.
_SHORT_SCALES = {
    **dict.fromkeys(("k", "grand"), "thousand"),
    **dict.fromkeys(("m", "mm", "mn", "mil", "mln", "mio"), "million"),
    **dict.fromkeys(("b", "bn", "bil", "bln", "md", "mrd"), "billion"),
    **dict.fromkeys(("t", "tn", "trn"), "trillion"),
}
_WORD_END = r"(?!\w|[-&'’]\w)"  # not "5 T-shirts" or "5 M&Ms"
_CURRENCY_CODES = "USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR"
_SHORT_AMOUNT = re.compile(
    rf"((?:[€£¥₹]|\\\$|\$(?![^$\n]{{0,200}}(?<=\S)(?<!US)\$(?!\d))|\b(?:{_CURRENCY_CODES})) ?{DIGITS}(?:/\d+)?)"
    rf"[^\S\n]?((?a:{'|'.join(_SHORT_SCALES)})){_WORD_END}(?!\^|(?<=grand) total)",
    re.IGNORECASE,
)
# What stands between a number and its magnitude: **$5** bn, $5$ million, 5-million, 5million.
_DETACHED_SCALE = re.compile(
    rf"(?<=\d)(?:(\*\*)( ?(?:{'|'.join(_SHORT_SCALES)})){_WORD_END}|([*_$]{{0,3}})[ -]?((?:{'|'.join(SCALES)})s?)\b)",
    re.IGNORECASE,
)
_WORKS_IN_DOZENS = re.compile(r"(?:=|get) \**[\d.]+ dozen|[/÷] ?12 ?=")
_LAKHS = re.compile(rf"((?:₹|\bRs\.?|\bINR) ?{DIGITS}) ?(?:L|LPA){_WORD_END}", re.IGNORECASE)
# A formula is passed over, since in $5 m$ the "$" is no currency.
_DOLLARS_AFTER_SCALE = re.compile(r"\$\$?[^$]{1,200}\$\$?|(?<=\d)( ?[mb] ?\$)(?![\w\\])")

# A magnitude that is not read, or that may be a unit: 300 K, 5 mn. A bare "m" is metres, unless money is beside it.
_MONEY_UNIT = rf"(?:[€£¥₹]|US\$|(?:dollars|euros|pounds|rupees|{_CURRENCY_CODES})\b)"
_MAGNITUDE = (
    r"(?:(?:[kKMB]|MM|LPA|(?i:bn|bil|bln|mn|mill?|mln|mio|mds?|mrd|tn|trn|thou|crs?|lacs?|mille|millones)|grand(?! \w))"
    rf"{_WORD_END}|[mbGL] ?(?:{_MONEY_UNIT}|people\b|users\b)|G ?\$|(?i:{'|'.join(SCALES)}|\w+illion|tenths\b))"
)
_SCALE_OR_UNIT = re.compile(rf" ?(?:{_MAGNITUDE}|in millions)")
# A magnitude that is set apart, as in "5 (million)", may be part of the answer, or the unit that was asked for.
_CURRENCY_UNIT = rf"(?:\$|{_MONEY_UNIT}) ?"
_SCALE_AS_UNIT = rf"(?:in )?(?:(?:{_CURRENCY_UNIT})?(?!B\b){_MAGNITUDE}|{_CURRENCY_UNIT}[mbB]\b|['’]?000s\b)"
_SCALE_ASIDE = re.compile(
    rf"(?<=\d)([*_$}}]{{0,4}})(?: ?[(\[]{_SCALE_AS_UNIT}[^()\[\]\d\n]{{0,30}}[)\]]"
    rf"|,? (?=in (?i:{'|'.join(SCALES)})s|{_MONEY_UNIT}){_SCALE_AS_UNIT}\w*)"
)
SCALE_FIELD = re.compile(
    rf"\b(?i:units?|unité|scale|magnitude|multiplier)[*\"']{{0,2}} ?:[ *\"']{{0,4}}{_SCALE_AS_UNIT}"
)
_LARGER_PART = re.compile(rf"(?:{'|'.join(SCALES)})(?: and)? \Z", re.IGNORECASE)  # 2 million 500 thousand

NUMBER = re.compile(
    rf"""
    (?P<minus>{MINUS})? [{CURRENCY}]?
    (?<![A-Za-z\d]) (?<![A-Z]{{2}}-) (?<![A-Za-z]/)         # not in CO2, COVID-19 or L/100 km
    (?:(?P<whole>\d++)[ -](?=\d{{1,3}}/\d))?                # 3 1/2
    (?P<digits>{DIGITS})
    (?:/(?P<divisor>-?{DIGITS}))?
    (?:(?:[eE]|\ ?[×x*·]\ ?10\^)(?P<tens>[-−–+]?\d++))?     # 4.5e3 and 4.5 x 10^3
    (?:\^(?P<power>[-−–+]?{DIGITS}))?
    (?:\ (?P<scale>(?i:{"|".join(SCALES)}))s?\b)?
    """,
    re.VERBOSE,
)

# A number with one of these beside it is only a part of something: a sum, a root, a time, a date.
_OPERATOR = r"(?: ?[+×÷·^/±] ?|[*x:]| [-*x−] |−| minus | plus | times )"
_PART_BEFORE = re.compile(
    rf"(?:[\d)π!]{_OPERATOR}\(?|\b[a-zA-Z] ?[+^] ?|\b[b-z] - |[\^√±] ?[({{]?|\d-\d\d?-"
    r"|(?<![^\W\d])(?:sqrt|root of|(?:arc)?(?:sin|cos|tan)|log|ln)[ ({\[]{0,2}|\\(?:pm|div|pi|[dt]?frac)[ ({\[]{0,2}"
    r"|[}\]]\{|(?<!\\)\^\{[^{}]*|(?:pi|π)/)\Z"
)
_PART_AFTER = re.compile(
    rf"{_OPERATOR}[({CURRENCY}]?\d|\)?\^|/\(|[xyzn]\b|[kKMB]\b"
    r"| ?[+×*/]? ?(?:[π√万萬億亿千百만억]|pi\b|\\(?:sqrt|pi|pm|div|[dt]?frac|ln|log))"
    r"| ?\+ ?[a-z]\b|\.?\\(?:overline|bar|dot)|\(\d|!\s?[=/×*]| (?:squared|cubed|dozen|and a half)\b"
    r"|(?<=\b[1-3]) (?:third|quarter)s?\b"
    r"| (?:degrees? )?below zero| (?:\w+ )?(?:minus|plus) (?:that|this|[b-z])\b| [-+] \(?[A-Za-z]+(?: \w+)?\)"
)
# One quantity in two units, as in "3 hours and 30 minutes". Neither number is its value.
_TWO_UNITS = re.compile(
    "|".join(
        rf"\d[ *]*(?:{large})s?[*,]* (?:and |et )?\**\d[\d.]*[ *]*(?:{small})s?\b"
        for large, small in [
            ("year|an|week|semaine|day|jour", "month|mois|day|jour|hour|heure"),
            ("hour|heure|hr|h|minute|min", "minute|min|second|seconde|sec"),
            ("feet|foot|ft|pound|lb|dollar|euro", "inch|inche|ounce|oz|cent|centime"),
        ]
    ),
    re.IGNORECASE,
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
_TUPLE = re.compile(rf"[(\[{{]{_ITEM}(?>(?:[,;]{_ITEM})+)\\?[)\]}}]")
"""A point, an interval or a set, such as `(2,4)` or `(3,4]`."""

# Mathematics up to the first word or the end of the sentence, and mathematics between LaTeX's delimiters.
_FORMULA = re.compile(
    r"\s*+(?>(?:\\(?:text|math|mbox|begin|end)[a-z]* ?\{[^{}]*\}|\\[A-Za-z]+|\\.|\.(?=\d)|,(?! [^\W\d]{2})"
    r"|[^\W\d_](?![^\W\d_])|[^\w\n.,;\\]|[\d_])*)"
)
_DELIMITED = re.compile(r"\$(?=\S)([^$\n]{1,200})(?<=\S)\$(?!\d)|\\[(\[](.{1,200}?)\\[)\]]")
# Two numbers that fill a box or a formula: LaTeX's decimal comma is written {,}. Groups of thousands are one number.
PAIR = re.compile(
    r"((?:\\boxed ?\{|\\[(\[]|\$) ?(?:[a-z] ?= ?)?)(?![-−]?[1-9]\d{0,2},\d{3}(?!\d))"
    r"([-−]?\d++, ?[-−]?\d++)(?= ?(?:\}|\\[)\]])|\$(?!\d))"
)
SCALE_AFTER_BOX = re.compile(rf"(?:[ $*]|\\[)\], ]|\\text ?\{{){{0,6}}(?:{'|'.join(SCALES)})", re.IGNORECASE)
_BRACKETED_THOUSANDS = re.compile(r"\([1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?\)")
BOUND_BEFORE = re.compile(
    r"(?:\b(?:(?:less|more|\w{2,9}er|(?:less|more) \w{1,15}) than(?: or equal to)?|at (?:least|most)"
    r"|(?:^|(?<=is )|(?<=be ))(?:up to|over|under|above|below)|(?:between|entre)(?: \S+(?: \w+)? (?:and|et|y))?"
    r"|ranges? (?:is |will be )?from"
    r"|(?:moins|plus) (?:de|que)|au (?:moins|plus)|jusqu['’]à|(?:inf|sup)érieure?s? (?:ou égale?s? )?à)"
    rf"|\d(?: ?%| (?:{'|'.join(SCALES)}))?\**(?:-| ?–| (?:to|or|à|ou|oder|o))"  # the end of a range
    r"|[≤≥]|(?<!<)<=?|>=|(?<=\w )>)[ *$]*\Z",
    re.IGNORECASE,
)
_BOUND_AFTER = re.compile(r"[*%]* (?:or (?:more|less|fewer)|at (?:least|most)|ou (?:plus|moins)|au moins)\b(?! \w)")


def opening_formula(text: str) -> str:
    """The mathematics with which `text` opens, up to any remark in brackets."""
    formula = _FORMULA.match(text)
    return re.split(r"(?<=[\d$%*]) (?:\(|[—–] )", formula[0])[0] if formula else ""


def ends_in_expression(text: str) -> bool:
    """Whether the last digit is in an expression, which is all of `text` or stands between LaTeX's delimiters."""
    text = text.strip().removesuffix(".")
    if _FORMULA.fullmatch(text):
        return is_expression(text)
    last = deque(_DELIMITED.finditer(text), maxlen=1)
    if not last or re.search(r"\d", text[last[0].end() :]):
        return False
    formula = last[0][1] or last[0][2]
    return bool(re.search(r"\d", formula)) and is_expression(formula)


def exact_value(number: re.Match[str]) -> float | None:
    """The value of a match of `NUMBER`, or None if it is only a bound, as in "at least 5", or a coordinate."""
    before = number.string[max(0, number.start() - 60) : number.start()]
    if BOUND_BEFORE.search(before) or _BOUND_AFTER.match(number.string, number.end()):
        return None
    for group in _TUPLE.finditer(number.string, number.start() - len(before), number.end() + 60):
        if group.start() < number.end() <= group.end() and not _BRACKETED_THOUSANDS.fullmatch(group[0]):
            return None
    return _value_of(number)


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
    return bool(_TUPLE.search(result) or _LIST.search(result))


def plain_math(text: str) -> str:
    """`text` with its LaTeX and Unicode mathematics in the plain notation that `NUMBER` reads."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return re.sub(" {2,}", " ", plain_digits(text))


def is_foreign(text: str) -> bool:
    """Whether it is plainly not in English, but in one of the languages that write a decimal comma."""
    return bool(_COMMA_LANGUAGE.search(text)) and len(_ENGLISH.findall(text)) <= len(text) // _CHARS_PER_ENGLISH_WORD


def readings_of_points(text: str) -> list[str]:
    """`text` with `1250` for `1.250` if it shows that points group thousands, or both ways if it leaves that open.

    In the same languages, `1,375` may have three decimals.
    """
    if _SPACED_THOUSANDS.search(text) and is_foreign(text):
        text = _SPACED_THOUSANDS.sub(r"\1\2", text)
    if _THREE_DECIMALS.search(text) and is_foreign(text):
        return [text, _THREE_DECIMALS.sub(r"\1.\2", text)]
    grouped = _THOUSANDS_POINT.sub(r"\1\2", text)
    if grouped == text or _WHOLE_PRODUCT.search(text):
        return [grouped]
    if not is_foreign(text) or _DECIMAL_POINT.search(text):
        return [text]
    return [text, grouped] if _MAY_GIVE_DECIMALS.search(text) else [grouped]


def spell_scales(text: str) -> str:
    """`text` with `$5 billion` for `$5bn`, and with each magnitude that is in doubt where `_value_of` will see it."""
    text = _SCALE_ASIDE.sub(r" in millions\1", text)  # which one it was does not matter
    text = _DOLLARS_AFTER_SCALE.sub(lambda found: found[0].upper() if found[1] else found[0], text)
    if _WORKS_IN_DOZENS.search(text):
        text = text.replace(" dozen", " dozens")  # a unit, and no factor of 12
    text = _LAKHS.sub(r"\1 lakh", text)
    text = _DETACHED_SCALE.sub(lambda scale: f"{scale[2]}**" if scale[1] else f" {scale[4]}{scale[3]}", text)
    return _SHORT_AMOUNT.sub(lambda amount: f"{amount[1]} {_SHORT_SCALES[amount[2].lower()]}", text)


def _value_of(number: re.Match[str]) -> float | None:
    """What a match of `NUMBER` is worth. None if it is part of a larger expression."""
    text, start = number.string, number.start()
    before = text[max(0, start - 20) : start]
    if _PART_BEFORE.search(before) or _PART_AFTER.match(text, number.end()) or _SPACED_RUN.search(before + number[0]):
        return None
    if _SCALE_OR_UNIT.match(text, number.end()) or _LARGER_PART.search(before):
        return None
    for quantity in _TWO_UNITS.finditer(text, max(0, start - 30), number.end() + 40):
        if quantity.start() < number.end() and start < quantity.end():
            return None
    return face_value(number)


def face_value(number: re.Match[str]) -> float | None:
    """What a match of `NUMBER` is worth, whatever stands around it. None if it has no finite value."""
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
            value *= 10 ** SCALES.get(number["scale"].lower(), Decimal("NaN"))
        result = float(-value if number["minus"] else value)
    return result if isfinite(result) else None


def _decimal(digits: str) -> Decimal:
    return Decimal(ungroup(re.sub("[−–]", "-", digits)) or "NaN")
