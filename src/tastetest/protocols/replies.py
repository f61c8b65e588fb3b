"""Reads a reply that was logged apart from its conversation, in whichever form an SDK or an app wrote it."""

from contextlib import suppress
from typing import Any

from ..core.call import Message, Reply
from . import vercel
from .base import Protocol
from .chat import CHAT
from .conversation import (
    CONTENT_FIELDS,
    as_reply,
    decoded,
    is_conversation,
    is_responses_item,
    read_conversation,
    read_logged_turns,
    role_of,
    with_results,
)
from .converse import CONVERSE
from .gemini import GEMINI
from .messages import MESSAGES
from .parts import as_object, as_text, first_of
from .responses import RESPONSES

_BESIDE_MESSAGES = {"id", "modelId", "timestamp", "headers", "body"}


def is_prefill(turn: Message, logged: Any, reply: Reply) -> bool:
    """Whether a request's last turn is the start of `reply`, which a provider's response, as `logged`, goes on from."""
    is_response = reply.text != as_text(logged)
    is_repeated = reply.text.strip().startswith(turn.text.strip()) or turn.text.endswith(f"\n\n{reply.text}")
    return turn.role == "assistant" and is_response and not turn.tool_calls and not is_repeated


def read_logged_reply(logged: Any) -> Reply:
    """Read a provider's response, its stream, the assistant's turns or plain text. Raises ValueError if it is empty."""
    if isinstance(logged, str) and logged.lstrip().startswith(("data: {", "event: ")):
        for streamer in (MESSAGES, RESPONSES, CHAT, GEMINI):
            with suppress(ValueError):
                return streamer.read_reply(streamer.parse(logged.encode()))
        raise ValueError("the reply is a stream that failed or was cut short")
    value = decoded(logged)
    if isinstance(value, list) and any(map(_is_a_chunk, value)):
        return CHAT.read_reply(CHAT.join_stream("".join(f"data: {as_text(chunk)}\n\n" for chunk in value)))
    if protocol := _protocol_of_response(value):
        return protocol.read_reply(value)

    turns = _turns_in_reply(value)
    if turns is None:
        if value in (None, [], {}) or not as_text(logged).strip():
            raise ValueError("there is no reply")
        return Reply(as_text(logged))
    are_choices = all("finish_reason" in as_object(turn) for turn in turns)
    read = read_conversation if are_choices else read_logged_turns
    said = [turn for turn in with_results(read(turns)) if turn.role == "assistant"]
    if not said:
        raise ValueError("the reply has no turn of the assistant")
    reply = as_reply(said[-1])
    made = [call for turn in said for call in turn.tool_calls] or ()
    if reply.text.strip() or reply.tool_calls:
        reply.tool_calls = made
    else:  # it ended in silence, for which its earlier calls must not stand
        reply.provider_tool_calls = made
    note_finish_reason(reply, first_of(turns[-1], "finish_reason") or first_of(value, "finish_reason", "finishReason"))
    return reply


def is_a_response(logged: Any) -> bool:
    """Whether it is a provider's whole response, as opposed to the text or the turns of a reply."""
    value = decoded(logged)
    return _protocol_of_response(value) is not None or vercel.is_result(value)


def _protocol_of_response(value: Any) -> Protocol | None:
    fields = as_object(value)
    if isinstance(fields.get("choices"), list) and fields["choices"] and "message" in as_object(fields["choices"][0]):
        return CHAT
    if isinstance(fields.get("candidates"), list) and "content" in as_text(fields["candidates"]):
        return GEMINI
    if fields.get("object") == "response":
        return RESPONSES
    if ("stop_reason" in fields or {"type", "role", "usage"} <= fields.keys()) and isinstance(
        fields.get("content"), list
    ):
        return MESSAGES
    if "stopReason" in fields and "output" in fields:
        return CONVERSE
    return None


def _is_a_chunk(value: Any) -> bool:
    """Whether it is a piece of a chat's stream that has a choice. Azure's first piece has none."""
    choices = first_of(value, "choices")
    return isinstance(choices, list) and any(isinstance(first_of(choice, "delta"), dict) for choice in choices)


def note_finish_reason(reply: Reply, logged: Any) -> None:
    """Mark a reply as cut off or refused, if the finish reason that was logged beside it says so."""
    stated = as_text(logged).lower()
    if stated in ("length", "max_tokens"):
        reply.finish_reason = "length"
    elif stated in ("content_filter", "content-filter", "refusal"):
        reply.finish_reason = "refusal"


def _turns_in_reply(value: Any) -> list[Any] | None:
    """The turns that a logged reply consists of. None if it is an answer in itself, such as the JSON of a schema."""
    if vercel.is_result(value):
        return vercel.turns_in_result(value)
    for turn in (value, first_of(value, "message"), first_of(value, "content")):
        if role_of(turn) and not CONTENT_FIELDS.isdisjoint(turn):
            return [turn]
    if set(as_object(value)) - _BESIDE_MESSAGES == {"messages"}:  # a graph's state, or the response of Vercel's SDK
        value = value["messages"]
    if not isinstance(value, list) or not value:
        return None
    if is_conversation(value) or is_responses_item(value[0]):
        return value
    if all("toolCallId" in as_object(part) for part in value):
        return [{"role": "assistant", "content": value}]
    return None
