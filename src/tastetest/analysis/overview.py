"""The few figures that stand for a run in a list, and which earlier run it can be compared with."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..core.errors import UsageError, listed, log
from ..core.run import Overview, OverviewScore, Record, Run
from ..core.table import Table, as_text, column_key
from ..store.record import Saved, past_runs
from .classes import ClassBoard, find_classes
from .graders import check_same_grader
from .pairing import PairedRun, pair, setting_columns
from .race import may_have_stopped
from .scoreboard import Scoreboard
from .usage import cost_per_answer, task_cost


def overview(run: Run) -> Overview:
    """Each metric's mean, a classifier's macro-F1, and what the run cost."""
    paired, cost = pair([run]), task_cost(run)
    scores = [_score(metric, paired) for metric in run.metrics]
    columns = find_classes([run])
    if columns:
        board = ClassBoard(columns, paired)
        (own,) = board.runs
        figures = []
        if own.unscored < len(own.values):
            figures = [answers.macro_f1 for answers in board.each_way(own)]
        scores.append(_with_figures(OverviewScore(board.metric, None, own.unscored), figures))
    return Overview(
        rows=len(run.trials),
        cases=len(paired[0].cases),
        errors=sum(trial.has_error for trial in run.trials),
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
            if cell not in settings.get(name, "").split(" + "):  # a log may have several models
                settings[name] = cell
    return settings


def _score(metric: str, paired: list[PairedRun]) -> OverviewScore:
    try:
        board = Scoreboard(metric, paired)
    except UsageError:  # such as labels, with nothing to say which of them pass
        return OverviewScore(metric, None, paired[0].run.texts(metric).count(""))
    (scores,) = board.runs
    lower_is_better = None
    with suppress(UsageError):  # its name leaves the direction open
        lower_is_better = board.direction < 0
    size = max(abs(board.low), abs(board.high))
    score = OverviewScore(metric, None, scores.unscored, lower_is_better, board.pass_fail, size)
    return _with_figures(score, board.means_on(scores, scores.by_case()))


def _with_figures(score: OverviewScore, figures: Sequence[float]) -> OverviewScore:
    """`score` with its figure under each of `Scoreboard.readings`. There is none if nothing was scored."""
    if figures:
        score.value = figures[0]
    if len(figures) > 1:
        score.if_right = figures[1]
    if len(figures) > 2:
        score.if_wrong = figures[2]
    return score


def last_comparable(record: Record, earlier: Sequence[Saved]) -> Saved | None:
    """The last of `earlier` with the same eval, cases and grader, that neither failed nor was dropped from a race."""
    for saved in reversed(earlier):
        if _is_comparable(saved.record, record):
            return saved
    return None


def last_two(folder: Path) -> list[Path]:
    """The last two runs, the older first. If they are of different evals, the last and the last comparable one.

    Runs on a part of the dataset are skipped, unless the last two are on the same part or too few others are left.
    """
    runs = past_runs(folder)
    if len(runs) < 2:
        raise UsageError(
            f"{folder} has {'only one run' if runs else 'no runs'}, and a comparison needs two. "
            "Run the eval again, or name the files to compare."
        )
    *earlier, last = _without_trial_runs(runs)
    if earlier[-1].record.eval == last.record.eval:
        return [earlier[-1].path, last.path]
    base = last_comparable(last.record, earlier)
    if base is None:
        raise UsageError(
            f"The last run, {last.path.stem}, has no earlier one with the same eval, cases and grader. "
            "Name the runs to compare; `tastetest list` shows them."
        )
    return [base.path, last.path]


def _without_trial_runs(runs: Sequence[Saved]) -> Sequence[Saved]:
    """Leave out the runs under `--limit` or `--sample`, where `last_two` skips them, and say so."""
    before, last = runs[-2].record, runs[-1].record
    whole = [each for each in runs if not each.record.part]
    if before.dataset_hash == last.dataset_hash or len(whole) < 2:
        return runs
    if not any(each.record.eval == last.eval for each in whole):  # skipping it would report on another eval
        return runs
    since = runs[runs.index(whole[-2]) :]
    skipped = [f"{each.path.stem} ({each.record.part})" for each in since if each.record.part]
    if skipped:
        log.info(f"Skipped, for having only a part of the dataset: {listed(skipped, 3)}.")
    return whole


def _is_comparable(old: Record, new: Record) -> bool:
    if not new.dataset_hash or (old.eval, old.dataset_hash) != (new.eval, new.dataset_hash):
        return False
    if old.was_dropped:
        return False
    if not old.finished and (_variant(old) == _variant(new) or _mostly_failed(old)):
        return False
    shared = [metric for metric in new.metrics if metric in old.metrics]
    runs = [Run("", Table("", {}, ()), [], record) for record in (old, new)]
    try:
        for metric in shared:
            check_same_grader(runs, metric)
    except UsageError:
        return False
    return bool(shared)


def _variant(record: Record) -> tuple[object, ...]:
    return record.model, record.prompt, record.prompt_text, record.variant


def _mostly_failed(record: Record) -> bool:
    return record.overview is not None and 2 * record.overview.errors >= record.overview.rows
