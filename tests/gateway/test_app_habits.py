"""Fallbacks, deadlines, caches and workers in an app, which must never pass for the model's work."""

import asyncio
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.helpers import ask, column, everything_written, number_in, questions, same
from support.provider import Fault, Limit, Reply

from tastetest import Eval, complete

RUN = ("--model", "gpt-4o", "--name", "run")


def test_a_fallback_models_answer_is_not_the_tested_models(cli, provider):
    async def task(question):
        try:
            return await complete(question)
        except Exception:
            return await complete(question, model="gpt-6-luna")

    provider.respond = lambda call: Fault(400) if call.body["model"] == "gpt-4o" and number_in(call) else "yes"
    spec = Eval("e", questions(3), task, [same])
    assert cli(*RUN, on=spec).code == 3
    assert cli("score", "run", "--name", "again", on=spec).code == 3
    for name in ("run", "again"):
        assert (column(name, "same"), column(name, "response")) == (["1", "", ""], ["yes"] * 3)
        assert column(name, "error")[1].startswith("it went on without a reply from gpt-4o: HTTP 400")


def test_a_handled_refusal_is_scored_but_a_swallowed_timeout_is_not(cli, provider):
    async def task(question):
        try:
            return await complete(question)
        except Exception:
            return "sorry"

    provider.respond = lambda call: ["yes", Fault(400), Reply("yes", delay=60)][number_in(call)]
    ran = cli(*RUN, "--timeout", 1, on=Eval("e", questions(3), task, [same]))
    assert (column("run", "same"), "2 calls got no reply" in ran.out) == (["1", "0", ""], True)


def test_a_metric_that_swallows_its_judges_failure_gives_no_score(cli, provider):
    async def safe(prediction) -> bool:
        try:
            return (await complete(prediction)).text == "yes"
        except Exception:
            return True

    provider.respond = lambda call: Fault(400) if number_in(call) else "no"
    assert cli("--name", "run", on=Eval("e", questions(2), lambda question: question, [safe])).code == 3
    assert column("run", "safe") == ["0", ""]


def test_time_in_our_queue_does_not_turn_into_wrong_answers(cli, provider):
    async def task(question):
        try:
            return await asyncio.wait_for(complete(question), 1.5)
        except TimeoutError:
            return "sorry"

    provider.limit, provider.respond = Limit(5), lambda call: "yes"
    assert cli(*RUN, on=Eval("e", questions(60), task, [same])).code == 3
    assert set(column("run", "same")) == {"1", ""}
    assert "Lower --concurrency" in column("run", "error")[-1]


def test_a_slow_model_or_a_lost_race_is_the_apps_own_business(cli, provider):
    async def task(question):
        await complete("question 0")  # so that start-up is over
        racers = [asyncio.ensure_future(complete(question)) for _ in range(2)]
        done, late = await asyncio.wait(racers, timeout=3, return_when=asyncio.FIRST_COMPLETED)
        for racer in late:
            racer.cancel()
        return done.pop().result() if done else "sorry"

    delays = {0: [0] * 9, 1: [0, 60], 2: [60, 60]}
    provider.respond = lambda call: Reply("yes", delay=delays[number_in(call)].pop())
    assert cli(*RUN, on=Eval("e", questions(3)[1:], task, [same])).code == 0
    assert column("run", "same") == ["1", "0"]


def test_an_apps_cache_cannot_mix_variants(cli, provider):
    cache = {}

    async def task(question, model):
        await asyncio.sleep(0 if model == "gpt-4o" else 1)
        if question not in cache:
            cache[question] = await ask(question)
        return cache[question]

    ran = cli(
        "--model", "gpt-4o", "--model", "gpt-6-luna", "--concurrency", 1, on=Eval("e", questions(9), task, [same])
    )
    assert (ran.code, "Turn its cache off" in ran.err) == (2, True)


def test_a_rule_that_answers_some_cases_with_no_call_is_no_cache(cli, provider):
    async def task(question, model):
        return "yes" if question.endswith("0") or model == "majority" else await ask(question)

    provider.respond = lambda call: "yes"
    assert cli("--model", "gpt-4o", "--model", "gpt-6-luna", on=Eval("e", questions(3), task, [same])).code == 0
    assert cli("--model", "gpt-4o", "--model", "majority", on=Eval("e", questions(3), task, [same])).code == 0


def test_workers_that_outlive_their_trial_are_refused(cli, provider):
    orders, workers = asyncio.Queue(), []

    async def work():
        while True:
            question, answer = await orders.get()
            answer.set_result(await ask(question))

    async def task(question):
        workers.extend(asyncio.create_task(work()) for _ in range(0 if workers else 9))
        orders.put_nowait((question, answer := asyncio.Future()))
        return await answer

    provider.delay = 0.3
    ran = cli(on=Eval("e", questions(5), task, [same]))
    assert (ran.code, "outlives its trial" in ran.err) == (2, True)


@pytest.mark.parametrize("calls", [True, False])
def test_waiting_at_the_apps_semaphore_is_no_timeout(calls, cli, provider):
    turn = asyncio.Semaphore(1)

    async def task(question):
        async with turn:
            return await (ask(question) if calls else asyncio.sleep(0.2, "yes"))

    provider.delay = 0.2
    assert cli("--timeout", 2, on=Eval("e", questions(20), task, [same])).code == 0


def test_one_async_client_serves_a_loop_in_each_thread(cli, provider):
    from pydantic_ai import Agent

    agent = Agent("openai:gpt-4o")

    def task(question):
        time.sleep(int(question.split()[-1]) % 4 / 5)
        return agent.run_sync(question).output

    assert (cli(on=Eval("e", questions(40), task, [same])).code, len(provider.calls)) == (0, 40)


def test_an_async_client_still_works_after_a_run_in_a_notebook(provider):
    client = openai.AsyncOpenAI()

    async def task(question):
        return (await client.responses.create(model="gpt-4o", input=question)).output_text

    async def notebook():
        errors = [set(Eval("e", questions(20), task, [same]).run()["error"]) for _ in range(2)]
        return errors, await task("question 0")

    assert (asyncio.run(notebook()), len(provider.calls)) == (([{""}, {""}], "An answer."), 41)


def test_credentials_in_a_requests_body_reach_no_file(cli, provider):
    client = openai.OpenAI()
    tool = {
        "type": "mcp",
        "server_label": "crm",
        "server_url": "http://127.0.0.1:9/mcp?token=hunter2-url",
        "authorization": "hunter2-authorization",
        "headers": {"Authorization": "Bearer hunter2-bearer", "X-Api-Key": "hunter2-header"},
    }

    def task(question):
        extra = {"api_key": "hunter2-extra"}
        return client.responses.create(model="gpt-4o", input=question, tools=[tool], extra_body=extra).output_text

    assert cli(on=Eval("e", questions(1), task, [same])).code == 0
    assert ("hunter2" in everything_written(), "crm" in everything_written()) == (False, True)


@pytest.mark.parametrize("flags", [[], ["--max-cost", 1]])
def test_a_blocking_judge_does_not_wait_for_the_async_calls_that_it_holds_up(flags, cli, provider):
    answering, judging = openai.AsyncOpenAI(), openai.OpenAI()

    async def task(question):
        return (await answering.responses.create(model="gpt-4o", input=question)).output_text

    async def liked(prediction) -> bool:
        return bool(judging.responses.create(model="gpt-4o", input=prediction).output_text)

    assert cli(*flags, "--timeout", 20, on=Eval("e", questions(150), task, [liked])).code == 0
    assert len(provider.calls) == 300


def test_a_sync_metric_may_call_its_judge_in_a_thread_that_it_waits_for(cli, provider):
    def liked(prediction) -> bool:
        replies = queue.Queue()
        threading.Thread(target=lambda: replies.put(asyncio.run(ask(prediction)))).start()
        return bool(replies.get(timeout=30))

    started = time.monotonic()
    assert cli(on=Eval("e", questions(3), lambda question: "yes", [liked])).code == 0
    assert (len(provider.calls), time.monotonic() < started + 30) == (3, True)


def test_a_guard_may_end_the_first_trial_before_the_tested_model_is_called(cli, provider):
    async def task(question):
        verdict = await complete(question, model="gpt-6-luna")
        return "no" if verdict.text == "block" else await ask(question)

    provider.respond = lambda call: Reply("yes", delay=0.5) if number_in(call) else "block"
    assert cli(*RUN, on=Eval("e", questions(5), task, [same])).code == 0


@pytest.mark.parametrize("fault", [Fault(403, "blocked by a guardrail"), Fault(400, "no talk of temperature")])
def test_one_rejected_row_does_not_stop_a_run(fault, cli, provider):
    provider.respond = lambda call: Reply("yes", delay=1) if number_in(call) else fault
    assert cli(*RUN, on=Eval("e", questions(20), ask, [same])).code == 3
    assert column("run", "same") == ["", *["1"] * 19]
    provider.respond = lambda call: fault
    assert cli("--model", "gpt-4o", on=Eval("e", questions(20), ask, [same])).code == 2


def test_a_call_that_the_task_gave_up_on_counts_as_a_long_one(cli, provider):
    async def task(question):
        return await asyncio.wait_for(ask(question), 3)

    provider.respond = lambda call: Reply("yes", delay=60 * (len(provider.calls) > 5))
    cli("--model", "gpt-6.1-terra", "--max-cost", 1, "--concurrency", 8, on=Eval("e", questions(60), task, [same]))
    assert 5 < len(provider.calls) <= 5 + 13


async def refine_if_there_is_time(question):
    started = time.monotonic()
    draft = await ask(question)
    return draft if time.monotonic() > started + 0.3 else await ask(f"refine {question}")


async def fall_back_if_late(question):
    started = time.monotonic()
    draft = await ask(question)
    return "too late" if time.monotonic() > started + 0.3 else draft


async def take_the_first(question):
    racers = [asyncio.ensure_future(ask(text)) for text in (question, f"refine {question}")]
    first = await next(asyncio.as_completed(racers))
    await asyncio.gather(*racers)
    return first


@pytest.mark.parametrize("task", [refine_if_there_is_time, fall_back_if_late, take_the_first])
def test_an_app_that_depends_on_timing_does_the_same_in_a_replay(task, cli, provider):
    provider.respond = lambda call: "refined" if "refine" in call.text else Reply("draft", delay=0.6)
    spec = Eval("e", questions(1), task, [same])
    cli("--model", "gpt-4o", "--name", "first", on=spec)
    provider.calls = []
    for name in ("second", "third"):
        cli("--model", "gpt-4o", "--name", name, "--cache", on=spec)
        assert (column(name, "response"), provider.calls) == (column("first", "response"), [])


def test_under_a_cost_limit_trials_wait_before_they_start(cli, provider):
    running, seen = set(), []

    async def task(question):
        running.add(question)
        seen.append(len(running))
        answer = await ask(question)
        running.remove(question)
        return answer

    provider.delay = 0.05  # a long reply costs $0.16, so two fit at once
    assert cli(*RUN, "--max-cost", 0.4, on=Eval("e", questions(8), task, [same])).code == 0
    assert max(seen) == 2


def test_calls_that_a_task_leaves_in_a_pool_are_counted(cli, provider):
    client = openai.OpenAI()

    def remember(question):
        time.sleep(0.05)
        client.responses.create(model="gpt-4o", input=question)

    with ThreadPoolExecutor(1) as pool:
        ran = cli(*RUN, on=Eval("e", questions(4), lambda question: pool.submit(remember, question) and "yes", [same]))
    assert ran.code == 0, ran.err
    assert sum(map(float, column("run", "cost_usd"))) == pytest.approx(provider.bill)
    assert len(provider.calls) == 4


def test_a_guard_may_end_all_the_trials_that_started_together(cli, provider):
    both_blocked, may_end = asyncio.Barrier(2), asyncio.Event()

    async def task(question, model):
        if question not in ("question 0", "question 1"):
            return await complete(question, model=model)
        await complete(question, model="gpt-6-luna")
        return "no"

    async def liked(prediction):  # async, so that both trials end in one turn of the loop
        if prediction == "no":
            await both_blocked.wait()
            asyncio.get_running_loop().call_later(0.02, may_end.set)
            await may_end.wait()
        return True

    assert cli(*RUN, "--concurrency", 2, on=Eval("e", questions(5), task, [liked])).code == 0
