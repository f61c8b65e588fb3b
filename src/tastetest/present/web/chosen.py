"""Saving the cases that were chosen in the page as a dataset of their own."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UsageError
from ...core.run import Role
from ...core.table import Table
from ...store.columns import RESERVED
from ...store.files import check_name
from ...tables import write_csv
from .named_files import dataset_folder, files_named, names_in
from .selection import Selection


def save_cases(selection: Selection, cases: Sequence[int], name: str, folder: Path) -> Path:
    """Write the dataset's own columns for `cases` to a new CSV in `folder`, and give its path."""
    try:
        path = folder / f"{check_name(name)}.csv"
    except UsageError as problem:
        raise UsageError(str(problem).removeprefix("--name ")) from None
    if path.exists():
        raise UsageError(f"{path} exists, and a dataset is never overwritten. Choose another name.")
    if not cases:
        raise UsageError("No case is chosen. Tick some, or loosen the filters.")
    base, chosen = selection.runs[0].run, sorted(set(cases))
    source = dataset_folder(base, selection.project)
    columns: dict[str, Sequence[str]] = {}
    for column in (*base.columns_of(Role.ID), *base.columns_of(Role.CASE)):
        cells = selection.of_each_case(column)
        plain = column.removeprefix("dataset_")
        columns[plain if plain in RESERVED else column] = [
            _with_paths_from(folder, cells[case], source, selection.project) for case in chosen
        ]
    # This column also tells our reader that the file is ours, so that it undoes the guard against formulas.
    columns.setdefault("review_status", [f"chosen from {base.name}"] * len(chosen))
    write_csv(path, Table(str(path), columns, chosen))
    return path


def _with_paths_from(folder: Path, cell: str, source: Path, project: Path) -> str:
    """A dataset's paths start from its own folder, so those of the old one must be written anew."""
    moved = {name: Path(os.path.relpath(path, folder)).as_posix() for name, path in files_named(cell, source, project)}
    if not moved:
        return cell
    return moved.get(cell.strip()) or json.dumps([moved.get(name, name) for name in names_in(cell)], ensure_ascii=False)
