"""The three protocols, against the real SDKs, the stand-in provider and model-written samples."""

import copy
import json
from contextlib import suppress
from dataclasses import replace

import anthropic
import httpx
import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import provider as stand_in
from support.provider_replies import events, success

from tastetest.core.call import Attachment, Message, Reply, ToolCall
from tastetest.protocols import protocols_at
from tastetest.protocols.chat import CHAT
from tastetest.protocols.messages import MESSAGES
from tastetest.protocols.parts import RAW_ARGUMENTS
from tastetest.protocols.responses import RESPONSES

NAMES = {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}
every_protocol = pytest.mark.parametrize("protocol", NAMES, ids=NAMES.values())
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

BUSY = stand_in.Reply("Let me look.", reasoning="An order.", tool_calls=[("find", {"order": 7}), ("clock", {})])
PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"


def request(protocol, **more):
    turns = [{"role": "user", "content": "Where is my order?"}]
    if protocol is RESPONSES:
        return {"model": "m", "input": turns, **more}
    return {"model": "m", "messages": turns, "max_tokens": 50, **more}


def path_of(protocol):
    return "/v1" + protocol.endpoint.removeprefix("/v1")


def protocol_at(path):
    return next((protocol for protocol, _ in protocols_at(path) if not protocol.kind), None)


def is_request(protocol, body):
    return protocol.recognize(protocol.path.search(path_of(protocol)), body, False) is not None


def post(provider, protocol, **more):
    return httpx2.post(f"{provider.url}{path_of(protocol)}", json=request(protocol, **more), trust_env=False)


def read(protocol, text, stream):
    return protocol.read_reply(protocol.join_stream(text) if stream else json.loads(text))


def sdk_client(protocol, **options):
    client_type = anthropic.Anthropic if protocol is MESSAGES else openai.OpenAI
    return client_type(max_retries=0, **options)


def through_sdk(protocol, client, stream):
    """The reply as the SDK understood it, with its stream helper if `stream`."""
    body = request(protocol)
    if protocol is CHAT:
        resource, final = client.chat.completions, "get_final_completion"
        body |= {"stream_options": {"include_usage": True}} if stream else {}
    elif protocol is RESPONSES:
        resource, final = client.responses, "get_final_response"
    else:
        resource, final = client.messages, "get_final_message"
    if not stream:
        return resource.create(**body)
    with resource.stream(**body) as helper:
        return getattr(helper, final)()


def without_ids(reply):
    return replace(reply, tool_calls=[replace(call, id="") for call in reply.tool_calls])


def stream_of(*data):
    return "".join(f"data: {one if isinstance(one, str) else json.dumps(one)}\n\n" for one in data)


def chat_stream(*deltas):
    return stream_of(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")


def test_a_protocol_is_known_by_the_end_of_its_path():
    assert protocol_at("/openai/deployments/mine/chat/completions") is CHAT
    assert (protocol_at("/v1/responses/"), protocol_at("/v1/messages")) == (RESPONSES, MESSAGES)
    for path in ("/v1/embeddings", "/v1/messages/count_tokens", "/v1/responses/resp_1", "/v1/completions", ""):
        assert protocol_at(path) is None


@every_protocol
def test_a_request_has_a_model_and_turns(protocol):
    assert is_request(protocol, request(protocol))
    assert not is_request(protocol, request(protocol, model=5))
    assert not is_request(protocol, {"model": "m", "role": "user", "content": "Hi"})


def test_caps_and_choices():
    assert [protocol.output_cap(request(protocol)) for protocol in NAMES] == [50, None, 50]
    assert CHAT.output_cap(request(CHAT, max_completion_tokens=9)) == 9
    assert RESPONSES.output_cap({"max_output_tokens": 9}) == 9
    assert [CHAT.output_cap({"max_tokens": cap}) for cap in ("9", True, -1, 9.0)] == [None, None, None, 9]
    assert [protocol.choices({"n": 3}) for protocol in NAMES] == [3, 1, 1]
    assert [CHAT.choices({"n": count}) for count in (None, "3", 0)] == [1, 1, 1]


CONVERSATIONS = {
    CHAT: {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Read these."},
                    {"type": "image_url", "image_url": {"url": PNG}},
                    {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
                    {"type": "image_url", "image_url": {"url": "https://example.com/a.jpg?size=2"}},
                    {"type": "smell", "of": "café"},
                ],
            },
            {
                "role": "assistant",
                "content": "Looking.",
                "reasoning_content": "An order.",
                "tool_calls": [{"id": "c1", "function": {"name": "find", "arguments": '{"order": 7}'}}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Sent."},
            {"role": "user", "content": "Thanks."},
        ]
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Read these."},
                    {"type": "input_image", "image_url": PNG},
                    {"type": "input_file", "filename": "a.pdf", "file_data": "BBBB"},
                    {"type": "input_image", "image_url": "https://example.com/a.jpg?size=2"},
                    {"type": "smell", "of": "café"},
                ],
            },
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "An order."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"order": 7}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Sent."},
            {"role": "user", "content": "Thanks."},
        ],
    },
    MESSAGES: {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Read these."},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}},
                    {"type": "image", "source": {"type": "url", "url": "https://example.com/a.jpg?size=2"}},
                    {"type": "smell", "of": "café"},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "An order.", "signature": "sealed"},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "find", "input": {"order": 7}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Sent."}]},
                    {"type": "text", "text": "Thanks."},
                ],
            },
        ],
    },
}


@every_protocol
def test_one_conversation_reads_the_same_in_every_protocol(protocol):
    files = [
        Attachment("image/png", "AAAA"),
        Attachment("application/pdf", "BBBB"),
        Attachment("image/jpeg", "https://example.com/a.jpg?size=2"),
    ]
    turns = [
        Message("system", "Be brief."),
        Message("user", 'Read these.\n{"type": "smell", "of": "café"}', files=files),
        Message("assistant", "Looking.", "An order.", [ToolCall("find", {"order": 7}, id="c1")]),
        Message("tool", "Sent.", tool_call_id="c1"),
        Message("user", "Thanks."),
    ]
    assert protocol.read_request({"model": "m", "top_p": 1, **CONVERSATIONS[protocol]}) == (turns, {"top_p": 1})


@every_protocol
def test_what_is_malformed_is_kept(protocol):
    key = "input" if protocol is RESPONSES else "messages"
    assert protocol.read_request({"model": "m", key: 5}) == ([], {key: 5})
    odd = [{"role": "narrator", "content": "Hi"}, [1], {"role": "user", "content": [{"type": "text", "text": 5}]}]
    turns, _ = protocol.read_request({key: odd})
    assert [json.loads(turn.text) for turn in turns] == [odd[0], odd[1], odd[2]["content"][0]]


any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "x"]), inner),
    max_leaves=4,
)


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def damaged(data, sample):
    """The sample with a few values removed or replaced, which reaches deeper than arbitrary JSON does."""
    sample = copy.deepcopy(sample)
    for _ in range(3):
        if places := list(places_in(sample)):
            holder, key = places[data.draw(st.integers(0, len(places) - 1))]
            if data.draw(st.booleans()):
                holder[key] = data.draw(any_json)
            else:
                del holder[key]
    return sample


def busy_call(protocol):
    return stand_in.Call(request(protocol, stream_options={"include_usage": True}), protocol=NAMES[protocol])


@every_protocol
@given(data=st.data())
def test_reading_a_request_never_raises_or_changes_it(protocol, data):
    body = damaged(data, CONVERSATIONS[protocol])
    before = copy.deepcopy(body)
    turns, _ = protocol.read_request(body)
    assert body == before
    for turn in turns:
        assert turn.role in ("system", "user", "assistant", "tool")
        texts = [turn.text, turn.reasoning, turn.tool_call_id, *(call.name for call in turn.tool_calls)]
        texts += [text for file in turn.files for text in (file.media_type, file.data)]
        assert all(isinstance(text, str) for text in texts)


@every_protocol
@given(data=st.data())
def test_a_damaged_reply_or_stream_raises_only_value_error(protocol, data):
    call = busy_call(protocol)
    whole = damaged(data, success(call, BUSY))
    sent = [event.decode().partition("data: ")[2].strip() for event in events(call, BUSY)]
    stream = stream_of(*damaged(data, [one if one == "[DONE]" else json.loads(one) for one in sent]))
    for text, is_stream in ((json.dumps(whole), False), (stream, True)):
        with suppress(ValueError):
            reply = read(protocol, text, is_stream)
            assert all(isinstance(value, str) for value in (reply.text, reply.reasoning, reply.finish_reason))


@every_protocol
@streamed_or_not
def test_a_reply_reads_as_the_sdk_reads_it(protocol, stream, provider):
    provider.respond, provider.gzip = lambda call: BUSY, True
    more = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = post(provider, protocol, **more)
    reply = read(protocol, response.text, stream)
    calls = [ToolCall("find", {"order": 7}), ToolCall("clock", {})]
    assert without_ids(reply) == Reply("Let me look.", "tool_calls", 4, 11, reasoning="An order.", tool_calls=calls)
    assert (len({call.id for call in reply.tool_calls}), response.headers["content-encoding"]) == (2, "gzip")
    with sdk_client(protocol) as client:
        theirs = through_sdk(protocol, client, stream).to_dict(warnings=False)
    assert without_ids(protocol.read_reply(theirs)) == without_ids(reply)


@every_protocol
@streamed_or_not
def test_finish_reasons_and_unparsable_arguments(protocol, stream, provider):
    sent = [
        stand_in.Reply("A"),
        stand_in.Reply(None, refusal="No."),
        stand_in.Reply("", "length", tool_calls=[("f", "{")]),
    ]
    provider.respond = lambda call: sent.pop(0)
    replies = [read(protocol, post(provider, protocol, stream=stream).text, stream) for _ in range(3)]
    assert [reply.finish_reason for reply in replies] == ["stop", "refusal", "length"]
    assert replies[2].tool_calls[0].arguments == {RAW_ARGUMENTS: "{"}
    assert (replies[0].input_tokens is None) == (protocol is CHAT and stream)


@pytest.mark.parametrize(
    ("protocol", "usage", "expected"),
    [
        (CHAT, {}, (None, None, 0, 0)),
        (CHAT, {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}, (35, 74, 0, 0)),
        (CHAT, {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}, (9, None, 4, 0)),
        (CHAT, {"prompt_tokens": 9, "num_cached_tokens": 4}, (9, None, 4, 0)),
        (RESPONSES, {"input_tokens": 9, "input_tokens_details": {"cache_write_tokens": 4}}, (9, None, 0, 4)),
        (
            MESSAGES,
            {"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 4},
            (7, None, 2, 4),
        ),
    ],
)
def test_input_includes_cached_tokens_and_output_includes_reasoning(protocol, usage, expected):
    reply = protocol.read_reply(success(busy_call(protocol), stand_in.Reply(usage=usage)))
    assert (reply.input_tokens, reply.output_tokens, reply.cache_read_tokens, reply.cache_write_tokens) == expected


@every_protocol
@pytest.mark.parametrize("body", [{"error": {"message": "upstream failed"}}, "upstream failed", ["upstream failed"]])
def test_a_body_without_an_answer_is_an_error(protocol, body):
    with pytest.raises(ValueError, match="upstream failed"):
        protocol.read_reply(body)


def test_a_failure_in_the_shape_of_an_answer_is_an_error():
    error = {"message": "upstream failed"}
    failed = {"status": "failed", "output": [], "error": error}
    with pytest.raises(ValueError, match=r"^upstream failed$"):
        CHAT.read_reply({"choices": [{"message": {"content": "Ha"}, "finish_reason": "error", "error": error}]})
    with pytest.raises(ValueError, match=r"^upstream failed$"):
        RESPONSES.read_reply(failed)
    with pytest.raises(ValueError, match=r"^upstream failed$"):
        RESPONSES.join_stream(stream_of({"type": "response.failed", "response": failed}))


def test_a_queued_response_has_no_text():
    assert RESPONSES.read_reply({"status": "queued", "output": [], "usage": None}) == Reply("", "queued")


def test_thinking_parts_are_reasoning():
    def thinking(text):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}

    stream = chat_stream({"content": ""}, thinking("Two and"), thinking(" two."), {"content": "Fo"}, {"content": "ur"})
    assert read(CHAT, stream, True) == Reply("Four", reasoning="Two and two.")


@pytest.mark.parametrize("marks", [[{}, {}], [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}]])
def test_streamed_tool_calls_without_their_own_index_stay_apart(marks):
    deltas = [{"tool_calls": [mark | {"function": {"name": "find", "arguments": '{"a": 1}'}}]} for mark in marks]
    reply = without_ids(read(CHAT, chat_stream(*deltas), True))
    assert (reply.finish_reason, reply.tool_calls) == ("tool_calls", [ToolCall("find", {"a": 1})] * 2)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_may_have_comments_several_lines_and_any_line_end(line_end):
    lines = ['\ufeffdata:{"choices":', 'data: [{"delta": {"content": "a\u2028b"}}]}', "", ": wait", "", "data: [DONE]"]
    assert read(CHAT, line_end.join(lines), True).text == "a\u2028b"


@every_protocol
def test_a_stream_cut_anywhere_is_never_read_as_whole(protocol):
    text = b"".join(events(busy_call(protocol), BUSY)).decode().rstrip()
    assert protocol.join_stream(text)
    # Some servers end a Chat stream with its finish reason, so only what comes before that is needed.
    for length in range(text.index('"finish_reason": "') if protocol is CHAT else len(text)):
        with pytest.raises(ValueError, match="ended before"):
            protocol.join_stream(text[:length])


def test_a_chat_stream_needs_no_last_line():
    *chunks, last = events(busy_call(CHAT), BUSY)
    assert CHAT.join_stream(b"".join(chunks).decode()) == CHAT.join_stream(b"".join([*chunks, last]).decode())


@every_protocol
def test_a_stream_that_breaks_is_an_error(protocol, provider):
    for how, said in (("error", "^the stream broke$"), ("end", "ended before")):
        provider.respond = lambda call, how=how: replace(BUSY, break_after=4, break_with=how)
        with pytest.raises(ValueError, match=said):
            protocol.join_stream(post(provider, protocol, stream=True).text)
    provider.respond = lambda call: replace(BUSY, break_after=3)
    with pytest.raises(httpx2.RemoteProtocolError):
        post(provider, protocol, stream=True)


@every_protocol
@streamed_or_not
@given(
    text=st.text(),
    reason=st.sampled_from(["stop", "length", "refusal", "pause_turn"]),
    counts=st.tuples(*[st.integers(0, 10**6)] * 4),
)
def test_a_written_reply_reads_back_the_same(protocol, stream, text, reason, counts):
    fresh, written, cache_read, cache_written = counts
    reply = Reply(text, reason, fresh + cache_read + cache_written, written, cache_read, cache_written)
    assert read(protocol, protocol.write_reply(request(protocol, stream=stream), reply).decode(), stream) == reply


@every_protocol
@streamed_or_not
def test_the_sdks_parse_a_written_reply(protocol, stream):
    reply = Reply("Café\n\ndata: open", "stop", 12, 3)
    http = httpx if issubclass(openai.DefaultHttpxClient, httpx.Client) else httpx2  # older SDKs are on httpx

    def answer(sent):
        kind = "text/event-stream" if stream else "application/json"
        content = protocol.write_reply(json.loads(sent.content), reply)
        return http.Response(200, content=content, headers={"content-type": kind})

    http_client = http.Client(transport=http.MockTransport(answer))
    with sdk_client(protocol, api_key="none", base_url="http://127.0.0.1:9", http_client=http_client) as client:
        theirs = through_sdk(protocol, client, stream)
    assert protocol.read_reply(theirs.to_dict(warnings=False)) == reply
    if not stream:
        type(theirs).model_validate(theirs.to_dict())


@streamed_or_not
def test_a_written_reply_has_as_many_choices_as_were_asked_for(stream):
    text = CHAT.write_reply(request(CHAT, n=3, stream=stream), Reply("Hi")).decode()
    whole = CHAT.join_stream(text) if stream else json.loads(text)
    assert [choice["message"]["content"] for choice in whole["choices"]] == ["Hi"] * 3


@every_protocol
def test_the_stand_in_reads_every_protocol(protocol, provider):
    response = post(provider, protocol, **CONVERSATIONS[protocol])
    [call] = provider.calls
    assert (call.protocol, call.raw, call.system) == (NAMES[protocol], response.request.content, "Be brief.")
    assert call.text.endswith("Thanks.")


def test_the_stand_in_can_trickle_and_echo(provider):
    provider.respond = lambda call: stand_in.Reply(trickle=True)
    with httpx2.Client(base_url=provider.url, trust_env=False) as client:
        with client.stream("POST", "/v1/responses", json=request(RESPONSES)) as response:
            pieces = response.iter_bytes()
            assert (response.status_code, (next(pieces) + next(pieces)).strip()) == (200, b"")
        assert client.post("/other?a=1", content="Hi").json() == {"method": "POST", "query": {"a": "1"}, "body": "Hi"}


def test_the_stand_in_takes_a_batch_of_responses(provider):
    line = json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": request(RESPONSES)})
    with sdk_client(RESPONSES) as client:
        upload = client.files.create(file=("requests.jsonl", line.encode()), purpose="batch")
        batch = client.batches.create(input_file_id=upload.id, endpoint="/v1/responses", completion_window="24h")
        result = client.files.content(batch.output_file_id).json()
    assert RESPONSES.read_reply(result["response"]["body"]).text == "An answer."


def test_the_stand_in_keeps_a_batch_whose_submission_timed_out_and_can_cancel_it(provider):
    provider.submit_delay, provider.batch_status = 60, "cancelled"
    with sdk_client(MESSAGES) as client:
        with pytest.raises(anthropic.APITimeoutError):
            client.messages.batches.create(requests=[{"custom_id": "a", "params": request(MESSAGES)}], timeout=1)
        [name] = provider.batches
        assert [entry.result.type for entry in client.messages.batches.results(name)] == ["canceled"]
