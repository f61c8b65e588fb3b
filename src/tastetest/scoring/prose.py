"""Which number prose gives as its answer, where nothing marks one. The text is in `plain_math`'s notation.

The last number is often a remark, as in "$60 after a 25% discount". So a number counts only if something speaks for
it: bold type, its place in the sentence, or the working. Where these disagree, there is no answer.
"""

import re
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from .numbers import NUMBER, exact_value, is_foreign, is_money
from .text import DIGITS, ungroup

SENTENCE_END = re.compile(r"[.!?](?!\S)|[\n。]")
_SENTENCE = re.compile(r"(?>(?:[^.!?\n。]|[.!?](?![*_]*(?!\S)))+)(?:[.!?][*_]*)?")
_MAX_CHARS = 10_000  # of a reply's end, and of its start
_LAST_LINES_CHARS = 400
_MAX_REMARKS = 5

_BOLD = re.compile(r"\*\*(?!(?:[A-ZÉ][a-z]+ )\d+[:.*])([^*\n]{0,200}[^*\n: ])\*\*(?!:)")  # not "**Step 2**"
_EQUALS = re.compile(r"[=≈]")
_OPERATION = re.compile(r"(?: [^\W\d]+)? ?(?:[-+×÷/−x]|\*(?!\*)) ?[$(]?\d")
_IS_THE_UNKNOWN = re.compile(rf"(?m)(?:^|(?<=: )|(?<=get )){DIGITS} = [a-zA-Z]+\.?$")  # 89 = w
_RESULT_BEFORE = re.compile(
    r"(?:[=≈:]|\b(?:is|are|was|be|costs?|equals?|comes to|total of|left with|est))"
    r"(?: (?:about|around|approximately))?[ *$]*\Z"
)

# A number that sets the scene, as in "after 3 years". "The" or "after giving" shows that the question gave it.
PREPOSITION = (
    r"\b(?:(?<!left )(?<!up )with|(?<!results )(?<!resulting )in|(?<!arrive )at|for|after|over|on|from|per|during"
    r"|across|among|within|pour|en|dans|après|avec|to (?!be|get|give|make|obtain|equal|about|approx|a |the )[a-z]+)"
)
# A last step in words: "..., for a total of 48" and "6.4, which rounds up to 7".
_LAST_STEP = re.compile(
    r"\b(?:total(?: \w+)? (?:of|to)|round(?:s|ed|ing)?(?: \w+){0,2} to|leaving(?: \w+ with)?)[ *$]+\Z", re.IGNORECASE
)
_GIVEN = re.compile(r"\b(?:the|all|these|those|his|her|their|les|ces|after [a-z]+ing)[ *]+\Z", re.IGNORECASE)
_SETTING = re.compile(rf"(?:{PREPOSITION}|\b(?:(?<!total )of|by|to))(?: an?)?[ *]+\Z", re.IGNORECASE)
_YEAR_OR_ONE = re.compile(r"1|(?:19|20)\d\d")

# The clauses around a sentence's main one.
_PREMISE = re.compile(r"\W*(?:since|because|as|if|when|with) .*, ", re.IGNORECASE)
_BEFORE_MAIN = re.compile(rf".*\b(?:so|thus|therefore|hence|donc|to (?:get|give))\b|{_PREMISE.pattern}", re.IGNORECASE)
_SUBJECT = re.compile(rf"(?<!that)(?<!which) (?:is|are|was) \$?{DIGITS}(?: \w+)?\W*\Z")
_ALTERNATIVE = re.compile(r" (?:und|oder|y|o|et|ou|e) \$?\d")
_AND = re.compile(r"\D*\b(?:and|while|but|et)\b\D*")
_AFTER_MAIN = re.compile(
    r"\b(?:when|if|since|because|where|assuming)\b|, (?:as|dont|with(?! a total))\b", re.IGNORECASE
)
# The same amount in other terms, or its working: "90 minutes (1.5 hours)".
_RESTATEMENT = re.compile(
    r"(\d[*%]*(?: [a-z]+\**){0,4}) \((?=[^()\n]{0,60}[a-z%×=≈])(?![^()]*total)[^()\n]{1,60}\)(?=[.*\s]*\Z)"
)
# "x = 2 and y = 3", "1 in 6", and "3/8, or 37.5%", of which either may be what was asked for.
TWO_ANSWERS = re.compile(
    r"\b[a-z]_?\d? ?= ?[^\s=]+(?:,| and| or| et| ou) [$*]*[a-z]_?\d? ?=(?![^=]*=)|\d (?:in|out of) \d{1,3}[.*]*\Z"
    r"|\b(?:are|were) [-$]?[\d.,/]+ and [-$]?[\d.,/]+(?:, respectively)?\.?\Z"
    r"|\d[*%]*(?: [^\W\d]+\**)?,? (?:or|ou|i\.e\.,?|that is,|which is (?:equal|equivalent) to|soit)"
    r"(?: (?:about|approximately|roughly|equivalently,?))? [*$]*[\d.,/]+[^\d=]{0,20}\Z"
)
_DENIED = re.compile(r"(?:\bnot|n['’]t(?: be)?|\bpas)[ *$]+\Z")
_REFUSAL = re.compile(
    r"\b(?:can['’]t|cannot|unable to|impossible to) (?:be )?(?:determine|answer|calculate|solve)"
    r"|\bI(?: can['’]t| cannot|['’]m unable to| am unable to) (?:see|work|help|tell|say|give|provide|find|read)"
    r"|\b[Nn]o (?:real )?solution|solutions are|\AError\b"
    r"|(?:not|n['’]t) (?:have |give |provide )?enough information"
)
# The end of a reply that was cut off: in a sum, or in words that follow its last line or sentence with a number.
_CUT_OFF = re.compile(r"(?:[=×+:,]|\b(?:the|by|gives|is|to|of|and)|=.*(?:\n|\. [A-Z])[^\d]{0,300}[^\W\d])\Z")

# How a sentence stands to those before it.
_CONCLUDES = re.compile(
    r"\b(?:so|thus|therefore|hence|total|altogether|we (?:find|get)|donc|ainsi|en r[ée]sum(?:é|en)|en conclusi[oó]n"
    r"|somit|daher|deshalb|damit|insgesamt|zusammenfassend|ergebnis|ergibt"
    r"|por lo tanto|entonces|así que|resultado|portanto|então|quindi)\b",
    re.IGNORECASE,
)
_OPENS_A_CONCLUSION = re.compile(rf"\W*{_CONCLUDES.pattern}", re.IGNORECASE)
_THEREFORE = re.compile(r"\W*(?:Therefore|Thus|Hence)\b")
# "So it takes one hour", after a working that ends in "= 60".
_CONCLUDES_IN_WORDS = re.compile(
    r"\b(?:So|Thus|Therefore|Hence|Donc|Ainsi|Daher|Somit|Por lo tanto)\b[^.\n]{0,100}"
    r"\b(?:zero|no|one|two|three|four|five|six|seven|eight|nine|ten|half|un[ae]?|deux|trois|dos|tres|zwei|drei)\b"
)
_IF = re.compile(r"\W*(?:if|otherwise|assuming|si)\b", re.IGNORECASE)
_SUPPOSES = re.compile(rf"^{_IF.pattern}|\bwould\b", re.IGNORECASE)
_OTHERWISE = re.compile(r"\b(?:instead|otherwise|meant?|intended|include[sd]?|however)\b", re.IGNORECASE)
_REFERS_BACK = re.compile(r"\W*(?:this|that|these|which)\b(?! (?:means|gives|leaves)\b.*=)", re.IGNORECASE)
_PLANS = re.compile(
    r"\b(?:let['’]s|let (?:us|me)|we|given|first|initially|zuerst|zunächst|d['’]abord|primero)\b|\A\W*to \w+",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r" *[-*•|] ")
_EXPLANATION = re.compile(r"[\s#*]*(?:here|explanation|reasoning|breakdown|step|solution|why|how)", re.IGNORECASE)


class _Working(NamedTuple):
    """The figures of a text: those that it starts from, and in order those that it arrives at."""

    given: set[str]
    results: list[str]


def concluded_number(text: str) -> float | None:
    """The number that a reply ends on, or that it opens with and then explains. None if that is in doubt."""
    if len(text) > 2 * _MAX_CHARS:
        text = f"{text[:_MAX_CHARS].rpartition(' ')[0]}\n{text[-_MAX_CHARS:].partition(' ')[2]}"
    sentences = [found for found in _SENTENCE.finditer(text) if NUMBER.search(found[0])]
    for _ in range(_MAX_REMARKS):
        if len(sentences) < 2 or not _is_a_remark(sentences[-1][0], text[: sentences[-1].start()]):
            break
        sentences.pop()
    if not sentences:
        return None
    opening, closing = sentences[0], sentences[-1]
    is_concluded = bool(_OPENS_A_CONCLUSION.match(closing[0])) and closing[0].rstrip("*_").endswith(".")
    if _REFUSAL.search(text, closing.start() if is_concluded else 0):
        return None
    if not is_concluded and not _bold_numbers(text) and _CUT_OFF.search(text[-_LAST_LINES_CHARS:]):
        return None
    if _CONCLUDES_IN_WORDS.search(text, closing.end()) and not _bold_numbers(text):
        return None
    before, rest = text[: closing.start()], text[opening.end() : closing.end()]
    last = answer_in(closing[0], before)
    if last and _follows_another_conclusion(last, sentences):
        return None
    if closing is opening:
        only_asks = text.rstrip().endswith("?") and not (last and (_is_result(last) or _bold_numbers(closing[0])))
        return None if only_asks or not last else exact_value(last)

    first = answer_in(opening[0], "")
    is_repeated = first and last and _figure(last) == _figure(first)
    if first and not is_repeated and _may_be_the_answer(first, text[: opening.end()], opening[0], rest):
        is_bold = bool(_bold_numbers(opening[0]))
        if _is_answer_first(first, rest, closing[0], is_bold=is_bold):
            return exact_value(first)
        if not _is_outranked(first, rest, closing[0], is_bold=is_bold):
            return None
    if last and _is_supported(last, closing[0], before):
        return exact_value(last)
    return None


def answer_in(sentence: str, before: str) -> re.Match[str] | None:
    """The number that one sentence gives as its answer, after the working `before` it. None if that is in doubt."""
    if TWO_ANSWERS.search(sentence):
        return None
    sentence = _RESTATEMENT.sub(r"\1", sentence)
    numbers = _bold_numbers(sentence)
    if not numbers and is_foreign(before[-_LAST_LINES_CHARS:] + sentence):
        return _first_if_worked_out(sentence, before)
    if numbers or _EQUALS.search(sentence):
        return _by_grammar(sentence, before)
    working = _read_working(before)
    if restated := _restated_results(sentence, working):
        return restated[0] if len(restated) == 1 else None
    number = _by_grammar(sentence, before)
    return None if number and _goes_against(number, working) else number


def _goes_against(number: re.Match[str], working: _Working) -> bool:
    """Whether a sentence with several figures seems to give another than the one that the working arrives at."""
    premise = _PREMISE.match(number.string)
    figures = set(map(_figure, NUMBER.finditer(number.string, premise.end() if premise else 0)))
    if len(figures) < 2 or not working.results or _is_last_result(_figure(number), working):
        return False
    if _LAST_STEP.search(_lead(number)):
        return False
    return working.results[-1] in figures or _figure(number) in working.results


def _by_grammar(sentence: str, before: str) -> re.Match[str] | None:
    """The number that stands out in a sentence: in bold type, in its main clause, or as a result."""
    numbers = _bold_numbers(sentence)
    if not numbers or _EQUALS.search(sentence[numbers[-1].end() :].partition("(")[0]):
        numbers = _main_numbers(sentence)
    numbers = [number for number in numbers if not _DENIED.search(_lead(number))]
    if len(set(map(_figure, numbers))) < 2:
        return next(filter(_is_result, numbers), numbers[-1]) if numbers else None

    if _LAST_STEP.search(_lead(numbers[-1])) or list(filter(_is_result, numbers)) == numbers[-1:]:
        return numbers[-1]
    return _choose(numbers, sentence, _read_working(before))


def _first_if_worked_out(sentence: str, before: str) -> re.Match[str] | None:
    """A sentence's only number, or its first if the text arrives at that. It suits any language."""
    numbers = [number for number in _main_numbers(sentence) if not _DENIED.search(_lead(number))]
    if len(set(map(_figure, numbers))) < 2:
        return numbers[0] if numbers else None
    if _ALTERNATIVE.search(sentence, numbers[0].end()):
        return None
    plain = [number for number in numbers if not (_GIVEN.search(_lead(number)) or _SETTING.search(_lead(number)))]
    is_worked_out = _EQUALS.search(sentence) or _read_working(before).results[-1:] == [_figure(numbers[0])]
    return numbers[0] if is_worked_out or plain == numbers[:1] else None


def _restated_results(sentence: str, working: _Working) -> list[re.Match[str]]:
    """The working's last result, if a sentence with no new figure leads with it, or the results that it lists with it.

    Most worked replies end so: "= 7. So he needs 7 pounds for 336 cakes." Empty for any other sentence.
    """
    premise = _PREMISE.match(sentence)
    numbers = list(NUMBER.finditer(sentence, premise.end() if premise else 0))
    if not all(_figure(number) in (*working.given, *working.results) for number in numbers):
        return []
    results = [number for number in numbers if _figure(number) in working.results and not _DENIED.search(_lead(number))]
    last = [number for number in results if _figure(number) == working.results[-1]]
    if not last:
        return []
    for first, second in pairwise(results):
        is_a_list = _AND.fullmatch(sentence, first.end(), second.start())
        if is_a_list and last[0] in (first, second) and _figure(first) != _figure(second):
            return [first, second]
    if _SUBJECT.search(sentence, last[0].end()):  # "The water in the other 24 litres is 15."
        return []
    is_plain = not (_GIVEN.search(_lead(last[0])) or _SETTING.search(_lead(last[0])))
    return last[:1] if last[0] is results[0] and (is_plain or last[0] is numbers[0]) else []


def _choose(numbers: list[re.Match[str]], sentence: str, working: _Working) -> re.Match[str] | None:
    """The one of a sentence's numbers that the working arrives at, or beside which the others only set the scene.

    "10 miles in 2 hours" answers both "how far?" and "how long?", and only the working shows which was asked.
    """
    numbers = [number for number in numbers if not _GIVEN.search(_lead(number))] or numbers
    new = [number for number in numbers if _figure(number) not in working.given]
    plain = [number for number in numbers if not _SETTING.search(_lead(number))]
    worked_out = [number for number in numbers if [_figure(number)] == working.results[-1:]]
    if len(new) == 1 and (new[0] in plain or new[0] in worked_out):
        return new[0]
    if len(plain) != 1:
        return worked_out[0] if worked_out and all(_figure(each) in working.results for each in new) else None
    (number,) = plain
    after = [other for other in new if other.start() > number.start()]
    if after and (", " in sentence[number.end() : after[-1].start()] or (is_money(after[-1]) and "=" in sentence)):
        return None  # it may be a further step: "= $200, for a profit of $80"
    only_dates_follow = all(_YEAR_OR_ONE.fullmatch(other[0]) for other in numbers if other.start() > number.start())
    if number in worked_out or (not worked_out and (only_dates_follow or _is_result(number))):
        return number
    return worked_out[0] if worked_out and _figure(number) in working.results else None


def ends_in_other_bold(text: str, value: float) -> bool:
    """Whether the last sentence with a number asserts another than `value` in bold type."""
    sentences = [found[0] for found in _SENTENCE.finditer(text[-_MAX_CHARS:]) if NUMBER.search(found[0])]
    if not sentences or _SUPPOSES.search(sentences[-1]) or _LIST_ITEM.match(sentences[-1]):
        return False
    bold = _bold_numbers(sentences[-1])
    return bool(bold) and value not in map(exact_value, bold)


def _main_numbers(sentence: str) -> list[re.Match[str]]:
    """The numbers of a sentence's main clause, from its last equals sign on."""
    numbers = list(NUMBER.finditer(sentence))
    introduction = _BEFORE_MAIN.match(sentence)
    if introduction:
        numbers = [number for number in numbers if number.start() >= introduction.end()] or numbers
    if not numbers:
        return []
    remark = _AFTER_MAIN.search(sentence, numbers[0].end())
    end = remark.start() if remark else len(sentence)
    equals = deque(_EQUALS.finditer(sentence, 0, end), maxlen=1)
    start = equals[0].end() if equals else 0
    return [number for number in numbers if start <= number.start() < end]


def _is_a_remark(sentence: str, before: str) -> bool:
    """Whether a closing sentence is an offer, or a supposition or an aside that follows an answer in bold."""
    if sentence.rstrip("*_").endswith("?"):
        return True
    is_aside = _SUPPOSES.search(sentence) or sentence.lstrip().startswith("(")
    return bool(is_aside and _bold_numbers(before) and not _bold_numbers(sentence))


def _follows_another_conclusion(number: re.Match[str], sentences: list[re.Match[str]]) -> bool:
    """Whether the closing sentence, with this number, only adds to a conclusion just before it in its paragraph."""
    if len(sentences) < 2:
        return False
    earlier, closing = sentences[-2:]
    if "\n" in earlier.string[earlier.end() : closing.start()] or _OPENS_A_CONCLUSION.match(closing[0]):
        return False
    if not _THEREFORE.match(earlier[0]) or _EQUALS.search(earlier[0]) or _bold_numbers(closing[0]):
        return False
    return _figure(number) not in map(_figure, NUMBER.finditer(earlier[0]))


def _may_be_the_answer(number: re.Match[str], start: str, opening: str, rest: str) -> bool:
    """Whether the opening sentence, which ends the reply's `start`, gives a result and not a step of the working."""
    if _bold_numbers(opening):
        return not re.search(r"\d.*[=≈]", opening)
    if _PLANS.search(start):
        return False
    stands_apart = rest.startswith("\n\n") or bool(_EXPLANATION.match(rest))
    return (_is_result(number) or stands_apart) and not _EQUALS.search(opening)


def _is_outranked(number: re.Match[str], rest: str, closing: str, *, is_bold: bool) -> bool:
    """Whether the closing sentence counts for more than the opening one, which gives this other number."""
    working = _read_working(rest)
    is_a_start = _figure(number) in working.given
    ends_in_bold = bool(_bold_numbers(closing))
    if is_bold:
        return ends_in_bold and (is_a_start or bool(_OPENS_A_CONCLUSION.match(closing)))
    return ends_in_bold or is_a_start or bool(working.results and _OPENS_A_CONCLUSION.match(closing))


def _is_answer_first(number: re.Match[str], rest: str, closing: str, *, is_bold: bool) -> bool:
    """Whether the opening sentence's number is the answer, which the `rest` of the reply explains."""
    figure = _figure(number)
    if any(_figure(other) != figure for other in _bold_numbers(rest)):
        return False
    if number.string.strip(" *#.") == number[0] or _read_working(rest).results[-1:] == [figure]:
        return True
    if not is_bold or _OPENS_A_CONCLUSION.match(closing):
        return False
    is_worked_with = "=" in rest and figure in _read_working(rest).given
    return bool(_EXPLANATION.match(rest)) or not is_worked_with


def _is_supported(number: re.Match[str], sentence: str, before: str) -> bool:
    """Whether the closing sentence's number is the answer, given the text `before` it."""
    figure, working, bold = _figure(number), _read_working(before), _bold_numbers(before)
    if bold and _figure(bold[-1]) == figure:
        return True
    if _bold_numbers(sentence) and not _IF.match(sentence):
        return True
    if not _EQUALS.search(sentence) and _is_only_an_input(figure, working, before):
        return False
    if _SUPPOSES.search(sentence) and not _goes_on_working(sentence, before):
        return working.results[-1:] == [figure]
    if bold:
        return bool(_OPENS_A_CONCLUSION.match(sentence))
    if _CONCLUDES.search(sentence):
        return True
    is_stated = re.search(r"(?:^|[=≈:])[ *$]*\Z", _lead(number)) and not _REFERS_BACK.match(sentence)
    if is_stated or working.results[-1:] == [figure]:
        return True
    if _REFERS_BACK.match(sentence):
        return False
    if list(map(_plain_figure, re.findall(DIGITS, before[-_LAST_LINES_CHARS:])[-1:])) == [figure]:  # it is said again
        return True
    if working.results:
        return _is_last_result(figure, working)
    return figure not in working.given and _is_result(number)


def _is_only_an_input(figure: str, working: _Working, text: str) -> bool:
    """Whether the working in `text` starts from this figure, and neither arrives at it nor names it afterwards."""
    if not working.results or figure in working.results or _is_last_result(figure, working):
        return False
    return figure in working.given and figure not in _read_working(text.rpartition("=")[2]).given


def _is_last_result(figure: str, working: _Working) -> bool:
    """Whether a figure may be the working's last result, rounded or as a percentage."""
    with suppress(ValueError):
        return any(abs(float(figure) - float(working.results[-1]) * scale) < 1 for scale in (1, 100))
    return False


def _goes_on_working(sentence: str, before: str) -> bool:
    """Whether a sentence with "if" or "would" is the working's next step, and no aside after its conclusion."""
    if _OTHERWISE.search(sentence) or _bold_numbers(before):
        return False
    if not _IF.match(sentence) and _CONCLUDES.search(sentence):
        return True
    earlier = [found[0] for found in _SENTENCE.finditer(before[-_MAX_CHARS:]) if NUMBER.search(found[0])]
    return bool(_EQUALS.search(sentence) and earlier and _EQUALS.search(earlier[-1]))


def _read_working(text: str) -> _Working:
    """Sort a text's figures by how each first appears: as all that follows an equals sign, or otherwise."""
    working = _Working(set(), [])
    for found in re.finditer(DIGITS, text[-_MAX_CHARS:]):
        figure = _plain_figure(found[0])
        is_result = re.search(r"[=≈][ *$€£−-]*\Z", _lead(found)) and not _OPERATION.match(found.string, found.end())
        if is_result or _IS_THE_UNKNOWN.match(found.string, found.start()):
            working.results.append(figure)
        elif figure not in working.results:
            working.given.add(figure)
    return working


def _bold_numbers(text: str) -> list[re.Match[str]]:
    """The numbers in bold type, other than those of a heading. Of a bold equation, only its result."""
    numbers = []
    for span in _BOLD.finditer(text):
        start = max(span.start(), text.rfind("=", span.start(), span.end()))
        own = list(NUMBER.finditer(text, start, span.end()))
        if len(own) == 1:
            numbers += own
    return numbers


def _is_result(number: re.Match[str]) -> bool:
    return bool(_RESULT_BEFORE.search(_lead(number)))


def _lead(number: re.Match[str]) -> str:
    """The text just before a number."""
    return number.string[max(0, number.start() - 40) : number.start()]


def _figure(number: re.Match[str]) -> str:
    return _plain_figure(number["digits"])


def _plain_figure(digits: str) -> str:
    """One spelling for `1,250.00` and `1250`."""
    return re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", ungroup(digits) or digits)
