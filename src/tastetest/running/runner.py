"""Carrying out a plan: every variant's trials at once, then their CSVs."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ..core.errors import log
from ..core.threads import start_thread
from ..models.pacing import MAX_IN_FLIGHT
from ..models.session import Session
from ..scoring.metric import is_async
from ..store.journal import Journal
from .options import Options
from .plan import Plan
from .results import Result, publish, reserve_paths
from .trial import Answer, Trial
from .worker import Worker

if TYPE_CHECKING:
    from .stopping import StoppingRule

T = TypeVar("T")
Watcher = Callable[[Trial], None]
OWN_CODE_CONCURRENCY = 64  # nothing paces a task that does not call complete(), so it gets fewer
_BATCH_CONCURRENCY, _MOST_THREADS = 100_000, 2000


@dataclass
class Outcome:
    results: list[Result]
    unscored: int
    retryable: int  # errors that came with stored answers are not
    halted: str | None  # why the run made no more calls


def execute(plan: Plan, watch: Callable[[ExitStack], Watcher] | None = None) -> Outcome:
    """Run `plan`. `watch` is called once the models are ready, and what it returns is shown each trial."""
    rule = None
    if plan.options.until_decided:
        from .stopping import StoppingRule

        rule = StoppingRule(plan)
    with ExitStack() as stack:
        journal = Journal(stack, plan.folder / "logs", plan.name, plan.command, cache=plan.options.cache)
        paths = reserve_paths(stack, plan, journal)
        log.debug(f"{plan.name}: {len(plan.table)} cases x {plan.options.repeats}, to {', '.join(map(str, paths))}")
        repeats = plan.options.repeats
        trials: list[list[Trial | None]] = [[None] * (len(plan.table) * repeats) for _ in plan.variants]

        async def run(session: Session) -> str | None:
            for step in (session.check, session.open):  # no download before every key is known to be there
                for model in plan.models():
                    step(model)
            with ExitStack() as display:
                return await _run_trials(plan, session, journal, rule, trials, watch(display) if watch else None)

        halted = in_session(run, plan.options, journal)
        if rule is None or halted:  # only a decided run may leave cases out
            not_run = Trial(Answer(error=f"not run: {halted}"))
            trials = [[trial or not_run for trial in own] for own in trials]
        unscored = sum(not trial.scored for own in trials for trial in own if trial)
        order = rule.order if rule else None
        results = [
            publish(plan, variant, trials.pop(0), order, path, journal.id)
            for variant, path in zip(plan.variants, paths, strict=True)
        ]
        log.debug(f"Ended with {unscored} rows unscored.")
        retryable = unscored - sum(bool(answer.error) for variant in plan.variants for answer in variant.stored or ())
        if not retryable:
            journal.finish()
    return Outcome(results, unscored, retryable, halted)


async def _run_trials(
    plan: Plan,
    session: Session,
    journal: Journal,
    rule: "StoppingRule | None",
    trials: list[list[Trial | None]],
    watcher: Watcher | None,
) -> str | None:
    repeats = plan.options.repeats
    workers = [Worker(plan, variant, session, journal) for variant in plan.variants]

    async def work(variant: int, queue: Iterator[int]) -> None:
        worker = workers[variant]
        for number in queue:
            place, repeat = divmod(number, repeats)
            # A halted run still collects the answers that it has already paid for.
            if (worker.halted and not journal.has_unused_answers) or (rule and not await rule.may_start(place)):
                break
            case = rule.order[place] if rule else place
            trial = trials[variant][case * repeats + repeat] = await worker.trial(case, repeat)
            if not trial.scored and not worker.halted:
                why = trial.error([grader.metric.name for grader in plan.graders])
                log.debug(f"{plan.variants[variant].label}, row {plan.table.row_numbers[case]}: {why}")
            if rule:
                rule.add(place, variant, trial, halted=bool(worker.halted))
            if watcher:
                watcher(trial)
            if number % 64 == 0:  # replayed or stored trials never wait, and Ctrl-C must get its turn
                await asyncio.sleep(0)

    size = len(plan.table) * repeats
    queues = [iter(range(size)) for _ in workers]
    # Variants take turns, so that a wrong model name stops the run before much is spent on the others.
    each = range(min(size, _concurrency(plan, session)))
    await run_all([work(variant, queue) for _ in each for variant, queue in enumerate(queues)])
    return next((str(worker.halted) for worker in workers if worker.halted), None)


def _concurrency(plan: Plan, session: Session) -> int:
    if plan.options.concurrency:
        return plan.options.concurrency
    if not (plan.task_calls_model if plan.task else plan.judge_model):
        return OWN_CODE_CONCURRENCY
    if session.batch:
        return _BATCH_CONCURRENCY if plan.task is None or is_async(plan.task) else _MOST_THREADS
    # A local model takes calls in turn: with many queued, no row would be judged until all were answered.
    return 2 if all(model.startswith("local/") for model in plan.models() or [""]) else MAX_IN_FLIGHT


async def run_all(jobs: list[Coroutine[Any, Any, None]]) -> None:
    """Run the jobs at once. The first to raise cancels the rest, and its exception is the one raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def in_session(work: Callable[[Session], Awaitable[T]], options: Options, journal: Journal) -> T:
    """Do `work` on an event loop of its own, and stop it at once on a fatal error, even a swallowed one."""
    fatal: list[Exception] = []
    running: list[asyncio.Task[Any]] = []

    def abort(error: Exception) -> None:
        if not fatal:
            running[0].cancel()
        fatal.append(error)

    async def main() -> T:
        running.extend(filter(None, [asyncio.current_task()]))
        session = Session(journal, options.batch, options.max_cost, options.concurrency, options.timeout, abort)
        thresholds = gc.get_threshold()
        gc.set_threshold(50_000, 20, 100)  # by default, a tenth of a fast run goes to collections
        try:
            return await work(session)
        except asyncio.CancelledError:
            if fatal:
                raise fatal[0] from None
            raise
        finally:
            gc.set_threshold(*thresholds)
            fatal.append(Exception())  # from here on, nothing may cancel the closing
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            await session.close()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook's loop is running here, so ours gets a thread
        done = start_thread(lambda: asyncio.run(main()))
        try:
            return done.result()
        except KeyboardInterrupt:
            for task in running:
                task.get_loop().call_soon_threadsafe(task.cancel)
            done.exception()
            raise
    return asyncio.run(main())
