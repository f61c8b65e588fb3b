"""A reply gives the same row in whichever form an SDK dumps it, and a form that is not known is never scored."""

import json

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval

ASKED = [turn("user", "Where?")]
CITY = {"city_name": "Lyon"}
CALLS_FIND = '[calls find({"city_name": "Lyon"})]'
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": json.dumps(CITY)}}


def anthropic(text, calls_tool, is_cut):
    content = [{"type": "thinking", "thinking": "Hm", "signature": "s"}]
    content += [{"type": "text", "text": text, "citations": None}] * bool(text)
    content += [{"type": "tool_use", "id": "c1", "name": "find", "input": CITY}] * calls_tool
    reason = "max_tokens" if is_cut else "tool_use" if calls_tool else "end_turn"
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}


def responses(text, calls_tool, is_cut):
    output = [{"type": "message", **turn("assistant", [{"type": "output_text", "text": text}])}] * bool(text)
    output += [{"type": "function_call", "call_id": "c1", **CHAT_CALL["function"]}] * calls_tool
    ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {"object": "response", "output": output, "status": "completed"} | (ending if is_cut else {})


def genai(text, calls_tool, is_cut):
    unset = {"text": None, "function_call": None, "thought": None}
    parts = [unset | {"text": text}] * bool(text)
    parts += [unset | {"function_call": {"id": None, "name": "find", "args": CITY}}] * calls_tool
    content = {"role": "model", "parts": parts} if parts else None
    return {"candidates": [{"content": content, "finish_reason": "MAX_TOKENS" if is_cut else "STOP"}]}


def langchain(text, calls_tool, is_cut):
    content = [{"type": "text", "text": text}] * bool(text)
    content += [{"type": "function_call", "call_id": "c1", **CHAT_CALL["function"]}] * calls_tool
    return {
        "type": "ai",
        "content": content,
        "tool_calls": [{"name": "find", "args": CITY, "id": "c1", "type": "tool_call"}] * calls_tool,
        "additional_kwargs": {},
        "response_metadata": {"finish_reason": "length" if is_cut else "stop"},
    }


def llama_index(text, calls_tool, is_cut):
    blocks = [{"block_type": "text", "text": text}] * bool(text)
    blocks += [{"block_type": "tool_call", "tool_call_id": "c1", "tool_name": "find", "tool_kwargs": CITY}] * calls_tool
    message = {"role": "assistant", "additional_kwargs": {"tool_calls": [CHAT_CALL] * calls_tool}, "blocks": blocks}
    return {"response": message} | ({"finish_reason": "length"} if is_cut else {})


def flat(text, calls_tool, is_cut):
    record = {"response": text or None, "tool_calls": [CHAT_CALL] * calls_tool}
    return record | ({"finish_reason": "length"} if is_cut else {})


def only(reply, field, *beside):
    return {"response": reply[field]} | {name: reply[name] for name in beside}


def without(fields, name):
    return {key: value for key, value in fields.items() if key != name}


def as_constructor(message):
    return {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "AIMessage"],
        "kwargs": without(message, "additional_kwargs"),
    }


FORMS = {
    "Anthropic's content": lambda *ending: only(anthropic(*ending), "content", "stop_reason"),
    "Anthropic's, spread": anthropic,
    "Responses, spread": responses,
    "Responses' output": lambda *ending: {name: responses(*ending)[name] for name in ("output", "status")},
    "a list of responses": lambda *ending: {"responses": [responses(*ending)]},
    "google-genai's": lambda *ending: {"response": genai(*ending)},
    "google-genai's, spread": genai,
    "LangChain's": lambda *ending: {"response": langchain(*ending)},
    "LangChain's, last": lambda *ending: {"messages": [*ASKED, langchain(*ending)]},
    "messages_to_dict": lambda *ending: {"messages": [*ASKED, {"type": "ai", "data": langchain(*ending)}]},
    "dumpd": lambda *ending: {"messages": [*ASKED, as_constructor(langchain(*ending))]},
    "LlamaIndex's": llama_index,
    "a message's own fields": flat,
}


def column(name):
    return [row[name] for row in rows_of("logs")]


@pytest.fixture
def run(cli):
    return lambda *records: cli("import", write_lines(records), "--name", "logs")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_answer_the_tool_call_and_how_it_ended(run, form):
    endings = [("Main", False, False), ("In the", False, True), ("", True, False), ("", False, False)]
    assert "1 tool call" in run(*({"messages": ASKED} | FORMS[form](*ending) for ending in endings)).out
    assert column("response") == ["Main", "In the", CALLS_FIND, ""]
    assert column("finish_reason") == ["stop", "length", "tool_calls", "crashed"]


def test_a_tool_loop_whose_calls_are_logged_beside_the_text_is_one_row(run):
    asking = turn("assistant", "Looking", tool_calls=[CHAT_CALL])
    first = {"messages": ASKED} | flat("Looking", True, False)
    second = {"messages": [*ASKED, asking, turn("tool", "Found", tool_call_id="c1")]} | flat("Main", False, False)
    assert "1 tool call" in run(first, second).out
    assert column("response") == ["Main"]


def test_tool_calls_beside_an_answer_that_stopped_were_made_on_the_way_to_it(run):
    run({"messages": ASKED, "finish_reason": "stop"} | flat("Main", True, False))
    assert column("finish_reason") == ["stop"]


def test_a_list_of_a_loops_responses_has_the_tool_calls_and_the_tokens_of_all(run):
    usage = {"usage": {"input_tokens": 10, "output_tokens": 5}}
    loop = [responses("Looking", True, False) | usage, responses("Main", False, False) | usage]
    assert "1 tool call" in run({"input": ASKED, "responses": loop}).out
    assert (column("response"), column("input_tokens")) == (["Main"], ["20"])


def test_a_loop_that_google_genai_ran_has_its_tool_calls_and_no_count_of_only_its_last_tokens(run):
    asking = genai("", True, False)["candidates"][0]["content"]
    result = {"role": "user", "parts": [{"function_response": {"name": "find", "response": {"result": "Found"}}}]}
    question = {"role": "user", "parts": [{"text": "Where?"}]}
    earlier = [question, asking, result, genai("Paris", False, False)["candidates"][0]["content"]]
    history = [*earlier, question, asking, result]
    more = {"automatic_function_calling_history": history, "usage_metadata": {"prompt_token_count": 10}}
    assert "1 tool call" in run({"prompt": "Where?", "response": genai("Main", False, False) | more}).out
    assert (column("response"), column("input_tokens")) == (["Main"], [""])


@pytest.mark.parametrize(
    "blocked",
    [
        {"candidates": [{"finishReason": "SAFETY"}]},
        {"candidates": None, "prompt_feedback": {"block_reason": "SAFETY"}},
        {"id": "r", "modelId": "m", "messages": []},
    ],
)
def test_a_blocked_reply_is_a_crash_and_its_envelope_is_no_answer(run, blocked):
    run({"prompt": "Where?", "response": blocked})
    assert (column("response"), column("finish_reason")) == ([""], ["crashed"])


def test_a_filter_that_ends_a_loop_after_its_tools_ran_is_a_crash(run):
    turns = [*ASKED, turn("assistant", "Looking", tool_calls=[CHAT_CALL]), turn("tool", "Found", tool_call_id="c1")]
    assert "1 tool call" in run({"messages": turns, "finishReason": "content-filter"}).out
    assert column("finish_reason") == ["crashed"]


@pytest.mark.parametrize(
    "output, answer",
    [
        ({"candidates": [{"content": {"parts": [{"text": "Own"}]}, "finish_reason": 1}]}, "Own"),
        ([{"toolCallId": "c1", "toolName": "find", "input": json.dumps(CITY)}], "Main"),
        ("[]", "[]"),
        ([turn("assistant", "")], ""),
    ],
)
def test_a_traces_own_output_is_read_as_a_reply(run, output, answer):
    call = {"id": "g", "type": "GENERATION", "input": ASKED, "output": "Main"}
    run({"id": "t", "input": "Where?", "output": output, "observations": [call]})
    assert column("response") == [answer]


def test_langchains_refusal_is_its_text(run):
    refusal = langchain("", False, False) | {"additional_kwargs": {"refusal": "I cannot help."}}
    run({"messages": [*ASKED, refusal]})
    assert column("response") == ["I cannot help."]


def test_a_failure_in_an_object_of_its_own_keeps_the_text_before_it_from_being_scored(run):
    sent = {"messages": [turn("system", "Be brief"), *ASKED, turn("user", "Again")]}
    failed = {"status": "failed", "error": {"message": "overloaded", "request": sent}}
    run({"messages": [*ASKED, turn("assistant", "Looking")], "outcome": failed})
    assert (column("question"), column("response")) == (["Where?"], [""])
    assert "overloaded" in column("error")[0]


@pytest.mark.parametrize("command", ["import", "score"])
def test_an_sdks_object_in_no_known_form_is_refused_and_its_text_can_be_named(cli, command):
    def is_long(prediction: str) -> bool:
        return len(prediction) > 3

    log = write_lines([{"messages": ASKED, "response": {"said": "Main", "meta": {"finish_reason": "stop"}}}])
    assert "an SDK's object" in cli(command, log, "--name", "logs", on=Eval("logs", metrics=[is_long])).err
    cli("import", log, "--name", "logs", "--column", "response=response.said")
    assert column("response") == ["Main"]


def test_a_log_in_which_most_replies_are_under_an_unknown_name_is_refused(run):
    records = [{"messages": ASKED, "said": "Main"}] * 2 + [{"messages": [*ASKED, turn("assistant", "Main")]}]
    assert "--column response=FIELD" in run(*records).err


def test_an_empty_last_turn_is_a_crash_in_a_protocol_that_passes_over_it(run):
    asking = [{"text": "Looking"}, {"toolUse": {"toolUseId": "c1", "name": "find", "input": CITY}}]
    result = [{"toolResult": {"toolUseId": "c1", "content": [{"text": "Found"}]}}]
    turns = [turn("user", [{"text": "Where?"}]), turn("assistant", asking), turn("user", result)]
    run({"messages": [*turns, turn("assistant", [])]})
    assert column("finish_reason") == ["crashed"]


def test_tool_calls_in_a_field_that_is_not_read_do_not_count_as_none(run, cli):
    def never_finds(tool_calls) -> bool:
        return not tool_calls

    items = responses("Main", True, False)["output"]
    read = {"messages": ASKED, "response": anthropic("Main", True, False)}
    records = [{"input": "Where?", "output": "Main", "new_items": own} for own in (items, items[:1])]
    assert "Read only in part: 1" in run(*records, read).out
    cli("score", "logs", "--name", "scored", on=Eval("logs", metrics=[never_finds]))
    assert [row["never_finds"] for row in rows_of("scored")] == ["", "1", "0"]


def test_parts_that_end_in_tool_calls_are_read_as_parts(run):
    call = {"type": "tool_call", "id": "c1", "name": "find", "arguments": CITY}
    run({"messages": ASKED, "response": [{"role": "assistant", "parts": [call], "finish_reason": "tool_calls"}]})
    assert column("response") == [CALLS_FIND]


@pytest.mark.parametrize(
    "last, finish_reasons",
    [
        ({"choices": [{"message": turn("assistant", ""), "finish_reason": "error"}]}, ["stop", "crashed"]),
        ({"said": "Main", "finish_reason": "stop"}, ["stop"]),
    ],
)
def test_a_loop_whose_last_reply_failed_or_cannot_be_read_is_not_scored_on_its_first(run, last, finish_reasons):
    asking = turn("assistant", "Looking", tool_calls=[CHAT_CALL])
    second = {"messages": [*ASKED, asking, turn("tool", "Found", tool_call_id="c1")], "response": last}
    run({"question": "Who?", "response": "Ann"}, {"messages": ASKED, "response": asking}, second)
    assert column("finish_reason") == finish_reasons


def test_a_log_of_which_only_the_failures_can_be_read_is_refused(run):
    unknown = {"messages": ASKED, "response": {"said": "Main", "finish_reason": "stop"}}
    assert "No conversation could be read" in run(unknown, unknown, {"messages": ASKED, "error": "500"}).err


def test_an_apps_final_output_is_its_answer(run):
    turns = [*ASKED, turn("assistant", None, tool_calls=[CHAT_CALL]), turn("tool", "Main", tool_call_id="c1")]
    assert "1 tool call" in run({"messages": turns, "final_output": "Main"}).out
    assert column("response") == ["Main"]


def test_a_key_of_any_shape_that_an_error_repeats_is_masked(run):
    run({"messages": ASKED, "error": 'Body: {"message": "Incorrect API key provided: Mi9x8y7z6w5v4u3t2s1rQp"}'})
    assert "<masked:" in column("error")[0] and "Mi9x" not in column("error")[0]


@pytest.mark.parametrize(
    "answer",
    [
        [{"type": "text", "text": "Hi"}, {"type": "text", "text": "Bye"}],
        [{"type": "text", "label": "Name"}, {"type": "file", "label": "CV"}],
        [{"type": "text", "text": "Name", "size": 3}],
        [{"type": "source", "url": "x"}],
        [{"step": 1, "function_call": None, "say": "x"}],
        [{"toolCallId": "a"}, "x"],
        {"messages": []},
        {"steps": [{"goal": "look", "toolCalls": []}], "summary": "Plan"},
        {"candidates": [{"name": "Ann"}], "content": "x"},
        {"stop_reason": "speeding", "input_tokens": 3, "model_name": "Focus", "prompt_feedback": "Vague"},
    ],
    ids=json.dumps,
)
def test_a_models_own_json_stays_as_it_is_though_it_has_an_sdks_words(run, answer):
    run({"messages": ASKED, "response": json.dumps(answer)})
    assert (column("response"), column("model")) == ([json.dumps(answer)], [""])


@pytest.mark.parametrize(
    "fields",
    [
        {"answer": "Main", "type": "AI", "content": "An article"},
        {"answer": "Main", "text": "A passage", "finishReason": None},
        {"bot_response": "Main", "steps": [{"toolCalls": [{"toolCallId": "c", "toolName": "find"}]}]},
        {"output": "Main", "candidates": [{"content": "A passage"}], "stopReason": None, "prompt_feedback": "Vague"},
        {"output": "Main", "status": "incomplete"},
        {"response": "Main", "result": {"status": "failed", "error": "declined"}},
        {"response": "Main", "guard": {"text": "safe", "finishReason": "length"}},
        {"response": "Main", "tool_calls": [CHAT_CALL]},
        {"llm_response": "Draft", "final_output": "Main"},
        {"response_text": "Main", "response_messages": [turn("assistant", "Main")]},
    ],
    ids=json.dumps,
)
def test_the_answer_that_an_app_logged_is_not_replaced_by_its_other_fields(run, fields):
    run({"question": "Where?"} | fields)
    assert (column("response"), column("finish_reason")) == (["Main"], ["stop"])


def test_expected_tool_calls_are_not_taken_for_unread_ones(run):
    assert "in part" not in run({"question": "Where?", "response": "Main", "expected": {"tool_calls": [CITY]}}).out


def test_the_parts_of_a_reply_and_the_tokens_of_a_message_are_read(run):
    parts = genai("Main", False, False)["candidates"][0]["content"]["parts"]
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}
    message = langchain("Main", False, False) | {"usage_metadata": {"input_tokens": 7, "output_tokens": 2}}
    replies = [parts, [thought, *responses("Main", False, False)["output"]], message]
    run(*({"messages": ASKED, "response": reply} for reply in replies))
    assert (column("response"), column("input_tokens")) == (["Main"] * 3, ["", "", "7"])


def test_a_trace_with_a_reply_that_cannot_be_read_has_no_sum_of_the_other_calls_tokens(run):
    calls = [
        {"id": name, "type": "GENERATION", "input": ASKED, "output": output, "usage": {"input": 5, "output": 1}}
        for name, output in (("a", {"said": "Hm", "finish_reason": "stop"}), ("b", "Main"))
    ]
    run({"id": "t", "input": "Where?", "output": "Main", "observations": calls})
    assert (column("response"), column("input_tokens")) == (["Main"], [""])
