"""The runner: any variant on any cases, as often as asked, under one budget, pacer and journal."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence, Sized
from typing import Any, TypeVar

from ..client.routing import Models
from ..core.errors import Halted, log
from ..core.run import Run, Variant
from ..core.runtime import on_loop
from ..core.trial import Trial
from .blame import FirstTrials
from .checks import CallChecks
from .plan import Plan
from .race import StoppingRule
from .results import Results, ScoreColumns
from .resume import Answers, Format1Keys
from .session import Session
from .worker import Worker

T = TypeVar("T")
Watcher = Callable[[Variant, int, Trial], None]
"""It is shown each trial as it finishes, with its variant and case."""
_STARTS_PER_TURN = 16  # so that finished trials, other variants and Ctrl-C all get their turn
_POLL_S, _BUDGET_POLL_S = 0.001, 0.005


class Runner:
    def __init__(
        self, session: Session, plan: Plan, format_1: Format1Keys | None = None, *, stops_at_a_bug: bool = False
    ) -> None:
        self._session, self._plan, self._format_1 = session, plan, format_1
        self._changed = asyncio.Event()
        self._checks = CallChecks(plan, session.gateway.max_open_calls, self._changed.set)
        self._answers = Answers(session.journal, plan)
        self._columns = ScoreColumns(plan.metrics)
        self._running = 0
        self._workers: list[Worker] = []
        self._first_trials = None
        if stops_at_a_bug and session.journal and plan.task:
            self._first_trials = FirstTrials(plan, session.journal, self._halt)
        self._early_ends: dict[str, Callable[[], Run]] = {}
        self.halted: Halted | None = None
        """Why some variant could make no more calls."""

    def _halt(self, reason: Halted) -> None:
        """Start no more trials that would cost anything, and send none of the calls that are waiting."""
        gateway = self._session.gateway
        gateway.loop.call_soon_threadsafe(gateway.halt, str(reason))
        self.halted = self.halted or reason
        for worker in self._workers:
            worker.halted = worker.halted or reason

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
        rule: StoppingRule | None = None,
    ) -> Run:
        """Run the variant on `cases`, which are rows of the plan's, in the order given. By default, on all.

        If calls have to stop, the trials not reached are errors in the run. Only a `rule` can leave cases out.
        It sees every trial and is asked before each case, and `cases` must be its order.
        """
        plan, session = self._plan, self._session
        cases = range(len(plan.cases)) if cases is None else cases
        worker = Worker(
            session, plan, variant, self._answers, self._checks, self._columns, self._format_1, self._first_trials
        )
        self._workers.append(worker)
        results, running = Results(plan, variant, self._columns, cases), set[asyncio.Task[None]]()

        async def make(case: int, repeat: int) -> None:
            trial = await worker.trial(case, repeat)
            self.halted = self.halted or worker.halted
            self._checks.check(variant, case, trial, is_last=len(running) == 1)
            if not trial.scored and not worker.halted:
                log.debug(f"{variant.name}, row {plan.cases.row_numbers[case]}: {trial.error}")
            results.add(case, repeat, trial)
            if rule and self.halted:
                rule.halt()
            if rule:
                rule.add(variant, case, trial)
            if watch:
                watch(variant, case, trial)

        def finished(task: asyncio.Task[None]) -> None:
            running.discard(task)
            self._running -= 1
            self._changed.set()

        async def start_all(group: asyncio.TaskGroup) -> None:
            repeats = plan.options.repeats
            for number in range(len(cases) * repeats):
                place, index = divmod(number, repeats)
                if rule and index == 0 and not await rule.may_start(variant, place):
                    return
                await self._wait_for_room(worker, variant, running)
                if session.user_code.interrupted:
                    return
                # A halted run still takes what it has already paid for.
                if not worker.halted or self._may_be_free(variant, cases[place], index + 1):
                    if self._first_trials:
                        self._first_trials.start(variant.name, plan.trial_key(cases[place], variant, index + 1))
                    running.add(task := group.create_task(make(cases[place], index + 1)))
                    task.add_done_callback(finished)
                    self._running += 1
                if number % _STARTS_PER_TURN == 0:
                    await asyncio.sleep(0)

        def finish() -> Run:
            self.halted = self.halted or session.user_code.interrupted
            if self.halted:
                results.fill(rule.due(variant) if rule else cases, f"not run: {worker.halted or self.halted}")
            if self._first_trials and self._first_trials.found_a_bug:
                results.unscore_crashes()
            if rule and self.halted:
                rule.halt()  # after Ctrl-C there may be no trial left to tell it
            if rule:
                results.note_draw(cases)
            return results.run(session.journal.id if session.journal else "", worker.totals)

        def end_early() -> Run:
            for job, trial in worker.unfinished().items():
                results.add(job.case, job.repeat, trial)
                if watch:
                    watch(variant, job.case, trial)
            return finish()

        self._early_ends[variant.name] = end_early
        try:
            async with asyncio.TaskGroup() as group:
                await start_all(group)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        run = finish()
        self._early_ends[variant.name] = lambda: run
        return run

    async def _wait_for_room(self, worker: Worker, variant: Variant, running: Sized) -> None:
        """Wait until another of the variant's trials may start.

        An app may have a deadline or read a clock, so its trial waits here, and not its call in our queue.
        """
        while self._is_full(variant, running):
            self._changed.clear()
            await self._changed.wait()
        if worker.streams and not worker.halted:
            await asyncio.sleep(_POLL_S)  # for the last trial's call to reach the queue
        while (worker.would_queue or self._is_over_budget) and not (
            worker.halted or self._session.user_code.interrupted
        ):
            await asyncio.sleep(_POLL_S if worker.would_queue else _BUDGET_POLL_S)

    @property
    def _is_over_budget(self) -> bool:
        """Whether `--max-cost` has no room for the calls of one more trial."""
        gateway = self._session.gateway
        if not (gateway.budget and self._running) or gateway.limits.batch:
            return False
        if not gateway.budget.has_been_used:
            return not gateway.store.has_replies
        return not gateway.budget.has_room_for(self._running + 1)

    def _is_full(self, variant: Variant, running: Sized) -> bool:
        if len(running) >= self._checks.width(variant):
            return True
        holds_back = self._first_trials is not None and self._first_trials.must_wait(variant.name)
        return bool(self._running) and (holds_back or self._checks.one_at_a_time)

    def end_early(self, variant: Variant) -> Run:
        """The variant's run as it stands. It is for another thread, once user code has kept the loop's for good."""
        return self._early_ends[variant.name]()

    def _may_be_free(self, variant: Variant, case: int, repeat: int) -> bool:
        journal = self._session.journal
        return journal is not None and journal.may_have_trial(self._plan.trial_key(case, variant, repeat))


async def run_all(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the jobs at once. The first to raise cancels the rest, and its exception is the one raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
