"""The runs that the page may open, and those that it shows together. A request names a run, never a path."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..analysis.align import BlindQueue
from ..analysis.compare import Analysis, compare
from ..analysis.gate import Failure
from ..analysis.pairing import MOST_UNPAIRED, PairedRun, case_columns, group_column, groups_of, pair
from ..analysis.scoreboard import Scoreboard
from ..analysis.usage import Cost
from ..core.errors import UsageError, unknown
from ..core.hashing import digest
from ..core.run import Run
from ..core.runtime import rare_collections
from ..present.blocks import plural, price_text
from ..present.listing import Listed, ListedScore, listed_runs, merit
from ..store.calls import StoredCalls
from ..store.labels import LABEL, Labels, add_label_columns, labels_path
from ..store.record import saved
from ..store.runs import explaining_other_evals, load, short_names

_SELECTIONS_KEPT = 2
_DAMAGED_LINES_SHOWN = 3


@dataclass
class Selection:
    """One run or several, the base first. The page knows a case by its place in `cases`, and a trial by its row."""

    runs: Sequence[PairedRun]
    project: Path
    analysis: Analysis | None
    failures: Sequence[Failure] | None = None
    """None where no gate was asked for."""
    problem: str = ""
    """Why there is no analysis."""
    names: list[str] = field(init=False)
    """What requests call the runs. The runs themselves may since have been given short names."""

    def __post_init__(self) -> None:
        self.names = [each.run.name for each in self.runs]

    @classmethod
    def of(cls, analysis: Analysis, project: Path, failures: Sequence[Failure] | None = None) -> "Selection":
        return cls(analysis.runs, project, analysis, failures)

    @classmethod
    def unscored(cls, run: Run, project: Path, problem: str) -> "Selection":
        """A run whose scores are missing or not understood. Its answers can still be read and labelled."""
        return cls(pair([run]), project, None, problem=problem)

    @cached_property
    def cases(self) -> dict[Hashable, int]:
        """Every case that some run has, with its number."""
        keys = dict.fromkeys(key for each in self.runs for key in each.keys)
        return {key: number for number, key in enumerate(keys)}

    @cached_property
    def rows(self) -> list[list[list[int]]]:
        """For each run and each case, the rows of its trials."""
        of_runs = []
        for each in self.runs:
            rows: list[list[int]] = [[] for _ in self.cases]
            for row, key in enumerate(each.keys):
                rows[self.cases[key]].append(row)
            of_runs.append(rows)
        return of_runs

    @cached_property
    def scoreboards(self) -> list[Scoreboard]:
        """The scoreboards that have a score for each trial. Macro-F1 has none, so accuracy stands for it."""
        if self.analysis is None:
            return []
        compared = {}
        for board in self.analysis.scoreboards:
            if board.has_case_scores:
                compared[board.score_column] = board.uncorrected
        boards = []
        for column in self.analysis.score_columns:
            boards.append(compared.get(column) or self.analysis.scoreboard_of(column, self.runs))
        return boards

    @cached_property
    def by(self) -> str | None:
        """The column of categories."""
        if self.analysis:
            return self.analysis.by
        return group_column(self.runs[0].run)

    @cached_property
    def group_of(self) -> dict[Hashable, str]:
        """Each case's category."""
        if self.analysis:
            return self.analysis.group_of
        base = self.runs[0]
        return groups_of(base.run, base.keys, self.by)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that describe a case."""
        return case_columns(self.runs[0].run, [board.metric for board in self.scoreboards])

    @cached_property
    def labels(self) -> list[Labels]:
        return [Labels(each.run) for each in self.runs]

    @cached_property
    def queue(self) -> BlindQueue:
        return BlindQueue(self.runs)

    @cached_property
    def calls(self) -> list[StoredCalls]:
        return [StoredCalls(each.run) for each in self.runs]

    def of_each_case(self, column: str) -> list[str]:
        """A column's cell for each case, from the first run that has the case."""
        cells: dict[Hashable, str] = {}
        for each in self.runs:
            if len(cells) < len(self.cases):
                cells = dict(zip(each.keys, each.run.texts(column), strict=True)) | cells
        return [cells[key] for key in self.cases]

    def uncounted_labels(self) -> int:
        """How many of the blind queue's labels follow a gap in it, and so are no random sample until that is filled."""
        labels = [each.current() for each in self.labels]
        drawn = self.queue.labelled(labels) if any(labels) else 0  # the queue is slow to make
        if not drawn:
            return 0
        return drawn - sum(len(self.queue.fair_rows(place, own)) for place, own in enumerate(labels))

    def label_warnings(self) -> list[str]:
        """Which labels are lost or do not count, and how to get them back."""
        warnings = [warning for each in self.labels for warning in each.damaged()[:_DAMAGED_LINES_SHOWN]]
        uncounted = self.uncounted_labels()
        if uncounted:
            warnings.append(
                f"The corrected verdict leaves out {plural(uncounted, 'label')} from the blind queue, since an earlier "
                "answer there has lost its blind label, as it does when you change it in sight of the score. "
                "The blind queue offers that answer first. Label it there, and they count again."
            )
        return warnings

    def place_of(self, run: Run) -> int:
        return next(place for place, each in enumerate(self.runs) if each.run is run)


@dataclass
class Reading:
    """What the user said of how to read and compare the runs."""

    metrics: Sequence[str] = ()
    encoding: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `compare`."""


@dataclass
class Corrected:
    """A comparison with and without the user's labels. In both, the judge's metric comes first."""

    by_labels: Analysis
    by_judge: Analysis


class Library:
    """The experiments in `folder`, and any other files that were `given`. It is safe to share between threads."""

    def __init__(self, folder: Path, project: Path, given: Sequence[Path], reading: Reading) -> None:
        self.folder, self._project, self._reading = folder, project, reading
        if len({path.resolve() for path in given}) < len(given):
            raise UsageError("A run is given twice. Name each once.")
        self._given: dict[str, Path] = {}
        for path in given:
            if _has_a_namesake(path, [*given, folder / f"{path.stem}.csv"]):
                self._given[path.as_posix()] = path
            else:
                self._given[path.stem] = path
        self._kept: dict[str, tuple[Selection, list[str]]] = {}
        self._lock = threading.Lock()

    @property
    def given(self) -> list[str]:
        """The names of the runs that were given, and are still there."""
        return [name for name, path in self._given.items() if path.is_file()]

    def paths(self) -> dict[str, Path]:
        """Each run's file, by its name."""
        in_folder = {path.stem: path for path in self.folder.glob("*.csv") if path.is_file()}
        return in_folder | {name: self._given[name] for name in self.given}

    def version(self, names: Sequence[str]) -> str:
        """A hash that changes when one of these runs is written again, which may renumber its rows, or is gone."""
        paths = self.paths()
        return digest(*(_stamp(paths[name]) for name in names if name in paths))

    def select(self, names: Sequence[str]) -> Selection:
        """Load and compare the runs as they now are on disk. The last few selections, and their runs, are cached."""
        paths = self._paths_of(names)
        with self._lock, rare_collections():
            stamps = [digest(name, self._stamps(path)) for name, path in zip(names, paths, strict=True)]
            key = digest(stamps)
            if key not in self._kept:
                loaded = self._loaded_runs()
                runs = []
                for stamp, name, path in zip(stamps, names, paths, strict=True):
                    # A copy, since a run's short name depends on the runs beside it.
                    runs.append(replace(loaded.get(stamp) or self._load(path), name=name))
                self._kept[key] = self._analyse(runs), stamps
            self._kept[key] = self._kept.pop(key)  # now the newest
            if len(self._kept) > _SELECTIONS_KEPT:
                del self._kept[next(iter(self._kept))]
            return self._kept[key][0]

    def corrected(self, selection: Selection) -> Corrected | None:
        """The comparison under `--truth`, once the blind queue has given enough labels for one."""
        runs = [each.run for each in selection.runs]
        analysis, options = selection.analysis, dict(self._reading.options)
        if analysis is None or len(runs) < 2 or not all(run.path and labels_path(run.path).is_file() for run in runs):
            return None
        # A margin that names no metric is the first's, and the order is about to change.
        margins = {name or analysis.metrics[0]: size for name, size in options.pop("margins", {}).items()}
        with self._lock, suppress(UsageError):
            for run in runs:
                add_label_columns(run)  # again, for the labels that came since it was loaded
            by_labels = compare(runs, self._reading.metrics, truth=LABEL, **options)
            judge = by_labels.scoreboards[0].uncorrected.metric
            if margins and by_labels.metrics[0] == judge:  # the labels are on the judge's scale, so its margin fits
                by_labels = compare(runs, self._reading.metrics, truth=LABEL, margins=margins, **options)
            if judge != analysis.metrics[0]:
                analysis = compare(runs, [judge, *analysis.metrics], margins=margins, **options)
            return Corrected(by_labels, analysis)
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
        """The time and size of each file that a run is loaded from."""
        files = [path, path.with_suffix(".json")]
        if LABEL in self._reading.metrics:
            files.append(labels_path(path))
        return list(map(_stamp, files))

    def _load(self, path: Path) -> Run:
        reading = self._reading
        expected = list(filter(None, map(reading.options.get, ("by", "cluster"))))
        ignore = reading.options.get("ignore", ())
        scored = [*reading.metrics, *filter(None, reading.options.get("margins", ()))]
        return load(path, scored, reading.encoding, expected=expected, ignore=ignore)

    def _loaded_runs(self) -> dict[str, Run]:
        """The runs of the cached selections, by their stamps."""
        runs = {}
        for selection, stamps in self._kept.values():
            for stamp, each in zip(stamps, selection.runs, strict=True):
                runs[stamp] = each.run
        return runs

    def _analyse(self, runs: Sequence[Run]) -> Selection:
        options = dict(self._reading.options)
        if len(runs) == 1:  # which has no base to measure a margin from
            options.pop("margins", None)
        try:
            with explaining_other_evals(runs):
                selection = Selection.of(compare(runs, self._reading.metrics, **options), self._project)
        except UsageError as problem:
            if len(runs) > 1:
                raise
            return Selection.unscored(runs[0], self._project, str(problem))
        for run, name in zip(runs, short_names(runs), strict=True):
            run.name = name
        return selection


def _has_a_namesake(path: Path, others: Sequence[Path]) -> bool:
    """Whether a different file has the same name, so that only the whole path tells this one apart."""
    return any(other.stem == path.stem and other.exists() and other.resolve() != path.resolve() for other in others)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _cost_text(usd: float | None, *, is_partial: bool) -> str:
    if usd is None:
        return ""
    return price_text(Cost(usd, is_partial))


def _score_data(run: Listed, score: ListedScore) -> dict[str, Any]:
    is_partial = run.has_few_cases or run.was_dropped or score.unscored > MOST_UNPAIRED * run.rows
    return asdict(score) | {"merit": merit(run, score.metric), "isPartial": is_partial}


def runs_data(paths: Mapping[str, Path]) -> list[dict[str, Any]]:
    """The page's list of runs, oldest first, each under the name that it has in `paths`."""
    found = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):  # it has just been renamed or deleted
            found[name] = saved(path)
    names = sorted(found, key=lambda name: (found[name].written, found[name].modified_ns))
    runs = zip(names, listed_runs(found[name] for name in names), strict=True)
    return [
        {
            "name": name,
            "written": run.written_text,
            "time": run.written.timestamp(),
            "searched": run.searched_text,
            "eval": run.eval,
            "model": run.model,
            "prompt": run.prompt,
            "settings": [f"{setting}={value}" for setting, value in run.settings.items()],
            "datasetHash": run.dataset_hash,
            "rows": run.rows,
            "errors": run.errors,
            "cost": run.cost_per_thousand,
            "costText": _cost_text(run.cost_per_thousand, is_partial=run.cost_is_partial),
            "scores": [_score_data(run, score) for score in run.scores],
            "fewCases": run.few_cases_text,
            "stopped": run.stopped,
            "problem": run.problem or run.warning,
        }
        for name, run in runs
    ]
