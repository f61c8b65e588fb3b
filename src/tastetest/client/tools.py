"""Plain functions as tools: describing them to a model, running those that it calls, and asking it again."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

from ..core.call import Reply, ToolCall, total
from ..core.errors import Halted, UsageError, shorten
from ..core.hashing import digest
from ..core.runtime import in_thread
from ..core.secret_search import notice_tool_secrets
from ..core.secrets import for_good, mask_keys, redact
from ..gateway.endpoint import Answer
from ..gateway.providers import KEY_VARIABLES
from ..protocols.base import ClientProtocol
from ..protocols.messages import MESSAGES, add_late_results
from ..protocols.parts import RAW_ARGUMENTS
from ..protocols.question import Question, Step, Tool, ToolResult, ToolSpec

if TYPE_CHECKING:
    from pydantic import TypeAdapter


_REPLY_FIELDS = attrgetter(*(field.name for field in fields(Reply)))
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


Ask = Callable[[Question], Awaitable[tuple[Answer, ClientProtocol]]]

_LONGEST_ERROR_CHARS = 2000

_OUT_OF_STEPS = "max_steps"
"""The finish reason of a loop whose last allowed reply still called a tool, or was paused."""
_PAUSED = ("pause_turn", "compaction")  # the provider goes on with its turn once we send the reply back
_UNFINISHED = ("length", "refusal")  # a tool call in such a reply may be half written


def make_tools(functions: Iterable[Callable[..., Any]]) -> tuple[Tool, ...]:
    """The functions as tools. UsageError for one that cannot be described to a model."""
    if not isinstance(functions, Iterable):
        raise UsageError("tools= takes a list of functions. Write tools=[function].")
    tools = tuple(map(_make_tool, functions))
    names = [tool.spec.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"Two tools are named {name}. Rename one.")
    return tools


async def run_loop(ask: Ask, question: Question, max_steps: int) -> Reply:
    """Ask until the model has answered, at most `max_steps` times, running the tools that it calls.

    Returns the last reply, with the totals and the tool calls of all the steps.
    """
    replies: list[Reply] = []
    while True:
        (reply, response, _), protocol = await ask(question)
        if protocol is MESSAGES and replies and replies[-1].provider_tool_calls:
            add_late_results(replies[-1].provider_tool_calls, protocol.parse(response.content))
        replies.append(reply)
        if not _needs_another_step(question, reply):
            return _join_replies(replies)
        if len(replies) >= max_steps:
            reply.finish_reason = _OUT_OF_STEPS  # set before joining: a trial reads it from its last recorded call
            return _join_replies(replies)
        for place, call in enumerate(reply.tool_calls):
            call.id = call.id or f"call_{len(replies)}_{place}"  # not random, so that a replay makes the same request
        results = await _run_all(reply.tool_calls, question.tools)
        for call, result in zip(reply.tool_calls, results, strict=True):
            call.result = result.text
        parsed = protocol.parse(response.content)
        step = Step(protocol.endpoint, parsed, protocol.write_step(parsed, results))
        question = replace(question, steps=(*question.steps, step))


async def _run_tool(call: ToolCall, tools: Iterable[Tool]) -> ToolResult:
    """Run one tool call. If the tool is unknown, gets bad arguments or raises, the result tells the model so."""
    by_name = {tool.spec.name: tool for tool in tools}
    if call.name not in by_name:
        return _error(call, f"there is no tool named {call.name}. The tools are {', '.join(by_name)}.")
    if RAW_ARGUMENTS in call.arguments and RAW_ARGUMENTS not in by_name[call.name].signature.parameters:
        return _error(call, f"wrong arguments for {call.name}: they are not a JSON object")
    try:
        try:
            bound = by_name[call.name].bind(call.arguments)
        except ValueError as problem:
            return _error(call, f"wrong arguments for {call.name}: {problem}")
        value = bound() if inspect.iscoroutinefunction(bound) else await in_thread(bound)
        if inspect.isawaitable(value):
            value = await value
        text = value if isinstance(value, str) else _as_json(value)
        return ToolResult(call.id, for_good(mask_keys(text, KEY_VARIABLES)))  # no provider may get another's key
    except (UsageError, Halted):  # these are about the run, and the model can do nothing about them
        raise
    except Exception as error:
        return _error(call, f"{type(error).__name__}: {error}")


def _needs_another_step(question: Question, reply: Reply) -> bool:
    if reply.tool_calls:
        # Tools that were declared in `extra` have no function here, so the caller runs them.
        return bool(question.tools) and reply.finish_reason not in _UNFINISHED
    return reply.finish_reason in _PAUSED


async def _run_all(calls: Sequence[ToolCall], tools: Sequence[Tool]) -> list[ToolResult]:
    if len(calls) == 1:
        return [await _run_tool(calls[0], tools)]
    running = [asyncio.create_task(_run_tool(call, tools)) for call in calls]
    try:
        return await asyncio.gather(*running)
    finally:
        for task in running:
            task.cancel()


def _join_replies(replies: Sequence[Reply]) -> Reply:
    """The last reply of a loop, with the totals and the tool calls of all its steps."""
    if len(replies) == 1 and not (replies[0].tool_calls or replies[0].provider_tool_calls):
        only = Reply(*_REPLY_FIELDS(replies[0]))  # a copy, since `replace` takes several times as long
        only.tool_calls = []
        return only
    answered_by = ""
    tool_calls: list[ToolCall] = []
    provider_tool_calls: list[ToolCall] = []
    for reply in replies:
        answered_by = reply.answered_by or answered_by
        tool_calls += map(replace, reply.tool_calls)  # copies, so that the caller cannot change the record
        provider_tool_calls += map(replace, reply.provider_tool_calls)
    return replace(
        replies[-1],
        input_tokens=total(replies, "input_tokens"),
        output_tokens=total(replies, "output_tokens"),
        cache_read_tokens=total(replies, "cache_read_tokens"),
        cache_write_tokens=total(replies, "cache_write_tokens"),
        latency_s=total(replies, "latency_s"),
        cost_usd=total(replies, "cost_usd"),
        cost_is_partial=any(reply.cost_is_partial for reply in replies),
        first_token_s=replies[0].first_token_s,
        answered_by=answered_by,
        replayed=all(reply.replayed for reply in replies),
        reasoning="\n\n".join(reply.reasoning for reply in replies if reply.reasoning),
        provider_tool_calls=provider_tool_calls or (),
        tool_calls=tool_calls,
    )


def _error(call: ToolCall, problem: str) -> ToolResult:
    """An error for the model to read. It is redacted, since an exception may quote another provider's key."""
    notice_tool_secrets(problem)  # now, or the first such error would differ from the later ones
    return ToolResult(call.id, f"Error: {shorten(for_good(redact(problem)), _LONGEST_ERROR_CHARS)}", is_error=True)


def _as_json(value: object) -> str:
    return json.dumps(_any_adapter().dump_python(value, mode="json", fallback=_plain), ensure_ascii=False)


def _plain(value: Any) -> object:
    """NumPy's values as Python's, and anything else as its text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _any_adapter() -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(Any)


def _make_tool(function: Callable[..., Any]) -> Tool:
    if not callable(function):
        raise UsageError(f"tools= takes functions, not {type(function).__name__}. Pass the function itself.")
    named, fixed = function, {}
    if isinstance(function, partial):  # the model does not see the arguments that are fixed
        named, fixed = function.func, function.keywords
    name = getattr(named, "__name__", type(named).__name__)
    if not _NAME.fullmatch(name):
        raise UsageError(f"A tool cannot be named {name}. Define it with def, under a name of up to 64 ASCII letters.")
    try:
        open_to_model = []
        for parameter in inspect.signature(function, eval_str=True).parameters.values():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.name not in fixed and not is_variadic:
                open_to_model.append(parameter)
        signature = inspect.Signature(open_to_model)
        # Cache by signature, not by function: a closure or a bound method is a new function in each trial.
        describe = _cached_spec if _is_hashable(signature) else _spec
        return Tool(function, signature, describe(name, named.__doc__ or "", signature))
    except Exception as error:
        cause = shorten(str(error).partition("\n")[0], 160)
        raise UsageError(
            f"The tool {name} cannot be described to a model ({cause}). "
            "Annotate its parameters with types that JSON can hold, defined at the top of the module."
        ) from None


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _spec(name: str, docstring: str, signature: inspect.Signature) -> ToolSpec:
    """Describe a function to a model: a JSON schema of its parameters, with descriptions from its docstring."""
    from pydantic import ConfigDict, Field, create_model

    description = inspect.cleandoc(docstring)
    by_name: dict[str, Any] = {}
    for place, parameter in enumerate(signature.parameters.values()):
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, since pydantic keeps names such as `schema` and `_id` for itself.
        by_name[f"argument_{place}"] = Annotated[annotation, Field(alias=parameter.name)], default
    arguments = create_model(name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **by_name)
    parameters = arguments.model_json_schema()
    del parameters["title"]
    for parameter_name, schema in parameters["properties"].items():
        schema.pop("title", None)
        if line := re.search(rf"^\s*(?::param )?{parameter_name}(?: \(.*?\))?: +(.+)", description, re.MULTILINE):
            schema.setdefault("description", line[1])
    return ToolSpec(name, description, parameters, arguments, digest(name, description, parameters))


_cached_spec = lru_cache(maxsize=512)(_spec)
