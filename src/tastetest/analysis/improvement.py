"""What `improve` expects before it starts, and what it found."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..core.run import Prompt, Run
from ..stats.sequential import evidence_needed
from .align import Rate
from .compare import Analysis, Comparison

# The columns of a rubric's final test.
USER_LABEL, AGREES, BALANCED = "user_label", "agreement", "balanced_agreement"
_USUAL_CHANGE = 0.25
"""The share of pass/fail cases that a new prompt is taken to change, one way or the other."""


def smallest_gain(cases: float, look: int, metrics: int) -> float:
    """The gain in a pass rate that so many cases would show four times in five."""
    return float(evidence_needed(look, metrics) * (_USUAL_CHANGE / cases) ** 0.5)


def cases_to_show(gain: float, look: int, metrics: int) -> float:
    """The reverse of `smallest_gain`."""
    return _USUAL_CHANGE * (evidence_needed(look, metrics) / gain) ** 2


@dataclass
class Outlook:
    """What is said before any money is spent."""

    prompt: str
    model: str | None
    writer: str
    cases: int
    sealed: int
    tested: int
    """How many of the sealed cases the limits leave room for."""
    searched: int
    look: int
    """Which test on these sealed cases this will be, from 1."""
    smallest_gain: float
    cases_for_ten_points: int
    max_calls: int
    max_cost: float | None
    cost_range: tuple[float, float] | None
    labels: dict[str, int] = field(default_factory=dict)
    """For a rubric: how many answers are labelled `pass` and `fail`."""


@dataclass
class Running:
    """A prompt's mean on one column of scores, over the open cases."""

    mean: float
    is_rate: bool
    unscored: int


@dataclass
class Step:
    """One round of the search. Round 0 is the original prompt."""

    number: int
    outcome: str
    """`best` so far, `behind` the best, `dropped` after a few cases, or `unusable`."""
    scores: dict[str, Running]
    """Empty for a draft that was not tried on all the search's cases."""
    calls: int
    cost_usd: float


@dataclass
class Rates:
    """How often a judge passes what the person passed, and fails what they failed."""

    true_positive_rate: Rate | None
    true_negative_rate: Rate | None

    @classmethod
    def of(cls, run: Run) -> "Rates":
        """The rates in one run of a rubric's final test."""
        agreed: dict[str, list[bool]] = {"pass": [], "fail": []}
        for label, value in zip(run.texts(USER_LABEL), run.values(AGREES), strict=True):
            if value is not None:
                agreed[label].append(bool(value))
        return cls(*(Rate.of(sum(own), len(own)) for own in agreed.values()))

    @property
    def beats_chance(self) -> bool:
        """Whether it does better than a judge that gives every answer the same verdict."""
        passes, fails = self.true_positive_rate, self.true_negative_rate
        return passes is not None and fails is not None and passes.value + fails.value > 1


@dataclass
class Improvement:
    """The end of a search. Where no draft beat the original on the open cases, none is `chosen` or tested."""

    original: Prompt
    drafts: int
    refused: Counter[str]
    noted_cases: int
    ending: str
    """Why the search ended: `limits`, `unusable` drafts, the most `rounds`, or a `perfect` score."""
    chosen: Prompt | None = None
    prompt_file: Path | None = None
    analysis: Analysis | None = None
    calls: int = 0
    cost_usd: float | None = None
    is_rubric: bool = False
    rates: list[Rates] = field(default_factory=list)
    """For a rubric that was tested: the original's, and the chosen one's."""

    @property
    def is_no_judge(self) -> bool:
        """Whether the chosen rubric does no better than chance, as one that passes everything does."""
        return bool(self.rates) and not self.rates[-1].beats_chance

    @property
    def comparisons(self) -> list[Comparison]:
        """The chosen prompt against the original, on each metric. Empty if no draft was tested."""
        return self.analysis.comparisons if self.analysis else []

    @property
    def deciding(self) -> Comparison | None:
        """The comparison on the first metric. If that returns a dict, on its key with the clearest change."""
        if not self.comparisons:
            return None
        metric = self.comparisons[0].scoreboard.metric.partition(".")[0]
        own = [each for each in self.comparisons if each.scoreboard.metric.partition(".")[0] == metric]
        return min(own, key=lambda each: (each.overall.verdict != "better", each.overall.p_value))

    @property
    def losses(self) -> list[Comparison]:
        """The metrics on which the chosen prompt is worse, or may be, on the mean or on most cases."""
        return [each for each in self.comparisons if each.overall.may_be_worse]

    @property
    def unchecked(self) -> list[Comparison]:
        """The metrics with so many unscored cases that they could hide a loss."""
        return [each for each in self.comparisons if each.is_partial]

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `unclear`. A gain that comes with a loss on another metric, or may, is `unclear`."""
        if self.deciding is None:
            return "unclear"
        verdict = self.deciding.overall.verdict
        if verdict == "better" and (self.losses or self.unchecked or self.is_no_judge):
            return "unclear"
        return verdict
