"""Forms of log that are less usual, and that must still give the right rows."""

import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval
from tastetest.protocols.records import as_time

ASKED = [turn("user", "Where?")]


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


@pytest.fixture
def run(cli):
    return lambda *arguments: cli(*arguments, "--name", "logs", on=Eval("logs", metrics=[is_long]))


def column(name):
    return [row[name] for row in rows_of("logs")]


@pytest.mark.parametrize("logged", [1801011512.345, "1801011512345", 1801011512345000, 1801011512345000000])
def test_a_time_is_read_in_any_unit(logged):
    assert as_time(logged) == pytest.approx(1801011512.345, abs=0.001)


@pytest.mark.parametrize("command", ["import", "score"])
def test_headers_that_are_logged_as_pairs_are_masked(run, command):
    headers = [["accept", "text/plain"], ["x-api-key", "q0123456789abcdefq"]]
    run(command, write_lines([{"question": "Where?", "response": "Main", "headers": headers}]))
    plain, secret = json.loads(*column("headers"))
    assert plain == headers[0] and secret[1].startswith("<masked:")


def test_a_blank_cell_does_not_hide_the_reply_in_another_column(run):
    Path("log.csv").write_text("question,response,output\nWhere?,,Main\nWhen?,Today,\n")
    run("import", "log.csv")
    assert column("response") == ["Main", "Today"]


def test_a_sheets_scores_are_kept_as_scores(run):
    Path("log.csv").write_text("question,response,Correct\nWhere?,Main,TRUE\nWhen?,Today,0\nWhy?,So,\n")
    assert "correct: 50.0%, as logged" in run("import", "log.csv").out


def test_a_field_can_take_the_name_that_another_gives_up(run):
    file = write_lines([{"response": "Where?", "said": "Main"}])
    run("import", file, "--column", "response=said", "--column", "question=response")
    assert (column("question"), column("response")) == (["Where?"], ["Main"])


def test_a_request_that_was_all_cached_has_its_tokens(run):
    usage = {"input_tokens": 0, "cache_read_input_tokens": 80, "output_tokens": 5}
    run("import", write_lines([{"messages": ASKED, "response": "Main", "usage": usage}]))
    assert column("input_tokens") == ["80"]


def asked_at(second, response, **more):
    return {"messages": ASKED, "response": response, "ts": 1.8e9 + second, **more}


def test_a_failure_goes_with_the_first_answer_after_it(run):
    run("import", write_lines([asked_at(0, None, error="429"), asked_at(1, "Retry"), asked_at(30, "Another's")]))
    assert column("response") == ["Retry", "Another's"]


def test_a_question_with_no_reply_and_no_error_was_not_retried(run):
    run("import", write_lines([asked_at(0, None), asked_at(1, "Another's")]))
    assert column("finish_reason") == ["crashed", "stop"]


def test_an_instruction_is_another_kind_though_no_model_is_named(run):
    questions = [f"{start}Where is order {number}?" for start in ("", "Write a title: ") for number in range(3)]
    refused = run("import", write_lines([{"messages": [turn("user", text)], "response": "Main"} for text in questions]))
    assert refused.code == 2 and "--answer-from" in refused.err


def test_a_tool_call_in_the_turns_and_beside_them_counts_once(run):
    made = [{"id": "a", "function": {"name": "find", "arguments": "{}"}}]
    turns = [*ASKED, turn("assistant", None, tool_calls=made), turn("tool", "Found", tool_call_id="a")]
    assert (
        "1 tool call." in run("import", write_lines([{"messages": turns, "response": "Main", "tool_calls": made}])).out
    )


def test_neither_of_two_likely_fields_is_taken_for_the_reply(run):
    refused = run("import", write_lines([{"messages": ASKED, "bot_response": "Main", "llm_output": "Draft"}]))
    assert refused.code == 2 and "--column response=FIELD" in refused.err


@pytest.mark.parametrize(("is_a_guard", "first"), [(True, ""), (False, "Other")])
def test_another_models_reply_makes_up_for_a_failure_only_if_it_is_a_fallback(run, is_a_guard, first):
    records = [asked_at(0, None, model="gpt-4o", error="500"), asked_at(1, "Other", model="llama")]
    for number in (1, 2, 3):
        turns = [turn("user", f"Where is order {number}?")]
        records.append(asked_at(100 * number, "Main", model="gpt-4o", messages=turns))
        if is_a_guard:
            records.append(asked_at(100 * number + 1, "Other", model="llama", messages=turns))
    run("import", write_lines(records), "--answer-from", "gpt-4o")
    assert column("response") == [first, "Main", "Main", "Main"]
