"""`accept` and `check`: keep a run as its eval's baseline, and run the eval again on that baseline's replies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, listed
from ..core.run import Prompt, Record, Run, Variant
from ..gateway.gateway import NO_KEY
from ..running.plan import Plan, plan_run
from ..running.spec import EvalSpec, Options
from ..store.baselines import baseline_path, read_replies, replies_of, write_baseline
from ..store.calls import StoredCalls
from ..store.journal import read_entries
from ..store.record import read_record
from ..store.runs import from_table
from ..tables import read_table
from .execute import Outcome, execute
from .stored import DatasetChanges, plan_regrading

_NEXT_TO_NOTHING_USD = 1e-9


@dataclass
class Accepted:
    """What `accept` wrote."""

    eval: str
    run: str
    rows: int
    replies: int
    files: list[str]


@dataclass
class Checked:
    """One eval's new run, and its baseline's answers as they are graded today."""

    candidate: Run
    base: Run | None
    """None if there is nothing to compare. `failures` then says why."""
    changes: DatasetChanges
    failures: list[str]
    """What fails the check, whatever the gate says."""
    replayed: int
    sent: int
    spent_usd: float
    has_same_answers: bool = False
    """Whether every case that both runs have got the same answer in both."""


def accept(path: Path, folder: Path) -> Accepted:
    """Make the experiment at `path` its eval's baseline. `folder` is the parent of `baselines/`."""
    table, record = read_table(path, ["response"]), read_record(path)
    if record is None or not record.eval or record.eval == "pairwise":
        raise UsageError(
            f"{path} is not a run of an eval, with its JSON file beside it. Accept one that evals.py made."
        )
    run = from_table(path.stem, table, record)
    run.path = path
    _refuse_partial(run)
    replies = _replies_used(run, path)
    files = write_baseline(baseline_path(folder, record.eval), run, table, replies)
    count = sum(line["kind"] == "call" for line in replies)
    return Accepted(record.eval, run.name, len(run.trials), count, list(map(str, files)))


def _refuse_partial(run: Run) -> None:
    record = run.record
    cases = len(run.trials) // record.settings.get("repeats", 1)
    for option in ("limit", "sample"):
        if record.settings.get(option) and record.settings[option] <= cases:
            raise UsageError(f"{run.name} ran with --{option}, and a baseline needs every case. Run it without that.")
    if record.cases_not_run or record.sealed_test or run.could_stop_early:
        raise UsageError(
            f"{run.name} is from a race, --until-decided or `improve`, and a baseline needs every case. "
            "Run that variant by itself, with --cache."
        )
    unscored = sum(not trial.scored for trial in run.trials)
    if unscored:
        raise UsageError(
            f"{run.name} has no score in {unscored:,} of its {len(run.trials):,} rows. "
            "The command that made it retries them. Accept it once all are scored."
        )


def _replies_used(run: Run, path: Path) -> list[dict[str, Any]]:
    """The run's replies from its journal. This also notes in the record whether its variant named a model."""
    record = run.record
    logs = path.resolve().parent.parent / "logs"
    entries = read_entries(logs, record.journal)
    prompt = Prompt(record.prompt, "") if record.prompt else None
    replies: list[dict[str, Any]] = []
    for model in (record.model, None):  # the record has the model that answered, whether or not it was named
        variant = Variant.of(model, prompt, record.variant)
        replies = replies_of(entries, variant.name, record.settings.get("repeats", 1))
        if replies:
            break
    else:
        model = record.model
    record.given = {**record.given, "model": model}

    needed = sum(use.calls - use.failed for use in record.models)
    found = sum("response" in line for line in replies)
    has_no_uses = not record.models and any(trial.usage.input_tokens for trial in run.trials)
    fix = "Run the eval again with --cache, which reuses any that are left, and accept that run."
    if found < needed or has_no_uses:
        raise UsageError(f"The journal of {run.name} in {logs} is gone, or lacks replies that it used. {fix}")
    calls = StoredCalls(run)
    if needed and not any(calls.of(row) for row in range(len(run.trials))):
        raise UsageError(f"{run.name} has lost its .calls.jsonl file. {fix}")
    return replies


def check(spec: EvalSpec, record: Record, options: Options, run: Callable[[Plan], Outcome] = execute) -> Checked:
    """Run the eval with the variant in its baseline's `record`, and grade the baseline's answers again."""
    folder = options.folder(spec.project)
    path = baseline_path(folder, spec.name)
    plan = plan_run(spec, _as_accepted(options, record, spec), baseline=record)
    (variant,) = plan.variants
    if not options.fresh:
        plan.replies = read_replies(path, variant.name)
    # Its files are no experiment of the user's, so they go among the logs.
    regrading = replace(options, dataset=path, out=folder / "logs" / "baselines", columns={}, encoding=None)
    base_plan, changes = plan_regrading(spec, regrading, plan.cases, baseline=record)

    outcome = run(plan)
    (candidate,) = outcome.runs
    result = Checked(candidate, None, changes, [], candidate.record.replayed, outcome.sent, outcome.spent_usd)
    repeats = plan.options.repeats
    if outcome.halted:
        result.failures.append(f"The run stopped: {outcome.halted}.")
    result.failures += _unsent(candidate, [row // repeats for row in range(len(candidate.trials))], plan)
    if base_plan is None or 2 * len(set(changes.rows)) < changes.old_cases:
        result.failures.append(
            f"The dataset keeps only {len(set(changes.rows)):,} of the baseline's {changes.old_cases:,} cases, "
            "which is too few to check. Accept a run on the new dataset."
        )
    if base_plan is None or result.failures:
        return result

    # Under the same keys, a judge's request that the candidate made too gets the candidate's reply.
    (stored,) = base_plan.stored.values()
    base_plan.trial_keys = [
        plan.trial_key(case, variant, trial.repeat) for case, trial in zip(changes.rows, stored.trials, strict=True)
    ]
    base_plan.replies = dict(plan.replies)
    for entry in read_entries(folder / "logs", candidate.record.journal):
        base_plan.replies[entry.get("portable") or entry["key"]] = entry
    base_plan.options = after_spending(regrading, outcome.spent_usd)
    outcome = run(base_plan)
    (base,) = outcome.runs
    result.sent += outcome.sent
    result.spent_usd += outcome.spent_usd
    if outcome.halted:
        result.failures.append(f"Grading the baseline's answers stopped: {outcome.halted}.")
    result.failures += _unsent(base, changes.rows, plan)
    if not result.failures:
        result.base = base
        base.record.dataset = record.dataset  # and not the name of the baseline's own file
        result.has_same_answers = all(
            old.output.text == candidate.trials[case * repeats + old.repeat - 1].output.text
            for case, old in zip(changes.rows, base.trials, strict=True)
        )
        _share_replayed_times(base, candidate, changes.rows, repeats)
    return result


def after_spending(options: Options, spent_usd: float) -> Options:
    """The options with what is left of `--max-cost`."""
    if options.max_cost is None:
        return options
    return replace(options, max_cost=max(options.max_cost - spent_usd, _NEXT_TO_NOTHING_USD))


def _as_accepted(options: Options, record: Record, spec: EvalSpec) -> Options:
    """The options with the variant, the repeats and any dataset that the baseline's command named."""
    given: Mapping[str, Any] = record.given
    prompt = given.get("prompt_file") or record.prompt
    dataset = options.dataset
    if dataset is None and given.get("dataset"):
        dataset = spec.project / given["dataset"]
    return replace(
        options,
        models=[given["model"]] if given.get("model") else [],
        prompts=[prompt] if prompt else [],
        settings={name: [value] for name, value in record.variant.items()},
        repeats=record.settings.get("repeats", 1),
        dataset=dataset,
        columns={**given.get("columns", {}), **options.columns},
        encoding=options.encoding or given.get("encoding"),
    )


def _unsent(run: Run, cases: list[int], plan: Plan) -> list[str]:
    """A sentence on the rows that needed a key, if there are any. `cases` has each trial's row of the plan."""
    rows: dict[str, None] = {}
    cause = ""
    for case, trial in zip(cases, run.trials, strict=True):
        if NO_KEY in trial.error:
            rows[str(plan.cases.row_numbers[case])] = None
            cause = trial.error.partition(NO_KEY)[2].partition(";")[0]
    if not rows:
        return []
    where = f"row{'s' * (len(rows) > 1)} {listed(rows)} of {Path(plan.cases.source).name}"
    return [
        f"The baseline has no reply to a request in {where}, and {NO_KEY}{cause}. Nothing was sent for those. "
        "Run `check` with a key, accept that run, and commit the baseline."
    ]


def _share_replayed_times(base: Run, candidate: Run, cases: list[int], repeats: int) -> None:
    """Give a replayed trial one latency in both runs. Calls that once overlapped may not when replayed at once."""
    if not candidate.record.replayed:
        return
    for case, old in zip(cases, base.trials, strict=True):
        new = candidate.trials[case * repeats + old.repeat - 1]
        tokens = new.usage.input_tokens, new.usage.output_tokens
        is_same = old.output.text == new.output.text and tokens == (old.usage.input_tokens, old.usage.output_tokens)
        if is_same and old.usage.latency_s is not None:
            new.usage = replace(new.usage, latency_s=old.usage.latency_s)
            old.usage = replace(old.usage, cost_usd=new.usage.cost_usd)  # the CSV has rounded it
