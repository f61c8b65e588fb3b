"""Rare ways to reuse a wrong reply, pay twice, pass the cost limit or store a key."""

import asyncio
from contextlib import suppress
from pathlib import Path

import openai
import pytest
from support.helpers import ask, column, everything_written, number_in, questions, same
from support.provider import KEY, Fault, Reply

from tastetest import Eval, complete


def chat(client, question, model="gpt-4o", **settings):
    turns = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=model, messages=turns, **settings).choices[0].message.content


def test_an_own_clients_reply_is_not_reused_for_another_deployment_on_the_same_host(cli, provider):
    for name in ("first", "second"):
        provider.respond = lambda call, name=name: name
        client = openai.OpenAI(base_url=f"{provider.url}/deployments/{name}")
        spec = Eval("e", questions(1), lambda question, client=client: chat(client, question), [same])
        assert cli("--cache", "--name", name, on=spec).code == 0
        assert column(name, "response") == [name]


def test_a_key_that_a_reply_echoes_reaches_no_file(cli, provider):
    client = openai.OpenAI()
    provider.respond = lambda call: f"you sent {call.headers['authorization']}"
    assert cli("--name", "run", on=Eval("e", questions(1), lambda question: chat(client, question), [same])).code == 0
    assert column("run", "response")[0].startswith("you sent Bearer <")
    assert KEY not in everything_written()


def test_the_reply_to_a_tasks_second_try_is_replayed_without_the_first(cli, provider):
    client, replies = openai.OpenAI(), ["yes", Fault(400)]
    provider.respond = lambda call: replies.pop() if replies else "paid again"

    def task(question):
        with suppress(openai.BadRequestError):
            return chat(client, question)
        return chat(client, question)

    for name in ("first", "second"):
        assert cli("--cache", "--name", name, on=Eval("e", questions(1), task, [same])).code == 0
    assert (column("second", "response"), len(provider.calls)) == (["yes"], 2)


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


def test_a_line_cut_short_does_not_swallow_the_next_runs_start(cli, provider):
    provider.respond = lambda call: Fault(400) if number_in(call) == 1 else "yes"
    command, spec = ("--model", "gpt-4o"), Eval("e", questions(2), ask, [same])
    assert cli(*command, on=spec).code == 3
    (journal,) = Path("logs").glob("*.unfinished.jsonl")
    with journal.open("ab") as file:
        file.write(b'{"kind": "call", "key": "cut", "at": 1, "response": {"content": "hal')

    assert cli(*command, on=spec).code == 3
    assert sum(line.startswith('{"kind": "start"') for line in journal.read_text().splitlines()) == 2
    assert sorted(map(number_in, provider.calls)) == [0, 1, 1]


def test_resume_does_not_reuse_the_answer_to_a_question_that_was_edited(cli):
    def task(question):
        if question == "broken":
            raise ValueError(question)
        return question

    for flags, asked in (([], ("old", "broken")), (["--resume"], ("new", "mended"))):
        cases = [{"id": number, "question": question, "expected": "yes"} for number, question in enumerate(asked)]
        cli("--name", "run", *flags, on=Eval("e", cases, task, [same]))
    assert column("run", "response") == ["new", "mended"]


def test_max_cost_reserves_for_every_choice(cli, provider):
    client = openai.OpenAI()
    provider.respond = lambda call: Reply("yes", delay=0.2, usage={"prompt_tokens": 10, "completion_tokens": 10_000})

    def task(question):
        return chat(client, question, n=10, max_tokens=1000)

    assert cli("--max-cost", 0.35, "--name", "run", on=Eval("e", questions(40), task, [same])).code == 3
    assert sum(float(cost) for cost in column("run", "cost_usd") if cost) == pytest.approx(0.3, abs=0.01)
