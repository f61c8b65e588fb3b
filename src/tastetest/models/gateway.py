"""One hosted model's calls: paced or batched, and retried within bounds. Nothing else retries."""

import asyncio
import random
import time
from collections import Counter
from typing import Any

from ..core.errors import Halted, RowError, UsageError, log, redact
from .batching import Batcher
from .failures import complaint, describe, fatal_error, is_passing, retry_after
from .hosted import TIMED_OUT, UNREACHABLE, HostedModel
from .pacing import Pacer
from .types import CallFailure, Completion, Request

_MAX_FAILURES, _MAX_REFUSALS, _MAX_SLOW_FAILURES = 8, 14, 3
_OUTAGE_S = 90.0  # longer than a per-minute limit can last
_LONGEST_WAIT_S = 120.0
_CACHEABLE_CHARS = 4000  # about the 1,024 tokens below which Anthropic caches nothing


class Gateway:
    def __init__(self, model: HostedModel, most_in_flight: int, batcher: Batcher, *, batch: bool) -> None:
        self._model, self._batcher, self._batch = model, batcher, batch
        self._pacer = Pacer(most_in_flight)
        self._reached = False
        self._failures: list[float] = []  # their times, since the last answer
        self._down: str | None = None
        self._cache_written: dict[int, asyncio.Event | None] = {}

    async def collect(self, key: str) -> Completion | None:
        """The reply from a batch that an earlier run submitted, with or without `--batch` now."""
        try:
            return await self._batcher.collect(key)
        except CallFailure as failure:
            unreadable = UsageError(f"An earlier batch could not be read ({describe(failure)}). Try again later.")
            raise fatal_error(failure, self._model.route) or unreadable from None

    async def answer(self, request: Request, key: str) -> Completion:
        system = request.system or ""
        if self._model.route.provider.name != "anthropic" or len(system) < _CACHEABLE_CHARS:
            return await self._retrying(request, key, cache_system=False)
        # Writing the cache costs extra, so it waits for a second use, and one call writes while the rest wait.
        prefix = hash(system)
        shared = prefix in self._cache_written
        written = self._cache_written.setdefault(prefix, None)
        if written:
            await written.wait()
        elif shared and not self._batch:
            written = self._cache_written[prefix] = asyncio.Event()
        try:
            return await self._retrying(request, key, cache_system=shared)
        finally:
            if written:
                written.set()

    async def _retrying(self, request: Request, key: str, *, cache_system: bool) -> Completion:
        attempts: Counter[int] = Counter()  # by the bound that applies
        while True:
            body = self._model.body(request, cache_system=cache_system)
            try:
                if self._batch:
                    return await self._batcher.answer(key, body)
                return await self._attempt(body, again=bool(attempts))
            except CallFailure as failure:
                if failure.status == 400 and "content_filter" in failure.code:
                    return Completion("", "refusal")
                if not self._adapt(request, body, failure):
                    await asyncio.sleep(self._next_wait(failure, attempts))

    async def _attempt(self, body: dict[str, Any], *, again: bool) -> Completion:
        if self._down:
            raise Halted(self._down)
        sent_at = await self._pacer.admit(first=again)
        try:
            if self._down:
                raise Halted(self._down)
            started = time.perf_counter()
            reply, headers = await self._model.send(body)
            reply.latency_s = time.perf_counter() - started
            self._reached, self._failures = True, []
            self._pacer.accepted(reply, headers)
            return reply
        except CallFailure as failure:
            self._reached |= failure.code != UNREACHABLE
            if failure.status == 429 and is_passing(failure):
                self._pacer.refused(sent_at, failure.headers, retry_after(failure))
            elif failure.status in (503, 529) or failure.code == TIMED_OUT:
                self._pacer.overloaded(timed_out=failure.code == TIMED_OUT)
            raise
        finally:
            self._pacer.release()

    def _adapt(self, request: Request, body: dict[str, Any], failure: CallFailure) -> bool:
        """Give up an optional feature that the server refused, and say whether there was one."""
        if failure.status not in (400, 422, 501):
            return False
        feature = self._model.refused_feature(request, body, complaint(failure))
        if feature and feature not in self._model.given_up:
            self._model.given_up.add(feature)
            log.info(f"{self._model.route.model}: going on without {feature} ({describe(failure)})")
        return feature is not None

    def _next_wait(self, failure: CallFailure, attempts: Counter[int]) -> float:
        """How long to wait before the next attempt. Raises where there is to be none."""
        route = self._model.route
        if error := fatal_error(failure, route):
            raise error from None
        if failure.code == UNREACHABLE and not self._reached:
            raise UsageError(
                redact(
                    f"Nothing answers at {route.url} ({failure}). Start the server, "
                    f"or check the connection and {route.provider.url_variable}."
                )
            ) from None
        if not is_passing(failure):
            raise RowError(describe(failure)) from None

        asked, now = retry_after(failure) or 0, time.monotonic()
        self._failures.append(now)
        if asked > _LONGEST_WAIT_S:
            self._halt(f"{route.model} asks for a wait of {asked:.0f} s ({describe(failure)})")
        elif now - self._failures[0] > _OUTAGE_S + asked and len(self._failures) > _MAX_FAILURES and not self._batch:
            self._halt(f"{route.model} has answered nothing for {_OUTAGE_S:.0f} s ({describe(failure)})")
        if self._down:
            raise Halted(self._down) from None

        slow = self._batch or failure.code == TIMED_OUT
        bound = _MAX_SLOW_FAILURES if slow else _MAX_REFUSALS if failure.status == 429 else _MAX_FAILURES
        attempts[bound] += 1
        if attempts[bound] >= bound:
            raise RowError(f"{describe(failure)} (after {attempts.total()} attempts)") from None
        log.debug(f"{route.model}: retrying after {describe(failure)}")
        backoff = min(0.125 * 2 ** attempts[bound], 20 if failure.status == 429 else 4)
        return max(asked, backoff * random.uniform(0.5, 1))

    def _halt(self, reason: str) -> None:
        self._down = reason
        self._pacer.open()

    async def close(self) -> None:
        await self._batcher.close()
        await self._model.close()
