"""The helper `final_number`: which of the numbers in a reply is its answer. `numerals` reads each number."""

import re
from collections import deque

from .numerals import NUMBER, TUPLE, is_expression, plain_math, spell_scales, value_of
from .parsing import Mark, json_objects, marks, reader

_NOUNS = "answer|r[ée]ponse|(?<=final )result|r[ée]sultat final"
# "#### 18", but not a Markdown heading.
_HASHES = re.compile(r"#### ?(?=[-−–$€£ ]{0,3}\d(?:[^\n]{0,40}\s*+\Z|[^\nA-Za-z]{0,40}\n))(?!\d+\. \w)")
_ITEM_NUMBER = re.compile(r"^[ #*]{0,8}\d{1,2}[.)] (?=\S)", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,40})\*\*(?!:)")

# What may stand between a mark and its number.
_LEAD = re.compile(
    r"(?>(?:[\s*_`\"'$€£¥₹:=≈(\[{>]|- |[a-z] ?="
    r"|(?:about|approximately|around|exactly|therefore|thus|environ|donc|de)\b)*)",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"[.!?](?!\S)|[\n。]")
_REASON = re.compile(r"[,;] | ?[(—]| [-–] (?!\$?\d)| (?:because|since|as|which|not|car|parce)\b")
_NO_ANSWER = re.compile(r"\b(?:unknown|cannot|can't|none|n/a|impossible|undefined|unclear|inconnue?)\b", re.IGNORECASE)
_DENIAL = re.compile(r"(?:not|pas)\b", re.IGNORECASE)
# Between two numbers: they are alternatives, a range or a list, or the first is only a step towards the second.
_UNDECIDED = re.compile(
    r"^\W*(?:\w+ )?(?:and|to|et|à|out of)\W*$|^\W*(?:hours?|h|feet|ft|minutes?)?\W*$"
    r"|\b(?:or|ou|is|are|makes?|gives?|equals?|so|total|font|soit)\b"
)
_ONE_MORE = re.compile(r"(?:[,;] (?:or |ou |and )?(?:maybe )?| \(or )[-$]?\d[\d.]*+(?:[,;)]|\s*+$| and| or)")

# Mathematics up to the first word or the end of the sentence, and mathematics between LaTeX's delimiters.
_FORMULA = re.compile(
    r"\s*+(?>(?:\\(?:text|math|mbox|begin|end)[a-z]* ?\{[^{}]*\}|\\[A-Za-z]+|\\.|\.(?=\d)|,(?! [^\W\d]{2})"
    r"|[^\W\d_](?![^\W\d_])|[^\w\n.,;\\]|[\d_])*)"
)
_DELIMITED = re.compile(r"\$(?=\S)([^$\n]{1,200})(?<=\S)\$(?!\d)|\\\((.{1,200}?)\\\)")
# Two numbers that fill a box or a formula: LaTeX's decimal comma is written {,}. Groups of thousands are one number.
_PAIR = re.compile(
    r"((?:\\boxed ?\{|\\[(\[]|\$) ?(?:[a-z] ?= ?)?)(?![-−]?[1-9]\d{0,2},\d{3}(?!\d))"
    r"([-−]?\d++, ?[-−]?\d++)(?= ?(?:\}|\\[)\]])|\$(?!\d))"
)
_BRACKETED_THOUSANDS = re.compile(r"\([1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?\)")

# Numbers that are about the answer: "[1]" after a word or a full stop, and "Confidence: 95%".
_CITATION = re.compile(r"(?<=[\w.%)*])(?<!\bis)(?<!\best)(?<!\bare) ?(?>(?:\[\^?\d{1,3}(?>(?:[,–-] ?\d{1,3})*)\])+)")
_FOOTNOTE = re.compile(r"^\[\^?\d{1,3}\]:? ++[^\W\d].*", re.MULTILINE)
_CONFIDENCE = re.compile(
    r"\b(?:confidence|certainty|confiance|certitude)(?:[ _](?:level|score))?[*\" ]{0,4}(?:[:=]|is|of|de)[*\" ]{0,4}"
    r"\d++(?:[.,/]\d++)?(?: ?%)?"
    r"|(?<![\d.,])\d{1,3}(?:[.,]\d++)? ?% (?:confiden(?:t|ce)|sure|certain|sûre?|de confiance)\b",
    re.IGNORECASE,
)
_ANSWER_KEY = re.compile(r"(?:final[ _]?)?(?:answer|result|r[ée]ponse|r[ée]sultat)", re.IGNORECASE)
_RETRACTION = re.compile(
    r"\b(?:wait(?=[,.!:…—]| no\b)|actually,|correction ?:|oops|scratch that|on second thought|I was wrong"
    r"|(?:I made an?|my) (?:mistake|error)|(?:that|this)(?: is| was|['’]s) (?:wrong|incorrect|not right)"
    r"|(?:no|sorry|but|however),? it should be|attendez|en fait,|je me suis tromp|j['’]ai fait une erreur)",
    re.IGNORECASE,
)
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:(?:less|fewer|more|greater|smaller|larger|higher|lower) than(?: or equal to)?|at (?:least|most)"
    r"|(?:^|(?<=is )|(?<=be ))(?:up to|over|under|above|below)|(?:between|entre)(?: \S+(?: \w+)? (?:and|et))?"
    r"|(?:moins|plus) (?:de|que)|au (?:moins|plus)|jusqu['’]à|(?:inf|sup)érieure?s? (?:ou égale?s? )?à)"
    r"|[≤≥]|(?<!<)<=?|>=)[ *$]*\Z",
    re.IGNORECASE,
)
_BOUND_AFTER = re.compile(r"[*%]* (?:or (?:more|less|fewer)|at (?:least|most)|ou (?:plus|moins)|au moins)\b(?! \w)")


@reader
def final_number(text: str) -> float | None:
    """The number that a reply gives as its answer, or None if that is not one plain number.

    A marked answer comes first: `\\boxed{18}`, `#### 18`, "Answer: 18" or "the answer is 18". Without one,
    it is the last number. Signs, fractions, digit groups and powers are read; an exponent on a unit is not
    taken for a number. Sums and roots are never worked out. Algebra, a point, a bound, as in "less
    than 5", and an answer that is taken back give None. Citation marks and a stated confidence are skipped.
    """
    reply = text = spell_scales(text)
    text = _without_other_numbers(text)
    text = _PAIR.sub(r"\1(\2)", text)
    text = _HASHES.sub(" Final answer: ", text)
    # Final answers outrank the others, and later ones outrank earlier ones.
    ranked = sorted(marks(text, _NOUNS), key=lambda mark: (mark.is_final, mark.start), reverse=True)
    for mark in ranked:
        onwards = text[mark.start :]
        if mark.is_enclosed:
            return _unless_retracted(_enclosed(mark), onwards)
        stated = plain_math(mark.text)
        if is_expression(_opening_formula(mark.text)) and not (mark.is_sentence and mark is not ranked[-1]):
            return None
        sentence = _first_sentence(stated)
        if NUMBER.match(sentence):
            if re.match(r"[ *$]*>", stated):  # a bound, though on a line of its own ">" is a quotation
                return None
            return _unless_retracted(_leading(sentence), onwards)
        if _DENIAL.match(sentence):
            break
        if mark.is_sentence and mark is not ranked[-1]:
            continue  # a remark about an answer given earlier
        if _NO_ANSWER.search(sentence):
            return None
        if NUMBER.search(sentence):
            return _unless_retracted(_in_prose(sentence, stated), onwards)
    answer = _unmarked_answer(reply, text)
    return None if _ends_in_expression(answer) else _last(plain_math(answer))


def _opening_formula(text: str) -> str:
    """The mathematics with which `text` opens, up to any remark in brackets."""
    formula = _FORMULA.match(text)
    return re.split(r"(?<=[\d$%*]) (?:\(|[—–] )", formula[0])[0] if formula else ""


def _ends_in_expression(text: str) -> bool:
    """Whether the last digit is in an expression, which is all of `text` or stands between LaTeX's delimiters."""
    text = text.strip().removesuffix(".")
    if _FORMULA.fullmatch(text):
        return is_expression(text)
    last = deque(_DELIMITED.finditer(text), maxlen=1)
    if not last or re.search(r"\d", text[last[0].end() :]):
        return False
    formula = last[0][1] or last[0][2]
    return bool(re.search(r"\d", formula)) and is_expression(formula)


def _without_other_numbers(text: str) -> str:
    """`text` without its footnotes, citations, stated confidence and the numbers of a list's items."""
    for pattern in (_FOOTNOTE, _CITATION, _CONFIDENCE):
        text = pattern.sub("", text)
    if len(_ITEM_NUMBER.findall(text)) > 1:
        text = _ITEM_NUMBER.sub("", text)
    return text


def _first_sentence(stated: str) -> str:
    """The first sentence after a mark, without any opening decoration or words such as "about"."""
    lead = _LEAD.match(stated)
    if lead:
        stated = stated[lead.end() :]
    return _SENTENCE_END.split(stated, maxsplit=1)[0]


def _unmarked_answer(reply: str, prose: str) -> str:
    """The text in which to look for an unmarked answer: a JSON field such as "answer", or else `prose`.

    It is empty if several fields could be the answer.
    """
    objects = json_objects(reply)
    if not objects:
        return prose
    fields = objects[-1]
    answers = [value for key, value in fields.items() if _ANSWER_KEY.fullmatch(key)]
    if len(answers) == 1 and isinstance(answers[0], str | int | float):
        return str(answers[0])
    if answers:
        return ""
    number_count = sum(type(value) in (int, float) for value in fields.values())
    if number_count > 1 and reply.rstrip("` \n").endswith("}"):
        return ""
    return prose


def _unless_retracted(value: float | None, onwards: str) -> float | None:
    """`value`, or None if the text `onwards` takes it back and does not end on the same number."""
    retraction = _RETRACTION.search(onwards)
    if not retraction:
        return value
    after = plain_math(onwards[retraction.end() :])
    if retraction[0].lower() in ("wait", "actually,", "attendez", "en fait,") and not NUMBER.search(after):
        return None if _RETRACTION.search(after) else value
    return value if _last(after) == value else None


def _exact(number: re.Match[str]) -> float | None:
    """The value of a match of `NUMBER`, or None if it is only a bound, as in "at least 5", or a coordinate."""
    before = number.string[max(0, number.start() - 60) : number.start()]
    if _BOUND_BEFORE.search(before) or _BOUND_AFTER.match(number.string, number.end()):
        return None
    for group in TUPLE.finditer(number.string, number.start() - len(before), number.end() + 60):
        if group.start() < number.end() <= group.end() and not _BRACKETED_THOUSANDS.fullmatch(group[0]):
            return None
    return value_of(number)


def _enclosed(mark: Mark) -> float | None:
    """The number in a box or in tags, which must hold one number, or an equation that ends in one."""
    if is_expression(mark.text, whole=True):
        return None
    stated = re.sub(r"^ ?- ", "-", plain_math(mark.text))
    if stated.count("=") > 1 and re.search(r", |\b(?:or|and)\b", stated):
        return None
    numbers = list(NUMBER.finditer(re.split("[=≈]", stated)[-1]))
    is_formula = re.search(r"\d!|[<>≤≥]|\\[a-z]|\d[a-fpt]\b|\d ?[-+] ?[a-z]\b|\b[a-z] ?[-/] ?\d", stated)
    return _exact(numbers[0]) if len(numbers) == 1 and not is_formula else None


def _leading(sentence: str) -> float | None:
    """The answer in a sentence that starts with a number: "18 eggs for 3 cakes", "18, as ..." or "3 x 6 = 18"."""
    claim = sentence
    reason = _REASON.search(sentence)
    if reason:
        if _ONE_MORE.match(sentence, reason.start()):
            return None
        claim = sentence[: reason.start()]
    if re.search(r"[-+×*/] ?$", claim) and not claim.endswith("**"):
        claim = sentence  # what looked like a reason in brackets is part of a sum
    result = re.split("[=≈]", claim)[-1]
    numbers = list(NUMBER.finditer(result))
    if not numbers:
        return None
    if len(numbers) > 1:
        for other in (numbers[-1], numbers[1]):
            if _UNDECIDED.search(result[numbers[0].end() : other.start()]):
                return None
    return _exact(numbers[0])


def _in_prose(sentence: str, stated: str) -> float | None:
    """The answer in a sentence that starts with words: its number in bold, its result, or its only number."""
    first = NUMBER.search(sentence)
    if first and _BOUND_BEFORE.search(sentence[: first.start()]):
        return None
    if bold := _bold_number(sentence):
        return value_of(bold)
    if "=" in sentence and len(NUMBER.findall(sentence)) == len(NUMBER.findall(stated)):
        return _last(sentence)
    values = {_exact(number) for number in NUMBER.finditer(stated.strip().partition("\n\n")[0])}
    return values.pop() if len(values) == 1 else None


def _last(text: str) -> float | None:
    """The last number, unless its sentence has another in bold."""
    numbers = deque(NUMBER.finditer(text), maxlen=1)
    if not numbers:
        return None
    number = numbers[0]
    sentence = _SENTENCE_END.split(text[max(0, number.start() - 200) : number.end()])[-1]
    bold = _bold_number(sentence)
    if not bold or "=" in sentence.rpartition("**")[2]:
        return _exact(number)
    if _BOUND_BEFORE.search(sentence.partition("**")[0]):
        return None
    return value_of(bold)


def _bold_number(sentence: str) -> re.Match[str] | None:
    """The sentence's number in bold, if it has exactly one."""
    spans = [span for span in _BOLD.findall(sentence) if not span.endswith(":") and NUMBER.match(span)]
    if len(spans) != 1 or len(NUMBER.findall(spans[0])) != 1:
        return None
    return NUMBER.match(spans[0])
