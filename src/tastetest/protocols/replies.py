"""Reads a reply that was logged apart from its conversation, in whichever form an SDK or an app wrote it.

What is in no known form is the answer in itself, as the JSON of a schema is, unless it has the marks of an SDK's.
"""

import re
from contextlib import suppress
from typing import Any

from ..core.call import Message, Reply, total
from . import vercel
from .base import Protocol
from .chat import CHAT
from .conversation import (
    CONTENT_FIELDS,
    as_reply,
    is_conversation,
    is_question,
    is_responses_item,
    read_conversation,
    read_logged_turns,
    role_of,
    with_results,
)
from .converse import CONVERSE
from .dumps import as_sent, from_framework
from .gemini import GEMINI
from .messages import MESSAGES
from .parts import MALFORMED, NoAnswer, as_count, as_object, as_text, decoded, first_of
from .responses import RESPONSES

UNKNOWN_FORM = "its reply is an SDK's object in no known form. Name the text in it, as in --column response=result.text"

_BESIDE_MESSAGES = {"id", "modelId", "timestamp", "headers", "body"}
# The blocks of a message's content, each with a field that it must have. A model's own JSON may use the same types.
_BLOCKS = {"text": "text", "reasoning": "text", "thinking": "thinking", "redacted_thinking": "data", "tool_use": "id"}
_BESIDE_TEXT = {"type", "text", "citations", "annotations", "id", "index", "providerMetadata", "providerOptions"}
_GEMINI_FIELDS = {"function_call", "functionCall", "thought_signature", "thoughtSignature"}
_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_FINISH_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety"), "refusal"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("stop", "end_turn"), "stop"),
    "error": "error",
}
# What an SDK puts around an answer: how the reply ended, a count of tokens, or a field of LangChain's or pydantic-ai's.
_MARKS_OF_AN_SDK = re.compile(
    rf'"(?:finish|stop|done)_?reason": "(?:{"|".join(_FINISH_REASONS)}|complete)"|"(?:response_metadata|part_kind)":'
    r'|"usage\w*": \{[^{}]*token\w*": \d',
    re.IGNORECASE,
)


def read_logged_reply(logged: Any) -> Reply:
    """Read a provider's response, its stream, the assistant's turns or plain text.

    Raises ValueError if there is nothing, or if it cannot be read.
    """
    try:
        return _read_reply(logged)
    except MALFORMED:
        raise ValueError(UNKNOWN_FORM) from None


def _read_reply(logged: Any) -> Reply:
    if isinstance(logged, str) and logged.lstrip().startswith(("data: {", "event: ")):
        for streamer in (MESSAGES, RESPONSES, CHAT, GEMINI):
            with suppress(ValueError):
                return streamer.read_reply(streamer.parse(logged.encode()))
        raise ValueError("the reply is a stream that failed or was cut short")
    value = from_framework(decoded(logged))
    if isinstance(value, list) and any(map(_is_a_chunk, value)):
        return CHAT.read_reply(CHAT.join_stream("".join(f"data: {as_text(chunk)}\n\n" for chunk in value)))
    if responses := _responses_in(value):
        return _as_one(list(map(_read_response, responses)))
    turns = _turns_in(value)
    if turns is not None:
        return _reply_of_turns(turns, value)
    if value in (None, [], {}) or not as_text(logged).strip():
        raise ValueError("there is no reply")
    if is_an_sdks_object(value):
        raise ValueError(UNKNOWN_FORM)
    return Reply(as_text(logged))


def is_a_response(logged: Any) -> bool:
    """Whether it is a provider's whole response, as opposed to the text or the turns of a reply."""
    value = decoded(logged)
    return bool(_responses_in(value)) or vercel.is_result(value)


def is_an_sdks_object(logged: Any) -> bool:
    """Whether it has what an SDK puts around an answer, whether or not its form is known."""
    value = decoded(logged)
    return not isinstance(value, str) and bool(_MARKS_OF_AN_SDK.search(as_text(value)))


def is_prefill(turn: Message, logged: Any, reply: Reply) -> bool:
    """Whether a request's last turn is the start of `reply`, which a provider's response, as `logged`, goes on from."""
    is_response = reply.text != as_text(logged)
    is_repeated = reply.text.strip().startswith(turn.text.strip()) or turn.text.endswith(f"\n\n{reply.text}")
    return turn.role == "assistant" and is_response and not turn.tool_calls and not is_repeated


def finish_reason_in(*holders: Any) -> str:
    """The first finish reason that these objects state in any SDK's words, in ours. Empty if they state none."""
    for holder in map(from_framework, holders):
        for fields in (holder, first_of(holder, "response_metadata")):
            stated = first_of(first_of(fields, "incomplete_details"), "reason") or first_of(fields, *_FINISH_KEYS)
            is_incomplete = first_of(fields, "status") == "incomplete"
            if not stated and is_incomplete and isinstance(decoded(first_of(fields, "output")), list):
                return "length"
            if reason := _FINISH_REASONS.get(as_text(stated).lower().replace("-", "_")):
                return reason
    return ""


def note_finish_reason(reply: Reply, *holders: Any) -> None:
    """Mark a reply as cut off or refused, if one of the objects that were logged with it says so."""
    reason = finish_reason_in(*holders)
    if reason not in ("length", "refusal"):
        return
    if reply.finish_reason == "tool_calls" and all(call.result is not None for call in reply.tool_calls):
        # Its tools ran, so the reason is that of an empty reply after it, which the log leaves out.
        reply.text, reply.provider_tool_calls = "", [*reply.provider_tool_calls, *reply.tool_calls]
        reply.tool_calls = ()
    reply.finish_reason = reason


# A provider's response.


def _responses_in(value: Any) -> list[Any]:
    """The one response that a value is, or those of a tool loop if it lists them. Else empty."""
    responses = value if isinstance(value, list) else [value]
    return responses if all(map(_protocol_of_response, responses)) else []


def _protocol_of_response(response: Any) -> Protocol | None:
    fields = as_object(response)
    if isinstance(fields.get("choices"), list) and fields["choices"] and "message" in as_object(fields["choices"][0]):
        return CHAT
    candidates = fields.get("candidates")
    first = candidates[0] if candidates and isinstance(candidates, list) else None
    if first_of(first_of(first, "content"), "parts") or first_of(first, "finishReason", "finish_reason"):
        return GEMINI
    if first_of(first_of(fields, "promptFeedback", "prompt_feedback"), "blockReason", "block_reason"):
        return GEMINI
    if fields.get("object") == "response" and not isinstance(fields.get("output"), str):
        return RESPONSES
    is_a_message = "stop_reason" in fields or {"type", "role", "usage"} <= fields.keys()
    if is_a_message and isinstance(fields.get("content"), list):
        return MESSAGES
    if "stopReason" in fields and isinstance(fields.get("output"), dict):
        return CONVERSE
    return None


def _read_response(response: dict[str, Any]) -> Reply:
    protocol = _protocol_of_response(response)
    assert protocol
    if protocol in (GEMINI, CONVERSE):
        response = as_sent(response)
    try:
        reply = protocol.read_reply(response)
    except NoAnswer as silence:
        reply = silence.reply
    # google-genai runs a tool loop by itself, and gives only its last response, with no tokens of the others.
    steps: list[Reply] = []
    if history := response.get("automaticFunctionCallingHistory"):
        for turn in with_results(read_logged_turns(history)):
            if is_question(turn):
                steps.clear()
            elif turn.tool_calls:
                steps.append(as_reply(turn))
    return _as_one([*steps, reply])


def _as_one(steps: list[Reply]) -> Reply:
    """The last step's reply, with the tool calls and the tokens of all."""
    *earlier, reply = steps
    if not earlier:
        return reply
    made = [call for step in earlier for call in (*step.provider_tool_calls, *step.tool_calls)]
    if reply.text.strip():
        reply.tool_calls = [*made, *reply.tool_calls] or ()
    else:  # they would stand for its answer
        reply.provider_tool_calls = [*made, *reply.provider_tool_calls] or ()
    for figure in ("input_tokens", "output_tokens", "cost_usd"):
        setattr(reply, figure, total(steps, figure))
    return reply


def _is_a_chunk(value: Any) -> bool:
    """Whether it is a piece of a chat's stream that has a choice. Azure's first piece has none."""
    choices = first_of(value, "choices")
    return isinstance(choices, list) and any(isinstance(first_of(choice, "delta"), dict) for choice in choices)


# The assistant's turns, or the parts of one.


def _turns_in(value: Any) -> list[Any] | None:
    """The turns that a logged reply consists of, or None if it is something else."""
    if vercel.is_result(value):
        return vercel.turns_in_result(value)
    for turn in (value, first_of(value, "message"), first_of(value, "content")):
        if role_of(turn) and not CONTENT_FIELDS.isdisjoint(turn):
            return [turn]
    if set(as_object(value)) - _BESIDE_MESSAGES == {"messages"}:  # a graph's state, or the response of Vercel's SDK
        if value["messages"] == [] and "modelId" in value:
            return [{"role": "assistant", "content": ""}]
        value = value["messages"]
    if not isinstance(value, list) or not value:
        return None
    if is_conversation(value):
        return value
    # Vercel's telemetry gives a call no type.
    if any({"toolCallId", "toolName"} <= as_object(part).keys() for part in value):
        return vercel.turns_in_result({"content": [{"type": "tool-call"} | part for part in value]})
    if _is_content(value):
        return [{"role": "assistant", "content": value}]
    if is_responses_item(value[0]):
        return value
    if _are_gemini_parts(value):
        return [{"role": "model", "parts": value}]
    return None


def _is_content(parts: list[Any]) -> bool:
    """Whether a list is the content of a message. Several bare texts are more likely a list that the model wrote."""
    known = [part for part in parts if as_text(first_of(part, "type")) in _BLOCKS]
    if not known or not all(first_of(part, "type") for part in parts):
        return False
    for part in known:
        stated = {name for name, value in part.items() if value is not None}
        if _BLOCKS[part["type"]] not in stated or (part["type"] == "text" and not stated <= _BESIDE_TEXT):
            return False
    return len(parts) == 1 or any(part.keys() != {"type", "text"} or part["type"] != "text" for part in parts)


def _are_gemini_parts(parts: list[Any]) -> bool:
    """Whether they have only the fields of Gemini's, and some that a model's own list would not have."""
    stated = {name for part in as_sent(parts) for name in as_object(part)}
    has_own_field = any(as_object(part).keys() & _GEMINI_FIELDS for part in parts)
    has_arguments = any(first_of(first_of(part, "function_call"), "arguments") for part in parts)  # Gemini's are `args`
    return has_own_field and not has_arguments and stated <= {"text", "thought", "thoughtSignature", "functionCall"}


def _reply_of_turns(turns: list[Any], holder: Any) -> Reply:
    are_choices = all("finish_reason" in as_object(turn) for turn in turns)
    said = with_results(read_conversation(turns) if are_choices else read_logged_turns(turns))
    steps = [as_reply(turn) for turn in said if turn.role == "assistant"]
    if not steps:
        raise ValueError("the reply has no turn of the assistant")
    reply = _as_one(steps)
    note_finish_reason(reply, turns[-1], holder)
    usage = as_object(first_of(holder, "usage_metadata"))  # LangChain's
    reply.input_tokens, reply.output_tokens = as_count(usage.get("input_tokens")), as_count(usage.get("output_tokens"))
    return reply
