"""Saving a run as a CSV with its record, and finding and loading one."""

import glob
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from ..core.errors import UsageError, listed, log, unknown
from ..core.run import Overview, Record, Run
from ..core.table import Table
from ..tables.read import read_table, stream_columns
from ..tables.write import write_csv_in_parts
from .cells import cells, column_cells, from_table, lay_out
from .columns import AFTER_SCORES, GROUP_COLUMNS, USUAL_METRICS
from .files import file_name
from .kinds import kinds_path
from .labels import add_label_columns, copy_labels, labels_path
from .record import LATEST, past_runs, read_record, write_record
from .tuning import recover_tuned_on

__all__ = [
    "cells",
    "check_not_a_run",
    "explaining_other_evals",
    "from_table",
    "load",
    "load_all",
    "locate",
    "lost_record",
    "save",
    "short_names",
    "store_overview",
    "stored_overview",
    "under_short_names",
]

_ROWS_AT_ONCE = 2000
_BESIDE_A_CSV = (".json", ".calls.jsonl")
_RECORD_START = re.compile(rb'\{\s*"format_version"')


def save(run: Run, path: Path) -> None:
    """Write the CSV and its record, each whole or not at all, and make `run` describe them.

    That sets `path`, `record.columns` and `record.csv_hash`, and renames the columns that clash.
    A file at `path` that holds anything which the new one does not is kept under another name.
    """
    lay_out(run)
    header = list(run.record.columns)
    parts = (
        [column_cells(run, column, slice(start, start + _ROWS_AT_ONCE)) for column in header]
        for start in range(0, len(run.trials), _ROWS_AT_ONCE)
    )
    draft = path.with_name(f".{path.name}.draft")
    try:
        write_csv_in_parts(draft, header, parts)
        run.record.csv_hash = _hash(draft)
        if path.exists() and not _is_superseded(path, draft, run.record):
            _move_aside(path)
        write_record(path, run.record)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    run.path = path
    run.cases = Table(str(path), run.cases.columns, range(2, len(run.trials) + 2))


def store_overview(path: Path, record: Record, overview: Overview) -> None:
    """Add its figures to the record of the run that was just saved at `path`."""
    record.overview = replace(overview, csv_stamp=_stamp(path))
    write_record(path, record)


def stored_overview(path: Path, record: Record) -> Overview | None:
    """The figures in the record, unless the CSV has been edited since. A copy has other times, and the same hash."""
    if record.overview and (record.overview.csv_stamp == _stamp(path) or record.csv_hash == _hash(path)):
        return record.overview
    return None


def check_not_a_run(target: Path, runs: Iterable[Path]) -> None:
    """Refuse to write a report over one of `runs`, or over any CSV that has a record."""
    if not target.exists():
        return
    recorded = target.suffix == ".csv" and target.with_suffix(".json").exists()
    if recorded or any(map(target.samefile, runs)):
        raise UsageError(f"{target} is an experiment, and is never overwritten. Choose another file.")


def locate(given: str | Path, folder: Path) -> Path:
    """The file that `given` names: a path, an experiment in `folder`, `latest`, or a unique part of a name."""
    for path in (Path(given), folder / given, folder / f"{given}.csv", Path(f"{given}.csv")):
        if path.is_file() or (path.is_dir() and any(path.glob("*.parquet"))):
            return path
    if str(given) == LATEST:
        if runs := past_runs(folder):
            return runs[-1].path
        raise UsageError(f"There is no run in {folder} yet, so none is the {LATEST}. Run an eval, or name a file.")
    if Path(given).name != str(given) or not folder.is_dir():
        return Path(given)  # the reader says that it is missing
    fits = sorted(folder.glob(f"*{glob.escape(str(given))}*.csv"))
    if len(fits) > 1:
        raise UsageError(f"'{given}' fits several experiments: {listed(path.stem for path in fits)}. Name one.")
    if not fits:
        raise unknown(f"file, or experiment in {folder},", str(given), (path.stem for path in folder.glob("*.csv")))
    return fits[0]


def load(
    path: Path,
    scored: Sequence[str] = (),
    encoding: str | None = None,
    *,
    expected: Sequence[str] = (),
    ignore: Collection[str] = (),
    scores: bool = True,
) -> Run:
    """The run in a file, named after it. `expected` columns help to find its header; see `from_table` for the rest."""
    names = (*scored, *expected, *USUAL_METRICS, *GROUP_COLUMNS, *AFTER_SCORES, "question", "response")
    table = read_table(path, names, encoding)
    record = read_record(path)
    run = from_table(path.stem, table, record, scored, ignore=ignore, scores=scores)
    run.path = path
    if record is None and run.record.metrics:
        recover_tuned_on(run)
    add_label_columns(run)
    return run


def load_all(
    given: Iterable[str | Path],
    folder: Path,
    scored: Sequence[str] = (),
    encoding: str | None = None,
    *,
    expected: Sequence[str] = (),
    ignore: Collection[str] = (),
) -> list[Run]:
    """Locate and load several runs, under names that tell them apart."""
    paths = [locate(item, folder) for item in given]
    stems = [path.stem for path in paths]
    runs = []
    for number, path in enumerate(paths, 1):
        run = load(path, scored, encoding, expected=expected, ignore=ignore)
        if paths.count(path) > 1:
            run.name = f"{path.stem} ({number})"
        elif stems.count(path.stem) > 1:
            run.name = str(path)
        if problem := lost_record(path):
            log.warning(problem)
        runs.append(run)
    return runs


def lost_record(path: Path) -> str:
    """What to tell the user if this CSV was renamed without its record. Empty if it was not."""
    if path.suffix != ".csv" or not path.is_file() or path.with_suffix(".json").exists():
        return ""
    for stored in sorted(path.parent.glob("*.json")):
        old = stored.with_suffix(".csv")
        with suppress(UsageError, OSError):
            if not old.exists() and _is_record_of(stored, path):
                beside = [*map(old.with_suffix, _BESIDE_A_CSV), labels_path(old), kinds_path(old)]
                left = [file.name for file in beside if file.exists()]
                return (
                    f"{path.name} was renamed without its record, so its eval, prompt and graders are not known. "
                    f"Rename {', '.join(left)} to match."
                )
    return ""


def _is_record_of(stored: Path, path: Path) -> bool:
    with stored.open("rb") as file:
        if not _RECORD_START.match(file.read(64)):  # it may be a large dataset
            return False
    record = read_record(stored)
    return record is not None and record.csv_hash == _hash(path)


def short_names(runs: Sequence[Run]) -> list[str]:
    """Names for runs that are shown together.

    A default name is TIME-EVAL-VARIANT. The variants stand for these names, less a model that they all share, if they
    tell the runs apart. Or else the times do. A name that the user chose stays whole.
    """
    variants, times = [], []
    models = {run.record.model for run in runs}
    shared_start = f"{file_name(models.pop() or '')}-" if len(models) == 1 else ""
    for run in runs:
        parts = re.fullmatch(rf"(\d{{8}}-\d{{6}})-{re.escape(file_name(run.record.eval))}(?:-(.+))?", run.name)
        times.append(parts[1] if parts else run.name)
        variants.append((parts[2] or "").removeprefix(shared_start) if parts else run.name)
    for names in (variants, times):
        if len(runs) > 1 and all(names) and len(set(names)) == len(runs):
            return names
    return [run.name for run in runs]


@contextmanager
def under_short_names(runs: Sequence[Run]) -> Iterator[None]:
    """Give the runs their short names while something is written for people to read."""
    whole = [run.name for run in runs]
    for run, name in zip(runs, short_names(runs), strict=True):
        run.name = name
    try:
        yield
    finally:
        for run, name in zip(runs, whole, strict=True):
            run.name = name


@contextmanager
def explaining_other_evals(runs: Sequence[Run]) -> Iterator[None]:
    """If runs of different evals cannot be compared, name that as the cause, and not what follows from it."""
    try:
        yield
    except UsageError:
        of_eval = {run.record.eval: run for run in reversed(runs) if run.record.eval}
        if len(of_eval) < 2:
            raise
        *_, second, first = of_eval.values()
        if first.record.dataset_hash == second.record.dataset_hash and set(first.metrics) & set(second.metrics):
            raise
        raise UsageError(
            f"These runs are of different evals: {first.name} of '{first.record.eval}', and {second.name} of "
            f"'{second.record.eval}'. They differ in their cases or metrics. Compare runs of one eval."
        ) from None


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _is_superseded(path: Path, draft: Path, new: Record) -> bool:
    """Whether `path` is the same as `draft`, or an unedited earlier attempt whose every case keeps its answer."""
    content = _hash(path)
    if content == new.csv_hash:
        return True
    old = read_record(path)
    if old is None or old.finished or old.journal != new.journal or old.csv_hash != content:
        return False
    names = ["response", "id", *old.input_columns]
    kept = Counter(map(hash, stream_columns(draft, names)))
    return Counter(hash(row) for row in stream_columns(path, names) if row[0]) <= kept


def _move_aside(path: Path) -> None:
    """Rename an experiment and the files beside it to the first free `NAME-earlier-N`."""
    for number in count(1):
        aside = path.with_name(f"{path.stem}-earlier-{number}.csv")
        if not aside.exists():
            break
    copy_labels(path, aside)
    path.rename(aside)
    for suffix in _BESIDE_A_CSV:
        with suppress(FileNotFoundError):
            path.with_suffix(suffix).rename(aside.with_suffix(suffix))
    log.info(f"The earlier {path.name} is kept as {aside.name}.")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
