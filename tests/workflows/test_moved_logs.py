"""A log gives the same rows after it has been moved to a sheet, and `score` on the file agrees with `import`."""

import csv
import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval

ASKED = [turn("user", "Where?")]
KEY = "sk-proj-Zq8a81Kd0wPq7Lm3Xv9Tb2Nc5Hy6"
CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


@pytest.fixture
def run(cli):
    return lambda *arguments: cli(*arguments, "--name", "logs", on=Eval("logs", metrics=[is_long]))


def column(name):
    return [row[name] for row in rows_of("logs")]


def write_sheet(records):
    with Path("log.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for record in records for name in record}))
        writer.writeheader()
        for record in records:
            nested = {name: json.dumps(value) for name, value in record.items() if isinstance(value, list | dict)}
            writer.writerow(record | nested)
    return "log.csv"


def test_a_response_that_is_spread_over_a_sheets_row_is_read(run):
    anthropic = {"role": "assistant", "content": [{"type": "text", "text": "Main"}], "stop_reason": "end_turn"}
    run("import", write_sheet([{"messages": ASKED} | anthropic]))
    assert column("response") == ["Main"]


def test_a_spread_response_in_a_sheet_keeps_how_it_ended(run):
    said = [{"type": "message", **turn("assistant", [{"type": "output_text", "text": "In the"}])}]
    response = {"object": "response", "status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    run("import", write_sheet([{"input": ASKED, "output": output} | response for output in (said, [])]))
    assert column("finish_reason") == ["refusal", "crashed"]


def test_columns_that_were_flattened_are_put_together_again(run):
    asking = {"response.role": "assistant", "response.tool_calls": [CALL], "usage.prompt_tokens": "10.0"}
    answering = {"response.role": "assistant", "response.content": '{"a":1}', "usage.prompt_tokens": "20.0"}
    turns = [*ASKED, turn("assistant", None, tool_calls=[CALL]), turn("tool", "Found", tool_call_id="c")]
    empty = {"messages": [turn("user", "Who?")], "response.role": "assistant"}
    run("import", write_sheet([{"messages": ASKED} | asking, {"messages": turns} | answering, empty]))
    assert (column("response"), column("input_tokens")) == (['{"a":1}', ""], ["30", ""])


def test_blocks_that_parquet_has_padded_with_nulls_are_read(run):
    unset = {"text": None, "toolUse": None}
    call = {"toolUse": {"toolUseId": "c", "name": "find", "input": {"city": None}}}
    turns = [turn("user", [unset | {"text": "Where?"}]), turn("assistant", [unset | call])]
    run("import", write_lines([{"messages": turns}]))
    assert column("response") == ['[calls find({"city": null})]']


def test_a_list_of_records_that_each_have_a_role_is_not_one_conversation(run):
    Path("log.json").write_text(json.dumps([{"messages": ASKED, **turn("assistant", "Main")}] * 2))
    run("import", "log.json")
    assert column("response") == ["Main", "Main"]


def test_the_forms_of_sharegpt_and_alpaca_are_read(run):
    turns = [{"from": "human", "value": "Where?"}, {"from": "gpt", "value": "Main"}]
    alpaca = [{"instruction": "Find it.", "input": given, "output": "Main"} for given in ("", "Lyon")]
    run("import", write_lines([{"conversations": turns}, *alpaca]))
    assert column("question") == ["Where?", "Find it.", "Find it.\n\nLyon"]


@pytest.mark.parametrize("more", [{}, {"expected": "Main"}])
def test_score_masks_a_key_in_a_sheets_error(run, more):
    run("score", write_lines([{"question": "Where?", "response": "", "error": f"401: bad key {KEY}"} | more]))
    assert "<masked:" in column("dataset_error")[0]
    assert not any(KEY in path.read_text() for path in Path().glob("*/**/*") if path.is_file())


def test_score_counts_a_failed_request_as_a_crash_though_the_file_has_no_messages(run):
    records = [{"question": "Where?", "response": "Main"}, {"question": "Who?", "error": "overloaded"}]
    run("score", write_lines(records))
    assert (column("finish_reason"), column("error")) == (["stop", "crashed"], ["", "overloaded"])


@pytest.mark.parametrize("logged, reason", [("length", "length"), ("content_filter", "refusal")])
def test_score_keeps_a_finish_reason_as_import_does(run, logged, reason):
    cut = {"type": "ai", "content": "In the", "response_metadata": {"finish_reason": logged}}
    run("score", write_lines([{"messages": [*ASKED, own]} for own in (turn("assistant", "Main"), cut)]))
    assert column("finish_reason") == ["stop", reason]


@pytest.mark.parametrize(
    "record",
    [
        {"response": {"body": {"choices": [{"message": turn("assistant", "Main"), "finish_reason": "stop"}]}}},
        {"question": "Where?", "result": {"messages": [{"type": "human", "additional_kwargs": {}}]}},
    ],
)
def test_score_sends_a_file_of_responses_or_of_states_to_import(run, record):
    assert "Run `tastetest import" in run("score", write_lines([record])).err


@pytest.mark.parametrize(
    "record",
    [
        {"response": "", "status": "reviewed", "error": "none"},
        {"response": '{"type": "user", "password": "Tr0ub4dor33x"}'},
        {"response": "Main", "status": "ok", "response.time": "2", "error.count": "2"},
        {"response": '{"usage": {"auth": "send a token"}}'},
        {"response": '{"finish_reason": "complete"}', "expected": "Main"},
    ],
    ids=json.dumps,
)
def test_score_takes_an_ordinary_sheets_answers_as_they_are(run, record):
    run("score", write_sheet([{"question": "Where?"} | record]))
    assert (column("response"), column("finish_reason")) == ([record["response"]], ["stop"])


def test_score_takes_the_column_that_is_named_whatever_it_holds(run):
    response = json.dumps({"said": "Main", "finish_reason": "stop"})
    run("score", write_sheet([{"question": "Where?", "response": response}]), "--answers", "response")
    assert column("response") == [response]


def test_flattened_blocks_are_read_and_a_row_without_any_has_no_reply(run):
    said = {"response.role": "assistant", "response.content": [{"type": "text", "text": "Main"}]}
    run("import", write_sheet([{"question": "Where?"} | said, {"question": "Who?"}]))
    assert column("response") == ["Main", ""]


@pytest.mark.parametrize("more", [{}, {"response": {"id": "r", "modelId": "m", "messages": []}}, {"response": "Main"}])
def test_the_steps_of_vercels_result_are_read_from_a_sheet(run, more):
    find = {"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": {}}
    steps = [{"content": [find], "finishReason": "tool-calls"}, {"text": "Main", "finishReason": "stop"}]
    record = {"prompt": "Where?", "text": "Main", "finishReason": "stop", "steps": steps}
    assert "1 tool call" in run("import", write_sheet([record | more])).out
    assert column("response") == ["Main"]


def test_an_empty_list_in_a_sheet_is_the_answer_unless_the_reply_was_stopped(run):
    records = [{"messages": ASKED, "response": [], "stop_reason": reason} for reason in ("end_turn", "refusal")]
    run("import", write_sheet(records))
    assert (column("response"), column("finish_reason")) == (["[]", ""], ["stop", "crashed"])
