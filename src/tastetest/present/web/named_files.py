"""The files that a run's cases name, such as the image that a question is about."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...core.run import Run

_LONGEST_CELL = 4000


def dataset_folder(run: Run, project: Path) -> Path:
    """Where the paths in the run's cases start."""
    if run.record.dataset_folder:
        return project / run.record.dataset_folder
    return project / "evals" / "datasets" if run.record.eval or not run.path else run.path.parent


def names_in(cell: str) -> list[str]:
    """What might be paths in a cell: all of it, or the items of its list."""
    if len(cell) > _LONGEST_CELL or "." not in cell:
        return []
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(cell), list):
            return [item for item in items if isinstance(item, str)]
    return [cell.strip()]


def files_named(cell: str, folder: Path, project: Path) -> Iterator[tuple[str, Path]]:
    """Each name in the cell with its file. One that leads out of both the dataset's folder and the project is none."""
    for name in names_in(cell):
        path = folder / name.replace("\\", "/")
        # Joined text is checked first, since on Windows even a look at \\host\file reaches for the network.
        is_near = _is_inside(Path(os.path.normpath(path.absolute())), folder, project)
        is_file = is_near and os.path.isfile(path)  # noqa: PTH113, since Path's own raises for a name that is too long
        if is_file and _is_inside(path.resolve(), folder.resolve(), project.resolve()):
            yield name, path


def _is_inside(path: Path, *folders: Path) -> bool:
    return any(path.is_relative_to(os.path.normpath(folder.absolute())) for folder in folders)
