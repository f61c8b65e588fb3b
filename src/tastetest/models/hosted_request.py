"""One request of `complete()` to a hosted model, which is rewritten when the server refuses a part of it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any, Protocol

from ..core.call import Reply
from ..core.errors import UsageError
from . import ollama
from .failures import complaint, describe, error_as_answer
from .features import Features, adjustments
from .protocols import WireProtocol, chat, messages, messages_requests, responses
from .protocols.writers import WRITERS
from .question import Question
from .request import CallFailure, Request, Response
from .routing import Route

_CACHEABLE_CHARS = 4000  # about the 1,024 tokens below which Anthropic caches nothing
_REJECTED = (400, 422, 501)


class Host(Protocol):
    """What a request needs of its `HostedModel`."""

    route: Route
    identity: tuple[str, str, None]
    features: Features
    headers: dict[str, str]

    def open(self) -> object: ...

    def caching(self, system: str, *, batch: bool) -> AbstractAsyncContextManager[bool]: ...

    async def post(
        self, protocol: WireProtocol, body: Mapping[str, Any], timeout: float, *, has_files: bool
    ) -> Response: ...


class HostedRequest(Request):
    """What it gives up holds for other requests only once it is answered, which shows that that was the cause."""

    def __init__(self, host: Host, name: str, question: Question) -> None:
        self._host, self._features, self._question = host, host.features, question
        self._cached = self._switched = False
        self._given_up: set[str] = set()
        self.route, self.model = host.route, name
        self.identity = host.identity, question.identity()
        self.protocol = self._features.protocol(question)
        self._write()

    def _write(self) -> None:
        question = self._question
        self._revision = self._features.revision
        without = self._features.lacking(question) | self._given_up
        if "temperature" in without and "temperature" in question.required and question.temperature is not None:
            raise UsageError(
                f"{self.model} takes no temperature, so that setting would change nothing. "
                "Leave out --set temperature, or compare efforts instead."
            )
        self.body = WRITERS[self.protocol].write_request(self.route.model, question, without)
        self.adjustments = adjustments(question, without)
        if self._cached:
            messages_requests.cache_system(self.body)

    async def send(self, timeout: float) -> Response:
        if self._revision != self._features.revision:  # another call found something out while this one waited
            if not self._switched:
                self.protocol = self._features.protocol(self._question)
            self._write()
        return await self._host.post(self.protocol, self.body, timeout, has_files=bool(self._question.files))

    def connection(self) -> tuple[str, Mapping[str, str]]:
        self._host.open()
        return self.route.url, self._host.headers

    def prepared(self, *, batch: bool) -> AbstractAsyncContextManager[None]:
        if self.protocol is messages and len(self._question.system or "") >= _CACHEABLE_CHARS:
            return self._with_cache(batch=batch)
        return nullcontext()

    @asynccontextmanager
    async def _with_cache(self, *, batch: bool) -> AsyncIterator[None]:
        async with self._host.caching(self._question.system or "", batch=batch) as self._cached:
            self._write()
            yield

    def revise(self, failure: CallFailure) -> bool:
        """Change protocol, or give up an optional feature. UsageError if what was refused is not optional."""
        question, said = self._question, complaint(failure)
        other = self._features.other_protocol(self.protocol, failure.status, said)
        if other and not self._switched and not question.steps:
            self.protocol, self._switched = other, True
        elif failure.status not in _REJECTED:
            return False
        elif self._features.rejects_effort(question, said):
            raise UsageError(
                f"{self.model} does not take the effort '{question.effort}'. "
                f"Choose another, or leave it out. ({describe(failure)})"
            )
        else:
            feature = WRITERS[self.protocol].refused_feature(question, self.body, said)
            if feature is None or feature in self._given_up:
                return False
            self._given_up.add(feature)
        self._write()
        return True

    def as_answer(self, response: Response) -> Response:
        """An error that is really a refusal or a cut-off is scored like one."""
        return error_as_answer(self, response)

    def read(self, response: Response) -> Reply:
        reply = self._read_in_either_protocol(response)
        if self.route.provider.name == "ollama":
            ollama.refuse_cut_prompt(self.body, reply, response)
        self._features.learn(self._question, self._given_up, self.protocol if self._switched else None)
        return reply

    def _read_in_either_protocol(self, response: Response) -> Reply:
        """A reply from the journal is in the protocol that its run ended up with, which this run has yet to learn."""
        try:
            return super().read(response)
        except CallFailure:
            tried = self.protocol
            if response.status != 200 or tried is messages or self._question.steps:
                raise
            self.protocol = responses if tried is chat else chat
            with suppress(CallFailure):
                reply = super().read(response)
                self._switched = True
                self._write()
                return reply
            self.protocol = tried
            raise
