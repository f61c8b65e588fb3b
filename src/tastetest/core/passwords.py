"""Masks a password throughout the trial, or the logged conversation, in which something named it.

It may be a word or a PIN, which in any other trial is ordinary text, so `secrets.mask` cannot do this.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, cast

from .hashing import digest
from .secret_search import notice_tool_secrets
from .secrets import FROM_A_TOOL, MASKED, MASKED_IN_LOG, Secret, forms_of, remember_secret
from .whole_words import WholeWords

T = TypeVar("T")
_Form = str | int
"""A password as it may be written: as it is, with other capitals, escaped, or as a number."""
_Change = Callable[[Any], Any]

_PLACEHOLDER = re.compile(rf"{MASKED}{FROM_A_TOOL}:[0-9a-f]{{8}}>")
# The fields of our records that do not hold what was said, though one may be the same word as a password.
_NOT_SAID = {
    *("role", "name", "id", "tool_call_id", "model", "address", "metric", "kind", "finish_reason", "files"),
    *("shape", "returned", "span", "parent", "trace_id", "kinds", "scores"),
}


class _Password(NamedTuple):
    form: _Form
    placeholder: str
    seal: Secret
    """A hash of the tool's result that named it."""


_by_placeholder: dict[str, _Password] = {}  # all that tools have given in this process


class Passwords:
    """Those that tools gave one trial."""

    def __init__(self) -> None:
        self._by_form: dict[_Form, _Password] = {}

    def __bool__(self) -> bool:
        return bool(self._by_form)

    def notice(self, result: str) -> None:
        """Remember the secrets in a tool's result."""
        plain = notice_tool_secrets(result)
        if not plain:
            return
        seal = Secret(digest(result), FROM_A_TOOL)
        remember_secret(seal.value, seal.name, is_certain=False)
        for form in _forms(plain):
            password = _Password(form, f"{MASKED}{FROM_A_TOOL}:{digest(seal.value, form)[:8]}>", seal)
            _by_placeholder[password.placeholder] = password
            self._by_form.setdefault(form, password)

    def seals(self, reply: str) -> list[Secret]:
        """What to encrypt a reply under, if it holds a password. A replay knows those, having seen the same results."""
        held = _words(self._by_form).find(reply)
        return list(dict.fromkeys(self._by_form[form].seal for _, form in held))

    def hide(self, value: T, case: str = "") -> T:
        """A value without the passwords, at any depth. One that the `case` shows anyway is masked only in a result."""
        if not self:
            return value
        placeholders = {form: password.placeholder for form, password in self._by_form.items()}
        shown = _forms(form for _, form in _words(placeholders).find(case))
        not_shown = {form: placeholder for form, placeholder in placeholders.items() if form not in shown}
        return _changed(value, _masker(not_shown), _masker(placeholders))

    def put_back(self, value: T) -> T:
        """A stored value with the passwords that a tool has given again. They are this trial's from now on."""

        def form_of(placeholder: str) -> _Form:
            password = _by_placeholder.get(placeholder)
            if password is None:
                return placeholder
            self._by_form.setdefault(password.form, password)
            return password.form

        def unmask(said: Any) -> Any:
            if not isinstance(said, str):
                return said
            if _PLACEHOLDER.fullmatch(said):
                return form_of(said)
            return _PLACEHOLDER.sub(lambda found: str(form_of(found[0])), said)

        if not _by_placeholder or MASKED not in repr(value):
            return value
        return _changed(value, unmask, unmask)


def without_logged_passwords(value: T, passwords: Iterable[str]) -> T:
    """A logged conversation without these passwords, at any depth."""
    placeholders = dict.fromkeys(_forms(passwords), f"{MASKED_IN_LOG}>")
    if not placeholders:
        return value
    mask = _masker(placeholders)
    return _changed(value, mask, mask, is_a_log=True)


def _forms(passwords: Iterable[str]) -> set[_Form]:
    forms: set[_Form] = set()
    for password in passwords:
        capitalised, in_markdown = password[:1].upper() + password[1:], re.sub(r"(?=[*_`#~])", r"\\", password)
        for spelling in {password, capitalised, in_markdown, password.lower(), password.upper()}:
            forms.update([spelling] if spelling.isascii() and spelling.isalnum() else forms_of(spelling))
        if re.fullmatch(r"[1-9][0-9]{,19}", password):
            forms.add(int(password))
    return forms


def _words(forms: Iterable[_Form]) -> WholeWords:
    return WholeWords(form for form in forms if isinstance(form, str))


def _masker(placeholders: Mapping[Any, str]) -> _Change:
    """A function that masks a text or a number."""
    mask_text = cache(partial(_words(placeholders).replace, replacements=placeholders))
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
        if type(item) in (list, tuple):
            return type(item)(changed(each, change) for each in item)
        if not is_dataclass(item) or isinstance(item, type):
            return item
        if id(item) not in records:
            parts = {}
            for name in {field.name for field in fields(item)} - _NOT_SAID:
                part = getattr(item, name)
                is_a_result = name == "result" or getattr(item, "role", "") == "tool"
                if not isinstance(part, int | float):  # such as a count of tokens
                    parts[name] = changed(part, in_results if is_a_result else change, keeps_keys=True)
            records[id(item)] = replace(item, **parts)
        return records[id(item)]

    return cast("T", changed(value, change))
