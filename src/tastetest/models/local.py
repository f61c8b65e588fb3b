"""Open models on this machine, as the gateway reaches them."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from ..core.call import Message, Reply
from ..core.errors import UsageError
from ..core.threads import in_thread
from .local_weights import Weights, weights_identity
from .protocols import chat, chat_requests
from .question import Question
from .request import Request, Response
from .routing import Route


class LocalModel:
    """A model on this machine, as `complete()` reaches it. It is loaded by the first call that is not replayed."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.identity = route.model, route.url, weights_identity(route.model)
        self._weights: Weights | None = None
        self._turn = threading.Lock()  # mistralrs fails on the CPU when it batches prompts

    def request(self, name: str, question: Question) -> Request:
        return _LocalRequest(self, name, question)

    def generate(self, question: Question, messages: Sequence[Message]) -> Reply:
        with self._turn:
            self._weights = self._weights or Weights(self.route.model)
            return self._weights.generate(question, messages)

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
        # A grammar holds the reply to the schema, so the prompt is left without it.
        self.body = chat_requests.write_request(local.route.model, replace(question, schema=None))
        _check_options(name, question)
        self._messages, _ = chat.read_request(self.body)
        _check_files(name, self._messages)

    async def send(self, timeout: float) -> Response:
        reply = await in_thread(lambda: self._local.generate(self._question, self._messages))
        return Response(200, chat.write_reply(self.body, reply), latency_s=reply.latency_s)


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
