"""What real services send, through `complete()` and through the user's own client."""

import asyncio
import base64
import json
import shutil
import ssl
import subprocess
import threading
import tracemalloc
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from genai_prices import Usage, calc_price
from support.helpers import ask, column, everything_written, number_in, questions, same
from support.provider import KEY, Fault, Reply

from tastetest import Eval, complete
from tastetest.client.routing import route
from tastetest.gateway.request import text_bytes
from tastetest.protocols.chat import CHAT
from tastetest.protocols.messages import MESSAGES
from tastetest.protocols.responses import RESPONSES

GPT, CLAUDE = "gpt-4o", "claude-sonnet-5-5"


def own_client(question: str, model: str) -> str:
    turns = [{"role": "user", "content": question}]
    if model == CLAUDE:
        with anthropic.Anthropic() as claude:
            blocks = claude.messages.create(model=model, messages=turns, max_tokens=50).content
        return blocks[-1].text if blocks else ""
    with openai.OpenAI() as gpt:
        message = gpt.chat.completions.create(model=model, messages=turns).choices[0].message
    return (message and message.content) or ""


both_ways = pytest.mark.parametrize("task", [ask, own_client])


def run(cli, task=ask, model=GPT, rows=1, *more):
    return cli("--model", model, "--name", "run", *more, on=Eval("e", questions(rows), task, [same]))


def error(status, message="no", headers=None, **fields):
    return Fault(status, headers=headers or {}, raw=json.dumps({"error": {"message": message, **fields}}))


def whole(**body):
    return Fault(200, headers={"content-type": "application/json"}, raw=json.dumps(body))


def in_turn(provider, *replies):
    """Give these replies, and then `yes`."""
    left = iter(replies)
    provider.respond = lambda call: next(left, "yes")


def reply_to(model=GPT):
    return asyncio.run(complete("Hi", model=model))


def costs():
    return [float(cost) for cost in column("run", "cost_usd")]


@pytest.mark.parametrize(
    ("model", "empty", "as_it_came"),
    [
        (GPT, Reply(None), ""),
        (CLAUDE, whole(content=[], stop_reason="end_turn"), ""),
        (CLAUDE, Reply("{", "schema_enforcement_failed"), "{"),
    ],
)
def test_complete_asks_again_after_an_empty_reply_and_an_own_client_gets_it(model, empty, as_it_came, cli, provider):
    for name, task, answer, calls in (("ours", ask, "yes", 2), ("theirs", own_client, as_it_came, 3)):
        in_turn(provider, empty)
        assert cli("--model", model, "--name", name, on=Eval("e", questions(1), task, [same])).code == 0
        assert (column(name, "response"), len(provider.calls)) == ([answer], calls)


@both_ways
@pytest.mark.parametrize(
    "choice", [{"message": {}}, {"message": {"content": "Ha"}, "error": {"message": "upstream failed"}}]
)
def test_a_reply_without_an_answer_is_retried(task, choice, cli, provider):
    in_turn(provider, whole(choices=[choice]))
    assert run(cli, task).code == 0
    assert (column("run", "response"), len(provider.calls)) == (["yes"], 2)


def test_a_reply_that_stays_empty_is_an_error(cli, provider, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    provider.respond = lambda call: Reply(None)
    assert run(cli, ask).code == 3
    assert "no content" in column("run", "error")[0]


def test_an_empty_turn_after_a_tools_result_is_an_answer(cli, provider):
    def task(question):
        turns = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": question}]}]
        return str(anthropic.Anthropic().messages.create(model=CLAUDE, messages=turns, max_tokens=9).content)

    in_turn(provider, whole(content=[], stop_reason="end_turn"))
    assert cli(on=Eval("e", questions(1), task, [same])).code == 0
    assert len(provider.calls) == 1


@both_ways
@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"prompt_tokens": 66, "completion_tokens": 6, "total_tokens": 100}, (66, 34, 0)),
        ({"prompt_tokens": 66, "total_tokens": 100}, (66, 34, 0)),
        (
            {"prompt_tokens": 99, "completion_tokens": 1, "prompt_tokens_details": {"cache_write_tokens": 90}},
            (99, 1, 90),
        ),
        ({"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"prompt_tokens": 9, "completion_tokens": 1, "cost": 0}, 0),
    ],
)
def test_thinking_cache_writes_and_stated_costs_are_counted(task, usage, cost, cli, provider):
    if isinstance(cost, tuple):
        tokens = Usage(input_tokens=cost[0], output_tokens=cost[1], cache_write_tokens=cost[2])
        cost = float(calc_price(tokens, "gpt-6.2-sol").total_price)
    in_turn(provider, Reply("yes", usage=usage))
    run(cli, task, "gpt-6.2-sol")
    assert costs() == [pytest.approx(cost)]


@both_ways
@pytest.mark.parametrize(
    ("model", "refusal", "cause"),
    [
        (GPT, whole(choices=[{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]), "PROHIBITED_CONTENT"),
        (CLAUDE, whole(content=[], stop_reason="refusal", stop_details={"category": "cyber"}), "cyber"),
    ],
)
def test_a_refusal_keeps_its_cause(task, model, refusal, cause, cli, provider):
    in_turn(provider, refusal)
    ran = run(cli, task, model)
    assert (ran.code, column("run", "finish_reason"), len(provider.calls)) == (0, ["refusal"], 1)
    assert cause in ran.out + ran.err


@pytest.mark.parametrize("more", [(), ("--batch",)])
def test_an_error_that_is_a_refusal_or_a_cut_off_is_scored_and_replayed(more, cli, provider):
    faults = [Fault(400, "Flagged.", code) for code in ("invalid_prompt", "bio_policy", "cyber_policy")]
    faults.append(Fault(400, "Could not finish the message because max_tokens or model output limit was reached."))
    provider.respond = lambda call: faults[number_in(call)] if number_in(call) < 4 else Fault(400)
    for _ in range(2):
        ran = run(cli, ask, GPT, 5, *more)
        assert column("run", "finish_reason")[:4] == ["refusal"] * 3 + ["length"]
        assert "bio_policy" in ran.out + ran.err
    assert sum(number_in(call) < 4 for call in provider.calls) == 4


def test_an_error_that_follows_a_streams_cut_off_is_that_cut_off():
    chunks = [{"choices": [{"delta": {"content": "Ha"}, "finish_reason": "length"}]}, {"error": {"code": 400}}]
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    assert CHAT.read_reply(CHAT.join_stream(stream)).finish_reason == "length"


def test_a_failed_response_can_be_a_refusal():
    failed = {"status": "failed", "output": [], "error": {"code": "bio_policy", "message": "Flagged."}}
    reply = RESPONSES.read_reply(failed)
    assert (reply.finish_reason, reply.cause) == ("refusal", "bio_policy: Flagged.")


def test_the_users_code_gets_the_sdks_error_for_a_refusal(cli, provider):
    def task(question, model):
        with pytest.raises(openai.BadRequestError) as caught:
            own_client(question, model)
        return caught.value.code

    in_turn(provider, error(400, code="bio_policy"))
    assert run(cli, task).code == 0
    assert column("run", "response") == ["bio_policy"]


@both_ways
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (error(429, details=[{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]), "daily quota"),
        (
            error(429, headers={"x-should-retry": "false"}, details={"error_code": "contract_spend_limit_reached"}),
            "spend limit",
        ),
        (error(400, "Your credit balance is too low."), "no credit"),
        (error(429, metadata={"raw": json.dumps({"error": {"code": "insufficient_quota"}})}), "no credit"),
        (Fault(407), "HTTPS_PROXY"),
    ],
)
def test_what_waiting_cannot_cure_stops_at_once(task, fault, said, cli, provider):
    in_turn(provider, fault)
    ran = run(cli, task)
    assert (ran.code, len(provider.calls)) == (2, 1)
    assert said in ran.err


@both_ways
@pytest.mark.parametrize(
    "fault",
    [
        error(403, "Blocked."),
        error(400, "Cannot read 'the temperature must be 20'"),
        error(400, "Cannot read 'what is my credit balance?'"),
    ],
)
def test_one_row_never_stops_a_run_or_its_resumption(task, fault, cli, provider):
    provider.respond = lambda call: "yes" if number_in(call) else fault
    for _ in range(2):
        assert run(cli, task, GPT, 6, "--concurrency", 1).code == 3
        assert [bool(problem) for problem in column("run", "error")] == [True] + [False] * 5


def test_a_key_revoked_during_a_run_stops_it(cli, provider):
    provider.respond = lambda call: Fault(401) if number_in(call) else "yes"
    assert run(cli, ask, GPT, 9, "--concurrency", 1).code == 2


def test_a_spent_budget_for_calls_in_flight_means_fewer_at_once(cli, provider):
    busy = error(402, headers={"retry-after": "1"}, metadata={"reason": "in_flight_budget_exhausted"})
    provider.delay = 0.2
    provider.respond = lambda call: busy if provider.in_flight >= 4 else "yes"
    assert run(cli, ask, GPT, 30).code == 0


def test_a_routers_error_shows_the_cause_behind_it(cli, provider):
    raw = json.dumps({"error": {"message": "The image is too large."}})
    in_turn(provider, error(400, "Provider returned error", metadata={"raw": raw, "provider_name": "Azure"}))
    run(cli)
    assert column("run", "error") == ["HTTP 400: The image is too large. (from Azure)"]


def test_a_batch_over_the_queue_limit_goes_in_smaller_ones(cli, provider):
    provider.most_queued = 3
    assert run(cli, ask, GPT, 8, "--batch").code == 0
    assert sorted(map(number_in, provider.calls)) == list(range(8))
    assert [batch["size"] for batch in provider.batches.values()] == [8, 4, 2, 2, 2, 2]


def test_a_batch_queue_with_no_room_stops_the_run(cli, provider):
    provider.most_queued = 0
    ran = run(cli, ask, GPT, 4, "--batch")
    assert (ran.code, "no room" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "sent", "is_priced"),
    [
        ("openai/gpt-oss-20b", "openai/gpt-oss-20b", False),
        ("gpt-oss-20b", "gpt-oss-20b", False),
        ("openai/gpt-4o", "gpt-4o", True),
    ],
)
def test_a_self_hosted_model_keeps_its_name_and_has_no_price(name, sent, is_priced, provider):
    assert (reply_to(name).cost_usd is not None) == is_priced
    assert provider.calls[0].body["model"] == sent


def test_a_fine_tuned_model_is_priced(cli, provider):
    in_turn(provider, Reply("yes", usage={"prompt_tokens": 1000, "completion_tokens": 1000}))
    assert run(cli, ask, "ft:gpt-4.1-2025-04-14:org::id", 1, "--max-cost", 1).code == 0
    assert costs() == [pytest.approx(0.015)]


@pytest.mark.parametrize(
    ("name", "served", "stated", "code", "calls"),
    [
        ("azure/prod", "gpt-4o-2024-08-06", {}, 3, 4),
        ("azure/gpt-4o-mini", "gpt-4o-2024-08-06", {}, 3, 4),
        ("openrouter/new/model", "new/model", {"cost": 0.1}, 3, 4),
        ("azure/prod", "unheard-of", {}, 2, 1),
    ],
)
def test_the_cost_limit_learns_a_price_from_the_replies(name, served, stated, code, calls, cli, provider, monkeypatch):
    for variable in ("AZURE_OPENAI_ENDPOINT", "OPENROUTER_BASE_URL"):
        monkeypatch.setenv(variable, f"{provider.url}/v1")
    for variable in ("AZURE_OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    usage = {"prompt_tokens": 4, "completion_tokens": 9999, **stated}
    provider.respond = lambda call: whole(model=served, choices=[{"message": {"content": "yes"}}], usage=usage)
    assert run(cli, ask, name, 20, "--max-cost", 0.45).code == code
    assert len(provider.calls) == calls


@pytest.mark.parametrize("path", ["", "/", "/api", "/v1"])
def test_ollamas_address_needs_no_v1(path, provider, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", provider.url + path)
    assert route("ollama/llama3").url == f"{provider.url}/v1"
    assert reply_to("ollama/llama3").text


def test_google_api_key_gives_gemini(cli, provider, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "")
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    monkeypatch.setenv("GEMINI_BASE_URL", f"{provider.url}/v1")
    assert "GOOGLE_API_KEY" in cli("--limit", 1).err
    assert provider.calls[0].body["model"].startswith("gemini-")
    assert provider.calls[0].headers["authorization"] == f"Bearer {KEY}"


class WantsLogin(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@contextmanager
def serving(certificates=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), WantsLogin) as server:
        if certificates:
            server.socket = certificates.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@both_ways
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_untrusted_certificate_names_the_fix(task, cli, provider, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.load_cert_chain("cert.pem", "key.pem")
    with serving(certificates) as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"https://{address}/v1")
        ran = run(cli, task)
    assert (ran.code, "SSL_CERT_FILE" in ran.err) == (2, True)


@both_ways
def test_a_proxy_that_wants_a_login_names_the_fix(task, cli, provider, monkeypatch):
    with serving() as address:
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("https_proxy", f"http://me:wrong-password@{address}")
        monkeypatch.setenv("OPENAI_BASE_URL", f"https://{address}/v1")
        ran = run(cli, task)
    assert (ran.code, "wants a login" in ran.err) == (2, True)
    assert "wrong-password" not in ran.err + everything_written()


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, MESSAGES])
def test_a_shared_image_is_neither_copied_nor_counted_as_text(protocol):
    data = base64.b64encode(bytes(1_000_000)).decode()
    url = f"data:image/png;base64,{data}"
    part = {
        CHAT: {"type": "image_url", "image_url": {"url": url}},
        RESPONSES: {"type": "input_image", "image_url": url},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[protocol]
    body = {"input" if protocol is RESPONSES else "messages": [{"role": "user", "content": [part]}]}
    assert protocol.read_request(body)[0][0].files[0].data == data
    tracemalloc.start()
    protocol.read_request(body)
    size = text_bytes(body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (peak < 500_000, size < 7000) == (True, True)


def test_a_pdf_is_allowed_for_by_its_size():
    small, large = (text_bytes({"data": base64.b64encode(b"%PDF-" + bytes(n)).decode()}) for n in (10**4, 10**6))
    assert 6000 < small < 10_000 < 100_000 < large < 300_000
