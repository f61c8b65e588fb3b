"""A comparison for scripts to read. The keys are a contract."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.gate import Failure
from ..analysis.ranking import Rank, cheapest
from ..analysis.usage import cost_per_answer, latency
from . import gate
from .classes import classes_json
from .reliability import reliability_json
from .scores import label_values
from .truth import truth_json


def comparison_json(analysis: Analysis, failures: Sequence[Failure] | None = None) -> dict[str, Any]:
    """What `compare --json` prints. `failures` is None where no gate was asked for."""
    thrifty = analysis.race.cheapest if analysis.race else cheapest(analysis.ranking)
    result: dict[str, Any] = {
        "comparisons": list(map(_comparison, analysis.comparisons)),
        "ranking": list(map(_rank, analysis.ranking)),
        "cheapest": thrifty.run.name if thrifty else None,
    }
    if analysis.race:
        result["race"] = analysis.race.as_dict()
    if board := analysis.classes:
        result["classifiers"] = [classes_json(board, scores) for scores in board.runs]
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
        "higher_is_better": comparison.scoreboard.direction > 0,
        "test": _test(comparison),
        "labels": label_values(comparison.scoreboard),
        "cluster": comparison.cluster,
        "clusters": comparison.clusters,
        "unscored": {"base": base.unscored, "candidate": candidate.unscored},
        "unmatched": {"base": base.unmatched, "candidate": candidate.unmatched},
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


def _test(comparison: Comparison) -> str | None:
    if comparison.uncorrected:
        return "corrected by labels"
    if isinstance(comparison.scoreboard, ClassBoard):
        return "permutation" if comparison.is_tested else None
    return "anytime-valid" if comparison.sequential else "sign-flip"


def _rank(rank: Rank) -> dict[str, Any]:
    times, cost, race = latency(rank.run), cost_per_answer(rank.run), rank.run.record.race
    return {
        "name": rank.run.name,
        "n": rank.mean.cases,
        "mean": rank.mean.value,
        "interval": rank.mean.interval,
        "shown_worse": rank.shown_worse,
        "could_be_worse_by": rank.could_be_worse_by,
        "dropped": {"by": race.dropped_by, "after": race.after} if race and race.dropped_by else None,
        "cost_usd_per_row": cost.usd,
        "cost_is_partial": cost.is_partial,
        "latency_s_p50": times.median if times else None,
    }
