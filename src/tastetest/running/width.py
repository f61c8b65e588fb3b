"""How many trials may run at once, given the models that they have been seen to call."""

import time
from collections.abc import Callable, Sequence

from ..core.run import Variant
from ..gateway.pacing import MAX_IN_FLIGHT
from ..gateway.providers import includes_model
from .case_files import files_in
from .plan import Plan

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


class Widths:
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
