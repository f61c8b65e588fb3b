"""Whether a reply gives its number for another thing than its question asks about.

"Answer: 18 boys" is read as 18, but that is no reason to trust a pass if the question was how many girls there are.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from itertools import groupby

from .guesses import are_other_units
from .numbers import NUMBER, exact_value, plain_math
from .text import ends_of

_ASKS = re.compile(r"\b(?:how|what|which|find|calculate|determine|compute)\b(?>(?:[^.?!\n]|\.\d)*)\??", re.IGNORECASE)
_COUNTED = re.compile(
    r"how many (?!(?:of|did|do|does|will|would|can|are|were|is)\b)(\S+(?: (?!do|did)\S+)?)", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[.,;!?](?=\s)| (?:and|but|while) |\n")
_UNIT = re.compile(r"[ *}$]{0,5}(\w*)")
_WORD = re.compile(r"[^\W\d_]{3,}")
_ENDING = re.compile(r"(?:ings?|e?s|ed|e)\Z")
_STEM_CHARS = 5
_UNIT_CHARS = 40
_PRESENT = {"paid": "pay", "spent": "spend", "won": "win", "made": "make", "sold": "sell", "bought": "buy"}
_NAMES_NOTHING = re.compile(
    r"how|many|much|more|what|which|find|calculate|determine|compute|final|answer|result|number|amount|total|all"
    r"|altogether|about|approximately|dollars|the[nmy]?|there(?:fore)?|thus|hence|this|that|their|his|her|she|your?"
    r"|and|for|from|with|are|was|were|ha[sd]|have|does|did|will|would|can|get|boxed|after|before|each|per|since|but"
)


def answers_to_the_question(reply: str, answer: float, case: str) -> list[float]:
    """What a reply says of the thing that its case asks about, if it gives its `answer` only for something else.

    That is NaN if it counts another thing of the case, or another unit. It is nothing if the `answer` may be meant.
    """
    case = ends_of(case)
    question = _question_in(case)
    if not question:
        return []
    counted = _COUNTED.match(question)
    asked = _stems(question)
    wanted = _stems(counted[1] if counted else "") or asked
    text = plain_math(ends_of(reply))
    numbers = list(NUMBER.finditer(text))
    last = next((number for number in reversed(numbers) if exact_value(number) == answer), None)
    if not (last and wanted):
        return []
    clause = _CLAUSE_END.split(text[: last.start()])[-1] + " " + _CLAUSE_END.split(text[last.end() :], maxsplit=1)[0]
    unit = _UNIT.findall(text[last.end() : last.end() + _UNIT_CHARS])[0]
    if not _stems(clause) or _stems(clause) & wanted or _stems(unit) & asked:  # as for nearly all replies
        return []
    said_of = _said_of_each(text, numbers)
    if said_of[answer] & wanted:
        return []
    others = [value for value, stems in said_of.items() if value is not None and stems & wanted]
    if counted and unit and (_stems(unit) & _stems(case) or are_other_units(unit, counted[1].split()[0].strip("?"))):
        return others or [math.nan]
    return others


def _said_of_each(text: str, numbers: list[re.Match[str]]) -> defaultdict[float | None, set[str]]:
    """By value, the stems of the clauses that state it, and of any with no number that lead up to those."""
    ends = [*(found.end() for found in _CLAUSE_END.finditer(text)), len(text)]
    said_of: defaultdict[float | None, set[str]] = defaultdict(set)
    start = 0
    for clause, in_clause in groupby(numbers, key=lambda number: bisect_right(ends, number.start())):
        stems, start = _stems(text[start : ends[clause]]), ends[clause]
        for number in in_clause:
            said_of[exact_value(number)] |= stems
    return said_of


def _question_in(case: str) -> str:
    """The last question of a case, or else its first instruction. Other columns, such as a solution, may follow."""
    asks: list[str] = _ASKS.findall(case)
    questions = [each for each in asks if each.endswith("?")]
    return next(iter(questions[-1:] + asks), "")


def _stems(text: str) -> set[str]:
    """The starts of the words that name something."""
    naming = [word for word in _WORD.findall(text.lower()) if not _NAMES_NOTHING.fullmatch(word)]
    return {_ENDING.sub("", _PRESENT.get(word, word))[:_STEM_CHARS] for word in naming}
