"""Turns the trials found in a log into an experiment's rows. What is long waits on disk."""

import pickle
import re
import tempfile
from collections import Counter
from collections.abc import Sequence, Sized
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from ..core.call import total
from ..core.hashing import digest
from ..core.run import MetricRecord, Record, Run
from ..core.scale import Scale
from ..core.secrets import MASKED, without_ciphertext
from ..core.table import MAX_CELL_CHARS, Table, as_text, column_key
from ..core.trial import CRASHED, Output, Score, Trial, Usage
from ..present.imports import Imported
from ..protocols.conversation import NO_REPLY, is_question
from ..protocols.records import UNREADABLE_REPLY, Logged
from ..running.output import answer_text, turn_text, without_reasoning
from ..store.calls import CallsWriter
from ..store.columns import RESERVED, USUAL_METRICS

_MAX_METADATA_COLUMNS = 50
_FIGURES = ("latency_s", "input_tokens", "output_tokens", "cost_usd")
_LONGEST_CELL_IN_MEMORY = 200
_OF_THE_MOMENT = re.compile(r"(?i:time|timestamp|date|status|^ts|^created)$|_at$|_id$|\.id$|[a-z](?:Id|At)$")
_OWN_COLUMNS = {column_key(name) for name in (*RESERVED, "question", "answer", "messages", "follow_up")}


class Spool(Sequence[Any]):
    """A list that is kept in a temporary file, since logs can be larger than memory."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._offsets = [0]

    def append(self, value: Any) -> None:
        if self._file.tell() != self._offsets[-1]:
            self._file.seek(self._offsets[-1])
        self._offsets.append(self._offsets[-1] + self._file.write(pickle.dumps(value)))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        if isinstance(places, range):
            return [self[place] for place in places]
        self._file.seek(self._offsets[places])
        return pickle.loads(self._file.read(self._offsets[places + 1] - self._offsets[places]))


class _Column(Sequence[str]):
    """A column of metadata, with a cell for each of the `rows`. Long cells, such as passages, are kept in a spool."""

    def __init__(self, spool: Spool, rows: Sized) -> None:
        self._spool, self._rows = spool, rows
        self._cells: dict[int, str | int] = {}

    def set(self, row: int, text: str) -> None:
        self._cells[row] = text
        if len(text) > _LONGEST_CELL_IN_MEMORY:
            self._cells[row] = len(self._spool)
            self._spool.append(text)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, range):
            return [self[row] for row in rows]
        cell = self._cells.get(rows, "")
        return cell if isinstance(cell, str) else self._spool[cell]


class Rows:
    """Collects the rows of the experiment, and stores each trial's calls as it comes."""

    def __init__(self, stack: ExitStack, folder: Path, result: Imported) -> None:
        self.calls = CallsWriter(stack, folder)
        self.trials: list[Trial] = []
        self.unknown_fields: Sequence[str] = ()
        self.without_reply_field = 0
        self._result = result
        self._ids: list[str] = []
        self._taken: set[tuple[str, int]] = set()
        self._uses: Counter[tuple[str, int]] = Counter()
        self._questions, self._messages = Spool(stack, folder), Spool(stack, folder)
        self._is_multi_turn = False
        self._models: set[str] = set()
        self._names: dict[str, str] = {}
        self._left_out: set[str] = set()
        self._metadata: dict[str, _Column] = {}
        self._long_cells = Spool(stack, folder)

    def add(self, entry: Logged) -> None:
        case = name = case_id(entry)
        while (case, entry.repeat) in self._taken:
            self._uses[name, entry.repeat] += 1
            case = f"{name}-{self._uses[name, entry.repeat] + 1}"
        self._result.renamed += case != name
        self._taken.add((case, entry.repeat))
        self._ids.append(case)
        turns = _earlier_turns(entry)
        self._questions.append(turns[-1]["content"])
        self._messages.append(as_text(turns))
        self._left_out.update(entry.left_out)
        if entry.unknown_fields:
            self.unknown_fields = entry.unknown_fields
            self.without_reply_field += 1
        self._is_multi_turn |= len(turns) > 1
        self._models.update(call.model for call in entry.calls if call.model)

        trial = as_trial(entry)
        self._add_metadata(entry, trial)
        self.calls.add(case, entry.repeat, entry.calls, answer=trial.output.text, lost=entry.has_unread_tool_calls)
        self.trials.append(trial)
        self._result.rows += 1
        self._result.crashes += trial.output.crashed
        self._result.leaks += MASKED in trial.output.text
        self._result.calls += len(entry.calls)
        for call in entry.calls:
            if call.reply:
                self._result.tool_calls += len(call.reply.tool_calls) + len(call.reply.provider_tool_calls)

    def _add_metadata(self, entry: Logged, trial: Trial) -> None:
        """Sort the fields into scores, columns of the case, and those that describe only this one answer."""
        scores = {self._column(name): score for name, score in entry.scores.items()}
        extras = {"follow_up": entry.follow_up} if entry.follow_up else {}
        for name, value in entry.extras.items():
            if column_key(name) in self._names or len(self._names) < _MAX_METADATA_COLUMNS:
                extras[self._column(name)] = as_text(value)[: MAX_CELL_CHARS // 2]
        for name, value in entry.metadata.items():
            if column_key(name) not in self._names and len(self._names) >= _MAX_METADATA_COLUMNS:
                self._left_out.add(name)
            elif name.lower() in USUAL_METRICS and isinstance(value, int | float):
                scores[self._column(name)] = Score(float(value))
            elif _OF_THE_MOMENT.search(name):
                extras[self._column(name)] = as_text(value)
            else:
                column = self._column(name)
                if column not in self._metadata:
                    self._metadata[column] = _Column(self._long_cells, self.trials)
                self._metadata[column].set(len(self.trials), as_text(value)[: MAX_CELL_CHARS // 2])
        trial.scores = scores
        trial.output.extras = {**(trial.output.extras or {}), **extras} or None

    def _column(self, name: str) -> str:
        """One spelling for all the names that a header would take for the same, and none of our own."""
        key = column_key(name)
        return self._names.setdefault(key, f"log_{name}" if key in _OWN_COLUMNS or not key else name)

    def run(self, source: str) -> Run:
        record = Record("import", datetime.now().astimezone().isoformat(timespec="seconds"), dataset=source)
        record.model = " + ".join(sorted(self._models)) or None
        for name in dict.fromkeys(chain.from_iterable(trial.scores for trial in self.trials)):
            record.metrics[name] = MetricRecord("", Scale())
        columns: dict[str, Sequence[str]] = {"id": self._ids, "question": self._questions}
        if self._is_multi_turn:
            columns["messages"] = self._messages
        columns |= self._metadata
        self._result.metadata = [name for name in self._names.values() if name not in record.metrics]
        self._result.metadata_left_out = sorted(self._left_out)
        return Run(self._result.path.stem, Table(source, columns, range(len(self.trials))), self.trials, record)


def as_trial(entry: Logged) -> Trial:
    last = entry.outcome
    if last.reply:
        output = Output(entry.answer or answer_text(last.reply), finish_reason=last.reply.finish_reason)
    elif entry.answer:
        output = Output(entry.answer, finish_reason="stop")
    else:
        output = Output(error=last.error)
    output = without_reasoning(output)
    if entry.may_have_answered:
        output = Output(error=f"the log does not show whether the user got an answer, despite: {output.error}")
    elif not output.text.strip():  # its user got nothing, whatever the cause
        reason = "" if output.finish_reason in ("", "stop") else f" ({output.finish_reason})"
        output = replace(output, text="", error=output.error or NO_REPLY + reason, finish_reason=CRASHED)
    # A logged conversation has its figures once, on its last reply.
    replies = [call.reply for call in entry.calls if call.reply]
    if entry.figures_of_failure:
        replies.append(entry.figures_of_failure)
    measured = [reply for reply in replies if any(getattr(reply, name) is not None for name in _FIGURES)]
    if any(call.error == UNREADABLE_REPLY for call in entry.calls):  # the sums would lack that call
        measured = []
    usage = Usage(last.model, *(total(measured, name) for name in _FIGURES))
    usage.steps = len(entry.calls)
    return Trial(entry.repeat, output, usage)


def problem_with(entry: Logged) -> str:
    """Why a trial cannot be a row. Empty if it can."""
    if not entry.calls:
        return "it holds no call to a model"
    last = entry.outcome
    if not _question(entry).strip():
        return "it has no question"
    if not entry.answer and last.error == UNREADABLE_REPLY:
        return UNREADABLE_REPLY
    answer = entry.answer or (answer_text(last.reply) if last.reply else "")
    if max(len(answer), sum(len(turn.text) for turn in last.messages)) > MAX_CELL_CHARS // 2:
        return f"it is over the limit of {MAX_CELL_CHARS // 2:,} characters"
    return ""


def case_id(entry: Logged) -> str:
    """The log's id, or else a hash of what was asked, by which `compare` pairs the same case in two logs."""
    if entry.id.strip():
        return entry.id.strip()
    turns = [turn | {"content": without_ciphertext(turn["content"])} for turn in _earlier_turns(entry)]
    return "c" + digest(turns)[:12]


def _question(entry: Logged) -> str:
    turns = _earlier_turns(entry)
    return turns[-1]["content"] if turns else ""


def _earlier_turns(entry: Logged) -> list[dict[str, str]]:
    """What the user and the assistant said, up to the question, in a form that any model takes."""
    turns = []
    for turn in entry.outcome.messages:
        text = turn_text(replace(turn, tool_calls=()) if turn.tool_calls else turn)
        if (is_question(turn) or turn.role == "assistant") and text.strip():
            turns.append({"role": turn.role, "content": text})
    while turns and turns[-1]["role"] != "user":
        turns.pop()
    if entry.question:
        if len(turns) > 1 and turns[-1]["content"] != entry.question:
            said = {call.reply.text for call in entry.calls if call.reply and call is not entry.outcome}
            if turns[-2]["content"] in said:  # the app led this conversation itself, after the user had asked
                turns.clear()
        turns[-1:] = [{"role": "user", "content": entry.question}]
    return turns
