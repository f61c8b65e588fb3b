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
from ..core.secrets import FROM_A_TOOL, Masked, holds_a_masked_result, restore, without_masked_results
from ..core.trial import CRASHED, Output, Score, Trial, Usage
from ..gateway.call_store import Replay
from ..gateway.request import Request, StartOver
from ..gateway.scope import NeedsThread, RerunAtOriginalSpeed, Scope, TooManyCalls, Traffic
from ..protocols.question import CALL_SETTINGS
from ..scoring.annotations import Misfit
from ..scoring.classification import PREDICTED, Classification
from ..scoring.judge import Unreadable
from ..scoring.metric import Metric
from ..scoring.parsing import HelperNotes, helper_notes
from ..scoring.rescoring import Rerun, with_misreadings_marked, without_empty_matches
from ..store.migrations import LegacyKeys
from .binding import BoundMetric
from .checks import CallChecks, IsolationChecks, SeenCalls
from .outcomes import Answers, FirstTrials, Hangs, Outcomes, crashed_on_replies, missed_reply
from .output import NotReturned, read_output, with_masked_values_parsed, without_reasoning
from .plan import Plan
from .results import ScoreColumns, Totals, purpose_of, task_usage, with_judge
from .session import Session
from .user_code import Result, RunOn, TimedOut

_CRASH = "The task crashed."
_WITHHELD = "The reason is left out, since it may repeat a secret from a tool's result."
_LATEST_CALLS = 4


class Job(NamedTuple):
    """A trial that is still to be made. `key` is where the journal keeps its calls."""

    case: int
    repeat: int
    key: str = ""


class SharedState:
    """What the workers of all the variants have in common."""

    def __init__(self, session: Session, plan: Plan, on_change: Callable[[], object]) -> None:
        """`on_change` is called when more trials may have become free to start."""
        self.seen = SeenCalls(on_change)
        self.checks = CallChecks(plan, self.seen, on_change)
        self.isolation = IsolationChecks(plan, self.seen)
        self.answers = Answers(session.journal, plan)
        self.hangs = Hangs(session.journal, plan) if session.journal else None
        self.columns = ScoreColumns(plan.metrics)
        self.first_trials: FirstTrials | None = None


class Worker:
    """Makes the trials of one variant. Start reading at `trial`."""

    def __init__(self, session: Session, plan: Plan, variant: Variant, shared: SharedState) -> None:
        self._session = session
        self._plan = plan
        self._variant = variant
        self._shared = shared
        self.totals = Totals()
        self.halted: Halted | None = None
        """Why this variant can make no more calls."""
        self.streams = False
        """Whether the task reads replies as they come."""

        models = [each.model for each in plan.variants if each.model]
        self._rivals = list(dict.fromkeys(models))
        self._call_settings = plan.task.call_settings(variant) if plan.task else {}
        self._varied = [name for name in CALL_SETTINGS if name in variant.settings]
        self._metrics_take_calls = any(bound.from_calls for bound in plan.metrics)
        self._judges = {bound.metric.name for bound in plan.metrics if bound.metric.needs_judge}
        self._classifier = _first_classifier(plan)

        self._outcomes = Outcomes(session.gateway.store)
        self._hangs = shared.hangs
        self._legacy = session.journal.legacy if session.journal else LegacyKeys()

        self._latest_calls: deque[weakref.ref[Request]] = deque(maxlen=_LATEST_CALLS)  # of the task's own client
        self._in_threads: set[str] = set()  # the sync metrics that have been seen to call a model
        self._async_metrics = sum(bound.is_async for bound in plan.metrics)
        self._being_scored: dict[Job, Trial] = {}
        self._used_a_host: set[Job] = set()
        self._hung: tuple[Job, str | None] | None = None  # with the metric, unless it was the task

    async def trial(self, job: Job) -> Trial:
        """Get the answer to a case, from the task or from a stored run, and score it."""
        plan, variant = self._plan, self._variant
        if plan.task:
            trial = await self.answer(job)
        else:
            trial = replace(plan.stored[variant.name].trials[job.case], scores={})
        metric_calls: list[Call] = []
        if not trial.output.error:
            await self._score_trial(job, trial, metric_calls)
        elif trial.output.crashed:
            self._score_as_wrong(trial)
        if job in self._used_a_host:
            self._used_a_host.remove(job)
            trial.replayed = False
        trial.usage = with_judge(trial.usage, metric_calls)
        trial.calls = [*trial.calls, *metric_calls]
        self._hide_passwords(job, trial)
        self._session.gateway.finish_trial(job.key)
        return trial

    def _hide_passwords(self, job: Job, trial: Trial) -> None:
        """Mask the plain passwords that tools gave a trial, once its metrics have seen them."""
        if passwords := self._session.gateway.passwords.get(job.key):
            trial.output, trial.calls = passwords.hide((trial.output, trial.calls), self._case_text(job))

    def _fit_to_store(
        self, job: Job, metric: Metric, scores: dict[str, Score], lacks_a_secret: bool
    ) -> dict[str, Score]:
        """A metric's scores, with no password from a tool in a reason, an error or a label that it made up."""
        passwords = self._session.gateway.passwords.get(job.key)
        may_know_more = lacks_a_secret and not metric.needs_judge
        if not (passwords or may_know_more):
            return scores
        fit = {}
        for column, score in scores.items():
            value, reason, error = score.value, score.reason, score.error
            if may_know_more and reason and value is not None:
                reason = _WITHHELD
            if passwords:
                label, reason, error = passwords.hide((value, reason, error), self._case_text(job))
                if isinstance(value, str) and not metric.scale_of(column).labels:
                    value = label
            fit[column] = score._replace(value=value, reason=reason, error=error)
        return fit

    def _lacks_a_secret(self, job: Job) -> bool:
        """Whether a stored trial met a secret that this command cannot recognise, though a metric may know it."""
        stored = self._plan.stored_calls
        if stored is None or not stored.has_masks:
            return False
        return holds_a_masked_result(self._session.gateway.passwords[job.key].put_back(stored.of(job.case)))

    def _case_text(self, job: Job) -> str:
        return "\n".join(cells[job.case] for cells in self._plan.cases.columns.values())

    async def answer(self, job: Job) -> Trial:
        """Run the task, and return the trial without scores.

        On a resumed run the task runs too, so that a change anywhere is noticed. Only identical calls are replayed.
        """
        task = self._plan.task
        assert task
        arguments = task.arguments(job.case, self._variant)
        if self._plan.options.resume and (stored := self._stored_answer(job, arguments)):
            return stored

        run_on = RunOn.LOOP if task.is_async else RunOn.THREAD
        function = partial(task.function, **arguments)
        result, scope = await self._attempt(function, read_output, job, None, run_on)
        if self._outcomes.has_changed(job.key, result, scope):
            result, scope = await self._attempt(function, read_output, job, None, run_on, Replay.PACED)
        self._outcomes.remember(job.key, result, scope)
        output = self._output(job, result, scope)
        replayed = scope.has_only_accepted_replies()
        traffic = scope.traffic
        scope.traffic = Traffic()  # a timer or a kept connection may still hold the scope, and calls may be large

        is_final = not output.error or output.crashed  # any other error is retried by the same command
        if is_final and traffic.gave_up:
            self._session.gateway.store.remember_timed(job.key)
        usage = self._measure(result, traffic)
        if not usage.steps:  # there is no reply to replay, so the journal keeps the answer itself
            if is_final:
                self._shared.answers.remember(job.key, arguments, output, usage.latency_s)
            if not output.error and result.latency_s is None:
                self._session.user_code.stalls.explain_blank()
        return Trial(job.repeat, output, usage, calls=traffic.calls, replayed=replayed)

    def _stored_answer(self, job: Job, arguments: Mapping[str, Any]) -> Trial | None:
        """The trial that `--resume` reuses, if the task answered it without a visible call."""
        legacy_key = self._legacy.trial_key(job.case, self._variant, job.repeat)
        found = self._shared.answers.recall(job.key, arguments, legacy_key)
        if found is None:
            return None
        output, latency_s = found
        self.totals.reused_answers += 1
        if self._shared.first_trials:
            self._shared.first_trials.failed(job.key, None)
        return Trial(job.repeat, without_reasoning(output), Usage(self._variant.model or "", latency_s))

    def _output(self, job: Job, result: Result, scope: Scope) -> Output:
        """What the task gave: an answer, a crash that counts as a wrong one, or an error that leaves it unscored."""
        crash = None
        if result.error:
            output = Output(error=self._explain(result.error, "The task", job))
            if crashed_on_replies(result.error, scope):
                crash, output.finish_reason = result.error, CRASHED
        else:
            output = self._checked_output(job, result.value, scope)
        first_trials = self._shared.first_trials
        if first_trials and output.error:
            first_trials.failed(job.key, crash)
        elif first_trials:
            first_trials.answered()
        return output

    def _checked_output(self, job: Job, output: Output, scope: Scope) -> Output:
        """The output of a task that returned, with an error if it went on without a reply that it needed."""
        self._shared.isolation.check_callers(scope)
        missed = missed_reply(scope)
        if missed:
            return Output(output.text, missed)
        self._shared.checks.check_placeholders(self._variant, scope)
        self._shared.isolation.check_answer(self._variant, job.case, output.text, scope)
        for call in scope.calls:
            if call.reply and purpose_of(call, self._variant.model) is Purpose.TESTED:
                output.finish_reason = call.reply.finish_reason
        return output

    def _measure(self, result: Result, traffic: Traffic) -> Usage:
        """Work out the task's usage, and add its running time to the variant's totals."""
        model = self._variant.model
        if result.latency_s is not None and not traffic.has_replays:
            self.totals.task_seconds.append(max(0.0, result.latency_s - traffic.held_s))
        usage = task_usage(traffic, model) if traffic.calls else Usage()
        if not usage.steps:  # no model answered in our sight, so the latency is the task's own
            usage.model = model or ""
            usage.latency_s = result.latency_s
            if usage.latency_s:
                usage.latency_s -= traffic.held_s
        return usage

    async def _score_trial(self, job: Job, trial: Trial, metric_calls: list[Call]) -> None:
        """Run every metric, and set `trial.scores`. The calls that they make are added to `metric_calls`."""
        metrics = self._plan.metrics
        self._shared.checks.check_returned(trial.output)
        self._being_scored[job] = trial
        task_calls = calls_behind(self._plan, self._variant, job.case, trial) if self._metrics_take_calls else ()
        if self._async_metrics + len(self._in_threads) > 1:  # several of them wait
            scoring = [self.score(bound, job, trial.output, task_calls, metric_calls) for bound in metrics]
            by_metric = await asyncio.gather(*scoring)
        else:
            by_metric = [await self.score(bound, job, trial.output, task_calls, metric_calls) for bound in metrics]
        del self._being_scored[job]

        by_column: list[tuple[str, Score]] = []
        lacks_a_secret = self._lacks_a_secret(job)
        for bound, given in zip(metrics, by_metric, strict=True):
            scores = self._fit_to_store(job, bound.metric, given, lacks_a_secret)
            self._shared.columns.note(bound.metric, scores)
            by_column += scores.items()
        trial.scores = _intern_scores(tuple(by_column))
        trial.output.returned = None  # only the metrics need it, and it may be large
        if self._classifier:
            trial.output = self._with_predicted(trial.output, self._classifier)

    def _score_as_wrong(self, trial: Trial) -> None:
        """Give a trial whose task crashed the worst score of every metric."""
        metrics = [bound.metric for bound in self._plan.metrics]
        trial.scores = {metric.name: metric.wrong_answer(_CRASH, metric.name) for metric in metrics}
        if self._classifier:
            trial.output = replace(trial.output, extras={PREDICTED: ""})

    async def score(
        self, bound: BoundMetric, job: Job, output: Output, task_calls: Sequence[Call] | None, metric_calls: list[Call]
    ) -> dict[str, Score]:
        """Run one metric on one output, and return its scores by column. Its calls are added to `metric_calls`."""
        metric = bound.metric
        passwords = self._session.gateway.passwords[job.key]
        if self._plan.stored:  # it was masked when it was saved
            output = with_masked_values_parsed(output)
            output, task_calls = passwords.put_back((output, task_calls), for_judge=metric.needs_judge)
        try:
            arguments = bound.arguments(job.case, self._variant, output, task_calls)
            if self._plan.stored:
                arguments = passwords.put_back(arguments, for_judge=metric.needs_judge)  # those of the case
                arguments = restore(arguments, for_judge=metric.needs_judge)
                if metric.needs_judge and _said_a_masked_secret(bound, output, task_calls or ()):
                    raise Masked(FROM_A_TOOL)  # what is to be judged is not what was said
            function = partial(metric.function, **arguments)
        except Misfit as misfit:
            if self._plan.stored and holds_a_masked_result(output):
                return _unscored_for(Masked(FROM_A_TOOL), metric)
            return {metric.name: metric.wrong_answer(f"The answer {misfit}", metric.name)}
        except NotReturned as error:
            return {metric.name: Score(None, str(error), str(error))}
        except Masked as cause:
            return _unscored_for(cause, metric)
        if bound.is_async:
            run_on = RunOn.LOOP
        elif metric.name in self._in_threads:
            run_on = RunOn.THREAD
        else:
            run_on = RunOn.MAIN_THREAD
        notes = HelperNotes(case=partial(self._case_text, job))
        helper_notes.set(notes)
        result, scope = await self._attempt(function, metric.read, job, metric.name, run_on)
        if isinstance(result.error, NeedsThread):
            self._in_threads.add(metric.name)
            return await self.score(bound, job, output, task_calls, metric_calls)
        metric_calls += scope.calls
        if result.error and self._plan.stored and not scope.calls and _is_undone_by_a_mask(result.error, arguments):
            return _unscored_for(Masked(FROM_A_TOOL), metric)
        if result.error:
            problem = self._explain(result.error, f"The metric {metric.name}", job)
        else:
            problem = missed_reply(scope) or ""
        if problem:
            reason = result.error.reply if isinstance(result.error, Unreadable) else problem
            return {metric.name: Score(None, reason, problem)}
        scores: dict[str, Score] = result.value
        if notes.sandbox_gap:
            scores = {
                column: score._replace(error=score.error or notes.sandbox_gap) for column, score in scores.items()
            }
        rerun = partial(self._score_again, function, metric, job, run_on, scope, metric_calls)
        if self._plan.stored and not scope.calls and await _reads_a_masked_result(scores, arguments, rerun):
            return _unscored_for(Masked(FROM_A_TOOL), metric)
        if len(notes.numberless) > 1:
            scores = await without_empty_matches(scores, notes.numberless, output.text, arguments, rerun)
        # A judge would have to be asked anew, and a reply that was cut off has no answer to find.
        if notes.other_readings and not scope.calls and output.finish_reason != "length":
            scores = await with_misreadings_marked(scores, metric, notes, output.text, arguments, rerun)
        if notes.could_not_read(output.text) or bound.got_none(function.keywords):
            return {column: score._replace(unreadable=score.value is not None) for column, score in scores.items()}
        return scores

    async def _score_again(
        self,
        function: partial[Any],
        metric: Metric,
        job: Job,
        run_on: RunOn,
        first: Scope,
        metric_calls: list[Call],
        notes: HelperNotes,
        changed: Mapping[str, object],
    ) -> dict[str, Score]:
        """Run a metric again on the replies of its `first` attempt, with `changed` arguments. Empty if it fails."""
        earlier = helper_notes.set(notes)
        result, scope = await self._attempt(
            partial(function, **changed), metric.read, job, metric.name, run_on, after=first
        )
        helper_notes.reset(earlier)  # or what was assumed would hold for the trial's later readings too
        counted = {id(call.reply) for call in metric_calls if call.reply}
        metric_calls.extend(call for call in scope.calls if id(call.reply) not in counted)
        return {} if result.error else result.value

    def _with_predicted(self, output: Output, classifier: Classification) -> Output:
        """The output with the predicted class as an extra column."""
        if output.shape and PREDICTED in (*output.shape.texts, *output.shape.values):
            raise UsageError(f"The task returns '{PREDICTED}', which classification() writes. Rename that key.")
        extras = {name: value for name, value in (output.extras or {}).items() if name != f"task_{PREDICTED}"}
        return replace(output, extras=extras | {PREDICTED: classifier.predict(output.text) or ""})

    async def _attempt(
        self,
        function: partial[Any],
        read: Callable[[Any], Any],
        job: Job,
        metric: str | None,
        run_on: RunOn,
        replay: Replay = Replay.AT_ONCE,
        after: Scope | None = None,
    ) -> tuple[Result, Scope]:
        """Run the task, or else `metric`, and `read` what it returns.

        `metric` is None for the task. Stored replies are replayed at once, and the code is run again if:
        - it then makes a call that it did not make before. The replies now come at their original speed;
        - a stored reply is of no use to it. Nothing is now replayed.
        `answer` also reruns a task whose result the quick replies changed. `score` reruns a sync metric that
        calls a model. A metric that runs again `after` an attempt gets that attempt's replies, and no call if it
        made none.
        """
        if self._hangs and self._hangs.is_known(job.key, metric, function.keywords):
            return Result(error=TimedOut(self._session.user_code.timeout)), self._scope(job, metric, replay)
        on_hang = partial(self._note_hang, job, metric, function.keywords)
        while True:
            scope = self._scope(job, metric, replay)
            if after and not after.calls:
                scope.on_request = _refuse_call
            if metric:
                scope.answers = after.answers if after and replay is not Replay.OFF else {}
            result = _read(await self._session.user_code.call(function, scope, run_on, on_hang), read)
            if scope.traffic.hosts:
                self.totals.add_hosts(scope.traffic.hosts)
                self._used_a_host.add(job)
            if scope.fatal and (result.error or not any(call.reply and not call.kind for call in scope.calls)):
                raise scope.fatal  # the user's own client was refused, and found no way around it
            if isinstance(result.error, RerunAtOriginalSpeed):
                replay = Replay.PACED
            elif replay is not Replay.OFF and _must_start_over(result, scope):
                replay = Replay.OFF
            else:
                return result, scope

    def _scope(self, job: Job, metric: str | None, replay: Replay) -> Scope:
        """Make the scope that tells the gateway whose calls these are."""
        scope = Scope(self._session.gateway, job.key, metric, replay=replay, on_request=self._on_request)
        self._legacy.apply_to_trial(scope, job.case, self._variant, job.repeat)
        if metric:
            scope.model = self._plan.judge_model or self._plan.baseline_judge
            scope.is_a_judge = metric in self._judges
        else:
            scope.model, scope.rivals = self._variant.model or self._plan.baseline_model, self._rivals
            scope.settings, scope.varied = self._call_settings, self._varied
        return scope

    def _on_request(self, metric: str | None, request: Request) -> None:
        """Check and note a call that is about to be sent. This runs on the gateway's thread."""
        if metric is None:
            self._shared.checks.check_request(self._variant, request)
        self._shared.seen.add(self._variant, metric, request)
        if request.is_from_own_client and metric is None:
            self._latest_calls.append(weakref.ref(request))
            self.streams |= request.is_live

    def _explain(self, error: BaseException, who: str, job: Job) -> str:
        """The text for the row's `error` cell. An error that concerns the whole run stops it too."""
        if isinstance(error, UsageError):
            raise error
        if isinstance(error, KeyboardInterrupt):
            self._session.user_code.interrupt()
        if isinstance(error, Halted):
            self.halted = self.halted or error
        if self._lacks_a_secret(job):
            return self._session.explain(error, who, lambda _: f"{type(error).__name__}. {_WITHHELD}")
        return self._session.explain(error, who, self._session.gateway.passwords[job.key].hide)

    @property
    def would_queue(self) -> bool:
        """Whether the app's call in another trial would have to wait for its turn."""
        for reference in tuple(self._latest_calls):
            request = reference()
            if request and request.is_queued and not request.is_batched:
                return True
        return False

    def unfinished(self) -> dict[Job, Trial]:
        """The trials left when user code blocks the loop for good: the one that hung, and those not yet scored."""
        timed_out = str(TimedOut(self._session.user_code.timeout))
        not_run = f"not run: {self._session.user_code.interrupted}"
        trials = {}
        for job, trial in self._being_scored.items():
            scores = {}
            for bound in self._plan.metrics:
                error = timed_out if self._hung == (job, bound.metric.name) else not_run
                scores[bound.metric.name] = Score(None, error, error)
            trials[job] = replace(trial, scores=scores)
            self._hide_passwords(job, trials[job])
        if self._hung and self._hung[1] is None:
            job = self._hung[0]
            trials[job] = Trial(job.repeat, Output(error=timed_out), Usage(self._variant.model or ""))
        return trials

    def _note_hang(self, job: Job, metric: str | None, arguments: Mapping[str, Any]) -> None:
        """Report code that cannot be stopped, and journal it so that the same command skips it."""
        self._hung = job, metric
        who = f"the metric {metric}" if metric else "the task"
        log.error(f"It is {who}, on row {self._plan.cases.row_numbers[job.case]}.")
        if self._hangs:
            self._hangs.remember(job.key, metric, arguments)
            log.error("The same command goes on past that row. --fresh or another --timeout tries it again.")


def calls_behind(plan: Plan, variant: Variant, case: int, trial: Trial) -> list[Call] | None:
    """The turns that the model under test answered, now or in the run that is scored again. None if lost."""
    calls = plan.stored_calls.behind_answer(case) if plan.stored_calls else trial.calls
    if calls is None:
        return None
    tested = variant.model
    if tested and " + " in tested:  # a stored run that named no model, whose record joins all that it called
        tested = None
    answered = [call for call in calls if call.reply and not call.kind]
    # A log may name the model in only some of its records.
    return [call for call in answered if not call.model or purpose_of(call, tested) is Purpose.TESTED]


async def _reads_a_masked_result(scores: Mapping[str, Score], arguments: Mapping[str, Any], rerun: Rerun) -> bool:
    """Whether a metric needs the text of a tool's result from which a secret was taken out."""
    if not holds_a_masked_result(arguments):
        return False
    again = await rerun(HelperNotes(), without_masked_results(arguments))
    return any(again.get(column, Score(None)).value != score.value for column, score in scores.items())


def _is_undone_by_a_mask(error: BaseException, arguments: Mapping[str, Any]) -> bool:
    """Whether a metric may have failed only because a tool's result lacks a secret, as JSON that no longer parses."""
    return isinstance(error, ValueError | LookupError | TypeError) and holds_a_masked_result(arguments)


def _said_a_masked_secret(bound: BoundMetric, output: Output, calls: Sequence[Call]) -> bool:
    """Whether those of the model's own words that a metric sees lack a tool's secret, which is not known now."""
    said: list[object] = [output.text]
    if bound.from_calls:
        for reply in filter(None, (call.reply for call in calls)):
            said += [reply.text, *(asked.arguments for asked in reply.tool_calls)]
    return holds_a_masked_result(restore(said, for_judge=True))


def _unscored_for(cause: Masked, metric: Metric) -> dict[str, Score]:
    problem = f"the row cannot be scored as it was: {cause}. {cause.fix}"
    return {metric.name: Score(None, problem, problem)}


def _first_classifier(plan: Plan) -> Classification | None:
    for bound in plan.metrics:
        if isinstance(bound.metric, Classification):
            return bound.metric
    return None


@lru_cache(maxsize=1024)
def _intern_scores(scores: tuple[tuple[str, Score], ...]) -> Mapping[str, Score]:
    """One mapping for all trials that scored alike, which saves a tenth of a large run's memory."""
    return dict(scores)


def _refuse_call(metric: str | None, request: Request) -> None:
    raise TooManyCalls(f"{metric} was run again only to check its score, which must cost nothing")


def _must_start_over(result: Result, scope: Scope) -> bool:
    """Whether to run the code again without replay. That includes a judge whose stored reply had no verdict."""
    if scope.metric and isinstance(result.error, Unreadable):
        return all(call.reply and call.reply.replayed for call in scope.calls)
    return isinstance(result.error, StartOver)


def _read(result: Result, read: Callable[[Any], Any]) -> Result:
    """Apply `read` to the result's value. What it raises becomes the result's error."""
    if result.error:
        return result
    try:
        return Result(read(result.value), result.latency_s)
    except Exception as error:
        return Result(error=error)
