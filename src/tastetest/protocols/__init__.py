"""The protocols in which models are called. Each file is the only place that knows its protocol's paths and JSON."""

import pkgutil
import re
from functools import cache, lru_cache
from importlib import import_module

from .base import Protocol


@cache
def all_protocols() -> list[Protocol]:
    """Those that the files of this package list in their `PROTOCOLS`."""
    protocols: list[Protocol] = []
    for file in pkgutil.iter_modules(__path__):
        protocols += getattr(import_module(f"{__name__}.{file.name}"), "PROTOCOLS", ())
    return protocols


@lru_cache(maxsize=256)
def protocols_at(path: str) -> list[tuple[Protocol, re.Match[str]]]:
    """The protocols that may be spoken at a URL's decoded path, the one that matches most of it first."""
    matches = []
    for protocol in all_protocols():
        if found := protocol.path.search(path.rstrip("/")):
            matches.append((protocol, found))
    return sorted(matches, key=lambda match: match[1].start())
