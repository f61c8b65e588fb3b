"""`NAME.labels.jsonl`: a person's labels and notes on a run's trials.

The file is only ever added to. A line names a trial and the answer that was seen, and holds the fields that changed,
so two writers never undo each other's work, and a line that was cut short loses nothing but itself.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, log, shorten
from ..core.run import Role, Run
from ..core.scale import Scale, is_known_label, label_key
from ..core.secrets import mask
from ..core.trial import Score
from .columns import LABEL, NOTE
from .files import script_name
from .record import read_record
from .trial_names import TrialName, TrialNames

__all__ = [
    "LABEL",
    "NOTE",
    "Change",
    "Label",
    "Labels",
    "add_label_columns",
    "copy_labels",
    "labels_path",
]

_VALUES = ("pass", "fail", "")
_LONGEST_NOTE = 20_000
_LINE_START = b'{"case": '
_LINE_ENDS = (b'"}', b"true}", b'"},', b"true},")
Change = dict[str, Any]


@dataclass
class Label:
    """What a person said of one trial."""

    value: str = ""
    """`pass`, `fail`, or blank."""
    note: str = ""
    drawn: bool = False
    """Whether the blind queue drew the trial and it was labelled there. It ends when the label is changed elsewhere."""


def labels_path(experiment: Path) -> Path:
    return experiment.with_suffix(".labels.jsonl")


def _sources_labels(run: Run) -> list[Path]:
    """The labels files of the run that this one scored again, and of the one behind that, and so on. Oldest first."""
    if run.path is None:
        return []
    runs, dataset = [run.path], run.record.dataset
    while dataset and (source := run.path.parent / Path(dataset).name) not in runs and source.is_file():
        runs.append(source)
        dataset = ""
        with suppress(UsageError):
            record = read_record(source) if source.suffix == ".csv" else None
            dataset = record.dataset if record else ""
    return [path for path in map(labels_path, reversed(runs[1:])) if path.is_file()]


def copy_labels(experiment: Path, to: Path) -> None:
    """Copy an experiment's labels when it is moved aside. The run in its place keeps those of shared answers."""
    with suppress(FileNotFoundError):
        shutil.copyfile(labels_path(experiment), labels_path(to))


class Labels:
    """The labels of one run, by row. Threads may share one, and any number of processes may have their own.

    A run that `score` made also has those of its source, for the same case and answer. Its own come first.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._names = run, TrialNames(run)
        self._path = labels_path(run.path) if run.path else None
        self._lock = threading.Lock()
        self._start_over(file_id=None)

    def _start_over(self, file_id: int | None) -> None:
        self._file_id, self._bytes_read, self._lines_read = file_id, 0, 0
        self._labels = _labels_in_columns(self._run)
        self._changed: dict[int, Change] = {}
        self._orphans: set[TrialName] = set()
        self._damaged: dict[int, str] = {}
        self._own_rows: set[int] = set()
        self._inherited: dict[int, tuple[str, Path]] = {}
        for path in _sources_labels(self._run):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a damaged line is reported with its own run
                    entry = _parse(line)
                    if entry and (row := self._names.row(entry[0])) is not None:
                        self._apply(row, entry[1])
                        self._inherited[row] = self._changed[row].get("label", ""), path

    def disputed(self) -> list[Path]:
        """For each answer that has another label in a source, as last read, that source's labels file."""
        paths = []
        for row, (value, path) in self._inherited.items():
            if value and value != self._changed[row].get("label"):
                paths.append(path)
        return paths

    def current(self) -> dict[int, Label]:
        """The rows that have a label or a note, with whatever other processes have saved since."""
        with self._lock:
            self._read_new_lines()
            return dict(self._labels)

    def changes(self) -> dict[int, Change]:
        """By row, the fields that the labels file has set, as opposed to the run's own columns."""
        with self._lock:
            self._read_new_lines()
            return dict(self._changed)

    @property
    def orphans(self) -> int:
        """How many trials in the file, as last read, are not in the run or have another answer there."""
        return len(self._orphans)

    def damaged(self) -> list[str]:
        """A warning for each line of the file that cannot be read, and so is left out."""
        with self._lock:
            self._read_new_lines()
            return list(self._damaged.values())

    def save(self, row: int, *, value: str | None = None, note: str | None = None, drawn: bool = False) -> Label:
        """Put a change on disk, and return the row's label. None leaves a field as it is, and "" clears it."""
        if type(row) is not int or not 0 <= row < len(self._run.trials):
            raise UsageError(f"{self._run.name} has no row {shorten(repr(row))}.")
        change: Change = {}
        if value is not None:
            change["label"] = value
        if note is not None:
            change["note"] = note
        if value and drawn is not None:
            change["drawn"] = drawn
        if problem := _problem(change):
            raise UsageError(f"Not saved: {problem}.")
        if not drawn:
            change.pop("drawn", None)
        if note:
            change["note"] = mask(note)
        with self._lock:
            self._append({row: change} if change else {})
            return self._labels.get(row, Label())

    def adopt(self, changes: Mapping[int, Change]) -> None:
        """Take over the `changes` of another run with the same answers, for the rows that have none yet."""
        with self._lock:
            self._read_new_lines()
            self._append({row: change for row, change in changes.items() if row not in self._own_rows})

    def _append(self, changes: Mapping[int, Change]) -> None:
        if self._path is None:
            raise UsageError(f"{self._run.name} has no file to keep labels beside. Save it first.")
        if changes:
            try:
                _append_lines(self._path, (_line(self._names.of(row), change) for row, change in changes.items()))
            except OSError as error:
                raise UsageError(f"Not saved: {self._path} cannot be written ({error.strerror}).") from None
        self._read_new_lines()

    def _read_new_lines(self) -> None:
        """Read what was added to the file since last time, or all of it if it was replaced."""
        if self._path is None or not self._path.is_file():
            if self._file_id is not None:
                self._start_over(file_id=None)
            return
        with self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            if self._file_id not in (None, status.st_ino) or status.st_size < self._bytes_read:
                self._start_over(status.st_ino)
            self._file_id = status.st_ino
            file.seek(self._bytes_read)
            for line in file:
                self._read(line)
                if not line.endswith(b"\n"):  # its writer may not have finished, so it is read again next time
                    break
                self._bytes_read += len(line)
                self._lines_read += 1

    def _read(self, line: bytes) -> None:
        try:
            entry = _parse(line)
        except ValueError as problem:
            place = f"{self._path}, line {self._lines_read + 1}"
            self._damaged[self._lines_read] = f"{place} is damaged ({problem}), and is left out. Correct or delete it."
            return
        if entry is None:
            return
        name, change = entry
        row = self._names.row(name)
        if row is None:
            self._orphans.add(name)
            return
        self._own_rows.add(row)
        self._apply(row, change)

    def _apply(self, row: int, change: Change) -> None:
        earlier = self._changed.get(row, {})
        merged = self._changed[row] = earlier | change
        # People look again mostly where the judge disagrees, so a label changed in its sight leans towards it.
        if not merged.get("label") or (merged["label"] != earlier.get("label") and not change.get("drawn")):
            merged.pop("drawn", None)
        before = self._labels.pop(row, Label())
        after = Label(merged.get("label", before.value), merged.get("note", before.note), merged.get("drawn", False))
        if after != Label():
            self._labels[row] = after


def add_label_columns(run: Run) -> None:
    """Give a loaded run the columns `my_label` and `my_note`, if it has a labels file. Its own file stays as it is."""
    if run.path is None or not (labels_path(run.path).is_file() or _sources_labels(run)):
        return
    labels = Labels(run)
    changes, current = labels.changes(), labels.current()
    for warning in labels.damaged():
        log.warning(warning)
    if disputed := labels.disputed():
        source = disputed[0].name.removesuffix(".labels.jsonl")
        log.warning(
            f"Answers with another label in {source}: {len(disputed):,}. Those of {run.path.stem} count here. To take "
            f"the others, run `{script_name()} score {source}` under a new --name."
        )
    if labels.orphans:
        log.info(f"{labels_path(run.path)}: {labels.orphans:,} labelled answers are no longer in {run.path.name}.")
    # The run's own passes and fails take the file's spelling, so that `1` and `pass` never share a column.
    values = {row: label.value for row, label in current.items() if label.value}
    _set_cells(run, LABEL, {row: own["label"] for row, own in changes.items() if "label" in own} | values)
    _set_cells(run, NOTE, {row: own["note"] for row, own in changes.items() if "note" in own})


def _line(name: TrialName, change: Change) -> bytes:
    entry = name._asdict() | change
    if not name.twin:
        del entry["twin"]
    return json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n"


def _append_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Append the lines and sync them. It is one write, which the system puts at the end whoever else is writing."""
    with path.open("a+b") as file:
        is_new = not file.tell()
        if not is_new:
            file.seek(-1, os.SEEK_END)
        after_a_torn_line = b"" if is_new or file.read(1) == b"\n" else b"\n"
        file.write(after_a_torn_line + b"".join(lines))
        file.flush()
        os.fsync(file.fileno())
    if is_new and os.name == "posix":  # or a power cut could lose the file's name
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _parse(line: bytes) -> tuple[TrialName, Change] | None:
    """A line's trial and change, or None if it is blank or cut short. Raises ValueError if we did not write it."""
    # A writer that was killed just before another wrote leaves its stub in front of the other's line.
    start = max(0, line.rfind(_LINE_START))
    stub, line = line[:start].strip(), line[start:].strip().rstrip(b"\0")
    if stub.endswith(_LINE_ENDS):
        raise ValueError("it holds more than one entry")
    try:
        entry = json.loads(line.decode("utf-8-sig"))
    except ValueError:
        if _LINE_START.startswith(line[: len(_LINE_START)]) and not line.endswith((b"}", b"},")):
            return None
        raise ValueError("it is not a JSON object in UTF-8") from None
    match entry:
        case {"case": str(case), "repeat": int(repeat), "answer": str(answer)} if type(entry.get("twin", 0)) is int:
            change = {name: entry[name] for name in ("label", "note", "drawn") if name in entry}
            if problem := _problem(change):
                raise ValueError(problem)
            return TrialName(case, repeat, answer, entry.get("twin", 0)), change
    raise ValueError("it does not name a case, a repeat and an answer")


def _problem(change: Change) -> str | None:
    value, note = change.get("label", ""), change.get("note", "")
    if value not in _VALUES:
        return f"a label is 'pass', 'fail' or blank, not {shorten(repr(value))}"
    if not isinstance(note, str) or len(note) > _LONGEST_NOTE:
        return f"a note is text of up to {_LONGEST_NOTE:,} characters"
    if not isinstance(change.get("drawn", False), bool):
        return "`drawn` is true or false"
    return None


def _labels_in_columns(run: Run) -> dict[int, Label]:
    """The labels and notes in the run's own columns. A cell that is neither a pass nor a fail is no label."""
    if not run.find(LABEL, NOTE):
        return {}
    cells, notes = run.texts(LABEL), run.texts(NOTE)
    passes = Scale().label_values(LABEL, filter(is_known_label, set(cells))) | {"1": 1.0, "0": 0.0}
    value_of = {}
    for cell in set(cells):
        number = passes.get(label_key(cell), -1)
        value_of[cell] = {1.0: "pass", 0.0: "fail"}.get(number, "")
    labels = {}
    for row, (cell, note) in enumerate(zip(cells, notes, strict=True)):
        if value_of[cell] or note:
            labels[row] = Label(value_of[cell], note)
    return labels


def _set_cells(run: Run, name: str, cells: Mapping[int, str]) -> None:
    column = run.find(name) or name
    if run.roles.get(column) is Role.SCORE:
        metric = next(metric for metric in run.metrics if run.find(metric) == column)
        for row, cell in cells.items():
            run.trials[row].scores = {**run.trials[row].scores, metric: Score(cell or None)}
        return
    if column in run.cases.columns:  # labels differ from run to run, which the cells of a case may not
        cells = {**dict(enumerate(run.cases.columns[column])), **cells}
        run.cases = replace(run.cases, columns={key: own for key, own in run.cases.columns.items() if key != column})
    run.record.columns[column] = Role.EXTRA
    for row, cell in cells.items():
        output = run.trials[row].output
        output.extras = {**(output.extras or {}), column: cell}
