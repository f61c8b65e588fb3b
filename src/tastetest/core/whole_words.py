"""Finds any of thousands of values in one pass over a text, where they are not part of a longer word."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

# A word, after any escape or flag that may be no part of it. A placeholder's words do not count.
_WORD = re.compile(r"<masked:[\w:-]+>|(?:\\u[0-9a-f]{4}|\\[nrt]|-p)?([A-Za-z0-9]+)")
_LETTER_OR_DIGIT = re.compile("[A-Za-z0-9]")


class WholeWords:
    """Some values to find. Each is looked up by its longest word."""

    def __init__(self, values: Iterable[str]) -> None:
        self._by_word: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)  # with where in it the word is
        self._wordless: list[str] = []
        for value in values:
            words = [word for word in _WORD.finditer(value) if word[1]]
            if words:
                longest = max(words, key=lambda word: len(word[1]))
                self._by_word[longest[1]].append((value, longest.start(1)))
            else:
                self._wordless.append(value)

    def find(self, text: str) -> list[tuple[int, str]]:
        """Each value in a text, in order, after its position. Of two that overlap, the first or the longer counts."""
        found, end = [], 0
        for start, value in sorted(self._matches(text), key=lambda match: (match[0], -len(match[1]))):
            if start >= end:
                found.append((start, value))
                end = start + len(value)
        return found

    def replace(self, text: str, replacements: Mapping[str, str]) -> str:
        pieces, end = [], 0
        for start, value in self.find(text):
            pieces += [text[end:start], replacements[value]]
            end = start + len(value)
        return "".join([*pieces, text[end:]])

    def _matches(self, text: str) -> Iterator[tuple[int, str]]:
        for value in self._wordless:
            for match in re.finditer(re.escape(value), text):
                yield match.start(), value
        for word in _WORD.finditer(text):
            if not word[1]:
                continue
            # The last letter of what looks like an escape may be the word's own, as in `C:\table`.
            for first in range(max(word.start(), word.start(1) - 1), word.start(1) + 1):
                for value, offset in self._by_word.get(text[first : word.end()], ()):
                    start = first - offset
                    goes_on = value[-1].isalnum() and _LETTER_OR_DIGIT.match(text, start + len(value))
                    if start >= 0 and text.startswith(value, start) and not goes_on:
                        yield start, value
