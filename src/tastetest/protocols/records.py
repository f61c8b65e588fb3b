"""Reads a plain record of a log: a conversation under any key, with its reply, error, figures and metadata."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ..core.call import Call, Message, Reply, ToolCall
from ..core.secrets import without_credentials
from ..core.table import column_key
from ..core.trial import Score
from . import vercel
from .conversation import (
    ALL_EMPTY,
    NO_REPLY,
    as_calls,
    ends_with,
    is_conversation,
    is_question,
    last_question,
    own_reply,
    read_logged_turns,
    read_tool_calls,
    role_of,
)
from .parts import as_count, as_object, as_text, decoded, first_of, read_error
from .replies import finish_reason_in, is_a_response, is_prefill, note_finish_reason, read_logged_reply
from .reply_fields import REPLY_KEYS, with_reply_gathered

_QUESTION_KEYS = ("question", "input", "prompt", "query", "user_input", "contents")
_PASSAGES_KEY = re.compile(r"(?:contexts?|sources|documents|passages|chunks)$", re.IGNORECASE)
_EXPECTED_KEY = re.compile(r"expect|reference|gold|target|ideal|truth|example", re.IGNORECASE)
_HISTORY_KEY = re.compile(r"history|previous|past|memory", re.IGNORECASE)
OWN_QUESTION_KEYS = (*_QUESTION_KEYS, "message", "new_message", "user_message")
ERROR_KEYS = ("error", "error_str", "error_message", "exception")
_STATUS_KEYS = (
    "status_code",
    "http_status",
    "status",
    "response_status",
    "http.response.status_code",
    "http.status_code",
)
_NO_ERROR = ("", "none", "null", "false", "nan", "n/a", "0", "-", "f")
_TIME_KEYS = ("timestamp", "created_at", "startTime", "start_time", "started_at", "ts", "time", "created")
_CACHE_KEYS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_MOST_SECONDS = 1e11  # a larger time is in a smaller unit
ID_KEYS = ("id", "trace_id", "request_id", "custom_id")
_FIGURE_KEYS = {
    "input_tokens": ("input_tokens", "prompt_tokens", "inputTokens", "promptTokens"),
    "output_tokens": ("output_tokens", "completion_tokens", "outputTokens", "completionTokens"),
    "latency_s": ("latency_s", "latency"),
    "cost_usd": ("cost_usd", "cost", "response_cost", "total_cost", "costUSD", "spend"),
}
_MILLISECOND_KEYS = ("latency_ms", "duration_ms")
FIGURE_FIELDS = {*_MILLISECOND_KEYS, *(key for keys in _FIGURE_KEYS.values() for key in keys)}
NOT_METADATA = {
    *ID_KEYS,
    *FIGURE_FIELDS,
    "model",
    "error",
    "usage",
    "totalUsage",
    "total_tokens",
    "system",
    "instructions",
}
_READ = {*NOT_METADATA, *REPLY_KEYS, *_QUESTION_KEYS, "answer", "metadata"}
_A_TOOL_CALL = re.compile(
    r'": "(?:function_call|tool[_-](?:use|call))"|"toolCallId"|"(?:tool_calls|toolUse|function_?[cC]all)": \[?\{'
)
_LONGEST_LAST_WORD = 80
_SEARCH_DEPTH = 3
_Found = tuple[list[Any], dict[str, Any]]
UNREADABLE_REPLY = "the log holds no readable reply"


@dataclass(slots=True)
class Logged:
    """What a log says of one trial, or a part of it, such as one span."""

    id: str = ""
    is_part: bool = False
    """Whether other entries with this id belong to the same trial."""
    span: str = ""
    parent: str = ""
    name: str = ""
    """The span's name."""
    trace_id: str = ""
    """Of a plain record, which is one call of a trace if other records have the same."""
    is_call: bool = False
    """Whether a plain record holds a request to a model, and not only the user's question and the app's answer."""
    is_root: bool = False
    """Whether it speaks for the whole trace."""
    repeat: int = 1
    calls: list[Call] = field(default_factory=list)
    tool_runs: list[ToolCall] = field(default_factory=list)
    is_tool: bool = False
    """Whether the log says that its run is a tool's. Any other span's run counts only if a model asked for it."""
    question: str = ""
    answer: str = ""
    """This and `question` are the app's own, where a trace states them beside its calls."""
    error: str = ""
    """Why the span failed, or why the user got no answer from the trace."""
    figures_of_failure: Reply | None = None
    """The tokens, latency and cost of a record that has no reply to hold them."""
    ended_at: float = 0
    follow_up: str = ""
    """What the user said after the last answer."""
    replied_in_answer: bool = False
    """Whether its reply was read from a field `answer`, which other logs use for the expected one."""
    unknown_fields: Sequence[str] = ()
    """If a record has no reply and no field for one: its other fields, of which one may hold it."""
    left_out: Sequence[str] = ()
    """A record's nested objects, which get no column."""
    blank: Sequence[str] = ()
    """A record's fields that are there, with no value."""
    metadata: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    """What the app returned beside its answer, such as its sources."""
    scores: dict[str, Score] = field(default_factory=dict)
    wrappers: Collection[str] = ()
    """The spans that were left out because they only wrap another call."""
    problem: str = ""
    """What could not be read."""
    exchanges: int = 1
    """How many separate questions a trace put to a model."""
    kinds: Collection[str] = ()
    """The kinds of the calls that may have been its outcome."""
    is_named: bool = False
    """Whether `--answer-from` matches one of its calls."""
    may_have_answered: bool = False
    """Whether the user may have had an answer despite its error, which may be a side call's or have been retried."""
    has_unread_tool_calls: bool = False
    """Whether it shows no tool call, though a field that was not read has some."""
    passwords: Collection[str] = ()
    """The plain ones that were masked where something named them. The rest of its trial may repeat them."""
    outcome_at: int | None = -1
    """The place of the call that answered the user. None if its `answer` or `error` is from none of them."""

    @property
    def has_tool_calls(self) -> bool:
        """Whether any of its replies calls a tool."""
        return any(call.reply and (call.reply.tool_calls or call.reply.provider_tool_calls) for call in self.calls)

    @property
    def outcome(self) -> Call:
        """The call that answered the user, or one that stands for the app's own answer or error."""
        if self.outcome_at is None:
            return Call("", "", [], {}, 0, error=self.error)
        return self.calls[self.outcome_at]


def wrapped_items(document: dict[str, Any]) -> list[Any] | None:
    """The records in an object such as `{"data": [...]}`, unless the object is a record itself."""
    if first_of(document, *_QUESTION_KEYS, *REPLY_KEYS, "answer") is not None or find_turns(document):
        return None
    lists = []
    for value in document.values():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            lists.append(value)
    if len(lists) != 1:
        return None
    return lists[0]


def find_turns(holder: Any, depth: int = _SEARCH_DEPTH) -> _Found | None:
    """The longest conversation in an object, with the object that holds it. A reply is not searched."""
    found, has_question = [], first_of(holder, *_QUESTION_KEYS) is not None
    for key, value in as_object(holder).items():
        if key in (*REPLY_KEYS, "answer", *ERROR_KEYS):
            continue
        value = decoded(value)
        if is_conversation(value) and (not has_question or _HISTORY_KEY.search(key) or not _is_only_a_reply(value)):
            found.append((value, holder))
        elif isinstance(value, dict) and depth:
            inner = find_turns(value, depth - 1)
            if inner:
                found.append(inner)
    return max(found, key=lambda each: len(each[0]), default=None)


def _is_only_a_reply(turns: list[Any]) -> bool:
    return all(role_of(turn) not in ("user", "system") for turn in turns)


def read_input(logged: Any) -> list[Message]:
    """The turns of a logged request."""
    value = decoded(logged)
    if is_conversation(value):
        return read_logged_turns(value)
    if isinstance(value, str):
        return read_logged_turns([{"role": "user", "content": value}])
    return _read_request(value, find_turns(value))[0]


def _read_request(value: Any, found: _Found | None) -> tuple[list[Message], dict[str, Any]]:
    """The turns in an object, and the object that held them. `found` is what `find_turns` gave for it."""
    if found:
        turns, body = found
        answer = first_of(body | value, *REPLY_KEYS, "answer")
        return with_new_question(read_logged_turns(turns, body), body, answer), body
    for body in (value, first_of(value, "request", "request_body", "body")):
        question = first_of(body, *_QUESTION_KEYS, "args")
        if isinstance(instruction := first_of(body, "instruction"), str) and "output" in body:  # Alpaca's
            question = f"{instruction}\n\n{as_text(question)}".strip()
        has_reply_field = as_object(body).keys() & REPLY_KEYS  # without one, `message` may be a logger's own
        if question is None and has_reply_field:
            question = first_of(body, *OWN_QUESTION_KEYS)
        if isinstance(question, list) and first_of(body, "previous_response_id"):  # only the results of tools
            return read_logged_turns(question, body), body
        if isinstance(question, list) and len(question) == 1 and isinstance(question[0], str):
            question = question[0]
        if question and isinstance(question, str | dict):
            return read_logged_turns([{"role": "user", "content": as_text(question)}], body), body
    raise ValueError("it holds no messages, and no field `question`, `input`, `prompt` or `query`")


def with_new_question(turns: list[Message], holder: dict[str, Any], logged_answer: Any = None) -> list[Message]:
    """The turns, and then the question that stands beside them if they are only its history."""
    question = first_of(holder, *OWN_QUESTION_KEYS)
    if not isinstance(question, str) or not question.strip() or is_conversation(decoded(question)):
        return turns
    asked, last = last_question(turns).strip(), turns[-1]
    if is_question(last) and question.strip() in asked:
        return turns
    answer = ""
    with suppress(ValueError):
        answer = read_logged_reply(logged_answer).text.strip()
    is_answered = last.role == "assistant" and (not answer or ends_with(last.text, answer))
    keys = [key for key, value in holder.items() if is_conversation(decoded(value))]
    if keys and all(map(_HISTORY_KEY.search, keys)):  # which may have been logged after this turn was added to it
        is_history = not (is_answered and question.strip() == asked)
        is_history &= bool(answer) or question != holder.get("message")  # with no answer, that is a logger's own
    else:  # they are a history if the answer beside them is to a question that they lack
        is_new = question.strip() not in asked and question != holder.get("prompt")
        is_history = is_new and last.role == "assistant" and not is_answered
    return [*turns, Message("user", question)] if is_history else turns


def read_record(record: dict[str, Any]) -> Logged:
    """Read a plain record. Raises ValueError if it holds no conversation."""
    record = as_logged = with_reply_gathered(record)
    if vercel.is_result(result := decoded(first_of(record, *REPLY_KEYS))):
        record = record | {name: own for name, own in vercel.figures_of(result).items() if record.get(name) is None}
    found = find_turns(record)
    turns, body = _read_request(record, found)
    entry = Logged(as_text(first_of(record, *ID_KEYS)))
    reply_keys: Sequence[str] = REPLY_KEYS
    if own_reply(turns) is None and record.keys().isdisjoint(REPLY_KEYS) and "answer" in record:
        reply_keys = ["answer"]
    logged = first_of(record, *reply_keys)
    if first_of(decoded(logged), "object") == "list":
        raise ValueError("it is no conversation, but a call for embeddings or the like")
    entry.is_call = len(turns) > 1 or body is not record or "prompt" in record or bool(found)
    if entry.is_call and as_text(record.get("trace_id")).strip("0"):  # a tracer that is off gives only zeros
        entry.trace_id = as_text(record["trace_id"])
    entry.is_call |= is_a_response(logged)
    entry.metadata = plain_fields(body, ("user", "safety_identifier", "metadata"))  # as the providers' APIs take them
    entry.metadata |= _metadata_of(_passages_in_last_turn(found) | as_logged, last_question(turns), reply_keys)
    entry.blank = [name for name, value in record.items() if value in (None, "")]
    _add_outcome(entry, record, turns, _model_of(record, body, decoded(logged)), reply_keys)
    if entry.outcome.reply:
        note_finish_reason(entry.outcome.reply, record, found[0][-1] if found and logged is None else None)
    entry.outcome.started_at = as_time(first_of(record, *_TIME_KEYS))
    _add_figures_of(record, entry)
    _add_own_tool_calls(entry)
    others = {name: value for name, value in as_logged.items() if name not in _READ and value is not body}
    entry.has_unread_tool_calls = not entry.has_tool_calls and _hold_tool_calls(others, found)
    others_inside = {f"metadata.{name}": value for name, value in as_object(record.get("metadata")).items()}
    entry.left_out = [name for name, value in (others | others_inside).items() if value and isinstance(value, dict)]
    if entry.outcome.error == NO_REPLY and record.keys().isdisjoint(reply_keys):
        entry.unknown_fields = list(others)
        # After an answer, a remark that asks nothing may have ended the conversation.
        entry.may_have_answered = len(entry.calls) > 1 and _may_be_a_last_word(last_question(turns))
    return entry


def _model_of(record: dict[str, Any], body: dict[str, Any], reply: Any) -> str:
    """The model that a record, its request or its reply names, in any SDK's words."""
    model = record.get("model") or body.get("model")
    if model and not isinstance(model, dict):
        return as_text(model)
    return as_text(
        first_of(model, "modelId")
        or first_of(reply, "model", "modelId", "modelVersion", "model_version")
        or first_of(first_of(reply, "response_metadata"), "model_name", "model")
    )


def _passages_in_last_turn(found: _Found | None) -> dict[str, Any]:
    """The retrieved passages that an app has stored on its last message."""
    last = as_object(found[0][-1]) if found else {}
    return {name: value for name, value in last.items() if _PASSAGES_KEY.search(name)}


def _hold_tool_calls(fields: dict[str, Any], found: _Found | None) -> bool:
    """Whether any of these fields holds a call that was made, other than the conversation that was read."""
    for name, value in fields.items():
        value = decoded(value)
        is_unread = isinstance(value, list | dict) and value not in (found or ()) and not _EXPECTED_KEY.search(name)
        if is_unread and _A_TOOL_CALL.search(as_text(value)):
            return True
    return False


def _may_be_a_last_word(text: str) -> bool:
    return len(text) <= _LONGEST_LAST_WORD and "?" not in text


def _add_own_tool_calls(entry: Logged) -> None:
    """Count the tool calls that an app has logged beside its answer, unless the turns show some."""
    fields = [entry.metadata.pop(name) for name in list(entry.metadata) if column_key(name) == "toolcalls"]
    logged, reply = next(filter(None, map(decoded, fields)), None), entry.outcome.reply
    if not logged or any(call.reply and call.reply.tool_calls for call in entry.calls):
        return
    if reply and isinstance(logged, list):
        reply.provider_tool_calls = read_tool_calls(logged)
    else:  # as a count, or those of a request that failed
        entry.metadata["log_tool_calls"] = logged


def _add_outcome(
    entry: Logged, record: dict[str, Any], turns: list[Message], model: str, reply_keys: Sequence[str]
) -> None:
    """Give the entry its calls, of which the last has the record's reply, or else its error."""
    # A last turn that breaks off at the start of some JSON is a prefill.
    ends_in_reply = turns[-1].role == "assistant" and not turns[-1].text.rstrip().endswith(("{", "[", '":'))
    logged, status = first_of(record, *reply_keys), failed_status(record)
    choices = first_of(decoded(logged), "choices")
    if finish_reason_in(record, *(choices[:1] if isinstance(choices, list) else ())) == "error":
        status = "its reply ended in an error"
    if "status_code" in as_object(logged):  # as in the results of a batch
        status, logged = failed_status(logged), logged.get("body")
    # The text "[]" is a model's answer, unless the reply was stopped: then it is a sheet's cell for no content.
    is_stopped = finish_reason_in(record) in ("length", "refusal")
    if (decoded(logged) if is_stopped else logged) in ([], {}) or not as_text(logged).strip():
        logged = None

    outcome = as_object(first_of(record, "outcome", "result"))
    inner = outcome.get("error") if logged is None and failed_status(outcome) else None
    error = next(filter(is_an_error, [*map(record.get, ERROR_KEYS), first_of(logged, "error"), status, inner]), None)
    if error:
        add_failure(entry, turns, model, read_error(error).message)
        # Beside a reply, a word such as "failed" or a field `exception` may be about an order or a user's program.
        is_certain = is_an_error(record.get("error")) or first_of(logged, "error") or re.search(r"\d|error", status)
        entry.may_have_answered = bool(ends_in_reply or decoded(logged)) and not is_certain
        return
    reply, asked = None, turns[-1]
    if logged is not None:
        try:
            reply = _append_reply(turns, logged)
        except ValueError as problem:  # it keeps its turns, so that its tool loop is not scored without it
            entry.problem = str(problem)
            add_failure(entry, turns, model, UNREADABLE_REPLY)
            return
        entry.replied_in_answer = "answer" in reply_keys
    if reply is None and not record.keys().isdisjoint(reply_keys) and not ends_in_reply:
        add_failure(entry, turns, model, NO_REPLY)
        return
    add_turns(entry, turns, model)
    if reply and asked.role != "assistant":  # the record is of one turn, and the calls in its history were others'
        start = max((at for at, turn in enumerate(turns) if is_question(turn)), default=0)
        entry.calls = [call for call in entry.calls if len(call.messages) > start]
    last = entry.calls[-1]
    last.reply = reply or last.reply


def _add_figures_of(record: dict[str, Any], entry: Logged) -> None:
    """Give the entry's reply the record's tokens, latency and cost. A request with no reply may have had them too."""
    last = entry.outcome
    if not last.reply:
        entry.figures_of_failure = Reply("")
        last = replace(last, reply=entry.figures_of_failure)
    figures = record | as_object(first_of(record, "totalUsage", "usage"))
    uncached = as_figure(figures.get("input_tokens"))
    if uncached is not None:  # Anthropic counts the cached ones apart
        figures["input_tokens"] = uncached + sum(as_figure(figures.get(name)) or 0 for name in _CACHE_KEYS)
    for name, keys in _FIGURE_KEYS.items():
        add_figures(last, **{name: first_of(figures, *keys)})
    add_figures(last, latency_s=as_figure(first_of(record, *_MILLISECOND_KEYS), 1e3))


def is_an_error(logged: Any) -> bool:
    """Whether a field for an error holds one. Exports have many ways to write that it is empty."""
    if isinstance(logged, dict):
        return any(map(is_an_error, logged.values()))
    return bool(logged) and as_text(logged).strip().lower() not in _NO_ERROR


def failed_status(fields: dict[str, Any]) -> str:
    """The status of a request that failed, whose body is then no reply. Empty for any other."""
    for name in _STATUS_KEYS:
        status = as_text(fields.get(name))
        if re.fullmatch(r"[45]\d\d|error|failed|failure|timeout", status, re.IGNORECASE):
            return f"its status is {status}"
    return ""


def _metadata_of(record: dict[str, Any], question: str, reply_keys: Sequence[str]) -> dict[str, Any]:
    """A record's plain fields, other than its texts and figures."""
    metadata = {}
    for name, value in record.items():
        is_asked = name in _QUESTION_KEYS and (not isinstance(value, str) or value == question)
        is_text = is_asked or name in reply_keys or is_conversation(decoded(value))
        if name not in NOT_METADATA and not is_text:
            metadata[name] = value
    return plain_fields(metadata)


def _append_reply(turns: list[Message], logged: Any) -> Reply | None:
    """Read a reply that was logged beside the turns, and make it their last. None if its turns say nothing."""
    last = turns[-1]
    try:
        reply = Reply(logged) if decoded(logged) in ([], {}) else read_logged_reply(logged)
    except ValueError as problem:
        if str(problem) == ALL_EMPTY:  # as when a filter has blocked it
            return None
        raise
    if last.role == "assistant" and ends_with(last.text, reply.text):  # it was logged twice
        earlier = [(call.id, call.name, call.arguments) for turn in turns[:-1] for call in turn.tool_calls]
        reply.tool_calls = [call for call in reply.tool_calls if (call.id, call.name, call.arguments) not in earlier]
        reply.text = last.text
        return reply
    if is_prefill(last, logged, reply):
        reply.text = turns.pop().text + reply.text
    turns.append(Message("assistant", reply.text, reply.reasoning, reply.tool_calls))
    return reply


def add_turns(entry: Logged, turns: list[Message], model: str) -> None:
    entry.calls = as_calls(turns, model)
    if not entry.calls or own_reply(turns) is None:
        add_failure(entry, turns, model, NO_REPLY)
        return
    later = turns[len(entry.calls[-1].messages) :]
    entry.follow_up = "\n\n".join(turn.text for turn in later if is_question(turn))


def add_failure(entry: Logged, turns: list[Message], model: str, error: str) -> None:
    entry.calls = [*as_calls(turns, model), Call(model, "", turns, {}, 0, error=error)]


def add_figures(call: Call, **figures: Any) -> None:
    """Give the reply each figure that it lacks. Some logs write numbers as text."""
    for name, stated in figures.items():
        number = as_figure(stated.removeprefix("$") if isinstance(stated, str) else stated)
        if call.reply and number is not None and getattr(call.reply, name) is None:
            setattr(call.reply, name, as_count(number) if name.endswith("tokens") else number)


def as_figure(value: Any, per_unit: float = 1) -> float | None:
    if value is not None and not isinstance(value, bool):
        with suppress(ValueError, TypeError, OverflowError):
            if 0 <= float(value) < math.inf:
                return float(value) / per_unit
    return None


def as_time(value: Any) -> float:
    """Seconds since 1970, or 0 if it is not known."""
    if number := as_figure(value):  # first, since some counts of milliseconds also read as a date
        while number > _MOST_SECONDS:
            number /= 1e3
        return number
    with suppress(ValueError, TypeError, OverflowError, OSError):
        return datetime.fromisoformat(value).timestamp()
    return 0


def plain_fields(fields: dict[str, Any], names: Sequence[str] | None = None) -> dict[str, Any]:
    """The plain values among the fields, or among those with these `names`, and in their `metadata`."""
    if names is not None:
        fields = {name: fields.get(name) for name in names}
    plain = {}
    for name, value in without_credentials(as_object(decoded(fields.get("metadata"))) | fields).items():
        if name != "metadata" and _is_plain(value):
            plain[name] = value
    return plain


def _is_plain(value: Any) -> bool:
    """Whether it is a text, a number, or a list, such as that of the passages that were retrieved."""
    return isinstance(value, str | int | float | list)
