"""One run's score on one metric, and what is needed to read it."""

from collections.abc import Iterator
from statistics import fmean

from ..analysis.classes import ClassBoard
from ..analysis.pairing import questions_of
from ..analysis.scoreboard import Scoreboard, reliability
from ..core.errors import listed
from .blocks import plural
from .classes import macro_f1_line
from .figures import score_text
from .reliability import describe_reliability


def metric_lines(scoreboard: Scoreboard) -> Iterator[str]:
    """The mean of a scoreboard's only run, never without what went unscored."""
    (scores,) = scoreboard.runs
    if isinstance(scoreboard, ClassBoard):
        yield macro_f1_line(scoreboard, scores)
        return
    metric, rows = scoreboard.metric, len(scores.values)
    scored = f"{rows - scores.unscored} of {rows} scored"
    mean = scoreboard.overall(scores)
    if mean is None:
        yield f"{metric}: {scored}"
        return
    value, start, end = (score_text(scoreboard, number) for number in (mean.value, *mean.interval))
    figure = f"{value} (95% interval {start} to {end})"
    if scores.unscored and scoreboard.usage:
        yield f"{metric}: only {scored}. On those, {figure}"
    elif scores.unscored:
        extremes = (fmean(scores.by_case(bound).values()) for bound in (scoreboard.low, scoreboard.high))
        low, high = (score_text(scoreboard, extreme) for extreme in extremes)
        yield f"{metric}: only {scored}. Over all rows it lies from {low} to {high}; on those scored, {figure}"
    elif mean.cases < rows:
        yield f"{metric}: {figure}, {scored}, {plural(mean.cases, 'case')}"
    else:
        yield f"{metric}: {figure}, {scored}"
    if rate := scoreboard.pass_rate(scores):
        interval = f"95% interval {rate.interval[0]:.1%} to {rate.interval[1]:.1%}"
        yield f"{metric} pass rate at {scoreboard.scale.pass_at:g}: {rate.value:.1%} ({interval})"
    if repeated := reliability(scoreboard, scores):
        yield from describe_reliability(metric, repeated, questions_of([scores]))
    yield from what_passes(scoreboard)


def label_values(scoreboard: Scoreboard) -> dict[str, float]:
    """1 for each label that passes and 0 for the others. Empty for a metric of numbers."""
    if not any(each.labelled for each in scoreboard.runs):
        return {}
    metric, scale = scoreboard.metric, scoreboard.scale
    cells = {cell for each in scoreboard.runs if each.labelled for cell in set(each.run.texts(metric))}
    return dict(sorted(scale.label_values(metric, filter(scale.is_score, cells)).items()))


def what_passes(scoreboard: Scoreboard) -> Iterator[str]:
    """Where the user chose the labels that pass, which ones that leaves failing."""
    if (scoreboard.scale.passing or scoreboard.scale.lower_is_better) and (values := label_values(scoreboard)):
        passing, failing = ([label for label in values if values[label] == value] for value in (1, 0))
        yield f"On {scoreboard.metric}, passing: {listed(passing) or '(none)'}. Failing: {listed(failing) or '(none)'}."


def unit_text(column: str, clusters: int, cases: int) -> str:
    """What the tests and intervals count, where that is not the case."""
    return f"The unit is the {column}: {plural(cases, 'case')} in {plural(clusters, 'cluster')}."
