"""OpenAI's Chat protocol, which Gemini, Azure, OpenRouter, Mistral, Ollama, vLLM and llama.cpp speak too."""

import json
import re
import sys
import time
from collections.abc import Container, Sequence
from typing import Any

from ..core.call import Attachment, Message, Reply, ToolCall
from .base import ClientProtocol
from .parts import (
    CUT_SHORT,
    MALFORMED,
    RAW_ARGUMENTS,
    UNKNOWN_MEDIA,
    NoAnswer,
    Parts,
    ProviderError,
    as_count,
    as_object,
    as_text,
    event_data,
    filter_reason,
    join_thoughts,
    parse_event,
    read_arguments,
    read_attachment,
    require_text,
    split_cause,
    stated_cost,
    write_event,
)
from .question import PDF, File, Question, Tool, ToolResult, blames_schema, blames_temperature, openai_format

_END_OF_STREAM = "[DONE]"
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_FINISH_REASONS = {"content_filter": "refusal", "function_call": "tool_calls", "model_length": "length"}
_OTHER_OUTPUT = ("audio", "images")  # what a message can hold in place of text
_LINKED_MEDIA = {"image_url": "image/*", "video_url": "video/*", "document_url": "application/pdf"}
# A stream sends these in pieces. Any other text, such as a role or an id, comes whole and may be repeated.
_STREAMED_TEXTS = {"content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript", "data"}

# What a server needs to see again of its own turn. Some refuse the rest, such as `annotations`, in a request.
_FIELDS_TO_SEND_BACK = ("reasoning", "reasoning_content", "reasoning_details", "extra_content", "thought_signature")


class Chat(ClientProtocol):
    endpoint = "/chat/completions"
    path = re.compile(r"/chat/completions$")
    usage_format = "openai", "chat"
    batch_api = "openai"

    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """The turns, and the rest of the body less the model. It never raises."""
        rest = dict(body)
        rest.pop("model", None)
        if not isinstance(rest.get("messages"), list):
            return [], rest
        return [_read_turn(turn) for turn in rest.pop("messages")], rest

    def output_cap(self, body: dict[str, Any]) -> int | None:
        """The stated cap on the output tokens of one choice, under its current name or its older one."""
        cap = as_count(body.get("max_completion_tokens"))
        return as_count(body.get("max_tokens")) if cap is None else cap

    def choices(self, body: dict[str, Any]) -> int:
        """How many choices the request asks for."""
        return as_count(body.get("n")) or 1

    def join_stream(self, text: str) -> Any:
        """The completion that the chunks add up to. ValueError if the stream failed or was cut short."""
        whole: dict[str, Any] = {}
        by_index: dict[int, dict[str, Any]] = {}
        for data in event_data(text):
            if data == _END_OF_STREAM and by_index:
                break
            chunk = parse_event(data)
            try:
                _add_chunk(whole, by_index, chunk)
            except MALFORMED:
                raise ProviderError(chunk) from None
        else:
            # Some servers never send the last line, but a finish reason says as much.
            if not by_index or not all(choice.get("finish_reason") for choice in by_index.values()):
                raise ValueError(CUT_SHORT)
        joined = [_finish_choice(by_index[index]) for index in sorted(by_index)]
        return whole | {"object": "chat.completion", "choices": joined}

    def read_reply(self, reply: Any) -> Reply:
        """The first choice, with the tokens of all. ValueError if the reply holds no answer."""
        try:
            choice = reply["choices"][0]
            if choice.get("finish_reason") == "error":
                raise ProviderError(choice if choice.get("error") else reply)
            answer = _read_choice(choice)
        except MALFORMED:
            raise ProviderError(reply) from None
        _read_usage(answer, as_object(reply.get("usage")))
        if _is_empty(choice, answer):
            problem = f"it has no content, and its finish reason is {choice.get('finish_reason')}"
            if choice.get("finish_reason"):
                raise NoAnswer(problem, answer)
            raise ValueError(problem)
        return answer

    def fallback_model(self, body: dict[str, Any], reply: Any) -> str:
        """The model that a router fell back to, from among the `models` that the request lists."""
        served, listed = as_text(reply.get("model")), body.get("models")
        if not isinstance(listed, list) or served.startswith(body["model"]):
            return ""
        for model in listed:
            if served.startswith(as_text(model)):
                return served
        return ""

    def text_in(self, event: Any) -> str | None:
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            text = delta.get("content")
            if isinstance(text, str) and text and not choice.get("index"):
                return text
            if any(value for key, value in delta.items() if key != "role"):
                return ""
        return None

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        """The reply's text, tool calls, finish reason and tokens as an answer to `body`, in chunks if it streams."""
        heading = {"id": "chatcmpl-tastetest", "created": int(time.time()), "model": body.get("model")}
        message: dict[str, Any] = {"role": "assistant", "content": reply.text}
        for index, call in enumerate(reply.tool_calls):
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            written = {"index": index, "id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(written)
        reason = filter_reason(reply) if reply.finish_reason == "refusal" else reply.finish_reason
        indexes = range(self.choices(body))
        if not body.get("stream"):
            listed = [{"index": index, "message": message, "finish_reason": reason} for index in indexes]
            whole = heading | {"object": "chat.completion", "choices": listed, "usage": _write_usage(reply)}
            return json.dumps(whole).encode()
        chunks: list[dict[str, Any]] = []
        for index in indexes:
            chunks.append({"choices": [{"index": index, "delta": message, "finish_reason": None}]})
            chunks.append({"choices": [{"index": index, "delta": {}, "finish_reason": reason}]})
        if as_object(body.get("stream_options")).get("include_usage"):
            chunks.append({"choices": [], "usage": _write_usage(reply)})
        else:
            # A caller who did not ask for usage may read `choices[0]` of every chunk, so it gets no chunk of its own.
            chunks[-1]["usage"] = _write_usage(reply)
        events = [json.dumps(heading | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return b"".join(map(write_event, [*events, _END_OF_STREAM]))

    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body for `complete()`, without the optional features that this server has refused."""
        write_file = _write_as_image if "file_part" in without else _write_file
        body: dict[str, Any] = {"model": model, "messages": question.turns("text", write_file)}
        system = question.system
        if question.schema and "json_schema" not in without:
            body["response_format"] = {"type": "json_schema", "json_schema": openai_format(question.schema)}
        elif question.schema:
            system = question.system_with_schema()
            if "json_object" not in without:
                body["response_format"] = {"type": "json_object"}
        if system:
            body["messages"].insert(0, {"role": "system", "content": system})
        if question.temperature is not None and "temperature" not in without:
            body["temperature"] = question.temperature
        # With no cap a reasoning model has room, and the cap is not counted against the token limit.
        if question.max_tokens is not None:
            cap_field = "max_tokens" if "max_completion_tokens" in without else "max_completion_tokens"
            body[cap_field] = question.max_tokens
        if question.effort is not None:
            body["reasoning_effort"] = question.effort
        if question.tools:
            body["tools"] = list(map(_write_tool, question.tools))
        return question.with_extra(body)

    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The model's turn, with its reasoning and signatures unchanged, and then a turn for each result."""
        message = reply["choices"][0]["message"]
        turn = {"role": "assistant", "content": message.get("content")}
        for key in _FIELDS_TO_SEND_BACK:
            if message.get(key) is not None:
                turn[key] = message[key]
        calls = _tool_calls(message)
        if calls:
            turn["tool_calls"] = [_write_call(call, result.id) for call, result in zip(calls, results, strict=True)]
        turns = [turn]
        for result in results:
            turns.append({"role": "tool", "tool_call_id": result.id, "content": result.text})
        return turns

    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400 complains of."""
        if blames_temperature(question, body, said):
            return "temperature"
        if question.schema and "response_format" in body and blames_schema(said):
            return str(body["response_format"]["type"])
        if "max_completion_tokens" in body and re.search(r"(?=.*max_completion_tokens).*(un\w+ed|extra)", said):
            return "max_completion_tokens"
        return None


CHAT = Chat()
PROTOCOLS = [CHAT]


def _read_turn(turn: Any) -> Message:
    try:
        role = _ROLES[turn["role"]]
    except MALFORMED:
        return Message("user", as_text(turn))
    content = turn.get("content")
    if isinstance(content, str) and len(turn) == 2:  # only a role and text, as most turns are
        return Message(role, content)
    parts = Parts(thoughts=[_reasoning(turn)])
    parts.add(content, _read_part)
    parts.add(turn.get("refusal"), _read_part)
    parts.add(_tool_calls(turn), _add_tool_call)
    return parts.message(role, as_text(turn.get("tool_call_id")))


def _read_part(parts: Parts, part: Any) -> None:
    kind = as_object(part).get("type")
    if kind in ("text", "refusal"):
        parts.texts.append(require_text(part[kind]))
    elif kind == "thinking":
        parts.thoughts.append(_thinking(part))
    elif kind in _LINKED_MEDIA:
        link = part[kind]
        parts.files.append(read_attachment(link["url"] if isinstance(link, dict) else link, _LINKED_MEDIA[kind]))
    elif kind == "file":
        file = part["file"]
        source = file.get("file_data") or file["file_id"]
        parts.files.append(read_attachment(source, UNKNOWN_MEDIA, file.get("filename")))
    elif kind == "input_audio":
        audio = part["input_audio"]
        parts.files.append(Attachment(f"audio/{audio['format']}", require_text(audio["data"])))
    else:
        parts.texts.append(as_text(part))


def _thinking(part: Any) -> str:
    """The text of Mistral's reasoning, which is a part that holds parts."""
    thinking = part["thinking"]
    if isinstance(thinking, str):
        return thinking
    return join_thoughts([as_text(as_object(passage).get("text", passage)) for passage in thinking])


def _reasoning(message: dict[str, Any]) -> str:
    return as_text(message.get("reasoning") or message.get("reasoning_content"))


def _tool_calls(message: dict[str, Any]) -> Any:
    """A message's tool calls, which older clients and servers give as one `function_call`."""
    if older_form := message.get("function_call"):
        return message.get("tool_calls") or [{"function": older_form}]
    return message.get("tool_calls")


def _add_tool_call(parts: Parts, call: Any) -> None:
    parts.tool_calls.append(_read_tool_call(call))


def _read_tool_call(call: Any) -> ToolCall:
    if call.get("type") == "custom":
        tool, arguments = call["custom"], {RAW_ARGUMENTS: call["custom"]["input"]}
    else:
        tool, arguments = call["function"], read_arguments(call["function"].get("arguments"))
    return ToolCall(require_text(tool["name"]), arguments, id=as_text(call.get("id")))


def _read_choice(choice: Any) -> Reply:
    message = choice.get("message") or {}
    text, reasoning = message.get("content") or message.get("refusal") or "", _reasoning(message)
    if not isinstance(text, str):
        reasoning = reasoning or join_thoughts([_thinking(part) for part in text if part["type"] == "thinking"])
        text = "".join(part["text"] for part in text if part["type"] == "text")
    tool_calls = [_read_tool_call(call) for call in _tool_calls(message) or ()]
    reason, cause = split_cause(choice.get("finish_reason") or "stop")
    if message.get("refusal"):
        reason = "refusal"
    elif tool_calls and reason == "stop":  # as OpenAI says when the tool was forced
        reason = "tool_calls"
    reason = sys.intern(_FINISH_REASONS.get(reason, reason))
    if reason not in ("refusal", "length") and not tool_calls and choice.get("error"):
        raise ProviderError(choice)
    if reason != "refusal":
        cause = ""
    elif not cause:
        cause = _filter_cause(choice)
    return Reply(text, reason, reasoning=reasoning, tool_calls=tool_calls or (), cause=cause)


def _is_empty(choice: dict[str, Any], answer: Reply) -> bool:
    """Whether a choice holds nothing at all, for no stated reason. Empty text is an answer."""
    if answer.finish_reason in ("refusal", "length") or answer.tool_calls:
        return False
    message = choice.get("message") or {}
    return message.get("content") in (None, []) and not any(map(message.get, _OTHER_OUTPUT))


def _filter_cause(choice: dict[str, Any]) -> str:
    """The filters that Azure says it applied, or the reason that OpenRouter passes on."""
    filters = as_object(choice.get("content_filter_results"))
    applied = [name for name, result in filters.items() if as_object(result).get("filtered")]
    return ", ".join(applied) or as_text(choice.get("native_finish_reason"))


def _read_usage(answer: Reply, usage: dict[str, Any]) -> None:
    read, written = as_count(usage.get("prompt_tokens")), as_count(usage.get("completion_tokens"))
    total = as_count(usage.get("total_tokens"))
    if read is not None and total is not None:
        # Gemini charges for reasoning, but counts it only in the total.
        written = max(written or 0, total - read)
    answer.cost_usd = stated_cost(usage)
    details = as_object(usage.get("prompt_tokens_details"))
    cached = details.get("cached_tokens") or usage.get("cached_tokens") or usage.get("num_cached_tokens")
    answer.input_tokens, answer.output_tokens = read, written
    answer.cache_read_tokens = as_count(cached) or 0
    answer.cache_write_tokens = as_count(details.get("cache_write_tokens")) or 0


def _add_chunk(whole: dict[str, Any], by_index: dict[int, dict[str, Any]], chunk: Any) -> None:
    """Add one chunk of a stream: its choices to `by_index`, and its other fields to `whole`."""
    # OpenRouter can follow a cut-off with an error that only says so again.
    if chunk.get("error") and by_index.get(0, {}).get("finish_reason") != "length":
        raise ProviderError(chunk)
    whole.update({key: value for key, value in chunk.items() if value is not None and key != "obfuscation"})
    if usage := as_object(chunk.get("x_groq")).get("usage"):
        whole["usage"] = usage
    for piece in chunk.get("choices") or ():
        if piece.get("finish_reason") == "error":
            raise ProviderError(piece)
        index = as_count(piece.get("index")) or 0
        choice = by_index.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
        _merge(choice, {key: value for key, value in piece.items() if key not in ("delta", "message")})
        _add_delta(choice["message"], piece.get("delta") or {})


def _add_delta(message: dict[str, Any], delta: dict[str, Any]) -> None:
    delta = dict(delta)
    for piece in delta.pop("tool_calls", None) or ():
        _merge(_tool_call_for(message.setdefault("tool_calls", []), piece), piece)
    if isinstance(delta.get("content"), list) or isinstance(message["content"], list):
        message["content"] = _join_parts(message["content"], delta.pop("content", None))
    _merge(message, delta)


def _tool_call_for(calls: list[dict[str, Any]], piece: dict[str, Any]) -> dict[str, Any]:
    """The tool call that a streamed piece continues, or a new one that is added to `calls`.

    The index alone cannot tell, since Gemini gives several whole calls the same index, or none.
    """
    same_index = [call for call in calls if call.get("index") == piece.get("index")]
    if same_index:
        last = same_index[-1]
        has_other_id = piece.get("id") and last.get("id") and piece["id"] != last["id"]
        is_unmarked = piece.get("index") is None and not piece.get("id")
        starts_unmarked_call = is_unmarked and as_object(piece.get("function")).get("name")
        if not has_other_id and not starts_unmarked_call:
            return last
    calls.append({})
    return calls[-1]


def _join_parts(earlier: Any, later: Any) -> list[Any]:
    """Join streamed content that is a list of parts. Mistral streams its reasoning so, and then plain text."""
    parts = _as_parts(earlier)
    for part in _as_parts(later):
        kind = part["type"]
        if not parts or parts[-1]["type"] != kind or kind not in ("text", "thinking"):
            parts.append(part)
        elif kind == "text":
            parts[-1]["text"] += part["text"]
        else:
            parts[-1]["thinking"] = _join_parts(parts[-1]["thinking"], part["thinking"])
    return parts


def _as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Merge a streamed piece into `whole`. Lists and streamed texts are appended, and other values replaced."""
    for key, value in piece.items():
        earlier = whole.get(key)
        if not earlier:
            whole[key] = earlier if value is None else value
        elif isinstance(value, dict):
            _merge(earlier, value)
        elif isinstance(value, list) or (isinstance(value, str) and key in _STREAMED_TEXTS):
            whole[key] += value
        elif value:
            whole[key] = value


def _finish_choice(choice: dict[str, Any]) -> dict[str, Any]:
    for call in choice["message"].get("tool_calls", ()):
        call.pop("index", None)
    return choice


def _write_usage(reply: Reply) -> dict[str, Any]:
    read, written = reply.input_tokens or 0, reply.output_tokens or 0
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {
            "cached_tokens": reply.cache_read_tokens,
            "cache_write_tokens": reply.cache_write_tokens,
        },
    }


def _write_file(file: File) -> dict[str, Any]:
    if file.media_type == PDF:
        # Not the file's own name, which could give the answer away, and is no part of the request's identity.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": file.url}}
    return _write_as_image(file)


def _write_as_image(file: File) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": file.url}}


def _write_tool(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}


def _write_call(call: dict[str, Any], call_id: str) -> dict[str, Any]:
    """A tool call from a reply, in the form that a request takes."""
    written: dict[str, Any] = {"type": "function"}
    for key, value in call.items():
        if key != "index" and value is not None:
            written[key] = value
    function = call.get("function")
    if function:
        written["function"] = function | {"arguments": as_text(function.get("arguments")) or "{}"}
    return written | {"id": call_id}
