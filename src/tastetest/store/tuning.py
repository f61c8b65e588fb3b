"""Which cases a judge's rubric was tuned on, so that their labels never go on to measure it.

`improve --rubric` adds a line to the project's `tuned_rubrics.jsonl`. Each later run copies what concerns its judges
into its record, so that the run's own files say which of its labels to leave out. A CSV that has lost its record
falls back on the project's file.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from pathlib import Path

from ..core.errors import UsageError, log
from ..core.hashing import digest
from ..core.run import Run, TunedOn
from ..core.table import Table, column_key
from ..protocols.conversation import is_conversation, is_goodbye, is_question, read_logged_turns
from ..protocols.parts import decoded

_FILE = re.compile(r"\[a file: [^\]\n]*\]\n?")
_ALIKE = 0.5
"""A rubric that shares this much of its words with a tuned one is taken for an edit of it."""


@dataclass
class Tuning:
    """One rubric that `improve` saved."""

    judge: str
    original: str
    rubric: str
    tuned_on: list[TunedOn]

    def shaped(self, judge: str, rubric: str) -> bool:
        """Whether a judge may owe anything to this tuning: it has the same name or a like rubric, and has changed."""
        if rubric.split() == self.original.split():
            return False
        if judge == self.judge:
            return True
        return SequenceMatcher(None, _words(rubric), _words(self.rubric), autojunk=False).ratio() >= _ALIKE


def _path(project: Path) -> Path:
    return project / "evals" / "prompts" / "tuned_rubrics.jsonl"


def add_tuning(project: Path, tuning: Tuning) -> None:
    path = _path(project)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        start = b"" if file.read()[-1:] in b"\n" else b"\n"  # an editor may have dropped the last line's end
        file.write(start + json.dumps(asdict(tuning)).encode() + b"\n")


def tuned_on(project: Path, judge: str, rubric: str) -> list[TunedOn]:
    """The cases of every tuning in the project that may have shaped this judge."""
    return _cases_of(tuning for tuning in _read_tunings(project) if tuning.shaped(judge, rubric))


def recover_tuned_on(run: Run) -> None:
    """Give the judges of a CSV with no record the cases of every tuning that may have shaped them.

    Their rubrics are not known, so only a column of another name that no judge of ours filled is in the clear.
    """
    assert run.path
    tunings = []
    for project in dict.fromkeys([*run.path.resolve().parents, Path.cwd().resolve()]):
        tunings += _read_tunings(project)
    for name, metric in run.record.metrics.items():
        metric.tuned_on = _cases_of(
            tuning for tuning in tunings if metric.judge_model or column_key(tuning.judge) == column_key(name)
        )
    if tunings and tuned_rows(run):
        log.warning(
            f"{run.path.name} has no record to say which rubric graded it, so labels on cases that a judge was tuned "
            "on will not measure its judges. If it has a .json file, keep that beside it."
        )


def _read_tunings(project: Path) -> list[Tuning]:
    path = _path(project)
    if not path.is_file():
        return []
    tunings = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            tunings.append(Tuning(**json.loads(line)))
        except (ValueError, TypeError):
            raise UsageError(f"{path}, line {number} is damaged. Restore the file, as from git.") from None
    return tunings


def _cases_of(tunings: Iterable[Tuning]) -> list[TunedOn]:
    found: list[TunedOn] = []
    for tuning in tunings:
        found += [each for each in tuning.tuned_on if each not in found]
    return found


def case_hashes(cases: Table, columns: Sequence[str]) -> list[str]:
    """A hash of each row's cells in these columns, blind to case, spacing and punctuation.

    A conversation counts as what its user said, so that it is the same case in a log and in that log's import.
    """
    hashes = []
    for cells in zip(*map(cases.get, columns), strict=True):
        hashes.append(digest([_words(text) or text for text in map(_asked, cells)])[:12])
    return hashes


def tuned_rows(run: Run, judge: str | None = None, among: Sequence[int] | None = None) -> set[int]:
    """The rows whose case this judge of the run was tuned on. By default any judge counts, and `among` is all rows."""
    if among is None:
        among = range(len(run.trials))
    rows: set[int] = set()
    for name, metric in run.record.metrics.items():
        if metric.tuned_on and (judge is None or column_key(name) == column_key(judge)):
            rows.update(among[place] for place in rows_among(run.cases.take(among), metric.tuned_on))
    return rows


def rows_among(cases: Table, tunings: Sequence[TunedOn]) -> set[int]:
    """The rows that hold one of the cases of these tunings."""
    rows: set[int] = set()
    for each in tunings:
        wanted, groups = set(each["cases"]), [each["columns"]]
        if len(each["columns"]) == 1 and not cases.find(*each["columns"]):  # a log may call the question otherwise
            groups = [[name] for name in cases.columns if name != "id"]
        for columns in groups:
            rows.update(row for row, case in enumerate(case_hashes(cases, columns)) if case in wanted)
    return rows


def _asked(cell: str) -> str:
    """A conversation's questions, less what only one of a log and its import has: goodbyes and the names of files."""
    turns = decoded(cell)
    texts = [cell]
    if is_conversation(turns):
        with suppress(ValueError):
            texts = [turn.text for turn in read_logged_turns(turns) if is_question(turn) and not is_goodbye(turn)]
    return _FILE.sub("", "\n".join(texts)) or cell


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
