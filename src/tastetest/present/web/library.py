"""The runs that the page may open. A request names a run, never a path."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...analysis.compare import Analysis, compare
from ...core.errors import UsageError, unknown
from ...core.hashing import digest
from ...core.run import Run
from ...core.runtime import rare_collections
from ...store.labels import LABEL, add_label_columns, labels_path
from ...store.runs import load
from .selection import Selection

_SELECTIONS_KEPT = 2


@dataclass
class Reading:
    """What the user said of how to read and compare the runs."""

    metrics: Sequence[str] = ()
    encoding: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `compare`."""


class Library:
    """The experiments in `folder`, and any other files that were `given`. It is safe to share between threads."""

    def __init__(self, folder: Path, project: Path, given: Sequence[Path], reading: Reading) -> None:
        self.folder, self._project, self._reading = folder, project, reading
        if len({path.resolve() for path in given}) < len(given):
            raise UsageError("A run is given twice. Name each once.")
        self._given: dict[str, Path] = {}
        for path in given:
            namesakes = [other for other in (*given, folder / f"{path.stem}.csv") if other.stem == path.stem]
            is_alone = all(not other.exists() or other.resolve() == path.resolve() for other in namesakes)
            self._given[path.stem if is_alone else path.as_posix()] = path
        self._kept: dict[str, tuple[Selection, list[str]]] = {}
        self._lock = threading.Lock()

    @property
    def given(self) -> list[str]:
        return list(self._given)

    def paths(self) -> dict[str, Path]:
        """Each run's file, by its name."""
        return {path.stem: path for path in self.folder.glob("*.csv") if path.is_file()} | self._given

    def version(self, names: Sequence[str]) -> str:
        """It changes when one of these runs is written again, which may renumber its rows."""
        return digest(*(_stamp(path) for path in self._paths_of(names)))

    def select(self, names: Sequence[str]) -> Selection:
        """The runs as they now are on disk. The last few selections are kept, and so are their runs."""
        paths = self._paths_of(names)
        with self._lock, rare_collections():
            stamps = [digest(name, self._stamps(path)) for name, path in zip(names, paths, strict=True)]
            key = digest(stamps)
            if key not in self._kept:
                loaded = {
                    stamp: each.run
                    for selection, own in self._kept.values()
                    for stamp, each in zip(own, selection.runs, strict=True)
                }
                runs = [
                    loaded.get(stamp) or self._load(name, path)
                    for stamp, name, path in zip(stamps, names, paths, strict=True)
                ]
                self._kept[key] = self._analyse(runs), stamps
            self._kept[key] = self._kept.pop(key)  # now the newest
            if len(self._kept) > _SELECTIONS_KEPT:
                del self._kept[next(iter(self._kept))]
            return self._kept[key][0]

    def corrected(self, selection: Selection) -> Analysis | None:
        """The comparison under `--truth`, once the blind queue has given enough labels for one."""
        runs = [each.run for each in selection.runs]
        if len(runs) < 2 or not all(run.path and labels_path(run.path).is_file() for run in runs):
            return None
        with self._lock, suppress(UsageError):
            for run in runs:
                add_label_columns(run)  # again, for the labels that came since it was loaded
            return compare(runs, self._reading.metrics, truth=LABEL, **self._reading.options)
        return None

    def _paths_of(self, names: Sequence[str]) -> list[Path]:
        paths = self.paths()
        if not names or len(set(names)) < len(names):
            raise UsageError("Pick one or more runs, each once.")
        for name in names:
            if name not in paths:
                raise unknown("run", name, paths)
        return [paths[name] for name in names]

    def _stamps(self, path: Path) -> list[object]:
        beside = [labels_path(path)] if LABEL in self._reading.metrics else []
        return list(map(_stamp, (path, path.with_suffix(".json"), *beside)))

    def _load(self, name: str, path: Path) -> Run:
        reading = self._reading
        expected = list(filter(None, map(reading.options.get, ("by", "cluster"))))
        run = load(path, reading.metrics, reading.encoding, expected=expected, ignore=reading.options.get("ignore", ()))
        run.name = name
        return run

    def _analyse(self, runs: Sequence[Run]) -> Selection:
        try:
            return Selection.of(compare(runs, self._reading.metrics, **self._reading.options), self._project)
        except UsageError as problem:
            if len(runs) > 1:
                raise
            return Selection.unscored(runs[0], self._project, str(problem))


def _stamp(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_mtime_ns, status.st_size
