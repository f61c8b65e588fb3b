"""A stand-in for OpenAI and Anthropic on loopback, with limits, batches and any fault a test asks for."""

import asyncio
import itertools
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

KEY = "sk-loopback-0123456789"


@dataclass
class Call:
    body: dict
    headers: dict = field(default_factory=dict)
    anthropic: bool = False
    batched: bool = False
    at: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        return self.body["messages"][-1]["content"]

    @property
    def system(self):
        first = self.body["messages"][0]
        system = self.body.get("system") or (first["content"] if first["role"] == "system" else "")
        return system if isinstance(system, str) else system[0]["text"]

    @property
    def schema(self):
        holder = self.body.get("output_config", {}).get("format") or self.body.get("response_format", {}).get(
            "json_schema"
        )
        return holder and holder["schema"]


@dataclass
class Reply:
    text: str | None = ""
    finish: str = "stop"
    refusal: str | None = None
    delay: float = 0
    usage: dict | None = None


@dataclass
class Fault:
    status: int = 500  # 0 drops the connection
    message: str = "something broke"
    code: str = "server_error"
    headers: dict = field(default_factory=dict)
    raw: str | None = None


class Limit:
    """So many requests or tokens a second, as a bucket that holds a second's worth or as a sliding window."""

    def __init__(self, per_second, counts="requests", headers=True, sliding=False):
        self.per_second, self.counts, self.send_headers, self.sliding = per_second, counts, headers, sliding
        self.left, self.updated, self.window = per_second, time.monotonic(), deque()

    def take(self, tokens):
        cost, now = tokens if self.counts == "tokens" else 1, time.monotonic()
        if self.sliding:
            while self.window and self.window[0][0] < now - 1:
                self.left += self.window.popleft()[1]
        else:
            self.left = min(self.per_second, self.left + (now - self.updated) * self.per_second)
        self.updated = now
        if self.left < cost:
            return False
        self.left -= cost
        if self.sliding:
            self.window.append((now, cost))
        return True

    def headers(self, anthropic):
        name = f"anthropic-ratelimit-{self.counts}-{{}}" if anthropic else f"x-ratelimit-{{}}-{self.counts}"
        values = {"limit": self.per_second * 60, "remaining": self.left}
        return {name.format(part): str(int(value)) for part, value in values.items()} if self.send_headers else {}


def default_reply(call):
    if "Rubric:" in call.system:
        return '{"reason": "fine", "score": 7, "verdict": "pass"}'
    return '{"reason": "as ruled", "discount_percentage": 15}' if "discount" in call.system else "An answer."


class Provider:
    """`respond(call)` gives text, a Reply or a Fault. `calls` holds what got past the limit."""

    def __init__(self):
        self.respond, self.delay, self.limit = default_reply, 0, None
        self.calls, self.refused, self.in_flight, self.most_in_flight = [], 0, 0, 0
        self.batches, self.files, self.batches_end, self.batch_status = {}, {}, True, "completed"
        self.after_submit = None  # a Fault to give although the batch was taken
        self._ids = itertools.count(1)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(self._app(), access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def env(self):
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        return urls | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": f"{KEY}-anthropic"}

    def _app(self):
        app = web.Application(client_max_size=2**30)
        app.add_routes(
            [
                web.post("/v1/files", self._upload),
                web.get("/v1/files/{id}/content", self._download),
                web.post("/v1/batches", self._submit),
                web.post("/v1/messages/batches", self._submit),
                web.get("/v1/batches", self._list),
                web.get("/v1/messages/batches", self._list),
                web.get("/v1/batches/{id}", self._status),
                web.get("/v1/messages/batches/{id}", self._status),
                web.post("/v1/messages", self._complete),
                web.post("/{prefix:.*}/chat/completions", self._complete),
            ]
        )
        return app

    async def _complete(self, request):
        call = Call(await request.json(), request.headers, request.path.endswith("/messages"))
        headers = {}
        if self.limit:
            allowed = self.limit.take(len(call.system + call.text) // 4 + 12)
            headers = self.limit.headers(call.anthropic)
            if not allowed:
                self.refused += 1
                wait = {"retry-after": "1"} if self.limit.send_headers else {}
                return self._fail(request, Fault(429, "slow down", "rate_limit_exceeded", headers | wait))
        reply = self._answer(call)
        if isinstance(reply, Fault):
            return self._fail(request, reply)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if reply.delay or self.delay:
                await asyncio.sleep(reply.delay or self.delay)
        finally:
            self.in_flight -= 1
        return web.json_response(_success(call, reply), headers=headers)

    def _answer(self, call):
        self.calls.append(call)
        reply = self.respond(call)
        return Reply(reply) if isinstance(reply, str) else reply

    def _fail(self, request, fault):
        if fault.status == 0:
            request.transport.abort()
        return web.Response(
            text=fault.raw or json.dumps(_error(fault)), status=fault.status or 500, headers=fault.headers
        )

    async def _upload(self, request):
        name = f"file-{next(self._ids)}"
        self.files[name] = (await request.post())["file"].file.read()
        return web.json_response({"id": name, "object": "file"})

    async def _download(self, request):
        return web.Response(body=self.files[request.match_info["id"]])

    async def _submit(self, request):
        body, name, anthropic = await request.json(), f"batch-{next(self._ids)}", "messages" in request.path
        lines = body["requests"] if anthropic else list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
        results = {"out": [], "errors": []}
        for line in reversed(lines):
            call = Call(line["params" if anthropic else "body"], anthropic=anthropic, batched=True)
            if (reply := self._answer(call)) is not None:  # None: the batch never got to it
                kind = "errors" if isinstance(reply, Fault) and not anthropic else "out"
                results[kind].append(json.dumps({"custom_id": line["custom_id"], **_batch_result(call, reply)}))
        self.files |= {f"{name}-{kind}": "\n".join(own).encode() for kind, own in results.items()}
        self.batches[name] = {"id": name, "size": len(lines), "anthropic": anthropic, "metadata": body.get("metadata")}
        if fault := self.after_submit:
            self.after_submit = None
            return self._fail(request, fault)
        return web.json_response(self._describe(name))

    async def _list(self, request):
        return web.json_response({"data": [self._describe(name) for name in reversed(self.batches)], "has_more": False})

    async def _status(self, request):
        return web.json_response(self._describe(request.match_info["id"]))

    def _describe(self, name):
        batch = self.batches[name]
        if batch["anthropic"]:
            return {
                "id": name,
                "created_at": datetime.now(UTC).isoformat(),
                "processing_status": "ended" if self.batches_end else "in_progress",
                "request_counts": {
                    "processing": batch["size"],
                    "succeeded": 0,
                    "errored": 0,
                    "canceled": 0,
                    "expired": 0,
                },
                "results_url": f"{self.url}/v1/files/{name}-out/content",
            }
        return batch | {
            "created_at": int(time.time()),
            "status": self.batch_status if self.batches_end else "in_progress",
            "errors": {"data": [{"message": "enqueued token limit reached"}]},
            "output_file_id": f"{name}-out",
            "error_file_id": f"{name}-errors",
        }


def _error(fault):
    return {"type": "error", "error": {"type": fault.code, "message": fault.message}}


def _success(call, reply):
    read, written = len(call.system + call.text) // 4, len(reply.text or "") // 4
    common = {"id": "reply", "model": call.body["model"]}
    if call.anthropic:
        return common | {
            "type": "message",
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm", "signature": ""},
                {"type": "text", "text": reply.text or ""},
            ],
            "stop_reason": "refusal" if reply.refusal else {"stop": "end_turn", "length": "max_tokens"}[reply.finish],
            "usage": {"input_tokens": read, "output_tokens": written} if reply.usage is None else reply.usage,
        }
    message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return common | {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish}],
        "usage": usage if reply.usage is None else reply.usage,
    }


def _batch_result(call, reply):
    if not isinstance(reply, Fault):
        body = _success(call, reply)
        return (
            {"result": {"type": "succeeded", "message": body}}
            if call.anthropic
            else {"response": {"status_code": 200, "body": body}}
        )
    if reply.code == "expired":
        return (
            {"result": {"type": "expired"}}
            if call.anthropic
            else {"response": None, "error": {"code": "batch_expired"}}
        )
    if call.anthropic:
        return {"result": {"type": "errored", "error": _error(reply)}}
    return {"response": {"status_code": reply.status, "body": _error(reply)}}
