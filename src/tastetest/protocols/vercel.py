"""Rewrites what Vercel's AI SDK stores as Chat's turns: the result of `generateText`, and a message for display."""

from typing import Any

from .parts import as_count, as_object, as_text, decoded, first_of, result_in

RESULT_FIELDS = {
    *("text", "object", "content", "reasoning", "reasoningText", "reasoningDetails", "files", "steps", "toolCalls"),
    *("toolResults", "finishReason", "warnings", "response", "providerMetadata", "responseMessages", "finalStep"),
    *("staticToolCalls", "dynamicToolCalls", "staticToolResults"),
}
_FINISH_REASONS = ("stop", "length", "content-filter", "tool-calls", "error", "other", "unknown")
_OUTCOMES = ("tool-result", "tool-error")
_OUTPUT_TYPES = ("text", "json", "error-text", "error-json")
_TOKENS = {"input_tokens": ("inputTokens", "promptTokens"), "output_tokens": ("outputTokens", "completionTokens")}


def is_result(value: Any) -> bool:
    """Whether it is the result of `generateText`, `streamText` or `generateObject`, or the part that an app logs."""
    fields = as_object(value)
    if _steps(fields):
        return True
    if fields.get("finishReason") not in _FINISH_REASONS:
        return False
    return "text" in fields or "object" in fields or "messages" in as_object(fields.get("response"))


def has_steps(value: Any) -> bool:
    """Whether it is a result with its steps."""
    return bool(_steps(as_object(value)))


def turns_in_result(result: dict[str, Any]) -> list[Any]:
    """What the model said in all the steps of a result, with the results of its tools."""
    steps, messages = _steps(result), first_of(result.get("response"), "messages")
    if messages and not steps:
        last = messages[-1]
        if last["role"] == "assistant" and _text(result) and not _parts(last, "tool-call"):
            last = last | {"content": _text(result)}
        return [*messages[:-1], last]
    *earlier, last = steps or _implied_steps(result)
    if steps and last.keys().isdisjoint(("finishReason", "text")):  # only the steps that called tools were logged
        earlier, last = steps, {}
    turns = []
    for step in (*earlier, last | {"text": first_of(result, "text", "object") or last.get("text")}):
        results = _parts(step, *_OUTCOMES) or _listed(step, "toolResults")
        turns += _with_tools(_text(step), _listed(step, "toolCalls") or _parts(step, "tool-call"), results)
    return turns


def _implied_steps(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The steps of a result that is logged without them. From version 7 on, it has the parts of all in one list."""
    steps: list[dict[str, Any]] = [{"content": []}]
    for part in _listed(result, "content"):
        if _parts(steps[-1], *_OUTCOMES) and part["type"] not in _OUTCOMES:
            steps.append({"content": []})
        steps[-1]["content"].append(part)
    if len(steps) > 1:
        return steps
    results = _listed(result, "toolResults")
    answered = {each.get("toolCallId") for each in results}
    calls = _listed(result, "toolCalls")
    waiting = [call for call in calls if call.get("toolCallId") not in answered]
    if result.get("finishReason") not in (None, "tool-calls"):  # so the last step called nothing
        waiting = []
    elif not waiting:
        return [result]
    earlier = {"toolCalls": [call for call in calls if call not in waiting], "toolResults": results}
    return [earlier, {"text": _text(result), "toolCalls": waiting}] if earlier["toolCalls"] else [result]


def figures_of(result: dict[str, Any]) -> dict[str, Any]:
    """A result's model, finish reason and tokens. Its `usage` may be that of the last step alone."""
    steps = _steps(result) or [result]
    last = steps[-1]
    figures = {
        "model": first_of(last.get("response"), "modelId") or first_of(result.get("response"), "modelId"),
        "finish_reason": result.get("finishReason") or last.get("finishReason"),
    }
    usages = [step.get("usage") for step in steps]
    if "totalUsage" in result or not all(usages):
        usages = [first_of(result, "totalUsage", "usage")]
    for name, keys in _TOKENS.items():
        counts = [as_count(first_of(usage, *keys)) for usage in usages]
        figures[name] = None if None in counts else sum(filter(None, counts))
    return figures


def unwrapped(output: Any) -> str:
    """A tool's result, without the `{"type", "value"}` in which the SDK sends it to a model."""
    is_wrapped = as_object(output).keys() == {"type", "value"} and output["type"] in _OUTPUT_TYPES
    return as_text(output["value"] if is_wrapped else output)


def is_stored_tool(part: Any) -> bool:
    """Whether a part of a message for display is a tool call, which is stored together with its result."""
    kind = as_text(first_of(part, "type"))
    return kind == "tool-invocation" or (kind.startswith(("tool-", "dynamic-tool")) and "state" in part)


def turns_in_message(parts: list[Any]) -> list[Any]:
    """The turns that one message for display holds: each tool call with the text before it, and the rest."""
    turns: list[Any] = []
    before: list[Any] = []
    for part in parts:
        if is_stored_tool(part):
            call = part.get("toolInvocation") or {"name": part["type"].removeprefix("tool-")} | part
            turns += _with_tools(before, [call], [call])
            before = []
        else:
            before.append(part)
    if before:  # a message may end in a tool, whose result the page shows
        turns.append({"role": "assistant", "content": before})
    return turns


def _steps(result: dict[str, Any]) -> list[dict[str, Any]]:
    """A result's steps. Empty if it has none, or if they are something else, such as those of a model's reasoning."""
    steps = result.get("steps")
    marks = {"finishReason", "toolCalls"} if "text" in result else {"finishReason"}
    if isinstance(steps, list) and all(as_object(step).keys() & marks for step in steps):
        return steps
    return []


def _parts(step: dict[str, Any], *kinds: str) -> list[dict[str, Any]]:
    return [part for part in _listed(step, "content") if first_of(part, "type") in kinds]


def _listed(holder: dict[str, Any], name: str) -> list[Any]:
    """A field's list, which a sheet holds as JSON text. Empty if it is anything else."""
    value = decoded(holder.get(name))
    return value if isinstance(value, list) else []


def _text(step: dict[str, Any]) -> str:
    return as_text(first_of(step, "text", "object")) or "".join(part["text"] for part in _parts(step, "text"))


def _with_tools(content: Any, calls: list[Any], results: list[Any]) -> list[Any]:
    """The assistant's turn, and a turn for each result of its tools."""
    turns = [{"role": "assistant", "content": content, "tool_calls": calls}]
    for each in results:
        if (result := result_in(each)) is not None:
            turns.append({"role": "tool", "tool_call_id": each.get("toolCallId"), "content": result})
    return turns
