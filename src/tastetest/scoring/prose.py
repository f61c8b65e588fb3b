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
_LONGEST_SIGN_OFF = 150
_MAX_REMARKS = 5

_BOLD = re.compile(r"\*\*(?!(?:[A-ZÉ][a-z]+ )\d+[:.*])([^*\n]{0,200}[^*\n: ])\*\*(?!:)")  # not "**Step 2**"
_EQUALS = re.compile(r"[=≈]")
_OPERATION = re.compile(r"(?: [^\W\d]+)? ?(?:[-+×÷/−x]|\*(?!\*)) ?[$(]?\d")
_IS_THE_UNKNOWN = re.compile(rf"(?m)(?:^|(?<=: )|(?<=get )){DIGITS} = [a-zA-Z]+\.?$")  # 89 = w
_STATED = re.compile(r"(?:^|[=≈:])[ *$]*\Z")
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
    r"\b(?:total(?: \w+)? (?:of|to)|round(?:s|ed|ing)?(?: \S+){0,2} to|leaving(?: \w+ with)?)[ *$]+\Z", re.IGNORECASE
)
_GIVEN = re.compile(r"\b(?:the|all|these|those|his|her|their|les|ces|after [a-z]+ing)[ *]+\Z", re.IGNORECASE)
_SETTING = re.compile(rf"(?:{PREPOSITION}|\b(?:(?<!total )of|by|to))(?: an?)?[ *]+\Z", re.IGNORECASE)
_YEAR_OR_ONE = re.compile(r"1|(?:19|20)\d\d")

# The clauses around a sentence's main one.
_PREMISE = re.compile(r"\W*(?:since|because|as|if|when|with) .*, ", re.IGNORECASE)
_BEFORE_MAIN = re.compile(rf".*\b(?:so|thus|therefore|hence|donc|to (?:get|give))\b|{_PREMISE.pattern}", re.IGNORECASE)
# A number before this only describes the subject: "The water in the other 24 litres is 15."
_SUBJECT = re.compile(rf"(?<!that)(?<!which) (?:is|are|was) \$?{DIGITS}(?: \w+)?\W*\Z")
_ALTERNATIVE = re.compile(r" (?:und|oder|y|o|et|ou|e) \$?\d")
_AND = re.compile(r"\b(?:and|while|but|et)\b")
_AFTER_MAIN = re.compile(
    r"\b(?:when|if|since|because|where|assuming|denn|weil|porque|parce que|puisque)\b"
    r"|, (?:da|pues|(?:ya|puesto) que|as|dont|with(?! a total))\b",
    re.IGNORECASE,
)
_CHECK = re.compile(
    r"\b(?:check|v[eé]rif|plug|substitut|sustitu|compr(?:o|ue)b"
    r"|make sense|(?:make|be) sure|confirm)|kontroll|efect(?:o|ivamente)|en effet|tatsächlich|probe\b|prüf|einsetz",
    re.IGNORECASE,
)
_UNSOLVED = re.compile(r"\d[xyz] [-+] \d+ = \d+\W*\Z")
_SOLVED = re.compile(r"\b[a-z] = \$?\d[\d.,]*\W*\Z")
_SOLVES = re.compile(r"(?:^|[:,] |\$)\W*[a-zA-Z] ?=")  # "y = 3 + 5", where a check has no unknown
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
    r"\b(?:can['’]t|cannot|[Uu]nable to|(?:impossible|not possible) to) (?:be |\w+ly )?"
    r"(?:determine|answer|calculate|compute|solve|provide an? \w+ answer)"
    r"|\bkeine (?:genaue|konkrete|eindeutige) (?:Antwort|Zahl)|\b(?:unmöglich|nicht möglich), "
    r"|\b(?:[Nn]o (?:se puede|podemos|es posible)|imposible) (?:determinar|calcular|responder|dar)"
    r"|\b(?:impossible|pas possible|ne (?:peut|pouvons) pas) (?:de )?(?:déterminer|calculer|répondre)"
    r"|\bI(?: can['’]t| cannot|['’]m unable to| am unable to) (?:see|work|help|tell|say|give|provide|find|read)"
    r"|\b[Nn]o (?:real )?solution|solutions are|\AError\b"
    r"|(?:not|n['’]t) (?:have |give |provide )?enough information"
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
_BREAKS_OFF = re.compile(r"(?: [^\W\d]+){4} ?\Z")  # well past its number, and with no full stop
_ASKS_AGAIN = re.compile(r"\b(?:how m(?:any|uch)|wie viele?|cuánt[oa]s?|combien)\b[^.?!]{0,200}\?\W*\Z", re.IGNORECASE)

# How a sentence stands to those before it.
_CONCLUDES = re.compile(
    r"\b(?:so|thus|therefore|hence|total|altogether|we (?:find|get)|donc|ainsi|en r[ée]sum(?:é|en)|en conclusi[oó]n"
    r"|somit|daher|deshalb|damit|insgesamt|zusammenfassend|ergebnis|ergibt"
    r"|por lo tanto|entonces|así que|resultado|portanto|então|quindi)\b",
    re.IGNORECASE,
)
_OPENS_A_CONCLUSION = re.compile(rf"\W*{_CONCLUDES.pattern}", re.IGNORECASE)
_THEREFORE = re.compile(r"\W*(?:Therefore|Thus|Hence)\b")
_NUMBER_WORDS = "zero|no|one|two|three|four|five|six|seven|eight|nine|ten|half|un[ae]?|deux|trois|dos|tres|zwei|drei"
# "So it takes one hour", after a working that ends in "= 60".
_CONCLUDES_IN_WORDS = re.compile(
    r"\b(?:So|Thus|Therefore|Hence|Donc|Ainsi|Daher|Somit|Por lo tanto)\b[^.\n]{0,100}"
    rf"\b(?:{_NUMBER_WORDS})\b|\bSince [^.\n]{{0,100}}n['’]t \w+ any\b"
)
# "..., so he can buy one ticket", and "He saves nothing, if he buys 18".
_ANSWERS_IN_WORDS = re.compile(
    rf", so \D*\b(?:{_NUMBER_WORDS})\b\D*\Z|\A\D*\b(?:no|nothing|kein\w*|nichts|nada|rien)\b\D*, (?:if|wenn|si) "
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

    def ends_on(self, figure: str) -> bool:
        return self.results[-1:] == [figure]

    def ends_near(self, figure: str) -> bool:
        """Whether a figure may be the last result, rounded or as a percentage."""
        with suppress(ValueError, IndexError):
            return any(abs(float(figure) - float(self.results[-1]) * scale) < 1 for scale in (1, 100))
        return False


def concluded_number(text: str) -> float | None:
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
    number = _only_answer(sentences[0], text) if len(sentences) == 1 else _first_or_last(sentences, text)
    return exact_value(number) if number else None


def answer_in(sentence: str, before: str) -> re.Match[str] | None:
    """The number that one sentence gives as its answer, after the working `before` it. None if that is in doubt."""
    if TWO_ANSWERS.search(sentence):
        return None
    sentence = _RESTATEMENT.sub(r"\1", sentence)
    working, bold = _read_working(before), _bold_numbers(sentence)
    if not bold and is_foreign(before[-_LAST_LINES_CHARS:] + sentence):
        return _by_working(sentence, working, before)
    if bold or _EQUALS.search(sentence):
        return _by_grammar(sentence, working)
    premise = _PREMISE.match(sentence)
    numbers = list(NUMBER.finditer(sentence, premise.end() if premise else 0))
    if restated := _restated_results(numbers, sentence, working):
        return restated[0] if len(restated) == 1 else None
    number = _by_grammar(sentence, working)
    return None if number and _goes_against(number, numbers, working) else number


def ends_in_other_bold(text: str, value: float) -> bool:
    """Whether the last sentence with a number asserts another than `value` in bold type."""
    closing = _last_sentence(text)
    if _SUPPOSES.search(closing) or _LIST_ITEM.match(closing):
        return False
    bold = _bold_numbers(closing)
    return bool(bold) and value not in map(exact_value, bold)


# Which sentence has the answer.


def _may_end_in_a_check(sentences: list[re.Match[str]]) -> bool:
    """Whether the words or the figures of a closing sum suggest that it only tests an earlier result."""
    if len(sentences) < 2:
        return False
    earlier, closing = sentences[-2:]
    if not _EQUALS.search(closing[0]) or _SOLVES.search(closing[0]):
        return False
    if _CHECK.search(closing.string, earlier.end(), closing.end()):
        return True
    if _UNSOLVED.search(closing[0]):  # it may also set the next exercise
        return True
    if _CONCLUDES.search(closing[0]):
        return False
    *operands, result = map(_figure, NUMBER.finditer(closing[0]))
    if _SOLVED.search(earlier[0]):  # "x = 7", and then a sum with 7 in it
        return _read_working(earlier[0]).results[-1] in operands
    start, *others = map(_figure, NUMBER.finditer(earlier[0]))
    return "=" in earlier[0] and result == start and set(operands) == set(others)  # the same sum, backwards


def _is_a_remark(sentence: str, before: str) -> bool:
    """Whether a closing sentence is an offer, or a supposition or an aside that follows an answer in bold."""
    if sentence.rstrip("*_").endswith("?"):
        return True
    is_aside = _SUPPOSES.search(sentence) or sentence.lstrip().startswith("(")
    return bool(is_aside and _bold_numbers(before) and not _bold_numbers(sentence))


def _is_unanswered(text: str, closing: re.Match[str]) -> bool:
    """Whether a reply refuses, is cut off, or has no conclusion in `closing`, its last sentence with a number."""
    sentence, after = closing[0], text[closing.end() :]
    is_a_step = _LIST_ITEM.match(sentence) or "=" in after or "?\n" in after
    is_concluded = _OPENS_A_CONCLUSION.match(sentence) and sentence.rstrip("*_").endswith(".") and not is_a_step
    if _REFUSAL.search(text, closing.start() if is_concluded else 0):
        return True
    if _bold_numbers(text):
        return False
    if _CONCLUDES_IN_WORDS.search(after) or (_ANNOUNCES.search(sentence) and not _EQUALS.search(sentence)):
        return True
    if is_concluded:
        return False
    is_worked_out = _EQUALS.search(sentence) or _CONCLUDES.search(sentence)
    is_left_behind = len(after) > _LONGEST_SIGN_OFF and not is_worked_out
    is_in_a_working = "\n" in text[: closing.start()].strip() and (after or not is_worked_out)
    breaks_off = is_in_a_working and _BREAKS_OFF.search(text[-_LAST_LINES_CHARS:])
    is_cut_off = breaks_off or _CUT_OFF.search(text[-_LAST_LINES_CHARS:])
    return bool(is_left_behind or is_cut_off or _ASKS_AGAIN.search(after) or _ANSWERS_IN_WORDS.search(sentence))


def _only_answer(sentence: re.Match[str], text: str) -> re.Match[str] | None:
    """The answer in a reply's only sentence with a number, unless the reply only asks a question."""
    number = answer_in(sentence[0], text[: sentence.start()])
    if number and text.rstrip().endswith("?") and not (_is_result(number) or _bold_numbers(sentence[0])):
        return None
    return number


def _first_or_last(sentences: list[re.Match[str]], text: str) -> re.Match[str] | None:
    """The answer in the opening sentence or in the closing one, whichever the rest of the reply bears out."""
    opening, closing = sentences[0], sentences[-1]
    before, rest = text[: closing.start()], text[opening.end() : closing.end()]
    first, last = answer_in(opening[0], ""), answer_in(closing[0], before)
    if last and _follows_another_conclusion(last, sentences[-2], closing):
        return None
    is_repeated = first and last and _figure(last) == _figure(first)
    if first and not is_repeated and _may_be_the_answer(first, text[: opening.end()], opening[0], rest):
        is_bold = bool(_bold_numbers(opening[0]))
        if _is_answer_first(first, rest, closing[0], is_bold=is_bold):
            return first
        if not _is_outranked(first, rest, closing[0], is_bold=is_bold):
            return None
    return last if last and _is_supported(last, closing[0], before) else None


def _follows_another_conclusion(number: re.Match[str], earlier: re.Match[str], closing: re.Match[str]) -> bool:
    """Whether the closing sentence, with this number, only adds to a conclusion just before it in its paragraph."""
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


def _is_answer_first(number: re.Match[str], rest: str, closing: str, *, is_bold: bool) -> bool:
    """Whether the opening sentence's number is the answer, which the `rest` of the reply explains."""
    figure, working = _figure(number), _read_working(rest)
    if any(_figure(other) != figure for other in _bold_numbers(rest)):
        return False
    if number.string.strip(" *#.") == number[0] or working.ends_on(figure):
        return True
    is_worked_with = "=" in rest and figure in working.given
    return is_bold and not is_worked_with and not _OPENS_A_CONCLUSION.match(closing)


def _is_outranked(number: re.Match[str], rest: str, closing: str, *, is_bold: bool) -> bool:
    """Whether the closing sentence counts for more than the opening one, which gives this other number."""
    working = _read_working(rest)
    is_a_step = _figure(number) in working.given or bool(working.results and _OPENS_A_CONCLUSION.match(closing))
    if not is_a_step and not _EQUALS.search(closing):
        is_a_step = bool(_THEREFORE.match(closing)) or any(
            working.ends_on(_figure(each)) for each in NUMBER.finditer(closing)
        )
    ends_in_bold = bool(_bold_numbers(closing))
    return (ends_in_bold and is_a_step) if is_bold else (ends_in_bold or is_a_step)


def _is_supported(number: re.Match[str], sentence: str, before: str) -> bool:
    """Whether the closing sentence's number is the answer, given the text `before` it."""
    figure, working, bold = _figure(number), _read_working(before), _bold_numbers(before)
    if bold and _figure(bold[-1]) == figure:
        return True
    if _bold_numbers(sentence) and not _IF.match(sentence):
        return True
    if not _EQUALS.search(sentence) and _is_only_an_input(figure, working, before):
        return False
    if not working.results and _repeats_the_question(number, before):
        return False
    if working.results and _GIVEN.search(_lead(number)):  # "the 7 hours" are known from before
        return working.ends_on(figure)
    if _SUPPOSES.search(sentence) and not _goes_on_working(sentence, before):
        return working.ends_on(figure)
    if bold:
        return bool(_OPENS_A_CONCLUSION.match(sentence))
    if _CONCLUDES.search(sentence):
        return True
    if _REFERS_BACK.match(sentence):
        return working.ends_on(figure)
    is_said_again = figure in map(_plain_figure, re.findall(DIGITS, before[-_LAST_LINES_CHARS:])[-1:])
    if is_said_again or _STATED.search(_lead(number)):
        return True
    if working.results:
        return working.ends_near(figure)
    return figure not in working.given and _is_result(number)


def _repeats_the_question(number: re.Match[str], before: str) -> bool:
    """Whether a sentence that concludes nothing only names a figure that the text `before` it opens with or asks of."""
    if _is_result(number) or _OPENS_A_CONCLUSION.match(number.string) or number.string.lstrip().startswith("Also "):
        return False
    questions = [sentence[0] for sentence in _sentences(before) if sentence[0].endswith("?")]
    return _figure(number) in _read_working(" ".join([before[: len(before) // 3], *questions])).given


def _is_only_an_input(figure: str, working: _Working, text: str) -> bool:
    """Whether the working in `text` starts from this figure, and neither arrives at it nor names it afterwards."""
    if not working.results or working.ends_near(figure):
        return False
    return figure in working.given and figure not in _read_working(text.rpartition("=")[2]).given


def _goes_on_working(sentence: str, before: str) -> bool:
    """Whether a sentence with "if" or "would" is the working's next step, and no aside after its conclusion."""
    if _OTHERWISE.search(sentence):
        return False
    if not _IF.match(sentence) and _CONCLUDES.search(sentence):
        return True
    return bool(_EQUALS.search(sentence) and _EQUALS.search(_last_sentence(before)))


# Which of a sentence's numbers is the answer.


def _by_working(sentence: str, working: _Working, before: str) -> re.Match[str] | None:
    """A sentence's only number, or the one that the text arrives at if the others set the scene. For any language."""
    numbers = _not_after(_DENIED, _main_numbers(sentence))
    if len(set(map(_figure, numbers))) < 2:
        return numbers[0] if numbers else None
    aside = sentence.find("(") if "(" in sentence else len(sentence)
    worked_out = [number for number in numbers if working.ends_on(_figure(number)) and number.start() < aside]
    others = [number for number in numbers if number not in worked_out]
    inputs = _read_working(before.rpartition("=")[0]).given  # a later figure may be a result in words
    if worked_out and all(_figure(other) in inputs for other in others):
        return worked_out[0]
    first = numbers[0]
    if _ALTERNATIVE.search(sentence, first.end()):
        return None
    is_worked_out = _EQUALS.search(sentence) or working.ends_on(_figure(first))
    return first if is_worked_out or _not_after(_SETTING, _not_after(_GIVEN, numbers)) == [first] else None


def _restated_results(numbers: list[re.Match[str]], sentence: str, working: _Working) -> list[re.Match[str]]:
    """The working's last result, if a sentence with no new figure leads with it, or the results that it lists with it.

    Most worked replies end so: "= 7. So he needs 7 pounds for 336 cakes." Empty for any other sentence.
    """
    if not set(map(_figure, numbers)) <= {*working.given, *working.results}:
        return []
    results = [number for number in _not_after(_DENIED, numbers) if _figure(number) in working.results]
    last = next((number for number in results if working.ends_on(_figure(number))), None)
    if not last:
        return []
    for first, second in pairwise(results):
        is_a_list = last in (first, second) and _AND.search(sentence, first.end(), second.start())
        if is_a_list and _figure(first) != _figure(second) and not NUMBER.search(sentence, first.end(), second.start()):
            return [first, second]
    return [last] if last is numbers[0] and not _SUBJECT.search(sentence, last.end()) else []


def _goes_against(number: re.Match[str], numbers: list[re.Match[str]], working: _Working) -> bool:
    """Whether `number`, of a sentence's several `numbers`, seems to be another than the working arrives at."""
    figures = set(map(_figure, numbers))
    if len(figures) < 2 or working.ends_near(_figure(number)) or _LAST_STEP.search(_lead(number)):
        return False
    return any(map(working.ends_on, figures)) or _figure(number) in working.results


def _by_grammar(sentence: str, working: _Working) -> re.Match[str] | None:
    """The number that stands out in a sentence: in bold type, in its main clause, or as a result."""
    numbers = _bold_numbers(sentence)
    if not numbers or _EQUALS.search(sentence[numbers[-1].end() :].partition("(")[0]):
        numbers = _main_numbers(sentence)
    numbers = _not_after(_DENIED, numbers)
    if len(set(map(_figure, numbers))) < 2:
        return next(filter(_is_result, numbers), numbers[-1]) if numbers else None
    if _LAST_STEP.search(_lead(numbers[-1])) or list(filter(_is_result, numbers)) == numbers[-1:]:
        return numbers[-1]
    return _choose(numbers, sentence, working)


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


def _choose(numbers: list[re.Match[str]], sentence: str, working: _Working) -> re.Match[str] | None:
    """The one of a sentence's numbers that the working arrives at, or beside which the others only set the scene.

    "10 miles in 2 hours" answers both "how far?" and "how long?", and only the working shows which was asked.
    """
    numbers = _not_after(_GIVEN, numbers) or numbers
    new = [number for number in numbers if _figure(number) not in working.given]
    plain = _not_after(_SETTING, numbers)
    worked_out = [number for number in numbers if working.ends_on(_figure(number))]
    if len(new) == 1 and (new[0] in plain or new[0] in worked_out):
        return new[0]
    if len(plain) != 1:
        return worked_out[0] if worked_out and all(_figure(each) in working.results for each in new) else None
    (number,) = plain
    after = [other for other in new if other.start() > number.start()]
    if after and (", " in sentence[number.end() : after[-1].start()] or (is_money(after[-1]) and "=" in sentence)):
        return None  # it may be a further step: "= $200, for a profit of $80"
    if worked_out:
        return worked_out[0] if _figure(number) in working.results else None
    only_dates_follow = all(_YEAR_OR_ONE.fullmatch(other[0]) for other in numbers if other.start() > number.start())
    return number if only_dates_follow or _is_result(number) else None


# The parts of a text.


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


def _sentences(text: str) -> list[re.Match[str]]:
    """The sentences that have a number."""
    return [found for found in _SENTENCE.finditer(text) if NUMBER.search(found[0])]


def _last_sentence(text: str) -> str:
    """The last sentence that has a number, or an empty one."""
    sentences = _sentences(text[-_MAX_CHARS:])
    return sentences[-1][0] if sentences else ""


def _bold_numbers(text: str) -> list[re.Match[str]]:
    """The numbers in bold type, other than those of a heading. Of a bold equation, only its result."""
    numbers = []
    for span in _BOLD.finditer(text):
        start = max(span.start(), text.rfind("=", span.start(), span.end()))
        own = list(NUMBER.finditer(text, start, span.end()))
        if len(own) == 1:
            numbers += own
    return numbers


def _not_after(words: re.Pattern[str], numbers: list[re.Match[str]]) -> list[re.Match[str]]:
    """The numbers that do not come just after these words."""
    return [number for number in numbers if not words.search(_lead(number))]


def _is_result(number: re.Match[str]) -> bool:
    return bool(_RESULT_BEFORE.search(_lead(number)))


def _lead(number: re.Match[str]) -> str:
    """The text just before a number."""
    return number.string[max(0, number.start() - 40) : number.start()]


def _figure(number: re.Match[str]) -> str:
    return _plain_figure(number["digits"])


def _plain_figure(digits: str) -> str:
    """One spelling for `1,250.00` and `1250`."""
    figure = ungroup(digits) or digits
    return figure.rstrip("0").removesuffix(".") if "." in figure else figure
