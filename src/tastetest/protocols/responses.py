"""OpenAI's Responses protocol."""

import json
import re
import time
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ..core.call import Message, Reply, ToolCall
from .base import Charge, ClientProtocol
from .parts import (
    CUT_SHORT,
    MALFORMED,
    RAW_ARGUMENTS,
    UNKNOWN_MEDIA,
    EmptyTurn,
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
    read_error,
    read_turn,
    refusal_cause,
    require_text,
    split_cause,
    stated_cost,
    write_typed_events,
)
from .question import PDF, File, Question, Tool, ToolResult, blames_schema, blames_temperature, openai_format

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TOOL_CALLS = ("function_call", "custom_tool_call")
_TOOL_RESULTS = ("function_call_output", "custom_tool_call_output")
_TOOLS_WITH_NO_STATED_PRICE = ("image_generation_call", "code_interpreter_call")
_STORED_RESPONSE = re.compile(r"/responses/([^/]+)$")
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "refusal"}
_INCOMPLETE_REASONS = {ours: theirs for theirs, ours in _FINISH_REASONS.items()}


class Responses(ClientProtocol):
    endpoint = "/responses"
    path = re.compile(r"/responses$")
    usage_format = "openai", "responses"
    batch_api = "openai"

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        """The body must hold an input, or refer to one that the provider has stored."""
        stored_prompt = as_text(as_object(body.get("prompt")).get("id"))
        if not isinstance(body.get("model"), str):
            return body | {"model": stored_prompt} if stored_prompt else None  # a stored prompt names its model
        if stored_prompt or isinstance(body.get("input"), str | list) or self.uses_stored_state(body):
            return body
        return None

    def uses_stored_state(self, body: dict[str, Any]) -> bool:
        return bool(body.get("previous_response_id") or body.get("conversation"))

    def polled_job(self, path: str) -> str | None:
        found = _STORED_RESPONSE.search(path)
        return found[1] if found else None

    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """The turns, and the rest of the body less the model. It never raises."""
        rest = dict(body)
        rest.pop("model", None)
        turns: list[Message] = []
        if isinstance(rest.get("instructions"), str):
            turns.append(Message("system", rest.pop("instructions")))
        if isinstance(rest.get("input"), str):
            turns.append(Message("user", rest.pop("input")))
        elif isinstance(rest.get("input"), list):
            for item in rest.pop("input"):
                try:
                    turn = _read_item(item)
                except MALFORMED:
                    turn = Message("user", as_text(item))
                _add_turn(turns, turn)
        return turns, rest

    def output_cap(self, body: dict[str, Any]) -> int | None:
        """The stated cap on output tokens."""
        return as_count(body.get("max_output_tokens"))

    def join_stream(self, text: str) -> Any:
        """The response that the last event carries. ValueError if the stream failed or was cut short."""
        items = []
        for event in map(parse_event, event_data(text)):
            try:
                kind = event.get("type")
                if kind == "error" or event.get("error"):
                    raise ProviderError(event)
                if kind == "response.failed" and not _refusal(event["response"]):
                    raise _failure(event["response"])
                if kind == "response.output_item.done":
                    items.append(event["item"])
                elif kind in ("response.completed", "response.incomplete", "response.failed"):
                    # Some servers do not repeat in the last event the items that they have already sent.
                    return event["response"] | {"output": event["response"].get("output") or items}
            except MALFORMED:
                raise ProviderError(event) from None
        raise ValueError(CUT_SHORT)

    def read_reply(self, reply: Any) -> Reply:
        """The answer in a response. ValueError if it holds none.

        A background response that has not ended has no text, and its finish reason is `queued` or `in_progress`.
        """
        try:
            answer = _read_answer(reply)
        except MALFORMED:
            raise ProviderError(reply) from None
        usage = as_object(reply.get("usage"))
        details = as_object(usage.get("input_tokens_details"))
        answer.input_tokens = as_count(usage.get("input_tokens"))
        answer.output_tokens = as_count(usage.get("output_tokens"))
        answer.cache_read_tokens = as_count(details.get("cached_tokens")) or 0
        answer.cache_write_tokens = as_count(details.get("cache_write_tokens")) or 0
        answer.cost_usd = stated_cost(usage)
        if answer.finish_reason in ("queued", "in_progress"):
            answer.job = as_text(reply.get("id"))
        answer.provider_tool_calls = _provider_tool_calls(reply.get("output"))
        if answer.finish_reason == "stop" and all(item["type"] == "reasoning" for item in reply["output"]):
            raise EmptyTurn(answer)
        return answer

    def text_in(self, event: Any) -> str | None:
        kind = as_text(event.get("type"))
        if kind == "response.output_text.delta":
            return as_text(event.get("delta"))
        return "" if kind.endswith(".delta") else None

    def charges(self, body: dict[str, Any], reply: Any, answer: Reply) -> list[Charge]:
        """The tokens, and each use of the provider's own tools, which the usage leaves out."""
        charges = super().charges(body, reply, answer)
        if not charges or not answer.provider_tool_calls:
            return charges
        units = dict(charges[0].units)
        for item in map(as_object, reply["output"]):
            kind = item.get("type")
            if kind == "web_search_call" and as_object(item.get("action")).get("type", "search") == "search":
                units["web_searches"] = units.get("web_searches", 0) + 1
            elif kind == "file_search_call":
                units["storage_searches"] = units.get("storage_searches", 0) + 1
            elif kind in _TOOLS_WITH_NO_STATED_PRICE:
                charges.append(Charge({}))
        return [charges[0]._replace(units=units), *charges[1:]]

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        """The reply's text, finish reason and tokens as an answer to `body`, in events if it asks for a stream."""
        is_complete = reply.finish_reason in ("stop", "tool_calls")
        status = "completed" if is_complete else "incomplete"
        reason = _INCOMPLETE_REASONS.get(reply.finish_reason, reply.finish_reason)
        if reply.finish_reason == "refusal":
            reason = filter_reason(reply)
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        response = {
            "id": "resp_tastetest",
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model"),
            "status": status,
            "incomplete_details": None if is_complete else {"reason": reason},
            "output": [
                {"id": "msg_tastetest", "type": "message", "role": "assistant", "status": status, "content": [part]}
            ],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _write_usage(reply),
        }
        if not body.get("stream"):
            return json.dumps(response).encode()
        events = _write_events(response)
        for number, event in enumerate(events):
            event["sequence_number"] = number
        return write_typed_events(events)

    def write_request(self, model: str, question: Question, without: Container[str] = ()) -> dict[str, Any]:
        """The body for `complete()`, without the optional features that this server has refused."""
        items = []
        for turn in question.messages:
            items += _from_chat(turn)
        turns = replace(question, messages=items).turns("input_text", _write_file)
        body: dict[str, Any] = {"model": model, "input": turns, "store": False}
        if question.schema and "json_schema" not in without:
            body["text"] = {"format": {"type": "json_schema", **openai_format(question.schema)}}
        elif question.schema:
            if "json_object" not in without:
                body["text"] = {"format": {"type": "json_object"}}
            # JSON mode looks for the word JSON in the input, and not in the instructions.
            turns.insert(0, {"role": "system", "content": question.system_with_schema()})
        if question.system and not (question.schema and "json_schema" in without):
            body["instructions"] = question.system
        if question.temperature is not None and "temperature" not in without:
            body["temperature"] = question.temperature
        if question.max_tokens is not None:
            body["max_output_tokens"] = question.max_tokens
        if question.effort is not None:
            body["reasoning"] = {"effort": question.effort}
        if question.tools:
            body["tools"] = list(map(_write_tool, question.tools))
            if "encrypted_content" not in without:
                body["include"] = ["reasoning.encrypted_content"]
        return question.with_extra(body)

    def write_step(self, reply: Any, results: Sequence[ToolResult]) -> list[dict[str, Any]]:
        """The model's items, its encrypted reasoning included, unchanged, and then an item for each result."""
        unmatched = iter(results)
        items = []
        for item in reply["output"]:
            if item["type"] in _TOOL_CALLS:
                items.append(item | {"call_id": next(unmatched).id})
            else:
                items.append(item)
        for result in results:
            items.append({"type": "function_call_output", "call_id": result.id, "output": result.text})
        return items

    def refused_feature(self, question: Question, body: dict[str, Any], said: str) -> str | None:
        """The optional feature of a `write_request` body that a 400 complains of."""
        if blames_temperature(question, body, said):
            return "temperature"
        output_format = as_object(body.get("text")).get("format")
        if question.schema and output_format and blames_schema(said):
            return str(output_format["type"])
        if "include" in body and "encrypted content is not supported" in said:
            return "encrypted_content"
        return None


RESPONSES = Responses()
PROTOCOLS = [RESPONSES]


def _add_turn(turns: list[Message], turn: Message) -> None:
    """Add an item's turn, merging the assistant's reasoning, text and tool calls into one as other protocols do."""
    follows_assistant = bool(turns) and turns[-1].role == "assistant"
    if turn.role != "assistant" or not follows_assistant or (turn.text and turns[-1].text):
        turns.append(turn)
        return
    last = turns[-1]
    last.text += turn.text
    last.reasoning = join_thoughts([last.reasoning, turn.reasoning])
    last.tool_calls = [*last.tool_calls, *turn.tool_calls] or ()
    last.files = [*last.files, *turn.files] or ()


def _read_item(item: Any) -> Message:
    kind = item.get("type") or "message"
    if kind == "message":
        return read_turn(_ROLES[item["role"]], item["content"], _read_part)
    if kind == "reasoning":
        return Message("assistant", reasoning=_reasoning(item))
    if kind in _TOOL_CALLS:
        return Message("assistant", tool_calls=[_read_tool_call(item)])
    call_id = as_text(item.get("call_id"))
    if kind in _TOOL_RESULTS:
        return read_turn("tool", item["output"], _read_part, call_id)
    if kind.endswith("_output"):
        return Message("tool", as_text(item), tool_call_id=call_id)
    return Message(_ROLES.get(item.get("role"), "assistant"), as_text(item))


def _read_part(parts: Parts, part: Any) -> None:
    kind = as_object(part).get("type")
    if kind in ("input_text", "output_text"):
        parts.texts.append(require_text(part["text"]))
    elif kind == "refusal":
        parts.texts.append(require_text(part["refusal"]))
    elif kind == "input_image":
        parts.files.append(read_attachment(part.get("image_url") or part["file_id"], "image/*"))
    elif kind == "input_file":
        source = part.get("file_data") or part.get("file_url") or part["file_id"]
        parts.files.append(read_attachment(source, UNKNOWN_MEDIA, part.get("filename")))
    else:
        parts.texts.append(as_text(part))


def _reasoning(item: Any) -> str:
    """The text of a reasoning item: a summary from OpenAI's own models, or the reasoning itself from open ones."""
    passages = [*(item.get("summary") or ()), *(item.get("content") or ())]
    return join_thoughts([require_text(passage["text"]) for passage in passages])


def _read_tool_call(item: Any) -> ToolCall:
    is_custom = item["type"] == "custom_tool_call"
    arguments = {RAW_ARGUMENTS: item["input"]} if is_custom else read_arguments(item.get("arguments"))
    return ToolCall(require_text(item["name"]), arguments, id=as_text(item.get("call_id")))


def _provider_tool_calls(output: Any) -> Sequence[ToolCall]:
    """The calls to tools that the provider ran itself, such as web searches."""
    if not isinstance(output, list):
        return ()
    calls = []
    for item in map(as_object, output):
        kind = as_text(item.get("type"))
        if kind.endswith("_call") and kind not in _TOOL_CALLS:
            name = as_text(item.get("name")) or kind.removesuffix("_call")
            arguments = read_arguments(item.get("arguments") or item.get("action") or {})
            result = as_text(item.get("output")) or None
            calls.append(ToolCall(name, arguments, result, as_text(item.get("id"))))
    return calls or ()


def _read_answer(response: Any) -> Reply:
    if cause := _refusal(response):
        return Reply("", "refusal", cause=cause)
    status = response.get("status") or "completed"
    if response.get("error") or status in ("failed", "cancelled"):
        raise _failure(response)
    answer = _read_output(response["output"])
    if status != "completed":
        reason, answer.cause = split_cause(as_object(response.get("incomplete_details")).get("reason") or status)
        answer.finish_reason = _FINISH_REASONS.get(reason, reason)
    return answer


def _refusal(response: Any) -> str | None:
    return refusal_cause(read_error(response)) if response.get("error") else None


def _failure(response: Any) -> ValueError:
    if response.get("error"):
        return ProviderError(response)
    return ValueError(f"the response's status is {response.get('status')}")


def _read_output(items: Any) -> Reply:
    messages, thoughts, tool_calls = [], [], []
    for item in items:
        if item["type"] == "message":
            messages.append(item)
        elif item["type"] == "reasoning":
            thoughts.append(_reasoning(item))
        elif item["type"] in _TOOL_CALLS:
            tool_calls.append(_read_tool_call(item))

    # Commentary is what the model says on its way. It stands for the answer only in a step that has nothing else.
    final = [message for message in messages if message.get("phase") != "commentary"]
    texts, refusals = [], []
    for message in final or messages:
        for part in message["content"]:
            if part["type"] == "output_text":
                texts.append(part["text"])
            elif part["type"] == "refusal":
                refusals.append(part["refusal"])

    answer = Reply("".join(texts) or "".join(refusals), reasoning=join_thoughts(thoughts))
    if tool_calls:
        answer.tool_calls, answer.finish_reason = tool_calls, "tool_calls"
    if refusals:
        answer.finish_reason = "refusal"
    return answer


def _write_usage(reply: Reply) -> dict[str, Any]:
    read, written = reply.input_tokens or 0, reply.output_tokens or 0
    return {
        "input_tokens": read,
        "input_tokens_details": {
            "cached_tokens": reply.cache_read_tokens,
            "cache_write_tokens": reply.cache_write_tokens,
        },
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }


def _write_events(response: dict[str, Any]) -> list[dict[str, Any]]:
    [item] = response["output"]
    [part] = item["content"]
    begun: dict[str, Any] = response | {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    begun_item = item | {"status": "in_progress", "content": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": begun_item},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{response['status']}", "response": response},
    ]


def _from_chat(turn: dict[str, Any]) -> list[dict[str, Any]]:
    """A Chat turn as Responses items. Users write Chat turns, since they cannot know which protocol we will use."""
    role, content = turn.get("role"), turn.get("content")
    if role is None:
        return [turn]
    if isinstance(content, list):
        content = [_part_from_chat(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": turn.get("tool_call_id"), "output": content}]
    calls = []
    for call in turn.get("tool_calls") or ():
        calls.append({"type": "function_call", "call_id": call.get("id"), **as_object(call.get("function"))})
    if calls and not content:
        return calls
    return [{"role": role, "content": content}, *calls]


def _part_from_chat(part: Any, role: str) -> Any:
    kind = as_object(part).get("type")
    if kind == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part.get("text")}
    if kind == "image_url":
        image = as_object(part.get(kind))
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    if kind == "file":
        return {"type": "input_file", **as_object(part.get(kind))}
    return part


def _write_file(file: File) -> dict[str, Any]:
    if file.media_type == PDF:
        return {"type": "input_file", "filename": "document.pdf", "file_data": file.url}
    return {"type": "input_image", "image_url": file.url, "detail": "auto"}


def _write_tool(tool: Tool) -> dict[str, Any]:
    spec = tool.spec
    # Strict is the default here, and it would make the model fill in every optional parameter.
    described = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", **described, "strict": False}
