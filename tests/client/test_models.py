import asyncio
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import ROOT, column, discount_cases, discount_reply, number_in, rows_of
from support.provider import KEY, Fault, Limit, Reply

from prompt import run_prompt
from tastetest import Eval, complete
from tastetest.client.routing import route
from tastetest.core.call import Reply as Answer
from tastetest.gateway.providers import total_cost
from tastetest.protocols.base import Charge, token_units

both_protocols = pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-5-5"])


def run(cli, model, rows=10, *more):
    return cli("--model", model, "--dataset", discount_cases(rows), "--name", "run", *more)


@both_protocols
def test_a_call_outside_any_run(model, provider):
    for _ in range(2):  # each on a loop of its own
        assert '"discount_percentage": 15' in asyncio.run(run_prompt("Premium customer", model=model))
    call = provider.calls[0]
    assert call.body["model"] == model
    assert call.schema["required"] == ["reason", "discount_percentage"]
    assert call.schema["additionalProperties"] is False
    assert "temperature" not in call.body
    assert call.body.get("max_tokens", 16_000) >= 16_000


@both_protocols
def test_every_call_carries_the_sdks_own_headers(model, cli, provider):
    run(cli, model, 20)
    sent = [
        {name: value for name, value in call.headers.items() if name.lower() != "content-length"}
        for call in provider.calls
    ]
    assert all(headers == sent[0] for headers in sent)
    assert KEY in str(sent[0])
    assert {call.text for call in provider.calls} == {f"customer {n}" for n in range(20)}


def test_a_system_turn_may_be_in_parts(provider):
    system = {"role": "system", "content": [{"type": "text", "text": "Be brief."}]}
    asyncio.run(complete([system, {"role": "user", "content": "Hi"}], model="gpt-4o"))
    assert provider.calls[0].system == "Be brief."


def test_settings_are_sent_when_asked_for(provider):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    for model in ("gpt-4o", "claude-haiku-5-5"):
        asyncio.run(complete(turns, model=model, temperature=0, max_tokens=9))
    assert [call.system for call in provider.calls] == ["Be brief."] * 2
    assert provider.calls[0].body.items() >= {"temperature": 0, "max_completion_tokens": 9}.items()
    assert provider.calls[1].body["max_tokens"] == 9


@pytest.mark.parametrize(
    ("model", "sent", "url_variable", "key_variable"),
    [
        ("gemini-3.5-flash", "gemini-3.5-flash", "GEMINI_BASE_URL", "GEMINI_API_KEY"),
        ("azure/My Deployment", "My Deployment", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
        ("openrouter/meta/llama:free", "meta/llama:free", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
        ("ollama/llama3.2:1b", "llama3.2:1b", "OLLAMA_BASE_URL", None),
    ],
)
def test_a_key_goes_only_to_its_own_provider(model, sent, url_variable, key_variable, cli, provider, monkeypatch):
    monkeypatch.setenv(url_variable, f"{provider.url}/other")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Proxy-Key: {KEY}")
    if key_variable:
        monkeypatch.setenv(key_variable, "its-own-key")
    assert run(cli, model, 1).code == 0
    (call,) = provider.calls
    assert call.body["model"] == sent
    assert KEY not in str(call.headers)
    assert ("its-own-key" in call.headers["authorization"]) == bool(key_variable)


def test_a_self_hosted_server_needs_no_key_and_has_no_price(cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert run(cli, "Qwen/Qwen3-8B", 2).code == 0
    assert provider.calls[0].body["model"] == "Qwen/Qwen3-8B"
    assert column("run", "cost_usd") == ["", ""]


def test_the_default_model_follows_the_key(cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    ran = cli("--limit", 1)
    assert "claude-haiku-5-5" in ran.err
    assert provider.calls[0].body["model"] == "claude-haiku-5-5"


def test_a_missing_key_stops_every_model(cli, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    ran = cli("--model", "gpt-4o", "--model", "claude-sonnet-5-5")
    assert (ran.code, provider.calls) == (2, [])
    assert "ANTHROPIC_API_KEY" in ran.err


def test_dotenv_is_read_nothing_heavy_is_imported_and_telemetry_is_off(provider):
    Path(".env").write_text("\ufeffOPENAI_API_KEY=from-the-file\r\n", encoding="utf-8")
    script = """
import asyncio, sys, tastetest
assert not {"ragas", "pandas", "openai", "anthropic"} & set(sys.modules)
asyncio.run(tastetest.complete("Hi", model="gpt-4o"))
from ragas._analytics import do_not_track
assert do_not_track()"""
    env = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    done = subprocess.run([sys.executable, "-c", script], env=env | {"RAGAS_DO_NOT_TRACK": "1"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert provider.calls[0].headers["authorization"] == "Bearer from-the-file"


@both_protocols
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Fault(401, f"Incorrect API key provided: {KEY}", "authentication_error"), "_API_KEY"),
        (Fault(429, "You exceeded your current quota", "insufficient_quota"), "no credit"),
        (Fault(402, "Pay up", "billing_error"), "no credit"),
        (Fault(404, "no such thing", "not_found_error"), "unknown or retired"),
        (Fault(400, "The model `x` has been deprecated", "invalid_request_error"), "unknown or retired"),
        (Fault(307, headers={"location": "/elsewhere/chat/completions"}), "not the API's address"),
    ],
)
def test_what_cannot_pass_stops_the_run_with_one_message(model, fault, said, cli, provider):
    provider.respond = lambda call: fault
    ran = run(cli, model, 2000)
    assert ran.code == 2
    assert said in ran.err
    assert len(ran.err.splitlines()) == 1
    assert len(provider.calls) < 300
    assert not any(
        KEY in text for text in [ran.err, *(path.read_text() for path in Path("logs").glob("*.*l*") if path.is_file())]
    )


@both_protocols
def test_nothing_listening(dead_url, model, cli, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    ran = run(cli, model)
    assert ran.code == 2
    assert f"Nothing answers at {dead_url}" in ran.err


@both_protocols
def test_what_can_pass_is_retried_in_one_layer(model, cli, provider):
    faults = [
        [Fault(429, headers={"retry-after-ms": "10"})] * 2,
        [Fault(500), Fault(529)],
        [Fault(0)],
        [Fault(502, raw="<html>Bad gateway</html>")],
        [Fault(200, raw="not JSON")],
        [Fault(200, "upstream failed")],
        [Reply("too late", delay=60)],
    ]
    expected = {number: len(own) + 1 for number, own in enumerate(faults)}
    provider.respond = lambda call: (faults[number_in(call)] or [discount_reply(15)]).pop()
    assert run(cli, model, len(faults), "--timeout", 5).code == 0
    assert set(column("run", "discount_accuracy")) == {"correct"}
    assert Counter(map(number_in, provider.calls)) == expected


def test_retry_after_is_honoured(cli, provider):
    faults = [Fault(429, headers={"retry-after": "1"})]
    provider.respond = lambda call: (faults or [discount_reply(15)]).pop()
    assert run(cli, "gpt-4o", 1).code == 0
    assert provider.calls[1].at - provider.calls[0].at >= 1


def test_a_daily_quota_halts_the_run_and_keeps_every_row(cli, provider):
    provider.respond = lambda call: (
        Fault(429, headers={"retry-after": "7200"}) if number_in(call) else discount_reply(15)
    )
    ran = run(cli, "gpt-4o", 700)
    assert (ran.code, len(rows_of("run"))) == (3, 700)
    assert "a wait of 7200 s" in ran.err
    assert len(provider.calls) < 300


@pytest.mark.usefixtures("no_backoff")
def test_retries_are_bounded(cli, provider):
    provider.respond = lambda call: Fault(500, f"no luck, {KEY}") if number_in(call) else discount_reply(15)
    assert run(cli, "gpt-4o", 2).code == 3
    assert column("run", "error") == ["", "HTTP 500: no luck, <masked:OPENAI_API_KEY:9fd7782c> (after 8 attempts)"]
    assert len(provider.calls) == 9


@both_protocols
def test_one_error_in_ten_loses_no_row(model, cli, provider):
    draw = random.Random(0)
    provider.respond = lambda call: (
        Fault(draw.choice([500, 503, 429, 0])) if draw.random() < 0.1 else discount_reply(15)
    )
    assert run(cli, model, 200).code == 0
    assert column("run", "discount_accuracy") == ["correct"] * 200


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("gpt-4o", {"per_second": 50}),
        ("gpt-4o", {"per_second": 50, "headers": False}),
        ("claude-sonnet-5-5", {"per_second": 8000, "counts": "tokens"}),
    ],
)
def test_the_pace_adapts_to_a_limit(model, limit, cli, provider):
    provider.limit, provider.delay = Limit(**limit), 0.2
    assert run(cli, model, 400).code == 0
    assert len(provider.calls) == 400
    if provider.limit.headers:  # any other limit is found by timing, so test_pacing.py bounds it on a simulated clock
        assert provider.refused < 60


@both_protocols
def test_a_model_without_structured_output_still_works(model, cli, provider):
    def respond(call):
        refused = {"response_format", "output_config"} & set(call.body)
        return Fault(400, f"{refused} is not supported with this model") if refused else discount_reply(15)

    provider.respond = respond
    assert run(cli, model, 30).code == 0
    assert '"required": ["reason", "discount_percentage"]' in provider.calls[-1].system


@both_protocols
def test_refusals_and_cut_off_replies_are_scored_and_counted(model, cli, provider):
    replies = [
        Reply(None, refusal="I cannot."),
        Reply('{"discount_percentage": 15', "length"),
        Reply("\ud83d", usage={}),
    ]
    provider.respond = lambda call: replies[number_in(call)]
    ran = run(cli, model, 3)
    assert ran.code == 0
    assert "1 refused, 1 cut off" in ran.out
    assert column("run", "discount_accuracy") == ["incorrect"] * 3
    assert column("run", "finish_reason") == ["refusal", "length", "stop"]
    assert column("run", "cost_usd")[2] == ""


def test_an_endless_reply_is_an_error(cli, provider):
    provider.respond = lambda call: "x" * 2_000_001
    assert run(cli, "gpt-4o", 1).code == 3
    assert "over the limit" in column("run", "error")[0]


def test_cost_counts_cached_tokens(cli, provider):
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 10,
        "output_tokens": 20,
    }
    provider.respond = lambda call: Reply("15", usage=usage)
    run(cli, "claude-sonnet-5-5", 1)
    (row,) = rows_of("run")
    assert row["input_tokens"] == "1110"
    assert float(row["cost_usd"]) == pytest.approx((100 * 2 + 1000 * 0.1 + 10 * 2.5 + 20 * 10) / 1e6)


@given(
    st.sampled_from(["gpt-4o", "gpt-6-luna", "claude-haiku-5-5", "claude-sonnet-5-5", "gemini-2.5-pro"]),
    st.integers(20, 400_000) | st.sampled_from([200_000, 200_001, 272_000, 272_001]),
    st.integers(0, 9000),
    st.integers(0, 10),
    st.booleans(),
)
def test_prices_match_the_library(model, read, written, cached, batch):
    usage = Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached, cache_write_tokens=cached)
    found = route(model)
    context = {"processing": "batch"} if batch else None
    expected = calc_price(usage, model, provider_id=found.provider.priced_as, price_context=context).total_price
    units = token_units(Answer("", "stop", read, written, cached, cached))
    cost, _ = total_cost([Charge(units)], found, ("openai", "chat"), batch=batch)
    assert cost == pytest.approx(float(expected))


@pytest.mark.parametrize(("length", "shared", "cached"), [(9000, True, 19), (100, True, 0), (9000, False, 0)])
def test_only_a_long_shared_prompt_is_cached(length, shared, cached, cli, provider):
    async def task(question):
        return await complete(question, system="x" * length + ("" if shared else question))

    provider.delay = 0.2
    spec = Eval("cache", [{"question": n} for n in range(20)], task, [answered])
    assert cli("--model", "claude-sonnet-5-5", on=spec).code == 0
    marked = [call for call in provider.calls if "cache_control" in str(call.body)]
    assert len(marked) == cached
    assert all(call.at >= marked[0].at + 0.2 for call in marked[1:])  # they read what the first wrote


def answered(prediction) -> bool:
    return bool(prediction)


def test_the_real_local_model_answers_with_no_key():
    pytest.importorskip("mistralrs")
    command = [sys.executable, ROOT / "evals.py", "--limit", "2", "--out", ".", "--name", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "only shows the workflow" in done.stderr
    for row in rows_of("run"):
        assert row["model"].startswith("local/")
        assert '"discount_percentage":' in row["response"]
        assert (int(row["output_tokens"]) > 0, row["cost_usd"]) == (True, "")


def test_a_local_folder_that_is_no_model(cli):
    pytest.importorskip("mistralrs")
    Path("weights").mkdir()
    ran = run(cli, "local/weights")
    assert ran.code == 2
    assert "safetensors" in ran.err


def test_a_key_that_the_server_echoes_reaches_no_file(cli, provider):
    provider.respond = lambda call: call.headers["authorization"]
    run(cli, "gpt-4o", 1)
    assert column("run", "response") == ["Bearer <masked:OPENAI_API_KEY:9fd7782c>"]
    assert KEY not in next(Path("logs").glob("*.jsonl")).read_text()
