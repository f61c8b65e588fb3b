"""Experiment files: choosing their names before the run, and writing them after it."""

import hashlib
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from ..core.errors import UsageError, log
from ..core.fingerprint import digest
from ..scoring.metric import Score
from ..store.journal import Journal, claim
from ..store.names import check_name, file_name
from ..store.record import CALL_COLUMNS, DRAW, JUDGE_COST, JUDGE_MODEL, MetricRecord, Record, read_record
from ..tables import Table, as_text, column_key, write_atomically, write_csv
from .plan import Plan, Variant, short_path
from .trial import Trial

_NO_SCORE = Score("")


@dataclass
class Result:
    path: Path
    table: Table
    record: Record


def reserve_paths(stack: ExitStack, plan: Plan, journal: Journal) -> list[Path]:
    """A CSV path for each variant, that no other run can take and no finished experiment has."""
    folder = short_path(plan.folder / "experiments")
    folder.mkdir(parents=True, exist_ok=True)
    given = check_name(plan.options.name) if plan.options.name is not None else None
    start = given or f"{time.strftime('%Y%m%d-%H%M%S')}-{file_name(plan.name)}"
    paths: list[Path] = []

    def take(name: str) -> bool:
        return claim(stack, journal.logs, f"{name.casefold()}.csv")

    for variant in plan.variants:
        key = digest(variant.label, variant.prompt_text, plan.task_hash, plan.dataset_hash)
        alone = not variant.label or (given and len(plan.variants) == 1)
        stem = start if alone else f"{start}-{file_name(variant.label)}"
        if (name := journal.names.get(key)) and (folder / f"{name}.csv").exists() and take(name):
            pass
        elif given and folder / f"{stem}.csv" not in paths:
            name, path = stem, folder / f"{stem}.csv"
            if not take(name):
                raise UsageError(f"Another run is writing {path}. Choose another --name.")
            record = read_record(path) if path.exists() else Record(finished=False)
            if record is None or (record.finished and record.journal != journal.id):
                raise UsageError(f"{path} exists, and an experiment is never overwritten. Choose another --name.")
        else:
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(name for name in names if not (folder / f"{name}.csv").exists() and take(name))
        journal.remember_name(key, name)
        paths.append(folder / f"{name}.csv")
    return paths


def publish(
    plan: Plan, variant: Variant, trials: Sequence[Trial | None], order: Sequence[int] | None, path: Path, journal: str
) -> Result:
    """Write one variant's CSV and its record. `order` is the drawn order of a run that could stop early."""
    table, by = _tabulate(plan, variant, trials, order, str(path))
    groups = plan.table.columns[plan.by] if plan.by else ()
    options = plan.options
    record = Record(
        eval=plan.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        finished=not any(table.columns["error"]),
        model=variant.model,
        prompt=variant.prompt,
        prompt_text=variant.prompt_text,
        dataset=Path(plan.table.source).name,
        dataset_hash=plan.dataset_hash,
        task_hash=plan.task_hash,
        metrics={
            m.name: MetricRecord(m.hash, m.scale, plan.judge_model if m.uses_judge else None)
            for m in (grader.metric for grader in plan.graders)
        },
        by=by,
        settings={
            n: getattr(options, n) for n in ("repeats", "limit", "cache", "batch", "max_cost", "until_decided", "seed")
        },
        cases_not_run=len(plan.table) - len(table) // options.repeats,
        groups_not_run=sorted(set(groups) - set(table.columns[by])) if by else [],
        git_commit=_git_commit(plan.project),
        journal=journal,
    )
    draft = path.with_name(f".{path.name}.draft")
    try:
        write_csv(draft, table)
        record.csv_hash = _hash(draft)
        if path.exists():
            _keep_unless_superseded(path, record)
        with write_atomically(path.with_suffix(".json")) as file:
            file.write(record.to_json())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return Result(path, table, record)


def _keep_unless_superseded(path: Path, new: Record) -> None:
    """A retry replaces its own unfinished CSV. One that was edited, or holds anything else, is moved aside."""
    old, content = read_record(path) or Record(), _hash(path)
    own = all(
        getattr(old, name) == getattr(new, name) for name in ("journal", "dataset_hash", "task_hash", "prompt_text")
    )
    if content == new.csv_hash or (own and not old.finished and content == old.csv_hash):
        return
    aside = next(p for n in count(1) if not (p := path.with_name(f"{path.stem}-earlier-{n}.csv")).exists())
    path.rename(aside)
    with suppress(FileNotFoundError):
        path.with_suffix(".json").rename(aside.with_suffix(".json"))
    log.info(f"The earlier {path.name} is kept as {aside.name}.")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _git_commit(folder: Path) -> str | None:
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None


def _tabulate(
    plan: Plan, variant: Variant, slots: Sequence[Trial | None], order: Sequence[int] | None, source: str
) -> tuple[Table, str | None]:
    repeats = plan.options.repeats
    numbers = [number for number, trial in enumerate(slots) if trial]
    trials = [trial for trial in slots if trial]
    answers = [trial.answer for trial in trials]
    cases = [number // repeats for number in numbers]
    metrics = [grader.metric.name for grader in plan.graders]

    def figures(values: Sequence[float | None], places: int) -> list[str]:
        texts = {v: "" if v is None else f"{v:.{places}f}".rstrip("0").rstrip(".") or "0" for v in set(values)}
        return [texts[value] for value in values]

    repeat_cells = [str(repeat + 1) for repeat in range(repeats)]
    ours: dict[str, Sequence[str]] = {
        "repeat": [repeat_cells[number % repeats] for number in numbers],
        "model": [answer.model or variant.model or "" for answer in answers],
        "prompt": [variant.prompt or ""] * len(trials),
        "response": [answer.text for answer in answers],
    }
    for place, name in enumerate(metrics):
        scores = [trial.scores[place] if trial.scores else _NO_SCORE for trial in trials]
        ours[name], ours[f"{name}_reason"] = [s.cell for s in scores], [s.reason for s in scores]
    ours["error"] = [trial.error(metrics) for trial in trials]
    ours["finish_reason"] = [answer.finish_reason for answer in answers]
    for name, places in zip(CALL_COLUMNS[2:], (4, 1, 1, 10), strict=True):
        ours[name] = figures([getattr(answer, name) for answer in answers], places)
    if plan.judge_model:
        ours[JUDGE_MODEL] = [plan.judge_model] * len(trials)
        ours[JUDGE_COST] = figures([trial.judge_cost_usd for trial in trials], 10)
    if order:
        place_of = {case: place for place, case in enumerate(order, 1)}
        ours[DRAW] = [as_text(place_of[case]) for case in cases]

    taken = {column_key(name) for name in (*ours, DRAW, JUDGE_MODEL)}
    renamed = {name: _free(name, "dataset_", taken) for name in plan.table.columns}
    inputs = plan.table if len(cases) == len(slots) == len(plan.table) else plan.table.take(cases)
    columns = {renamed[name]: cells for name, cells in inputs.columns.items()} | ours
    for name in dict.fromkeys(name for answer in answers for name in answer.extras or ()):
        cells = [(answer.extras or {}).get(name, "") for answer in answers]
        # Stored answers bring their own repeat and prompt; a task's extras overwrite nothing.
        carried = variant.stored is not None and name in ("repeat", "prompt", DRAW)
        columns[name if carried else _free(name, "task_", taken)] = cells
    return Table(source, columns, range(2, len(trials) + 2)), renamed.get(plan.by or "")


def _free(name: str, prefix: str, taken: set[str]) -> str:
    while column_key(name) in taken:
        name = prefix + name
    taken.add(column_key(name))
    return name
