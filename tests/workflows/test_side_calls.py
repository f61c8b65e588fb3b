"""A trace's row is the call that the log shows to have answered the user, and never a guess."""

import json
from itertools import permutations
from pathlib import Path

import pytest
from support.helpers import rows_of
from support.logs import otlp, turn, write_lines

from tastetest import Eval

ASKED = [turn("user", "Where?")]
EARLIER = [turn("user", "Hi"), turn("assistant", "Hello")]
LOOK = turn("assistant", None, tool_calls=[{"id": "a", "function": {"name": "look", "arguments": "{}"}}])
LOOKED = [*ASKED, LOOK, turn("tool", "Found", tool_call_id="a")]
MAIN = (ASKED, "Main")
SIDE_CALLS = {
    "rewrite": ([turn("system", "Rewrite the query."), *ASKED], "location"),
    "rewrite with history": ([turn("system", "Rewrite the query."), *EARLIER, *ASKED], "location"),
    "title": ([turn("user", "Write a title")], "Title"),
    "title in the system prompt": ([turn("system", "Write a title")], "Title"),
    "title in the same chat": ([*ASKED, turn("assistant", "Main"), turn("user", "Write a title")], "Title"),
    "guard of the question": ([turn("user", "Safe? Where?")], "safe"),
    "guard of the answer": ([*ASKED, turn("assistant", "Main")], "safe"),
    "another sample": (ASKED, "Other"),
}


def span(name, start, turns, reply, parent="", operation="chat"):
    if isinstance(reply, str):
        reply = turn("assistant", reply)
    stated = {"operation.name": operation, "input.messages": turns, "output.messages": [reply]}
    return otlp(name, start, stated, parent)


def spans(*calls, parent=""):
    return [span(f"s{place}", 1 + 2 * place, *call, parent) for place, call in enumerate(calls)]


def agent(name, turns, reply, parent=""):
    return span(name, 0, turns, reply, parent, "invoke_agent")


def langfuse(calls, **own):
    observations = []
    for place, (turns, reply) in enumerate(calls):
        observations.append({"id": place, "type": "GENERATION", "input": turns, "output": reply})
    return [{"id": "t1", "observations": observations, **own}]


@pytest.fixture
def outcome(cli):
    """Imports a trace, and gives its question and answer, or else why it was skipped."""
    runs = []

    def run(records):
        runs.append(f"logs{len(runs)}")
        file = write_lines([{"question": "Another?", "response": "Yes"}, *records])
        result = cli("import", file, "--name", runs[-1], "--json", on=Eval("logs")).json
        if result["skipped"]:
            (skipped,) = result["skipped"]
            assert result["rows"] == 1 and skipped["place"].endswith("trace t1")
            return skipped["problem"].partition(".")[0]
        row = rows_of(runs[-1])[1]
        return row["question"], row["response"]

    return run


UNCLEAR = "the log does not show which of its calls answered the user"


@pytest.mark.parametrize("side", SIDE_CALLS.values(), ids=SIDE_CALLS)
def test_a_side_call_is_never_the_answer(outcome, side):
    for calls in permutations([MAIN, side]):
        assert outcome(spans(*calls)) == UNCLEAR
        assert outcome(langfuse(calls, input="Where?")) == UNCLEAR
        assert outcome(langfuse(calls, output="Main")) == ("Where?", "Main")
        assert outcome([*spans(*calls, parent="app"), agent("app", ASKED, "Main", "http")]) == ("Where?", "Main")


def test_a_reworded_output_needs_the_traces_own_question(outcome):
    calls = [SIDE_CALLS["rewrite with history"], MAIN]
    assert outcome(langfuse(calls, output="**Main**")) == UNCLEAR
    assert outcome(langfuse(calls, input="Where?", output="**Main**")) == ("Where?", "**Main**")
    assert "Hello" not in json.dumps(rows_of("logs1"))


def test_a_tool_may_ask_a_model_and_a_call_may_be_retried(outcome):
    assert outcome(spans((ASKED, LOOK), SIDE_CALLS["title"], (LOOKED, "Main"))) == ("Where?", "Main")
    assert outcome(spans((ASKED, LOOK), (LOOKED, "Main"), SIDE_CALLS["title"])) == UNCLEAR
    failed = otlp("failed", 0, {"input.messages": ASKED}, status={"code": 2, "message": "timeout"})
    assert outcome([failed, *spans(MAIN)]) == ("Where?", "Main")
    assert outcome([failed, *spans(SIDE_CALLS["title"])]) == UNCLEAR


@pytest.mark.parametrize(("model", "row"), [("m", ("Where?", "Main")), ("guard", UNCLEAR)])
def test_only_the_same_model_goes_on_from_its_reply(outcome, model, row):
    records = langfuse([(ASKED, "Let me see."), ([*ASKED, turn("assistant", "Let me see.")], "Main")])
    first, second = records[0]["observations"]
    first["model"], second["model"] = "m", model
    assert outcome(records) == row


def test_only_an_agent_around_every_call_speaks_for_the_app(outcome):
    guard = SIDE_CALLS["guard of the question"]
    helper = [agent("guard", *guard, "app"), span("g", 1, *guard, "guard"), span("m", 3, *MAIN, "app")]
    assert outcome(helper) == UNCLEAR
    assert outcome([*helper, agent("app", *MAIN)]) == ("Where?", "Main")


GUARD = ([turn("system", "Is this safe?"), *ASKED], "safe")
DOWN = {"code": 2, "message": "db down"}
FAILED_STEP = {"id": "db", "type": "SPAN", "level": "ERROR", "statusMessage": "no"}
HELP = ([turn("system", "Help the customer. Today is 2027-01-04."), *ASKED], "Main")
TITLE = ([turn("system", "Write a title."), *ASKED], "Title")


def error_of(outcome, records):
    assert outcome(records) == ("Where?", "")
    row = rows_of("logs0")[1]
    assert row["finish_reason"] == "crashed"
    return row["error"]


@pytest.mark.parametrize(
    "failed",
    [
        otlp("app", 0, {}, status=DOWN),
        otlp("app", 1, {}, "untraced", status=DOWN, kind=2),
        otlp("app", 0, {"operation.name": "invoke_agent", "input.messages": ASKED}, status=DOWN),
    ],
)
def test_an_error_after_a_side_call_is_a_crash(outcome, failed):
    assert error_of(outcome, [*spans(GUARD, parent="app"), failed]) == "db down"


def test_a_failed_step_that_the_app_got_over_is_no_crash(outcome):
    def trace(place, **own):
        records = langfuse([MAIN], **own)
        records[0]["observations"].insert(place, FAILED_STEP)
        return records

    assert outcome(trace(0)) == outcome(trace(1, output="Main")) == ("Where?", "Main")


def test_a_request_that_failed_before_any_call_is_named(outcome):
    assert "failed before any model was asked" in outcome([otlp("app", 0, {}, status=DOWN)])


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ({"answer": "Sorry", "sources": []}, "Sorry"),
        (json.dumps({"response": turn("assistant", "Sorry")}), "Sorry"),
        ({"response": {"note": "Sorry", "response": []}}, '{"note": "Sorry", "response": []}'),
        ({"messages": [{"type": "human", "content": "Where?"}, {"type": "ai", "content": "Sorry"}]}, "Sorry"),
        ({"messages": [{"lc": 1, "id": ["messages", "AIMessage"], "kwargs": {"content": "Sorry"}}]}, "Sorry"),
        ({"verdict": "Sorry"}, '{"verdict": "Sorry"}'),
        ("[1] says no", "[1] says no"),
        ({"answer": ""}, ""),
        ({"error": "refused"}, ""),
    ],
)
def test_a_traces_own_output_wins(outcome, output, answer):
    assert outcome(langfuse([MAIN], input="Where?", output=output)) == ("Where?", answer)


def test_a_models_structured_answer_stays_whole(outcome):
    reply = {"answer": "2", "why": "1 + 1"}
    assert outcome(langfuse([(ASKED, json.dumps(reply))], output=reply)) == ("Where?", json.dumps(reply))


@pytest.mark.parametrize(
    ("own", "question"),
    [
        ({"args": ["Wo?"], "kwargs": {"user": 7}}, "Wo?"),
        ({"args": [7], "kwargs": {"question": "Wo?"}}, "Wo?"),
        ({"args": [], "kwargs": {"text": "Wo?"}}, "Wo?"),
        ({"query": "Wo?", "user": 7}, "Wo?"),
        ({"messages": [["user", "Wo?"]]}, "Wo?"),
        ({"city": "Ulm"}, '{"city": "Ulm"}'),
        ({"args": [], "kwargs": {}}, "Where?"),
    ],
)
def test_a_traces_own_input_wins(outcome, own, question):
    assert outcome(langfuse([MAIN], input=own, output="Main")) == (question, "Main")


def log_of(*traces):
    return write_lines([langfuse(calls, **own)[0] | {"id": f"t{n}"} for n, (calls, own) in enumerate(traces)])


def imported(cli, file, *flags):
    result = cli("import", file, "--name", "logs", "--json", *flags, on=Eval("logs")).json
    return result, [(row["response"], row["finish_reason"]) for row in rows_of("logs")]


def test_a_lone_guard_is_known_from_other_traces(cli):
    file = log_of(([GUARD], {}), ([GUARD, MAIN], {"output": "Main"}), ([MAIN], {}), ([MAIN], {}))
    result, rows = imported(cli, file)
    assert "may be a side call" in result["skipped"][0]["problem"]
    assert rows == [("Main", "stop")] * 3


def test_a_rare_kind_of_call_is_no_answer_though_it_is_always_alone(cli):
    result, rows = imported(cli, log_of(([GUARD], {}), *[([HELP], {})] * 20))
    assert [each["place"] for each in result["skipped"]] == ["log.jsonl, trace t0"]
    assert rows == [("Main", "stop")] * 20


def test_a_date_or_passages_in_the_system_prompt_make_no_other_kind(cli):
    prompts = [f"On 2027-01-{day}, help the customer, from these passages: {'a' * day}" for day in range(8, 13)]
    file = log_of(*[([([turn("system", prompt), *ASKED], "Main")], {}) for prompt in prompts])
    assert len(imported(cli, file)[1]) == 5


@pytest.mark.parametrize(
    "traces",
    [
        [[GUARD], [HELP]] * 5,  # each call is a trace of its own
        [[GUARD]] * 6 + [[GUARD, HELP]] * 5,
        [[GUARD, HELP, TITLE]] * 5,
    ],
)
def test_a_log_with_side_calls_is_refused_until_the_answering_call_is_named(cli, traces):
    file = log_of(*[(calls, {}) for calls in traces])
    ran = cli("import", file, "--name", "logs", on=Eval("logs"))
    assert ran.code == 2 and "--answer-from" in ran.err and "'Is this safe?'" in ran.err
    assert imported(cli, file, "--answer-from", "help THE  customer")[1] == [("Main", "stop")] * 5


def test_answer_from_takes_several_texts_and_sorts_plain_records_too(cli):
    file = write_lines([{"messages": turns, "response": reply} for turns, reply in (GUARD, HELP, TITLE)])
    result, rows = imported(cli, file, "--answer-from", "Help", "--answer-from", "a title")
    assert rows == [("Main", "stop"), ("Title", "stop")] and result["not_matched"] == 1


@pytest.mark.parametrize(("text", "own"), [("Hlep", {}), (" ", {}), ("Help", {"output": "Main"})])
def test_answer_from_takes_effect_or_is_refused(cli, text, own):
    ran = cli("import", log_of(([HELP], own)), "--name", "logs", "--answer-from", text, on=Eval("logs"))
    assert ran.code == 2 and "--answer-from" in ran.err and not Path("experiments/logs.csv").exists()


def failing(calls, *others):
    """A log whose first trace has no output, and whose last call in that trace fails."""
    traces = [langfuse(own_calls, **own)[0] for own_calls, own in [(calls, {}), *others]]
    traces[0]["observations"][-1] |= {"output": None, "level": "ERROR", "statusMessage": "down"}
    return write_lines([trace | {"id": f"t{number}"} for number, trace in enumerate(traces)])


@pytest.mark.parametrize("calls", [[HELP, TITLE], [TITLE]])
def test_a_failure_that_may_be_a_side_calls_gets_no_score(cli, calls):
    result, rows = imported(cli, failing(calls, *[([HELP], {})] * 20))
    assert rows[0] == ("", "") and "does not show whether" in rows_of("logs")[0]["error"]
    assert len(result["doubtful"]) == 1

    def always(prediction: str) -> bool:
        return True

    ran = cli("score", "logs", "--name", "scored", on=Eval("logs", metrics=[always]))
    assert ran.code == 3 and [row["always"] for row in rows_of("scored")][:2] == ["", "1"]


@pytest.mark.parametrize(
    ("calls", "flags", "row"),
    [
        ([HELP], [], ("", "crashed")),
        ([HELP, TITLE], ["--answer-from", "Help"], ("Main", "stop")),
        ([GUARD, HELP], ["--answer-from", "Help"], ("", "crashed")),
    ],
)
def test_only_the_answering_calls_failure_is_a_crash(cli, calls, flags, row):
    assert imported(cli, failing(calls, ([HELP], {})), *flags)[1][0] == row


def test_any_failure_is_a_crash_if_the_app_logs_its_outputs_and_has_none_here(cli):
    file = failing([HELP, GUARD], ([HELP, GUARD], {"output": "Main"}))
    assert imported(cli, file)[1] == [("", "crashed"), ("Main", "stop")]


def test_a_rare_call_after_the_answer_costs_only_its_own_trace(cli):
    main = ([turn("system", "Help."), *ASKED], "Main")
    file = log_of(([main, SIDE_CALLS["title"]], {}), *[([main], {})] * 30)
    assert cli("import", file, "--name", "logs", "--json", on=Eval("logs")).json["rows"] == 30


def test_a_log_whose_traces_are_mostly_unclear_is_refused(cli):
    ran = cli("import", log_of(([GUARD], {}), ([GUARD, MAIN], {}), ([MAIN], {})), "--name", "logs", on=Eval("logs"))
    assert ran.code and "3 of 3 conversations do not show" in ran.err
    assert not Path("experiments/logs.csv").exists()


@pytest.mark.parametrize("key", ["question", "input", "message"])
@pytest.mark.parametrize("history", ["chat_history", "messages"])
def test_a_question_beside_its_history_is_the_last_turn(outcome, key, history):
    asked = {key: "Where?", history: EARLIER}
    assert outcome([asked | {"answer": "Main"}]) == ("Where?", "Main")
    assert [each["content"] for each in json.loads(rows_of("logs0")[1]["messages"])] == ["Hi", "Hello", "Where?"]
    assert outcome(langfuse([([*EARLIER, *ASKED], "Main")], input=asked, output="Main")) == ("Where?", "Main")
    assert outcome(langfuse([], input=asked, output="Main")) == ("Where?", "Main")


def test_a_field_beside_a_whole_conversation_is_no_new_question(outcome):
    assert outcome([{"query": "greeting", "messages": EARLIER}]) == ("Hi", "Hello")
    assert outcome([{"query": "greeting", "messages": EARLIER, "response": "Hello"}]) == ("Hi", "Hello")


@pytest.mark.parametrize(
    "records",
    [
        [agent("app", ASKED, {"role": "assistant", "parts": [{"type": "text", "content": ""}]})],
        langfuse([(ASKED, turn("assistant", ""))]),
        langfuse([MAIN], input="Where?", output={"messages": [{"type": "human", "content": "Where?"}]}),
    ],
)
def test_an_empty_reply_in_any_form_is_a_crash(outcome, records):
    assert error_of(outcome, records)


@pytest.mark.parametrize(
    "output",
    [
        "<starlette.responses.StreamingResponse object at 0x7f3a>",
        "<StreamingResponse>",
        {"status_code": 200, "media_type": "text/event-stream"},
    ],
)
def test_an_output_that_the_tracer_could_not_log_is_no_output(outcome, output):
    assert outcome(langfuse([MAIN], input="Where?", output=output)) == ("Where?", "Main")


def test_records_with_one_trace_id_are_one_trial(cli):
    def call(trace, turns, **outcome):
        return {"trace_id": trace, "messages": turns, **outcome}

    system = HELP[0][0]
    file = write_lines(
        [
            call("a", GUARD[0], response="safe"),
            call("a", [system, *ASKED], error="429"),
            call("a", [system, *ASKED], response=LOOK),
            call("a", [system, *LOOKED], response="Main"),
            call("b", HELP[0], error="down"),
        ]
    )
    assert imported(cli, file, "--answer-from", "Help")[1] == [("Main", "stop"), ("", "crashed")]
    assert "tastetest import" in cli("score", file, on=Eval("logs", metrics=[is_long])).err


def is_long(prediction: str) -> bool:
    return len(prediction) > 3


def test_a_trace_that_is_only_a_call_has_no_output_of_its_own(cli):
    file = log_of(*[([call], {"input": call[0], "output": call[1]}) for call in (GUARD, HELP, GUARD, HELP)])
    assert "--answer-from" in cli("import", file, "--name", "logs", on=Eval("logs")).err
    assert "tastetest import" in cli("score", file, on=Eval("logs", metrics=[is_long])).err
    assert imported(cli, file, "--answer-from", "Help")[1] == [("Main", "stop")] * 2


def test_a_request_that_failed_before_its_answering_call_is_a_crash(cli):
    traces = [langfuse([GUARD])[0], langfuse([HELP])[0] | {"id": "t2"}]
    traces[0]["observations"][0] |= {"output": None, "level": "ERROR"}
    traces[0]["observations"].append(FAILED_STEP)
    assert imported(cli, write_lines(traces), "--answer-from", "Help")[1] == [("", "crashed"), ("Main", "stop")]


def test_score_masks_a_log_whose_conversations_are_under_any_key(cli):
    key = "sk-proj-" + "a1B2c3D4" * 4
    file = write_lines([{"input": [turn("user", f"My key is {key}")], "output": f"It is {key}"}])
    assert cli("score", file, "--name", "scored", on=Eval("logs", metrics=[is_long])).code == 0
    assert key not in Path("experiments/scored.csv").read_text()


@pytest.mark.parametrize(
    "records",
    [
        [{"messages": ASKED, "response": "<html>Bad Gateway</html>", "status": 502}],
        [{"messages": ASKED, "response": {"status_code": 500, "body": {"detail": "Oops"}}}],
        langfuse([MAIN], input="Where?", output={"status": "error", "detail": "Oops"}),
    ],
)
def test_the_body_of_a_failed_request_is_no_reply(outcome, records):
    assert "its status is" in error_of(outcome, records)


def with_models(calls, *models):
    (trace,) = langfuse(calls)
    for observation, model in zip(trace["observations"], models, strict=True):
        observation |= {"model": model, "name": f"chat {model}"}
    return trace


def test_answer_from_takes_a_model_by_its_whole_name(cli):
    file = write_lines([with_models([HELP, TITLE], "gpt-4o-2024-08-06", "gpt-4o-mini")])
    assert imported(cli, file, "--answer-from", "gpt-4o")[1] == [("Main", "stop")]


def test_answer_from_must_single_out_one_kind(cli):
    ran = cli("import", log_of(([HELP, TITLE], {})), "--name", "logs", "--answer-from", "t", on=Eval("logs"))
    assert ran.code == 2 and "'Write a title.'" in ran.err


def test_a_fallback_answers_for_the_named_model(cli):
    trace = with_models([HELP, HELP], "gpt-4o", "claude")
    trace["observations"][0] |= {"output": None, "level": "ERROR"}
    assert imported(cli, write_lines([trace]), "--answer-from", "gpt-4o")[1] == [("Main", "stop")]


def test_bare_questions_and_answers_stay_apart_under_one_trace_id(cli):
    file = write_lines([{"trace_id": "a", "question": text, "answer": text} for text in ("One", "Two")])
    assert imported(cli, file)[1] == [("One", "stop"), ("Two", "stop")]


@pytest.mark.parametrize("failure", [{"error": "Timeout"}, {"status": "error"}, {"http_status": 503}])
def test_a_fallback_text_beside_an_error_is_no_reply(outcome, failure):
    assert error_of(outcome, [{"messages": [*ASKED, turn("assistant", "Sorry, try again.")], **failure}])


def test_a_finish_reason_beside_a_reply_is_kept(cli):
    file = write_lines([{"question": "Where?", "response": "In the", "finish_reason": "length", "error": "None"}])
    assert imported(cli, file)[1] == [("In the", "length")]


def test_a_tool_that_raised_or_a_status_of_500_is_a_crash(outcome):
    tool = otlp("tool", 5, {"operation.name": "execute_tool", "tool.name": "look"}, "app", status=DOWN)
    assert error_of(outcome, [span("s", 1, ASKED, LOOK | {"content": "Looking."}, "app"), tool]) == "db down"
    request = otlp("app", 0, {}, kind=2)
    (own,) = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    own["attributes"].append({"key": "http.response.status_code", "value": {"intValue": "500"}})
    assert outcome([request, *spans(MAIN, parent="app")]) == ("Where?", "")


@pytest.mark.parametrize("order", [1, -1])
def test_langfuse_scores_of_the_answer_count_and_a_persons_wins(cli, order):
    scores = [
        {"name": "right", "value": 0, "source": "ANNOTATION", "timestamp": "2027-01-01T00:00:00Z"},
        {"name": "right", "value": 1, "source": "EVAL", "timestamp": "2027-01-02T00:00:00Z"},
        {"name": "kind", "value": 0.5, "observationId": 1},
        {"name": "safe", "value": 1, "observationId": 2},
    ]
    imported(cli, write_lines(langfuse([TITLE, HELP, GUARD], output="Main", scores=scores[::order])))
    (row,) = rows_of("logs")
    assert (row["right"], row["kind"], "safe" in row) == ("0", "0.5", False)


def test_a_langfuse_trace_keeps_its_tools_tokens_and_other_fields(cli):
    own = {"input": {"query": "Where?", "product": "lamp"}, "output": {"answer": "Main", "sources": ["a.md"]}}
    (trace,) = langfuse([MAIN], **own)
    usage = {"input": 100, "input_cached_tokens": 900, "output": 10, "output_reasoning_tokens": 500, "total": 1510}
    trace["observations"][0]["usageDetails"] = usage
    trace["observations"].append({"id": "t", "type": "TOOL", "name": "refund", "input": {"id": 7}, "output": "Done"})
    assert imported(cli, write_lines([trace]))[0]["tool_calls"] == 1
    (row,) = rows_of("logs")
    assert (row["product"], row["sources"]) == ("lamp", '["a.md"]')
    assert (row["input_tokens"], row["output_tokens"]) == ("1000", "510")


def test_a_prefill_with_no_reply_is_a_crash(outcome):
    assert error_of(outcome, [{"messages": [*ASKED, turn("assistant", '{"label":')], "response": None}])


def test_a_list_of_a_streams_chunks_is_joined(outcome):
    chunks = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in ("Ma", "in")]
    chunks[-1]["choices"][0]["finish_reason"] = "stop"
    assert outcome([{"messages": ASKED, "response": chunks}]) == ("Where?", "Main")


def test_an_inspect_sample_whose_scorer_failed_gets_no_score(cli):
    sample = {"id": 1, "messages": [*ASKED, turn("assistant", "Main")], "error": {"message": "Scorer failed"}}
    log = {"eval": {"model": "m"}, "plan": {}, "samples": [sample | {"output": {"completion": "Main"}}]}
    assert imported(cli, write_lines([log]))[1] == [("", "")]


@pytest.mark.parametrize("field", [{"status": "failed"}, {"exception": "KeyError"}])
def test_a_reply_beside_a_field_that_may_be_about_something_else_gets_no_score(cli, field):
    result, rows = imported(cli, write_lines([{"question": "Why?", "response": "Main", **field}]))
    assert rows == [("", "")] and len(result["doubtful"]) == 1


def test_a_loggers_message_is_no_question(outcome):
    assert outcome([{"message": "call done", "conversation_history": EARLIER}]) == ("Hi", "Hello")
