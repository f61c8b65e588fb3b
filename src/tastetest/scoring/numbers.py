"""Which of the numbers in a reply is its answer."""

import re
from collections import deque

from .marks import Mark, marks
from .quantities import NUMBER, plain_math, value_of
from .readers import reader

_NOUNS = "answer|r[ée]ponse|(?<=final )result|r[ée]sultat final"
# "#### 18", but not a Markdown heading.
_HASHES = re.compile(r"#### ?(?=[-−–$€£ ]{0,3}\d(?:[^\n]{0,40}\s*+\Z|[^\nA-Za-z]{0,40}\n))(?!\d+\. \w)")
_ITEM_NUMBER = re.compile(r"^[ #*]{0,8}\d{1,2}[.)] (?=\S)", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,40})\*\*(?!:)")

# What may stand between a mark and its number.
_LEAD = re.compile(
    r"(?:[\s*_`\"'$€£¥₹:=≈(\[{>]|- |[a-z] ?="
    r"|(?:about|approximately|around|exactly|therefore|thus|environ|donc|de)\b)*+",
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


@reader
def final_number(text: str) -> float | None:
    """The number that a reply gives as its answer, or None if that is not one plain number.

    A marked answer comes first: `\\boxed{18}`, `#### 18`, "Answer: 18" or "the answer is 18". Without one,
    it is the last number. Signs, fractions, digit groups and powers are read; an exponent on a unit is not
    taken for a number. Sums and roots are never worked out.
    """
    if len(_ITEM_NUMBER.findall(text)) > 1:
        text = _ITEM_NUMBER.sub("", text)
    text = _HASHES.sub(" Final answer: ", text)
    found = sorted(marks(text, _NOUNS), key=lambda mark: (mark.is_final, mark.start), reverse=True)
    for mark in found:
        if mark.is_enclosed:
            return _enclosed(mark)
        stated = plain_math(mark.text)
        lead = _LEAD.match(stated)
        start = lead.end() if lead else 0
        sentence = _SENTENCE_END.split(stated[start:], maxsplit=1)[0]
        if NUMBER.match(sentence):
            return _leading(sentence)
        if mark.is_sentence and mark is not found[-1] and not _DENIAL.match(sentence):
            continue  # a remark about an answer given earlier
        if _DENIAL.match(sentence):
            break
        if NUMBER.search(sentence) and not _NO_ANSWER.search(sentence):
            return _in_prose(sentence, stated)
        if _NO_ANSWER.search(sentence):
            return None
    return _last(plain_math(text))


def _enclosed(mark: Mark) -> float | None:
    """A box holds one number, or an equation that ends in one."""
    stated = re.sub(r"^ ?- ", "-", plain_math(mark.text))
    if stated.count("=") > 1 and re.search(r", |\b(?:or|and)\b", stated):
        return None
    numbers = list(NUMBER.finditer(re.split("[=≈]", stated)[-1]))
    is_formula = re.search(r"\d!|[<>≤≥]|\\[a-z]|\d[a-f]\b|\d ?[-+] ?[a-z]\b|\b[a-z] ?[-/] ?\d", stated)
    return value_of(numbers[0]) if len(numbers) == 1 and not is_formula else None


def _leading(sentence: str) -> float | None:
    """The sentence starts with a number: "18 eggs for the 3 cakes", "18, as 3 x 6 = 18" or "3 x 6 = 18"."""
    reason = _REASON.search(sentence)
    if reason and _ONE_MORE.match(sentence, reason.start()):
        return None
    claim = sentence[: reason.start()] if reason else sentence
    if re.search(r"[-+×*/] ?$", claim):  # the bracket is part of a sum
        claim = sentence if not claim.endswith("**") else claim
    numbers = list(NUMBER.finditer(re.split("[=≈]", claim)[-1]))
    if not numbers:
        return None
    first = numbers[0]
    if len(numbers) > 1 and _UNDECIDED.search(first.string[first.end() : numbers[-1].start()]):
        return None
    if len(numbers) > 1 and _UNDECIDED.search(first.string[first.end() : numbers[1].start()]):
        return None
    return value_of(first)


def _in_prose(sentence: str, stated: str) -> float | None:
    """Words come between the mark and the number, so a second number leaves a doubt."""
    if bold := _bold_number(sentence):
        return value_of(bold)
    if "=" in sentence and len(NUMBER.findall(sentence)) == len(NUMBER.findall(stated)):
        return _last(sentence)
    values = {value_of(number) for number in NUMBER.finditer(stated.strip().partition("\n\n")[0])}
    return values.pop() if len(values) == 1 else None


def _last(text: str) -> float | None:
    """The last number, unless its sentence has another in bold."""
    for number in deque(NUMBER.finditer(text), maxlen=1):
        sentence = _SENTENCE_END.split(text[max(0, number.start() - 200) : number.end()])[-1]
        bold = _bold_number(sentence)
        return value_of(bold if bold and "=" not in sentence.rpartition("**")[2] else number)
    return None


def _bold_number(sentence: str) -> re.Match[str] | None:
    spans = [span for span in _BOLD.findall(sentence) if not span.endswith(":") and NUMBER.match(span)]
    return NUMBER.match(spans[0]) if len(spans) == 1 and len(NUMBER.findall(spans[0])) == 1 else None
