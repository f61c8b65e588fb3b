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
from conftest import ask, column, number_in, questions, record_of, same
from provider import Fault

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


UNSEEN = """
import sys
from pathlib import Path
from tastetest import Eval, main

def task(question):
    print("asked", file=sys.stderr)
    return Path("prompt.txt").read_text()

def good(prediction) -> bool:
    return True

main(Eval("e", [{"question": 1}], task, [good]))
"""


def test_cache_reuses_unseen_answers_only_while_the_source_is_unchanged(spawn):
    def asked(*flags):
        return spawn(*flags, script="evals.py").communicate()[1].count("asked")

    for name, text in (("evals.py", UNSEEN), ("prompt.txt", "one"), ("late_import.py", "")):
        Path(name).write_text(text)
    assert (asked(), asked(), asked("--cache")) == (1, 1, 0)
    for name in ("prompt.txt", "late_import.py"):
        Path(name).write_text("two = 2")
        assert (asked("--cache"), asked("--cache")) == (1, 0)


def test_an_edit_during_a_run_does_not_bless_the_old_codes_answers(spawn):
    edit = "Path(__file__).write_text(Path(__file__).read_text().replace('O' + 'LD', 'NEW'))"
    Path("evals.py").write_text(UNSEEN.replace('return Path("prompt.txt").read_text()', f"{edit}; return 'OLD'"))
    assert [spawn("--cache", "--name", name, script="evals.py").wait() for name in "ab"] == [0, 0]
    assert (column("a", "response"), column("b", "response")) == (["OLD"], ["NEW"])


def test_cache_does_not_trust_a_task_that_files_cannot_vouch_for(cli):
    for word in ("no", "yes"):
        ran = cli("--cache", "--name", word, on=Eval("e", questions(1), (lambda w: lambda question: w)(word), [same]))
        assert (column(word, "response"), "--cache cannot reuse" in ran.err) == ([word], True)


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


@pytest.mark.parametrize("bad", [Fault(400), "not JSON"])
def test_failing_again_every_day_does_not_keep_old_replies_alive(bad, cli, provider):
    async def task(question):
        return json.loads(await ask(question))

    provider.respond = lambda call: "1" if number_in(call) else bad
    spec = Eval("e", questions(5), task, [same])
    paid = []
    for _ in range(3):
        provider.calls = []
        cli(*RUN, on=spec)
        paid.append(len(provider.calls))
        for journal in Path("logs").glob("*.jsonl"):  # 18 hours pass
            journal.write_text(re.sub(r'"at": (\d+)', lambda at: f'"at": {int(at[1]) - 64_800}', journal.read_text()))
    assert paid == [5, 1, 5]


def test_a_row_that_fails_again_on_its_replayed_reply_asks_anew(cli, provider):
    async def task(question):
        return json.loads((await complete(question)).text)

    provider.respond = lambda call: '"yes"' if number_in(call) else "not JSON"
    spec = Eval("e", questions(5), task, [same])
    assert cli(*RUN, on=spec).code == 3
    provider.calls, provider.respond = [], lambda call: '"yes"'
    assert (cli(*RUN, on=spec).code, [call.text for call in provider.calls]) == (0, ["question 0"])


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
