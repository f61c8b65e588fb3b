"""`accept` and `check`: keep a run as its eval's baseline, and run the eval again on that baseline's replies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..analysis.gate import HalfRename, LostGroups
from ..analysis.pairing import question_column
from ..core.call import ToolCall
from ..core.encryption import KEY_FILE, KEY_VARIABLE
from ..core.errors import UsageError, listed
from ..core.hashing import digest
from ..core.run import MetricRecord, Prompt, Record, Role, Run, Variant
from ..core.secrets import is_locked, mask
from ..core.table import as_text
from ..core.trial import Trial
from ..gateway.gateway import NO_KEY
from ..running.output import tool_calls
from ..running.plan import Plan, plan_run, task_parameters
from ..running.spec import EvalSpec, Options
from ..scoring.metric import REQUIRED
from ..store.baselines import (
    CheckReplies,
    Line,
    baseline_path,
    first_password,
    read_replies,
    replies_of,
    write_baseline,
)
from ..store.calls import StoredCalls
from ..store.columns import DECIMAL_PLACES
from ..store.journal import Entry, is_encrypted, is_under_another_key, read_entries
from ..store.record import read_record
from ..store.runs import from_table, load
from ..tables import read_table
from .as_committed import (
    Request,
    TrialPair,
    all_fail_today,
    failing_tools,
    half_renames,
    keep_committed_passes,
    lost_groups,
)
from .execute import Outcome, execute
from .stored import DatasetChanges, plan_regrading

SHARE_THE_KEY = (
    "The baseline holds encrypted passwords, so `check` needs its key. In CI and on other machines, set "
    f"{KEY_VARIABLE} as it was for the accepted run, or else to the text of that machine's {KEY_FILE}."
)
_NEXT_TO_NOTHING_USD = 1e-9
_ROUNDED_TO_USD = 10.0 ** -DECIMAL_PLACES["cost_usd"]


@dataclass
class Accepted:
    """What `accept` wrote."""

    eval: str
    run: str
    rows: int
    replies: int
    files: list[str]
    needs_key: bool


@dataclass
class Pinned:
    """A value that a flag gave the baseline, where the code has another default today."""

    name: str
    value: str
    default: str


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
    metrics: dict[str, str]
    """Each metric of either run: whether it was `added`, `removed` or `changed`, or else is the `same`."""
    pinned: list[Pinned]
    cases: int
    """How many today's dataset has."""
    from_earlier_checks: int
    """How many of the replayed calls the baseline has no reply to."""
    pairs: list[tuple[int, int]] = field(default_factory=list)
    """The row in `base` and the row in `candidate` of each trial that is compared."""
    changed_answers: int = 0
    """In how many of those the answers differ."""
    is_exact: bool = False
    """Whether every one of those has the same answer, and drew no new reply for it."""
    tool_errors: dict[str, list[str]] = field(default_factory=dict)
    """By a tool's name, its error in each trial where it has begun to fail."""
    all_fail_today: list[str] = field(default_factory=list)
    """The metrics that most answers passed as committed, and that now give every answer the worst score."""
    lost_names: Sequence[LostGroups | HalfRename] = ()
    """The classes or tools whose cases passed as committed, and now fail."""


def accept(path: Path, folder: Path) -> Accepted:
    """Make the experiment at `path` its eval's baseline. `folder` is the parent of `baselines/`."""
    table, record = read_table(path, ["response"]), read_record(path)
    if record is None or not record.eval or record.eval == "pairwise":
        raise UsageError(
            f"{path} is not a run of an eval, with its JSON file beside it. Accept one that your eval script made."
        )
    run = from_table(path.stem, table, record)
    run.path = path
    _refuse_partial(run)
    calls = StoredCalls(run)
    replies = _replies_used(run, path, calls)
    baseline = baseline_path(folder, record.eval)
    files = write_baseline(baseline, run, table, calls, replies)
    count = sum(line["kind"] == "call" for line in replies)
    needs_key = bool(first_password(baseline)) or any(map(is_encrypted, replies))
    return Accepted(record.eval, run.name, len(run.trials), count, list(map(str, files)), needs_key)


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


def _replies_used(run: Run, path: Path, calls: StoredCalls) -> list[Line]:
    """The run's replies from its journal. An old record is also told what its command may have named."""
    record = run.record
    logs = path.resolve().parent.parent / "logs"
    entries = read_entries(logs, record.journal)
    prompt = Prompt(record.prompt, "") if record.prompt else None
    replies: list[Line] = []
    for model in (record.model, None):  # the record has the model that answered, whether or not it was named
        variant = Variant.of(model, prompt, record.variant)
        replies = replies_of(entries, variant.name, record.settings.get("repeats", 1))
        if replies:
            break
    else:
        model = record.model
    record.given = {"model": model, "prompt": record.prompt, **record.given}

    needed = sum(use.calls - use.failed for use in record.models)
    found = sum("response" in line for line in replies)
    has_no_uses = not record.models and any(trial.usage.input_tokens for trial in run.trials)
    fix = "Run the eval again with --cache, which reuses any that are left, and accept that run."
    if found < needed or has_no_uses:
        raise UsageError(f"The journal of {run.name} in {logs} is gone, or lacks replies that it used. {fix}")
    if needed and not any(calls.of(row) for row in range(len(run.trials))):
        raise UsageError(f"{run.name} has lost its .calls.jsonl file. {fix}")
    return replies


def check(spec: EvalSpec, record: Record, options: Options, run: Callable[[Plan], Outcome] = execute) -> Checked:
    """Run the eval with the variant in its baseline's `record`, and grade the baseline's answers again."""
    folder = options.folder(spec.project)
    path = baseline_path(folder, spec.name)
    plan = plan_run(spec, _as_accepted(options, record, spec), baseline=record)
    (variant,) = plan.variants
    repeats = plan.options.repeats
    accepted = read_replies(path, variant.name)
    if is_locked(first_password(path)) or any(map(is_under_another_key, accepted.values())):
        # To ask again would leave to luck what a replay shows for certain, and the old answers could not be graded.
        raise UsageError(f"{SHARE_THE_KEY} Or accept a run that is made here.")
    paid = CheckReplies(path, accepted.values(), variant.name, repeats, fresh=options.fresh)
    plan.on_entry = paid.keep
    if not options.fresh:
        plan.replies = paid.earlier | accepted
    # Its files are no experiment of the user's, so they go among the logs.
    regrading = replace(options, dataset=path, out=folder / "logs" / "baselines", columns={}, encoding=None)
    base_plan, changes = plan_regrading(spec, regrading, plan.cases, baseline=record)

    outcome = run(plan)
    (candidate,) = outcome.runs
    entries = read_entries(folder / "logs", candidate.record.journal)
    earlier = {key: entry for key, entry in plan.replies.items() if key not in accepted and "response" in entry}
    result = Checked(
        candidate,
        base=None,
        changes=changes,
        failures=_unsent(candidate, [row // repeats for row in range(len(candidate.trials))], plan),
        replayed=candidate.record.replayed,
        sent=outcome.sent,
        spent_usd=outcome.spent_usd,
        metrics=_metric_changes(record.metrics, candidate.record.metrics),
        pinned=_pinned(spec, plan),
        cases=len(plan.cases),
        from_earlier_checks=sum(_is_replayed_from(earlier, entry) for entry in entries),
    )
    if outcome.halted:
        result.failures.append(f"The run stopped: {outcome.halted}.")
    if all(result.metrics[name] == "removed" for name in record.metrics):
        result.failures.append(
            f"None of the baseline's metrics is left: {listed(record.metrics)}. Keep one, or accept a run with the "
            "new metrics."
        )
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
    base_plan.replies, base_plan.on_entry = dict(plan.replies), paid.keep
    for entry in entries:
        base_plan.replies[entry.get("portable") or entry["key"]] = entry
    if len(set(changes.rows)) == len(plan.cases):  # they are the same cases, though a column may have been renamed
        base_plan.dataset_hash = plan.dataset_hash
    base_plan.options = after_spending(regrading, outcome.spent_usd)
    outcome = run(base_plan)
    (base,) = outcome.runs
    result.sent += outcome.sent
    result.spent_usd += outcome.spent_usd
    result.failures += _unsent(base, changes.rows, plan)
    if outcome.halted:
        result.failures.append(f"Grading the baseline's answers stopped: {outcome.halted}.")
    if not result.failures:
        base.record.dataset = record.dataset  # and not the name of the baseline's own file
        _pair_answers(result, base, repeats)
        _compare_with_committed(result, base, base_plan, path)
    return result


def _is_replayed_from(stored: Mapping[str, Entry], entry: Entry) -> bool:
    """Whether a journal's entry is one of `stored`, and not a new reply to its request, as after a cut stream."""
    found = stored.get(entry.get("portable", ""))
    return found is not None and found["response"] == entry.get("response")


def _pair_answers(result: Checked, base: Run, repeats: int) -> None:
    """Fill in the regraded `base`, which of its trials is which of the candidate's, and how their answers differ."""
    result.base, candidate = base, result.candidate
    for row, (case, old) in enumerate(zip(result.changes.rows, base.trials, strict=True)):
        result.pairs.append((row, case * repeats + old.repeat - 1))
    trials = [(base.trials[old], candidate.trials[new]) for old, new in result.pairs]
    result.changed_answers = sum(not _is_same_answer(old, new) for old, new in trials)
    drew_nothing = all(new.replayed or not new.usage.steps for _, new in trials)
    result.is_exact = drew_nothing and not result.changed_answers
    has_only_accepted_replies = not (result.sent or result.from_earlier_checks)
    for old, new in trials:
        _undo_storage(old, new, has_same_replies=new.replayed or has_only_accepted_replies)


def _compare_with_committed(result: Checked, base: Run, plan: Plan, path: Path) -> None:
    """Fill in what only the baseline as committed can show, and correct the regraded `base` by it."""
    candidate = result.candidate
    unchanged = {name for name, change in result.metrics.items() if change == "same"}
    committed = load(path)
    old_calls, new_calls = StoredCalls(committed), StoredCalls(candidate)
    all_metrics = {bound.metric.name: bound.metric for bound in plan.metrics}
    metrics = {name: metric for name, metric in all_metrics.items() if not metric.needs_judge}
    unpaired = sorted(set(range(len(candidate.trials))) - {new for _, new in result.pairs})  # new or reworded cases
    question = question_column(committed)
    names = [name for name in committed.columns_of(Role.CASE) if name != question]
    columns = [committed.texts(name) for name in names]
    new_columns = [candidate.texts(name) if candidate.find(name) else [""] * len(candidate.trials) for name in names]
    trials = []
    for old, new in result.pairs:
        row, case = result.changes.old_rows[old], result.changes.rows[old]
        trial = TrialPair(
            committed.trials[row].scores,
            base.trials[old],
            candidate.trials[new],
            case,
            cells=[column[row] for column in columns],
            new_cells=[column[new] for column in new_columns],
            old_request=cache(partial(_request, old_calls, row)),
            new_request=cache(partial(_request, new_calls, new)),
        )
        trial.has_new_answer = not _is_same_answer(trial.base, trial.candidate)
        if unpaired or not result.is_exact:
            trial.old_calls, trial.new_calls = _tool_calls(old_calls, row), _tool_calls(new_calls, new)
        trials.append(trial)
        is_corrected = result.changes.corrected and trial.cells != trial.new_cells
        keep_committed_passes(trial, all_metrics, () if is_corrected else unchanged)
    calls = [(trial.old_calls, trial.new_calls) for trial in trials]
    calls += [((), _tool_calls(new_calls, new)) for new in unpaired]
    result.tool_errors = failing_tools(calls)
    result.all_fail_today = all_fail_today(trials, metrics)
    result.lost_names = lost_groups(trials, metrics) or half_renames(trials, metrics, chain(*new_columns))


def _request(stored: StoredCalls, row: int) -> Request:
    return Request(stored.behind_answer(row) or [])


def _tool_calls(stored: StoredCalls, row: int) -> list[ToolCall]:
    return tool_calls([call for call in stored.behind_answer(row) or [] if call.reply])


def after_spending(options: Options, spent_usd: float) -> Options:
    """The options with what is left of `--max-cost`."""
    if options.max_cost is None:
        return options
    return replace(options, max_cost=max(options.max_cost - spent_usd, _NEXT_TO_NOTHING_USD))


def _as_accepted(options: Options, record: Record, spec: EvalSpec) -> Options:
    """The options with what the baseline's command named. The rest is left to today's code."""
    given: Mapping[str, Any] = record.given
    prompt = given.get("prompt_file") or given.get("prompt", record.prompt)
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


def _pinned(spec: EvalSpec, plan: Plan) -> list[Pinned]:
    """The settings of the check's variant that are not the code's defaults."""
    defaults = {name: parameter.default for name, parameter in task_parameters(spec).items()}
    if spec.prompts:
        defaults["prompt"] = next(iter(spec.prompts))
    pinned = []
    for name, value in plan.variants[0].settings.items():
        default = defaults.get(name, REQUIRED)
        if default is REQUIRED or (name == "model" and default is None):
            continue
        text = value.name if isinstance(value, Prompt) else as_text(value)
        if text != as_text(default) and value != default:
            pinned.append(Pinned(name, text or repr(value), mask(as_text(default)) or repr(default)))
    return pinned


def _metric_changes(before: Mapping[str, MetricRecord], now: Mapping[str, MetricRecord]) -> dict[str, str]:
    def grading(metric: MetricRecord) -> object:
        scale = metric.scale
        return metric.code_hash, metric.helper_rules, digest(scale.passing, bool(scale.lower_is_better))

    changes = dict.fromkeys(before, "removed")
    for name, metric in now.items():
        if name not in before:
            changes[name] = "added"
            continue
        judges = {metric.judge_model, before[name].judge_model} - {None}  # a run that stopped may have called none
        changes[name] = "same" if grading(metric) == grading(before[name]) and len(judges) < 2 else "changed"
    return changes


def _is_same_answer(old: Trial, new: Trial) -> bool:
    """Whether two trials gave one answer. A stored one has its secrets masked."""
    return mask(old.output.text) == mask(new.output.text) and old.output.crashed == new.output.crashed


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


def _undo_storage(old: Trial, new: Trial, *, has_same_replies: bool) -> None:
    """Remove the differences in cost and latency that come only of storing and replaying a trial."""
    before, after = old.usage, new.usage
    if before.cost_usd is not None and after.cost_usd is not None:
        if abs(before.cost_usd - after.cost_usd) < _ROUNDED_TO_USD:
            old.usage = replace(before, cost_usd=after.cost_usd)
    # Calls that once overlapped may not when they are replayed at once.
    is_same_work = has_same_replies and before.steps == after.steps and old.usage.cost_usd == after.cost_usd
    is_same_work &= (before.input_tokens, before.output_tokens) == (after.input_tokens, after.output_tokens)
    if is_same_work and before.latency_s is not None:
        new.usage = replace(after, latency_s=before.latency_s)
