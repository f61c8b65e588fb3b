"""`complete(files=)`: images and PDFs on every protocol."""

import asyncio
import base64
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tastetest import complete
from tastetest.client.files import encode, load_files
from tastetest.client.hosted import HostedModel
from tastetest.client.routing import route
from tastetest.core.errors import UsageError
from tastetest.protocols.question import Question

STARTS = {
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff\xe0",
    "image/gif": b"GIF89a",
    "image/webp": b"RIFF\n\0\0\0WEBP",
    "application/pdf": b"%PDF-1.7",
}
PART_TYPES = {
    "gpt-4o": ("image_url", "file", "text"),
    "gpt-6-luna": ("input_image", "input_file", "input_text"),
    "claude-sonnet-5-5": ("image", "document", "text"),
}
every_protocol = pytest.mark.parametrize("model", PART_TYPES)


def look():
    """A tool, with which gpt-6 is asked in Responses."""


def write(name, kind="image/png", rest=b""):
    Path(name).write_bytes(STARTS[kind] + rest)
    return Path(name)


def request_for(model, *paths):
    question = Question([{"role": "user", "content": "Read"}], files=load_files(paths))
    return HostedModel(route(model)).request(model, question)


@every_protocol
def test_files_are_told_by_content_and_go_with_the_last_user_turn(model, provider):
    paths = [write(f"{n}.txt", kind, bytes(300_000)) for n, kind in enumerate(STARTS)]
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    asyncio.run(complete(turns, model=model, files=paths, tools=[look]))
    [sent], (image, document, text) = provider.calls, PART_TYPES[model]
    assert sent.turns[:2] == turns[:2]
    assert turns[2]["content"] == "Hi"
    assert [part["type"] for part in sent.turns[2]["content"]] == [*[image] * 4, document, text]
    for part, kind, path in zip(sent.turns[2]["content"], STARTS, paths, strict=False):
        assert kind in str(part)
        assert base64.b64encode(path.read_bytes()).decode() in str(part)
    assert int(sent.headers["content-length"]) == len(sent.raw)


def test_what_is_no_image_or_pdf_here_is_refused_and_never_fetched(provider):
    Path("text.png").write_text("words")
    address = f"{provider.url}/other"
    causes = {"text.png": "not a PNG", "gone.png": "cannot be read", ".": "not a file", None: "takes paths"}
    for given_file, cause in (causes | {address: "fetches nothing", Path(address): "fetches nothing"}).items():
        with pytest.raises(UsageError, match=cause):
            asyncio.run(complete("Read", model="gpt-4o", files=[given_file]))
    assert not provider.calls
    assert not provider.others


def test_a_file_is_known_by_its_content(provider):
    first = request_for("gpt-4o", write("a.png", rest=b"1")).identity
    assert request_for("gpt-4o", write("b.png", rest=b"1")).identity == first
    assert request_for("gpt-4o", write("a.png", rest=b"22")).identity != first


@every_protocol
def test_calls_share_one_copy_of_a_file_which_is_not_counted_as_text(model, provider):
    path = write("a.png", rest=bytes(1_000_000))
    one, other = request_for(model, path), request_for(model, path)
    recorded = [request.protocol.read_request(request.body)[0][0].files[0].data for request in (one, other)]
    assert recorded[0] is recorded[1]
    assert encode(one.body)[1] is encode(other.body)[1]
    assert one.text_bytes() < 10_000


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.data())
def test_the_pieces_of_a_body_add_up_to_its_json(data):
    image, document = load_files([write("a.png"), write("b.pdf", "application/pdf")])
    leaves = st.text() | st.integers() | st.sampled_from([image.url, image.data, document.url, None])
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)
    body = {"messages": data.draw(values)}
    assert b"".join(encode(body)) == json.dumps(body).encode()


def test_gemini_gets_a_pdf_as_an_image_url(provider, monkeypatch):
    monkeypatch.setenv("GEMINI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("GEMINI_API_KEY", "its-own-key")
    path = write("a.pdf", "application/pdf")
    asyncio.run(complete("Read", model="gemini-3.5-flash", files=[path]))
    url = f"data:application/pdf;base64,{base64.b64encode(path.read_bytes()).decode()}"
    assert provider.calls[0].turns[0]["content"][0] == {"type": "image_url", "image_url": {"url": url}}
