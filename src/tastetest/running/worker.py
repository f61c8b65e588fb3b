"""One trial from start to end: get the output, then score it. Whatever happens, there is a row."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.errors import Halted, UsageError, log
from ..core.hashing import digest
from ..core.run import Purpose
from ..core.secrets import mask
from ..core.trial import Output, Score, Trial, Usage
from ..core.variant import Variant
from ..gateway.scope import NeedsThread, Scope, TooManyCalls
from ..protocols.question import CALL_SETTINGS
from ..scoring.classification import PREDICTED, Classification
from ..scoring.readers import readings
from ..scoring.structured import Unreadable
from ..scoring.values import Misfit
from .answers import Answers
from .binding import BoundMetric
from .format_1 import Format1Keys
from .hangs import Hangs
from .missed import missed_reply
from .output import read_output, without_reasoning
from .plan import Plan
from .score_columns import ScoreColumns
from .session import Session
from .sightings import Sightings
from .transcripts import NotReturned
from .usage import purpose_of, task_usage, with_judge
from .user_code import Place, Result, TimedOut


class Job(NamedTuple):
    """A trial that is still to be made, with the keys of its calls."""

    case: int
    repeat: int
    key: str = ""
    format_1_key: str = ""


class Worker:
    """Makes the trials of one variant."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        variant: Variant,
        answers: Answers,
        sightings: Sightings,
        columns: ScoreColumns,
        format_1: Format1Keys | None = None,
    ) -> None:
        self._session, self._plan, self._variant, self._format_1 = session, plan, variant, format_1
        self._sightings, self._on_request = sightings, partial(sightings.note, variant)
        self._rivals = [model for model in dict.fromkeys(each.model for each in plan.variants) if model]
        self._answers = answers
        self._columns = columns
        self._in_threads: set[str] = set()  # the sync metrics that have been seen to call a model
        self._call_settings = plan.task.call_settings(variant) if plan.task else {}
        self._varied = [name for name in CALL_SETTINGS if name in variant.settings]
        self._metrics_take_calls = any(bound.from_calls for bound in plan.metrics)
        self._classifier = next((each.metric for each in plan.metrics if isinstance(each.metric, Classification)), None)
        self._hangs = Hangs(session.journal, plan) if session.journal else None
        self._being_scored: dict[Job, Trial] = {}
        self._hung: tuple[Job, str | None] | None = None  # with the metric, unless it was the task
        self.halted: Halted | None = None
        self.reused_answers = 0

    async def trial(self, case: int, repeat: int) -> Trial:
        plan, variant = self._plan, self._variant
        old_key = self._format_1.trial(case, variant, repeat) if self._format_1 else ""
        job = Job(case, repeat, plan.trial_key(case, variant, repeat), old_key)
        trial = await self.answer(job) if plan.task else replace(plan.stored[variant.name].trials[case], scores={})
        judged: list[Call] = []
        if not trial.output.error:
            self._sightings.check_returned(trial.output)
            self._being_scored[job] = trial
            behind = self._calls_behind(case, trial) if self._metrics_take_calls else ()
            scoring = [partial(self.score, bound, job, trial.output, behind, judged) for bound in plan.metrics]
            if sum(bound.is_async or bound.metric.name in self._in_threads for bound in plan.metrics) > 1:
                scores = await asyncio.gather(*(score() for score in scoring))
            else:
                scores = [await score() for score in scoring]
            del self._being_scored[job]
            for bound, own in zip(plan.metrics, scores, strict=True):
                self._columns.note(bound.metric, own)
            trial.scores = _shared(tuple(item for own in scores for item in own.items()))
            trial.output.returned = None
            if self._classifier:
                trial.output = self._with_predicted(trial.output, self._classifier)
        elif self._session.blames_prompt and not self.halted and _failed_on_replies(trial):
            trial.scores = {bound.metric.name: Score(None, trial.error, unreadable=True) for bound in plan.metrics}
        trial.usage, trial.calls = with_judge(trial.usage, judged), [*trial.calls, *judged]
        self._session.gateway.finish_trial(job.key)
        return trial

    def unfinished(self) -> dict[Job, Trial]:
        """The rows of a run that lost its thread: the trial that hung, and those with an answer but no scores yet."""
        timed_out = str(TimedOut(self._session.user_code.timeout))
        not_run = f"not run: {self._session.user_code.interrupted}"
        trials = {}
        for job, trial in self._being_scored.items():
            scores = {}
            for bound in self._plan.metrics:
                error = timed_out if self._hung == (job, bound.metric.name) else not_run
                scores[bound.metric.name] = Score(None, error, error)
            trials[job] = replace(trial, scores=scores)
        if self._hung and self._hung[1] is None:
            job = self._hung[0]
            trials[job] = Trial(job.repeat, Output(error=timed_out), Usage(self._variant.model or ""))
        return trials

    def _note_hang(self, job: Job, metric: str | None, arguments: Mapping[str, Any]) -> None:
        self._hung = job, metric
        who = f"the metric {metric}" if metric else "the task"
        log.error(f"It is {who}, on row {self._plan.cases.row_numbers[job.case]}.")
        if self._hangs:
            self._hangs.remember(job.key, metric, arguments)
            log.error("The same command goes on past that row. --fresh or another --timeout tries it again.")

    def _calls_behind(self, case: int, trial: Trial) -> list[Call]:
        """The calls that the model under test answered, now or in the run that is scored again."""
        stored = self._plan.stored_calls
        calls = [call for call in (stored.of(case) if stored else trial.calls) if call.reply]
        return [call for call in calls if purpose_of(call, self._tested) is Purpose.TESTED]

    @property
    def _tested(self) -> str | None:
        """A stored run that named no model has all that it called in its record, joined by a plus."""
        model = self._variant.model
        return None if model and " + " in model else model

    def _with_predicted(self, output: Output, classifier: Classification) -> Output:
        if output.shape and PREDICTED in (*output.shape.texts, *output.shape.values):
            raise UsageError(f"The task returns '{PREDICTED}', which classification() writes. Rename that key.")
        extras = {name: value for name, value in (output.extras or {}).items() if name != f"task_{PREDICTED}"}
        return replace(output, extras=extras | {PREDICTED: classifier.predict(output.text) or ""})

    async def answer(self, job: Job) -> Trial:
        """The task always runs, so that a change anywhere is noticed. Only its identical calls are replayed."""
        task, model = self._plan.task, self._variant.model
        assert task
        arguments = task.arguments(job.case, self._variant)
        if earlier := self._answers.recall(job.key, arguments, job.format_1_key):
            self.reused_answers += 1
            return Trial(job.repeat, without_reasoning(earlier[0]), Usage(model or "", earlier[1]))

        place = Place.LOOP if task.is_async else Place.THREAD
        result, scope = await self._attempt(partial(task.function, **arguments), read_output, job, None, place)
        output = Output(error=self._explain(result.error, "The task")) if result.error else result.value
        calls = scope.calls
        if not output.error and (missed := missed_reply(scope)):
            output = Output(output.text, missed)
        if not output.error:
            self._sightings.note_answer(self._variant, job.case, output.text, scope)
        scope.calls = []  # a timer or a kept connection may still hold the scope, and its calls may hold large files
        if not calls:
            if not output.error:
                self._answers.remember(job.key, arguments, output, result.latency_s)
                if result.latency_s is None:
                    self._session.user_code.stalls.explain_blank()
            return Trial(job.repeat, output, Usage(model or "", result.latency_s))
        replies = [call.reply for call in calls if call.reply and purpose_of(call, model) is Purpose.TESTED]
        if replies and not output.error:
            output.finish_reason = replies[-1].finish_reason
        return Trial(job.repeat, output, task_usage(calls, model, scope.waited_s), calls=calls)

    async def score(
        self, bound: BoundMetric, job: Job, output: Output, behind: Sequence[Call], calls: list[Call]
    ) -> dict[str, Score]:
        """Score one output, by column, from the task's calls `behind` it too. The metric's calls go to `calls`."""
        metric = bound.metric
        try:
            function = partial(metric.function, **bound.arguments(job.case, self._variant, output, behind))
        except Misfit as misfit:
            return {metric.name: metric.wrong_answer(mask(f"The answer {misfit}"), metric.name)}
        except NotReturned as error:
            return {metric.name: Score(None, str(error), str(error))}
        if bound.is_async:
            place = Place.LOOP
        else:
            place = Place.THREAD if metric.name in self._in_threads else Place.BETWEEN_TURNS
        read: list[tuple[str, bool]] = []
        readings.set(read)
        result, scope = await self._attempt(function, metric.read, job, metric.name, place)
        if isinstance(result.error, NeedsThread):
            self._in_threads.add(metric.name)
            return await self.score(bound, job, output, behind, calls)
        calls += scope.calls
        if problem := self._explain(result.error, f"The metric {metric.name}") if result.error else missed_reply(scope):
            reason = result.error.reply if isinstance(result.error, Unreadable) else problem
            return {metric.name: Score(None, reason, problem)}
        scores: dict[str, Score] = result.value
        of_answer = [was_read for text, was_read in read if text == output.text]
        if (of_answer and not any(of_answer)) or bound.got_none(function.keywords):
            return {column: score._replace(unreadable=score.value is not None) for column, score in scores.items()}
        return scores

    async def _attempt(
        self, function: partial[Any], read: Callable[[Any], Any], job: Job, metric: str | None, place: Place
    ) -> tuple[Result, Scope]:
        """Run user code and `read` what it returns. If it fails a second time on the same replies, ask anew."""
        journal = None if self._session.blames_prompt else self._session.journal
        for replay in (True, False):
            scope = Scope(
                self._session.gateway,
                job.key,
                metric,
                self._plan.judge_model if metric else self._variant.model,
                rivals=() if metric else self._rivals,
                settings={} if metric else self._call_settings,
                varied=() if metric else self._varied,
                replay=replay,
                format_1_key=job.format_1_key and job.format_1_key + (metric or ""),
                on_request=self._on_request,
            )
            if self._hangs and self._hangs.is_known(job.key, metric, function.keywords):
                return Result(error=TimedOut(self._session.user_code.timeout)), scope
            on_hang = partial(self._note_hang, job, metric, function.keywords)
            result = _read(await self._session.user_code.call(function, scope, place, on_hang), read)
            replies = [call.reply for call in scope.calls]
            if scope.fatal and not any(replies):  # the user's own client was refused, and found no way around it
                raise scope.fatal
            blames_replies = result.error and not isinstance(result.error, Halted | TimedOut | TooManyCalls)
            if not (journal and blames_replies and replies and all(replies)):
                break
            failure = f"{job.key}-failed-{digest(metric, _gist(result.error))[:8]}"
            if not (journal.has(failure) and all(reply and reply.replayed for reply in replies)):
                journal.remember_failure(failure)
                break
        return result, scope

    def _explain(self, error: BaseException, who: str) -> str:
        if isinstance(error, UsageError):
            raise error
        if isinstance(error, KeyboardInterrupt):
            self._session.user_code.interrupt()
        if isinstance(error, Halted):
            self.halted = self.halted or error
        return self._session.explain(error, who)


@lru_cache(maxsize=1024)
def _shared(scores: tuple[tuple[str, Score], ...]) -> Mapping[str, Score]:
    """Trials that scored alike share one mapping, which saves a tenth of a large run's memory."""
    return dict(scores)


def _failed_on_replies(trial: Trial) -> bool:
    return bool(trial.calls) and all(call.reply for call in trial.calls)


def _gist(error: BaseException | None) -> str:
    """What the same failure says again in a later run, whatever the addresses of its objects."""
    return re.sub(r"0x[0-9a-f]+", "", f"{type(error).__name__} {error}")


def _read(result: Result, read: Callable[[Any], Any]) -> Result:
    try:
        return result if result.error else Result(read(result.value), result.latency_s)
    except Exception as error:
        return Result(error=error)
