"""Carrying out a plan: every variant's trials at once, then their files."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from ..core.errors import log
from ..core.hashing import digest
from ..core.run import Run, Variant
from ..core.runtime import rare_collections
from ..core.trial import Trial
from ..running.format_1 import Format1Keys
from ..running.plan import Plan
from ..running.runner import Runner, run_all
from ..running.session import Session, in_session
from ..running.stopping import StoppingRule
from ..store.journal import Journal
from ..store.paths import Paths
from .destination import Destination

Progress = Callable[[Trial, int], None]
"""It is shown each finished trial, with how many there can be in all."""


@dataclass
class Outcome:
    runs: list[Run]
    unscored: int
    retryable: int
    """Of the unscored rows, those that the same command tries again. An error that came with a stored run is not."""
    halted: str | None
    """Why the run made no more calls."""


def execute(plan: Plan, start_progress: Callable[[ExitStack], Progress] | None = None) -> Outcome:
    """Run `plan` and save its runs. After Ctrl-C it saves the rows so far, then raises KeyboardInterrupt."""
    options, rule = plan.options, stopping_rule(plan)
    with ExitStack() as stack, rare_collections():
        journal = Journal(
            stack,
            plan.folder / "logs",
            plan.name,
            plan.command,
            resume=options.when_to_resume,
            cached_cases=set(plan.case_keys) if options.cache else None,
            batch=options.batch,
        )
        format_1 = Format1Keys(plan) if journal.has_format_1 else None
        destinations = _destinations(stack, plan, journal, format_1)
        display = ExitStack()
        runner: Runner

        async def run_variants(session: Session) -> tuple[list[Run], Exception | None]:
            nonlocal runner
            runner = Runner(session, plan, format_1, stops_at_a_bug=True)
            await runner.prepare()
            with display:
                progress = start_progress(display) if start_progress else None

                def watch(variant: Variant, case: int, trial: Trial) -> None:
                    destinations[variant.name].keep_calls(case, trial)
                    if progress:
                        progress(trial, rule.most_trials() if rule else plan.size)

                order = rule.order if rule else None
                jobs = [runner.run(variant, order, watch=watch, rule=rule) for variant in plan.variants]
                return await run_all(jobs), runner.halted

        def publish(runs: list[Run], *, interrupted: bool) -> None:
            for variant, run in zip(plan.variants, runs, strict=True):
                if rule:
                    rule.mark(variant, run)
                if not interrupted or any(trial.scored or not trial.output.error for trial in run.trials):
                    destinations[variant.name].publish(run)

        def save_early(interrupted: bool) -> None:
            display.close()
            runs = [runner.end_early(variant) for variant in plan.variants]
            publish(runs, interrupted=interrupted)
            for run in runs:
                if run.path:
                    log.info(f"Saved: {run.path}")

        (runs, halted), interrupted = in_session(run_variants, options.limits, journal, save_early=save_early)
        publish(runs, interrupted=interrupted)
        unscored = sum(not trial.scored for run in runs for trial in run.trials)
        log.debug(f"Ended with {unscored} rows unscored.")
        stored = (trial.output for run in plan.stored.values() for trial in run.trials)
        retryable = unscored - sum(bool(output.error) and not output.crashed for output in stored)
        if not retryable:
            journal.finish()
        elif not halted:
            journal.remember_end()
        if interrupted:
            raise KeyboardInterrupt
    return Outcome(runs, unscored, retryable, str(halted) if halted else None)


def stopping_rule(plan: Plan) -> StoppingRule | None:
    """The rule that the options ask for, which refuses a plan that it cannot work on. It brings NumPy."""
    if plan.options.race:
        from ..running.race import Race

        return Race(plan)
    if plan.options.until_decided:
        from ..running.until_decided import UntilDecided

        return UntilDecided(plan)
    return None


def _destinations(
    stack: ExitStack, plan: Plan, journal: Journal, format_1: Format1Keys | None
) -> dict[str, Destination]:
    paths = Paths(stack, journal, plan.name, plan.options.name)
    destinations = {}
    for variant in plan.variants:
        key = digest(variant.name, variant.argument("prompt"), plan.dataset_hash)
        older_keys = [format_1.csv_name(variant)] if format_1 else []
        path = paths.reserve(variant.name, key, older_keys, alone=len(plan.variants) == 1)
        log.debug(f"{plan.name}: {len(plan.cases)} cases x {plan.options.repeats}, to {path}")
        destinations[variant.name] = Destination(stack, plan, variant, path)
    return destinations
