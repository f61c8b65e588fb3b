"""With repeats: how often a case passes every time, and which cases pass only sometimes."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from .scoreboard import Mean, Scoreboard, ScoredRun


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
