"""`complete()`: a call to any model, in a run or outside one."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ..core.call import MAX_REPLY_CHARS, Reply
from ..core.errors import RowError, UsageError
from ..core.secrets import MASKED, mask_keys
from ..gateway.call_store import CallStore
from ..gateway.endpoint import Answer
from ..gateway.errors import describe
from ..gateway.gateway import Gateway, Limits
from ..gateway.providers import is_same_model
from ..gateway.request import CallFailure, Request
from ..gateway.scope import Scope, current_scope, open_runs, refuse_stray_call
from ..protocols.base import ClientProtocol
from ..protocols.question import CALL_SETTINGS, Question
from .files import load_files
from .routing import Models
from .tools import make_tools, run_loop

if TYPE_CHECKING:
    from pydantic import BaseModel

_ABOUT_MASKS = (
    f"Each {MASKED}...> stands for a value that the text showed in full, and that looked like a real secret, such as "
    "a key or a password. It was hidden afterwards, and only from you. Grade the text as one that shows the value. "
    "Where its context makes it something else, such as a count, it is no secret."
)
DEFAULT_MAX_STEPS = 10
_outside_runs: dict[asyncio.AbstractEventLoop, tuple[Gateway, AsyncIterator[Gateway]]] = {}


async def complete(
    message: str | Sequence[Mapping[str, Any]],
    *,
    model: str | None = None,
    system: str | None = None,
    schema: "type[BaseModel] | None" = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    effort: str | None = None,
    tools: Sequence[Callable[..., Any]] | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    files: Sequence[str | os.PathLike[str]] | None = None,
    extra: Mapping[str, Any] | None = None,
) -> Reply:
    """Ask a model, with pacing and retries. Inside a run, the call is also journalled and costed.

    `message` is the user's text, or a list of `{"role", "content"}` turns. With no `model`, a task gets
    the model under test and a metric gets the judge. With a pydantic `schema`, the model is held to it
    where it can be; `.text` is still the raw reply, so that a malformed one can be scored.
    A refusal or a cut-off reply is returned like any other, with its `finish_reason`.

    `effort` is how hard the model reasons, in its provider's words. `files` are the paths of images and PDFs,
    which go with the last user turn. `extra` goes into the request's body as it is.

    `tools` are plain functions, which are run whenever the model calls them, on a resume too. The reply has the
    totals and the `.tool_calls` of all steps. If the model still calls a tool in the last of its `max_steps`
    replies, that tool is not run and `finish_reason` is `max_steps`. A turn that the provider pauses (`pause_turn`)
    is continued, with or without `tools`, and each reply counts as a step.
    """
    if isinstance(message, str):
        turns = [{"role": "user", "content": message}]
    else:
        turns = [dict(turn) for turn in message]
    if turns and turns[0].get("role") == "system":
        content = turns.pop(0)["content"]
        texts = [part["text"] for part in content] if isinstance(content, list) else [content]
        system = "\n\n".join(filter(None, (system, *texts)))
    scope = current_scope.get()
    if scope is None:
        if open_runs:
            refuse_stray_call()
        scope = Scope(await _gateway_outside_a_run())
    if scope.metric is not None:  # the answer may hold the key of another provider than the judge's
        system, turns = _masked_for_judge(system, turns)
    question = Question(turns, system, schema, temperature, max_tokens, effort)
    try:
        question.tools = make_tools(tools) if tools else ()
        question.files = load_files(files) if files else ()
        question.extra = _checked_extra(extra) if extra else None
        question = _with_settings(question, scope, model)
        _check(question, max_steps)
    except UsageError as error:
        scope.abort(error)
    return await run_loop(partial(_ask, scope, model), question, max_steps)


def _masked_for_judge(system: str | None, turns: list[dict[str, Any]]) -> tuple[str | None, list[dict[str, Any]]]:
    """The prompt without keys. If anything in it is masked, it says so, or a judge of leaks would pass the answer."""
    whole = f"{system}{turns}"
    if MASKED not in mask_keys(whole):
        return system, turns
    return "\n\n".join(filter(None, (_without_keys(system), _ABOUT_MASKS))), _without_keys(turns)


def _without_keys(value: Any) -> Any:
    """A copy of JSON with keys masked at any depth, as in a turn's parts and tool calls."""
    if isinstance(value, dict):
        return {name: _without_keys(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_keys, value))
    return mask_keys(value) if isinstance(value, str) else value


def _checked_extra(extra: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps({**extra}, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"extra= cannot be sent as JSON ({error}). Pass a dict of plain values.") from None


def _check(question: Question, max_steps: int) -> None:
    if not isinstance(max_steps, int) or max_steps < 1:
        raise UsageError(f"max_steps is {max_steps!r}. Pass a whole number, 1 or more.")
    if question.files and not any(turn.get("role") == "user" for turn in question.messages):
        raise UsageError("files= go with the last user turn, and there is none. Add one.")
    if question.tools and "tools" in (question.extra or ()):
        raise UsageError("extra= would replace the functions in tools=. Give tools in only one of the two.")
    if question.extra and question.extra.get("background"):
        raise UsageError(
            "complete() cannot wait for a background job, so it would return no answer. "
            "Take background out of extra=, and raise --timeout if the reply is slow."
        )


def _with_settings(question: Question, scope: Scope, model: str | None) -> Question:
    """Apply the run's `--set` values, if this is a task's call to the model under test."""
    if not (scope.settings or scope.varied) or scope.metric is not None:
        return question
    if model and scope.model and not is_same_model(scope.model, model):
        return question
    settings = {name: value for name, value in scope.settings.items() if name in CALL_SETTINGS}
    extra = question.extra or {}
    keys = set(extra)
    for value in extra.values():
        if isinstance(value, dict):  # a setting may be nested, as in {"reasoning": {"effort": ...}}
            keys.update(value)
    for name in settings:
        if keys.intersection(CALL_SETTINGS[name].keys):
            raise UsageError(f"extra= would override the setting {name}. Take it out of extra=.")
    return replace(question, **settings, required=tuple({*settings, *scope.varied}))


async def _ask(scope: Scope, model: str | None, question: Question) -> tuple[Answer, ClientProtocol]:
    """Make one call. Returns the answer and its protocol, since a request can change protocol on a retry."""
    made: list[Request] = []

    def make_request() -> Request:
        models = Models.of(scope.gateway)
        name = model or scope.model
        if not name:
            name = models.default_judge if scope.metric else models.default_model
        if name in scope.rivals and len(scope.rivals) > 1:
            models.prepare(scope.rivals)
        made.append(models.named(name).request(name, question))
        return made[0]

    try:
        answer = await scope.submit(make_request)
    except CallFailure as failure:
        if failure.fatal:
            scope.abort(failure.fatal)
        raise RowError(describe(failure)) from None
    if len(answer.reply.text) > MAX_REPLY_CHARS:
        raise RowError(f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters. Pass max_tokens.")
    return answer, cast(ClientProtocol, made[0].protocol)


async def _gateway_outside_a_run() -> Gateway:
    """The running event loop's own gateway, which is created on first use and closed with the loop."""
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
