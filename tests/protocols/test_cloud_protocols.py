"""Gemini, Bedrock's Converse, and Claude on either cloud, against the real SDKs and the stand-in provider."""

import base64
import copy
import json
from contextlib import suppress
from dataclasses import replace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import provider as stand_in
from support.clients import bedrock_client, canned, gemini_client, recognized
from support.provider_others import frame

from tastetest.core.call import Attachment, Call, Message, Reply, ToolCall
from tastetest.protocols import all_protocols
from tastetest.protocols.base import Charge
from tastetest.protocols.converse import CONVERSE
from tastetest.protocols.gemini import GEMINI
from tastetest.protocols.parts import EmptyTurn, NoAnswer, ProviderError
from tastetest.running.output import tool_calls

BUSY = stand_in.Reply("Let me look.", reasoning="An order.", tool_calls=[("find", {"order": 7}), ("clock", {})])
VERTEX = "/v1/projects/p/locations/global/publishers/google/models"
ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Where is my order?"}]}]}
MESSAGES = {"messages": [{"role": "user", "content": [{"text": "Where is my order?"}]}]}
CLAUDE = {"anthropic_version": "v", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
ROUTES = {
    "gemini": ("/v1beta/models/m:generateContent", CONTENTS),
    "gemini-events": ("/v1beta/models/m:streamGenerateContent?alt=sse", CONTENTS),
    "gemini-array": (f"{VERTEX}/m:streamGenerateContent", CONTENTS),
    "converse": ("/model/m/converse", MESSAGES),
    "converse-stream": ("/model/m/converse-stream", MESSAGES),
}
every_route = pytest.mark.parametrize("route", ROUTES)
every_stream = pytest.mark.parametrize("route", ["gemini-events", "gemini-array", "converse-stream"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def fetch(provider, route, reply):
    """The route's protocol, and the bytes in which the stand-in sends this reply."""
    provider.respond = lambda call: reply
    path, body = ROUTES[route]
    response = httpx2.post(provider.url + path, json=body, trust_env=False)
    return recognized(path.partition("?")[0], body)[0], response.content


def read(protocol, content):
    return protocol.read_reply(protocol.parse(content))


def candidate(*parts, **more):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP", **more}]}


@pytest.mark.parametrize(
    ("path", "body", "model", "stream"),
    [
        ("/v1beta/models/gemini-3-flash:generateContent", CONTENTS, "gemini-3-flash", False),
        (f"{VERTEX}/gemini-3-flash:streamGenerateContent", CONTENTS, "gemini-3-flash", True),
        ("/v1beta/tunedModels/mine:generateContent", CONTENTS, "mine", False),
        ("/model/us.amazon.nova-pro-v1:0/converse", MESSAGES, "us.amazon.nova-pro-v1:0", False),
        (f"/model/{ARN}/converse-stream", MESSAGES, ARN, True),
        ("/model/anthropic.claude-haiku-4-5/invoke", CLAUDE, "anthropic.claude-haiku-4-5", False),
        (f"/model/{ARN}/invoke-with-response-stream", CLAUDE, ARN, True),
        (f"{VERTEX}/claude-haiku-4-5@1:streamRawPredict", CLAUDE, "claude-haiku-4-5@1", True),
    ],
)
def test_the_path_gives_the_model_and_whether_it_streams(path, body, model, stream):
    protocol, found = recognized(path, body)
    assert (protocol.kind, found) == ("", body | {"model": model, "stream": stream})
    assert recognized(path, {"question": "Why?"}) is None


@every_route
def test_a_reply_reads_the_same_in_every_form(provider, route):
    reply = read(*fetch(provider, route, BUSY))
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("Let me look.", "An order.", "tool_calls")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == BUSY.tool_calls
    assert (reply.input_tokens, reply.output_tokens) == (4, 11)


@every_route
def test_refusals_and_cut_offs_are_outcomes(provider, route):
    refusal = read(*fetch(provider, route, stand_in.Reply(refusal="no")))
    assert refusal.finish_reason == "refusal"
    assert refusal.cause in ("SAFETY", "content_filtered")
    assert read(*fetch(provider, route, stand_in.Reply("Well", finish="length"))).finish_reason == "length"


@every_route
def test_a_malformed_tool_call_is_paid_for_and_not_retried(provider, route):
    finish = "malformed_tool_use" if "converse" in route else "MALFORMED_FUNCTION_CALL"
    with pytest.raises(NoAnswer, match=finish) as raised:
        read(*fetch(provider, route, stand_in.Reply(finish=finish)))
    assert raised.value.reply.input_tokens == 4


@every_stream
def test_any_start_of_a_stream_gives_a_start_of_the_text_and_no_reply(provider, route):
    protocol, content = fetch(provider, route, replace(BUSY, tool_calls=()))
    pieces = [protocol.text_in(event) for event in protocol.events(content)]
    assert next(piece for piece in pieces if piece is not None) == ""  # reasoning comes first
    assert "".join(filter(None, pieces)) == "Let me look."
    for end in range(0, content.index(b"STOP" if protocol is GEMINI else b"end_turn"), 7):
        assert "Let me look.".startswith("".join(filter(None, map(protocol.text_in, protocol.events(content[:end])))))
        with pytest.raises(ValueError) as raised:
            read(protocol, content[:end])
        assert not isinstance(raised.value, NoAnswer)


@pytest.mark.parametrize("route", ["gemini-events", "converse-stream"])
def test_an_error_in_a_stream_is_the_providers(provider, route):
    with pytest.raises(ProviderError, match="the stream broke") as raised:
        read(*fetch(provider, route, stand_in.Reply("A long answer.", break_after=2, break_with="error")))
    assert {"UNAVAILABLE", "modelStreamErrorException"} & set(raised.value.codes)


def test_gemini_can_end_a_stream_with_an_error_that_is_no_event():
    with pytest.raises(ProviderError, match="overloaded"):
        GEMINI.parse(b'data: {"candidates": []}\r\n\r\n{\n "error": {"code": 503, "message": "overloaded"}\n}\n')


def test_a_damaged_frame_is_not_read(provider):
    _, content = fetch(provider, "converse-stream", stand_in.Reply("yes"))
    with pytest.raises(ValueError, match="stream ended"):
        CONVERSE.parse(content.replace(b"yes", b"no!"))


def test_geminis_blocked_prompt_and_empty_turn():
    blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {"promptTokenCount": 3}}
    for content in (json.dumps(blocked), f"data: {json.dumps(blocked)}\n\n"):
        assert read(GEMINI, content.encode()) == Reply("", "refusal", 3, 0, cause="PROHIBITED_CONTENT")
    with pytest.raises(EmptyTurn):
        GEMINI.read_reply({"candidates": [{"content": {"role": "model"}, "finishReason": "STOP"}]})
    assert GEMINI.read_reply(candidate({"inlineData": {"mimeType": "image/png", "data": "AAAA"}})).text == ""


@streamed_or_not
def test_google_genai_reads_the_stand_in_and_what_we_write(provider, stream):
    def ask(client):
        if not stream:
            return [client.models.generate_content(model="m", contents="Hello")]
        return list(client.models.generate_content_stream(model="m", contents="Hello"))

    provider.respond = lambda call: replace(BUSY, reasoning=None)
    ours = Reply("Let me look.", "tool_calls", 1, 8, tool_calls=[ToolCall(*call) for call in BUSY.tool_calls])
    with canned(GEMINI.write_reply({"model": "m", "stream": stream}, ours)) as url:
        for chunks in (ask(gemini_client(provider.url)), ask(gemini_client(url))):
            parts = [part for chunk in chunks for part in chunk.parts]
            assert "".join(part.text or "" for part in parts) == "Let me look."
            assert [(part.function_call.name, part.function_call.args) for part in parts[-2:]] == BUSY.tool_calls
            assert chunks[-1].usage_metadata.total_token_count == 9


def test_boto3_reads_the_stand_in_and_what_we_write(provider):
    provider.respond = lambda call: stand_in.Reply("Look", tool_calls=[("a", {})])
    ours = Reply("Look", "tool_calls", 4, 1, tool_calls=[ToolCall("a", {}, id="1")])
    with canned(CONVERSE.write_reply({}, ours)) as whole, canned(CONVERSE.write_reply({"stream": True}, ours)) as live:
        for url in (provider.url, whole):
            response = bedrock_client(url).converse(modelId=ARN, **MESSAGES)
            text, tool = response["output"]["message"]["content"]
            assert (text["text"], tool["toolUse"]["name"], response["usage"]["totalTokens"]) == ("Look", "a", 5)
        for url in (provider.url, live):
            events = list(bedrock_client(url).converse_stream(modelId=ARN, **MESSAGES)["stream"])
            assert [CONVERSE.text_in(event) for event in events] == [None, "Look", None, "", "", None, None, None]
            assert events[-2] == {"messageStop": {"stopReason": "tool_use"}}
            assert events[-1]["metadata"]["usage"]["totalTokens"] == 5
    assert [call.model for call in provider.calls] == [ARN, ARN]


def test_claude_on_bedrock_streams_in_amazons_frames():
    protocol, body = recognized("/model/anthropic.claude-haiku-4-5/invoke-with-response-stream", CLAUDE)
    reply = Reply("Hi", "stop", 5, 2)
    content = protocol.write_reply(body, reply)
    assert read(protocol, content) == reply
    assert "".join(filter(None, map(protocol.text_in, protocol.events(content)))) == "Hi"
    with canned(content) as url:
        response = bedrock_client(url).invoke_model_with_response_stream(modelId=body["model"], body="{}")
        assert [json.loads(event["chunk"]["bytes"]) for event in response["body"]] == list(protocol.events(content))
    with pytest.raises(ProviderError, match="slow down"):
        protocol.parse(frame("exception", "throttlingException", {"message": "slow down"}))


def test_a_request_from_google_genai(provider):
    client = gemini_client(provider.url)
    image = {"inline_data": {"mime_type": "image/png", "data": b"abc"}}
    file = {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://b/a.pdf"}}
    contents = [
        {"role": "user", "parts": [{"text": "Look"}, image, file]},
        {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"function_call": {"name": "f", "args": {}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "f", "response": {"result": 7}}}, {"text": "So?"}]},
    ]
    config = {"system_instruction": "Be brief.", "max_output_tokens": 50, "candidate_count": 2}
    client.models.generate_content(model="m", contents=contents, config=config)
    body = provider.calls[0].body
    turns, rest = GEMINI.read_request(body)
    assert turns == [
        Message("system", "Be brief."),
        Message("user", "Look", files=[Attachment("image/png", "YWJj"), Attachment("application/pdf", "gs://b/a.pdf")]),
        Message("assistant", "", "Hm", [ToolCall("f", id="f")]),
        Message("tool", "7", tool_call_id="f"),
        Message("user", "So?"),
    ]
    assert (list(rest), GEMINI.output_cap(body), GEMINI.choices(body)) == (["generationConfig"], 50, 2)


def test_a_request_from_boto3(provider):
    image = {"image": {"format": "png", "source": {"bytes": b"abc"}}}
    document = {"document": {"format": "pdf", "name": "a", "source": {"bytes": b"abc"}}}
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
    result = {"toolResult": {"toolUseId": "t", "content": [{"json": {"a": 1}}]}}
    cache = {"cachePoint": {"type": "default"}}
    messages = [
        {"role": "user", "content": [{"text": "Look"}, image, document]},
        {"role": "assistant", "content": [thought, {"toolUse": {"toolUseId": "t", "name": "f", "input": {}}}]},
        {"role": "user", "content": [result, cache]},
    ]
    bedrock_client(provider.url).converse(
        modelId="m", messages=messages, system=[{"text": "Be brief."}, cache], inferenceConfig={"maxTokens": 50}
    )
    body, data = provider.calls[0].body, base64.b64encode(b"abc").decode()
    assert CONVERSE.read_request(body)[0] == [
        Message("system", "Be brief."),
        Message("user", "Look", files=[Attachment("image/png", data), Attachment("application/pdf", data)]),
        Message("assistant", "", "Hm", [ToolCall("f", id="t")]),
        Message("tool", '{"a": 1}', tool_call_id="t"),
    ]
    assert CONVERSE.output_cap(body) == 50


@pytest.mark.parametrize("ids", ["none", "the model's", "the app's", "only on the calls"])
def test_geminis_results_reach_their_calls_whoever_gave_ids(ids):
    def asked(order, has_id):
        return {"functionCall": {"name": "find", "args": {"order": order}} | ({"id": f"c{order}"} if has_id else {})}

    results = [{"name": "find", "response": {"result": f"order {order}"}} for order in (1, 2)]
    if ids in ("the model's", "the app's"):
        results = [results[1] | {"id": "c2"}, results[0] | {"id": "c1"}]
    contents = [
        {"role": "model", "parts": [asked(order, ids != "none") for order in (1, 2)]},
        {"role": "user", "parts": [{"functionResponse": result} for result in results]},
    ]
    reply = GEMINI.read_reply(candidate(*(asked(order, ids not in ("none", "the app's")) for order in (1, 2))))
    later = Call("m", "", GEMINI.read_request({"contents": contents})[0], {}, 0, reply=Reply("Done."))
    made = tool_calls([Call("m", "", [], {}, 0, reply=reply), later])
    assert [(call.arguments["order"], call.result) for call in made] == [(1, "order 1"), (2, "order 2")]


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 2)])
def test_geminis_charges(model, searches):
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "toolUsePromptTokenCount": 5}
    usage |= {"candidatesTokenCount": 10, "thoughtsTokenCount": 20, "trafficType": "ON_DEMAND_FLEX"}
    reply = candidate({"text": "Yes"}, groundingMetadata={"webSearchQueries": ["a", "b"]})
    reply |= {"modelVersion": model, "usageMetadata": usage}
    units = {"input_tokens": 105, "output_tokens": 30, "cache_read_tokens": 60, "web_searches": searches}
    assert GEMINI.charges({}, reply, GEMINI.read_reply(reply)) == [Charge(units, model, None, {"service_tier": "flex"})]
    usage["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 40}]
    assert GEMINI.charges({}, reply, GEMINI.read_reply(reply))[0].source is reply


def test_converses_charges():
    usage = {"inputTokens": 10, "cacheReadInputTokens": 20, "cacheWriteInputTokens": 30, "outputTokens": 4}
    reply = {"output": {"message": {"content": [{"text": "Yes"}]}}, "usage": usage, "serviceTier": {"type": "flex"}}
    units = {"input_tokens": 60, "output_tokens": 4, "cache_read_tokens": 20, "cache_write_tokens": 30}
    answer, charge = CONVERSE.read_reply(reply), Charge(units, context={"service_tier": "flex"})
    assert CONVERSE.charges({}, reply, answer) == [charge]
    assert CONVERSE.charges({"guardrailConfig": {"guardrailIdentifier": "g"}}, reply, answer) == [charge, Charge({})]


FIELDS = (
    "contents parts text role model user functionCall functionResponse name args response inlineData data candidates "
    "content finishReason usageMetadata promptTokenCount messages system toolUse toolResult image source output "
    "message usage stopReason input documents predictions embeddings meta billed_units n"
)
WORDS = st.sampled_from(FIELDS.split())
ANY_JSON = st.recursive(
    st.none() | st.integers(-1, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.dictionaries(WORDS, ANY_JSON, max_size=4))
def test_json_of_any_shape_is_read_or_refused_cleanly(value):
    before = copy.deepcopy(value)
    for protocol in [GEMINI, CONVERSE, *(protocol for protocol in all_protocols() if protocol.kind)]:
        turns, _ = protocol.read_request(value)
        assert all(isinstance(turn.text, str) for turn in turns)
        assert protocol.choices(value) >= 1
        for content in (json.dumps(value), f"data: {json.dumps(value)}\n\n"):
            with suppress(ValueError):
                reply = protocol.parse(content.encode())
                protocol.charges(value, reply, protocol.read_reply(reply))
    assert value == before
