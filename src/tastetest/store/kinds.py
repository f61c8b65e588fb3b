"""`NAME.kinds.json`: the kinds of failure that a model found in a run, and the kind of each failure.

Like a label, a kind names its trial and the answer that was seen. So it follows its row when the CSV is sorted, and
is dropped when the answer changes.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..core.errors import log
from ..core.run import Run
from ..tables import write_atomically
from .trial_names import TrialName, TrialNames

OTHER = "other"
"""The kind of a failure that the model read, and that fits none of its kinds."""
_FORMAT_VERSION = 1


@dataclass
class FailureKinds:
    """How a model sorted the failures of one run."""

    model: str
    """The model that proposed the kinds and did the sorting."""
    descriptions: dict[str, str]
    """By the name of each kind, `OTHER` last. Both are a model's text."""
    by_row: dict[int, str | None]
    """The kind of each failure. None if it was not sorted. A row that is absent was no failure at the time."""


def kinds_path(experiment: Path) -> Path:
    return experiment.with_suffix(".kinds.json")


def save_kinds(run: Run, kinds: FailureKinds) -> Path:
    """Write the kinds beside the run's file, in place of any earlier ones, and return their path."""
    assert run.path
    names, path = TrialNames(run), kinds_path(run.path)
    stored = asdict(kinds)
    del stored["by_row"]
    stored["failures"] = [{**names.of(row)._asdict(), "kind": kind} for row, kind in kinds.by_row.items()]
    with write_atomically(path) as file:
        file.write(json.dumps({"kinds_version": _FORMAT_VERSION, **stored}, ensure_ascii=False) + "\n")
    return path


def read_kinds(run: Run) -> FailureKinds | None:
    """The kinds that `explain` left beside a run, by the run's rows as they are now. None if there are none.

    A file that cannot be read is reported and passed over, so that it blocks no command.
    """
    if run.path is None or not kinds_path(run.path).is_file():
        return None
    path, names = kinds_path(run.path), TrialNames(run)
    try:
        stored = json.loads(path.read_bytes())
        if stored["kinds_version"] > _FORMAT_VERSION:
            raise ValueError("a later tastetest wrote it")
        descriptions = {name: str(text) for name, text in stored["descriptions"].items()}
        kinds = FailureKinds(str(stored["model"]), descriptions, {})
        for failure in stored["failures"]:
            kind = failure.pop("kind")
            if kind is not None and kind not in descriptions:
                raise ValueError("a failure has a kind that is not described")
            row = names.row(TrialName(**failure))
            if row is not None:
                kinds.by_row[row] = kind
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        log.warning(f"{path} cannot be read ({error}), so it is left out. `tastetest explain` writes it again.")
        return None
    return kinds if kinds.by_row else None
