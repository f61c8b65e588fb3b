"""Which number prose gives as its answer, where nothing marks one. The text is in `plain_math`'s notation.

This finds the sentences that may hold the answer, and rules out a reply that has none. `clues` then weighs the numbers.
"""

import re

from .clues import (
    CONCLUDES,
    EQUALS,
    LIST_ITEM,
    OPENS_A_CONCLUSION,
    SUPPOSES,
    Pick,
    bold_numbers,
    choose,
    figure_of,
    mentions_in,
)
from .numbers import NUMBER, NUMBER_WORDS, exact_value
from .rivals import is_contested

SENTENCE_END = re.compile(r"[.!?](?!\S)|[\n。]")
_SENTENCE = re.compile(r"(?>(?:[^.!?\n。]|[.!?](?![*_]*(?!\S)))+)(?:[.!?][*_]*)?")
_MAX_CHARS = 10_000  # of a reply's end, and of its start
_LAST_LINES_CHARS = 400
_MAX_REMARKS = 5

_CHECK = re.compile(
    r"\b(?:check|v[eé]rif|plug|substitut|sustitu|compr(?:o|ue)b"
    r"|make sense|(?:make|be) sure|confirm)|kontroll|efect(?:o|ivamente)|en effet|tatsächlich\b|probe\b|prüf|einsetz",
    re.IGNORECASE,
)
_UNSOLVED = re.compile(r"\d[xyz] [-+] \d+ = \d+\W*\Z")
_SOLVED = re.compile(r"(?<![\d/] )(?<!/)\b[a-z] = \$?\d[\d.,]*\W*\Z")
_SOLVES = re.compile(r"(?:^|[:,] |\$)\W*[a-zA-Z] ?=")  # "y = 3 + 5", where a check has no unknown
# "x = 2 and y = 3", "1 in 6", and "3/8, or 37.5%", of which either may be what was asked for.
TWO_ANSWERS = re.compile(
    r"\b[a-z]_?[\d₁]? ?= ?[^\s=]+(?:,| and| or| et| ou| und| oder| y| または) [$*]*[a-z]_?[\d₂]? ?=(?![^=]*=)"
    r"|\d (?:in|out of) \d{1,3}[.*]*\Z"
    r"|\b(?:are|were) [-$]?[\d.,/]+ and [-$]?[\d.,/]+(?:, respectively)?\.?\Z"
    r"|\d[*%]*(?: [^\W\d]+\**)?,? (?:or|ou|i\.e\.,?|that is,|which is (?:equal|equivalent) to|soit)"
    r"(?: (?:about|approximately|environ|roughly|equivalently,?))? [*$]*[\d.,/]+[^\d=]{0,20}\Z"
)
_REFUSAL = re.compile(
    r"\b(?:can['’]t|cannot|[Uu]nable to|(?:impossible|not possible) to) (?:be |\w+ly )?"
    r"(?:determine|answer|calculate|compute|solve|provide an? \w+ answer)"
    r"|\bkeine (?:genaue|konkrete|eindeutige) (?:Antwort|Zahl)|\b(?:unmöglich|nicht möglich), "
    r"|\b(?:[Nn]o (?:se puede|podemos|es posible)|imposible) (?:determinar|calcular|responder|dar)"
    r"|\b(?:impossible|pas possible|ne (?:peut|pouvons) pas) (?:de )?(?:déterminer|calculer|répondre)"
    r"|\bI(?: can['’]t| cannot| couldn['’]t| don['’]t (?:have|know)|(?:['’]m| am) (?:unable|not able))"
    r"|\b[Nn]o (?:real )?solution|solutions are|\A(?:Error|C(?:ould|an) you)\b"
    r"|\b[Jj]e ne peux pas|\bnicht (?:berechnen|beantworten|bestimmen)"
    r"|\bsuficiente información|无法确定|[Нн]едостаточно данных"
    r"|(?:not|n['’]t) (?:have |give |provide )?enough information"
    r"|\b(?:context|document|passage|excerpt)s? do(?:es)?(?: not|n['’]t) (?:say|mention|specify|state)"
)
# The end of a reply that was cut off: in a sum, or in words that follow its last line or sentence with a number.
_CUT_OFF = re.compile(
    r"(?:[=×+:,]|= | -|\([^()\n]*|\n=[^=\n]*\+[^=\n]*"
    r"|\b(?:the|by|gives|is|to|of|and)|=.*(?:\n|\. [A-Z])[^\d]{0,300}[^\W\d])\Z"
)
# A reply that ends by saying what is to be done, or by putting the question again.
_ANNOUNCES = re.compile(
    r"\A\W*First, |\b(?:(?:we need to|let['’]s) (?:find|calculate|determine)|we (?:can )?(?:multiply|divide|subtract)"
    r"|do this by)\b(?!.*\b(?:is|are|gets?|getting|giv\w+|leav\w+|that)\b)"
)
_GOES_ON = re.compile(r"\b(?:Now|Next),? (?:let['’]s|we (?:need to|can|will)) (?!check|verify)[^.\n]*[.:]?\s*\Z")
_BREAKS_OFF = re.compile(r"(?: [^\W\d]+){4} ?\Z")  # well past its number, and with no full stop
_ASKS_AGAIN = re.compile(r"\b(?:how m(?:any|uch)|wie viele?|cuánt[oa]s?|combien)\b[^.?!]{0,200}\?\W*\Z", re.IGNORECASE)
_IN_WORDS = "|".join(["no", "half", *NUMBER_WORDS])
# "So it takes one hour", after a working that ends in "= 60".
_CONCLUDES_IN_WORDS = re.compile(
    r"\b(?:So|Thus|Therefore|Hence|Donc|Ainsi|Daher|Somit|Por lo tanto)\b[^.\n]{0,100}"
    rf"\b(?:{_IN_WORDS})\b|\bSince [^.\n]{{0,100}}n['’]t \w+ any\b"
)
# "..., so he can buy one ticket", and "He saves nothing, if he buys 18".
_ANSWERS_IN_WORDS = re.compile(
    rf", so \D*\b(?:{_IN_WORDS})\b\D*\Z|\A\D*\b(?:no|nothing|kein\w*|nichts|nada|rien)\b\D*, (?:if|wenn|si) "
)


def concluded_number(text: str) -> float | None:
    """The value of a reply's `conclusion`."""
    pick = conclusion(text)
    return exact_value(pick.number) if pick else None


def conclusion(text: str) -> Pick | None:
    """The number that a reply ends on, or that it opens with and then explains. None if that is in doubt."""
    if len(text) > 2 * _MAX_CHARS:
        text = f"{text[:_MAX_CHARS].rpartition(' ')[0]}\n{text[-_MAX_CHARS:].partition(' ')[2]}"
    sentences = _sentences(text)
    for _ in range(_MAX_REMARKS):
        if len(sentences) < 2 or not _is_a_remark(sentences[-1][0], text[: sentences[-1].start()]):
            break
        sentences.pop()
    if not sentences or _is_unanswered(text, sentences[-1]) or _may_end_in_a_check(sentences):
        return None
    if TWO_ANSWERS.search(sentences[-1][0]):
        return None
    in_bold = [sentence for sentence in sentences if bold_numbers(sentence[0])]
    pick = choose(text, sorted({sentence.span() for sentence in [sentences[0], *in_bold[-1:], *sentences[-2:]]}))
    return pick if pick and not is_contested(pick) else None


def answer_in(sentence: str, before: str) -> re.Match[str] | None:
    """The number that one sentence gives as its answer, after the working `before` it. None if that is in doubt."""
    if TWO_ANSWERS.search(sentence):
        return None
    before = before[-_MAX_CHARS:] + "\n"
    pick = choose(before + sentence, [(len(before), len(before + sentence))], is_marked=True)
    return pick.number if pick else None


def ends_in_other_bold(text: str, value: float) -> bool:
    """Whether the last sentence with a number asserts another than `value` in bold type."""
    closing = last_sentence(text)
    if SUPPOSES.search(closing) or LIST_ITEM.match(closing):
        return False
    bold = bold_numbers(closing)
    return bool(bold) and value not in map(exact_value, bold)


def _may_end_in_a_check(sentences: list[re.Match[str]]) -> bool:
    """Whether the words or the figures of a closing sum suggest that it only tests an earlier result."""
    if len(sentences) < 2:
        return False
    earlier, closing = sentences[-2:]
    if not EQUALS.search(closing[0]) or _SOLVES.search(closing[0]):
        return False
    if _CHECK.search(closing.string, earlier.end(), closing.end()):
        return True
    if _UNSOLVED.search(closing[0]):  # it may also set the next exercise
        return True
    if CONCLUDES.search(closing.string, earlier.end(), closing.end()):
        return False
    *operands, result = map(figure_of, NUMBER.finditer(closing[0]))
    if _SOLVED.search(earlier[0]):  # "x = 7", and then a sum with 7 in it
        return mentions_in(earlier[0])[-1].figure in operands
    start, *others = map(figure_of, NUMBER.finditer(earlier[0]))
    return "=" in earlier[0] and result == start and set(operands) == set(others)  # the same sum, backwards


def _is_a_remark(sentence: str, before: str) -> bool:
    """Whether a closing sentence is an offer, or a supposition or an aside that follows an answer in bold."""
    if sentence.rstrip("*_").endswith("?"):
        return True
    is_aside = SUPPOSES.search(sentence) or sentence.lstrip().startswith("(")
    return bool(is_aside and bold_numbers(before) and not bold_numbers(sentence))


def _is_unanswered(text: str, closing: re.Match[str]) -> bool:
    """Whether a reply refuses, is cut off, or has no conclusion in `closing`, its last sentence with a number."""
    sentence, after = closing[0], text[closing.end() :]
    is_a_step = LIST_ITEM.match(sentence) or "=" in after or "?\n" in after
    is_concluded = OPENS_A_CONCLUSION.match(sentence) and sentence.rstrip("*_").endswith(".") and not is_a_step
    if sentence.rstrip("*_").endswith("?") or _REFUSAL.search(text, closing.start() if is_concluded else 0):
        return True
    if bold_numbers(text):
        return False
    if (
        _CONCLUDES_IN_WORDS.search(after)
        or _GOES_ON.search(after)
        or (_ANNOUNCES.search(sentence) and not EQUALS.search(sentence))
        or (sentence.startswith(" First, ") and not CONCLUDES.search(sentence))
    ):
        return True
    if is_concluded:
        return False
    is_worked_out = EQUALS.search(sentence) or CONCLUDES.search(sentence)
    is_in_a_working = "\n" in text[: closing.start()].strip() and (after or not is_worked_out)
    breaks_off = is_in_a_working and _BREAKS_OFF.search(text[-_LAST_LINES_CHARS:])
    is_cut_off = breaks_off or _CUT_OFF.search(text[-_LAST_LINES_CHARS:])
    return bool(is_cut_off or _ASKS_AGAIN.search(after) or _ANSWERS_IN_WORDS.search(sentence))


def _sentences(text: str) -> list[re.Match[str]]:
    """The sentences that have a number."""
    return [found for found in _SENTENCE.finditer(text) if NUMBER.search(found[0])]


def last_sentence(text: str) -> str:
    """The last sentence that has a number, or an empty one."""
    sentences = _sentences(text[-_MAX_CHARS:])
    return sentences[-1][0] if sentences else ""
