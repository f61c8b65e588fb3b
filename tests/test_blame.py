"""An outcome is never drawn again because it was bad. Only a failure outside the app is retried."""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import anthropic
import httpx2
import openai
import pytest
from conftest import ask, column, number_in, questions, record_of, rows_of, same
from provider import Fault, Limit, Reply

from tastetest import Eval, complete

RUN = ("--model", "gpt-4o", "--name", "run")


async def run_sql(question):
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute(await ask(question)).fetchone()[0]


def bad_sql_every_other_call(provider):
    """Asked again, the model may get any row right."""
    provider.respond = lambda call: "SELECT 'yes'" if len(provider.calls) % 2 else "SELEKT"


def test_a_crash_on_a_reply_is_a_wrong_answer_however_often_the_command_is_repeated(cli, provider):
    bad_sql_every_other_call(provider)
    for name in ("first", "second", "run"):
        assert cli("--model", "gpt-4o", "--name", name, on=Eval("e", questions(20), run_sql, [same])).code == 0
        assert Counter(column(name, "same")) == {"1": 10, "0": 10}
    crashed = [row for row in rows_of("run") if row["same"] == "0"]
    assert {(row["finish_reason"], row["error"].partition(":")[0]) for row in crashed} == {
        ("crashed", "OperationalError")
    }
    assert cli("compare", "run", "--floor", 0.95).code == 1


def test_a_resume_does_not_ask_anew_for_the_rows_that_crashed(cli, provider):
    provider.respond = lambda call: {0: Fault(400), 1: "SELEKT"}.get(number_in(call), "SELECT 'yes'")
    spec = Eval("e", questions(4), run_sql, [same])
    assert cli(*RUN, on=spec).code == 3
    provider.calls, provider.respond = [], lambda call: "SELECT 'yes'"
    assert cli(*RUN, on=spec).code == 0
    assert ([call.text for call in provider.calls], column("run", "same")) == (["question 0"], ["1", "0", "1", "1"])


def test_with_the_cache_fixing_the_parser_costs_no_call(cli, provider):
    async def forgiving(question):
        return (await ask(question)).strip('"')

    async def strict(question):
        return json.loads(await ask(question))

    provider.respond = lambda call: '"yes"' if number_in(call) % 2 else "yes"
    cli("--model", "gpt-4o", "--name", "strict", on=Eval("e", questions(6), strict, [same]))
    assert column("strict", "same") == ["0", "1"] * 3
    cli(*RUN, "--cache", on=Eval("e", questions(6), forgiving, [same]))
    assert (column("run", "same"), len(provider.calls)) == (["1"] * 6, 6)


@pytest.mark.parametrize("cause", ["connection", "timeout", "5xx", "wrapped"])
def test_a_crash_with_a_cause_outside_the_app_is_unscored_and_tried_again(cause, cli, provider):
    is_down = True
    provider.routes["/store"] = lambda request: Fault(503) if is_down else {}

    async def task(question):
        answer = await ask(question)
        if is_down and question.endswith("1"):
            if cause == "connection":
                raise ConnectionResetError("the database went away")
            if cause == "timeout":
                raise TimeoutError
            async with httpx2.AsyncClient() as client:
                response = await client.get(f"{provider.url}/store")
            if cause == "5xx":
                response.raise_for_status()
            return response.json()["answer"]
        return answer

    provider.respond = lambda call: "yes"
    assert cli(*RUN, on=Eval("e", questions(3), task, [same])).code == 3
    assert column("run", "same") == ["1", "", "1"]
    is_down = False
    assert cli(*RUN, on=Eval("e", questions(3), task, [same])).code == 0
    assert (column("run", "same"), len(provider.calls)) == (["1"] * 3, 3)


def test_first_trials_that_all_crash_alike_stop_the_run_and_keep_the_replies(cli, provider):
    async def with_typo(question):
        return (await complete(question)).txet

    provider.respond = lambda call: "yes"
    command = (*RUN, "--concurrency", 5)
    for _ in range(2):
        ran = cli(*command, on=Eval("e", questions(200), with_typo, [same]))
        assert (ran.code, "a bug in the task" in ran.out + ran.err, set(column("run", "same"))) == (3, True, {""})
        assert 10 <= len(provider.calls) <= 20
    assert cli(*command, on=Eval("e", questions(200), ask, [same])).code == 0
    assert len(provider.calls) == 200


def test_first_trials_that_crash_in_different_places_are_wrong_answers(cli, provider):
    async def task(question):
        if await ask(question) == "odd":
            raise ValueError("odd")
        raise ValueError("even")

    provider.respond = lambda call: "odd" if number_in(call) % 2 else "even"
    assert cli(*RUN, on=Eval("e", questions(12), task, [same])).code == 0
    assert column("run", "same") == ["0"] * 12


def test_a_limit_on_embeddings_does_not_push_the_app_into_its_fallback(cli, provider):
    client = openai.OpenAI(max_retries=0)

    def task(question):
        try:
            client.embeddings.create(model="text-embedding-3-small", input=question)
        except openai.RateLimitError:
            return "no context"
        return "yes"

    provider.limit = Limit(20)
    assert cli("--name", "run", on=Eval("e", questions(40), task, [same])).code == 0
    assert (column("run", "same"), provider.refused > 0) == (["1"] * 40, True)


def test_a_fallback_after_a_helper_models_failure_is_retried_and_then_unscored(cli, provider):
    client = openai.OpenAI()

    def task(question, model):
        with suppress(openai.InternalServerError):
            question = client.responses.create(model="gpt-4o-mini", input=question).output_text
        return client.responses.create(model=model, input=question).output_text

    def respond(call):
        if call.model == "gpt-4o":
            return "yes" if call.text == "rewritten" else "no"
        if number_in(call) == 1:
            return Fault(500, headers={"x-should-retry": "false"})
        return faults.pop() if number_in(call) == 2 and faults else "rewritten"

    faults, provider.respond = [Fault(500)], respond
    assert cli(*RUN, on=Eval("e", questions(3), task, [same])).code == 3
    assert column("run", "same") == ["1", "", "1"]
    assert "without a reply from gpt-4o-mini" in column("run", "error")[1]


def test_an_answer_from_the_providers_own_fallback_is_an_error_at_its_real_price(cli, provider):
    client, usage = anthropic.Anthropic(), {"input_tokens": 1_000_000, "output_tokens": 0}

    def task(question, model):
        fallbacks = {"fallbacks": [{"model": "claude-haiku-4-5"}]}
        turns = [{"role": "user", "content": question}]
        return client.messages.create(model=model, max_tokens=99, messages=turns, extra_body=fallbacks).content[-1].text

    usage["iterations"] = [usage | {"type": "fallback_message", "model": "claude-haiku-4-5"}]
    provider.respond = lambda call: Reply("yes", usage=usage, fields={"model": "claude-haiku-4-5"})
    assert cli("--model", "claude-sonnet-5-5", "--name", "run", on=Eval("e", questions(1), task, [same])).code == 3
    [row] = rows_of("run")
    assert (row["same"], "claude-haiku-4-5 answer in its place" in row["error"]) == ("", True)
    assert record_of("run")["models"][0]["cost_usd"] == pytest.approx(1)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_apps_own_endpoint_is_slowed_down_for_and_named(is_async, cli, provider):
    limit = Limit(30)
    provider.routes["/answer"] = lambda request: {"answer": "yes"} if limit.take(time.monotonic(), 0) else Fault(429)
    client = httpx2.Client(base_url=provider.url)

    def task(question):
        return client.post("/answer", json={"private": question}).raise_for_status().json()["answer"]

    async def async_task(question):
        async with httpx2.AsyncClient(base_url=provider.url, verify=False) as own:
            return (await own.post("/answer", json={"private": question})).raise_for_status().json()["answer"]

    ran = cli("--name", "run", on=Eval("e", questions(60), async_task if is_async else task, [same]))
    assert (ran.code, column("run", "same")) == (0, ["1"] * 60)
    host = provider.url.removeprefix("http://")
    use = record_of("run")["hosts"][host]
    assert (use["requests"], use["rate_limited"] > 0, use["failed"], host in ran.out) == (60, True, 0, True)
