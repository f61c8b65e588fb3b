"""Running one tool call, and putting what came of it into words for the model."""

import inspect
import json
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from ..core.call import ToolCall
from ..core.errors import Halted, UsageError, shorten
from ..core.secrets import mask, redact
from ..core.threads import in_thread
from .protocols.parts import RAW_ARGUMENTS
from .tools import Tool, ToolResult

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_LONGEST_ERROR_CHARS = 2000


async def run_tool(call: ToolCall, tools: Iterable[Tool]) -> ToolResult:
    """Run one call. An unknown tool, bad arguments and the tool's own exception are results, for the model to read."""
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
        return ToolResult(call.id, mask(value if isinstance(value, str) else _as_json(value)))
    except (UsageError, Halted):  # these are about the run, and the model can do nothing about them
        raise
    except Exception as error:
        return _error(call, f"{type(error).__name__}: {error}")


def _error(call: ToolCall, problem: str) -> ToolResult:
    return ToolResult(call.id, f"Error: {shorten(redact(problem), _LONGEST_ERROR_CHARS)}", is_error=True)


def _as_json(value: object) -> str:
    return json.dumps(_any_value().dump_python(value, mode="json", fallback=_plain), ensure_ascii=False)


def _plain(value: Any) -> object:
    """NumPy's values as Python's, and anything else as its text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _any_value() -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(Any)
