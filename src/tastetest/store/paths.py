"""Choosing a run's file before it starts: one that no other run can take, and no finished experiment has."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from ..core.errors import UsageError
from .files import check_name, claim, file_name, short_path
from .journal import Journal
from .record import read_record


class Paths:
    def __init__(self, stack: ExitStack, journal: Journal, eval_name: str, given: str | None) -> None:
        """`given` is `--name`. The paths are held until `stack` closes."""
        self._stack, self._journal = stack, journal
        self._folder = short_path(journal.logs.parent / "experiments")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._given = None if given is None else check_name(given)
        self._start = self._given or f"{time.strftime('%Y%m%d-%H%M%S')}-{file_name(eval_name)}"
        self._taken: set[str] = set()

    def reserve(self, variant: str, key: str, older_keys: Iterable[str] = (), *, alone: bool) -> Path:
        """The CSV's path. A resumed run gets the one that it had under `key`, or under one of `older_keys`."""
        stem = self._start if not variant or (self._given and alone) else f"{self._start}-{file_name(variant)}"
        earlier = next(filter(None, map(self._journal.names.get, (key, *older_keys))), None)
        if earlier and self._path(earlier).exists() and self._take(earlier):
            name = earlier
        elif self._given and stem.casefold() not in self._taken:
            name = self._take_as_given(stem)
        else:
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(name for name in names if not self._path(name).exists() and self._take(name))
        self._taken.add(name.casefold())
        self._journal.remember_name(key, name)
        return self._path(name)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.csv"

    def _take(self, name: str) -> bool:
        return claim(self._stack, self._journal.logs, f"{name.casefold()}.csv")

    def _take_as_given(self, name: str) -> str:
        path = self._path(name)
        if not self._take(name):
            raise UsageError(f"Another run is writing {path}. Choose another --name.")
        if path.exists():
            record = read_record(path)
            if record is None or (record.finished and record.journal != self._journal.id):
                raise UsageError(f"{path} exists, and an experiment is never overwritten. Choose another --name.")
        return name
