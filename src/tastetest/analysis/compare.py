"""Better, worse or noise: each candidate against the base, overall and by category."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from ..core.errors import UsageError, listed, log
from ..stats import paired, sequential
from ..stats.intervals import ALPHA, Interval
from ..store.record import DRAW
from .experiment import Experiment
from .measure import Mean, Measure, by_case, groups_of, like_for_like, repeat_means
from .pairing import pair

Scores = Mapping[Hashable, float]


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
    held_back: bool = False  # it looks better only while its unscored and missing cases are left out
    detectable_difference: float | None = None
    cases_needed: int | None = None


@dataclass
class Comparison:
    base: Experiment
    candidate: Experiment
    measure: Measure
    overall: Difference
    groups: dict[str, Difference]
    gained: list[Hashable]
    lost: list[Hashable]
    unscored: tuple[int, int]  # rows, of the base and the candidate
    unmatched: tuple[int, int]  # cases that only the base has, and only the candidate
    repeat_means: tuple[list[float], list[float]]
    sequential: bool


@dataclass
class Rank:
    experiment: Experiment
    mean: Mean  # unscored and missing cases count as the worst score
    behind: Difference | None  # against the best


@dataclass
class Analysis:
    experiments: Sequence[Experiment]
    keys: Sequence[Sequence[Hashable]]
    by: str | None
    group_of: dict[Hashable, str]
    measures: list[Measure]
    comparisons: list[Comparison] = field(default_factory=list)
    ranking: list[Rank] = field(default_factory=list)

    @property
    def cheapest(self) -> Rank | None:
        """The cheapest run that is not shown to be worse than the best, among those with a known cost."""
        fit = [rank for rank in self.ranking if rank.behind is None or rank.behind.verdict != "worse"]
        priced = [rank for rank in fit if rank.experiment.cost_per_row is not None]
        return min(priced, key=lambda rank: rank.experiment.cost_per_row or 0, default=None)


@dataclass
class _Test:
    """The test of one metric between two runs, on any subset of their cases."""

    measure: Measure
    base: Scores
    candidate: Scores
    like_for_like: Scores
    sequential: bool
    at_worst: Scores | None = None  # the candidate's, if it has gaps

    @cached_property
    def span(self) -> float:
        return self.measure.high - self.measure.low or 1.0

    def _p(self, changes: Sequence[float]) -> float:
        if self.sequential:
            return sequential.Evidence().add([change / self.span for change in changes]).p_value
        return paired.paired_p(changes)

    def on(self, cases: Sequence[Hashable]) -> Difference:
        """`cases` are ones that the base has a score for. `p_adjusted` still awaits `_settle`."""
        measure, base, candidate = self.measure, self.base, self.candidate
        both = [key for key in cases if key in candidate]
        if not both:
            return Difference()
        before, after = [base[key] for key in both], [candidate[key] for key in both]
        changes = [round(new - old, 12) if new != old else 0.0 for old, new in zip(before, after, strict=True)]
        n, change, p_value = len(both), fmean(changes), self._p(changes)
        if self.sequential:
            low, high = (end * self.span for end in sequential.confidence_sequence([c / self.span for c in changes]))
        else:
            if self.like_for_like:
                # One try against a mean of many is lopsided even between equal systems, which would fool the test.
                even = [self.like_for_like.get(key, own) for key, own in zip(both, changes, strict=True)]
                p_value = max(p_value, self._p(even) if fmean(even) * change > 0 else 1.0)
            low, high = paired.difference_interval(changes, measure.reach, p_value)
        limit = math.inf if measure.bounds[0] is None else self.span
        ups, downs = sum(c > 0 for c in changes), sum(c < 0 for c in changes)
        gains, losses = (ups, downs) if measure.direction > 0 else (downs, ups)

        detectable = paired.detectable_gap(changes, measure.reach)
        p_guarded = p_value
        if self.at_worst is not None and change * measure.direction > 0:
            worst = [self.at_worst[key] - base[key] for key in cases if key in self.at_worst]
            p_guarded = max(p_value, self._p(worst) if fmean(worst) * measure.direction > 0 else 1.0)
        return Difference(
            n=n,
            base_mean=fmean(before),
            candidate_mean=fmean(after),
            difference=change,
            interval=(max(low, -limit), min(high, limit)),
            standard_error=math.sqrt(np.var(changes, ddof=1) / n) if n > 1 else 0.0,
            gains=gains,
            losses=losses,
            p_value=p_value,
            p_adjusted=p_guarded,
            held_back=p_value <= ALPHA < p_guarded,
            detectable_difference=detectable,
            cases_needed=paired.cases_to_settle(
                changes, abs(change) or (detectable or measure.reach) / 2, measure.reach
            ),
        )


def _settle(family: Sequence[tuple[Difference, Measure]]) -> None:
    """Give verdicts, so that the chance of any false one in the whole family is at most ALPHA."""
    for (result, measure), p_value in zip(family, paired.holm([each.p_adjusted for each, _ in family]), strict=True):
        result.p_adjusted = p_value
        if p_value <= ALPHA and result.difference:
            result.verdict = "better" if result.difference * measure.direction > 0 else "worse"
            result.cases_needed = None


def compare(
    experiments: Sequence[Experiment],
    metrics: Sequence[str] = (),
    *,
    by: str | None = None,
    passing: Sequence[str] = (),
    better: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
) -> Analysis:
    """Compare each later experiment with the first, on `metrics` or else on all that they share."""
    if len(experiments) < 2:
        raise UsageError("Give two or more experiments to compare, the base first.")
    base, better = experiments[0], better or {}
    names = [base.table.find(name) or name for name in dict.fromkeys(metrics)] or _shared_metrics(experiments)
    for name in names:
        _check_same_grader(experiments, name)
    measures = [Measure(name, experiments, passing, better.get(name, better.get(""))) for name in names]
    keys = pair(experiments, [*ignore, *names])
    by = (
        base.table.require(by, "Name a column with --by.")
        if by
        else next(filter(None, (e.by for e in experiments)), None)
    )
    group_of: dict[Hashable, str] = {}
    for experiment, own in reversed(list(zip(experiments, keys, strict=True))):
        group_of |= groups_of(experiment, own, by)

    analysis = Analysis(experiments, keys, by, group_of, measures)
    analysis.comparisons = [_compare(analysis, m, place) for place in range(1, len(experiments)) for m in measures]
    _settle([(each.overall, each.measure) for each in analysis.comparisons])
    _settle([(group, each.measure) for each in analysis.comparisons for group in each.groups.values()])
    analysis.ranking = _rank(analysis, measures[0])
    return analysis


def _shared_metrics(experiments: Sequence[Experiment]) -> list[str]:
    found = dict.fromkeys(name for each in experiments for name in each.metrics)
    shared = [name for name in found if all(each.table.find(name) for each in experiments)]
    if not shared:
        columns = "; ".join(f"{each.name} has {listed(each.metrics or each.table.columns)}" for each in experiments)
        raise UsageError(f"Which column holds the scores? Name one that every file has, with --metric ({columns}).")
    if left_out := [name for name in found if name not in shared]:
        log.info(f"Not compared, since not every run has it: {listed(left_out)}.")
    return shared


def _check_same_grader(experiments: Sequence[Experiment], metric: str) -> None:
    rescore = "Score them all with one grader, which calls no model under test: `evals.py score FILE"
    judges = {judge: each.name for each in experiments if (judge := each.judge(metric))}
    if len(judges) > 1:
        who = "; ".join(f"{name} by {judge}" for judge, name in judges.items())
        raise UsageError(f"'{metric}' was graded by different judges ({who}). {rescore} --judge-model M`.")
    versions = {each.record.metrics[metric].hash: each.name for each in experiments if metric in each.record.metrics}
    if len(versions) > 1:
        raise UsageError(f"The grader '{metric}' changed between {' and '.join(versions.values())}. {rescore}`.")


def _drawn_order(analysis: Analysis, places: Sequence[int]) -> dict[Hashable, float] | None:
    """Each case's turn, if either run could stop early."""
    for place in places:
        table = analysis.experiments[place].table
        if column := table.find(DRAW):
            return {key: turn or 0 for key, turn in zip(analysis.keys[place], table.numbers(column), strict=True)}
    return None


def _evened(analysis: Analysis, measure: Measure, *places: int) -> Scores:
    return like_for_like([analysis.keys[place] for place in places], [measure.rows[place] for place in places])


def _compare(analysis: Analysis, measure: Measure, place: int) -> Comparison:
    base, candidate = analysis.experiments[0], analysis.experiments[place]
    (base_keys, base_rows), (keys, rows) = ((analysis.keys[i], measure.rows[i]) for i in (0, place))
    base_cases, cases = set(base_keys), set(keys)
    if base_cases.isdisjoint(cases):
        raise UsageError(
            f"{base.name} and {candidate.name} have no case in common. Run both on one dataset, or give both "
            "an `id` column. If a column differs because it is an output, name it with --ignore."
        )
    before, after = by_case(base_keys, base_rows), by_case(keys, rows)
    # A run that stopped early left its cases out by lot, so they cannot flatter it.
    missing = set() if candidate.could_stop_early else base_cases - cases
    at_worst = None
    if missing or None in rows:
        at_worst = dict.fromkeys(missing, measure.worst) | by_case(keys, rows, measure.worst)
    order = _drawn_order(analysis, (place, 0))
    test = _Test(measure, before, after, _evened(analysis, measure, 0, place), order is not None, at_worst)
    ordered = sorted(before, key=lambda key: order.get(key, math.inf)) if order else list(before)
    members = defaultdict(list)
    for key in ordered if analysis.group_of else ():
        members[analysis.group_of.get(key, "(blank)")].append(key)

    moves = {key: move for key in before if key in after and (move := round(after[key] - before[key], 12))}
    moved = sorted(moves, key=lambda key: -abs(moves[key]))
    return Comparison(
        base,
        candidate,
        measure,
        overall=test.on(ordered),
        groups={group: test.on(own) for group, own in members.items()},
        gained=[key for key in moved if moves[key] * measure.direction > 0],
        lost=[key for key in moved if moves[key] * measure.direction < 0],
        unscored=(base_rows.count(None), rows.count(None)),
        unmatched=(len(base_cases - cases), len(cases - base_cases)),
        repeat_means=(repeat_means(base, base_rows), repeat_means(candidate, rows)),
        sequential=order is not None,
    )


def _rank(analysis: Analysis, measure: Measure) -> list[Rank]:
    """Best first, on the base's cases, where a case with no score counts as the worst score."""
    cases = dict.fromkeys(analysis.keys[0], measure.worst)
    for each, keys in zip(analysis.experiments, analysis.keys, strict=True):
        if each.could_stop_early:
            cases = {key: measure.worst for key in dict.fromkeys(keys) if key in cases}
    scores = []
    for keys, rows in zip(analysis.keys, measure.rows, strict=True):
        own = by_case(keys, rows, measure.worst)
        scores.append({key: own.get(key, worst) for key, worst in cases.items()})
    means = [measure.mean(list(own.values())) for own in scores]
    ranked = sorted(((m, i) for i, m in enumerate(means) if m), key=lambda item: -item[0].value * measure.direction)
    order = _drawn_order(analysis, range(len(scores)))
    ordered = sorted(cases, key=order.__getitem__) if order else list(cases)
    ranking: list[Rank] = []
    for mean, place in ranked:
        behind = None
        if ranking:
            best = ranked[0][1]
            even = _evened(analysis, measure, best, place)
            behind = _Test(measure, scores[best], scores[place], even, order is not None).on(ordered)
            # The best was picked after the fact, so every pair that could have been looked at counts.
            behind.p_adjusted = min(1.0, behind.p_value * math.comb(len(scores), 2))
            _settle([(behind, measure)])
        ranking.append(Rank(analysis.experiments[place], mean, behind))
    return ranking
