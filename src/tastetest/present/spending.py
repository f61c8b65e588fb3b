"""What one run took: time, tokens, money and calls."""

from collections.abc import Iterator

from ..analysis.usage import known, latency, total
from ..core.errors import listed
from ..core.run import ModelUse, Purpose, Run
from .blocks import Block, Grid, dollars, plural

_PURPOSES = {Purpose.TESTED: "under test", Purpose.OTHER: "also called by the task", Purpose.JUDGE: "judge"}


def describe(run: Run) -> Iterator[Block]:
    """The totals in a line, each model apart where there are several, and what was replayed or failed."""
    if totals := list(_totals(run)):
        yield "; ".join(totals)
    record = run.record
    if len(record.models) > 1:
        rows = [[use.model, _PURPOSES[use.purpose], f"{use.calls:,}", _cost(use)] for use in record.models]
        yield Grid(["model", "role", "calls", "cost"], rows)
    yield from notes(run)


def notes(run: Run) -> Iterator[str]:
    """The calls that were adjusted, refused, replayed or failed."""
    record = run.record
    for use in record.models:
        for adjustment, count in use.adjustments.items():
            yield f"{use.model} was called {adjustment} ({plural(count, 'call')})."
        if use.refusals:
            yield f"{use.model} refused for: {listed(f'{cause} ({count:,})' for cause, count in use.refusals.items())}."
    if record.replayed:
        replies = max(record.replayed, sum(use.calls - use.failed for use in record.models))
        yield f"{record.replayed:,} of {replies:,} replies were replayed, and not paid for again."
    if record.reused_answers:
        yield f"{record.reused_answers:,} of {len(run.trials):,} answers were reused, without running the task again."
    yield from _failed_calls(run)


def _totals(run: Run) -> Iterator[str]:
    times = latency(run)
    read, written, costs = known(run, "input_tokens"), known(run, "output_tokens"), known(run, "cost_usd")
    if times:
        yield f"latency p50 {times.median:.2f} s, p95 {times.p95:.2f} s"
    if read or written:
        yield f"tokens {sum(read):,.0f} in, {sum(written):,.0f} out"
    if times or read or written:
        partly = f" for the {len(costs)} rows with a price" if 0 < len(costs) < len(read) else ""
        yield f"cost {dollars(total(run, 'cost_usd'))}{partly}"
    if any(trial.usage.other_model for trial in run.trials):
        yield f"the task's other models, cost {dollars(total(run, 'other_cost_usd'))}"
    if judge := run.judge_model:
        yield f"judge {judge}, cost {dollars(total(run, 'judge_cost_usd'))}"


def _cost(use: ModelUse) -> str:
    if not use.unpriced:
        return dollars(use.cost_usd)
    if not use.cost_usd:
        return dollars(None)
    return f"{dollars(use.cost_usd)}, and {plural(use.unpriced, 'call')} with no price"


def _failed_calls(run: Run) -> Iterator[str]:
    """A task may handle a failed call and answer anyway, which no `error` cell shows."""
    if failed := sum(use.failed for use in run.record.models):
        yield f"{plural(failed, 'call')} got no reply. Any bill for that is not in the cost."
