"""Whether runs were graded in the same way, without which their scores cannot be compared."""

from collections.abc import Sequence
from itertools import combinations

from ..core.call import split_reasoning
from ..core.errors import UsageError, listed
from ..core.run import MetricRecord, Run
from .scoreboard import METRIC_FIX
from .usage import find_metric

_RESCORE = "Score them all with one grader, which calls no model under test: `evals.py score FILE"


def check_same_grader(runs: Sequence[Run], metric: str, *, trusted: bool = False) -> None:
    """Refuse runs that lack the metric, or that it graded in different ways. `trusted` is `--same-grader`."""
    records = []
    for run in runs:
        column = find_metric(run, metric) or run.require(metric, METRIC_FIX)
        if record := run.record.metrics.get(metric) or run.record.metrics.get(column):
            records.append((run, record))
    if trusted:
        return
    judges = {record.judge_model: run.name for run, record in records if record.judge_model}
    if len(judges) > 1:
        who = "; ".join(f"{name} by {judge}" for judge, name in judges.items())
        raise UsageError(f"'{metric}' was graded by different judges ({who}). {_RESCORE} --judge-model M`.")
    recorded = [(run, record) for run, record in records if record.hash]
    for (first, before), (second, after) in combinations(recorded, 2):
        between = f"between {first.name} and {second.name}"
        if not _is_same_code(before, after):
            raise UsageError(
                f"The grader '{metric}' changed {between}. {_RESCORE}`. If it still scores alike, pass --same-grader."
            )
        if helpers := sorted({name for name, _ in before.helper_rules.items() ^ after.helper_rules.items()}):
            raise UsageError(f"'{metric}' uses {listed(helpers)}, whose rules changed {between}. {_RESCORE}`.")
        if not (before.code_hash and after.code_hash) and (before.took_returned_value or after.took_returned_value):
            raise UsageError(f"'{metric}' takes a value from the task, which changed {between}. {_RESCORE}`.")
    if any(record.code_hash for _, record in recorded):
        for run, record in recorded:
            if not record.code_hash and any(split_reasoning(trial.output.text)[1] for trial in run.trials):
                raise UsageError(
                    f"{run.name} was scored with the model's reasoning as part of its answers. {_RESCORE}`."
                )


def _is_same_code(before: MetricRecord, after: MetricRecord) -> bool:
    return before.code_hash == after.code_hash if before.code_hash and after.code_hash else before.hash == after.hash
