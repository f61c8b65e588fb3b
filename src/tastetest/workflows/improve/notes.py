"""What the user said in `view` about the answers to the open cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core.errors import UsageError, log, shorten
from ...core.secrets import Masked, restore
from ...core.table import Table
from ...store.labels import Labels, labels_path
from ...store.record import past_runs
from ...store.runs import load
from .seal import case_identities

_NOTES_OF_A_CASE = 3


def notes_by_row(folder: Path, eval_name: str, inputs: Sequence[str], rows: Mapping[str, int]) -> dict[int, list[str]]:
    """The last few notes and fails of each case in `rows`, which maps a case's identity to its row."""
    notes = defaultdict(list)
    for saved in past_runs(folder):
        if saved.record.eval != eval_name or not labels_path(saved.path).is_file():
            continue
        try:
            run = load(saved.path)
        except UsageError as problem:
            log.warning(f"The notes on {saved.path.stem} are left out: {problem}")
            continue
        identities = case_identities(_as_asked(run.cases, inputs), inputs)
        for row, label in Labels(run).current().items():
            if identities[row] in rows and (label.note or label.value == "fail"):
                answer = shorten(run.trials[row].output.text, 300)
                said = ". ".join(filter(None, [label.value, label.note]))
                notes[rows[identities[row]]].append(f'Of the earlier answer "{answer}": {said}')
    return {row: list(dict.fromkeys(own))[-_NOTES_OF_A_CASE:] for row, own in notes.items()}


def _as_asked(cases: Table, inputs: Sequence[str]) -> Table:
    """A saved run's inputs as the dataset has them, before any secret was masked."""
    columns = {name: list(map(_restored, cases.get(name))) for name in inputs}
    return Table.from_columns(columns, cases.source, cases.row_numbers)


def _restored(cell: str) -> str:
    try:
        return str(restore(cell))
    except Masked:
        return cell
