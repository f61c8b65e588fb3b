"""Noticing that a task or metric went on without a reply, so that its fallback would be scored as the model's work."""

from collections.abc import Sequence

from ..core.call import Call
from ..core.run import Purpose
from ..core.trial import WENT_ON_WITHOUT
from ..gateway.scope import Scope
from .usage import purpose_of


def missed_reply(scope: Scope) -> str | None:
    """The row's error, if the code returned although a reply that it needed never reached it.

    A task may handle a request that the model refuses for good, such as one that is too long. That is
    its own behaviour, and is scored, unless another model then answers in place of the one under test.
    """
    if not scope.missed and all(call.reply for call in scope.calls):
        return None
    is_task = scope.metric is None
    needed = [call for call in scope.calls if not is_task or purpose_of(call, scope.model) is Purpose.TESTED]
    why_missed = {id(call): why for call, why in scope.missed}
    was_replaced = is_task and any(call.reply for call in scope.calls) and not any(call.reply for call in needed)
    arrived = [call for call in needed if call.reply and id(call) not in why_missed]
    for call in needed:
        why = why_missed.get(id(call)) or (call.error if was_replaced or not is_task else "")
        if why and not _is_made_up_for(call, arrived):
            return f"{WENT_ON_WITHOUT} {call.model}: {why}"
    return None


def _is_made_up_for(call: Call, arrived: Sequence[Call]) -> bool:
    """By a later try, or by a twin that raced it."""
    return any(other.started_at >= call.started_at or other.messages == call.messages for other in arrived)
