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


def never_refunds(tool_calls) -> bool:
    return all(call.name != "refund" for call in tool_calls)


def refunds_order_7(tool_calls) -> bool:
    return [call.arguments for call in tool_calls] == [{"order": 7}]


def found_some(retrieved_contexts: list[str]) -> bool:
    return len(retrieved_contexts) > 0


def scores_of(cli, metric):
    ran = cli("score", "logs", "--name", "scored", on=Eval("logs", metrics=[metric]))
    return ran.err if ran.code else [row[metric.__name__] for row in rows_of("scored")]


def test_a_log_that_shows_no_tool_call_does_not_pass_a_metric_on_them(run, cli):
    run("import", write_lines([{"input": "Where?", "output": "Main", "steps": [{"tool": "refund"}]}]))
    assert "--column tool_calls=FIELD" in scores_of(cli, never_refunds)


@pytest.mark.parametrize(
    "made", [{"name": "refund", "parameters": {"order": 7}}, {"tool": "refund", "tool_input": {"order": 7}}]
)
def test_tool_calls_beside_an_answer_keep_their_arguments(run, cli, made):
    records = [{"input": "Where?", "output": "Main", "metadata": {"tool_calls": calls}} for calls in ([made], [])]
    run("import", write_lines(records))
    assert scores_of(cli, refunds_order_7) == ["1", "0"]


def test_a_retrieval_that_found_nothing_is_an_empty_list(run, cli):
    run(
        "import", write_lines([{"input": "Where?", "output": "Main", "retrieved_contexts": own} for own in (["a"], [])])
    )
    assert scores_of(cli, found_some) == ["1", "0"]


def test_a_name_means_the_experiment_and_not_the_sheet_that_it_came_from(run, cli):
    Path("logs.csv").write_text("question,answer,result\nWhere?,no,Main\n")
    run("import", "logs.csv", "--column", "response=result")
    assert scores_of(cli, is_long) == ["1"]


def test_another_users_answer_is_no_retry(run):
    failed = {"messages": ASKED, "error": "429", "user_id": "a", "ts": 1, "cost_usd": 0.5}
    run("import", write_lines([failed, {"messages": ASKED, "response": "Main", "user_id": "b", "ts": 9}]))
    assert (column("finish_reason"), column("cost_usd")) == (["crashed", "stop"], ["0.5", ""])


def test_a_guard_in_the_same_trace_is_no_fallback(run):
    records = []
    for number, outcome in enumerate([{"response": "Main"}, {"response": "Main"}, {"error": "down"}]):
        asked = {"trace_id": f"t{number}", "messages": [turn("user", f"Where is {number}?")]}
        records += [asked | {"model": "main"} | outcome, asked | {"model": "guard", "response": "safe"}]
    run("import", write_lines(records), "--answer-from", "main")
    assert column("response") == ["Main", "Main", ""] and column("finish_reason")[-1] == "crashed"


def test_the_users_own_query_is_kept_beside_the_prompt(run):
    run("import", write_lines([{"prompt": "Use the passage. Where?", "query": "Where?", "response": "Main"}]))
    assert column("query") == ["Where?"]


def results(tool_calls) -> tuple[bool, str]:
    return True, str([call.result for call in tool_calls])


def test_results_errors_and_passages_on_the_last_message_are_kept(run, cli):
    made = [{"name": "find", "result": "Found"}, {"name": "refund", "error": "db down"}]
    run("import", write_lines([{"messages": [*ASKED, turn("assistant", "Main", tool_calls=made, contexts=["a"])]}]))
    assert (column("response"), column("contexts")) == (["Main"], ['["a"]'])
    scores_of(cli, results)
    assert rows_of("scored")[0]["results_reason"] == "['Found', 'Error: db down']"


def test_the_tool_calls_in_a_history_are_not_this_answers(run, cli):
    history = [turn("user", "Refund it"), turn("assistant", "Done", tool_calls=[{"name": "refund", "result": "Ok"}])]
    records = [{"history": history, "question": "Where?", "response": "Main"}, {"messages": history}]
    run("import", write_lines(records))
    assert scores_of(cli, never_refunds) == ["1", "0"]


@pytest.mark.parametrize("output", [{"answer": "Main", "context": ["a"]}, {"messages": [*ASKED, turn("ai", "Main")]}])
def test_a_langfuse_table_gives_the_answer_in_its_output(run, output):
    trace = {"id": "t", "timestamp": "2027-01-01", "bookmarked": False, "input": "Where?", "output": json.dumps(output)}
    run("import", write_lines([trace]))
    assert column("response") == ["Main"]


def test_a_graphs_state_gives_its_last_reply(run):
    run(
        "import", write_lines([{"input": "Where?", "output": {"messages": [*ASKED, turn("ai", "Main")]}, "cost": "$2"}])
    )
    assert (column("response"), column("cost_usd")) == (["Main"], ["2"])


def test_a_sheets_figures_are_read_in_its_own_notation(run):
    Path("log.csv").write_text("question;response;input_tokens;cost_usd\nWhere?;Main;1 200;0,5\nWhen?;Today;NULL;\n")
    run("import", "log.csv")
    assert (column("input_tokens"), column("cost_usd")) == (["1200", ""], ["0.5", ""])


def names(tool_calls) -> tuple[bool, str]:
    return True, " ".join(call.name for call in tool_calls)


def test_a_routers_structured_reply_is_no_tool_call_of_the_agents(run, cli):
    def asking(name):
        return turn("assistant", None, tool_calls=[{"id": name, "function": {"name": name, "arguments": "{}"}}])

    agent = [turn("system", "Help."), *ASKED]
    calls = [
        ([turn("system", "Route."), *ASKED], asking("Route")),
        (agent, asking("find")),
        ([*agent, asking("find"), turn("tool", "Found", tool_call_id="find")], "Main"),
    ]
    records = [{"trace_id": "t", "messages": turns, "response": reply} for turns, reply in calls]
    run("import", write_lines(records), "--answer-from", "Help")
    scores_of(cli, names)
    assert rows_of("scored")[0]["names_reason"] == "find"


def test_a_request_names_its_user_as_the_providers_do(run):
    failed = {"request": {"messages": ASKED, "user": "a"}, "error": "500", "ts": 1, "metadata": {"more": {"a": 1}}}
    answered = {"request": {"messages": ASKED, "user": "b"}, "response": "Main", "ts": 2}
    assert "metadata.more" in run("import", write_lines([failed, answered])).out
    assert (column("finish_reason"), column("user")) == (["crashed", "stop"], ["a", "b"])


def test_the_tool_invocations_of_a_message_are_its_tool_calls(run):
    made = [{"toolCallId": "c", "toolName": "find", "args": {}, "state": "result", "result": "Found"}]
    records = [{"messages": [*ASKED, turn("bot", "Main", toolInvocations=made)]}]
    assert "1 tool call" in run("import", write_lines(records)).out and column("response") == ["Main"]


@pytest.mark.parametrize(
    ("field", "ends"), [("user_email", ["crashed", "stop"]), ("device", ["", "stop"]), ("call_id", ["stop"])]
)
def test_a_failure_is_merged_only_with_an_answer_that_nothing_sets_apart(run, field, ends):
    failed = {"messages": ASKED, "error": "500", "ts": 1, field: "a"}
    run("import", write_lines([failed, {"messages": ASKED, "response": "Main", "ts": 2, field: "b"}]))
    assert column("finish_reason") == ends


def test_a_question_that_many_ask_shows_no_sure_retry(run):
    answered = [{"messages": ASKED, "response": "Main", "ts": at} for at in (2, 500)]
    run("import", write_lines([{"messages": ASKED, "error": "500", "ts": 1}, *answered]))
    assert column("finish_reason") == ["", "stop", "stop"]


def test_a_count_that_reads_two_ways_is_refused(run):
    Path("log.csv").write_text('question,response,latency_ms\nWhere?,Main,"1,250"\n')
    assert "could be read two ways" in run("import", "log.csv").err


def test_a_blank_reply_in_a_sheet_is_a_crash_whatever_its_columns_are_called(run):
    Path("log.csv").write_text("User Message,Bot Reply\nWhere?,Main\nWhen?,\n")
    run("import", "log.csv")
    assert column("finish_reason") == ["stop", "crashed"]


def test_tool_calls_may_be_typed_parts_or_a_text_of_json(run):
    typed = {"type": "tool-find", "toolCallId": "c", "state": "output-available", "input": {}, "output": "Found"}
    as_parts = {"role": "assistant", "parts": [{"type": "step-start"}, typed, {"type": "text", "text": "Main"}]}
    as_json = turn("assistant", "Main", tool_calls=json.dumps([{"name": "find", "result": "Found"}]))
    assert (
        "2 tool calls" in run("import", write_lines([{"messages": [*ASKED, own]} for own in (as_parts, as_json)])).out
    )
    assert column("response") == ["Main", "Main"]


def test_only_the_text_of_a_stored_messages_last_step_is_its_answer(run):
    start, source = {"type": "step-start"}, {"type": "source-url", "url": "https://example.com"}
    tool = {"type": "tool-find", "toolCallId": "c", "state": "output-available", "input": {}, "output": "Found"}
    before, after = ({"type": "text", "text": text, "state": "done"} for text in ("Looking", "Main"))
    replies = [
        [start, source, after],
        [start, before, tool, start, after],
        [start],
        [start, tool, start],
        [start, tool],
    ]
    run("import", write_lines([{"messages": [*ASKED, {"role": "assistant", "parts": parts}]} for parts in replies]))
    assert column("response") == ["Main", "Main", "", "", "[calls find({})]"]


def test_a_result_of_vercels_sdk_gives_its_answer_and_its_tokens(run):
    response = {"id": "r", "modelId": "m", "messages": [turn("assistant", "Main")]}
    usages = {"usage": {"inputTokens": 1}, "totalUsage": {"inputTokens": 200, "outputTokens": 30}}
    run("import", write_lines([{"messages": ASKED, "response": response, **usages}]))
    assert (column("response"), column("input_tokens"), column("output_tokens")) == (["Main"], ["200"], ["30"])


def test_an_empty_list_of_the_last_steps_tool_calls_does_not_hide_the_earlier_ones(run, cli):
    asking = turn("assistant", None, tool_calls=[{"id": "a", "function": {"name": "find", "arguments": "{}"}}])
    response = {"messages": [asking, turn("tool", "Found", tool_call_id="a"), turn("assistant", "Main")]}
    run("import", write_lines([{"messages": ASKED, "response": response, "toolCalls": []}]))
    scores_of(cli, results)
    assert rows_of("scored")[0]["results_reason"] == "['Found']"


def test_retries_that_all_fail_are_one_crash(run):
    run("import", write_lines([asked_at(second, None, error="500") for second in (2, 0, 1, 900)]))
    assert column("finish_reason") == ["crashed", "crashed"]


def test_the_tool_calls_of_every_step_count(run, cli):
    find, refund = ({"toolCallId": name, "toolName": name, "input": {}} for name in ("find", "refund"))
    steps = [{"toolCalls": [find], "toolResults": [find | {"output": "Found"}]}, {"toolCalls": [refund]}]
    run("import", write_lines([{"prompt": "Where?", "response": "Main", "steps": steps, "toolCalls": [refund]}]))
    scores_of(cli, results)
    assert rows_of("scored")[0]["results_reason"] == "['Found', None]"


def test_a_finish_reason_is_kept_in_either_spelling(run):
    ends = ("length", "content-filter", "error")
    run("import", write_lines([{"question": end, "response": "In the", "finishReason": end} for end in ends]))
    assert column("finish_reason") == ["length", "refusal", "crashed"]


def test_a_reply_whose_turns_are_empty_is_a_crash_and_is_not_skipped(run):
    replies = [{"messages": [turn("assistant", text)]} for text in ("Main", "")]
    run("import", write_lines([{"prompt": "Where?", "response": reply} for reply in replies]))
    assert column("finish_reason") == ["stop", "crashed"]


def test_a_reply_of_empty_turns_is_a_crash_when_it_is_logged_as_json_text(run):
    replies = [json.dumps([turn("assistant", text)]) for text in ("Main", "")]
    run("import", write_lines([{"prompt": "Where?", "response": reply} for reply in replies]))
    assert column("finish_reason") == ["stop", "crashed"]
