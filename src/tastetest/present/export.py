"""A comparison for scripts to read, as JSON or as one table. The keys are a contract."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..analysis.compare import Analysis, Comparison
from ..analysis.difference import cases_for_margin
from ..analysis.failures import Doubtful
from ..analysis.gate import Failure
from ..analysis.pairing import Slot, case_columns, setting_columns
from ..analysis.race import dropped_json
from ..analysis.ranking import Gap, margin_of
from ..analysis.scoreboard import Rank
from ..analysis.usage import Estimate, cost_per_answer, latency
from ..core.run import Role, Run
from ..core.table import Table
from ..store.cells import column_cells
from ..store.columns import AFTER_SCORES, FIRST_TOKEN, UNPRICED
from ..store.labels import LABEL, NOTE
from . import gate
from .conclusion import conclusion
from .figures import classes_json, label_values, reliability_json
from .judges import truth_json
from .listing import Listed, listed_run

_OPTIONAL_USAGE = (FIRST_TOKEN, "other_model", "other_cost_usd", UNPRICED)


def comparison_json(analysis: Analysis, failures: Sequence[Failure] | None = None) -> dict[str, Any]:
    """What `compare --json` prints. `failures` is None where no gate was asked for."""
    recommended = analysis.cheapest
    result: dict[str, Any] = {
        "comparisons": list(map(_comparison, analysis.comparisons)),
        "ranking": [_rank(analysis, rank) for rank in analysis.ranking],
        "not_ranked": [run.name for run in analysis.not_ranked],
        "margins": {board.metric: margin_of(board) for board in analysis.choice.grades if board.has_range},
        "cheapest": recommended.run.name if recommended else None,
        "trade_offs": [],
        "catches": [],
        "doubtful": _doubtful(analysis.doubtful),
        "conclusion": [claim.text for claim in conclusion(analysis)],
    }
    if analysis.ranking:
        best = analysis.ranking[0].run
        result["trade_offs"] = list(map(_gap, analysis.choice.trade_offs(best)))
        result["catches"] = list(map(_gap, analysis.choice.catches(best)))
    if analysis.race:
        result["race"] = analysis.race.as_dict()
    classes = analysis.classes
    if classes:
        result["classifiers"] = [classes_json(classes, scores) for scores in classes.runs]
    if failures is not None:
        result["gate"] = gate.as_json(failures)
    return result


def _comparison(comparison: Comparison) -> dict[str, Any]:
    base, candidate = comparison.base, comparison.candidate
    return {
        "base": base.run.name,
        "candidate": candidate.run.name,
        "metric": comparison.scoreboard.metric,
        **asdict(comparison.overall),
        **_margin(comparison),
        "higher_is_better": comparison.scoreboard.direction > 0,
        "test": comparison.test_name,
        "labels": label_values(comparison.scoreboard),
        "cluster": comparison.cluster,
        "clusters": comparison.clusters,
        "unscored": {"base": base.unscored, "candidate": candidate.unscored},
        "unmatched": {"base": base.unmatched, "candidate": candidate.unmatched},
        "at_worst": {"base": base.at_worst, "candidate": candidate.at_worst},
        "added": comparison.added,
        "removed": comparison.removed,
        "not_drawn": {"base": base.not_drawn, "candidate": candidate.not_drawn},
        "repeat_means": {"base": base.repeat_means, "candidate": candidate.repeat_means},
        "pass_k": {
            "base": reliability_json(base.reliability),
            "candidate": reliability_json(candidate.reliability),
        },
        "groups": [{"group": group, **asdict(result)} for group, result in comparison.groups.items()],
        "truth": truth_json(comparison),
        "gained": comparison.gained,
        "lost": comparison.lost,
    }


def _margin(comparison: Comparison) -> dict[str, Any]:
    """The keys on a margin, which are all null where none was asked."""
    board, result = comparison.scoreboard, comparison.against_margin
    supported = needed = None
    if board.margin is not None:
        supported = board.shortfall(result)
        if not comparison.no_worse:
            needed = cases_for_margin(board, result, board.margin)
    return {
        "margin": board.margin,
        "no_worse": comparison.no_worse,
        "margin_supported": supported,
        "cases_for_margin": needed,
    }


def _doubtful(doubtful: Doubtful | None) -> list[dict[str, Any]]:
    if doubtful is None:
        return []
    about = {"metric": doubtful.metric, "column": doubtful.column}
    return [{"case": case, "answer": answer, **about} for case, answer in doubtful.answers.items()]


def _gap(gap: Gap) -> dict[str, Any]:
    return {
        "metric": gap.board.metric,
        "group": gap.group or None,
        "mean": gap.result.candidate_mean,
        "rival": gap.rival.name,
        "rival_mean": gap.result.base_mean,
    }


def _rank(analysis: Analysis, rank: Rank) -> dict[str, Any]:
    times, cost = latency(rank.run), cost_per_answer(rank.run)
    means = {}
    for board in analysis.scoreboards:
        mean = board.overall(board.scores_of(rank.run))
        means[board.metric] = mean.value if mean else None
    return {
        "name": rank.run.name,
        "n": rank.mean.cases,
        "mean": rank.mean.value,
        "if_right": rank.mean.if_right,
        "if_wrong": rank.mean.if_wrong,
        "interval": rank.mean.interval,
        "shown_worse": rank.shown_worse,
        "could_be_worse_by": rank.could_be_worse_by,
        "within_margin": analysis.choice.is_within_margin(rank.run),
        "means": means,
        "dropped": dropped_json(rank.run),
        "cost_usd_per_row": cost.usd,
        "cost_is_partial": cost.is_partial,
        "latency_s_p50": times.median if times else None,
    }


def listed_json(run: Listed) -> dict[str, Any]:
    """A run as `list --json` prints it."""
    fields = asdict(run)
    fields["file"] = str(fields.pop("path"))
    fields["written"] = run.written.isoformat(timespec="seconds")
    for score in fields["scores"]:
        del score["text"]
    return fields


def run_json(run: Run) -> dict[str, Any]:
    """A saved run as `--json` prints it: what `list` has, with its calls and its latency."""
    assert run.path
    times = latency(run)
    models = list(map(asdict, run.record.models))
    return listed_json(listed_run(run.path)) | {"latency_s_p50": times.median if times else None, "models": models}


def estimate_json(estimate: Estimate) -> dict[str, Any]:
    """What `--estimate --json` prints. A cost is null where the price is not known."""
    models = []
    is_partial = estimate.unseen_task is not None or bool(estimate.stopped_at)
    for caller, spending in estimate.spending.items():
        low, high = (spending.low_usd, spending.high_usd) if spending.priced else (None, None)
        calls = round(spending.calls)
        models.append(
            {"model": caller.model, "judge": caller.is_judge, "calls": calls, "low_usd": low, "high_usd": high}
        )
        is_partial |= spending.has_tools or spending.has_hidden_input or not spending.priced
    return {"trials": estimate.trials, "models": models, "cost_is_partial": is_partial, "hosts": dict(estimate.hosts)}


def side_by_side(analysis: Analysis) -> Table:
    """One table of all the runs: the columns of the cases once, and then those of each run as `RUN:column`."""
    rows_of = {each: each.slots() for each in analysis.runs}
    all_slots: dict[Slot, int] = {}
    for rows in rows_of.values():
        all_slots.update(rows)
    lines = list(all_slots)
    base = analysis.runs[0].run

    columns: dict[str, Sequence[str]] = {}
    for name in filter(base.find, ["id", *case_columns(base, analysis.score_columns)]):
        versions = [_cells(each.run, name, rows, lines) for each, rows in rows_of.items()]
        # Each line takes its cell from the first run in which it is not blank.
        columns[name] = [next(filter(None, cells), "") for cells in zip(*versions, strict=True)]
    columns["repeat"] = [str(repeat) for _, repeat in lines]
    for each, rows in rows_of.items():
        for name in _own_columns(each.run, analysis.score_columns):
            columns[f"{each.run.name}:{name}"] = _cells(each.run, name, rows, lines)
    return Table("side by side", columns, range(len(lines)))


def _own_columns(run: Run, metrics: Sequence[str]) -> list[str]:
    """The columns that the table has for each run."""
    names = ["model", "prompt", *setting_columns(run), *run.columns_of(Role.ANSWER)]
    if "predicted" in run.columns_of(Role.EXTRA):
        names.append("predicted")
    for metric in metrics:
        names += [metric, f"{metric}_reason"]
    names += AFTER_SCORES
    names += [name for name in _OPTIONAL_USAGE if name in run.columns_of(Role.USAGE)]
    names += [LABEL, NOTE]
    return list(filter(run.find, names))


def _cells(run: Run, name: str, rows: dict[Slot, int], lines: Sequence[Slot]) -> list[str]:
    """A column of `run` in the order of `lines`, blank where the run lacks the line or the column."""
    column = run.find(name)
    if column is None:
        return [""] * len(lines)
    cells = column_cells(run, column)
    return [cells[rows[line]] if line in rows else "" for line in lines]
