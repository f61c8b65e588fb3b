"""The experiments in a folder, a line each. NumPy is imported only for one that has to be loaded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import median_high

from ..analysis.usage import Cost, models_cost
from ..core.errors import UsageError, log, shorten, unknown
from ..core.run import Overview, OverviewScore, Record
from ..core.table import column_key
from ..store.record import Saved, history, saved
from ..store.runs import load, lost_record, stored_overview
from .blocks import Block, Grid, number_text, plural, price_text
from .race import stopped_label

_PART_OF_A_DATE = re.compile(r"\d\d[-:]\d\d")


@dataclass
class ListedScore:
    """One metric's mean. `text` is the value alone, so show `unscored` beside it."""

    metric: str
    value: float | None
    text: str
    unscored: int
    lower_is_better: bool | None
    if_right: float | None
    if_wrong: float | None


@dataclass
class Listed:
    """One experiment. What is not known is empty."""

    name: str
    path: Path
    written: datetime
    eval: str = ""
    model: str = ""
    prompt: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """Those other than the model and the prompt."""
    dataset: str = ""
    dataset_hash: str = ""
    rows: int = 0
    cases: int = 0
    is_a_part: bool = False
    """Whether it ran under `--limit` or `--sample`."""
    has_few_cases: bool = False
    """Whether it has too few cases to be set beside the other runs of its eval."""
    errors: int = 0
    cost_usd: float | None = None
    cost_per_thousand: float | None = None
    cost_is_partial: bool = False
    scores: list[ListedScore] = field(default_factory=list)
    stopped: str = ""
    """The words to show if it stopped early, or may have, or was in a race."""
    was_dropped: bool = False
    problem: str = ""
    """Why it cannot be read."""
    warning: str = ""

    @property
    def written_text(self) -> str:
        return f"{self.written:%Y-%m-%d %H:%M}"

    @property
    def searched_text(self) -> str:
        """What a search looks through, beside the date."""
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([self.name, self.eval, self.model, self.prompt, *settings, self.dataset])

    @property
    def few_cases_text(self) -> str:
        return f"only {plural(self.cases, 'case')}" if self.has_few_cases else ""


_SORT_KEYS: dict[str, Callable[[Listed], str | float | None]] = {
    "name": lambda run: run.name.casefold(),
    "written": lambda run: run.written.timestamp(),
    "eval": lambda run: run.eval.casefold(),
    "variant": lambda run: _variant(run).casefold(),
    "model": lambda run: run.model.casefold(),
    "prompt": lambda run: run.prompt.casefold(),
    "rows": lambda run: run.rows,
    "errors": lambda run: run.errors,
    "cost": lambda run: run.cost_usd,
}


def list_runs(folder: Path) -> list[Listed]:
    """Oldest first. A file that cannot be read is listed with the reason."""
    runs = listed_runs(history(folder))
    for run in runs:
        if run.warning:
            log.warning(run.warning)
    return runs


def listed_run(path: Path) -> Listed:
    """The experiment whose CSV is at `path`."""
    return _listed(saved(path))


def listed_runs(experiments: Iterable[Saved]) -> list[Listed]:
    """These experiments, in the same order."""
    runs = list(map(_listed, experiments))
    of_eval = defaultdict(list)
    for run in runs:
        if run.cases and not run.stopped:  # one that stopped early has a label of its own
            of_eval[run.eval].append(run)
    for own in of_eval.values():
        sizes = [run.cases for run in own]
        usual, most = median_high(sizes), max(sizes)
        for run in own:
            run.has_few_cases = 2 * run.cases < usual or (run.is_a_part and run.cases < most)
    return runs


def _listed(experiment: Saved) -> Listed:
    path, record = experiment.path, experiment.record
    run = Listed(path.stem, path, experiment.written, record.eval)
    run.dataset, run.dataset_hash = record.dataset, record.dataset_hash
    run.is_a_part = bool(record.part)
    try:
        figures = stored_overview(path, record)
        if figures is None or _may_hide_a_partial_cost(figures, record):
            figures = _from_the_csv(path)
    except (UsageError, OSError) as error:
        run.problem = str(error)
        return run
    run.settings = dict(figures.settings)
    run.model, run.prompt = run.settings.pop("model"), run.settings.pop("prompt")
    run.rows, run.errors, run.cost_usd = figures.rows, figures.errors, figures.cost_usd
    run.cases = figures.cases or run.rows // (record.settings.get("repeats") or 1)
    run.warning = lost_record(path)
    run.cost_per_thousand = None if figures.cost_per_answer is None else figures.cost_per_answer * 1000
    run.cost_is_partial = bool(figures.cost_is_partial)
    run.scores = list(map(_score, figures.scores))
    run.stopped, run.was_dropped = stopped_label(record, figures), record.was_dropped
    return run


def _may_hide_a_partial_cost(figures: Overview, record: Record) -> bool:
    """Whether an older overview may have left out, without saying so, the rows whose cost was not whole."""
    if figures.cost_is_partial is not None:
        return False
    if figures.cost_usd and figures.cost_per_answer:
        return round(figures.cost_usd / figures.cost_per_answer) < figures.rows
    return models_cost(record.models).is_partial


def _from_the_csv(path: Path) -> Overview:
    from ..analysis.overview import overview

    return overview(load(path))


def _score(score: OverviewScore) -> ListedScore:
    text = number_text(score.value, score.if_right, score.if_wrong, pass_fail=score.pass_fail, size=score.size)
    return ListedScore(
        score.metric, score.value, text, score.unscored, score.lower_is_better, score.if_right, score.if_wrong
    )


def matching(runs: Sequence[Listed], texts: Sequence[str], eval_name: str | None) -> list[Listed]:
    """The runs of one eval, if it is named, that have each word of `texts` in their `searched_text` or their date."""
    if eval_name and runs and all(run.eval != eval_name for run in runs):
        raise unknown("eval", eval_name, dict.fromkeys(run.eval for run in runs if run.eval))

    words = " ".join(texts).casefold().split()

    def fits(run: Listed) -> bool:
        about = run.searched_text.casefold()
        return all(word in about or (_PART_OF_A_DATE.search(word) and word in run.written_text) for word in words)

    return [run for run in runs if eval_name in (None, run.eval) and fits(run)]


def in_order(runs: Sequence[Listed], by: str) -> list[Listed]:
    """Sort the runs by a column, rising, or by a metric, with the best last.

    Runs with no value come first, and then those with unscored rows or few cases and those that a race dropped.
    """
    metrics = dict.fromkeys(score.metric for run in runs for score in run.scores)
    metric = next((name for name in metrics if column_key(name) == column_key(by)), None)
    if runs and metric is None and by.casefold() not in _SORT_KEYS:
        raise unknown("column or metric", by, [*metrics, *_SORT_KEYS])

    if metric and any(own.lower_is_better is None for run in runs for own in run.scores if own.metric == metric):
        log.info(f"Nothing says whether a higher {metric} is better, so the runs go from its lowest to its highest.")

    def key(run: Listed) -> tuple[int, str | float]:
        if metric:
            return merit(run, metric)
        value = _SORT_KEYS[by.casefold()](run)
        return (0, 0) if value is None else (1, value)

    return sorted(runs, key=key)


def merit(run: Listed, metric: str) -> tuple[int, float]:
    """A key that sorts the best run last, and every mean that may mislead before those that do not."""
    for score in run.scores:
        if score.metric == metric and score.value is not None:
            may_mislead = score.unscored or run.was_dropped or run.has_few_cases
            return 1 if may_mislead else 2, -score.value if score.lower_is_better else score.value
    return 0, 0


def table(runs: Sequence[Listed]) -> Block:
    """A line for each run."""
    return Grid(["name", "written", "variant", "rows", "cost", "scores"], list(map(_line, runs)))


def _line(run: Listed) -> list[str]:
    written = run.written_text
    if run.problem:
        return [run.name, written, "", "", "", shorten(run.problem, 110)]
    cost = "" if run.cost_usd is None else price_text(Cost(run.cost_usd, run.cost_is_partial))
    return [run.name, written, _variant(run), f"{run.rows:,}", cost, _scores(run)]


def _variant(run: Listed) -> str:
    """The model, the prompt, and each other setting as `name=value`."""
    settings = [f"{name}={shorten(value, 30)}" for name, value in run.settings.items()]
    return " ".join([run.model, run.prompt, *settings])


def _scores(run: Listed) -> str:
    """Each metric's mean, never without what went unscored or was not run."""
    parts = []
    for score in run.scores:
        part = f"{score.metric} {score.text}"
        if score.unscored:
            part += f" ({run.rows - score.unscored} of {run.rows} scored)"
        parts.append(part)
    text = ", ".join(parts)
    for note in filter(None, (run.stopped, run.few_cases_text)):
        text += f" ({note})"
    return text
