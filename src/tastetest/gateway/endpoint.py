"""One model at one address: its calls are paced or batched, and retried within bounds. Nothing else retries."""

import asyncio
import enum
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..core.call import Reply
from ..core.errors import Halted, UsageError, log
from .batch import Batches
from .budget import Budget, Reservation
from .call_store import TRIAL_KEY_CHARS, Response
from .errors import (
    can_retry,
    complaint,
    describe,
    fatal_error,
    forbids_retry,
    is_rate_limit,
    may_be_about_the_prompt,
    may_be_billed,
    retry_after,
    sure_meaning,
)
from .pacing import Pacer
from .providers import Route
from .request import CallFailure, Request, TransportError

_FEWEST_FAILURES = 5
_SERVER_IS_DOWN = (502, 503, 529)
# A plain 500 is often about its own request, so it takes many different ones to blame the server.
_FEWEST_REQUESTS, _FEWEST_VAGUE_REQUESTS = 2, 16
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 4.0

_ENOUGH_REJECTIONS, _POLL_S = 5, 0.5
_ACCOUNT_ERRORS = (401, 402)

_LONGEST_OUTAGE_S = 90.0  # longer than a per-minute limit can last
_LONGEST_WAIT_S = 120.0


class Answer(NamedTuple):
    """A call's result: the reply, and the HTTP response that it was read from."""

    reply: Reply
    response: Response
    estimated_usd: float | None = None
    """What it counted as against `--max-cost`, where its cost is not known."""


class RetryReason(enum.Enum):
    """Why a call is retried. Each reason has its own limits on attempts and on backoff."""

    ERROR = enum.auto()
    RATE_LIMIT = enum.auto()
    SLOW = enum.auto()


_MOST_ATTEMPTS = {RetryReason.ERROR: 8, RetryReason.RATE_LIMIT: 14, RetryReason.SLOW: 3}
_LONGEST_BACKOFF_S = {RetryReason.ERROR: 4, RetryReason.RATE_LIMIT: 20, RetryReason.SLOW: 4}


class Endpoint:
    """Gets the answers of one model, within the budget and the provider's limits."""

    def __init__(
        self,
        most_in_flight: int,
        timeout: float,
        budget: Budget | None,
        batches: Batches,
        rejections: "Rejections",
    ) -> None:
        self._timeout, self._budget, self._batches = timeout, budget, batches
        self._pacer = Pacer(most_in_flight)
        self._outage = Outage()
        self._server_was_reached = False
        self._rejections = rejections
        self._halted: str | None = None

    async def answer(self, request: Request, key: str) -> Answer:
        """Send a request, retrying until it is answered.

        Raises the last CallFailure if no attempt is left, and Halted if the run has to stop calling.
        """
        reasons: list[RetryReason] = []
        async with request.prepared(batch=request.is_batched):
            while True:
                try:
                    return await self._attempt(request, key, is_retry=bool(reasons))
                except CallFailure as failure:
                    if not request.revise(failure):
                        failure.fatal = await self._fatal_error(failure, request.route)
                        await asyncio.sleep(self._retry_delay(request, key, failure, reasons))

    async def _attempt(self, request: Request, key: str, *, is_retry: bool) -> Answer:
        """Make one attempt: reserve its cost, send or batch it, and settle the reservation."""
        budget, reservation = self._budget, None
        request.is_queued = True
        try:
            if budget and not request.polled_job:  # the job itself holds a reservation
                reservation = await budget.reserve(request, key[:TRIAL_KEY_CHARS])
            if request.is_batched:
                answer = await self._from_batch(request, key)
            else:
                answer = await self._send(request, is_retry=is_retry)
        except BaseException as error:
            request.is_queued = False
            if budget and reservation:
                _settle_failure(budget, reservation, error)
            raise
        self._rejections.answered()
        if not budget:
            return answer
        if reservation:
            counted = budget.pay(reservation, answer.reply)
        else:
            counted = budget.pay_job(request.polled_job, answer.reply)
        return answer._replace(estimated_usd=counted) if answer.reply.cost_usd is None else answer

    async def _from_batch(self, request: Request, key: str) -> Answer:
        response = request.as_answer(await self._batches.answer(request, key))
        return Answer(request.read(response, batched=True), response)

    async def _send(self, request: Request, *, is_retry: bool) -> Answer:
        """Send the request when the pacer allows it, and tell the pacer how it went."""
        sent_at = await self._wait_for_turn(request, is_retry=is_retry)
        request.sent_at, request.is_queued = time.perf_counter(), False
        try:
            response = request.as_answer(await request.send(self._timeout))
            reply = request.read(response)
            self._server_was_reached = True
            self._outage.end()
            self._pacer.accepted(reply, response.headers)
            return Answer(reply, response)
        except CallFailure as failure:
            if failure.is_deadline:  # which says nothing of the server
                raise
            request.sent_at = None
            timed_out = failure.transport_error is TransportError.TIMED_OUT
            self._server_was_reached |= failure.transport_error is not TransportError.UNREACHABLE
            if not can_retry(failure):  # a server that refuses this one request is up
                self._outage.end()
            elif failure.status == 429:
                self._pacer.refused(sent_at, failure.headers, retry_after(failure.headers, complaint(failure)))
            elif is_rate_limit(failure):  # on the calls in flight, not on their rate
                self._pacer.overloaded(timed_out=True)
            elif (timed_out or failure.status in (503, 529)) and not self._outage.active:
                self._pacer.overloaded(timed_out=timed_out)
            raise
        finally:
            self._pacer.release()

    async def _wait_for_turn(self, request: Request, *, is_retry: bool) -> float:
        """Wait out any outage and then the pacer's queue. Returns the time at which the pacer admitted the call."""
        while not self._halted:
            is_probe = await self._outage.wait()
            if self._halted:
                break
            sent_at = await self._pacer.admit(first=is_retry, at_once=request.blocks_the_run)
            if not self._halted and (is_probe or not self._outage.active):
                return sent_at
            self._pacer.release()
        raise Halted(self._halted)

    async def _fatal_error(self, failure: CallFailure, route: Route) -> UsageError | None:
        """The error that stops the run, where every other call would fail the same way."""
        error = fatal_error(failure, route)
        if sure_meaning(failure):
            return error
        if failure.transport_error is TransportError.UNREACHABLE and not self._server_was_reached:
            return UsageError(
                f"Nothing answers at {route.address} ({describe(failure)}). Start the server, "
                f"or check the connection and {route.provider.url_variable}."
            )
        if error and await self._rejections.is_general(failure, lambda: self._pacer.in_flight):
            return error
        return None

    def _retry_delay(self, request: Request, key: str, failure: CallFailure, reasons: list[RetryReason]) -> float:
        """How long to wait before the next attempt. Raises if there should be no more attempts."""
        route = request.route
        is_failed_job = request.polled_job and failure.response and failure.response.status == 200
        if request.is_handed_over or not request.can_be_resent or failure.is_deadline or is_failed_job:
            raise failure
        if failure.fatal or not can_retry(failure) or forbids_retry(failure):
            raise failure

        retry_after_s = retry_after(failure.headers, complaint(failure)) or 0
        if not request.is_batched:
            self._note_failure(route, key, failure, retry_after_s)
        if self._halted:
            raise Halted(self._halted) from None
        log.debug(f"{route.model}: an attempt failed with {describe(failure)}")
        if self._outage.active:  # no fault of this call, so it uses up none of its attempts
            return retry_after_s

        if request.is_batched or failure.transport_error is TransportError.TIMED_OUT:
            reason = RetryReason.SLOW
        elif is_rate_limit(failure):
            reason = RetryReason.RATE_LIMIT
        else:
            reason = RetryReason.ERROR
        reasons.append(reason)
        if reasons.count(reason) >= _MOST_ATTEMPTS[reason]:
            failure.attempts = len(reasons)
            raise failure
        backoff = min(0.125 * 2.0 ** reasons.count(reason), _LONGEST_BACKOFF_S[reason])
        return max(retry_after_s, backoff * random.uniform(0.5, 1))

    def _note_failure(self, route: Route, key: str, failure: CallFailure, retry_after_s: float) -> None:
        """Count a failure towards an outage, and halt if waiting for the provider would take too long."""
        outage, was_active = self._outage, self._outage.active
        outage.failed(key, failure, self._pacer.in_flight)
        if retry_after_s > _LONGEST_WAIT_S:
            self.halt(f"{route.model} asks for a wait of {retry_after_s:.0f} s ({describe(failure)})")
        elif outage.seconds > _LONGEST_OUTAGE_S + retry_after_s and outage.failures > _MOST_ATTEMPTS[RetryReason.ERROR]:
            self.halt(f"{route.model} has answered nothing for {_LONGEST_OUTAGE_S:.0f} s ({describe(failure)})")
        elif outage.active and not was_active:
            log.info(
                f"{route.model} seems to be down ({describe(failure)}). Trying one call at a time until it is back."
            )

    def halt(self, reason: str) -> None:
        """Send no more calls. Those that are waiting, and any later one, raise Halted."""
        self._halted = reason
        self._outage.end()
        self._pacer.open()


class Outage:
    """A circuit breaker: once a model seems to be down, calls wait while one at a time probes it."""

    def __init__(self) -> None:
        self.active = False
        self.failures = 0
        self._first_at = self._next_probe_at = 0.0
        self._pause = _FIRST_PAUSE_S
        self._requests: set[str] = set()
        self._over = asyncio.Event()

    @property
    def seconds(self) -> float:
        """How long there have been only failures."""
        return time.monotonic() - self._first_at if self.failures else 0.0

    def failed(self, key: str, failure: CallFailure, in_flight: int) -> None:
        """Note a failure that can be retried. While more calls than failures are in flight, it is no outage."""
        if not self.failures:
            self._first_at = time.monotonic()
        self.failures += 1
        if self.active or is_rate_limit(failure) or failure.transport_error is TransportError.TIMED_OUT:
            return
        self._requests.add(key)
        plainly_down = failure.status in _SERVER_IS_DOWN or failure.transport_error is TransportError.UNREACHABLE
        enough = _FEWEST_REQUESTS if plainly_down else _FEWEST_VAGUE_REQUESTS
        if len(self._requests) >= enough and self.failures >= max(_FEWEST_FAILURES, in_flight):
            self.active, self._pause = True, _FIRST_PAUSE_S
            self._next_probe_at = time.monotonic() + self._pause
            self._over.clear()

    def end(self) -> None:
        """End the outage, because the server answered or the run has given up on it."""
        if self.failures:
            self.active, self.failures = False, 0
            self._requests.clear()
            self._over.set()

    async def wait(self) -> bool:
        """Wait until the outage is over, or until it is this call's turn to probe. True for a probe."""
        while self.active:
            wait = self._next_probe_at - time.monotonic()
            if wait <= 0:
                self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
                self._next_probe_at = time.monotonic() + self._pause
                return True
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._over.wait()
        return False


class Rejections:
    """Tells an error that every call to a model would get, such as a bad key, from one about a single request."""

    def __init__(self) -> None:
        self.replayed = 0
        """How many answers an earlier run left. What a resumed run sends may be just the rows that were rejected."""
        self._answered = False
        self._rejected = self._account_rejections_in_a_row = 0

    def answered(self) -> None:
        """Note that the model has answered a call."""
        self._answered, self._account_rejections_in_a_row = True, 0

    async def is_general(self, failure: CallFailure, in_flight: Callable[[], int]) -> bool:
        """Whether every call would be rejected like this one. It may wait to see how other calls end."""
        if failure.status in _ACCOUNT_ERRORS:  # a key can be revoked, and credit can run out, at any time
            self._account_rejections_in_a_row += 1
            return not self._answered or self._account_rejections_in_a_row > 1
        self._rejected += 1
        # Content filters reject faster than models answer, so wait for the calls in flight before blaming the setup.
        while not self._is_about_one_request() and self._rejected < max(_ENOUGH_REJECTIONS, in_flight()):
            await asyncio.sleep(_POLL_S)
            if not in_flight():
                break
        if self._rejected == 1 and may_be_about_the_prompt(failure):  # as when the trials run one at a time
            return False
        return not self._is_about_one_request()

    def _is_about_one_request(self) -> bool:
        """Whether the model is known to work. A resumed run sends only failed rows, so its replays count too."""
        return self._answered or self.replayed >= self._rejected


def _settle_failure(budget: Budget, reservation: Reservation, error: BaseException) -> None:
    """End a failed attempt's reservation, counting an estimate if the provider may still bill for it."""
    if isinstance(error, asyncio.CancelledError) and reservation.request.sent_at is not None:
        budget.lose(reservation, timed_out=True)  # by the user's own deadline
    elif isinstance(error, CallFailure) and may_be_billed(error):
        budget.lose(reservation, timed_out=error.transport_error is TransportError.TIMED_OUT or error.status == 504)
    else:
        budget.release(reservation)
