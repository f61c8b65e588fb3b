"""What one run took: time, tokens, money and calls."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..analysis.usage import known, latency, models_cost, purpose_cost, task_cost, trial_costs
from ..core.errors import listed
from ..core.run import HostUse, Purpose, Run
from ..store.columns import FIRST_TOKEN
from .blocks import Block, Grid, plural, price_text

_PURPOSES = {Purpose.TESTED: "under test", Purpose.OTHER: "also called by the task", Purpose.JUDGE: "judge"}
_NAMES_SHOWN = 3


def describe_usage(run: Run) -> Iterator[Block]:
    """The totals in a line, each model apart where there are several, and what was replayed or failed."""
    if totals := list(_totals(run)):
        yield "; ".join(totals)
    record = run.record
    if len(record.models) > 1:
        rows = [
            [use.model, _PURPOSES[use.purpose], f"{use.calls:,}", price_text(models_cost([use]))]
            for use in record.models
        ]
        yield Grid(["model", "role", "calls", "cost"], rows)
    yield from describe_hosts([run])
    yield from usage_notes(run)


def usage_notes(run: Run) -> Iterator[str]:
    """The calls that were unpriced, adjusted, refused, replayed or failed."""
    record = run.record
    yield from _partial_cost(run)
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


def describe_hosts(runs: Sequence[Run]) -> Iterator[str]:
    """The hosts other than model providers that these runs called: those with trouble first, then the busiest."""
    totals: defaultdict[str, HostUse] = defaultdict(HostUse)
    for run in runs:
        for host, use in run.record.hosts.items():
            totals[host].requests += use.requests
            totals[host].rate_limited += use.rate_limited
            totals[host].failed += use.failed
    if not totals:
        return
    ordered = sorted(totals.items(), key=lambda item: (-item[1].failed, -item[1].rate_limited, -item[1].requests))
    yield f"Other hosts: {_first_few([_host_text(host, use) for host, use in ordered])}."


def _first_few(texts: Sequence[str]) -> str:
    """Like `listed`, which would cut these short."""
    more = f" and {len(texts) - _NAMES_SHOWN:,} more" if len(texts) > _NAMES_SHOWN else ""
    return ", ".join(texts[:_NAMES_SHOWN]) + more


def _host_text(host: str, use: HostUse) -> str:
    counts = [plural(use.requests, "request")]
    if use.rate_limited:
        counts.append(f"slowed down for {plural(use.rate_limited, '429')}")
    if use.failed:
        counts.append(f"{use.failed:,} failed")
    return f"{host} ({', '.join(counts)})"


def _totals(run: Run) -> Iterator[str]:
    times, first_token = latency(run), latency(run, FIRST_TOKEN)
    read, written = known(run, "input_tokens"), known(run, "output_tokens")
    has_other_models = any(trial.usage.other_model for trial in run.trials)
    if times:
        yield f"latency p50 {times.median:.2f} s, p95 {times.p95:.2f} s"
    if first_token:
        yield f"first token p50 {first_token.median:.2f} s"
    if run.record.task_seconds:
        median, p95 = run.record.task_seconds
        is_slower = times is not None and median >= max(1.2 * times.median, times.median + 0.1)
        if is_slower or has_other_models or run.record.hosts:
            yield f"whole task p50 {median:.2f} s, p95 {p95:.2f} s"
    if read or written:
        yield f"tokens {sum(read):,.0f} in, {sum(written):,.0f} out"
    if times or read or written:
        yield f"cost {price_text(purpose_cost(run, Purpose.TESTED))}"
    if has_other_models:
        yield f"the task's other models, cost {price_text(purpose_cost(run, Purpose.OTHER))}"
    if judge := run.judge_model:
        yield f"judge {judge}, cost {price_text(purpose_cost(run, Purpose.JUDGE))}"


def _partial_cost(run: Run) -> Iterator[str]:
    """Why, by model where the record says, and else by row. A cost that is simply unknown needs no note."""
    is_partial = task_cost(run).is_partial or purpose_cost(run, Purpose.JUDGE).is_partial
    if not is_partial:
        return
    unpriced: Counter[str] = Counter()
    for use in run.record.models:
        unpriced[use.model] += use.unpriced
    calls = [f"{plural(count, 'call')} to {model}" for model, count in unpriced.most_common() if count]
    rows = sum(cost.is_partial for cost in trial_costs(run))
    which = _first_few(calls) or f"calls in {plural(rows, 'row')}"
    yield f"The cost is partial: the price or usage is not known for {which}."


def _failed_calls(run: Run) -> Iterator[str]:
    """A task may handle a failed call and answer anyway, which no `error` cell shows."""
    if failed := sum(use.failed for use in run.record.models):
        yield f"{plural(failed, 'call')} got no reply. Any bill for that is not in the cost."
