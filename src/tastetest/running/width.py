"""How many trials may run at once, given the models that they have been seen to call."""

from ..core.variant import Variant
from ..models.pacing import MAX_IN_FLIGHT
from ..models.routing import includes_model
from .case_files import files_in
from .plan import Plan

_UNPACED_TRIALS = 64  # nothing paces a task that makes no visible call, so it gets fewer
_LOCAL_TRIALS = 2  # a local model takes calls in turn: with many queued, none would be judged until all were answered
_BATCHED_TRIALS, _BATCHED_THREADS = 100_000, 2000
_FILE_BYTES_AT_ONCE = 50_000_000  # a trial holds about four times the size of its files


class Widths:
    def __init__(self, plan: Plan, room: int) -> None:
        """`room` is how many calls the process has open files for."""
        self._plan, self._room = plan, room
        self._trials_that_fit = _trials_that_fit(plan)
        self._known: dict[tuple[str | None, frozenset[str]], int] = {}  # it is asked before every trial

    def of(self, variant: Variant, called: frozenset[str]) -> int:
        """`called` are the models that the variant's task has called, or with no task, those that the metrics have."""
        key = variant.model, called
        if key not in self._known:
            self._known[key] = self._work_out(*key)
        return self._known[key]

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
