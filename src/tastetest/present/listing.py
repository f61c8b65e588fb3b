"""The experiments in a folder, a line each."""

from datetime import datetime
from pathlib import Path
from statistics import fmean

from ..analysis.classes import ClassBoard, find_classes
from ..analysis.pairing import pair, setting_columns
from ..analysis.scoreboard import Scoreboard
from ..analysis.stopped import may_have_stopped
from ..analysis.usage import answer_costs
from ..core.errors import UsageError, shorten
from ..core.run import Run
from ..core.table import as_text, column_key
from ..store.runs import load
from .blocks import Block, Grid, dollars
from .figures import score_text


def describe(folder: Path) -> list[Block]:
    """Oldest first. A file that cannot be read is listed with the reason."""
    paths = sorted(folder.glob("*.csv"), key=lambda path: path.stat().st_mtime)
    if not paths:
        return [f"No experiments in {folder} yet."]
    return [Grid(["name", "written", "variant", "rows", "cost", "scores"], list(map(_line, paths)))]


def _line(path: Path) -> list[str]:
    written = f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d %H:%M}"
    try:
        run = load(path)
        costs = answer_costs(run)
        variant = _variant(run)
        return [path.stem, written, variant, f"{len(run.trials):,}", dollars(sum(costs)) if costs else "", _scores(run)]
    except UsageError as error:
        return [path.stem, written, "", "", "", shorten(str(error), 110)]


def _variant(run: Run) -> str:
    """The model, the prompt, and each other setting as `name=value`."""
    others = [name for name in setting_columns(run) if column_key(name) not in ("model", "prompt")]
    settings = {name: as_text(value) for name, value in run.record.variant.items()}
    settings |= {name: cell for name in others if (cell := run.texts(name)[0])}
    named = [f"{name}={shorten(value, 30)}" for name, value in settings.items()]
    return " ".join([run.texts("model")[0], run.texts("prompt")[0], *named])


def _scores(run: Run) -> str:
    """Each metric's mean, never without what went unscored or was not run."""
    paired, parts = pair([run]), []
    for metric in run.metrics:
        scoreboard = Scoreboard(metric, paired)
        (scores,) = scoreboard.runs
        by_case = scores.by_case()
        part = f"{metric} {score_text(scoreboard, fmean(by_case.values()) if by_case else None)}"
        if scores.unscored:
            part += f" ({len(run.trials) - scores.unscored} of {len(run.trials)} scored)"
        parts.append(part)
    if columns := find_classes([run]):
        board = ClassBoard(columns, paired)
        mean = board.overall(board.runs[0])
        parts.append(f"{board.metric} {score_text(board, mean.value if mean else None)}")
    text = ", ".join(parts)
    if run.record.cases_not_run:
        return f"{text} (stopped early)"
    return f"{text} (may have stopped early)" if may_have_stopped(run) else text
