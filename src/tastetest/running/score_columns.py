"""The columns of scores that a run ends with. A metric that returns a dict shows its own only as it runs."""

from collections.abc import Mapping, Sequence

from ..core.run import MetricRecord
from ..core.trial import Score, Trial
from ..scoring.classification import Classification
from ..scoring.metric import Metric
from .binding import BoundMetric


class ScoreColumns:
    """Shared by all the variants of a command, so that they end with the same columns."""

    def __init__(self, metrics: Sequence[BoundMetric]) -> None:
        self._metrics = metrics
        self._values: dict[str, dict[str, set[float | str]]] = {bound.metric.name: {} for bound in metrics}

    def note(self, metric: Metric, scores: Mapping[str, Score]) -> None:
        """Take in what the metric gave for one trial."""
        columns = self._values[metric.name]
        for column, score in scores.items():
            # An error, or an answer that did not fit, says nothing of which columns the metric gives.
            if column != metric.name or (score.value is not None and not score.unreadable):
                seen = columns.setdefault(column, set())
                if score.value is not None:  # of a number, only its sign matters
                    seen.add(score.value if isinstance(score.value, str) else -1 if score.value < 0 else 0)

    def settle(self, trials: Sequence[Trial], judges: Mapping[str, str | None]) -> dict[str, MetricRecord]:
        """Give each answered trial a score in every column, and give the columns' records."""
        records, owners = {}, {}
        for bound in self._metrics:
            metric = bound.metric
            for column in self._values[metric.name] or [metric.name]:
                owners[column] = metric
                records[column] = MetricRecord(
                    metric.hash,
                    metric.scale_of(column),
                    judges.get(metric.name),
                    metric.code_hash or metric.hash,
                    metric.helper_rules,
                    bound.judge_saw,
                    took_returned_value=bound.took_returned_value,
                )
                if isinstance(metric, Classification):
                    records[column].classes_in, records[column].classes = metric.column, list(metric.classes)
        for trial in trials:
            if trial.scores and (trial.scores.keys() != owners.keys() or not trial.scored):
                trial.scores = {column: self._score(trial.scores, metric, column) for column, metric in owners.items()}
            for column, score in trial.scores.items():
                records[column].unreadable += score.unreadable and score.value is not None and not trial.output.crashed
        return records

    def _score(self, scores: Mapping[str, Score], metric: Metric, column: str) -> Score:
        score = scores.get(column)
        if score is None:
            score = scores.get(metric.name)
            if score is None or (score.value is not None and not score.unreadable):
                problem = f"the metric gave no '{column.removeprefix(f'{metric.name}.')}' for this row"
                return Score(None, problem, problem)
            score = score._replace(value=None)
        if score.unreadable and score.value is None:
            return metric.wrong_answer(score.reason, column, self._values[metric.name].get(column, ()))
        return score
