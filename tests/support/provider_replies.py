"""What the stand-in provider sends in each protocol: a whole reply, and the same reply as a stream of events.

It shares no code with tastetest, so that a mistake in one shows against the other.
"""

import itertools
import json

from support import provider_others as others

_ids = itertools.count(1)


def error(message, code):
    """The body of a failed request."""
    return {"type": "error", "error": {"type": code, "message": message}}


def success(call, reply):
    """The body of an unstreamed reply."""
    read, written = len(call.system + call.text) // 4, len(reply.text or "") // 4
    if reply.reasoning or reply.tool_calls:
        written += len((reply.reasoning or "") + "".join(name + _json(given) for name, given in reply.tool_calls)) // 4
    body = _BODIES[call.protocol](call, reply, read, written)
    if reply.usage is not None:
        body[others.USAGE_FIELDS.get(call.protocol, "usage")] = reply.usage
    return body | (reply.fields or {})


def events(call, reply):
    """A streamed reply, as the bytes of each event."""
    body = success(call, reply)
    if call.protocol == "chat":
        return [*map(_event, _chat_chunks(call, body)), b"data: [DONE]\n\n"]
    if call.protocol == "responses":
        return [_event(event | {"sequence_number": number}) for number, event in enumerate(_response_events(body))]
    if call.protocol in others.STREAMS:
        return others.STREAMS[call.protocol](call, body)
    return list(map(_event, _message_events(body)))


def error_event(call, message):
    """The event by which a stream that has begun reports a failure."""
    if call.protocol == "chat":
        return _event({"error": {"type": "server_error", "message": message}})
    if call.protocol == "responses":
        return _event({"type": "error", "code": "server_error", "message": message, "sequence_number": 0})
    if call.protocol == "gemini":
        return _event(others.gemini_error(503, message))
    if call.protocol == "converse":
        return others.frame("exception", "modelStreamErrorException", {"message": message})
    return _event(error(message, "overloaded_error"))


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text or ""), 5)]


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(call, reply, read, written):
    message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    finish, count = reply.finish, call.body.get("n") or 1
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": _json(given)}}
            for name, given in reply.tool_calls
        ]
        finish = "tool_calls" if finish == "stop" else finish
    return {
        "id": "reply",
        "model": call.body["model"],
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": index, "message": message, "finish_reason": finish} for index in range(count)],
        "usage": {"prompt_tokens": read, "completion_tokens": written * count, "total_tokens": read + written * count},
    }


def _chat_chunks(call, body):
    heading = {"id": body["id"], "model": body["model"], "object": "chat.completion.chunk", "created": 0}
    for choice in body["choices"]:
        for delta in _chat_deltas(choice["message"]):
            yield heading | {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": None}]}
        yield heading | {"choices": [{"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (call.body.get("stream_options") or {}).get("include_usage"):
        yield heading | {"choices": [], "usage": body["usage"]}


def _chat_deltas(message):
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for key in ("reasoning_content", "content", "refusal"):
        for piece in _pieces(message.get(key)):
            yield {key: piece}
    for index, tool_call in enumerate(message.get("tool_calls", ())):
        function = tool_call["function"]
        yield {"tool_calls": [tool_call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in _pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _response(call, reply, read, written):
    cut = {"stop": None, "length": "max_output_tokens"}.get(reply.finish, reply.finish)
    return {
        "id": f"resp_{next(_ids)}",
        "model": call.body["model"],
        "object": "response",
        "created_at": 0,
        "status": "incomplete" if cut else "completed",
        "error": None,
        "incomplete_details": {"reason": cut} if cut else None,
        "output": list(_response_items(reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": len(reply.reasoning or "") // 4},
            "total_tokens": read + written,
        },
    }


def _response_items(reply):
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield {"id": f"rs_{next(_ids)}", "type": "reasoning", "summary": summary, "encrypted_content": "sealed"}
    if reply.text or reply.refusal or not reply.tool_calls:
        part = {"type": "output_text", "text": reply.text or "", "annotations": []}
        if reply.refusal:
            part = {"type": "refusal", "refusal": reply.refusal}
        heading = {"id": f"msg_{next(_ids)}", "type": "message", "status": "completed"}
        yield heading | {"role": "assistant", "content": [part]}
    for name, given in reply.tool_calls:
        heading = {"id": f"fc_{next(_ids)}", "type": "function_call", "status": "completed"}
        yield heading | {"call_id": f"call_{next(_ids)}", "name": name, "arguments": _json(given)}


def _response_events(body):
    begun = body | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(body["output"]):
        empty, fill = _ITEM_STREAMS[item["type"]]
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for event in fill(item):
            yield event | {"item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _reasoning_events(item):
    [part], place = item["summary"], {"summary_index": 0}
    yield {"type": "response.reasoning_summary_part.added", "part": part | {"text": ""}, **place}
    for piece in _pieces(part["text"]):
        yield {"type": "response.reasoning_summary_text.delta", "delta": piece, **place}
    yield {"type": "response.reasoning_summary_text.done", "text": part["text"], **place}
    yield {"type": "response.reasoning_summary_part.done", "part": part, **place}


def _content_events(item):
    [part], place = item["content"], {"content_index": 0}
    key, more = ("refusal", {}) if part["type"] == "refusal" else ("text", {"logprobs": []})
    yield {"type": "response.content_part.added", "part": part | {key: ""}, **place}
    for piece in _pieces(part[key]):
        yield {"type": f"response.{part['type']}.delta", "delta": piece, **place, **more}
    yield {"type": f"response.{part['type']}.done", key: part[key], **place, **more}
    yield {"type": "response.content_part.done", "part": part, **place}


def _argument_events(item):
    for piece in _pieces(item["arguments"]):
        yield {"type": "response.function_call_arguments.delta", "delta": piece}
    yield {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]}


def _message(call, reply, read, written):
    content = [{"type": "thinking", "thinking": "hm", "signature": ""}]
    if reply.reasoning is not None:
        content = [{"type": "thinking", "thinking": reply.reasoning, "signature": "sealed"}] if reply.reasoning else []
    if reply.text or not reply.tool_calls:
        content.append({"type": "text", "text": reply.text or ""})
    for name, given in reply.tool_calls:
        content.append({"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": given})
    reasons = {"stop": "tool_use" if reply.tool_calls else "end_turn", "length": "max_tokens"}
    return {
        "id": "reply",
        "model": call.body["model"],
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "refusal" if reply.refusal else reasons.get(reply.finish, reply.finish),
        "usage": {"input_tokens": read, "output_tokens": written},
    }


def _message_events(body):
    begun = body | {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        empty, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": body["usage"].get("output_tokens", 0)}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def _block_deltas(block):
    """The block's fields as they are when it starts, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
    if block["type"] == "tool_use":
        pieces = ["", *_pieces(_json(block["input"]))]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]


_BODIES = {"chat": _chat, "responses": _response, "messages": _message, **others.BODIES}
_ITEM_STREAMS = {
    "reasoning": ({"summary": []}, _reasoning_events),
    "message": ({"status": "in_progress", "content": []}, _content_events),
    "function_call": ({"status": "in_progress", "arguments": ""}, _argument_events),
}
