"""The parts that metric helpers are built from, and the two simplest helpers: `json_field` and `json_number`.

A metric helper is a plain function that reads a value from a model's reply, for use in a user's metric.
It returns None if the reply is in doubt, and never repairs or guesses. To add one:

1. Write it in this package, under `@reader`. `json_objects` and `marks` find the answer in a longer reply:

       @reader
       def yes_or_no(text: str) -> bool | None:
           '''True for a reply of "yes" or "Answer: yes", False for "no", and None for anything else.'''
           stated = marks(text, "answer")
           if stated:
               text = stated[-1].text
           return {"yes": True, "no": False}.get(text.strip(" .*\\n").lower())

2. Export it in `tastetest/__init__.py`, both in `_HOMES` and in the imports for type checkers.
3. Describe it in docs/reference/api.md, and test it.

Once it is released, keep its name, which is part of the hash of every metric that calls it.
If you change what it returns for any reply, raise its number in `HELPER_VERSIONS`.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from itertools import chain
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from ..core.call import split_reasoning
from ..core.notation import read_number

P = ParamSpec("P")
T = TypeVar("T")
HELPER_VERSIONS = {
    "final_number": 7,
    "match_keywords": 3,
    "match_label": 4,
    "match_words": 2,
    "words": 2,
    "evaluer_pipeline": 3,  # it reaches match_keywords only through another function
}
"""The version of each helper whose results have changed; any other is at 1. Compared runs must agree on these."""


_OBJECT_START = re.compile(r'\{\s*"')
_MAX_FALSE_STARTS = 200
_DECODER = json.JSONDecoder(strict=False)  # models put real line breaks inside strings

_MAX_MARKS = 50
_MAX_ANSWER_CHARS = 400

_BOX = r"\\(?:boxed|fbox) ?\{"

# What follows a noun such as "answer" in a mark: a colon, a verb, or the end of a heading.
_COLON = r"[*_\"'` }]{0,6}[:：=]"
_VERB = (
    r"[*_]{0,2}(?: (?:to|for|à) (?:\w{1,20} ){0,2}\w{1,20})? "
    r"(?:is|would be|should be|must be|est|serait|es|ist|lautet)\b:?"
)
_HEADING_END = r"[*_]{0,2}(?=\n)"
_ENDS_A_SENTENCE = re.compile(r"(?:\w\S* ){4}\Z")  # "This matches our earlier result" is no heading

# As in "if the answer is 18" or "the wrong answer is 18".
_HYPOTHETICAL = re.compile(
    r"\b(?:if|whether|check|verify|wrong|incorrect|tempting|intuitive|secondary|alternative|mauvaise|si|not think"
    r"|(?:people|many|you) (?:say|said|think)|(?<!here is )(?<!here's )your|student's|n't think) (?:\w+ )?$"
    r"|\d\W{0,3} is the $",  # "18 is the answer: ..."
    re.I,
)
_BRACE = re.compile("[{}]")
_HEADING = re.compile(r"#+ .*|\*\*[^*]+\*\*:?")
_ASIDE = re.compile(
    r"\b(?:(?:common|typical|frequent|classic) (?:mistake|error|pitfall|bug)|alternative|another (?:way|approach)"
    r"|also\b|aussi\b|if you|si vous|shorter|avoid this"
    r"|(?:do not|don't) (?:do|write|use)|what not to|for comparison|to see)"
    r"|^\W*(?:(?:or|wrong|incorrect|bad)\W*$|the (?:subquery|inner query))",
    re.I,
)
# Words that put a solution in the place of those before it, and words that take those back.
_REPLACEMENT = re.compile(
    r"\b(?:fix(?:ed|ing|es)?\b|[ck]orr[ei](?:ct|g)|final|revis|rewrit|updat|improv|better|optimi[sz]|complete\b"
    r"|should use|full\b|together|combin|am[ée]lior|mejor|verbesser|therefore"
    r"|so,? (?:the|our|here)|step \d)|修正|最终|исправ",
    re.I,
)
_TAKEN_BACK = re.compile(
    r"\b(?:sorry|oops|wait[,.!]|actually,(?! if)|I made an? (?:mistake|error)"
    r"|hm+,|let me try (?:again|another|a different))",
    re.I,
)
MAX_SOLUTIONS = 5  # more is a model stuck in a loop
SEVERAL_SOLUTIONS = "The reply has several solutions, of which only some are right, and does not say which it means."


@dataclass(slots=True)
class HelperNotes:
    """What the helpers note during one call of a metric, for the worker to act on."""

    readings: list[tuple[str, bool]] = field(default_factory=list)
    """Each text that a helper was given, and whether it could be read."""
    is_in_doubt: bool = False
    """Whether a helper found several answers, and failed the reply because they differ."""
    sandbox_gap: str = ""
    """What the sandbox lacked, if that may be why the code of `run_python` failed."""
    numberless: frozenset[str] = frozenset()
    """The texts in which `final_number` found no number."""
    probed: Collection[str] = ()
    """Set beforehand. For these, `final_number` gives a stand-in for None, since `None == None` cannot be observed."""
    compared_nones: bool = False
    """Whether such a stand-in was compared with another missing number."""

    case: Callable[[], str] = str
    """Set beforehand. Gives the text of the case, whose numbers a reply may repeat without claiming them."""
    runners_up: Iterable[object] = ()
    """What else the text that a helper is now reading may mean."""
    other_readings: dict[tuple[str, str], Iterable[object]] = field(default_factory=dict)
    """The runners-up, by a helper's name and a text."""
    open_claims: Sequence[object] = ()
    """Those of the runners-up that the text may just as well mean, so that even a pass is in doubt."""
    unsettled: dict[tuple[str, str], Sequence[object]] = field(default_factory=dict)
    """The open claims, by a helper's name and a text."""
    assumed: dict[tuple[str, str], object] = field(default_factory=dict)
    """Set beforehand. By a helper's name and a text, what that helper is to read in it."""

    def could_not_read(self, text: str) -> bool:
        """Whether helpers were given `text`, and none could read it."""
        return self.is_in_doubt or ((text, False) in self.readings and (text, True) not in self.readings)


helper_notes: ContextVar[HelperNotes | None] = ContextVar("tastetest_helper_notes", default=None)


def reader(helper: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Make a function a metric helper. Its first argument must be the reply, named `text`.

    The helper gets the reply without its reasoning, such as a `<think>` block. It returns None for a reply that
    it cannot read. That is noted in `HelperNotes`, so that the run can report how many answers were unreadable.
    """

    @wraps(helper)
    def read(text: str, *arguments: P.args, **keywords: P.kwargs) -> T:
        notes = helper_notes.get()
        if notes and notes.assumed and (helper.__name__, text) in notes.assumed:
            return cast("T", notes.assumed[helper.__name__, text])
        value = helper(split_reasoning(text)[0], *arguments, **keywords)
        if notes:
            notes.readings.append((text, value is not None))
            if notes.runners_up:
                key, others = (helper.__name__, text), (other for other in notes.runners_up if other != value)
                notes.other_readings[key] = chain(notes.other_readings.get(key, ()), others)
                if notes.open_claims and value is not None:
                    notes.unsettled[key] = notes.open_claims
                notes.runners_up = notes.open_claims = ()
        return value

    return cast("Callable[Concatenate[str, P], T]", read)


@reader
def json_field(text: str, name: str) -> Any:
    """The field `name` of the last JSON object in `text` that has it, or None."""
    return _field(text, name)


@reader
def json_number(text: str, name: str) -> float | None:
    """`json_field` as a number: 15, 15.0, "15" and "15%" are all 15.0. Anything else is None."""
    value = _field(text, name)
    if type(value) not in (int, float, str):
        return None
    try:
        return read_number(str(value))
    except ValueError:
        return None


def json_objects(text: str) -> list[dict[str, Any]]:
    """The complete JSON objects in `text`, in order, ignoring prose and code fences. A cut-off one is skipped."""
    objects: list[dict[str, Any]] = []
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS:
        opening = _OBJECT_START.search(text, position)
        if not opening:
            break
        try:
            found, position = _DECODER.raw_decode(text, opening.start())
            objects.append(found)
        except json.JSONDecodeError as error:
            position = max(error.pos, opening.start() + 1)
            false_starts += 1
        except (ValueError, RecursionError):
            break
    return objects


class Mark(NamedTuple):
    """A place where a reply states its answer, such as "Answer: 18" or `\\boxed{18}`."""

    start: int
    text: str
    """What is in the box or the tags, or else what follows the words. Empty if the reply was cut off in a box."""
    is_enclosed: bool
    is_final: bool
    """Whether it outranks a plain statement: a box, tags, or "final answer"."""
    is_sentence: bool = False
    """Whether it is "the answer is", which may go on to say something else, as in "the answer is checked"."""


def marks(text: str, nouns: str) -> list[Mark]:
    """The places where `text` states an answer, in order. Only the last 50 are looked at.

    `nouns` is a regular expression for the words that announce one. With "answer|verdict", it finds
    "Answer: X", "the final verdict is X" and `<answer>X</answer>`. A LaTeX box always counts.
    """
    pattern = (
        rf"(?P<box>{_BOX})|(?P<tag><(?:{nouns})>)|答案[是为為:：]{{1,2}}"
        rf"|(?<![^\W_])(?P<final>final[ _])?(?:{nouns})(?P<finale> finale)?(?: correcte)?"
        rf"(?:{_COLON}|(?P<verb>{_VERB})|(?P<heading>{_HEADING_END}))"
    )
    found = []
    for match in deque(re.finditer(pattern, text, re.IGNORECASE), maxlen=_MAX_MARKS):
        start = match.start()
        before = text[max(0, start - 30) : start]
        after = text[match.end() : match.end() + _MAX_ANSWER_CHARS]
        if match["box"]:
            if not after.lstrip().startswith("}"):  # an empty box repeats the instructions
                found.append(Mark(start, _up_to_closing_brace(after), is_enclosed=True, is_final=True))
        elif match["tag"] and "</" in after:
            found.append(Mark(start, after.partition("</")[0], is_enclosed=True, is_final=True))
        elif not _HYPOTHETICAL.search(before):
            is_final = bool(match["final"] or match["finale"])
            if match["heading"] is not None and not is_final and _ENDS_A_SENTENCE.search(before):
                continue
            found.append(Mark(start, after, is_enclosed=False, is_final=is_final, is_sentence=bool(match["verb"])))
    return found


def introduces_aside(prose: str) -> bool:
    """Whether the prose before a solution announces a mistake to avoid or an alternative, and no correction."""
    return any(map(_ASIDE.search, _announcement(prose))) and not introduces_correction(prose)


def introduces_correction(prose: str) -> bool:
    """Whether the prose before a solution puts it in the place of the earlier ones."""
    return bool(_TAKEN_BACK.search(prose)) or any(map(_REPLACEMENT.search, _announcement(prose)))


def note_runners_up(values: Iterable[object]) -> None:
    """Tell the run what else the text may mean, in place of anything noted before. They are read only if it fails."""
    if notes := helper_notes.get():
        notes.runners_up, notes.open_claims = values, ()


def note_open_claims(values: Iterable[object]) -> None:
    """Tell the run, if there is one, which of the runners-up the text may just as well mean."""
    if notes := helper_notes.get():
        notes.open_claims = list(dict.fromkeys([*notes.open_claims, *values]))


def note_doubt() -> None:
    """Have the run count this answer as one that could not be read."""
    if notes := helper_notes.get():
        notes.is_in_doubt = True


def _announcement(prose: str) -> list[str]:
    """The last heading and the last sentence."""
    lines = prose.strip().split("\n")
    headings = [line for line in lines if _HEADING.fullmatch(line)]
    return [*headings[-1:], re.split(r"[.!] (?=\S)", lines[-1])[-1]]


def _field(text: str, name: str) -> Any:
    for found in reversed(json_objects(text)):
        if name in found:
            return found[name]
    return None


def _up_to_closing_brace(text: str) -> str:
    """The text before the `}` that closes a brace already open. Empty if it is never closed."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return ""
