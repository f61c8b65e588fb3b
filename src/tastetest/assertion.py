"""The gate, as an assertion for a test suite."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .analysis.compare import compare
from .analysis.gate import gate_failures
from .core.run import Record, Run
from .core.runtime import rare_collections
from .core.table import Table, as_text
from .present.gate import reasons
from .store.runs import from_table, load, locate

_NOT_GIVEN: Any = object()


def assert_no_regression(
    base: Any,
    candidate: Any = _NOT_GIVEN,
    *,
    metrics: Sequence[str] = (),
    floors: Mapping[str, float] | None = None,
    margins: Mapping[str, float] | None = None,
    **options: Any,
) -> None:
    """Fail a test wherever `tastetest compare BASE CANDIDATE --gate` would exit 1.

    Each run is a path, an experiment's name, or a DataFrame of one variant such as `Eval.run` returns.
    One run alone is checked against `floors`. With `margins`, the candidate must be shown to be no more than that
    much worse. Both map a metric, or "" for the first, to a number in its own units.
    `options` are `by`, `cluster`, `passing`, `better`, `ignore`, `same_grader` and `truth`, as on the command line.
    """
    __tracebackhide__ = True
    metrics = _as_list(metrics)
    floors = floors or {}
    for name in ("passing", "ignore"):
        options[name] = _as_list(options.get(name, ()))
    if candidate is _NOT_GIVEN:
        given = {"the run": base}
    else:
        given = {"the base": base, "the candidate": candidate}
    scored = metrics + [metric for metric in [*floors, *(margins or ())] if metric]
    with rare_collections():
        runs = [_as_run(run, name, scored, options["ignore"]) for name, run in given.items()]
        failures = gate_failures(compare(runs, metrics, margins=margins, **options), floors)
    if failures:
        raise AssertionError("\n".join(reasons(failures)))


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _as_run(given: Any, name: str, metrics: Sequence[str], ignore: Sequence[str]) -> Run:
    """A run from a path, a name or a DataFrame. `name` is what messages call a DataFrame."""
    if isinstance(given, str | Path):
        return load(locate(given, Path("evals/experiments")), metrics, ignore=ignore)
    columns = {str(column): values for column, values in given.to_dict("list").items()}
    table = Table.from_columns(columns, name, range(1, len(given) + 1))
    record = _record_of(table, given.attrs.get("records", ()))
    return from_table(name, table, record, metrics, ignore=ignore)


def _record_of(table: Table, records: Sequence[Record]) -> Record | None:
    """The record whose settings best match the table's first row. A DataFrame carries those of all variants."""

    def matches(record: Record) -> int:
        settings = {"model": record.model, "prompt": record.prompt, **record.variant}
        return sum(as_text(value) in table.get(name)[:1] for name, value in settings.items())

    return max(records, key=matches, default=None)
