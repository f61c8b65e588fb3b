"""The rules that a draft must keep before it is worth a call."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.table import Table
from ...running.prompts import placeholders
from ...scoring.text import words

_QUOTED_WORDS = 8
"""So many words in a row are not the same by chance."""
_TELLING_WORDS = 4
"""A whole cell of so many words is not in a draft by chance."""
_SHARED_BY = 3
"""A text in so many cases, such as a class or a policy, is part of the task and no one case's."""
_LONGEST_DRAFT = 20_000
# What a task may fill by itself: {{name}}, $name, ${name}, {} and {0}.
_OTHER_PLACEHOLDER = re.compile(r"\{\{\s*[\w.]+\s*\}\}|\$\{?[A-Za-z_]\w*\}?|\{\d*\}")
Phrase = tuple[str, ...]


class DraftRules:
    def __init__(
        self,
        original: str,
        cases: Table,
        columns: Sequence[str],
        identities: Mapping[int, str],
        settings: Collection[str] = (),
        kind: type = str,
    ) -> None:
        """`columns` hold the cases' texts and answers. `identities` has the rows to look at, and their cases."""
        self._cases, self._settings, self._kind = cases, settings, kind
        self._original, self._in_original = original, set(_phrases(words(original)))
        self._cells = {
            row: [tuple(words(text)) for name in columns for text in _texts(cases.columns[name][row])]
            for row in identities
        }
        of_case: dict[str, set[int]] = {}
        for row, cells in self._cells.items():
            of_case.setdefault(identities[row], set()).update(
                hash(phrase) for cell in cells for phrase in _quotes(cell)
            )
        self._cases_with = Counter(phrase for own in of_case.values() for phrase in own)

    def problem(self, draft: str, shown: Collection[int]) -> str | None:
        """What is wrong, in words for the writer. `shown` are the rows that it has read. No sealed text is named."""
        if not draft.strip():
            return "it is empty"
        if len(draft) > max(_LONGEST_DRAFT, 2 * len(self._original)):
            return "it is too long"
        if self._kind is not str and not isinstance(_parsed(draft), self._kind):
            return f"it is not a JSON {'list' if self._kind is list else 'object'}, as the prompt was"
        wanted, found = _placeholders(self._original), _placeholders(draft)
        if lost := [name for name in wanted if name not in found]:
            return f"it lacks the placeholder {lost[0]}"
        if added := [name for name in placeholders([draft]) if f"{{{name}}}" not in wanted and self._is_filled(name)]:
            return f"it adds the placeholder {{{added[0]}}}"
        # A short answer could be any word, so it counts only where the writer has read it.
        short = {cell for row in shown for cell in self._cells[row] if not _is_small_number(cell)}
        for phrase in set(_phrases(words(draft))) - self._in_original:
            if 0 < self._cases_with[hash(phrase)] < _SHARED_BY and (len(phrase) >= _TELLING_WORDS or phrase in short):
                return "it copies the text or the answer of a case"
        return None

    def _is_filled(self, name: str) -> bool:
        """Other braces, as in LaTeX, stay text."""
        return bool(self._cases.find(name)) or name in self._settings


def placeholder_list(prompt: str) -> str:
    return ", ".join(_placeholders(prompt))


def _placeholders(prompt: str) -> list[str]:
    named = (f"{{{name}}}" for name in placeholders([prompt]))
    return list(dict.fromkeys([*named, *_OTHER_PLACEHOLDER.findall(prompt)]))


def _texts(cell: str) -> list[str]:
    """A cell that holds a JSON list or object is as many cells as it has values."""
    value = _parsed(cell) if cell.lstrip().startswith(("[", "{")) else None
    return [cell] if value is None else list(_values(value))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _values(part)
    elif not isinstance(value, bool | None):
        yield str(value)


def _quotes(cell: Phrase) -> Iterable[Phrase]:
    """What would show that a cell was copied: all of a short one, or any run of words from a long one."""
    return (cell[start : start + _QUOTED_WORDS] for start in range(max(1, len(cell) - _QUOTED_WORDS + 1)))


def _phrases(text: Sequence[str]) -> Iterator[Phrase]:
    for size in range(1, _QUOTED_WORDS + 1):
        yield from (tuple(text[start : start + size]) for start in range(len(text) - size + 1))


def _is_small_number(cell: Phrase) -> bool:
    """Any prompt may number its steps."""
    return len(cell) == 1 and len(cell[0]) <= 2
