"""What the page can ask of the server. Each method takes plain values, and gives what becomes JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from shlex import join
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..analysis.align import agreement_so_far
from ..core.errors import UsageError
from ..core.secrets import mask
from ..present.blocks import plural
from ..store.files import short_path
from ..store.labels import LABEL, Label
from .cases import cases_data, labels_data, save_cases
from .library import Library, Selection, runs_data
from .steps import Steps
from .verdict import verdict_data

_SENT_AHEAD = 100
Place = Annotated[int, Field(ge=0)]


def queue_data(selection: Selection) -> dict[str, Any]:
    """The next trials of the blind queue, and what the labels so far show."""
    labels = [each.current() for each in selection.labels]
    return {
        "upcoming": selection.queue.upcoming(labels, _SENT_AHEAD),
        "size": selection.queue.size,
        "labelled": sum(label.drawn for own in labels for label in own.values()),
        "lines": list(_findings(selection, labels)),
    }


def _findings(selection: Selection, labels: Sequence[Mapping[int, Label]]) -> Iterator[str]:
    found = agreement_so_far(selection.scoreboards, labels)
    if not found:
        yield "As you label, this shows how often the scores agree with you."
        return
    low, high = found.interval
    yield (
        f"{found.metric} agrees with you on {found.agreed:,} of {plural(found.n, 'answer')}: "
        f"{found.agreed / found.n:.0%} (95% interval {low:.0%} to {high:.0%})."
    )
    yield f"It passed {found.false_passes:,} that you failed, and failed {found.false_fails:,} that you passed."
    if found.assumed_mark is not None:
        yield f"It has no pass mark, so the middle of its scale, {found.assumed_mark:g}, is taken as one."
    if len(selection.runs) > 1:
        command = join(
            [
                "tastetest",
                "compare",
                *(str(short_path(each.run.path or Path())) for each in selection.runs),
                "--truth",
                LABEL,
            ]
        )
        yield f"Label about 50 cases, and Verdict is corrected for its errors. So is: {command}"


class Question(BaseModel, extra="forbid"):
    """The body of every request. `version` is what the page was told when it loaded these `runs`."""

    runs: list[str] = []
    version: str | None = None
    case: Place = 0
    run: Place = 0
    row: Place = 0
    value: Literal["pass", "fail", ""] | None = None
    note: str | None = None
    note_was: str = ""
    drawn: bool = False
    cases: list[Place] = []
    name: str = ""


class Api:
    """One method for each of `ACTIONS`."""

    ACTIONS = ("runs", "verdict", "cases", "labels", "steps", "queue", "label", "dataset")

    def __init__(self, library: Library) -> None:
        self._library = library

    def runs(self, question: Question) -> object:
        return runs_data(self._library.paths())

    def verdict(self, question: Question) -> object:
        version = self._library.version(question.runs)
        selection = self._library.select(question.runs)
        return verdict_data(selection, self._library.corrected(selection)) | {"version": version}

    def cases(self, question: Question) -> object:
        return cases_data(self._selection(question))

    def labels(self, question: Question) -> object:
        return labels_data(self._selection(question))

    def steps(self, question: Question) -> object:
        selection = self._selection(question)
        _check([question.case], len(selection.cases), "case")
        steps = Steps(selection)
        steps.add(question.case)
        return steps.data()

    def queue(self, question: Question) -> object:
        return queue_data(self._selection(question))

    def label(self, question: Question) -> dict[str, Any]:
        selection = self._selection(question)
        _check([question.run], len(selection.runs), "run")
        _check([question.row], len(selection.runs[question.run].keys), "row")
        labels = selection.labels[question.run]
        note = question.note
        if note is not None:
            note = _merged(labels.current().get(question.row, Label()).note, question.note_was, note)
        return asdict(labels.save(question.row, value=question.value, note=note, drawn=question.drawn))

    def dataset(self, question: Question) -> object:
        selection = self._selection(question)
        _check(question.cases, len(selection.cases), "case")
        path = save_cases(selection, question.cases, question.name, self._library.folder.parent / "datasets")
        return {"path": str(short_path(path))}

    def _selection(self, question: Question) -> Selection:
        selection = self._library.select(question.runs)
        if question.version != self._library.version(question.runs):
            raise UsageError("A run's file has changed since this page read it. Reload the page.")
        return selection


def _merged(stored: str, was: str, now: str) -> str:
    """Apply one tab's edit of a note, from `was` to `now`, and keep what another tab has stored since."""
    if stored == mask(was):
        return now
    others, found, rest = stored.rpartition(f"\n{was}")
    return "\n".join(filter(None, [others if found and not rest else stored, now]))


def _check(places: Sequence[int], count: int, noun: str) -> None:
    if any(place >= count for place in places):
        raise UsageError(f"There is no such {noun}. Reload the page.")
