"""A plain function as a tool: what the model is told of it, and how its arguments are checked."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from ..core.errors import UsageError, shorten
from ..core.hashing import digest

if TYPE_CHECKING:
    from pydantic import BaseModel

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolResult(NamedTuple):
    """What goes back to the model for the tool call with this `id`."""

    id: str
    text: str
    is_error: bool = False


class ToolSpec(NamedTuple):
    """What the model is told of a tool. `parameters` is a JSON schema, and `arguments` validates against it."""

    name: str
    description: str
    parameters: dict[str, Any]
    arguments: "type[BaseModel]"
    digest: str


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may call. `signature` holds the parameters that are the model's to fill."""

    function: Callable[..., Any]
    signature: inspect.Signature
    spec: ToolSpec

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """The function with these arguments, converted to their annotations. ValueError says what is wrong."""
        from pydantic import ValidationError
        from pydantic.fields import FieldInfo

        try:
            # From JSON, so that the function gets values of its own, and the record keeps what the model wrote.
            checked = self.spec.arguments.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors())
            raise ValueError("; ".join(problems)) from None
        positional, named = [], {}
        for (name, parameter), (_, value) in zip(self.signature.parameters.items(), checked, strict=True):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            elif name in arguments or isinstance(parameter.default, FieldInfo):
                named[name] = value
        return partial(self.function, *positional, **named)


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


def _make_tool(function: Callable[..., Any]) -> Tool:
    if not callable(function):
        raise UsageError(f"tools= takes functions, not {type(function).__name__}. Pass the function itself.")
    named, fixed = (function.func, function.keywords) if isinstance(function, partial) else (function, {})
    name = getattr(named, "__name__", type(named).__name__)
    if not _NAME.fullmatch(name):
        raise UsageError(f"A tool cannot be named {name}. Define it with def, under a name of up to 64 ASCII letters.")
    try:
        whole = inspect.signature(function, eval_str=True)
        open_to_model = [
            parameter
            for parameter in whole.parameters.values()
            if parameter.name not in fixed and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        signature = inspect.Signature(open_to_model)
        # Kept by signature, since a closure or a method that each trial makes anew is a new function every time.
        describe = _remembered_spec if _is_hashable(signature) else _spec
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
    from pydantic import ConfigDict, Field, create_model

    description = inspect.cleandoc(docstring)
    fields: dict[str, Any] = {}
    for place, parameter in enumerate(signature.parameters.values()):
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, since pydantic keeps names such as `schema` and `_id` for itself.
        fields[f"argument_{place}"] = Annotated[annotation, Field(alias=parameter.name)], default
    arguments = create_model(name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
    parameters = arguments.model_json_schema()
    del parameters["title"]
    for parameter_name, schema in parameters["properties"].items():
        schema.pop("title", None)
        if line := re.search(rf"^\s*(?::param )?{parameter_name}(?: \(.*?\))?: +(.+)", description, re.MULTILINE):
            schema.setdefault("description", line[1])
    return ToolSpec(name, description, parameters, arguments, digest(name, description, parameters))


_remembered_spec = lru_cache(maxsize=512)(_spec)
