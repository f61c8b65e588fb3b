"""How one number is written: its digits, its groups and its sign. Shared by `final_number` and `words`."""

import re
import unicodedata

CURRENCY = "$€£¥₹"

_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_OTHER_MARKS = str.maketrans("٫٬⁄‐‑‒﹣－＋．\u00a0\u2007\u2009", ".,/-----+.\u202f\u202f\u202f")
_WIDE_COMMA = re.compile(r"(?<=[０-９])，(?=[０-９]{3})")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_RAISED_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺₀₁₂₃₄₅₆₇₈₉", "0123456789-+0123456789")
_RAISED_FRACTION = re.compile("[⁰¹²³⁴-⁹]{1,9}/[₀-₉]+")
_POWER = re.compile(r"(?<=[0-9)])[⁻⁺]?[⁰¹²³⁴-⁹]+")

# 12 500, 12'500. Not "in 2020 500 came", "10 20 300" or "3 100-dollar bills".
_SPACED = re.compile(r"(?<![\d.,/:^])(?<!\d )[1-9]\d{0,2}([ \u202f'’])\d{3}(?:\1\d{3})*+(?![\d/]|-[a-z])", re.ASCII)
_COUNTED_THING = re.compile(r"\b(?:day|week|month|year|step|page|room|chapter|question|jour|étape) $", re.IGNORECASE)
_MONEY = re.compile(rf"[.,]\d|\s?(?:[{CURRENCY}]|euro|dollar|franc)", re.IGNORECASE)

_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")  # 1,250,000.5 and 12,50,000
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3}){2,}(?:,\d+)?|\.\d{3},\d+)")  # 1.250.000 and 1.250,5

DIGITS = r"(?:\d++(?:[.,]\d++)*+|(?<![\w.)])\.\d++)"
"""A pattern for digits with any points and commas between them."""

MINUS = rf"(?<![0-9A-Za-zÀ-ۿ)\]%°'’–-])(?<!\d[ {CURRENCY}])(?<!\d [{CURRENCY}])[-−–]"
"""A pattern for a dash that is a sign if digits follow it: not that of 10-12, 10 -12 or F-16."""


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


def _join_groups(number: re.Match[str]) -> str:
    """An ordinary space also parts two numbers, as in "on day 3 250 came" and "100 200 300"."""
    groups = number[0].split(number[1])
    if number[1] == " " and not any(group.startswith("0") for group in groups):
        before = number.string[max(0, number.start() - 12) : number.start()]
        is_money = before.endswith(tuple(CURRENCY)) or _MONEY.match(number.string, number.end())
        if _COUNTED_THING.search(before) or (len(groups[0]) == 3 and not is_money):
            return number[0]
    return "".join(groups)


def ungroup(digits: str) -> str | None:
    """`1,250.5` and `1.250,5` as `1250.5`. None for what is not one number, such as `1,2,3` or `1.2.3`."""
    if _COMMA_GROUPS.fullmatch(digits):
        return digits.replace(",", "")
    if _POINT_GROUPS.fullmatch(digits):
        return digits.replace(".", "").replace(",", ".")
    if digits.count(".") + digits.count(",") <= 1:
        return digits.replace(",", ".")
    return None
