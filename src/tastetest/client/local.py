"""How `complete()` runs an open model on this machine, with the mistralrs engine."""

import json
import os
import platform
import secrets
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ..core.call import Attachment, Message, Reply, ToolCall
from ..core.errors import UsageError, log, shorten
from ..core.extras import has_extra, require_extra
from ..core.runtime import in_thread
from ..core.secrets import redact
from ..gateway.call_store import Response
from ..gateway.providers import Route
from ..gateway.request import CallFailure, Request
from ..protocols.chat import CHAT
from ..protocols.question import Question, Tool, schema_json

# Small models ramble, and a CPU pays for every token. A field's own bounds override these.
_MAX_STRING_CHARS, _MAX_NUMBER, _MAX_CALLS_AT_ONCE = 160, 10**12, 4
_MAX_TOKENS, _MAX_JSON_TOKENS = 256, 1024  # `max_tokens` overrides these

_VISION_MODEL = "local/HuggingFaceTB/SmolVLM-256M-Instruct"
_PLATFORMS = {("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("win32", "AMD64")}  # with a wheel
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TOOLS = """You have access to the following tools:
<tools>{tools}</tools>

To call tools, reply in this format, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Once you have the results, or if no tool is needed, answer the user."""


class LocalModel:
    """A model on this machine, as `complete()` reaches it. It is loaded by the first call that is not replayed."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.identity = route.model, route.url, _weights_identity(route.model)
        self._loaded: _LoadedModel | None = None
        self._lock = threading.Lock()  # mistralrs fails on the CPU when it batches prompts

    def request(self, name: str, question: Question) -> Request:
        return _LocalRequest(self, name, question)

    def generate(self, question: Question, messages: Sequence[Message]) -> Reply:
        with self._lock:
            if self._loaded is None:
                self._loaded = _LoadedModel(self.route.model)
            return self._loaded.generate(question, messages)

    def open(self) -> None:
        """Raise, before any call, if the engine is not installed."""
        _require_engine()

    async def close(self) -> None:
        """There is no connection to end."""


class _LocalRequest(Request):
    """One request to a local model. It is written as Chat, so that the gateway replays and records it as usual."""

    def __init__(self, local: LocalModel, name: str, question: Question) -> None:
        self._local, self._question = local, question
        self.protocol, self.route, self.model = CHAT, local.route, name
        self.endpoint = CHAT.endpoint
        self.identity = local.identity, question.identity()
        # A grammar holds the reply to the schema, so the prompt is left without it.
        self.body = CHAT.write_request(local.route.model, replace(question, schema=None))
        _check_options(name, question)
        self._messages, _ = CHAT.read_request(self.body)
        _check_files(name, self._messages)

    async def send(self, timeout: float) -> Response:
        reply = await in_thread(lambda: self._local.generate(self._question, self._messages))
        return Response(200, CHAT.write_reply(self.body, reply), latency_s=reply.latency_s)


class _LoadedModel:
    """A loaded model, which takes one call at a time."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("RUST_LOG", "off")
        _require_engine()
        import mistralrs

        log.info(f"Loading local/{name} (downloaded once, then cached).")
        folder = _folder(name) or _download(name)
        self._name, self._library = name, mistralrs
        self._reads_images = "vision_config" in _read_config(folder / "config.json")
        self._has_chat_template = any(folder.glob("chat_template.*")) or bool(
            _read_config(folder / "tokenizer_config.json").get("chat_template")
        )
        kind = mistralrs.Which.MultimodalPlain if self._reads_images else mistralrs.Which.Plain
        try:
            self._runner = mistralrs.Runner(which=kind(model_id=str(folder)), in_situ_quant="Q8_0", token_source="none")
        except (ValueError, RuntimeError) as error:
            raise UsageError(
                f"local/{name} did not load ({shorten(str(error), 200)}). The folder needs config.json, "
                "tokenizer.json and safetensors weights; merge a LoRA adapter into its base model first."
            ) from None
        # mistralrs cannot be seeded on a CPU, so every run would draw the same samples. This moves its
        # generator on by a random number of draws, and takes the first call's warm-up out of the latencies.
        warm_up = mistralrs.CompletionRequest("1", "default", max_tokens=secrets.randbelow(48) + 1, ignore_eos=True)
        self._runner.send_completion_request(warm_up)

    def generate(self, question: Question, messages: Sequence[Message]) -> Reply:
        """The reply to `messages`, which are all the question's turns. UsageError if the model cannot take them."""
        self._check(question, messages)
        limit = question.max_tokens or (_MAX_JSON_TOKENS if question.schema else _MAX_TOKENS)
        settings = {"model": "default", "max_tokens": limit, "temperature": question.temperature, **_grammar(question)}
        turns = write_turns(messages, question.tools)
        started = time.perf_counter()
        try:
            if self._has_chat_template:
                request = self._library.ChatCompletionRequest(messages=turns, **settings)
                reply = self._runner.send_chat_completion_request(request)
                text = reply.choices[0].message.content
            else:  # a base model has no chat template: it continues the text
                prompt = "\n\n".join(turn["content"] for turn in turns) + "\nAnswer:"
                reply = self._runner.send_completion_request(self._library.CompletionRequest(prompt, **settings))
                text = reply.choices[0].text
        except ValueError as error:
            raise CallFailure(f"the local model failed: {shorten(str(error), 300)}", 422) from None
        usage, latency = reply.usage, time.perf_counter() - started
        reason = reply.choices[0].finish_reason
        answer = Reply(text or "", reason, usage.prompt_tokens, usage.completion_tokens, latency_s=latency)
        if question.tools:
            read_tool_calls(answer)
        return answer

    def _check(self, question: Question, messages: Sequence[Message]) -> None:
        has_images = any(message.files for message in messages)
        if has_images and not self._reads_images:
            raise UsageError(
                f"local/{self._name} reads only text, so it would not see the images. "
                f"Use a vision model, such as --model {_VISION_MODEL}, or a hosted one."
            )
        if (has_images or question.tools) and not self._has_chat_template:
            raise UsageError(
                f"local/{self._name} has no chat template, which images and tools need. Use its instruct version."
            )


def write_turns(messages: Sequence[Message], tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """The messages as system, user and assistant turns, which every chat template takes."""
    turns: list[dict[str, Any]] = []
    for place, message in enumerate(messages):
        if message.role != "tool":
            turns.append({"role": message.role, "content": _content(message)})
            continue
        result = f"<tool_response>{message.text}</tool_response>"
        if place and messages[place - 1].role == "tool":  # some templates refuse two user turns in a row
            turns[-1]["content"] += f"\n{result}"
        else:
            turns.append({"role": "user", "content": result})
    if tools:
        specs = [tool.spec for tool in tools]
        listed = [{"name": spec.name, "description": spec.description, "parameters": spec.parameters} for spec in specs]
        system = _TOOLS.format(tools=json.dumps(listed, ensure_ascii=False))
        if turns and turns[0]["role"] == "system":
            system = turns.pop(0)["content"] + "\n\n" + system
        turns.insert(0, {"role": "system", "content": system})
    return turns


def _content(message: Message) -> str | list[dict[str, Any]]:
    text = message.text
    if message.tool_calls:
        calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
        text += f"{_OPEN}{json.dumps(calls, ensure_ascii=False)}{_CLOSE}"
    if not message.files:
        return text
    return [*map(_image, message.files), {"type": "text", "text": text}]


def _image(file: Attachment) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": f"data:{file.media_type};base64,{file.data}"}}


def _grammar(question: Question) -> dict[str, str]:
    """The settings of mistralrs that allow only well-formed calls of the tools, or else the answer."""
    schema = _bounded(schema_json(question.schema)) if question.schema else None
    if not question.tools:
        return {"grammar_type": "json_schema", "grammar": schema} if schema else {}
    rules = [
        f'start: "{_OPEN}[" call (", " call){{0,{_MAX_CALLS_AT_ONCE - 1}}} "]{_CLOSE}" | answer',
        f"answer: %json {schema}" if schema else "answer: /[^<](?s:.*)/",
        "call: " + " | ".join(f"call_{place}" for place in range(len(question.tools))),
    ]
    for place, tool in enumerate(question.tools):
        opening = json.dumps(f'{{"name": "{tool.spec.name}", "arguments": ')
        rules.append(f'call_{place}: {opening} arguments_{place} "}}"')
        rules.append(f"arguments_{place}: %json {_bounded(json.dumps(tool.spec.parameters), spaced=True)}")
    return {"grammar_type": "lark", "grammar": "\n".join(rules)}


def read_tool_calls(reply: Reply) -> None:
    """Move the calls that the grammar let through out of the reply's text. Calls that were cut off stay text."""
    if reply.text.startswith(_OPEN) and reply.text.endswith(f"]{_CLOSE}") and reply.finish_reason == "stop":
        calls = json.loads(reply.text.removeprefix(_OPEN).removesuffix(_CLOSE))
        reply.tool_calls = [ToolCall(call["name"], call["arguments"]) for call in calls]
        reply.text, reply.finish_reason = "", "tool_calls"


@cache
def _bounded(schema: str, *, spaced: bool = False) -> str:
    """The schema as a grammar that ends: no endless string, number or run of spaces."""

    def bound(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "string" and not node.keys() & {"enum", "const", "format", "pattern"}:
            node.setdefault("maxLength", max(_MAX_STRING_CHARS, node.get("minLength", 0)))
        elif node.get("type") in ("number", "integer") and "enum" not in node:
            step = {"multipleOf": 0.0001} if node["type"] == "number" else {}
            node = {"minimum": -_MAX_NUMBER, "maximum": _MAX_NUMBER, **step, **node}
        elif node.get("type") == "object" and "properties" in node:
            node.setdefault("additionalProperties", False)
        return node

    separators = {"item_separator": ", ", "key_separator": ": "} if spaced else {}
    layout = {"whitespace_flexible": False, **separators}
    return json.dumps(json.loads(schema, object_hook=bound) | {"x-guidance": layout})


def _require_engine() -> None:
    if not has_extra("local") and (sys.platform, platform.machine()) not in _PLATFORMS:
        raise UsageError("mistralrs has no build for this machine. Use ollama/MODEL or a hosted model.")
    require_extra("local", "A local model, which is the default when no API key is set,")


def _folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    return path if path.is_dir() else None


def _weights_identity(name: str) -> object:
    """The names, sizes and times of a model folder's files, so that retraining in place never reuses old answers."""
    folder = _folder(name)
    files = sorted(folder.iterdir()) if folder else []
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    patterns = ["*.json", "*.safetensors", "*.jinja", "*.model"]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:
        raise UsageError(
            f"local/{name} is not a folder, and could not be downloaded from Hugging Face "
            f"({shorten(redact(str(error)), 160)}). Check the name and the connection."
        ) from None


def _read_config(file: Path) -> dict[str, Any]:
    """The settings in a JSON file. Empty if it is missing or broken, which mistralrs then reports."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _check_options(name: str, question: Question) -> None:
    if question.effort is not None:
        given = "--set effort" if "effort" in question.required else "effort="
        raise UsageError(
            f"{name} takes no effort, so '{question.effort}' would change nothing. "
            f"Leave out {given}, or use a hosted model."
        )
    if question.extra:
        raise UsageError(
            f"extra= goes into a request to a server, and {name} has none. "
            "Leave it out, or serve the model with Ollama or vLLM."
        )


def _check_files(name: str, messages: Sequence[Message]) -> None:
    for message in messages:
        for file in message.files:
            if not file.media_type.startswith("image/"):
                raise UsageError(
                    f"{name} cannot read a file of type {file.media_type}. "
                    "Pass a PDF's pages as images, put its text into the message, or use a hosted model."
                )
            if ":" in file.data or "." in file.data:  # an address or a path, since base64 has neither
                raise UsageError(f"{name} fetches no image from an address. Download it, and pass its path in files=.")
            if message.role != "user":
                raise UsageError(f"{name} takes images only from the user. Move them to a user turn.")
