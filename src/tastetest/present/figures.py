"""Scores, changes, costs and times as text, and what is needed to read one run's score."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..analysis.pairing import questions_of
from ..analysis.scoreboard import Difference, Mean, Reliability, Scoreboard, ScoredRun, reliability
from ..analysis.usage import Cost, cost_per_answer, latency
from ..core.errors import listed
from ..core.run import Run
from .blocks import MOST_GROUPS, Block, Grid, case_list, number_text, places_for, plural, price_text

if TYPE_CHECKING:  # `list` imports this file, and does not need the code that reads labels
    from ..analysis.classes import ClassBoard, ClassFigures

_UNITS = {"steps": "steps", "input_tokens": "tokens", "output_tokens": "tokens", "latency_s": "s", "first_token_s": "s"}
_TIMES = ("latency_s", "first_token_s")
_WEAKEST_SHOWN = 15
_CONFUSIONS_SHOWN = 5


def score_text(scoreboard: Scoreboard, value: float | None = None, *others: float | None) -> str:
    """A score or a mean: a percentage for pass/fail, and else a number with as many places as its scale needs.

    With `others`, which it would be under other readings of the answers, it is a range.
    """
    if value is not None and scoreboard.usage and not scoreboard.pass_fail:
        return _amount(scoreboard, value, unit=True)
    text = number_text(value, *others, pass_fail=scoreboard.pass_fail, size=_size(scoreboard))
    # "hallucinated 93%" would say the opposite of what is meant.
    if value is not None and scoreboard.labelled and scoreboard.scale.lower_is_better:
        text += " passing"
    return text


def figure_text(scoreboard: Scoreboard, mean: Mean | None) -> str:
    """A run's figure, which is a range if answers may be misread."""
    return score_text(scoreboard, mean.value, mean.if_right, mean.if_wrong) if mean else score_text(scoreboard)


def mean_text(scoreboard: Scoreboard, mean: Mean) -> str:
    """A run's figure with its interval."""
    low, high = mean.interval
    interval = f"{score_text(scoreboard, low)} to {score_text(scoreboard, high)}"
    return f"{figure_text(scoreboard, mean)} (95% interval {interval})"


def change_text(scoreboard: Scoreboard, change: float | None, *, signed: bool = True, unit: bool = True) -> str:
    """A difference between scores. For pass/fail it is in percentage points, which `unit` says."""
    if change is None:
        return "-"
    sign = "+" if signed else ""
    change += 0.0  # turns -0.0 into 0.0
    if scoreboard.usage and not scoreboard.pass_fail:
        if change < 0:
            sign = "-"
        return sign + _amount(scoreboard, abs(change), unit=unit)
    if not scoreboard.pass_fail:
        return f"{change:{sign}.{places_for(_size(scoreboard))}f}"
    points = f"{change * 100:{sign}.1f}"
    return f"{points} points" if unit else points


def difference_text(scoreboard: Scoreboard, result: Difference, *, unit: bool = True) -> str:
    """The change from the base's mean to the candidate's, which is a range if it rests on how answers are read."""
    low, high = result.difference_range or (result.difference, result.difference)
    start, end = change_text(scoreboard, low, unit=False), change_text(scoreboard, high, unit=False)
    text = change_text(scoreboard, high, unit=unit)
    return text if start == end else f"{start} to {text}"


def side_texts(scoreboard: Scoreboard, result: Difference) -> tuple[str, str]:
    """The base's mean and the candidate's."""
    means = (result.base_mean, result.candidate_mean), result.if_right, result.if_wrong
    before, after = zip(*filter(None, means), strict=True)
    return score_text(scoreboard, *before), score_text(scoreboard, *after)


def means_text(scoreboard: Scoreboard, result: Difference) -> str:
    """From the base's mean to the candidate's."""
    return " to ".join(side_texts(scoreboard, result))


def medians_text(scoreboard: Scoreboard, result: Difference) -> str:
    """From the base's median to the candidate's, which scores with no range have."""
    before, after = result.medians or (None, None)
    return f"median {score_text(scoreboard, before)} to {score_text(scoreboard, after)}"


def most_cases_text(scoreboard: Scoreboard, result: Difference) -> str:
    """Which way more cases went, as in `better on more cases (14 to 3)`."""
    gains, losses = result.most_cases_counts
    words = ("better", "worse")
    if scoreboard.direction < 0 and scoreboard.usage in _TIMES:
        words = ("faster", "slower")
    elif scoreboard.direction < 0 and scoreboard.usage == "cost_usd":
        words = ("cheaper", "dearer")
    most, fewest = max(gains, losses), min(gains, losses)
    share = "most" if result.medians and 2 * most > (result.clusters or result.n) else "more"
    units = "clusters" if result.clusters else "cases"
    return f"{words[gains < losses]} on {share} {units} ({most:,} to {fewest:,})"


def interval_text(scoreboard: Scoreboard, result: Difference) -> str:
    """The two ends of a difference's interval."""
    if result.interval is None:
        return "-"
    low, high = result.interval
    return f"{change_text(scoreboard, low, unit=False)} to {change_text(scoreboard, high, unit=False)}"


def _amount(scoreboard: Scoreboard, amount: float, *, unit: bool) -> str:
    """Usage in its own unit. A cost has three figures, however small it is."""
    if scoreboard.usage == "cost_usd":
        places = 2 - math.floor(math.log10(amount)) if amount > 0 else 2
        return f"${amount:,.{min(max(places, 2), 10)}f}"
    name = _UNITS[scoreboard.usage or ""]
    places = 2
    if name == "tokens":
        places = 1
    elif name == "s" and scoreboard.high < 1:
        places = 4
    text = f"{amount:,.{places}f}"
    if unit:
        text += f" {name}"
    return text


def _size(scoreboard: Scoreboard) -> float:
    return max(abs(scoreboard.low), abs(scoreboard.high))


def cost_per_thousand(run: Run) -> Cost:
    """The cost of 1,000 answers, the unit in which runs' costs are shown."""
    cost = cost_per_answer(run)
    if cost.usd is None:
        return cost
    return Cost(cost.usd * 1000, cost.is_partial)


def cost_text(run: Run) -> str:
    """The cost of 1,000 answers."""
    return price_text(cost_per_thousand(run))


def latency_text(run: Run) -> str:
    """The median time of an answer."""
    times = latency(run)
    return f"{times.median:.2f} s" if times else "unknown"


def macro_f1_line(board: ClassBoard, scores: ScoredRun) -> str:
    """Macro-F1 with its interval, and how many classes it is the mean of."""
    mean = board.overall(scores)
    if mean is None:
        return f"{board.metric}: 0 of {len(scores.values)} scored"
    count = len(board.by_class(scores))
    noun = "class" if count == 1 else "classes"
    line = f"{board.metric}: {mean_text(board, mean)}, over {count} {noun}"
    if scores.unscored:
        line += f", with {plural(scores.unscored, 'unscored row')} counted as wrong"
    return line


def describe_classes(board: ClassBoard, scores: ScoredRun) -> Iterator[Block]:
    """Each class, or the weakest of many, and then the commonest confusions."""
    classes = class_table(board, scores)
    shown = classes.rows if len(classes.rows) <= MOST_GROUPS else classes.rows[:_WEAKEST_SHOWN]
    yield Grid(classes.header, shown)
    if len(shown) < len(classes.rows):
        yield f"These are the weakest {len(shown)} of {len(classes.rows)}. `tastetest view` has them all."
    confusions = board.confusions(scores)[:_CONFUSIONS_SHOWN]
    if confusions:
        yield "The commonest mistakes:"
        rows = [[each.true, each.predicted or "(no class)", f"{each.count:,}"] for each in confusions]
        yield Grid(["true class", "taken for", "times"], rows)


def _class_readings(board: ClassBoard, scores: ScoredRun) -> dict[str, list[ClassFigures]]:
    """Each class's figures as they stand, and then under each other reading of the answers."""
    by_name = defaultdict(list)
    readings = list(map(board.by_class, board.readings(scores)))
    if board.misread(scores):
        readings.append(board.by_class(scores, at_lowest=True))
    for each in chain.from_iterable(readings):
        by_name[each.name].append(each)
    return by_name


def class_table(board: ClassBoard, scores: ScoredRun) -> Grid:
    """A table of each class's precision, recall and F1, the weakest first."""
    rows = []
    for name, readings in _class_readings(board, scores).items():
        precision = number_text(*(each.precision for each in readings), pass_fail=True)
        recall = number_text(*(each.recall for each in readings), pass_fail=True)
        f1 = number_text(*(each.f1 for each in readings), pass_fail=False)
        rows.append([name, f"{readings[0].cases:,}", precision, recall, f1])
    return Grid([board.columns.truth, "cases", "precision", "recall", "F1"], rows)


def classes_json(board: ClassBoard, scores: ScoredRun) -> dict[str, Any]:
    """One run's entry under `classifiers` in the JSON of `compare`."""
    mean = board.overall(scores)
    classes = []
    for given, *others in _class_readings(board, scores).values():
        classes.append(asdict(given))
        if board.misread(scores):
            for figure in ("precision", "recall", "f1"):
                values = [value for each in (given, *others) if (value := getattr(each, figure)) is not None]
                classes[-1][f"{figure}_range"] = [min(values), max(values)] if values else None
    return {
        "name": scores.run.name,
        "column": board.columns.truth,
        "macro_f1": mean.value if mean else None,
        "if_right": mean.if_right if mean else None,
        "if_wrong": mean.if_wrong if mean else None,
        "interval": mean.interval if mean else None,
        "unscored": scores.unscored,
        "classes": classes,
        "confusions": list(map(asdict, board.confusions(scores))),
    }


def describe_reliability(subject: str, result: Reliability, questions: Mapping[Hashable, str]) -> Iterator[str]:
    """pass^k and the flaky cases. `subject` is the name of the metric, or of the run."""
    low, high = result.rate.interval
    always = number_text(result.rate.value, result.rate.if_right, result.rate.if_wrong, pass_fail=True)
    once = number_text(result.any_rate, result.any_rate_if_right, result.any_rate_if_wrong, pass_fail=True)
    yield (
        f"{subject} passes all {result.k} repeats in {always} of cases "
        f"(pass^{result.k}; 95% interval {low:.1%} to {high:.1%}), "
        f"and at least one in {once} (pass@{result.k})."
    )
    if result.flaky:
        yield f"{subject} is flaky on {plural(len(result.flaky), 'case')}: {case_list(result.flaky, questions)}"


def reliability_json(result: Reliability | None) -> dict[str, Any] | None:
    """One run's entry under `pass_k` in the JSON of `compare`."""
    if result is None:
        return None
    return {
        "k": result.k,
        "rate": result.rate.value,
        "interval": result.rate.interval,
        "any_rate": result.any_rate,
        "flaky": result.flaky,
    }


def metric_lines(scoreboard: Scoreboard) -> Iterator[str]:
    """The mean of a scoreboard's only run, with how much went unscored. Macro-F1 has `macro_f1_line` instead."""
    (scores,) = scoreboard.runs
    metric, rows = scoreboard.metric, len(scores.values)
    scored = f"{rows - scores.unscored} of {rows} scored"
    mean = scoreboard.overall(scores)
    if mean is None:
        yield f"{metric}: {scored}"
        return
    figure = mean_text(scoreboard, mean)
    if scores.unscored and scoreboard.usage:
        yield f"{metric}: only {scored}. On those, {figure}"
    elif scores.unscored:
        means = []
        for reading in scoreboard.readings(scores):
            means += [fmean(reading.by_case(unscored=end).values()) for end in (scoreboard.low, scoreboard.high)]
        low, high = score_text(scoreboard, min(means)), score_text(scoreboard, max(means))
        yield f"{metric}: only {scored}. Over all rows it lies from {low} to {high}; on those scored, {figure}"
    elif mean.cases < rows:
        yield f"{metric}: {figure}, {scored}, {plural(mean.cases, 'case')}"
    else:
        yield f"{metric}: {figure}, {scored}"
    rate = scoreboard.pass_rate(scores)
    if rate:
        interval = f"95% interval {rate.interval[0]:.1%} to {rate.interval[1]:.1%}"
        share = number_text(rate.value, rate.if_right, rate.if_wrong, pass_fail=True)
        yield f"{metric} pass rate at {scoreboard.scale.pass_at:g}: {share} ({interval})"
    repeated = reliability(scoreboard, scores)
    if repeated:
        yield from describe_reliability(metric, repeated, questions_of([scores]))
    yield from what_passes(scoreboard)


def label_values(scoreboard: Scoreboard) -> dict[str, float]:
    """1 for each label that passes and 0 for the others. Empty for a metric of numbers."""
    if not any(each.labelled for each in scoreboard.runs):
        return {}
    metric, scale = scoreboard.metric, scoreboard.scale
    cells: set[str] = set()
    for each in scoreboard.runs:
        if each.labelled:
            cells.update(each.run.texts(metric))
    values = scale.label_values(metric, filter(scale.is_score, cells))
    return dict(sorted(values.items()))


def what_passes(scoreboard: Scoreboard) -> Iterator[str]:
    """Say which labels pass and which fail, if the user chose them."""
    if not (scoreboard.scale.passing or scoreboard.scale.lower_is_better):
        return
    values = label_values(scoreboard)
    if values:
        passing = [label for label, value in values.items() if value == 1]
        failing = [label for label, value in values.items() if value == 0]
        yield f"On {scoreboard.metric}, passing: {listed(passing) or '(none)'}. Failing: {listed(failing) or '(none)'}."


def unit_text(column: str, clusters: int, cases: int) -> str:
    """Say that the tests and intervals count clusters, and not cases."""
    return f"The unit is the {column}: {plural(cases, 'case')} in {plural(clusters, 'cluster')}."
