"""`import`: logs from elsewhere, saved as an ordinary experiment.

`log_files.py` reads the records, this file finds the trials among them, and `log_rows.py` makes their rows.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from ..analysis.overview import overview
from ..core.errors import UsageError, listed
from ..core.hashing import digest
from ..core.passwords import without_logged_passwords
from ..present.imports import Imported, how_to_name
from ..protocols.conversation import NO_REPLY
from ..protocols.record_groups import RecordGroups, join_records
from ..protocols.records import Logged
from ..protocols.side_calls import EVERY_KIND, NOT_NAMED, OTHER_KIND, UNCLEAR_ANSWER, CallKinds, LogSurvey
from ..protocols.traces import join_trace
from ..running.dataset import TWO_ANSWERS
from ..store.files import check_name, claim, short_path
from ..store.runs import save, store_overview
from .log_files import entries_in, name_logs
from .log_overlaps import LogRecord, once_each
from .log_rows import Rows, Spool, case_id, problem_with

_MAIN_SHARE_OF_TRACES = 0.9  # the rest are named and skipped


def import_logs(
    files: Sequence[Path],
    name: str,
    folder: Path,
    sample: int | None = None,
    seed: int = 0,
    encoding: str | None = None,
    answer_from: Sequence[str] = (),
    fields: Mapping[str, str] | None = None,
) -> Imported:
    """Write the conversations in `files`, or a random `sample` of them, as the experiment `name` in `folder`.

    `answer_from` names the calls that answer the user, for a log that does not say. `fields` gives the log's own
    name for a field such as `response`.
    """
    result = Imported(short_path(folder / f"{check_name(name)}.csv"))
    if sample is not None and sample < 1:
        raise UsageError("--sample must be at least 1.")
    if not all(map(str.strip, answer_from)):
        raise UsageError("--answer-from takes a part of a span's name, a model or a system prompt. It cannot be blank.")
    for path in files:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Check the path.")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not claim(stack, folder.parent / "logs", result.path.name.casefold()):
            raise UsageError(f"Another run is writing {result.path}. Choose another --name.")
        for path in (result.path, result.path.with_suffix(".json"), result.path.with_suffix(".calls.jsonl")):
            if path.exists():
                raise UsageError(f"{path} exists, and an experiment is never overwritten. Choose another --name.")

        logs = [(path, entries_in(path, encoding, fields or {})) for path in dict.fromkeys(files)]
        records: Iterable[LogRecord] = ((path, *record) for path, log in logs for record in log)
        if len(logs) > 1:
            records = once_each(records, Spool(stack, folder), result)
        trials = _read_trials(records, CallKinds(answer_from), Spool(stack, folder), result)
        entries = _answered_trials(trials, answer_from, Spool(stack, folder), result)
        if sample:
            entries = _sampled(entries, sample, seed, Spool(stack, folder))
        rows = Rows(stack, folder, result)
        for entry in entries:
            rows.add(entry)
        if answer_from and not result.named:
            raise UsageError(
                "--answer-from would change nothing: no span's name, model or system prompt holds that text, apart "
                "from those of traces with an output of their own. Correct it, or leave it out."
            )
        has_no_answer = not any(trial.output.text for trial in rows.trials)
        if rows.unknown_fields and (has_no_answer or 2 * rows.without_reply_field > len(rows.trials)):
            raise UsageError(
                "Most records have no reply under a name that is known, so nothing was imported. Give the field that "
                f"holds it, as in --column response=FIELD. The log has {listed(rows.unknown_fields)}."
            )
        if not rows.trials or (has_no_answer and len(result.skipped) > result.found):
            why = "; ".join(f"{place}: {problem}" for place, problem in result.skipped[:3]) or "There is none"
            raise UsageError(
                f"No conversation could be read from {', '.join(map(str, files))}. {why}. Give JSON or JSON Lines "
                "with messages, OpenTelemetry's spans, a Langfuse export or an Inspect log. "
                "If it has its own names for fields, pass --column question=FIELD --column response=FIELD. "
                "If it has a message in each row, first gather each conversation's messages in one record."
            )
        run = rows.run(", ".join(map(str, files)))
        run.record.logs = name_logs(files, encoding, folder)
        rows.calls.publish(result.path)
        save(run, result.path)
        with suppress(UsageError):  # such as a label whose meaning is not known
            result.overview = overview(run)
            store_overview(result.path, run.record, result.overview)
    return result


class _Found(NamedTuple):
    """A trial in the logs."""

    place: str
    entry: Logged
    is_trace: bool = False
    unread: Sequence[str] = ()
    """What could not be read in its spans."""


def _read_trials(logs: Iterable[LogRecord], kinds: CallKinds, parts: Spool, result: Imported) -> Iterator[_Found]:
    """The trials of plain records, and then the traces. The parts of either may be in any file."""
    records = RecordGroups(kinds)
    traces: dict[str, list[int]] = {}
    uses: defaultdict[Path, dict[str, str]] = defaultdict(dict)  # the first place of each use of a field `answer`
    for path, place, entry in logs:
        answers = uses[path]
        if entry.replied_in_answer:
            answers.setdefault("alone", place)
        elif "answer" in entry.metadata:
            answers.setdefault("beside", place)
        if len(answers) == 2:
            raise UsageError(TWO_ANSWERS.format(**answers))
        if entry.is_part:
            traces.setdefault(entry.id, []).append(len(parts))
            place = f"{path}, trace {entry.id}"
        else:
            records.add(len(parts), entry)
        if entry.calls and (entry.is_part or entry.is_call):
            kinds.add(entry.outcome, entry.name)
        parts.append((place, entry))
    for group in records.groups():
        places, entries = zip(*map(parts.__getitem__, group), strict=True)
        entry = _without_passwords(join_records(entries, kinds), entries)
        if entry.calls and entry.outcome.reply and not entries[0].trace_id:
            result.retried += sum(not each.outcome.reply for each in entries if each.calls)
        entry.may_have_answered |= len(group) == 1 and records.may_have_been_retried(group[0])
        yield _Found(f"{places[0]} ({entry.id})" if entry.id else places[0], entry)
    for group in traces.values():
        places, spans = zip(*map(parts.__getitem__, group), strict=True)
        if not any(span.calls or span.question or span.tool_runs for span in spans) and spans[0].error:
            problem = f"it failed before any model was asked, so it has no question ({spans[0].error})"
            yield _Found(places[0], Logged(problem=problem), True)
            continue
        entry = _without_passwords(join_trace(spans, kinds), spans)
        unread = [span.problem for span in spans if span.problem and span.span not in entry.wrappers]
        yield _Found(places[0], entry, True, unread)


def _without_passwords(trial: Logged, parts: Iterable[Logged]) -> Logged:
    """A trial without the plain passwords that any of its parts named, since its question or answer may hold them."""
    return without_logged_passwords(trial, [password for part in parts for password in part.passwords])


def _answered_trials(
    trials: Iterable[_Found], answer_from: Sequence[str], spool: Spool, result: Imported
) -> Iterator[Logged]:
    """Each trial that shows its outcome.

    Raises UsageError if plain records are of several kinds, or most traces are unclear: the rest are no fair sample.
    """
    of_records, of_traces = LogSurvey(1), LogSurvey(_MAIN_SHARE_OF_TRACES)
    for trial in trials:
        trial.entry.problem = trial.entry.problem or problem_with(trial.entry)
        (of_traces if trial.is_trace else of_records).add(trial.entry)
        spool.append(trial)

    unclear, has_mixed_records, has_doubtful_trace = [], False, False
    for place, entry, is_trace, unread in spool:
        if not answer_from:
            (of_traces if is_trace else of_records).check(entry)
        if entry.problem in (UNCLEAR_ANSWER, OTHER_KIND):
            unclear.append(place)
            has_mixed_records |= entry.problem == OTHER_KIND and not is_trace
        if entry.problem == NOT_NAMED and not unread:
            result.not_named += 1
            result.kinds_left_out.update(entry.kinds)
        elif entry.problem:
            result.skipped.append((place, unread[-1] if unread else entry.problem))
        else:
            has_doubtful_trace |= entry.may_have_answered and bool(entry.error)
            _count(place, entry, unread, answer_from, result)
            yield entry
    if unclear or has_doubtful_trace:
        result.fix = how_to_name(of_records.kinds + of_traces.kinds, of_traces=bool(of_traces.kinds))
    if has_mixed_records or len(unclear) > result.found:
        raise UsageError(
            f"{len(unclear):,} of {len(unclear) + result.found:,} conversations do not show which call answered the "
            f"user, such as {unclear[0]}, so nothing was imported. {result.fix}"
        )


def _count(place: str, entry: Logged, unread: Sequence[str], answer_from: Sequence[str], result: Imported) -> None:
    """Count a trial that gets a row, and note what its row leaves out."""
    result.found += 1
    if entry.is_named:
        result.named += 1
        if EVERY_KIND not in answer_from:
            result.kinds_named.update(entry.kinds)
    if unread:
        result.incomplete.append((place, unread[0]))
    if entry.has_unread_tool_calls:
        why = "its tool calls are in a form that is not known, so a metric that needs its calls leaves it unscored"
        result.incomplete.append((place, why))
    if entry.may_have_answered:
        why = "it says that it failed, yet it has a reply or the same request was answered nearby"
        if entry.error:
            why = "its error may be that of a side call"
        elif entry.outcome.error == NO_REPLY:
            why = "it ends in a remark that may have needed no reply"
        result.doubtful.append((place, f"{why}, so its row gets no score"))
    if entry.exchanges > 1:
        source = "the last" if answer_from else "the one that waited for the others"
        if entry.answer:
            source = "the trace's own output"
        result.several.append((place, f"it holds {entry.exchanges}, and its row has {source}"))


def _sampled(entries: Iterator[Logged], size: int, seed: int, spool: Spool) -> Iterator[Logged]:
    """A random sample, in the logs' order. It is drawn by id, so that two logs of the same cases give the same one."""
    heap: list[tuple[int, int]] = []
    seen: Counter[tuple[str, int]] = Counter()
    for entry in entries:
        name = case_id(entry)
        seen[name, entry.repeat] += 1
        rank = int(digest(seed, name, seen[name, entry.repeat])[:16], 16)
        if len(heap) < size or rank > heap[0][0]:
            heapq.heappush(heap, (rank, len(spool)))
            spool.append(entry)
        if len(heap) > size:
            heapq.heappop(heap)
    for place in sorted(place for _, place in heap):
        yield spool[place]
