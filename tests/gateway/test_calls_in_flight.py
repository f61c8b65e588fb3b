"""Calls that are still in flight count towards the cost and its limit."""

import asyncio

import openai
import pytest
from support.helpers import column, questions, same
from support.provider import Reply

from tastetest import Eval, complete


def chat(client, question, model="gpt-4o", **settings):
    turns = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=model, messages=turns, **settings).choices[0].message.content


def test_a_call_still_in_flight_when_the_task_returns_is_costed(cli, provider):
    usage, left_running = {"prompt_tokens": 1000, "completion_tokens": 0}, []
    provider.respond = lambda call: Reply("yes", delay=0.5 if call.text == "slow" else 0, usage=usage)

    async def task(question):
        left_running.append(asyncio.create_task(complete("slow")))
        await asyncio.sleep(0)
        return (await complete(question)).text

    assert cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(1), task, [same])).code == 0
    assert column("run", "input_tokens") == ["2000"]


def test_a_call_that_the_task_cancels_counts_against_max_cost(cli, provider):
    provider.respond = lambda call: Reply("late", delay=60)

    async def task(question):
        return (await asyncio.wait_for(complete(question), 0.3)).text

    ran = cli(
        "--model", "gpt-6.1-terra", "--max-cost", 0.2, "--concurrency", 1, on=Eval("e", questions(8), task, [same])
    )
    assert ("cost limit" in ran.err, 0 < len(provider.calls) <= 3) == (True, True)


def test_max_cost_reserves_for_every_choice(cli, provider):
    client = openai.OpenAI()
    provider.respond = lambda call: Reply("yes", delay=0.2, usage={"prompt_tokens": 10, "completion_tokens": 10_000})

    def task(question):
        return chat(client, question, n=10, max_tokens=1000)

    assert cli("--max-cost", 0.35, "--name", "run", on=Eval("e", questions(40), task, [same])).code == 3
    assert sum(float(cost) for cost in column("run", "cost_usd") if cost) == pytest.approx(0.3, abs=0.01)
