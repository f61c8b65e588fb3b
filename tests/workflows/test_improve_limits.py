"""`improve` keeps to its limits on calls and on cost."""

import random
from pathlib import Path

import pytest
from support.improving import FLAGS, STRONG, WRITER, answer, serve, spec
from support.provider import Fault, Reply


def test_a_draft_that_makes_far_more_calls_cannot_pass_the_limit(cli, provider):
    async def dithers(question: str, model: str, prompt: str) -> str:
        for step in range(15 * ("Think twice" in prompt)):
            await answer(f"Step {step}", model, prompt)
        return await answer(question, model, prompt)

    serve(provider)
    result = cli(*FLAGS, "--max-calls", 100, "--json", on=spec(60, task=dithers)).json
    assert result["drafts"] == 1
    assert len(provider.calls) <= 100


def test_replayed_calls_count_towards_the_limit_on_cost(cli, provider):
    """The sealed cases are far dearer than expected, so only the limit itself ends the final test."""
    opened, interrupt_after = set(), [30]

    async def task(question: str, model: str, prompt: str) -> str:
        if len(provider.calls) >= interrupt_after[0]:
            raise KeyboardInterrupt
        return await answer(question, model, prompt)

    def dollars(call):
        if not Path("evals/prompts/sealed_tests.jsonl").exists():
            opened.add(call.text)
        return 0.0015 if call.text in opened else 0.009

    serve(provider, gain=0.5)
    plain, paid = provider.respond, []

    def respond(call):
        paid.append(0 if call.body["model"] == WRITER else dollars(call))
        return Reply(plain(call), usage={"prompt_tokens": round(paid[-1] / 0.15e-6), "completion_tokens": 0})

    provider.respond = respond
    command = (*FLAGS, "--max-cost", 0.3, "--concurrency", 1, "--json")
    assert cli(*command, on=spec(60, task=task)).code == 130
    interrupt_after[0] = 10_000
    assert cli(*command, on=spec(60, task=task)).json["sealed_test"] == 1
    assert 0.25 < sum(paid) <= 0.31


def test_a_trial_with_no_visible_call_counts_as_one(cli, provider):
    asked = []

    async def unseen(question: str, prompt: str) -> str:
        asked.append(question)
        return "yes" if "Think twice" in prompt else "no"

    serve(provider)
    result = cli("improve", "--writer-model", WRITER, "--json", on=spec(60, task=unseen)).json
    assert result["verdict"] == "better"
    assert result["calls"] == len(asked[1:]) + len(provider.calls)  # the estimate rehearses one trial


@pytest.mark.parametrize("limit", [0.09, 0.2])
def test_a_dear_writer_keeps_within_the_limit_and_leaves_the_test_its_share(cli, provider, limit):
    serve(provider, [f"{STRONG} Style {n}." for n in range(99)])
    plain = provider.respond

    def respond(call):
        written = call.body["max_completion_tokens"] if call.body["model"] == WRITER else 3
        return Reply(plain(call), usage={"prompt_tokens": 40, "completion_tokens": written})

    provider.respond = respond
    ran = cli(*FLAGS, "--max-cost", limit, "--json", on=spec())
    assert (ran.code, ran.json["verdict"], ran.json["n"]) == (0, "better", ran.json["outlook"]["tested"])
    assert limit / 2 < ran.json["cost_usd"] <= limit


def test_a_limit_with_no_room_for_the_writer_is_refused(cli, provider):
    ran = cli(*FLAGS, "--max-cost", 0.02, on=spec())
    assert (ran.code, list(provider.calls)) == (2, [])
    assert "--max-cost 0.02 is too little" in ran.err


async def strict(question: str, model: str, prompt: str) -> str:
    if (reply := await answer(question, model, prompt)) != "yes":
        raise ValueError(f"cannot read {reply}")
    return reply


@pytest.mark.parametrize("bad_reply", ["junk", Fault(400, "not today")])
def test_the_limit_on_calls_holds_over_resumes_though_trials_fail(cli, provider, bad_reply):
    """A call that failed is made again, and may send the resumed search another way."""
    stop_at, draw = [0], random.Random(1)
    count_calls = provider.call_counter()

    async def task(question: str, model: str, prompt: str) -> str:
        if count_calls() >= stop_at[0]:
            raise KeyboardInterrupt
        return await strict(question, model, prompt)

    replies = []

    def respond(call):
        is_writer = call.body["model"] == WRITER
        draft = f"<new_prompt>Style {draw.random()} for a {{audience}}.</new_prompt>" if is_writer else ""
        replies.append(draft if is_writer else draw.choice(["yes", bad_reply]))
        return replies[-1]

    provider.respond = respond
    for stop_at[0] in (200, 330, 10_000):
        ran = cli(*FLAGS, "--max-calls", 500, "--concurrency", 1, "--json", on=spec(task=task))
    paid = sum(isinstance(reply, str) for reply in replies)
    assert paid <= 500
    assert isinstance(bad_reply, Fault) or abs(ran.json["calls"] - paid) <= 2


def test_the_final_test_shrinks_to_fit_a_draft_that_takes_more_calls(cli, provider):
    async def thorough(question: str, model: str, prompt: str) -> str:
        for step in range(4 * ("Think twice" in prompt)):
            await answer(f"Step {step}", model, prompt)
        return await answer(question, model, prompt)

    serve(provider, gain=0.5)
    ran = cli(*FLAGS, "--max-calls", 700, "--json", on=spec(120, task=thorough))
    assert (ran.code, ran.json["verdict"]) == (0, "better")
    assert 12 <= ran.json["n"] < ran.json["outlook"]["tested"]
    assert len(provider.calls) <= 700


def test_a_search_that_could_go_on_stops_in_time_for_a_whole_final_test(cli, provider):
    serve(provider, [f"{STRONG} Style {n}." for n in range(99)], gain=0.2)
    ran = cli(*FLAGS, "--max-calls", 300, "--json", on=spec())
    assert ran.json["drafts"] > 1
    assert (ran.code, ran.json["n"]) == (0, ran.json["outlook"]["tested"])
