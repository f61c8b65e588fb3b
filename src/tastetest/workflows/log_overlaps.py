"""Which records of one export are also in another, so that `import` counts each conversation once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import groupby, islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import UsageError, listed
from ..core.table import as_text
from ..present.imports import Imported
from ..protocols.conversation import NO_REPLY
from ..protocols.record_groups import who_asked
from ..protocols.records import Logged, as_time
from .log_rows import Spool

_MOST_ALIKE = 20  # of the records with one key, so many are compared with each new one
_EARLIEST_S = 1e8  # less is a duration, such as a `response_time`
_FIGURE = re.compile(r"-?\d{1,20}(?:\.\d{1,20})?")
_ITEM = re.compile(r"""[^\s,;"'\[\]]+""")  # of a list, however that is written
_TIME_ZONE_STEP_S, _WIDEST_TIME_ZONE_S = 900, 14 * 3600
_TIMESTAMP = re.compile(r"(?i:time|timestamp|(?:(?<![a-z])|start|end|created)date|^ts|^created|_at)$|[a-z](?:At|Date)$")
_ROW_NUMBER = re.compile(r"(?:unnamed|column|index|idx|row|line|#|no?\b|num|seq).*|\W*", re.IGNORECASE)
_OF_THE_START = re.compile("creat|start", re.IGNORECASE)
_OF_THE_EXPORT = re.compile(r"export|updat|modif|status", re.IGNORECASE)  # fields that change as a conversation goes on

_OWN_ID = re.compile(
    r"(?:message|msg|ticket|record|event|log|run|interaction|completion|response|chat)?_?(?:uu|gu)?id"
    r"|.*(?:session|conversation|thread).*",
    re.IGNORECASE,
)
_NOTHING, _OWN_DATES, _MORE = "nothing", "dates that only a like file can be compared with", "more"

LogRecord = tuple[Path, str, Logged]
"""A record, after its file and its place there."""


class _Version(NamedTuple):
    """A record, as one export has it."""

    source: str
    entry: Logged
    row: int
    """Its place in that export, from 0."""

    def is_row_number(self, value: object) -> bool:
        return str(value) in (str(self.row), str(self.row + 1))


def once_each(records: Iterable[LogRecord], spool: Spool, result: Imported) -> Iterator[LogRecord]:
    """The records of several files, with one for each conversation that two of them have.

    Within one file, a record that comes again is a repeat. Raises UsageError if two versions cannot be made one,
    or if nothing shows whether two records are one conversation.
    """
    overlaps = _Overlaps(spool, result)
    for path, own in groupby(records, itemgetter(0)):
        for row, (_, source, entry) in enumerate(own):
            overlaps.add(path, _Version(source, entry, row))
        overlaps.end_file()
    for place, (path, version) in enumerate(spool):
        if place not in overlaps.outdated:
            yield path, version.source, version.entry


class _Overlaps:
    """Spools each record that adds something to those of earlier files."""

    def __init__(self, spool: Spool, result: Imported) -> None:
        self._spool, self._result = spool, result
        self._earlier: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        """By each of their `_keys`, the places in the spool that this file may yet repeat, with all their keys."""
        self._own: list[tuple[int, list[int]]] = []
        self._by_words: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        """By their `_known_by` and each of their `_word_keys`, the places in the spool."""
        self._file_start = 0
        self.outdated: set[int] = set()
        """The places of the conversations to which a later file has added something."""

    def end_file(self) -> None:
        """Let the next file's records repeat all those so far."""
        for place, keys in self._own:
            for key in keys:
                self._earlier[key][place] = keys
        self._own.clear()
        self._file_start = len(self._spool)

    def add(self, path: Path, new: _Version) -> None:
        """Spool a record, with whatever an earlier file has of its conversation, unless that has it all."""
        keys, word_keys = _keys(new.entry), _word_keys(new.entry)
        known_by = _known_by(new.entry) if keys else _NOTHING
        for place, its_keys in self._alike(keys):
            old = self._spool[place][1]
            is_a_copy = old.entry == new.entry
            if not is_a_copy and not _are_one(old, new):
                continue
            self._result.copies += 1
            for key in its_keys:
                del self._earlier[key][place]
            merged = old.entry if is_a_copy else self._merge(old, new)
            if merged == old.entry:
                self._own.append((place, its_keys))
                return
            self.outdated.add(place)
            new, keys = new._replace(entry=merged), _keys(merged)
            break
        else:
            self._refuse_if_in_doubt(new, known_by, word_keys)
        for key in word_keys:
            self._by_words[known_by, key].append(len(self._spool))
        self._own.append((len(self._spool), keys))
        self._spool.append((path, new))

    def _refuse_if_in_doubt(self, new: _Version, known_by: str, word_keys: list[int]) -> None:
        """Refuse a record that an earlier file may have, where the two have no id or time to be compared by."""
        kinds = [kind for kind in (_NOTHING, _OWN_DATES, _MORE) if kind != known_by or kind == _NOTHING]
        for key in product(kinds, word_keys):
            for place in self._by_words.get(key, [])[:_MOST_ALIKE]:
                if place >= self._file_start:
                    break
                old = self._spool[place][1]
                if _are_one(old, new) and not _conflicts(_usage(old.entry), _usage(new.entry)):
                    raise UsageError(
                        f"{old.source} and {new.source} say the same, and no id or ISO time shows whether they "
                        "are one conversation or two. If the exports overlap, give their records a field `id`, or take "
                        "the overlap out of one. If they do not, join them in one file."
                    )

    def _merge(self, old: _Version, new: _Version) -> Logged:
        """`_merged`, with a notice of the fields that it leaves out."""
        merged = _merged(old, new)
        kept = _facts(merged).keys()
        for each in (old, new):
            if left_out := _facts(each.entry).keys() - kept - _times(each.entry).keys():
                why = f"another file has a later version, without its {listed(sorted(left_out))}"
                self._result.incomplete.append((each.source, why))
        return merged

    def _alike(self, keys: list[int]) -> Iterator[tuple[int, list[int]]]:
        """The places and keys of the earlier records that share a key, those with the first key first."""
        for key in keys:
            yield from list(islice(self._earlier.get(key, {}).items(), _MOST_ALIKE))


def _keys(entry: Logged) -> list[int]:
    """What a record may share with its version in another export. Nothing if it has no id or time."""
    name = _name(entry)
    if name and (entry.is_part or entry.trace_id):
        return [hash(repr(entry))]
    if not entry.calls:
        return []
    said = _said(entry)
    shared: list[object] = []
    if name:
        shared += [("opening", name, entry.repeat, *said[:1]), ("ending", name, entry.repeat, *said[-2:])]
    times = [int(as_time(value)) or str(value) for _, value in sorted(_times(entry).items())]
    ids = []
    if not (entry.ended_at or times):
        ids = sorted((field, str(value)) for field, value in _given(entry.metadata).items() if _OWN_ID.fullmatch(field))
    if entry.ended_at or times or ids:
        marks = entry.trace_id, entry.repeat, *times, *ids, *who_asked(entry)
        shared += [(*marks, entry.ended_at, *said), (*marks, *said[:2])]  # the conversation may have gone on
    return [hash(key) for key in (repr(entry), *shared)] if shared else []


def _known_by(entry: Logged) -> str:
    """What sets apart a record that has `_keys`."""
    return _MORE if _name(entry) or all(map(as_time, _given(_times(entry)).values())) else _OWN_DATES


def _word_keys(entry: Logged) -> list[int]:
    """A conversation's first and last exchange."""
    if entry.is_part or not entry.calls:
        return []
    said = _said(entry)
    return list({hash(tuple(exchange)) for exchange in (said[:2], said[-2:])})


def _are_one(old: _Version, new: _Version) -> bool:
    """Whether two records are of one conversation, of which one may hold more turns, or only the last."""
    short, long = sorted((old.entry, new.entry), key=lambda entry: len(_said(entry)))
    said, more = _said(short), _said(long)
    has_grown = said != more and said == more[: len(said)]
    # In a log of calls, a later turn is a record of its own, with no more calls in it. All of those count.
    has_gone_on = has_grown and len(long.calls) > len(short.calls)
    if not (has_gone_on or (has_grown and not short.outcome.reply) or said in (more, more[-2:])):
        return False
    if short.outcome.error != long.outcome.error and short.outcome.error not in ("", NO_REPLY):
        return False  # a failure stays one
    if short.id and long.id and short.id != long.id and not _has_row_numbers(old, new):
        return False
    if _conflicts(_setting(short), _setting(long)):
        return False
    for name in _conflicts(_times(short), _times(long)):  # its time moves on with its turns
        if bool(as_time(short.metadata[name])) != bool(as_time(long.metadata[name])):
            continue  # a spreadsheet's 3/1/2026 may be either month
        if not has_gone_on or _OF_THE_START.search(name):
            return False
    has_own_id = _name(short) == _name(long) != "" and not _has_row_numbers(old, new)
    return (has_own_id and has_gone_on == has_grown) or not _differing(old, new)


def _has_row_numbers(old: _Version, new: _Version) -> bool:
    """Whether an id may be only a record's row in its own export. Real ids can start at 1, but not in both."""
    numbers = [each for each in (old, new) if each.entry.id.isdigit()]
    return bool(numbers) and all(each.is_row_number(each.entry.id) for each in numbers)


def _merged(old: _Version, new: _Version) -> Logged:
    """The fuller version of a conversation, with the other's fields if both end in the same answer."""
    other, full = sorted((old.entry, new.entry), key=_fullness)
    if _said(full)[-2:] != _said(other)[-2:]:
        who = {name: other.metadata[name] for name, _ in who_asked(other)}
        return replace(full, metadata=who | full.metadata)
    older, newer = sorted((other, full), key=_updated_at)
    is_updated = 0 < _updated_at(older) < _updated_at(newer)
    differing = sorted(_details(other) - _details(full))
    if not is_updated:
        differing += _differing(old, new)
        differing += [name for name in _conflicts(old.entry.metadata, new.entry.metadata) if "status" in name.lower()]
    if differing:
        raise UsageError(
            f"{old.source} and {new.source} are one conversation, but differ in {listed(differing)}. "
            "Take it out of one file, or import each file by itself."
        )
    metadata = newer.metadata | older.metadata
    for name, value in _given(newer.metadata).items():
        is_rounded = len(as_text(value)) < len(as_text(metadata[name])) and _is_same(name, value, metadata[name])
        if not is_rounded:
            metadata[name] = value
    if is_updated:  # such as a rating that was withdrawn
        metadata = {name: value for name, value in metadata.items() if name not in newer.blank}
    return replace(full, metadata=metadata, scores=older.scores | newer.scores, extras=older.extras | newer.extras)


def _fullness(entry: Logged) -> tuple[int, int, int]:
    """How much a version holds. Of two that are alike, the longer has not had its figures rounded."""
    return len(_said(entry)), len(_details(entry)), len(repr(entry.calls))


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _updated_at(entry: Logged) -> float:
    """When a version was last changed or exported, or 0."""
    times = [as_time(value) for name, value in entry.metadata.items() if _OF_THE_EXPORT.search(name)]
    return max((time for time in times if time > _EARLIEST_S), default=0)


def _differing(old: _Version, new: _Version) -> list[str]:
    """The fields that both have, with other values."""
    before, after = _facts(old.entry), _facts(new.entry)
    names = []
    for name in _conflicts(before, after):
        is_a_row = _ROW_NUMBER.fullmatch(name) and old.is_row_number(before[name]) and new.is_row_number(after[name])
        if not (is_a_row or name in _times(old.entry)):
            names.append(name)
    return names


def _facts(entry: Logged) -> dict[str, Any]:
    """A record's fields and scores, other than those of the export itself."""
    fields = _given(entry.metadata | entry.scores)
    return {name: value for name, value in fields.items() if not _OF_THE_EXPORT.search(name)}


def _conflicts(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The names that have a value in both, and not the same one."""
    shared = sorted(_given(first).keys() & _given(second).keys())
    return [name for name in shared if not _is_same(name, first[name], second[name])]


def _is_same(name: str, first: Any, second: Any) -> bool:
    """Whether two values are one, as a JSON log and a spreadsheet would each write it."""
    short, long = sorted((as_text(first), as_text(second)), key=len)
    if _TIMESTAMP.search(name) and min(as_time(first), as_time(second)) > _EARLIEST_S and len(short) != len(long):
        gap = abs(int(as_time(first)) - int(as_time(second)))
        return not gap % _TIME_ZONE_STEP_S and gap <= _WIDEST_TIME_ZONE_S
    if _FIGURE.fullmatch(short) and _FIGURE.fullmatch(long):
        half_a_place = Decimal("0.5") / 10 ** len(short.partition(".")[2]) if "." in short else 0
        return abs(Decimal(short) - Decimal(long)) <= half_a_place
    return _ITEM.findall(short.casefold()) == _ITEM.findall(long.casefold())


def _name(entry: Logged) -> str:
    return str(entry.id or entry.metadata.get("conversation_id") or "")


def _times(entry: Logged) -> dict[str, Any]:
    """The fields that say when a conversation took place."""
    fields = entry.metadata
    names = [name for name in fields if _TIMESTAMP.search(name) and not _OF_THE_EXPORT.search(name)]
    return {name: fields[name] for name in names if not 0 < as_time(fields[name]) < _EARLIEST_S}


def _setting(entry: Logged) -> dict[str, Any]:
    """Who asked, which model answered, and under which system prompt."""
    system = " ".join(word for turn in entry.outcome.messages if turn.role == "system" for word in turn.text.split())
    return {"the model": entry.outcome.model, "the system prompt": system, **dict(who_asked(entry))}


def _details(entry: Logged) -> set[str]:
    """What a record's calls hold beside their words, which cannot be moved to another version."""
    setting = _setting(entry)
    parts = {name: setting[name] for name in ("the model", "the system prompt")} | {"tool calls": entry.has_tool_calls}
    return {name for name, value in (parts | _usage(entry)).items() if value}


def _usage(entry: Logged) -> dict[str, Any]:
    reply = entry.outcome.reply
    return (
        {"the cost": reply.cost_usd, "the tokens": reply.output_tokens, "the latency": reply.latency_s} if reply else {}
    )


def _said(entry: Logged) -> list[str]:
    """The words of each turn but the system prompt, and then of any reply."""
    last = entry.outcome
    texts = [turn.text for turn in last.messages if turn.role != "system"]
    texts.append(last.reply.text if last.reply else entry.answer)
    return [" ".join(text.split()) for text in texts if text]
