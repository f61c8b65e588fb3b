"""Which provider and address a model's name leads to."""

import pytest
from support.provider import KEY
from support.services import reply_to

from tastetest.client.routing import route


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
