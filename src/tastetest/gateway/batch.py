"""Batch APIs behind an awaited call: gather, submit once, poll, and hand the results back."""

import asyncio
import json
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from ..core.errors import Halted, UsageError, log
from ..core.secrets import redact
from ..protocols.parts import as_object
from .call_store import TRIAL_KEY_CHARS, Batch, CallStore, Recorded, Response
from .errors import can_retry, complaint, describe, fatal_error, from_transport, is_queue_limit
from .request import CallFailure, Request

T = TypeVar("T")
_QUIET_S = 0.5  # a batch is sent once no request has joined it for this long
_MAX_QUIET_S = 3.0  # or for this long, while a task is still busy
_FIRST_POLL_S, _LONGEST_POLL_S = 0.5, 60.0
_TIMEOUT_S, _CONNECT_S = 600.0, 5.0
# Anthropic reports a failed request's type, but not its status.
_STATUSES = {"invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "not_found_error": 404}


@dataclass
class BatchResults:
    """How a batch ended. `responses` are by the key of their request."""

    responses: dict[str, Response] = field(default_factory=dict)
    cancelled: bool = False
    rejection: str = ""
    over_queue_limit: bool = False
    """Whether it was rejected only because too many tokens would have been queued."""


class BatchApi(ABC):
    """A provider's batch API. It signs in with the headers of the request that it was made for."""

    max_requests: int
    max_bytes: int

    def __init__(self, request: Request) -> None:
        import httpx2  # only a run with batches pays for this import

        url, headers = request.connection()
        self._base = httpx2.URL(url)
        self._headers = {}
        for name, value in headers.items():
            if name not in ("host", "accept-encoding") and not name.startswith(("content-", "x-stainless-")):
                self._headers[name] = value
        self._transport_error = httpx2.HTTPError
        # It follows no redirect, which could carry the key to another host.
        self._client = httpx2.AsyncClient(timeout=httpx2.Timeout(_TIMEOUT_S, connect=_CONNECT_S))

    @abstractmethod
    def line(self, key: str, request: Request) -> bytes:
        """One request as the API takes it."""

    @abstractmethod
    async def submit(self, lines: list[bytes], tag: str) -> str:
        """The new batch's id."""

    @abstractmethod
    async def find(self, batch: Batch) -> list[str]:
        """The ids that could be this batch's, whose submission was never answered."""

    @abstractmethod
    async def results(self, batch_id: str) -> BatchResults | None:
        """The batch's results, or None until it has ended."""

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(self, method: str, target: str, *, params: Mapping[str, Any] | None = None, **body: Any) -> bytes:
        """Send a request to a path below the base URL, or to a whole URL. Raises CallFailure unless it succeeds."""
        if target.startswith("/"):
            url = self._base.copy_with(path=self._base.path.rstrip("/") + target)
        else:
            url = self._base.join(target)
        if params:
            url = url.copy_merge_params(params)
        is_same_server = (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)
        headers = dict(self._headers) if is_same_server else {}
        if "content" in body:
            headers["content-type"] = "application/json"
        try:
            response = await self._client.request(method, url, headers=headers, **body)
        except self._transport_error as error:
            raise from_transport(error) from None
        if not response.is_success:
            raise CallFailure.from_response(Response(response.status_code, response.content))
        return response.content

    async def _json(self, method: str, target: str, **options: Any) -> Any:
        content = await self._send(method, target, **options)
        try:
            return json.loads(content)
        except ValueError:  # as from a proxy; it counts as a bad gateway, and so is tried again
            raise CallFailure.from_response(Response(502, content)) from None

    async def _json_lines(self, target: str) -> Iterator[Any]:
        content = await self._send("GET", target)
        return (json.loads(line) for line in content.splitlines() if line.strip())

    async def _list(self, path: str, cursor: str) -> AsyncIterator[Any]:
        """The account's batches, newest first. `cursor` is the parameter that asks for the next page."""
        params = {"limit": 100}
        while True:
            page = await self._json("GET", path, params=params)
            batches = page.get("data") or []
            for batch in batches:
                yield batch
            if not batches or page.get("has_more") is False:
                return
            params[cursor] = batches[-1]["id"]


@dataclass
class _Sent:
    """A batch, and the task that waits for its results."""

    batch: Batch
    results: "asyncio.Task[BatchResults]"

    async def response(self, key: str) -> Response | None:
        results = await asyncio.shield(self.results)
        response = results.responses.pop(key, None)
        if results.cancelled and not (response and response.status == 200):
            raise Halted(f"batch {self.batch.id} was cancelled at the provider")
        return response


@dataclass
class _Queue:
    """The requests for one model and protocol that are still being gathered."""

    api: BatchApi
    lines: dict[str, bytes] = field(default_factory=dict)
    sending: asyncio.Task[dict[str, _Sent]] | None = None


class Batches:
    """A run's batches: those that it submits, and those that an earlier run left open."""

    def __init__(self, store: CallStore, more_may_come: Callable[[], bool]) -> None:
        self._store, self._more_may_come = store, more_may_come
        self._queues: dict[object, _Queue] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._submitting = asyncio.Lock()
        self._in_turn: defaultdict[BatchApi, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._at_provider: Counter[BatchApi] = Counter()
        self._known_ids = {batch.id for batch in store.open_batches()}
        self._collecting: dict[str, _Sent] = {}
        self._unclaimed: dict[str, Batch] = {}  # by key, the requests in earlier batches that this run has yet to make
        for batch in store.open_batches():
            for key in batch.keys:
                if not store.has(key):
                    self._unclaimed[key] = batch
        self._unstored = {key for batch in store.open_batches() for key in batch.unstored}
        self.were_left_open = bool(self._unclaimed)
        self._by_trial: dict[str, list[str]] = {}
        for key in self._unclaimed:
            self._by_trial.setdefault(key[:TRIAL_KEY_CHARS], []).append(key)

    def holds(self, key: str) -> bool:
        """Whether an earlier run's batch has this request."""
        return key in self._unclaimed

    def defer(self, key: str) -> None:
        """Have the reply to this request handed over without being journalled. Its batch stays open until it is."""
        self._unstored.add(key)

    def is_deferred(self, key: str) -> bool:
        return key in self._unstored

    async def collect(self, request: Request, key: str) -> Response | None:
        """The response from the earlier batch that `holds` it, with or without `--batch` now."""
        batch = self._unclaimed.pop(key)
        if batch.tag not in self._collecting:
            name = f"batch {batch.id}" if batch.id else "a batch"
            log.info(f"Waiting for {name}, submitted earlier.")
            collecting = self._start(self._collect_earlier(self._queue(request).api, batch))
            self._collecting[batch.tag] = _Sent(batch, collecting)
        try:
            return await self._collecting[batch.tag].response(key)
        except CallFailure as failure:
            unreadable = UsageError(f"An earlier batch could not be read ({describe(failure)}). Try again later.")
            raise fatal_error(failure, request.route) or unreadable from None

    async def refuse_to_pay_twice(self, key: str) -> None:
        """Raise if an open batch holds a request of this trial that is no longer made: it has changed since."""
        if not self._outdated_by(key):
            return
        await asyncio.sleep(_QUIET_S)  # the trial may be about to make that request too
        if batch := self._outdated_by(key):
            problem = f"the paid batch {batch.id or ''} no longer matches the requests, as when a prompt holds the date"
            if batch.tag in self._collecting:
                raise Halted(problem)
            raise UsageError(f"Nothing was sent: {problem}. Undo the change to collect it, or pay again with --fresh.")

    def _outdated_by(self, key: str) -> Batch | None:
        """An open batch that holds a request of the same trial, which this run has not made."""
        for other in self._by_trial.get(key[:TRIAL_KEY_CHARS], ()):
            batch = self._unclaimed.get(other)
            if batch and not batch.rejected:
                return batch
        for batch in self._store.open_batches():  # format 1's keys do not name their trial
            if batch.format_version == 1 and batch.tag not in self._collecting and not batch.rejected:
                return batch
        return None

    async def answer(self, request: Request, key: str) -> Response:
        """Put the request into the next batch, and wait for that to end."""
        queue = self._queue(request)
        queue.lines[key] = queue.api.line(key, request)
        queue.sending = queue.sending or self._start(self._send_when_quiet(queue))
        sent = (await asyncio.shield(queue.sending))[key]
        return await sent.response(key) or Response(500, b"the batch ended without this request")

    def _queue(self, request: Request) -> _Queue:
        place = request.route.address, request.route.model, request.endpoint
        if place not in self._queues:
            self._queues[place] = _Queue(_batch_api(request))
        return self._queues[place]

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.append(task)
        return task

    async def _send_when_quiet(self, queue: _Queue) -> dict[str, _Sent]:
        """Wait until no more requests come, then submit those gathered. Returns each one's batch, by key."""
        quiet_s = 0.0
        # A busy task may be waiting for one that is in the batch, so it gets only so long.
        while not quiet_s or (quiet_s < _MAX_QUIET_S and self._more_may_come()):
            gathered = len(queue.lines)
            await asyncio.sleep(_QUIET_S)
            quiet_s = quiet_s + _QUIET_S if len(queue.lines) == gathered else 0.0
        lines, queue.lines, queue.sending = queue.lines, {}, None
        sent: dict[str, _Sent] = {}
        for part in split(lines, queue.api.max_requests, queue.api.max_bytes):
            batch = _new_batch(part)
            sent |= dict.fromkeys(part, _Sent(batch, self._start(self._run(queue.api, batch, part))))
        return sent

    async def _run(self, api: BatchApi, batch: Batch, lines: dict[str, bytes]) -> BatchResults:
        results = await self._submit(api, batch, list(lines.values()))
        if results.over_queue_limit:
            log.info("The provider limits the tokens queued in batches, so the calls go in smaller ones, in turn.")
            async with self._in_turn[api]:
                return await self._run_in_turn(api, lines)
        return results

    async def _run_in_turn(self, api: BatchApi, lines: dict[str, bytes]) -> BatchResults:
        """Send one batch after another, and halve their size whenever one is too large for the provider's queue."""
        whole, left, size = BatchResults(), list(lines), max(1, len(lines) // 2)
        while left and not whole.cancelled:
            while self._at_provider[api]:  # our other batches take up the same queue
                await asyncio.sleep(_QUIET_S)
            keys = left[:size]
            try:
                results = await self._submit(api, _new_batch(keys), [lines[key] for key in keys])
            except CallFailure:
                if whole.responses:  # these are paid for, so only the rest are to be tried again
                    break
                raise
            if not results.over_queue_limit:
                whole.responses |= results.responses
                whole.cancelled, left = results.cancelled, left[size:]
            elif len(keys) > 1:
                size = len(keys) // 2
            else:
                fix = "Wait for the account's other batches to end and run the same command, or leave out --batch."
                raise UsageError(redact(f"The batch queue has no room for one call: {results.rejection}. {fix}"))
        return whole

    async def _submit(self, api: BatchApi, batch: Batch, lines: list[bytes]) -> BatchResults:
        """Submit a batch and wait for it. It is journalled first, so that a crash cannot lose a paid batch."""
        batch.unstored = [key for key in batch.keys if key in self._unstored]
        try:
            async with self._submitting:
                self._store.remember_batch(batch)
                batch.id = await api.submit(lines, batch.tag)
                self._known_ids.add(batch.id)
                self._store.remember_batch(batch)
        except CallFailure as failure:
            if is_queue_limit(complaint(failure)):
                self._mark_collected(batch)
                return BatchResults(rejection=describe(failure), over_queue_limit=True)
            # The provider may have taken it all the same, and sending it again would pay twice.
            results = await self._collect(api, batch) if can_retry(failure) else None
            if results is None:
                self._mark_collected(batch)
                if failure.status == 404:
                    raise UsageError(
                        f"This server has no batch API ({describe(failure)}). Leave out --batch."
                    ) from None
                raise
        else:
            log.info(
                f"Submitted batch {batch.id} ({len(lines):,} calls). You can stop now: the same command collects it."
            )
            results = await self._collect(api, batch)
        assert results
        if results.over_queue_limit:
            self._mark_collected(batch)
        elif results.rejection:
            fix = "Fix that, lower --limit, or leave out --batch."
            raise UsageError(redact(f"The provider rejected batch {batch.id}: {results.rejection}. {fix}"))
        return results

    async def _collect_earlier(self, api: BatchApi, batch: Batch) -> BatchResults:
        results = None
        try:
            results = await self._collect(api, batch)
        except CallFailure as failure:
            if failure.status != 404:
                raise
        if results and not results.rejection:
            return results
        log.info("That batch was rejected or is gone, so its calls are sent again.")
        self._mark_collected(batch)
        return BatchResults()

    async def _collect(self, api: BatchApi, batch: Batch) -> BatchResults | None:
        """Wait for the batch and journal its replies. None if it has no id, and the provider does not have it."""
        candidates = [batch.id] if batch.id else await self._find(api, batch)
        for batch_id in candidates:
            self._at_provider[api] += 1
            try:
                results = await _poll(api, batch_id)
            finally:
                self._at_provider[api] -= 1
            if batch.id or results.rejection or not results.responses.keys().isdisjoint(batch.keys):
                batch.id, batch.rejected = batch_id, bool(results.rejection)
                batch.collected, batch.unstored = not batch.rejected, []
                self._known_ids.add(batch_id)
                for key, response in results.responses.items():
                    if response.status == 200 and key in self._unstored:
                        batch.unstored.append(key)
                    elif response.status == 200:
                        self._store.remember(key, Recorded(response, batched=True))
                self._store.remember_batch(batch)
                return results
        return None

    async def _find(self, api: BatchApi, batch: Batch) -> list[str]:
        try:
            found = await _retry_forever(lambda: api.find(batch))
        except CallFailure as failure:
            if failure.status not in (404, 405):
                raise
            found = []
        return [batch_id for batch_id in found if batch_id not in self._known_ids]

    def _mark_collected(self, batch: Batch) -> None:
        batch.unstored = []
        batch.collected = True
        self._store.remember_batch(batch)

    async def close(self) -> None:
        """Stop waiting. The batches go on at the provider, and the journal has them."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for queue in self._queues.values():
            await queue.api.close()


def _new_batch(keys: Iterable[str]) -> Batch:
    return Batch(secrets.token_hex(8), list(keys), time.time(), format_version=3)


async def _poll(api: BatchApi, batch_id: str) -> BatchResults:
    """Wait for a batch to end."""
    pause = _FIRST_POLL_S
    while (results := await _retry_forever(lambda: api.results(batch_id))) is None:
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_POLL_S)
    return results


async def _retry_forever(ask: Callable[[], Awaitable[T]]) -> T:
    """Ask until the provider answers. Giving up would lose sight of a batch that is being paid for."""
    pause = _FIRST_POLL_S
    while True:
        try:
            return await ask()
        except CallFailure as failure:
            if not can_retry(failure):
                raise
            if pause < 8 <= pause * 2:
                log.info(f"The batch API does not answer ({describe(failure)}). Still trying; Ctrl-C is safe.")
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_POLL_S)


def split(lines: Mapping[str, bytes], max_requests: int, max_bytes: int) -> Iterator[dict[str, bytes]]:
    """The lines in order, in as few batches as the limits allow."""
    part: dict[str, bytes] = {}
    size = 0
    for key, line in lines.items():
        if part and (len(part) >= max_requests or size + len(line) + 1 > max_bytes):
            yield part
            part, size = {}, 0
        part[key] = line
        size += len(line) + 1
    yield part


def _batch_api(request: Request) -> BatchApi:
    """The batch API of the server that `request` is for."""
    return _AnthropicBatches(request) if request.protocol.batch_api == "anthropic" else _OpenAIBatches(request)


def _response(status: int, body: Any) -> Response:
    return Response(status, json.dumps(body).encode())


class _OpenAIBatches(BatchApi):
    max_requests, max_bytes = 50_000, 190_000_000

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._endpoint = f"/v1{request.endpoint}"

    def line(self, key: str, request: Request) -> bytes:
        return json.dumps({"custom_id": key, "method": "POST", "url": self._endpoint, "body": request.body}).encode()

    async def submit(self, lines: list[bytes], tag: str) -> str:
        file = "requests.jsonl", b"\n".join(lines) + b"\n"
        upload = await self._json("POST", "/files", data={"purpose": "batch"}, files={"file": file})
        order = {
            "input_file_id": upload["id"],
            "endpoint": self._endpoint,
            "completion_window": "24h",
            "metadata": {"tastetest": tag},
        }
        batch = await self._json("POST", "/batches", json=order)
        return str(batch["id"])

    async def find(self, batch: Batch) -> list[str]:
        async for listed in self._list("/batches", "after"):
            if as_object(listed.get("metadata")).get("tastetest") == batch.tag:
                return [listed["id"]]
            if listed["created_at"] < batch.submitted_at - 3600:
                break
        return []

    async def results(self, batch_id: str) -> BatchResults | None:
        batch = await self._json("GET", f"/batches/{batch_id}")
        status = batch.get("status")
        if status == "failed":
            errors = as_object(batch.get("errors")).get("data") or ()
            causes = "; ".join(dict.fromkeys(str(error.get("message")) for error in errors))
            is_over = any(is_queue_limit(f"{error.get('code')} {error.get('message')}") for error in errors)
            return BatchResults(rejection=causes or "no cause was given", over_queue_limit=is_over)
        if status not in ("completed", "expired", "cancelled"):
            return None
        results = BatchResults(cancelled=status == "cancelled")
        for file_id in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"))):
            for entry in await self._json_lines(f"/files/{file_id}/content"):
                response = entry.get("response") or {"status_code": 500, "body": entry.get("error")}
                results.responses[entry["custom_id"]] = _response(response["status_code"], response["body"])
        return results


class _AnthropicBatches(BatchApi):
    max_requests, max_bytes = 100_000, 245_000_000

    def line(self, key: str, request: Request) -> bytes:
        return json.dumps({"custom_id": key, "params": request.body}).encode()

    async def submit(self, lines: list[bytes], tag: str) -> str:
        content = b'{"requests":[' + b",".join(lines) + b"]}"
        batch = await self._json("POST", "/v1/messages/batches", content=content)
        return str(batch["id"])

    async def find(self, batch: Batch) -> list[str]:
        # These batches carry no tag, so any of the right size could be it. Its results will tell.
        found = []
        async for listed in self._list("/v1/messages/batches", "after_id"):
            if datetime.fromisoformat(listed["created_at"]).timestamp() < batch.submitted_at - 60:
                break
            if sum(listed["request_counts"].values()) == len(batch.keys):
                found.append(listed["id"])
        return found

    async def results(self, batch_id: str) -> BatchResults | None:
        batch = await self._json("GET", f"/v1/messages/batches/{batch_id}")
        if batch.get("processing_status") != "ended":
            return None
        results = BatchResults()
        for entry in await self._json_lines(batch["results_url"]):
            result = entry["result"]
            results.cancelled |= result["type"] == "canceled"
            if result["type"] == "succeeded":
                response = _response(200, result["message"])
            else:
                response = _response(500, result.get("error") or {"error": {"message": f"batch {result['type']}"}})
                response.status = _STATUSES.get(CallFailure.from_response(response).code, 500)
            results.responses[entry["custom_id"]] = response
        return results
