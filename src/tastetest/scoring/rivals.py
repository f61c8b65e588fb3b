"""Whether another number of a reply could as well be its answer as the one that was picked.

A wrong reply often has the right number too, as a step or in a remark. To pick that one would pass it unseen, whereas
a right reply that gives None is marked as one that may be misread. So a pick needs positive support to stand.
"""

import re

from .clues import CONCLUDES, LIST_ITEM, OPENS_A_CONCLUSION, Pick, figure_of, follows_from, mentions_in
from .numbers import NUMBER_WORDS

_LONG_WORKING = 8  # figures. A working of so many ends in its result, where a short reply often ends in a remark.

# Not "the two numbers", which the question gave.
_IN_WORDS = re.compile(
    rf"(?<!the )(?<!all )(?<!these )(?<!each )(?<!no )(?<!this )(?<!\()"
    rf"\b(?:none|half(?! of)|{'|'.join(NUMBER_WORDS)})\b",
    re.I,
)
# Words that set a number against the others of its own sentence, and those that also set a sentence against the rest.
_CONTRAST = re.compile(r"\b(?:could be|might|though|although|whereas|used to|otherwise|no need)\b", re.IGNORECASE)
_ASIDE = re.compile(
    rf"{_CONTRAST.pattern}|\A\W*?\(|['’]d\b|\b(?:if|without|would|could|but|instead|ignoring"
    r"|for (?:reference|comparison)|by the way|note that|remember|careful|don['’]t)\b",
    re.IGNORECASE,
)
_OF_THE = re.compile(rf"(?:{_IN_WORDS.pattern}) (?:out )?of (?:the |these |his |her |their )?\Z", re.IGNORECASE)
_LEADS_ON = re.compile(rf"{CONCLUDES.pattern}|\b(?:leaving|hm+,|wait,|actually,)", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[,.:;\n]| (?:and|but) ")
_OWN_WORDS = re.compile(r"\A[^,.:;\n]*")  # as in "11 pens in total"


def is_contested(pick: Pick) -> bool:
    """Whether the number that the clues picked from prose has a rival which nothing rules out."""
    number, sentence = pick
    figure, text = figure_of(number), sentence.text
    head, rest = sentence.before + text[: number.end()], text[number.end() :] + sentence.after
    is_bold = number.start("digits") in sentence.bold
    earlier = {mention.figure for mention in sentence.earlier} - {figure}
    is_restated = bool(sentence.earlier) and sentence.earlier[-1].figure == figure
    if _OF_THE.search(text, 0, number.start()):
        return True  # "None of the 5 passed."
    if not pick.is_worked_out and not OPENS_A_CONCLUSION.match(text):
        if earlier and _ASIDE.search(text):
            return True  # "It costs $35. It used to be $50."
        if _CONTRAST.search(text, sentence.numbers[0].end(), number.start()):
            return True  # "It is 17, though it could be 19."
        if not (is_bold or is_restated or CONCLUDES.search(text)) and len(sentence.earlier) < _LONG_WORKING:
            if _has_a_rival_in_words(head):
                return True  # "Three attempts lock it. Try again after 5 minutes."
            if earlier and not follows_from(figure, sentence.earlier):
                return True  # "It had 365 days. Only leap years have 366."
    conclusion = _LEADS_ON.search(_OWN_WORDS.sub("", rest))
    if conclusion and not is_bold and _IN_WORDS.search(conclusion.string, conclusion.end()):
        return True  # "That gives 14. We round up, so order fifteen."
    return goes_on(head, rest, needs_a_conclusion=not (is_bold and LIST_ITEM.match(text)))


def _has_a_rival_in_words(head: str) -> bool:
    """Whether a number in words is in an earlier clause, unlike in "Two tickets cost $12"."""
    earlier = _IN_WORDS.search(head)
    return bool(earlier and _CLAUSE_END.search(head, earlier.end(), len(head.rstrip("0123456789.,"))))


def goes_on(head: str, rest: str, *, needs_a_conclusion: bool = True) -> bool:
    """Whether the `rest` of a reply concludes with a new figure, and never returns to the last one of its `head`."""
    seen = [mention.figure for mention in mentions_in(head)]
    later = [mention for mention in mentions_in(rest) if not mention.is_operand]
    new = [mention for mention in later if mention.figure not in seen]
    if not seen or not new or any(mention.figure == seen[-1] for mention in later):
        return False
    return not needs_a_conclusion or bool(_LEADS_ON.search(_OWN_WORDS.sub("", rest[: new[-1].start])))
