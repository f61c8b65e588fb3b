"""What trials took, worked out from the calls that happened."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..core.call import Call, Reply
from ..core.errors import shorten
from ..core.run import ModelUse, Purpose
from ..core.trial import Usage
from ..models.routing import is_same_model


def purpose_of(call: Call, tested: str | None) -> Purpose:
    """With no model named as the one under test, all that the task calls is."""
    if call.metric is not None:
        return Purpose.JUDGE
    return Purpose.TESTED if tested is None or is_same_model(tested, call.model) else Purpose.OTHER


def task_usage(calls: Sequence[Call], tested: str | None, waited_s: float) -> Usage:
    """The figures of a task's calls. `waited_s` is `Scope.waited_s`."""
    own = [call for call in calls if purpose_of(call, tested) is Purpose.TESTED]
    others = [call for call in calls if purpose_of(call, tested) is Purpose.OTHER]
    replies = _replies(own)
    latency_s = total([reply.latency_s for reply in replies])
    return Usage(
        model=(tested or model_names([call for call in own if call.reply] or own)) if own else "",
        latency_s=(waited_s or latency_s) if latency_s else latency_s,
        input_tokens=total([reply.input_tokens for reply in replies]),
        output_tokens=total([reply.output_tokens for reply in replies]),
        cost_usd=total([reply.cost_usd for reply in replies]),
        steps=len(calls),
        other_model=model_names(others),
        other_cost_usd=total([reply.cost_usd for reply in _replies(others)]),
    )


def with_judge(usage: Usage, calls: Sequence[Call]) -> Usage:
    """`usage` with the figures of the metrics' calls, in place of any that it had."""
    if not calls and not usage.judge_model:
        return usage
    cost = total([reply.cost_usd for reply in _replies(calls)])
    return replace(usage, judge_model=model_names(calls), judge_cost_usd=cost)


def add_call(uses: dict[tuple[str, Purpose], ModelUse], call: Call, purpose: Purpose) -> None:
    """Count `call` among a run's totals."""
    if (call.model, purpose) not in uses:
        uses[call.model, purpose] = ModelUse(call.model, purpose)
    use, reply = uses[call.model, purpose], call.reply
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


def total(values: Sequence[float | None]) -> float | None:
    """The sum, unknown if any part is."""
    known = [value for value in values if value is not None]
    return sum(known) if known and len(known) == len(values) else None
