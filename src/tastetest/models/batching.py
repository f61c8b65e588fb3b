"""The providers' batch APIs behind an awaited call: gather, submit once, poll, and hand results back."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ..core.errors import UsageError, log
from .failures import describe, is_passing
from .hosted import BatchResult, HostedModel
from .types import CallFailure, Completion

T = TypeVar("T")
Results = asyncio.Task[dict[str, BatchResult]]  # one batch's, by request key
_QUIET_S = 0.5  # with no new request for this long, every task is waiting, and the batch is complete
_LONGEST_POLL_S = 60.0


@dataclass
class Batch:
    """A submission, journalled before it is sent and again once it has an id."""

    tag: str
    keys: list[str]
    submitted_at: float
    id: str | None = None


class Batcher:
    def __init__(self, model: HostedModel, earlier: Mapping[str, Batch], save: Callable[[Batch], None]) -> None:
        """`earlier` holds, by request key, the batches that an interrupted run left with the provider."""
        self._model, self._earlier, self._save = model, earlier, save
        self._gathered: dict[str, bytes] = {}
        self._sent: asyncio.Task[dict[str, Results]] | None = None
        self._collecting: dict[str, Results] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._submitting = asyncio.Lock()
        model.known_batches.update(batch.id for batch in earlier.values() if batch.id)

    async def collect(self, key: str) -> Completion | None:
        batch = self._earlier[key]
        if batch.tag not in self._collecting:
            self._collecting[batch.tag] = self._start(self._collect_earlier(batch))
        result = (await asyncio.shield(self._collecting[batch.tag])).pop(key, None)
        return result if isinstance(result, Completion) else None

    async def answer(self, key: str, body: Mapping[str, Any]) -> Completion:
        self._gathered[key] = self._model.batch_line(key, body)
        self._sent = self._sent or self._start(self._send_when_quiet())
        running = (await asyncio.shield(self._sent))[key]
        result = (await asyncio.shield(running)).pop(key, None)
        if isinstance(result, Completion):
            return result
        raise result or CallFailure("the batch ended without this request", 500)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.append(task)
        return task

    async def _send_when_quiet(self) -> dict[str, Results]:
        seen = 0
        while seen != len(self._gathered):
            seen = len(self._gathered)
            await asyncio.sleep(_QUIET_S)
        gathered, self._gathered, self._sent = self._gathered, {}, None
        running: dict[str, Results] = {}
        for part in split(gathered, *self._model.batch_limits):
            running |= dict.fromkeys(part, self._start(self._run(part)))
        return running

    async def _run(self, lines: dict[str, bytes]) -> dict[str, BatchResult]:
        batch = Batch(secrets.token_hex(8), list(lines), time.time())
        async with self._submitting:
            self._save(batch)
            try:
                with self._model.failures():
                    batch.id = await self._model.submit_batch(list(lines.values()), batch.tag)
            except CallFailure as failure:
                if failure.status == 404:
                    raise UsageError(
                        f"This server has no batch API ({describe(failure)}). Leave out --batch."
                    ) from None
                # The provider may have taken it all the same, and sending it again would pay twice.
                if not is_passing(failure) or not await self._find(batch):
                    raise
            self._model.known_batches.add(str(batch.id))
            self._save(batch)
        log.info(f"Submitted batch {batch.id} ({len(lines):,} calls). You can stop now: the same command collects it.")
        return await self._collect(str(batch.id))

    async def _find(self, batch: Batch) -> bool:
        try:
            batch.id = await self._persist(
                lambda: self._model.find_batch(batch.tag, len(batch.keys), batch.submitted_at)
            )
        except CallFailure as failure:
            if failure.status not in (404, 405):
                raise
        return batch.id is not None

    async def _collect_earlier(self, batch: Batch) -> dict[str, BatchResult]:
        if batch.id is None:
            if not await self._find(batch):
                return {}
            self._model.known_batches.add(str(batch.id))
            self._save(batch)
        log.info(f"Waiting for batch {batch.id}, submitted earlier.")
        try:
            return await self._collect(str(batch.id))
        except (UsageError, CallFailure) as error:
            if isinstance(error, CallFailure) and error.status != 404:
                raise
            log.info(f"Batch {batch.id} was rejected or is gone, so its calls are submitted again.")
            return {}

    async def _collect(self, batch_id: str) -> dict[str, BatchResult]:
        pause = 0.5
        while not await self._persist(lambda: self._model.batch_ended(batch_id)):
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_POLL_S)

        async def download() -> dict[str, BatchResult]:
            return {key: result async for key, result in self._model.batch_results(batch_id)}

        return await self._persist(download)

    async def _persist(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Ask until the provider answers. Giving up would lose sight of a batch that is being paid for."""
        pause = 0.5
        while True:
            try:
                with self._model.failures():
                    return await ask()
            except CallFailure as failure:
                if not is_passing(failure):
                    raise
                if pause < 8 <= pause * 2:
                    log.info(f"The batch API does not answer ({describe(failure)}). Still trying; Ctrl-C is safe.")
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_POLL_S)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def split(lines: Mapping[str, bytes], most_requests: int, most_bytes: int) -> Iterator[dict[str, bytes]]:
    part: dict[str, bytes] = {}
    size = 0
    for key, line in lines.items():
        if part and (len(part) >= most_requests or size + len(line) + 1 > most_bytes):
            yield part
            part, size = {}, 0
        part[key] = line
        size += len(line) + 1
    yield part
