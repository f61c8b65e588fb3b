"""Which of several labels a reply gives, where a case may have more than one. `labels.py` reads a single label."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from typing import Any

from .label_guesses import possible_labels
from .labels import (
    ABOUT_THE_ANSWER,
    ALSO,
    ANOTHER,
    ANSWER_KEY,
    CORRECTION,
    CROSSES,
    DECORATION,
    DISMISSED,
    LIST_SEPARATOR,
    MAX_VALUE_WORDS,
    NO_NAME,
    NOUNS,
    REASON,
    RETRACTION,
    SENTENCE_END,
    TICKS,
    VALUE_END,
    affirmed_label,
    exact_label,
    find_mentions,
    has_other_predicate,
    is_affirmed,
    is_incidental,
    is_low,
    listed_labels,
    normalize_reply,
    rules_out,
)
from .parsing import json_objects, marks, note_runners_up, reader
from .text import split_list

_JOINED = re.compile(r"[\s*_`\"',•-]*(?:(?:and|et|&|as well as) )?(?:(?:also|some|a|an) )?[*_`\"']*", re.IGNORECASE)
OBJECT_LIST = re.compile(r"[^{]*?(?=\[\s*\{)")
_NAME_KEY = re.compile("label|category|class|name|tag|topic|intent", re.IGNORECASE)
_NO_LABELS = re.compile(
    r"(?:n/a|none(?: of (?:them|these|the above|(?:the|these) labels))?|neither|no (?:labels?|categor(?:y|ies)|tags?))"
    r"(?: appl(?:y|ies)| fits?)?(?: here| to (?:this|the) \w+)?|aucune?",
    re.IGNORECASE,
)
_NEITHER = re.compile(r"^neither |,? nor |, ", re.IGNORECASE)
_ABSENT = re.compile(r"[*\"']* (?:is|est) absente?\b", re.IGNORECASE)
_PARAGRAPH_END = re.compile(r"\n\n(?!\s*(?:[-*•]|\d{1,2}[.)]) )")
_CONCEDED = re.compile(r"\b(?:while|although|though|if)\b[^.,;\n]*\Z", re.IGNORECASE)
_WEIGHT = re.compile(r"[*\"']*(?::| ?[(=–-]) ?\d")  # "anger: 0.1" may or may not be enough
_FLAGS = {
    **dict.fromkeys(("true", "yes", "oui", "1", "[x]", *TICKS), True),
    **dict.fromkeys(("false", "no", "non", "0", "[ ]", *CROSSES), False),
}

# A line of a list or a table that names one label, and may say more: "- [x] **Billing**: charged twice".
_ENTRY = re.compile(
    rf"(?P<bullet> *(?:[-*•+] |\d{{1,2}}[.)] |\|)?) *(?P<box>\[[ xX]\]|[{TICKS}{CROSSES}])?"
    rf"(?P<name>.*?)(?:(?::|[(|=—–]| - |(?=[{TICKS}{CROSSES}]))(?P<remark>.*))?"
)
_NEXT_ENTRY = re.compile(
    rf"(?<=\))[,;]? and |(?<=[\d)%])[,;] (?=[\w ]{{1,30}}(?:[(:]|$))|,? (?=[{TICKS}{CROSSES}] ?\w)"
)
_TABLE_HEADER = re.compile(r"^.*\n[ |:]*-{3}[ |:-]*\|[ |:-]*$", re.MULTILINE)
_DOUBT = re.compile(
    r"^(?:not?|none|nothing|never|maybe|possibly|perhaps|low)\b"
    r"|\b(?:n/a|unlikely|irrelevant|absent|ruled out|excluded)\b"
    r"|(?:not|n't|no|never) (?:\w+ )?(?:appl|relevant|mention|present|indicat|evidence|sign|fit|ask|request)"
    r"|^(?:n|nein|não|nee|нет|否)$",
    re.IGNORECASE,
)
_FILLER = re.compile(r"^\W*(?:sure|okay|ok|yes|well)\W*$|confidence", re.IGNORECASE)
_STATING_NOUNS = f"labels|categories|classes|tags|topics|{NOUNS}"
_IS_A_CHOICE = re.compile(f"primary|secondary|main|additional|also|tag|topic|categories|{NOUNS}", re.IGNORECASE)
_FIELD = re.compile(r"(?m)^([^\n:]{1,40}):(.*)")
_LEADING_SPACE = re.compile(r"\A\s*\n|\A +")  # but not the indent of a list's first item
_NEXT_TAG = re.compile(r"</(\w{1,20})>\s*<\1>")
_ADDS = re.compile(
    r"\b(?:also|as well|in addition|additionally|along with|aussi)\b|(?<=\()(?:and|plus) ", re.IGNORECASE
)
_AND = re.compile(" (?:and|&) ")
_FIRST_ITEM = re.compile(r".*\b(?:are|about|includes?|as|under|concerns) (.+)", re.IGNORECASE)


@reader
def match_labels(text: str, labels: list[str], expected: Collection[str] | None = None) -> list[str] | None:
    """All the labels that a reply gives, or None if it names none and does not say that there are none.

    In a list, an item that is no label is kept as it is written, so that it makes the answer wrong.
    In prose, each label that is named must be plainly affirmed or negated. Prose beside a list cannot add to it.

    The `expected` labels are only noted, if the reply may mean them. There are too many sets to try all.
    """
    text = _NEXT_TAG.sub(", ", _FIELD.sub(_unless_rejects, text))
    text = _keep_names_whole(text, labels)
    found = _given_labels(text, labels)
    if found is not None and (not _given_elsewhere(text, labels).issubset(found) or _may_add(text, labels, found)):
        found = None
    may_mean = expected is not None and _may_mean(text, labels, found, set(expected))
    note_runners_up([list(expected or ())] if may_mean else [])  # in place of any single labels
    return found


def _keep_names_whole(text: str, labels: list[str]) -> str:
    """`text` with `Food_and_Drink` for a label that a list's "and" would cut in two, however the "and" is written."""
    for label in labels:
        if len(parts := _AND.split(label)) > 1:
            name = label.replace(" and ", "_and_").replace("\\", r"\\")
            text = re.sub(_AND.pattern.join(map(re.escape, parts)), name, text, flags=re.IGNORECASE)
    return text


def _given_elsewhere(text: str, labels: list[str]) -> set[str]:
    """The labels that stand alone in a field of any JSON object, or else in any uncorrected line of labels."""
    fields: list[tuple[str, object]] = []
    objects = json_objects(text)
    if objects and not OBJECT_LIST.match(text):
        fields = [field for each in objects for field in each.items()]
    elif not objects and not CORRECTION.search(text) and not any(mark.is_final for mark in marks(text, NOUNS)):
        for key, line in _FIELD.findall(text):
            fields.append((key.strip(DECORATION), LIST_SEPARATOR.split(line)))
    values: list[object] = []
    for key, value in fields:
        if _IS_A_CHOICE.search(key) and not _rules_out(key):
            values += value if isinstance(value, list) else [value]
    return {label for value in values if isinstance(value, str) and (label := exact_label(value, labels))}


def _may_add(text: str, labels: list[str], found: list[str]) -> bool:
    """Whether a reply may give one more label in other words, as in "Sadness. She is also afraid"."""
    if json_objects(text):
        return False
    text = normalize_reply(text)
    for sentence in SENTENCE_END.split(text):
        if addition := _ADDS.search(sentence):
            clause = re.split("[,(]", sentence[: addition.start()])[-1] + sentence[addition.start() :]
            if "you" not in clause.lower().split() and (len(found) < 2 or not find_mentions(clause, labels)):
                return True
        items = LIST_SEPARATOR.split(sentence.rpartition(":")[2])  # "toxic, severely toxic"
        given = {exact_label(item, labels) for item in items}
        variants = [item for item in items if len(item.split()) == 2 and not exact_label(item, labels)]
        if any(mention.label in given for item in variants for mention in find_mentions(item, labels)):
            return True
    return False


def _rules_out(heading: str) -> bool:
    return rules_out(heading) or bool(_DOUBT.search(heading))


def _unless_rejects(line: re.Match[str]) -> str:
    """A `_FIELD`, or nothing for a later line such as "Excluded labels: joy"."""
    key, value = line.groups()
    is_rejects = line.start() and value.strip() and '"' not in key and _IS_A_CHOICE.search(key) and _rules_out(key)
    return "" if is_rejects else line[0]


def _may_mean(text: str, labels: list[str], found: list[str] | None, expected: set[str]) -> bool:
    """Whether a reply may mean the `expected` labels: it gives some in other words, or names others in passing."""
    if found is not None:
        made_up = set(found) - set(labels)
        missing = expected - set(found)
        extra = set(found) - made_up - expected
        if made_up:  # they may be the missing ones in other words, or stray words such as "Thanks"
            return len(missing) in (0, len(made_up)) and not extra
        is_a_bare_list = json_objects(text) or listed_labels(text.replace(":", "\n", 1), labels) == set(found)
        if extra and not missing and not is_a_bare_list:
            return True  # outside a bare list, a label may be named only to be ruled out
        if bool(missing) == bool(extra) or not _is_all_prose(text, labels, found):
            return False
    possible = set(possible_labels(text, labels))
    return bool(possible) and possible.issuperset(expected)


def _is_all_prose(text: str, labels: list[str], found: list[str]) -> bool:
    """Whether a reply has its labels in sentences, and not in JSON or a list."""
    if json_objects(text) or _entries(text, labels)[0] or listed_labels(text.replace(":", "\n"), labels):
        return False
    return len(text.split()) > len(" ".join(found).split()) + MAX_VALUE_WORDS


def _given_labels(text: str, labels: list[str]) -> list[str] | None:
    items = _json_items(text, labels)
    if items is None and json_objects(text):
        return None
    if items is None:
        stated = marks(text, _STATING_NOUNS)
        if stated and stated[-1].text.strip():
            answer = stated[-1].text
            if not stated[-1].is_enclosed:  # a list may be longer than a mark's text
                answer = text[text.index(answer, stated[-1].start) :]
            answer = _LEADING_SPACE.sub("", answer.rstrip().removesuffix("```").rstrip())
            text, *later = _PARAGRAPH_END.split(answer, maxsplit=1)
            may_amend = later and (CORRECTION.search(later[0]) or ANOTHER.search(later[0]))
            if may_amend and find_mentions(normalize_reply(later[0]), labels):
                return None
        if (exact := exact_label(text, labels)) is not None:
            return [exact]
        if _says_none(text.strip(DECORATION), labels):
            return []
        items = _plain_items(text, labels)
    if items is None:
        return None
    return list(dict.fromkeys(exact_label(item, labels) or item.strip(DECORATION) for item in items))


def _plain_items(text: str, labels: list[str]) -> list[str] | None:
    """The items that a text gives as its answer: in a list with a line for each, between commas, or in prose."""
    entries, rest = _entries(text, labels)
    if entries:
        chosen = [name for name, applies in entries.items() if applies]
        rest = normalize_reply(rest)
        named = [mention for mention in find_mentions(rest, labels) if not is_incidental(rest, mention)]
        is_contested = any(mention.is_denied == (mention.label in chosen) for mention in named)
        restated = listed_labels(rest.replace(":", "\n"), labels)
        is_contested |= bool(restated) and restated != set(chosen)
        return None if None in entries.values() or is_contested or RETRACTION.search(rest) else chosen

    items = [item for item in LIST_SEPARATOR.split(text) if re.search(r"[^\W_]", item) or exact_label(item, labels)]
    others = [item for item in items if exact_label(item, labels) is None]
    if len(others) < len(items) and not any(_is_prose(item, labels) for item in others):
        return [item for item in items if item not in others or not _FILLER.search(item)]
    listed = listed_labels(text, labels)
    affirmed = _all_affirmed(normalize_reply(text), labels, has_list=bool(listed))
    if not affirmed or (listed and listed != set(affirmed)):  # a remark on another label may add it or rule it out
        return None
    return affirmed + _made_up(text, labels)


def _entries(text: str, labels: list[str]) -> tuple[dict[str, bool | None], str]:
    """Whether each item applies, in a list or table with a line for each, and the text that is no part of it.

    The items are the lines that have the same bullet as the first label, down to the next heading.
    """
    text = _TABLE_HEADER.sub("", text.replace("\ufe0f", ""))
    lines: list[str] = []
    for line in text.splitlines():
        lines += [line] if re.match(r" *(?:[-*•+|]|\d+[.)]) ", line) else _NEXT_ENTRY.split(line)
    rows = [row for row in map(_ENTRY.fullmatch, lines) if row and row[0].strip(DECORATION)]
    first = next((row for row in rows if _label_of(row, labels)), None)
    if not first or not (first["bullet"].strip() or first["box"] or first["remark"]):
        return {}, text

    entries: dict[str, bool | None] = {}
    rest = []
    heading = ""
    has_ended = False
    for row in rows:
        name = row["name"].strip(DECORATION)
        label = _label_of(row, labels)
        is_item = _bullet(row) == _bullet(first) and not has_ended
        if not label and not row["bullet"].strip() and (row[0].rstrip("* ").endswith(":") or row[0].startswith("#")):
            heading = name
            has_ended = bool(entries) and not rules_out(heading)
        elif is_item and label and rules_out(heading):
            entries[label] = False if any(entries.values()) and label not in entries else None
        elif is_item and label:
            entries[label] = None if _adds_label(row["remark"] or "", label, labels) else _applies(row, label)
        elif is_item and row["bullet"].strip() and find_mentions(normalize_reply(name), labels):
            return {}, text  # several labels on a line, or a sentence
        elif is_item and _is_made_up(row, labels) and not rules_out(heading):
            entries[name] = _applies(row, name)
        elif len(row["bullet"]) <= len(first["bullet"]) or not row["bullet"].startswith(" "):  # not an item's details
            rest.append(row[0])
    return entries, "\n".join(rest)


def _bullet(row: re.Match[str]) -> str:
    return re.sub(r"\d+", "1", re.sub("[*•+]", "-", row["bullet"]))


def _label_of(row: re.Match[str], labels: list[str]) -> str | None:
    """The label that a line of a list names, by itself or, after a bullet, as in "Billing issue"."""
    label = exact_label(row["name"], labels)
    if label is None and row["bullet"].strip() and len(row["name"].split()) == 2 and "," not in row["name"]:
        return affirmed_label(normalize_reply(row["name"]), labels)
    return label


def _is_made_up(row: re.Match[str], labels: list[str]) -> bool:
    """Whether a line of a list gives a name that is no label, rather than a sentence or a field such as "Reason"."""
    name = row["name"].strip(DECORATION)
    if not re.search(r"\w", name) or ABOUT_THE_ANSWER.fullmatch(name):
        return False
    if row["bullet"].strip() or row["box"]:
        return len(name.split()) <= MAX_VALUE_WORDS or bool(row["remark"])
    return not _is_prose(name, labels) and not NO_NAME.search(name)


def _applies(row: re.Match[str], name: str) -> bool | None:
    """Whether a line of a list chooses its item. None if it has a low score, or a remark that may rule it out."""
    if row["box"]:
        return _FLAGS[row["box"].lower()]
    remark = normalize_reply(row["remark"] or "").strip(DECORATION + "|")
    verdicts = set()
    for cell in remark.lower().split("|"):
        cell = cell.strip(DECORATION)
        value = re.split(rf"(?<=[{TICKS}{CROSSES}])|[)*]", VALUE_END.split(cell)[0])[0].strip()
        if value in _FLAGS:
            return _FLAGS[value]
        if DISMISSED.match(f": {cell}"):
            return False
        is_denied = any(mention.is_denied for mention in find_mentions(cell, [name]))
        verdicts.add(not (is_denied or is_low(cell) or _DOUBT.search(cell)))
    return all(verdicts) or None


def _adds_label(remark: str, label: str, labels: list[str]) -> bool:
    """Whether a remark on one label may give another, as in "Billing (and shipping)"."""
    remark = normalize_reply(remark)
    for mention in find_mentions(remark, labels):
        before, after = remark[: mention.start], remark[mention.end :]
        is_alone = _JOINED.fullmatch(before) and not after.strip(DECORATION)
        if (
            mention.label != label
            and not mention.is_denied
            and (is_alone or ANOTHER.search(before) or before.startswith("and "))
        ):
            return True
    return False


def _made_up(text: str, labels: list[str]) -> list[str]:
    """The short names that a sentence lists along with labels, as in "It is about billing, shipping and refunds"."""
    found = []
    for sentence in SENTENCE_END.split(text):
        claim = re.split(r"[(—–]| - ", REASON.split(sentence)[0])[0]
        for clause in claim.split(":"):
            items = LIST_SEPARATOR.split(clause)
            named = [find_mentions(normalize_reply(item), labels) for item in items]
            start = next((place for place, mentions in enumerate(named) if mentions), None)
            if (
                start is None
                or named[start][0].is_denied
                or is_incidental(normalize_reply(items[start]), named[start][0])
            ):
                continue
            if exact_label(items[start], labels):
                found += [_FIRST_ITEM.sub(r"\1", item) for item in items[:start]]
            found += takewhile(lambda item: len(item.split()) <= 2, items[start + 1 :])
    names = [item.strip(DECORATION) for item in found]
    return [name for name in names if re.search(r"\w", name) and not (_is_prose(name, labels) or NO_NAME.search(name))]


def _says_none(text: str, labels: list[str]) -> bool:
    """Whether all that `text` says is that no label applies, as in "None of these" or "Neither joy nor anger"."""
    if text.lower().startswith("neither ") and " nor " in text.lower():
        return all(exact_label(item, labels) for item in _NEITHER.split(text)[1:])
    return bool(_NO_LABELS.fullmatch(text))


def _json_items(text: str, labels: list[str]) -> list[str] | None:
    """The items of the list that a reply is, or that its last JSON object gives as the answer."""
    text = text.strip().removeprefix("```json").strip("` \n")
    with suppress(ValueError, RecursionError):
        if start := OBJECT_LIST.match(text):
            return _names(json.JSONDecoder(strict=False).raw_decode(text, start.end())[0])
        if text.startswith("["):
            return split_list(text)
    objects = json_objects(text)
    if not objects or OBJECT_LIST.match(text):  # a list that was cut off
        return None
    fields = objects[-1]
    if fields.get("error") and not any(value for key, value in fields.items() if key != "error"):
        return None  # {"error": "timeout", "tags": []}
    answers = [value for key, value in fields.items() if ANSWER_KEY.match(key) and isinstance(value, list | str)]
    lists = [value for value in answers if isinstance(value, list)]
    if len(answers) == 1 and isinstance(answers[0], str):
        return _given_labels(answers[0], labels)
    if not answers:
        lists = [value for key, value in fields.items() if isinstance(value, list) and not rules_out(key)]
    if len(lists) == 1:
        return _names(lists[0])
    flags = {key: _FLAGS.get(str(value).lower()) for key, value in fields.items() if exact_label(key, labels)}
    if flags and None not in flags.values():  # {"joy": true, "anger": false}
        return [key for key, value in fields.items() if flags.get(key, value is True)]
    return None


def _names(items: list[Any]) -> list[str] | None:
    """The labels in a JSON list, where each may be an object, as in `{"label": "joy", "confidence": 0.9}`."""
    names = []
    for item in items:
        if not isinstance(item, dict):
            names.append(str(item))
            continue
        texts = {key: value for key, value in item.items() if isinstance(value, str)}
        given = [value for key, value in texts.items() if _NAME_KEY.fullmatch(key)] or list(texts.values())
        others = [str(value).lower() for value in item.values() if value not in given]
        if len(given) != 1:
            return None
        if any(_FLAGS.get(value) is False for value in others if not value.isdigit()):
            continue
        if any(is_low(value) or value == "low" for value in others):
            return None
        names += given
    return names


def _is_prose(item: str, labels: list[str]) -> bool:
    """Whether what stands between two commas is more than a made-up label."""
    return len(item.split()) > 2 or ":" in item or bool(find_mentions(normalize_reply(item), labels))


def _all_affirmed(text: str, labels: list[str], *, has_list: bool) -> list[str]:
    """The labels that a normalized text affirms. Empty if it names one that it neither affirms nor negates."""
    verdicts: dict[str, bool | None] = {}
    previous = None
    for mention in find_mentions(text, labels):
        if mention.is_doubtful or (not mention.is_denied and is_incidental(text, mention, any_noun=has_list)):
            continue
        gap = text[previous.end : mention.start] if previous else ""
        if _WEIGHT.match(text, mention.end) or _CONCEDED.search(text, max(0, mention.start - 80), mention.start):
            return []
        if mention.is_denied or mention.is_weakened or _ABSENT.match(text, mention.end):
            verdict: bool | None = False
        elif RETRACTION.search(gap):
            return []
        elif previous and _JOINED.fullmatch(gap):  # "not joy, anger" may deny one or both
            verdict = (verdicts[previous.label] and not has_other_predicate(text, mention)) or None
        elif previous and ALSO.fullmatch(gap):  # "joy or trust"
            return []
        else:
            verdict = is_affirmed(text, mention) or verdicts.get(mention.label) or None
        verdicts[mention.label], previous = verdict, mention
    if None in verdicts.values():
        return []
    return [label for label, verdict in verdicts.items() if verdict]
