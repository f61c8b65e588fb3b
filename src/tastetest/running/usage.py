"""What trials took, worked out from the calls that happened."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..core.call import Call, Reply, total
from ..core.errors import shorten
from ..core.run import ModelUse, Purpose
from ..core.trial import Usage
from ..gateway.providers import is_same_model


def purpose_of(call: Call, tested: str | None) -> Purpose:
    """With no model named as the one under test, all that the task calls is."""
    if call.metric is not None:
        return Purpose.JUDGE
    return Purpose.TESTED if tested is None or is_same_model(tested, call.model) else Purpose.OTHER


def task_usage(calls: Sequence[Call], tested: str | None, waited_s: float) -> Usage:
    """The figures of a task's calls. `waited_s` is `Scope.waited_s`."""
    own = [call for call in calls if purpose_of(call, tested) is Purpose.TESTED]
    replies = _replies(own)
    latency_s = total(replies, "latency_s")
    usage = Usage(
        model=(tested or model_names([call for call in own if call.reply] or own)) if own else "",
        latency_s=(waited_s or latency_s) if latency_s else latency_s,
        input_tokens=total(replies, "input_tokens"),
        output_tokens=total(replies, "output_tokens"),
        cost_usd=total(replies, "cost_usd"),
        steps=len(calls),
    )
    if len(own) < len(calls):
        others = [call for call in calls if purpose_of(call, tested) is Purpose.OTHER]
        usage.other_model, usage.other_cost_usd = model_names(others), total(_replies(others), "cost_usd")
    return usage


def with_judge(usage: Usage, calls: Sequence[Call]) -> Usage:
    """`usage` with the figures of the metrics' calls, in place of any that it had."""
    if not calls and not usage.judge_model:
        return usage
    cost = total(_replies(calls), "cost_usd")
    return replace(usage, judge_model=model_names(calls), judge_cost_usd=cost)


def add_call(uses: dict[tuple[str, Purpose], ModelUse], call: Call, purpose: Purpose) -> None:
    """Count `call` among a run's totals."""
    use, reply = uses.get((call.model, purpose)), call.reply
    if use is None:
        use = uses[call.model, purpose] = ModelUse(call.model, purpose)
    use.calls += 1
    for adjustment in call.adjustments:
        use.adjustments[adjustment] = use.adjustments.get(adjustment, 0) + 1
    if reply is None:
        use.failed += 1
        return
    if reply.finish_reason == "refusal" and reply.cause:
        cause = shorten(reply.cause, 80)
        use.refusals[cause] = use.refusals.get(cause, 0) + 1
    use.replayed += reply.replayed
    use.unpriced += reply.cost_usd is None
    use.input_tokens += reply.input_tokens or 0
    use.output_tokens += reply.output_tokens or 0
    use.cost_usd += reply.cost_usd or 0


def model_names(calls: Iterable[Call]) -> str:
    return sys.intern(" + ".join(sorted({call.model for call in calls})))


def _replies(calls: Iterable[Call]) -> list[Reply]:
    return [call.reply for call in calls if call.reply]
