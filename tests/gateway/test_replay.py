"""Which stored reply is replayed for a call, and which never is."""

import json
from contextlib import suppress
from pathlib import Path

import openai
from support.helpers import ask, column, number_in, questions, same
from support.provider import Fault

from tastetest import Eval
from tastetest.store.journal import JournalIndex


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


def test_a_reply_is_found_after_the_run_that_wrote_it_has_finished():
    path, entry = Path("run.unfinished.jsonl"), {"kind": "call", "key": "abc", "at": 1, "response": {"text": "yes"}}
    path.write_text(json.dumps(entry) + "\n", newline="\n")
    index = JournalIndex()
    index.read(path)
    path.rename("run.jsonl")
    assert index.entry("abc") == entry


def test_only_the_order_of_a_bodys_outer_fields_may_differ(cli, provider):
    def calls_after(**settings):
        def task(question):
            return chat(client, question, extra_body=settings)

        assert cli("--cache", on=Eval("e", questions(1), task, [same])).code == 0
        return len(provider.calls)

    client = openai.OpenAI()
    assert calls_after(seed=1, metadata={"a": "1", "b": "2"}) == 1
    assert calls_after(metadata={"a": "1", "b": "2"}, seed=1) == 1
    assert calls_after(metadata={"b": "2", "a": "1"}, seed=1) == 2
