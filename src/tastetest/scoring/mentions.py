"""Where a text names a label, and whether it means it."""

import re
from typing import NamedTuple

from .scripts import UNSPACED, VOWEL_SIGNS, bare

_LETTER = rf"(?:[^\W_{UNSPACED}가-힣]|[{VOWEL_SIGNS}])"
_GAP = re.compile(r"(?<=\w)[ _-]+(?=\w)")
_CONTEXT = 80
_MOST_MENTIONS = 2000  # more is a model stuck in a loop, which names no answer

_CLAUSE_END = re.compile(
    r"[.,;:!?\n()—。]| [-–] |\b(?:but|so|because|since|therefore|hence|just|mais|donc|car|it's|it is(?= an? ))\b", re.I
)
_NOT_A_DENIAL = re.compile(r"\b(?:not only|no doubt|without (?:a )?doubt|sans (?:aucun )?doute|pas de doute)\b", re.I)
_DENIED_BEFORE = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|nothing|none|hardly|without|rather than|instead of|far from|unlike|except"
    r"|whether|unlikely|doubt|rules? out|ruled out|(?:is|was|are|do|does|ca)nt"
    r"|pas|non|ni|jamais|aucune?|sans|rien|guere|nullement|plutot que?|au lieu d[eu]?|loin d)\b"
    r"|n't\b|\bn'|\banti-$|[不非没無无]\w?$",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"(\bnot|n't|\bpas), [^,.;]{1,30},", re.IGNORECASE)  # "not, in my view, urgent"
_DENIAL_ENDED = re.compile(r"\b(?:anything|all) but $|\btout sauf $", re.IGNORECASE)
_DENIED_AFTER = re.compile(
    r"-free\b|[*\"')]* ?\?|[*\"')]*(?:: (?:no|non|false)\b(?! \w)"
    r"| (?:(?:is|are|does|would|can|est) ?(?:not|n't)|n'est pas|ne \w+ pas"
    r"|(?:is|est) (?:wrong|incorrect|false|faux))\b)",
    re.IGNORECASE,
)
_IN_PART = "partially|partly|mostly|almost|somewhat|in part|partiellement|en (?:grande )?partie|presque|a moitie"
_WEAKENED_BEFORE = re.compile(
    rf"\b(?:{_IN_PART}|half|semi|nearly|largely|slightly|(?<!what )(?<!this )(?:kind|sort) of|more or less"
    r"|quasi(?:ment)?|a peu pres|plus ou moins|un peu|legerement|majoritairement)"
    r"(?: (?:entirely|completely|fully|entierement))?[ *_\"'-]+$",
    re.IGNORECASE,
)
_WEAKENED_AFTER = re.compile(rf"[ *_\"',(]+(?:only |but only )?(?:{_IN_PART})\b(?! \w)", re.IGNORECASE)

# Words after which a letter is an option, and words before which "A", "I" or "no" cannot be an ordinary word.
_OPTION_NOUN = re.compile(r"\b(?:option|choice|answer|letter|grade|choix|reponse|lettre)[ *(]+$", re.IGNORECASE)
_CHOOSING = re.compile(
    r"(?:^|[^\w ]|\b(?:is|be|s|choose|pick|select|with|say|so|but|therefore|thus|est|choisis|donc|mais)) *$", re.I
)
_WORD_FOLLOWS = re.compile(r" [*\"]*(?!(?:is|because|since|or|and|seems|fits|est|car|parce|ou|et)\b)\w", re.IGNORECASE)
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])[ *\"'(>-]*$")


class Mention(NamedTuple):
    """One place where a label is named."""

    label: str
    start: int
    end: int
    is_denied: bool
    is_doubtful: bool
    """A letter that may be no option, as in "vitamin C". It is never the answer, unless stated as one."""
    is_weakened: bool
    """As in "partly correct", which is neither that label nor its opposite."""


def plain(text: str) -> str:
    """`text` as labels are looked for in it: no accents or LaTeX styles, and one kind of space and of minus."""
    text = re.sub(r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,80})\}", r"\1", bare(text))
    text = re.sub(r"[^\S\n]+", " ", text).replace("−", "-").replace("\\_", "_")
    text = re.sub(r"\b([A-F])(?:–| minus\b)", r"\1-", text)
    return re.sub(r"\b([A-F]) plus\b", r"\1+", text).strip()


def mentions(text: str, labels: list[str]) -> list[Mention]:
    """The labels named in a `plain` text, in order. A label inside a longer one is not named."""
    names = {label: name for label in labels if (name := plain(label))}
    ordered = sorted(names, key=lambda label: -len(names[label]))
    if not ordered:
        return []
    found = []
    pattern = "|".join(f"({_pattern(names[label])})" for label in ordered)
    for count, match in enumerate(re.finditer(pattern, text, re.IGNORECASE)):
        if count == _MOST_MENTIONS:
            return []
        label = ordered[(match.lastindex or 1) - 1]
        twins = [other for other in ordered if names[other].lower() == names[label].lower()]
        label = next((other for other in twins if names[other] == match[0]), label)
        before = text[max(0, match.start() - _CONTEXT) : match.start()]
        after = text[match.end() : match.end() + _CONTEXT]
        if not _is_ordinary_word(match[0], before, after):
            is_letter = len(match[0]) == 1 and match[0].isascii() and match[0].isalpha()
            is_doubtful = is_letter and not (_OPTION_NOUN.search(before) or _CHOOSING.search(before))
            is_weakened = bool(_WEAKENED_BEFORE.search(before) or _WEAKENED_AFTER.match(after))
            found.append(Mention(label, *match.span(), _is_denied(before, after), is_doubtful, is_weakened))
    return found


def _pattern(name: str) -> str:
    body = "[ _-]{1,3}".join(map(re.escape, _GAP.split(name)))
    if re.fullmatch(r"[-+]?[\d.]+", name):  # not in 2.5, -2 or 2-3, and not the scale of "4/5"
        return rf"(?<![\w/-])(?<!\d[.,])(?<!out of )(?<!\d sur ){body}(?:\.0)?(?!\w|[.,-]\d)"
    if re.fullmatch(r"[A-Za-z][-+]?", name):  # not in A+, B-52, I'm, °C or U.S.A.
        return rf"(?<!{_LETTER})(?<!°)(?<!\w['.-]){body}(?!{_LETTER}|[-+#]|['.]\w)"
    start = rf"(?<!{_LETTER})(?<!{_LETTER}_)" if re.match(_LETTER, name[0]) else ""
    end = rf"(?!_?{_LETTER}|\+|#)" if re.match(_LETTER, name[-1]) else ""
    return start + body + end


def _is_ordinary_word(written: str, before: str, after: str) -> bool:
    """The article of "a magnet", the pronoun of "I think", the "no" of "no way to tell"."""
    if written.lower() in ("no", "non", "none"):
        return bool(_WORD_FOLLOWS.match(after) or re.match(r"-\w", after))
    if written not in ("a", "A", "i", "I", "y") or _OPTION_NOUN.search(before):
        return False
    return bool(_WORD_FOLLOWS.match(after)) and (written != "A" or bool(_SENTENCE_START.search(before)))


def _is_denied(before: str, after: str) -> bool:
    clause = _CLAUSE_END.split(_NOT_A_DENIAL.sub("", _ASIDE.sub(r"\1", before)).rstrip("("))[-1]
    return bool(_DENIED_BEFORE.search(clause) or _DENIAL_ENDED.search(before) or _DENIED_AFTER.match(after))
