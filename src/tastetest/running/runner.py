"""The runner: it starts each trial of a variant when there is room for it, and collects them into a Run."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from ..client.routing import Models
from ..core.errors import Halted, log
from ..core.run import Run, Variant
from ..core.runtime import on_loop
from ..core.trial import Trial
from ..store.record import git_commit
from .concurrency import TrialConcurrency
from .outcomes import FirstTrials
from .plan import Plan
from .results import Results
from .session import Session
from .worker import Job, SharedState, Worker

if TYPE_CHECKING:
    from .race import Race

T = TypeVar("T")
Watcher = Callable[[Variant, int, Trial], None]
"""It is shown each trial as it finishes, with its variant and case."""
_STARTS_PER_TURN = 32  # so that finished trials, other variants and Ctrl-C all get their turn
_POLL_S, _BUDGET_POLL_S = 0.001, 0.005


@dataclass
class _ActiveRun:
    """One variant's run while it is in progress."""

    variant: Variant
    cases: Sequence[int]
    worker: Worker
    results: Results
    watch: Watcher | None
    race: "Race | None"
    trials_running: int = 0
    last_started: Job | None = None


class Runner:
    """Runs any variants of a plan on any of its cases, under one budget, pacer and journal."""

    def __init__(self, session: Session, plan: Plan, *, stops_at_a_bug: bool = False) -> None:
        """With `stops_at_a_bug`, the run is halted if its first trials all crash in the same place."""
        self._session = session
        self._plan = plan
        self._changed = asyncio.Event()  # set whenever there may be room for another trial
        self._shared = SharedState(session, plan, self._changed.set)
        if stops_at_a_bug and session.journal and plan.task:
            self._shared.first_trials = FirstTrials(plan, session.journal, self._halt)
        self._concurrency = TrialConcurrency(plan, session.gateway)
        self._trials_running = 0  # of all variants
        self._workers: list[Worker] = []
        self._active: dict[str, _ActiveRun] = {}
        self._finished: dict[str, Run] = {}
        self.halted: Halted | None = None
        """Why some variant could make no more calls."""

    async def prepare(self, *models: str) -> None:
        """Raise now what a call to the judge or to `models` would raise, so that no answer is paid for in vain."""
        gateway, judge = self._session.gateway, self._plan.judge_model

        async def check() -> None:
            Models.of(gateway).prepare([judge, *models] if judge else models)

        await on_loop(gateway.loop, check())

    async def run(
        self,
        variant: Variant,
        cases: Sequence[int] | None = None,
        *,
        watch: Watcher | None = None,
        race: "Race | None" = None,
    ) -> Run:
        """Run the variant on `cases`, which are rows of the plan's, in the order given. By default, on all.

        If calls have to stop, the trials not reached are errors in the run. Only a `race` can leave cases out, and
        it sets the cases and their order itself.
        """
        if race:
            cases = race.order
        elif cases is None:
            cases = range(len(self._plan.cases))
        worker = Worker(self._session, self._plan, variant, self._shared)
        self._workers.append(worker)
        results = Results(self._plan, variant, self._shared.columns, cases)
        active = self._active[variant.name] = _ActiveRun(variant, cases, worker, results, watch, race)
        try:
            async with asyncio.TaskGroup() as group:
                await self._start_trials(active, group)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        run = self._finished[variant.name] = self._finish(active)
        self._active.pop(variant.name, None)
        return run

    def end_early(self, variant: Variant) -> Run:
        """The variant's run as it stands. Another thread calls this when user code has blocked the loop for good."""
        active = self._active.get(variant.name)
        if active is None:
            return self._finished[variant.name]
        for job, trial in active.worker.unfinished().items():
            active.results.add(job.case, job.repeat, trial)
            if active.watch:
                active.watch(variant, job.case, trial)
        return self._finish(active)

    async def _start_trials(self, active: _ActiveRun, group: asyncio.TaskGroup) -> None:
        considered = 0
        for position, case in enumerate(active.cases):
            if active.race and not await active.race.may_start(active.variant, position):
                return
            for repeat in range(1, self._plan.options.repeats + 1):
                await self._wait_for_room(active)
                if self._session.user_code.interrupted:
                    return
                # A halted run still takes what it has already paid for.
                if not active.worker.halted or self._may_be_in_journal(active.variant, case, repeat):
                    self._start_trial(active, group, case, repeat)
                if considered % _STARTS_PER_TURN == 0:
                    await asyncio.sleep(0)
                considered += 1

    def _start_trial(self, active: _ActiveRun, group: asyncio.TaskGroup, case: int, repeat: int) -> None:
        job = Job(case, repeat, self._plan.trial_key(case, active.variant, repeat))
        if self._shared.first_trials:
            self._shared.first_trials.start(active.variant.name, job.key)
        group.create_task(self._run_trial(active, job))
        active.last_started = job
        active.trials_running += 1
        self._trials_running += 1

    async def _run_trial(self, active: _ActiveRun, job: Job) -> None:
        started_alone = active.trials_running == 1
        try:
            trial = await active.worker.trial(job)
        finally:
            active.trials_running -= 1
            self._trials_running -= 1
            self._changed.set()
        variant, worker, case = active.variant, active.worker, job.case
        self.halted = self.halted or worker.halted
        self._shared.checks.check_trial(variant, case, trial, ran_alone=started_alone and active.last_started is job)
        if not trial.scored and not worker.halted:
            log.debug(f"{variant.name}, row {self._plan.cases.row_numbers[case]}: {trial.error}")
        active.results.add(case, job.repeat, trial)
        if active.race:
            if self.halted:
                active.race.halt()
            active.race.add(variant, case, trial)
        if active.watch:
            active.watch(variant, case, trial)

    def _finish(self, active: _ActiveRun) -> Run:
        """Make the Run, with an error row for each trial that a halt kept from starting."""
        results, race = active.results, active.race
        self.halted = self.halted or self._session.user_code.interrupted
        if self.halted:
            due = active.cases
            if race:
                race.halt()  # after Ctrl-C there may be no trial left to tell it
                due = race.rows_due(active.variant)
            results.fill(due, f"not run: {active.worker.halted or self.halted}")
        if self._shared.first_trials and self._shared.first_trials.found_a_bug:
            results.unscore_crashes()
        if race:
            results.note_draw(active.cases)
        run = results.to_run(active.worker.totals)
        run.record.git_commit = self._git_commit
        if self._session.journal:
            run.record.journal = self._session.journal.id
        return run

    @cached_property
    def _git_commit(self) -> str | None:
        return git_commit(self._plan.project)

    async def _wait_for_room(self, active: _ActiveRun) -> None:
        """Wait until another of the variant's trials may start.

        An app may have a deadline or read a clock, so its trial waits here, and not its call in our queue.
        """
        worker = active.worker
        while self._is_full(active):
            self._changed.clear()
            await self._changed.wait()
            await self._concurrency.wait_for_group(lambda: active.trials_running)
        if worker.streams and not worker.halted:
            await asyncio.sleep(_POLL_S)  # for the last trial's call to reach the queue
        while not worker.halted and not self._session.user_code.interrupted:
            if worker.would_queue:
                await asyncio.sleep(_POLL_S)
            elif self._is_over_budget():
                await asyncio.sleep(_BUDGET_POLL_S)
            else:
                return

    def _is_full(self, active: _ActiveRun) -> bool:
        """Whether as many trials are running as may."""
        shared, variant = self._shared, active.variant
        called = shared.seen.task_models[variant.name] if self._plan.task else shared.seen.metric_models
        if active.trials_running >= self._concurrency.limit(variant, called):
            return True
        if not self._trials_running:
            return False
        if shared.first_trials and shared.first_trials.must_wait(variant.name):
            return True
        return shared.checks.one_at_a_time

    def _is_over_budget(self) -> bool:
        """Whether `--max-cost` has no room for the calls of one more trial."""
        gateway = self._session.gateway
        if not gateway.budget or not self._trials_running or gateway.limits.batch:
            return False
        if not gateway.budget.has_been_used:  # what a trial costs is not known yet
            return not gateway.store.has_replies
        return not gateway.budget.has_room_for(self._trials_running + 1)

    def _may_be_in_journal(self, variant: Variant, case: int, repeat: int) -> bool:
        journal = self._session.journal
        return journal is not None and journal.may_have_trial(self._plan.trial_key(case, variant, repeat))

    def _halt(self, reason: Halted) -> None:
        """Start no more trials that would cost anything, and send none of the calls that are waiting."""
        gateway = self._session.gateway
        gateway.loop.call_soon_threadsafe(gateway.halt, str(reason))
        self.halted = self.halted or reason
        for worker in self._workers:
            worker.halted = worker.halted or reason


async def run_all(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the jobs at once. The first to raise cancels the rest, and its exception is the one raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
