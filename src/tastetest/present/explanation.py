"""The kinds of a run's failures, in words and as JSON, each with a judge that would detect it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..analysis.failures import Explanation, Failures
from ..analysis.usage import Estimate, sum_costs
from ..core.errors import shorten
from ..core.run import Role, Run
from ..core.table import as_text, column_key
from ..scoring.judge import as_rubric_text
from ..store.kinds import OTHER
from .blocks import Block, Heading, plural, price_text
from .summary import describe_estimate

_EXAMPLES, _ERRORS_SHOWN = 3, 3


def _describe_failures(failures: Failures) -> Iterator[Block]:
    run = failures.run
    yield Heading(f"In {run.name}, {len(failures.why):,} of {plural(failures.checked, 'checked answer')} failed.")
    yield f"An answer fails if {', or '.join(failures.rules)}."
    if failures.checked < len(run.trials):
        yield f"Left out: {plural(len(run.trials) - failures.checked, 'row')} with no score or label."


def describe_outlook(failures: Failures, estimate: Estimate) -> Iterator[Block]:
    """How many answers failed, and what sorting them would cost."""
    yield from _describe_failures(failures)
    yield from describe_estimate(estimate, has_metrics=False)


def outlook_json(failures: Failures, estimate: Estimate) -> dict[str, Any]:
    """The same as JSON. The costs are null if the model has no known price."""
    spending = list(estimate.spending.values())
    figures = {"failures": len(failures.why), "calls": round(sum(each.calls for each in spending))}
    if not all(each.priced for each in spending):
        return {**figures, "low_usd": None, "high_usd": None}
    low, high = sum(each.low_usd for each in spending), sum(each.high_usd for each in spending)
    return {**figures, "low_usd": low, "high_usd": high}


def describe_explanation(result: Explanation) -> Iterator[Block]:
    """How many answers failed, then each kind with its share, examples and judge, then what was not sorted."""
    total = len(result.failures.why)
    yield from _describe_failures(result.failures)
    if result.kinds:
        yield (
            f"These kinds are model-made: {result.model} proposed them from {plural(result.sampled, 'failure')}, "
            "then sorted each failure by itself. Read the examples before you rely on them."
        )
        yield from _kinds(result, result.kinds.descriptions)
    if result.not_sorted:
        yield Heading(f"Not sorted: {_share(len(result.not_sorted), total)}")
        yield "These are in no kind, so any kind may be larger." if result.kinds else "No kinds were proposed."
        for error, count in Counter(result.not_sorted.values()).most_common(_ERRORS_SHOWN):
            yield f"{plural(count, 'failure')}: {shorten(error, 200)}"
    if total:
        yield Heading(f"Cost {price_text(sum_costs(result.costs))}")
    if result.path:
        yield f"Saved: {result.path}"


def _kinds(result: Explanation, descriptions: dict[str, str]) -> Iterator[Block]:
    run, judges, unused = result.failures.run, judge_lines(result), []
    for name, rows in result.rows_by_kind().items():
        if not rows:
            unused.append(name)
            continue
        yield Heading(f"{name}: {_share(len(rows), len(result.failures.why))}")
        yield descriptions[name]
        for row in rows[:_EXAMPLES]:
            yield _example(run, row)
        if name in judges:
            yield judges[name]
    if set(unused) - {OTHER}:
        yield Heading(f"No failure was put into: {'; '.join(unused)}.")


def _share(count: int, total: int) -> str:
    return f"{count:,} of {plural(total, 'failure')} ({count / total:.1%})"


def _example(run: Run, row: int) -> str:
    output = run.trials[row].output
    case = _cell(run, "id", row)
    where = f"id {shorten(case, 20)}" if case else f"row {run.cases.row_numbers[row]}"
    column = run.find("question", "user_input", *run.columns_of(Role.CASE))
    question = f"{shorten(_cell(run, column, row), 50)} -> " if column else ""
    return f"- {where}: {question}{shorten(output.text or output.error or '(empty)', 70)}"


def _cell(run: Run, column: str, row: int) -> str:
    return as_text(run.values(column, slice(row, row + 1))[0])


def judge_lines(result: Explanation) -> dict[str, str]:
    """By kind, Python for a judge that fails the answers of that kind. The judges' names all differ."""
    lines: dict[str, str] = {}
    taken: set[str] = set()
    for kind, rows in result.rows_by_kind().items():
        if kind == OTHER or result.kinds is None:
            continue
        name = "_".join(["avoids", *re.findall(r"[^\W_]+", kind.lower())])
        while not taken.isdisjoint({column_key(name), column_key(f"{name}_reason")}):
            name += "_2"
        taken |= {column_key(name), column_key(f"{name}_reason")}
        evidence = sorted({part for row in rows for part in result.evidence.get(row, ())})
        lines[kind] = _judge_line(name, f"{kind}: {result.kinds.descriptions[kind]}", evidence)
    return lines


def _judge_line(name: str, fault: str, evidence: Sequence[str]) -> str:
    rubric = (
        f"Look for this fault alone. {as_rubric_text(fault).rstrip('. ')}. Fail the answer if it has it, else pass."
    )
    for part in evidence:
        rubric += f" See {{{part}}}."
    return f'judge("{name}", {json.dumps(rubric, ensure_ascii=False)}, labels=["pass", "fail"])'


def explanation_json(result: Explanation) -> dict[str, Any]:
    """The same as JSON, with every failure. `share` is of all the failures, sorted or not."""
    failures, judges, cost = result.failures, judge_lines(result), sum_costs(result.costs)
    run = failures.run

    def place(row: int) -> dict[str, Any]:
        return {
            "row": run.cases.row_numbers[row],
            "id": _cell(run, "id", row) or None,
            "repeat": run.trials[row].repeat,
        }

    kinds = []
    for name, rows in result.rows_by_kind().items():
        assert result.kinds
        kinds.append(
            {
                "name": name,
                "description": result.kinds.descriptions[name],
                "count": len(rows),
                "share": len(rows) / len(failures.why),
                "judge": judges.get(name),
                "rows": [place(row) | {"reason": result.reasons[row]} for row in rows],
            }
        )
    return {
        "run": run.name,
        "rows": len(run.trials),
        "checked": failures.checked,
        "failures": len(failures.why),
        "fails_if": failures.rules,
        "made_by": result.model,
        "sampled": result.sampled,
        "kinds": kinds,
        "not_sorted": [place(row) | {"error": error} for row, error in result.not_sorted.items()],
        "cost_usd": cost.usd,
        "cost_is_partial": cost.is_partial,
        "file": str(result.path) if result.path else None,
    }
