"""A model's files, and the mistralrs engine that runs them."""

import json
import os
import secrets
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.call import Message, Reply
from ..core.errors import UsageError, log, shorten
from ..core.secrets import redact
from .local_prompts import grammar, read_tool_calls, write_turns
from .question import Question
from .request import CallFailure

# Small models ramble, and a CPU pays for every token. `max_tokens` overrides these.
_MAX_TOKENS, _MAX_JSON_TOKENS = 256, 1024
_VISION_MODEL = "local/HuggingFaceTB/SmolVLM-256M-Instruct"


def _folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    return path if path.is_dir() else None


def weights_identity(name: str) -> object:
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


def _settings(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or broken, which mistralrs then reports."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


class Weights:
    """A loaded model, which takes one call at a time."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("RUST_LOG", "off")
        try:
            import mistralrs
        except ImportError:
            raise UsageError("mistralrs has no build for this machine. Use ollama/MODEL or a hosted model.") from None
        log.info(f"Loading local/{name} (downloaded once, then cached).")
        folder = _folder(name) or _download(name)
        self._name, self._library = name, mistralrs
        self._sees = "vision_config" in _settings(folder / "config.json")
        self._chats = any(folder.glob("chat_template.*")) or bool(
            _settings(folder / "tokenizer_config.json").get("chat_template")
        )
        kind = mistralrs.Which.MultimodalPlain if self._sees else mistralrs.Which.Plain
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
        settings = {"model": "default", "max_tokens": limit, "temperature": question.temperature, **grammar(question)}
        turns = write_turns(messages, question.tools)
        started = time.perf_counter()
        try:
            if self._chats:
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
        if has_images and not self._sees:
            raise UsageError(
                f"local/{self._name} reads only text, so it would not see the images. "
                f"Use a vision model, such as --model {_VISION_MODEL}, or a hosted one."
            )
        if (has_images or question.tools) and not self._chats:
            raise UsageError(
                f"local/{self._name} has no chat template, which images and tools need. Use its instruct version."
            )
