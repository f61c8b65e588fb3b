"""A proxy logs every call as a record of its own. Only those that answered a user may become rows."""

import csv
import json
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval

HELP = turn("system", "You help the customers of a shop.")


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
}


@pytest.mark.parametrize(("main", "side", "name"), MIXED.values(), ids=MIXED)
def test_several_kinds_are_refused_until_the_answering_one_is_named(run, main, side, name):
    file = write_lines([*main, side(0), side(1)])
    refused = run("import", file)
    assert refused.code == 2 and "--answer-from" in refused.err and not Path("experiments/logs.csv").exists()
    assert "matches --answer-from: 2. They are" in " ".join(run("import", file, "--answer-from", name).out.split())
    assert responses() == ["Main"] * 4


def test_one_odd_record_among_many_is_neither_scored_nor_dropped(run):
    assert run("import", write_lines([*answers(HELP, count=50), guards(0)])).code == 2


def test_all_keeps_every_kind(run):
    ran = run("import", write_lines([*answers(HELP), guards(0), titles(0), titles(1)]), "--answer-from", "all")
    assert len(responses()) == 7 and "several kinds" not in ran.out


def test_an_instruction_can_be_named(run):
    run("import", write_lines([*answers(), titles(0), titles(1)]), "--answer-from", "### task")
    assert responses() == ["Title"] * 2


@pytest.mark.parametrize(
    "records",
    [
        [titles(number) for number in range(3)],
        [*answers(), titles(0), titles(0)],
        [*answers(count=100), titles(0), titles(1)],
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
        asking = turn("assistant", None, tool_calls=[{"id": "a", "function": {"name": name, "arguments": "{}"}}])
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


def test_a_step_that_was_tried_again_is_no_crash(run):
    *steps, last = tool_loop("Where?")
    run("import", write_lines([*steps, last | {"response": None, "error": "429"}, last]))
    assert responses() == ["Main"]


def test_a_loop_that_ends_in_an_error_is_one_crash(run):
    *steps, last = tool_loop("Where?")
    run("import", write_lines([*steps, last | {"response": None, "error": "down"}]))
    assert [row["finish_reason"] for row in rows_of("logs")] == ["crashed"]


@pytest.mark.parametrize("records", [[*answers(HELP), guards(0)], tool_loop("Where?")])
def test_score_leaves_such_a_log_to_import(run, records):
    ran = run("score", write_lines(records))
    assert ran.code == 2 and "tastetest import" in ran.err


def test_score_takes_cases_with_several_system_prompts(run):
    assert run("score", write_lines([each | {"expected": "Main"} for each in [*answers(HELP), guards(0)]])).code == 0


def test_a_sheet_is_imported_as_its_records_would_be(run):
    key = "sk-proj-" + "a1B2c3D4" * 4
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Messages", "Response", "Latency ms"])
        writer.writerow([json.dumps([HELP, turn("user", f"My key is {key}")]), '{"label":"a"}', "500"])
        writer.writerow([json.dumps(guards(0)["messages"]), "safe", ""])
    assert "log.csv, row 2" in run("import", "log.csv").err
    run("import", "log.csv", "--answer-from", "customers")
    (row,) = rows_of("logs")
    assert (row["response"], row["latency_s"]) == ('{"label":"a"}', "0.5") and key not in row["question"]
