"""The labels that a reply may have meant, where none could be read in it.

None of them is ever scored. A run only tries them, to mark a failed answer that may be misread.
"""

import re
from collections.abc import Iterator

from .parsing import json_objects
from .text import words

_MAX_CHARS = 5_000
_MAX_CLASS_WORDS = 3
_IS_A_SENTENCE = re.compile(r"\b(?:i|it|this|that|they|is|are|looks|seems|not?|est|es|ist|pas)\b")

# A reply that gives no answer. "The customer cannot log in" is not one.
_DECLINES = re.compile(
    r"\bI(?:['’]m| am| really| just)* (?:can['’]?t|cannot|could ?n['’o]t|won['’]t|will not|apologi[sz]e|must decline"
    r"|do ?n['’o]t (?:know|see|have|understand)|have no|unable|not able)"
    r"|\b(?:no idea|not sure|as an AI|hard to say|sorry|je ne (?:sais|peux))\b|\?\W*\Z"
    r"|\b(?:no puedo|lo siento|tut mir leid)\b|\A\W*(?:maybe|perhaps|unknown|unsure|unclear|n/a|none|null|error)\W*\Z",
    re.IGNORECASE,
)
# Labels that only stand for an answer, which a reply may give in its own word: "Paris", "Absolutely", "four stars".
_STANDS_FOR_AN_ANSWER = re.compile(r"[^\W\d]|\d\d?|yes|no|true|false|oui|non|vrai|faux", re.IGNORECASE)
_OUT_OF_RANGE = re.compile(r"\W*+(?:[^\W\d]|[\d.]*+)\W*+")
_DENIED = re.compile(r"\b(?:not|\w+n t)(?: an?| about)? \w+")


def possible_labels(text: str, labels: list[str], *, states_a_class: bool = False) -> Iterator[str]:
    """The labels that an unread reply may mean. They are worked out only when asked for.

    Prose may give any label in other words, as "the parcel is late" gives `shipping`, but for those that it denies.
    A reply that declines, or that states a class of its own, can only mean a label that it names.
    """
    if len(text) > 2 * _MAX_CHARS:
        text = f"{text[:_MAX_CHARS]}\n{text[-_MAX_CHARS:]}"
    plain = " ".join(words(text))
    undenied = _DENIED.sub("", plain)
    if all(map(_STANDS_FOR_AN_ANSWER.fullmatch, labels)):
        is_open = not _OUT_OF_RANGE.fullmatch(text) or "★" in text
    else:
        is_prose = len(plain.split()) > _MAX_CLASS_WORDS or bool(_IS_A_SENTENCE.search(plain))
        is_open = is_prose and not states_a_class and not json_objects(text)
    is_open = is_open and not _DECLINES.search(text)
    for label in labels:
        name = " ".join(words(label.replace("_", " "))) or label
        if negated := re.fullmatch(r"(?:not|non|no) (.+)", name):
            if is_open or _has_word(plain, negated[1]):
                yield label
        elif _has_word(undenied, name) or (is_open and not _has_word(plain, name)):
            yield label


def _has_word(text: str, name: str) -> bool:
    """Whether a text has a name in any form, as "refunded" is of `refund`."""
    stem = re.escape(name)
    if len(name) > 3:
        stem = re.sub(r"(?:e|e?s|ing|ed|y)$", "", stem) + r"\w{0,4}"
    return bool(re.search(rf"(?<!\w){stem}(?!\w)", text))
