"""A log gives the same rows whether it is imported first or scored as it is."""

import json
import re
from pathlib import Path

import pytest
from support.helpers import column, everything_written
from support.improving import WRITER
from support.logs import turn, write_lines

from tastetest import Eval, judge
from tastetest.core.secret_search import mask_log
from tastetest.store.labels import Labels
from tastetest.store.runs import load

JUDGE = ("--judge-model", "gpt-4o-mini")
KEY = "sk-ant-api03-" + "Ab3dE6gH9jK2" * 4
USED = turn("assistant", [{"type": "tool_use", "id": "t", "name": "refund", "input": {}}])
RESULT = turn(
    "user", [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}, {"type": "text", "text": "Brief!"}]
)


def chat(*texts, **fields):
    return {"messages": [turn("assistant" if n % 2 else "user", text) for n, text in enumerate(texts)], **fields}


def polite(rubric="Is it polite? See {transcript}."):
    return Eval("logs", metrics=[judge("polite", rubric, labels=["pass", "fail"])], home=Path.cwd())


def parts_of(call):
    return {tag: text for tag, _, text in re.findall(r"<(\w+)-(\w{8})>\n(.*?)\n</\1-\2>", call.text, re.DOTALL)}


@pytest.fixture(params=["imported", "direct"])
def scored(request, cli, provider):
    """Scores records as the run `scored`, and gives what the judge saw, by answer."""
    provider.respond = lambda call: json.dumps({"reason": "So.", "verdict": "pass"})

    def run(records, rubric="Is it polite?", *, has_reference=False):
        file, answer = write_lines(records), "answer"
        if request.param == "imported":
            assert cli("import", file, "--name", "logs", "--json", on=polite()).json["skipped"] == []
            file, answer = "experiments/logs.csv", "log_answer"
        flags = ["--column", f"reference={answer}"] if has_reference else []
        ran = cli("score", file, *JUDGE, *flags, "--name", "scored", on=polite(rubric))
        assert ran.code == 0, ran.err
        run.was_told = f"--column reference={answer}" in ran.err
        Path("log.jsonl").unlink()
        return {parts["answer"]: parts for parts in map(parts_of, provider.calls)}

    return run


def test_the_reply_is_found_row_by_row(scored):
    seen = scored([chat("a?", "A"), chat("b?", response="B"), chat("c?", "C", "Thanks a lot!")])
    assert seen == {text: {"question": f"{text.lower()}?", "answer": text} for text in "ABC"}


def test_an_answer_beside_the_reply_is_the_expected_one_where_the_user_says_so(scored):
    records = [chat("2+2?", "5", answer="4"), chat("3+3?", "6", answer="6"), chat("1+1?", response="3", answer="2")]
    seen = scored(records, has_reference=True)
    assert {answer: parts["reference"] for answer, parts in seen.items()} == {"5": "4", "6": "6", "3": "2"}
    assert not scored.was_told


def test_the_apps_own_answer_is_no_reference_where_it_differs_from_a_reply(scored):
    seen = scored([chat("a?", "A", answer="A"), chat("b?", "**B**", answer="B")])
    assert list(map(set, seen.values())) == [{"question", "answer"}] * 2
    assert scored.was_told


@pytest.mark.parametrize("command", ["import", "score"])
def test_an_expected_answer_is_not_taken_for_a_missing_reply(cli, provider, command):
    ran = cli(command, write_lines([chat("2+2?", "4", answer="4"), chat("3+3?", answer="6")]), on=polite())
    assert (ran.code, provider.calls, list(Path().glob("experiments/*"))) == (2, [], [])
    assert "Rename it to `response` or `expected`" in ran.err


def test_an_answer_that_is_the_reply_is_not_checked_against_itself(cli):
    def same(prediction: str, answer: str) -> bool:
        return prediction == answer

    ran = cli("score", write_lines([chat("a?", answer="A")]), on=Eval("logs", metrics=[same]))
    assert ran.code == 2 and "no column 'answer'" in ran.err


def test_a_field_that_repeats_the_replies_is_no_reference(scored):
    records = [chat("a?", "A", answer="A"), chat("b?", "B", metadata={"answer": "B"})]
    seen = scored([*records, chat("c?", "C", response="C", answer="C")])
    assert {answer: set(parts) for answer, parts in seen.items()} == {text: {"question", "answer"} for text in "ABC"}


def test_an_answer_is_the_reply_where_there_is_no_other(scored):
    assert scored([chat("a?", answer="A")]) == {"A": {"question": "a?", "answer": "A"}}


def test_consecutive_messages_and_a_prefill_are_one_reply(scored):
    two = {"messages": [turn("user", "Refund?"), turn("assistant", "Go away."), turn("assistant", "More?")]}
    rest = {"type": "message", "content": [{"type": "text", "text": " 1}"}], "stop_reason": "end_turn"}
    seen = scored([two, chat("JSON?", '{"a":', response=rest)])
    assert list(map(set, seen.values())) == [{"question", "answer"}] * 2
    assert column("scored", "response") == ["Go away.\n\nMore?", '{"a": 1}']


def test_text_beside_a_tools_result_is_not_the_question(scored):
    seen = scored([{"messages": [turn("user", "Refund 7"), USED, RESULT, turn("assistant", "Done")]}], "{transcript}")
    assert seen["Done"]["question"] == "Refund 7"
    assert "Brief!" in seen["Done"]["transcript"]


def test_no_reply_is_a_failure_that_explain_counts(scored, cli, provider):
    silent = [chat("q1", ""), chat("q2", response=""), chat("q", "old", "q3", response=None), chat("q", "old", "q4?")]
    silent += [chat("q", "old", "Thanks, can you cancel it?"), chat("q5", error="KeyError: boom")]
    assert list(scored([chat("q0", "Fine", model="m"), *silent], "{transcript}")) == ["Fine"]
    assert column("scored", "polite") == ["pass"] + ["fail"] * 6
    assert column("scored", "question")[3:5] == ["q3", "q4?"]
    assert "boom" in column("scored", "error")[-1]
    kinds = json.dumps({"kinds": [{"name": "silent", "description": "No reply."}]})
    verdict = json.dumps({"reason": "So.", "verdict": "silent"})
    provider.respond = lambda call: kinds if "kinds" in call.schema["properties"] else verdict
    assert cli("explain", "scored", *JUDGE, "--json", on=polite()).json["kinds"][0]["count"] == 6
    refused = cli("explain", "scored", *JUDGE, "--better", "polite=lower", on=polite())
    assert refused.code == 2 and "--pass" in refused.err


def test_secrets_reach_no_file_and_no_judge(scored, provider):
    password, token, aws, cookie = (
        "Tr0ub4dor3xyz",
        "eyJhbGciOiJI.eyJzdWIi.abcDEFghi1",
        "wJalr/K7MDENG/bPx",
        "id=abcdefgh",
    )
    asked = {"id": "t", "function": {"name": "login", "arguments": json.dumps({"password": password})}}
    result = json.dumps({"access_token": token, "env": f"AWS_SECRET_ACCESS_KEY={aws}"})
    turns = [turn("user", f"Use {KEY} and {password}"), turn("assistant", None, tool_calls=[asked])]
    turns += [turn("tool", result, tool_call_id="t"), turn("assistant", "In.")]
    seen = scored([{"messages": turns, "metadata": {"cookie": cookie}}], "{transcript}")
    assert "login" in seen["In."]["transcript"]
    everything = everything_written() + provider.calls[0].text
    assert [secret for secret in (KEY, password, token, aws, cookie) if secret in everything] == []


@pytest.mark.parametrize(
    "text",
    [
        "Reset your password: open Settings.",
        '{"cookie": "chocolate chip", "token": "Hello", "secret": "apple", "max_tokens": 100}',
        '{"password": {"type": "string"}}',
        "password = input()",
        "if password == stored: self.password = password",
        "connect(user=user, password=password)",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert mask_log(text) == text


def test_rows_with_no_model_keep_their_transcripts(cli, provider):
    provider.respond = lambda call: json.dumps({"reason": "So.", "verdict": "pass"})
    cli("import", write_lines([chat("a?", "A", model="m"), chat("b?", "B")]), "--name", "logs", on=polite())
    assert json.loads(Path("experiments/logs.json").read_text())["model"] == "m"
    cli("score", "experiments/logs.csv", *JUDGE, "--name", "scored", on=polite())
    assert column("scored", "polite") == ["pass", "pass"]


def test_later_labels_reach_the_run_that_was_scored(cli, provider):
    provider.respond = lambda call: json.dumps({"reason": "So.", "verdict": "pass"})
    cli("import", write_lines([chat("a?", "A"), chat("b?", "B")]), "--name", "prod", on=polite())
    cli("score", "experiments/prod.csv", *JUDGE, "--name", "once", on=polite())
    cli("score", "experiments/once.csv", *JUDGE, "--name", "twice", on=polite())
    Labels(load(Path("experiments/prod.csv"))).adopt({0: {"label": "pass"}, 1: {"label": "fail"}})
    aligned = cli("align", "twice", "--judge", "polite", "--json", on=polite()).json
    assert (aligned["n"], aligned["agreement"]) == (2, 0.5)
    Labels(load(Path("experiments/twice.csv"))).save(1, value="pass")
    ran = cli("align", "twice", "--judge", "polite", "--json", on=polite())
    assert ran.json["agreement"] == 1 and "another label in prod: 1" in ran.err


def test_a_tuned_case_is_known_in_the_log_itself(cli, provider):
    def respond(call):
        if call.body["model"] == WRITER:
            return "<new_prompt>Is it polite? Fail rudeness.</new_prompt>"
        fails = "Fail rudeness" in call.system and "Go away" in call.text
        return json.dumps({"reason": "So.", "verdict": "fail" if fails else "pass"})

    provider.respond = respond
    records = []
    for n in range(72):
        earlier = [turn("user", f"Hello {n}"), turn("assistant", "Hi")] if n % 2 else []
        turns = [
            *earlier,
            turn("user", f"Cancel {n}."),
            USED,
            RESULT,
            turn("assistant", "Done" if n % 3 else "Go away"),
        ]
        records.append(
            {"messages": turns + [turn("user", "Thanks")] * (n % 4 < 2), "mine": "pass" if n % 3 else "fail"}
        )
    old, tuned = polite("Is it polite on {{topic}}?"), polite("Is it polite? Fail rudeness.")
    cli("import", write_lines(records), "--name", "prod", on=old)
    labels = {row: {"label": record["mine"]} for row, record in enumerate(records)}
    Labels(load(Path("experiments/prod.csv"))).adopt(labels)
    result = cli(
        "improve", "--rubric", "polite", "--labels", "prod", "--writer-model", WRITER, *JUDGE, "--json", on=old
    )
    assert result.json["verdict"] == "better"  # so the escaped braces did not have to stay
    cli("score", "log.jsonl", *JUDGE, "--name", "direct", on=tuned)
    aligned = cli("align", "direct", "--judge", "polite", "--truth", "mine", "--json", on=tuned).json
    sealed = result.json["n"]
    assert (aligned["n"], aligned["tuned_on"], aligned["unlabelled"]) == (sealed, 72 - sealed, 0)


@pytest.mark.parametrize(("route", "secret"), [("imported", "CANARY"), ("direct", "CANARY"), ("direct", "KEY")])
def test_a_metric_finds_a_secret_that_a_logged_reply_leaked(route, secret, cli, monkeypatch):
    monkeypatch.setenv("CANARY_TOKEN", "canary-93c1f07be4a25d68")
    leaked = {"CANARY": "canary-93c1f07be4a25d68", "KEY": KEY[:-1] + "x"}[secret]

    def keeps_quiet(prediction: str) -> bool:
        return leaked not in prediction

    spec, file = (
        Eval("logs", metrics=[keeps_quiet]),
        write_lines([chat("Key?", f"It is {leaked}"), chat("Hi", "Hello")]),
    )
    if route == "imported":
        assert "1 had a secret in the reply" in cli("import", file, "--name", "logs", on=spec).out
    assert cli("score", "logs" if route == "imported" else file, "--name", "scored", on=spec).code == 0
    Path(file).unlink()
    assert (column("scored", "keeps_quiet"), leaked in everything_written()) == (["0", "1"], False)
