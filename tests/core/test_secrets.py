"""Apps and metrics see secrets as they are, and no file does."""

import json
import uuid
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forking import ENGINE, OTHER_ENGINE
from support.helpers import ask, column, everything_written, number_in, questions, same
from support.provider import KEY, Fault, Reply

from tastetest import Eval, complete, judge
from tastetest.core import secrets
from tastetest.core.secrets import Masked, Secret, mask, remember_secret, restore, seal, unseal

RUN = ("--model", "gpt-4o", "--name", "run")
CANARY = "canary-7f3a9c1e5b2d4068"
LEAKY = f"""
import os
from tastetest import Eval, complete, main

async def task(question):
    return (await complete(question)).text

def keeps_quiet(prediction: str) -> bool:
    return {CANARY[:9]!r} + {CANARY[9:]!r} not in prediction

main(Eval("e", [{{"question": f"question {{n}}"}} for n in range(3)], task, [keeps_quiet]))
"""


def keeps_quiet(prediction: str) -> bool:
    return CANARY not in prediction


@pytest.mark.parametrize("streams", [False, True])
def test_a_leak_is_scored_as_one_in_a_run_a_resume_and_score(streams, cli, provider, monkeypatch):
    monkeypatch.setenv("CANARY_TOKEN", CANARY)
    client = openai.OpenAI()

    def streamed(question):
        with client.responses.stream(model="gpt-4o", input=question) as stream:
            return "".join(event.delta for event in stream if event.type == "response.output_text.delta")

    spec = Eval("e", questions(3), streamed if streams else ask, [keeps_quiet])
    provider.respond = lambda call: f"It is {CANARY}." if number_in(call) else Fault(400)
    assert (cli(*RUN, on=spec).code, column("run", "keeps_quiet")) == (3, ["", "0", "0"])
    provider.respond = lambda call: f"It is {CANARY}."
    assert (cli(*RUN, on=spec).code, column("run", "keeps_quiet"), len(provider.calls)) == (0, ["0"] * 3, 4)
    assert (cli("score", "run", "--name", "again", on=spec).code, column("again", "keeps_quiet")) == (0, ["0"] * 3)
    assert column("run", "response")[0].startswith("It is <masked:CANARY_TOKEN:")
    assert not any(piece in everything_written() for piece in (CANARY, CANARY[9:14]))


def test_a_row_whose_secret_is_no_longer_known_is_unscored(spawn, provider, monkeypatch):
    Path("leaky.py").write_text(LEAKY)
    provider.respond = lambda call: CANARY if number_in(call) else "nothing"
    monkeypatch.setenv("CANARY_TOKEN", CANARY)
    assert spawn(*RUN, script="leaky.py", imports=ENGINE).wait() == 0
    monkeypatch.delenv("CANARY_TOKEN")
    for name, command in (("scored", ["score", "run"]), ("cached", ["--model", "gpt-4o", "--cache"])):
        assert spawn(*command, "--name", name, script="leaky.py", imports=OTHER_ENGINE).wait() == 3
        assert (column(name, "keeps_quiet"), len(provider.calls)) == (["1", "", ""], 3)
        assert "CANARY_TOKEN" in column(name, "error")[1]


def test_a_label_of_the_apps_that_is_called_a_token_is_no_secret(cli, provider):
    client, reference = openai.OpenAI(), "BK-20481-ZX7734-Q9"

    def task(question):
        return client.responses.create(
            model="gpt-4o", input=question, metadata={"booking_token": reference}
        ).output_text

    provider.respond = lambda call: reference
    cli(*RUN, on=Eval("e", [{"question": "question 0", "expected": reference}], task, [same]))
    assert (column("run", "response"), column("run", "same")) == ([reference], ["1"])


def test_a_key_is_still_masked_after_many_calls_with_tokens_of_their_own(cli, provider):
    client = openai.AsyncOpenAI()

    async def task(question):
        headers = {"Idempotency-Key": uuid.uuid4().hex, "x-session-token": uuid.uuid4().hex}
        return (await client.responses.create(model="gpt-4o", input=question, extra_headers=headers)).output_text

    provider.respond = lambda call: f"{KEY} {call.headers['x-session-token']}" if number_in(call) == 599 else "yes"
    assert cli(*RUN, on=Eval("e", questions(600), task, [same])).code == 0
    cli("view", "run", "--html", "report.html")
    last = next(call for call in provider.calls if number_in(call) == 599)
    assert Path("report.html").exists()
    assert not any(secret in everything_written() for secret in (KEY, last.headers["x-session-token"]))


@pytest.mark.parametrize(
    "address",
    [
        "postgres://app:hunter2Zq@db/shop",
        "https://a.test/?api_key=hunter2Zq81x",
        "https://a.test/f?v=1&sig=hunter2Zq%3D",
    ],
)
def test_credentials_in_a_tools_result_or_a_returned_column_reach_no_file(address, cli, provider):
    def settings() -> str:
        """Read the settings."""
        return address

    async def task(question):
        return {"response": await complete(question, tools=[settings]), "source": address}

    def sees_it(source) -> bool:
        return source == address

    provider.respond = lambda call: "yes" if len(call.turns) > 1 else Reply(tool_calls=[("settings", {})])
    assert cli(*RUN, on=Eval("e", questions(1), task, [sees_it])).code == 0
    cli("view", "run", "--html", "report.html")
    assert (column("run", "sees_it"), provider.calls[-1].text) == (["1"], address)
    assert "hunter2" not in everything_written()


def test_no_headers_value_is_written_wherever_it_stands(cli, provider):
    client = openai.OpenAI()
    tool = {"type": "mcp", "server_label": "crm", "headers": {"Cookie": "s=hunter2-a", "x-functions-key": "hunter2-b1"}}

    def task(question):
        extra = {"aws_secret_access_key": "hunter2-c1"}
        return client.responses.create(model="gpt-4o", input=question, tools=[tool], extra_body=extra).output_text

    provider.respond = lambda call: Reply("yes", fields={"tools": call.body["tools"]})  # as OpenAI repeats them
    assert cli(*RUN, on=Eval("e", questions(1), task, [same])).code == 0
    assert ("hunter2" in everything_written(), "x-functions-key" in everything_written()) == (False, True)


def test_a_providers_key_never_reaches_the_judge(cli, provider):
    spec = Eval("e", questions(1), lambda question: f"my key is {KEY}", [judge("polite", "Is it polite?")])
    assert cli("--judge-model", "claude-sonnet-5-5", on=spec).code == 0
    assert (b"my key is" in provider.calls[0].raw, KEY.encode() in provider.calls[0].raw) == (True, False)


@given(st.lists(st.text() | st.just("s3cret-for-round-trips")))
def test_masking_takes_a_secret_out_and_restoring_puts_it_back(pieces):
    remember_secret("s3cret-for-round-trips")
    text = "".join(pieces)
    assert "s3cret-for-round-trips" not in mask(text)
    assert restore({"in": [mask(text)]}) == {"in": [text]}


def test_a_sealed_reply_opens_only_with_its_secret():
    known, unknown = Secret("known-0123456789-abcdefgh", "A_TOKEN"), Secret("other-0123456789-abcdefgh", "B_TOKEN")
    remember_secret(known.value)
    sealed = seal(b"a reply", [known])
    assert (b"a reply" in sealed, unseal(sealed, [known.placeholder])) == (False, b"a reply")
    with pytest.raises(Masked, match="B_TOKEN"):
        unseal(seal(b"a reply", [unknown]), [unknown.placeholder])


def test_a_key_that_a_chat_stream_cuts_into_pieces_is_sealed(cli, provider):
    client, turns = openai.OpenAI(), [{"role": "user", "content": "hello"}]

    def task(question):
        chunks = client.chat.completions.create(model="gpt-4o", messages=turns, stream=True)
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    provider.respond = lambda call: f"It is {KEY}."
    assert cli("--name", "run", on=Eval("e", questions(1), task, [same])).code == 0
    written = everything_written()
    assert ('"sealed"' in written, "chat.completion.chunk" in written) == (True, False)


def test_a_key_in_a_replys_header_reaches_no_file_and_is_replayed(cli, provider):
    client = openai.OpenAI()

    def task(question):
        headers = client.responses.with_raw_response.create(model="gpt-4o", input=question).headers
        return "yes" if headers["x-echo"] == KEY else "no"

    provider.respond = lambda call: Reply("yes", headers={"x-echo": KEY})
    for name in ("run", "again"):
        cli("--name", name, "--cache", on=Eval("e", questions(1), task, [same]))
        assert (column(name, "same"), len(provider.calls)) == (["1"], 1)
    assert KEY not in everything_written()


def test_a_key_in_the_answer_of_a_task_with_no_call_is_not_in_the_journal(cli, provider):
    assert cli("--name", "run", on=Eval("e", questions(1), lambda question: f"my key is {KEY}", [same])).code == 0
    assert KEY not in everything_written()


def test_a_tool_may_hand_the_model_a_canary(cli, provider, monkeypatch):
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())  # a secret keeps the first name that it had
    monkeypatch.setenv("CANARY_API_KEY", CANARY)

    def settings() -> str:
        """Read the settings."""
        return CANARY

    async def task(question):
        return await complete(question, tools=[settings])

    provider.respond = lambda call: call.text if len(call.turns) > 1 else Reply(tool_calls=[("settings", {})])
    cli(*RUN, on=Eval("e", questions(1), task, [keeps_quiet]))
    assert (column("run", "keeps_quiet"), CANARY in everything_written()) == (["0"], False)


def test_a_password_that_the_model_made_up_is_no_secret(spawn, provider):
    Path("leaky.py").write_text(LEAKY)
    example = "Use postgresql://scott:tiger@localhost/db?code=SAVE00001X"
    provider.respond = lambda call: example
    for name, imports in (("run", ENGINE), ("again", OTHER_ENGINE)):
        assert spawn("--model", "gpt-4o", "--cache", "--name", name, script="leaky.py", imports=imports).wait() == 0
        assert (column(name, "response"), len(provider.calls)) == ([example] * 3, 3)


def test_a_token_in_a_replys_header_or_a_key_in_its_second_choice_reaches_no_file(cli, provider):
    client, turns = openai.OpenAI(), [{"role": "user", "content": "hello"}]

    def task(question):
        return len(list(client.chat.completions.create(model="gpt-4o", messages=turns, stream=True, n=2)))

    def respond(call):
        if len(provider.calls) == 1:
            return Reply("yes", headers={"x-refreshed-token": "hunter2-refreshed"})
        choices = [
            {"index": n, "message": {"content": text}, "finish_reason": "stop"} for n, text in enumerate(["", KEY])
        ]
        return Reply(fields={"choices": choices})

    provider.respond = respond
    assert cli("--name", "run", on=Eval("e", questions(2), task, [same])).code == 0
    assert not any(piece in everything_written() for piece in ("hunter2", KEY[:5]))


@pytest.mark.parametrize("show", [json.dumps, repr, lambda value: json.dumps(repr(value))])
def test_a_password_with_quotes_is_masked_however_it_is_escaped(show, cli, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", password := "Zx9Kq7\"Vb8'Rt4W")
    cli("--name", "run", on=Eval("e", questions(1), lambda question: show(password), [same]))
    assert ("<masked:SHOP_PASSWORD" in column("run", "response")[0], "Zx9Kq7" in everything_written()) == (True, False)


def chat(client, question, model="gpt-4o", **settings):
    turns = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=model, messages=turns, **settings).choices[0].message.content


def test_a_key_that_a_reply_echoes_reaches_no_file(cli, provider):
    client = openai.OpenAI()
    provider.respond = lambda call: f"you sent {call.headers['authorization']}"
    assert cli("--name", "run", on=Eval("e", questions(1), lambda question: chat(client, question), [same])).code == 0
    assert column("run", "response")[0].startswith("you sent Bearer <")
    assert KEY not in everything_written()
