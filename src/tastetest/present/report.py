"""The HTML report: one file that needs no network."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from ..analysis.compare import Analysis, Comparison
from ..analysis.gate import Failure
from ..analysis.pairing import case_columns
from ..analysis.scoreboard import Scoreboard
from ..analysis.usage import latency, usage_values
from ..core.run import Run
from ..core.table import as_text
from . import classes, figures, gate, verdicts
from .blocks import Grid, case_label, dollars

_CONFUSIONS_SHOWN = 20


def render(analysis: Analysis, failures: Sequence[Failure] | None = None) -> str:
    """The page. `failures` is None where no gate was asked for."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "report_files"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The cases are data for the page's script, which only ever sets them as text.
    cases = json.dumps(_cases(analysis), ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return templates.get_template("report.html").render(
        analysis=analysis,
        say=verdicts,
        show=figures,
        names=[each.run.name for each in analysis.runs],
        gate_failures=None if failures is None else gate.reasons(failures),
        scores=[_score_chart(scoreboard) for scoreboard in analysis.scoreboards],
        group_charts=[_group_chart(comparison) for comparison in analysis.comparisons if comparison.groups],
        class_tables=_class_tables(analysis),
        cost_chart=_cost_chart(analysis),
        groups=sorted(set(analysis.group_of.values())),
        cases=cases,
    )


def _percent(value: float, low: float, high: float) -> float:
    return round(100 * (value - low) / (high - low or 1), 2)


def _score_chart(scoreboard: Scoreboard) -> dict[str, Any]:
    means = {each: scoreboard.overall(each) for each in scoreboard.runs}
    ends = [scoreboard.low, scoreboard.high, *(end for mean in means.values() if mean for end in mean.interval)]
    low, high = min(ends), max(ends)
    bars = [
        {
            "run": each.run,
            "mean": mean,
            "scored": f"{len(each.values) - each.unscored:,} of {len(each.values):,}",
            "at": mean and [_percent(value, low, high) for value in (*mean.interval, mean.value)],
        }
        for each, mean in means.items()
    ]
    return {"scoreboard": scoreboard, "bars": bars, "low": low, "high": high}


def _group_chart(comparison: Comparison) -> dict[str, Any]:
    groups = verdicts.sorted_groups(comparison)
    reach = max((abs(end) for _, result in groups for end in result.interval or ()), default=1.0)
    bars = [
        {
            "group": group,
            "result": result,
            "at": result.interval and [_percent(v, -reach, reach) for v in (*result.interval, result.difference or 0)],
        }
        for group, result in groups
    ]
    return {"comparison": comparison, "bars": bars, "reach": reach}


def _class_tables(analysis: Analysis) -> dict[str, list[Grid]]:
    """For each run of a classifier, all its classes and its commonest confusions."""
    board = analysis.classes
    if board is None:
        return {}
    return {
        scores.run.name: [
            classes.class_table(board, board.by_class(scores)),
            classes.confusion_table(board, scores, _CONFUSIONS_SHOWN),
        ]
        for scores in board.runs
    }


def _cost_chart(analysis: Analysis) -> dict[str, Any] | None:
    """Quality against cost, or against latency where no cost is known, as for local models."""
    ranks = analysis.ranking
    spent = [figures.cost_per_thousand(rank.run) for rank in ranks]
    by_cost = any(spent)
    if not by_cost:
        spent = [times.median if (times := latency(rank.run)) else None for rank in ranks]
    if not any(spent):
        return None
    most = 1.15 * max(filter(None, spent))
    low, high = min(rank.mean.interval[0] for rank in ranks), max(rank.mean.interval[1] for rank in ranks)
    points = [
        {
            "rank": rank,
            "x": amount and _percent(amount, 0, most),
            "y": [_percent(value, low, high) for value in (*rank.mean.interval, rank.mean.value)],
        }
        for rank, amount in zip(ranks, spent, strict=True)
    ]
    return {
        "by_cost": by_cost,
        "points": points,
        "low": low,
        "high": high,
        "most": dollars(most) if by_cost else f"{most:.2f} s",
    }


@dataclass(slots=True)
class _Case:
    inputs: list[str]
    trials: list[list[tuple[str, ...]]]
    """For each run, its trials of this case."""


def _cases(analysis: Analysis) -> dict[str, Any]:
    """For the page's script: each case as [label, group, inputs, each run's trials, flags]."""
    runs = [each.run for each in analysis.runs]
    inputs = [name for name in case_columns(runs[0], analysis.score_columns) if name != analysis.by]
    cases: dict[Hashable, _Case] = {}
    for number, each in enumerate(analysis.runs):
        columns = list(map(each.run.texts, inputs))
        for row, (key, trial) in enumerate(zip(each.keys, _trials(each.run, analysis.score_columns), strict=True)):
            if key not in cases:
                cases[key] = _Case([cells[row] for cells in columns], [[] for _ in runs])
            cases[key].trials[number].append(trial)

    flags = _flags(analysis)
    rows = []
    for key, case in cases.items():
        if not all(case.trials):
            flags[key].add("error")
        rows.append(
            [
                case_label(key, analysis.questions),
                analysis.group_of.get(key, ""),
                case.inputs,
                case.trials,
                sorted(flags.get(key, ())),
            ]
        )
    return {"runs": [run.name for run in runs], "metrics": analysis.score_columns, "inputs": inputs, "cases": rows}


def _trials(run: Run, metrics: Sequence[str]) -> list[tuple[str, ...]]:
    """Each trial as its answer, its error, and then each metric's score and reason."""
    answers, errors = [trial.output.text for trial in run.trials], [trial.error for trial in run.trials]
    scores = [cells for metric in metrics for cells in (_score_cells(run, metric), run.texts(f"{metric}_reason"))]
    return list(zip(answers, errors, *scores, strict=True))


def _score_cells(run: Run, metric: str) -> list[str]:
    """Usage is shown as it was compared, which for cost and steps is not always what the column holds."""
    amounts = usage_values(run, metric)
    if amounts is None:
        return run.texts(metric)
    return ["" if amount is None else as_text(round(amount, 10)) for amount in amounts]


def _flags(analysis: Analysis) -> defaultdict[Hashable, set[str]]:
    """What the page can filter each case by."""
    flags = defaultdict(set)
    for comparison in analysis.comparisons:
        for key in comparison.lost:
            flags[key].add("regression")
        for key in comparison.gained:
            flags[key].add("gain")
    for scoreboard in analysis.scoreboards:
        for scores in scoreboard.runs:
            for key, value in zip(scores.keys, scores.values, strict=True):
                if value is None:
                    flags[key].add("error")
    return flags
