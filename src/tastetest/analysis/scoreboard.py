"""One metric across runs: what its values mean, and each case's score."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from ..core.errors import UsageError, listed
from ..core.notation import is_plain_number
from ..core.run import Run
from ..core.scale import Scale, passing_grades, read_scores
from ..core.table import as_text
from ..core.trial import PASSED_AS_COMMITTED
from ..stats.intervals import Interval, Units, clustered_wilson, mean_interval, units_of, wilson
from .pairing import PairedRun
from .usage import usage_metric, usage_values

METRIC_FIX = "Name the column of scores with --metric COLUMN."
ByCase = dict[Hashable, float]
Rows = frozenset[int]


@dataclass
class Mean:
    """A mean over cases, with its 95% interval."""

    value: float
    interval: Interval
    cases: int
    clusters: int | None = None
    """How many clusters the cases fall in, where those are the unit of the interval."""
    if_right: float | None = None
    """Its value if the answers that may be misread are right, which the interval covers. None if there are none."""
    if_wrong: float | None = None
    """Its value if they are all wrong, where some passed. For macro-F1, if they name wrong classes and not none."""

    @property
    def at_least(self) -> float:
        """The worst that it can be, however the answers are read."""
        return self.value if self.if_wrong is None else self.if_wrong


def either_way(means: Sequence[Mean]) -> Mean:
    """One mean for a figure's values under each of `Scoreboard.readings`."""
    given, *others = means
    if not others:
        return given
    ends = [end for mean in means for end in mean.interval]
    if_right, *if_wrong = (mean.value for mean in others)
    return replace(given, interval=(min(ends), max(ends)), if_right=if_right, if_wrong=min(if_wrong, default=None))


@dataclass
class Difference:
    """Candidate minus base, on the cases that both have a score for."""

    n: int = 0
    base_mean: float | None = None
    candidate_mean: float | None = None
    difference: float | None = None
    interval: Interval | None = None
    standard_error: float | None = None
    gains: int = 0
    losses: int = 0
    p_value: float = 1.0
    p_adjusted: float = 1.0
    verdict: str = "unclear"
    """On the mean. For scores with no range it is `most_cases`, as are the p-values, and there is no interval."""
    most_cases: str = "unclear"
    """Whether it is `better` or `worse` on more cases, by the sign test. The mean must point the same way."""
    most_cases_p: float = 1.0
    most_cases_p_adjusted: float = 1.0
    most_cases_counts: tuple[int, int] = (0, 0)
    """On how many cases, or clusters, it is better and worse."""
    medians: tuple[float, float] | None = None
    """The base's and the candidate's, where the scores have no range and so the mean gets no verdict."""
    held_back: bool = False
    """Whether it looks better only while its unscored and missing cases are left out."""
    if_right: tuple[float, float] | None = None
    """The base's and the candidate's means if the answers that may be misread are right. None if there are none."""
    if_wrong: tuple[float, float] | None = None
    """As in `Mean`."""
    difference_range: tuple[float, float] | None = None
    """With such answers: the lowest and the highest `difference`, over the ways of counting them."""
    rests_on_reading: bool = False
    """Whether a difference shows with those answers counted in one way, but not in all."""
    loss_p: float = 1.0
    """With such answers: the smallest p-value of a loss, whichever way they are counted."""
    may_be_worse: bool = False
    """Whether it is shown to be worse, or would be with those answers counted in some way."""
    detectable_difference: float | None = None
    cases_needed: int | None = None
    clusters: int | None = None
    """How many clusters the `n` cases fall in, where those are the unit of the test."""

    @property
    def rests_on_most_cases(self) -> bool:
        """Whether what is shown is by the sign test alone, and says nothing of the mean."""
        return self.most_cases != "unclear" and (self.verdict == "unclear" or self.medians is not None)

    def least_gain(self, direction: int) -> float:
        """The candidate's gain, negative for a loss, with any answers that may be misread counted against it."""
        return min(round(change, 12) * direction for change in self.difference_range or [self.difference or 0])

    def shows(self, verdict: str) -> bool:
        """Whether either statement, on the mean or on most cases, is `better`, or is `worse`."""
        return verdict in (self.verdict, self.most_cases)


@dataclass
class Rank:
    """One run in a ranking."""

    run: Run
    mean: Mean
    """Over the cases that all the runs have, or its own if a race cut it short. An unscored one counts as the worst."""
    shown_worse: bool = False
    """Whether it is behind the best by more than noise, or lost its race to another of the runs."""
    could_be_worse_by: float = 0.0
    """How far behind the best its interval reaches."""


@dataclass
class Reliability:
    """pass^k (Yao and others, 2024, tau-bench): the share of cases that pass in all of `k` repeats."""

    k: int
    rate: Mean
    flaky: list[Hashable]
    """The cases that both passed and failed, those that passed least often first."""
    any_rate: float
    """pass@k: the share of cases that pass in at least one repeat."""
    any_rate_if_right: float | None = None
    any_rate_if_wrong: float | None = None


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
        """Each case's mean over its repeats. An unscored trial counts as `unscored`, or else is left out.

        Callers share the result, so none may change it.
        """
        if unscored is None or not self.unscored:
            return self._means
        return case_means(self.keys, [unscored if value is None else value for value in self.values])

    @cached_property
    def _means(self) -> ByCase:
        return case_means(self.keys, self.values)

    def repeat_means(self) -> list[float]:
        """The mean of each repeat on its own; empty without repeats."""
        repeats = [trial.repeat for trial in self.run.trials]
        if len(set(repeats)) < 2:
            return []
        return list(case_means(repeats, self.values).values())


@dataclass
class Correction:
    """How a judge's scores were corrected by a person's labels, under `--truth`."""

    judge: "Scoreboard"
    """The scores before the correction."""
    column: str
    """The column of labels."""
    labelled: dict[ScoredRun, int] = field(default_factory=dict)
    """For each run, on how many cases its labels were used."""
    hand_picked: dict[ScoredRun, int] = field(default_factory=dict)
    """For each run, how many labels were left out, since they are no part of the random sample."""
    tuned_on: dict[ScoredRun, int] = field(default_factory=dict)
    """For each run, how many labels were left out, since the judge was tuned on their cases."""


class Scoreboard:
    """The runs' scores on `metric`, which may be any column that they all have, on one scale.

    `passing` and `better` are what the user said of it, as `--pass` and `--better`.
    With `cluster_of`, which has every case, the unit of its tests and intervals is the cluster.

    A run's figure is the mean over its cases. `ClassBoard` and `TruthBoard` work theirs out differently, and say how
    they differ by overriding the attributes and methods here.
    """

    has_case_scores = True
    """Whether each case has a score on this metric. If not, `runs` holds the scores of `score_column`."""
    has_group_verdicts = True
    """Whether each category gets a verdict of its own."""
    correction: Correction | None = None
    """The labels that this metric was corrected by, if any."""
    margin: float | None = None
    """How much worse the user said still counts as no worse, in the metric's units."""

    def __init__(
        self,
        metric: str,
        runs: Sequence[PairedRun],
        passing: Sequence[str] = (),
        better: str | None = None,
        cluster_of: Mapping[Hashable, str] | None = None,
    ) -> None:
        self._misread: dict[ScoredRun, Rows] = {}
        self._flipped: dict[tuple[ScoredRun, Rows], ScoredRun] = {}
        self.cluster_of = cluster_of or {}
        self.metric = metric
        self.score_column = metric
        """The column that has a score for each trial. That of macro-F1 is accuracy, and of a correction the judge's."""
        self.usage = usage_metric(metric)
        """Which of `USAGE_METRICS` this is, if any. Such amounts start at 0, have no upper end, and are no grades."""
        self.is_grade = not self.usage
        """Whether these are a grader's own scores, which a person's labels can be set against."""
        if self.usage:
            passing = ()
        self.scale = _scale(metric, [each.run for each in runs], passing, better)
        if self.usage and self.scale.lower_is_better is None:
            self.scale = replace(self.scale, lower_is_better=True)
        self.runs = [_scored(each, metric, self.scale) for each in runs]
        self.labelled = any(each.labelled for each in self.runs)

        values: set[float] = set()
        for each in self.runs:
            values.update(value for value in set(each.values) if value is not None)
        if self.labelled and not values <= {0, 1}:
            raise UsageError(f"'{metric}' holds labels in one file and numbers in another. Grade both the same way.")
        declared = (self.scale.low, self.scale.high)
        binary = values <= {0, 1} and not self.usage
        self._is_rate = self.labelled or (binary and declared in ((None, None), (0, 1)))
        self.pass_fail = self.labelled or (self._is_rate and self.scale.pass_fail is not False)
        """Whether the scores are shown as a percentage of passes."""
        self.bounds: tuple[float | None, float | None] = declared
        """The ends of the scale, where they are known. `low` and `high` fall back on the scores that were seen."""
        if self._is_rate:
            self.bounds = (0.0, 1.0)
        elif self.usage:
            self.bounds = (0.0, None)
        low, high = self.bounds
        self.low = min(values, default=0.0) if low is None else low
        self.high = max(values, default=1.0) if high is None else high
        self.width = None if binary or self.usage else _width(self.scale, values)
        """How far apart two scores could be. None if that is not known, and if all are 0 or 1."""
        self.has_range = binary or self.width is not None
        """If not, as with a time or a cost, one unseen case could outweigh the rest, so the mean gets no verdict."""

    @property
    def uncorrected(self) -> "Scoreboard":
        """The judge's own scoreboard if this one was corrected by labels, and else this one."""
        return self.correction.judge if self.correction else self

    def check_is_meant(self, flag: str, example: float) -> None:
        """Refuse a `floor` or `margin` that names no metric, where it could be for the judge's scale or this one."""
        if self.metric != self.uncorrected.metric:
            raise UsageError(
                f"{self.uncorrected.metric} and {self.metric} have different scales. Say which has the {flag}, as in "
                f"--{flag} {self.metric}={example}."
            )

    @cached_property
    def direction(self) -> int:
        """1 when higher is better, and -1 when lower is."""
        return 1 if self.labelled else self.scale.direction(self.metric)

    @property
    def worst(self) -> float:
        """The worst score that a case could get."""
        return self.low if self.direction > 0 else self.high

    @property
    def best(self) -> float:
        """The best score that a case could get."""
        return self.high if self.direction > 0 else self.low

    def misread(self, scores: ScoredRun) -> Rows:
        """The rows of a run whose answer may be misread, whether they passed or not. Labels overrule such marks."""
        if scores not in self._misread:
            marked = [] if self.correction else scores.run.misread_rows(self.score_column)
            self._misread[scores] = frozenset(row for row in marked if scores.values[row] is not None)
        return self._misread[scores]

    def passed_as_committed(self) -> Rows:
        """Those of the base's `misread` rows that are in doubt because a `check` graded them by new rules."""
        base = self.runs[0]
        errors = {row: base.run.trials[row].scores[self.score_column].error for row in self.misread(base)}
        return frozenset(row for row, error in errors.items() if error == PASSED_AS_COMMITTED)

    def flipped(self, scores: ScoredRun, rows: Rows) -> ScoredRun:
        """A run's scores, with these rows at the best score or, if they have that, at the worst."""
        if not rows:
            return scores
        if (scores, rows) not in self._flipped:
            values = list(scores.values)
            for row in rows:
                values[row] = self.worst if values[row] == self.best else self.best
            self._flipped[scores, rows] = replace(scores, values=values)
        return self._flipped[scores, rows]

    def _failed_and_passed(self, scores: ScoredRun) -> tuple[Rows, Rows]:
        """The `misread` rows that fall short, and those that have the best score."""
        rows = self.misread(scores)
        passed = frozenset(row for row in rows if scores.values[row] == self.best)
        return rows - passed, passed

    def readings(self, scores: ScoredRun) -> list[ScoredRun]:
        """A run's scores as they stand. If answers may be misread, then with those right, and wrong if any passed."""
        failed, passed = self._failed_and_passed(scores)
        if passed:
            return [scores, self.flipped(scores, failed), self.flipped(scores, passed)]
        return [scores, self.flipped(scores, failed)] if failed else [scores]

    def like_readings(self, base: ScoredRun, candidate: ScoredRun) -> list[tuple[ScoredRun, ScoredRun]]:
        """Two runs' scores as they stand, with the answers that may be misread right in both, and wrong in both."""
        flips = [(Rows(), Rows()), *zip(self._failed_and_passed(base), self._failed_and_passed(candidate), strict=True)]
        return [(self.flipped(base, old), self.flipped(candidate, new)) for old, new in dict.fromkeys(flips)]

    def other_readings(self, base: ScoredRun, candidate: ScoredRun) -> list[tuple[ScoredRun, ScoredRun]]:
        """The other scores of two runs on which a result must hold.

        The answers that may be misread are right in both runs, in each alone, and then in neither. Where both runs gave
        the same words, it is right in both or in neither.
        """
        runs = base, candidate
        if not any(map(self.misread, runs)):
            return []
        before, after = (
            {row: (each.keys[row], *each.run.trials[row].output.text.split()) for row in self.misread(each)}
            for each in runs
        )
        shared = set(before.values()) & set(after.values())
        same_in_old = frozenset(row for row in before if before[row] in shared)
        same_in_new = frozenset(row for row in after if after[row] in shared)
        (old_failed, old_passed), (new_failed, new_passed) = map(self._failed_and_passed, runs)
        flips = [
            (old_failed, new_failed),
            (old_failed, (new_failed & same_in_new) | (new_passed - same_in_new)),
            ((old_failed & same_in_old) | (old_passed - same_in_old), new_failed),
        ]
        if old_passed or new_passed:
            flips.append((old_passed, new_passed))
        return [(self.flipped(base, old), self.flipped(candidate, new)) for old, new in dict.fromkeys(flips)]

    def means_on(self, scores: ScoredRun, cases: Collection[Hashable]) -> list[float]:
        """A run's mean on those of `cases` that it scored, under each of its `readings`. Empty if it scored none."""
        means = []
        for reading in self.readings(scores):
            by_case = reading.by_case()
            if values := [by_case[key] for key in cases if key in by_case]:
                means.append(fmean(values))
        return means

    @property
    def span(self) -> float:
        """From the lowest score to the highest, and never 0."""
        return self.high - self.low or 1.0

    def scores_of(self, run: Run) -> ScoredRun:
        """The scores of one of the runs."""
        return next(each for each in self.runs if each.run is run)

    def test_name(self, *, sequential: bool) -> str | None:
        """The name of the test between two runs, as the JSON has it. None if no test applies.

        `sequential` says that a run could stop early.
        """
        if sequential:
            return "anytime-valid"
        if not self.has_range:
            return "sign"
        return "sign-flip" if self.cluster_of else "gaffke"

    def shortfall(self, result: Difference) -> float | None:
        """How much worse the candidate could be, which is the smallest margin shown. None if there is no interval."""
        if result.interval is None:
            return None
        return max(-end * self.direction for end in result.interval)

    def own_test(
        self,
        base: ScoredRun,
        candidate: ScoredRun,
        cases: Sequence[Hashable],
        *,
        sequential: bool,
        with_unscored: bool = False,
    ) -> Difference | None:
        """Test the change in a figure that is not a plain mean. None for a mean, which `PairedTest` tests.

        It uses those of `cases` that both runs scored, or `with_unscored`, all that both have.
        The result has no verdict until `assign_verdicts` gives it one.
        """
        return None

    def units(self, values: ByCase) -> Units:
        """The cases' values, of which there is at least one, by cluster if there are clusters."""
        return self.units_of(values, list(values.values()))

    def units_of(self, cases: Iterable[Hashable], values: Sequence[float]) -> Units:
        """Like `units`, with the cases and their values given apart."""
        clusters = [self.cluster_of[key] for key in cases] if self.cluster_of else None
        return units_of(values, clusters)

    def overall(self, scores: ScoredRun) -> Mean | None:
        """One run's figure, on the trials that have a score. None if none has."""
        return self._figure([each.by_case() for each in self.readings(scores)])

    def at_worst(self, scores: ScoredRun, cases: Collection[Hashable] | None = None) -> Mean | None:
        """One run's figure on `cases`, or on all, with unscored trials at the worst score. None if there is no case."""
        readings = [each.by_case(self.worst) for each in self.readings(scores)]
        if cases is not None and list(cases) != list(readings[0]):
            readings = [{key: by_case[key] for key in cases} for by_case in readings]
        return self._figure(readings)

    def _figure(self, readings: Sequence[ByCase]) -> Mean | None:
        if not readings[0]:
            return None
        return either_way([self._mean(by_case, is_rate=self._is_rate) for by_case in readings])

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
        """How often a score reaches the pass mark. An unscored trial counts as a failure. None if there is no mark."""
        if self.scale.pass_at is None:
            return None
        rates = []
        for reading in self.readings(scores):
            passes = [float(bool(passed)) for passed in self.passes(reading) or ()]
            rates.append(self.rate(case_means(scores.keys, passes)))
        return either_way(rates)

    def passes(self, scores: ScoredRun) -> list[bool | None] | None:
        """Whether each trial passed, or None where it is unscored. None if nothing says what a pass is."""
        if self.scale.pass_at is not None:
            mark = self.scale.pass_at
            sign = -1 if self.scale.lower_is_better else 1
        elif self.pass_fail:
            try:
                mark, sign = 0.5, self.direction
            except UsageError:  # a name such as `hallucinated` leaves open whether 1 is the pass
                return None
        else:
            return None
        return [None if value is None else sign * value >= sign * mark for value in scores.values]

    def passes_or_better_half(self, scores: ScoredRun) -> list[bool | None]:
        """Whether each trial passed. Without a pass mark, a score in the worse half of the scale fails."""
        passes = self.passes(scores)
        if passes is not None:
            return passes
        middle = (self.low + self.high) / 2
        return [None if value is None else (value - middle) * self.direction >= 0 for value in scores.values]


def reliability(scoreboard: Scoreboard, scores: ScoredRun) -> Reliability | None:
    """Work out pass^k. None without repeats, or if nothing says what a pass is.

    A repeat that is unscored or missing is not a pass, but does not make a case flaky.
    """
    k = len({trial.repeat for trial in scores.run.trials})
    if k < 2:
        return None
    if scoreboard.passes(scores) is None:
        return None
    given, *others = (_reliability(scoreboard, reading, k) for reading in scoreboard.readings(scores))
    if not others:
        return given
    flaky = set(given.flaky).intersection(*(each.flaky for each in others))
    rate = either_way([each.rate for each in (given, *others)])
    in_order = [key for key in others[0].flaky if key in flaky]
    return Reliability(k, rate, in_order, given.any_rate, *(each.any_rate for each in others))


def _reliability(scoreboard: Scoreboard, scores: ScoredRun, k: int) -> Reliability:
    passes = scoreboard.passes(scores) or ()
    by_case = defaultdict(list)
    for key, passed in zip(scores.keys, passes, strict=True):
        by_case[key].append(passed)
    always = {}
    flaky = []
    for key, results in by_case.items():
        always[key] = float(len(results) >= k and all(results))
        if True in results and False in results:
            flaky.append(key)
    flaky.sort(key=lambda key: by_case[key].count(True))
    any_rate = fmean(True in results for results in by_case.values())
    return Reliability(k, scoreboard.rate(always), flaky, any_rate)


def judges_scoreboard(scoreboards: Sequence[Scoreboard]) -> Scoreboard | None:
    """Pick the scoreboard to set labels against: the first grade that records a judge, or else the first grade."""
    grades = [board for board in scoreboards if board.is_grade]
    for board in grades:
        for each in board.runs:
            record = each.run.record.metrics.get(board.metric)
            if record and record.judge_model:
                return board
    return next(iter(grades), None)


def like_for_like(base: ScoredRun, candidate: ScoredRun) -> ByCase:
    """The change in each case that one run scored more often than the other, over equally many repeats of each."""
    if not base.has_repeats and not candidate.has_repeats:
        return {}
    if base.keys == candidate.keys and not base.unscored and not candidate.unscored:
        return {}
    of_candidate = _grouped(candidate.keys, candidate.values)
    changes = {}
    for key, before in _grouped(base.keys, base.values).items():
        after = of_candidate.get(key)
        if after and len(after) != len(before):
            changes[key] = fmean(new - old for old, new in zip(before, after, strict=False))
    return changes


def case_means(keys: Sequence[Hashable], values: Sequence[float | None]) -> ByCase:
    """The mean of the values that each key has, leaving out None."""
    scored = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
    if len(scored) == len(values) - values.count(None):  # no key has two values
        return scored
    return {key: sum(own) / len(own) for key, own in _grouped(keys, values).items()}


def recorded_scale(metric: str, runs: Sequence[Run]) -> Scale:
    """The metric's scale in the last of the runs to record one."""
    for run in reversed(runs):
        record = run.record.metrics.get(metric)
        if record and record.hash:
            return record.scale
    return Scale()


def are_numbers(values: Sequence[object]) -> bool:
    """Whether every value is a number or None, so that there is no text to read."""
    return set(map(type, values)) <= {float, int, type(None)}


def _grouped(keys: Sequence[Hashable], values: Sequence[float | None]) -> dict[Hashable, list[float]]:
    grouped = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        if value is not None:
            grouped[key].append(value)
    return grouped


def check_passing(passing: Sequence[str], runs: Sequence[Run], columns: Iterable[str]) -> None:
    """Refuse a `--pass` that applies to none of the `columns`."""
    unused, names = list(passing), []
    for column in dict.fromkeys(columns):
        having = [run for run in runs if run.find(column)]
        if unused and having and not usage_metric(column):
            scale = recorded_scale(column, having)
            used = _applicable(unused, scale, _distinct_scores(column, having, scale))
            unused = [text for text in unused if text not in used]
            names.append(column)
    if unused:
        raise UsageError(
            f"--pass {unused[0]} fits no metric: it is neither a label nor a grade of {listed(names) or 'these runs'}. "
            "Correct it, or leave it out."
        )


def _scale(metric: str, runs: Sequence[Run], passing: Sequence[str], better: str | None) -> Scale:
    scale = recorded_scale(metric, runs).told(None, better)
    if not passing:
        return scale
    cells = _distinct_scores(metric, runs, scale)
    given = _applicable(passing, scale, cells)
    if given and all(map(is_plain_number, cells)):
        return _with_pass_mark(metric, scale, cells, list(map(float, given)))
    return scale.told(given or None, None)


def _distinct_scores(metric: str, runs: Sequence[Run], scale: Scale) -> set[str]:
    """The scores that were seen or declared, as text."""
    return {text for run in runs for text in set(run.texts(metric)) if scale.is_score(text)} | set(scale.labels)


def _applicable(passing: Sequence[str], scale: Scale, cells: Collection[str]) -> list[str]:
    """Those of `--pass` that apply to a metric: the labels that it has, or the numbers if its scale reaches any."""
    if not cells or not all(map(is_plain_number, cells)):
        seen = {text.strip().casefold() for text in cells}
        return [label for label in passing if label.casefold() in seen]
    numbers, grades = list(filter(is_plain_number, passing)), set(map(float, cells))
    ends = (0, 1) if grades <= {0, 1} and scale.high is None else _ends(scale, grades)
    if ends and not any(ends[0] <= float(number) <= ends[1] for number in numbers):
        return []
    return numbers


def _with_pass_mark(metric: str, scale: Scale, cells: Collection[str], given: Sequence[float]) -> Scale:
    """Turn grades into passes and fails by `--pass`."""
    grades = set(map(float, cells))
    is_a_mark = len(given) == 1 and not {*grades, *given} <= {0, 1}
    passes = passing_grades(grades, given, lower_is_better=is_a_mark and scale.direction(metric) < 0)
    labels = [cell for cell in sorted(cells, key=float) if float(cell) in passes]
    return replace(scale, passing=labels or list(map(as_text, given)), pass_at=None)


def _scored(paired: PairedRun, metric: str, scale: Scale) -> ScoredRun:
    run = paired.run
    amounts = usage_values(run, metric)
    if amounts is not None:
        return ScoredRun(run, paired.keys, amounts)
    column = run.require(metric, METRIC_FIX)
    has_labels = bool(scale.labels or scale.passing)
    values, labelled = () if has_labels else run.values(column), False
    if has_labels or not are_numbers(values):
        values, labelled = read_scores(run.text_table(column), column, scale)
    if not labelled and scale.low is not None and scale.high is not None:
        for value in dict.fromkeys(values):
            if value is not None and not scale.low <= value <= scale.high:
                row = values.index(value)
                raise run.cases.error(row, column, f"{value:g} is outside {scale.low:g} to {scale.high:g}. Correct it.")
    return ScoredRun(run, paired.keys, values, labelled)


def _width(scale: Scale, values: Collection[float]) -> float | None:
    """How far apart two scores could be. None if they have no range."""
    ends = _ends(scale, values)
    if ends is None:
        return None
    return abs(ends[1] - ends[0]) or 1.0


def _ends(scale: Scale, values: Collection[float]) -> tuple[float, float] | None:
    """The lowest and highest possible score. The scores seen may cover little of it, so an undeclared end is guessed.

    Whole numbers are grades out of 5 if 5 is the highest, and else out of 10 or 100. Fractions that pass 0.1 are out
    of 1. Anything else, such as a time or a cost, has no range.
    """
    least, most = min(values), max(values)
    are_whole = all(value % 1 == 0 for value in values)
    low, high = min(least, 0.0), max(most, 0.0)
    if least >= 0 and most <= 10 and are_whole:
        low = min(least, 1.0)
        high = 5.0 if most == 5 else 10.0
    elif least >= 0 and most <= 100 and are_whole:
        high = 100.0
    elif least >= 0 and 0.1 < most <= 1:
        high = 1.0
    elif scale.high is None:
        return None
    if scale.low is not None:
        low = scale.low
    if scale.high is not None:
        high = scale.high
    return low, high
