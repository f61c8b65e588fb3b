"""The helper `final_number`: which of a reply's numbers is its answer."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest

from .asked import answers_to_the_question
from .clues import CONCLUDES, PREPOSITION, Pick, figure_of, mentions_in
from .guesses import guesses
from .numbers import (
    BOUND_BEFORE,
    NUMBER,
    PAIR,
    SCALE_AFTER_BOX,
    SCALE_FIELD,
    SCALES,
    ends_in_expression,
    exact_value,
    is_expression,
    opening_formula,
    plain_math,
    readings_of_points,
    spell_scales,
)
from .parsing import Mark, helper_notes, json_objects, marks, note_open_claims, note_runners_up, reader
from .prose import SENTENCE_END, TWO_ANSWERS, answer_in, concluded_number, conclusion, ends_in_other_bold, last_sentence
from .rescoring import NoNumber
from .rivals import claims_after, claims_before, goes_on, open_claims, other_values

_MAX_WORKING_CHARS = 10_000
_NOUNS = "answer|r[ée]ponse|respuesta|resposta|risposta|antwort|ответ|回答|(?<=final )result|r[ée]sultat final"
# "#### 18", but not a Markdown heading.
_HASHES = re.compile(r"#### ?(?=[-−–$€£ ]{0,3}\d(?:[^\n]{0,40}\s*+\Z|[^\nA-Za-z]{0,40}\n))(?!\d+\. \w)")
# A number that ends a reply in a paragraph of its own, after a sentence.
_LAST_LINE = re.compile(r"(?<=[.!*])\n\n([-$]?\d[\d.,]{0,20})\s*\Z")
_ITEM_NUMBER = re.compile(r"^[ #*]{0,8}\d{1,2}[.)] (?=\S)", re.MULTILINE)
_FIRST_ITEM = re.compile(r"[* ]*\n+1\. +[^\W\d]")
_NEXT_ITEM = re.compile(r"\n\d{1,2}\.[ *]*\Z")
_STEP = re.compile(r"\b(?:Step|Étape|Schritt|Paso|Шаг) \d{1,2}(?= ?[:.)*\n]|\Z)|(?<=## )\d\.(?= )")
_CUT_IN_A_NUMBER = re.compile(r"(?i:answer)\W{1,6}\d{1,3},\Z")
_AS_PERCENTAGE = re.compile(r"\d+/\d+\** ?[=≈] ?\**[\d.,]+ ?%")  # either form may be what was asked for
_SEVERAL_FIELDS = re.compile(r'[ "]*\{[^{}]*: ?\d[^{}]*: ?\d')
_BOLD_START = re.compile(r"(?:^|(?<![\w:.%)])\*\*)\Z")  # after a mark, the opening stars have been taken off
_BOLD_END = re.compile(r"[^*\d\n]{0,40}(?<![: ])\*\*(?!:)")

# What may stand between a mark and its number.
_LEAD = re.compile(
    r"(?>(?:[\s*_`\"'$€£¥₹:=≈(\[{>]|- |[a-z] ?="
    r"|(?:about|approximately|around|exactly|therefore|thus|environ|donc|de)\b)*)",
    re.IGNORECASE,
)
_REASON = re.compile(r"[,;] | ?[(—]| [-–] (?!\$?\d)| (?:because|since|as|which|not|car|parce)\b")
_NO_ANSWER = re.compile(r"\b(?:unknown|cannot|can't|none|n/a|impossible|undefined|unclear|inconnue?)\b", re.IGNORECASE)
_DENIAL = re.compile(r"(?:not|pas)\b", re.IGNORECASE)
# Between two numbers: they are alternatives, a range or a list, or the first is only a step towards the second.
_UNDECIDED = re.compile(
    r"^\W*(?:\w+ )?(?:and|to|et|à|out of)\W*$|^ in $|^\W*(?:hours?|h|feet|ft|minutes?)?\W*$"
    r"|\b(?:or|ou|is|are|makes?|gives?|equals?|so|total|font|soit)\b"
)

_QUALIFIER = re.compile(
    rf"(?:{PREPOSITION}|\b(?:of|by|than|above|below|under|each|every|aged?|\w+ing|de|par|sur|für|pro|para|por))"
    r"(?: (?:an?|the|all|his|her|their|les))?(?: \w+)??[ *$]+\Z|/\Z"
)
_PRICE = re.compile(r"\b(?:costs?|coûtent) \**\Z")
_ONE_MORE = re.compile(
    r"(?:[,;] (?:or |ou |and )?(?:maybe )?| \(or )[-$]?\d[\d.]*+"
    rf"(?: (?:{'|'.join(SCALES)}))?(?:[,;)]|\s*+$| and| or)"
)

# Numbers that are about the answer: "[1]" after a word or a full stop, and "Confidence: 95%".
_CITATION = re.compile(r"(?<=[\w.%)*])(?<!\bis)(?<!\best)(?<!\bare) ?(?>(?:\[\^?\d{1,3}(?>(?:[,–-] ?\d{1,3})*)\])+)")
_CALCULATOR = re.compile(r"<<[^<>\n]{1,200}>>")  # as in the solutions of GSM8K
_FOOTNOTE = re.compile(r"^\[\^?\d{1,3}\]:? ++[^\W\d].*", re.MULTILINE)
_CONFIDENCE = re.compile(
    r"\b(?:confidence|certainty|confiance|certitude)(?:[ _](?:level|score)| in \w+(?: final)? answer)?"
    r"[*\" ]{0,4}(?:[:=]|is|of|de)[*\" ]{0,4}"
    r"\d++(?:[.,/]\d++)?(?: ?%)?"
    r"|(?<![\d.,])\d{1,3}(?:[.,]\d++)? ?% (?:confiden(?:t|ce)|sure|certain|sûre?|de confiance)\b",
    re.IGNORECASE,
)
_PRECISION = re.compile(
    r"(?<![\d.,])\d{1,2} (?:decimal (?:place|digit|point)s?|decimals|d\.?p\b|significant \w+|sig\.? ?figs?|s\.f\b"
    r"|décimales?)|(?<=nearest )[\d.,]*\d",
    re.IGNORECASE,
)
# A check, to the end of its paragraph, or a note or an offer, with any line that it leads to. A conclusion ends either.
_CONCLUDES = r"(?:\n|(?<=[.!✓]) )[ #*]{0,8}(?:so|thus|therefore|hence|donc|final|total|(?:the (?:final )?)?answer)\b"
_AFTERTHOUGHT = re.compile(
    r"(?:^|(?<=[.!] ))[ #*_(>✓✅]{0,8}"
    r"(?:(?:(?:quick|double|sanity|let['’]s|let me|to|we can)[ -])?"
    r"(?:check|verify|verification|vérification|comprobación|prueba|probe|kontrolle|conferindo)"
    rf"(?: (?:this|it|(?:the|our) \w+))?[*_ ]{{0,3}}(?::|$)[*_]{{0,2}}\s*+(?s:.*?)"
    rf"(?=\n\n(?![^A-Za-z\n=]*=)|\Z|{_CONCLUDES})"
    rf"|(?:we can|let['’]s) (?:check|verify|confirm) (?:that|this|our)\b(?s:.*?)(?=\Z|{_CONCLUDES})"
    rf"|(?:(?:note|验算)[*_ ]{{0,3}}[:：]|(?:to (?:confirm|check|verify)|indeed),"
    rf"|(?:substitut|plugg)ing (?:\S+ ){{0,3}}back\b|if you (?:meant?|intended)\b|let me know\b)"
    rf"(?:[^\n:]{{0,200}}:\n++)?.*?(?=$|{_CONCLUDES}))",
    re.IGNORECASE | re.MULTILINE,
)
_OR = re.compile(r"\}[ $*\\()]*,? ?(?:or|and|ou|et|,)[ $*\\(]{0,8}(?:[a-z] ?= ?)?\Z")
_OPENS_A_CLAUSE = re.compile(
    r"(?:\A|[^\w ]|\b(?:so|thus|therefore|hence|and|donc)\b)(?:the|my|our|correct|la|[ *_])*\Z", re.IGNORECASE
)
_CONDITION = re.compile(r"\b(?:if|assuming|unless|si)\b", re.IGNORECASE)
_WOULD_BE = re.compile(r"answer would be", re.IGNORECASE)
_ANNOUNCES_THE_ANSWER = re.compile(r"\banswer(?: is)?\W*\Z", re.IGNORECASE)
_SAYS_ANSWER = re.compile(r"answer|r[ée]ponse|final", re.IGNORECASE)
_ANSWER_KEY = re.compile(r"(?:final[ _]?)?(?:answer|result|r[ée]ponse|r[ée]sultat)", re.IGNORECASE)
_RETRACTION = re.compile(
    r"\b(?:wait(?=[,.!:…—]| no\b)|actually,|(?:correction|corrected|revised|updated) ?:|oops|hm+,"
    r"|scratch that|on second thought|I was wrong"
    r"|(?:I made an?|my) (?:mistake|error)|(?:that|this)(?: is| was|['’]s) (?:wrong|incorrect|not right)"
    r"|(?:no|sorry|but|however),? (?:it should be|I get)"
    r"|it(?: is|['’]s) (?:really|actually)(?= [*$]*\d)"
    r"|attendez|en fait,|je me suis tromp|j['’]ai fait une erreur)",
    re.IGNORECASE,
)


@reader
def final_number(text: str) -> float | None:
    """The number that a reply gives as its answer, or None if that is not one plain number.

    A marked answer comes first: `\\boxed{18}`, `#### 18`, "Answer: 18" or "the answer is 18". Without one,
    it is a working's last result, or a number with no rival. Signs, fractions, digit groups and powers are read; an
    exponent on a unit is not taken for a number. Sums and roots are never worked out. Algebra, a point, a range, a
    bound, as in "less than 5", and an answer that is taken back give None. Citation marks, a stated confidence and a
    later check are skipped.
    """
    readings = set(map(_answer, readings_of_points(text)))
    number, notes = readings.pop() if len(readings) == 1 else None, helper_notes.get()
    if notes is None:
        return number
    if number is not None:
        note_open_claims(answers_to_the_question(text, number, notes.case()))
        return number
    notes.numberless |= {text.strip()}
    note_runners_up(guesses(text))
    if text.strip() not in notes.probed:
        return None
    stand_in = NoNumber("nan")
    stand_in.notes = notes
    return stand_in


def _answer(text: str) -> float | None:
    is_cut_in_a_list = _NEXT_ITEM.search(text) and len(_ITEM_NUMBER.findall(text)) > 1
    if SCALE_FIELD.search(text) or _CUT_IN_A_NUMBER.search(text) or is_cut_in_a_list:
        return None
    reply = text = spell_scales(text)
    text = _without_other_numbers(text)
    text = PAIR.sub(r"\1(\2)", text)
    text = _HASHES.sub(" Final answer: ", text)
    text = _LAST_LINE.sub(r"\n\nFinal answer: \1", text)
    # Final answers outrank the others, and later ones outrank earlier ones.
    answers = [mark for mark in marks(text, _NOUNS) if not _is_a_heading(mark, text)]
    ranked = sorted(answers, key=lambda mark: (mark.is_final, mark.start), reverse=True)
    for mark, following in zip_longest(ranked, ranked[1:]):
        onwards = text[mark.start :]
        is_supposed = bool(_CONDITION.search(_sentence_at(text, mark.start)))
        if following and following.start < mark.start:
            if is_supposed and mark.is_sentence and not following.is_sentence:
                continue  # "Answer: 18. If tax is included, the answer is 20."
            if _contradicts(following, mark, text, is_supposed=is_supposed):
                return None
        # What comes before a mark is only the working, unless the mark may be about something else.
        is_plain = mark.is_final or _OPENS_A_CLAUSE.search(text, max(0, mark.start - 40), mark.start)
        is_plain = is_plain and not (mark.is_sentence and (is_supposed or _WOULD_BE.match(onwards)))
        note_runners_up(guesses(onwards if is_plain else reply))
        declared = partial(_declared, text, mark, is_plain=bool(is_plain))
        if mark.is_sentence and is_supposed and _answers_otherwise_before(mark, text):
            return None
        if mark.is_enclosed:
            rest = onwards.partition(mark.text + "}")[2]
            if SCALE_AFTER_BOX.match(rest) or _is_a_step(mark, text, rest):
                return None
            if following and following.is_enclosed and not SENTENCE_END.search(text, following.start, mark.start):
                note_open_claims([_enclosed(following)])  # "There are \boxed{12} cows and \boxed{8} chickens."
            return declared(_enclosed(mark))
        stated = plain_math(mark.text)
        if is_expression(opening_formula(mark.text)) and not (mark.is_sentence and mark is not ranked[-1]):
            return None
        sentence = _first_sentence(stated)
        if _SEVERAL_FIELDS.match(stated):
            return None
        if TWO_ANSWERS.search(SENTENCE_END.split(stated.strip())[0]) and not NUMBER.match(stated.lstrip(" *")):
            return None
        if not mark.is_final and _opens_working(sentence, stated):
            break
        if NUMBER.match(sentence):
            if re.match(r"[ *$]*>", stated):  # a bound, though on a line of its own ">" is a quotation
                return None
            return declared(_leading(sentence))
        if _DENIAL.match(sentence):
            break
        if mark.is_sentence and mark is not ranked[-1]:
            continue  # a remark about an answer given earlier
        if _NO_ANSWER.search(sentence):
            return None
        if NUMBER.search(sentence):
            return declared(_in_prose(sentence, stated, plain_math(text[: mark.start])))
        if not mark.is_sentence and onwards.rstrip().endswith(".") and not NUMBER.search(plain_math(onwards)):
            return None  # it answers in words, so the working's last number is not what it stands by
    answer = _unmarked_answer(reply, text)
    note_runners_up(guesses(reply))
    if ends_in_expression(answer) or _is_cut_in_a_formula(answer):
        return None
    pick = conclusion(plain_math(answer))
    if pick is None:
        return None
    value = exact_value(pick.number)
    *retracted, afterwards = _RETRACTION.split(answer)
    if retracted and concluded_number(plain_math(afterwards)) not in (None, value):
        return None
    fields = next((fields for fields in json_objects(reply) if value in fields.values()), None)
    if fields is None:
        _note_other_claims(pick)
    else:
        note_open_claims(_other_fields(fields, value))
    return value


def _note_other_claims(pick: Pick) -> None:
    if notes := helper_notes.get():
        note_open_claims(open_claims(pick, notes.case))


def _other_fields(fields: dict[str, object], value: float | None) -> Iterator[float]:
    """The numbers of the other fields, unless the value's own is called the answer. A `result` may be a step's."""
    if any(_SAYS_ANSWER.search(key) and each == value for key, each in fields.items()):
        return
    for key, each in fields.items():
        is_prose = isinstance(each, str) and " " in each
        if not (is_prose or key == "id" or _CONFIDENCE.search(f"{key}: {each}")):
            yield from other_values(NUMBER.finditer(str(each)), value)


def _answers_otherwise_before(mark: Mark, text: str) -> bool:
    """Whether the sentences before a supposition give an answer of their own, and another than the mark's."""
    before = text[: mark.start].removesuffix(SENTENCE_END.split(text[: mark.start])[-1])
    earlier = concluded_number(plain_math(before))
    return earlier is not None and earlier != _answer(text[mark.start :])


def _is_a_step(mark: Mark, text: str, rest: str) -> bool:
    """Whether the reply goes on from a bare box, to conclude with another number or to give one as its answer."""
    if _ANNOUNCES_THE_ANSWER.search(text, max(0, mark.start - 40), mark.start):
        return False
    head = plain_math(text[max(0, mark.start - _MAX_WORKING_CHARS) : mark.start] + mark.text)
    rest = plain_math(rest[:_MAX_WORKING_CHARS].replace("\\div", "÷"))
    is_working = "=" in rest or any(not later.is_sentence for later in marks(rest, _NOUNS))
    return goes_on(head, rest, needs_a_conclusion=not is_working)


def _opens_with_words(mark: Mark) -> bool:
    return not mark.is_enclosed and not NUMBER.match(_first_sentence(plain_math(mark.text)))


def _is_a_heading(mark: Mark, text: str) -> bool:
    """Whether the sentence after a mark only gives the figures from which a working then starts."""
    if not _opens_with_words(mark):
        return False
    stated = plain_math(text[mark.start : mark.start + _MAX_WORKING_CHARS])
    number = NUMBER.search(stated)
    opening = SENTENCE_END.search(stated, number.end()) if number else None
    if not opening:
        return False
    first, rest = stated[: opening.end()], stated[opening.end() :]
    if mark.is_final and not marks(rest, _NOUNS):
        return False
    later = mentions_in(rest)
    inputs = {mention.figure for mention in later if mention.is_operand}
    results = {mention.figure for mention in later if mention.is_result}
    figures = set(map(figure_of, NUMBER.finditer(first)))
    is_concluded = (
        CONCLUDES.search(last_sentence(rest)) or marks(rest, _NOUNS) or mark.text.lstrip(" *").startswith("\n")
    )
    return bool(results and is_concluded and figures & inputs and not figures & results)


def _is_cut_in_a_formula(text: str) -> bool:
    """Whether LaTeX that is opened near the end is never closed."""
    return any(text.rfind(opening) > text.rfind(closing) for opening, closing in (("\\[", "\\]"), ("\\(", "\\)")))


def _opens_working(sentence: str, stated: str) -> bool:
    """Whether the first sentence after a mark is only the first step, as under the heading "Answer"."""
    rest = stated[stated.find(sentence) + len(sentence) :]
    if _FIRST_ITEM.match(stated):
        return True
    is_an_item = stated.lstrip("*").lstrip("\n").startswith(("- ", "* ", "Step", "**Step"))
    return bool((re.search(r"\d.*=", sentence) or is_an_item) and "=" in rest)


def _contradicts(previous: Mark, mark: Mark, text: str, *, is_supposed: bool) -> bool:
    """Whether a mark gives another number than the `previous` one, and neither corrects it nor is the final word."""
    earlier, onwards = text[previous.start : mark.start], text[mark.start :]
    is_a_remark = mark.is_sentence and not is_supposed and _opens_with_words(mark)
    if is_a_remark or _RETRACTION.search(earlier):
        return False
    number = NUMBER.match(_first_sentence(plain_math(mark.text)))
    if number and not mark.is_sentence and _opens_with_words(previous):
        if figure_of(number) in map(figure_of, NUMBER.finditer(plain_math(earlier))):
            return False  # it only says which of the sentence's numbers was meant
    is_beside = bool(_OR.search(earlier))  # as in \boxed{2} or \boxed{3}
    if mark.is_final and not is_supposed and not is_beside:
        return False
    before = _answer(earlier if is_beside else earlier.rpartition(".")[0] or earlier)
    return before is not None and before != _answer(onwards)


def _without_other_numbers(text: str) -> str:
    """`text` without the numbers that are about its answer, such as citations and checks, or that count its items."""
    for pattern in (_CALCULATOR, _FOOTNOTE, _CITATION, _CONFIDENCE, _PRECISION):
        text = pattern.sub("", text)
    digit = re.search(r"\d", text)
    if digit:  # with no number before it, an afterthought holds the answer
        later = _AFTERTHOUGHT.sub(lambda found: found[0] if _may_answer(found) else "", text[digit.start() :])
        text = text[: digit.start()] + later
    text = _STEP.sub("Step", text)
    if len(_ITEM_NUMBER.findall(text)) > 1:
        text = _ITEM_NUMBER.sub("", text)
    return text


def _may_answer(afterthought: re.Match[str]) -> bool:
    """Whether a check or a note takes the answer back, or gives one with no condition."""
    text = afterthought[0]
    if _RETRACTION.search(text):
        return True
    before = afterthought.string[: afterthought.start()]
    is_first_bold = "**" not in before and any(map(_is_bold, NUMBER.finditer(text)))
    return bool(is_first_bold or marks(text, _NOUNS)) and not _CONDITION.search(text)


def _sentence_at(text: str, place: int) -> str:
    """The sentence that `place` is in, or as much of it as is near."""
    start = SENTENCE_END.split(text[max(0, place - 200) : place + 1])[-1]
    return start + SENTENCE_END.split(text[place + 1 : place + 200], maxsplit=1)[0]


def _first_sentence(stated: str) -> str:
    """The first sentence after a mark, without any opening decoration or words such as "about"."""
    lead = _LEAD.match(stated)
    if lead:
        stated = stated[lead.end() :]
    return SENTENCE_END.split(stated, maxsplit=1)[0]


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


def _declared(text: str, mark: Mark, value: float | None, *, is_plain: bool) -> float | None:
    """The `value` of a mark, unless it is taken back. What else the text may as well mean is noted."""
    before, onwards = text[: mark.start], text[mark.start :]
    if helper_notes.get():
        after = plain_math(onwards[:_MAX_WORKING_CHARS])
        note_open_claims(claims_after(after, value, is_plain=is_plain))
        note_open_claims(claims_before(plain_math(before[-_MAX_WORKING_CHARS:]), after, value, is_plain=is_plain))
    return _unless_retracted(value, onwards)


def _unless_retracted(value: float | None, onwards: str) -> float | None:
    """`value`, or None if the text `onwards` takes it back or ends on another number in bold."""
    retraction = _RETRACTION.search(onwards)
    if not retraction:
        return None if value is None or ends_in_other_bold(plain_math(onwards), value) else value
    after = plain_math(onwards[retraction.end() :])
    if retraction[0].lower() in ("wait", "actually,", "attendez", "en fait,") and not NUMBER.search(after):
        return None if _RETRACTION.search(after) else value
    return value if concluded_number(after) == value else None


def _enclosed(mark: Mark) -> float | None:
    """The number in a box or in tags, which must hold one number, or an equation that ends in one."""
    if is_expression(mark.text, whole=True):
        return None
    stated = re.sub(r"^ ?- ", "-", plain_math(mark.text))
    if stated.count("=") > 1 and re.search(r", |\b(?:or|and)\b", stated):
        return None
    numbers = list(NUMBER.finditer(re.split("[=≈]", stated)[-1]))
    is_formula = re.search(r"\d!|[<>≤≥]|\\[a-z]|\d[a-fpt]\b|\d ?[-+] ?[a-z]\b|\b[a-z] ?[-/] ?\d", stated)
    return exact_value(numbers[0]) if len(numbers) == 1 and not is_formula else None


def _leading(sentence: str) -> float | None:
    """The answer in a sentence that starts with a number: "18 eggs for 3 cakes", "18, as ..." or "3 x 6 = 18"."""
    if _AS_PERCENTAGE.match(sentence):
        return None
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
    if len(numbers) == 1:
        return exact_value(numbers[0])
    first, second = numbers[:2]
    bold = list(filter(_is_bold, numbers))
    if len(bold) == 1 and bold[0] is not first:
        return exact_value(bold[0])
    for other in (numbers[-1], second):
        if _UNDECIDED.search(result[first.end() : other.start()]):
            return None
    between = result[first.end() : second.start()]
    if bold == [first] or (_QUALIFIER.search(between) and not re.search(r"\b(?:will|each) ", between)):
        return exact_value(first)
    # The first number is the subject of a clause, and either may be what was asked: "5 workers need 12 days".
    return exact_value(second) if len(numbers) == 2 and _PRICE.search(between) else None


def _in_prose(sentence: str, stated: str, working: str) -> float | None:
    """The answer in a sentence that starts with words: its result, or the only number that does not set the scene."""
    first = NUMBER.search(sentence)
    if first and BOUND_BEFORE.search(sentence[: first.start()]):
        return None
    number = answer_in(sentence, working)
    if number is None:
        return None
    rest = stated.partition(sentence)[2].partition("\n\n")[0]
    if not _is_bold(number) and "=" not in sentence:  # the rest of the paragraph may go on to another result
        if any(exact_value(later) != exact_value(number) for later in NUMBER.finditer(rest)):
            return None
    if pick := conclusion(sentence):
        _note_other_claims(pick)
    return exact_value(number)


def _is_bold(number: re.Match[str]) -> bool:
    """Whether a number opens a bold span, and is the only one in it."""
    text, start = number.string, number.start()
    return bool(_BOLD_START.search(text[max(0, start - 3) : start]) and _BOLD_END.match(text, number.end()))
