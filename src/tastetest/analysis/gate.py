"""The gate: should this change be stopped?"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ..core.errors import listed, unknown
from ..present.blocks import plural
from ..present.verdicts import headline
from ..store.record import Record
from ..tables import Table
from .compare import Analysis, Comparison, compare
from .experiment import Experiment, load_all
from .measure import by_case


def gate_failures(analysis: Analysis, floors: Mapping[str, float]) -> list[str]:
    """Every reason to stop. `floors` maps a metric, or "" for the first, to the worst mean allowed."""
    names = [measure.name for measure in analysis.measures]
    for name in floors.keys() - {"", *names}:
        raise unknown("metric", name, names)
    failures = [reason for comparison in analysis.comparisons for reason in _reasons(comparison)]
    for name, floor in floors.items():
        measure = analysis.measures[names.index(name) if name else 0]
        for run, keys, rows in list(zip(analysis.experiments, analysis.keys, measure.rows, strict=True))[1:]:
            mean = fmean(by_case(keys, rows, measure.worst).values())
            if round(mean - floor, 12) * measure.direction < 0:
                failures.append(
                    f"{run.name} has {measure.name} {measure.show(mean)}, past the floor of {measure.show(floor)}."
                )
    return list(dict.fromkeys(failures))


def _reasons(comparison: Comparison) -> Iterator[str]:
    run, metric = comparison.candidate, comparison.measure.name
    if comparison.overall.verdict == "worse" or not comparison.overall.n:
        yield headline(comparison)
    if worse := [group for group, result in comparison.groups.items() if result.verdict == "worse"]:
        yield f"{run.name} is worse on {metric} in: {listed(worse)}."
    if unscored := comparison.unscored[1]:
        yield f"{run.name} has {plural(unscored, 'row')} unscored on {metric}."
    if missing := comparison.unmatched[0]:
        yield f"{run.name} is missing {plural(missing, 'case')} that the base has."
    # With no record to say so, a run that could stop early is taken to have stopped.
    if run.record.cases_not_run or (run.could_stop_early and not run.record.eval):
        unseen = f" It never saw: {listed(run.record.groups_not_run)}." * bool(run.record.groups_not_run)
        yield f"{run.name} stopped early, so a regression in any one category could be hidden.{unseen}"


def assert_no_regression(
    base: Any, candidate: Any, *, metrics: Sequence[str] = (), floors: Mapping[str, float] | None = None, **options: Any
) -> None:
    """Fail a test wherever `tastetest compare BASE CANDIDATE --gate` would exit 1.

    Each run is a path, an experiment's name, or a DataFrame such as `Eval.run` returns.
    `options` are `by`, `passing`, `better` and `ignore`, as on the command line.
    """
    __tracebackhide__ = True
    metrics = [metrics] if isinstance(metrics, str) else metrics
    runs = [_experiment(given, name, metrics) for given, name in ((base, "the base"), (candidate, "the candidate"))]
    if failures := gate_failures(compare(runs, metrics, **options), floors or {}):
        raise AssertionError("\n".join(failures))


def _experiment(given: Any, name: str, metrics: Sequence[str]) -> Experiment:
    if isinstance(given, str | Path):
        return load_all([given], Path("evals/experiments"), metrics)[0]
    return Experiment(name, Table.from_rows(given.to_dict("records"), name), given.attrs.get("record", Record()))
