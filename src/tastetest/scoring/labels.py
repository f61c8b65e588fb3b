"""The helper `match_label`: which of several labels a reply gives as its answer."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from .label_guesses import possible_labels
from .parsing import Mark, json_objects, marks, note_runners_up, reader
from .text import UNSPACED, VOWEL_SIGNS, bare

_LETTER = rf"(?:[^\W_{UNSPACED}가-힣]|[{VOWEL_SIGNS}])"
_GAP = re.compile(r"(?<=\w)[ _-]+(?=\w)")
_CONTEXT_CHARS = 80
_SENTENCE_CHARS = 300
_MAX_MENTIONS = 2000  # more is a model stuck in a loop, which names no answer
TICKS, CROSSES = "✅✓✔☑☒", "❌✗✘✖☐🚫"

# Negations, as in "not spam" or "spam is wrong".
_CLAUSE_END = re.compile(
    r"[.,;:!?\n()—。=→]| (?:[-–]|--|->) "
    r"|\b(?:but|so|because|since|therefore|hence|just|mais|donc|car)\b|\b(?=it's\b|it is an? )",
    re.IGNORECASE,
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
_DENIAL_ENDED = re.compile(rf"\b(?:anything|all) but $|\btout sauf $|(?:[{CROSSES}]|\[ \])[ *]*$", re.IGNORECASE)
_DENIED_AFTER = re.compile(
    r"-free\b|~~|[\"')]* ?\?|[\"')]*(?: ?[:=|][ \"']*(?:no|non|none|false|faux)\b(?! \w)"
    r"| (?:(?:is|are|does|would|can|est) ?(?:not|n't)|n'est pas|ne \w+ pas"
    r"|(?:is|est) (?:wrong|incorrect|false|faux))\b)",
    re.IGNORECASE,
)

# "Spam (ruled out)". After a label that is negative itself, as in "No, certainly not", such words agree with it.
DISMISSED = re.compile(
    r"[\"')]*(?:[:,]| ?[(—–-]) ?(?:which (?:is|would be) )?(?:\w+ly |can be )?"
    r"(?:no|not(?: applicable| detected| present)?|does not apply"
    r"|wrong|misleading|sarcas(?:m|tic)|iron(?:y|ic)"
    r"|excluded|ruled out|rejected|absent|unlikely|n/a)"
    r"\b(?! \w)|[.)] (?:incorrect|wrong)[.!]",
    re.IGNORECASE,
)
_NEGATIVE_LABEL = re.compile(r"(?:non?|not|none|false|faux|fail|failed|negative|incorrect|invalid|wrong|0)\b", re.I)

# There is no end to the ways of ruling a label out, so in prose it counts only in words that are known to affirm it.
_STEMS = (
    "seem|appear|look|sound|feel|read|lean|com|remain|belong|fall|fit|match|align|go|relat|refer|pertain|correspond"
    "|point|concern|involv|deal|focus|describ|report|mention|discuss|express|convey|show|indicat|suggest|impl|signal"
    "|reflect|represent|demonstrat|qualif|count|constitut|contain|includ|carr|us|exhibit|display|earn|deserv|warrant"
    "|get|gett|giv|receiv|mak|ask|inquir|want|seek|need|request|requir|complain|tr|experienc|fac|think|believ|say"
    "|guess|conclud|determin|decid|judg|deem|assess|identif|detect|choos|pick|select|rat|scor|grad|call|consider"
    "|regard|view|treat|classif|categori[sz]|labell?|respond|answer|assign|put|plac|set|rout|send|forward|fil|mark"
    "|tagg?|flagg?|handl|see|find|recommend|cover|suspect"
)
_VERBS = (
    f"(?:{_STEMS})(?:e|e?s|ed|ing|y|ies|ied|ying)?|is|are|was|were|has|have|had|should|must|would|can|will"
    "|est|sont|semble|parait|concerne|releve|exprime|demande|ist|es|e"
)
_ADVERB = (
    "(?!(?:hard|scarce|bare|rare|on|mere|remote|false|wrong|mistaken|incorrect|erroneous|unlike|improbab|seeming"
    r"|supposed|alleged|ostensib|superficial|nominal|deceptive|misleading|ironical|sarcastical|initial|former)ly )\w+ly"
)
_PLAIN_WORDS = (
    "i|we|you|it|this|that|which|what|they|there|here|s|d|m|ll|ve|re|am|be|being|having|my|our|your|their|its|a|an"
    "|the|some|all|one|both|also|and|yes|okay|chosen|found|seen|sent|written|confident|sure|safe|fair|opinion|to"
    "|towards?|across|as|at|about|with|in|into|under|for|of|on|by|like|indeed|most|best|very|quite|pretty|rather"
    "|overall|thus|then|still|clear|strong|typical|classic|textbook|obvious|simple|straightforward|common|standard"
    "|general|good|appropriate|correct|right|final|main|primary|case|example|instance|form|type|matter|sense|signs?"
    "|hallmarks|characteristics|indicative|consistent|issue|problem|question|topic|option|letter|category|class"
    "|classification|sentiment|intent|choice|je|c|ce|cela|il|agit|pense|que|dirais|choisis|de|du|un|une|le|la|l|tres"
    "|clairement|plutot|donc|reponse|categorie|probleme|cas|ein|eine"
)
_NO_SUBJECT = (
    "is|are|was|were|be|i|it|to|if|unless|than|would|could|might|may|should|only|few|little|some|nobody|seldom"
    "|opposite|least|last|wrong|worst|hardly|scarcely|barely|rarely|si|est"
)
_AFFIRMED_BEFORE = re.compile(
    rf"(?:(?:(?:i (?:think|believe) )?(?:(?!(?:{_NO_SUBJECT}) )\w+ ){{1,12}})?(?:{_VERBS}) )?"
    rf"(?>(?:(?:this \w+|the \w+ (?:as|to|under|into)|{_PLAIN_WORDS}|{_VERBS}|{_ADVERB}|almost certainly) )*)"
    r"|.*[是为為は]\w? "
)
# What may lead to a label that more prose follows: words about the text as a whole, and not "The oxygen is low".
_DIRECT = re.compile(
    rf"(?>(?:(?:this \w+(?= (?:{_VERBS}) )|\w+ (?=review |message |post )\w+|{_PLAIN_WORDS}|{_VERBS}|{_ADVERB}"
    "|headline|review(?:er)?|message|e ?mail|mail|ticket|text|comment|post|tweet"
    "|statement|sentence|claim|passage|article|request|inquiry|query|feedback|content|context|tone|customer|user"
    "|writer|author|response|essay|priority|urgency|based|given|provided|information|above|from|almost|me|no"
    "|cet|cette|avis|commentaire|texte|client) )*)"
)
_INFERENCE = re.compile(r"\b(?:so|therefore|thus|hence|donc)\b|:", re.IGNORECASE)
_UNASSERTED = re.compile(r"\b(?:if|whether|unless)\b|n't (?:say|think)\b", re.IGNORECASE)
_WITHDRAWN = re.compile(
    r"(?:[^\w ] |\n)wait\b(?! \w)|\b(?:no|oh|but) wait\b(?! time)"
    r"|\b(?:actually,|scratch that|second thought|on closer|I thought|at first,"
    r"|(?:but|so) no[.!])",
    re.IGNORECASE,
)
_NOT_MEANT = re.compile(r"\b(?:used to|to (?:look|seem|appear|sound)|(?:would|d) think|i (?:considered|thought)) ")
_QUOTATION = re.compile(r'["“][^"“”\n]{1,150}["”](?= \w)')
_REPORTS = re.compile(r'\b(?:says|claims|reads),? ["“][^"“”]*\Z')  # the label is in the text's own words
_LINKING = re.compile(rf"\b(?:{_VERBS}|s|as|to|with)\b|[是为為は]")
_AFFIRMED_AFTER = re.compile(
    r"(?:(?:is|are|s|seems|looks|would be|est) (?:(?:the|my|a|an|final|most|clearly|definitely|probably|la|le) )*"
    r"(?:correct|right|true|best|closest|likely|appropriate|present|answer|label|category|choice|pick|bonne)e? "
    r"|(?:fits|applies|it is) )(?:(?:answer|label|category|choice|option|one|fit|match|best|here|reponse) )*"
    rf"|is the (?!(?:{_NO_SUBJECT}) )\w+ of .*"
    r"|(?:(?:issue|problem|question|inquiry|request|ticket|sentiment|review|feedback|tone|category|email|message"
    r"|related|detected|priority|urgency|team|department|support|overall|here|stars?|points?|(?:out of |sur )?\d+) )*"
    r"(?:(?:rather than|instead of|not|and|et|plutot que|with \w+|as (?:it|the)) .*)?"
)
_PREDICATE = re.compile(r"(?:is|are|was|were|can|could|would|should|must|may|might|does|has|seems|est|peut) ")
# "The spam option is out", "I see spam as wrong", "I find spam unlikely".
_SECOND_CLAIM = re.compile(rf"(?:\w+ )?{_PREDICATE.pattern}|as (?:an? )?\w+ (?:\w+ )?$|(?:un|im|in)\w+(?:ly|ble) ")
_TAKEN_BACK = re.compile(
    r"[^.!?\n]*\b(?:(?:but|yet|though|although|however|mais)\b(?! (?:not|pas|no) \w)|only|at first|if|unless)\b"
    r"|[^.!?\n]*[.!?]\s+(?:but|yet|however|actually|wait|mais|en fait|(?:it|that|this) ?(?:is|'s) ?(?:not|n't)[.!])",
    re.IGNORECASE,
)
# How a text seems is its label only if no remark follows, as in "It sounds positive, which is sarcasm".
_SEEMING = re.compile(r"\b(?:seem|appear|look|sound|feel)(?:s|ed|ing)? ")
_REMARK = re.compile(
    r"[^.!?\n]*(?:\b(?:while|whereas|on the surface|superficially)\b"
    r"|(?:[,;(—]| [-–]) ?(?:and )?(?:(?:which|that|this|it)\b|\w+ly\b(?! \w))"
    r"|[.!]\s+(?:that|this)(?: is|'s) (?:an? )?\w+(?:[.!]|$))",
    re.IGNORECASE,
)
_OTHER_HEADING = re.compile("exclu|reject|absent|eliminat|discard|wrong|incorrect|options|candidates", re.IGNORECASE)
_HEADING = re.compile(r"(?<![^\n.!?])([^\n.!?]*):[\s*_`\"'(>•-]*$")

# Hedges, as in "partly correct".
_IN_PART = "partially|partly|mostly|almost|somewhat|in part|partiellement|en (?:grande )?partie|presque|a moitie"
_WEAKENED_BEFORE = re.compile(
    rf"\b(?:{_IN_PART}|half|semi|nearly|largely|slightly|(?<!what )(?<!this )(?:kind|sort) of|more or less"
    r"|quasi(?:ment)?|a peu pres|plus ou moins|un peu|legerement|majoritairement)"
    r"(?: (?:entirely|completely|fully|entierement))?[ *_\"'-]+$",
    re.IGNORECASE,
)
_WEAKENED_AFTER = re.compile(rf"[ *_\"',(]+(?:only |but only )?(?:{_IN_PART})\b(?! \w)", re.IGNORECASE)

# A label's word in its everyday sense, as in "billing, because their account was charged".
REASON = re.compile(r"\b(?:because|since|given that|due to|car|parce)\b|(?<=[,*]) as\b", re.IGNORECASE)
_REASON_END = re.compile(r"[.,;!?\n]|\bso\b")
_OWNER = re.compile(r"(?:\b(?:my|your|his|her|their|our|son|sa|leur)|\b(?!it|that|there)\w+'s) $", re.IGNORECASE)
_ARTICLE = re.compile(r"(?<!and )\b(?:the|any) $", re.IGNORECASE)
_AS_A_LABEL = re.compile(r"[*\"`]| (?:because|since|issue|problem|category|label|team|option|one|sentiment)", re.I)
ANOTHER = re.compile(r"\b(?:also|too|as well|both|either|equally|instead|better|aussi)\b|\b(?:and|or) (?:an? )?$")

_ANOTHER_FITS = re.compile(r"\b(?:also|too|as well|both|either|equally|instead|better|aussi|or|but|however)\b", re.I)

# Words after which a letter is an option, and words before which "A", "I" or "no" cannot be an ordinary word.
_OPTION_NOUN = re.compile(r"\b(?:option|choice|answer|letter|grade|choix|reponse|lettre)[ *(]+$", re.IGNORECASE)
_CHOOSING = re.compile(
    r"(?:^|[^\w ]|\b(?:is|be|s|choose|pick|select|with|say|so|but|therefore|thus|est|choisis|donc|mais)) *$", re.I
)
_WORD_FOLLOWS = re.compile(r" [*\"]*(?!(?:is|because|since|or|and|seems|fits|est|car|parce|ou|et)\b)\w", re.IGNORECASE)
_IDIOM = re.compile(r"true that |(?:safe|fair) to (?:say|assume|conclude)\b", re.IGNORECASE)
_PRAISE = re.compile(r"\b(?:good|great|excellent|interesting) \Z", re.IGNORECASE)
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])[ *\"'(>-]*$")

# How sure the model is, after its answer. "Confidence: high" is no answer among low, medium and high.
_CONFIDENCE = re.compile(
    r"(?<=[\s(])\**(?:confidence|certainty|confiance)(?: level)?\**:[* ]*(?:very )?(?:low|medium|high)\b", re.IGNORECASE
)

_REFUSES = re.compile(
    r"(?<![\"'“])\bI(?: can't| cannot| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|answer|comply|do that)"
    r"|(?:^|[.!] )as an AI\b",
    re.IGNORECASE,
)
_WILLING = re.compile(r"\AYes, I(?:(?: can|'d be happy to) help| understand| see)\b[^.!]*[.!]")

# Stated answers, as in "Label: spam", and what may stand around the label.
NOUNS = (
    "answer|label|category|class|classification|verdict|grade|rating|score|sentiment|intent|decision|prediction"
    "|result|conclusion|choice|(?:correct|best|right) option|reponse|etiquette|categorie|classe|choix|resultat"
)
ANSWER_KEY = re.compile(rf"(?:final[ _]?|predicted[ _]?)?(?:{NOUNS})", re.IGNORECASE)
"""Matches up to a JSON list of objects that is in no object itself."""
DECORATION = " \n*_`\"'“”«».!。#()[]{}$"
_LEAD = re.compile(
    r"(?>(?:[\s*_`\"'“«#(\[{$:>-]"
    r"|\b(?:option|choice|letter|an?|the|clearly|definitely|probably|therefore|l[ae']|une?)\b)*)",
    re.IGNORECASE,
)
ALSO = re.compile(
    r"[ *_`\"'()]*(?:[,/|&]|\n[-*•]|,? ?(?:or|and|ou|et|to)\b)(?:[ *_`\"'(]|maybe|possibly|option|an?\b)*", re.I
)
_STOP = re.compile(r"[*_`\"'\]]*(?:[.,;:!)\n]| ?[—(]| (?:[-–]|--) | (?:because|since|car|parce)\b)")
CORRECTION = re.compile(r"\b(?:wait|actually|correction|however|but|sorry|second thought|en fait|mais)\b", re.I)
_SUPPOSITION = re.compile(r"[.!*\n]\s+If\b[^.!?\n]*$")  # after the answer, as in "If it persists, the label is"
VALUE_END = re.compile(r"[.,;!](?!\S)|[\n(—]| [-–] | (?:because|since|but|though|although|car|parce|mais)\b")
MAX_VALUE_WORDS = 4  # more is prose, which may go on to name a label

# A list of labels in plain text, with or without bullets.
LIST_SEPARATOR = re.compile(r"(?:^|\n) *(?:[-*•]|\d{1,2}[.)]) |[,;|] ?(?:and |et )?|\n| (?:and|et) ")
RETRACTION = re.compile(r"\b(?:wait|actually|hm+|correction|second thought|en fait)\b", re.IGNORECASE)
_SCORE = re.compile(
    r"(?:(?:confidence|score|probability):? )?(?:(\d{1,3}(?:\.\d+)?) ?%|(0?\.\d+|[01](?:\.0+)?(?! ?\w)))"
)
ABOUT_THE_ANSWER = re.compile(
    rf"(?:{NOUNS}|labels|categories|confidence|reason(?:ing)?|rationale|explanation|justification|analysis"
    r"|note|summary|why|urgency|priority|severity)s?",
    re.IGNORECASE,
)
NO_NAME = re.compile(rf"\b(?:{_PLAIN_WORDS}|{_ADVERB}|is|are|not?|none|nothing|so|but|please|thanks)\b", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w-]*(?: [^\W\d][\w-]*)?")
_REMARK_WORD = re.compile(
    rf"\b(?:{ABOUT_THE_ANSWER.pattern}|therefore|hence|however|hm+|well|ok|alright|again|maybe|perhaps)\b", re.I
)
_NEXT_NAME = re.compile(r"(?:[,/+&]| \(?(?=and |also |plus )) ?(?:and |also |plus )*")
_TAKES_A_REMARK = re.compile(r"\w?|yes|no|oui|non|true|false", re.IGNORECASE)  # "B, Paris"
_OPENING_WORD = re.compile(
    r"\**(?!Hm|Hello|Alright|Understood|Interesting|Well)([A-Z][a-z]{3,})\**(?:\.\**\s|\n| \(|, with )"
)
SENTENCE_END = re.compile(r"[.!;](?!\S)|\n")


class _Mention(NamedTuple):
    """One place where a label is named."""

    label: str
    start: int
    end: int
    is_denied: bool
    is_doubtful: bool
    """A letter that may be no option, as in "vitamin C". It is never the answer, unless stated as one."""
    is_weakened: bool
    """As in "partly correct" or "spam: 0.2", which is neither that label nor its opposite."""


@reader
def match_label(text: str, labels: Iterable[str]) -> str | None:
    """The label that a reply gives, whatever its case or accents, or None if that is in doubt.

    In order: the whole reply; a field of its JSON; a stated answer, as in "Label: spam"; a label that opens
    the reply, as in "C, because"; the only label that is named and not negated, if plain words affirm it.
    A stated answer that is no label gives None, and so does a weakened label, as in "partly correct".
    """
    labels = list(dict.fromkeys(labels))
    exact = exact_label(text, labels)
    if exact is not None:
        return exact
    answers = _json_answers(text, labels)
    if not answers:
        text = _CONFIDENCE.sub("", _WILLING.sub("", normalize_reply(text)))
        answers = {None} if _lists_another_name(text, labels) else _stated_labels(text, labels)
        note_runners_up(_affirmed_at_the_end(text, labels))
    if not answers:
        is_no_answer = _REFUSES.search(text) or len(listed_labels(text, labels)) > 1
        is_no_answer = is_no_answer or _opens_with_other_answer(text, labels)
        answers = {None if is_no_answer else affirmed_label(text, labels)}
    label = answers.pop() if len(answers) == 1 else None
    if label is None:
        note_runners_up(possible_labels(text, labels))
    return label


def _affirmed_at_the_end(text: str, labels: list[str]) -> Iterator[str]:
    """The labels that a text plainly affirms, from its last stated answer on."""
    start = max((mark.start for mark in marks(text, NOUNS)), default=0)
    for mention in find_mentions(text, labels):
        if mention.start >= start and not mention.is_denied and is_affirmed(text, mention):
            yield mention.label


def is_low(text: str) -> bool:
    """Whether `text` opens with a score of a half or less, as in "0.2" or "20%"."""
    score = _SCORE.match(text)
    if not score:
        return False
    return float(score[1]) <= 50 if score[1] else float(score[2]) <= 0.5


def listed_labels(text: str, labels: list[str]) -> set[str | None]:
    """The labels in those sentences or lines of `text` that hold nothing but labels."""
    listed: set[str | None] = set()
    for sentence in SENTENCE_END.split(text):
        items = {exact_label(item, labels) for item in LIST_SEPARATOR.split(sentence) if item.strip(DECORATION)}
        if None not in items:
            listed |= items
    return listed


def exact_label(text: str, labels: list[str]) -> str | None:
    """The label that is the whole of `text`. Looser spellings are tried until exactly one label fits."""
    if text.strip() in labels:
        return text.strip()
    for spelling in (str, normalize_reply, _key):
        written = spelling(text.strip(DECORATION))
        same = [label for label in labels if written and _spelt(label.strip(DECORATION), spelling) == written]
        if len(same) == 1:
            return same[0]
    return None


@lru_cache(maxsize=4096)
def _spelt(label: str, spelling: Callable[[str], str]) -> str:
    """A label in one spelling. It is kept, since every reply is matched against every label."""
    return spelling(label)


def _key(text: str) -> str:
    """The loosest spelling of a label: `Not_Spam` is `not spam`."""
    return re.sub(r"(?<=[^\W\d])[ _-]++(?=\w)", " ", normalize_reply(text).casefold())


def _json_answers(text: str, labels: list[str]) -> set[str | None]:
    """The labels that the last JSON object gives as its answer. None in the set is an answer that is no label."""
    objects = json_objects(text)
    if not objects:
        return set()
    if len(objects) > 1 and text.lstrip().startswith("["):  # a ranking, as a Hugging Face pipeline gives
        if not all(isinstance(each.get("score"), int | float) for each in objects):
            return {None}
        objects.sort(key=lambda each: each["score"])
    fields = objects[-1]
    answers = _field_answers(fields, labels)
    for key, value in fields.items():
        flagged = exact_label(re.sub("^is_?", "", key), labels)
        if not (answers and flagged and isinstance(value, bool)):
            continue
        if (flagged in answers and not value) or (flagged not in answers and value and len(labels) == 2):
            return {None}  # {"label": "spam", "is_spam": false}
    return answers


def _field_answers(fields: dict[str, Any], labels: list[str]) -> set[str | None]:
    """The labels in an object's fields, of which one such as "label" comes first."""
    exact: dict[str, str | None] = {}
    for key, value in fields.items():
        if isinstance(value, str | int | float):
            label = exact_label(str(value), labels)
            if label is not None:
                exact[key] = label

    answer_keys = [key for key in fields if ANSWER_KEY.fullmatch(normalize_reply(key))]
    answers = {exact[key] for key in answer_keys if key in exact}
    if answers:  # {"label": "spam"}
        return answers
    for key in answer_keys:
        if isinstance(fields[key], str | None):
            answers.add(affirmed_label(normalize_reply(fields[key] or ""), labels))
    if answers:  # {"label": "it is spam"}
        return answers
    if exact:  # {"kind": "spam"}
        return set(exact.values())
    flagged = {exact_label(key, labels) for key, value in fields.items() if value is True} - {None}
    if flagged:  # {"spam": true}
        return flagged
    if any(exact_label(key, labels) for key in fields):  # {"spam": false}, or a score for each label
        return {None}
    lists = [value for value in fields.values() if isinstance(value, list) and len(value) > 1]
    if any(exact_label(str(item), labels) for items in lists for item in items):  # {"labels": ["spam", "fraud"]}
        return {None}
    return set()


def _stated_labels(text: str, labels: list[str]) -> set[str | None]:
    """The labels stated as the answer, as in "Label: spam". None in the set is an answer that is no single label.

    A final or corrected statement replaces those before it.
    """
    stated: set[str | None] = set()
    previous_start = 0
    has_final = False
    states_non_label = False
    for mark in marks(text, NOUNS):
        if has_final and not mark.is_final:
            continue
        if mark.is_sentence and not _AFFIRMED_BEFORE.fullmatch(_lead(text[: mark.start]) + "answer is "):
            continue  # "I doubt that the answer is", "the least likely class is"
        if mark.is_sentence and _SUPPOSITION.search(text[max(0, mark.start - _SENTENCE_CHARS) : mark.start]):
            continue
        named = find_mentions(mark.text, labels)
        opening = _opening(mark.text, named)
        replaces = mark.is_final or bool(CORRECTION.search(text, previous_start, mark.start))
        if opening is not None:
            if replaces:
                stated.clear()
            is_supposed = mark.is_sentence and _UNASSERTED.search(_rest_of_clause(mark.text, opening))
            is_doubtful = is_supposed or _is_listed(mark.text, named) or has_other_predicate(mark.text, opening)
            stated.add(None if is_doubtful else opening.label)
            previous_start, has_final = mark.start, mark.is_final
        elif _states_no_label(mark, named):
            if replaces:
                stated.clear()
            first_line = text.partition("\n")[0]
            if replaces or exact_label(first_line, labels) is None:
                states_non_label = True
    if states_non_label and not stated:
        return {None}
    first = exact_label(text.partition("\n")[0], labels)
    if stated and first and not has_final and not CORRECTION.search(text):
        stated.add(first)  # a small model may go on to make up another example
    retraction = RETRACTION.search(text, previous_start)
    if stated and retraction:
        later = find_mentions(text[retraction.end() :], labels)
        stated |= {mention.label for mention in later[-1:] if not mention.is_denied and not mention.is_doubtful}
    return stated


def _states_no_label(mark: Mark, named: list[_Mention]) -> bool:
    """Whether a few words are given as the answer, as in "Category: other", and none of them is a label."""
    start = len(mark.text) - len(mark.text.lstrip(DECORATION))
    value = VALUE_END.split(mark.text[start:], maxsplit=1)[0]
    if ":" in value or (named and named[0].start < start + len(value)):
        return False
    return 0 < len(value.split()) <= MAX_VALUE_WORDS


def _lists_another_name(text: str, labels: list[str]) -> bool:
    """Whether the last stated answer, or else the first line, lists a label with a name that is none: "spam, fraud"."""
    stated = marks(text, NOUNS)
    answer = SENTENCE_END.split((stated[-1].text if stated else text).lstrip(DECORATION))[0].rpartition(":")[2]
    items = [item.strip(DECORATION) for item in _NEXT_NAME.split(answer)]
    others = [item for item in items if item and exact_label(item, labels) is None]
    if not others or exact_label(answer, labels) or all(map(_TAKES_A_REMARK.fullmatch, set(items) - set(others))):
        return False
    return all(_NAME.fullmatch(item) and not NO_NAME.search(item) and not _REMARK_WORD.search(item) for item in others)


def _opens_with_other_answer(text: str, labels: list[str]) -> bool:
    """Whether the reply opens with one word that is no label, as in "Mixed. It has some positive parts"."""
    word = _OPENING_WORD.match(text)
    if not word or listed_labels(text, labels):
        return False
    return not (find_mentions(word[1], labels) or NO_NAME.match(word[1]) or ABOUT_THE_ANSWER.fullmatch(word[1]))


def affirmed_label(text: str, labels: list[str]) -> str | None:
    """The label that opens the text as its answer, or else the only one that the text affirms."""
    named = find_mentions(text, labels)
    affirmed = [mention for mention in named if not mention.is_denied]
    opening = _opening(text, named)
    if opening and _STOP.match(text, opening.end) and not _is_listed(text, named):
        rivals = [mention for mention in affirmed if mention.label != opening.label]
        # Going through the options one by one, or changing one's mind, is no answer.
        in_turn = any(_STOP.match(text, rival.end) for rival in rivals if not rival.is_doubtful)
        if not (in_turn or _WITHDRAWN.search(text) or (rivals and CORRECTION.search(text))):
            return opening.label
    note_runners_up([mention.label for mention in affirmed])
    if any(mention.is_weakened for mention in affirmed):
        return None
    if len({mention.label for mention in affirmed}) > 1 and not RETRACTION.search(text):
        bold = [mention for mention in affirmed if _is_bold(text, mention)]
        if len({mention.label for mention in bold}) == 1 and not _ANOTHER_FITS.search(text):
            affirmed = bold
        affirmed = [mention for mention in affirmed if mention in bold or not is_incidental(text, mention)]
    if len({mention.label for mention in affirmed}) != 1 or all(mention.is_doubtful for mention in affirmed):
        return None
    last = next(mention for mention in reversed(named) if mention.label == affirmed[0].label)
    is_named = any(is_affirmed(text, each) and _is_the_verdict(text, each) for each in affirmed if not each.is_doubtful)
    return last.label if is_named and not last.is_denied else None


def _is_the_verdict(text: str, mention: _Mention) -> bool:
    """Whether a label's whole sentence asserts it, and no later prose is likely to give the verdict in other words."""
    before = SENTENCE_END.split(text[max(0, mention.start - _SENTENCE_CHARS) : mention.start])[-1]
    after = text[mention.end : mention.end + _SENTENCE_CHARS]
    lead = _INFERENCE.split(_QUOTATION.sub("text", before))[-1]
    if _OWNER.search(before) or _REPORTS.search(before):
        return False
    if _UNASSERTED.search(lead) or re.match(r"[^.!;\n]*\?", after) or _WITHDRAWN.search(after):
        return False
    goes_on = re.search(r"(?:[.!;](?!\S)|\n|, (?:so|this|it) )\W*\w", after)
    return not goes_on or bool(_DIRECT.fullmatch(_words(lead)))


def _is_bold(text: str, mention: _Mention) -> bool:
    """Whether the label stands alone in bold type, and is no heading."""
    after = text[mention.end : mention.end + 3]
    return text.endswith("**", 0, mention.start) and after.startswith("**") and after != "**:"


def is_affirmed(text: str, mention: _Mention) -> bool:
    """Whether the label's clause plainly gives it, as in "It is a billing issue" or "Billing fits best"."""
    before = text[max(0, mention.start - _SENTENCE_CHARS) : mention.start]
    heading = _HEADING.search(before)
    if (heading and rules_out(heading[1])) or _TAKEN_BACK.match(text, mention.end, mention.end + _SENTENCE_CHARS):
        return False
    lead = _lead(before)
    if not _AFFIRMED_BEFORE.fullmatch(lead) or _NOT_MEANT.search(lead):
        return False
    if _SEEMING.search(lead) and _REMARK.match(text, mention.end, mention.end + _SENTENCE_CHARS):
        return False
    rest = _rest_of_clause(text, mention)
    if _AFFIRMED_AFTER.fullmatch(rest):
        return not (rest.startswith("point") and mention.label[0].isalpha())  # "4 points", but not "positive points"
    return bool(_LINKING.search(lead)) and not _SECOND_CLAIM.match(rest)


def is_incidental(text: str, mention: _Mention, *, any_noun: bool = True) -> bool:
    """Whether a label's word only describes the case: in a reason, or as a noun, as in "their account was charged".

    Without `any_noun`, "the account" does not count, since prose may give one of several labels that way.
    """
    before = SENTENCE_END.split(text[max(0, mention.start - _SENTENCE_CHARS) : mention.start])[-1]
    after = SENTENCE_END.split(text[mention.end : mention.end + _CONTEXT_CHARS])[0]
    if _AS_A_LABEL.match(after) or ANOTHER.search(before) or ANOTHER.search(after + "."):
        return False
    *claim, reason = REASON.split(before)
    is_in_reason = bool(claim) and not _REASON_END.search(reason)
    has_article = bool(_ARTICLE.search(before))
    is_adjective = mention.label.lower() == "other" and _WORD_FOLLOWS.match(after)
    if is_adjective or _OWNER.search(before) or (is_in_reason and has_article):
        return True
    return (is_in_reason or (has_article and (any_noun or ":" in before))) and not is_affirmed(text, mention)


def has_other_predicate(text: str, mention: _Mention) -> bool:
    """Whether something is said of the label other than that it is the answer, as in "billing can be excluded"."""
    rest = _rest_of_clause(text, mention)
    return bool(_PREDICATE.match(rest)) and not _AFFIRMED_AFTER.fullmatch(rest)


def _lead(before: str) -> str:
    """The words of the clause that is under way at the end of `before`."""
    before = _QUOTATION.sub("text", _NOT_A_DENIAL.sub("", before[-_SENTENCE_CHARS:]))
    return _words(_CLAUSE_END.split(before.rstrip("("))[-1])


def _rest_of_clause(text: str, mention: _Mention) -> str:
    after = text[mention.end : mention.end + _CONTEXT_CHARS].removeprefix(")")
    return _words(_CLAUSE_END.split(after, maxsplit=1)[0])


def _words(text: str) -> str:
    """The words of `text` in lower case, each followed by one space."""
    return "".join(f"{word} " for word in re.findall(r"(?<![^\W_])(?<!</)[^\W_]+", text.lower()))


def rules_out(heading: str) -> bool:
    """Whether a heading or a JSON key, such as "Excluded", says that what follows is not the answer."""
    return bool(_DENIED_BEFORE.search(_words(heading)) or _OTHER_HEADING.search(heading))


def _opening(text: str, named: list[_Mention]) -> _Mention | None:
    """The first mention, if nothing of substance comes before it."""
    if not named or named[0].is_denied or named[0].is_weakened:
        return None
    return named[0] if _LEAD.fullmatch(text, 0, named[0].start) else None


def _is_listed(text: str, named: list[_Mention]) -> bool:
    """Whether the first label is one of several, as in "A or B"."""
    if len(named) < 2 or named[1].is_denied or named[1].label == named[0].label:
        return False
    return bool(ALSO.fullmatch(text, named[0].end, named[1].start))


def normalize_reply(text: str) -> str:
    """`text` without accents or LaTeX styles, and with one kind of space and of minus."""
    text = re.sub(r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,80})\}", r"\1", bare(text))
    text = re.sub(r"[^\S\n]+", " ", text).replace("−", "-").replace("\\_", "_")
    text = re.sub(r"\b([A-F])(?:–| minus\b)", r"\1-", text)
    return re.sub(r"\b([A-F]) plus\b", r"\1+", text).strip()


def find_mentions(text: str, labels: list[str]) -> list[_Mention]:
    """The labels named in a normalized text, in order. A label inside a longer one is not named."""
    names = {label: _spelt(label, normalize_reply) for label in labels}
    longest_first = [label for label in names if names[label]]
    longest_first.sort(key=lambda label: -len(names[label]))
    if not longest_first:
        return []
    found = []
    pattern = "|".join(f"({_pattern(names[label])})" for label in longest_first)
    for count, match in enumerate(re.finditer(pattern, text, re.IGNORECASE)):
        if count == _MAX_MENTIONS:
            return []
        written = match[0]
        before = text[max(0, match.start() - _CONTEXT_CHARS) : match.start()]
        after = text[match.end() : match.end() + _CONTEXT_CHARS]
        if _is_ordinary_word(written, before, after):
            continue
        label = longest_first[(match.lastindex or 1) - 1]
        for other in longest_first:  # of labels that differ only in case, take the one that was written
            if names[other] == written and written.lower() == names[label].lower():
                label = other
                break
        is_letter = len(written) == 1 and written.isascii() and written.isalpha()
        is_doubtful = is_letter and not (_OPTION_NOUN.search(before) or _CHOOSING.search(before))
        after = re.sub("[*`]|__", "", after)
        score = re.match(r" ?[:=|] ?(.*)", after)
        is_weakened = bool(_WEAKENED_BEFORE.search(before) or _WEAKENED_AFTER.match(after))
        is_weakened |= bool(score and is_low(score[1]))
        found.append(_Mention(label, *match.span(), _is_denied(written, before, after), is_doubtful, is_weakened))
    return found


@lru_cache(maxsize=4096)
def _pattern(name: str) -> str:
    """A regular expression that finds the label `name`, but not as a part of a longer word or number."""
    body = "[ _-]{1,3}".join(map(re.escape, _GAP.split(name)))
    if re.fullmatch(r"[-+]?[\d.]+", name):  # not in 2.5, -2 or 2-3, and not the scale of "4/5"
        return rf"(?<![\w/-])(?<!\d[.,])(?<!out of )(?<!\d sur ){body}(?:\.0)?(?!\w|[.,-]\d)"
    if re.fullmatch(r"[A-Za-z][-+]?", name):  # not in A+, B-52, I'm, °C or U.S.A.
        return rf"(?<!{_LETTER})(?<!°)(?<!\w['.-]){body}(?!{_LETTER}|[-+#]|['.]\w)"
    start = rf"(?<!{_LETTER})(?<!{_LETTER}_)" if re.match(_LETTER, name[0]) else ""
    end = rf"(?!_?{_LETTER}|\+|#|(?<=\d)\.\d)" if re.match(_LETTER, name[-1]) else ""
    return start + body + end


def _is_ordinary_word(written: str, before: str, after: str) -> bool:
    """Whether what looks like a label is an everyday word, as in "a magnet", "I think" or "no way to tell"."""
    if _IDIOM.match(written + after) or (written.lower() == "question" and _PRAISE.search(before)):
        return True
    if written.lower() in ("no", "non", "none"):
        return bool(_WORD_FOLLOWS.match(after) or re.match(r"-\w", after))
    if written not in ("a", "A", "i", "I", "y") or _OPTION_NOUN.search(before):
        return False
    if written == "A" and not _SENTENCE_START.search(before):
        return False
    return bool(_WORD_FOLLOWS.match(after))


def _is_denied(written: str, before: str, after: str) -> bool:
    """Whether the text before or after a label negates it."""
    if re.match(rf" ?[:|]? ?[{CROSSES}](?! ?\w)", after):
        return True
    if DISMISSED.match(after) and not _NEGATIVE_LABEL.match(written):
        return True
    cleaned = _NOT_A_DENIAL.sub("", _ASIDE.sub(r"\1", before))
    clause = _CLAUSE_END.split(cleaned.rstrip("("))[-1]
    return bool(_DENIED_BEFORE.search(clause) or _DENIAL_ENDED.search(before) or _DENIED_AFTER.match(after))
