"""Telling a rejection of one request, as by a guardrail, from one that every call to the model would get."""

import asyncio
from collections.abc import Callable

from .quirks import may_be_about_the_prompt
from .request import CallFailure

_TELLING_REJECTIONS, _POLL_S = 5, 0.5
_OF_THE_ACCOUNT = (401, 402)


class Rejections:
    """One model's answers and rejections."""

    def __init__(self) -> None:
        self.replayed = 0
        """How many answers an earlier run left. What a resumed run sends may be just the rows that were rejected."""
        self._answered = False
        self._rejected = self._account_rejections_in_a_row = 0

    def answered(self) -> None:
        """Note that the model has answered a call."""
        self._answered, self._account_rejections_in_a_row = True, 0

    async def is_general(self, failure: CallFailure, in_flight: Callable[[], int]) -> bool:
        """Whether every call would be rejected like this one. It may wait for other calls to tell."""
        if failure.status in _OF_THE_ACCOUNT:  # a key can be revoked, and credit can run out, at any time
            self._account_rejections_in_a_row += 1
            return not self._answered or self._account_rejections_in_a_row > 1
        self._rejected += 1
        # A guardrail is quicker than a model, so a few rejections say little while more calls are under way.
        while not self._is_about_one_request() and self._rejected < max(_TELLING_REJECTIONS, in_flight()):
            await asyncio.sleep(_POLL_S)
            if not in_flight():
                break
        if self._rejected == 1 and may_be_about_the_prompt(failure):  # as when the trials run one at a time
            return False
        return not self._is_about_one_request()

    def _is_about_one_request(self) -> bool:
        return self._answered or self.replayed >= self._rejected
