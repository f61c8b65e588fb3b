"""How many of a variant's trials may run at once."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.run import Variant
from ..gateway.gateway import Gateway
from ..gateway.pacing import MAX_IN_FLIGHT
from ..gateway.providers import includes_model
from .dataset import files_in
from .plan import Plan

_UNPACED_TRIALS = 64  # nothing paces a task that makes no visible call, so it gets fewer
_LOCAL_TRIALS = 2  # a local model takes calls in turn: with many queued, none would be judged until all were answered
_BATCHED_TRIALS, _BATCHED_THREADS = 100_000, 2000
_FILE_BYTES_AT_ONCE = 50_000_000  # a trial holds about four times the size of its files
_CLOCKS = (time.perf_counter, time.thread_time, time.process_time)
# The quickest when CPU is short. httpx's own pool does work for each open connection, so it needs fewer.
_FEWEST_TRIALS, _FEWEST_WITH_A_POOL = 128, 32
_LOAD_SPAN_S, _LULL_S = 0.3, 0.002
_NEVER_IDLE = 0.95  # the lowest limit gains so little that it must leave no more of the core unused
_STRAGGLERS = 0.25  # the share of a group of trials that the next does not wait for
_BUSY_THREAD, _BUSY_PROCESS = 0.6, 0.85  # shares of one core, which is all that Python's threads get between them


class TrialConcurrency:
    """Sets the limit from the models that are called, and from the memory, open files and CPU that are free."""

    def __init__(self, plan: Plan, gateway: Gateway) -> None:
        self._plan = plan
        self._max_open_calls = gateway.max_open_calls
        self._pooled_connections = gateway.kept_connections
        self._memory_limit = _memory_limit(plan)
        self._load: Load | None = None
        if not plan.options.concurrency and not plan.options.batch:
            self._load = Load()
        self._limits: dict[tuple[str | None, frozenset[str]], int] = {}  # cached, since every trial asks

    def limit(self, variant: Variant, called: frozenset[str]) -> int:
        """How many of the variant's trials may run now, given the models that they have `called` so far."""
        key = variant.model, called
        if key not in self._limits:
            self._limits[key] = self._fixed_limit(variant.model, called)
        if self._load:
            return min(self._limits[key], self._load.most_trials(uses_httpx_pool=bool(self._pooled_connections)))
        return self._limits[key]

    async def wait_for_group(self, running: Callable[[], int]) -> None:
        """Wait, if CPU is short, until a group of trials can start together."""
        if self._load:
            await self._load.wait_for_group(running)

    def _fixed_limit(self, tested: str | None, called: frozenset[str]) -> int:
        plan = self._plan
        is_paced = bool(called)
        if is_paced and plan.task and tested:
            is_paced = includes_model(called, tested)
        if is_paced and plan.options.batch:
            return plan.options.concurrency or self._batch_limit()

        expected = tested if plan.task else plan.judge_model
        if all(model and model.startswith("local/") for model in called or {expected}):
            default = _LOCAL_TRIALS
        elif is_paced:
            default = MAX_IN_FLIGHT
        else:
            default = _UNPACED_TRIALS
        wanted = plan.options.concurrency or min(default, self._memory_limit)
        return max(1, min(wanted, self._max_open_calls // len(plan.variants)))

    def _batch_limit(self) -> int:
        """The limit under `--batch`, where each trial waits for the batch, and a sync one holds a thread."""
        task = self._plan.task
        if task:
            is_async = task.is_async
        else:
            is_async = all(bound.is_async for bound in self._plan.metrics)
        if is_async:
            return _BATCHED_TRIALS
        return min(_BATCHED_THREADS, 2 * self._max_open_calls)


class Load:
    """Halves the number of trials while the user's event loop is short of CPU.

    More trials would then only slow each other and inflate latencies, as with an SDK's async client and a quick
    server. A burst of slow replies looks the same for a moment, so once there is CPU to spare the limit goes for good.
    """

    def __init__(self, clocks: Sequence[Callable[[], float]] = _CLOCKS) -> None:
        """`clocks` give the time, the CPU time of that loop's thread, and that of the process."""
        self._clocks = clocks
        self._readings = [clock() for clock in clocks]
        self._limit = MAX_IN_FLIGHT
        self._fewest_with_a_pool = _FEWEST_WITH_A_POOL
        self._may_lower = True

    def most_trials(self, *, uses_httpx_pool: bool) -> int:
        """The limit now. It must be called on the thread of that loop."""
        if self._may_lower and self._clocks[0]() > self._readings[0] + _LOAD_SPAN_S:
            before = self._readings
            self._readings = [clock() for clock in self._clocks]
            elapsed, thread_cpu, process_cpu = (now - then for now, then in zip(self._readings, before, strict=True))
            busy_process = _NEVER_IDLE if self._limit == _FEWEST_WITH_A_POOL else _BUSY_PROCESS
            if thread_cpu > _BUSY_THREAD * elapsed and process_cpu > busy_process * elapsed:
                self._limit = max(self._fewest_with_a_pool if uses_httpx_pool else _FEWEST_TRIALS, self._limit // 2)
            elif self._limit == _FEWEST_WITH_A_POOL:  # only the quickest servers keep so few busy
                self._limit = self._fewest_with_a_pool = 2 * _FEWEST_WITH_A_POOL
            elif self._limit < MAX_IN_FLIGHT:
                self._limit = MAX_IN_FLIGHT
                self._may_lower = False
        return self._limit

    async def wait_for_group(self, running: Callable[[], int]) -> None:
        """At the lowest limit, wait until most trials have ended or the CPU falls idle.

        Trials that start together take each step one after another, while its code is still in the CPU's cache.
        They also wait for the server together, so this pays only where it answers at once.
        """
        now, _, process_cpu = self._clocks
        deadline = now() + _LOAD_SPAN_S  # the CPU may be busy with something else
        while self._limit == _FEWEST_WITH_A_POOL and running() > _STRAGGLERS * self._limit and now() < deadline:
            started_at, cpu_before = now(), process_cpu()
            await asyncio.sleep(_LULL_S)
            if process_cpu() - cpu_before < (now() - started_at) / 2:
                return


def _memory_limit(plan: Plan) -> int:
    """How many of a variant's trials can have their files in memory at once. A file that they share is held once."""
    files: set[Path] = set()
    if plan.task:
        for values in plan.task.from_case.values():
            files.update(files_in(values))
    size = sum(path.stat().st_size for path in files)
    if size <= _FILE_BYTES_AT_ONCE / 2:
        return MAX_IN_FLIGHT
    per_trial = size // min(len(files), len(plan.cases))
    return max(2, _FILE_BYTES_AT_ONCE // (per_trial * len(plan.variants)))
