"""The labels that a reply may have meant, where none could be read in it.

None of them is ever scored. A run only tries them, to mark a failed answer that may be misread.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from .text import ends_of, words

# A reply that gives no answer. "The customer cannot log in" is not one.
DECLINES = re.compile(
    r"\bI(?:['’]m| am| really| just)* (?:can['’]?t|cannot|could ?n['’o]t|won['’]t|will not|apologi[sz]e|must decline"
    r"|do ?n['’o]t (?:know|see|have|understand)|have no|unable|not able)"
    r"|\b(?:no idea|not sure|as an AI|hard to say|je ne (?:sais|peux))\b|\?\W*\Z"
    r"|\b(?:no puedo|lo siento|tut mir leid)\b"
    r"|\A\W*(?:maybe|perhaps|unknown|unsure|unclear|n/a|none|other|null|error)\W*\Z",
    re.IGNORECASE,
)
# Such a reply may be the answer "no", as in "I can't refund that".
_TURNS_DOWN = re.compile(r"\b(?:can['’]?t|cannot|won['’]t|will not|unable|not able|decline)\b", re.IGNORECASE)
_NEGATIVE = re.compile(r"no|non|false|(?:deny|deni|declin|reject|refus|ineligib)\w*")
_LETTER_OR_NUMBER = re.compile(r"[a-z]|[\d.]+")
_DENIED = re.compile(r"\b(?:not|\w+n t)(?: an?| about)? \w+")


def possible_labels(text: str, labels: list[str]) -> Iterator[str]:
    """The labels that an unread reply may mean. They are worked out only when asked for.

    It may give any label in other words, as "Delivery" gives `shipping`, but for those that it denies.
    One that declines can only mean a label that it names, or one such as "no".
    """
    text = ends_of(text)
    plain = " ".join(words(text))
    undenied = _DENIED.sub("", plain)
    is_out_of_range = _LETTER_OR_NUMBER.fullmatch(plain) and all(len(label) <= 2 for label in labels)  # E, of A to D
    is_open = "★" in text or (bool(plain) and not is_out_of_range and not DECLINES.search(text))
    for label in labels:
        name = _name(label)
        if negated := re.fullmatch(r"(?:not|non|no) (.+)", name):
            if is_open or _has_word(plain, negated[1]):
                yield label
        elif (
            _has_word(undenied, name)
            or (is_open and not _has_word(plain, name))
            or (_NEGATIVE.fullmatch(name) and _TURNS_DOWN.search(text))
        ):
            yield label


@lru_cache(maxsize=4096)
def _name(label: str) -> str:
    return " ".join(words(label.replace("_", " "))) or label


def _has_word(text: str, name: str) -> bool:
    """Whether a text has a name in any form, as "refunded" is of `refund`."""
    stem = re.escape(name)
    if len(name) > 3:
        stem = re.sub(r"(?:e|e?s|ing|ed|y)$", "", stem) + r"\w{0,4}"
    return bool(re.search(rf"(?<!\w){stem}(?!\w)", text))
