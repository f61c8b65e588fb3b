"""One variant's trials as they finish: their usage, their columns of scores, and the Run that they make."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from ..core.call import Call, Reply, total
from ..core.errors import shorten
from ..core.hashing import digest
from ..core.notation import is_plain_number, reads_two_ways
from ..core.run import HostUse, MetricRecord, ModelUse, Purpose, Record, Run, Variant
from ..core.table import Table, stored_numbers
from ..core.trial import Output, Score, Trial, Usage
from ..gateway.providers import is_same_model
from ..gateway.scope import Traffic
from ..scoring.classification import Classification
from ..scoring.metric import Metric
from ..scoring.rescoring import keep_one_meaning
from ..store.files import path_from
from .binding import BoundMetric
from .plan import Plan

_RECORDED_OPTIONS = ("repeats", "limit", "sample", "cache", "batch", "max_cost", "until_decided", "seed")


@dataclass
class Totals:
    """What a variant's trials add up to, beside what their rows hold."""

    reused_answers: int = 0
    hosts: dict[str, HostUse] = field(default_factory=dict)
    task_seconds: list[float] = field(default_factory=list)

    def add_hosts(self, hosts: Mapping[str, HostUse]) -> None:
        for host, use in hosts.items():
            total = self.hosts.setdefault(host, HostUse())
            total.requests += use.requests
            total.rate_limited += use.rate_limited
            total.failed += use.failed


class Results:
    """Collects one variant's trials in any order, and makes them into a Run with its record."""

    def __init__(self, plan: Plan, variant: Variant, columns: "ScoreColumns", cases: Sequence[int]) -> None:
        """`cases` are the rows of the plan that the run is meant to have."""
        self._cases = cases
        self._plan, self._variant, self._columns = plan, variant, columns
        self._repeats = plan.options.repeats
        self._trials: list[Trial | None] = [None] * (len(plan.cases) * self._repeats)  # by case, then by repeat
        self._uses: dict[tuple[str, Purpose], ModelUse] = {}
        self._judges: defaultdict[str, set[str]] = defaultdict(set)
        self._callers: set[str | None] = set()  # the metrics that called any model, be it only for embeddings

    def add(self, case: int, repeat: int, trial: Trial) -> None:
        """Take a finished trial, and count its calls."""
        self._trials[self._slots(case)[repeat - 1]] = trial
        for call in trial.calls:
            _add_call(self._uses, call, purpose_of(call, self._variant.model))
            self._callers.add(call.metric)
            if call.metric and not call.kind:
                self._judges[call.metric].add(call.model)

    def _slots(self, case: int) -> range:
        return range(case * self._repeats, (case + 1) * self._repeats)

    def fill(self, cases: Sequence[int], error: str) -> None:
        """Give each trial of `cases` that never ran a row with this error. A stored answer stays, unscored."""
        stored = self._plan.stored.get(self._variant.name)
        for case in cases:
            for repeat, slot in enumerate(self._slots(case), 1):
                if self._trials[slot] is not None:
                    continue
                if stored:
                    self._trials[slot] = _unscored(stored.trials[case], self._plan, error)
                else:
                    self._trials[slot] = Trial(repeat, Output(error=error), Usage(self._variant.model or ""))

    def unscore_crashes(self) -> None:
        """Make each crash a plain error, since the task's own bug is to blame and not the replies."""
        for trial in self._trials:
            if trial and trial.output.crashed:
                trial.output, trial.scores = Output(error=trial.output.error), {}

    def note_draw(self, order: Sequence[int]) -> None:
        """Mark the trials as those of a run that could stop early, having drawn its cases in this order."""
        for position, case in enumerate(order, 1):
            for slot in self._slots(case):
                trial = self._trials[slot]
                if trial:
                    trial.draw_order = position

    def to_run(self, totals: Totals) -> Run:
        """The trials so far, in the dataset's order."""
        plan, variant = self._plan, self._variant
        trials = [trial for trial in self._trials if trial]
        cases = self._case_of_each_trial(len(trials))
        cases_not_run = len(self._cases) - len(trials) // self._repeats
        earlier = plan.stored[variant.name].record if plan.stored else Record()  # of the run that is scored again
        uses = [use for use in earlier.models if use.purpose is not Purpose.JUDGE] + list(self._uses.values())
        tested = " + ".join(sorted(use.model for use in uses if use.purpose is Purpose.TESTED))
        groups_not_run = set(earlier.groups_not_run)
        if plan.by and cases_not_run > 0:
            meant = {plan.cases.columns[plan.by][case] for case in self._cases}
            groups_not_run |= meant - set(cases.columns[plan.by])
        dataset_hash = plan.dataset_hash
        if len(self._cases) != len(plan.cases):
            dataset_hash = digest(dataset_hash, sorted(self._cases))
        metrics = self._columns.complete(trials, self._judge_of_each_metric(), self._callers)
        for name, tuned_on in plan.tuned_on.items():
            metrics[name].tuned_on = tuned_on
        settings = {name: getattr(plan.options, name) for name in _RECORDED_OPTIONS}
        settings["until_decided"] |= bool(earlier.settings.get("until_decided"))  # scoring again does not undo it
        for flag in ("limit", "sample"):  # nor does it make a part of the dataset whole
            settings[flag] = settings[flag] or earlier.settings.get(flag)
        record = Record(
            eval=plan.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            finished=all(trial.scored for trial in trials),
            model=variant.model or tested or None,
            prompt=variant.prompt.name if variant.prompt else None,
            prompt_text=variant.argument("prompt"),
            variant=variant.others,
            dataset=Path(plan.cases.source).name,
            dataset_folder=path_from(plan.project, plan.cases.folder),
            dataset_hash=dataset_hash,
            logs=earlier.logs,
            input_columns=plan.task_columns if plan.task else earlier.input_columns,
            path_columns=plan.path_columns if plan.task else earlier.path_columns,
            metrics=metrics,
            by=plan.by,
            cluster=plan.cluster,
            numbers=_unclear_numbers(cases),
            dates=cases.shown_dates(),
            settings=settings,
            models=uses,
            replayed=sum(use.replayed for use in self._uses.values()),
            hosts=totals.hosts if plan.task else earlier.hosts,
            task_seconds=_median_and_p95(totals.task_seconds) if plan.task else earlier.task_seconds,
            reused_answers=totals.reused_answers,
            cases_not_run=cases_not_run + earlier.cases_not_run,
            groups_not_run=sorted(groups_not_run),
            sealed_test=earlier.sealed_test,
            race=earlier.race,
        )
        return Run(variant.name or plan.name, replace(cases), trials, record)

    def _case_of_each_trial(self, trials: int) -> Table:
        """The dataset, with one row for each of the trials that were made."""
        cases = self._plan.cases
        if trials == len(self._trials) == len(cases):
            return cases
        return cases.take([slot // self._repeats for slot, trial in enumerate(self._trials) if trial])

    def _judge_of_each_metric(self) -> dict[str, str | None]:
        """The models that each metric called, or else the judge that it would have."""
        judges: dict[str, str | None] = {}
        for bound in self._plan.metrics:
            name = bound.metric.name
            judges[name] = " + ".join(sorted(self._judges[name])) or None
            if judges[name] is None and bound.metric.needs_judge:
                judges[name] = self._plan.judge_model
        return judges


class ScoreColumns:
    """The score columns seen so far. The variants of a command share one, so that their CSVs have the same columns."""

    def __init__(self, metrics: Sequence[BoundMetric]) -> None:
        self._metrics = metrics
        self._values: dict[str, dict[str, set[float | str]]] = {bound.metric.name: {} for bound in metrics}

    def note(self, metric: Metric, scores: Mapping[str, Score]) -> None:
        """Take in what the metric gave for one trial."""
        columns = self._values[metric.name]
        for column, score in scores.items():
            # An error, or an answer that did not fit, says nothing of which columns the metric gives.
            if column != metric.name or score.is_real:
                seen = columns.setdefault(column, set())
                if isinstance(score.value, str):
                    seen.add(score.value)
                elif score.value is not None:  # of a number, only its sign matters
                    seen.add(-1 if score.value < 0 else 0)

    def complete(
        self, trials: Sequence[Trial], judges: Mapping[str, str | None], callers: Collection[str | None]
    ) -> dict[str, MetricRecord]:
        """Give each answered trial a score in every column, and give the columns' records.

        `callers` are the metrics that called a model.
        """
        returned = {name for trial in trials for name in trial.output.extras or ()}
        records, owners = {}, {}
        for bound in self._metrics:
            metric = bound.metric
            for column in self._values[metric.name] or [metric.name]:
                owners[column] = metric
                records[column] = MetricRecord(
                    metric.hash,
                    metric.scale_of(column),
                    judges.get(metric.name),
                    metric.code_hash or metric.hash,
                    metric.helper_rules,
                    bound.judge_saw,
                    took_returned_value=bound.took_returned_value,
                )
                if metric.name not in callers and not metric.needs_judge:
                    records[column].reads = bound.reads(returned)
                if isinstance(metric, Classification):
                    records[column].classes_in, records[column].classes = metric.column, list(metric.classes)
        for trial in trials:
            if trial.scores and (trial.scores.keys() != owners.keys() or not trial.scored):
                trial.scores = {column: self._score(trial.scores, metric, column) for column, metric in owners.items()}
            for column, score in trial.scores.items():
                if score.unreadable and score.value is not None and not trial.output.crashed:
                    records[column].unreadable += 1
        for column, metric in owners.items():
            if isinstance(metric, Classification):
                keep_one_meaning(trials, column, metric)
        return records

    def _score(self, scores: Mapping[str, Score], metric: Metric, column: str) -> Score:
        """A trial's score in one column. If the metric gave none there, it is an error or a wrong answer."""
        own, of_the_metric = scores.get(column), scores.get(metric.name)
        if own is not None and (own.value is not None or not own.unreadable):
            return own
        if own is None and (of_the_metric is None or of_the_metric.is_real):
            problem = f"the metric gave no '{column.removeprefix(f'{metric.name}.')}' for this row"
            return Score(None, problem, problem)
        failure = own or of_the_metric
        assert failure
        if failure.unreadable:
            return metric.wrong_answer(failure.reason, column, self._values[metric.name].get(column, ()))
        return failure


def purpose_of(call: Call, tested: str | None) -> Purpose:
    """Why a call was made. If no model is named as the one under test, every chat call of the task counts as it."""
    if call.metric is not None:
        return Purpose.JUDGE
    if tested is None:
        return Purpose.OTHER if call.kind else Purpose.TESTED
    return Purpose.TESTED if is_same_model(tested, call.model) else Purpose.OTHER


def task_usage(traffic: Traffic, tested: str | None) -> Usage:
    """Add up the tokens, cost and latency of a task's calls. A cost that is not known is left out of the sum."""
    calls = traffic.calls
    if len(calls) == 1:
        call = calls[0]
        if call.reply and purpose_of(call, tested) is Purpose.TESTED:
            return _usage_of_one_call(call, call.reply, tested)
    tested_calls = [call for call in calls if purpose_of(call, tested) is Purpose.TESTED]
    replies = _replies(tested_calls)
    latency_s = total(replies, "latency_s")
    if latency_s and len(replies) > 1:  # they may have overlapped
        latency_s = traffic.latency(tested_calls)
    usage = Usage(
        latency_s=latency_s,
        input_tokens=total(replies, "input_tokens"),
        output_tokens=total(replies, "output_tokens"),
        cost_usd=_known_cost(replies),
        steps=sum(not call.kind for call in calls) or len(tested_calls),
        first_token_s=_first_token_s(replies),
        unpriced_calls=sum(call.is_unpriced for call in calls),
    )
    if tested_calls:
        usage.model = tested or _model_names([call for call in tested_calls if call.reply] or tested_calls)
    if len(tested_calls) < len(calls):
        others = [call for call in calls if purpose_of(call, tested) is Purpose.OTHER]
        usage.other_model, usage.other_cost_usd = _model_names(others), _known_cost(_replies(others))
    return usage


def with_judge(usage: Usage, calls: Sequence[Call]) -> Usage:
    """`usage` with the figures of the metrics' calls, in place of any that it had."""
    if not calls and not usage.judge_model:
        return usage
    judges = _model_names([call for call in calls if not call.kind] or calls)
    return replace(usage, judge_model=judges, judge_cost_usd=_known_cost(_replies(calls)))


def _add_call(uses: dict[tuple[str, Purpose], ModelUse], call: Call, purpose: Purpose) -> None:
    """Count `call` among a run's totals."""
    use, reply = uses.get((call.model, purpose)), call.reply
    if use is None:
        use = uses[call.model, purpose] = ModelUse(call.model, purpose)
    use.calls += 1
    use.unpriced += call.is_unpriced
    for adjustment in call.adjustments:
        use.adjustments[adjustment] = use.adjustments.get(adjustment, 0) + 1
    if reply is None:
        use.failed += 1
        return
    if reply.finish_reason == "refusal" and reply.cause:
        cause = shorten(reply.cause, 80)
        use.refusals[cause] = use.refusals.get(cause, 0) + 1
    use.replayed += reply.replayed
    use.input_tokens += reply.input_tokens or 0
    use.output_tokens += reply.output_tokens or 0
    use.cost_usd += reply.cost_usd or 0


def _usage_of_one_call(call: Call, reply: Reply, tested: str | None) -> Usage:
    """The quick path of `task_usage`, since most trials make just one call."""
    return Usage(
        model=tested or _model_names([call]),
        latency_s=reply.latency_s,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        cost_usd=reply.cost_usd,
        steps=1,
        first_token_s=reply.first_token_s,
        unpriced_calls=int(call.is_unpriced),
    )


def _first_token_s(replies: Sequence[Reply]) -> float | None:
    """The time to the first token of the first reply that has one."""
    for reply in replies:
        if reply.first_token_s is not None:
            return reply.first_token_s
    return None


def _known_cost(replies: Sequence[Reply]) -> float | None:
    costs = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
    return sum(costs) if costs else None


def _model_names(calls: Iterable[Call]) -> str:
    return sys.intern(" + ".join(sorted({call.model for call in calls})))


def _replies(calls: Iterable[Call]) -> list[Reply]:
    return [call.reply for call in calls if call.reply]


def _median_and_p95(seconds: Sequence[float]) -> list[float]:
    if not seconds:
        return []
    ordered = sorted(seconds)
    return [round(ordered[int(share * len(ordered))], 4) for share in (0.5, 0.95)]


def _unclear_numbers(cases: Table) -> dict[str, dict[str, float]]:
    """By column, the cells whose number cannot be told from their text, such as a workbook's `1,250`."""
    unclear: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for name, cells in cases.columns.items():
        for row, number in stored_numbers(cells).items():
            if reads_two_ways(cells[row]) or not is_plain_number(cells[row]):
                unclear[name][cells[row]] = number
    return dict(unclear)


def _unscored(stored: Trial, plan: Plan, error: str) -> Trial:
    """A stored trial with `error` in place of each score."""
    has_no_answer = stored.output.error and not stored.output.crashed
    scores = {}
    if not has_no_answer:
        scores = {bound.metric.name: Score(None, error, error) for bound in plan.metrics}
    return replace(stored, scores=scores, usage=with_judge(stored.usage, ()))
