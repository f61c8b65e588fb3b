"""Whether another number of a reply could as well be its answer as the one that was picked.

A wrong reply often has the right number too, as a step or in a remark. To pick that one would pass it unseen, whereas
a right reply that gives None is marked as one that may be misread. So a pick stands only if every other number is
accounted for, whatever the clues weigh. A step may still be what was asked for, which `open_claims` is about.
"""

import re
from collections.abc import Callable, Iterable
from itertools import takewhile

from .clues import (
    CONCLUDES,
    EQUALS,
    OPENS_A_CONCLUSION,
    Mention,
    Pick,
    bold_numbers,
    figure_of,
    follows_from,
    is_known,
    is_near,
    is_stated,
    is_subordinate,
    mentions_in,
    sets_the_scene,
)
from .numbers import NUMBER, NUMBER_WORDS, exact_value

_LONG_WORKING = 8  # figures. A working of so many ends in its result, where a short reply often ends in a remark.

# Not "the two numbers", which the question gave.
_IN_WORDS = re.compile(
    rf"(?<!the )(?<!all )(?<!these )(?<!each )(?<!no )(?<!this )(?<!\()"
    rf"\b(?:none|half(?! of)|(?:twice|double) that|a dozen|{'|'.join(NUMBER_WORDS)})\b(?! of which)",
    re.I,
)
_ASIDE = re.compile(
    r"\A\W*?\(|['’]d\b|\b(?:if|without|would|could|might|but|instead|ignoring|though|although|whereas|used to"
    r"|otherwise|no need|for (?:reference|comparison)|by the way|note that|remember|careful|don['’]t)\b",
    re.IGNORECASE,
)
# Words with which a reply may say that there is no answer, leave the work to its reader, or give a sign.
_DOUBTS = re.compile(
    r"\b(?:no|never|nothing|but|cannot|might|claims?|for example|let(?! me know)"
    r"|(?:loss|deficit) of|below zero|see \w+ \d+)\b"
    r"|n['’]t\b(?! hesitate)|\A\W*to \w+ this",
    re.IGNORECASE,
)
_OF_THE = re.compile(rf"(?:{_IN_WORDS.pattern}) (?:out )?of (?:the |these |his |her |their )?\Z", re.IGNORECASE)
_LEADS_ON = re.compile(rf"{CONCLUDES.pattern}|\b(?:but|leaving|hm+,|wait,|actually,)", re.IGNORECASE)
_ANSWER_END = re.compile(r"[,.:;](?!\d)|[(\n]| (?:and|but) ")
_EXACTLY = re.compile(r"\b(?:exactly|precisely|exact value:?) [*$]*", re.IGNORECASE)
_ENDS_ITS_LINE = re.compile(r"[.*]*\n")
_IS_A_LABEL = re.compile(r"(?:final )?answer(?: is)?\W+\d[\d.,/]*(?: ?[^\s\d]+){0,2}\Z", re.IGNORECASE)
_FIRST_SENTENCE = re.compile(r"\A\s*.*?(?=[.!?]\s|\n|\Z)")
_LEAD_IN = re.compile(r"(?:[^.!?\n]*:\s+)?[^.!?\n]*\Z")  # a sentence so far, with any line that introduces it
_LEAD_IN_CHARS = 300
_CLAUSE_END = re.compile(r"[,.:;\n]| (?:and|but) ")
_ONLY_BOLD = re.compile(r"\W*\*\*[^*:]{1,30}\*\*\W*")
_OPENS_IN_BOLD = re.compile(r"\s*\*\*[-$€£]*\d(?:[^\n.]|\.\d)*")
_SUMS_UP = re.compile(rf"{CONCLUDES.pattern}|\A\W*also\b(?!,)|\b(?:final(?:ly)?|in conclusion|all together)\b", re.I)
_OWN_WORDS = re.compile(r"\A[^,.:;\n]*")  # as in "11 pens in total"
# A word that may say what a number counts, unlike those that only join sums.
_NAMING_WORD = re.compile(
    r"(?<![\w\\])(?!(?:step|first|second|third|next|then|now|finally|so|thus|therefore|and|we|gets?|is|gives|x)\b)"
    r"(?!a:)[^\W\d_]",
    re.IGNORECASE,
)


def open_claims(pick: Pick, case: Callable[[], str]) -> list[float]:
    """The other numbers that a reply states, unless it opens with the pick or concludes its working with it.

    Only the question shows which of them is its answer: "There are 12 cows. That leaves 20 - 12 = 8 chickens."
    """
    number, sentence = pick
    reply, start = sentence.before + sentence.text + sentence.after, len(sentence.before)
    value, mentions = exact_value(number), mentions_in(reply)
    opening = _OPENS_IN_BOLD.match(reply)
    if not _NAMING_WORD.search(reply) or (opening and len(NUMBER.findall(opening[0])) == 1 and not start):
        return []
    operands = {mention.start for mention in mentions if mention.is_operand}
    stated = [each for each in NUMBER.finditer(reply) if each.start("digits") not in operands]
    starts = _result_starts(mentions)
    results = [each for each in stated if each.start("digits") in starts]
    claims = []
    for other in stated:
        is_in_its_clause = start <= other.start() < start + len(sentence.text) and " and " not in sentence.text
        if other in results or not (is_in_its_clause and is_subordinate(other)):
            claims.append(other)
    if _concludes_a_working(pick, stated, results):
        # What is left is an opening that is neither given nor worked out, as in "Raj gets $12 back. They cost
        # 2 + 6 = **$8**.", and what the conclusion goes on to say, as in "So she has read 80, leaving 120."
        claims = [each for each in claims if not (sets_the_scene(each) or is_subordinate(each))]
        clause_end = _CLAUSE_END.search(reply, start + number.end())
        rest = range(clause_end.end() if clause_end else len(reply), start + len(sentence.text))
        later = [each for each in claims if each.start() in rest]
        end = len(_FIRST_SENTENCE.findall(reply)[0])
        opening_claims = [each for each in claims if each.start() < end and each not in results]
        given = {mention.figure for mention in mentions_in(case())} if opening_claims else set()
        claims = [each for each in opening_claims if figure_of(each) not in given] + later
    return other_values(claims, value) + [claim for claim in _claims_in_words(pick, case) if claim != value]


def _claims_in_words(pick: Pick, case: Callable[[], str]) -> list[float]:
    """The numbers in words in the pick's sentence that its case did not give, and those after that sentence."""
    own, later = (_IN_WORDS.findall(text.lower()) for text in (pick.sentence.text, pick.sentence.after))
    claims = later
    if own and not EQUALS.search(pick.sentence.text):
        given = {"one", *re.findall(r"\w+", f"{case()} {pick.sentence.before}".lower())}
        claims = [word for word in own if word not in given] + later
    return [float(NUMBER_WORDS[word]) for word in claims if word in NUMBER_WORDS]


def _concludes_a_working(pick: Pick, stated: list[re.Match[str]], results: list[re.Match[str]]) -> bool:
    """Whether the pick is the last result and in bold type, or else is said again as a conclusion."""
    number, sentence = pick
    value, start = exact_value(number), len(sentence.before)
    is_bold = value in map(exact_value, bold_numbers(sentence.before + sentence.text + sentence.after))
    if is_bold and value in map(exact_value, results[-1:]):
        return True
    if EQUALS.search(sentence.text) or is_known(number):
        return False
    elsewhere = [each for each in stated if not start <= each.start() < start + len(sentence.text)]
    last_result = [each for each in elsewhere if each in results][-1:]
    is_concluded = not sentence.earlier or _SUMS_UP.search(sentence.text, 0, number.start())
    is_restated = value in map(exact_value, last_result + elsewhere[-1:])
    return is_restated and bool(is_concluded or not _NAMING_WORD.search(sentence.text))


def claims_after(text: str, answer: float | None, *, is_plain: bool) -> list[float]:
    """What a text claims after the clause of its marked answer, unless it ends on that answer as an explanation does.

    "Answer: $35 is tempting, but each pays $30."
    """
    own = next((number for number in NUMBER.finditer(text) if exact_value(number) == answer), None)
    clause_end = _ANSWER_END.search(text, own.end()) if own else None
    if not clause_end:
        return []
    head, rest = text[: clause_end.start()], text[clause_end.start() :]
    if is_plain and _ENDS_ITS_LINE.match(rest) and _IS_A_LABEL.match(head) and not goes_on(head, rest):
        return []  # what follows is a source or an explanation
    results = _result_starts(mentions_in(text))
    later = NUMBER.finditer(text, clause_end.end())
    results |= {found.end() for found in _EXACTLY.finditer(text)}
    claims = [each for each in later if each.start("digits") in results or not is_subordinate(each)]
    last = [each for each in claims if not sets_the_scene(each)][-1:]
    return [] if answer in map(exact_value, last) else other_values(claims, answer)


def claims_before(text: str, rest: str, answer: float | None, *, is_plain: bool) -> list[float]:
    """What the `text` before a marked answer claims, if the mark may be about something else.

    It may if it is in an aside, or not `is_plain`, unless it repeats the result that the text has just reached.
    """
    lead = _LEAD_IN.search(text[-_LEAD_IN_CHARS:].rstrip("$\\[ \n"))
    assert lead
    if is_plain and not _ASIDE.search(lead[0].lstrip() + _FIRST_SENTENCE.findall(rest)[0]):
        return []
    earlier = text[: text.rfind(lead[0])]
    stated = [each for each in NUMBER.finditer(earlier) if not is_subordinate(each)]
    results = _result_starts(mentions_in(earlier))
    reached = [each for each in NUMBER.finditer(earlier) if each.start("digits") in results][-1:] + stated[-1:]
    return [] if answer in map(exact_value, reached) else other_values(stated, answer)


def _result_starts(mentions: list[Mention]) -> set[int]:
    return {mention.start for mention in mentions if mention.is_result}


def other_values(numbers: Iterable[re.Match[str]], answer: float | None) -> list[float]:
    return [value for value in map(exact_value, numbers) if value is not None and value != answer]


def is_contested(pick: Pick) -> bool:
    """Whether the number that the clues picked from prose has a rival which nothing rules out."""
    number, sentence = pick
    text, figure, value = sentence.text, figure_of(number), exact_value(number)
    head, rest = sentence.before + text[: number.end()], text[number.end() :] + sentence.after
    if _OF_THE.search(text, 0, number.start()):
        return True  # "None of the 5 passed."
    if goes_on(head, rest):
        return True
    mentions = mentions_in(head)
    results = [mention.figure for mention in mentions if mention.is_result]
    is_aside = bool(sentence.earlier and _ASIDE.search(text)) and not OPENS_A_CONCLUSION.match(text)
    if is_aside and [figure] != results[-1:]:
        return True  # "It costs $35. It used to be $50."
    bold = set(map(exact_value, bold_numbers(head + rest)))
    if len(bold) == 1 and (value in bold or sentence.bold):  # "It is **$96**. With tax, it is $104."
        is_a_heading = not sentence.before.strip() and _ONLY_BOLD.fullmatch(text)
        return value not in bold or (not is_a_heading and goes_on(head, sentence.after, needs_a_conclusion=False))

    later = _OWN_WORDS.sub("", rest)
    conclusion = _LEADS_ON.search(later)
    if conclusion and _IN_WORDS.search(later, conclusion.end()):
        return True  # "That gives 14. We round up, so order fifteen."
    is_result = bool(results and is_near(figure, results[-1])) or _ends_a_sum_in_words(pick, mentions)
    ends_a_working = len(sentence.earlier) >= _LONG_WORKING or (is_result and not is_aside)
    if not (is_result or ends_a_working) and (_DOUBTS.search(head + rest) or _has_a_rival_in_words(head, later)):
        return True
    return _has_a_rival_in_digits(pick, is_result=is_result, ends_a_working=ends_a_working)


def _ends_a_sum_in_words(pick: Pick, mentions: list[Mention]) -> bool:
    """Whether a conclusion gives what one step makes of earlier figures: "4 red and 7 blue, for a total of 11"."""
    number, sentence = pick
    if not (CONCLUDES.search(sentence.text, 0, number.start()) or OPENS_A_CONCLUSION.match(sentence.text)):
        return False
    figure = figure_of(number)
    return follows_from(figure, list(takewhile(lambda mention: mention.figure != figure, mentions)))


def _has_a_rival_in_digits(pick: Pick, *, is_result: bool, ends_a_working: bool) -> bool:
    """Whether the reply claims another number that is no step towards the pick: "It is $49, so $50 covers it"."""
    number, sentence = pick
    reply, start = sentence.before + sentence.text + sentence.after, len(sentence.before)
    steps = set()
    if is_result:
        steps = {mention.figure for mention in mentions_in(reply) if mention.is_result or mention.is_operand}
    if ends_a_working:
        steps |= {mention.figure for mention in sentence.earlier}
    for other in NUMBER.finditer(reply, start if ends_a_working else 0):
        if exact_value(other) == exact_value(number) or figure_of(other) in steps:
            continue
        if not start <= other.start() < start + len(sentence.text):
            return True
        is_an_input = is_result and 0 < other.start() < start + number.start() and not is_stated(other)
        if not (is_an_input or is_subordinate(other) or (ends_a_working and sets_the_scene(other))):
            return True
    return False


def _has_a_rival_in_words(head: str, later: str) -> bool:
    """Whether a number in words is in another clause, unlike in "Two tickets cost $12"."""
    earlier = _IN_WORDS.search(head)
    is_earlier = earlier and _CLAUSE_END.search(head, earlier.end(), len(head.rstrip("0123456789.,")))
    return bool(is_earlier or _IN_WORDS.search(later))


def goes_on(head: str, rest: str, *, needs_a_conclusion: bool = True) -> bool:
    """Whether the `rest` of a reply concludes with a new figure, and never returns to the last one of its `head`."""
    seen = [mention.figure for mention in mentions_in(head)]
    later = [mention for mention in mentions_in(rest) if not mention.is_operand]
    new = [mention for mention in later if mention.figure not in seen]
    if not seen or not new or any(mention.figure == seen[-1] for mention in later):
        return False
    return not needs_a_conclusion or bool(_LEADS_ON.search(_OWN_WORDS.sub("", rest[: new[-1].start])))
