"""The experiments in a folder, a line each."""

from datetime import datetime
from pathlib import Path
from statistics import fmean

from ..analysis.pairing import pair
from ..analysis.scoreboard import Scoreboard
from ..analysis.stopped import may_have_stopped
from ..analysis.usage import answer_costs
from ..core.errors import UsageError, shorten
from ..core.run import Run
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
        variant = " ".join(run.texts(name)[0] for name in ("model", "prompt"))
        return [path.stem, written, variant, f"{len(run.trials):,}", dollars(sum(costs)) if costs else "", _scores(run)]
    except UsageError as error:
        return [path.stem, written, "", "", "", shorten(str(error), 110)]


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
    text = ", ".join(parts)
    if run.record.cases_not_run:
        return f"{text} (stopped early)"
    return f"{text} (may have stopped early)" if may_have_stopped(run) else text
