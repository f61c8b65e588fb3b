"""One trial from start to end: get the answer, then score it. Whatever happens, there is a row."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import Halted, RowError, UsageError, log, redact, shorten
from ..core.fingerprint import digest
from ..core.threads import in_thread
from ..models.call import Scope, current_scope
from ..models.session import Session
from ..scoring.metric import Score, is_async
from ..scoring.text import split_list
from ..store.journal import Journal
from ..store.record import CONTEXTS
from .plan import Grader, Plan, Variant
from .trial import Answer, Trial, total

_ENGINE = str(Path(__file__).parents[1])
_SLOW_METRIC_S = 0.02


class Worker:
    def __init__(self, plan: Plan, variant: Variant, session: Session, journal: Journal | None) -> None:
        self._plan, self._variant, self._session, self._journal = plan, variant, session, journal
        self._key = digest(plan.task_hash, variant.model, variant.label, variant.prompt_text)
        self._given = {"model": variant.model, "prompt": variant.prompt_text}
        self._task_is_async = plan.task is not None and is_async(plan.task)
        self._async_metrics = sum(is_async(grader.metric.function) for grader in plan.graders)
        self._time_over: dict[str, float] = {}  # how far each sync metric is over its time on the loop
        self._crashes: set[str] = set()
        self.halted: Halted | None = None

    async def trial(self, case: int, repeat: int) -> Trial:
        key = f"{self._key}{self._plan.case_keys[case]}-{repeat}"
        stored = self._variant.stored
        answer = stored[case] if stored is not None else await self._answer(case, key)
        if answer.error:
            return Trial(answer)
        scopes = [Scope(self._session, key + g.metric.name, self._plan.judge_model) for g in self._plan.graders]
        scoring = (self._score(g, case, answer, scope) for g, scope in zip(self._plan.graders, scopes, strict=True))
        scores = await asyncio.gather(*scoring) if self._async_metrics > 1 else [await score for score in scoring]
        return Trial(answer, tuple(scores), total([reply.cost_usd for scope in scopes for reply in scope.replies]))

    async def _answer(self, case: int, key: str) -> Answer:
        """A task that calls `complete` always runs, and its calls are replayed if they are the same.

        That notices a change anywhere, even in a file that the task reads. Any other task is skipped
        when the journal has its answer.
        """
        if self._journal and (earlier := self._journal.recall_answer(key)):
            return earlier
        assert self._plan.task
        arguments = {name: values[case] for name, values in self._plan.task_arguments.items()}
        arguments |= {name: self._given[name] for name in self._plan.from_variant}
        scope = Scope(self._session, key, self._variant.model)
        started = time.perf_counter()
        try:
            answer = Answer.from_result(
                await _call(partial(self._plan.task, **arguments), scope, not self._task_is_async)
            )
        except Exception as error:
            answer = Answer(error=self._explain(error, "The task"))
        if scope.replies:
            answer.add_calls(scope.replies, self._variant.model)
        elif not answer.error:
            answer.latency_s = time.perf_counter() - started
            if self._journal and not scope.called:
                self._journal.remember_answer(key, answer)
        return answer

    async def _score(self, grader: Grader, case: int, answer: Answer, scope: Scope) -> Score:
        metric = grader.metric
        arguments = {name: values[case] for name, values in grader.arguments.items()}
        for name, source in grader.from_trial.items():
            if source == "prediction":
                arguments[name] = answer.text
            elif source in self._given:
                arguments[name] = self._given[source]
            elif answer.extras and CONTEXTS in answer.extras:
                arguments[name] = _passages(answer.extras[CONTEXTS])
            elif source == CONTEXTS and arguments.get(name) is None:
                raise UsageError(
                    f"{metric.name} needs the retrieved contexts. "
                    f'Have the task return {{"response": answer, "{CONTEXTS}": passages}}.'
                )
        # A quick sync metric runs on the loop. One that proves slow moves to threads, to hold up no one.
        over = self._time_over.get(metric.name, 0.0)
        started = time.perf_counter()
        try:
            threaded = (over > 0.1 or metric.uses_judge) and not is_async(metric.function)
            return metric.read(await _call(partial(metric.function, **arguments), scope, threaded))
        except Exception as error:
            problem = self._explain(error, f"The metric {metric.name}")
            return Score("", getattr(error, "reply", problem) if isinstance(error, RowError) else problem, problem)
        finally:
            self._time_over[metric.name] = max(-1.0, over + time.perf_counter() - started - _SLOW_METRIC_S)

    def _explain(self, error: Exception, who: str) -> str:
        if isinstance(error, UsageError):
            raise error
        if isinstance(error, Halted):
            self.halted = error
            return f"not run: {error}"
        if isinstance(error, RowError):
            return str(error)
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_ENGINE)
        ]
        place = f"{who}{type(error)}{[(frame.filename, frame.lineno) for frame in frames]}"
        message = shorten(redact(f"{type(error).__name__}: {error}"), 1000)
        if place not in self._crashes and len(self._crashes) < 3:
            self._crashes.add(place)
            lines = "".join(traceback.format_list(frames))
            log.warning(redact(f"{who} raised an exception.\nTraceback (most recent call last):\n{lines}{message}"))
        return message


def _passages(cell: str) -> list[str]:
    """A task returns a list of passages, or a single one."""
    with suppress(ValueError):
        if cell.startswith("["):
            return split_list(cell)
    return [cell]


async def _call(function: Callable[[], Any], scope: Scope, threaded: bool) -> Any:
    current_scope.set(scope)
    try:
        result = await in_thread(function) if threaded else function()
        if isinstance(result, Awaitable):
            result = await result
    except SystemExit as error:
        raise RuntimeError(f"sys.exit({error.code!r}) was called") from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from None
    finally:
        if scope.halted:  # whatever the user's code made of it, this is no answer
            raise scope.halted
    return result
