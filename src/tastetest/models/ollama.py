"""Ollama cuts a prompt to its context length without a word. The only sign is the count of tokens that it read."""

from typing import Any

from ..core.call import Reply
from .protocols import chat
from .request import CallFailure, Response

_SMALLEST_CONTEXT = 500
_MOST_CHARS_PER_TOKEN, _USUAL_CHARS_PER_TOKEN = 8, 4
_USUAL_CONTEXTS = [2**power for power in range(11, 19)]
_NEAR_TOKENS = 5


def refuse_cut_prompt(body: dict[str, Any], reply: Reply, response: Response) -> None:
    """Raise a CallFailure, which is not retried, if the reply answers only a part of the prompt in `body`."""
    read = reply.input_tokens or 0
    if read < _SMALLEST_CONTEXT:
        return
    turns, _ = chat.read_request(body)
    words = [word for turn in turns for word in turn.text.split()]
    chars = sum(map(len, words)) + len(words)  # a run of spaces can be a single token
    fills_a_context = any(abs(read - context) <= _NEAR_TOKENS for context in _USUAL_CONTEXTS)
    chars_per_token = _USUAL_CHARS_PER_TOKEN if fills_a_context else _MOST_CHARS_PER_TOKEN
    if len(words) > read or chars > read * chars_per_token:
        raise CallFailure(
            f"Ollama read only {read:,} tokens of a prompt of {chars:,} characters, so it cut the prompt. "
            "Restart it with a larger OLLAMA_CONTEXT_LENGTH, or shorten the prompt",
            response.status,
            response=response,
        )
