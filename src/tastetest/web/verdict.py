"""The page's data for its first screen: the conclusion, and the figures behind it. `static/verdict.js` draws it."""

from dataclasses import replace
from statistics import median
from typing import Any

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.pairing import cases_by_group
from ..analysis.scoreboard import Difference, Scoreboard, ScoredRun
from ..analysis.usage import latency
from ..core.run import Run
from ..present import gate
from ..present.blocks import as_prompt_text, dollars, p_text
from ..present.comparison import (
    NOT_SET,
    caveats,
    dataset_changes,
    differences,
    reliability_lines,
    runs_in_table,
    runs_table,
)
from ..present.conclusion import conclusion
from ..present.figures import (
    change_text,
    class_table,
    cost_per_thousand,
    cost_text,
    difference_text,
    figure_text,
    latency_text,
    metric_lines,
    most_cases_text,
    score_text,
)
from ..present.judges import labelled_cases
from ..present.race import race_place
from ..present.verdict import Claim, headline, margin_text, uncertainty
from ..store.runs import lost_record
from .cases import confusion_name
from .library import Corrected, Selection

_CONFUSIONS_SHOWN = 50


def verdict_data(selection: Selection, corrected: Corrected | None = None) -> dict[str, Any]:
    """The data of the first screen. `corrected` is the same comparison under `--truth`, if the labels allow one."""
    runs = [each.run for each in selection.runs]
    data: dict[str, Any] = {
        "runs": [_run(run) for run in runs],
        "cases": len(selection.cases),
        "differences": [*differences(runs).items(), *_race_marks(runs)],
        "gate": None,
        "warnings": list(filter(None, (lost_record(run.path) for run in runs if run.path))),
    }
    data["warnings"] += selection.label_warnings()
    if selection.failures is not None:
        data["gate"] = gate.reasons(selection.failures)
    analysis = selection.analysis
    if analysis is None:
        problem = _claim(selection, Claim(selection.problem, "note"))
        return data | {"claims": [problem], "metrics": [], "classes": []}
    claims = conclusion(analysis)
    if corrected:
        claims = _with_correction(claims, corrected, is_judge_first=corrected.by_judge is analysis)
    return data | {
        "claims": [_claim(selection, claim) for claim in claims],
        "table": _table(selection, analysis),
        "datasetChanges": _dataset_changes(analysis),
        "by": analysis.by,
        "metrics": [_metric(analysis, scoreboard) for scoreboard in analysis.scoreboards],
        "price": _price(selection, analysis),
        "classes": _classes(analysis.classes),
    }


def _table(selection: Selection, analysis: Analysis) -> dict[str, Any] | None:
    """The runs down, and metrics, cost and latency across. None where one chart of scores says as much."""
    runs = len(analysis.runs)
    if runs == 1 or (runs == 2 and len(analysis.scoreboards) == 1):
        return None
    grid = runs_table(analysis)
    return {"header": grid.header, "rows": grid.rows, "runs": list(map(selection.place_of, runs_in_table(analysis)))}


def _dataset_changes(analysis: Analysis) -> list[str]:
    lines: list[str] = []
    for comparison in analysis.comparisons:
        lines += dataset_changes(comparison, analysis.questions)
    return list(dict.fromkeys(lines))


def _race_marks(runs: list[Run]) -> list[tuple[str, list[str]]]:
    """One more column beside the settings that differ, if any run was in a race."""
    places = [race_place(run.record) for run in runs]
    if not any(places):
        return []
    return [("race", [place or NOT_SET for place in places])]


def _with_correction(claims: list[Claim], corrected: Corrected, *, is_judge_first: bool) -> list[Claim]:
    """Add what the labels say to the claims: second if it agrees with the judge, and else first."""
    correction = corrected.by_labels.scoreboards[0].correction
    assert correction
    lead, by_judge = conclusion(corrected.by_labels)[0], conclusion(corrected.by_judge)[0]
    by_labels = replace(lead, text=f"Corrected by your labels on {labelled_cases(correction)}. {lead.text}", show="")
    if lead.tone == by_judge.tone and _run_name(lead) == _run_name(by_judge):
        return [claims[0], by_labels, *claims[1:]]
    others = claims[1:] if is_judge_first else claims
    return [by_labels, replace(by_judge, text=f"By the judge alone. {by_judge.text}", tone="note"), *others]


def _run_name(claim: Claim) -> str:
    return claim.run.name if claim.run else ""


def _run(run: Run) -> dict[str, Any]:
    return {
        "name": run.name,
        "eval": run.record.eval,
        "model": run.record.model,
        "prompt": as_prompt_text(run.record.prompt_text) or None,
        "cost": cost_text(run),
        "latency": latency_text(run),
    }


def _claim(selection: Selection, claim: Claim) -> dict[str, Any]:
    cases = {
        "in": _run_name(claim),
        "metric": _column(selection.analysis, claim.metric),
        "group": claim.group,
        "show": claim.show,
    }
    return {"text": claim.text, "tone": claim.tone, "cases": cases}


def _column(analysis: Analysis | None, metric: str) -> str:
    """The column that holds each case's score on a metric. That of macro-F1 is accuracy."""
    if analysis:
        for board in analysis.scoreboards:
            if board.metric == metric:
                return board.score_column
    return metric


def _metric(analysis: Analysis, board: Scoreboard) -> dict[str, Any]:
    """One metric's chart: a row for each run, the axis that they share, and the categories."""
    comparisons = [each for each in analysis.comparisons if each.scoreboard is board]
    by_median = _is_by_median(comparisons)
    rows = []
    ends: list[float] = []
    for scores, comparison in zip(board.runs, [None, *comparisons], strict=True):
        row = _score(analysis, board, scores, comparison)
        rows.append(row)
        if by_median:
            row |= _median(board, scores)
        ends += row["interval"] or ()
    if len(ends) < 4:  # with fewer than two runs to set side by side, the scale is what gives a score its meaning
        ends += [board.low, board.high]
    return {
        "name": board.metric,
        "column": board.score_column,
        "lowerIsBetter": board.direction < 0,
        "byMedian": by_median,
        "axis": _axis(board, min(ends), max(ends)),
        "runs": rows,
        "caption": _caption(board, comparisons),
        "groups": _groups(analysis, board, comparisons),
    }


def _is_by_median(comparisons: list[Comparison]) -> bool:
    """Whether the scores have no range, so that nothing is claimed of their mean."""
    return any(each.overall.medians for each in comparisons)


def _median(board: Scoreboard, scores: ScoredRun) -> dict[str, Any]:
    """What takes the place of the mean in a run's row."""
    values = scores.by_case().values()
    if not values:
        return {}
    middle = median(values)
    return {"value": middle, "interval": (middle, middle), "text": score_text(board, middle), "intervalText": ""}


def _caption(board: Scoreboard, comparisons: list[Comparison]) -> str:
    if board.correction:
        return "The scores are corrected by your labels. The cases gained, lost and failed are as the judge has them."
    if any(each.overall.n < each.cases for each in comparisons):
        return "Each score is over that run's own scored cases. Each change is over those that the base has scored too."
    return ""


def _axis(board: Scoreboard, low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "lowText": score_text(board, low), "highText": score_text(board, high)}


def _score(analysis: Analysis, board: Scoreboard, scores: ScoredRun, comparison: Comparison | None) -> dict[str, Any]:
    """One run's row in a metric's chart. The base has no `comparison`."""
    row: dict[str, Any] = {
        "value": None,
        "interval": None,
        "text": score_text(board, None),
        "intervalText": "",
        "unscored": scores.unscored,
        "notes": [],
    }
    mean = board.overall(scores)
    if mean:
        low, high = mean.interval
        row["value"] = mean.value
        row["interval"] = mean.interval
        row["text"] = figure_text(board, mean)
        row["intervalText"] = f"{score_text(board, low)} to {score_text(board, high)}"
    if len(board.runs) == 1 and board.has_case_scores:
        row["notes"] = list(metric_lines(board))[1:]  # the first line is the mean, which the row already shows
    if comparison is None:
        return row
    notes = [headline(comparison), *caveats(comparison), *reliability_lines(comparison, analysis)]
    if comparison.no_worse is not None:
        row["margin"] = {"isShown": comparison.no_worse, "text": margin_text(comparison)}
        notes = [note for note in notes if note != row["margin"]["text"]]
    if not comparison.overall.n:
        return row | {"notes": notes}
    moved = {"gains": len(comparison.gained), "regressions": len(comparison.lost)}
    return row | {"notes": notes, "change": _change(board, comparison.overall) | moved}


def _change(board: Scoreboard, result: Difference) -> dict[str, Any]:
    """A change, with the stronger of the two statements: on the mean, or else on most cases."""
    verdict = said = result.verdict
    text = difference_text(board, result, unit=False)
    evidence = uncertainty(board, result, p_text(result.p_adjusted)) if result.n else ""
    if result.medians:
        text = change_text(board, result.medians[1] - result.medians[0], unit=False)
    if result.rests_on_most_cases:
        verdict, said = result.most_cases, most_cases_text(board, result)
        if not result.medians:
            evidence = f"{said}, {p_text(result.most_cases_p_adjusted)}. The mean is not settled: {evidence}"
    return {
        "verdict": verdict,
        "said": said,
        "text": text,
        "evidence": evidence,
        "size": (result.difference or 0) * board.direction / board.span,
    }


def _groups(analysis: Analysis, board: Scoreboard, comparisons: list[Comparison]) -> list[dict[str, Any]]:
    """A row for each category: clear losses, clear gains, then the rest by loss. For one run, the weakest first."""
    if not board.has_group_verdicts or not all(each.groups for each in comparisons):
        return []
    members = cases_by_group(analysis.group_of)
    if len(members) < 2:
        return []
    by_median = _is_by_median(comparisons)
    rows, order = {}, {}
    for group, keys in members.items():
        changes = [_change(board, each.groups.get(group, Difference())) for each in comparisons]
        cells, means = [], []
        for scores, change in zip(board.runs, [None, *changes], strict=True):
            by_case = scores.by_case()
            values = [by_case[key] for key in keys if key in by_case]
            figures = [median(values)] if by_median and values else board.means_on(scores, keys)
            means.append(figures[-1] if figures else None)
            cells.append({"text": score_text(board, *figures), "scored": len(values), "change": change})
        verdicts = {change["verdict"] for change in changes}
        rows[group] = {"name": group, "cases": len(keys), "moved": bool(verdicts - {"unclear"}), "runs": cells}
        if changes:
            merit = min(change["size"] for change in changes)
        elif means[0] is None:
            merit = board.worst * board.direction
        else:
            merit = means[0] * board.direction
        order[group] = ("worse" not in verdicts, "better" not in verdicts, merit)
    return [rows[group] for group in sorted(rows, key=lambda group: order[group])]


def _price(selection: Selection, analysis: Analysis) -> dict[str, Any] | None:
    """The plot of quality against cost, or against latency where nothing costs anything, as with local models."""
    ranks = analysis.ranking
    costs = [cost_per_thousand(rank.run) for rank in ranks]
    amounts = [cost.usd for cost in costs]
    by_cost = any(amounts)
    if not by_cost:
        latencies = [latency(rank.run) for rank in ranks]
        amounts = [times.median if times else None for times in latencies]
    known = [amount for amount in amounts if amount is not None]
    if len(known) < 2 or not any(known):
        return None
    points = []
    ends: list[float] = []
    for rank, amount, cost in zip(ranks, amounts, costs, strict=True):
        ends += rank.mean.interval
        points.append(
            {
                "run": selection.place_of(rank.run),
                "x": amount,
                "y": rank.mean.value,
                "interval": rank.mean.interval,
                "isPartial": by_cost and cost.is_partial,
            }
        )
    board = analysis.scoreboards[0]
    worst, best = min(ends), max(ends)
    if board.direction < 0:
        worst, best = best, worst
    most = max(known)
    if by_cost:
        title, most_text = "cost per 1,000 answers", dollars(most)
    else:
        title, most_text = "median latency", f"{most:.2f} s"
    return {
        "of": title,
        "metric": board.metric,
        "x": {"low": 0, "high": most, "lowText": "0", "highText": most_text},
        "lowerIsBetter": board.direction < 0,
        "y": _axis(board, worst, best),
        "points": points,
    }


def _classes(board: ClassBoard | None) -> list[dict[str, Any]]:
    """For each run of a classifier, its table of classes and its commonest confusions."""
    if board is None:
        return []
    by_run = []
    for scores in board.runs:
        table = class_table(board, scores)
        confusions = []
        for each in board.confusions(scores)[:_CONFUSIONS_SHOWN]:
            name = confusion_name(each.true, each.predicted)
            confusions.append({"true": each.true, "predicted": each.predicted, "count": each.count, "name": name})
        by_run.append({"header": table.header, "rows": table.rows, "confusions": confusions})
    return by_run
