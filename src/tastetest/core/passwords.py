"""Passwords that are too short or too ordinary to mask wherever they stand, such as a word or a PIN.

Each is masked only in the trial, or the logged conversation, in which something named it. Elsewhere it is just a word.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

from .hashing import digest
from .secret_search import notice_tool_secrets, with_words_replaced
from .secrets import FROM_A_TOOL, MASKED, MASKED_IN_LOG, Secret, forms_of, remember_secret

T = TypeVar("T")
_PLACEHOLDER = re.compile(rf"{MASKED}{FROM_A_TOOL}:[0-9a-f]{{8}}>")
_LOST = f"{MASKED}{FROM_A_TOOL}>"
# The fields of our records that hold what was said, unlike a role or a model's name, which may be the same word.
_CONTENT = {
    *("calls", "messages", "reply", "text", "reasoning", "tool_calls", "provider_tool_calls", "arguments", "result"),
    *("error", "question", "answer", "follow_up", "metadata", "extras"),
}
_KINDS = ("role", "type")


class _Password(NamedTuple):
    form: str
    """How it is written: as it is, or escaped."""
    placeholder: str
    result: Secret
    """Stands for the tool's result that named it."""


_by_placeholder: dict[str, _Password] = {}  # all that tools have given in this process


class Passwords:
    """Those that tools gave one trial."""

    def __init__(self) -> None:
        self._by_form: dict[str, _Password] = {}

    def __bool__(self) -> bool:
        return bool(self._by_form)

    def notice(self, result: str) -> None:
        """Remember the secrets in a tool's result."""
        plain = notice_tool_secrets(result)
        if not plain:
            return
        # It is part of every hash, so that no table of words and their hashes gives a password away.
        whole = Secret(digest(result), FROM_A_TOOL)
        remember_secret(whole.value, whole.name, is_certain=False)
        for form in chain.from_iterable(map(forms_of, plain)):
            password = _Password(form, Secret(whole.value + form, FROM_A_TOOL).placeholder, whole)
            _by_placeholder[password.placeholder] = password
            self._by_form.setdefault(form, password)

    def seals_for(self, reply: str) -> list[Secret]:
        """What to encrypt a reply under, if it holds a password: the results that named them, which a replay sees."""
        text = reply.lower()
        return list(dict.fromkeys(each.result for each in self._by_form.values() if each.form.lower() in text))

    def hide(self, value: T, case: str = "") -> T:
        """A value without the passwords, at any depth. One that the `case` shows anyway is masked only in a result."""
        if not self:
            return value
        placeholders = {form: password.placeholder for form, password in self._by_form.items()}
        others, case = dict(placeholders), case.lower()
        for form in placeholders:
            if form.lower() in case and with_words_replaced(case, {form: _LOST}, _LOST) != case:
                del others[form]
        return _with_texts_changed(value, _replacer(others, _LOST), _replacer(placeholders, _LOST), _LOST)

    def put_back(self, value: T) -> T:
        """A stored value with the passwords that a tool has given again. They are this trial's from now on."""

        def password_for(placeholder: re.Match[str]) -> str:
            password = _by_placeholder.get(placeholder[0])
            if password is None:
                return placeholder[0]
            self._by_form.setdefault(password.form, password)
            return password.form

        if not _by_placeholder or MASKED not in repr(value):
            return value
        change = partial(_PLACEHOLDER.sub, password_for)
        return _with_texts_changed(value, change, change, _LOST)


def without_logged_passwords(value: T, passwords: Iterable[str]) -> T:
    """A logged conversation without these passwords, at any depth."""
    lost = f"{MASKED_IN_LOG}>"
    placeholders = {form: lost for password in passwords for form in forms_of(password)}
    if not placeholders:
        return value
    change = _replacer(placeholders, lost)
    return _with_texts_changed(value, change, change, lost)


def _replacer(placeholders: Mapping[str, str], lost: str) -> Callable[[str], str]:
    return cache(partial(with_words_replaced, placeholders=placeholders, in_other_case=lost))


def _with_texts_changed(value: T, change: Callable[[str], str], in_results: Callable[[str], str], lost: str) -> T:
    """A value with `change` applied to what was said in it, and `in_results` to the results of tools.

    A whole number whose digits that changes becomes `lost`, since it could not be put back as a number.
    """
    done: dict[int, Any] = {}  # calls share their messages

    def changed(item: Any, change: Callable[[str], str]) -> Any:
        if isinstance(item, str):
            return change(item)
        if type(item) is int:
            return item if change(str(item)) == str(item) else lost
        if isinstance(item, Mapping):
            return {key: each if key in _KINDS else changed(each, change) for key, each in item.items()}
        if type(item) in (list, tuple):
            return type(item)(changed(each, change) for each in item)
        if not is_dataclass(item) or isinstance(item, type):
            return item
        if id(item) not in done:
            parts = {}
            for name in _CONTENT.intersection(field.name for field in fields(item)):
                is_a_result = name == "result" or getattr(item, "role", "") == "tool"
                parts[name] = changed(getattr(item, name), in_results if is_a_result else change)
            done[id(item)] = replace(item, **parts)
        return done[id(item)]

    return cast("T", changed(value, change))
