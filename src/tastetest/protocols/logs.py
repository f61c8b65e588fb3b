"""The formats of logs: conversations under any key, OpenTelemetry's spans, Langfuse's exports and Inspect's logs.

This file knows where each format keeps its messages, figures and scores. `conversation.py` reads the messages,
and `traces.py` joins the spans of a trace.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Any

from ..core.call import Call, Message, Reply, ToolCall
from ..core.secrets import without_credentials
from ..core.trial import Score
from .conversation import (
    ALL_EMPTY,
    NO_REPLY,
    as_calls,
    decoded,
    first_of,
    is_conversation,
    is_prefill,
    is_question,
    last_question,
    note_finish_reason,
    own_reply,
    read_logged_reply,
    read_logged_turns,
)
from .parts import MALFORMED, as_count, as_object, as_text, read_arguments, read_error

_QUESTION_KEYS = ("question", "input", "prompt", "query", "user_input", "contents")
_HISTORY_KEY = re.compile(r"history|previous|past|memory", re.IGNORECASE)
_REPLY_KEYS = ("response", "reply", "output", "completion")
_OWN_QUESTION_KEYS = (*_QUESTION_KEYS, "message", "new_message", "user_message")
_OWN_ANSWER_KEYS = (*_REPLY_KEYS, "answer", "content")
_ERROR_KEYS = ("error", "error_str", "error_message", "exception")
_NO_ERROR = ("", "none", "null", "false", "nan", "n/a", "0", "-")
_ID_KEYS = ("id", "trace_id", "request_id", "custom_id")
_FIGURE_KEYS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "latency_s": ("latency_s", "latency"),
    "cost_usd": ("cost_usd", "cost"),
}
_NOT_METADATA = {
    *(*_ID_KEYS, "model", "error", "latency_ms", "usage", "system", "instructions"),
    *(key for keys in _FIGURE_KEYS.values() for key in keys),
}
_NOT_EXTRAS = ("role", "messages", *_OWN_QUESTION_KEYS)
_SEARCH_DEPTH = 3
_LONGEST_METADATA = 10_000
_MODEL_OPERATIONS = (None, "chat", "generate_content", "text_completion")
_NUMBERED_ATTRIBUTE = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(?:function\.)?(\w+)")
_ROLE_OF_SIDE = {"prompt": "user", "completion": "assistant"}
_SPEAKER = re.compile(r"(?:^|\n)(system|developer|user|assistant|tool): ")
_SPAN_METADATA = ("service.name", "gen_ai.conversation.id", "gen_ai.agent.name", "session.id", "user.id")
_TRACE_METADATA = ("name", "userId", "sessionId", "environment", "release", "version", "timestamp")
_LANGFUSE_TRACES = ({"trace", "observations"}, {"id", "observations"}, {"id", "projectId", "timestamp", "input"})
_INSPECT_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
# What a tracer logs for an output that it cannot serialise, such as a stream.
_NO_VALUE = re.compile(r"<[^<>\n]{1,200}>")
_UNKNOWN_LAYOUT = "it is laid out in no known way"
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
    ended_at: float = 0
    follow_up: str = ""
    """What the user said after the last answer."""
    replied_in_answer: bool = False
    """Whether its reply was read from a field `answer`, which other logs use for the expected one."""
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
    """The kinds of the calls that may have been a trace's outcome."""
    is_named: bool = False
    """Whether `--answer-from` matches one of its calls."""
    may_have_answered: bool = False
    """Whether its `error` may be that of a side call, which did not keep the answer from the user."""
    outcome_at: int | None = -1
    """The place of the call that answered the user. None if its `answer` or `error` is from none of them."""

    @property
    def outcome(self) -> Call:
        """The call that answered the user, or one that stands for the app's own answer or error."""
        if self.outcome_at is None:
            return Call("", "", [], {}, 0, error=self.error)
        return self.calls[self.outcome_at]


def read_log(document: Any) -> Iterator[Logged]:
    """The entries in one JSON value: a line, an item of a list, or a whole file."""
    try:
        yield from _read_document(document)
    except MALFORMED:
        yield Logged(problem=_UNKNOWN_LAYOUT)


def _read_document(document: Any) -> Iterator[Logged]:
    if is_conversation(document):
        document = {"messages": document}
    if isinstance(document, list):
        for item in document:
            yield from read_log(item)
    elif not isinstance(document, dict):
        yield Logged(problem="it is not a JSON object")
    elif batches := first_of(document, "resourceSpans", "batches"):
        yield from _read_otlp(batches)
    elif "spans" in document and "traceID" in document:
        yield from _read_jaeger(document)
    elif _is_langfuse_trace(document):
        yield from _read_langfuse_trace(document)
    elif "traceId" in document and "startTime" in document and "type" in document:
        yield _read_lone_observation(document)
    elif "eval" in document and "plan" in document:
        for sample in document.get("samples") or ():
            yield _guarded(_read_inspect_sample, sample, as_text(document["eval"].get("model")))
    elif items := _wrapped_items(document):
        yield from _read_document(items)
    else:
        yield _guarded(_read_record, document)


def _guarded(read: Callable[..., Logged], record: Any, *more: Any) -> Logged:
    """Read a record, or say why it cannot be."""
    try:
        return read(record, *more)
    except ValueError as error:
        problem = str(error)
    except MALFORMED:
        problem = _UNKNOWN_LAYOUT
    return Logged(as_text(first_of(record, *_ID_KEYS)), problem=problem)


# Conversations under any key.


def _wrapped_items(document: dict[str, Any]) -> list[Any] | None:
    """The records in an object such as `{"data": [...]}`, unless the object is a record itself."""
    if first_of(document, *_QUESTION_KEYS, *_REPLY_KEYS, "answer") is not None or _find_turns(document):
        return None
    lists = []
    for value in document.values():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            lists.append(value)
    if len(lists) != 1:
        return None
    return lists[0]


def _find_turns(holder: Any, depth: int = _SEARCH_DEPTH) -> tuple[list[Any], dict[str, Any]] | None:
    """The longest conversation in an object, with the object that holds it. A reply is not searched."""
    found = []
    for key, value in as_object(holder).items():
        if key in (*_REPLY_KEYS, "answer"):
            continue
        value = decoded(value)
        if is_conversation(value):
            found.append((value, holder))
        elif isinstance(value, dict) and depth:
            inner = _find_turns(value, depth - 1)
            if inner:
                found.append(inner)
    return max(found, key=lambda each: len(each[0]), default=None)


def _read_input(logged: Any) -> tuple[list[Message], dict[str, Any]]:
    """The turns of a logged request, and the object that held them."""
    value = decoded(logged)
    if is_conversation(value):
        return read_logged_turns(value), {}
    if isinstance(value, str):
        return read_logged_turns([{"role": "user", "content": value}]), {}
    found = _find_turns(value)
    if found:
        turns, body = found
        answer = first_of(body | value, *_REPLY_KEYS, "answer")
        return _with_new_question(read_logged_turns(turns, body), body, answer), body
    for body in (value, first_of(value, "request", "body")):
        question = first_of(body, *_QUESTION_KEYS, "args")
        if isinstance(question, list) and len(question) == 1 and isinstance(question[0], str):
            question = question[0]
        if question and isinstance(question, str | dict):
            return read_logged_turns([{"role": "user", "content": as_text(question)}], body), body
    raise ValueError("it holds no messages, and no field `question`, `input`, `prompt` or `query`")


def _with_new_question(turns: list[Message], holder: dict[str, Any], logged_answer: Any = None) -> list[Message]:
    """The turns, and then the question that stands beside them if they are only its history."""
    question = first_of(holder, *_OWN_QUESTION_KEYS)
    if not isinstance(question, str) or not question.strip() or is_conversation(decoded(question)):
        return turns
    asked, last = last_question(turns).strip(), turns[-1]
    if is_question(last) and question.strip() in asked:
        return turns
    answer = ""
    with suppress(ValueError):
        answer = read_logged_reply(logged_answer).text.strip()
    is_answered = last.role == "assistant" and (not answer or _ends_with(last, answer))
    keys = [key for key, value in holder.items() if is_conversation(decoded(value))]
    if keys and all(map(_HISTORY_KEY.search, keys)):  # which may have been logged after this turn was added to it
        is_history = not (is_answered and question.strip() == asked)
        is_history &= bool(answer) or question != holder.get("message")  # with no answer, that is a logger's own
    else:  # they are a history if the answer beside them is to a question that they lack
        is_new = question.strip() not in asked and question != holder.get("prompt")
        is_history = is_new and last.role == "assistant" and not is_answered
    return [*turns, Message("user", question)] if is_history else turns


def _ends_with(turn: Message, text: str) -> bool:
    """Whether `text` is the whole turn, or its last paragraphs."""
    return f"\n\n{turn.text.strip()}".endswith(f"\n\n{text.strip()}")


def _read_record(record: dict[str, Any]) -> Logged:
    turns, body = _read_input(record)
    # A last turn that breaks off at the start of some JSON is a prefill.
    ends_in_reply = turns[-1].role == "assistant" and not turns[-1].text.rstrip().endswith(("{", "[", '":'))
    entry = Logged(as_text(first_of(record, *_ID_KEYS)))
    is_traced = as_text(record.get("trace_id")).strip("0")  # a tracer that is off gives only zeros
    if is_traced and _find_turns(record):  # a bare question and answer are no call
        entry.trace_id = as_text(record["trace_id"])
    reply_keys: tuple[str, ...] = _REPLY_KEYS
    if own_reply(turns) is None and record.keys().isdisjoint(_REPLY_KEYS) and "answer" in record:
        reply_keys = ("answer",)
    logged = first_of(record, *reply_keys)
    status = _failed_status(record)
    if "status_code" in as_object(logged):  # as in the results of a batch
        status, logged = _failed_status(logged), logged.get("body")
    model = as_text(record.get("model") or body.get("model") or first_of(decoded(logged), "model"))
    entry.metadata = _metadata_of(record, reply_keys)

    error = next(filter(_is_an_error, [*map(record.get, _ERROR_KEYS), first_of(logged, "error"), status]), None)
    if error:
        _add_failure(entry, turns, model, read_error(error).message)
        # Beside a reply, a word such as "failed" or a field `exception` may be about an order or a user's program.
        is_certain = _is_an_error(record.get("error")) or first_of(logged, "error") or re.search(r"\d|error", status)
        entry.may_have_answered = bool(ends_in_reply or logged) and not is_certain
        return entry
    reply = None
    if logged not in (None, [], {}) and as_text(logged).strip():
        reply = _append_reply(turns, logged)
        entry.replied_in_answer = reply_keys == ("answer",)
    elif not record.keys().isdisjoint(reply_keys) and not ends_in_reply:
        _add_failure(entry, turns, model, NO_REPLY)
        return entry
    _add_turns(entry, turns, model)
    last = entry.calls[-1]
    last.reply = reply or last.reply
    figures = record | as_object(record.get("usage"))
    for name, keys in _FIGURE_KEYS.items():
        _add_figures(last, **{name: first_of(figures, *keys)})
    _add_figures(last, latency_s=_number(record.get("latency_ms"), 1e3))
    if last.reply:
        note_finish_reason(last.reply, first_of(record, "finish_reason", "stop_reason"))
    last.started_at = _time(first_of(record, "timestamp", "created_at"))
    return entry


def _is_an_error(logged: Any) -> bool:
    """Whether a field for an error holds one. Exports have many ways to write that it is empty."""
    if isinstance(logged, dict):
        return any(map(_is_an_error, logged.values()))
    return bool(logged) and as_text(logged).strip().lower() not in _NO_ERROR


def _failed_status(fields: dict[str, Any]) -> str:
    """The status of a request that failed, whose body is then no reply. Empty for any other."""
    for name in ("status_code", "http_status", "status", "http.response.status_code", "http.status_code"):
        status = as_text(fields.get(name))
        if re.fullmatch(r"[45]\d\d|error|failed|failure|timeout", status, re.IGNORECASE):
            return f"its status is {status}"
    return ""


def _metadata_of(record: dict[str, Any], reply_keys: Sequence[str]) -> dict[str, Any]:
    """A record's plain fields, other than its texts and figures."""
    metadata = {}
    for name, value in record.items():
        is_text = name in (*_QUESTION_KEYS, *reply_keys) or is_conversation(decoded(value))
        if name not in _NOT_METADATA and not is_text:
            metadata[name] = value
    return _plain(metadata)


def _append_reply(turns: list[Message], logged: Any) -> Reply:
    """Read a reply that was logged beside the turns, and make it their last."""
    reply, last = read_logged_reply(logged), turns[-1]
    if last.role == "assistant" and _ends_with(last, reply.text):  # it was logged twice
        reply.text = last.text
        return reply
    if is_prefill(last, logged, reply):
        reply.text = turns.pop().text + reply.text
    turns.append(Message("assistant", reply.text, reply.reasoning, reply.tool_calls))
    return reply


def _add_turns(entry: Logged, turns: list[Message], model: str) -> None:
    entry.calls = as_calls(turns, model)
    if not entry.calls or own_reply(turns) is None:
        _add_failure(entry, turns, model, NO_REPLY)
        return
    later = turns[len(entry.calls[-1].messages) :]
    entry.follow_up = "\n\n".join(turn.text for turn in later if is_question(turn))


def _add_failure(entry: Logged, turns: list[Message], model: str, error: str) -> None:
    entry.calls = [*as_calls(turns, model), Call(model, "", turns, {}, 0, error=error)]


# What traces share.


def _add_call(entry: Logged, request: Any, reply: Any, model: Any, started_at: float) -> None:
    call = Call(as_text(model), "", [], {}, started_at)
    entry.calls.append(call)
    if isinstance(request, str) and _SPEAKER.match(request):  # turns that were joined into one text
        _, *pieces = _SPEAKER.split(request)
        request = [{"role": role, "content": text} for role, text in zip(pieces[::2], pieces[1::2], strict=True)]
    elif is_conversation([decoded(request)]):
        request = [decoded(request)]
    try:
        call.messages = _read_input(request)[0]
    except ValueError as problem:
        entry.problem = f"a call's request: {problem}"
    try:
        call.reply = read_logged_reply(reply)
    except ValueError as problem:
        if entry.error:
            call.error = entry.error
        elif reply == "" or str(problem) == ALL_EMPTY:
            call.error = NO_REPLY
        else:
            call.error = UNREADABLE_REPLY
            entry.problem = f"a call's reply: {problem}"


def _own_question(logged: Any) -> str:
    """What a trace's own input asks: its text, its last question, the field that holds it, or else its JSON."""
    value = decoded(logged)
    if value in (None, [], {}):
        return ""
    fields, turns = as_object(value), _own_turns(value)
    named = first_of(fields, *_OWN_QUESTION_KEYS)
    if turns and not (isinstance(named, str) and turns[-1].role == "assistant"):  # or they are its history
        return last_question(_with_new_question(turns, fields))
    if named is not None:
        return _own_question(named)
    if fields.keys() == {"args", "kwargs"} and isinstance(fields["args"], list):  # of a decorated function
        keywords = as_object(fields["kwargs"])
        if not keywords.keys().isdisjoint((*_OWN_QUESTION_KEYS, "messages")):
            return _own_question(keywords)
        arguments = fields["args"] or list(keywords.values())
        if len(arguments) <= 1:
            return _own_question(next(iter(arguments), None))
    return _unquoted(logged)


def _add_own_output(entry: Logged, logged: Any) -> None:
    """Read what the app itself returned, which counts before anything that its calls said."""
    if logged in (None, [], {}) or (isinstance(logged, str) and _NO_VALUE.fullmatch(_unquoted(logged))):
        return
    value = decoded(logged)
    fields = as_object(value)
    named = first_of(fields, *_OWN_ANSWER_KEYS)
    for output in (logged, named):
        with suppress(ValueError):
            reply = read_logged_reply(output)
            if reply.text != as_text(output):  # it is in a provider's form
                entry.answer = reply.text
                return
    turns = _own_turns(value)
    place = own_reply(turns)
    error = next(filter(_is_an_error, [fields.get("error"), _failed_status(fields)]), None)
    if error and not named:
        entry.error = entry.error or read_error(error).message
        return
    if fields.keys() >= {"status_code", "media_type"} and not named:  # a web framework's response, without its body
        return
    if not fields.keys().isdisjoint(_OWN_ANSWER_KEYS):
        answer = as_text(named)
        entry.extras = {name: own for name, own in fields.items() if name not in (*_OWN_ANSWER_KEYS, *_NOT_EXTRAS)}
    elif place is not None:
        answer = turns[place].text
    elif is_conversation(value) or (list(fields) == ["messages"] and turns):  # with no reply in it
        answer = ""
    else:
        answer = _unquoted(logged)
    if answer.strip():
        entry.answer = answer
    else:
        entry.error = entry.error or NO_REPLY


def _own_turns(value: Any) -> list[Message]:
    """The conversation in a trace's input or output. Empty if it has none that can be read."""
    turns = first_of(value, "messages") or value
    if not isinstance(turns, list):
        turns = [turns]
    with suppress(ValueError):
        found = _find_turns({"messages": list(map(_from_langchain, turns))}) or _find_turns(value)
        if found:
            return read_logged_turns(*found)
    return []


def _from_langchain(turn: Any) -> Any:
    """A message that LangChain wrote as a constructor's call or as a pair. Any other stays as it is."""
    match turn:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return fields | {"type": kind.partition("Message")[0]}
        case [str(role), content]:
            return {"role": role, "content": content}
    return turn


def _unquoted(value: Any) -> str:
    """The value as text. A text may have been encoded as JSON once more."""
    if isinstance(value, str) and value.startswith('"'):
        inner = decoded(f"[{value}]")
        if isinstance(inner, list) and len(inner) == 1:
            return as_text(inner[0])
    return as_text(value)


def _add_figures(call: Call, **figures: Any) -> None:
    """Give the reply each figure that it lacks. Some logs write numbers as text."""
    for name, stated in figures.items():
        number = _number(stated)
        if call.reply and number is not None and getattr(call.reply, name) is None:
            setattr(call.reply, name, as_count(number) if name.endswith("tokens") else number)


def _duration(start: float | None, end: float | None) -> float | None:
    if start is None or not end:
        return None
    return round(end - start, 6)


def _number(value: Any, per_unit: float = 1) -> float | None:
    if value is not None and not isinstance(value, bool):
        with suppress(ValueError, TypeError, OverflowError):
            if 0 <= float(value) < math.inf:
                return float(value) / per_unit
    return None


def _time(value: Any) -> float:
    """Seconds since 1970, or 0 if it is not known."""
    with suppress(ValueError, TypeError, OverflowError, OSError):
        return datetime.fromisoformat(value).timestamp()
    return 0


def _plain(fields: dict[str, Any], names: Sequence[str] | None = None) -> dict[str, Any]:
    """The plain values among the fields, or among those with these `names`, and in their `metadata`."""
    if names is not None:
        fields = {name: fields.get(name) for name in names}
    plain = {}
    for name, value in without_credentials(as_object(decoded(fields.get("metadata"))) | fields).items():
        if name != "metadata" and _is_plain(value) and len(as_text(value)) <= _LONGEST_METADATA:
            plain[name] = value
    return plain


def _is_plain(value: Any) -> bool:
    """Whether it is a text, a number, or a list of those."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, str | int | float) for item in value)
    return isinstance(value, str | int | float)


# OpenTelemetry, as OTLP and as Jaeger exports it.


def _read_otlp(batches: list[Any]) -> Iterator[Logged]:
    for batch in batches:
        resource = _attributes(first_of(batch.get("resource"), "attributes"))
        for scope in first_of(batch, "scopeSpans", "instrumentationLibrarySpans") or ():
            for span in scope.get("spans") or ():
                yield from _read_otlp_span(span, resource)


def _read_otlp_span(span: dict[str, Any], resource: dict[str, Any]) -> Iterator[Logged]:
    entry = Logged(span["traceId"], True, as_text(span.get("spanId")), as_text(span.get("parentSpanId")))
    entry.name = as_text(span.get("name"))
    attributes = resource | _attributes(span.get("attributes"))
    for event in span.get("events") or ():  # the messages may be in an event instead
        attributes = _attributes(event.get("attributes")) | attributes
    if span.get("kind") in (2, "SPAN_KIND_SERVER"):
        attributes["span.kind"] = "server"
    status = as_object(span.get("status"))
    if status.get("code") in (2, "STATUS_CODE_ERROR"):
        attributes["error.type"] = status.get("message") or attributes.get("error.type") or "error"
    start, end = _number(span.get("startTimeUnixNano"), 1e9), _number(span.get("endTimeUnixNano"), 1e9)
    return _read_span(entry, attributes, start or 0, _duration(start, end))


def _read_jaeger(trace: dict[str, Any]) -> Iterator[Logged]:
    for span in trace["spans"]:
        entry = Logged(trace["traceID"], True, span["spanID"], name=as_text(span.get("operationName")))
        if span.get("references"):
            entry.parent = span["references"][0]["spanID"]
        start, seconds = _number(span.get("startTime"), 1e6), _number(span.get("duration"), 1e6)
        tags = _attributes(span.get("tags"))
        if tags.get("error") is True or tags.get("otel.status_code") == "ERROR":
            tags["error.type"] = first_of(tags, "otel.status_description", "error.type") or "error"
        yield from _read_span(entry, tags, start or 0, seconds)


def _attributes(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _any_value(pair.get("value")) for pair in pairs or ()}


def _any_value(value: Any) -> Any:
    """Unwrap OTLP's `{"stringValue": ...}` and its like."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return list(map(_any_value, value["arrayValue"].get("values") or ()))
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values"))
    if "intValue" in value:  # it is written as text
        return int(value["intValue"]) if str(value["intValue"]).lstrip("-").isdecimal() else None
    return next(iter(value.values()), None)


def _read_span(entry: Logged, attributes: dict[str, Any], start: float, seconds: float | None) -> Iterator[Logged]:
    """The span's entry, if it is a model's, a tool's, an agent's or a failed request's. Others are passed over."""

    def stated(*names: str) -> Any:
        return first_of(attributes, *(f"gen_ai.{name}" for name in names))

    entry.metadata = _plain(attributes, _SPAN_METADATA)
    entry.error, entry.ended_at = as_text(attributes.get("error.type")), start + (seconds or 0)
    if attributes.get("span.kind") == "server":
        entry.error = entry.error or _failed_status(attributes)
    if stated("operation.name") == "execute_tool":
        result, arguments = stated("tool.call.result"), read_arguments(stated("tool.call.arguments"))
        run = ToolCall(as_text(stated("tool.name")), arguments, id=as_text(stated("tool.call.id")))
        run.result = None if result is None else as_text(result)
        entry.tool_runs, entry.is_tool = [run], bool(run.name)
        yield entry
        return
    numbered = _numbered_turns(attributes)
    request = stated("input.messages", "prompt") or numbered["prompt"]
    reply = stated("output.messages", "completion") or numbered["completion"]
    if stated("operation.name") == "invoke_agent":
        entry.is_root = not entry.parent
        entry.question = _own_question(request)
        _add_own_output(entry, reply)
        if entry.question or entry.answer or entry.error:
            yield entry
    elif stated("operation.name") in _MODEL_OPERATIONS and (request or reply or stated("request.model")):
        system = stated("system_instructions")
        if system:
            request = {"system": decoded(system), "messages": request}
        _add_call(entry, request, reply, stated("request.model", "response.model"), start)
        _add_figures(
            entry.calls[0],
            input_tokens=stated("usage.input_tokens", "usage.prompt_tokens"),
            output_tokens=stated("usage.output_tokens", "usage.completion_tokens"),
            cost_usd=stated("usage.cost"),
            latency_s=seconds,
        )
        if not (request or reply or entry.error):
            entry.problem = "a call's messages were not recorded. Have the tracer capture their content"
        yield entry
    elif entry.error and (not entry.parent or attributes.get("span.kind") == "server"):  # its caller may be untraced
        entry.is_root = not entry.parent
        yield entry


def _numbered_turns(attributes: dict[str, Any]) -> dict[str, list[Any]]:
    """The turns in the older attributes, such as `gen_ai.prompt.0.content`, for the prompt and the completion."""
    turns: dict[str, list[Any]] = {"prompt": [], "completion": []}
    found: dict[tuple[str, int, int], dict[str, Any]] = {}
    for name, value in attributes.items():
        match = _NUMBERED_ATTRIBUTE.fullmatch(name)
        if match:
            side, turn, call, key = match.groups()
            found.setdefault((side, int(turn), -1), {"role": _ROLE_OF_SIDE[side]})
            found.setdefault((side, int(turn), int(call or -1)), {})[key] = value
    for (side, _, call), fields in sorted(found.items()):
        if call < 0:
            turns[side].append(fields)
        else:
            turns[side][-1].setdefault("tool_calls", []).append(fields)
    return turns


# Langfuse.


def _is_langfuse_trace(document: dict[str, Any]) -> bool:
    has_keys = any(document.keys() >= keys for keys in _LANGFUSE_TRACES)
    return has_keys and not isinstance(document.get("observations"), str)  # a sheet may have such a column of notes


def _read_langfuse_trace(document: dict[str, Any]) -> Iterator[Logged]:
    trace = as_object(document.get("trace")) or document
    entry = Logged(as_text(trace["id"]), True, "trace", is_root=True)
    entry.metadata = _plain(trace, (*_TRACE_METADATA, "tags", "metadata"))
    entry.metadata |= _beside_the_question(trace.get("input"))
    scores = _langfuse_scores(document.get("scores") or trace.get("scores") or ())
    entry.scores = scores.get("", {})
    observations = [each for each in document.get("observations") or () if isinstance(each, dict)]
    outputs = [each.get("output") for each in observations if each.get("type") == "GENERATION"]
    if not any(outputs):
        own = _guarded(_read_record, {"input": trace.get("input"), "output": trace.get("output")})
        if own.calls and (own.outcome.reply or trace.get("output") == ""):
            if outputs:
                entry.problem = "its calls have no replies, so only the trace's own input and output were read"
            entry.calls, observations = own.calls, []
            _add_figures(own.calls[-1], latency_s=trace.get("latency"), cost_usd=trace.get("totalCost"))
    parts = [_read_observation(observation, entry.id) for observation in observations]
    for part in parts:
        part.scores = scores.get(part.span, {}) if part.span else {}
    if not _is_only_a_call(trace, observations):
        entry.question = _own_question(trace.get("input"))
        _add_own_output(entry, trace.get("output"))
    if structure := as_object(decoded(trace.get("output"))):
        for call in chain.from_iterable(part.calls for part in parts):
            if call.reply and decoded(call.reply.text) == structure:  # a model's structured answer is kept whole
                entry.answer, entry.error = call.reply.text, ""
    yield entry
    yield from parts


def _beside_the_question(logged: Any) -> dict[str, Any]:
    """The other plain fields of an input that has a field for its question, such as the product that it is about."""
    fields = as_object(decoded(logged))
    if fields.keys().isdisjoint(_OWN_QUESTION_KEYS):
        return {}
    return _plain({name: own for name, own in fields.items() if name not in (*_OWN_QUESTION_KEYS, *_NOT_METADATA)})


def _is_only_a_call(trace: dict[str, Any], observations: Sequence[dict[str, Any]]) -> bool:
    """Whether an SDK's wrapper made the trace of one call. Its input and output are then not the app's own."""
    if len(observations) != 1 or observations[0].get("type") != "GENERATION":
        return False
    return all(trace.get(side) == observations[0].get(side) for side in ("input", "output"))


def _langfuse_scores(logged: Sequence[Any]) -> dict[str, dict[str, Score]]:
    """The scores by their observation's id, or "" for the trace's. Of namesakes, a person's counts, or the latest."""
    scores: dict[str, dict[str, Score]] = {}
    listed = [score for score in logged if isinstance(score, dict)]
    for score in sorted(listed, key=lambda score: (score.get("source") == "ANNOTATION", _time(score.get("timestamp")))):
        value = score.get("value")
        if score.get("dataType") == "CATEGORICAL":
            value = score.get("stringValue")
        own = scores.setdefault(as_text(score.get("observationId")), {})
        own[score["name"]] = Score(value, as_text(score.get("comment")))
    return scores


def _langfuse_tokens(usage: Any, side: str) -> float | None:
    """The `input` or `output` tokens, with those that Langfuse counts apart, such as `input_cached_tokens`."""
    counts = {name: _number(count) or 0 for name, count in as_object(usage).items()}
    if counts.get("total") == counts.get("input", 0) + counts.get("output", 0):  # the others are parts of these
        return counts.get(side)
    own = [count for name, count in counts.items() if side in name and "cost" not in name.lower()]
    return sum(own) if own else None


def _read_lone_observation(observation: dict[str, Any]) -> Logged:
    """An observation from an export without traces. An outermost span may hold its trace's input and output."""
    entry = _read_observation(observation, as_text(observation["traceId"]))
    if not entry.parent and observation["type"] in ("SPAN", "AGENT", "CHAIN") and observation.get("output"):
        entry.question = _own_question(observation.get("input"))
        _add_own_output(entry, observation["output"])
    return entry


def _read_observation(observation: dict[str, Any], trace_id: str) -> Logged:
    entry = Logged(trace_id, True, as_text(observation.get("id")), as_text(observation.get("parentObservationId")))
    request, reply = observation.get("input"), observation.get("output")
    start, end = _time(observation.get("startTime")), _time(observation.get("endTime"))
    entry.name, entry.ended_at = as_text(observation.get("name")), end or start
    if observation.get("level") == "ERROR":
        entry.error = as_text(observation.get("statusMessage")) or "error"
    entry.is_tool = observation.get("type") == "TOOL"
    if entry.is_tool or (observation.get("type") == "SPAN" and reply is not None):
        entry.tool_runs = [ToolCall(entry.name.removeprefix("tool."), read_arguments(request), as_text(reply) or None)]
    elif observation.get("type") == "GENERATION":
        _add_call(entry, request, reply, first_of(observation, "model", "providedModelName"), start)
        usage = first_of(observation, "usageDetails", "usage")
        _add_figures(
            entry.calls[0],
            input_tokens=observation.get("inputUsage") or _langfuse_tokens(usage, "input"),
            output_tokens=observation.get("outputUsage") or _langfuse_tokens(usage, "output"),
            cost_usd=first_of(observation, "totalCost", "calculatedTotalCost") or None,  # 0 means no known price
            latency_s=_duration(start or None, end),
        )
    return entry


# Inspect.


def _read_inspect_sample(sample: dict[str, Any], model: str) -> Logged:
    entry = Logged(as_text(sample["id"]), repeat=sample.get("epoch") or 1)
    entry.metadata = _plain(sample, ("metadata", "target", "choices"))
    turns = read_logged_turns(_with_attachments(sample["messages"], sample.get("attachments") or {}))
    if sample.get("error"):
        _add_failure(entry, turns, model, read_error(sample["error"]).message)
        entry.may_have_answered = bool(first_of(sample.get("output"), "completion"))  # as when a scorer failed
    else:
        _add_turns(entry, turns, model)
        _add_inspect_output(entry, sample, model)
    for name, score in (sample.get("scores") or {}).items():
        values = {name: score["value"]}
        if isinstance(score["value"], dict):
            values = {f"{name}_{key}": value for key, value in score["value"].items()}
        for metric, value in values.items():
            entry.scores[metric] = Score(_inspect_grade(value), score.get("explanation") or "")
    return entry


def _inspect_grade(value: Any) -> float | str:
    if isinstance(value, int | float):
        return float(value)
    return _INSPECT_GRADES.get(as_text(value), as_text(value))


def _add_inspect_output(entry: Logged, sample: dict[str, Any], model: str) -> None:
    last, output = entry.calls[-1], as_object(sample.get("output"))
    entry.answer = as_text(output.get("completion"))
    choices = output.get("choices") or [{}]
    if last.reply and choices[0].get("stop_reason") in ("max_tokens", "model_length"):
        last.reply = replace(last.reply, finish_reason="length")
    usage = as_object(first_of(sample.get("model_usage"), model) or output.get("usage"))
    seconds = output.get("time") if len(entry.calls) == 1 else sample.get("working_time")
    read, written = usage.get("input_tokens"), usage.get("output_tokens")
    if written is not None and usage.get("total_tokens"):  # its input tokens may leave out those from the cache
        read = usage["total_tokens"] - written
    elif read is not None:
        read += (usage.get("input_tokens_cache_read") or 0) + (usage.get("input_tokens_cache_write") or 0)
    _add_figures(last, input_tokens=read, output_tokens=written, latency_s=seconds, cost_usd=usage.get("total_cost"))


def _with_attachments(value: Any, attachments: dict[str, str]) -> Any:
    """Put back the long texts that Inspect stores apart."""
    if isinstance(value, list):
        return [_with_attachments(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _with_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    return value
