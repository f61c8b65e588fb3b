"""Masks a password throughout the trial, or the logged conversation, in which something named it.

It may be a word or a PIN, which in any other trial is ordinary text, so `secrets.mask` cannot do this.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from .secret_search import logged_placeholder, notice_tool_secrets
from .secrets import FROM_A_LOG, FROM_A_TOOL, MASKED, decrypted, encrypted_placeholder, forms_of
from .trial import Shape
from .whole_words import WholeWords

T = TypeVar("T")
_Form = str | int
"""A password as it may be written: as it is, with other capitals, escaped, or as a number."""
_Change = Callable[[Any], Any]

# The fields of our records that do not hold what was said, though one may be the same word as a password.
_NOT_SAID = {
    *("role", "name", "id", "tool_call_id", "model", "address", "metric", "kind", "finish_reason", "files"),
    *("returned", "span", "parent", "trace_id", "kinds", "scores"),
}


class Passwords:
    """Those that one trial has met."""

    def __init__(self) -> None:
        self._names: dict[_Form, str] = {}  # for each form, the name in its placeholder
        self._words = WholeWords(())
        self._placeholders: dict[_Form, str] = {}

    def __bool__(self) -> bool:
        return bool(self._names)

    def notice(self, result: str) -> None:
        """Remember the secrets in a tool's result."""
        self._add(notice_tool_secrets(result), FROM_A_TOOL)

    def _add(self, passwords: Iterable[str], name: str) -> None:
        new = _forms(passwords) - self._names.keys()
        if new:  # these are replaced and never changed, as another thread may be reading them
            self._names = self._names | dict.fromkeys(new, name)
            self._placeholders = self._placeholders | {form: encrypted_placeholder(name, form) for form in new}
            self._words = _words(self._names)

    def are_in(self, value: object, name: str | None = None) -> bool:
        """Whether a value holds any of them at any depth, or any that came from the source `name`."""
        return bool(self) and any(name in (None, self._names[form]) for _, form in self._words.find(str(value)))

    def hide(self, value: T, case: str = "") -> T:
        """A value without the passwords, at any depth. One that the `case` shows anyway is masked only in a result."""
        if not self:
            return value
        shown = _forms(form for _, form in self._words.find(case))
        everywhere = mask = _masker(self._placeholders, self._words)
        if shown:
            not_shown = {form: placeholder for form, placeholder in self._placeholders.items() if form not in shown}
            mask = _masker(not_shown, _words(not_shown))
        return _changed(value, mask, everywhere)

    def put_back(self, value: T, *, for_judge: bool = False) -> T:
        """A stored value with the passwords that the local key opens. They are this trial's from now on.

        A judge is never shown a log's.
        """
        if MASKED not in repr(value):
            return value
        opened: dict[str, set[str]] = {}
        withheld = [FROM_A_LOG] if for_judge else []

        def unmask(said: Any) -> Any:
            return decrypted(said, opened, withheld) if isinstance(said, str) else said

        value = _changed(value, unmask, unmask)
        for name, passwords in opened.items():
            self._add(passwords, name)
        return value


def without_logged_passwords(value: T, passwords: Iterable[str]) -> T:
    """A logged conversation without these passwords, at any depth."""
    placeholders = {form: logged_placeholder(form) for form in _forms(passwords)}
    if not placeholders:
        return value
    mask = _masker(placeholders, _words(placeholders))
    return _changed(value, mask, mask, is_a_log=True)


def _forms(passwords: Iterable[str]) -> set[_Form]:
    forms: set[_Form] = set()
    for password in passwords:
        capitalised, in_markdown = password[:1].upper() + password[1:], re.sub(r"(?=[*_`#~])", r"\\", password)
        for spelling in {password, capitalised, in_markdown, password.lower(), password.upper(), unquote(password)}:
            forms.update([spelling] if spelling.isascii() and spelling.isalnum() else forms_of(spelling))
        if re.fullmatch(r"[1-9][0-9]{,19}", password):
            forms.add(int(password))
    return forms


def _words(forms: Iterable[_Form]) -> WholeWords:
    return WholeWords(form for form in forms if isinstance(form, str))


def _masker(placeholders: Mapping[Any, str], words: WholeWords) -> _Change:
    """A function that masks a text or a number."""
    mask_text = cache(partial(words.replace, replacements=placeholders))
    return lambda said: mask_text(said) if isinstance(said, str) else placeholders.get(said, said)


def _changed(value: T, change: _Change, in_results: _Change, *, is_a_log: bool = False) -> T:
    """A value with `change` applied to all that was said in it, and `in_results` to the results of tools.

    The keys of a log's JSON stay, with its roles and types, or it could not be read.
    """
    records: dict[int, Any] = {}  # by id, since calls share their messages

    def changed(item: Any, change: _Change, *, keeps_keys: bool = False) -> Any:
        if isinstance(item, str) or type(item) in (int, float):
            return change(item)
        if isinstance(item, Mapping):
            parts = {}
            for key, each in item.items():
                is_structure = is_a_log and key in ("role", "type")
                parts[key if is_a_log or keeps_keys else change(key)] = each if is_structure else changed(each, change)
            return parts
        if type(item) in (list, tuple, set):
            return type(item)(changed(each, change) for each in item)
        if isinstance(item, Shape):  # it names the columns that a task returned
            return Shape(*changed(tuple(item), change))
        if hasattr(item, "model_copy") and not isinstance(item, type):
            return item.model_copy(update=changed(dict(item), change, keeps_keys=True))
        if not is_dataclass(item) or isinstance(item, type):
            return item
        if id(item) not in records:
            parts = {}
            for name in {field.name for field in fields(item) if field.init} - _NOT_SAID:
                part = getattr(item, name)
                is_a_result = name == "result" or getattr(item, "role", "") == "tool"
                if not isinstance(part, int | float):  # such as a count of tokens
                    parts[name] = changed(part, in_results if is_a_result else change, keeps_keys=name == "settings")
            records[id(item)] = replace(item, **parts)
        return records[id(item)]

    return cast("T", changed(value, change))
