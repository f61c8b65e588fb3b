"""An outcome is never drawn again because it was bad. Only a failure outside the app is retried."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import anthropic
import httpx2
import openai
import pytest
from support.helpers import ask, column, number_in, questions, record_of, rows_of, same
from support.provider import Fault, Limit, Reply

from tastetest import Eval, complete
from tastetest.gateway.throttle import Throttle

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

    provider.limit = Limit(4, headers=False)
    assert cli("--name", "run", on=Eval("e", questions(10), task, [same])).code == 0
    assert (column("run", "same"), provider.refused > 0) == (["1"] * 10, True)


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


def test_another_inputs_embedding_does_not_make_up_for_one_that_failed(cli, provider):
    client = openai.OpenAI()

    def task(question):
        client.embeddings.create(model="text-embedding-3-small", input="the document")
        with suppress(openai.InternalServerError):
            client.embeddings.create(model="text-embedding-3-small", input=question)
        return "no context"

    provider.respond = lambda call: "" if call.text == "the document" else Fault(headers={"x-should-retry": "false"})
    assert (cli("--name", "run", on=Eval("e", questions(1), task, [same])).code, column("run", "same")) == (3, [""])


@pytest.mark.parametrize("how", ["cause", "context"])
def test_an_outside_cause_is_found_behind_the_apps_own_error(how, cli, provider):
    async def task(question):
        answer = await ask(question)
        if question.endswith("0"):
            return answer
        if how == "cause":
            raise LookupError("no such order") from ConnectionResetError()
        try:
            raise ConnectionResetError
        except OSError:
            raise LookupError("no such order")  # noqa: B904

    provider.respond = lambda call: "yes"
    assert cli(*RUN, on=Eval("e", questions(2), task, [same])).code == 3
    assert column("run", "same") == ["1", ""]


def test_a_fallback_after_429s_that_do_not_end_is_unscored(cli, provider):
    client, refusals = httpx2.Client(base_url=provider.url), [Fault(429, headers={"retry-after": "3600"})]
    provider.routes["/search"] = lambda request: refusals[0]

    def task(question):
        return "yes" if client.get("/search").is_success else "no context"

    assert (cli("--name", "run", on=Eval("e", questions(1), task, [same])).code, column("run", "same")) == (3, [""])
    assert "HTTP 429" in column("run", "error")[0]


def test_a_resume_keeps_a_crash_on_the_answer_of_the_apps_own_endpoint(cli, provider):
    client, answers = httpx2.Client(base_url=provider.url), {"0": Fault(503), "1": {}, "2": {"answer": "yes"}}
    provider.routes["/answer"] = lambda request: answers[request.query["row"]]

    def task(question):
        return client.get("/answer", params={"row": question[-1]}).raise_for_status().json()["answer"]

    spec = Eval("e", questions(3), task, [same])
    assert (cli("--name", "run", on=spec).code, column("run", "same")) == (3, ["", "0", "1"])
    answers = {row: {"answer": "yes"} for row in answers}
    assert (cli("--name", "run", "--resume", on=spec).code, column("run", "same")) == (0, ["1", "0", "1"])


def test_the_throttle_gives_up_on_endless_429s_until_a_request_passes():
    throttle, now = Throttle(), 0.0
    while not throttle.has_given_up:
        assert now < 100
        while wait := throttle.enter(now):
            now += wait + 1e-6
        throttle.leave()
        throttle.refused(now, now, None)
    assert (now > 60, throttle.enter(now)) == (True, 0)
    throttle.passed()
    assert not throttle.has_given_up


def test_the_whole_tasks_time_takes_in_a_step_that_calls_no_model(cli, provider):
    async def task(question):
        await asyncio.sleep(0.3)
        return await ask(question)

    ran = cli(*RUN, on=Eval("e", questions(1), task, [same]))
    assert float(ran.out.partition("whole task p50 ")[2].split()[0]) >= 0.29


@pytest.mark.parametrize("way", ["crashes", "falls back", "complete"])
def test_an_error_about_what_the_model_wrote_is_not_drawn_again(way, cli, provider):
    client = openai.OpenAI()

    def task(question, model):
        with suppress(openai.BadRequestError if way == "falls back" else ()):
            return client.responses.create(model=model, input=question).output_text
        return "no"

    provider.respond = lambda call: "yes" if len(provider.calls) % 2 else Fault(400, code="tool_use_failed")
    spec = Eval("e", questions(6), ask if way == "complete" else task, [same])
    for name in ("run", "again"):
        assert cli("--model", "gpt-4o", "--cache", "--name", name, on=spec).code == 0
        assert (sorted(column(name, "same")), len(provider.calls)) == (list("000111"), 6)


def test_another_model_may_not_answer_in_place_of_one_that_refused(cli, provider):
    client = openai.OpenAI()

    def task(question, model):
        with suppress(openai.BadRequestError):
            return client.responses.create(model=model, input=question).output_text
        return client.responses.create(model="gpt-4o-mini", input=question).output_text

    provider.respond = lambda call: Fault(400, code="content_filter") if call.model == "gpt-4o" else "yes"
    assert (cli(*RUN, on=Eval("e", questions(1), task, [same])).code, column("run", "same")) == (3, [""])


def test_the_apps_own_status_or_an_ignored_failure_does_not_excuse_a_crash(cli, provider):
    class HTTPException(Exception):
        status_code = 500

    async def task(question):
        async with httpx2.AsyncClient(verify=False) as client:
            await client.post(f"{provider.url}/telemetry")
        if await ask(question) != "yes":
            raise HTTPException("bad output")
        return "yes"

    provider.routes["/telemetry"] = lambda request: Fault(401)
    provider.respond = lambda call: "yes" if number_in(call) else "oops"
    assert (cli(*RUN, on=Eval("e", questions(2), task, [same])).code, column("run", "same")) == (0, ["0", "1"])


def test_a_later_step_with_the_same_model_does_not_make_up_for_one_that_failed(cli, provider):
    async def task(question):
        with suppress(Exception):
            question = await ask(f"rewrite {question}")
        return await ask(question)

    provider.respond = lambda call: Fault(headers={"x-should-retry": "false"}) if "rewrite" in call.text else "no"
    assert (cli(*RUN, on=Eval("e", questions(1), task, [same])).code, column("run", "same")) == (3, [""])
