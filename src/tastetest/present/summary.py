"""One run in a few lines: its scores and what it took, or the estimate of what it will take."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from os.path import commonprefix

from ..analysis.classes import ClassBoard, find_classes
from ..analysis.overview import last_comparable
from ..analysis.pairing import PairedRun, cases_by_group, group_column, groups_of, pair, questions_of, recorded_clusters
from ..analysis.scoreboard import Scoreboard
from ..analysis.usage import (
    SHORT_REPLY_TOKENS,
    Estimate,
    Spending,
    known,
    latency,
    models_cost,
    purpose_cost,
    task_cost,
    trial_costs,
)
from ..core.errors import UsageError, listed, shorten
from ..core.run import HostUse, Purpose, Run
from ..scoring.parsing import json_objects
from ..store.columns import FIRST_TOKEN
from ..store.record import past_runs
from ..store.runs import load
from .blocks import MOST_GROUPS, Block, Grid, Heading, case_label, dollars, first_few, plural, price_text
from .figures import describe_classes, macro_f1_line, metric_lines, score_text, unit_text
from .race import early_stop_warning, race_line
from .verdict import brief_verdict, misread_text

_PURPOSES = {Purpose.TESTED: "under test", Purpose.OTHER: "also called by the task", Purpose.JUDGE: "judge"}
_FAILURES_SHOWN = 3
_NOTES_SHOWN = 4
_ENDINGS = {"refusal": "refused", "length": "cut off", "max_steps": "out of steps"}


def summarise(run: Run) -> list[Block]:
    """Each metric's mean, overall and by category, what the run took, and a few of its failures."""
    (paired,) = pair([run])
    blocks: list[Block] = [Heading(run.name)]
    errors_lead = 2 * sum(trial.has_error for trial in run.trials) >= len(run.trials)
    if errors_lead:
        blocks += _errors(run)
    clusters = recorded_clusters(paired)
    columns = find_classes([run])
    scoreboards = []
    classifier = None
    for metric in run.metrics:
        try:
            scoreboards.append(Scoreboard(metric, [paired], cluster_of=clusters.of))
            blocks += metric_lines(scoreboards[-1])
            if columns and metric == columns.accuracy:
                classifier = ClassBoard(columns, [paired], clusters.of)
                blocks.append(macro_f1_line(classifier, classifier.runs[0]))
        except UsageError as question:  # the labels are there, but not which of them is good
            blocks += [_label_counts(run, metric), str(question)]
    if clusters.column:
        blocks.append(unit_text(clusters.column, len(set(clusters.of.values())), len(clusters.of)))
    blocks += _grading(run)
    by_group = scoreboards
    if classifier and classifier.overall(classifier.runs[0]):
        blocks += describe_classes(classifier, classifier.runs[0])
        if group_column(run) == run.find(classifier.columns.truth):  # then a category's accuracy is its recall
            by_group = [each for each in scoreboards if each.metric != classifier.columns.accuracy]
    if by_group:
        blocks += _by_group(paired, by_group)
    blocks += _describe_usage(run)
    blocks += race_line(run)
    blocks += _warnings(paired)
    if not errors_lead:
        blocks += _errors(run)
    if scoreboards:
        blocks += _weakest(scoreboards[0])
    if run.path:
        blocks.append(f"Saved: {run.path}")
    return blocks


def _label_counts(run: Run, metric: str) -> str:
    """A line that says how often a metric gave each label."""
    counts = Counter(label or "unscored" for label in run.texts(metric))
    texts = [f"{label} {count}" for label, count in counts.most_common()]
    return f"{metric}: {listed(texts)}"


def summarise_many(runs: Sequence[Run]) -> list[Block]:
    """Summarise several runs together: their size, cost, errors and warnings. Their scores are left to `compare`."""
    uses = []
    rows = 0
    for run in runs:
        uses += run.record.models
        rows += len(run.trials)
    cost = models_cost(uses)
    unpriced = sum(use.unpriced for use in uses)
    heading = f"{len(runs)} runs, {plural(rows, 'row')}"
    if cost.usd:
        heading += f", cost {price_text(cost)}"
    elif unpriced:
        heading += f", {plural(unpriced, 'call')} with no price"
    shared_start = commonprefix([str(run.path) for run in runs])  # noqa: RUF071 (a pattern, and not a folder)
    return [Heading(heading), *_merged_notes(runs), *_describe_hosts(runs), f"Saved: {shared_start}*.csv"]


def _merged_notes(runs: Sequence[Run]) -> list[str]:
    """The runs' errors and warnings, each given once. One that is not true of every run names its runs."""
    names_of = defaultdict(list)
    for run in runs:
        (paired,) = pair([run])
        for note in (*_errors(run), *_warnings(paired), *_grading(run), *_usage_notes(run)):
            names_of[note].append(run.name)
    notes = []
    for note, names in names_of.items():
        if len(names) == len(runs):
            notes.append(note)
        else:
            notes.append(f"{listed(names, 2)}: {note}")
    if len(notes) > _NOTES_SHOWN + 1:
        hidden = len(notes) - _NOTES_SHOWN
        return [*notes[:_NOTES_SHOWN], f"{hidden} more notes; `tastetest view` shows each run."]
    return notes


def since_last_run(run: Run) -> list[Block]:
    """One line that compares a run with the last comparable one. Empty if there is none. It reads one CSV at most."""
    if run.path is None:
        return []
    other_runs = [each for each in past_runs(run.path.parent) if each.path != run.path]
    earlier = last_comparable(run.record, other_runs)
    if earlier is None:
        return []
    from ..analysis.compare import compare  # here, because a first run does not need it

    comparisons = compare([load(earlier.path), run]).comparisons
    first, *others = comparisons
    if not first.overall.n:
        return []
    line = f"Against {earlier.path.stem}"
    if first.overall.n < first.cases:
        line += f", on only {first.overall.n:,} of {plural(first.cases, 'case')}"
    line += f": {brief_verdict(first)}."
    worse = [each.scoreboard.metric for each in others if each.overall.shows("worse")]
    for each in comparisons:
        worse += each.worse_groups
    if worse and not first.overall.shows("worse"):
        line += f" Worse in {listed(dict.fromkeys(worse), 3)}."
    return [Heading(line)]


def describe_estimate(estimate: Estimate, *, has_metrics: bool = True) -> Iterator[Block]:
    """The calls and the range of cost, in all and for each model."""
    everything = list(estimate.spending.values())
    has_tools = any(spending.has_tools for spending in everything)
    has_hidden_input = any(spending.has_hidden_input for spending in everything)
    calls = round(sum(spending.calls for spending in everything))
    is_a_lower_bound = has_tools or has_hidden_input or estimate.stopped_at
    qualifier = "At least" if is_a_lower_bound else "About"
    total = f"{qualifier} {plural(calls, 'call')}: {_cost(everything)}"
    priced = sum(spending.priced for spending in everything)
    if 0 < priced < len(everything):
        total += ", not counting the models with no known price"
    total += "."
    if estimate.unseen_task is None and not estimate.hosts:
        total += " Nothing was spent."
    yield Heading(total)
    if everything:
        rows = []
        for caller, spending in estimate.spending.items():
            model = f"{caller.model} (judge)" if caller.is_judge else caller.model
            rows.append([model, f"{spending.calls:,.0f}", _cost([spending])])
        yield Grid(["model", "calls", "cost"], rows)
        longest = max(own.longest_reply for own in everything)
        yield (
            f"The range is for replies of {SHORT_REPLY_TOKENS} to {longest:,} tokens, any reasoning included. "
            "--max-cost sets a limit."
        )
    if has_tools:
        yield (
            "Only the first step of a tool loop is counted, and each further step sends more than the one before. "
            "Run with --sample 10 to see what a case really costs."
        )
    if has_hidden_input:
        yield "The server adds input to some calls, such as a stored file or a search. That is not counted."
    if estimate.stopped_at:
        yield f"The task could not go on from a stand-in for its {estimate.stopped_at}, so later calls are not counted."
    if estimate.hosts:
        sent = listed(f"{host} ({count:,})" for host, count in estimate.hosts.most_common())
        yield f"No call went to a model provider, but these hosts got real requests: {sent}."
    if has_metrics and any(caller.is_judge for caller in estimate.spending):
        yield "A judged metric counts as one call per row. One that works in steps, like Faithfulness, makes more."
    if estimate.unseen_task is not None:
        yield (
            "The task ran for real on one case and made no visible model call, so its cost is not known. "
            f"It would run {plural(estimate.trials, 'time')}."
        )
    if estimate.unseen_task:
        yield f"That case failed: {shorten(estimate.unseen_task, 200)}"


def _cost(spending: Sequence[Spending]) -> str:
    """The range of an estimated cost, over the models that have a price."""
    if not spending:
        return "no known cost"
    priced = [each for each in spending if each.priced]
    if not priced:
        return "no known price"
    low = sum(each.low_usd for each in priced)
    high = sum(each.high_usd for each in priced)
    return f"{dollars(low)} to {dollars(high)}"


def _grading(run: Run) -> Iterator[str]:
    """For each metric, how many answers it could not read and what its judge was shown."""
    for metric, record in run.record.metrics.items():
        if record.unreadable:
            verb = "counts" if record.unreadable == 1 else "count"
            yield f"{plural(record.unreadable, 'answer')} could not be read by {metric}, and {verb} as wrong."
        if rows := run.misread_rows(metric):
            yield misread_text(metric, len(rows))
        if record.judge_saw:
            line = f"The judge of {metric} saw: {', '.join(record.judge_saw)}."
            if not any(item.startswith("the reference") for item in record.judge_saw):
                line += " It saw no reference answer."
            yield line


def _by_group(paired: PairedRun, scoreboards: Sequence[Scoreboard]) -> Iterator[Block]:
    """A table of each category's mean on each metric. Of many categories, it has only the weakest."""
    by = group_column(paired.run)
    if by is None:
        return
    members = cases_by_group(groups_of(paired.run, paired.keys, by))
    groups = list(members)
    if len(groups) > MOST_GROUPS:
        first = scoreboards[0]
        groups.sort(
            key=lambda group: first.means_on(first.runs[0], members[group]) or [0.0], reverse=_is_lower_better(first)
        )
    rows = []
    for group in groups[:MOST_GROUPS]:
        cells = [_mean_cell(scoreboard, members[group]) for scoreboard in scoreboards]
        rows.append([group, str(len(members[group])), *cells])
    metrics = [scoreboard.metric for scoreboard in scoreboards]
    yield Grid([by, "cases", *metrics], rows)
    if len(groups) > MOST_GROUPS:
        yield f"These are the weakest {MOST_GROUPS} of {len(groups)}."


def _mean_cell(scoreboard: Scoreboard, cases: Sequence[Hashable]) -> str:
    """A category's mean, with how many of its cases were scored if some were not."""
    (scores,) = scoreboard.runs
    text = score_text(scoreboard, *scoreboard.means_on(scores, cases))
    scored = len(scores.by_case().keys() & cases)
    if scored < len(cases):
        text += f" ({scored} scored)"
    return text


def _weakest(scoreboard: Scoreboard) -> Iterator[str]:
    """The few cases that scored worst, each with the reason for its worst repeat."""
    (scores,) = scoreboard.runs
    if _is_lower_better(scoreboard):
        best, sign = scoreboard.low, -1
    else:
        best, sign = scoreboard.high, 1
    weak = sorted((sign * value, row) for row, value in enumerate(scores.values) if value is not None and value != best)
    if not weak:
        return
    worst_row: dict[Hashable, int] = {}
    for _, row in weak:
        worst_row.setdefault(scores.keys[row], row)
        if len(worst_row) == _FAILURES_SHOWN:
            break
    questions = questions_of([scores])
    for case, row in worst_row.items():
        trial = scores.run.trials[row]
        why = trial.scores[scoreboard.metric].reason or trial.output.error or f"answered: {trial.output.text}"
        if scoreboard.pass_fail:
            verdict = "Failed"
        else:
            verdict = f"Scored {score_text(scoreboard, scores.values[row])} on"
        yield f"{verdict} {case_label(case, questions)}: {shorten(why, 110)}"


def _is_lower_better(scoreboard: Scoreboard) -> bool:
    """Whether a lower score is known to be better. Unlike `direction`, it raises no error if that is left open."""
    return bool(scoreboard.scale.lower_is_better) and not scoreboard.labelled


def _warnings(paired: PairedRun) -> Iterator[str]:
    """What could make the scores mislead: unfinished replies, an early stop, a sample, or one constant answer."""
    run = paired.run
    outputs = [trial.output for trial in run.trials if trial.output.finish_reason and not trial.output.crashed]
    endings = Counter(output.finish_reason for output in outputs)
    unfinished = [f"{count} {_ENDINGS.get(end, end)}" for end, count in endings.items() if end != "stop"]
    if unfinished:
        yield f"Replies scored as they are: {', '.join(unfinished)}."
    yield from early_stop_warning(run)
    sample = run.record.settings.get("sample")
    if sample:
        yield f"These cases are a sample of the dataset (--sample {sample})."
    if len(outputs) < 3 or len(paired.cases) < 3:
        return
    constant = _constant_answer([output.text for output in outputs])
    if constant is not None:
        yield f"The model gave one constant answer ({shorten(constant) or 'empty'}), so the score says little about it."


def _constant_answer(answers: Sequence[str]) -> str | None:
    """The one answer that was always given, or None if they differ. JSON answers may differ in their reasons."""
    if all(answer.strip() == answers[0].strip() for answer in answers):
        return answers[0]
    first = _fields_without_reasons(answers[0])
    if not first or any(_fields_without_reasons(answer) != first for answer in answers):
        return None
    return ", ".join(f"{name} = {value}" for name, value in first.items())


def _fields_without_reasons(answer: str) -> dict[str, object]:
    """The fields of the last JSON object in an answer, other than its reasons, explanations and steps."""
    objects = json_objects(answer)
    if not objects:
        return {}
    return {name: value for name, value in objects[-1].items() if not name.startswith(("reason", "expla", "step"))}


def _errors(run: Run) -> Iterator[str]:
    """The crashes, and then the commonest errors."""
    yield from _crashes(run)
    errors = Counter(trial.error for trial in run.trials if trial.has_error)
    for error, count in errors.most_common(_FAILURES_SHOWN):
        yield f"Error in {plural(count, 'row')}: {shorten(error, 200)}"


def _crashes(run: Run) -> Iterator[str]:
    """Say in how many rows the task crashed, and how those rows are scored."""
    crashed = [trial for trial in run.trials if trial.output.crashed]
    if not crashed:
        return
    text = f"The task crashed on the replies in {plural(len(crashed), 'row')}"
    if run.crashes and len(crashed) == 1:
        text += ", which counts as a wrong answer"
    elif run.crashes:
        text += ", which count as wrong answers"
    scored = set()
    for trial in crashed:
        for metric, score in trial.scores.items():
            if score.value is not None:
                scored.add(metric)
    unscored = [metric for metric in run.metrics if metric not in scored]
    if unscored:
        text += f". A crash is unscored on {listed(unscored)}, whose worst score is not known"
    yield f"{text}."


def _describe_usage(run: Run) -> Iterator[Block]:
    """The totals in a line, each model apart where there are several, and what was replayed or failed."""
    totals = list(_totals(run))
    if totals:
        yield "; ".join(totals)
    record = run.record
    if len(record.models) > 1:
        rows = [
            [use.model, _PURPOSES[use.purpose], f"{use.calls:,}", price_text(models_cost([use]))]
            for use in record.models
        ]
        yield Grid(["model", "role", "calls", "cost"], rows)
    yield from _describe_hosts([run])
    yield from _usage_notes(run)


def _totals(run: Run) -> Iterator[str]:
    """The parts of the line of totals: latency, tokens and cost."""
    times, first_token = latency(run), latency(run, FIRST_TOKEN)
    read, written = known(run, "input_tokens"), known(run, "output_tokens")
    has_other_models = any(trial.usage.other_model for trial in run.trials)
    if times:
        yield f"latency p50 {times.median:.2f} s, p95 {times.p95:.2f} s"
    if first_token:
        yield f"first token p50 {first_token.median:.2f} s"
    if run.record.task_seconds:
        median, p95 = run.record.task_seconds
        is_slower = times is not None and median >= max(1.2 * times.median, times.median + 0.1)
        if is_slower or has_other_models or run.record.hosts:
            yield f"whole task p50 {median:.2f} s, p95 {p95:.2f} s"
    if read or written:
        yield f"tokens {sum(read):,.0f} in, {sum(written):,.0f} out"
    if times or read or written:
        yield f"cost {price_text(purpose_cost(run, Purpose.TESTED))}"
    if has_other_models:
        yield f"the task's other models, cost {price_text(purpose_cost(run, Purpose.OTHER))}"
    if run.judge_model:
        yield f"judge {run.judge_model}, cost {price_text(purpose_cost(run, Purpose.JUDGE))}"


def _usage_notes(run: Run) -> Iterator[str]:
    """The calls that were unpriced, adjusted, refused, replayed or failed."""
    record = run.record
    yield from _partial_cost(run)
    for use in record.models:
        for adjustment, count in use.adjustments.items():
            yield f"{use.model} was called {adjustment} ({plural(count, 'call')})."
        if use.refusals:
            causes = [f"{cause} ({count:,})" for cause, count in use.refusals.items()]
            yield f"{use.model} refused for: {listed(causes)}."
    if record.replayed:
        replies = max(record.replayed, sum(use.calls - use.failed for use in record.models))
        yield f"{record.replayed:,} of {replies:,} replies were replayed, and not paid for again."
    if record.reused_answers:
        yield f"{record.reused_answers:,} of {len(run.trials):,} answers were reused, without running the task again."
    yield from _failed_calls(run)


def _partial_cost(run: Run) -> Iterator[str]:
    """Say why the cost is partial: by model if the record allows, and else by row."""
    is_partial = task_cost(run).is_partial or purpose_cost(run, Purpose.JUDGE).is_partial
    if not is_partial:
        return
    unpriced: Counter[str] = Counter()
    for use in run.record.models:
        unpriced[use.model] += use.unpriced
    calls = [f"{plural(count, 'call')} to {model}" for model, count in unpriced.most_common() if count]
    rows = sum(cost.is_partial for cost in trial_costs(run))
    which = first_few(calls) or f"calls in {plural(rows, 'row')}"
    yield f"The cost is partial: the price or usage is not known for {which}."


def _failed_calls(run: Run) -> Iterator[str]:
    """Count the calls that failed. A task may handle one and answer anyway, so no `error` cell shows it."""
    failed = sum(use.failed for use in run.record.models)
    if failed:
        yield f"{plural(failed, 'call')} got no reply. Any bill for that is not in the cost."


def _describe_hosts(runs: Sequence[Run]) -> Iterator[str]:
    """The hosts other than model providers that these runs called: those with trouble first, then the busiest."""
    totals: defaultdict[str, HostUse] = defaultdict(HostUse)
    for run in runs:
        for host, use in run.record.hosts.items():
            totals[host].requests += use.requests
            totals[host].rate_limited += use.rate_limited
            totals[host].failed += use.failed
    if not totals:
        return
    ordered = sorted(totals.items(), key=lambda item: (-item[1].failed, -item[1].rate_limited, -item[1].requests))
    yield f"Other hosts: {first_few([_host_text(host, use) for host, use in ordered])}."


def _host_text(host: str, use: HostUse) -> str:
    counts = [plural(use.requests, "request")]
    if use.rate_limited:
        counts.append(f"slowed down for {plural(use.rate_limited, '429')}")
    if use.failed:
        counts.append(f"{use.failed:,} failed")
    return f"{host} ({', '.join(counts)})"
