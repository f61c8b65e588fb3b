"""A result of Vercel's AI SDK gives the same rows, wherever in a record it is and whichever version wrote it."""

import json

import pytest
from support.helpers import rows_of
from support.logs import turn, write_lines

from tastetest import Eval

FIND = {"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": {"city": "Lyon"}}
FOUND = FIND | {"type": "tool-result", "output": "Found"}
USAGE = {"inputTokens": 10, "outputTokens": 5}
# Whether a tool is called first, and the last step's text and finish reason.
ENDINGS = [
    (True, "Main", "stop"),
    (False, "Hello", "stop"),
    (True, "In the", "length"),
    (True, None, "tool-calls"),
    (True, "", "stop"),
    (False, "", "content-filter"),
]


def result_of(uses_tool, text, reason):
    steps, messages = [], []
    if uses_tool:
        steps.append({"content": [FIND, FOUND], "finishReason": "tool-calls"})
        sent = FOUND | {"output": {"type": "text", "value": "Found"}}
        messages += [turn("assistant", [FIND]), turn("tool", [sent])]
    if text is not None:
        steps.append({"content": [{"type": "text", "text": text}], "finishReason": reason})
        messages.append(turn("assistant", steps[-1]["content"]))
    response = {"id": "r", "modelId": "gpt-4o", "messages": messages}
    for place, step in enumerate(steps):
        request = {"body": {"messages": [turn("user", "Where?"), *messages[: 2 * place]]}}
        step |= {"usage": USAGE, "request": request, "response": response}
    total = {name: count * len(steps) for name, count in USAGE.items()}
    return steps[-1] | {"text": text or "", "steps": steps, "totalUsage": total}


def without(result, *names):
    return {name: value for name, value in result.items() if name not in names}


def as_version_4(result):
    steps = []
    for step in result["steps"]:
        has_tool = FIND in step["content"]
        parts = {"toolCalls": [without(FIND, "input") | {"args": FIND["input"]}] * has_tool}
        parts |= {"toolResults": [without(FOUND, "output") | {"result": "Found"}] * has_tool}
        parts |= {"text": "" if has_tool else result["text"], "usage": {"promptTokens": 10, "completionTokens": 5}}
        steps.append(without(step, "content") | parts)
    return steps[-1] | {"steps": steps}


LAYOUTS = {
    "spread": (lambda result: {"prompt": "Where?"} | result, []),
    "alone": (lambda result: result, []),
    "spread, with its text named": (lambda result: {"prompt": "Where?"} | result, ["response=text"]),
    "in a field": (lambda result: {"prompt": "Where?", "result": result}, []),
    "in a named field": (lambda result: {"prompt": "Where?", "result": result}, ["response=result"]),
    "with its text named": (lambda result: {"prompt": "Where?", "result": result}, ["response=result.text"]),
    "as JSON text": (lambda result: {"prompt": "Where?", "output": json.dumps(result)}, []),
    "only its steps": (lambda result: {"prompt": "Where?", "result": {"steps": result["steps"]}}, []),
    "without its steps": (lambda result: {"prompt": "Where?"} | without(result, "steps", "request"), []),
    "version 4": (lambda result: {"prompt": "Where?", "result": as_version_4(result)}, []),
}


def tools(tool_calls):
    return 1, str([(call.name, call.arguments, call.result) for call in tool_calls])


def column(name, run="logs"):
    return [row[name] for row in rows_of(run)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_result_gives_its_answer_its_tool_calls_and_its_figures(cli, layout):
    record_of, columns = LAYOUTS[layout]
    log = write_lines([record_of(result_of(*ending)) for ending in ENDINGS])
    shown = cli("import", log, "--name", "logs", *(f"--column={each}" for each in columns)).out

    assert "4 tool calls" in shown
    assert column("response") == ["Main", "Hello", "In the", '[calls find({"city": "Lyon"})]', "", ""]
    assert column("finish_reason") == ["stop", "stop", "length", "tool_calls", "crashed", "crashed"]
    assert column("input_tokens") == ["20", "10", "20", "10", "20", "10"]
    assert set(column("model")) == {"gpt-4o"}
    cli("score", "logs", "--name", "scored", on=Eval("logs", metrics=[tools]))
    found = "[('find', {'city': 'Lyon'}, 'Found')]"
    assert column("tools_reason", "scored")[:4] == [found, "[]", found, found]


def test_what_the_app_passed_on_counts_before_the_results_own_text(cli):
    record = {"prompt": "Where?", "reply": "Sorry", "result": result_of(True, "Main", "stop")}
    assert "1 tool call" in cli("import", write_lines([record]), "--name", "logs").out
    assert column("response") == ["Sorry"]


def test_a_generated_object_is_the_answer_and_a_models_own_steps_are_not_a_result(cli):
    worked = {"steps": [{"explanation": "Add"}], "total": 3}
    records = [{"prompt": "Sum?", "response": own} for own in (worked, {"object": worked, "finishReason": "stop"})]
    cli("import", write_lines(records), "--name", "logs")
    assert list(map(json.loads, column("response"))) == [worked, worked]


def test_tool_calls_that_are_in_the_messages_and_in_the_result_count_once(cli):
    result = result_of(True, "Main", "stop")
    record = {"messages": [turn("user", "Where?"), *result["response"]["messages"]], "result": result}
    assert "1 tool call" in cli("import", write_lines([record]), "--name", "logs").out


def test_a_log_of_steps_ends_in_its_last_though_that_is_empty(cli):
    said = [turn("assistant", [{"type": "text", "text": "Looking"}, FIND]), turn("tool", [FOUND])]
    steps = [{"response": {"modelId": "m", "messages": messages}} for messages in (said, [])]
    records = [{"trace_id": "t1", "messages": [turn("user", "Where?")]} | step for step in steps]
    cli("import", write_lines(records), "--name", "logs")
    assert column("response") == [""]
