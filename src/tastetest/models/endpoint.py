"""One model at one address: its calls are paced or batched, and retried within bounds. Nothing else retries."""

import asyncio
import enum
import random
import time
from typing import NamedTuple

from ..core.call import Reply
from ..core.errors import Halted, UsageError, log
from .batching import Batches
from .budget import Budget, Claim
from .call_store import TRIAL_KEY_CHARS
from .failures import can_retry, describe, fatal_error, forbids_retry, is_rate_limit, may_be_billed, retry_after
from .outage import Outage
from .pacing import Pacer
from .prices import cost_of
from .quirks import sure_meaning
from .rejections import Rejections
from .request import CallFailure, Request, Response, Trouble
from .routing import Route

_LONGEST_OUTAGE_S = 90.0  # longer than a per-minute limit can last
_LONGEST_WAIT_S = 120.0


class Answer(NamedTuple):
    reply: Reply
    response: Response


class _Setback(enum.Enum):
    ERROR = enum.auto()
    RATE_LIMIT = enum.auto()
    SLOW = enum.auto()


_MOST_ATTEMPTS = {_Setback.ERROR: 8, _Setback.RATE_LIMIT: 14, _Setback.SLOW: 3}
_LONGEST_BACKOFF_S = {_Setback.ERROR: 4, _Setback.RATE_LIMIT: 20, _Setback.SLOW: 4}


class Endpoint:
    def __init__(
        self,
        most_in_flight: int,
        timeout: float,
        budget: Budget | None,
        batches: Batches | None,
        rejections: Rejections,
    ) -> None:
        """With `batches`, calls go there and not straight to the model."""
        self._timeout, self._budget, self._batches = timeout, budget, batches
        self._pacer = Pacer(most_in_flight)
        self._outage = Outage()
        self._reached = False
        self._rejections = rejections
        self._halted: str | None = None

    async def answer(self, request: Request, key: str) -> Answer:
        """Raises the last CallFailure where no attempt is left, and Halted where the run has to stop calling."""
        setbacks: list[_Setback] = []
        async with request.prepared(batch=self._batches is not None):
            while True:
                try:
                    return await self._attempt(request, key, again=bool(setbacks))
                except CallFailure as failure:
                    if not request.revise(failure):
                        failure.fatal = await self._fatal_error(failure, request.route)
                        await asyncio.sleep(self._next_wait(request.route, key, failure, setbacks))

    async def _attempt(self, request: Request, key: str, *, again: bool) -> Answer:
        budget = self._budget
        claim: Claim | None = await budget.reserve(request, key[:TRIAL_KEY_CHARS]) if budget else None
        try:
            answer = await (self._from_batch(request, key) if self._batches else self._send(request, again=again))
        except BaseException as error:
            if budget and claim:
                _settle_failure(budget, claim, error)
            raise
        self._rejections.answered()
        answer.reply.cost_usd = cost_of(
            answer.reply, request.route.served_by(request.served_by), batch=self._batches is not None
        )
        if budget and claim:
            budget.pay(claim, answer.reply)
        return answer

    async def _from_batch(self, request: Request, key: str) -> Answer:
        assert self._batches
        response = request.as_answer(await self._batches.answer(request, key))
        return Answer(request.read(response), response)

    async def _send(self, request: Request, *, again: bool) -> Answer:
        sent_at = await self._take_turn(request, again=again)
        request.sent_at = time.perf_counter()
        try:
            response = request.as_answer(await request.send(self._timeout))
            reply = request.read(response)
            self._reached = True
            self._outage.end()
            self._pacer.accepted(reply, response.headers)
            return Answer(reply, response)
        except CallFailure as failure:
            request.sent_at = None
            timed_out = failure.trouble is Trouble.TIMED_OUT
            self._reached |= failure.trouble is not Trouble.UNREACHABLE
            if not can_retry(failure):  # a server that refuses this one request is up
                self._outage.end()
            elif failure.status == 429:
                self._pacer.refused(sent_at, failure.headers, retry_after(failure))
            elif is_rate_limit(failure):  # on the calls in flight, not on their rate
                self._pacer.overloaded(timed_out=True)
            elif (timed_out or failure.status in (503, 529)) and not self._outage.active:
                self._pacer.overloaded(timed_out=timed_out)
            raise
        finally:
            self._pacer.release()

    async def _take_turn(self, request: Request, *, again: bool) -> float:
        while not self._halted:
            is_probe = await self._outage.wait()
            if self._halted:
                break
            sent_at = await self._pacer.admit(first=again, at_once=request.blocks_the_run)
            if not self._halted and (is_probe or not self._outage.active):
                return sent_at
            self._pacer.release()
        raise Halted(self._halted)

    async def _fatal_error(self, failure: CallFailure, route: Route) -> UsageError | None:
        """The error that stops the run, where every other call would fail the same way."""
        error = fatal_error(failure, route)
        if sure_meaning(failure):
            return error
        if failure.trouble is Trouble.UNREACHABLE and not self._reached:
            return UsageError(
                f"Nothing answers at {route.address} ({describe(failure)}). Start the server, "
                f"or check the connection and {route.provider.url_variable}."
            )
        if error and await self._rejections.is_general(failure, lambda: self._pacer.in_flight):
            return error
        return None

    def _next_wait(self, route: Route, key: str, failure: CallFailure, setbacks: list[_Setback]) -> float:
        """How long to wait before the next attempt. Raises where there is to be none."""
        if failure.fatal or not can_retry(failure) or forbids_retry(failure):
            raise failure

        asked = retry_after(failure) or 0
        if not self._batches:
            self._note_failure(route, key, failure, asked)
        if self._halted:
            raise Halted(self._halted) from None
        log.debug(f"{route.model}: an attempt failed with {describe(failure)}")
        if self._outage.active:  # no fault of this call, so it uses up none of its attempts
            return asked

        if self._batches or failure.trouble is Trouble.TIMED_OUT:
            setback = _Setback.SLOW
        else:
            setback = _Setback.RATE_LIMIT if is_rate_limit(failure) else _Setback.ERROR
        setbacks.append(setback)
        if setbacks.count(setback) >= _MOST_ATTEMPTS[setback]:
            failure.attempts = len(setbacks)
            raise failure
        backoff = min(0.125 * 2.0 ** setbacks.count(setback), _LONGEST_BACKOFF_S[setback])
        return max(asked, backoff * random.uniform(0.5, 1))

    def _note_failure(self, route: Route, key: str, failure: CallFailure, asked: float) -> None:
        outage, was_active = self._outage, self._outage.active
        outage.failed(key, failure, self._pacer.in_flight)
        if asked > _LONGEST_WAIT_S:
            self._halt(f"{route.model} asks for a wait of {asked:.0f} s ({describe(failure)})")
        elif outage.seconds > _LONGEST_OUTAGE_S + asked and outage.failures > _MOST_ATTEMPTS[_Setback.ERROR]:
            self._halt(f"{route.model} has answered nothing for {_LONGEST_OUTAGE_S:.0f} s ({describe(failure)})")
        elif outage.active and not was_active:
            log.info(
                f"{route.model} seems to be down ({describe(failure)}). Trying one call at a time until it is back."
            )

    def _halt(self, reason: str) -> None:
        self._halted = reason
        self._outage.end()
        self._pacer.open()


def _settle_failure(budget: Budget, claim: Claim, error: BaseException) -> None:
    if isinstance(error, asyncio.CancelledError) and claim.request.sent_at is not None:
        budget.lose(claim, timed_out=True)  # by the user's own deadline
    elif isinstance(error, CallFailure) and may_be_billed(error):
        budget.lose(claim, timed_out=error.trouble is Trouble.TIMED_OUT or error.status == 504)
    else:
        budget.release(claim)
