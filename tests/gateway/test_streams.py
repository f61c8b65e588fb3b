"""A stream reaches the app as it comes, and the app's deadlines and hang-ups mean what they do alone."""

import asyncio
from contextlib import suppress

import openai
import pytest
from support.helpers import column, number_in, questions, rows_of, same, wait_until
from support.provider import Fault, Reply

from tastetest import Eval, ToolCall, complete

RUN = ("--name", "run")
LONG = "the first line\n" + "and more " * 200


def request(question):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": question}], "stream": True}


def text_of(chunk):
    return "".join(choice.delta.content or "" for choice in chunk.choices)


def reader(is_async, is_enough=lambda text: False, **options):
    """A task that reads a stream until `is_enough`, and says "busy" if its client times out."""
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(max_retries=0, **options)

    def task(question):
        text = ""
        with client.chat.completions.create(**request(question)) as chunks:
            for chunk in chunks:
                if is_enough(text := text + text_of(chunk)):
                    break
        return text

    async def async_task(question):
        text = ""
        async with await client.chat.completions.create(**request(question)) as chunks:
            async for chunk in chunks:
                if is_enough(text := text + text_of(chunk)):
                    break
        return text

    return async_task if is_async else task


either = pytest.mark.parametrize("is_async", [False, True])


@either
def test_a_hang_up_reaches_the_server_and_is_replayed(is_async, cli, provider):
    provider.respond = lambda call: Reply(LONG, chunk_delay=0.02)
    task = reader(is_async, lambda text: "\n" in text)
    assert cli(*RUN, on=Eval("e", questions(2), task, [same])).code == 0
    wait_until(lambda: provider.hang_ups == 2)
    assert provider.events_sent < 100  # of 730
    assert (column("run", "response"), column("run", "finish_reason")) == (["the first line\n"] * 2, ["abandoned"] * 2)

    assert cli("--name", "again", "--cache", on=Eval("e", questions(2), task, [same])).code == 0
    assert (column("again", "response"), len(provider.calls)) == (column("run", "response"), 2)


@either
def test_an_app_that_now_wants_more_of_a_stream_than_was_stored_starts_over(is_async, cli, provider):
    provider.respond = lambda call: Reply(LONG, chunk_delay=0.02 * (len(provider.calls) == 1))
    cli(on=Eval("e", questions(1), reader(is_async, lambda text: "\n" in text), [same]))
    assert cli(*RUN, "--cache", on=Eval("e", questions(1), reader(is_async), [same])).code == 0
    assert (column("run", "response"), len(provider.calls)) == ([LONG], 2)


@either
@pytest.mark.parametrize("how", ["drop", "end", "error"])
def test_a_stream_that_breaks_is_unscored_and_the_same_command_asks_again(how, is_async, cli, provider):
    replies = ["yes", Reply("no, no and no", break_after=3, break_with=how)]
    provider.respond = lambda call: replies.pop()
    spec = Eval("e", questions(1), reader(is_async), [same])
    assert (cli(*RUN, on=spec).code, column("run", "same"), len(provider.calls)) == (3, [""], 1)
    assert (cli(*RUN, on=spec).code, column("run", "same")) == (0, ["1"])


@pytest.mark.parametrize("late", [{"delay": 60}, {"first_delay": 60}])
def test_a_missed_deadline_is_scored_and_is_not_drawn_again(late, cli, provider):
    read = reader(is_async=True)

    async def task(question):
        with suppress(TimeoutError):
            return await asyncio.wait_for(read(question), 1)
        return "busy"

    replies = ["yes", Reply("yes", **late), "yes"]
    provider.respond = lambda call: replies.pop()
    cli(on=Eval("warm-up", questions(1), read, [same]))
    for name in ("run", "again"):
        assert cli("--name", name, "--cache", on=Eval("e", questions(1), task, [same])).code == 0
        assert (column(name, "response"), len(provider.calls)) == (["busy"], 2)


@either
def test_the_clients_own_timeout_is_not_retried_unless_it_is_raised(is_async, cli, provider):
    def with_timeout(seconds):
        read = reader(is_async, timeout=seconds)

        def task(question):
            with suppress(openai.APITimeoutError):
                return read(question)
            return "busy"

        async def async_task(question):
            with suppress(openai.APITimeoutError):
                return await read(question)
            return "busy"

        return Eval("e", questions(1), async_task if is_async else task, [same])

    provider.respond = lambda call: Reply("yes", delay=60 * (len(provider.calls) == 1))
    for name, seconds, answer, calls in (("a", 0.3, "busy", 1), ("b", 0.3, "busy", 1), ("c", 30, "yes", 2)):
        assert cli("--name", name, "--cache", on=with_timeout(seconds)).code == 0
        assert (column(name, "response"), len(provider.calls)) == ([answer], calls)


@pytest.mark.skipif(openai.__version__.startswith("1."), reason="openai 1 reads on to the end of the body")
def test_a_stream_that_the_sdk_leaves_at_its_last_event_is_whole(cli, provider):
    provider.respond = lambda call: Reply("yes", linger=60)
    for name in ("run", "again"):
        cli("--name", name, "--cache", on=Eval("e", questions(1), reader(is_async=False), [same]))
        assert (column(name, "finish_reason"), len(provider.calls)) == (["stop"], 1)
    wait_until(lambda: provider.hang_ups == 1)  # though the server sends nothing more


def test_the_first_tokens_time_is_that_of_the_first_text_and_is_replayed(cli, provider):
    provider.respond = lambda call: Reply("a reply in several pieces", chunk_delay=0.1)  # the first event has no text
    for name in ("run", "again"):
        cli("--name", name, "--cache", on=Eval("e", questions(1), reader(is_async=False), [same]))
    [row] = rows_of("run")
    assert 0.1 <= float(row["first_token_s"]) < float(row["latency_s"])
    assert rows_of("again") == [row]


def test_a_replay_has_the_replys_headers_but_no_cookies(cli, provider):
    client = openai.OpenAI()

    def task(question):
        headers = client.responses.with_raw_response.create(model="gpt-4o", input=question).headers
        return f"{headers.get('x-region')} {headers.get('set-cookie')}"

    provider.respond = lambda call: Reply("yes", headers={"x-region": "north", "set-cookie": "visit=1"})
    for name, seen in (("run", "north visit=1"), ("again", "north None")):
        cli("--name", name, "--cache", on=Eval("e", questions(1), task, [same]))
        assert (column(name, "response"), len(provider.calls)) == ([seen], 1)


@pytest.mark.parametrize(("code", "exit_code"), [("insufficient_quota", 2), ("context_length_exceeded", 3)])
@pytest.mark.parametrize("streams", [False, True])
def test_an_error_inside_a_reply_means_what_it_does_outside(code, exit_code, streams, cli, provider):
    error = f'{{"error": {{"code": "{code}", "message": "no"}}}}'
    provider.respond = lambda call: Fault(200, raw=f"data: {error}\n\n" if streams else error)
    client = openai.OpenAI()

    def unstreamed(question):
        return client.chat.completions.create(**request(question) | {"stream": False}).choices[0].message.content

    task = reader(is_async=False) if streams else unstreamed
    assert (cli(*RUN, on=Eval("e", questions(1), task, [same])).code, len(provider.calls)) == (exit_code, 1)


def test_the_polled_reply_of_a_background_job_is_the_reply(cli, provider):
    client, polls = openai.OpenAI(), []
    queued = {"status": "queued", "output": [], "usage": None}
    refund = {
        "type": "mcp_call",
        "id": "m",
        "server_label": "shop",
        "name": "refund",
        "arguments": "{}",
        "output": "ok",
    }
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "yes"}]}
    done = {"status": "completed", "output": [refund, message], "usage": {"input_tokens": 1000, "output_tokens": 0}}

    def poll(request):
        polls.append(request)
        return {"id": "resp_job", "object": "response", "model": "gpt-4o"} | (done if len(polls) > 2 else queued)

    async def task(question):
        job = await asyncio.to_thread(client.responses.create, model="gpt-4o", input=question, background=True)
        while job.status != "completed":
            await asyncio.sleep(0.05)
            job = await asyncio.to_thread(client.responses.retrieve, job.id)
        return job.output_text

    def refunded(tool_calls: list[ToolCall]) -> bool:
        return [call.name for call in tool_calls] == ["refund"]

    provider.respond = lambda call: Reply(fields=queued | {"id": "resp_job"})
    provider.routes["/v1/responses/resp_job"] = poll
    for name in ("run", "again"):
        assert cli("--name", name, "--cache", "--max-cost", 1, on=Eval("e", questions(1), task, [refunded])).code == 0
        [row] = rows_of(name)
        assert (row["refunded"], row["cost_usd"], float(row["latency_s"]) >= 0.15) == ("1", "0.0025", True)
        assert (len(provider.calls), len(polls)) == (1, 3)


def test_a_timeout_that_left_the_row_unscored_is_asked_again(cli, provider):
    client = openai.OpenAI(max_retries=0, timeout=1)

    def task(question):
        return client.responses.create(model="gpt-4o", input=question).output_text

    provider.respond = lambda call: Reply("yes", delay=60 * (len(provider.calls) == 1))
    spec = Eval("e", questions(1), task, [same])
    assert (cli("--name", "run", on=spec).code, column("run", "same")) == (3, [""])
    assert (cli("--name", "run", on=spec).code, column("run", "same"), len(provider.calls)) == (0, ["1"], 2)


def test_a_stream_that_was_late_because_we_queued_it_is_unscored(cli, provider):
    client = openai.AsyncOpenAI()

    async def stream(text):
        return await client.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": text}], stream=True
        )

    async def task(question):
        first = await stream("question 0")  # it holds the only place for a while
        async with await stream("question 1") as second:
            with suppress(TimeoutError):
                await asyncio.wait_for(anext(second), 0.1)
        await first.close()
        return "busy"

    provider.respond = lambda call: Reply("yes", first_delay=60 if number_in(call) else 0.6)
    assert cli("--name", "run", "--concurrency", 1, on=Eval("e", questions(1), task, [same])).code == 3
    assert "queued" in column("run", "error")[0]


def test_commentary_is_no_part_of_the_answer(cli, provider):
    def message(text, phase):
        return {
            "type": "message",
            "role": "assistant",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    output = [message("I'll answer directly.", "commentary"), message("Paris", "final_answer")]
    provider.respond = lambda call: Reply("", fields={"output": output})

    async def task(question):
        return (await complete(question, effort="max")).text

    cli("--name", "run", "--model", "gpt-6-luna", on=Eval("e", questions(1), task, [same]))
    assert (provider.calls[0].protocol, column("run", "response")) == ("responses", ["Paris"])
