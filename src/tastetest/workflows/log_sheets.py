"""The checks by which `score` refuses a log that only `import` would read correctly."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.call import split_reasoning
from ..core.errors import UsageError
from ..core.secret_search import mask_log
from ..core.table import Table
from ..core.trial import CRASHED
from ..protocols.conversation import NO_REPLY
from ..protocols.logs import read_log
from ..protocols.record_groups import RecordGroups
from ..protocols.records import ERROR_KEYS, Logged, failed_status, is_an_error
from ..protocols.replies import is_a_response, is_an_sdks_object
from ..protocols.side_calls import CallKinds
from ..running.dataset import ALIASES
from ..store.columns import ANSWER_COLUMNS
from .log_files import records_in
from .log_rows import as_trial, problem_with


def refuse_traces(table: Table) -> None:
    """Raise if a file that is to be scored as a sheet holds traces, whose calls only `import` can join."""
    if any(entry.is_part for entry in read_log(next(records_in(table), {}))):
        raise _not_answers(table, "traces")


def mask_errors(table: Table) -> None:
    """Mask a sheet's errors, in which a provider may have repeated a key."""
    for name in filter(None, map(table.find, ERROR_KEYS)):
        table.columns[name] = [mask_log(cell) for cell in table.columns[name]]


def refuse_sdk_objects(table: Table, *, has_turns: bool) -> None:
    """Raise if a sheet has responses where its answers should be, or has conversations and no answers."""
    column = table.find(*ANSWER_COLUMNS)
    if column is None:
        if has_turns:
            raise _not_answers(table, "conversations, and no column of answers")
        return
    is_envelope = is_a_response if _has_references(table) else is_an_sdks_object  # a test's JSON may be any
    for row, cell in enumerate(table.columns[column]):
        if cell.startswith(("{", "[")) and is_envelope(cell):
            raise _not_answers(table, f"an SDK's object in place of an answer, in row {table.row_numbers[row]}")


def logs_failures(table: Table) -> bool:
    """Whether a sheet may say of some answers that they stand in for a failed request. A test's cases do not."""
    return bool(table.find(*ERROR_KEYS, "status", "status_code")) and not _has_references(table)


def check_answers(log: Table, answers: Sequence[str] | None) -> dict[int, str]:
    """Raise unless each row of a log that is to be scored as a sheet is a trial, as `import` would read it.

    `answers` are those that the sheet gives, or None if the user has said where they are. Returns the finish
    reason of each row that was cut off, was refused or says that it failed, by its row's number.
    """
    kinds = CallKinds()
    groups, calls, finish_reasons = RecordGroups(kinds), [], {}
    for row, record in enumerate(records_in(log)):
        entry = next(read_log(record), Logged())
        groups.add(row, entry)
        if failed_status(record) or any(is_an_error(record.get(name)) for name in ERROR_KEYS):
            finish_reasons[log.row_numbers[row]] = CRASHED
        if answers is None or problem_with(entry):
            continue
        if entry.may_have_answered:
            raise _not_answers(log, f"a conversation that may or may not have failed, in row {log.row_numbers[row]}")
        if entry.outcome.error == NO_REPLY:
            continue
        output = as_trial(entry).output
        if output.finish_reason in ("length", "refusal"):
            finish_reasons[log.row_numbers[row]] = output.finish_reason
        if output.text.strip() != split_reasoning(answers[row])[0].strip():
            place = f"row {log.row_numbers[row]}"
            raise _not_answers(log, f"a provider's response or a failure in place of an answer, in {place}")
        if entry.is_call:
            calls.append(replace(entry.outcome, model=""))  # a sheet may well hold the answers of several models
            kinds.add(calls[-1])
    if any(len(group) > 1 for group in groups.groups()):
        raise _not_answers(log, "several calls for one answer")
    if len(set(map(kinds.kind_of, calls))) > 1 and not _has_references(log):
        raise _not_answers(log, "several kinds of call, of which some may be side calls")
    return finish_reasons


def _has_references(table: Table) -> bool:
    return bool(table.find("reference", *ALIASES["reference"]))


def _not_answers(table: Table, what: str) -> UsageError:
    return UsageError(
        f"{table.source} holds {what}. Run `tastetest import {table.source} --name NAME`, and then score NAME."
    )
