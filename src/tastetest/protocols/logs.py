"""The formats of logs: OpenTelemetry's spans, Langfuse's exports, Inspect's logs, and else plain records.

This file knows where each format keeps its messages, figures and scores. `records.py` reads a plain record,
`conversation.py` reads the messages, and `traces.py` joins the spans of a trace.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from ..core.call import Call, Message, ToolCall
from ..core.trial import Score
from .conversation import ALL_EMPTY, NO_REPLY, is_conversation, last_question, own_reply, read_logged_turns
from .parts import MALFORMED, as_object, as_text, decoded, first_of, read_arguments, read_error
from .records import (
    ID_KEYS,
    NOT_METADATA,
    OWN_QUESTION_KEYS,
    UNREADABLE_REPLY,
    Logged,
    add_failure,
    add_figures,
    add_turns,
    as_figure,
    as_time,
    failed_status,
    find_turns,
    is_an_error,
    plain_fields,
    read_input,
    read_record,
    with_new_question,
    wrapped_items,
)
from .replies import read_logged_reply
from .reply_fields import REPLY_KEYS

_OWN_ANSWER_KEYS = (*REPLY_KEYS, "answer", "content")
_NOT_EXTRAS = ("role", "messages", *OWN_QUESTION_KEYS)
_MODEL_OPERATIONS = (None, "chat", "generate_content", "text_completion")
_NUMBERED_ATTRIBUTE = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(?:function\.)?(\w+)")
_ROLE_OF_SIDE = {"prompt": "user", "completion": "assistant"}
_SPEAKER = re.compile(r"(?:^|\n)(system|developer|user|assistant|tool): ")
_SPAN_METADATA = ("service.name", "gen_ai.conversation.id", "gen_ai.agent.name", "session.id", "user.id")
_TRACE_METADATA = ("name", "userId", "sessionId", "environment", "release", "version", "timestamp")
_LANGFUSE_TRACES = (
    {"trace", "observations"},
    {"id", "observations"},
    *({"id", "timestamp", "input", own} for own in ("projectId", "bookmarked")),
)
_INSPECT_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
# What a tracer logs for an output that it cannot serialise, such as a stream.
_NO_VALUE = re.compile(r"<[^<>\n]{1,200}>")
_UNKNOWN_LAYOUT = "it is laid out in no known way"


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
    elif items := wrapped_items(document):
        yield from _read_document(items)
    else:
        yield _guarded(read_record, document)


def _guarded(read: Callable[..., Logged], record: Any, *more: Any) -> Logged:
    """Read a record, or say why it cannot be."""
    try:
        return read(record, *more)
    except ValueError as error:
        problem = str(error)
    except MALFORMED:
        problem = _UNKNOWN_LAYOUT
    return Logged(as_text(first_of(record, *ID_KEYS)), problem=problem)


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
        call.messages = read_input(request)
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
    named = first_of(fields, *OWN_QUESTION_KEYS)
    if turns and not (isinstance(named, str) and turns[-1].role == "assistant"):  # or they are its history
        return last_question(with_new_question(turns, fields))
    if named is not None:
        return _own_question(named)
    if fields.keys() == {"args", "kwargs"} and isinstance(fields["args"], list):  # of a decorated function
        keywords = as_object(fields["kwargs"])
        if not keywords.keys().isdisjoint((*OWN_QUESTION_KEYS, "messages")):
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
        try:
            reply = read_logged_reply(output)
        except ValueError as problem:
            if str(problem) == ALL_EMPTY:
                entry.error = entry.error or NO_REPLY
                return
            continue
        if reply.text != as_text(output):  # it is in a provider's form
            entry.answer = reply.text
            return
    turns = _own_turns(value)
    place = own_reply(turns)
    error = next(filter(is_an_error, [fields.get("error"), failed_status(fields)]), None)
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
        found = find_turns({"messages": list(map(_from_pair, turns))}) or find_turns(value)
        if found:
            return read_logged_turns(*found)
    return []


def _from_pair(turn: Any) -> Any:
    """A message that is written as its role and its content, as LangChain allows. Any other stays as it is."""
    match turn:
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


def _duration(start: float | None, end: float | None) -> float | None:
    if start is None or not end:
        return None
    return round(end - start, 6)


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
    start, end = as_figure(span.get("startTimeUnixNano"), 1e9), as_figure(span.get("endTimeUnixNano"), 1e9)
    return _read_span(entry, attributes, start or 0, _duration(start, end))


def _read_jaeger(trace: dict[str, Any]) -> Iterator[Logged]:
    for span in trace["spans"]:
        entry = Logged(trace["traceID"], True, span["spanID"], name=as_text(span.get("operationName")))
        if span.get("references"):
            entry.parent = span["references"][0]["spanID"]
        start, seconds = as_figure(span.get("startTime"), 1e6), as_figure(span.get("duration"), 1e6)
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

    entry.metadata = plain_fields(attributes, _SPAN_METADATA)
    entry.error, entry.ended_at = as_text(attributes.get("error.type")), start + (seconds or 0)
    if attributes.get("span.kind") == "server":
        entry.error = entry.error or failed_status(attributes)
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
        add_figures(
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
    entry.metadata = plain_fields(trace, (*_TRACE_METADATA, "tags", "metadata"))
    entry.metadata |= _beside_the_question(trace.get("input"))
    scores = _langfuse_scores(document.get("scores") or trace.get("scores") or ())
    entry.scores = scores.get("", {})
    observations = [each for each in document.get("observations") or () if isinstance(each, dict)]
    outputs = [each.get("output") for each in observations if each.get("type") == "GENERATION"]
    if not any(outputs):
        own = _guarded(read_record, {"input": trace.get("input"), "output": trace.get("output")})
        if own.calls and (own.outcome.reply or trace.get("output") == ""):
            if outputs:
                entry.problem = "its calls have no replies, so only the trace's own input and output were read"
            entry.calls, observations = own.calls, []
            add_figures(own.calls[-1], latency_s=trace.get("latency"), cost_usd=trace.get("totalCost"))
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
    if fields.keys().isdisjoint(OWN_QUESTION_KEYS):
        return {}
    return plain_fields({name: own for name, own in fields.items() if name not in (*OWN_QUESTION_KEYS, *NOT_METADATA)})


def _is_only_a_call(trace: dict[str, Any], observations: Sequence[dict[str, Any]]) -> bool:
    """Whether an SDK's wrapper made the trace of one call. Its input and output are then not the app's own."""
    if len(observations) != 1 or observations[0].get("type") != "GENERATION":
        return False
    return all(trace.get(side) == observations[0].get(side) for side in ("input", "output"))


def _langfuse_scores(logged: Sequence[Any]) -> dict[str, dict[str, Score]]:
    """The scores by their observation's id, or "" for the trace's. Of namesakes, a person's counts, or the latest."""
    scores: dict[str, dict[str, Score]] = {}
    listed = [score for score in logged if isinstance(score, dict)]
    for score in sorted(
        listed, key=lambda score: (score.get("source") == "ANNOTATION", as_time(score.get("timestamp")))
    ):
        value = score.get("value")
        if score.get("dataType") == "CATEGORICAL":
            value = score.get("stringValue")
        own = scores.setdefault(as_text(score.get("observationId")), {})
        own[score["name"]] = Score(value, as_text(score.get("comment")))
    return scores


def _langfuse_tokens(usage: Any, side: str) -> float | None:
    """The `input` or `output` tokens, with those that Langfuse counts apart, such as `input_cached_tokens`."""
    counts = {name: as_figure(count) or 0 for name, count in as_object(usage).items()}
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
    start, end = as_time(observation.get("startTime")), as_time(observation.get("endTime"))
    entry.name, entry.ended_at = as_text(observation.get("name")), end or start
    if observation.get("level") == "ERROR":
        entry.error = as_text(observation.get("statusMessage")) or "error"
    entry.is_tool = observation.get("type") == "TOOL"
    if entry.is_tool or (observation.get("type") == "SPAN" and reply is not None):
        entry.tool_runs = [ToolCall(entry.name.removeprefix("tool."), read_arguments(request), as_text(reply) or None)]
    elif observation.get("type") == "GENERATION":
        _add_call(entry, request, reply, first_of(observation, "model", "providedModelName"), start)
        usage = first_of(observation, "usageDetails", "usage")
        add_figures(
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
    entry.metadata = plain_fields(sample, ("metadata", "target", "choices"))
    turns = read_logged_turns(_with_attachments(sample["messages"], sample.get("attachments") or {}))
    if sample.get("error"):
        add_failure(entry, turns, model, read_error(sample["error"]).message)
        entry.may_have_answered = bool(first_of(sample.get("output"), "completion"))  # as when a scorer failed
    else:
        add_turns(entry, turns, model)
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
    add_figures(last, input_tokens=read, output_tokens=written, latency_s=seconds, cost_usd=usage.get("total_cost"))


def _with_attachments(value: Any, attachments: dict[str, str]) -> Any:
    """Put back the long texts that Inspect stores apart."""
    if isinstance(value, list):
        return [_with_attachments(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _with_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    return value
