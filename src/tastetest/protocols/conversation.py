"""Conversations that were logged elsewhere. Each is given to the reader of the protocol that it is written in.

Tracing libraries have forms of their own, such as OpenTelemetry's `{role, parts}`. Those are first rewritten as Chat.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.call import Call, Message, Reply, ToolCall
from ..core.errors import shorten
from . import vercel
from .base import Protocol
from .chat import CHAT
from .converse import CONVERSE
from .dumps import as_sent, from_framework
from .gemini import GEMINI
from .messages import MESSAGES
from .parts import MALFORMED, as_object, as_text, decoded, first_of, join_thoughts, result_in
from .responses import RESPONSES

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "model": "assistant", "ai": "assistant", "function": "tool"},
    "bot": "assistant",
}
CONTENT_FIELDS = {"content", "parts", "text", "tool_calls", "function_call", "refusal"}
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "redacted_thinking")
_ARGUMENTS_KEY = re.compile(r"(?:param(?:eter)?s|arg(?:ument)?s|inputs?)$", re.IGNORECASE)
_FOR_DISPLAY = re.compile(r"step-start|source|data-")  # parts that Vercel's AI SDK stores, and that nobody said
# A goodbye has one of the first phrases, and nothing but those and the second. Alone, "ok" or "no" may be an answer.
_PARTING = (
    r"got it|understood|will do|makes sense|thanks|thank you|thx|ty|cheers|merci|danke|gracias|bye|goodbye"
    r"|(?:that|this|it) (?:work|help)(?:s|ed)|thats (?:all|it|great|helpful)|have a (?:good|nice|great) day"
)
_FILLER = (
    r"ok|okay|alright|no|great|perfect|good|cool|awesome|nice|many|sounds good|i see|a lot|so much|very much|again"
    r"|for (?:now|today|your help|the help)"
)
_GOODBYE = re.compile(rf"(?:(?:{_FILLER}) )*(?:{_PARTING}) (?:(?:{_PARTING}|{_FILLER}) )*")
_THANKFUL_SIGNS = {*"👍🙏👌😊🙂", "❤️", ":)"}
_SIMULATED_GOODBYE = "###STOP###"
ALL_EMPTY = "every message is empty"
NO_REPLY = "the log has no reply to the last question"


def is_conversation(value: Any) -> bool:
    """Whether it is a list in which some item has a speaker's role. It may still be unreadable."""
    return isinstance(value, list) and any(map(role_of, value))


def read_conversation(turns: list[Any], body: dict[str, Any] | None = None) -> list[Message]:
    """Read turns in any known form. `body` is the request that held them, and may have a system prompt.

    Raises ValueError for a turn that cannot be read, which a protocol's reader would pass on empty or as its JSON.
    """
    return _read_turns(turns, body)[0]


def _read_turns(turns: list[Any], body: dict[str, Any] | None) -> tuple[list[Message], Protocol]:
    turns = list(map(from_framework, turns))
    protocol = _protocol_of(turns)
    system = first_of(body, "system", "instructions", "systemInstruction", "system_instruction")
    system = system or first_of(first_of(body, "config"), "system_instruction")
    try:
        if protocol is CHAT:
            turns = _as_chat([part for turn in turns for part in _with_results_apart(turn)])
        elif protocol is not GEMINI:
            turns = list(map(_with_usual_role, turns))
        if protocol in (GEMINI, CONVERSE):
            turns = as_sent(turns)
        for number, turn in enumerate(turns, 1):
            if protocol is RESPONSES and "type" in as_object(turn):
                continue
            if not role_of(turn) and not (protocol is GEMINI and "parts" in turn):
                raise ValueError(f"message {number} has no known role: {shorten(as_text(turn))}")
            if CONTENT_FIELDS.isdisjoint(turn):
                raise ValueError(f"message {number} has no content: {shorten(as_text(turn))}")
        field = {RESPONSES: "input", GEMINI: "contents"}.get(protocol, "messages")
        messages = protocol.read_request({field: turns})[0]
        if role_of(turns[-1]) == "assistant" and first_of(turns[-1], "content", "parts") == [] and protocol is not CHAT:
            messages.append(Message("assistant"))  # a protocol may pass over it, and the turn before is no answer
        if system:
            parts = as_object(system).get("parts", system)
            messages[:0] = CHAT.read_request({"messages": _as_chat([{"role": "system", "content": parts}])})[0]
    except MALFORMED:
        raise ValueError(f"the messages are in no known form: {shorten(as_text(turns))}") from None
    if not any(turn.text.strip() or turn.tool_calls or turn.files for turn in messages):
        raise ValueError(ALL_EMPTY)
    return messages, protocol


def read_logged_turns(turns: list[Any], body: dict[str, Any] | None = None) -> list[Message]:
    """`read_conversation` for a log, where the assistant's consecutive messages are one reply.

    A text that came with a tool's result gets that call's id, by which `is_question` knows it.
    """
    messages, protocol = _read_turns(turns, body)
    has_results_in_users_turn = protocol in (MESSAGES, CONVERSE, GEMINI)
    joined: list[Message] = []
    for turn in messages:
        before = joined[-1] if joined else Message("")
        if before.role == turn.role == "assistant" and not before.tool_calls:
            joined.pop()
            text = "\n\n".join(filter(None, (before.text, turn.text)))
            turn = replace(turn, text=text, reasoning=join_thoughts([before.reasoning, turn.reasoning]))
        elif has_results_in_users_turn and (before.role, turn.role) == ("tool", "user"):
            turn = replace(turn, tool_call_id=before.tool_call_id or "tool")
        joined.append(turn)
    return joined


def is_question(turn: Message) -> bool:
    """Whether the user said it, as opposed to the app that sent it with a tool's result."""
    return turn.role == "user" and not turn.tool_call_id


def last_question(turns: Sequence[Message]) -> str:
    """What the user said last. Empty if nothing."""
    for turn in reversed(turns):
        if is_question(turn):
            return turn.text
    return ""


def is_goodbye(turn: Message) -> bool:
    """Whether it only thanks or takes leave, and so needs no reply."""
    if _SIMULATED_GOODBYE in turn.text:
        return True
    if len(turn.text) > 80 or "?" in turn.text:
        return False
    words = re.findall(r"\w+", re.sub("['\u2019]", "", turn.text.casefold()))
    if not words:
        return turn.text.strip() in _THANKFUL_SIGNS
    return bool(_GOODBYE.fullmatch(" ".join(words) + " "))


def own_reply(turns: Sequence[Message]) -> int | None:
    """The place of the reply to the last question. None if that was left unanswered."""
    for place in reversed(range(len(turns))):
        if turns[place].role == "assistant":
            return place
        if is_question(turns[place]) and not is_goodbye(turns[place]):
            break
    return None


def ends_with(text: str, ending: str) -> bool:
    """Whether `ending` is the whole text, or its last paragraphs."""
    return f"\n\n{text.strip()}".endswith(f"\n\n{ending.strip()}")


def as_calls(turns: Sequence[Message], model: str = "") -> list[Call]:
    """The calls that a conversation took: one for each of the assistant's turns after the first question."""
    calls = []
    has_begun, last = False, 0
    for place, turn in enumerate(turns):
        if turn.role == "assistant" and has_begun:
            last = place
            calls.append(Call(model, "", turns[:place], {}, 0, reply=as_reply(turn)))
        has_begun |= turn.role in ("user", "tool")
    if calls and calls[-1].reply:  # no later request carries these results
        calls[-1].reply.tool_calls = with_results(turns[last:])[0].tool_calls
    return calls


def with_results(turns: Sequence[Message]) -> list[Message]:
    """The turns, with each tool call given the result that follows it. Some servers use an id again, or give none."""
    filled = []
    waiting: list[Any] = []
    for turn in turns:
        if turn.tool_calls:
            turn = replace(turn, tool_calls=list(map(replace, turn.tool_calls)))
            waiting[:0] = [call for call in turn.tool_calls if call.result is None]
        elif turn.role == "tool":
            for place, call in enumerate(waiting):
                if call.id == turn.tool_call_id or not turn.tool_call_id:
                    waiting.pop(place).result = turn.text
                    break
        filled.append(turn)
    return filled


def read_tool_calls(logged: list[Any]) -> list[ToolCall]:
    """Read tool calls that were logged apart from any turn: as names, or as objects, each perhaps with its result."""
    listed = [{"name": call} if isinstance(call, str) else call for call in logged]
    turns = read_conversation([{"role": "assistant", "content": None, "tool_calls": listed}])
    return list(with_results(turns)[0].tool_calls)


def as_reply(turn: Message) -> Reply:
    reason = "tool_calls" if turn.tool_calls else "stop"
    return Reply(turn.text, reason, reasoning=turn.reasoning, tool_calls=turn.tool_calls)


def role_of(turn: Any) -> str | None:
    if not isinstance(turn, dict):
        return None
    role = turn.get("role")
    if role is None and "content" in (turn := from_framework(turn)):
        role = turn.get("type")
    return _ROLES.get(role.strip().lower()) if isinstance(role, str) else None


def _with_usual_role(turn: Any) -> Any:
    """A turn under the API's own name for its role, where a framework has kept the API's blocks but not that name."""
    role = role_of(turn)
    if role == "tool" and "tool_call_id" in turn:
        result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": turn.get("content")}
        return {"role": "user", "content": [result]}
    if role is None or role == turn.get("role") or "content" not in turn:
        return turn
    return {"role": role, "content": turn["content"]}


def is_responses_item(item: Any) -> bool:
    kind = as_text(first_of(item, "type"))
    return kind == "reasoning" or kind.endswith(("_call", "_output"))


def _protocol_of(turns: list[Any]) -> Protocol:
    """The protocol that the first telling item or part belongs to. Plain text reads the same in Chat."""
    for turn in map(as_object, turns):
        if "type" in turn and is_responses_item(turn):
            return RESPONSES
        parts = first_of(turn, "parts", "content")
        for part in parts if isinstance(parts, list) else ():
            kind = as_object(part).get("type")
            if kind in _RESPONSES_PARTS:
                return RESPONSES
            if kind in _ANTHROPIC_BLOCKS or (kind in ("image", "document") and "source" in part):
                return MESSAGES
            if kind is None and isinstance(part, dict) and "toolCallId" not in part:
                return GEMINI if "parts" in turn else CONVERSE
    return CHAT


def _with_results_apart(turn: Any) -> list[Any]:
    """The turn, or if its tool calls hold their own results, as an app may store them: the calls, results and text."""
    own_parts = first_of(turn, "parts")
    if isinstance(own_parts, list) and any(map(vercel.is_stored_tool, own_parts)):
        return vercel.turns_in_message(own_parts)
    calls = decoded(first_of(turn, "tool_calls", "toolCalls", "toolInvocations"))
    if not isinstance(calls, list):
        return [turn]
    if all(result_in(call) is None for call in calls):
        return [turn | {"tool_calls": calls}]
    calls = [call | {"id": first_of(call, "id", "toolCallId") or f"call_{number}"} for number, call in enumerate(calls)]
    parts = [{"role": turn.get("role", "assistant"), "content": None, "tool_calls": calls}]
    for call in calls:
        if result_in(call) is not None:
            parts.append({"role": "tool", "tool_call_id": call["id"], "content": result_in(call)})
    if turn.get("content"):
        parts.append({"role": "assistant", "content": turn["content"]})
    return parts


def _as_chat(turns: list[Any]) -> list[Any]:
    """Rewrite the forms of OpenTelemetry, LangChain, Vercel's AI SDK and Inspect as Chat's."""
    written: list[Any] = []
    call_ids: dict[str, Any] = {}  # of each tool's last call
    for turn in turns:
        role = role_of(turn)
        if role is None and as_text(first_of(turn, "role")) in call_ids:  # LangGraph names a result after its tool
            role = "tool"
        if role is None or CONTENT_FIELDS.isdisjoint(turn):
            written.append(turn)
            continue
        content = first_of(turn, "parts", "content", "text")
        if isinstance(content, str) and len(turn) == 2 and role != "tool":
            written.append({"role": role, "content": content})
            continue
        own = turn | {"role": role, "content": content}
        calls = turn.get("tool_calls") or first_of(turn.get("additional_kwargs"), "tool_calls") or ()
        if turn.get("finish_reason") == "tool_calls" and not calls and decoded(content) is not content:
            calls, own["content"] = decoded(content), None
        if role == "tool" and not turn.get("tool_call_id"):
            own["tool_call_id"] = call_ids.get(as_text(first_of(turn, "name", "role")))
        own["tool_calls"] = list(map(_as_chat_call, calls))
        results = _rewrite_parts(own) if isinstance(content, list) else []
        for call in own["tool_calls"]:
            call_ids[as_text(first_of(call.get("function"), "name"))] = call.get("id")
        written += results
        if own["content"] or own["tool_calls"] or not results:
            written.append(own)
    return written


def _rewrite_parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    """Move a turn's parts to where Chat has them. Tools' results are turns of their own there, and are returned."""
    parts, results = [], []
    for part in turn["content"]:
        kind = as_object(part).get("type")
        if kind in ("tool_call_response", "tool-result"):
            result = vercel.unwrapped(first_of(part, "response", "result", "output"))
            results.append({"role": "tool", "tool_call_id": first_of(part, "id", "toolCallId"), "content": result})
        elif kind == "tool_call" or "toolCallId" in as_object(part):
            turn["tool_calls"].append(_as_chat_call(part))
        elif kind in ("reasoning", "thinking"):
            thought = as_text(first_of(part, "content", "text", kind))
            turn["reasoning"] = join_thoughts([as_text(turn.get("reasoning")), thought])
        elif kind == "text" or list(as_object(part)) == ["text"]:
            text = first_of(part, "text", "content")
            if text is None:
                raise ValueError(f"a part has no text: {shorten(as_text(part))}")
            parts.append({"type": "text", "text": as_text(text)})
        elif kind in ("image", "uri", "blob") and part.get("modality", kind) == "image":
            parts.append({"type": "image_url", "image_url": first_of(part, "image", "uri", "content")})
        elif not _FOR_DISPLAY.match(as_text(kind)):
            parts.append(part)
    turn["content"] = parts
    return results


def _as_chat_call(call: dict[str, Any]) -> dict[str, Any]:
    if isinstance(first_of(call, "function", "custom"), dict):
        return call
    name = first_of(call, "toolName", "name", "tool_name", "tool", "function")
    if not isinstance(name, str):
        raise ValueError(f"a tool call has no name: {shorten(as_text(call))}")
    arguments = first_of(call, "arguments", "args", "input", *filter(_ARGUMENTS_KEY.search, call))
    return {"id": first_of(call, "id", "toolCallId"), "function": {"name": name, "arguments": arguments}}
