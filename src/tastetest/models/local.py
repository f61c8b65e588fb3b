"""Open models on this machine, through mistralrs."""

import json
import os
import secrets
import sys
import threading
import time
from functools import cache
from pathlib import Path
from typing import Any

from ..core.call import Reply
from ..core.errors import UsageError, log, shorten
from ..core.secrets import redact
from ..core.threads import in_thread
from .protocols import chat, chat_requests
from .question import Question, schema_json
from .request import CallFailure, Request, Response
from .routing import Route

# Small models ramble, and a CPU pays for every token. `max_tokens` and `max_length` override these.
_MAX_TOKENS, _MAX_JSON_TOKENS, _MAX_STRING_CHARS, _MAX_NUMBER = 256, 1024, 160, 10**12


def _folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    return path if path.is_dir() else None


def _weights_identity(name: str) -> object:
    """Changes when the weights in a folder do, so that retraining in place never reuses old answers."""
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


@cache
def _bounded(schema: str) -> str:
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

    return json.dumps(json.loads(schema, object_hook=bound) | {"x-guidance": {"whitespace_flexible": False}})


class LocalModel:
    """A model on this machine, as `complete()` reaches it. It is loaded by the first call that is not replayed."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.identity = route.model, route.url, _weights_identity(route.model)
        self._weights: _Weights | None = None
        self._turn = threading.Lock()  # mistralrs fails on the CPU when it batches prompts

    def request(self, name: str, question: Question) -> Request:
        return _LocalRequest(self, name, question)

    def generate(self, question: Question) -> Reply:
        with self._turn:
            self._weights = self._weights or _Weights(self.route.model)
            return self._weights.generate(question)

    def open(self) -> None:
        """There is no connection to make."""

    async def close(self) -> None:
        """There is no connection to end."""


class _LocalRequest(Request):
    """It speaks Chat, so that the gateway replays and records it like any other."""

    def __init__(self, local: LocalModel, name: str, question: Question) -> None:
        self._local, self._question = local, question
        self.protocol, self.route, self.model = chat, local.route, name
        self.identity = local.identity, question.identity()
        self.body = chat_requests.write_request(local.route.model, question, without={"json_schema", "json_object"})
        self.body["messages"] = _turns(question)

    async def send(self, timeout: float) -> Response:
        reply = await in_thread(lambda: self._local.generate(self._question))
        return Response(200, chat.write_reply(self.body, reply), latency_s=reply.latency_s)


def _turns(question: Question) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": question.system}] if question.system else []
    return system + question.messages


class _Weights:
    def __init__(self, name: str) -> None:
        os.environ.setdefault("RUST_LOG", "off")
        try:
            import mistralrs
        except ImportError:
            raise UsageError("mistralrs has no build for this machine. Use ollama/MODEL or a hosted model.") from None
        log.info(f"Loading local/{name} (downloaded once, then cached).")
        folder = _folder(name) or _download(name)
        self._library = mistralrs
        try:
            self._runner = mistralrs.Runner(
                which=mistralrs.Which.Plain(model_id=str(folder)),
                in_situ_quant="Q8_0",
                token_source="none",
            )
        except (ValueError, RuntimeError) as error:
            raise UsageError(
                f"local/{name} did not load ({shorten(str(error), 200)}). The folder needs config.json, "
                "tokenizer.json and safetensors weights; merge a LoRA adapter into its base model first."
            ) from None
        self._chats = any(folder.glob("chat_template.*")) or any(
            json.loads(file.read_bytes()).get("chat_template") for file in folder.glob("tokenizer_config.json")
        )
        # mistralrs cannot be seeded on a CPU, so every run would draw the same samples. This moves its
        # generator on by a random number of draws, and takes the first call's warm-up out of the latencies.
        warm_up = mistralrs.CompletionRequest("1", "default", max_tokens=secrets.randbelow(48) + 1, ignore_eos=True)
        self._runner.send_completion_request(warm_up)

    def generate(self, question: Question) -> Reply:
        limit = question.max_tokens or (_MAX_JSON_TOKENS if question.schema else _MAX_TOKENS)
        settings = {"model": "default", "max_tokens": limit, "temperature": question.temperature}
        if question.schema:
            settings |= {"grammar_type": "json_schema", "grammar": _bounded(schema_json(question.schema))}
        messages = _turns(question)
        started = time.perf_counter()
        try:
            if self._chats:
                request = self._library.ChatCompletionRequest(messages=messages, **settings)
                reply = self._runner.send_chat_completion_request(request)
                text = reply.choices[0].message.content
            else:  # a base model has no chat template: it continues the text
                prompt = "\n\n".join(str(message["content"]) for message in messages) + "\nAnswer:"
                reply = self._runner.send_completion_request(self._library.CompletionRequest(prompt, **settings))
                text = reply.choices[0].text
        except ValueError as error:
            raise CallFailure(f"the local model failed: {shorten(str(error), 300)}", 422) from None
        usage, latency = reply.usage, time.perf_counter() - started
        reason = reply.choices[0].finish_reason
        return Reply(text or "", reason, usage.prompt_tokens, usage.completion_tokens, latency_s=latency)
