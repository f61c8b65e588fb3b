"""What a repeated command reuses, and what it asks for again."""

import json
import os
import re
import string
import time
import tracemalloc
from pathlib import Path

import openai
import pytest
from support.helpers import ask, column, number_in, questions, record_of, same
from support.provider import Fault, Reply

from tastetest import Eval, complete

RUN = ("--model", "gpt-4o", "--name", "run")
DAY = 24 * 3600


def all_but_row_0(answer):
    return lambda call: answer(call) if number_in(call) else Fault(400)


def test_a_broken_prompt_is_noticed_wherever_it_is_kept(cli, provider):
    client, prompts = openai.OpenAI(), {"now": string.Template("good $question")}

    def task(question):
        messages = [{"role": "user", "content": prompts["now"].substitute(question=question)}]
        return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content

    provider.respond = all_but_row_0(lambda call: "yes")
    spec = Eval("e", questions(100), task, [same])
    assert cli("--name", "run", on=spec).code == 3
    prompts["now"], provider.calls, provider.respond = string.Template("broken $question"), [], lambda call: "no"
    assert cli("--name", "run", on=spec).code == 0
    assert (len(provider.calls), set(column("run", "same"))) == (100, {"0"})
    assert column("run-earlier-1", "same").count("1") == 99


def test_an_unfinished_run_is_kept_if_the_retry_gives_the_same_answers_to_other_cases(cli):
    shift, down = [0], ["question 0"]

    def task(question):
        assert question not in down
        return ("yes", "no")[(int(question.split()[-1]) + shift[0]) % 2]

    spec = Eval("e", questions(10), task, [same])
    assert cli("--name", "run", on=spec).code == 3
    shift[0], down[0] = 1, ""
    assert cli("--name", "run", on=spec).code == 0
    assert column("run-earlier-1", "response")[1:3] == ["no", "yes"]


def test_a_task_with_no_visible_call_runs_again_unless_resumed(cli):
    service, asked = {"answer": "yes", "down_for": "question 0"}, []

    def task(question):
        asked.append(question)
        assert question != service["down_for"]
        return service["answer"]

    spec = Eval("e", questions(10), task, [same])
    assert cli("--name", "run", on=spec).code == 3
    service["answer"] = "no"
    ran = cli("--name", "run", on=spec)
    assert (len(asked), column("run", "same")[1:], "--resume uses them" in ran.err) == (20, ["0"] * 9, True)
    assert column("run-earlier-1", "same")[1:] == ["1"] * 9
    service["down_for"] = ""
    ran = cli("--name", "run", "--resume", on=spec)
    assert (ran.code, asked[20:], record_of("run")["reused_answers"]) == (0, ["question 0"], 9)


def test_cache_runs_a_task_with_no_visible_call_again(cli):
    for word in ("no", "yes"):
        ran = cli("--cache", "--name", word, on=Eval("e", questions(1), (lambda w: lambda question: w)(word), [same]))
        assert (column(word, "response"), "so it runs again" in ran.err) == ([word], True)


@pytest.mark.parametrize(("flags", "right"), [([], 5), (["--resume"], 1)])
def test_after_a_run_that_ended_an_unpriced_model_is_asked_again(flags, right, cli, provider):
    command, spec = ("--model", "openai/our-own", "--name", "run"), Eval("e", questions(5), ask, [same])
    provider.respond = all_but_row_0(lambda call: "no")
    assert cli(*command, on=spec).code == 3
    provider.respond = lambda call: "yes"
    assert (cli(*command, *flags, on=spec).code, column("run", "same").count("1")) == (0, right)


def test_an_unpriced_models_replies_are_reused_after_a_run_that_was_cut_short(cli, provider):
    command = ("--model", "openai/our-own", "--name", "run", "--concurrency", 1)
    spec = Eval("e", questions(5), ask, [same])
    provider.respond = lambda call: "yes" if number_in(call) < 3 else Fault(429, code="insufficient_quota")
    assert cli(*command, on=spec).code == 2
    provider.calls, provider.respond = [], lambda call: "yes"
    assert (cli(*command, on=spec).code, len(provider.calls)) == (0, 2)


@pytest.mark.parametrize(
    ("option", "name", "calls"),
    [
        ("default_headers", "Accept-Language", 2),
        ("default_headers", "X-As-Of-Date", 2),
        ("default_query", "index_key", 2),
        ("default_headers", "Idempotency-Key", 1),
        ("default_headers", "traceparent", 1),
        ("default_query", "api_key", 1),
    ],
)
def test_only_what_is_known_to_be_noise_is_left_out_of_a_requests_identity(option, name, calls, cli, provider):
    for value in ("one", "two"):
        client = openai.OpenAI(**{option: {name: value}})

        def task(question, client=client):
            return client.responses.create(model="gpt-4o", input=question).output_text

        assert cli("--cache", on=Eval("e", questions(1), task, [same])).code == 0
    assert len(provider.calls) == calls


def test_stored_replies_need_no_key(cli, provider, monkeypatch):
    cli("--model", "gpt-4o", on=Eval("e", questions(2), ask, [same]))
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert cli(*RUN, "--cache", on=Eval("e", questions(2), ask, [same])).code == 0
    assert len(provider.calls) == 2


def test_a_trial_starts_over_if_the_provider_has_forgotten_a_replayed_reply(cli, provider):
    client, known = openai.OpenAI(), set()

    def task(question):
        first = client.responses.create(model="gpt-4o", input=question)
        return client.responses.create(model="gpt-4o", input="and so", previous_response_id=first.id).output_text

    def respond(call):
        earlier = call.body.get("previous_response_id")
        if not earlier:
            known.add(name := f"resp_{len(provider.calls)}")
            return Reply("first", fields={"id": name})
        if earlier not in known:
            return Fault(400, f"Previous response with id '{earlier}' not found.", "previous_response_not_found")
        return Fault(400) if len(provider.calls) == 2 else "yes"

    provider.respond, spec = respond, Eval("e", questions(1), task, [same])
    assert cli(*RUN, on=spec).code == 3
    known.clear()
    ran = cli(*RUN, on=spec)
    assert (ran.code, column("run", "same"), len(provider.calls)) == (0, ["1"], 5)
    assert "reused if its request is unchanged" in ran.err


@pytest.mark.parametrize(
    ("age", "flags", "paid"),
    [(DAY / 2, [], 1), (DAY / 2, ["--fresh"], 5), (30 * DAY, [], 5), (30 * DAY, ["--resume"], 1)],
)
def test_only_a_recent_run_resumes_by_itself(age, flags, paid, cli, provider):
    provider.respond = all_but_row_0(lambda call: "yes")
    spec = Eval("e", questions(5), ask, [same])
    cli(*RUN, on=spec)
    os.utime(next(Path("logs").glob("*.jsonl")), (time.time() - age,) * 2)
    provider.calls, provider.respond = [], lambda call: "yes"
    assert (cli(*RUN, *flags, on=spec).code, len(provider.calls), record_of("run")["replayed"]) == (0, paid, 5 - paid)
    assert not list(Path("logs").glob("*.unfinished.jsonl"))


def test_failing_again_every_day_does_not_keep_old_replies_alive(cli, provider):
    async def task(question):
        return json.loads(await ask(question))

    provider.respond = lambda call: "1" if number_in(call) else Fault(400)
    spec = Eval("e", questions(5), task, [same])
    paid = []
    for _ in range(3):
        provider.calls = []
        cli(*RUN, on=spec)
        paid.append(len(provider.calls))
        for journal in Path("logs").glob("*.jsonl"):  # 18 hours pass
            journal.write_text(re.sub(r'"at": (\d+)', lambda at: f'"at": {int(at[1]) - 64_800}', journal.read_text()))
    assert paid == [5, 1, 5]


def test_a_new_bug_costs_nothing_the_first_time(cli, provider):
    async def buggy(question):
        return (await complete(question)).txet

    provider.respond = all_but_row_0(lambda call: "yes")
    cli(*RUN, on=Eval("e", questions(5), ask, [same]))
    provider.calls = []
    assert (cli(*RUN, on=Eval("e", questions(5), buggy, [same])).code, len(provider.calls)) == (3, 1)

    async def still_buggy(question):
        return {}[await ask(question)]

    assert (cli(*RUN, on=Eval("e", questions(5), still_buggy, [same])).code, len(provider.calls)) == (3, 2)


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_fixing_a_typo_or_adding_a_column_pays_for_nothing_again(flags, cli, provider):
    async def with_typo(question):
        return (await complete(question)).txet

    assert cli(*RUN, *flags, on=Eval("e", questions(5), with_typo, [same])).code == 3
    wider = [row | {"note": "new"} for row in reversed(questions(5))]
    assert (cli(*RUN, *flags, on=Eval("e", wider, ask, [same])).code, len(provider.calls)) == (0, 5)


def test_a_reply_stays_with_its_own_case_and_repeat(cli, provider):
    provider.respond = lambda call: str(len(provider.calls))
    twins = [{"question": "the same", "expected": "yes"}] * 3
    for name in ("first", "second"):
        cli("--model", "gpt-4o", "--repeats", 2, "--cache", "--name", name, on=Eval("e", twins, ask, [same]))
    assert sorted(column("first", "response")) == list("123456")
    assert column("second", "response") == column("first", "response")


def test_a_metrics_own_calls_are_replayed(cli, provider):
    client = openai.OpenAI()

    def liked(prediction, question) -> bool:
        return bool(client.responses.create(model="gpt-4o", input=question).output_text)

    provider.respond = all_but_row_0(lambda call: "yes")
    spec = Eval("e", questions(5), lambda question: "yes", [liked])
    assert cli(on=spec).code == 3
    provider.calls, provider.respond = [], lambda call: "yes"
    assert (cli(on=spec).code, len(provider.calls)) == (0, 1)


def test_the_memory_of_cache_follows_this_run(cli, provider):
    provider.respond = lambda call: "word " * 400
    spec = Eval("e", questions(200), ask, [same])
    cli("--model", "gpt-4o", on=spec)
    (journal,) = Path("logs").glob("*.jsonl")
    for number in range(100):
        journal.with_name(f"{number}-e-past.jsonl").write_bytes(journal.read_bytes())
    tracemalloc.start()
    try:
        assert cli("--model", "gpt-4o", "--cache", "--limit", 3, on=spec).code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(provider.calls) == 200
    assert peak < 100 * journal.stat().st_size / 10
