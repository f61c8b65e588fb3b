"""`--truth`: a judge's metric, corrected for the judge's errors by a person's labels on a random sample."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..core.errors import UsageError
from ..stats.intervals import ALPHA, Interval
from ..stats.judges import Calibration, Term, corrected_mean, could_be_random
from .align import fair_rows, has_answer
from .difference import Difference
from .scoreboard import ByCase, Mean, Scoreboard, ScoredRun

FEWEST_LABELS = 20
_MOST_KINDS_OF_SCORE = 10


@dataclass
class Sample:
    """The labels of one run that stand for all its answers."""

    calibration: Calibration
    hand_picked: int
    """How many more labels it has, which were left out."""

    @property
    def size(self) -> int:
        return len(self.calibration.errors)


class TruthBoard(Scoreboard):
    """It has the labels' scale, and the judge's name if that is the judge's scale too.

    A trial's value is the label that its score leads one to expect. So it is unscored only where it has no answer.
    One that the judge did not score takes the judge's worst score, which the labels then correct.
    A crash has nothing to label, and is known to deserve the worst label.
    """

    def __init__(
        self, judge: Scoreboard, column: str, passing: Sequence[str], group_of: Mapping[Hashable, str]
    ) -> None:
        for each in judge.runs:
            if each.run.could_stop_early:
                raise UsageError(f"{each.run.name} could stop early, which --truth cannot allow for. Run it in full.")
            each.run.require(column, _fix(judge))
        super().__init__(column, judge.runs, passing, cluster_of=judge.cluster_of)
        # Numbers are on the judge's own scale, whereas a `pass` is good whichever way that runs.
        self.direction = 1 if self.labelled else judge.direction
        self.judge, self.column = judge, column
        if (self.pass_fail, self.direction) == (judge.pass_fail, judge.direction):
            self.metric = judge.metric
        self._reach = self.width or self.span
        self.samples: dict[ScoredRun, Sample] = {}
        drawn = fair_rows(judge.runs, column)
        for place, (labels, scores) in enumerate(zip(self.runs, judge.runs, strict=True)):
            sample = self._sample(labels, scores, drawn[place], group_of)
            values: list[float | None] = []
            for trial, value in zip(scores.run.trials, scores.values, strict=True):
                if has_answer(trial):
                    values.append(sample.calibration.predict(judge.worst if value is None else value))
                else:
                    values.append(self.worst if trial.output.crashed else None)
            self.runs[place] = replace(scores, values=values, labelled=False)
            self.samples[self.runs[place]] = sample

    def _sample(
        self, labels: ScoredRun, scores: ScoredRun, drawn: set[int] | None, group_of: Mapping[Hashable, str]
    ) -> Sample:
        run = scores.run
        answered = [row for row, trial in enumerate(run.trials) if has_answer(trial)]
        labelled = [row for row in answered if labels.values[row] is not None]
        fair = set(labelled) if drawn is None else drawn.intersection(labelled)

        def on_fair(values: Sequence[float | None], unscored: float | None = None) -> ByCase:
            own = [(unscored if value is None else value) if row in fair else None for row, value in enumerate(values)]
            return replace(scores, values=own).by_case()

        true, cases = on_fair(labels.values), {scores.keys[row] for row in answered}
        if len(true) < max(1, min(FEWEST_LABELS, len(cases))):
            picked = len(labelled) - len(fair)
            why = f" The other {picked:,} were picked by hand, or follow a gap in the queue." if picked else ""
            raise UsageError(
                f"{run.name} has {len(true)} cases with a label that --truth can use, and needs {FEWEST_LABELS}.{why} "
                + _fix(self.judge)
            )
        if drawn is None:
            self._check_random(scores, cases, true.keys(), group_of)
        return Sample(Calibration.fit(on_fair(scores.values, self.judge.worst), true), len(labelled) - len(fair))

    def _check_random(
        self, scores: ScoredRun, cases: set[Hashable], picked: Collection[Hashable], group_of: Mapping[Hashable, str]
    ) -> None:
        """Nothing records how the rows of a sheet were picked, but a poor pick often shows."""
        own = scores.by_case(self.judge.worst)
        others = [each.by_case(self.judge.worst) for each in self.judge.runs if each is not scores]
        step = self.judge.span / _MOST_KINDS_OF_SCORE
        features: dict[str, Mapping[Hashable, Hashable]] = {
            f"their scores on {self.metric}": {case: round(own[case] / step) for case in cases},
            "how often the runs disagree": {
                case: any(other.get(case, own[case]) != own[case] for other in others) for case in cases
            },
            "their categories": group_of,
        }
        in_order = [case for case in own if case in cases]
        for name, kind_of in features.items():
            if not could_be_random(list(map(kind_of.get, in_order)), list(map(kind_of.get, picked))):
                raise UsageError(
                    f"The rows of {scores.run.name} with a '{self.column}' seem to be picked by hand: they differ from "
                    f"the rest in {name}. {_fix(self.judge)}"
                )

    def _term(self, scores: ScoredRun, sign: int = 1) -> Term:
        return Term(sign, self.samples[scores].calibration, scores.by_case(), self.worst)

    def _within_scale(self, value: float) -> float:
        return value if self.bounds[0] is None else max(self.low, min(self.high, value))

    def overall(self, scores: ScoredRun) -> Mean | None:
        return self.at_worst(scores, scores.by_case().keys())

    def at_worst(self, scores: ScoredRun, cases: Collection[Hashable] | None = None) -> Mean | None:
        cases = dict.fromkeys(scores.keys) if cases is None else cases
        if not cases:
            return None
        found, _ = corrected_mean([self._term(scores)], cases, self.cluster_of, self._reach)
        low, high = map(self._within_scale, found.interval)
        return Mean(self._within_scale(found.value), (low, high), len(cases))

    def repeat_means(self, scores: ScoredRun) -> list[float]:
        return []

    def passes(self, scores: ScoredRun) -> None:
        """An expected label is no pass or fail."""

    def difference(
        self, base: ScoredRun, candidate: ScoredRun, cases: Sequence[Hashable], *, with_unscored: bool = False
    ) -> Difference:
        """On those of `cases` that both runs answered, or `with_unscored`, on all. The verdict awaits `assign_verdicts`.

        A gain must also hold when the cases that the candidate did not answer count as the worst score.
        """
        terms = [self._term(base, -1), self._term(candidate)]
        both = [case for case in cases if with_unscored or all(case in term.predicted for term in terms)]
        if not both:
            return Difference()
        found, means = corrected_mean(terms, both, self.cluster_of, self._reach)
        p_guarded = found.p_value
        if len(both) < len(cases) and found.value * self.direction > 0:
            at_worst, _ = corrected_mean(terms, cases, self.cluster_of, self._reach)
            p_guarded = max(p_guarded, at_worst.p_value if at_worst.value * self.direction > 0 else 1.0)
        return Difference(
            n=len(both),
            base_mean=self._within_scale(means[0]),
            candidate_mean=self._within_scale(means[1]),
            difference=max(-self._reach, min(self._reach, found.value)),
            interval=self._as_change(found.interval),
            standard_error=found.standard_error,
            p_value=found.p_value,
            p_adjusted=p_guarded,
            held_back=found.p_value <= ALPHA < p_guarded,
            clusters=len({self.cluster_of[case] for case in both}) if self.cluster_of else None,
        )

    def _as_change(self, interval: Interval) -> Interval:
        return max(-self._reach, interval[0]), min(self._reach, interval[1])


def _fix(judge: Scoreboard) -> str:
    names = " ".join(each.run.name for each in judge.runs)
    return f"Label a random sample in the blind queue of `tastetest view {names}`."
