"""Carrying out a plan: every variant's trials at once, then their files."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from ..analysis.overview import overview
from ..core.errors import UsageError, log
from ..core.hashing import digest
from ..core.run import Run, Variant
from ..core.runtime import rare_collections
from ..core.secrets import mask
from ..core.table import Table
from ..core.trial import PLAIN_TEXT, Trial
from ..running.plan import Plan
from ..running.race import StoppingRule
from ..running.resume import Format1Keys
from ..running.runner import Runner, run_all
from ..running.session import Session, in_session
from ..store.calls import CallsWriter, case_names
from ..store.files import check_name, claim, file_name, short_path
from ..store.journal import Journal
from ..store.labels import Labels
from ..store.record import read_record
from ..store.runs import save, store_overview
from ..store.trial_names import CaseAliases
from .stored import labels_to_carry


class Paths:
    def __init__(self, stack: ExitStack, journal: Journal, eval_name: str, given: str | None) -> None:
        """`given` is `--name`. The paths are held until `stack` closes."""
        self._stack, self._journal = stack, journal
        self._folder = short_path(journal.logs.parent / "experiments")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._given = None if given is None else check_name(given)
        self._start = self._given or f"{time.strftime('%Y%m%d-%H%M%S')}-{file_name(eval_name)}"
        self._taken: set[str] = set()

    def reserve(self, variant: str, key: str, older_keys: Iterable[str] = (), *, alone: bool) -> Path:
        """The CSV's path. A resumed run gets the one that it had under `key`, or under one of `older_keys`."""
        stem = self._start if not variant or (self._given and alone) else f"{self._start}-{file_name(variant)}"
        earlier = next(filter(None, map(self._journal.names.get, (key, *older_keys))), None)
        if earlier and self._path(earlier).exists() and self._take(earlier):
            name = earlier
        elif self._given and stem.casefold() not in self._taken:
            name = self._take_as_given(stem)
        else:
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(name for name in names if not self._path(name).exists() and self._take(name))
        self._taken.add(name.casefold())
        self._journal.remember_name(key, name)
        return self._path(name)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.csv"

    def _take(self, name: str) -> bool:
        return claim(self._stack, self._journal.logs, f"{name.casefold()}.csv")

    def _take_as_given(self, name: str) -> str:
        path = self._path(name)
        if not self._take(name):
            raise UsageError(f"Another run is writing {path}. Choose another --name.")
        if path.exists():
            record = read_record(path)
            if record is None or (record.finished and record.journal != self._journal.id):
                raise UsageError(f"{path} exists, and an experiment is never overwritten. Choose another --name.")
        return name


class Destination:
    """Its calls go to disk as its trials finish."""

    def __init__(self, stack: ExitStack, plan: Plan, variant: Variant, path: Path) -> None:
        self._path = path
        self._calls = CallsWriter(stack, path.parent)
        stored, self._stored_calls = plan.stored.get(variant.name), plan.stored_calls
        self._stored, self._options = stored, plan.options
        repeats = [trial.repeat for trial in stored.trials] if stored else None
        self._case_names = plan.cases.ids() or case_names(_as_written(plan.cases), repeats)
        self._aliases = CaseAliases(plan.cases)

    def keep_calls(self, case: int, trial: Trial) -> None:
        earlier = self._stored_calls.behind_answer(case) if self._stored_calls else []
        calls, shape = [*(earlier or ()), *trial.calls], trial.output.shape
        if calls or earlier is None or shape not in (None, PLAIN_TEXT):
            self._calls.add(
                self._case_names[case],
                trial.repeat,
                calls,
                shape,
                answer=trial.output.text,
                aliases=self._aliases.of(case),
                lost=earlier is None,
            )
        trial.calls = ()

    def publish(self, run: Run) -> None:
        labels = labels_to_carry(self._stored, self._options) if self._stored else {}
        save(run, self._path)
        if labels:
            Labels(replace(run, cases=_as_written(run.cases))).adopt(labels)
        self._calls.publish(self._path)
        with suppress(UsageError, OSError):  # without it, `list` reads the CSV
            store_overview(self._path, run.record, overview(run))


def _as_written(cases: Table) -> Table:
    """The cases as the CSV holds them, since a row's name is worked out again from there."""
    return replace(cases, columns={name: list(map(mask, cells)) for name, cells in cases.columns.items()})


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
        from ..running.race import UntilDecided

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
