"""`complete()`: a call to any model, in a run or outside one."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..core.call import MAX_REPLY_CHARS, Reply
from ..core.errors import RowError
from .call_store import CallStore
from .failures import describe
from .gateway import Gateway, Limits
from .question import Question
from .request import CallFailure, Request
from .scope import Scope, current_scope, open_runs, refuse_stray_call

if TYPE_CHECKING:
    from pydantic import BaseModel

_outside_runs: dict[asyncio.AbstractEventLoop, tuple[Gateway, AsyncIterator[Gateway]]] = {}


async def complete(
    message: str | Sequence[Mapping[str, Any]],
    *,
    model: str | None = None,
    system: str | None = None,
    schema: "type[BaseModel] | None" = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Reply:
    """Ask a model, with pacing and retries. Inside a run, the call is also journalled and costed.

    `message` is the user's text, or a list of `{"role", "content"}` turns. With no `model`, a task gets
    the model under test and a metric gets the judge. With a pydantic `schema`, the model is held to it
    where it can be; `.text` is still the raw reply, so that a malformed one can be scored.
    A refusal or a cut-off reply is returned like any other, with its `finish_reason`.
    """
    turns = [{"role": "user", "content": message}] if isinstance(message, str) else [dict(turn) for turn in message]
    if turns and turns[0].get("role") == "system":
        system = "\n\n".join(filter(None, (system, turns.pop(0)["content"])))
    question = Question(turns, system, schema, temperature, max_tokens)
    scope = current_scope.get()
    if scope is None and open_runs:
        refuse_stray_call()
    scope = scope or Scope(await _gateway_outside_a_run())
    try:
        reply, _ = await scope.submit(lambda: _request(scope, model, question))
    except CallFailure as failure:
        if failure.fatal:
            scope.abort(failure.fatal)
        raise RowError(describe(failure)) from None
    if len(reply.text) > MAX_REPLY_CHARS:
        raise RowError(f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters. Pass max_tokens.")
    return reply


def _request(scope: Scope, model: str | None, question: Question) -> Request:
    gateway = scope.gateway
    name = model or scope.model or (gateway.default_judge if scope.metric else gateway.default_model)
    if name in scope.rivals:
        gateway.prepare(scope.rivals)
    return gateway.model(name).request(name, question)


async def _gateway_outside_a_run() -> Gateway:
    loop = asyncio.get_running_loop()

    # A loop finalises its open async generators as it shuts down, which closes our connections.
    async def lifetime() -> AsyncIterator[Gateway]:
        gateway = Gateway(loop, Limits(), CallStore())
        try:
            yield gateway
        finally:
            del _outside_runs[loop]
            await gateway.close()

    if loop not in _outside_runs:
        keeper = lifetime()
        _outside_runs[loop] = await anext(keeper), keeper
    return _outside_runs[loop][0]
