"""Which records of one export are also in another, so that `import` counts each conversation once."""

import re
from collections import defaultdict
from itertools import islice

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
        # The places among the parts that this file may yet repeat, by `_identity` and by a hash of the whole record.
        self._earlier: defaultdict[int, dict[int, int]] = defaultdict(dict)  # each place with its hash
        self._exact: defaultdict[int, list[int]] = defaultdict(list)
        self._own: list[tuple[int, int, int]] = []
        self.copies = 0
        self.outdated: set[int] = set()
        """The places of the conversations of which a later file has a newer version."""

    def next_file(self) -> None:
        """Let the next file's records repeat all those so far."""
        for identity, place, whole in self._own:
            self._earlier[identity][place] = whole
            self._exact[whole].append(place)
        self._own.clear()

    def is_copy(self, entry: Logged) -> bool:
        """Whether an earlier file has all that `entry` does. If not, it must be the next of the parts."""
        identity = _identity(entry)
        if identity is None:
            return False
        alike, whole = self._earlier.get(identity, {}), hash(repr(entry))
        for place in self._exact.get(whole, [])[:1] or list(islice(alike, _MOST_ALIKE)):
            earlier = self._parts[place][1]
            if earlier == entry or (_grew_into(entry, earlier) and not _grew_into(earlier, entry)):
                self._own.append((identity, place, alike[place]))
                self._exact[alike.pop(place)].remove(place)
                self.copies += 1
                return True
            if _grew_into(earlier, entry):
                self._exact[alike.pop(place)].remove(place)
                self.outdated.add(place)
                break
        self._own.append((identity, len(self._parts), whole))
        return False


def _identity(entry: Logged) -> int | None:
    """What a record shares with its version in another export. None if another user's could be just the same."""
    fields = entry.metadata
    name = entry.id or fields.get("conversation_id")
    if name and not (entry.is_part or entry.trace_id):
        return hash((str(name), entry.repeat, *_said(entry)[:1]))
    if name:
        return hash(repr(entry))
    times = [str(fields[key]) for key in sorted(fields) if _TIMESTAMP.search(key) and not _OF_THE_EXPORT.search(key)]
    if entry.ended_at or times:
        return hash((entry.trace_id, entry.ended_at, *times, *who_asked(entry), *_said(entry)))
    return None


def _grew_into(old: Logged, new: Logged) -> bool:
    """Whether `new` is the same conversation as `old`, perhaps with more turns or fields. A failed one stays failed."""
    if old.outcome.error not in ("", NO_REPLY, new.outcome.error):
        return False
    fields = [{"model": each.outcome.model, **each.metadata, **each.scores} for each in (old, new)]
    said, later = _said(old), _said(new)
    # Its time moves on with its turns. But a log of calls has a record for each turn, and all of them count.
    has_gone_on = len(later) > len(said) and len(new.calls) > len(old.calls)
    for name, value in fields[0].items():
        moves_on = has_gone_on and _TIMESTAMP.search(name) and not _OF_THE_START.search(name)
        if value not in (None, "") and fields[1].get(name) != value and not (moves_on or _OF_THE_EXPORT.search(name)):
            return False
    return said == later[: len(said)]


def _said(entry: Logged) -> list[str]:
    """The text of each turn, and then any reply."""
    last = entry.outcome
    texts = [*(turn.text for turn in last.messages), last.reply.text if last.reply else entry.answer]
    return list(filter(None, texts))
