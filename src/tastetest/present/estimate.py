"""An estimate in words."""

from collections.abc import Iterator, Sequence

from ..analysis.usage import SHORT_REPLY_TOKENS, Estimate, Spending
from ..core.errors import listed, shorten
from .blocks import Block, Grid, Heading, dollars, plural


def describe_estimate(estimate: Estimate) -> Iterator[Block]:
    """The calls and the range of cost, in all and for each model."""
    everything = list(estimate.spending.values())
    has_tools = any(own.has_tools for own in everything)
    calls = plural(round(sum(own.calls for own in everything)), "call")
    has_hidden_input = any(own.has_hidden_input for own in everything)
    is_a_part = has_tools or has_hidden_input or estimate.stopped_at
    total = f"{'At least' if is_a_part else 'About'} {calls}: {_cost(everything)}"
    if 0 < sum(own.priced for own in everything) < len(everything):
        total += ", not counting the models with no known price"
    sent_nothing = estimate.unseen_task is None and not estimate.hosts
    yield Heading(f"{total}. Nothing was spent." if sent_nothing else f"{total}.")
    if everything:
        rows = [
            [f"{caller.model} (judge)" if caller.is_judge else caller.model, f"{own.calls:,.0f}", _cost([own])]
            for caller, own in estimate.spending.items()
        ]
        yield Grid(["model", "calls", "cost"], rows)
        longest = max(own.longest_reply for own in everything)
        yield (
            f"The range is for replies of {SHORT_REPLY_TOKENS} to {longest:,} tokens, any reasoning included. "
            "--max-cost sets a limit."
        )
    if has_tools:
        yield (
            "Only the first step of a tool loop is counted, and each further step sends more than the one before. "
            "Run with --sample 10 to see what a case really costs."
        )
    if has_hidden_input:
        yield "The server adds input to some calls, such as a stored file or a search. That is not counted."
    if estimate.stopped_at:
        yield f"The task could not go on from a stand-in for its {estimate.stopped_at}, so later calls are not counted."
    if estimate.hosts:
        sent = listed(f"{host} ({count:,})" for host, count in estimate.hosts.most_common())
        yield f"No call went to a model provider, but these hosts got real requests: {sent}."
    if any(caller.is_judge for caller in estimate.spending):
        yield "A judged metric counts as one call per row. One that works in steps, like Faithfulness, makes more."
    if estimate.unseen_task is not None:
        yield (
            "The task ran for real on one case and made no visible model call, so its cost is not known. "
            f"It would run {plural(estimate.trials, 'time')}."
        )
    if estimate.unseen_task:
        yield f"That case failed: {shorten(estimate.unseen_task, 200)}"


def _cost(spending: Sequence[Spending]) -> str:
    priced = [own for own in spending if own.priced]
    if not priced:
        return "no known price" if spending else "no known cost"
    return f"{dollars(sum(own.low_usd for own in priced))} to {dollars(sum(own.high_usd for own in priced))}"
