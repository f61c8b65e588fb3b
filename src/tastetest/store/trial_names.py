"""Names for a run's trials that still hold once its file has been sorted, or saved again by a spreadsheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..core.hashing import digest
from ..core.notation import read_number
from ..core.run import Record, Role, Run
from ..core.secrets import mask, without_ciphertext
from ..core.table import Table, column_key
from .columns import LABEL, NOTE, is_named_like_an_input

_BOOLEANS = {"true": "true", "vrai": "true", "wahr": "true", "false": "false", "faux": "false", "falsch": "false"}
_WHOLE_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0+)?$")
_LONGEST_NUMBER = 30


class TrialName(NamedTuple):
    """A case, a repeat and the hash of an answer. `twin` counts the earlier rows that share all three."""

    case: str
    repeat: int
    answer: str
    twin: int = 0


def plain_id(cell: str) -> str:
    """An id as a spreadsheet would leave it: 007 and 7.0 become 7."""
    if cell[:1] == "0" or cell[-1:] == "0":  # a quick check, which spares most ids the pattern
        return _WHOLE_NUMBER.sub(r"\1", cell)
    return cell


@lru_cache(maxsize=4096)
def canonical(cell: str) -> str:
    """What is left of a cell after a trip through a spreadsheet, and whichever key its passwords were masked under."""
    text = " ".join(unicodedata.normalize("NFKC", without_ciphertext(cell)).split()).lstrip("'")
    if len(text) < _LONGEST_NUMBER:
        with suppress(ValueError):
            return f"{read_number(text, 'either'):.15g}"
    return _BOOLEANS.get(text.casefold(), text)


def answer_hash(text: str) -> str:
    """A hash of an answer that ignores line ends, and how a bare number or truth value is written."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    is_one_value = len(text) < _LONGEST_NUMBER and len(text.split()) == 1
    return digest(canonical(text) if is_one_value else text)[:16]


def lasting_case_names(run: Run) -> list[str]:
    """Each row's id, or else a hash of its case."""
    ids = [cell.strip() for cell in run.cases.get("id")]
    if all(ids):
        return list(map(plain_id, ids))
    columns = _case_columns(run.cases)
    # In a file from elsewhere, which other columns count as the case depends on a command's flags.
    inputs = list(filter(is_named_like_an_input, columns))
    repeats = [trial.repeat for trial in run.trials]
    if inputs and len(set(zip(*map(run.cases.get, inputs), repeats, strict=True))) == len(repeats):
        columns = inputs
    if not columns:
        return [""] * len(run.trials)
    rows = zip(*(run.cases.columns[name] for name in columns), strict=True)
    return list(map(_case_hash, rows))


class CaseAliases:
    """For rows without an id: a hash of the whole case and one of its inputs, which a spreadsheet does not change."""

    def __init__(self, cases: Table) -> None:
        self._cases = cases
        columns = [] if cases.find("id") else _case_columns(cases)
        inputs = list(filter(is_named_like_an_input, columns))
        self._groups = [columns] if columns else []
        if inputs and inputs != columns:
            self._groups.append(inputs)

    def of(self, row: int) -> tuple[str, ...]:
        """The row's hashes. They are of the cells as they are written, with no secret in them."""
        hashes = []
        for group in self._groups:
            cells = [mask(self._cases.columns[name][row]) for name in group]
            hashes.append(_case_hash(cells))
        return tuple(hashes)


class TrialNames:
    """From a row to its name and back. Answers are hashed only for the cases that are asked about."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._trials = run.trials
        self._name_of: dict[int, TrialName] = {}
        self._row_of: dict[TrialName, int] = {}

    @cached_property
    def _cases(self) -> list[str]:
        return lasting_case_names(self._run)

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, case in enumerate(self._cases):
            rows.setdefault(case, []).append(row)
        return rows

    def of(self, row: int) -> TrialName:
        """The name of the trial in this row."""
        self._name_trials(self._cases[row])
        return self._name_of[row]

    def row(self, name: TrialName) -> int | None:
        """The row with this name. None if the run has no such trial, or has another answer there."""
        self._name_trials(name.case)
        row = self._row_of.get(name)
        if row is None:
            for names in self._former_names:
                row = names.row(name)
                if row is not None:
                    break
        return row

    @cached_property
    def _former_names(self) -> list["TrialNames"]:
        """The names that stored labels may hold, from when a column such as `trial` was not read as the repeat."""
        run = self._run
        counters = [name for name in run.columns_of(Role.REPEAT) if column_key(name) != "repeat"]
        if not counters:
            return []
        former = replace(run, trials=[replace(trial, repeat=1) for trial in run.trials], record=Record())
        with_counters = replace(run.cases, columns=run.cases.columns | {name: run.texts(name) for name in counters})
        return [TrialNames(replace(former, cases=cases)) for cases in (with_counters, run.cases)]

    def _name_trials(self, case: str) -> None:
        seen: Counter[tuple[int, str]] = Counter()
        for row in self._rows.pop(case, ()):
            trial = self._trials[row]
            key = trial.repeat, answer_hash(trial.output.text)
            name = self._name_of[row] = TrialName(case, *key, seen[key])
            self._row_of[name] = row
            seen[key] += 1


def _case_columns(cases: Table) -> list[str]:
    own = (column_key(LABEL), column_key(NOTE))
    return sorted((name for name in cases.columns if column_key(name) not in own), key=column_key)


def _case_hash(cells: Iterable[str]) -> str:
    return digest(tuple(map(canonical, cells)))[:16]
