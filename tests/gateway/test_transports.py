"""Apps that post with aiohttp, requests or urllib3 are measured, and get what they would get alone."""

import asyncio
import inspect
import io
import json
import socket
import threading

import aiohttp
import pytest
import requests
import urllib3
from aiohttp import web
from support.helpers import column, number_in, questions, record_of, same, wait_until
from support.provider import KEY, Call, Fault, Provider, Reply
from support.provider_replies import events

from tastetest import Eval
from tastetest.gateway.errors import from_transport
from tastetest.gateway.request import PROXY_LOGIN, TransportError

CHAT, HELD = "/v1/chat/completions", "/held/chat/completions"
HEADERS = {"Authorization": f"Bearer {KEY}", "X-Team": "billing"}
every_library = pytest.mark.parametrize("library", ["aiohttp", "aiohttp_in_own_loop", "requests", "urllib3"])


class Server(Provider):
    """Also sets cookies, holds a stream after its first event, and has a busy path that is no model's."""

    def __init__(self):
        super().__init__()
        self.go_on, self.hung_up = threading.Event(), threading.Event()
        self.is_chunked = True
        self.searches = []

    def _app(self):
        app = super()._app()
        app.middlewares.append(self._route)
        app.on_response_prepare.append(self._add_headers)
        return app

    async def _add_headers(self, request, response):
        response.headers.extend([("X-Region", "north"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])

    @web.middleware
    async def _route(self, request, handler):
        if request.method == "CONNECT":
            return web.Response(status=407)
        if request.path == HELD:
            return await self._hold(request)
        if request.path == "/moved":
            raise web.HTTPTemporaryRedirect("/other")
        if request.path == "/search":
            self.searches.append(await request.read())
            return web.Response(status=429 if len(self.searches) == 1 else 200, headers={"retry-after": "0"})
        return await handler(request)

    async def _hold(self, request):
        first, *rest = events(Call(await request.json()), Reply("yes"))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        if not self.is_chunked:
            response.content_length = len(first) + sum(map(len, rest))
        await response.prepare(request)
        await response.write(first)
        try:
            while not self.go_on.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.hung_up.set()
            raise
        await response.write_eof(b"".join(rest))
        return response


@pytest.fixture
def server():
    with Server() as running:
        yield running


def chat(question, **more):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": question}], **more}


def make_task(library, url, seen, on_chunk=lambda: False, **more):
    """A task that posts its question, adds the response to `seen`, and hangs up if `on_chunk` says so."""

    def answer(status, reason, headers, chunks):
        seen.append({"status": (status, reason), "headers": headers, "body": b"".join(chunks)})
        return b"".join(chunks).decode()

    def take(stream):
        for chunk in stream:
            yield chunk
            if on_chunk():
                return

    async def on_aiohttp(question):
        chunks = []
        async with (
            aiohttp.ClientSession(headers=HEADERS) as session,
            session.post(url, json=chat(question, **more), params={"v": "1"}) as response,
        ):
            async for line in response.content:
                chunks.append(line)
                if on_chunk():
                    break
        return answer(response.status, response.reason, response.headers, chunks)

    def on_requests(question):
        with requests.post(url, json=chat(question, **more), headers=HEADERS, stream=True) as response:
            chunks = list(take(response.iter_content(512)))
        return answer(response.status_code, response.reason, response.raw.headers, chunks)

    pool = urllib3.PoolManager(headers={**HEADERS, "Content-Type": "application/json"})

    def on_urllib3(question):
        is_lazy = "stream" in more
        response = pool.request("POST", url, body=json.dumps(chat(question, **more)), preload_content=not is_lazy)
        stream = iter(response.read1, b"") if hasattr(response, "read1") else response.stream()  # before urllib3 2.2
        chunks = list(take(stream)) if is_lazy else [response.data]
        response.close()
        return answer(response.status, response.reason, response.headers, chunks)

    return {
        "aiohttp": on_aiohttp,
        "aiohttp_in_own_loop": lambda question: asyncio.run(on_aiohttp(question)),
        "requests": on_requests,
        "urllib3": on_urllib3,
    }[library]


def alone(task):
    return asyncio.run(task("question 0")) if inspect.iscoroutinefunction(task) else task("question 0")


@pytest.fixture
def run(cli):
    """Runs a task on one question, and gives what it returned."""

    def run_once(task, *flags):
        cli("--name", "run", *flags, on=Eval("e", questions(1), task, [same]))
        assert column("run", "error") == [""]
        return column("run", "response")[0]

    return run_once


@every_library
@pytest.mark.parametrize("stream", [{}, {"stream": True, "stream_options": {"include_usage": True}}])
@pytest.mark.parametrize("gzip", [False, True])
def test_a_call_is_retried_costed_and_replayed_with_its_headers(library, stream, gzip, cli, server):
    faults, seen = {1: Fault(500), 2: Fault(0)}, []
    server.gzip, server.respond = gzip, lambda call: faults.pop(number_in(call), "yes")
    spec = Eval("e", questions(3), make_task(library, server.url + CHAT, seen, **stream), [same])
    assert cli("--name", "first", on=spec).code == 0
    assert all("yes" in text for text in column("first", "response"))
    assert all(float(cost) > 0 for cost in column("first", "cost_usd"))

    assert cli("--name", "second", "--cache", on=spec).code == 0
    assert column("second", "response") == column("first", "response")
    assert (len(server.calls), record_of("second")["replayed"]) == (5, 3)
    assert [(each["status"], each["headers"]["x-region"]) for each in seen] == [((200, "OK"), "north")] * 6


@every_library
@pytest.mark.parametrize("stream", [{}, {"stream": True}])
@pytest.mark.parametrize("reply", ["é, yes", Fault(400, "too long")])
def test_both_ends_get_what_they_get_alone(library, stream, reply, cli, server):
    seen, server.respond = [], lambda call: reply
    task = make_task(library, server.url + CHAT, seen, **stream)
    alone(task)
    cli("--name", "run", on=Eval("e", questions(1), task, [same]))
    assert [use["model"] for use in record_of("run")["models"]] == ["gpt-4o"]
    sent = [(call.raw, list(call.headers.items())) for call in server.calls]
    assert sent[1:] == sent[:1]
    for each in seen:
        ours = ("date", "x-should-retry")
        each["headers"] = sorted(pair for pair in each["headers"].items() if pair[0].lower() not in ours)
    assert seen[1:] == seen[:1]


@pytest.mark.parametrize(
    ("library", "is_chunked"),
    [("aiohttp", True), ("aiohttp_in_own_loop", True), ("requests", True), ("urllib3", True), ("urllib3", False)],
)
def test_a_stream_is_read_while_it_is_written(library, is_chunked, run, server):
    server.is_chunked = is_chunked
    assert "[DONE]" in run(make_task(library, server.url + HELD, [], server.go_on.set, stream=True))
    assert column("run", "model") == ["gpt-4o"]


@every_library
def test_hanging_up_reaches_the_server_at_once(library, run, server):
    inner = make_task(library, server.url + HELD, [], lambda: True, stream=True)

    async def task(question):
        text = await (inner(question) if library == "aiohttp" else asyncio.to_thread(inner, question))
        await asyncio.to_thread(wait_until, server.hung_up.is_set)
        return text

    assert "[DONE]" not in run(task)


@every_library
@pytest.mark.parametrize("reply", [Fault(0), Reply("no, no and no", break_after=3), None])
@pytest.mark.usefixtures("no_backoff")
def test_a_failed_connection_raises_what_it_does_alone(library, reply, cli, server):
    server.respond = lambda call: reply
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        base = server.url if reply else f"http://127.0.0.1:{deaf.getsockname()[1]}"
        inner, raised = make_task(library, base + CHAT, [], stream=True), []

        async def task(question):
            try:
                return await (inner(question) if library == "aiohttp" else asyncio.to_thread(inner, question))
            except Exception as error:
                raised.append(type(error))
                return "failed"

        alone(task)
        cli(on=Eval("e", questions(1), task, [same]))
    assert raised == [raised[0]] * 2


@every_library
def test_another_hosts_429_is_sent_again(library, run, server):
    seen = []
    run(make_task(library, server.url + "/search", seen))
    assert ([each["status"][0] for each in seen], server.searches) == ([200], [server.searches[0]] * 2)


@every_library
def test_any_other_request_is_untouched(library, run, server):
    task = make_task(library, server.url + "/moved", [])
    assert run(task) == alone(task)
    assert (server.others[0], record_of("run")["models"]) == (server.others[1], [])


@pytest.mark.parametrize("library", ["aiohttp", "requests"])
def test_an_upload_that_cannot_be_read_twice_is_sent_once(library, cli, server):
    async def parts():
        yield b"part"

    async def on_aiohttp(question):
        async with aiohttp.request("POST", server.url + "/search", data=parts()) as response:
            return response.status

    def on_requests(question):
        return requests.post(server.url + "/search", data=iter([b"part"])).status_code

    cli("--name", "run", on=Eval("e", questions(1), on_aiohttp if library == "aiohttp" else on_requests, [same]))
    assert (column("run", "response"), server.searches) == (["429"], [b"part"])
    assert "HTTP 429" in column("run", "error")[0]


def test_urllib3_returns_another_hosts_last_error_as_it_does_alone(run, provider):
    provider.routes["/busy"] = lambda request: Fault(503, headers={"retry-after": "0"})

    def task(question):
        return str(urllib3.PoolManager().request("GET", f"{provider.url}/busy").status)

    assert run(task) == task("") == "503"


@pytest.mark.parametrize("flags", [[], ["--max-cost", 1]])
def test_a_call_whose_body_cannot_be_read_is_still_counted(flags, cli, provider):
    async def task(question):
        form = aiohttp.FormData({"model": "gpt-image-1", "prompt": question}, default_to_multipart=True)
        async with aiohttp.ClientSession(provider.url) as session:
            await session.post("/v1/chat/completions", json=chat(question))
            return (await session.post("/v1/images/edits", data=form)).status

    ran = cli(*flags, on=Eval("e", questions(1), task, [same]))
    expected = (2, 1, "no known price") if flags else (0, 2, "The cost is partial")
    assert (ran.code, len(provider.calls), expected[2] in ran.out + ran.err) == (*expected[:2], True)


def test_on_azure_the_path_may_name_the_model(cli, provider):
    def task(question):
        turns = [{"role": "user", "content": question}]
        address = f"{provider.url}/openai/deployments/ours/chat/completions"
        return requests.post(address, json={"messages": turns}).status_code

    provider.respond = lambda call: Fault(200, raw=json.dumps({"choices": [{"message": {"content": "yes"}}]}))
    cli("--name", "run", on=Eval("e", questions(1), task, [same]))
    assert column("run", "model") == ["ours"]


def test_an_aiohttp_response_has_all_its_parts(run, server):
    seen = []

    async def task(question):
        async with aiohttp.ClientSession(server.url + "/v1/", headers=HEADERS) as session:
            response = await asyncio.create_task(session.post("chat/completions", json=chat(question), params={"v": 1}))
            parts = "url real_url host method ok version content_type charset content_length content_disposition"
            seen.append([getattr(response, name) for name in [*parts.split(), "history", "links", "cookies"]])
            seen[-1] += [await response.json(), await response.text(), response.closed, response.content.at_eof()]
            return isinstance(response, aiohttp.ClientResponse)

    assert (alone(task), run(task), column("run", "model")) == (True, "True", ["gpt-4o"])
    assert seen[0] == seen[1]


def test_a_call_without_an_aiohttp_session_is_seen(run, server):
    async def task(question):
        async with aiohttp.request("POST", server.url + CHAT, data=json.dumps(chat(question))) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    assert (run(task), column("run", "model")) == ("An answer.", ["gpt-4o"])


@pytest.mark.parametrize("how", ["session", "request", "function"])
def test_raise_for_status_raises_only_for_the_last_attempt(how, run, server):
    replies = [Fault(400), Fault(500)]
    server.respond = lambda call: replies.pop()

    async def check(response):
        response.raise_for_status()

    async def task(question):
        own = {"session": None, "request": True, "function": check}[how]
        async with aiohttp.ClientSession(raise_for_status=how == "session") as session:
            with pytest.raises(aiohttp.ClientResponseError) as raised:
                await session.request("post", server.url + CHAT, json=chat(question), raise_for_status=own)
        return raised.value.status

    assert run(task) == "400"


def test_a_retry_sends_the_json_as_it_was_when_posted(run, server):
    body = chat("question 0")

    def respond(call):
        body["messages"].append({"role": "user", "content": "added by another task"})
        return Fault(500) if len(server.calls) == 1 else "yes"

    async def task(question):
        async with aiohttp.ClientSession() as session, session.post(server.url + CHAT, json=body) as response:
            return response.status

    server.respond = respond
    assert (run(task), server.calls[1].raw) == ("200", server.calls[0].raw)


def test_an_aiohttp_stream_goes_on_after_a_read_times_out(run, server):
    async def task(question):
        async with aiohttp.request("POST", server.url + HELD, json=chat(question, stream=True)) as response:
            await response.content.readuntil(b"\n\n")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(response.content.readany(), 0.01)
            server.go_on.set()
            return await response.text()

    assert "[DONE]" in run(task)


def test_a_requests_session_keeps_its_cookies(run, server):
    session = requests.Session()
    run(lambda question: session.post(server.url + CHAT, json=chat(question)).text)
    assert (session.cookies.get_dict(), column("run", "model")) == ({"a": "1", "b": "2"}, ["gpt-4o"])


def test_a_call_through_a_proxy_is_known_by_where_it_goes(run, cli, server):
    def task(question, proxy=server.url):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(server.url + CHAT, json=chat(question), proxies={"http": proxy}).text

    run(task)
    cli("--name", "direct", "--cache", on=Eval("e", questions(1), lambda question: task(question, None), [same]))
    assert (len(server.calls), record_of("direct")["replayed"]) == (1, 1)


def test_a_body_in_memory_is_rewound_for_a_retry(run, server):
    replies = ["yes", Fault(500)]
    server.respond = lambda call: replies.pop()

    def task(question):
        return requests.post(server.url + CHAT, data=io.BytesIO(json.dumps(chat(question)).encode())).status_code

    assert (run(task), server.calls[1].raw) == ("200", server.calls[0].raw)


@pytest.mark.usefixtures("no_backoff")
def test_urllib3s_retries_do_not_multiply_ours_and_still_raise(cli, server):
    server.respond = lambda call: Fault(500, headers={"retry-after": "0"})
    session, counts = requests.Session(), []
    spec = Eval("e", questions(1), lambda question: session.post(server.url + CHAT, json=chat(question)).text, [same])
    for retries in (0, urllib3.Retry(3, status_forcelist=[500], allowed_methods=None)):
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        server.calls.clear()
        cli("--name", f"run-{len(counts)}", on=spec)
        counts.append(len(server.calls))
    assert (counts[1], column("run-1", "error")[0].partition(":")[0]) == (counts[0], "RetryError")


@pytest.mark.parametrize("retries", [False, 0])
def test_what_urllib3s_errors_mean(retries, server):
    def failure(url, manager=None, **options):
        manager = manager or urllib3.PoolManager()
        with pytest.raises(urllib3.exceptions.HTTPError) as raised:
            manager.request("POST", url, body=json.dumps(chat("question 0")), retries=retries, **options)
        return from_transport(raised.value)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert failure(f"http://127.0.0.1:{deaf.getsockname()[1]}").transport_error is TransportError.UNREACHABLE
    server.respond = lambda call: Fault(0)
    assert failure(server.url + CHAT).transport_error is TransportError.CONNECTION_LOST
    server.respond = lambda call: Reply("late", delay=60)
    assert failure(server.url + CHAT, timeout=urllib3.Timeout(read=0.05)).transport_error is TransportError.TIMED_OUT
    assert failure(server.url.replace("http", "https"), urllib3.ProxyManager(server.url)).code == PROXY_LOGIN
