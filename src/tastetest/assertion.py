"""The gate, as an assertion for a test suite."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .analysis.compare import compare
from .analysis.gate import gate_failures
from .core.run import Run
from .core.table import Table
from .present.gate import reasons
from .store.runs import from_table, load, locate


def assert_no_regression(
    base: Any, candidate: Any, *, metrics: Sequence[str] = (), floors: Mapping[str, float] | None = None, **options: Any
) -> None:
    """Fail a test wherever `tastetest compare BASE CANDIDATE --gate` would exit 1.

    Each run is a path, an experiment's name, or a DataFrame such as `Eval.run` returns.
    `options` are `by`, `passing`, `better` and `ignore`, as on the command line.
    """
    __tracebackhide__ = True
    metrics = [metrics] if isinstance(metrics, str) else metrics
    ignore = options.get("ignore", ())
    runs = [_as_run(base, "the base", metrics, ignore), _as_run(candidate, "the candidate", metrics, ignore)]
    if failures := gate_failures(compare(runs, metrics, **options), floors or {}):
        raise AssertionError("\n".join(reasons(failures)))


def _as_run(given: Any, name: str, metrics: Sequence[str], ignore: Sequence[str]) -> Run:
    if isinstance(given, str | Path):
        return load(locate(given, Path("evals/experiments")), metrics, ignore=ignore)
    table = Table.from_rows(given.to_dict("records"), name)
    return from_table(name, table, given.attrs.get("record"), metrics, ignore=ignore)
