"""Which of several labels a reply gives as its answer."""

import re
from collections.abc import Iterable

from .marks import Mark, marks
from .mentions import Mention, mentions, plain
from .parsing import json_objects
from .readers import reader

_NOUNS = (
    "answer|label|category|class|classification|verdict|grade|rating|score|sentiment|intent|decision|prediction"
    "|result|conclusion|choice|(?:correct|best|right) option|reponse|etiquette|categorie|classe|choix|resultat"
)
_ANSWER_KEY = re.compile(rf"(?:final[ _]?|predicted[ _]?)?(?:{_NOUNS})", re.IGNORECASE)
_DECORATION = " \n*_`\"'“”«».!。#()[]{}$"
_LEAD = re.compile(
    r"(?:[\s*_`\"'“«#(\[{$:>-]|\b(?:option|choice|letter|an?|the|clearly|definitely|probably|therefore|l[ae']|une?)\b)*+",
    re.IGNORECASE,
)
_ALSO = re.compile(r"[ *_`\"'()]*(?:[,/|&]|,? ?(?:or|and|ou|et|to)\b)(?:[ *_`\"'(]|maybe|possibly|option|an?\b)*", re.I)
_STOP = re.compile(r"[*_`\"'\]]*(?:[.,;:!)\n]| ?[—(]| [-–] | (?:because|since|car|parce)\b)")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|however|but|sorry|second thought|en fait|mais)\b", re.I)
_VALUE_END = re.compile(r"[.,;!](?!\S)|[\n(—]| [-–] | (?:because|since|but|though|although|car|parce|mais)\b")
_LONGEST_VALUE = 4  # in words: more is prose, which may go on to name a label


@reader
def match_label(text: str, labels: Iterable[str]) -> str | None:
    """The label that a reply gives, whatever its case or accents, or None if that is in doubt.

    In order: the whole reply; a field of its JSON; a stated answer, as in "Label: spam"; a label that opens
    the reply, as in "C, because"; the only label that is named and not negated, in English or French.
    A stated answer that is no label gives None, and so does a weakened label, as in "partly correct".
    """
    labels = list(dict.fromkeys(labels))
    if (whole := _whole(text, labels)) is not None:
        return whole
    if fields := _json_answers(text, labels):
        return fields.pop() if len(fields) == 1 else None
    text = plain(text)
    if stated := _stated(text, labels):
        return stated.pop() if len(stated) == 1 else None
    return _named(text, labels)


def _whole(text: str, labels: list[str]) -> str | None:
    if text.strip() in labels:
        return text.strip()
    for spelling in (str, plain, _key):
        written = spelling(text.strip(_DECORATION))
        same = [label for label in labels if written and spelling(label.strip(_DECORATION)) == written]
        if len(same) == 1:
            return same[0]
    return None


def _key(text: str) -> str:
    return re.sub(r"(?<=[^\W\d])[ _-]++(?=\w)", " ", plain(text).casefold())


def _json_answers(text: str, labels: list[str]) -> set[str | None]:
    """What the last JSON object says: under a key such as "label", or else as any value that is a label."""
    for found in json_objects(text)[-1:]:
        values = {key: str(value) for key, value in found.items() if isinstance(value, str | int | float)}
        exact = {key: label for key, value in values.items() if (label := _whole(value, labels)) is not None}
        keys = [key for key in found if _ANSWER_KEY.fullmatch(plain(key))]
        if answers := {exact[key] for key in keys if key in exact}:
            return set(answers)
        if worded := [key for key in keys if isinstance(found[key], str | None)]:
            return {_named(plain(found[key] or ""), labels) for key in worded}
        if exact:
            return set(exact.values())
        if flags := {_whole(key, labels) for key, value in found.items() if value is True} - {None}:
            return flags
        if any(_whole(key, labels) for key in found):  # {"spam": false}, or a score for each label
            return {None}
    return set()


def _stated(text: str, labels: list[str]) -> set[str | None]:
    """The labels stated as the answer. A final or corrected statement replaces those before it."""
    stated: set[str | None] = set()
    previous, is_settled = 0, False
    is_other = False
    for mark in marks(text, _NOUNS):
        named = mentions(mark.text, labels)
        opening = _opening(mark.text, named)
        if is_settled and not mark.is_final:
            continue
        replaces = mark.is_final or bool(_CORRECTION.search(text, previous, mark.start))
        if opening is None:
            if _states_no_label(mark, named):
                is_other = is_other or replaces or _whole(text.partition("\n")[0], labels) is None
                if replaces:
                    stated.clear()
            continue
        if replaces:
            stated.clear()
        stated.add(None if _is_listed(mark.text, named) else opening.label)
        previous, is_settled = mark.start, mark.is_final
    return {None} if is_other and not stated else stated


def _states_no_label(mark: Mark, named: list[Mention]) -> bool:
    """Whether a few words are given as the answer, as in "Category: other", and none of them is a label."""
    start = len(mark.text) - len(mark.text.lstrip(_DECORATION))
    value = _VALUE_END.split(mark.text[start:], maxsplit=1)[0]
    if ":" in value or (named and named[0].start < start + len(value)):
        return False
    return 0 < len(value.split()) <= _LONGEST_VALUE


def _opening(text: str, named: list[Mention]) -> Mention | None:
    """The first mention, if nothing of substance comes before it."""
    if not named or named[0].is_denied or named[0].is_weakened:
        return None
    return named[0] if _LEAD.fullmatch(text, 0, named[0].start) else None


def _is_listed(text: str, named: list[Mention]) -> bool:
    """Whether the first label is one of several, as in "A or B"."""
    if len(named) < 2 or named[1].is_denied or named[1].label == named[0].label:
        return False
    return bool(_ALSO.fullmatch(text, named[0].end, named[1].start))


def _named(text: str, labels: list[str]) -> str | None:
    """The label that opens the text as its answer, or else the only one that the text affirms."""
    named = mentions(text, labels)
    affirmed = [mention for mention in named if not mention.is_denied]
    opening = _opening(text, named)
    if opening and _STOP.match(text, opening.end) and not _is_listed(text, named):
        rivals = [mention for mention in affirmed if mention.label != opening.label]
        # Going through the options one by one, or changing one's mind, is no answer.
        in_turn = any(_STOP.match(text, rival.end) for rival in rivals if not rival.is_doubtful)
        if not rivals or not (in_turn or _CORRECTION.search(text)):
            return opening.label
    if any(mention.is_weakened for mention in affirmed):
        return None
    if len({mention.label for mention in affirmed}) != 1 or all(mention.is_doubtful for mention in affirmed):
        return None
    last = next(mention for mention in reversed(named) if mention.label == affirmed[0].label)
    return None if last.is_denied else last.label
