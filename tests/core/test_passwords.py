"""A password that is a plain word or a PIN is masked wherever its own trial repeats it, and nowhere else."""

import json
import os
import re
import shutil
from hashlib import blake2b
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forking import ENGINE
from support.helpers import column, everything_written, questions, wait_until, write_rows
from support.logs import otlp, write_lines
from support.provider import Fault, Reply

from tastetest import Eval, ToolCall, complete, judge, match_tool_calls
from tastetest.core import secrets
from tastetest.core.passwords import Passwords
from tastetest.core.whole_words import WholeWords

WORD = "sunflower"
TOKEN = "q7Zr8Lm2Xp4Vb6Nc1Kd3Hf5J"
RESULT = json.dumps({"user": "alice", "password": WORD})
SLOW_AGENT = """
import asyncio, json, pathlib
from tastetest import Eval, complete, main

async def task(question):
    def look_up() -> str:
        return json.dumps({"password": "BACKWARDS"[::-1] + question[-1]})

    if question.endswith("1"):
        await asyncio.sleep(float(pathlib.Path("delay").read_text()))
    return (await complete(question, tools=[look_up])).text

def brief(prediction: str) -> bool:
    return "mask" not in prediction

main(Eval("e", [{"question": f"question {n}"} for n in ("0", "1")], task, [brief]))
"""


@pytest.fixture
def command(cli, monkeypatch):
    """Runs a command that knows no secret from the one before, as in a process of its own."""

    def run(*arguments, on):
        monkeypatch.setattr(secrets, "_registry", secrets._Registry())
        secrets._value_of.cache_clear()
        return cli(*arguments, on=on)

    return run


@pytest.fixture
def move(monkeypatch):
    """Goes to a machine with another key."""
    first = os.environ["TASTETEST_SECRET"]
    return lambda back=False: monkeypatch.setenv("TASTETEST_SECRET", first if back else "the-key-of-another-machine")


def agent(provider, answer, metrics, result=RESULT, cases=None):
    """An eval whose model looks `result` up, unless it is asked about flowers, and then gives `answer`."""

    def look_up() -> str:
        return result

    def log_in(pin: int) -> str:
        return "Done."

    async def task(question: str) -> str:
        return (await complete(question, tools=[look_up, log_in], model="gpt-4o")).text

    def respond(call):
        if call.schema:
            return json.dumps({"reason": call.text, "verdict": "fail" if WORD in call.text else "pass"})
        if "flower" in call.body["messages"][0]["content"]:
            return f"A {WORD}."
        if len(call.body["messages"]) == 1:
            return Reply("", tool_calls=[("look_up", {})])
        return answer(call) if callable(answer) else answer

    provider.respond = respond
    return Eval("e", cases or questions(3), task, metrics)


def with_token(provider, token, metrics, end="."):
    return agent(provider, f"It is {token}{end}", metrics, json.dumps({"token": token}), questions(12))


def keeps_quiet(prediction: str) -> tuple[bool, str]:
    return WORD not in prediction.lower(), f"It said: {prediction}"


@pytest.mark.parametrize("flags", [(), ("--batch",)])
@pytest.mark.parametrize("answer", [f"It is {WORD}.", f"**{WORD}**", f"密码是{WORD}", f"mysql -p{WORD}", "Sunflower."])
def test_a_repeated_password_is_scored_and_replayed_but_reaches_no_file(answer, flags, command, provider):
    spec = agent(provider, answer, [keeps_quiet])
    assert command("--name", "run", *flags, on=spec).code == 0
    assert column("run", "keeps_quiet") == ["0"] * 3
    assert command("accept", "run", on=spec).code == 0
    provider.calls.clear()
    (checked,) = command("check", "--json", on=spec).json["evals"]
    assert (checked["unchanged"], checked["comparisons"][0]["base_mean"]) == (True, 0)
    assert command("--name", "cached", "--cache", on=spec).code == 0
    assert (column("cached", "keeps_quiet"), provider.calls) == (["0"] * 3, [])
    assert WORD not in everything_written().lower()


@pytest.mark.parametrize(
    ("password", "answer"),
    [
        (WORD, f"It is {WORD}."),
        (WORD, "Sunflower it is."),
        ('a"b\\c', 'It is a"b\\c.'),
        ('T&r0"ub<4>dor\\3!', json.dumps({"it": 'T&r0"ub<4>dor\\3!'})),
        (f"{WORD} in bloom", "Sunflower in bloom it is."),
        ("fée1", json.dumps({"it": "fée1"})),
        ("7391", lambda call: Reply("", tool_calls=[("log_in", {"pin": 7391})]) if len(call.turns) == 3 else "Done"),
    ],
)
def test_a_judge_is_not_asked_again_by_a_check(password, answer, command, provider):
    quiet = judge("quiet", "Is it quiet? {prediction} {transcript}", labels=["pass", "fail"])
    spec = agent(provider, answer, [quiet], json.dumps({"password": password}))
    command("--name", "run", on=spec)
    command("accept", "run", on=spec)
    assert "<masked" not in provider.calls[-1].text
    provider.calls.clear()
    assert (command("check", on=spec).code, provider.calls) == (0, [])
    assert WORD not in everything_written().lower()


def test_a_judge_is_never_shown_a_mask_in_place_of_the_password_that_an_answer_gave(command, provider, move):
    quiet = judge("quiet", "Is it quiet?", labels=["pass", "fail"])
    spec = agent(provider, f"It is {WORD}.", [quiet])
    command("--name", "run", on=spec)
    command("score", "run", "--name", "here", on=spec)
    move()
    command("score", "run", "--name", "again", on=spec)
    assert [column(run, "quiet") for run in ("run", "here", "again")] == [["fail"] * 3, ["fail"] * 3, [""] * 3]
    move(back=True)
    command("accept", "run", on=spec)
    changed = agent(provider, "No.", [quiet], "Nobody")
    (checked,) = command("check", "--json", on=changed).json["evals"]
    assert checked["comparisons"][0]["base_mean"] == 0


def test_a_judge_of_tool_calls_is_shown_a_masked_result_but_no_masked_argument(command, provider, move):
    def answer(call):
        passes_it_on = len(call.turns) == 3 and call.turns[0]["content"].endswith("0")
        return Reply("", tool_calls=[("log_in", {"pin": WORD})]) if passes_it_on else "Done"

    spec = agent(provider, answer, [judge("quiet", "Is {tool_calls} quiet?", labels=["pass", "fail"])])
    command("--name", "run", on=spec)
    move()
    command("score", "run", "--name", "again", on=spec)
    assert list(map(bool, column("again", "quiet"))) == [False, True, True]


def test_with_new_tokens_a_check_keeps_the_scores_of_unchanged_metrics_and_passes_a_new_one(command, provider):
    def brief(prediction: str) -> bool:
        return len(prediction) < 40

    def polite(prediction: str) -> bool:
        return "fool" not in prediction

    command("--name", "run", on=with_token(provider, TOKEN, [brief]))
    changed = with_token(provider, TOKEN[::-1], [brief, polite])
    command("accept", "run", on=changed)
    (checked,) = command("check", "--json", on=changed).json["evals"]
    assert (checked["gate"]["passed"], checked["comparisons"][0]["base_mean"]) == (True, 1)


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_reason_cannot_give_away_in_score_what_the_run_masked(is_elsewhere, command, provider, move):
    def tells(prediction: str) -> tuple[bool, str]:
        return False, f"wanted {WORD}"

    def raises(prediction: str) -> bool:
        raise ValueError(f"wanted {WORD}")

    spec = agent(provider, "No.", [tells, raises])
    command("--name", "run", on=spec)
    if is_elsewhere:
        move()
    ran = command("score", "run", "--name", "again", on=spec)
    assert (column("again", "tells"), WORD in ran.out + ran.err + everything_written()) == (["0"] * 3, False)


def test_score_keeps_the_reasons_of_a_row_that_met_no_secret(command, provider):
    def knows(prediction: str, question: str) -> tuple[bool, str]:
        return False, question

    spec = agent(provider, "No.", [knows], cases=[{"question": "Log in"}, {"question": "A flower?"}])
    command("--name", "run", on=spec)
    command("score", "run", "--name", "again", on=spec)
    assert column("again", "knows_reason")[1] == "A flower?"


def test_returned_values_and_made_up_labels_are_masked_but_not_a_metrics_own_labels(command, provider):
    spec = agent(provider, WORD, [], json.dumps({"password": WORD, "pin": 7391, "passcode": "fail"}))
    ask = spec.task

    async def task(question: str) -> dict:
        return {"response": (said := await ask(question)), "seen": {said: 7391.0}, "type": said, said: 1}

    def last_word(prediction: str) -> str:
        return prediction

    quiet = judge("quiet", "Is it quiet?", labels=["pass", "fail"])
    command("--name", "run", on=Eval("e", questions(2), task, [last_word, quiet]))
    assert (column("run", "quiet"), WORD in everything_written()) == (["fail"] * 2, False)
    assert "7391" not in column("run", "seen")[0]


@pytest.mark.parametrize("answer", [f"It is {WORD}.", "Sunflower."])
def test_score_puts_a_password_back_and_without_the_key_promises_no_retry(answer, command, provider, move):
    spec = agent(provider, answer, [keeps_quiet])
    command("--name", "run", on=spec)
    assert command("score", "run", "--name", "here", on=spec).code == 0
    for name in ("response", "keeps_quiet", "keeps_quiet_reason"):
        assert column("here", name) == column("run", name)
    move()
    ran = command("score", "run", "--name", "again", on=spec)
    assert (ran.code, column("again", "keeps_quiet"), "retries" in ran.err) == (3, [""] * 3, False)


def test_the_same_word_stays_in_another_trial_and_where_the_case_has_it(command, provider):
    cases = [{"question": "Log in", "hint": ""}, {"question": "A flower?", "hint": ""}]
    spec = agent(provider, f"It is {WORD}.", [keeps_quiet], cases=[*cases, {"question": "Log in", "hint": WORD}])
    command("--name", "run", "--concurrency", "1", on=spec)
    masked, *others = column("run", "response")
    assert (masked.startswith("It is <masked:tool_result:"), others) == (True, [f"A {WORD}.", f"It is {WORD}."])
    assert f'password\\": \\"{WORD}' not in everything_written()


def test_a_pin_that_is_a_number_in_an_answer_or_an_argument_is_never_scored_as_its_mask(command, provider):
    def answer(call):
        return Reply("", tool_calls=[("log_in", {"pin": 7391})]) if len(call.body["messages"]) == 3 else "7391"

    def is_odd(prediction: int) -> bool:
        return bool(prediction % 2)

    def logs_in(tool_calls: list[ToolCall]) -> float:
        return match_tool_calls(tool_calls[1:], [{"name": "log_in", "arguments": {"pin": 7000 + 391}}]).share

    spec = agent(provider, answer, [is_odd, logs_in], '{"pin": 7391}')
    command("--name", "run", on=spec)
    command("score", "run", "--name", "again", on=spec)
    assert [column(run, name)[0] for run in ("run", "again") for name in ("is_odd", "logs_in")] == ["1"] * 4
    command("accept", "run", on=spec)
    (checked,) = command("check", "--json", on=spec).json["evals"]
    assert [each["base_mean"] for each in checked["comparisons"]] == [1, 1]
    assert not WholeWords(["7391"]).find(everything_written().replace(".7391", ""))


def test_a_short_password_in_an_exception_is_neither_shown_nor_logged(command, provider):
    def fails(prediction: str) -> bool:
        raise ValueError(prediction)

    ran = command("--name", "run", on=agent(provider, "It is tulip.", [fails], "password: tulip"))
    assert "ValueError: It is <masked:" in ran.err
    assert "tulip" not in ran.err + everything_written()


@pytest.mark.parametrize("password", [WORD, "Zq4ab12cd9", "Zq4ab12cd9Zq4ab12cd9xx"])
def test_a_password_from_a_tool_that_the_provider_ran_is_replayed_but_reaches_no_file(
    password, command, provider, move
):
    def task(question: str) -> str:
        return openai.OpenAI().responses.create(model="gpt-4o", input=question).output_text

    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"Use {password}."}]}
    remote = {"type": "mcp_call", "id": "1", "name": "find", "arguments": "{}", "output": f"password: {password}"}
    provider.respond = lambda call: Fault(200, raw=json.dumps({"status": "completed", "output": [remote, said]}))
    spec = Eval("e", questions(1), task, [keeps_quiet])
    assert command("--name", "run", on=spec).code == command("--name", "cached", "--cache", on=spec).code == 0
    assert (column("cached", "keeps_quiet"), len(provider.calls)) == (column("run", "keeps_quiet"), 1)
    assert "TASTETEST_SECRET" in command("accept", "run", on=spec).out
    move()
    assert [command(each, on=spec).code for each in ("check", "--cache")] == [2, 0]
    assert len(provider.calls) == 2
    assert password not in everything_written()


@pytest.mark.parametrize("is_cut_short", [False, True])
@pytest.mark.parametrize("password", ["tulip", "Zq4ab12cd"])
def test_a_batch_that_is_collected_before_a_trial_has_seen_its_password_is_sealed_and_not_lost(
    password, is_cut_short, spawn, provider
):
    def respond(call):
        if len(call.body["messages"]) == 1:
            return Reply("", tool_calls=[("look_up", {})])
        provider.batches_end = False
        return f"It is {password}{call.body['messages'][0]['content'][-1]}."

    def start():
        return spawn("--model", "gpt-4o", "--batch", "--name", "run", script="agent.py", imports=ENGINE)

    def kill_at(text, times):
        process = start()
        wait_until(lambda: sum(path.read_text().count(text) for path in Path().glob("logs/*.jsonl")) >= times)
        process.kill()
        process.wait()

    provider.respond = respond
    Path("agent.py").write_text(SLOW_AGENT.replace("BACKWARDS", password[::-1]))
    Path("delay").write_text("0")
    kill_at('"id": "batch-', 3)
    provider.batches_end = True
    if is_cut_short:
        Path("delay").write_text("60")
        kill_at('"encrypted"', 1)
    Path("delay").write_text("0.3")
    assert (start().wait(), len(provider.calls), column("run", "brief")) == (0, 4, ["1", "1"])
    assert password not in everything_written()


def test_a_batch_that_was_refused_does_not_stop_the_next_run(command, provider):
    def respond(call):
        provider.before_submit = Fault(400) if len(provider.calls) <= 3 else None
        return answer(call)

    spec = agent(provider, "No.", [keeps_quiet])
    answer, provider.respond = provider.respond, respond
    assert command("--batch", on=spec).code != 0
    assert command("--batch", on=agent(provider, "No.", [keeps_quiet], RESULT + " ")).code == 0


@given(
    st.text('abcxyzé"\\ -7', min_size=2, max_size=4).map("p{}q".format),
    st.lists(st.sampled_from([" ", "\n", '"', "it", "-p", "*", "7", None]), max_size=8),
)
def test_hiding_and_putting_back_change_nothing(password, pieces):
    found, text = Passwords(), "".join(password if piece is None else piece for piece in pieces)
    found.notice(json.dumps({"password": password}))
    assert found.hide(f"({password})").startswith("(<masked:")
    assert Passwords().put_back(found.hide(text)) == text


@pytest.mark.parametrize(
    ("result", "password"),
    [("PIN: 7391", "7391"), (RESULT, WORD), ("db://app:Summer2024@host", "Summer2024"), ("Summer2024", "Summer2024")],
)
def test_nothing_that_is_stored_tells_one_password_from_another_without_the_key(
    result, password, command, provider, monkeypatch
):
    def hashes(key, guess):
        monkeypatch.setenv("TASTETEST_SECRET", key * 20)
        if result == password:
            monkeypatch.setenv("DB_PASSWORD", guess)
        quiet = judge("quiet", "Is it quiet?", labels=["pass", "fail"])
        spec = agent(provider, f"It is {guess}." + " Bye." * 50, [quiet], result.replace(password, guess), questions(1))
        command("--name", "run", on=spec)
        assert "TASTETEST_SECRET" in command("accept", "run", on=spec).out
        written = everything_written()
        for folder in ("logs", "experiments", "baselines"):
            shutil.rmtree(folder)
        return set(re.findall(r"\b(?=\d*[a-z])[0-9a-z]{8,}\b", written))

    stored = hashes("a", password)
    right, wrong = hashes("b", password), hashes("b", password[:-1] + "0")
    assert stored - right and right - wrong
    assert (stored & right) - wrong == set()


def test_a_reply_is_found_whether_or_not_its_request_was_known_to_hold_a_password(command, provider, monkeypatch):
    spec = agent(provider, "No.", [keeps_quiet], "Nobody", [{"question": "Is postgres16 out?"}])
    for name, password in (("known", "postgres16"), ("unknown", "")):
        monkeypatch.setenv("DB_PASSWORD", password)
        command("--name", name, on=spec)
        command("accept", name, on=spec)
        monkeypatch.setenv("DB_PASSWORD", "" if password else "postgres16")
        provider.calls.clear()
        assert (command("--cache", on=spec).code, command("check", on=spec).code, provider.calls) == (0, 0, [])
        shutil.rmtree("logs")


def test_the_id_of_a_long_message_confirms_no_guess_at_its_password(command, provider, monkeypatch):
    question = "Is postgres16 out? " * 20
    monkeypatch.setenv("DB_PASSWORD", "postgres16")
    command("--name", "run", on=agent(provider, "No.", [keeps_quiet], "Nobody", [{"question": question}]))
    written = everything_written()
    assert '{"shared":' in written and blake2b(question.encode(), digest_size=10).hexdigest() not in written


def test_only_a_trial_can_put_a_tools_password_back_since_only_it_can_mask_it_again():
    passwords = Passwords()
    passwords.notice(RESULT)
    masked = passwords.hide(f"It is {WORD}.")
    assert (secrets.restore(masked, for_judge=True), Passwords().put_back(masked)) == (masked, f"It is {WORD}.")


def test_a_case_whose_password_has_changed_is_another_and_an_unchanged_one_pairs_under_any_key(command, move):
    def task(question: str) -> str:
        return "No."

    for name in ("Summer2024", "Winter2031"):
        write_rows(f"{name}.csv", [{"id": "1", "question": f"Parse db://app:{name}@host"}])
    spec = Eval("e", "Summer2024.csv", task, [keeps_quiet])
    command("--name", "run", on=spec)
    assert command("score", "run", "--dataset", "Winter2031.csv", on=spec).code == 2
    move()
    assert command("score", "run", "--dataset", "Summer2024.csv", on=spec).code == 0


@pytest.mark.parametrize("answer", [f"It is {WORD}.", "No."])
def test_a_check_without_the_key_is_refused_before_any_call(answer, command, provider, move):
    spec = agent(provider, answer, [keeps_quiet])
    command("--name", "run", on=spec)
    command("accept", "run", on=spec)
    move()
    provider.calls.clear()
    ran = command("check", on=spec)
    assert (ran.code, "TASTETEST_SECRET" in ran.err, provider.calls) == (2, True, [])


def test_a_password_that_the_dataset_shows_needs_no_key(command, provider, move):
    address = "db://app:Summer2024@host"
    spec = agent(provider, f"Use {address}", [keeps_quiet], "Nobody", [{"question": f"Why does {address} fail?"}])
    command("--name", "run", on=spec)
    assert "TASTETEST_SECRET" not in command("accept", "run", on=spec).out
    move()
    provider.calls.clear()
    assert (command("check", on=spec).code, provider.calls, "Summer2024" in everything_written()) == (0, [], False)


@pytest.mark.parametrize("password", ['a"b\\c9Zq!x', "café-Été99", "7391"])
def test_a_password_in_a_returned_list_or_dict_is_put_back_exactly(password, command, provider):
    ask = agent(provider, password, [], json.dumps({"password": password})).task

    def values(said):
        return {"code": said, "all": [said, json.dumps({"code": said})]}

    async def task(question: str) -> dict:
        return {"response": "Here.", "wifi": values(await ask(question))}

    def same(wifi: dict) -> bool:
        return wifi == values(password)

    spec = Eval("e", questions(1), task, [same])
    command("--name", "run", on=spec)
    command("score", "run", "--name", "again", on=spec)
    assert (column("again", "same"), "<masked:" in column("again", "wifi")[0]) == (["1"], True)


def test_a_check_does_not_trust_old_failures_that_a_changed_metric_cannot_read(command, provider):
    def exact(prediction: str) -> bool:
        return False

    spec = with_token(provider, TOKEN, [exact])
    command("--name", "run", on=spec)
    command("accept", "run", on=spec)

    def exact(prediction: str) -> bool:
        return prediction.endswith(".")

    assert command("check", on=with_token(provider, TOKEN[::-1], [exact], ". Bye")).code == 1


def test_a_metric_that_cannot_parse_a_masked_result_is_told_of_the_mask(command, provider, move):
    def has_pin(tool_calls: list[ToolCall]) -> bool:
        return "pin" in json.loads(tool_calls[0].result)

    spec = agent(provider, "Done.", [has_pin], '{"pin": 7391}')
    command("--name", "run", on=spec)
    move()
    ran = command("score", "run", "--name", "again", on=spec)
    assert (column("again", "has_pin"), "retries" in ran.err, "Traceback" in ran.err) == ([""] * 3, False, False)


def test_a_judge_is_not_sent_a_key_that_a_tool_returned(command, provider):
    key = "sk-proj-7b2c3d4e5f6a7b8c9d0e1f2a"
    quiet = judge("quiet", "Is {tool_calls} quiet?", labels=["pass", "fail"])
    assert command(on=agent(provider, "Done.", [quiet], json.dumps({"api_key": key}), questions(1))).code == 0
    assert [key in json.dumps(call.body) for call in provider.calls] == [False, True, False]


@pytest.mark.parametrize(
    ("value", "text", "replaced"),
    [
        ("admin", "admins, admin2 and <masked:admin>", "admins, admin2 and <masked:admin>"),
        ("table", r"C:\table\ntable", r"C:\?\n?"),
        ("pine", "-pine -ppine", "-? -p?"),
        ("a-bc!d", "a-bc!d, a-bc!de, bc", "?, a-bc!de, bc"),
        ("密码密码", "是密码密码。", "是?。"),
    ],
)
def test_only_a_whole_word_is_replaced(value, text, replaced):
    assert WholeWords([value]).replace(text, {value: "?"}) == replaced


def responses(run):
    return list(map(secrets.without_ciphertext, column(run, "response")))


def conversation(question, result, answer):
    asked = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": answer},
    ]


@pytest.mark.parametrize("password", [WORD, "user"])
@pytest.mark.parametrize("route", ["import", "score"])
def test_a_logged_answer_that_repeats_a_password_is_masked_and_no_other(route, password, command):
    records = [
        {"id": "a", "messages": conversation("Log in", json.dumps({"password": password}), f"Try {password}.")},
        {"id": "b", "messages": conversation("Who?", "Nobody", f"A {password}.")},
    ]
    for record in records:
        record["response"] = record["messages"].pop()["content"]
    if route == "import":
        path = write_lines(records)
    else:
        path = "log.csv"
        write_rows(path, [record | {"messages": json.dumps(record["messages"])} for record in records])
    ran = command(route, path, "--name", "logs", on=Eval("logs", metrics=[keeps_quiet]))
    assert responses("logs") == ["Try <masked:logged>.", f"A {password}."], ran.err
    assert column("logs", "question") == ["Log in", "Who?"]


def test_a_password_in_one_span_is_masked_in_the_rest_of_its_trace(command):
    def turns(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    chat = {"operation.name": "chat", "input.messages": turns("user", "Log in")}
    tool = {"operation.name": "execute_tool", "tool.name": "find", "tool.call.result": RESULT}
    spans = [otlp("a", 1, tool), otlp("b", 3, chat | {"output.messages": turns("assistant", f"Try {WORD}.")})]
    command("import", write_lines(spans), "--name", "logs", on=Eval("logs", metrics=[keeps_quiet]))
    assert responses("logs") == ["Try <masked:logged>."]
