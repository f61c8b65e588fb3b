"""How the calls are shared between the search and the final test."""

import math
from dataclasses import dataclass

from ...core.errors import UsageError
from .ration import Amount
from .seal import Split, Unit

FEWEST_SEALED, FEWEST_OPEN = 12, 6
_TEST_SHARE = 0.5
"""The most of the limits that the final test may take."""
_FULL_TRIES, _MANY_TRIES = 6, 12
"""How many prompts the search can try on all its cases: at least the first, and the second once it has enough cases."""
_FEWEST_DRAFTS = 2
_ENOUGH_CASES = 60
_CALLS_MARGIN, _COST_MARGIN = 1.1, 1.3


@dataclass
class Sizes:
    tested: list[Unit]
    """The sealed cases that the final test uses."""
    searched: int
    """How many open cases the search uses."""

    @property
    def tested_cases(self) -> int:
        return sum(map(len, self.tested))


def with_margin(trial: Amount) -> Amount:
    """What to keep back for a trial of the final test, where trials have so far taken `trial` on average."""
    return Amount(trial.calls * _CALLS_MARGIN, trial.cost * _COST_MARGIN)


def kept_back(split: Split, limit: Amount, pair: Amount, cases: int) -> Amount:
    """For a final test of so many cases. Where a `pair` of trials has grown too dear for that, for a smaller one."""
    pair = with_margin(pair)
    return pair * max(min(cases, limit.holds(pair) * _TEST_SHARE), sum(map(len, split.sealed[:FEWEST_SEALED])))


def share_out(split: Split, limit: Amount, trial: Amount, writing: float | None) -> Sizes:
    """A `trial` is expected to take so much, and a draft to cost `writing`. Refuses limits that are too low."""
    pair = with_margin(trial) * 2
    tested = split.sealed_within(limit.holds(pair) * _TEST_SHARE)
    drafts = Amount(cost=(writing or 0) * _FEWEST_DRAFTS)
    left = limit - pair * sum(map(len, tested)) - drafts
    trials = left.holds(trial)
    searched = min(len(split.open), int(max(min(_ENOUGH_CASES, trials / _FULL_TRIES), trials / _MANY_TRIES)))
    if len(tested) >= FEWEST_SEALED and searched >= FEWEST_OPEN:
        return Sizes(tested, searched)
    test = pair * sum(map(len, split.sealed[:FEWEST_SEALED]))
    needed = (test * (1 / _TEST_SHARE)).larger((trial * (FEWEST_OPEN * _FULL_TRIES) + drafts) * (1 / (1 - _TEST_SHARE)))
    if needed.calls >= limit.calls:
        fix = f"--max-calls {limit.calls:g} is too few. It needs at least {math.ceil(needed.calls) + 1:,}"
    else:
        fix = f"--max-cost {limit.cost:g} is too little. It needs at least about ${needed.cost * 1.1:.2g}"
    raise UsageError(f"For a search and a final test, {fix}, and several times that to show a modest gain.")
