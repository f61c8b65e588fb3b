"""`tastetest import`, and the other commands on what it writes."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import column, everything_written, rows_of
from support.logs import ANSWER, ASKED, FORMS, OPENAI, ORDER, otlp, turn, write_lines

from tastetest import Eval, Message, ToolCall, complete, judge
from tastetest.protocols.logs import read_log
from tastetest.protocols.side_calls import CallKinds
from tastetest.protocols.traces import join_trace
from tastetest.web.cases import save_cases
from tastetest.web.library import Library, Reading

FOUND = "[('find', {'order': 7}, 'shipped')]"
OTEL = FORMS["otel"]


def made(transcript: list[Message], tool_calls: list[ToolCall]) -> tuple[int, str]:
    turns = [each for each in transcript if each.role != "system"]
    return len(turns), repr([(call.name, call.arguments, call.result) for call in tool_calls])


CALLS = Eval("calls", None, None, [made])


@pytest.fixture
def imported(cli):
    def run(*arguments, name="logs"):
        ran = cli("import", *arguments, "--name", name, "--json", on=CALLS)
        assert ran.code == 0, ran.err
        return ran.json

    return run


@pytest.fixture
def scored(cli):
    """The number of turns and the tool calls that a metric gets for each row of the import."""

    def run():
        ran = cli("score", "experiments/logs.csv", "--name", "scored", on=CALLS)
        assert ran.code == 0, ran.err
        return [(row["made"], row["made_reason"]) for row in rows_of("scored")]

    return run


def cells(*names):
    return [tuple(row[name] for name in names) for row in rows_of("logs")]


def chats(count):
    return [{"id": n, "chat": [turn("user", f"question {n}"), turn("assistant", f"answer {n}")]} for n in range(count)]


def test_every_form_under_any_key(imported, scored):
    records = [{"id": form, "deep": {"history": turns}, "model": form} for form, turns in FORMS.items()]
    assert imported(write_lines(records), "--answer-from", "all")["tool_calls"] == len(FORMS)
    assert cells("id", "model", "question", "response") == [(form, form, ASKED, ANSWER) for form in FORMS]
    assert scored() == [("4", FOUND)] * len(FORMS)


def test_a_request_with_its_response_keeps_figures_and_metadata(imported):
    reply = {"choices": [{"message": turn("assistant", "Par"), "finish_reason": "length"}]}
    reply["usage"] = {"prompt_tokens": 9, "completion_tokens": 2}
    request = {"model": "m", "messages": [turn("user", "Capital?")]}
    records = [
        {"request": request, "response": reply, "latency_ms": "1500", "metadata": {"plan": "free", "x": {"y": 1}}},
        {"request": request, "error": {"message": "overloaded"}, "timestamp": "2027-01-01T00:00:00Z"},
    ]
    assert imported(write_lines(records))["metadata"] == ["plan", "timestamp"]
    assert cells("response", "finish_reason", "input_tokens", "latency_s", "plan", "error") == [
        ("Par", "length", "9", "1.5", "free", ""),
        ("", "crashed", "", "", "", "overloaded"),
    ]
    assert len(set(column("logs", "id"))) == 2


def test_a_conversation_may_end_with_a_tool_or_the_user(imported, scored):
    again = [*OPENAI, turn("user", "And now?"), OPENAI[2], turn("tool", "lost", tool_call_id="a")]
    imported(write_lines([{"traj": again, "reward": 0}, {"traj": [*OPENAI, turn("user", "Thanks!")], "reward": 1}]))
    assert cells("question", "response", "follow_up", "reward") == [
        ("And now?", '[calls find({"order": 7})]', "", "0"),
        (ASKED, ANSWER, "Thanks!", "1"),
    ]
    assert scored() == [("6", FOUND[:-1] + ", ('find', {'order': 7}, 'lost')]"), ("4", FOUND)]


def test_a_trace_is_one_trial_whatever_its_files_and_order(imported, scored):
    usage = {"request.model": "m", "usage.input_tokens": 10, "usage.output_tokens": "3"}
    first = {
        "input.messages": OTEL[1:2],
        "output.messages": OTEL[2:3],
        "system_instructions": OTEL[0]["parts"],
        **usage,
    }
    second = {"input.messages": OTEL[:4], "output.messages": OTEL[4:], **usage}
    write_lines([otlp("b", 5, second, "outer"), otlp("outer", 5, second), otlp("db", 3, {})], "late.jsonl")
    write_lines([otlp("a", 1, first), otlp("a", 1, first)], "early.jsonl")
    assert imported("late.jsonl", "early.jsonl")["calls"] == 2
    assert cells("id", "response", "input_tokens", "output_tokens", "latency_s") == [("t1", ANSWER, "20", "6", "2")]
    assert scored() == [("4", FOUND)]


def test_older_attributes_from_jaeger(imported):
    tags = {f"gen_ai.prompt.{n}.content": f"turn {n}" for n in range(11)} | {"gen_ai.completion.0.content": "Yes"}
    span = {"spanID": "s", "duration": 250_000, "tags": [{"key": key, "value": value} for key, value in tags.items()]}
    page = {"data": [{"traceID": "j", "spans": [span]}], "total": 1}
    imported(write_lines([page, {"data": [{"traceID": "k", "spans": [span]}]}]))
    assert cells("id", "question", "response", "latency_s") == [(name, "turn 10", "Yes", "0.25") for name in "jk"]


def test_spans_without_content_are_named(imported):
    failed = otlp("c", 1, {"input.messages": OTEL[:2]}, trace="failed", status={"code": 2, "message": "timeout"})
    result = imported(write_lines([otlp("a", 1, {"request.model": "m"}, trace="blank"), failed]))
    assert cells("id", "error") == [("failed", "timeout")]
    (skipped,) = result["skipped"]
    assert "trace blank" in skipped["place"] and "not recorded" in skipped["problem"]


@pytest.mark.parametrize("is_flat", [False, True])
def test_langfuse(imported, scored, is_flat):
    def observation(number, kind, request, reply, **more):
        times = {"startTime": f"2026-01-01T00:00:0{number}Z", "endTime": f"2026-01-01T00:00:0{number + 1}Z"}
        return {
            "id": number,
            "traceId": "t",
            "type": kind,
            "input": json.dumps(request),
            "output": reply,
            **times,
            **more,
        }

    figures = {"model": "m", "usageDetails": {"input": 5, "output": 1}, "totalCost": 0.25}
    observations = [
        observation(3, "GENERATION", OPENAI[:3], OPENAI[4], **figures),
        observation(2, "TOOL", {"order": 8}, "lost", name="find"),
        observation(4, "TOOL", ORDER, "shipped", name="find"),
        observation(1, "GENERATION", OPENAI[:2], json.dumps(OPENAI[2]), **figures),
    ]
    trace = {"id": "t", "userId": "u1", "scores": [{"name": "helpful", "value": 0.5, "comment": "so so"}]}
    imported(write_lines(observations if is_flat else [{"trace": trace, "observations": observations}]))
    assert cells("question", "response", "input_tokens", "cost_usd") == [(ASKED, ANSWER, "10", "0.5")]
    assert scored() == [("3", FOUND)]
    if not is_flat:
        assert cells("userId", "helpful", "helpful_reason") == [("u1", "0.5", "so so")]


def test_inspect_keeps_its_scores_and_epochs(imported, cli):
    samples = []
    for number, epoch, grade in [(1, 1, "C"), (2, 1, "I"), (3, 1, "C"), (1, 2, "C"), (2, 2, "I"), (3, 2, "C")]:
        messages = [turn("user", "attachment://q"), turn("assistant", "Yes")]
        sample = {
            "id": number,
            "epoch": epoch,
            "target": "Yes",
            "messages": messages,
            "attachments": {"q": f"Q{number}"},
        }
        samples.append(sample | {"scores": {"match": {"value": grade, "explanation": "why"}}})
    Path("log.json").write_text(json.dumps({"eval": {"model": "m"}, "plan": {}, "samples": samples}, indent=2))
    assert "match: 66.7%" in cli("import", "log.json", on=CALLS).out
    assert "66.7%" in cli("list", on=CALLS).out
    imported("log.json")
    assert cells("id", "repeat", "question", "target", "match", "match_reason")[4] == (
        "2",
        "2",
        "Q2",
        "Yes",
        "0",
        "why",
    )


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda records: "\ufeff" + json.dumps(records, indent=2),
        lambda records: json.dumps({"data": records, "meta": {"page": 1}}),
        lambda records: json.dumps({"page": 1, "sessions": records}),
        lambda records: json.dumps([record["chat"] for record in records]),
        lambda records: "\r\n\r\n".join(map(json.dumps, records)),
        lambda records: "\n".join(json.dumps(record["chat"]) for record in records),
    ],
)
def test_layouts_of_a_file(imported, monkeypatch, write, pack):
    monkeypatch.setattr("tastetest.workflows.log_files._CHARS_AT_ONCE", 150)
    Path("log").write_bytes(pack(write(chats(20)).encode()))
    assert imported("log")["skipped"] == []
    assert column("logs", "response") == [f"answer {n}" for n in range(20)]


def test_what_cannot_be_read_is_counted_and_named(cli):
    good = json.dumps(chats(1)[0])
    unanswered = {"id": "u", "chat": [turn("user", "Hi")]}
    empty = {"chat": [turn("user", "Hi"), turn("assistant", "")]}
    odd = {"chat": [turn("user", "Hi"), {"role": "assistant", "words": "Hello"}]}
    lines = [good[:30], good, *map(json.dumps, [unanswered, empty, odd, {"level": "info"}, 7]), good[:40]]
    Path("log.jsonl").write_text("\n".join(lines))
    ran = cli("import", "log.jsonl", on=CALLS)
    assert "Imported 3 conversations," in ran.out and "Skipped: 5" in ran.out
    for said in ("line 1: it is not valid JSON", "2 ended in an error or with no reply", "line 5: message 2"):
        assert said in ran.out


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (b"", [], "No conversation"),
        (b"a,b\n1,2\n", [], "not valid JSON"),
        (b"PK\3\4", [], "inspect log convert"),
        (gzip.compress(json.dumps(chats(9)).encode())[:-20], [], "cut short"),
        (json.dumps(chats(1)).encode("utf-16"), [], "--encoding"),
        (b"[]", ["--sample", 0], "at least 1"),
        (b"[]", ["--seed", 1], "--sample"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_and_writes_nothing(cli, content, flags, said):
    Path("log.json").write_bytes(content)
    ran = cli("import", "log.json", *flags, on=CALLS)
    assert (ran.code, list(Path().glob("experiments/*"))) == (2, [])
    assert said in ran.err


def test_exports_that_overlap_count_each_conversation_once(cli):
    def chat(name, answer):
        return {"id": name, "messages": [turn("user", "Where is it?"), turn("assistant", answer)]}

    Path("a.jsonl").write_text(
        "\n".join(map(json.dumps, [*[chat("x", "Here.")] * 2, chat("y", "Here."), chat("", "Hi.")]))
    )
    Path("b.jsonl").write_text("\n".join(map(json.dumps, [chat("y", "Here."), chat("x", "Gone."), chat("", "Ho.")])))
    ran = cli("import", "a.jsonl", "b.jsonl", "--name", "logs", on=CALLS)
    assert [row["response"] for row in rows_of("logs")] == ["Here.", "Here.", "Here.", "Hi.", "Gone.", "Ho."]
    assert "in two files, and count once: 1." in ran.out


@pytest.mark.parametrize("key", ["id", "conversation_id"])
@pytest.mark.parametrize("files", [("old.jsonl", "new.jsonl"), ("new.jsonl", "old.jsonl")])
def test_of_a_conversation_in_two_exports_the_newer_version_counts(cli, key, files):
    turns = [turn("user", "Where?"), turn("assistant", "Here."), turn("user", "When?"), turn("assistant", "Now.")]
    for name, lengths in (("old", (1, 2, 2)), ("new", (2, 4, 2))):
        records = [{key: f"c{n}", "exported_at": name, "messages": turns[:length]} for n, length in enumerate(lengths)]
        records.append(
            {"timestamp": "2026-01-01T10:00:00Z", "messages": [turn("user", "Hi"), turn("assistant", "Hi.")]}
        )
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert cli("import", *files, "--name", "logs", "--json", on=CALLS).json["copies"] == 4
    assert sorted(row["response"] for row in rows_of("logs")) == ["Here.", "Here.", "Hi.", "Now."]


SAID = [turn("user", "Where?"), turn("assistant", "Here."), turn("user", "When?"), turn("assistant", "Now.")]


@pytest.mark.parametrize("files", [("a.jsonl", "b.jsonl"), ("b.jsonl", "a.jsonl")])
@pytest.mark.parametrize(
    ("other", "is_refused"),
    [
        ({}, True),
        ({"id": "c7"}, True),
        ({"messages": SAID[:2]}, True),
        ({"messages": SAID[2:]}, True),
        ({"latency_s": None}, True),
        ({"latency_s": 2.5}, False),
        ({"topic": "trains"}, False),
        ({"messages": [*SAID[:3], turn("assistant", "Later.")]}, False),
    ],
)
def test_records_that_nothing_shows_to_be_one_conversation_or_two_are_refused(cli, files, other, is_refused):
    record = {"messages": SAID, "topic": "buses", "latency_s": 1.5}
    Path("a.jsonl").write_text("\n".join([json.dumps(record)] * 2))
    Path("b.jsonl").write_text(json.dumps(record | other))
    ran = cli("import", *files, "--name", "logs", on=CALLS)
    if is_refused:
        assert (ran.code, list(Path().glob("experiments/*"))) == (2, [])
        assert "one conversation or two" in ran.err
    else:
        assert len(rows_of("logs")) == 3


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        ({"user": "al"}, {"user": "al"}, None),
        ({"user": "al"}, {"user": "bo"}, 2),
        ({"session_id": "s1", "messages": SAID[:2]}, {"session_id": "s1"}, 1),
        ({"time": "2026-03-01T10:05:00"}, {"time": "3/1/2026 10:05"}, None),
        ({"time": "3/1/2026 10:05"}, {"time": "3/1/2026 10:05"}, 1),
        ({"time": "3/1/2026 10:05"}, {"time": "3/2/2026 10:05"}, 2),
        ({"message_id": "m1"}, {"message_id": "m1"}, 1),
        ({"uuid": "m1"}, {"uuid": "m2"}, 2),
        ({"time": "2026-03-01T10:05:00", "messages": SAID[:2]}, {"time": "2026-03-01T10:05:00"}, 1),
    ],
)
def test_what_shows_two_records_to_be_one_conversation(cli, first, second, rows):
    Path("a.jsonl").write_text(json.dumps({"messages": SAID} | first))
    Path("b.jsonl").write_text(json.dumps({"messages": SAID} | second))
    ran = cli("import", "a.jsonl", "b.jsonl", "--name", "logs", on=CALLS)
    assert len(rows_of("logs")) == rows if rows else "one conversation or two" in ran.err


def test_a_record_with_no_id_is_known_in_a_later_export_by_its_time_and_its_words(imported):
    def record(user, second, **more):
        said = [turn("user", "Hours?"), turn("assistant", "9 to 5.")]
        return {"timestamp": f"2026-01-01T10:00:0{second}Z", "user": user, "messages": said, **more}

    files = {
        "a.jsonl": [record("al", 1, exported_at="2026-01-02"), record("bo", 2)],
        "b.jsonl": [record("al", 1, exported_at="2026-01-03", rating=1), record("cy", 2), record("bo", 3)],
    }
    for name, records in files.items():
        Path(name).write_text("\n".join(map(json.dumps, records)))
    assert imported(*files)["copies"] == 1
    assert sorted(column("logs", "user")) == ["al", "bo", "bo", "cy"]


def _order(number, *, system="Shop bot", **fields):
    said = [turn("user", f"Order {number}?"), turn("assistant", "It ships today.")]
    return {"timestamp": f"2026-01-01T10:00:0{number}Z", "messages": [turn("system", system), *said], **fields}


@pytest.mark.parametrize(("first_id", "rows"), [(0, 5), (1, 5), (700, 7)])
def test_exports_that_number_their_own_rows_count_each_conversation_once(imported, first_id, rows):
    for name, numbers in (("a.jsonl", range(4)), ("b.jsonl", range(2, 5))):
        records = [_order(number, id=first_id + row) for row, number in enumerate(numbers)]
        Path(name).write_text("\n".join(map(json.dumps, records)))
    assert imported("a.jsonl", "b.jsonl")["rows"] == rows


@pytest.mark.parametrize("files", [("a.jsonl", "b.csv"), ("b.csv", "a.jsonl")])
def test_a_sheet_that_holds_less_of_a_conversation_adds_no_row(imported, files):
    Path("a.jsonl").write_text(json.dumps(_order(1, id="c1", rating=5)))
    Path("b.csv").write_text(
        "id,timestamp,question,response,rating\nc1,2026-01-01T10:00:01Z,Order 1?,It ships today.,5"
    )
    assert imported(*files)["rows"] == 1
    assert "Shop bot" in Path("experiments/logs.calls.jsonl").read_text()


@pytest.mark.parametrize(
    "time", ["2026-01-01T10:00:01Z", "2026-01-01 10:00:01", "2026-01-01 11:00:01", "1767261601000"]
)
def test_a_sheet_of_the_last_turns_adds_its_fields_to_the_whole_conversation(imported, time):
    record = _order(1, id="c1", solved=True, share=0.123456, row=0)
    record["messages"][1:1] = [turn("user", "Hi"), turn("assistant", "Hello.")]
    Path("a.jsonl").write_text(json.dumps(record))
    header = "id,timestamp,question,response,solved,share,row,team"
    Path("b.csv").write_text(f'{header}\nc1,{time},Order 1?,"It ships\r\ntoday.\n",TRUE,0.1235,1,blue', newline="")
    assert imported("a.jsonl", "b.csv")["rows"] == 1
    assert column("logs", "share") == ["0.123456"]
    assert column("logs", "team") == ["blue"] and "Hello." in column("logs", "messages")[0]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"team": "red"}, {"team": "blue"}, "team"),
        ({"status": "open"}, {"status": "closed"}, "status"),
        ({"model": "o3"}, {"cost_usd": 0.5}, "the cost"),
    ],
)
def test_two_versions_of_a_conversation_that_cannot_be_made_one_are_refused(cli, first, second, cause):
    Path("a.jsonl").write_text(json.dumps(_order(1, id="c1", **first)))
    Path("b.jsonl").write_text(json.dumps(_order(1, id="c1", **second)))
    ran = cli("import", "a.jsonl", "b.jsonl", "--name", "logs", on=CALLS)
    assert ran.code == 2 and f"b.jsonl, line 1 are one conversation, but differ in {cause}" in ran.err


def _two_files(first, second):
    for name, records in (("a.jsonl", first), ("b.jsonl", second)):
        Path(name).write_text("\n".join(map(json.dumps, records)))
    return "a.jsonl", "b.jsonl"


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        ({"share": -0.123456}, {"share": -0.12}, 1),
        ({"tags": ["a", "b"]}, {"tags": "a, b"}, 1),
        ({"vote": "+1"}, {"vote": "-1"}, 2),
        ({"mark": "A+"}, {"mark": "A-"}, 2),
        ({"amount": 1000.5}, {"amount": 1004.5}, 2),
        ({"amount": 1000}, {"amount": 1000.4}, 2),
        ({"ticket": 1234567890123456789}, {"ticket": 1234567890123456790}, 2),
        ({"response_time": 1.2}, {"response_time": 1.9}, 2),
        ({"timestamp": "2026-01-01T10:00:00.100Z"}, {"timestamp": "2026-01-01T10:00:00.900Z"}, 2),
        ({"id": "c1"}, {"id": "c1", "timestamp": "2026-01-01T11:00:01Z"}, 2),
    ],
)
def test_values_are_the_same_only_if_they_differ_in_how_they_are_written(imported, first, second, rows):
    assert imported(*_two_files([_order(1) | first], [_order(1) | second]))["rows"] == rows


@pytest.mark.parametrize("order", [1, -1])
def test_the_exact_figure_is_kept_and_not_the_rounded_one(imported, order):
    versions = [_order(1, id="c1", share=share) for share in (0.123456, 0.12)][::order]
    imported(*_two_files(versions[:1], versions[1:]))
    assert column("logs", "share") == ["0.123456"]


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_ratings_the_one_updated_later_counts(imported, order):
    versions = [_order(1, id="c1", rating=stars, updated_at=f"2026-02-0{stars}") for stars in (2, 5)][::order]
    assert imported(*_two_files(versions[:1], versions[1:]))["rows"] == 1
    assert column("logs", "rating") == ["5"]


def test_a_rating_that_was_withdrawn_stays_out(imported):
    rated = _order(1, id="c1", rating=2, updated_at="2026-02-01")
    imported(*_two_files([rated], [rated | {"rating": None, "updated_at": "2026-02-02"}]))
    assert "rating" not in rows_of("logs")[0]


def test_a_conversation_that_went_on_keeps_its_user_and_says_that_its_rating_is_left_out(cli):
    later = _order(1, id="c1")
    later["messages"] += [turn("user", "When?"), turn("assistant", "Now.")]
    ran = cli("import", *_two_files([_order(1, id="c1", user="al", rating=1)], [later]), "--name", "logs", on=CALLS)
    assert column("logs", "user") == ["al"] and "a later version, without its rating" in ran.out
    assert "rating" not in rows_of("logs")[0]


def test_each_call_of_a_conversation_counts_once_though_none_has_an_id_or_a_time(imported):
    turns = [turn("user", "Hi"), turn("assistant", "Hello."), turn("user", "Refund?")]
    first = {"conversation_id": "c1", "model": "o3", "messages": turns[:1], "response": "Hello."}
    second = first | {"messages": turns, "response": "Done."}
    imported(*_two_files([first, second], [second | {"rating": 5}]))
    assert sorted(column("logs", "response")) == ["Done.", "Hello."]


def test_a_retry_is_found_though_a_later_export_adds_a_field_to_both_calls(imported):
    asked = {"model": "o3", "messages": [turn("user", "Where?")]}
    calls = [
        asked | {"id": "r1", "timestamp": "2026-03-01T10:00:00Z", "error": "timeout"},
        asked | {"id": "r2", "timestamp": "2026-03-01T10:00:03Z", "response": "Today."},
    ]
    result = imported(*_two_files(calls, [call | {"team": "red"} for call in calls]))
    assert (result["rows"], result["retried"], result["copies"]) == (1, 1, 2)


def test_a_record_that_cannot_be_read_is_skipped_in_one_of_several_files(imported):
    result = imported(*_two_files([_order(1), {"event": "heartbeat"}, {"id": "c9", "messages": []}], [_order(2)]))
    assert (result["rows"], len(result["skipped"])) == (2, 2)


@pytest.mark.parametrize(("ids", "rows"), [((3, 4), 4), ((1, 2), 2), (("c8", "c9"), 2)])
def test_ids_that_go_on_from_one_export_to_the_next_are_no_row_numbers(imported, ids, rows):
    for name, own in (("a.jsonl", (1, 2)), ("b.jsonl", ids)):
        Path(name).write_text("\n".join(json.dumps(_order(1, id=each)) for each in own))
    assert imported("a.jsonl", "b.jsonl")["rows"] == rows


def test_conversations_that_only_share_an_id_and_an_ending_are_both_kept(imported):
    for name in ("a.jsonl", "b.jsonl"):
        record = _order(1, id=1)
        record["messages"][1:1] = [turn("user", name), turn("assistant", "Done.")]
        Path(name).write_text(json.dumps(record))
    assert imported("a.jsonl", "b.jsonl")["rows"] == 2


def test_the_same_words_under_two_system_prompts_are_two_conversations(imported):
    for name in ("a.jsonl", "b.jsonl"):
        Path(name).write_text(json.dumps(_order(1, id="c1", system=name)))
    assert imported("a.jsonl", "b.jsonl", "--answer-from", "all")["rows"] == 2


@pytest.mark.parametrize("time", ["createdAt", "start_time", "date"])
def test_many_records_of_one_time_and_text_count_once_each(imported, time):
    said = [turn("user", "Hours?"), turn("assistant", "9 to 5.")]
    records = [{time: "2026-01-01", "ticket": n // 2, "messages": said} for n in range(60)]
    for name, part in (("a.jsonl", records), ("b.jsonl", records[::-1]), ("c.jsonl", records[30:])):
        Path(name).write_text("\n".join(map(json.dumps, part)))
    assert imported("a.jsonl", "b.jsonl", "c.jsonl")["rows"] == 60


def test_many_users_of_one_time_and_text_are_each_found_in_a_later_export(imported):
    said = [turn("user", "Hours?"), turn("assistant", "9 to 5.")]
    records = [{"date": "2026-01-01", "user": f"u{n}", "messages": said} for n in range(50)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("b.jsonl").write_text("\n".join(json.dumps(record | {"rating": 1}) for record in records[::-1]))
    assert imported("a.jsonl", "b.jsonl")["rows"] == 50


@pytest.mark.parametrize(
    ("key", "are_calls", "rows"),
    [("id", False, 1), ("conversation_id", False, 1), ("conversation_id", True, 2), ("id", True, 2)],
)
def test_a_conversation_whose_time_moves_on_counts_once_but_each_logged_call_counts(imported, key, are_calls, rows):
    turns = [turn("user", "Where?"), turn("assistant", "Here."), turn("user", "When?"), turn("assistant", "Now.")]
    for name, length in (("a.jsonl", 2), ("b.jsonl", 4)):
        record = {key: "c1", "timestamp": f"2026-01-0{length}T10:00:00Z", "model": "o3", "messages": turns[:length]}
        if are_calls:
            record["response"] = record["messages"].pop()["content"]
        Path(name).write_text(json.dumps(record))
    assert imported("a.jsonl", "b.jsonl")["rows"] == rows


def test_retried_failures_are_counted_and_each_model_is_listed(cli, imported):
    asked = [turn("user", "Hours?")]
    records = [
        {"timestamp": "2026-01-01T10:00:00Z", "model": "gpt-4o", "messages": asked, "error": "500"},
        {"timestamp": "2026-01-01T10:00:02Z", "model": "gpt-4o", "messages": asked, "response": "9 to 5."},
        {"timestamp": "2026-01-01T11:00:00Z", "model": "o3", "messages": [turn("user", "Hi")], "response": "Hi."},
    ]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = imported("a.jsonl", "--answer-from", "all")
    assert (result["rows"], result["retried"]) == (2, 1)

    def short(prediction: str) -> bool:
        return len(prediction) < 9

    assert cli("score", "experiments/logs.csv", "--name", "scored", on=Eval("a", None, None, [short])).code == 0
    assert [run["model"] for run in cli("list", "--json").json["runs"]] == ["gpt-4o + o3"] * 2


def test_conversations_that_only_share_an_id_and_an_opening_are_all_kept(cli):
    asked, answered = [turn("user", "Where?")], [turn("user", "Where?"), turn("assistant", "Here.")]
    days = {
        "mon": [{"id": 1, "messages": asked, "error": "timeout"}, {"id": 2, "user": "bo", "messages": answered}],
        "tue": [{"id": 1, "messages": answered}, {"id": 2, "user": "di", "messages": answered}],
    }
    for day, records in days.items():
        Path(f"{day}.jsonl").write_text("\n".join(map(json.dumps, records)))
    ran = cli("import", "mon.jsonl", "tue.jsonl", "--name", "logs", on=CALLS)
    assert [row["id"] for row in rows_of("logs")] == ["1", "2", "1-2", "2-2"]
    assert "the same question: 2." in ran.out


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        ([{"id": 1, "correct": 0}], [{"id": 1, "correct": 1}], 2),
        ([{"id": 1, "model": "gpt-4o"}], [{"id": 1, "model": "gpt-4o-mini"}], 2),
        ([{"id": 1}], [{"id": 1}] * 3, 3),
        ([{"id": 1, "user": "al"}, {"id": 1, "user": "bo"}], [{"id": 1, "user": "al"}, {"id": 1, "user": "bo"}], 2),
    ],
)
def test_a_record_stands_for_one_in_another_file_and_only_if_nothing_differs(cli, first, second, rows):
    messages = [turn("user", "Where?"), turn("assistant", "Here.")]
    for name, records in (("a.jsonl", first), ("b.jsonl", second)):
        Path(name).write_text("\n".join(json.dumps(record | {"messages": messages}) for record in records))
    flags = ("--name", "logs", "--answer-from", "all", "--json")
    assert cli("import", "a.jsonl", "b.jsonl", *flags, on=CALLS).json["rows"] == rows


def test_a_run_is_never_overwritten(imported, cli):
    imported(write_lines(chats(2)))
    ran = cli("import", write_lines(chats(3)), "--name", "logs", on=CALLS)
    assert (ran.code, len(rows_of("logs"))) == (2, 2)


def test_a_sample_does_not_depend_on_the_order(imported):
    result = imported(write_lines(chats(200)), "--sample", 20)
    imported(write_lines(chats(200)[::-1]), "--sample", 20, name="reversed")
    imported("log.jsonl", "--sample", 20, "--seed", 1, name="other")
    assert (result["found"], result["rows"]) == (200, 20)
    assert column("logs", "id") == column("reversed", "id")[::-1] != column("other", "id")[::-1]


def test_secrets_are_masked_and_their_rows_can_be_scored(imported, scored, monkeypatch):
    secrets = [
        "own-9f8e7d6c5b4a3f2e1d0c",
        "sk-proj-a1b2c3d4e5f6a7b8c9d0e1f2",
        "tok3n4567890abcdefghij12",
        "hunter2hunter2x9",
    ]
    monkeypatch.setenv("SHOP_API_KEY", secrets[0])
    said = "Use {},\n{} and Bearer {} for task-a1b2c3d4e5f6a7b8c9d0".format(*secrets)
    record = {"chat": [turn("user", said), turn("assistant", said)], "api_key": secrets[3], "tool_calls": ["find"]}
    imported(write_lines([record]))
    ((turns, made),) = scored()
    assert turns == "3" and "find" in made
    Path("log.jsonl").unlink()
    assert not [secret for secret in secrets if secret in everything_written()]
    assert column("logs", "response")[0].endswith("for task-a1b2c3d4e5f6a7b8c9d0")


def test_two_logs_of_the_same_questions_compare(imported, cli):
    for name, score in (("old", 0), ("new", 1)):
        records = [{"chat": each["chat"], "score": score, "user_id": name, "timestamp": name} for each in chats(12)]
        imported(write_lines(records), name=name)
    ran = cli("compare", "old", "new", on=CALLS)
    assert "new is better than old" in ran.out, ran.err


def test_saved_cases_run_with_their_earlier_turns_and_the_judge_sees_them(imported, cli, provider, tmp_path):
    async def reply(messages: list[dict[str, str]]) -> str:
        return (await complete(messages, model="gpt-4o")).text

    longer = {"chat": [*OPENAI, turn("user", "When?"), turn("assistant", "Today.")]}
    imported(write_lines([longer, *chats(1)]), "--answer-from", "all")
    library = Library(tmp_path / "experiments", tmp_path, [tmp_path / "experiments/logs.csv"], Reading([], None, {}))
    saved = save_cases(library.select(library.given), [0], "hard", tmp_path / "datasets")
    provider.respond = lambda call: json.dumps({"reason": "so", "score": 5}) if call.schema else "Soon."
    on = Eval("chat", saved, reply, [judge("quality", "Good?")])
    assert cli("--judge-model", "gpt-4o", on=on).code == 0
    asked, judged = provider.calls
    assert asked.turns == [turn("user", ASKED), turn("assistant", ANSWER), turn("user", "When?")]
    assert f"user: {ASKED}\n\nassistant: {ANSWER}\n\nuser: When?" in judged.text

    assert cli("score", "experiments/logs.csv", "--judge-model", "gpt-4o", "--limit", 1, on=on).code == 0
    assert ASKED in provider.calls[-1].text and "<reference" not in provider.calls[-1].text


KEYS = "role content parts type text messages input output choices message tool_calls id trace observations samples"
WORDS = st.sampled_from([*KEYS.split(), "user", "assistant", "GENERATION", "resourceSpans", "eval", "plan"])
JSON = st.recursive(WORDS | st.none() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))


@settings(max_examples=60)
@given(JSON, JSON)
def test_any_json_is_read_or_named(request, reply):
    call = {"type": "GENERATION", "input": request, "output": reply}
    for document in (request, {"input": OPENAI[:2], "output": reply}, {"id": 1, "observations": [call]}):
        entries = list(read_log(document))
        assert all(entry.is_part or entry.calls or entry.problem for entry in entries)
        if spans := [entry for entry in entries if entry.is_part]:
            assert all(call.reply or call.error for call in join_trace(spans, CallKinds()).calls)


@pytest.mark.parametrize("escapes", [True, False])
def test_a_secret_is_masked_however_its_neighbours_are_written(imported, escapes):
    keys = [f"sk-proj-{n}1b2c3d4e5f6a7b8c9d0e1f2" for n in range(3)]
    said = "\u201c{}\u201d, \u5bc6\u94a5\u662f{}, ?q=key%20{} and postgres://app:pa55w0rd9x8y@db/shop".format(*keys)
    line = json.dumps({"question": said, "response": "Noted."}, ensure_ascii=escapes)
    Path("log.jsonl").write_text(line.replace("/", "\\/") if escapes else line, encoding="utf-8")
    imported("log.jsonl")
    Path("log.jsonl").unlink()
    assert not [secret for secret in (*keys, "pa55w0rd9x8y") if secret in everything_written()]
