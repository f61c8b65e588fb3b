"""`complete()`: the one way to call a model."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.errors import Halted, UsageError
from ..core.fingerprint import digest
from .session import Session
from .types import Completion, Request

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(slots=True)
class Scope:
    """The calls of one task or one metric on one trial. The runner sets it; `complete` reads it."""

    session: Session
    key: str = ""
    model: str | None = None
    replies: list[Completion] = field(default_factory=list)
    halted: Halted | None = None  # kept here too, in case the user's code swallows the exception
    _asked: list[str] = field(default_factory=list)

    @property
    def called(self) -> bool:
        return bool(self._asked)

    async def call(self, name: str | None, request: Request) -> Completion:
        try:
            name = name or self.model or self.session.default_model
            key = digest(self.key, self.session.resolve(name)[1], request.identity())
            self._asked.append(key)
            # The same request made twice is two samples, each with its own place in the journal.
            reply = await self.session.call(name, request, f"{key}-{self._asked.count(key)}")
        except Halted as halt:
            self.halted = halt
            raise
        except UsageError as error:
            self.session.on_fatal(error)
            raise
        self.replies.append(reply)
        return reply


current_scope: ContextVar[Scope | None] = ContextVar("tastetest_scope", default=None)
_outside_runs: dict[asyncio.AbstractEventLoop, tuple[Session, AsyncIterator[Session]]] = {}


async def complete(
    message: str | Sequence[Mapping[str, Any]],
    *,
    model: str | None = None,
    system: str | None = None,
    schema: "type[BaseModel] | None" = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Completion:
    """Ask a model, with pacing and retries. Inside a run, the call is also journalled and costed.

    `message` is the user's text, or a list of `{"role", "content"}` turns. With no `model`, a task gets
    the model under test and a metric gets the judge. With a pydantic `schema`, the model is held to it
    where it can be; `.text` is still the raw reply, so that a malformed one can be scored.
    A refusal or a cut-off reply is returned like any other, with its `finish_reason`.
    """
    turns = [{"role": "user", "content": message}] if isinstance(message, str) else [dict(turn) for turn in message]
    if turns and turns[0].get("role") == "system":
        system = "\n\n".join(filter(None, (system, turns.pop(0)["content"])))
    request = Request(turns, system, schema, temperature, max_tokens)
    scope = current_scope.get() or Scope(await _session_outside_a_run())
    if asyncio.get_running_loop() is scope.session.loop:
        return await scope.call(model, request)
    # A sync task got here through asyncio.run, in its own thread.
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(scope.call(model, request), scope.session.loop))


async def _session_outside_a_run() -> Session:
    loop = asyncio.get_running_loop()

    # A loop finalises its open async generators as it shuts down, which closes our connections.
    async def lifetime() -> AsyncIterator[Session]:
        session = Session()
        try:
            yield session
        finally:
            del _outside_runs[loop]
            await session.close()

    if loop not in _outside_runs:
        keeper = lifetime()
        _outside_runs[loop] = await anext(keeper), keeper
    return _outside_runs[loop][0]
