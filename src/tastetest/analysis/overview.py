"""The few figures that stand for a run in a list."""

from contextlib import suppress
from statistics import fmean

from ..core.errors import UsageError
from ..core.run import Overview, OverviewScore, Run
from ..core.table import as_text, column_key
from .classes import ClassBoard, find_classes
from .pairing import PairedRun, pair, setting_columns
from .scoreboard import Scoreboard
from .stopped import may_have_stopped
from .usage import cost_per_answer, task_cost


def overview(run: Run) -> Overview:
    """Each metric's mean, a classifier's macro-F1, and what the run cost."""
    paired, cost = pair([run]), task_cost(run)
    scores = [_score(metric, paired) for metric in run.metrics]
    if columns := find_classes([run]):
        board = ClassBoard(columns, paired)
        (own,) = board.runs
        guesses = board.guesses(own) if own.unscored < len(own.values) else {}
        scores.append(OverviewScore(board.metric, board.answers(guesses).macro_f1 if guesses else None, own.unscored))
    return Overview(
        rows=len(run.trials),
        errors=sum(bool(trial.error) for trial in run.trials),
        cost_usd=cost.usd,
        cost_per_answer=cost_per_answer(run).usd,
        cost_is_partial=cost.is_partial,
        settings=settings_of(run),
        scores=scores,
        may_have_stopped=may_have_stopped(run),
    )


def settings_of(run: Run) -> dict[str, str]:
    """The model, the prompt's name and each other setting, as the record or else the first row has them."""
    record = run.record
    settings = {"model": record.model or "", "prompt": record.prompt or ""}
    settings |= {name: as_text(value) for name, value in record.variant.items()}
    for column in setting_columns(run):
        name = column_key(column) if column_key(column) in ("model", "prompt") else column
        for cell in filter(None, map(as_text, run.values(column, slice(1)))):
            settings[name] = cell
    return settings


def _score(metric: str, paired: list[PairedRun]) -> OverviewScore:
    try:
        board = Scoreboard(metric, paired)
    except UsageError:  # such as labels, with nothing to say which of them pass
        return OverviewScore(metric, None, paired[0].run.texts(metric).count(""))
    (scores,) = board.runs
    by_case, lower_is_better = scores.by_case(), None
    with suppress(UsageError):  # its name leaves the direction open
        lower_is_better = board.direction < 0
    mean = fmean(by_case.values()) if by_case else None
    size = max(abs(board.low), abs(board.high))
    return OverviewScore(metric, mean, scores.unscored, lower_is_better, board.pass_fail, size)
