"""Paid calls that are no conversation: which requests they are, what is kept of them, and what they cost."""

import json
import math
from contextlib import contextmanager

import genai_prices
import httpx2
import openai
import pytest
from support import provider as stand_in
from support.clients import canned, gemini_client, recognized
from support.helpers import wait_until

from tastetest.core.call import Attachment, Message, Reply
from tastetest.protocols.base import Charge
from tastetest.protocols.parts import ProviderError

MODEL = {"model": "m"}
VERTEX = "/v1/projects/p/locations/global/publishers/google/models"
TITAN = "/model/amazon.titan-embed-text-v2:0/invoke"
STAND_IN = Reply("Some text.", input_tokens=6, output_tokens=3)


def charges(path, body, content):
    protocol, body = recognized(path, body, at_provider=True)
    reply = protocol.parse(content if isinstance(content, bytes) else json.dumps(content).encode())
    answer = protocol.read_reply(reply)
    assert answer.text == ""
    return protocol.charges(body, reply, answer)


def made_up(path, body):
    protocol, body = recognized(path, body)
    return protocol.write_reply(body, STAND_IN)


@contextmanager
def openai_given(path, body):
    with canned(made_up(path, body)) as url, openai.OpenAI(base_url=url, api_key="key") as client:
        yield client


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("/v1/embeddings", MODEL, "embeddings"),
        ("/v2/embed", MODEL, "embeddings"),
        ("/v1beta/models/gemini-embedding-2:embedContent", {}, "embeddings"),
        ("/v1beta/models/gemini-embedding-2:batchEmbedContents", {}, "embeddings"),
        (f"{VERTEX}/text-embedding-005:predict", {}, "embeddings"),
        (TITAN, {"inputText": "a"}, "embeddings"),
        ("/model/amazon.titan-text-lite-v1/invoke", {"inputText": "a", "textGenerationConfig": {}}, "completions"),
        ("/model/cohere.rerank-v3-5:0/invoke", {"documents": []}, "rerank"),
        ("/v2/rerank", MODEL, "rerank"),
        ("/v1/images/edits", MODEL, "images"),
        ("/v1/audio/speech", MODEL, "speech"),
        ("/v1/audio/translations", MODEL, "transcription"),
        ("/v1/moderations", MODEL, "moderation"),
        ("/v1/responses/compact", MODEL, "compaction"),
        ("/v1/completions", MODEL | {"prompt": "a"}, "completions"),
        ("/v1/ocr", MODEL, "ocr"),
        ("/v1/chat/completions", MODEL | {"messages": []}, ""),
    ],
)
def test_a_known_path_with_a_model_is_a_call_on_any_host(path, body, kind):
    for at_provider in (False, True):
        protocol, seen = recognized(path, body, at_provider)
        assert (protocol.kind, bool(seen.get("stream"))) == (kind, kind == "speech")


@pytest.mark.parametrize(
    ("path", "body", "model"),
    [
        ("/rerank", {"query": "a"}, "rerank"),
        ("/embed", {"texts": ["a"]}, "embeddings"),
        ("/v1/moderations", {"input": "a"}, "moderation"),
        ("/v2/chat", MODEL | {"messages": []}, "m"),
        ("/api/chat", MODEL | {"messages": []}, "m"),
        ("/v1/videos", MODEL, "m"),
        (f"{VERTEX}/imagen-4:predict", {"instances": []}, "imagen-4"),
        ("/model/meta.llama4/invoke", {"prompt": "a"}, "meta.llama4"),
    ],
)
def test_what_could_be_the_apps_own_is_a_call_only_at_a_provider(path, body, model):
    assert recognized(path, body) is None
    assert recognized(path, body, at_provider=True)[1]["model"] == model


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages/count_tokens",
        "/v1/responses/input_tokens",
        "/v1beta/models/m:countTokens",
        "/v1beta/models/m:batchGenerateContent",
        "/v1beta/cachedContents",
        f"{VERTEX}/count-tokens:rawPredict",
        "/model/amazon.nova-pro-v1:0/count-tokens",
        "/v1/tokenize",
        "/v1/files",
        "/v1/batches",
        "/v1/messages/batches",
        "/v1/conversations/c/items",
        "/v1/vector_stores",
        "/v1/fine_tuning/jobs",
    ],
)
def test_a_free_request_is_no_call(path):
    assert recognized(path, MODEL | {"anthropic_version": "v", "messages": []}, at_provider=True) is None


def test_inputs_become_turns_and_files():
    protocol, _ = recognized("/embed", MODEL)
    image = {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}
    assert protocol.read_request(MODEL | {"texts": ["a", "b"], "inputs": [image], "truncate": "END"}) == (
        [Message("user", files=[Attachment("image/png", "AAAA")]), Message("user", "a"), Message("user", "b")],
        {"truncate": "END"},
    )
    assert protocol.read_request({"input": [[1, 2], [3]]})[0] == [Message("user", "[1, 2]"), Message("user", "[3]")]
    assert protocol.read_request({"inputImage": "A" * 600})[0][0].files[0].data == "A" * 600


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/embeddings", {"usage": {"prompt_tokens": 7, "total_tokens": 7}}),
        ("/v1/embeddings", {"usage": {"total_tokens": 7}}),
        ("/v2/embed", {"meta": {"billed_units": {"input_tokens": 7}}}),
        ("/models/e:batchEmbedContents", {"usageMetadata": {"promptTokenCount": 7}}),
        (
            "/models/embedding:predict",
            {"predictions": [{"embeddings": {"statistics": {"token_count": n}}} for n in (3, 4)]},
        ),
        (TITAN, {"embedding": [1], "inputTextTokenCount": 7}),
    ],
)
def test_embeddings_are_charged_as_the_reply_says_and_never_by_a_guess(path, reply):
    body = MODEL | {"inputText": "a"}
    assert charges(path, body, reply) == [Charge({"input_tokens": 7, "output_tokens": 0})]
    assert charges(path, body, {"embeddings": [[1]]}) == []


@pytest.mark.parametrize(
    ("path", "body", "reply", "units"),
    [
        ("/rerank", MODEL, {"meta": {"billed_units": {"search_units": 2}}}, {"rerank_searches": 2}),
        ("/audio/speech", {"model": "tts-1", "input": "Hello"}, b"\xff\xfb data: audio", {"input_characters": 5}),
        ("/audio/speech", {"model": "gpt-4o-mini-tts", "input": "Hello"}, b"\xff\xfb", None),
        ("/audio/transcriptions", MODEL, {"usage": {"seconds": 9}}, {"audio_seconds": 9, "input_audio_seconds": 9}),
        ("/audio/transcriptions", MODEL, b"Plain text.", None),
        ("/moderations", MODEL, {"results": []}, {"input_tokens": 0, "output_tokens": 0}),
        ("/ocr", MODEL, {"usage_info": {"pages_processed": 3}}, {"input_document_pages": 3}),
        ("/images/generations", {"model": "dall-e-3"}, {"data": [{"url": "u"}]}, None),
        (
            "/images/generations",
            MODEL,
            b'data: {"b64_json": "A"}\n\ndata: {"usage": {"input_tokens": 1, "output_tokens": 2}}\n\n',
            {"input_tokens": 1, "output_tokens": 2, "output_image_tokens": 2},
        ),
        (
            "/v2/chat",
            MODEL,
            b'event: end\ndata: {"delta": {"usage": {"billed_units": {"input_tokens": 1, "output_tokens": 2}}}}\n\n',
            {"input_tokens": 1, "output_tokens": 2},
        ),
    ],
)
def test_each_kind_is_charged_in_its_own_units(path, body, reply, units):
    assert charges(path, body, reply) == ([Charge(units)] if units else [])


@pytest.mark.parametrize(
    ("path", "body", "seller"),
    [
        ("/v1/embeddings", {"model": "text-embedding-3-small", "input": ["a b", "c"]}, "openai"),
        ("/v1/images/generations", {"model": "gpt-image-1", "prompt": "A grey cat", "n": 2}, "openai"),
        ("/v2/rerank", {"model": "rerank-v5.0-pro", "query": "a", "documents": ["b", "a"]}, "cohere"),
        ("/v1beta/models/gemini-2.5-flash:generateContent", {"contents": [{"parts": [{"text": "Hello"}]}]}, "google"),
        ("/model/amazon.nova-pro-v1:0/converse", {"messages": [{"content": [{"text": "Hello"}]}]}, "aws"),
    ],
)
def test_charges_come_to_the_servers_own_bill(provider, path, body, seller):
    protocol, seen = recognized(path, body)
    reply = protocol.parse(httpx2.post(provider.url + path, json=body, trust_env=False).content)
    [charge] = protocol.charges(seen, reply, protocol.read_reply(reply))
    price = genai_prices.calc_price(genai_prices.Usage(**charge.units), seen["model"], provider_id=seller)
    assert float(price.total_price) == pytest.approx(provider.bill)
    assert provider.bill > 0


@pytest.mark.parametrize(
    ("options", "size"),
    [({"encoding_format": "base64"}, 3072), ({"encoding_format": "float", "dimensions": 8}, 8)],
)
def test_openai_reads_made_up_embeddings(options, size):
    body = {"model": "text-embedding-3-large", "input": ["a", "b"]}
    with openai_given("/embeddings", body | options) as client:
        vectors = [item.embedding for item in client.embeddings.create(**body).data]
    assert list(map(len, vectors)) == [size, size]
    assert math.hypot(*vectors[0]) == pytest.approx(1, abs=1e-3)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_reads_other_made_up_replies():
    with openai_given("/images/edits", MODEL | {"n": "2"}) as client:
        assert len(client.images.edit(image=b"a", prompt="a").data) == 2
    with openai_given("/moderations", MODEL | {"input": "a"}) as client:
        assert client.moderations.create(input="a").results[0].flagged is False
    with openai_given("/completions", MODEL | {"prompt": "a"}) as client:
        assert client.completions.create(model="m", prompt="a").choices[0].text == "Some text."
    assert made_up("/audio/speech", MODEL) is None


def test_google_genai_reads_made_up_embeddings():
    content = made_up("/models/e:batchEmbedContents", {"requests": [{"outputDimensionality": 4}] * 2})
    with canned(content) as url, gemini_client(url) as client:
        response = client.models.embed_content(model="e", contents=["a", "b"])
    assert [embedding.values for embedding in response.embeddings] == [[0.5] * 4] * 2


def test_an_image_among_coheres_inputs_is_a_charge_with_no_price():
    reply = {"meta": {"billed_units": {"input_tokens": 7, "images": 1}}}
    assert charges("/v2/embed", MODEL, reply)[1:] == [Charge({})]


def test_an_error_with_status_200_is_no_reply():
    with pytest.raises(ProviderError, match="overloaded"):
        charges("/v1/embeddings", MODEL, {"error": {"message": "overloaded"}})


def test_a_made_up_ranking_keeps_the_order():
    ranked = json.loads(made_up("/rerank", MODEL | {"documents": list("abc"), "top_n": 2}))["results"]
    assert [result["index"] for result in ranked] == [0, 1]
    assert ranked[0]["relevance_score"] > ranked[1]["relevance_score"]


def test_the_stand_in_notices_a_hang_up(provider):
    provider.respond = lambda call: stand_in.Reply("A long answer.", chunk_delay=60, headers={"x-id": "7"})
    body = {"model": "m", "messages": [], "stream": True}
    with httpx2.stream("POST", f"{provider.url}/v1/chat/completions", json=body, trust_env=False) as response:
        next(response.iter_lines())
    wait_until(lambda: provider.hang_ups)
    assert (response.headers["x-id"], provider.events_sent) == ("7", 1)
