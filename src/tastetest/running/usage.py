"""What trials took, worked out from the calls that happened."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..core.call import Call, Reply, total
from ..core.errors import shorten
from ..core.run import ModelUse, Purpose
from ..core.trial import Usage
from ..gateway.providers import is_same_model
from ..gateway.scope import Traffic


def purpose_of(call: Call, tested: str | None) -> Purpose:
    """Why a call was made. With no model named as the one under test, all that the task converses with is."""
    if call.metric is not None:
        return Purpose.JUDGE
    if tested is None:
        return Purpose.OTHER if call.kind else Purpose.TESTED
    return Purpose.TESTED if is_same_model(tested, call.model) else Purpose.OTHER


def task_usage(traffic: Traffic, tested: str | None) -> Usage:
    """The figures of a task's calls. A cost is the sum of what is known of it."""
    calls = traffic.calls
    if len(calls) == 1 and (reply := calls[0].reply) and purpose_of(calls[0], tested) is Purpose.TESTED:
        return _usage_of_one_call(calls[0], reply, tested)
    own = [call for call in calls if purpose_of(call, tested) is Purpose.TESTED]
    replies = _replies(own)
    latency_s = total(replies, "latency_s")
    usage = Usage(
        latency_s=traffic.latency(own) if latency_s and len(replies) > 1 else latency_s,
        input_tokens=total(replies, "input_tokens"),
        output_tokens=total(replies, "output_tokens"),
        cost_usd=_known_cost(replies),
        steps=sum(not call.kind for call in calls) or len(own),
        first_token_s=next((reply.first_token_s for reply in replies if reply.first_token_s is not None), None),
        unpriced_calls=sum(call.is_unpriced for call in calls),
    )
    if own:
        usage.model = tested or model_names([call for call in own if call.reply] or own)
    if len(own) < len(calls):
        others = [call for call in calls if purpose_of(call, tested) is Purpose.OTHER]
        usage.other_model, usage.other_cost_usd = model_names(others), _known_cost(_replies(others))
    return usage


def _usage_of_one_call(call: Call, reply: Reply, tested: str | None) -> Usage:
    """Most trials make one call, and then there is nothing to add up."""
    return Usage(
        model=tested or model_names([call]),
        latency_s=reply.latency_s,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        cost_usd=reply.cost_usd,
        steps=1,
        first_token_s=reply.first_token_s,
        unpriced_calls=int(call.is_unpriced),
    )


def _known_cost(replies: Sequence[Reply]) -> float | None:
    costs = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
    return sum(costs) if costs else None


def with_judge(usage: Usage, calls: Sequence[Call]) -> Usage:
    """`usage` with the figures of the metrics' calls, in place of any that it had."""
    if not calls and not usage.judge_model:
        return usage
    judges = model_names([call for call in calls if not call.kind] or calls)
    return replace(usage, judge_model=judges, judge_cost_usd=_known_cost(_replies(calls)))


def add_call(uses: dict[tuple[str, Purpose], ModelUse], call: Call, purpose: Purpose) -> None:
    """Count `call` among a run's totals."""
    use, reply = uses.get((call.model, purpose)), call.reply
    if use is None:
        use = uses[call.model, purpose] = ModelUse(call.model, purpose)
    use.calls += 1
    use.unpriced += call.is_unpriced
    for adjustment in call.adjustments:
        use.adjustments[adjustment] = use.adjustments.get(adjustment, 0) + 1
    if reply is None:
        use.failed += 1
        return
    if reply.finish_reason == "refusal" and reply.cause:
        cause = shorten(reply.cause, 80)
        use.refusals[cause] = use.refusals.get(cause, 0) + 1
    use.replayed += reply.replayed
    use.input_tokens += reply.input_tokens or 0
    use.output_tokens += reply.output_tokens or 0
    use.cost_usd += reply.cost_usd or 0


def model_names(calls: Iterable[Call]) -> str:
    return sys.intern(" + ".join(sorted({call.model for call in calls})))


def _replies(calls: Iterable[Call]) -> list[Reply]:
    return [call.reply for call in calls if call.reply]
