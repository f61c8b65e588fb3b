"""Stopping early: a race runs the cases in a seeded order until the result is known."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from math import inf
from statistics import fmean
from typing import NamedTuple

from ..core.errors import UsageError, log, shorten
from ..core.run import RaceRecord, Run, Variant
from ..core.scale import Range, assign_margins
from ..core.table import Table, column_key
from ..core.trial import Trial
from ..scoring.classification import Classification
from ..scoring.metric import Metric
from ..scoring.rescoring import wording
from ..stats.intervals import ALPHA
from ..stats.sequential import Evidence, Leads, Margins
from .plan import Plan

_LOOK_AHEAD = 16
_CASES_TO_FAIL = 10
"""A variant with no score at all is dropped once a rival has scores on this many cases."""
_ANY_RANGE = Range(1, inf)


class _Value(NamedTuple):
    """A trial's score on the first metric."""

    given: float
    """The worst score if its answer passed, but may be misread."""
    if_right: float
    """The best score if its answer may be misread, and else the same."""
    wording: str = ""
    meant: str = ""
    """As in `keep_one_meaning`."""


_CaseScores = Mapping[str, Sequence[_Value | None]]
"""By variant, the score in each repeat of one case. None where it is unscored."""


def horizon(cases_counted: int) -> int:
    """How many cases may have started. It grows with the run, so at most an eighth is wasted on a long one."""
    return cases_counted + max(_LOOK_AHEAD, cases_counted // 8)


def _horizon_with_margin(cases_counted: int, variants: int) -> int:
    """A nearer `horizon`, since a margin ends a race early and for all variants at once, which wastes more.

    Many variants keep enough calls in flight between them with fewer cases each.
    """
    least = _LOOK_AHEAD // 2 if variants > 4 else _LOOK_AHEAD
    return cases_counted + max(least, cases_counted // 16)


class Race:
    """Decides, one case at a time and by the first metric, which variants go on.

    With `--race`, each variant races all the others and is dropped once one beats it. With `--margin` too, all
    stop once one is shown to be within the margin of the rest. With `--until-decided`, each races the base, and all
    stop together once every one is shown to differ from it.

    The variants run a little ahead of the cases that are counted. Cases count in their drawn order and not as they
    finish, since quick answers could be the easy ones. So the decisions follow from the scores alone, and a resumed
    run repeats them.
    """

    def __init__(self, plan: Plan) -> None:
        """Raises UsageError for a plan that cannot be raced."""
        _check_plan(plan)
        self._against_base = plan.options.until_decided
        self._metric = plan.metrics[0].metric
        self._repeats = plan.options.repeats
        self._span = _span(self._metric)
        self._margin = _margin_of_race(plan)

        cases = _rows_of_each_case(plan.cases)
        self._drawn = random.Random(plan.options.seed).sample(cases, len(cases))
        self.order = [row for rows in self._drawn for row in rows]
        """The dataset's rows, in the order in which to run them."""
        self._rows_up_to = list(accumulate(map(len, self._drawn)))

        self._names = [variant.name for variant in plan.variants]
        self._running = list(self._names)
        self._cases_counted = 0
        self._row_limit = dict.fromkeys(self._names, self._rows_within_horizon())  # how many each may start
        # By row and variant, the scores that wait for their turn to be counted.
        self._uncounted: defaultdict[int, dict[str, list[_Value | None]]] = defaultdict(lambda: defaultdict(list))
        self._trials_finished: Counter[str] = Counter()
        self._meanings: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # by variant and wording
        self._halted = False
        self._changed = asyncio.Event()

        self._dropped: dict[str, tuple[str, int]] = {}  # by whom, and after how many cases
        self._cases_scored: Counter[str] = Counter()
        self._failed: set[str] = set()
        if self._against_base:
            self._evidence = {name: (Evidence(), Evidence()) for name in self._names[1:]}
            self._totals = {name: [0.0, 0.0] for name in self._evidence}
            self._alpha = ALPHA / (len(self._evidence) * len(plan.metrics))  # as `compare` will correct it
        else:
            self._leads = Leads(len(self._names))
            self._direction, self._worst = _direction_and_worst(self._metric)
            self._margins = Margins(len(self._names), self._margin / self._span) if self._margin else None

    async def may_start(self, variant: Variant, position: int) -> bool:
        """Whether the variant is to run the row at this position in `order`. It waits until that is known."""
        while position >= self._row_limit[variant.name] and variant.name in self._running and not self._halted:
            await self._changed.wait()
        return position < self._row_limit[variant.name]

    def add(self, variant: Variant, case: int, trial: Trial) -> None:
        """Take a finished trial, and count every case that is now complete."""
        self._trials_finished[variant.name] += 1
        if self._halted or variant.name not in self._running:
            return
        value = None
        score = trial.scores.get(self._metric.name)
        if score is not None and score.value is not None:
            given = if_right = self._metric.scale.number(self._metric.name, score.value)
            if score.may_be_misread:
                direction, worst = _direction_and_worst(self._metric)
                if_right = worst + direction * self._span
                if given == if_right:  # it passed
                    given = worst
            value = _Value(given, if_right, wording(trial) if score.meant else "", score.meant)
        self._uncounted[case][variant.name].append(value)
        while self._running and self._next_case_is_complete():
            self._count_next_case()
            self._wake()

    def halt(self) -> None:
        """Count no more cases, because some variant can make no more calls."""
        self._halted = True
        self._wake()

    def rows_due(self, variant: Variant) -> Sequence[int]:
        """The rows that the variant's CSV must have if the run is halted."""
        if self._against_base or variant.name in self._running:
            return self.order
        return self.order[: self._row_limit[variant.name]]

    def most_trials(self) -> int:
        """How many trials there will be in all, if no other variant is stopped."""
        rows = 0
        for name, limit in self._row_limit.items():
            rows += len(self.order) if name in self._running else limit
        return rows * self._repeats

    def record_result(self, variant: Variant, run: Run) -> None:
        """Write how the variant fared into its record. A race against the base leaves the verdict to `compare`."""
        if self._against_base:
            return
        record = run.record
        calls = sum(use.calls for use in record.models) or self._trials_finished[variant.name]
        dropped_by, after = self._dropped.get(variant.name, (None, self._cases_counted))
        graded = record.metrics.get(self._metric.name)
        scale = self._metric.scale
        record.race = RaceRecord(
            id=record.journal,
            variant=variant.name,
            variants=len(self._names),
            metric=self._metric.name,
            grading=graded.grading if graded else "",
            after=after,
            calls=calls,
            calls_saved=round(calls * record.cases_not_run / (len(self.order) - record.cases_not_run)),
            dropped_by=dropped_by,
            won=self._has_winner and dropped_by is None,
            finished=not self._running or self._cases_counted == len(self._drawn),
            failed=variant.name in self._failed,
            any_failed=bool(self._failed),
            margin=self._margin,
            in_points=bool(scale.labels or scale.pass_fail),
        )
        if record.race.finished and dropped_by is None:
            self._record_margin(record.race)

    def _record_margin(self, race: RaceRecord) -> None:
        """Write which margin a variant that lasted was shown to be within of its rivals."""
        left, index = self._left, self._names.index(race.variant)
        if not self._margins or (len(left) == 1 and not race.won):
            return
        if index in self._margins.within(left):
            race.within = self._margin
        else:
            race.within = self._margins.smallest_shown(index, left) * self._span
            race.cases_needed = self._margins.cases_needed(index, left)

    def _next_case_is_complete(self) -> bool:
        if self._cases_counted == len(self._drawn):
            return False
        for row in self._drawn[self._cases_counted]:
            for name in self._running:
                if len(self._uncounted[row][name]) != self._repeats:
                    return False
        return True

    def _count_next_case(self) -> None:
        scores: dict[str, list[_Value | None]] = {name: [] for name in self._running}
        for row in self._drawn[self._cases_counted]:
            by_variant = self._uncounted.pop(row)
            for name in self._running:
                scores[name] += [self._with_one_meaning(name, value) for value in by_variant[name]]
        self._cases_counted += 1
        stopped = self._variants_to_stop(scores)
        self._running = [name for name in self._running if name not in stopped]
        for name in self._running:
            self._row_limit[name] = self._rows_within_horizon()

    def _with_one_meaning(self, name: str, value: _Value | None) -> _Value | None:
        """Let as many of a variant's like answers be right as `keep_one_meaning` would, if the run ended here."""
        if value is None or not value.meant:
            return value
        counts = self._meanings[name, value.wording]
        is_commonest = counts[value.meant] == max(counts.values(), default=0)
        counts[value.meant] += 1
        return value if is_commonest else value._replace(if_right=value.given)

    def _variants_to_stop(self, scores: _CaseScores) -> Collection[str]:
        """Weigh one more case, and name the variants that go no further. Naming all of them ends the race."""
        if self._against_base:
            self._compare_with_base(scores)
            is_over = all(map(self._is_decided, self._evidence))
        else:
            self._drop_beaten(scores)
            self._drop_failing(scores)
            is_over = len(self._left) == 1 or bool(self._margins and self._margins.within(self._left))
        return self._names if is_over else self._dropped

    def _is_decided(self, name: str) -> bool:
        """Whether a candidate differs from the base, in one direction whichever answers are misread."""
        low, high = self._totals[name]
        return low * high > 0 and all(each.p_value <= self._alpha for each in self._evidence[name])

    def _compare_with_base(self, scores: _CaseScores) -> None:
        """Add each candidate's difference from the base to its evidence, unless either side is unscored."""
        base = _scored(scores[self._names[0]])
        for name, (lowest, highest) in self._evidence.items():
            candidate = _scored(scores[name])
            if base and candidate:
                before, after = _mean(base), _mean(candidate)
                low, high = after.given - before.if_right, after.if_right - before.given
                lowest.add([low / self._span])
                highest.add([high / self._span])
                self._totals[name][0] += low
                self._totals[name][1] += high

    def _drop_beaten(self, scores: _CaseScores) -> None:
        """Update every variant's lead over every other, and drop those that are now beaten.

        Errors cannot make a variant win, or get it beaten: an unscored row counts as the worst score in the
        variant's own leads, and is left out of any lead over it. Nor can an answer that may be misread, which counts
        as right in a lead over its variant.
        """
        as_leader, as_rival = {}, {}
        for name, values in scores.items():
            index = self._names.index(name)
            if scored := _scored(values):
                mean = _mean(scored)
                given, if_right = (
                    (each - self._worst) * self._direction / self._span for each in (mean.given, mean.if_right)
                )
                as_leader[index], as_rival[index] = given * len(scored) / len(values), if_right
            else:
                as_leader[index] = 0.0
        self._leads.add(as_leader, as_rival)
        if self._margins:
            self._margins.add(as_leader, as_rival)
        for loser, winner in self._leads.beaten(list(as_leader)).items():
            name, by = self._names[loser], self._names[winner]
            self._dropped[name] = by, self._cases_counted
            log.info(f"Dropped {shorten(name)} after {self._cases_counted:,} cases: {shorten(by)} is better.")

    def _drop_failing(self, scores: _CaseScores) -> None:
        """Drop the variants that have no score at all, once a rival shows that the cases can be scored."""
        self._cases_scored.update(name for name, values in scores.items() if _scored(values))
        left = [name for name in scores if name not in self._dropped]
        working = max(left, key=lambda name: self._cases_scored[name])
        if self._cases_scored[working] < _CASES_TO_FAIL:
            return
        for name in left:
            if not self._cases_scored[name]:
                self._failed.add(name)
                self._dropped[name] = working, self._cases_counted
                log.info(f"Dropped {shorten(name)} after {self._cases_counted:,} cases: all of them failed.")

    @property
    def _left(self) -> list[int]:
        """The places in `_names` of the variants that have not been dropped."""
        return [index for index, name in enumerate(self._names) if name not in self._dropped]

    @property
    def _has_winner(self) -> bool:
        """Whether one variant is left, and not just because all of its rivals failed."""
        return len(self._left) == 1 and len(self._failed) < len(self._dropped)

    def _rows_within_horizon(self) -> int:
        cases = horizon(self._cases_counted)
        if self._margin:
            cases = _horizon_with_margin(self._cases_counted, len(self._running))
        return self._rows_up_to[min(cases, len(self._drawn)) - 1]

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


def _check_plan(plan: Plan) -> None:
    flag = "--race" if plan.options.race else "--until-decided"
    if len(plan.variants) < 2:
        raise UsageError(f"{flag} compares variants. Give two or more, with --model, --prompt or --set.")
    if plan.cluster:
        raise UsageError(f"{flag} needs independent cases, and this eval has clusters. Leave it out.")
    if plan.options.race:
        metric = plan.metrics[0].metric
        if metric.returns_keys:
            raise UsageError(
                f"--race goes by the first metric, and '{metric.name}' returns a dict. "
                "Put a metric with one score first in metrics=[...]."
            )
        _check_range(metric, flag)
        return
    for bound in plan.metrics:
        if bound.metric.returns_keys:
            raise UsageError(
                f"--until-decided needs to know every metric, and '{bound.metric.name}' returns a dict. Leave it out."
            )
        _check_range(bound.metric, flag)


def check_margins(plan: Plan) -> None:
    """Refuse a `--margin` that neither a race nor the comparison of the variants could use."""
    if len(plan.variants) < 2:
        raise UsageError("--margin compares variants. Give two or more, or pass it to `tastetest compare` afterwards.")
    metrics = [bound.metric for bound in plan.metrics]
    ranges = {metric.name: _declared_range(metric) for metric in metrics}
    if any(isinstance(metric, Classification) for metric in metrics):
        ranges.setdefault("macro_f1", Range(1, 1))
    dicts = {column_key(metric.name) for metric in metrics if metric.returns_keys}
    for name in plan.options.margins:
        if column_key(name.partition(".")[0] or metrics[0].name) in dicts:  # its scales are known only once it has run
            ranges[name or metrics[0].name] = _ANY_RANGE
    assigned = assign_margins(plan.options.margins, ranges)
    for metric in metrics:
        if metric.name in assigned and not metric.returns_keys:
            _check_range(metric, "--margin")  # which also asks for its better end


def _declared_range(metric: Metric) -> Range | None:
    scale = metric.scale
    if metric.returns_keys:
        return _ANY_RANGE
    if not scale.labels and (scale.low is None or scale.high is None):
        return None
    return Range(scale.high or 1, _span(metric))


def _margin_of_race(plan: Plan) -> float | None:
    """The margin on the first metric. Raises UsageError for one that a race cannot use."""
    if not plan.options.race or not plan.options.margins:
        return None
    first = plan.metrics[0].metric.name
    for name, margin in plan.options.margins.items():
        if name and column_key(name) != column_key(first):
            raise UsageError(f"--race goes by the first metric, so it takes one --margin, for '{first}'.")
        if not margin:
            raise UsageError("A --margin of 0 is what --race does by itself. Give one above zero, or leave it out.")
    check_margins(plan)
    (margin,) = plan.options.margins.values()
    return float(margin)


def _span(metric: Metric) -> float:
    """How far the best score is from the worst. Labels count from 0 to 1."""
    return (metric.scale.high or 0) - (metric.scale.low or 0) or 1


def _check_range(metric: Metric, flag: str) -> None:
    """Refuse a metric of numbers unless both their range and their better end are known."""
    if metric.scale.labels:
        return
    if metric.scale.low is None or metric.scale.high is None:
        raise UsageError(
            f"{flag} needs to know the range of '{metric.name}'. Annotate it with `-> bool`, "
            "or with `-> Annotated[float, Field(ge=0, le=10)]` for scores from 0 to 10."
        )
    metric.scale.direction(metric.name)


def _direction_and_worst(metric: Metric) -> tuple[int, float]:
    """1 if higher is better or else -1, and the worst score there is."""
    scale = metric.scale
    if scale.labels:
        return 1, 0
    direction = scale.direction(metric.name)
    worst = scale.low if direction > 0 else scale.high
    return direction, worst or 0


def _mean(values: Sequence[_Value]) -> _Value:
    return _Value(fmean(value.given for value in values), fmean(value.if_right for value in values))


def _scored(values: Sequence[_Value | None]) -> list[_Value]:
    return [value for value in values if value is not None]


def _rows_of_each_case(cases: Table) -> list[list[int]]:
    """Group the rows by case. As in `compare`, identical rows without an id are repeats of one case."""
    rows = defaultdict(list)
    for row, cells in enumerate(zip(*cases.columns.values(), strict=True)):
        rows[cells].append(row)
    return list(rows.values())
