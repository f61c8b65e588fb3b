"""Mistakes that show only once trials run: a flag that has no effect, or an app that mixes up its trials."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from ..core.errors import UsageError, listed, log
from ..core.run import Variant
from ..core.trial import Output, Trial
from ..gateway.providers import includes_model, is_same_model, maker_of
from ..gateway.request import Request
from ..gateway.scope import STRAY_CALL_FIX, Scope
from ..scoring.metric import parameters_of
from .binding import check_needs, no_calls_for
from .output import FROM_CALLS, values_by_name
from .plan import Plan
from .spec import flag
from .variants import placeholders, warn_of_unfilled

_PATIENCE_S = 5.0
_CONCLUSIVE_TRIALS = 8
_UNIQUE_ANSWER_CHARS = 40  # so long an answer is not given twice by chance


class SeenCalls:
    """Which models the task and the metrics have called so far.

    The gateway's thread writes it and the runner's reads it, so the sets of models are replaced, never changed.
    """

    def __init__(self, on_new_model: Callable[[], object]) -> None:
        self._on_new_model = on_new_model
        self._loop = asyncio.get_running_loop()
        self.task_models: defaultdict[str, frozenset[str]] = defaultdict(frozenset)  # by variant
        self.metric_models: frozenset[str] = frozenset()
        self.calling_metrics: set[str] = set()
        self.has_non_chat_call = False

    def add(self, variant: Variant, metric: str | None, request: Request) -> None:
        """Note a call that is about to be sent by this metric, or with None by the task."""
        model = request.model
        if metric is not None:
            self.calling_metrics.add(metric)
        if request.protocol.kind:
            self.has_non_chat_call = True
            if metric is not None or not (variant.model and is_same_model(variant.model, model)):
                return  # embeddings and the like do not show which model answers or judges
        if metric is None and model not in self.task_models[variant.name]:
            self.task_models[variant.name] |= {model}
        elif metric is not None and model not in self.metric_models:
            self.metric_models |= {model}
        else:
            return
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._on_new_model)

    @property
    def task_has_called(self) -> bool:
        """Whether the task has called a model in any variant."""
        return any(list(self.task_models.values()))  # a copy, since the other thread may add a variant


class CallChecks:
    """Checks the eval against its first trials: each flag, placeholder and metric argument must take effect."""

    def __init__(self, plan: Plan, seen: SeenCalls, on_change: Callable[[], object]) -> None:
        """`on_change` is called when `one_at_a_time` may have changed."""
        self._plan = plan
        self._seen = seen
        self._on_change = on_change
        self._finished: Counter[str] = Counter()  # each variant's trials
        self._cost_flags = [flag(name) for name in ("max_cost", "batch") if getattr(plan.options, name)]
        if plan.baseline:  # one limit covers every eval of a `check`, whether or not each calls a model
            self._cost_flags = []
        self._has_warned = False
        self._task_ignores_model = False
        self._needs_unchecked = False
        self._call_settings: dict[str, object] = {}
        self._task_placeholders: dict[str, list[str]] = {}  # by variant, those that the task is to fill
        if plan.task:
            self._task_ignores_model = bool(plan.options.models) and "model" not in plan.task.from_variant
            self._needs_unchecked = any(bound.needs for bound in plan.metrics)
            self._call_settings = plan.task.call_settings(plan.variants[0])
            taken = {parameter.name for parameter in parameters_of(plan.task.function)}
            for variant in plan.variants:
                names = placeholders([variant.argument("prompt")])
                self._task_placeholders[variant.name] = [name for name in names if name in taken]
        self._started_at = time.monotonic()
        asyncio.get_running_loop().call_later(_PATIENCE_S, on_change)

    @property
    def one_at_a_time(self) -> bool:
        """Run one trial at a time until we see a model call, because `--max-cost` cannot limit unseen calls."""
        if self._needs_unchecked:
            return True
        if self._seen.task_has_called:
            return False
        if self._cost_flags_are_unused():
            return True
        # --model is the usual way to run, so a slow first trial holds back the others only for a while.
        may_have_no_effect = self._task_ignores_model or bool(self._call_settings)
        return may_have_no_effect and time.monotonic() < self._started_at + _PATIENCE_S

    def check_request(self, variant: Variant, request: Request) -> None:
        """Raise if a call of the task goes without a `--set` value. This runs on the gateway's thread."""
        misses_settings = self._call_settings and request.is_from_own_client and not request.protocol.kind
        if misses_settings and is_same_model(variant.model or request.model, request.model):
            raise self._unused_setting("calls the model with a client of its own")

    def check_placeholders(self, variant: Variant, scope: Scope) -> None:
        """Warn if the variant's first conversation holds a placeholder that the task was to fill."""
        if variant.name in self._task_placeholders and _has_chat_call(scope):
            warn_of_unfilled(self._task_placeholders.pop(variant.name), scope.calls)

    def check_returned(self, output: Output) -> None:
        """Raise if the first answer lacks a value that a metric needs. Until then, one trial runs alone."""
        if self._needs_unchecked:
            check_needs(self._plan.metrics, self._plan.cases, values_by_name(output, are_needed=True))
            self._needs_unchecked = False
            self._on_change()

    def check_trial(self, variant: Variant, case: int, trial: Trial, *, ran_alone: bool) -> None:
        """Raise if a finished trial shows that a flag has no effect."""
        self._finished[variant.name] += 1
        # A guard or a router may end the quickest few trials before any has reached the model under test.
        is_conclusive = ran_alone or self._finished[variant.name] >= min(_CONCLUSIVE_TRIALS, len(self._plan.cases))
        if is_conclusive:
            self._check_tested_model(variant)
        self._check_judge()
        if self._seen.task_has_called:
            return
        row = self._plan.cases.row_numbers[case]
        if self._plan.task and is_conclusive and not trial.output.error:
            self._check_needs_no_call(trial, row)
        if trial.scored:
            self._check_flags_without_a_call(row)

    def _check_tested_model(self, variant: Variant) -> None:
        task, called = self._plan.task, self._seen.task_models[variant.name]
        if task and variant.model and called and not includes_model(called, variant.model):
            raise UsageError(
                f"The model under test, {variant.model}, is never called: {task.name} calls {listed(sorted(called))}. "
                "Give it the argument `model: str`, and pass that on to the call."
            )

    def _check_judge(self) -> None:
        judge, called = self._plan.options.judge_model, self._seen.metric_models
        if judge and called and not includes_model(called, judge):
            raise UsageError(
                f"The judge, {judge}, is never called: the metrics call {listed(sorted(called))}. "
                "Have them call complete() with no model, or leave out --judge-model."
            )

    def _check_needs_no_call(self, trial: Trial, row: int) -> None:
        """Raise if a setting or a metric depends on calls of the task, which has made none."""
        if self._call_settings:
            raise self._unused_setting("made no visible model call")
        for name in FROM_CALLS:
            if any(score.error == no_calls_for(name) for score in trial.scores.values()):
                raise UsageError(f"In row {row}, {no_calls_for(name)}.")

    def _check_flags_without_a_call(self, row: int) -> None:
        """Raise if `--model`, `--max-cost` or `--batch` has no effect, given that the task has made no call."""
        task = self._plan.task
        if task and self._task_ignores_model:
            raise UsageError(
                f"--model would change nothing: {task.name} takes none, and made no visible model call. "
                "Add `model: str` to it."
            )
        flags = " and ".join(self._cost_flags)
        if self._cost_flags_are_unused():
            raise UsageError(
                f"{flags} would have no effect: row {row} made no visible model call. "
                "Call the model with complete() or the official SDKs, in this process. If only some cases need a "
                f"model, put one of them first. Or leave out {flags}."
            )
        if flags and task and not self._has_warned and not self._seen.has_non_chat_call:
            self._has_warned = True
            log.warning(f"The task makes no visible model call, so only the judge is bounded by {flags}.")

    def _cost_flags_are_unused(self) -> bool:
        """Whether `--max-cost` or `--batch` has yet to meet a call, given that the task has held no conversation."""
        if not self._cost_flags or self._seen.metric_models:
            return False
        return self._plan.options.batch or not self._seen.has_non_chat_call  # only chat calls are batched

    def _unused_setting(self, why: str) -> UsageError:
        assert self._plan.task
        name = next(iter(self._call_settings))
        return UsageError(
            f"--set {name} would change nothing: it applies to complete(), and {self._plan.task.name} {why}. "
            f"Give it the argument `{name}`, and pass that on to the call."
        )


class IsolationChecks:
    """Checks that the app keeps its trials apart, with no cache of answers and no worker that they share."""

    def __init__(self, plan: Plan, seen: SeenCalls) -> None:
        self._plan = plan
        self._seen = seen
        # By case and hash of the answer: the variant that gave it first, and whether it called a model.
        self._answers: dict[tuple[int, int], tuple[Variant, bool]] = {}
        self._saw_lasting_caller = False
        self._saw_answer_without_call = False

    def check_callers(self, scope: Scope) -> None:
        """Raise if a task has returned and it shows that one trial's workers make the calls of others."""
        self._saw_answer_without_call |= not scope.calls
        for is_alive in scope.callers:
            self._saw_lasting_caller |= is_alive()
        if self._saw_answer_without_call and self._saw_lasting_caller:
            raise UsageError(
                "The model is called from a worker that outlives its trial, so the calls of some trials are "
                f"booked to others. {STRAY_CALL_FIX} In place of an asyncio.Queue's workers, use an asyncio.Semaphore."
            )

    def check_answer(self, variant: Variant, case: int, text: str, scope: Scope) -> None:
        """Raise if a case gets the same answer twice, once without a call, which shows a cache in the app."""
        if len(self._plan.variants) * self._plan.options.repeats == 1:
            return
        called = _has_chat_call(scope)
        first_variant, first_called = self._answers.setdefault((case, hash(text)), (variant, called))
        if first_called == called:
            return
        without_call = first_variant if called else variant
        if len(text) >= _UNIQUE_ANSWER_CHARS or not self._may_be_rule_based(without_call):
            raise UsageError(
                f"Row {self._plan.cases.row_numbers[case]} got the same answer twice, once with no model call. So the "
                "app seems to cache answers, and variants or repeats would share them. Turn its cache off for the eval."
            )

    def _may_be_rule_based(self, variant: Variant) -> bool:
        """Whether the variant could be a baseline that needs no model, and gives the same label by chance."""
        has_own_model = len({each.model for each in self._plan.variants}) > 1 and maker_of(variant.model or "")
        return not self._seen.task_models.get(variant.name) and not has_own_model


def _has_chat_call(scope: Scope) -> bool:
    return any(not call.kind for call in scope.calls)
