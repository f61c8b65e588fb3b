"""What a comparison that was corrected by a person's labels rests on, in words and for scripts."""

from collections.abc import Iterator
from typing import Any

from ..analysis.compare import Comparison
from ..analysis.truth import Sample, TruthBoard
from .blocks import plural
from .figures import change_text, means_text


def labelled_cases(board: TruthBoard) -> str:
    fewest, most = (pick(sample.size for sample in board.samples.values()) for pick in (min, max))
    return plural(most, "case") if fewest == most else f"{fewest:,} to {most:,} cases"


def corrected_by(board: TruthBoard) -> str:
    cases = labelled_cases(board)
    if board.metric != board.judge.metric:
        return f"{board.metric} is your labels on {cases} of each run, carried to the rest by {board.judge.metric}."
    return f"{board.metric} alone is corrected for the judge's errors, by {board.column} on {cases} of each run."


def truth_notes(comparison: Comparison) -> Iterator[str]:
    """Nothing for a comparison that was not corrected."""
    board, alone = comparison.scoreboard, comparison.uncorrected
    if not (isinstance(board, TruthBoard) and alone):
        return
    if alone.n:
        said = f"{means_text(board.judge, alone)} ({change_text(board.judge, alone.difference)})"
        yield f"For {comparison.candidate.run.name}, {board.judge.metric} by the judge alone is {said}."
    if left_out := sum(sample.hand_picked for sample in board.samples.values()):
        yield f"Left out: {plural(left_out, 'label')} picked by hand, or past a gap that the queue fills next."
    yield "More labels narrow the interval. The cases gained and lost are the judge's, and categories get no verdict."


def truth_json(comparison: Comparison) -> dict[str, Any] | None:
    """The value of `truth` in the JSON of a comparison."""
    board, alone = comparison.scoreboard, comparison.uncorrected
    if not (isinstance(board, TruthBoard) and alone):
        return None
    sides = {"base": comparison.base.run, "candidate": comparison.candidate.run}
    samples: dict[str, Sample] = {
        side: sample for side, run in sides.items() for scores, sample in board.samples.items() if scores.run is run
    }
    return {
        "column": board.column,
        "labelled": {side: sample.size for side, sample in samples.items()},
        "hand_picked": {side: sample.hand_picked for side, sample in samples.items()},
        "uncorrected": {
            name: getattr(alone, name) for name in ("base_mean", "candidate_mean", "difference", "interval")
        },
    }
