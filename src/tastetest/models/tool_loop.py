"""The loop of `complete(tools=)`: ask the model, run the tools that it calls, and ask again."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from ..core.call import Reply, ToolCall, total
from ..core.secrets import mask
from .endpoint import Answer
from .protocols import WireProtocol
from .protocols.writers import WRITERS
from .question import Question, Step
from .tool_calls import run_tool
from .tools import Tool, ToolResult

OUT_OF_STEPS = "max_steps"
"""The finish reason of a loop whose last allowed reply still asked for a tool."""
_UNFINISHED = ("length", "refusal")  # a tool call in such a reply may be half written

Ask = Callable[[Question], Awaitable[tuple[Answer, WireProtocol]]]


async def run_loop(ask: Ask, question: Question, max_steps: int) -> Reply:
    """The last reply of at most `max_steps`, with the totals and the tool calls of them all."""
    replies: list[Reply] = []
    while True:
        (reply, response), protocol = await ask(question)
        replies.append(reply)
        if not reply.tool_calls or reply.finish_reason in _UNFINISHED:
            return _joined(replies)
        if len(replies) >= max_steps:
            reply.finish_reason = OUT_OF_STEPS  # on the call's own reply, from which a trial takes its ending
            return _joined(replies)
        for place, call in enumerate(reply.tool_calls):
            call.id = call.id or f"call_{len(replies)}_{place}"  # the same on a replay
        results = await _run_all(reply.tool_calls, question.tools)
        for call, result in zip(reply.tool_calls, results, strict=True):
            call.result = result.text
        turns = WRITERS[protocol].write_step(_parse(response.content, protocol), results)
        question = replace(question, steps=(*question.steps, Step(protocol.PATH, turns)))


async def _run_all(calls: Sequence[ToolCall], tools: Sequence[Tool]) -> list[ToolResult]:
    if len(calls) == 1:
        return [await run_tool(calls[0], tools)]
    running = [asyncio.create_task(run_tool(call, tools)) for call in calls]
    try:
        return await asyncio.gather(*running)
    finally:
        for task in running:
            task.cancel()


def _parse(content: bytes, protocol: WireProtocol) -> Any:
    """Masked as the journal masks it, so that a replayed reply leads to the same next request."""
    text = mask(content.decode(errors="replace"))
    return json.loads(text) if text.lstrip().startswith("{") else protocol.join_stream(text)


def _joined(replies: Sequence[Reply]) -> Reply:
    return replace(
        replies[-1],
        input_tokens=total(replies, "input_tokens"),
        output_tokens=total(replies, "output_tokens"),
        cache_read_tokens=total(replies, "cache_read_tokens"),
        cache_write_tokens=total(replies, "cache_write_tokens"),
        latency_s=total(replies, "latency_s"),
        cost_usd=total(replies, "cost_usd"),
        replayed=all(reply.replayed for reply in replies),
        reasoning="\n\n".join(reply.reasoning for reply in replies if reply.reasoning),
        provider_tool_calls=[call for reply in replies for call in reply.provider_tool_calls] or (),
        tool_calls=[replace(call) for reply in replies for call in reply.tool_calls],
    )
