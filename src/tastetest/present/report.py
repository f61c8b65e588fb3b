"""The HTML report: one file that needs no network."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..analysis.compare import Analysis, Comparison
from ..analysis.measure import Measure, by_case
from ..analysis.pairing import case_columns
from . import verdicts
from .blocks import case_label, dollars
from .side_by_side import answer_column


def render(analysis: Analysis, gate_failures: Sequence[str] | None = None) -> str:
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
        gate_failures=gate_failures,
        scores=[_scores(analysis, measure) for measure in analysis.measures],
        group_charts=[_group_chart(comparison) for comparison in analysis.comparisons if comparison.groups],
        cost_chart=_cost_chart(analysis),
        groups=sorted(set(analysis.group_of.values())),
        cases=cases,
    )


def _percent(value: float, low: float, high: float) -> float:
    return round(100 * (value - low) / (high - low or 1), 2)


def _scores(analysis: Analysis, measure: Measure) -> dict[str, Any]:
    means = [measure.mean(list(by_case(*own).values())) for own in zip(analysis.keys, measure.rows, strict=True)]
    ends = [measure.low, measure.high, *(end for mean in means if mean for end in mean.interval)]
    bars = [
        {
            "run": run,
            "mean": mean,
            "scored": f"{len(rows) - rows.count(None):,} of {len(rows):,}",
            "at": mean and [_percent(value, min(ends), max(ends)) for value in (*mean.interval, mean.value)],
        }
        for run, mean, rows in zip(analysis.experiments, means, measure.rows, strict=True)
    ]
    return {"measure": measure, "bars": bars, "low": min(ends), "high": max(ends)}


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


def _cost_chart(analysis: Analysis) -> dict[str, Any] | None:
    """Quality against cost, or against latency where no cost is known, as for local models."""
    ranks = analysis.ranking
    spent = [rank.experiment.cost_per_row and rank.experiment.cost_per_row * 1000 for rank in ranks]
    by_cost = any(spent)
    if not by_cost:
        spent = [rank.experiment.latencies[0] if rank.experiment.latencies else None for rank in ranks]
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


def _cases(analysis: Analysis) -> dict[str, Any]:
    """Each case as [label, group, inputs, each run's trials, flags]; a trial is [answer, error, *scores]."""
    runs, metrics = analysis.experiments, [measure.name for measure in analysis.measures]
    inputs = [name for name in case_columns(runs[0], metrics) if name != analysis.by]
    flags: defaultdict[Hashable, set[str]] = defaultdict(set)
    for comparison in analysis.comparisons:
        for flag, keys in (("regression", comparison.lost), ("gain", comparison.gained)):
            for key in keys:
                flags[key].add(flag)
    cases: dict[Hashable, list[Any]] = {}
    for place, (run, own) in enumerate(zip(runs, analysis.keys, strict=True)):
        shown = [answer_column(run), "error", *(name for metric in metrics for name in (metric, f"{metric}_reason"))]
        given = list(map(run.table.get, inputs))
        for row, (key, trial) in enumerate(zip(own, zip(*map(run.table.get, shown), strict=True), strict=True)):
            if key not in cases:
                cases[key] = [
                    case_label(key),
                    analysis.group_of.get(key, ""),
                    [c[row] for c in given],
                    [[] for _ in runs],
                ]
            cases[key][3][place].append(trial)
            if any(measure.rows[place][row] is None for measure in analysis.measures):
                flags[key].add("error")
    for key, case in cases.items():
        case.append(sorted(flags.get(key, set()) | (set() if all(case[3]) else {"error"})))
    return {"runs": [run.name for run in runs], "metrics": metrics, "inputs": inputs, "cases": list(cases.values())}
