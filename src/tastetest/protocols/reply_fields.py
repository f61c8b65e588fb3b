"""Finds the fields of a log's record that make up its reply, and gathers them in one.

An app may log its answer under a name of its own, put an SDK's object beside it, or spread that over the record.
The text that the app itself logged as its answer always stays the answer.
"""

import re
from collections.abc import Container
from typing import Any

from . import vercel
from .conversation import is_conversation
from .parts import as_text, decoded, first_of, result_in
from .replies import finish_reason_in, is_a_response

REPLY_KEYS = ("response", "reply", "output", "completion")
_FINAL_NAME = re.compile(r"final_?(?:output|response)", re.IGNORECASE)
_REPLY_NAME = re.compile(
    r"(?:bot|ai|assistant|agent|llm)_?(?:response|reply|answer|output|message)|(?:response|output)_?(?:text|body)",
    re.IGNORECASE,
)
_TURNS_NAME = re.compile(r"(?:response|output)_?messages", re.IGNORECASE)
_TOOL_CALL_KEYS = ("tool_calls", "toolCalls")
# The lists and objects of a response or a result, which a sheet holds as JSON text.
_NESTED = {"content", "choices", "candidates", "output", "steps", "response"}
_OF_A_RESPONSE = ("role", "type", "object", "content", "choices", "candidates", "output")


def with_reply_gathered(record: dict[str, Any]) -> dict[str, Any]:
    """The record with its whole reply under one of `REPLY_KEYS`, if it has one."""
    if record.keys().isdisjoint(REPLY_KEYS):
        record = _with_usual_name(record)
    own = first_of(record, *REPLY_KEYS)
    spread = record | {name: decoded(record[name]) for name in _NESTED & record.keys()}
    if own is record.get("output") and is_a_response(spread) and not vercel.is_result(spread):
        return _gathered(record, _OF_A_RESPONSE, spread)
    has_own_text = isinstance(own, str) and not first_of(decoded(own), "modelId")  # Vercel's `response` is no answer
    if has_own_text:
        return _with_result(record, spread, own) or _with_tool_calls(record, own)
    if vercel.is_result(spread):
        return _gathered(record, vercel.RESULT_FIELDS, spread)
    if own is None and record.get("role") == "assistant" and "content" in record:
        has_calls = first_of(record, *_TOOL_CALL_KEYS)
        reply = _as_message(record, record["content"]) if has_calls else record["content"]
        return _gathered(record, (*_OF_A_RESPONSE, *_TOOL_CALL_KEYS), reply)
    if own is None and not record.keys().isdisjoint(REPLY_KEYS):
        return _with_tool_calls(record, "")
    return record


def _with_usual_name(record: dict[str, Any]) -> dict[str, Any]:
    """The record with `response` for the one field that is most plainly its reply, by its name or by its form."""
    fields = [name for name, value in record.items() if not isinstance(value, bool)]
    candidates = [list(filter(pattern.fullmatch, fields)) for pattern in (_FINAL_NAME, _REPLY_NAME)]
    candidates.append([name for name, value in record.items() if is_a_response(value)])
    candidates.append(list(filter(_TURNS_NAME.fullmatch, record)))
    names = next(filter(None, candidates), [])
    if len(names) != 1:
        return record
    reply = record[names[0]]
    return _gathered(record, names, decoded(reply) if _TURNS_NAME.fullmatch(names[0]) else reply)


def _with_result(record: dict[str, Any], spread: dict[str, Any], text: str) -> dict[str, Any] | None:
    """The record with the result of Vercel's SDK that its `text` came from, in place of that text. None if none."""
    result = spread | {"text": text}
    if vercel.has_steps(result) or (record.get("toolResults") and vercel.is_result(result)):
        return _gathered(record, (*vercel.RESULT_FIELDS, *REPLY_KEYS), result)
    for name, logged in record.items():
        value = {} if name in REPLY_KEYS else decoded(logged)
        if vercel.has_steps(value) or (vercel.is_result(value) and value.get("text") == text):
            return _gathered(record, (name, *REPLY_KEYS), value | {"text": text})
    return None


def _with_tool_calls(record: dict[str, Any], text: str) -> dict[str, Any]:
    """The record with the tool calls beside its text as that reply's own, unless they were made on the way to it."""
    calls = decoded(first_of(record, *_TOOL_CALL_KEYS))
    if not calls or not isinstance(calls, list):
        return record
    reason = finish_reason_in(record)
    if reason and (text or reason != "stop"):  # some providers say "stop" after a tool call too
        are_its_own = reason == "tool_calls"
    else:
        are_its_own = _are_still_open(calls, record, text)
    return _gathered(record, (*_TOOL_CALL_KEYS, *REPLY_KEYS), _as_message(record, text)) if are_its_own else record


def _are_still_open(calls: list[Any], record: dict[str, Any], text: str) -> bool:
    """Whether each call has the provider's id, and no result in it or in the request that the record holds."""
    requests = [value for value in map(decoded, record.values()) if is_conversation(value)]
    if text and not requests:  # it is the app's record, and not that of one call
        return False
    ids, turns = [first_of(call, "id", "toolCallId") for call in calls], as_text(requests)
    return all(own and f'"{own}"' not in turns for own in ids) and not any(map(result_in, calls))


def _as_message(record: dict[str, Any], content: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": content, "tool_calls": first_of(record, *_TOOL_CALL_KEYS)}


def _gathered(record: dict[str, Any], taken: Container[str], reply: Any) -> dict[str, Any]:
    """The record with `reply` in place of the fields that were `taken` for it."""
    rest = {name: value for name, value in record.items() if name not in taken}
    if vercel.has_steps(reply):  # the request of any later step repeats the tool calls
        rest["request"] = reply["steps"][0].get("request") or rest.get("request")
    return rest | {"response": reply}
