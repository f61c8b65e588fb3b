"""Ordinary records that resemble a failure, a history or a trace, and are none."""

import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import otlp, turn, write_lines

from tastetest import Eval

EARLIER = [turn("user", "Hi"), turn("assistant", "Yes, hello")]
WHOLE = [*EARLIER, turn("user", "Where?"), turn("assistant", "Main")]


def imported(cli, *records):
    assert cli("import", write_lines(records), "--name", "logs", on=Eval("logs")).code == 0
    return rows_of("logs")


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Where?", "chat_history": WHOLE, "answer": "Main"},
        {"question": "Where?", "chat_history": WHOLE},
        {"question": "Where?", "history": EARLIER, "messages": WHOLE},
        {"message": "call done", "messages": WHOLE, "response": {"choices": [{"message": WHOLE[-1]}]}},
    ],
)
def test_a_whole_conversation_gets_no_new_question(cli, record):
    (row,) = imported(cli, record)
    assert (row["question"], row["response"], len(json.loads(row["messages"]))) == ("Where?", "Main", 3)


@pytest.mark.parametrize(
    ("key", "question", "answer"),
    [("messages", "Open?", "Yes"), ("messages", "hello", "Main"), ("history", "Hi", "Main")],
)
def test_a_new_turn_may_repeat_words_of_its_history(cli, key, question, answer):
    (row,) = imported(cli, {"question": question, key: EARLIER, "response": answer})
    assert (row["question"], row["response"], len(json.loads(row["messages"]))) == (question, answer, 3)


@pytest.mark.parametrize("nothing", [float("nan"), "N/A", "", False, "None", {"code": None, "message": ""}])
def test_an_empty_error_is_no_crash_and_hides_none(cli, nothing):
    good = {"messages": WHOLE, "error": nothing}
    rows = imported(cli, good, good | {"exception": "Timeout"}, good | {"status": 500})
    assert [row["response"] for row in rows] == ["Main", "", ""]


def test_the_trace_id_of_a_tracer_that_is_off_joins_nothing(cli):
    assert len(imported(cli, *[{"trace_id": "0" * 32, "messages": turns} for turns in (EARLIER, WHOLE)])) == 2


def test_a_sheet_with_a_column_of_observations_holds_no_traces(cli):
    def is_long(prediction: str) -> bool:
        return len(prediction) > 3

    Path("sheet.csv").write_text("id,observations,question,response\n1,Pale,Where?,Main\n")
    assert cli("score", "sheet.csv", on=Eval("logs", metrics=[is_long])).code == 0


def test_a_stream_may_open_with_a_chunk_that_has_no_choice(cli):
    chunks = [{"choices": []}, {"choices": [{"index": 0, "delta": {"content": "Main"}, "finish_reason": "stop"}]}]
    assert imported(cli, {"question": "Where?", "response": chunks})[0]["response"] == "Main"


def test_a_quiz_that_has_delta_among_its_choices_is_no_stream(cli):
    quiz = [{"ask": "A river's mouth?", "choices": ["delta", "peak"]}]
    assert json.loads(imported(cli, {"question": "Write a quiz", "response": quiz})[0]["response"]) == quiz


@pytest.mark.parametrize(("key", "question"), [("history", "Hi"), ("messages", "Where?")])
def test_the_answer_outside_a_request_shows_that_its_turns_are_a_history(cli, key, question):
    (row,) = imported(cli, {"input": {"question": question, key: EARLIER}, "output": "Main"})
    assert (row["question"], row["response"], len(json.loads(row["messages"]))) == (question, "Main", 3)


def langfuse(*others, **more):
    call = {"id": "g", "name": "help", "type": "GENERATION", "input": WHOLE[:-1], "output": "Main", **more}
    return {"id": "t", "observations": [call, *others]}


def test_cached_tokens_count_once(cli):
    usage = {"input": 100, "input_cached_tokens": 90, "output": 10, "total": 110}
    output = {"usage": {"input_tokens": 10, "input_tokens_cache_read": 80, "input_tokens_cache_write": 10}}
    inspect = {"eval": {"model": "m"}, "plan": {}, "samples": [{"id": 1, "messages": WHOLE, "output": output}]}
    assert [row["input_tokens"] for row in imported(cli, langfuse(usageDetails=usage), inspect)] == ["100", "100"]


def test_a_status_of_404_from_another_service_is_no_crash(cli):
    lookup = otlp("lookup", 5, {}, kind=3)
    (span,) = lookup["resourceSpans"][0]["scopeSpans"][0]["spans"]
    span["attributes"].append({"key": "http.response.status_code", "value": {"intValue": "404"}})
    call = otlp("call", 1, {"input.messages": WHOLE[:-1], "output.messages": WHOLE[-1:]}, "app")
    assert imported(cli, call, lookup)[0]["response"] == "Main"


def test_a_request_that_failed_around_the_named_call_is_a_crash(cli):
    trace = langfuse({"id": "app", "type": "SPAN", "level": "ERROR"}, parentObservationId="app")
    cli("import", write_lines([trace]), "--name", "logs", "--answer-from", "help", on=Eval("logs"))
    assert rows_of("logs")[0]["finish_reason"] == "crashed"
