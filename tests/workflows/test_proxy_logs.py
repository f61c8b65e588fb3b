"""A proxy logs every call as a record of its own. Only those that answered a user may become rows."""

import csv
import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval

HELP = turn("system", "You help the customers of a shop.")
LONG_HELP = turn("system", "You are an assistant who works for a shop that sells lamps. Answer its customers.")


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


def call(turns, reply, model="gpt-4o", **more):
    return {"model": model, "messages": turns, "response": reply, **more}


def answers(*system, count=4):
    return [call([*system, turn("user", f"Where is order {number}?")], "Main") for number in range(count)]


def guards(number):
    return call([turn("system", "Is this safe?"), turn("user", f"Where is order {number}?")], "safe")


def guards_by_model(number):
    return call([turn("user", f"Where is order {number}?")], "safe", "llama-guard")


def titles(number, *system):
    return call([*system, turn("user", f"### Task:\nWrite a title.\n\nWhere is order {number}?")], "Title")


def guards_with_the_same_start(number):
    system = turn("system", f"{LONG_HELP['content'][:45]} Say if this is safe.")
    return call([system, turn("user", f"Where is order {number}?")], "safe")


def rewrites(number):
    return call([turn("user", f"Where is order {number}?\nRewrite that as a search query.")], "order")


def routes(number):
    return call([turn("user", f"Where is order {number}?")], asking_for("route", f"r{number}"))


def asking_for(tool, call_id="a"):
    return turn("assistant", None, tool_calls=[{"id": call_id, "function": {"name": tool, "arguments": "{}"}}])


def titles_in_the_chat(number):
    earlier = [HELP, turn("user", f"Where is order {number}?"), turn("assistant", "Main")]
    return call([*earlier, turn("user", "Give this conversation a short title")], "Title")


@pytest.fixture
def run(cli):
    return lambda *arguments: cli(*arguments, "--name", "logs", on=Eval("logs", metrics=[is_long]))


def responses():
    return [row["response"] for row in rows_of("logs")]


MIXED = {
    "another system prompt": (answers(HELP), guards, "customers"),
    "no system prompt": (answers(HELP), titles, "customers"),
    "another model": (answers(), guards_by_model, "gpt-4o"),
    "an instruction": (answers(), titles, "gpt-4o"),
    "an instruction under the same prompt": (answers(HELP), lambda number: titles(number, HELP), "customers"),
    "an instruction after the chat": (answers(HELP), titles_in_the_chat, "customers"),
    "an instruction after the question": (answers(), rewrites, "gpt-4o"),
    "a prompt with the same start": (answers(LONG_HELP), guards_with_the_same_start, "customers"),
    "a tool call as the reply": (answers(), routes, "gpt-4o"),
}


@pytest.mark.parametrize(("main", "side", "name"), MIXED.values(), ids=MIXED)
def test_several_kinds_are_refused_until_the_answering_one_is_named(run, main, side, name):
    file = write_lines([*main, *map(side, range(3))])
    refused = run("import", file)
    assert refused.code == 2 and "--answer-from" in refused.err and not Path("experiments/logs.csv").exists()
    assert "matches --answer-from: 3. They are" in " ".join(run("import", file, "--answer-from", name).out.split())
    assert responses() == ["Main"] * 4


def test_one_odd_record_among_many_is_neither_scored_nor_dropped(run):
    assert run("import", write_lines([*answers(HELP, count=50), guards(0)])).code == 2


def test_all_keeps_every_kind(run):
    ran = run("import", write_lines([*answers(HELP), guards(0), titles(0), titles(1)]), "--answer-from", "all")
    assert len(responses()) == 7 and "several kinds" not in ran.out


def test_an_instruction_can_be_named(run):
    run("import", write_lines([*answers(), *map(titles, range(3))]), "--answer-from", "### task")
    assert responses() == ["Title"] * 3


@pytest.mark.parametrize(
    "records",
    [
        [titles(number) for number in range(3)],
        [*answers(), *[titles(0)] * 3],
        [*answers(count=120), *map(titles, range(3))],
        [*answers(), call([turn("user", "Hi")], "Main", "gpt-4o-2024-08-06")],
        [*answers(), call([turn("user", "Hi")], None, None, error="down")],
        [{"question": "Why?", "response": "Main", "model": model} for model in ("a", "b")],
    ],
    ids=["one template", "a repeated question", "a rare start", "a date", "no model", "no requests"],
)
def test_a_log_of_one_kind_needs_no_flag(run, records):
    assert run("import", write_lines(records)).code == 0
    assert len(responses()) == len(records)


def tool_loop(question, *, answer="Main"):
    """The three calls of an agent that looks twice. Its ids are the same in every loop, as some servers' are."""
    turns, records = [HELP, turn("user", question)], []
    for name in ("find", "track"):
        asking = asking_for(name)
        records.append(call(turns, asking, cost_usd=1))
        turns = [*turns, asking, turn("tool", "Found", tool_call_id="a")]
    return [*records, call(turns, answer, cost_usd=1)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_steps_of_a_tool_loop_are_one_row(run, order):
    loops = [tool_loop("Where?"), tool_loop("When?", answer="Today"), tool_loop("Where?")]
    interleaved = [record for step in zip(*loops, strict=True) for record in step]
    assert "with 9 model calls and 6 tool calls" in run("import", write_lines(interleaved[::order])).out
    assert responses() == ["Main", "Today", "Main"]
    assert {row["cost_usd"] for row in rows_of("logs")} == {"3"}


@pytest.mark.parametrize("ids", ["abcd", "abcc", "aaaa"])
def test_a_loop_is_one_row_though_the_proxy_gives_each_call_its_own_trace(run, ids):
    *steps, last = tool_loop("Where?")
    records = [*steps, last | {"response": None, "error": "429"}, last]
    run("import", write_lines([each | {"trace_id": ids[at], "ts": at + 1} for at, each in enumerate(records)]))
    assert responses() == ["Main"]


def test_a_step_that_was_tried_again_is_no_crash(run):
    *steps, last = tool_loop("Where?")
    run("import", write_lines([*steps, last | {"response": None, "error": "429"}, last]))
    assert responses() == ["Main"]


def test_a_loop_that_ends_in_an_error_is_one_crash(run):
    *steps, last = tool_loop("Where?")
    run("import", write_lines([*steps, last | {"response": None, "error": "down"}]))
    assert [row["finish_reason"] for row in rows_of("logs")] == ["crashed"]


def test_a_title_in_the_chats_own_trace_is_not_its_answer(run):
    records = []
    for number, answer in enumerate(answers(HELP)):
        records += [each | {"trace_id": f"t{number}"} for each in (answer, titles_in_the_chat(number))]
    run("import", write_lines(records), "--answer-from", "customers")
    assert responses() == ["Main"] * 4


def test_a_guardrail_in_the_middle_of_a_loop_does_not_take_it_over(run):
    first, *rest = tool_loop("Where is order 0?")
    records = [each | {"trace_id": "t", "ts": at} for at, each in enumerate([first, guards(0), *rest], 1)]
    assert "with 4 model calls" in run("import", write_lines(records), "--answer-from", "customers").out
    assert responses() == ["Main"]


@pytest.mark.parametrize("times", [[None] * 4, [1.8e9 + second for second in range(4)]])
def test_a_trace_is_read_in_order_though_its_newest_record_comes_first(run, times):
    *steps, last = tool_loop("Where?")
    records = [*steps, last | {"response": None, "error": "429"}, last]
    records = [
        each | {"trace_id": "t", "startTime": at, "latency_s": 9} for each, at in zip(records, times, strict=True)
    ]
    run("import", write_lines(records[::-1]))
    assert responses() == ["Main"]


@pytest.mark.parametrize(("later_ms", "rows"), [(2_000, ["Main"]), (90_000, ["", "Main"]), (-2_000, ["", "Main"])])
def test_a_failure_is_no_crash_if_the_same_request_is_soon_answered(run, later_ms, rows):
    (answered,) = answers(HELP, count=1)
    failed = answered | {"response": {}, "error": "429", "ts": 1.8e12}
    run("import", write_lines([failed, answered | {"ts": 1.8e12 + later_ms}]))
    assert responses() == rows


@pytest.mark.parametrize("order", [1, -1])
def test_a_loop_whose_history_the_provider_keeps_is_one_row(run, order):
    def responded(request, item):
        return {"request": request, "response": {"object": "response", "status": "completed", "output": [item]}}

    asked = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c1", "output": "Found"}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Main"}]}
    records = [responded({"input": "Where?"}, asked), responded({"input": [result], "previous_response_id": "r"}, said)]
    run("import", write_lines(records[::order]))
    assert [(row["question"], row["response"]) for row in rows_of("logs")] == [("Where?", "Main")]


COMPLETION = {"choices": [{"message": turn("assistant", "Main"), "finish_reason": "stop"}]}
ASKED = [turn("user", "Where?")]


def test_a_providers_response_is_found_under_any_name(run):
    run("import", write_lines([{"messages": ASKED, "result": COMPLETION}]))
    assert responses() == ["Main"]


def test_a_reply_under_an_unknown_name_is_asked_for_and_not_taken_for_a_crash(run):
    file = write_lines([{"messages": ASKED, "said": "Main"}])
    refused = run("import", file)
    assert refused.code == 2 and "--column response=FIELD" in refused.err and "said" in refused.err
    assert "No record in log.jsonl has the field 'bot'" in run("import", file, "--column", "response=bot").err
    run("import", file, "--column", "response=Said")
    assert responses() == ["Main"]


def test_a_nested_reply_can_be_named_and_what_is_left_out_is_too(run):
    file = write_lines([{"question": "Where?", "result": {"text": "Main", "tries": 1}}])
    assert "nested or did not fit: result" in run("import", file, "--column", "response=result.text").out
    assert responses() == ["Main"]


@pytest.mark.parametrize("history", [[], [turn("user", "Hi"), turn("assistant", "Hello")]])
def test_usual_names_for_the_two_sides_need_no_flag(run, history):
    run("import", write_lines([{"message": "Where?", "history": history, "bot_response": "Main"}]))
    assert [(row["question"], row["response"]) for row in rows_of("logs")] == [("Where?", "Main")]


def test_passages_and_tool_calls_beside_an_answer_are_kept(run):
    passages = [{"id": 1, "text": "word " * 3000}]
    made = [{"name": "find", "args": {"order": 7}, "result": "Found"}]
    records = [{"input": "Where?", "output": "Main", "contexts": passages, "tool_calls": made}]
    assert "1 tool call" in run("import", write_lines([*records, {"input": "When?", "output": "Today"}])).out
    assert [row["contexts"] and json.loads(row["contexts"]) for row in rows_of("logs")] == [passages, ""]
    assert '"result":"Found"' in Path("experiments/logs.calls.jsonl").read_text()


@pytest.mark.parametrize(
    ("last_word", "finish_reason"),
    [("Thanks, that worked", "stop"), ("👍", "stop"), ("got it", "stop"), ("ok", ""), ("And the lamp?", "crashed")],
)
def test_only_a_question_left_unanswered_is_surely_a_crash(run, last_word, finish_reason):
    chat = [*ASKED, turn("assistant", "Main")]
    run("import", write_lines([{"messages": [*chat, turn("user", last_word)]}, {"messages": chat}]))
    assert rows_of("logs")[0]["finish_reason"] == finish_reason


@pytest.mark.parametrize(("between", "finish_reason"), [(0, ""), (10, "crashed")])
def test_without_times_a_failure_that_may_have_been_retried_gets_no_score(run, between, finish_reason):
    run("import", write_lines([call(ASKED, None, error="429"), *answers(count=between), call(ASKED, "Main")]))
    assert rows_of("logs")[0]["finish_reason"] == finish_reason


def test_score_masks_a_logged_header(run):
    run(
        "score",
        write_lines([{"question": "Where?", "response": "Main", "headers": {"x-api-key": "q0123456789abcdefq"}}]),
    )
    assert "q0123456789abcdefq" not in Path("experiments/logs.csv").read_text()


def test_cached_tokens_count_and_embeddings_are_no_conversation(run):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 80, "output_tokens": 5}
    embedding = {"request": {"input": "Where?"}, "response": {"object": "list", "data": []}}
    assert "embeddings" in run("import", write_lines([call(ASKED, "Main", usage=usage), embedding])).out
    assert [row["input_tokens"] for row in rows_of("logs")] == ["100"]


@pytest.mark.parametrize(
    "records",
    [
        [*answers(HELP), guards(0)],
        tool_loop("Where?"),
        [{"request": {"messages": ASKED}, "response": COMPLETION}],
        [call(ASKED, "Main"), call(ASKED, {}, error_str="RateLimitError")],
        [{"question": "Where?", "response": "Sorry, try again.", "error": "timeout"}],
    ],
    ids=["kinds", "a loop", "a whole response", "a failure", "a fallback text"],
)
def test_score_leaves_such_a_log_to_import(run, records):
    ran = run("score", write_lines(records))
    assert ran.code == 2 and "tastetest import" in ran.err


def test_score_takes_cases_with_several_system_prompts(run):
    assert run("score", write_lines([each | {"expected": "Main"} for each in [*answers(HELP), guards(0)]])).code == 0


def test_a_sheet_is_imported_as_its_records_would_be(run):
    key = "sk-proj-" + "a1B2c3D4" * 4
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Messages", "Response", "Latency ms", "error"])
        writer.writerow([json.dumps([HELP, turn("user", f"My key is {key}")]), '{"label":"a"}', "500", r"\N"])
        writer.writerow([json.dumps(guards(0)["messages"]), "safe", "", "f"])
    assert "log.csv, row 2" in run("import", "log.csv").err
    run("import", "log.csv", "--answer-from", "customers")
    (row,) = rows_of("logs")
    assert (row["response"], row["latency_s"]) == ('{"label":"a"}', "0.5") and key not in row["question"]
