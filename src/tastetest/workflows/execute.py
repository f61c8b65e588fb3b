"""Carrying out a plan: every variant's trials at once, then their files. `--estimate` is a dry run of the same."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.overview import overview
from ..analysis.usage import SHORT_REPLY_TOKENS, Caller, Estimate, Spending
from ..core.call import Call, Message, Reply
from ..core.errors import Halted, UsageError, log
from ..core.hashing import digest
from ..core.run import Run, Variant
from ..core.runtime import rare_collections
from ..core.secrets import LOST_PASSWORD, LOST_RESULT, mask
from ..core.table import Table
from ..core.trial import PLAIN_TEXT, Output, Trial
from ..gateway.call_store import Replay, Response
from ..gateway.endpoint import Answer
from ..gateway.gateway import Gateway
from ..gateway.providers import LONG_REPLY_TOKENS, may_reason, price
from ..gateway.request import Request
from ..gateway.scope import current_scope
from ..running.plan import Plan
from ..running.runner import Runner, run_all
from ..running.session import Session, in_session
from ..running.worker import Job, SharedState, Worker
from ..store.calls import CallsWriter, CopiedCalls, case_names
from ..store.columns import CONTEXTS
from ..store.files import check_name, claim, file_name, short_path
from ..store.journal import Journal
from ..store.labels import Labels
from ..store.record import read_record
from ..store.runs import save, store_overview
from ..store.trial_names import CaseAliases
from .stored import labels_to_carry

if TYPE_CHECKING:
    from ..running.race import Race

Progress = Callable[[Trial, int], None]
"""It is shown each finished trial, with how many there can be in all."""


_USUAL_REPLY_TOKENS = 1500
_MOST_BYTES_PER_TOKEN, _FEWEST_BYTES_PER_TOKEN = 5.0, 2.5
_SAMPLE, _MOST_CALLS = 50, 20
_DUMMY_REPLY = "word " * 150
_DUMMY_CALLS = [Call("", "", [Message("user", _DUMMY_REPLY)], {}, 0, reply=Reply(_DUMMY_REPLY))]


@dataclass
class Outcome:
    """The saved runs of a plan, and what is left undone."""

    runs: list[Run]
    unscored: int
    retryable: int
    """Of the unscored rows, those that the same command tries again. An error that came with a stored run is not."""
    halted: str | None
    """Why the run made no more calls."""
    sent: int = 0
    """How many replies were new, and not replayed."""
    spent_usd: float = 0.0


def execute(plan: Plan, start_progress: Callable[[ExitStack], Progress] | None = None) -> Outcome:
    """Run `plan` and save its runs. After Ctrl-C it saves the rows so far, then raises KeyboardInterrupt."""
    race = start_race(plan)
    with ExitStack() as stack, rare_collections():
        journal = _open_journal(stack, plan)
        execution = _Execution(plan, race, _open_writers(stack, plan, journal), start_progress)
        runs, interrupted = in_session(execution.run, plan.options.limits, journal, save_early=execution.save_early)
        execution.save(runs, interrupted=interrupted)

        unscored = sum(_unscored_rows(run) for run in runs)
        log.debug(f"Ended with {unscored} rows unscored.")
        retryable = unscored - _stored_errors(plan) - (_lost_passwords(runs) if plan.stored else 0)
        if not retryable:
            journal.finish()
        elif not execution.halted:
            journal.remember_end()
        if interrupted:
            raise KeyboardInterrupt
    return Outcome(runs, unscored, retryable, execution.halted, journal.sent, journal.spent_usd)


def start_race(plan: Plan) -> "Race | None":
    """The race that `--race` or `--until-decided` asks for. Raises UsageError if the plan cannot be raced."""
    if not plan.options.race and not plan.options.until_decided:
        return None
    from ..running.race import Race  # it imports NumPy

    return Race(plan)


class _Execution:
    """Runs all the variants of a plan at once, and hands their trials to the writers and the progress bar."""

    _runner: Runner

    def __init__(
        self,
        plan: Plan,
        race: "Race | None",
        writers: dict[str, "Destination"],
        start_progress: Callable[[ExitStack], Progress] | None,
    ) -> None:
        self._plan = plan
        self._race = race
        self._writers = writers
        self._start_progress = start_progress
        self._progress: Progress | None = None
        self._display = ExitStack()
        self.halted: str | None = None

    async def run(self, session: Session) -> list[Run]:
        runner = self._runner = Runner(session, self._plan, stops_at_a_bug=True)
        await runner.prepare()
        with self._display:
            if self._start_progress:
                self._progress = self._start_progress(self._display)
            runs = await run_all(
                runner.run(variant, watch=self._on_trial, race=self._race) for variant in self._plan.variants
            )
        if runner.halted:
            self.halted = str(runner.halted)
        return runs

    def _on_trial(self, variant: Variant, case: int, trial: Trial) -> None:
        self._writers[variant.name].keep_calls(case, trial)
        if self._progress:
            self._progress(trial, self._race.most_trials() if self._race else self._plan.size)

    def save(self, runs: list[Run], *, interrupted: bool) -> None:
        """Write each run's files. After Ctrl-C, a run with no answer at all gets none."""
        for variant, run in zip(self._plan.variants, runs, strict=True):
            run.record.given = _given(self._plan, variant)
            if self._race:
                self._race.record_result(variant, run)
            if not interrupted or any(trial.scored or not trial.output.error for trial in run.trials):
                self._writers[variant.name].publish(run)

    def save_early(self, interrupted: bool) -> None:
        """Save the rows so far from another thread, because user code has blocked this one for good."""
        self._display.close()
        runs = [self._runner.end_early(variant) for variant in self._plan.variants]
        self.save(runs, interrupted=interrupted)
        for run in runs:
            if run.path:
                log.info(f"Saved: {run.path}")


class Destination:
    """Writes one variant's files: its calls as its trials finish, and the rest at the end."""

    def __init__(self, stack: ExitStack, plan: Plan, variant: Variant, path: Path) -> None:
        self._path = path
        self._calls = CallsWriter(stack, path.parent)
        stored, self._stored_calls = plan.stored.get(variant.name), plan.stored_calls
        self._stored, self._options = stored, plan.options
        repeats = [trial.repeat for trial in stored.trials] if stored else None
        self._case_names = plan.cases.ids() or case_names(_as_written(plan.cases), repeats)
        self._aliases = CaseAliases(plan.cases)

    def keep_calls(self, case: int, trial: Trial) -> None:
        """Move a finished trial's calls from memory to disk."""
        calls, lost = self._all_calls(case, trial)
        shape = trial.output.shape
        if calls or lost or shape not in (None, PLAIN_TEXT):
            self._calls.add(
                self._case_names[case],
                trial.repeat,
                calls,
                shape,
                answer=trial.output.text,
                aliases=self._aliases.of(case),
                lost=lost,
            )
        trial.calls = ()

    def _all_calls(self, case: int, trial: Trial) -> tuple[Sequence[Call] | CopiedCalls, bool]:
        """The trial's calls, after the task's in the run that is scored again, and whether those are lost."""
        if not self._stored_calls:
            return trial.calls, False
        if not trial.calls and (copied := self._stored_calls.copy(case)):
            return copied, False
        earlier = self._stored_calls.behind_answer(case)
        return [*(earlier or ()), *trial.calls], earlier is None

    def publish(self, run: Run) -> None:
        """Write the CSV and its record, and put the calls and any labels beside them."""
        labels = labels_to_carry(self._stored, self._options) if self._stored else {}
        save(run, self._path)
        if labels:
            Labels(replace(run, cases=_as_written(run.cases))).adopt(labels)
        self._calls.publish(self._path)
        with suppress(UsageError, OSError):  # without it, `list` reads the CSV
            store_overview(self._path, run.record, overview(run))


class Paths:
    """Chooses the paths of the CSVs, so that no experiment is overwritten and no two runs write one file."""

    def __init__(self, stack: ExitStack, journal: Journal, eval_name: str, given: str | None) -> None:
        """`given` is `--name`. The paths are held until `stack` closes."""
        self._stack, self._journal = stack, journal
        self._folder = short_path(journal.logs.parent / "experiments")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._given = None if given is None else check_name(given)
        self._start = self._given or f"{time.strftime('%Y%m%d-%H%M%S')}-{file_name(eval_name)}"
        self._taken: set[str] = set()

    def reserve(self, variant: str, key: str, legacy_key: str = "", *, alone: bool) -> Path:
        """Lock and return the path of the variant's CSV. A resumed run gets the one that it had under `key`."""
        stem = self._start
        if variant and not (self._given and alone):
            stem += f"-{file_name(variant)}"
        names = self._journal.names
        earlier = names.get(key) or names.get(legacy_key)
        if earlier and self._path(earlier).exists() and self._take(earlier):
            name = earlier
        elif self._given and stem.casefold() not in self._taken:
            name = self._take_as_given(stem)
        else:
            name = self._take_first_free(stem)
        self._taken.add(name.casefold())
        self._journal.remember_name(key, name)
        return self._path(name)

    def _take_first_free(self, stem: str) -> str:
        name, number = stem, 1
        while self._path(name).exists() or not self._take(name):
            number += 1
            name = f"{stem}-{number}"
        return name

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


def _open_journal(stack: ExitStack, plan: Plan) -> Journal:
    options = plan.options
    journal = Journal(
        stack,
        plan.folder / "logs",
        plan.name,
        plan.command,
        resume=options.when_to_resume,
        cached_cases=set(plan.case_keys) if options.cache else None,
        batch=options.batch,
        baseline=plan.replies if plan.baseline else None,
        on_entry=plan.on_entry,
    )
    journal.legacy.index(plan.task.function if plan.task else None, plan.cases)
    return journal


def _open_writers(stack: ExitStack, plan: Plan, journal: Journal) -> dict[str, Destination]:
    """Reserve a CSV for each variant, and return their writers by its name."""
    paths = Paths(stack, journal, plan.name, plan.options.name)
    writers = {}
    for variant in plan.variants:
        key = digest(variant.name, variant.argument("prompt"), plan.dataset_hash)
        path = paths.reserve(variant.name, key, journal.legacy.csv_key(variant), alone=len(plan.variants) == 1)
        log.debug(f"{plan.name}: {len(plan.cases)} cases x {plan.options.repeats}, to {path}")
        writers[variant.name] = Destination(stack, plan, variant, path)
    return writers


def _given(plan: Plan, variant: Variant) -> dict[str, Any]:
    """The model, prompt and files that the command named, and how it read the dataset. Paths are from the project."""
    if not plan.task:
        return {}
    options = plan.options
    files = {"dataset": options.dataset}
    prompts = dict.fromkeys(each.prompt.name for each in plan.variants if each.prompt)
    for name, typed in zip(prompts, map(os.fspath, options.prompts), strict=False):
        if variant.prompt and name == variant.prompt.name != typed:
            files["prompt_file"] = typed if Path(typed).is_file() else plan.project / typed
    given: dict[str, Any] = {"columns": dict(options.columns), "encoding": options.encoding}
    for name, file in files.items():
        if isinstance(file, str | Path):
            with suppress(ValueError):  # it is on another drive
                given[name] = Path(os.path.relpath(file, plan.project)).as_posix()
    named = {
        "model": variant.model if options.models else None,
        "prompt": variant.prompt.name if options.prompts and variant.prompt else None,
    }
    return named | {name: value for name, value in given.items() if value}


def _unscored_rows(run: Run) -> int:
    return sum(not trial.scored for trial in run.trials)


def _stored_errors(plan: Plan) -> int:
    """How many rows of the runs that are scored again have no answer, so that no retry can score them."""
    errors = 0
    for run in plan.stored.values():
        for trial in run.trials:
            if trial.output.error and not trial.output.crashed:
                errors += 1
    return errors


def _lost_passwords(runs: list[Run]) -> int:
    """How many rows are unscored only for a secret from a log or a tool, which no retry brings back."""
    rows = 0
    for run in runs:
        for trial in run.trials:
            errors = [score.error for score in trial.scores.values() if score.error]
            if errors and not trial.scored and all(LOST_PASSWORD in each or LOST_RESULT in each for each in errors):
                rows += 1
    return rows


def _as_written(cases: Table) -> Table:
    """The cases as the CSV holds them, since a row's name is worked out again from there."""
    return replace(cases, columns={name: list(map(mask, cells)) for name, cells in cases.columns.items()})


class _DryRunGateway(Gateway):
    """A gateway that counts each call, and answers it with a dummy reply."""

    weight = 1.0
    """How many of the run's calls each of the sample's stands for."""
    spending: defaultdict[Caller, Spending]
    stopped_at = ""
    """The kind of a task's call for which there is no dummy reply."""

    sends_calls = False

    async def call(self, request: Request, key: str, replay: Replay = Replay.AT_ONCE) -> Answer:
        scope = current_scope.get()
        assert scope
        self._count(request, self.spending[Caller(request.model, scope.metric is not None)])
        # A judge could make nothing of a dummy reply, and a task could ask again for ever.
        reply = Reply("" if request.protocol.kind else _DUMMY_REPLY, model=request.model)
        content = request.protocol.write_reply(request.body, reply)
        is_verdict = scope.metric is not None and not request.protocol.kind
        if content is None and scope.metric is None:
            self.stopped_at = request.protocol.kind
        if content is None or is_verdict or len(scope.calls) >= _MOST_CALLS:
            raise Halted("a rehearsal")
        return Answer(reply, Response(200, content))

    def _count(self, request: Request, spending: Spending) -> None:
        """Add the lowest and the highest likely price of the request to `spending`."""
        route, size = request.route, request.text_bytes()
        is_chat = not request.protocol.kind
        batch = self.limits.batch and is_chat
        cap, choices = request.protocol.output_cap(request.body), request.protocol.choices(request.body)
        if may_reason(route) and is_chat:
            longest = cap or LONG_REPLY_TOKENS
        else:
            longest = min(_USUAL_REPLY_TOKENS, cap or _USUAL_REPLY_TOKENS)
        low = price(route, int(size / _MOST_BYTES_PER_TOKEN) + 1, min(SHORT_REPLY_TOKENS, longest), batch=batch)
        high = price(route, int(size / _FEWEST_BYTES_PER_TOKEN) + 1, longest * choices, batch=batch)
        spending.calls += self.weight
        spending.low_usd += (low or 0) * self.weight
        spending.high_usd += (high or 0) * self.weight
        spending.has_tools |= bool(request.body.get("tools"))
        spending.priced &= high is not None
        spending.has_hidden_input |= request.protocol.adds_input(request.body)
        spending.longest_reply = max(spending.longest_reply, longest)


def estimate(plan: Plan, rows: Sequence[int] | None = None) -> Estimate:
    """The calls and cost of `plan`. The sample is drawn from `rows`, or else from all.

    Code that makes no visible call may spend unseen, so it runs on one case only.
    """
    rows = rows or range(len(plan.cases))
    size = min(len(rows), _SAMPLE)
    sample = [Job(rows[place * len(rows) // size], 1) for place in range(size)]
    result = Estimate({}, plan.size)
    needed = [name for bound in plan.metrics for name in bound.needs]
    silent_metrics: set[str] = set()

    async def outputs(gateway: _DryRunGateway, worker: Worker, variant: Variant) -> list[Output]:
        """An output for each case of the sample: stored, from the task, or else a dummy."""
        if plan.task is None:
            return [plan.stored[variant.name].trials[job.case].output for job in sample]
        answered = []
        if result.unseen_task is None:
            first = await worker.answer(sample[0])
            answered.append(first)
            if first.calls or gateway.stopped_at:
                answered += await run_all(worker.answer(job) for job in sample[1:])
            else:
                result.unseen_task = first.output.error
        result.stopped_at = result.stopped_at or gateway.stopped_at
        for trial in answered:
            if trial.output.error and trial.calls and trial.calls[-1].kind:
                result.stopped_at = trial.calls[-1].kind
        # A task may well trip over the dummy reply.
        dummy = Output(_DUMMY_REPLY, extras=dict.fromkeys([CONTEXTS, *needed], _DUMMY_REPLY))
        given = [dummy if trial.output.error else trial.output for trial in answered]
        return given + [dummy] * (size - len(given))

    async def dry_run(session: Session) -> None:
        gateway = session.gateway
        assert isinstance(gateway, _DryRunGateway)
        gateway.weight, gateway.spending = len(plan.cases) * plan.options.repeats / size, defaultdict(Spending)
        result.spending = gateway.spending

        for variant in plan.variants:
            shared = SharedState(session, plan, on_change=lambda: None)
            worker = Worker(session, plan, variant, shared)
            given = await outputs(gateway, worker, variant)
            answers = [(job, output) for job, output in zip(sample, given, strict=True) if not output.error]
            for bound in plan.metrics:
                calls: list[Call] = []
                for part in (answers[:1], answers[1:]):
                    if bound.metric.name not in silent_metrics:
                        await run_all(worker.score(bound, job, output, _DUMMY_CALLS, calls) for job, output in part)
                    if bound.metric.name not in shared.seen.calling_metrics:
                        silent_metrics.add(bound.metric.name)
            result.hosts.update({host: use.requests for host, use in worker.totals.hosts.items()})

    _, interrupted = in_session(dry_run, plan.options.limits, None, _DryRunGateway)
    if interrupted:
        raise KeyboardInterrupt
    return result
