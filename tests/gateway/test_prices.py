"""What a call is taken to cost, where the table of prices does not say it all."""

import base64
import tracemalloc

import pytest
from genai_prices import Usage, calc_price
from support.helpers import ask
from support.provider import KEY, Reply
from support.services import both_ways, costs, in_turn, reply_to, run, whole

from tastetest.gateway.request import text_bytes
from tastetest.protocols.chat import CHAT
from tastetest.protocols.messages import MESSAGES
from tastetest.protocols.responses import RESPONSES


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
