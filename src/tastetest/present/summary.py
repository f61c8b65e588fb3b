"""One experiment in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from statistics import fmean

from ..analysis.experiment import Experiment
from ..analysis.measure import Measure, by_case, groups_of
from ..analysis.pairing import pair
from ..core.errors import UsageError, listed, shorten
from ..scoring.parsing import json_objects
from ..stats.intervals import wilson
from ..store.record import JUDGE_COST, JUDGE_MODEL
from .blocks import Block, Grid, Heading, case_label, dollars, plural

MOST_GROUPS = 25
_FAILURES_SHOWN = 3


def summarise(experiment: Experiment) -> list[Block]:
    keys = pair([experiment])[0]
    blocks: list[Block] = [Heading(experiment.name)]
    measures = []
    for name in experiment.metrics:
        try:
            measures.append(Measure(name, [experiment]))
            blocks += _metric_lines(measures[-1], keys)
        except UsageError as question:  # the labels are there, but not which of them is good
            counts = Counter(cell or "unscored" for cell in experiment.table.get(name)).most_common()
            blocks += [f"{name}: {listed(f'{label} {count}' for label, count in counts)}", str(question)]
    blocks += _by_group(experiment, keys, measures)
    blocks += _usage(experiment)
    blocks += _warnings(experiment, keys)
    blocks += _failures(experiment, keys, measures)
    return [*blocks, f"Saved: {experiment.table.source}"]


def headline_scores(experiment: Experiment) -> str:
    """For a list of experiments: each metric's mean, never without what went unscored."""
    keys, parts = pair([experiment])[0], []
    for name in experiment.metrics:
        measure = Measure(name, [experiment])
        rows, scores = measure.rows[0], list(by_case(keys, measure.rows[0]).values())
        gap = f" ({len(rows) - rows.count(None)} of {len(rows)} scored)" if None in rows else ""
        parts.append(f"{name} {measure.show(fmean(scores) if scores else None)}{gap}")
    return ", ".join(parts)


def _metric_lines(measure: Measure, keys: Sequence[Hashable]) -> Iterator[str]:
    rows, show = measure.rows[0], measure.show
    scored = f"{len(rows) - rows.count(None)} of {len(rows)} scored"
    mean = measure.mean(list(by_case(keys, rows).values()))
    if mean is None:
        yield f"{measure.name}: {scored}"
        return
    figure = f"{show(mean.value)} (95% interval {show(mean.interval[0])} to {show(mean.interval[1])})"
    if None in rows:
        low, high = (show(fmean(by_case(keys, rows, end).values())) for end in (measure.low, measure.high))
        yield f"{measure.name}: only {scored}. Over all rows it lies from {low} to {high}; on those scored, {figure}"
    else:
        yield f"{measure.name}: {figure}, {scored}" + (f", {plural(mean.cases, 'case')}" * (mean.cases < len(rows)))
    if (mark := measure.scale.pass_at) is not None:
        sign = -1 if measure.scale.lower_is_better else 1
        passes = by_case(keys, [float(value is not None and sign * value >= sign * mark) for value in rows])
        rate = fmean(passes.values())
        start, end = wilson(rate, len(passes))
        yield f"{measure.name} pass rate at {mark:g}: {rate:.1%} (95% interval {start:.1%} to {end:.1%})"


def _by_group(experiment: Experiment, keys: Sequence[Hashable], measures: Sequence[Measure]) -> Iterator[Block]:
    members = defaultdict(list)
    for key, group in groups_of(experiment, keys, experiment.by).items():
        members[group].append(key)
    if not members or not measures:
        return
    scores = [by_case(keys, measure.rows[0]) for measure in measures]
    rows = []
    for group, cases in members.items():
        cells, first_mean = [group, str(len(cases))], None
        for measure, by_key in zip(measures, scores, strict=True):
            own = [by_key[key] for key in cases if key in by_key]
            mean = fmean(own) if own else None
            first_mean = (mean or 0.0) if first_mean is None else first_mean
            cells.append(measure.show(mean) + (f" ({len(own)} scored)" if len(own) < len(cases) else ""))
        rows.append((first_mean or 0.0, cells))
    if len(rows) > MOST_GROUPS:
        rows.sort(key=lambda row: row[0], reverse=bool(measures[0].scale.lower_is_better))
    yield Grid([experiment.by or "", "cases", *(m.name for m in measures)], [row for _, row in rows[:MOST_GROUPS]])
    if len(rows) > MOST_GROUPS:
        yield f"These are the weakest {MOST_GROUPS} of {len(rows)}."


def _usage(experiment: Experiment) -> Iterator[str]:
    parts = []
    if latencies := experiment.latencies:
        parts.append(f"latency p50 {latencies[0]:.2f} s, p95 {latencies[1]:.2f} s")
    read, written, costs = (experiment.figures(name) for name in ("input_tokens", "output_tokens", "cost_usd"))
    if read or written:
        parts.append(f"tokens {sum(read):,.0f} in, {sum(written):,.0f} out")
    if parts:
        partly = f" for the {len(costs)} rows with a price" if 0 < len(costs) < len(read) else ""
        parts.append(f"cost {dollars(sum(costs) if costs else None)}{partly}")
    if judge := experiment.table.get(JUDGE_MODEL)[0]:
        judge_costs = experiment.figures(JUDGE_COST)
        parts.append(f"judge {judge}, cost {dollars(sum(judge_costs) if judge_costs else None)}")
    if parts:
        yield "; ".join(parts)


def _warnings(experiment: Experiment, keys: Sequence[Hashable]) -> Iterator[str]:
    endings = Counter(experiment.table.get("finish_reason"))
    names = {"refusal": "refused", "length": "cut off"}
    if odd := [f"{count} {names.get(end, end)}" for end, count in endings.items() if end not in ("", "stop")]:
        yield f"Replies scored as they are: {', '.join(odd)}."
    if left := experiment.record.cases_not_run:
        yield f"Stopped early, once decided: {plural(left, 'case')} not run."
    answers = [text for text, end in zip(*map(experiment.table.get, ("response", "finish_reason")), strict=True) if end]
    if len(answers) >= 3 and len(set(keys)) >= 3 and (constant := _constant(answers)) is not None:
        yield f"The model gave one constant answer ({shorten(constant) or 'empty'}), so the score says little about it."


def _constant(answers: Sequence[str]) -> str | None:
    """The text that every answer is, or the JSON fields that never change while only the reasons do."""
    if all(answer.strip() == answers[0].strip() for answer in answers):
        return answers[0]

    def verdict(answer: str) -> dict[str, object]:
        fields = (json_objects(answer) or [{}])[-1]
        return {name: value for name, value in fields.items() if not name.startswith(("reason", "expla", "step"))}

    first = verdict(answers[0])
    same = first and all(verdict(answer) == first for answer in answers)
    return ", ".join(f"{name} = {value}" for name, value in first.items()) if same else None


def _failures(experiment: Experiment, keys: Sequence[Hashable], measures: Sequence[Measure]) -> Iterator[str]:
    errors = Counter(filter(None, experiment.table.get("error")))
    for error, count in errors.most_common(_FAILURES_SHOWN):
        yield f"Error in {plural(count, 'row')}: {shorten(error, 200)}"
    for measure in measures[:1]:
        reasons, rows = experiment.table.get(f"{measure.name}_reason"), measure.rows[0]
        best, sign = (measure.low, -1) if measure.scale.lower_is_better else (measure.high, 1)
        weak = sorted((sign * value, row) for row, value in enumerate(rows) if value is not None and value != best)
        for _, row in weak[:_FAILURES_SHOWN]:
            why = reasons[row] or f"answered: {experiment.table.get('response')[row]}"
            verdict = "Failed" if measure.pass_fail else f"Scored {measure.show(rows[row])} on"
            yield f"{verdict} {case_label(keys[row])}: {shorten(why, 110)}"
