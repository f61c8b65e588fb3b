"""Which of a text's numbers is its answer, going by the clues for and against each one.

The last number is often a remark, as in "$64 for 16 glasses", and no one clue is safe. So each has a weight, and a
number is the answer only if it leads all others, and zero, by `_LEAD_NEEDED`. The weights were fitted on models'
replies in seven languages. After changing one, run the tests, and `benchmarks/final_number.py` on replies of your own.
"""

import re
from contextlib import suppress
from itertools import pairwise, permutations
from typing import NamedTuple

from .numbers import NUMBER
from .text import DIGITS, ungroup

_LEAD_NEEDED = 4
_MAX_NUMBERS = 24  # of one sentence
_NEARBY_CHARS = 40
_CLAUSE_CHARS = 200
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


def _just_before(words: str) -> re.Pattern[str]:
    """A pattern for these words just before a number."""
    return re.compile(rf"(?:{words})(?: (?:about|around|approximately|environ|etwa|donc|also))?[ *$€£−-]*\Z", re.I)


_AFTER_EQUALS = _just_before("[=≈]")
_STATED = _just_before(
    r"[:：是为為]|\b(?:is|are|was|be|costs?|equals?|comes to|left with|gets?|gives?(?: us)?"
    r"|est|sont|soit|donne|uns|obtenemos|obtenons"
    r"|(?:est|sera|serait|était|es|será|sería|era|fue)(?: donc)? de|es|son|da"
    r"|ist|sind|beträgt|ergibt|равн\w+|состав\w+)"
)
_LAST_STEP = _just_before(
    r"\b(?:total(?: \w+)? (?:of|to|de)|insgesamt|gesamt\w+ von"
    r"|round(?:s|ed|ing)?(?: \S+){0,2} to|leav(?:ing|es)(?: \w+ with)?)"
)
_KNOWN = _just_before(
    r"\b(?:the|all|these|those|his|(?<!take )(?<!takes )(?<!cost )her|their|after [a-z]+ing"
    r"|les|ces|ses|des|aux|los|las|sus|die|den|der|alle|seine\w?|ihre\w?)"
    r"(?: (?:first|last|next|other|remaining|ersten|letzten|verbleibenden|restlichen|primer[oa]s|últim[oa]s))?"
)
_SETTING = _just_before(
    rf"(?:{PREPOSITION}|\b(?:before|avant|antes de|pendant|sur|entre|für|nach|mit|bei|innerhalb von"
    r"|para|por|con|durante|después de|за|через|на|в|для|из|после))(?: an?)?"
)
_DENIED = _just_before(r"\bnot|n['’]t(?: be)?|\bpas|\brules? out")
_OPERATOR = r"(?:[-+×÷/−x·]|(?<!\*)\*(?!\*))"
_OPERAND_AFTER = re.compile(rf"(?: ?[^\W\d]+ | ?[$€%])? ?{_OPERATOR} ?[$(]?\d")
_OPERAND_BEFORE = re.compile(rf"(?:[\w)$€%] {_OPERATOR} |[\d)]{_OPERATOR})[$(]?\Z")
_IS_THE_UNKNOWN = re.compile(rf"(?m)(?:^|(?<=^\$)|(?<=: )|(?<=get )){DIGITS} = [a-zA-Z]+\.?$")  # 89 = w
_FIGURE = re.compile(rf"{DIGITS}(?:/\d++(?![^\n.]{{0,40}}=))?")  # before an equals sign, a slash divides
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
    r"|, (?:car (?:ils?|elles?|on|l[ae]s?|chaque)|da|pues|(?:ya|puesto) que|as|dont|with(?! a total)|um)\b"
    r"|\b(?:that|who) (?:ha[sve]+|is|are|contains?)\b",
    re.IGNORECASE,
)
_PURPOSE = re.compile(
    rf"\b(?:{_IN_ORDER_TO}[a-z]+|(?:by|from|for|after) [a-z]+ing"
    r"|en [a-z]+ant|para [a-z]+r(?:se)?|pour [a-z]+(?:er|ir|re)|afin d)\b"
)
_SIDE_REMARK = re.compile(
    r"[,;—] ?(?:which (?:is|means)|(?!giving|leaving|making|resulting|bringing|totall?ing)[a-z]+ing|[a-z]+ed"
    r"|given|(?:up |down )?from|set|plus|not|or|soit|contre|also|oder|davon)\b"
)
_HAS = _just_before(
    r"\b(?:ha[sd]|have|contains?|needs?|takes?|gets? you|saves?(?: you)?|owes?|to about|(?:comes?|out|up) to|hat|tiene)"
)
_BRACKETS = re.compile(r"\([^()]*\)")
# A number before this only describes the subject: "The water in the other 24 litres is 15."
_SUBJECT = re.compile(rf"(?<!that)(?<!which) (?:is|are|was|equals|costs?)(?: \w+){{0,2}} [*$]*{DIGITS}(?: \w+)?\W*\Z")
_IN_A_REASON = re.compile(
    r"\((?!or\b|maybe\b)[^()]*\Z|\b(?:since|because|denn|ya que|porque)\b(?:(?!, ).)*\Z", re.IGNORECASE
)
_IN_THE_SUBJECT = re.compile(
    r"(?:(?![;:—(]|\. |(?:,| and| but| while| so| that| which)(?! (?:and )?[-$]?\d)).){0,80}?"
    r"(?:[=≈]| (?:is|are|was|equals|costs?)(?: \w+){0,2} [-*$]*\d)"
)
_AND = re.compile(r"\b(?:and|while(?! \w+ing)|but|et|und|y|и)(?: (?!in |en |for |is |are )\S+){0,6} [*$]*\Z")
_COMMA = re.compile(r", (?!or? |ou |soit )(?:\S+ ){0,6}[*$]*\Z")

# How a sentence stands to those before it.
CONCLUDES = re.compile(
    r"\b(?:so|thus|therefore|hence|total|altogether|we (?:find|get)"
    r"|logo(?=,)|donc|ainsi|en r[ée]sum(?:é|en)|en conclusi[oó]n"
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
_AMBIGUOUS = re.compile(r"\b(?:depends on|ambiguous|two ways|undefined|no way to|no such)\b", re.IGNORECASE)
_IS_CUT = re.compile(r"[^\W\d] ?\Z")
LIST_ITEM = re.compile(r" *[-*•|] ")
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
        self.numbers = _past_the_working(self.text)[-_MAX_NUMBERS:]
        self.figures = set(map(figure_of, self.numbers))
        self.bold = [number.start("digits") for number in bold_numbers(self.text)]
        self.earlier = [mention for mention in mentions if mention.start < start]
        self.later = [mention for mention in mentions if mention.start >= end]
        self.last_result = next((mention.figure for mention in reversed(self.earlier) if mention.is_result), None)
        self.first_seen: dict[str, Mention] = {}
        for mention in self.earlier:
            self.first_seen.setdefault(mention.figure, mention)

    @property
    def is_a_statement(self) -> bool:
        """Whether it is the first with a number, and neither a sum nor part of a plan."""
        return not (self.earlier or EQUALS.search(self.text) or _PLANS.search(self.before + self.text))

    def is_given(self, figure: str) -> bool:
        """Whether the text first has a figure before this sentence, and not as a result."""
        return figure in self.first_seen and not self.first_seen[figure].is_result

    def is_worked_with(self, figure: str) -> bool:
        """Whether a later sum starts from a figure."""
        return any(mention.figure == figure and mention.is_operand for mention in self.later)


class Pick(NamedTuple):
    """The number that the clues single out."""

    number: re.Match[str]
    sentence: Sentence


def choose(text: str, spans: list[tuple[int, int]], *, is_marked: bool = False) -> Pick | None:
    """The answer among the numbers of the sentences at `spans`, of which the last closes the text. None if in doubt."""
    mentions = mentions_in(text)
    *others, closing = [Sentence(text, start, end, mentions) for start, end in spans]
    totals: dict[str, tuple[int, Pick]] = {}
    for sentence in [*others, closing]:
        for number in sentence.numbers:
            clues = _in_sentence(number, sentence) + _in_working(number, sentence)
            if len(sentence.figures) > 1:
                clues += _among_others(number, sentence)
            if sentence is closing:
                clues += _as_conclusion(number, closing, others, is_marked=is_marked)
            else:
                clues += _as_earlier_answer(number, sentence, closing)
            total = sum(weight for weight, is_there in clues if is_there)
            key = "-" * bool(number["minus"]) + figure_of(number)
            if key not in totals or total >= totals[key][0]:
                totals[key] = total, Pick(number, sentence)
    if not totals:
        return None
    (best, pick), *rivals = sorted(totals.values(), key=lambda each: each[0], reverse=True)
    runner_up = max(rivals[0][0], 0) if rivals else 0
    return pick if best - runner_up >= _LEAD_NEEDED else None


def _in_sentence(number: re.Match[str], sentence: Sentence) -> Clues:
    """What a number's own sentence says of it."""
    text, lead, tail = sentence.text, _lead(number), sentence.text[number.end() :]
    is_operand = _is_operand(text, *number.span())
    is_known = _KNOWN.search(lead) and not _ORDINAL.match(tail)
    is_the_only_one = len(sentence.figures) == 1 and (not sentence.earlier or sentence.last_result == figure_of(number))
    return [
        (+3, number.start("digits") in sentence.bold),
        (+2, _AFTER_EQUALS.search(lead) and not is_operand),
        (+1, _STATED.search(lead)),  # "is 18"
        (+1, _HAS.search(lead)),  # "has 206 bones"
        (+5, _LAST_STEP.search(lead)),  # "for a total of 48"
        (-15, is_operand),
        (-15, is_known and not is_the_only_one),  # "the 7 hours"
        (-13, _DENIED.search(lead)),
        (+3, len(sentence.figures) == 1),
    ]


def _among_others(number: re.Match[str], sentence: Sentence) -> Clues:
    """What sets a number apart from the other figures of its sentence."""
    text, lead = sentence.text, _lead(number)
    first, last = sentence.numbers[0], sentence.numbers[-1]
    head = text[: number.start()]
    since_first = _BRACKETS.sub("", head[first.end() :])
    premise, introduction = _PREMISE.match(text), _BEFORE_RESULT.match(text, 0, last.start())
    partners = _listed_with(number, sentence)
    is_broken_down = ":" in since_first or "—" in since_first
    is_setting = _SETTING.search(lead)
    others = sentence.figures - {figure_of(number)}
    return [
        (-5, _SIDE_REMARK.search(since_first)),  # ", which is $29 more"
        (-6, is_broken_down and len(sentence.numbers) > 2),  # "11 pens: 4 red and 7 blue"
        (+3, number is last and not is_setting and ", " in since_first),
        (-11, sentence.bold and number.start("digits") not in sentence.bold),
        (-3, is_setting),  # "after 3 years"
        (-6, _ADJECTIVE.match(text, number.end())),  # "a 400-metre race"
        (-3, _YEAR_OR_ONE.fullmatch(number[0])),
        (-12, head.count("(") > head.count(")") or _REASON.search(since_first)),
        (-3, _PURPOSE.search(since_first)),  # "to reach $80"
        (-6, premise and number.start() < premise.end() <= last.start()),  # "If he works 8 hours, ..."
        (-6, introduction and number.start() < introduction.end()),  # "..., so he pays $6"
        (-10, not _STATED.search(lead) and _SUBJECT.search(_REASON.split(text[number.end() :])[0])),
        (-8, partners),  # "5 hens and 15 cows"
        (+7, all(map(sentence.is_given, others))),  # the others come from the question
    ]


def _in_working(number: re.Match[str], sentence: Sentence) -> Clues:
    """What the text before a number's sentence says of it."""
    figure, earlier = figure_of(number), sentence.earlier
    is_new = figure not in sentence.first_seen
    follows_a_result = sentence.last_result is not None and not EQUALS.search(sentence.text)
    is_another = follows_a_result and figure != sentence.last_result
    return [
        (+6, is_another and sentence.last_result not in sentence.figures and is_near(figure, sentence.last_result)),
        (-3, is_another),
        (+3, is_another and is_new),
        (+3, earlier and earlier[-1].figure == figure),
    ]


def _as_conclusion(number: re.Match[str], closing: Sentence, others: list[Sentence], *, is_marked: bool) -> Clues:
    """Whether the closing sentence concludes, or only adds a remark to what the `others` have said."""
    text, figure, lead = closing.text, figure_of(number), _lead(number)
    bold = [figure_of(each) for each in bold_numbers(closing.before)]
    rivals = [sentence for sentence in others if figure not in sentence.figures]
    concludes = CONCLUDES.search(text) or OPENS_A_CONCLUSION.match(text)
    is_worked_out = _AFTER_EQUALS.search(lead)
    is_no_result = closing.earlier and figure != closing.last_result
    is_remark = is_no_result and not (concludes or is_worked_out)
    ends_a_list = _IS_AN_ITEM.match(text) and _IS_AN_ITEM.match(closing.before.rstrip().rpartition("\n")[2])
    is_explained = _STATED.search(lead) or follows_from(figure, closing.earlier)
    return [
        (+3, True),  # the answer is most often here
        (-16, _AMBIGUOUS.search(closing.before + text + closing.after)),
        (+4, closing.earlier and len(others) > 1 and closing.last_result is None),  # a working in words
        (+4, not closing.earlier),
        (+6, number.start("digits") in closing.bold and not set(bold) - {figure}),
        (+3, is_marked),  # it follows "Answer:"
        (-3, is_remark and not is_explained and closing.last_result is None),
        (-13, bold and bold[-1] != figure and not closing.bold),
        (-4, not OPENS_A_CONCLUSION.match(text) and any(map(_stands_as_an_answer, rivals))),
        (-12, not concludes and any(_concludes_before(rival, closing) for rival in rivals)),
        (-10, is_remark and len(closing.after) > _LONGEST_SIGN_OFF),
        (-4, is_remark and not closing.after and _IS_CUT.search(text)),
        (-7, is_remark and SUPPOSES.search(text)),
        (-13, is_no_result and _OTHERWISE.search(text) and (not is_worked_out or SUPPOSES.search(text))),
        (-8, is_no_result and not is_worked_out and _TO_DO.search(text)),
        (-8, is_no_result and _REFERS_BACK.match(text)),  # "That is 2 more than before."
        (-4, is_no_result and text.rstrip().endswith("!")),
        (-6, closing.earlier and _HEDGES.search(text)),
        (-6, ends_a_list and not (concludes or is_worked_out)),
        (-7, not closing.earlier and closing.after.rstrip().endswith("?")),
    ]


def _as_earlier_answer(number: re.Match[str], sentence: Sentence, closing: Sentence) -> Clues:
    """Whether a sentence before the closing one gives the answer, which the rest explains, or is only a step."""
    figure = figure_of(number)
    is_bold = number.start("digits") in sentence.bold
    others_in_bold = {figure_of(other) for other in bold_numbers(sentence.before + sentence.after)} - {figure}
    opens_the_text = sentence.is_a_statement and not sentence.before.strip()
    is_brief = sentence.after.count(". ") < 2 and "\n" not in sentence.after.strip()
    closes_on_a_statement = len(closing.numbers) == 1 and is_stated(closing.numbers[0])
    return [
        (-10, True),  # most often it is a step
        (+8, figure == sentence.last_result and OPENS_A_CONCLUSION.match(sentence.text)),
        (+5, opens_the_text),
        (+5, opens_the_text and _stands_as_an_answer(sentence) and sentence.after.startswith("\n\n")),
        (+4, sentence.is_a_statement and is_brief),
        (-4, sentence.is_a_statement and closes_on_a_statement),
        (+9, is_bold),
        (+4, not sentence.earlier and sentence.text.strip(" *#.") == number[0]),
        (-17, OPENS_A_CONCLUSION.match(closing.text)),
        (-2, EQUALS.search(closing.text)),
        (-9, sentence.is_worked_with(figure)),
        (-5, others_in_bold),
    ]


def mentions_in(text: str) -> list[Mention]:
    """Each figure of a text, with its part in any sum."""
    mentions = []
    for found in _FIGURE.finditer(text):
        is_operand = _is_operand(text, *found.span())
        follows_equals = _AFTER_EQUALS.search(_lead(found)) and not is_operand
        is_result = follows_equals or _IS_THE_UNKNOWN.match(text, found.start())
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


def is_stated(number: re.Match[str]) -> bool:
    """Whether something is said to be this number, as in "the price is $18"."""
    return bool(_STATED.search(_lead(number)))


def is_subordinate(number: re.Match[str]) -> bool:
    """Whether a number cannot be what its sentence claims: it is denied, or in a sum, a reason or the subject."""
    text = number.string
    before = re.split(r"[.!?] |\n", text[max(0, number.start() - _CLAUSE_CHARS) : number.start()])[-1]
    return bool(
        _is_operand(text, *number.span())
        or _DENIED.search(_lead(number))
        or _IN_A_REASON.search(before)
        or _IN_THE_SUBJECT.match(text, number.end())
    )


def is_known(number: re.Match[str]) -> bool:
    """Whether a number is spoken of as known already: "the 16 glasses"."""
    return bool(_KNOWN.search(_lead(number)))


def sets_the_scene(number: re.Match[str]) -> bool:
    """Whether a number is as in "for 16 glasses", "the 16 glasses" or "a 16-day trip", though it may be the answer."""
    return bool(_SETTING.search(_lead(number)) or is_known(number) or _ADJECTIVE.match(number.string, number.end()))


def figure_of(number: re.Match[str]) -> str:
    """The digits or the fraction of a match of `NUMBER`, by which it is known wherever the text repeats it."""
    return _plain_figure(number["digits"]) + (f"/{number['divisor']}" if number["divisor"] else "")


def _plain_figure(digits: str) -> str:
    """One spelling for `1,250.00` and `1250`."""
    if "/" in digits:
        return digits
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
        if is_a_reason and ", " not in main[is_a_reason.end() : sign.start()]:
            break
        start = sign.end()
    return [number for number in numbers if number.start() >= start] or numbers


def _stands_as_an_answer(sentence: Sentence) -> bool:
    """Whether it opens the text with one figure, as a statement that the rest may explain and not as a first step."""
    if not sentence.is_a_statement or len(sentence.figures) > 1:
        return False
    number = sentence.numbers[0]
    if sentence.is_worked_with(figure_of(number)):
        return False
    return bool(_EXPLANATION.match(sentence.after) or is_stated(number))


def _concludes_before(sentence: Sentence, closing: Sentence) -> bool:
    """Whether a sentence opens with "Therefore", in the paragraph that `closing` goes on with."""
    is_beside = "\n" not in closing.before[len(sentence.before) :]
    return is_beside and bool(_THEREFORE.match(sentence.text)) and not EQUALS.search(sentence.text)


def _listed_with(number: re.Match[str], sentence: Sentence) -> list[str]:
    """The other figures that are joined to this number by a word such as "and", or by a list's comma."""
    numbers = sentence.numbers
    place = numbers.index(number)
    gaps = [sentence.text[one.end() : other.start()] for one, other in pairwise(numbers)]
    figures: list[str] = []
    for index, gap in enumerate(gaps):
        opens_a_list = _COMMA.search(gap) and any(map(_AND.search, gaps[index + 1 : index + 2]))
        if place in (index, index + 1) and (opens_a_list or _AND.search(gap)):
            figures += map(figure_of, numbers[index : index + 2])
    return [figure for figure in figures if figure != figure_of(number)]


def is_near(figure: str, result: str | None) -> bool:
    """Whether a figure may be the result, rounded or as a percentage."""
    with suppress(ValueError):
        return any(abs(float(figure) - float(result or "") * scale) < 1 for scale in (1, 100))
    return figure == result


def follows_from(figure: str, mentions: list[Mention]) -> bool:
    """Whether one step of arithmetic on two of the last mentions gives this figure."""
    with suppress(ValueError):
        for a, b in permutations([float(mention.figure) for mention in mentions[-_RECENT_MENTIONS:]], 2):
            if float(figure) in (a + b, a - b, a * b) or float(figure) * b == a:
                return True
    return False
