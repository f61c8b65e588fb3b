"""The arguments of `complete()`, in a form that belongs to no protocol: turns, files, tools and a schema.

It also holds what the protocols share about schemas: reading them, and making one strict.
"""

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.hashing import digest

if TYPE_CHECKING:
    from pydantic import BaseModel


PDF = "application/pdf"

_SCHEMA_REFUSED = re.compile(
    r"response.format|output.format|text\.format|output_config(?!.effort)|json.(?:schema|object|mode)"
    r"|structured.output|grammar|response.(?:schema|mime.type)|(?:invalid|unsupported) schema|schema is too"
)
_ABOUT_A_TOOL = re.compile(r"schema for function|\btools[.\[]\d|input_schema|function_declarations")
_TEMPERATURE_REFUSED = re.compile(
    r"temperature.{0,40}(?:deprecated|not support|unsupported|not permitted|no longer|may only be)"
    r"|(?:not support|unsupported|unknown|unexpected).{0,30}temperature"
)
_TYPE_KEYWORDS = {"type", "$ref", "enum", "const", "anyOf", "oneOf", "allOf"}
_DATA_KEYWORDS = {"const", "default", "discriminator", "enum", "examples", "required", "type"}  # they hold no schema


class FileData(str):
    """A file's base64. `json.dumps` treats it as text, and `files.encode` sends its bytes without copying them."""

    pages: int
    """A lower bound, since we do not count the pages in a PDF's compressed parts."""

    @cached_property
    def encoded(self) -> bytes:
        """The text as it is sent. None of it needs an escape in JSON."""
        return self.encode("ascii")


class DataUrl(str):
    """A file as a `data:` URL, which remembers the two pieces that it was made of."""

    heading: str
    data: FileData

    def partition(self, separator: str, /) -> tuple[str, str, str]:
        """Split as `str` does. At the comma, return the shared base64, so that a recorded call holds no copy."""
        if separator == ",":
            return self.heading, separator, self.data
        return super().partition(separator)


@dataclass(frozen=True)
class File:
    """An image or a PDF. `data` is its base64, and `digest` the hash of its content."""

    path: Path
    media_type: str
    data: FileData = field(repr=False)
    digest: str

    @cached_property
    def url(self) -> DataUrl:
        """The file as a `data:` URL."""
        heading = f"data:{self.media_type};base64"
        url = DataUrl(f"{heading},{self.data}")
        url.heading, url.data = heading, self.data
        return url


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
    """A function that a model may call. `signature` holds the parameters that the model fills in."""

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


class CallSetting(NamedTuple):
    """The type of a setting's values, and the keys of `extra` that would override it."""

    kind: type
    keys: tuple[str, ...]


CALL_SETTINGS = {
    "effort": CallSetting(str, ("reasoning_effort", "effort")),
    "temperature": CallSetting(float, ("temperature",)),
    "max_tokens": CallSetting(int, ("max_tokens", "max_completion_tokens", "max_output_tokens")),
}
"""The `--set` names that go straight to `complete()` if the task has no parameter of that name."""


class Step(NamedTuple):
    """A reply that called tools or paused, and the turns that it adds to the next request."""

    path: str
    """The endpoint of the protocol that the reply and the turns are written in."""
    reply: Any
    """The reply's JSON."""
    turns: list[dict[str, Any]]


@dataclass(slots=True)
class Question:
    """The arguments of `complete()`, and the `steps` that it has taken so far."""

    messages: list[dict[str, Any]]
    system: str | None = None
    schema: "type[BaseModel] | None" = None
    temperature: float | None = None
    max_tokens: int | None = None
    effort: str | None = None
    tools: Sequence[Tool] = ()
    files: Sequence[File] = ()
    extra: Mapping[str, Any] | None = None
    steps: Sequence[Step] = ()
    required: Collection[str] = ()
    """The names of the arguments that come from `--set`. These may not be dropped to get a request through."""

    def identity(self) -> tuple[object, ...]:
        """The question's part of a journal key. Changing it would make stored replies unusable."""
        basics = self.messages, _shared_hash(self.system, self.schema), self.temperature, self.max_tokens
        if self.effort is None and not (self.tools or self.files or self.extra or self.steps):
            return basics  # the whole key in journals of format 1
        tools = [tool.spec.digest for tool in self.tools]
        files = [file.digest for file in self.files]
        return *basics, self.effort, tools, files, self.extra or None, [step.turns for step in self.steps]

    def turns(self, text_type: str, write_file: Callable[[File], dict[str, Any]]) -> list[dict[str, Any]]:
        """The messages, with the files before the text of the last user turn, and then the steps."""
        turns = list(self.messages)
        if self.files:
            place = max(place for place, turn in enumerate(turns) if turn.get("role") == "user")
            content = turns[place].get("content") or []
            parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
            turns[place] = turns[place] | {"content": [*map(write_file, self.files), *parts]}
        for step in self.steps:
            turns += step.turns
        return turns

    def with_extra(self, body: dict[str, Any]) -> dict[str, Any]:
        """Add `extra` to the body, and return it. Objects under the same key are merged, so a schema is not lost."""
        for key, value in (self.extra or {}).items():
            are_objects = isinstance(value, dict) and isinstance(body.get(key), dict)
            body[key] = body[key] | value if are_objects else value
        return body

    def system_with_schema(self) -> str | None:
        """The system prompt for a model that cannot be held to a schema."""
        if self.schema is None:
            return self.system
        kind = json_type(self.schema)
        ask = f"Reply with one JSON {kind}, and nothing else, that fits this schema:\n{schema_json(self.schema)}"
        return f"{self.system}\n\n{ask}" if self.system else ask


def blames_schema(said: str) -> bool:
    """Whether a 400 complains of the reply's schema, and does not just mention JSON or a tool's schema."""
    return bool(_SCHEMA_REFUSED.search(said)) and not _ABOUT_A_TOOL.search(said)


def blames_temperature(question: Question, body: dict[str, Any], said: str) -> bool:
    """Whether a 400 says that the model does not take the question's temperature."""
    return question.temperature is not None and "temperature" in body and bool(_TEMPERATURE_REFUSED.search(said))


@lru_cache(maxsize=256)
def schema_json(schema: "type[BaseModel]") -> str:
    """A pydantic model's JSON schema, as text."""
    return json.dumps(schema.model_json_schema())


@lru_cache(maxsize=256)
def _shared_hash(system: str | None, schema: "type[BaseModel] | None") -> str:
    """The hash of the parts that many questions share, so that a long prompt is hashed once."""
    return digest(system, schema and schema_json(schema))


@lru_cache(maxsize=256)
def json_type(schema: Any) -> str:
    """The JSON type of a pydantic model, such as `object` or `array`. It is `value` if there are several."""
    whole = schema.model_json_schema()
    types = set()
    for choice in whole.get("anyOf") or whole.get("oneOf") or [whole]:
        name = choice.get("$ref", "").rpartition("/")[2]
        definition = whole.get("$defs", {}).get(name, choice)
        types.add(str(definition.get("type", "value")))
    return types.pop() if len(types) == 1 else "value"


@lru_cache(maxsize=256)
def is_open_ended(schema: Any) -> bool:
    """Whether a pydantic model has a `dict` or `Any` field at any depth, which strict output cannot express."""
    return any(map(_is_open, _nodes(schema.model_json_schema())))


def _is_open(node: Any) -> bool:
    if not isinstance(node, dict):
        return node is True
    if not node.keys() & _TYPE_KEYWORDS:
        return True
    return node.get("type") == "object" and bool("properties" not in node or node.get("additionalProperties"))


def _nodes(node: Any) -> Iterator[Any]:
    """A JSON schema and every schema inside it."""
    yield node
    if isinstance(node, dict):
        inner = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
        if "items" in node:
            inner.append(node["items"])
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            inner += node.get(key, ())
        for each in inner:
            yield from _nodes(each)


@lru_cache(maxsize=256)
def openai_format(schema: Any) -> dict[str, Any]:
    """A pydantic model as OpenAI's strict output takes it, in Chat and in Responses. It is the same as the SDK's."""
    whole = schema.model_json_schema()
    _make_strict(whole, whole)
    for union in _tagged_unions(whole):
        union["anyOf"] = union.pop("oneOf")  # strict output has no `oneOf`, and with distinct tags they mean the same
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.__name__)[:64]
    return {"name": name, "strict": True, "schema": whole}


def _make_strict(node: Any, whole: dict[str, Any]) -> None:
    """Change a schema in place, so that every property is required and no other is allowed."""
    if not isinstance(node, dict):
        return
    if node.get("type") == "object":
        node.setdefault("additionalProperties", False)
    if "properties" in node:
        node["required"] = list(node["properties"])
    for keyword in ("$defs", "definitions", "properties"):
        for inner in node.get(keyword, {}).values():
            _make_strict(inner, whole)
    for inner in (node.get("items"), *node.get("anyOf", ()), *node.get("allOf", ())):
        _make_strict(inner, whole)
    if len(node.get("allOf", ())) == 1:
        node.update(node.pop("allOf")[0])
    if "default" in node and node["default"] is None:
        del node["default"]
    if "$ref" in node and len(node) > 1:  # a reference may have nothing beside it, so its target is copied in
        for keyword, value in _resolve(node.pop("$ref"), whole).items():
            node.setdefault(keyword, value)
        _make_strict(node, whole)


def _resolve(reference: str, whole: dict[str, Any]) -> dict[str, Any]:
    """The schema that a `$ref` such as `#/$defs/Name` points to."""
    target = whole
    for key in reference.split("/")[1:]:
        target = target[key]
    return target


def _tagged_unions(whole: dict[str, Any]) -> list[dict[str, Any]]:
    """The `oneOf` unions below the top whose choices have distinct tags.

    Like the SDK, it finds none in a schema that nests others in an unusual way, as a tuple does.
    """
    unions = {}  # by identity, since a schema that was copied in shares its parts
    pending = [whole]
    while pending:
        node = pending.pop()
        if node is not whole and "oneOf" in node and _has_distinct_tags(node, whole):
            unions[id(node)] = node
        for keyword, value in node.items():
            if keyword in _DATA_KEYWORDS or not isinstance(value, dict | list):
                continue
            if keyword in ("$defs", "properties") and isinstance(value, dict):
                pending += value.values()
            elif keyword == "items" and isinstance(value, dict):
                pending.append(value)
            elif keyword in ("anyOf", "oneOf"):
                pending += value
            else:
                return []
    return list(unions.values())


def _has_distinct_tags(union: dict[str, Any], whole: dict[str, Any]) -> bool:
    """Whether each choice is a model whose discriminator is a string that no other choice has."""
    discriminator = union.get("discriminator", {})
    references = {}
    for choice in union["oneOf"]:
        if list(choice) != ["$ref"]:
            return False
        properties = _resolve(choice["$ref"], whole).get("properties", {})
        tag = properties.get(discriminator.get("propertyName"), {}).get("const")
        if not isinstance(tag, str) or tag in references:
            return False
        references[tag] = choice["$ref"]
    return len(references) > 1 and references == discriminator.get("mapping")
