"""Carrying out `improve`: the search, the one test on the sealed cases, and their files."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...analysis.improvement import Improvement, Step
from ...analysis.pairing import MOST_UNPAIRED
from ...core.errors import Halted, LimitReached, UsageError, log, shorten
from ...core.hashing import digest
from ...core.run import Prompt, Run, Variant
from ...core.secrets import Masked, restore
from ...core.table import Table
from ...core.trial import Trial
from ...running.runner import Runner, run_all
from ...running.session import Session, in_session
from ...scoring.classification import Classification
from ...store.files import claim
from ...store.journal import Journal
from ...store.labels import Labels, labels_path
from ...store.record import past_runs
from ...store.runs import load
from ..execute import Destination, Paths
from .holdout import (
    FEWEST_OPEN,
    FEWEST_SEALED,
    Amount,
    HoldoutLog,
    LimitedGateway,
    Sizes,
    case_identities,
    interleaved,
    rationed,
    rows_of,
    share_out,
)
from .preparing import Job
from .search import PromptEvaluator, Search
from .writer import DraftRules, Writer, usual_cost

_NOTES_OF_A_CASE = 3


_ROWS_FOR_SHARED_TEXT = 2000
"""The writer can copy only what it reads. So many other rows are enough to show which texts cases share."""


def _notes_by_row(folder: Path, eval_name: str, inputs: Sequence[str], rows: Mapping[str, int]) -> dict[int, list[str]]:
    """The last few notes and fails of each case in `rows`, which maps a case's identity to its row."""
    notes = defaultdict(list)
    for saved in past_runs(folder):
        if saved.record.eval != eval_name or not labels_path(saved.path).is_file():
            continue
        try:
            run = load(saved.path)
        except UsageError as problem:
            log.warning(f"The notes on {saved.path.stem} are left out: {problem}")
            continue
        identities = case_identities(_as_asked(run.cases, inputs), inputs)
        for row, label in Labels(run).current().items():
            if identities[row] in rows and (label.note or label.value == "fail"):
                answer = shorten(run.trials[row].output.text, 300)
                said = ". ".join(filter(None, [label.value, label.note]))
                notes[rows[identities[row]]].append(f'Of the earlier answer "{answer}": {said}')
    return {row: list(dict.fromkeys(own))[-_NOTES_OF_A_CASE:] for row, own in notes.items()}


def _as_asked(cases: Table, inputs: Sequence[str]) -> Table:
    """A saved run's inputs as the dataset has them, before any secret was masked."""
    columns = {name: list(map(_restored, cases.get(name))) for name in inputs}
    return Table.from_columns(columns, cases.source, cases.row_numbers)


def _restored(cell: str) -> str:
    try:
        return str(restore(cell))
    except Masked:
        return cell


def improve(job: Job, report: Callable[[Step], None]) -> Improvement:
    """Search for a better prompt, test the best draft on the sealed cases, and save it.

    Raises Halted if a provider stops answering. Then, as after Ctrl-C, the same command goes on from there.
    """
    plan, options = job.plan, job.plan.options
    with ExitStack() as stack:
        command = digest("improve", plan.command, job.writer)[:10]
        journal = Journal(stack, plan.folder / "logs", plan.name, command, resume=options.when_to_resume)
        if not claim(stack, journal.logs, f"prompt-{job.prompt_file.name.casefold()}"):
            raise UsageError(f"Another command is about to write {job.prompt_file}. Choose another --name.")
        work = _Improving(job, stack, journal, report)
        result, interrupted = in_session(work.run, options.limits, journal, LimitedGateway)
        if interrupted or result is None:
            raise KeyboardInterrupt
        journal.finish()
    return result


class _Improving:
    def __init__(self, job: Job, stack: ExitStack, journal: Journal, report: Callable[[Step], None]) -> None:
        self._job, self._stack, self._journal, self._report = job, stack, journal, report

    async def run(self, session: Session) -> Improvement | None:
        """Search and test. Returns None if it was interrupted."""
        try:
            return await self._run(session)
        except Halted:
            if session.user_code.interrupted:
                return None
            raise

    async def _run(self, session: Session) -> Improvement:
        job, gateway = self._job, rationed(session)
        costs = self._journal.earlier_costs()
        gateway.paid_earlier = Amount(len(costs), sum(costs))
        await Runner(session, job.plan).prepare(job.writer)
        evaluator = PromptEvaluator(session, job)
        notes = self._notes()
        seed, identities = job.plan.options.seed, job.split.identities
        rows = sorted(job.split.open, key=lambda row: (row not in notes, digest(seed, identities[row])))
        rows = interleaved(rows, job.label)

        sizes = await self._measure(evaluator, rows[:FEWEST_OPEN])
        rows = rows[: sizes.searched]
        writer = Writer(session, job.writer, self._rules(rows), job.brief)
        notes = {row: notes[row] for row in rows if row in notes}
        search = Search(session, job, evaluator, writer, rows, notes, self._report)
        await search.run()
        result = Improvement(job.original, len(search.drafts), writer.refused, len(notes), search.ending)
        result.is_rubric = bool(job.labels)
        if evaluator.best != job.original.text:
            # A draft may take far more than was kept back for it, which shows only once it has been tried.
            sizes.tested = job.split.sealed_within(min(sizes.tested_cases, evaluator.room_for_pairs()))
            if len(sizes.tested) < FEWEST_SEALED:
                raise UsageError(
                    "The best draft takes so much more than the original that the limits leave no room to test it. "
                    "Raise --max-calls or --max-cost."
                )
            chosen = Prompt(job.prompt_file.stem, evaluator.best)
            await gateway.allow(job.limit)
            runs = await self._test(session, chosen, sizes)
            job.save(chosen)
            named = [replace(run, name=run.record.prompt or run.name) for run in runs]
            result = job.tested(replace(result, chosen=chosen, prompt_file=job.prompt_file), named)
        cost = None if gateway.has_unpriced_calls else gateway.used.cost
        return replace(result, calls=int(gateway.used.calls), cost_usd=cost)

    def _notes(self) -> Mapping[int, list[str]]:
        """What the user said of the open cases, by row."""
        job = self._job
        if job.notes is not None:
            return job.notes
        open_rows = {job.split.identities[row]: row for row in job.split.open}
        return _notes_by_row(job.plan.folder / "experiments", job.plan.name, job.inputs, open_rows)

    def _rules(self, searched: Sequence[int]) -> DraftRules:
        """The rules for drafts. A class or a category may be named in a prompt, however few cases have it."""
        job, plan = self._job, self._job.plan
        may_be_named = ["id", plan.by]
        for bound in plan.metrics:
            if isinstance(bound.metric, Classification):
                may_be_named.append(plan.cases.find(bound.metric.column))
        columns = [name for name in plan.cases.columns if name not in may_be_named]
        others = range(0, len(plan.cases), 1 + len(plan.cases) // _ROWS_FOR_SHARED_TEXT)
        identities = {row: job.split.identities[row] for row in (*searched, *others)}
        settings = plan.variants[0].settings
        return DraftRules(
            job.original.text, plan.cases, columns, identities, settings, job.kind, job.problem, job.task_fills
        )

    async def _measure(self, evaluator: PromptEvaluator, rows: Sequence[int]) -> Sizes:
        """Learn from a few trials what one really takes, which no rehearsal can tell, and share out the limits."""
        job = self._job
        try:
            tried = await evaluator.try_on(job.original.text, rows)
        except LimitReached:
            raise UsageError("The limits do not cover even a few trials. Raise --max-calls or --max-cost.") from None
        if all("error" in each.report and not each.values for each in tried):
            error = shorten(tried[0].report["error"], 300)
            raise UsageError(f"The first {len(rows)} cases all failed: {error}. Get a plain run to work first.")
        sizes = share_out(job.split, job.limit, evaluator.per_trial(job.original.text), usual_cost(job.writer))
        evaluator.tested_cases = sizes.tested_cases
        if sizes.tested_cases < len(rows_of(job.split.sealed)):
            log.info(f"At what a trial really takes, the limits allow a final test on {sizes.tested_cases:,} cases.")
        return sizes

    def _stop_for_an_outage(self, runs: Sequence[Run]) -> None:
        """Raise Halted if many trials of the test got no answer, so that the same command tries them again.

        Errors that come back on that retry are taken to be for good, unless most trials have one.
        """
        outputs = [trial.output for run in runs for trial in run.trials]
        errors = [output.error for output in outputs if output.error and not output.crashed]
        if len(errors) > (0.5 if self._journal.is_a_retry else MOST_UNPAIRED) * len(outputs):
            self._journal.remember_end()
            raise Halted(f"{len(errors):,} rows of the final test got no answer: {shorten(errors[0], 200)}")

    async def _test(self, session: Session, chosen: Prompt, sizes: Sizes) -> list[Run]:
        """The original and the chosen prompt on the sealed cases, saved as two ordinary experiments."""
        job, gateway = self._job, rationed(session)
        plan = job.plan_to_test(rows_of(sizes.tested))
        identities = job.identities(sizes)
        name = digest(self._journal.id, chosen.text, identities)[:16]
        look = HoldoutLog(plan.project).take(name, identities, chosen.name, plan.name, job.inputs)
        log.info(f"Testing the best draft against {job.original.name}, on {len(identities):,} sealed cases.")
        variants = [job.variant(prompt) for prompt in (job.original, chosen)]
        paths = Paths(self._stack, self._journal, plan.name, None)
        destinations = {}
        for variant in variants:
            path = paths.reserve(variant.name, digest(variant.name), alone=False)
            destinations[variant.name] = Destination(self._stack, plan, variant, path)
        trials_without_calls = 0

        def watch(variant: Variant, case: int, trial: Trial) -> None:
            nonlocal trials_without_calls
            if not trial.calls:
                trials_without_calls += 1
            destinations[variant.name].keep_calls(case, trial)

        runner = Runner(session, plan)
        runs = await run_all(runner.run(each, rows_of(sizes.tested), watch=watch) for each in variants)
        if runner.halted and not isinstance(runner.halted, LimitReached):
            raise runner.halted
        if runner.halted:
            log.warning(f"The final test was cut short: {runner.halted}.")
        else:
            self._stop_for_an_outage(runs)
        gateway.count_calls(0 if runner.halted else trials_without_calls)
        for variant, run in zip(variants, runs, strict=True):
            run.record.sealed_test = look
            destinations[variant.name].publish(run)
        return runs
