"""The gate's verdict in words."""

from collections.abc import Sequence
from typing import Any

from ..analysis.compare import Comparison
from ..analysis.gate import Failure, Fault, PastFloor
from ..core.errors import listed
from .blocks import Block, Heading, plural
from .figures import score_text
from .verdicts import headline


def describe(failures: Sequence[Failure]) -> list[Block]:
    """Whether the gate passed, and why not."""
    if not failures:
        return [Heading("The gate passed: no regression was shown.")]
    return [Heading("The gate failed."), *reasons(failures)]


def as_json(failures: Sequence[Failure]) -> dict[str, Any]:
    """The value of `gate` in the JSON of `compare`."""
    return {"passed": not failures, "failures": reasons(failures)}


def reasons(failures: Sequence[Failure]) -> list[str]:
    """A sentence for each failure. One that holds for several metrics is said once."""
    sentences = (
        _past_floor(failure) if isinstance(failure, PastFloor) else _fault(failure.comparison, failure.fault)
        for failure in failures
    )
    return list(dict.fromkeys(sentences))


def _past_floor(failure: PastFloor) -> str:
    mean, floor = (score_text(failure.scoreboard, value) for value in (failure.mean, failure.floor))
    return f"{failure.run.name} has {failure.scoreboard.metric} {mean}, past the floor of {floor}."


def _fault(comparison: Comparison, fault: Fault) -> str:
    run, metric = comparison.candidate.run, comparison.scoreboard.metric
    match fault:
        case Fault.WORSE | Fault.NOTHING_TO_COMPARE:
            return headline(comparison)
        case Fault.WORSE_IN_A_GROUP:
            worse = [group for group, result in comparison.groups.items() if result.verdict == "worse"]
            return f"{run.name} is worse on {metric} in: {listed(worse)}."
        case Fault.UNSCORED:
            return f"{run.name} has {plural(comparison.candidate.unscored, 'row')} unscored on {metric}."
        case Fault.MISSING_CASES:
            return f"{run.name} is missing {plural(comparison.base.unmatched, 'case')} that the base has."
        case Fault.STOPPED_EARLY:
            sentence = f"{run.name} stopped early, so a regression in any one category could be hidden."
            if run.record.groups_not_run:
                sentence += f" It never saw: {listed(run.record.groups_not_run)}."
            return sentence
