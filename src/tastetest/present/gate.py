"""The gate's verdict in words."""

from collections.abc import Sequence
from typing import Any

from ..analysis.compare import Comparison
from ..analysis.gate import (
    AllFailToday,
    FailedComparison,
    FailingTool,
    Failure,
    Fault,
    HalfRename,
    LostGroups,
    MissingMetric,
    PastFloor,
    StoppedEarly,
    Unscored,
    WorseOnReplay,
    failing_groups,
)
from ..core.errors import listed, shorten
from ..store.files import script_name
from .blocks import Block, Heading, case_list, plural
from .figures import figure_text, means_text, score_text
from .race import stopped_reason
from .verdict import ASK_FOR_A_MARK, doubt_text, headline, margin_text, misread_in


def describe(failures: Sequence[Failure], *, has_base: bool = True, has_margin: bool = False) -> list[Block]:
    """Whether the gate passed, and why not."""
    if not failures and has_margin:
        return [Heading("The gate passed: every margin is met.")]
    if not failures:
        return [Heading(f"The gate passed: {'no regression was shown' if has_base else 'every floor is met'}.")]
    return [Heading("The gate failed."), *reasons(failures)]


def as_json(failures: Sequence[Failure]) -> dict[str, Any]:
    """The value of `gate` in the JSON of `compare`."""
    return {"passed": not failures, "failures": reasons(failures)}


def reasons(failures: Sequence[Failure]) -> list[str]:
    """A sentence for each failure. One that holds for several metrics is said once."""
    return list(dict.fromkeys(map(_reason, failures)))


def _reason(failure: Failure) -> str:
    match failure:
        case FailedComparison(comparison, fault):
            return _fault(comparison, fault)
        case WorseOnReplay(metric, lost, gained, questions):
            return (
                f"On the baseline's own replies, {plural(len(lost), 'trial')} got worse on {metric} and {gained:,} "
                f"better. That is the code, and not luck: {case_list(list(dict.fromkeys(lost)), questions)}"
            )
        case FailingTool(name, error, trials):
            return (
                f"The tool {name} now fails in {plural(trials, 'trial')} "
                f"({shorten(error, 160)}). If that is meant, accept this run."
            )
        case AllFailToday(metric):
            return (
                f"Every answer now fails {metric}, though most passed as committed, so no loss could show. "
                "Look for a rename that is only half made."
            )
        case LostGroups(metric, names, cases):
            return (
                f"The {cases:,} cases that had {listed(map(shorten, names))} and passed {metric} now all fail it. "
                "Look for a change that only some of the code, cases and metric have. If it is meant, accept this run."
            )
        case HalfRename(metric, name, is_expected):
            why = f"expects '{name}', which is not offered" if is_expected else f"gets '{name}', which no case expects"
            return (
                f"A case that passed {metric} now fails it, and {why}. "
                "Look for a rename that is only half made. If it is meant, accept this run."
            )
        case MissingMetric(run, metric):
            return (
                f"{run.name} is missing the metric {metric}, so it was not checked. Score the runs with the same "
                f"metrics (`{script_name()} score FILE`), or name those to check with --metric."
            )
        case Unscored(run, metric, rows):
            return f"{run.name} has {plural(rows, 'row')} unscored on {metric}."
        case StoppedEarly(run):
            return stopped_reason(run)
        case PastFloor(run, scoreboard, mean, floor):
            text = f"{run.name} has {scoreboard.metric} {figure_text(scoreboard, mean)}"
            if failure.is_certain:
                return f"{text}, past the floor of {score_text(scoreboard, floor)}."
            text += f", so the floor of {score_text(scoreboard, floor)} could not be checked."
            return " ".join([text, *misread_in(scoreboard, run)])


def _rests_on_reading(comparison: Comparison) -> str:
    board = comparison.scoreboard
    if board.passed_as_committed():
        return f"That rests on {doubt_text(board)}. Read the new answers, and if nothing is lost, accept this run."
    if board.misread(board.scores_of(comparison.candidate.run)):
        return f"That rests on answers that may be misread. {ASK_FOR_A_MARK}"
    return "That rests on answers of the base that may be misread. Read them, and if nothing is lost, replace the base."


def _fault(comparison: Comparison, fault: Fault) -> str:
    run, base, metric = comparison.candidate.run, comparison.base.run, comparison.scoreboard.metric
    fix = f"Run {base.name} again, on the whole dataset."
    match fault:
        case Fault.WORSE | Fault.NOTHING_TO_COMPARE:
            return headline(comparison)
        case Fault.WORSE_IN_A_GROUP:
            worse = failing_groups(comparison)
            if not all(comparison.groups[group].shows("worse") for group in worse):
                return f"{run.name} may be worse on {metric} in: {listed(worse)}. {_rests_on_reading(comparison)}"
            on_mean = all(comparison.groups[group].verdict == "worse" for group in worse)
            how = "worse" if on_mean and comparison.scoreboard.has_range else "worse on more cases"
            return f"{run.name} is {how} on {metric} in: {listed(worse)}."
        case Fault.NOT_WITHIN_MARGIN:
            return margin_text(comparison)
        case Fault.MAY_BE_WORSE:
            means = means_text(comparison.scoreboard, comparison.overall)
            return f"{run.name} may be worse on {metric}: {means}. {_rests_on_reading(comparison)}"
        case Fault.NOT_TESTED:
            return (
                f"{metric} was not checked, since {run.name} or {base.name} could stop early. Run both without "
                f"{comparison.stopping_flag}, or name the metrics to check with --metric."
            )
        case Fault.MISSING_CASES:
            return f"{run.name} is missing {plural(comparison.base.unmatched, 'case')} that the base has."
        case Fault.TOO_FEW_TO_DECIDE:
            units = "clusters" if comparison.overall.clusters else "cases"
            means = means_text(comparison.scoreboard, comparison.overall)
            return f"{run.name} has a worse mean on {metric}, {means}, with too few {units} to check if that is luck."
        case Fault.TOO_FEW_PAIRS:
            return (
                f"Too few pairs to say: {base.name} has no score on {metric} for {comparison.without_base:,} of "
                f"{plural(comparison.cases_due, 'case')}. {fix}"
            )
        case Fault.TOO_FEW_PAIRS_IN_A_GROUP:
            return (
                f"Too few pairs to say in: {listed(comparison.groups_without_base)}. {base.name} has no score on "
                f"{metric} for most of the cases there. {fix}"
            )
