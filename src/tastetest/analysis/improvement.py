"""What `improve` expects before it starts, and what it found."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ..core.run import Prompt
from ..stats.sequential import evidence_needed
from .compare import Analysis, Comparison

_USUAL_CHANGE = 0.25
"""The share of pass/fail cases that a new prompt is taken to change, one way or the other."""


def smallest_gain(cases: int, look: int, metrics: int) -> float:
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
        """The metrics on which the chosen prompt is worse, on the mean or on most cases."""
        return [each for each in self.comparisons if each.overall.shows("worse")]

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
        if verdict == "better" and (self.losses or self.unchecked):
            return "unclear"
        return verdict
