"""Which of a text's numbers is its answer, going by the clues for and against each one.

The last number is often a remark, as in "$60 after a 25% discount", and no one clue is safe. So each has a weight, and
a number is the answer only if it leads all others, and zero, by `_LEAD_NEEDED`. The weights were fitted on models'
replies in seven languages, with a wrong number costing more than none. `benchmarks/final_number.py` measures them.
"""

import re
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

from .numbers import NUMBER
from .text import DIGITS, ungroup

_LEAD_NEEDED = 4
_MAX_NUMBERS = 24  # of one sentence
_NEARBY_CHARS = 40
_RECENT_MENTIONS = 6
_LONGEST_SIGN_OFF = 150

Clues = list[tuple[int, object]]
"""Each clue's weight, and whether it is there."""

_BOLD = re.compile(r"\*\*(?!(?:[A-ZÉ][a-z]+ )\d+[:.*])([^*\n]{0,200}[^*\n: ])\*\*(?!:)")  # not "**Step 2**"
EQUALS = re.compile(r"[=≈]")
_IN_ORDER_TO = r"(?<!need )(?<!needs )(?<!has )(?<!have )(?<!had )to (?!be\b|give|equal|about|approx|a |the )"
PREPOSITION = (
    r"\b(?:(?<!left )(?<!up )with|(?<!results )(?<!resulting )in|(?<!arrive )at|for|after|over|on|from|per|during"
    rf"|across|among|within|pour|en|dans|après|avec|{_IN_ORDER_TO}(?!get|make|obtain)[a-z]+)"
)


def _ending(words: str) -> re.Pattern[str]:
    """A pattern for these words just before a number."""
    return re.compile(rf"(?:{words})(?: (?:about|around|approximately|environ|etwa|donc|also))?[ *$€£−-]*\Z", re.I)


_AFTER_EQUALS = _ending("[=≈]")
_STATED = _ending(
    r"[:：是为為]|\b(?:is|are|was|be|costs?|equals?|comes to|left with|gets?|gives?(?: us)?"
    r"|est|sont|soit|donne|uns|obtenemos|obtenons"
    r"|(?:est|sera|serait|était|es|será|sería|era|fue)(?: donc)? de|es|son|da"
    r"|ist|sind|beträgt|ergibt|равн\w+|состав\w+)"
)
_LAST_STEP = _ending(
    r"\b(?:total(?: \w+)? (?:of|to|de)|insgesamt|gesamt\w+ von"
    r"|round(?:s|ed|ing)?(?: \S+){0,2} to|leaving(?: \w+ with)?)"
)
_KNOWN = _ending(
    r"\b(?:the|all|these|those|his|(?<!take )(?<!takes )(?<!cost )her|their|after [a-z]+ing"
    r"|les|ces|ses|des|aux|los|las|sus|die|den|der|alle|seine\w?|ihre\w?)"
    r"(?: (?:first|last|next|other|remaining|ersten|letzten|verbleibenden|restlichen|primer[oa]s|últim[oa]s))?"
)
_SETTING = _ending(
    rf"(?:{PREPOSITION}|\b(?:before|avant|antes de|pendant|sur|entre|für|nach|mit|bei|innerhalb von"
    r"|para|por|con|durante|después de|за|через|на|в|для|из|после))(?: an?)?"
)
_BELONGS = _ending(r"\b(?:(?<!total )of|by|to|than|worth|von|(?<!total )(?<!es )(?<!est )de)")
_DENIED = _ending(r"\bnot|n['’]t(?: be)?|\bpas")
_OPERATOR = r"(?:[-+×÷/−x·]|(?<!\*)\*(?!\*))"
_OPERAND_AFTER = re.compile(rf"(?: ?[^\W\d]+ | ?[$€%])? ?{_OPERATOR} ?[$(]?\d")
_OPERAND_BEFORE = re.compile(rf"(?:[\w)$€%] {_OPERATOR} |[\d)]{_OPERATOR})[$(]?\Z")
_IS_THE_UNKNOWN = re.compile(rf"(?m)(?:^|(?<=^\$)|(?<=: )|(?<=get )){DIGITS} = [a-zA-Z]+\.?$")  # 89 = w
_IN_TOTAL = re.compile(r"\D{0,30}\b(?:(?:in|en|au) total|altogether|in all|left|more|remaining)\b")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")
_ADJECTIVE = re.compile(r"-(?!mal)[^\W\d]")
_YEAR_OR_ONE = re.compile(r"1|(?:19|20)\d\d")

# The clauses around a sentence's main one.
_PREMISE = re.compile(
    r"\W*(?:\w+(?: \w+){0,2}, )?(?:since|because|as|if|when|with|after|si|comme|puisque|como|wenn|da|если|чтобы) .*, ",
    re.IGNORECASE,
)
_BEFORE_RESULT = re.compile(
    r".*(?:\b(?:so|thus|therefore|hence|to (?:get|give)|which (?:gives|means)"
    r"|donc|ce qui|lo que|dann|entonces)\b|, was\b)",
    re.IGNORECASE,
)
_REASON = re.compile(
    r"\b(?:when|if|since|because|where|assuming|denn|weil|wenn|porque|parce que|puisque|si|s['’]il|если|чтобы)\b"
    r"|, (?:car|da|pues|(?:ya|puesto) que|as|dont|with(?! a total)|um)\b"
    r"|\b(?:that|who) (?:ha[sve]+|is|are|contains?)\b",
    re.IGNORECASE,
)
_PURPOSE = re.compile(
    rf"\b(?:{_IN_ORDER_TO}[a-z]+|(?:by|from|for|after) [a-z]+ing"
    r"|en [a-z]+ant|para [a-z]+r(?:se)?|pour [a-z]+(?:er|ir|re)|afin d)\b"
)
_BRACKETS = re.compile(r"\([^()]*\)")
# A number before this only describes the subject: "The water in the other 24 litres is 15."
_SUBJECT = re.compile(rf"(?<!that)(?<!which) (?:is|are|was|equals|costs?)(?: \w+)? [*$]*{DIGITS}(?: \w+)?\W*\Z")
_AND = re.compile(r"\b(?:and|while(?! \w+ing)|but|et|und|y|и)(?: (?!in |en |for |is |are )\S+){0,6} [*$]*\Z")

# How a sentence stands to those before it.
CONCLUDES = re.compile(
    r"\b(?:so|thus|therefore|hence|total|altogether|we (?:find|get)|donc|ainsi|en r[ée]sum(?:é|en)|en conclusi[oó]n"
    r"|par conséquent|somit|daher|deshalb|damit|insgesamt|zusammen(?:fassend|gefasst)|ergebnis|ergibt"
    r"|por lo tanto|entonces|así que|resultado|portanto|então|quindi|таким образом|итак|следовательно)\b"
    r"|因此|所以|したがって|よって",
    re.IGNORECASE,
)
OPENS_A_CONCLUSION = re.compile(rf"\W*(?:{CONCLUDES.pattern}|also\b(?!,))", re.IGNORECASE)
_THEREFORE = re.compile(r"\W*(?:Therefore|Thus|Hence)\b")
SUPPOSES = re.compile(r"^\W*(?:if|otherwise|assuming|si)\b|\bwould\b", re.IGNORECASE)
_OTHERWISE = re.compile(
    r"\b(?:instead|otherwise|meant|you mean|intended|include[sd]?|however|is added)\b", re.IGNORECASE
)
_REFERS_BACK = re.compile(r"\W*(?:this|that|these|which|esto incluye)\b(?! (?:means|gives|leaves)\b)", re.IGNORECASE)
_HEDGES = re.compile(r"\b(?:maybe|perhaps|might|could be|^option|for comparison)\b", re.IGNORECASE)
_TO_DO = re.compile(
    r"\b(?:we (?:need|know|must)|not possible|question (?:is|est)"
    r"|die frage|müssen wir|um \w+ zu|debemos|nous devons|il faut)\b",
    re.IGNORECASE,
)
_IS_CUT = re.compile(r"[^\W\d] ?\Z")
_IS_AN_ITEM = re.compile(r"(?: *[-*•] [^.]*|.*\|.*|[\w ]{1,20}: \S+)\Z")
_PLANS = re.compile(
    r"\b(?:let['’]s|let (?:us|me)|we|given|first|initially|zuerst|zunächst|d['’]abord|primero)\b|\A\W*to \w+",
    re.IGNORECASE,
)
_EXPLANATION = re.compile(r"\n\n|[\s#*]*(?:here|explanation|reasoning|breakdown|step|solution|why|how)", re.IGNORECASE)


class Mention(NamedTuple):
    """A place where a text has a figure."""

    figure: str
    start: int
    is_result: bool
    """Whether it is all that follows an equals sign."""
    is_operand: bool


class Sentence:
    """A sentence that may hold the answer, with the figures that the text has before it and after it."""

    def __init__(self, text: str, start: int, end: int, mentions: list[Mention]) -> None:
        self.text, self.before, self.after = text[start:end], text[:start], text[end:]
        self.is_marked = False
        self.numbers = _past_the_working(self.text)[-_MAX_NUMBERS:]
        self.figures = set(map(figure_of, self.numbers))
        self.bold = [number.start("digits") for number in bold_numbers(self.text)]
        self.earlier = [mention for mention in mentions if mention.start < start]
        self.later = [mention for mention in mentions if mention.start >= end]
        self.last_result = next((mention.figure for mention in reversed(self.earlier) if mention.is_result), None)
        self.first_seen: dict[str, Mention] = {}
        for mention in self.earlier:
            self.first_seen.setdefault(mention.figure, mention)

    def is_given(self, figure: str) -> bool:
        """Whether the text first has a figure before this sentence, and not as a result."""
        return figure in self.first_seen and not self.first_seen[figure].is_result

    def is_newest(self, figure: str) -> bool:
        """Whether the text has each of this sentence's other figures before it has this one."""
        if not self.figures - {figure} <= self.first_seen.keys():
            return False
        return figure not in self.first_seen or figure == max(
            self.figures, key=lambda each: self.first_seen[each].start
        )

    def is_worked_with(self, figure: str) -> bool:
        """Whether a later sum starts from a figure."""
        return any(mention.figure == figure and mention.is_operand for mention in self.later)


def choose(text: str, spans: list[tuple[int, int]], *, is_marked: bool = False) -> re.Match[str] | None:
    """The answer among the numbers of the sentences at `spans`, of which the last closes the text. None if in doubt."""
    totals: dict[str, tuple[int, re.Match[str]]] = {}
    for number, clues in _candidates(text, spans, is_marked):
        total = sum(weight for weight, is_there in clues if is_there)
        key = "-" * bool(number["minus"]) + figure_of(number)
        if key not in totals or total >= totals[key][0]:
            totals[key] = total, number
    if not totals:
        return None
    (best, number), *others = sorted(totals.values(), key=lambda each: each[0], reverse=True)
    rival = max(others[0][0], 0) if others else 0
    return number if best - rival >= _LEAD_NEEDED else None


def _candidates(text: str, spans: list[tuple[int, int]], is_marked: bool) -> list[tuple[re.Match[str], Clues]]:
    mentions = mentions_in(text)
    *others, closing = [Sentence(text, start, end, mentions) for start, end in spans]
    closing.is_marked = is_marked
    found = []
    for sentence in [*others, closing]:
        for number in sentence.numbers:
            clues = _in_sentence(number, sentence) + _in_working(number, sentence)
            if len(sentence.figures) > 1:
                clues += _among_others(number, sentence)
            if sentence is closing:
                clues += _as_conclusion(number, closing, others)
            else:
                clues += _as_earlier_answer(number, sentence, closing)
            found.append((number, clues))
    return found


def _in_sentence(number: re.Match[str], sentence: Sentence) -> Clues:
    """What a number's own sentence says of it."""
    text, lead, tail = sentence.text, _lead(number), sentence.text[number.end() :]
    is_operand = _is_operand(text, *number.span())
    return [
        (+2, number.start("digits") in sentence.bold),
        (+3, _AFTER_EQUALS.search(lead) and not is_operand),
        (+2, _STATED.search(lead)),  # "is 18"
        (+7, _LAST_STEP.search(lead)),  # "for a total of 48"
        (+1, _IN_TOTAL.match(tail)),
        (-16, is_operand),
        (-19, _KNOWN.search(lead) and not _ORDINAL.match(tail)),  # "the 7 hours"
        (-14, _DENIED.search(lead)),
        (+4, len(sentence.figures) == 1),
    ]


def _among_others(number: re.Match[str], sentence: Sentence) -> Clues:
    """What sets a number apart from the other figures of its sentence."""
    text, lead = sentence.text, _lead(number)
    first, last = sentence.numbers[0], sentence.numbers[-1]
    head = text[: number.start()]
    since_first = _BRACKETS.sub("", head[first.end() :])
    premise, introduction = _PREMISE.match(text), _BEFORE_RESULT.match(text, 0, last.start())
    partners = _listed_with(number, sentence)
    is_setting = _SETTING.search(lead)
    others = sentence.figures - {figure_of(number)}
    return [
        (+3, number is last and not is_setting),
        (-6, sentence.bold and number.start("digits") not in sentence.bold),
        (-3, is_setting),  # "after 3 years"
        (-2, _BELONGS.search(lead)),  # "packs of 6"
        (-4, _ADJECTIVE.match(text, number.end())),  # "a 400-metre race"
        (-4, _YEAR_OR_ONE.fullmatch(number[0])),
        (-14, head.count("(") > head.count(")") or _REASON.search(since_first)),
        (-6, _PURPOSE.search(since_first)),  # "to reach $80"
        (-5, premise and number.start() < premise.end() <= last.start()),  # "If he works 8 hours, ..."
        (-8, introduction and number.start() < introduction.end()),  # "..., so he pays $6"
        (-9, _SUBJECT.search(_REASON.split(text[number.end() :])[0])),
        (-8, partners),  # "5 hens and 15 cows"
        (-6, not all(map(sentence.is_given, partners))),
        (+4, all(map(sentence.is_given, others))),
        (+1, sentence.is_newest(figure_of(number))),  # the question's figures are repeated early
    ]


def _in_working(number: re.Match[str], sentence: Sentence) -> Clues:
    """What the text before a number's sentence says of it."""
    figure, earlier = figure_of(number), sentence.earlier
    is_new = figure not in sentence.first_seen
    follows_a_result = sentence.last_result is not None and not EQUALS.search(sentence.text)
    is_another = follows_a_result and figure != sentence.last_result
    return [
        (+1, follows_a_result and figure == sentence.last_result),
        (+9, is_another and _is_near(figure, sentence.last_result)),
        (-5, is_another),
        (+2, is_another and is_new),
        (+3, earlier and earlier[-1].figure == figure),
        (+4, is_new and _follows_from(figure, earlier)),
    ]


def _as_conclusion(number: re.Match[str], closing: Sentence, others: list[Sentence]) -> Clues:
    """Whether the closing sentence concludes, or only adds a remark to what the `others` have said."""
    text, figure, lead = closing.text, figure_of(number), _lead(number)
    bold = [figure_of(each) for each in bold_numbers(closing.before)]
    rivals = [sentence for sentence in others if figure not in sentence.figures]
    concludes = CONCLUDES.search(text) or OPENS_A_CONCLUSION.match(text)
    is_worked_out = _AFTER_EQUALS.search(lead)
    is_another = closing.earlier and figure != closing.last_result
    is_remark = is_another and not (concludes or is_worked_out)
    is_explained = _STATED.search(lead) or _follows_from(figure, closing.earlier)
    return [
        (+3, True),
        (+2, not closing.earlier),
        (+3, closing.is_marked),
        (-11, bold and bold[-1] != figure and not closing.bold),
        (-7, not OPENS_A_CONCLUSION.match(text) and any(map(_stands_as_an_answer, rivals))),
        (-12, not concludes and any(_concludes_before(rival, closing) for rival in rivals)),
        (-4, is_remark and figure in closing.first_seen and not is_explained),
        (-12, is_remark and len(closing.after) > _LONGEST_SIGN_OFF),
        (-5, is_remark and not closing.after and _IS_CUT.search(text)),
        (-9, is_remark and SUPPOSES.search(text)),
        (-15, is_another and _OTHERWISE.search(text) and (not is_worked_out or SUPPOSES.search(text))),
        (-7, is_another and not is_worked_out and _TO_DO.search(text)),
        (-9, is_another and _REFERS_BACK.match(text)),  # "That is 2 more than before."
        (-5, is_another and text.rstrip().endswith("!")),
        (-7, closing.earlier and _HEDGES.search(text)),
        (-5, _IS_AN_ITEM.match(text) and not (concludes or is_worked_out)),
        (-6, not closing.earlier and closing.after.rstrip().endswith("?")),
    ]


def _as_earlier_answer(number: re.Match[str], sentence: Sentence, closing: Sentence) -> Clues:
    """Whether a sentence before the closing one gives the answer, which the rest explains, or is only a step."""
    figure, is_opening = figure_of(number), not sentence.earlier
    results = [mention.figure for mention in sentence.later if mention.is_result]
    return [
        (-9, True),
        (+10, number.start("digits") in sentence.bold),
        (+10, is_opening and sentence.text.strip(" *#.") == number[0]),
        (+12, is_opening and results[-1:] == [figure]),
        (+6, OPENS_A_CONCLUSION.match(sentence.text) and not CONCLUDES.search(closing.text)),
        (-8, EQUALS.search(sentence.text)),
        (-8, OPENS_A_CONCLUSION.match(closing.text)),
        (-7, EQUALS.search(closing.text)),
        (-7, sentence.is_worked_with(figure)),
        (-9, any(figure_of(other) != figure for other in bold_numbers(sentence.after))),
    ]


def mentions_in(text: str) -> list[Mention]:
    """Each figure of a text, with its part in any sum."""
    mentions = []
    for found in re.finditer(DIGITS, text):
        is_operand = _is_operand(text, *found.span())
        is_result = (_AFTER_EQUALS.search(_lead(found)) and not is_operand) or _IS_THE_UNKNOWN.match(
            text, found.start()
        )
        mentions.append(Mention(_plain_figure(found[0]), found.start(), bool(is_result), is_operand))
    return mentions


def bold_numbers(text: str) -> list[re.Match[str]]:
    """The numbers in bold type, other than those of a heading. Of a bold equation, only its result."""
    numbers = []
    for span in _BOLD.finditer(text):
        start = max(span.start(), text.rfind("=", span.start(), span.end()))
        own = list(NUMBER.finditer(text, start, span.end()))
        if len(own) == 1:
            numbers += own
    return numbers


def figure_of(number: re.Match[str]) -> str:
    """The digits of a match of `NUMBER`, by which it is known wherever the text repeats it."""
    return _plain_figure(number["digits"])


def _plain_figure(digits: str) -> str:
    """One spelling for `1,250.00` and `1250`."""
    figure = ungroup(digits) or digits
    return figure.rstrip("0").removesuffix(".") if "." in figure else figure


def _lead(number: re.Match[str]) -> str:
    """The text just before a number."""
    return number.string[max(0, number.start() - _NEARBY_CHARS) : number.start()]


def _is_operand(text: str, start: int, end: int) -> bool:
    return bool(_OPERAND_AFTER.match(text, end) or _OPERAND_BEFORE.search(text[max(0, start - 6) : start]))


def _past_the_working(sentence: str) -> list[re.Match[str]]:
    """A sentence's numbers from its last equals sign on. A sum in brackets or in a reason does not count."""
    numbers = list(NUMBER.finditer(sentence))
    if not numbers:
        return []
    main = _BRACKETS.sub(lambda aside: " " * len(aside[0]), sentence)
    start = 0
    for sign in EQUALS.finditer(main):
        is_a_reason = _REASON.search(main, max(start, numbers[0].end()), sign.start())
        if is_a_reason and not _BEFORE_RESULT.match(main, is_a_reason.end(), sign.start()):
            break
        start = sign.end()
    return [number for number in numbers if number.start() >= start] or numbers


def _stands_as_an_answer(sentence: Sentence) -> bool:
    """Whether it opens the text with one figure, as a statement that the rest may explain and not as a first step."""
    if sentence.earlier or len(sentence.figures) > 1 or EQUALS.search(sentence.text):
        return False
    number = sentence.numbers[0]
    if sentence.is_worked_with(figure_of(number)) or _PLANS.search(sentence.before + sentence.text):
        return False
    return bool(_EXPLANATION.match(sentence.after) or _STATED.search(_lead(number)))


def _concludes_before(sentence: Sentence, closing: Sentence) -> bool:
    """Whether a sentence opens with "Therefore", in the paragraph that `closing` goes on with."""
    is_beside = "\n" not in closing.before[len(sentence.before) :]
    return is_beside and bool(_THEREFORE.match(sentence.text)) and not EQUALS.search(sentence.text)


def _listed_with(number: re.Match[str], sentence: Sentence) -> list[str]:
    """The other figures that are joined to this number by a word such as "and"."""
    place = sentence.numbers.index(number)
    figures = []
    for other in sentence.numbers[max(0, place - 1) : place + 2]:
        between = sentence.text[min(number.end(), other.end()) : max(number.start(), other.start())]
        if figure_of(other) != figure_of(number) and _AND.search(between):
            figures.append(figure_of(other))
    return figures


def _is_near(figure: str, result: str | None) -> bool:
    """Whether a figure may be the result, rounded or as a percentage."""
    with suppress(ValueError):
        return any(abs(float(figure) - float(result or "") * scale) < 1 for scale in (1, 100))
    return False


def _follows_from(figure: str, mentions: list[Mention]) -> bool:
    """Whether one step of arithmetic on two of the last mentions gives this figure."""
    with suppress(ValueError):
        for a, b in permutations([float(mention.figure) for mention in mentions[-_RECENT_MENTIONS:]], 2):
            if float(figure) in (a + b, a - b, a * b) or float(figure) * b == a:
                return True
    return False
