"""One metric across runs: what its values mean, and each case's score."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean

from ..core.call import split_reasoning
from ..core.errors import UsageError, listed
from ..core.numbers import is_plain_number
from ..core.run import MetricRecord, RaceRecord, Run
from ..core.scale import Scale, read_scores
from ..core.table import as_text
from ..stats.intervals import Interval, Units, clustered_wilson, mean_interval, units_of, wilson
from ..stats.sequential import race_penalty
from .pairing import PairedRun
from .usage import find_metric, usage_metric, usage_values

_RACE, _UNTIL_DECIDED = "--race", "--until-decided"


def _recorded_flag(run: Run) -> str | None:
    if run.record.race:
        return _RACE
    return _UNTIL_DECIDED if run.record.settings.get("until_decided") else None


def may_have_stopped(run: Run) -> bool:
    """Whether it stopped early, or could have and has no record to say that it did not.

    The order of its draw stays in the CSV, so this holds when the record is lost, and after `score`.
    """
    return bool(run.record.cases_not_run) or (run.could_stop_early and not _recorded_flag(run))


def may_have_raced(run: Run) -> bool:
    """Whether it ran under `--race`, or has a draw and no record to say what for."""
    return run.could_stop_early and _recorded_flag(run) != _UNTIL_DECIDED


def not_sampled(run: Run, lacking: int) -> int:
    """Of so many cases that the run lacks, how many its race can have ended before drawing."""
    if not may_have_raced(run):
        return 0
    return min(lacking, run.record.cases_not_run) if run.record.race else lacking


def stopping_flag(runs: Iterable[Run]) -> str:
    """The flag that let these runs stop early, for a message. Both, where no record says which."""
    flags = {_recorded_flag(run) for run in runs if run.could_stop_early or run.record.cases_not_run}
    return (flags.pop() if len(flags) == 1 else None) or f"{_UNTIL_DECIDED} or {_RACE}"


METRIC_FIX = "Name the column of scores with --metric COLUMN."
ByCase = dict[Hashable, float]


@dataclass
class Mean:
    """A mean over cases, with its 95% interval."""

    value: float
    interval: Interval
    cases: int
    clusters: int | None = None
    """How many clusters the cases fall in, where those are the unit of the interval."""


@dataclass(eq=False)
class ScoredRun(PairedRun):
    """A run with one number for each trial, which is None where it is unscored."""

    values: Sequence[float | None]
    labelled: bool = False
    """Whether the numbers stand for labels: 1 for one that passes, and else 0."""

    @cached_property
    def unscored(self) -> int:
        """How many trials have no value."""
        return self.values.count(None)

    def by_case(self, unscored: float | None = None) -> ByCase:
        """Each case's mean over its repeats. An unscored trial counts as `unscored`, or else is left out."""
        values = self.values if unscored is None else [unscored if value is None else value for value in self.values]
        return case_means(self.keys, values)

    def repeat_means(self) -> list[float]:
        """The mean of each repeat on its own; empty without repeats."""
        repeats = [trial.repeat for trial in self.run.trials]
        return list(case_means(repeats, self.values).values()) if len(set(repeats)) > 1 else []


def case_means(keys: Sequence[Hashable], values: Sequence[float | None]) -> ByCase:
    """The mean of the values that each key has, leaving out None."""
    scored = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
    if len(scored) == len(values) - values.count(None):  # no key has two values
        return scored
    return {key: sum(own) / len(own) for key, own in _grouped(keys, values).items()}


def _grouped(keys: Sequence[Hashable], values: Sequence[float | None]) -> dict[Hashable, list[float]]:
    grouped = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        if value is not None:
            grouped[key].append(value)
    return grouped


def like_for_like(base: ScoredRun, candidate: ScoredRun) -> ByCase:
    """For the cases that two runs scored unequally often: the change over as many repeats of each."""
    if all(len(set(each.keys)) == len(each.keys) for each in (base, candidate)):
        return {}
    of_candidate = _grouped(candidate.keys, candidate.values)
    return {
        key: fmean(new - old for old, new in zip(before, after, strict=False))
        for key, before in _grouped(base.keys, base.values).items()
        if (after := of_candidate.get(key)) and len(after) != len(before)
    }


class Scoreboard:
    """The runs' scores on `metric`, which may be any column that they all have, on one scale.

    `passing` and `better` are what the user said of it, as `--pass` and `--better`.
    With `cluster_of`, which has every case, the unit of its tests and intervals is the cluster.
    """

    def __init__(
        self,
        metric: str,
        runs: Sequence[PairedRun],
        passing: Sequence[str] = (),
        better: str | None = None,
        cluster_of: Mapping[Hashable, str] | None = None,
    ) -> None:
        self.cluster_of = cluster_of or {}
        self.metric = metric
        self.usage = usage_metric(metric)
        """Which of `USAGE_METRICS` this is, if any. Such amounts start at 0, have no upper end, and are no grades."""
        self.scale = _scale(metric, [each.run for each in runs], () if self.usage else passing, better)
        if self.usage and self.scale.lower_is_better is None:
            self.scale = replace(self.scale, lower_is_better=True)
        self.runs = [_scored(each, metric, self.scale) for each in runs]
        self.labelled = any(each.labelled for each in self.runs)

        values = {value for each in self.runs for value in set(each.values) if value is not None}
        if self.labelled and not values <= {0, 1}:
            raise UsageError(f"'{metric}' holds labels in one file and numbers in another. Grade both the same way.")
        declared = (self.scale.low, self.scale.high)
        binary = values <= {0, 1} and not self.usage
        self._is_rate = self.labelled or (binary and declared in ((None, None), (0, 1)))
        self.pass_fail = self.labelled or (self._is_rate and self.scale.pass_fail is not False)
        """Whether the scores are shown as a percentage of passes."""
        self.bounds: tuple[float | None, float | None] = (0.0, 1.0) if self._is_rate else declared
        if self.usage and not self.labelled:
            self.bounds = (0.0, None)
        self.low = min(values, default=0.0) if self.bounds[0] is None else self.bounds[0]
        self.high = max(values, default=1.0) if self.bounds[1] is None else self.bounds[1]
        self.width = None if binary or self.usage else _width(self.scale, values)
        """How far apart two scores could be. None for usage, and if all are 0 or 1, which are tested as pass/fail."""

    @cached_property
    def direction(self) -> int:
        """1 when higher is better, and -1 when lower is."""
        return 1 if self.labelled else self.scale.direction(self.metric)

    @property
    def worst(self) -> float:
        """The worst score that a case could get."""
        return self.low if self.direction > 0 else self.high

    @property
    def span(self) -> float:
        """From the lowest score to the highest, and never 0."""
        return self.high - self.low or 1.0

    def units(self, values: ByCase) -> Units:
        """The cases' values, of which there is at least one, by cluster if there are clusters."""
        clusters = [self.cluster_of[key] for key in values] if self.cluster_of else None
        return units_of(list(values.values()), clusters)

    def mean(self, scores: ByCase) -> Mean | None:
        """None if no case has a score."""
        return self._mean(scores, is_rate=self._is_rate) if scores else None

    def overall(self, scores: ScoredRun) -> Mean | None:
        """One run's figure, on the trials that have a score. None if none has."""
        return self.mean(scores.by_case())

    def at_worst(self, scores: ScoredRun, cases: Collection[Hashable] | None = None) -> Mean | None:
        """One run's figure with its unscored trials at the worst score, on all its cases or on some. None on none."""
        by_case = scores.by_case(self.worst)
        return self.mean(by_case if cases is None else {key: by_case[key] for key in cases})

    def repeat_means(self, scores: ScoredRun) -> list[float]:
        """The figure of each repeat on its own; empty without repeats."""
        return scores.repeat_means()

    def rate(self, passes: ByCase) -> Mean:
        """The mean of values from 0 to 1, of which there is at least one, with a pass rate's interval."""
        return self._mean(passes, is_rate=True)

    def _mean(self, scores: ByCase, *, is_rate: bool) -> Mean:
        mean, cases, units = fmean(scores.values()), len(scores), self.units(scores)
        if not is_rate:
            interval = mean_interval(units, *self.bounds)
            if self.usage:
                interval = max(0.0, interval[0]), interval[1]
        elif units.clustered:
            interval = clustered_wilson(units)
        else:
            interval = wilson(mean, cases)
        return Mean(mean, interval, cases, len(units.values) if self.cluster_of else None)

    def pass_rate(self, scores: ScoredRun) -> Mean | None:
        """How often a score reaches the pass mark, which an unscored trial does not. None with no mark."""
        if self.scale.pass_at is None:
            return None
        return self.rate(case_means(scores.keys, [float(bool(passed)) for passed in self.passes(scores) or ()]))

    def passes(self, scores: ScoredRun) -> list[bool | None] | None:
        """Whether each trial passed, or None where it is unscored. None if nothing says what a pass is."""
        if self.scale.pass_at is not None:
            mark, sign = self.scale.pass_at, -1 if self.scale.lower_is_better else 1
        elif self.pass_fail:
            try:
                mark, sign = 0.5, self.direction
            except UsageError:  # a name such as `hallucinated` leaves open whether 1 is the pass
                return None
        else:
            return None
        return [None if value is None else sign * value >= sign * mark for value in scores.values]


def judges_scoreboard(scoreboards: Sequence[Scoreboard]) -> Scoreboard | None:
    """The one that labels are set against: the first that records a judge, or else the first. Usage is no grade."""
    grades = [board for board in scoreboards if type(board) is Scoreboard and not board.usage]
    for board in grades:
        records = (each.run.record.metrics.get(board.metric) for each in board.runs)
        if any(record and record.judge_model for record in records):
            return board
    return next(iter(grades), None)


def _width(scale: Scale, values: Collection[float]) -> float:
    """How far apart two scores could be. The scores seen may cover little of it, so an undeclared end is guessed.

    Whole numbers up to 10 are grades out of 10, or out of 5 if 5 is the highest. Fractions that pass 0.1 are out of 1.
    Anything else, such as a time or a cost, runs from 0 to the furthest value.
    """
    least, most = min(values), max(values)
    low, high = min(least, 0.0), max(most, 0.0)
    if least >= 0 and most <= 10 and all(value % 1 == 0 for value in values):
        low, high = min(least, 1.0), 5.0 if most == 5 else 10.0
    elif least >= 0 and 0.1 < most <= 1:
        high = 1.0
    low = low if scale.low is None else scale.low
    high = high if scale.high is None else scale.high
    return abs(high - low) or 1.0


def recorded_scale(metric: str, runs: Sequence[Run]) -> Scale:
    """The metric's scale in the last of the runs to record one."""
    records = (run.record.metrics.get(metric) for run in reversed(runs))
    return next((record.scale for record in records if record and record.hash), Scale())


def _scale(metric: str, runs: Sequence[Run], passing: Sequence[str], better: str | None) -> Scale:
    scale = recorded_scale(metric, runs).told(None, better)
    if not passing:
        return scale
    # --pass applies only to the metrics that have that label.
    seen = {text.strip().casefold() for run in runs for text in set(run.texts(metric))}
    labels = []
    for label in passing:
        if label.casefold() in seen or label in scale.labels:
            labels.append(label)
        elif is_plain_number(label) and as_text(float(label)) in seen:  # 4.0 is the grade 4
            labels.append(as_text(float(label)))
    return scale.told(labels or None, None)


def _scored(paired: PairedRun, metric: str, scale: Scale) -> ScoredRun:
    run = paired.run
    if (amounts := usage_values(run, metric)) is not None:
        return ScoredRun(run, paired.keys, amounts)
    column = run.require(metric, METRIC_FIX)
    values, labelled = run.values(column), False
    if scale.labels or scale.passing or not are_numbers(values):
        values, labelled = read_scores(run.text_table(column), column, scale)
    if not labelled and scale.low is not None and scale.high is not None:
        for row, value in enumerate(values):
            if value is not None and not scale.low <= value <= scale.high:
                raise run.cases.error(row, column, f"{value:g} is outside {scale.low:g} to {scale.high:g}. Correct it.")
    return ScoredRun(run, paired.keys, values, labelled)


def are_numbers(values: Sequence[object]) -> bool:
    """Whether every value is a number or None, so that there is no text to read."""
    return set(map(type, values)) <= {float, int, type(None)}


_RESCORE = "Score them all with one grader, which calls no model under test: `evals.py score FILE"


def check_same_grader(runs: Sequence[Run], metric: str, *, trusted: bool = False) -> None:
    """Refuse runs that lack the metric, or that it graded in different ways. `trusted` is `--same-grader`."""
    records = []
    for run in runs:
        column = find_metric(run, metric) or run.require(metric, METRIC_FIX)
        if record := run.record.metrics.get(metric) or run.record.metrics.get(column):
            records.append((run, record))
    if trusted:
        return
    judges = {record.judge_model: run.name for run, record in records if record.judge_model}
    if len(judges) > 1:
        who = "; ".join(f"{name} by {judge}" for judge, name in judges.items())
        raise UsageError(f"'{metric}' was graded by different judges ({who}). {_RESCORE} --judge-model M`.")
    recorded = [(run, record) for run, record in records if record.hash]
    for (first, before), (second, after) in combinations(recorded, 2):
        between = f"between {first.name} and {second.name}"
        if not _is_same_code(before, after):
            raise UsageError(
                f"The grader '{metric}' changed {between}. {_RESCORE}`. If it still scores alike, pass --same-grader."
            )
        if helpers := sorted({name for name, _ in before.helper_rules.items() ^ after.helper_rules.items()}):
            raise UsageError(f"'{metric}' uses {listed(helpers)}, whose rules changed {between}. {_RESCORE}`.")
        if not (before.code_hash and after.code_hash) and (before.took_returned_value or after.took_returned_value):
            raise UsageError(f"'{metric}' takes a value from the task, which changed {between}. {_RESCORE}`.")
    if any(record.code_hash for _, record in recorded):
        for run, record in recorded:
            if not record.code_hash and any(split_reasoning(trial.output.text)[1] for trial in run.trials):
                raise UsageError(
                    f"{run.name} was scored with the model's reasoning as part of its answers. {_RESCORE}`."
                )


def _is_same_code(before: MetricRecord, after: MetricRecord) -> bool:
    return before.code_hash == after.code_hash if before.code_hash and after.code_hash else before.hash == after.hash


@dataclass
class Reliability:
    """pass^k (Yao and others, 2024, tau-bench): the share of cases that pass in all of `k` repeats."""

    k: int
    rate: Mean
    flaky: list[Hashable]
    """The cases that both passed and failed, those that passed least often first."""


def reliability(scoreboard: Scoreboard, scores: ScoredRun) -> Reliability | None:
    """None without repeats, and for a metric that is not pass/fail and has no pass mark.

    A repeat that is unscored or missing is not a pass, but does not make a case flaky.
    """
    k = len({trial.repeat for trial in scores.run.trials})
    passes = scoreboard.passes(scores) if k > 1 else None
    if passes is None:
        return None
    by_case = defaultdict(list)
    for key, passed in zip(scores.keys, passes, strict=True):
        by_case[key].append(passed)
    always = {key: float(len(own) >= k and all(own)) for key, own in by_case.items()}
    flaky = [key for key, own in by_case.items() if True in own and False in own]
    flaky.sort(key=lambda key: by_case[key].count(True))
    return Reliability(k, scoreboard.rate(always), flaky)


def race_on(board: Scoreboard, run: Run) -> RaceRecord | None:
    """The run's race, if that went by this metric, graded as it is here."""
    race, metric = run.record.race, run.record.metrics.get(board.metric)
    if race is None or metric is None or race.metric != board.metric:
        return None
    return race if replace(metric, scale=board.scale).grading == race.grading else None


def penalty_between(board: Scoreboard, one: Run, other: Run) -> float | None:
    """How their race corrected a p-value between two runs. None unless they raced each other on this metric."""
    first, second = race_on(board, one), race_on(board, other)
    return race_penalty(first.variants) if first and second and first.id == second.id else None
