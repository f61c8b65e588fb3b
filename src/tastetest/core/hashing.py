"""The hashes behind every key and record. Stored files depend on them, so they never change."""

import ast
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import linecache
import re
import sys
import sysconfig
import textwrap
import tokenize
import typing
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any


def digest(*parts: object) -> str:
    """32 hex digits for plain values: text, numbers, None, and lists, tuples and dicts of them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_DEEPEST = 60  # a graph of the user's objects could outrun Python's stack
_PLAIN = (str, bytes, int, float, type(None), range, enum.Enum, decimal.Decimal, datetime.date)
_MUTATION = r"(?:\.(?:append|extend|add|update|pop|setdefault|insert|clear)\(|(?:\[.*\]|\.\w+) [-+]?= | \+= )"


def fingerprint(subject: object) -> str:
    """A hash of what a function is made of: its code, and the user's code and constants that it refers to.

    Libraries count by name alone. State that the code itself changes (a counter, a cache) is left out.
    It cannot see everything, so it only tells graders apart and finds format 1's replies.
    """
    return digest(CodeWalk().describe(subject))


class CodeWalk:
    """`fingerprint`'s description of a function, which stored hashes depend on and which so never changes.

    The `lasting` one leaves out docstrings, is the same on every Python, and covers annotations' classes.
    """

    def __init__(self, *, lasting: bool = False) -> None:
        self.our_names: set[str] = set()
        """What the code uses of tastetest, among other names."""
        self._lasting = lasting
        self._seen: dict[int, object] = {}
        self._depth = 0

    def describe(self, value: Any) -> object:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, PurePath):
            return value.name
        if isinstance(value, re.Pattern):
            return value.pattern
        if id(value) in self._seen or self._depth > _DEEPEST:
            return "seen"
        self._seen[id(value)] = value  # holding it keeps its id from being reused
        self._depth += 1
        parts = self._parts(value)
        self._depth -= 1
        return parts

    def _parts(self, value: Any) -> object:
        if isinstance(value, dict):
            return [(self.describe(key), self.describe(item)) for key, item in list(value.items())]
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(ascii(self.describe(item)) for item in value)
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, FunctionType) and _is_users(value):
            return self._function(value)
        if isinstance(value, type) and _is_users(value):
            members = [item for item in vars(value).values() if isinstance(item, FunctionType)]
            return self._form(_source(value)) or value.__name__, self.describe(members)
        if isinstance(value, ModuleType | type):
            return value.__name__
        state = getattr(value, "__dict__", {})
        if _is_users(type(value)):
            return self.describe([type(value), state])
        # A library's object may wrap the user's code, as a cache decorator or a Ray task does.
        wrapped = [item for item in state.values() if isinstance(item, FunctionType | type) and _is_users(item)]
        name = value.__name__ if isinstance(value, FunctionType) else type(value).__name__
        if isinstance(value, FunctionType) and value.__module__.startswith("tastetest."):
            self.our_names |= {name, *_names(value.__code__)}  # one of ours may be a thin wrapper over another
        return name, self.describe(wrapped)

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        source = _source(code)
        names = _names(code)
        referred = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                referred[name] = cell.cell_contents
            except ValueError:
                continue
        for module in [item for item in referred.values() if isinstance(item, ModuleType) and _is_users(item)]:
            referred |= {f"{module.__name__}.{name}": vars(module)[name] for name in names & set(vars(module))}
        modules = {item.__name__ for item in referred.values() if isinstance(item, ModuleType)}
        if any(name.partition(".")[0] == "tastetest" for name in names | modules):  # a late import, or an attribute
            self.our_names |= names
        constants = {
            name: referred[name]
            for name in sorted(referred)
            if not re.search(rf"\b{name}{_MUTATION}|(?:global|nonlocal) .*\b{name}\b", source)
        }
        defaults: list[object] = [function.__defaults__, function.__kwdefaults__]
        if self._lasting:
            defaults.append(_classes_in(function.__annotations__.values()))
        return self._form(source) or _bytecode(code), self.describe(defaults), self.describe(constants)

    def _form(self, source: str) -> object:
        if self._lasting and source:
            with suppress(SyntaxError):  # a lambda in the middle of a call
                return _tree(ast.parse(source))
        return source


def _tree(node: object) -> object:
    """Syntax as plain data, without functions' docstrings or the empty fields that newer Pythons add."""
    if isinstance(node, list):
        return list(map(_tree, node))
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node) is not None:
        del node.body[0]
    filled = [(name, _tree(value)) for name, value in ast.iter_fields(node) if value is not None and value != []]
    return type(node).__name__, filled


def _classes_in(annotations: Iterable[Any]) -> list[type]:
    found = []
    for annotation in annotations:
        if isinstance(annotation, type) and _is_users(annotation):
            found.append(annotation)
        found += _classes_in(typing.get_args(annotation))
    return found


def _is_users(thing: FunctionType | type | ModuleType) -> bool:
    if isinstance(thing, FunctionType):
        file = thing.__code__.co_filename
    else:
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
        file = getattr(module, "__file__", None) or ""
        if not file:
            return getattr(module, "__name__", "") == "__main__"
    return not (file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file)


def _source(thing: CodeType | type) -> str:
    """The source without comments or layout; empty where there is none, as in a bare REPL."""
    try:
        if isinstance(thing, CodeType):  # getsource would first search every loaded module
            linecache.checkcache(thing.co_filename)  # a notebook may have reloaded the file
            text = "".join(inspect.getblock(linecache.getlines(thing.co_filename)[thing.co_firstlineno - 1 :]))
        else:
            text = inspect.getsource(thing)
    except (OSError, TypeError, tokenize.TokenError):
        return ""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(text)))
    except SyntaxError:  # a lambda in the middle of a call
        return text


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(item) for item in code.co_consts if isinstance(item, CodeType)))


def _bytecode(code: CodeType) -> object:
    return (code.co_code, code.co_names, [_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts])
