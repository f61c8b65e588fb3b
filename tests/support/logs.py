"""One model-written conversation in each form that logs have, and builders of traces."""

import json
from pathlib import Path

ASKED, ANSWER, ORDER = "Where is order 7?", "It has shipped.", {"order": 7}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def parts(role, *items):
    return {"role": role, "parts": list(items)}


OPENAI = [
    turn("system", "Be brief."),
    turn("user", ASKED),
    turn("assistant", None, tool_calls=[{"id": "a", "function": {"name": "find", "arguments": json.dumps(ORDER)}}]),
    turn("tool", "shipped", tool_call_id="a"),
    turn("assistant", ANSWER),
]
FORMS = {
    "openai": OPENAI,
    "anthropic": [
        turn("user", ASKED),
        turn("assistant", [{"type": "tool_use", "id": "a", "name": "find", "input": ORDER}]),
        turn("user", [{"type": "tool_result", "tool_use_id": "a", "content": "shipped"}]),
        turn("assistant", [{"type": "text", "text": ANSWER}]),
    ],
    "responses": [
        turn("user", ASKED),
        {"type": "function_call", "call_id": "a", "name": "find", "arguments": json.dumps(ORDER)},
        {"type": "function_call_output", "call_id": "a", "output": "shipped"},
        turn("assistant", [{"type": "output_text", "text": ANSWER}]),
    ],
    "gemini": [
        parts("user", {"text": ASKED}),
        parts("model", {"functionCall": {"name": "find", "args": ORDER}}),
        parts("user", {"functionResponse": {"name": "find", "response": {"result": "shipped"}}}),
        parts("model", {"text": ANSWER}),
    ],
    "converse": [
        turn("user", [{"text": ASKED}]),
        turn("assistant", [{"toolUse": {"toolUseId": "a", "name": "find", "input": ORDER}}]),
        turn("user", [{"toolResult": {"toolUseId": "a", "content": [{"text": "shipped"}]}}]),
        turn("assistant", [{"text": ANSWER}]),
    ],
    "otel": [
        parts("system", {"type": "text", "content": "Be brief."}),
        parts("user", {"type": "text", "content": ASKED}),
        parts("assistant", {"type": "tool_call", "id": "a", "name": "find", "arguments": ORDER}),
        parts("tool", {"type": "tool_call_response", "id": "a", "result": "shipped"}),
        parts("assistant", {"type": "text", "content": ANSWER}),
    ],
    "langchain": [
        {"type": "human", "content": ASKED},
        {"type": "ai", "content": "", "tool_calls": [{"id": "a", "name": "find", "args": ORDER}]},
        {"type": "tool", "content": "shipped", "tool_call_id": "a"},
        {"type": "ai", "content": ANSWER},
    ],
}
FORMS["langchain over anthropic"] = [
    {"type": "ai", "content": FORMS["anthropic"][1]["content"]} if "tool_calls" in each else each
    for each in FORMS["langchain"]
]


def write_lines(records, path="log.jsonl"):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def otlp(span_id, start, stated, parent="", trace="t1", **more):
    """An export with one span of a second. `stated` are its attributes, less their `gen_ai.`."""
    attributes = []
    for key, value in stated.items():
        text = value if isinstance(value, str) else json.dumps(value)
        attributes.append(
            {"key": f"gen_ai.{key}", "value": {"intValue" if type(value) is int else "stringValue": text}}
        )
    times = {"startTimeUnixNano": str(start * 10**9), "endTimeUnixNano": str((start + 1) * 10**9)}
    span = {"traceId": trace, "spanId": span_id, "parentSpanId": parent, "attributes": attributes, **times, **more}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
