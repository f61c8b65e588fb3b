"""Calls that the user's code makes with the official SDKs, or with a framework over them."""

import asyncio
import json
import multiprocessing.pool
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import httpx2
import openai
import pytest
from support.helpers import (
    ROOT,
    column,
    discount_cases,
    discount_reply,
    everything_written,
    number_in,
    posix_only,
    questions,
    record_of,
    rows_of,
    same,
    wait_until,
)
from support.provider import KEY, Fault, Limit, Reply

from tastetest import Eval, complete

CLAUDE = "claude-sonnet-5-5"


def turns(question):
    return [{"role": "user", "content": question}]


def chat(client, question, model="gpt-4o"):
    return client.chat.completions.create(model=model, messages=turns(question)).choices[0].message.content


def make_task(kind):
    """A task with its own client, which is built before the run as an application's is."""
    gpt, claude = openai.OpenAI(), anthropic.Anthropic()
    async_gpt, async_claude = openai.AsyncOpenAI(), anthropic.AsyncAnthropic()
    usage = {"stream": True, "stream_options": {"include_usage": True}}

    def chat_stream(question):
        chunks = gpt.chat.completions.create(model="gpt-4o", messages=turns(question), **usage)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def responses_stream(question):
        with gpt.responses.stream(model="gpt-4o", input=question) as stream:
            return stream.get_final_response().output_text

    def messages_stream(question):
        with claude.messages.stream(model=CLAUDE, max_tokens=99, messages=turns(question)) as stream:
            return "".join(stream.text_stream)

    async def chat_async(question):
        return (
            (await async_gpt.chat.completions.create(model="gpt-4o", messages=turns(question)))
            .choices[0]
            .message.content
        )

    async def chat_on_aiohttp(question):
        async with openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient()) as client:
            return (
                (await client.chat.completions.create(model="gpt-4o", messages=turns(question)))
                .choices[0]
                .message.content
            )

    async def messages_async_stream(question):
        async with async_claude.messages.stream(model=CLAUDE, max_tokens=99, messages=turns(question)) as stream:
            return await stream.get_final_text()

    async def sync_client_in_async_task(question):
        return chat(gpt, question)

    async def in_to_thread(question):
        return await asyncio.to_thread(chat, gpt, question)

    def in_plain_thread(question):
        answers = []
        thread = threading.Thread(target=lambda: answers.append(chat(gpt, question)))
        thread.start()
        thread.join()
        return answers[0]

    pool, older = ThreadPoolExecutor(3), openai.OpenAI(http_client=httpx.Client())
    return {
        "chat": lambda question: chat(gpt, question),
        "responses": lambda question: gpt.responses.create(model="gpt-4o", input=question).output_text,
        "messages": lambda question: (
            claude.messages.create(model=CLAUDE, max_tokens=99, messages=turns(question)).content[-1].text
        ),
        "in_pool": lambda question: pool.submit(chat, gpt, question).result(),
        "own_loop": lambda question: asyncio.run(chat_on_aiohttp(question)),
        "on_httpx": lambda question: chat(older, question),
        **locals(),
    }[kind]


KINDS = (
    "chat responses messages chat_stream responses_stream messages_stream chat_async chat_on_aiohttp "
    "messages_async_stream sync_client_in_async_task in_to_thread in_plain_thread in_pool own_loop on_httpx"
)


@pytest.mark.parametrize("kind", KINDS.split())
def test_a_call_is_retried_costed_recorded_and_replayed(kind, cli, provider):
    faults = {2: Fault(500), 3: Fault(0)}
    provider.gzip = True
    provider.respond = lambda call: faults.pop(number_in(call), f"the answer to {call.text}")
    assert cli("--name", "first", on=Eval("e", questions(6), make_task(kind), [same])).code == 0
    assert column("first", "response") == [f"the answer to question {n}" for n in range(6)]
    assert set(column("first", "model")) == {CLAUDE if "messages" in kind else "gpt-4o"}
    assert all(float(cost) > 0 for cost in column("first", "cost_usd"))
    assert (len(provider.calls), "steps" in rows_of("first")[0]) == (8, False)

    ran = cli("--name", "second", "--cache", on=Eval("e", questions(6), make_task(kind), [same]))
    assert (rows_of("second"), len(provider.calls)) == (rows_of("first"), 8)
    assert (record_of("second")["replayed"], "6 of 6 replies were replayed" in ran.out) == (6, True)
    assert KEY not in everything_written()


def test_the_request_is_sent_as_it_was_written(cli, provider):
    client = openai.OpenAI(default_headers={"x-team": "billing"})

    def task(question):
        raw = client.chat.completions.with_raw_response.create(
            model="gpt-4o", messages=turns(f"é {question}"), seed=3, extra_body={"odd": [1]}
        )
        return raw.parse().choices[0].message.content

    task("question 0")
    cli(on=Eval("e", questions(1), task, [same]))
    alone, in_run = provider.calls
    assert (in_run.raw, dict(in_run.headers)) == (alone.raw, dict(alone.headers))


def test_a_header_that_could_change_the_reply_is_part_of_the_request(cli, provider):
    counts = []
    for headers in (
        {"x-portkey-config": "a", "x-request-id": "1"},
        {"x-portkey-config": "a", "x-request-id": "2"},
        {"x-portkey-config": "b"},
    ):
        client = openai.OpenAI(default_headers=headers)
        cli("--cache", on=Eval("e", questions(1), lambda question, client=client: chat(client, question), [same]))
        counts.append(len(provider.calls))
    assert counts == [1, 1, 2]


@pytest.mark.parametrize("kind", ["chat", "messages", "chat_async"])
@pytest.mark.usefixtures("no_backoff")
def test_the_sdks_own_errors_come_back_and_its_retries_do_not_multiply_ours(kind, cli, provider):
    replies = [Fault(400, "too long"), Fault(500), Reply("late", delay=60), "yes"]
    provider.respond = lambda call: replies[number_in(call)]
    assert cli("--name", "run", "--timeout", 3, on=Eval("e", questions(4), make_task(kind), [same])).code == 3
    kinds = [error.partition(":")[0] for error in column("run", "error")]
    assert kinds == ["BadRequestError", "InternalServerError", "APITimeoutError", ""]
    assert Counter(map(number_in, provider.calls)) == {0: 1, 1: 8, 2: 3, 3: 1}


def test_a_rejected_key_stops_the_run_unless_the_app_has_another_way(cli, provider):
    client = openai.OpenAI()

    def task(question):
        for model in ("gpt-4o", "gpt-6-luna"):
            try:
                return chat(client, question, model)
            except openai.AuthenticationError:
                continue
        return "sorry"

    provider.respond = lambda call: Fault(401) if call.body["model"] == "gpt-4o" else "yes"
    assert cli("--name", "run", on=Eval("e", questions(3), task, [same])).code == 0
    assert [(use["model"], use["failed"]) for use in record_of("run")["models"]] == [("gpt-4o", 3), ("gpt-6-luna", 0)]
    provider.respond = lambda call: Fault(401)
    ran = cli(on=Eval("e", questions(3), task, [same]))
    assert (ran.code, "key was rejected" in ran.err) == (2, True)


def test_own_calls_are_paced(cli, provider):
    provider.limit, provider.delay = Limit(50), 0.2
    assert cli(on=Eval("e", questions(300), make_task("chat"), [same])).code == 0
    assert (len(provider.calls), provider.refused < 60) == (300, True)


def test_other_traffic_is_untouched_and_every_wrapper_is_removed(cli, provider):
    def methods():
        senders = [client.send for library in (httpx, httpx2) for client in (library.Client, library.AsyncClient)]
        return [*senders, ThreadPoolExecutor.submit, threading.Thread.start]

    def task(question):
        assert httpx2.post(f"{provider.url}/v1/messages/other", json={"model": "m", "messages": []}).status_code == 404
        return httpx2.post(f"{provider.url}/other", json={"model": "m", "messages": []}).status_code

    before = methods()
    assert cli("--name", "run", on=Eval("e", questions(2), task, [same])).code == 0
    assert (len(provider.others), column("run", "model"), record_of("run")["models"]) == (2, ["", ""], [])
    provider.respond = lambda call: Fault(401)
    assert cli(on=Eval("e", questions(2), make_task("chat"), [same])).code == 2
    # The wrappers go when the last thread that a run left behind has ended.
    wait_until(lambda: methods() == before or not any(hasattr(method, "__wrapped__") for method in methods()))


@pytest.mark.parametrize("kind", ["chat", "responses", "messages", "chat_async"])
def test_own_calls_go_into_one_batch_at_half_price(kind, cli, provider):
    provider.respond = lambda call: call.text
    assert cli("--batch", "--name", "batched", on=Eval("e", questions(100), make_task(kind), [same])).code == 0
    assert (len(provider.batches), {call.batched for call in provider.calls}) == (1, {True})
    cli("--name", "direct", on=Eval("e", questions(100), make_task(kind), [same]))
    assert column("batched", "response") == column("direct", "response")
    costs = [sum(map(float, column(name, "cost_usd"))) for name in ("batched", "direct")]
    assert costs[0] == pytest.approx(costs[1] / 2)


@pytest.mark.parametrize(("kind", "said"), [("chat_stream", "streamed"), ("sync_client_in_async_task", "plain `def`")])
def test_what_cannot_be_batched_is_refused(kind, said, cli, provider):
    ran = cli("--batch", on=Eval("e", questions(5), make_task(kind), [same]))
    assert (ran.code, said in ran.err, provider.calls) == (2, True, [])


@pytest.mark.parametrize("kind", ["chat", "in_pool", "messages_async_stream"])
def test_max_cost_and_estimate_hold_for_own_calls(kind, cli, provider):
    provider.respond = lambda call: "word " * 80
    ran = cli("--estimate", on=Eval("e", questions(300), make_task(kind), [same]))
    assert ("About 300 calls" in ran.out, provider.calls) == (True, [])
    assert cli("--max-cost", 0.02, "--name", "run", on=Eval("e", questions(300), make_task(kind), [same])).code == 3
    paid = [float(cost) for cost in column("run", "cost_usd") if cost]
    assert (len(paid), 0.015 < sum(paid) <= 0.02) == (len(provider.calls), True)


def test_complete_in_the_tasks_own_pool_belongs_to_the_trial(cli, provider):
    def task(question):
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: asyncio.run(complete(question))).result()

    spec = Eval("e", questions(4), task, [same])
    assert "About 4 calls" in cli("--model", "gpt-6.1-terra", "--estimate", on=spec).out
    assert cli("--model", "gpt-6.1-terra", "--name", "run", on=spec).code == 0
    assert [call.body["model"] for call in provider.calls] == column("run", "model") == ["gpt-6.1-terra"] * 4


@pytest.mark.parametrize("own_client", [True, False])
def test_a_call_that_belongs_to_no_trial_is_refused(own_client, cli, provider):
    client = openai.OpenAI()

    def work(question):
        try:
            return chat(client, question) if own_client else asyncio.run(complete(question))
        except BaseException:
            return "swallowed"

    with multiprocessing.pool.ThreadPool(2) as pool:
        ran = cli(on=Eval("e", questions(1), lambda question: pool.apply(work, [question]), [same]))
    assert (ran.code, "copy_context" in ran.err, provider.calls) == (2, True, [])


@pytest.mark.parametrize("is_async", [True, False])
def test_a_metric_that_imports_complete_late_is_the_judge(is_async, cli, provider):
    async def in_async(prediction) -> bool:
        from tastetest import complete as late

        return (await late(prediction)).text == "An answer."

    def in_sync(prediction) -> bool:
        return asyncio.run(in_async(prediction))

    async def task(question):
        return await getattr(__import__("tastetest"), "comp" + "lete")(question)

    spec = Eval("e", questions(500), task, [in_async if is_async else in_sync])
    command = ("--model", "gpt-4o", "--judge-model", "gpt-6.1-terra", "--batch")
    assert "About 1,000 calls" in cli(*command, "--estimate", on=spec).out
    assert cli(*command, "--name", "run", on=spec).code == 0
    assert [batch["size"] for batch in provider.batches.values()] == [500, 500]
    assert set(column("run", "judge_model")) == {provider.calls[-1].body["model"]} == {"gpt-6.1-terra"}


def test_a_hard_coded_model_stops_the_run(cli, provider):
    client = openai.OpenAI()
    spec = Eval("e", questions(500), lambda question, model: chat(client, question), [same])
    ran = cli("--model", "gpt-6-luna", "--model", "gpt-6.1-terra", on=spec)
    assert (ran.code, "is never called" in ran.err, "gpt-4o" in ran.err) == (2, True, True), ran.err
    assert (len(provider.calls) < 130, list(Path("experiments").iterdir())) == (True, [])
    assert cli("--model", "openai/gpt-4o", "--limit", 2, on=spec).code == 0


def test_a_hard_coded_judge_is_recorded_and_cannot_be_overruled(cli, provider):
    client = openai.OpenAI()

    def liked(prediction) -> bool:
        return bool(chat(client, prediction))

    spec = Eval("e", questions(2), lambda question: "yes", [liked])
    assert cli("--name", "run", on=spec).code == 0
    assert (column("run", "judge_model"), record_of("run")["metrics"]["liked"]["judge_model"]) == (
        ["gpt-4o"] * 2,
        "gpt-4o",
    )
    ran = cli("--judge-model", "gpt-6-luna", on=spec)
    assert (ran.code, "is never called" in ran.err) == (2, True)


def test_a_second_model_is_shown_apart(cli, provider):
    async def task(question):
        return await complete((await complete(question, model="gpt-4o")).text)

    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    provider.respond = lambda call: Reply("yes", usage=usage if call.body["model"] == "gpt-4o" else None)
    ran = cli("--model", CLAUDE, "--name", "run", on=Eval("e", questions(2), task, [same]))
    row = rows_of("run")[0]
    assert (row["model"], row["other_model"], row["other_cost_usd"], row["steps"]) == (CLAUDE, "gpt-4o", "0.0025", "2")
    assert int(row["input_tokens"]) < 1000
    assert [(use["model"], use["purpose"], use["calls"]) for use in record_of("run")["models"]] == [
        ("gpt-4o", "other", 2),
        (CLAUDE, "tested", 2),
    ]
    assert ("gpt-4o" in ran.out, "$0.0050" in ran.out) == (True, True)


def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


def on_langchain():
    pytest.importorskip("langchain")
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def ask(question):
        # A model of its own, since LangChain's can fail if several threads make its first call at once.
        agent = create_agent(ChatOpenAI(model="gpt-4o"), [weather])
        return agent.invoke({"messages": turns(question)})["messages"][-1].content

    return ask


def on_pydantic_ai():
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent

    agent = Agent(f"anthropic:{CLAUDE}", tools=[weather], model_settings={"max_tokens": 99})

    async def task(question):
        return (await agent.run(question)).output

    return task


def on_openai_agents():
    agents = pytest.importorskip("agents")
    model = agents.OpenAIResponsesModel("gpt-4o", openai.AsyncOpenAI())
    agent = agents.Agent(name="forecaster", model=model, tools=[agents.function_tool(weather)])

    async def task(question):
        return (await agents.Runner.run(agent, question)).final_output

    return task


@pytest.mark.parametrize("framework", [on_langchain, on_pydantic_ai, on_openai_agents])
def test_an_agent_on_a_framework_is_recorded_and_replayed(framework, cli, provider):
    provider.respond = lambda call: (
        call.text if "sunny" in call.text else Reply(tool_calls=[("weather", {"city": call.text})])
    )
    assert cli("--name", "first", on=Eval("e", questions(5), framework(), [same])).code == 0
    assert column("first", "response") == [f"sunny in question {n}" for n in range(5)]
    assert (column("first", "steps"), all(column("first", "cost_usd"))) == (["2"] * 5, True)
    trial = json.loads(Path("experiments/first.calls.jsonl").read_text().splitlines()[-1])
    assert trial["calls"][0]["reply"]["tool_calls"][0]["name"] == "weather"

    assert cli("--name", "second", "--cache", on=Eval("e", questions(5), framework(), [same])).code == 0
    assert (rows_of("second"), len(provider.calls)) == (rows_of("first"), 10)


@pytest.mark.parametrize("address", ["http://{host}/v1?api-key=hunter2hunter2", "http://me:hunter2hunter2@{host}/v1"])
@pytest.mark.parametrize("own_client", [True, False])
def test_credentials_in_an_address_reach_no_file(address, own_client, cli, provider, monkeypatch):
    url = address.format(host=provider.url.removeprefix("http://"))
    base, _, query = url.partition("?")
    client = openai.OpenAI(base_url=base, default_query=dict([query.split("=")]) if query else None)
    if not own_client:
        monkeypatch.setenv("OPENAI_BASE_URL", url)

    async def task(question):
        return (
            f"{await asyncio.to_thread(chat, client, question) if own_client else await complete(question)} from {url}"
        )

    said = ""
    for reply, code in (("yes", 0), (Fault(400, f"bad request to {url}"), 3), (Fault(404, url), 2)):
        provider.respond = lambda call, reply=reply: reply
        ran = cli("--model", "gpt-4o", "--fresh", on=Eval("e", questions(2), task, [same]))
        assert ran.code == code
        said += ran.out + ran.err
    assert "hunter2" not in said + everything_written()


def test_a_key_in_an_answer_a_prompt_or_a_reason_reaches_no_file(cli, provider):
    own_key = "sk-only-in-the-code-123456"
    client = openai.OpenAI(api_key=own_key)

    def task(question):
        try:
            chat(client, f"{KEY} {question}")
        except openai.BadRequestError as error:
            return {"response": error, "debug": [KEY]}

    def leaky(prediction):
        return 1, KEY

    provider.respond = lambda call: Fault(400, call.headers["authorization"])
    ran = cli("--name", "run", on=Eval("e", questions(2), task, [leaky]))
    assert (ran.code, "Bearer <masked:" in column("run", "response")[0]) == (0, True)
    assert not any(key in ran.out + ran.err + everything_written() for key in (KEY, own_key))


def test_a_setting_that_is_no_secret_is_left_in_an_answer(cli, monkeypatch):
    for name, value in (
        ("RESULT_KEY", "discount_percentage"),
        ("MAX_TOKENS", "100000000"),
        ("DB_PASSWORD", "postgres"),
    ):
        monkeypatch.setenv(name, value)
    answer = "discount_percentage 100000000 postgres"
    cli("--name", "run", on=Eval("e", questions(1), lambda question: answer, [same]))
    assert column("run", "response") == [answer]


@posix_only
def test_after_a_kill_an_app_pays_again_only_for_what_was_in_flight(spawn, provider, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    command, app = ("--dataset", discount_cases(60), "--name", "run"), ROOT / "benchmarks/own_client_evals.py"
    provider.respond = lambda call: Reply(discount_reply(15), delay=600 * (number_in(call) >= 40))
    process = spawn(*command, script=app)
    wait_until(lambda: sum(path.read_text().count('"call"') for path in Path().glob("logs/*.jsonl")) == 40)
    process.kill()
    process.wait()
    provider.respond, provider.calls = lambda call: discount_reply(15), []
    assert spawn(*command, script=app).wait() == 0
    assert (sorted(map(number_in, provider.calls)), column("run", "right")) == (list(range(40, 60)), ["1"] * 60)
    tokens = [sum(map(int, column("run", f"{side}_tokens"))) for side in ("input", "output")]
    assert sum(map(float, column("run", "cost_usd"))) == pytest.approx(tokens[0] * 2.5e-6 + tokens[1] * 1e-5)


def test_a_thread_that_outlives_its_run_makes_no_call(provider):
    run_ended, done = threading.Event(), threading.Event()

    def late(question: str) -> None:
        run_ended.wait(30)
        try:
            openai.OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": question}])
        finally:
            done.set()

    Eval("e", questions(1), late, [same]).run(timeout=0.1)
    run_ended.set()
    assert done.wait(30) and not provider.calls
