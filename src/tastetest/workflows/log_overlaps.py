"""Which records of one export are also in another, so that `import` counts each conversation once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ..core.errors import UsageError
from ..core.table import as_text
from ..protocols.conversation import NO_REPLY
from ..protocols.record_groups import who_asked
from ..protocols.records import Logged
from .log_rows import Spool

_MOST_ALIKE = 20  # of the records with one id and opening, so many are compared with each new one
_TIMESTAMP = re.compile(r"(?i:time|timestamp|(?:(?<![a-z])|start|end|created)date|^ts|^created|_at)$|[a-z](?:At|Date)$")
_OF_THE_START = re.compile("creat|start", re.IGNORECASE)
_OF_THE_EXPORT = re.compile(r"export|updat|modif|status", re.IGNORECASE)  # fields that change as a conversation goes on


class Overlaps:
    """Finds the records that two exports share. Within one file, a record that comes again is a repeat."""

    def __init__(self, parts: Spool) -> None:
        self._parts = parts
        self._earlier: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        """By each of their `_keys`, the places among the parts that this file may yet repeat, with all their keys."""
        self._own: list[tuple[int, list[int]]] = []
        self._read = 0
        self._numbered: set[int] = set()
        """The places of the records whose id may be only their row in their own export."""
        self.copies = 0
        self.outdated: set[int] = set()
        """The places of the conversations of which a later file has a newer version."""

    def next_file(self) -> None:
        """Let the next file's records repeat all those so far."""
        for place, keys in self._own:
            for key in keys:
                self._earlier[key][place] = keys
        self._own.clear()
        self._read = 0

    def is_copy(self, source: str, entry: Logged) -> bool:
        """Whether an earlier file has all that `entry` does. If not, it must be the next of the parts.

        Raises UsageError if one has the same conversation, and each version holds something that the other lacks.
        """
        self._read += 1
        keys = _keys(entry)
        is_numbered = entry.id in (str(self._read - 1), str(self._read))
        rival = ""
        for place, its_keys in self._alike(keys):
            its_source, earlier = self._parts[place]
            if entry.id and earlier.id not in ("", entry.id) and not (is_numbered or place in self._numbered):
                continue
            if earlier == entry or (_grew_into(entry, earlier) and not _grew_into(earlier, entry)):
                self._take(place, its_keys)
                self._own.append((place, its_keys))
                self.copies += 1
                return True
            if _grew_into(earlier, entry):
                self._take(place, its_keys)
                self.outdated.add(place)
                break
            if _may_be_one(earlier, entry):
                rival = its_source
        else:
            if rival:
                raise UsageError(
                    f"{rival} and {source} seem to be one conversation, and each holds something that the other "
                    "lacks. Export both in the same way, or import each file by itself."
                )
        self._own.append((len(self._parts), keys))
        if is_numbered:
            self._numbered.add(len(self._parts))
        return False

    def _alike(self, keys: list[int]) -> Iterator[tuple[int, list[int]]]:
        """The earlier records that share a key, those with the first key first."""
        for key in keys:
            yield from list(islice(self._earlier.get(key, {}).items(), _MOST_ALIKE))

    def _take(self, place: int, keys: list[int]) -> None:
        """Let no other record of this file stand for the one at `place`."""
        for key in keys:
            del self._earlier[key][place]


def _keys(entry: Logged) -> list[int]:
    """What a record may share with its version in another export. Nothing if another user's could be just the same."""
    fields, said = entry.metadata, _said(entry)
    name = entry.id or fields.get("conversation_id")
    if name and (entry.is_part or entry.trace_id):
        return [hash(repr(entry))]
    shared: list[object] = []
    if name:
        shared += [("opening", str(name), entry.repeat, *said[:1]), ("ending", str(name), entry.repeat, *said[-2:])]
    times = [str(fields[key]) for key in sorted(fields) if _TIMESTAMP.search(key) and not _OF_THE_EXPORT.search(key)]
    if entry.ended_at or times:
        shared.append((entry.trace_id, entry.ended_at, entry.repeat, *times, *who_asked(entry), *said))
    return [hash(key) for key in (repr(entry), *shared)] if shared else []


def _grew_into(old: Logged, new: Logged) -> bool:
    """Whether `new` is the same conversation as `old`, perhaps with more turns or fields. A failed one stays failed."""
    if old.outcome.error not in ("", NO_REPLY, new.outcome.error):
        return False
    said, later, fields = _said(old), _said(new), _fields(new)
    # Its time moves on with its turns. But a log of calls has a record for each turn, and all of them count.
    has_gone_on = len(later) > len(said) and len(new.calls) > len(old.calls)
    for name, value in _fields(old).items():
        moves_on = has_gone_on and _TIMESTAMP.search(name) and not _OF_THE_START.search(name)
        if fields.get(name) != value and not moves_on:
            return False
    return said == later[: len(said)]


def _may_be_one(first: Logged, second: Logged) -> bool:
    """Whether two records end in the same words, and agree on every field that both have."""
    fields, others = _fields(first), _fields(second)
    if first.outcome.error != second.outcome.error or _said(first)[-2:] != _said(second)[-2:]:
        return False
    return all(others.get(name, value) == value for name, value in fields.items())


def _fields(entry: Logged) -> dict[str, str]:
    """What a record says of its conversation, other than the words. Values are text, as a CSV would hold them."""
    last = entry.outcome
    system = "\n".join(turn.text for turn in last.messages if turn.role == "system")
    fields = {"model": last.model, "system prompt": system, **entry.metadata, **entry.scores}
    return {
        name: as_text(value)
        for name, value in fields.items()
        if value not in (None, "") and not _OF_THE_EXPORT.search(name)
    }


def _said(entry: Logged) -> list[str]:
    """The text of each turn but the system prompt, and then any reply."""
    last = entry.outcome
    texts = [turn.text for turn in last.messages if turn.role != "system"]
    return list(filter(None, [*texts, last.reply.text if last.reply else entry.answer]))
