"""What the calls of a run have shown so far, and whether that is what its flags asked for."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..core.errors import UsageError, listed, log
from ..core.run import Variant
from ..core.trial import Output, Trial
from ..gateway.pacing import MAX_IN_FLIGHT
from ..gateway.providers import includes_model, is_same_model, maker_of
from ..gateway.request import Request
from ..gateway.scope import STRAY_CALL_FIX, Scope
from ..scoring.metric import parameters_of
from .binding import check_needs, no_calls_for
from .dataset import files_in
from .output import FROM_CALLS, values_by_name
from .plan import Plan
from .spec import flag
from .variants import placeholders, warn_of_unfilled

_UNPACED_TRIALS = 64  # nothing paces a task that makes no visible call, so it gets fewer
_LOCAL_TRIALS = 2  # a local model takes calls in turn: with many queued, none would be judged until all were answered
_BATCHED_TRIALS, _BATCHED_THREADS = 100_000, 2000
_FILE_BYTES_AT_ONCE = 50_000_000  # a trial holds about four times the size of its files
_CLOCKS = (time.perf_counter, time.thread_time, time.process_time)
_LOAD_SPAN_S = 0.3
_BUSY_THREAD, _BUSY_PROCESS = 0.6, 0.85  # shares of one core, which is all that Python's threads get between them


class Load:
    """Once the user's event loop has no time to spare, more trials at once only slow each other, and inflate latencies.

    That happens with an SDK's async client and a quick server. Slow replies that come in bursts look the same for a
    moment, so if fewer trials ever leave time to spare, all may run again for good.
    """

    def __init__(self, clocks: Sequence[Callable[[], float]] = _CLOCKS) -> None:
        """`clocks` give the time, the CPU time of that loop's thread, and that of the process."""
        self._clocks, self._readings = clocks, [clock() for clock in clocks]
        self._most, self._may_narrow = MAX_IN_FLIGHT, True

    def most_trials(self) -> int:
        """It must be asked from the thread of that loop."""
        if self._may_narrow and self._clocks[0]() > self._readings[0] + _LOAD_SPAN_S:
            before, self._readings = self._readings, [clock() for clock in self._clocks]
            passed, of_thread, of_process = (now - then for now, then in zip(self._readings, before, strict=True))
            if of_thread > _BUSY_THREAD * passed and of_process > _BUSY_PROCESS * passed:
                self._most = max(_UNPACED_TRIALS, self._most // 2)
            elif self._most < MAX_IN_FLIGHT:
                self._most, self._may_narrow = MAX_IN_FLIGHT, False
        return self._most


class TrialConcurrency:
    def __init__(self, plan: Plan, room: int) -> None:
        """`room` is how many calls the process has open files for."""
        self._plan, self._room = plan, room
        self._trials_that_fit = _trials_that_fit(plan)
        self._load = None if plan.options.concurrency or plan.options.batch else Load()
        self._known: dict[tuple[str | None, frozenset[str]], int] = {}  # it is asked before every trial

    def of(self, variant: Variant, called: frozenset[str]) -> int:
        """`called` are the models that the variant's task has called, or with no task, those that the metrics have."""
        key = variant.model, called
        if key not in self._known:
            self._known[key] = self._work_out(*key)
        return min(self._known[key], self._load.most_trials()) if self._load else self._known[key]

    def _work_out(self, tested: str | None, called: frozenset[str]) -> int:
        plan = self._plan
        as_asked = not plan.task or not tested or includes_model(called, tested)
        if called and as_asked and plan.options.batch:
            in_threads = not (plan.task.is_async if plan.task else all(bound.is_async for bound in plan.metrics))
            return plan.options.concurrency or (
                min(_BATCHED_THREADS, 2 * self._room) if in_threads else _BATCHED_TRIALS
            )
        models = called or {tested if plan.task else plan.judge_model}
        if all(model and model.startswith("local/") for model in models):
            usual = _LOCAL_TRIALS
        else:
            usual = MAX_IN_FLIGHT if called and as_asked else _UNPACED_TRIALS
        usual = min(usual, self._trials_that_fit)
        return max(1, min(plan.options.concurrency or usual, self._room // len(plan.variants)))


def _trials_that_fit(plan: Plan) -> int:
    """How many of a variant's trials can have their files in memory at once. A file that they share is held once."""
    files = {path for values in (plan.task.from_case.values() if plan.task else ()) for path in files_in(values)}
    size = sum(path.stat().st_size for path in files)
    if size <= _FILE_BYTES_AT_ONCE / 2:
        return MAX_IN_FLIGHT
    per_trial = size // min(len(files), len(plan.cases))
    return max(2, _FILE_BYTES_AT_ONCE // (per_trial * len(plan.variants)))


_PATIENCE_S = 5.0
_TELLING_TRIALS = 8
_TELLING_CHARS = 40  # so long an answer is not given twice by chance


class CallChecks:
    def __init__(self, plan: Plan, room: int, on_change: Callable[[], object]) -> None:
        """`room` is how many calls the process has open files for."""
        self._plan, self._on_change = plan, on_change
        self._loop = asyncio.get_running_loop()
        self._by_task: defaultdict[str, frozenset[str]] = defaultdict(frozenset)  # the models, by variant
        self._by_metrics: frozenset[str] = frozenset()
        self._finished: Counter[str] = Counter()
        self.calling_metrics: set[str] = set()
        self._answers: dict[
            tuple[int, int], tuple[Variant, bool]
        ] = {}  # by case and hash: who gave it, and if by a call
        self._saw_other_kind = False
        self._saw_lasting_caller = self._saw_answer_without_call = False
        self._flags = [flag(name) for name in ("max_cost", "batch") if getattr(plan.options, name)]
        self._model_has_no_way_in = bool(plan.task and plan.options.models and "model" not in plan.task.from_variant)
        self._call_settings = plan.task.call_settings(plan.variants[0]) if plan.task else {}
        self._started_at = time.monotonic()
        self._needs_unproven = bool(plan.task) and any(bound.needs for bound in plan.metrics)
        taken = [parameter.name for parameter in parameters_of(plan.task.function)] if plan.task else []
        self._left_to_task = {
            variant.name: [name for name in placeholders([variant.argument("prompt")]) if name in taken]
            for variant in plan.variants
        }
        self._concurrency = TrialConcurrency(plan, room)
        self._told = False
        self._loop.call_later(_PATIENCE_S, on_change)

    def note(self, variant: Variant, metric: str | None, request: Request) -> None:
        """A call is about to be sent. This runs on the gateway's thread, so the sets are replaced and never changed."""
        model = request.model
        misses_settings = (
            self._call_settings and request.is_from_own_client and metric is None and not request.protocol.kind
        )
        if misses_settings and is_same_model(variant.model or model, model):
            raise self._reaches_nothing("calls the model with a client of its own")
        if metric is not None:
            self.calling_metrics.add(metric)
        if request.protocol.kind:
            self._saw_other_kind = True
            if metric is not None or not (variant.model and is_same_model(variant.model, model)):
                return  # embeddings and the like do not show which model answers or judges
        if metric is None and model not in self._by_task[variant.name]:
            self._by_task[variant.name] |= {model}
        elif metric is not None and model not in self._by_metrics:
            self._by_metrics |= {model}
        else:
            return
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._on_change)

    def _reaches_nothing(self, why: str) -> UsageError:
        assert self._plan.task
        name = next(iter(self._call_settings))
        return UsageError(
            f"--set {name} would change nothing: it applies to complete(), and {self._plan.task.name} {why}. "
            f"Give it the argument `{name}`, and pass that on to the call."
        )

    def check_returned(self, output: Output) -> None:
        """Raise if the first answer lacks a value that a metric needs. Until then, one trial runs alone."""
        if self._needs_unproven:
            check_needs(self._plan.metrics, self._plan.cases, values_by_name(output, are_needed=True))
            self._needs_unproven = False
            self._on_change()

    def note_callers(self, scope: Scope) -> None:
        """Raise if a task has returned and it shows that one trial's workers make the calls of others."""
        self._saw_answer_without_call |= not scope.calls
        self._saw_lasting_caller |= any(is_alive() for is_alive in scope.callers)
        if self._saw_answer_without_call and self._saw_lasting_caller:
            raise UsageError(
                "The model is called from a worker that outlives its trial, so the calls of some trials are "
                f"booked to others. {STRAY_CALL_FIX} In place of an asyncio.Queue's workers, use an asyncio.Semaphore."
            )

    def note_answer(self, variant: Variant, case: int, text: str, scope: Scope) -> None:
        """Raise if answers show that the app shares calls between trials, which would mix up their results."""
        called = any(not call.kind for call in scope.calls)
        if self._left_to_task and called:
            warn_of_unfilled(self._left_to_task.pop(variant.name, ()), scope.calls)
        if len(self._plan.variants) * self._plan.options.repeats == 1:
            return
        twin, twin_called = self._answers.setdefault((case, hash(text)), (variant, called))
        if twin_called != called and (
            len(text) >= _TELLING_CHARS or not self._may_be_rules(twin if called else variant)
        ):
            raise UsageError(
                f"Row {self._plan.cases.row_numbers[case]} got the same answer twice, once with no model call. So the "
                "app seems to cache answers, and variants or repeats would share them. Turn its cache off for the eval."
            )

    def _may_be_rules(self, variant: Variant) -> bool:
        """Whether it could be a baseline that needs no model, and gives the same label by chance."""
        has_own_model = len({each.model for each in self._plan.variants}) > 1 and maker_of(variant.model or "")
        return not self._by_task.get(variant.name) and not has_own_model

    @property
    def _flags_reach_nothing(self) -> bool:
        """Whether `--max-cost` or `--batch` has yet to meet a call, given that the task has held no conversation."""
        is_bounded = self._by_metrics or (self._saw_other_kind and not self._plan.options.batch)
        return bool(self._flags) and not is_bounded

    @property
    def one_at_a_time(self) -> bool:
        """Run one trial at a time until we see a model call, because `--max-cost` cannot limit unseen calls."""
        if self._needs_unproven:
            return True
        if any(list(self._by_task.values())):
            return False
        if self._flags_reach_nothing:
            return True
        # --model is the usual way to run, so a slow first trial holds back the others only for a while.
        may_reach_nothing = self._model_has_no_way_in or bool(self._call_settings)
        return may_reach_nothing and time.monotonic() < self._started_at + _PATIENCE_S

    def width(self, variant: Variant) -> int:
        """How many of the variant's trials may run at once."""
        return self._concurrency.of(variant, self._by_task[variant.name] if self._plan.task else self._by_metrics)

    def check(self, variant: Variant, case: int, trial: Trial, *, is_last: bool) -> None:
        """Raise if a finished trial shows that a flag has no effect. `is_last` if no other trial is running."""
        task, options = self._plan.task, self._plan.options
        called = self._by_task[variant.name]
        self._finished[variant.name] += 1
        # A guard or a router may end the quickest few trials before any has reached the model under test.
        is_telling = is_last or self._finished[variant.name] >= min(_TELLING_TRIALS, len(self._plan.cases))
        if task and is_telling and variant.model and called and not includes_model(called, variant.model):
            raise UsageError(
                f"The model under test, {variant.model}, is never called: {task.name} calls {listed(sorted(called))}. "
                "Give it the argument `model: str`, and pass that on to the call."
            )
        if options.judge_model and self._by_metrics and not includes_model(self._by_metrics, options.judge_model):
            raise UsageError(
                f"The judge, {options.judge_model}, is never called: the metrics call "
                f"{listed(sorted(self._by_metrics))}. Have them call complete() with no model, "
                "or leave out --judge-model."
            )
        if any(list(self._by_task.values())):
            return
        if task and is_telling and not trial.output.error:
            if self._call_settings:
                raise self._reaches_nothing("made no visible model call")
            for name in FROM_CALLS:
                if any(score.error == no_calls_for(name) for score in trial.scores.values()):
                    raise UsageError(f"In row {self._plan.cases.row_numbers[case]}, {no_calls_for(name)}.")
        if not trial.scored:
            return
        if task and self._model_has_no_way_in:
            raise UsageError(
                f"--model would change nothing: {task.name} takes none, and made no visible model call. "
                "Add `model: str` to it."
            )
        flags = " and ".join(self._flags)
        if self._flags_reach_nothing:
            raise UsageError(
                f"{flags} would have no effect: row {self._plan.cases.row_numbers[case]} made no visible model call. "
                "Call the model with complete() or the official SDKs, in this process. If only some cases need a "
                f"model, put one of them first. Or leave out {flags}."
            )
        if flags and task and not self._told and not self._saw_other_kind:
            self._told = True
            log.warning(f"The task makes no visible model call, so only the judge is bounded by {flags}.")
