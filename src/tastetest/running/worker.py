"""One trial from start to end: get the output, then score it. Whatever happens, there is a row."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.errors import Halted, UsageError, log
from ..core.run import Purpose, Variant
from ..core.secrets import Masked, restore
from ..core.trial import CRASHED, Output, Score, Trial, Usage
from ..gateway.call_store import Replay
from ..gateway.request import Request, StartOver
from ..gateway.scope import NeedsItsPace, NeedsThread, Scope, Traffic
from ..protocols.question import CALL_SETTINGS
from ..scoring.classification import PREDICTED, Classification
from ..scoring.judge import Unreadable
from ..scoring.parsing import readings
from ..scoring.values import Misfit
from .binding import BoundMetric
from .blame import FirstTrials, crashed_on_replies, missed_reply
from .checks import CallChecks
from .output import NotReturned, read_output, without_reasoning
from .plan import Plan
from .results import ScoreColumns, Totals, purpose_of, task_usage, with_judge
from .resume import Answers, Format1Keys, Hangs, Outcomes
from .session import Session
from .user_code import Result, RunOn, TimedOut

_CRASH = "The task crashed."
_LATEST_CALLS = 4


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
        checks: CallChecks,
        columns: ScoreColumns,
        format_1: Format1Keys | None = None,
        first_trials: FirstTrials | None = None,
    ) -> None:
        self._session, self._plan, self._variant, self._format_1 = session, plan, variant, format_1
        self._checks, self._first_trials = checks, first_trials
        self._latest_calls: deque[weakref.ref[Request]] = deque(maxlen=_LATEST_CALLS)  # of the task's own client
        self.streams = False
        """Whether the task reads replies as they come."""
        self._rivals = [model for model in dict.fromkeys(each.model for each in plan.variants) if model]
        self._answers, self._outcomes = answers, Outcomes(session.gateway.store)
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
        self.totals = Totals()

    async def trial(self, case: int, repeat: int) -> Trial:
        plan, variant = self._plan, self._variant
        old_key = self._format_1.trial(case, variant, repeat) if self._format_1 else ""
        job = Job(case, repeat, plan.trial_key(case, variant, repeat), old_key)
        trial = await self.answer(job) if plan.task else replace(plan.stored[variant.name].trials[case], scores={})
        judged: list[Call] = []
        if not trial.output.error:
            self._checks.check_returned(trial.output)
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
        elif trial.output.crashed:
            trial.scores = {
                each.metric.name: each.metric.wrong_answer(_CRASH, each.metric.name) for each in plan.metrics
            }
            if self._classifier:
                trial.output = replace(trial.output, extras={PREDICTED: ""})
        trial.usage, trial.calls = with_judge(trial.usage, judged), [*trial.calls, *judged]
        self._session.gateway.finish_trial(job.key)
        return trial

    def _on_request(self, metric: str | None, request: Request) -> None:
        """This runs on the gateway's thread."""
        self._checks.note(self._variant, metric, request)
        if request.is_from_own_client and metric is None:
            self._latest_calls.append(weakref.ref(request))
            self.streams |= request.is_live

    @property
    def would_queue(self) -> bool:
        """Whether the app's call in another trial would have to wait for its turn."""
        for reference in tuple(self._latest_calls):
            request = reference()
            if request and request.is_queued and not request.is_batched:
                return True
        return False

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

    def _calls_behind(self, case: int, trial: Trial) -> list[Call] | None:
        """The turns that the model under test answered, now or in the run that is scored again. None if lost."""
        stored = self._plan.stored_calls
        calls = stored.behind_answer(case) if stored else trial.calls
        if calls is None:
            return None
        answered = [call for call in calls if call.reply and not call.kind]
        return [call for call in answered if purpose_of(call, self._tested) is Purpose.TESTED]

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
            self.totals.reused_answers += 1
            if self._first_trials:
                self._first_trials.failed(job.key, None)
            return Trial(job.repeat, without_reasoning(earlier[0]), Usage(model or "", earlier[1]))

        place = RunOn.LOOP if task.is_async else RunOn.THREAD
        function = partial(task.function, **arguments)
        result, scope = await self._attempt(function, read_output, job, None, place)
        if self._outcomes.has_changed(job.key, result, scope):
            result, scope = await self._attempt(function, read_output, job, None, place, Replay.PACED)
        self._outcomes.remember(job.key, result, scope)
        output, traffic = self._output(job, result, scope), scope.traffic
        scope.traffic = Traffic()  # a timer or a kept connection may still hold the scope, and calls may be large
        stands = not output.error or output.crashed
        if stands and traffic.gave_up:
            self._session.gateway.store.remember_timed(job.key)
        if result.latency_s is not None and not any(call.reply and call.reply.replayed for call in traffic.calls):
            self.totals.task_seconds.append(max(0.0, result.latency_s - traffic.held_s))

        usage = task_usage(traffic, model) if traffic.calls else Usage(model or "")
        if not usage.steps:  # no model answered in our sight, so the latency is the task's own
            usage.model, usage.latency_s = model or "", result.latency_s and result.latency_s - traffic.held_s
            if stands:
                self._answers.remember(job.key, arguments, output, usage.latency_s)
            if not output.error and result.latency_s is None:
                self._session.user_code.stalls.explain_blank()
        return Trial(job.repeat, output, usage, calls=traffic.calls)

    def _output(self, job: Job, result: Result, scope: Scope) -> Output:
        """What the task gave: an answer, a crash that counts as a wrong one, or an error that leaves it unscored."""
        crash = None
        if not result.error:
            self._checks.note_callers(scope)
        if result.error:
            output = Output(error=self._explain(result.error, "The task"))
            if crashed_on_replies(result.error, scope):
                crash, output.finish_reason = result.error, CRASHED
        elif missed := missed_reply(scope):
            output = Output(result.value.text, missed)
        else:
            output = result.value
            self._checks.note_answer(self._variant, job.case, output.text, scope)
            for call in scope.calls:
                if call.reply and purpose_of(call, self._variant.model) is Purpose.TESTED:
                    output.finish_reason = call.reply.finish_reason
        if self._first_trials and output.error:
            self._first_trials.failed(job.key, crash)
        elif self._first_trials:
            self._first_trials.answered()
        return output

    async def score(
        self, bound: BoundMetric, job: Job, output: Output, behind: Sequence[Call] | None, calls: list[Call]
    ) -> dict[str, Score]:
        """Score one output, by column, from the task's calls `behind` it too. The metric's calls go to `calls`."""
        metric = bound.metric
        try:
            arguments = bound.arguments(job.case, self._variant, output, behind)
            function = partial(metric.function, **restore(arguments) if self._plan.stored else arguments)
        except Misfit as misfit:
            return {metric.name: metric.wrong_answer(f"The answer {misfit}", metric.name)}
        except NotReturned as error:
            return {metric.name: Score(None, str(error), str(error))}
        except Masked as cause:
            problem = f"the row cannot be scored as it was: {cause}. Set that again, or run the task again"
            return {metric.name: Score(None, problem, problem)}
        if bound.is_async:
            place = RunOn.LOOP
        else:
            place = RunOn.THREAD if metric.name in self._in_threads else RunOn.MAIN_THREAD
        read: list[tuple[str, bool]] = []
        readings.set(read)
        result, scope = await self._attempt(function, metric.read, job, metric.name, place)
        if isinstance(result.error, NeedsThread):
            self._in_threads.add(metric.name)
            return await self.score(bound, job, output, behind, calls)
        calls += scope.calls
        problem = (
            self._explain(result.error, f"The metric {metric.name}") if result.error else missed_reply(scope) or ""
        )
        if problem:
            reason = result.error.reply if isinstance(result.error, Unreadable) else problem
            return {metric.name: Score(None, reason, problem)}
        scores: dict[str, Score] = result.value
        of_answer = [was_read for text, was_read in read if text == output.text]
        if (of_answer and not any(of_answer)) or bound.got_none(function.keywords):
            return {column: score._replace(unreadable=score.value is not None) for column, score in scores.items()}
        return scores

    async def _attempt(
        self,
        function: partial[Any],
        read: Callable[[Any], Any],
        job: Job,
        metric: str | None,
        place: RunOn,
        replay: Replay = Replay.AT_ONCE,
    ) -> tuple[Result, Scope]:
        """Run user code and `read` what it returns, with stored replies unless it cannot go on from them."""
        if self._hangs and self._hangs.is_known(job.key, metric, function.keywords):
            return Result(error=TimedOut(self._session.user_code.timeout)), self._scope(job, metric, replay)
        on_hang = partial(self._note_hang, job, metric, function.keywords)
        while True:
            scope = self._scope(job, metric, replay)
            result = _read(await self._session.user_code.call(function, scope, place, on_hang), read)
            self.totals.add_hosts(scope.traffic.hosts)
            if scope.fatal and (result.error or not any(call.reply and not call.kind for call in scope.calls)):
                raise scope.fatal  # the user's own client was refused, and found no way around it
            if isinstance(result.error, NeedsItsPace):
                replay = Replay.PACED
            elif replay is not Replay.OFF and _must_start_over(result, scope):
                replay = Replay.OFF
            else:
                return result, scope

    def _scope(self, job: Job, metric: str | None, replay: Replay) -> Scope:
        scope = Scope(self._session.gateway, job.key, metric, replay=replay, on_request=self._on_request)
        scope.format_1_key = job.format_1_key and job.format_1_key + (metric or "")
        if metric:
            scope.model = self._plan.judge_model
        else:
            scope.model, scope.rivals = self._variant.model, self._rivals
            scope.settings, scope.varied = self._call_settings, self._varied
        return scope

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


def _must_start_over(result: Result, scope: Scope) -> bool:
    """A judge that gave no verdict in an earlier run is asked again too, since that says nothing of the answer."""
    if scope.metric and isinstance(result.error, Unreadable):
        return all(call.reply and call.reply.replayed for call in scope.calls)
    return isinstance(result.error, StartOver)


def _read(result: Result, read: Callable[[Any], Any]) -> Result:
    try:
        return result if result.error else Result(read(result.value), result.latency_s)
    except Exception as error:
        return Result(error=error)
