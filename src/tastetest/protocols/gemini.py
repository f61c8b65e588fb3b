"""Google's generateContent protocol, on the Gemini API and on Vertex AI."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..core.call import Attachment, Message, Reply, ToolCall
from .base import Charge, Protocol, token_units
from .parts import (
    CUT_SHORT,
    MALFORMED,
    UNKNOWN_MEDIA,
    EmptyTurn,
    NoAnswer,
    Parts,
    ProviderError,
    as_count,
    as_object,
    as_text,
    event_data,
    parse_event,
    read_arguments,
    read_turn,
    require_text,
    write_event,
)

_ROLES = {"model": "assistant", "assistant": "assistant", "system": "system"}
_REFUSALS = re.compile(r"SAFETY|RECITATION|LANGUAGE|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}
_STOP_REASONS = {"length": "MAX_TOKENS", "refusal": "SAFETY"}
_BETWEEN_ITEMS = re.compile(r"[\s,\[]*")
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\b")  # later models are billed for each search


class Gemini(Protocol):
    path = re.compile(
        r"/(?:models|tunedModels|endpoints)/(?P<model>[^/]+):(?:generateContent|(?P<stream>streamGenerateContent))$"
    )
    usage_format = "google", "default"
    usage_field = "usageMetadata"

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        if "contents" not in body:
            return None
        return body | {"model": found["model"], "stream": bool(found["stream"])}

    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        rest = {key: value for key, value in body.items() if key != "model"}
        turns: list[Message] = []
        for name in ("systemInstruction", "system_instruction"):
            if system := rest.pop(name, None):
                turns.append(read_turn("system", as_object(system).get("parts", system), _read_part))
        call_ids = _ToolCallIds()
        for content in _as_list(rest.pop("contents", None)):
            turns += _read_content(content, call_ids)
        return turns, rest

    def output_cap(self, body: dict[str, Any]) -> int | None:
        return as_count(_field(_field(body, "generationConfig"), "maxOutputTokens"))

    def choices(self, body: dict[str, Any]) -> int:
        return as_count(_field(_field(body, "generationConfig"), "candidateCount")) or 1

    def parse(self, content: bytes) -> Any:
        """Parse a response. Without `alt=sse`, a stream is a JSON array of chunks, which is joined too."""
        reply = super().parse(content)
        return _join_chunks(reply) if isinstance(reply, list) else reply

    def join_stream(self, text: str) -> Any:
        # A failure in mid-stream comes as bare JSON after the last event.
        _, found, failure = text.replace("\r\n", "\n").rpartition("\n\n{")
        if found:
            raise ProviderError("{" + failure)
        return _join_chunks(map(parse_event, event_data(text)))

    def events(self, content: bytes) -> Iterator[Any]:
        if content.lstrip().startswith(b"["):
            return _whole_items(content.decode(errors="replace"))
        return super().events(content)

    def text_in(self, event: Any) -> str | None:
        for candidate in event.get("candidates") or ():
            parts = _parts_of(candidate)
            for part in parts:
                if any(part.values()):
                    return "" if candidate.get("index") else _answer_text(parts)
        return None

    def read_reply(self, reply: Any) -> Reply:
        """The first candidate, with the tokens of all. A blocked prompt is a refusal."""
        try:
            if blocked := _block_reason(reply):
                return _with_usage(Reply("", "refusal", cause=blocked), reply)
            if not reply.get("candidates") and "usageMetadata" in reply:
                raise NoAnswer("it has no candidate", _with_usage(Reply(""), reply))
            candidate = reply["candidates"][0]
            answer = _with_usage(_read_candidate(candidate), reply)
            has_files = any("inlineData" in part for part in _parts_of(candidate))
        except MALFORMED:
            raise ProviderError(reply) from None
        if answer.text or answer.tool_calls or has_files or answer.finish_reason in ("length", "refusal"):
            return answer
        if answer.finish_reason == "stop":
            raise EmptyTurn(answer)
        raise NoAnswer(f"it has no content, and its finish reason is {_cause(candidate)}", answer)

    def charges(self, body: dict[str, Any], reply: Any, answer: Reply) -> list[Charge]:
        """The tokens, and the searches that ground an answer, which the usage leaves out."""
        units = token_units(answer)
        if not units:
            return []
        model = as_text(reply.get("modelVersion")).removeprefix("models/")
        searches = sum(call.name == "google_search" for call in answer.provider_tool_calls)
        if searches and _BILLED_BY_PROMPT.match(model or as_text(body.get("model"))):
            units["web_searches"] = 1
        elif searches:
            units["web_searches"] = searches
        usage = reply["usageMetadata"]
        source = reply if _has_media(usage) else None
        return [Charge(units, model, source, _price_context(usage))]

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        parts: list[dict[str, Any]] = []
        if reply.text or not reply.tool_calls:
            parts.append({"text": reply.text})
        for call in reply.tool_calls:
            parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
        candidate = {
            "content": {"role": "model", "parts": parts},
            "finishReason": _STOP_REASONS.get(reply.finish_reason, "STOP"),
        }
        read, written = reply.input_tokens or 0, reply.output_tokens or 0
        usage = {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written}
        if reply.cache_read_tokens:
            usage["cachedContentTokenCount"] = reply.cache_read_tokens
        candidates = [candidate | {"index": index} for index in range(self.choices(body))]
        whole = json.dumps({"candidates": candidates, "usageMetadata": usage, "modelVersion": body.get("model")})
        return write_event(whole) if body.get("stream") else whole.encode()


GEMINI = Gemini()
PROTOCOLS = [GEMINI]


class _ToolCallIds:
    """Gives a tool call and its result the same id: the tool's name, and a number if one turn calls it again.

    The ids on the wire cannot serve, since the model may give none, and apps drop them or add their own.
    """

    def __init__(self) -> None:
        self._unanswered: list[tuple[Any, ToolCall]] = []

    def add_calls(self, calls: Sequence[ToolCall]) -> None:
        """Replace the ids of one turn's calls."""
        self._unanswered = [(call.id, call) for call in calls]
        counts: Counter[str] = Counter()
        for call in calls:
            counts[call.name] += 1
            call.id = call.name if counts[call.name] == 1 else f"{call.name}#{counts[call.name]}"

    def id_for(self, result: dict[str, Any]) -> str:
        """The id of the call that a function's response answers."""
        name = as_text(result.get("name"))
        for place, (wire_id, call) in enumerate(self._unanswered):
            if wire_id and wire_id == result.get("id"):
                del self._unanswered[place]
                return call.id
        for place, (_, call) in enumerate(self._unanswered):
            if call.name == name:
                del self._unanswered[place]
                return call.id
        return name


def _field(holder: Any, name: str) -> Any:
    """A field of a request, which may be written in camelCase or in snake_case."""
    holder = as_object(holder)
    if name in holder:
        return holder[name]
    for key, value in holder.items():
        if key.replace("_", "") == name.lower():
            return value
    return None


def _as_list(value: Any) -> list[Any]:
    """The value as a list, since a request may give one item in place of a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _read_content(content: Any, call_ids: _ToolCallIds) -> list[Message]:
    """Read one content as turns. There may be several, since we record each tool result as a turn of its own."""
    if not isinstance(content, dict) or "parts" not in content:
        return [Message("user", as_text(content))]
    role = _ROLES.get(as_text(content.get("role")), "user")
    turns = []
    for are_results, parts in groupby(_as_list(content["parts"]), _is_result):
        if are_results:
            turns += [_read_result(_field(part, "functionResponse"), call_ids) for part in parts]
            continue
        turns.append(read_turn(role, list(parts), _read_part))
        if turns[-1].tool_calls:
            call_ids.add_calls(turns[-1].tool_calls)
    return turns


def _is_result(part: Any) -> bool:
    return isinstance(_field(part, "functionResponse"), dict)


def _read_result(result: dict[str, Any], call_ids: _ToolCallIds) -> Message:
    response = result.get("response")
    # A response must be an object, so the SDKs wrap what the tool returned.
    if isinstance(response, dict) and list(response) in (["result"], ["output"], ["content"], ["return_value"]):
        [response] = response.values()
    parts = [{"text": as_text(response)}, *_as_list(result.get("parts"))]
    return read_turn("tool", parts, _read_part, call_ids.id_for(result))


def _read_part(parts: Parts, part: Any) -> None:
    if "text" in as_object(part):
        text = require_text(part["text"])
        if part.get("thought"):
            parts.thoughts.append(text)
        else:
            parts.texts.append(text)
    elif call := _field(part, "functionCall"):
        parts.tool_calls.append(_read_tool_call(call))
    elif file := _field(part, "inlineData") or _field(part, "fileData"):
        source = require_text(file.get("data") or _field(file, "fileUri"))
        parts.files.append(Attachment(as_text(_field(file, "mimeType")) or UNKNOWN_MEDIA, source))
    else:
        parts.texts.append(as_text(part))


def _read_tool_call(call: Any) -> ToolCall:
    return ToolCall(require_text(call["name"]), read_arguments(call.get("args")), id=as_text(call.get("id")))


def _parts_of(candidate: Any) -> list[Any]:
    return (candidate.get("content") or {}).get("parts") or []


def _answer_text(parts: list[Any]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _read_candidate(candidate: Any) -> Reply:
    parts, stated = _parts_of(candidate), require_text(candidate.get("finishReason") or "STOP")
    answer = Reply(_answer_text(parts), _FINISH_REASONS.get(stated, stated))
    answer.reasoning = "".join(part.get("text") or "" for part in parts if part.get("thought"))
    answer.tool_calls = [_read_tool_call(part["functionCall"]) for part in parts if "functionCall" in part] or ()
    _ToolCallIds().add_calls(answer.tool_calls)
    answer.provider_tool_calls = _provider_tool_calls(candidate) or ()
    if _REFUSALS.search(stated):
        answer.finish_reason, answer.cause = "refusal", _cause(candidate)
    elif answer.tool_calls and stated == "STOP":
        answer.finish_reason = "tool_calls"
    return answer


def _provider_tool_calls(candidate: Any) -> list[ToolCall]:
    """The searches, page fetches and code runs that Google made for the model."""
    queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries") or ()
    calls = [ToolCall("google_search", {"query": query}) for query in dict.fromkeys(queries) if query]
    for page in as_object(candidate.get("urlContextMetadata")).get("urlMetadata") or ():
        calls.append(ToolCall("url_context", {"url": page.get("retrievedUrl")}, page.get("urlRetrievalStatus")))
    for part in _parts_of(candidate):
        if "executableCode" in part:
            calls.append(ToolCall("code_execution", {"code": part["executableCode"].get("code")}))
        elif "codeExecutionResult" in part and calls:
            calls[-1].result = as_text(part["codeExecutionResult"].get("output"))
    return calls


def _cause(candidate: Any) -> str:
    """Why a candidate ended: its finish reason, the filters that blocked it, and any message."""
    said = [candidate.get("finishReason")]
    for rating in candidate.get("safetyRatings") or ():
        if rating.get("blocked"):
            said.append(rating.get("category"))
    said.append(candidate.get("finishMessage"))
    return ": ".join(as_text(words) for words in said if words)[:500]


def _block_reason(reply: Any) -> str:
    feedback = as_object(reply.get("promptFeedback"))
    return ": ".join(as_text(feedback[name]) for name in ("blockReason", "blockReasonMessage") if feedback.get(name))


def _with_usage(answer: Reply, reply: Any) -> Reply:
    usage = as_object(reply.get("usageMetadata"))
    if as_count(usage.get("promptTokenCount")) is None:
        return answer

    def count(name: str) -> int:  # a count of 0 is left out
        return as_count(usage.get(name)) or 0

    answer.input_tokens = count("promptTokenCount") + count("toolUsePromptTokenCount")
    answer.output_tokens = count("candidatesTokenCount") + count("thoughtsTokenCount")
    answer.cache_read_tokens = count("cachedContentTokenCount")
    return answer


def _has_media(usage: dict[str, Any]) -> bool:
    """Whether any tokens are of audio, images or video, which can have prices of their own."""
    for details in usage.values():
        if isinstance(details, list):
            for detail in details:
                if as_object(detail).get("modality") != "TEXT":
                    return True
    return False


def _price_context(usage: dict[str, Any]) -> dict[str, str]:
    """The service tier, which Vertex states as a type of traffic, such as `ON_DEMAND_FLEX`."""
    stated = as_text(usage.get("serviceTier") or usage.get("trafficType")).lower()
    tier = stated.rpartition("_")[2]
    return {"service_tier": tier} if tier in ("flex", "priority") else {}


def _join_chunks(chunks: Iterable[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    by_index: dict[int, dict[str, Any]] = {}
    for chunk in chunks:
        try:
            if chunk.get("error"):
                raise ProviderError(chunk)
            usage = whole.get("usageMetadata", {}) | chunk.get("usageMetadata", {})
            whole |= chunk | {"usageMetadata": usage}
            for piece in chunk.get("candidates") or ():
                _add_piece(by_index.setdefault(as_count(piece.get("index")) or 0, {}), piece)
        except MALFORMED:
            raise ProviderError(chunk) from None
    has_ended = by_index and all(candidate.get("finishReason") for candidate in by_index.values())
    if not has_ended and not _block_reason(whole):
        raise ValueError(CUT_SHORT)
    return whole | {"candidates": [by_index[index] for index in sorted(by_index)]}


def _add_piece(candidate: dict[str, Any], piece: Any) -> None:
    parts = _parts_of(candidate)
    parts += _parts_of(piece)
    candidate.update({key: value for key, value in piece.items() if value})
    candidate["content"] = {"role": "model", "parts": parts}


def _whole_items(text: str) -> Iterator[Any]:
    """The items of a JSON array whose end may not have come."""
    decoder, place = json.JSONDecoder(), 0
    with suppress(ValueError):
        while gap := _BETWEEN_ITEMS.match(text, place):
            item, place = decoder.raw_decode(text, gap.end())
            yield item
