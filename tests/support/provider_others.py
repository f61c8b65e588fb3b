"""What the stand-in provider sends for Gemini, Converse, embeddings, reranking and images, and what it bills.

It shares no code with tastetest or genai-prices, so that a mistake in one shows against the other.
"""

import base64
import itertools
import json
import re
import struct
import zlib

# Dollars for a million tokens of input, and of output.
PRICES = {
    "gpt-4o": (2.5, 10),
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-image-1": (5, 40),
    "text-embedding-3-small": (0.02, 0),
    "text-embedding-3-large": (0.13, 0),
    "rerank-v5.0-pro": (0.05, 0),
    "gemini-2.5-flash": (0.3, 2.5),
    "amazon.nova-pro-v1:0": (0.8, 3.2),
    "claude-haiku-4-5": (1, 5),
}
TOKENS_PER_IMAGE = 1056
IMAGE = base64.b64encode(b"\x89PNG a picture").decode()

_ids = itertools.count(1)


def cost(call, body):
    """What is billed for a reply's body, with no discount for cached tokens. KeyError for a model with no price."""
    usage = body.get("usage") or body.get("usageMetadata") or body["meta"]["billed_units"]
    read = ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount")
    written = ("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount", "thoughtsTokenCount")
    tokens = [sum(usage.get(name, 0) for name in names) for names in (read, written)]
    dollars = sum(count * price for count, price in zip(tokens, PRICES[call.model], strict=True)) / 1e6
    return dollars / 2 if call.batched else dollars


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text or ""), 5)]


def gemini(call, reply, read, written):
    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    if reply.text or not reply.tool_calls:
        parts.append({"text": reply.text or ""})
    parts += [{"functionCall": {"name": name, "args": given}} for name, given in reply.tool_calls]
    finish = "SAFETY" if reply.refusal else {"stop": "STOP", "length": "MAX_TOKENS"}.get(reply.finish, reply.finish)
    thought = len(reply.reasoning or "") // 4
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}],
        "modelVersion": call.model,
        "responseId": f"reply-{next(_ids)}",
        "usageMetadata": {
            "promptTokenCount": read,
            "candidatesTokenCount": written - thought,
            "thoughtsTokenCount": thought,
            "totalTokenCount": read + written,
        },
    }


def gemini_events(call, body):
    [candidate], parts = body["candidates"], []
    for part in candidate["content"]["parts"]:
        parts += [part | {"text": piece} for piece in pieces(part.get("text"))] or [part]
    early = {"usageMetadata": {"promptTokenCount": body["usageMetadata"].get("promptTokenCount", 0)}}
    chunks = [body | early | {"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts[:-1]]
    chunks.append(body | {"candidates": [candidate | {"content": {"role": "model", "parts": parts[-1:]}}]})
    if call.stream_type == "application/json":
        items = [("," if number else "[") + json.dumps(chunk, indent=1) for number, chunk in enumerate(chunks)]
        return [*map(str.encode, items), b"]"]
    return [f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks]


def gemini_error(status, message):
    names = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
    return {"error": {"code": status, "message": message, "status": names.get(status, "UNAVAILABLE")}}


def converse(call, reply, read, written):
    content = []
    if reply.reasoning:
        content.append({"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": "sealed"}}})
    if reply.text or not reply.tool_calls:
        content.append({"text": reply.text or ""})
    for name, given in reply.tool_calls:
        content.append({"toolUse": {"toolUseId": f"tooluse_{next(_ids)}", "name": name, "input": given}})
    reasons = {"stop": "tool_use" if reply.tool_calls else "end_turn", "length": "max_tokens"}
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "content_filtered" if reply.refusal else reasons.get(reply.finish, reply.finish),
        "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
        "metrics": {"latencyMs": 1},
    }


def converse_events(call, body):
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(body["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if tool := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": tool["toolUseId"], "name": tool["name"]}}
            events.append(("contentBlockStart", place | {"start": start}))
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(tool["input"]))]
        elif "text" in block:
            deltas = [{"text": piece} for piece in pieces(block["text"]) or [""]]
        else:
            thought = block["reasoningContent"]["reasoningText"]
            deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(thought["text"])]
            deltas.append({"reasoningContent": {"signature": thought["signature"]}})
        events += [("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    events.append(("messageStop", {"stopReason": body["stopReason"]}))
    events.append(("metadata", {"usage": body["usage"], "metrics": body["metrics"]}))
    return [frame("event", kind, event) for kind, event in events]


def converse_error_type(status):
    names = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
    return names.get(status, "InternalServer") + "Exception"


def frame(message_type, kind, payload):
    """A message of Amazon's binary stream. `message_type` is `event` or `exception`."""
    named = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in named.items()
    )
    content = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + content
    return message + struct.pack(">I", zlib.crc32(message))


def _words(text):
    return set(re.findall(r"\w+", str(text).lower()))


def embeddings(call, reply, read, written):
    """Texts that share words get vectors that are close."""
    data = []
    for index, turn in enumerate(call.turns):
        vector = [0.0] * call.body.get("dimensions", 64)
        for word in _words(turn["content"]):
            vector[zlib.crc32(word.encode()) % len(vector)] = 1.0
        if call.body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    read = _all_tokens(call)
    return {"object": "list", "model": call.model, "data": data, "usage": {"prompt_tokens": read, "total_tokens": read}}


def rerank(call, reply, read, written):
    """As Cohere does. A document's score is the share of the query's words that it has."""
    asked = _words(call.body["query"])
    results = [
        {"index": index, "relevance_score": len(asked & _words(document)) / len(asked)}
        for index, document in enumerate(call.body["documents"])
    ]
    results.sort(key=lambda result: -result["relevance_score"])
    billed = reply.usage or {"input_tokens": _all_tokens(call)}
    return {"id": "ranking", "results": results[: call.body.get("top_n")], "meta": {"billed_units": billed}}


def images(call, reply, read, written):
    count = int(call.body.get("n") or 1)
    usage = {
        "input_tokens": read,
        "input_tokens_details": {"text_tokens": read, "image_tokens": 0},
        "output_tokens": TOKENS_PER_IMAGE * count,
        "total_tokens": read + TOKENS_PER_IMAGE * count,
    }
    return {"created": 0, "data": [{"b64_json": IMAGE}] * count, "usage": usage}


def _all_tokens(call):
    return sum(len(turn["content"]) // 4 + 1 for turn in call.turns)


BODIES = {"gemini": gemini, "converse": converse, "embeddings": embeddings, "rerank": rerank, "images": images}
STREAMS = {"gemini": gemini_events, "converse": converse_events}
USAGE_FIELDS = {"gemini": "usageMetadata"}
