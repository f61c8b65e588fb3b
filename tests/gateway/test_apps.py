"""Ordinary apps, alone and under tastetest against one scripted server: the same answers, and the server's own bill."""

import asyncio
import inspect
import re

import pytest
from support.apps import AGENTS, APPS, FIRST_TOKEN_DEADLINE_S, NOVA, streaming
from support.clients import bedrock_client
from support.helpers import column, everything_written, rows_of
from support.provider import KEY, Reply

from tastetest import Eval, Message, ToolCall

# LiteLLM's own use of pydantic.
pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier", "ignore:Accessing the 'model_")
RUN = ("--name", "run")
every_app = pytest.mark.parametrize("app", APPS.values(), ids=APPS)


@pytest.fixture(autouse=True)
def script(provider):
    def respond(call):
        if (call.body.get("tools") or call.body.get("toolConfig")) and len(call.turns) == 1:
            order = int(re.search(r"\d+", call.text)[0])
            return Reply(tool_calls=[("order_status", {"order": order}), ("order_status", {"order": order + 100})])
        return f"About {call.text!r}: all is well."

    provider.respond = respond


def cases(count):
    return [{"question": f"Where is order {number}?"} for number in range(10, 10 + count)]


def is_well(prediction: str) -> bool:
    return "all is well" in prediction


def alone(app, provider, count):
    """The app's answers, number of calls and bill without tastetest."""
    answer, questions = app(provider.url), [case["question"] for case in cases(count)]

    async def ask_all():
        return await asyncio.gather(*map(answer, questions))

    answers = asyncio.run(ask_all()) if inspect.iscoroutinefunction(answer) else list(map(answer, questions))
    assert all(map(is_well, answers))
    return answers, len(provider.calls), provider.bill


def reported_cost():
    return sum(float(row.get(name) or 0) for row in rows_of("run") for name in ("cost_usd", "other_cost_usd"))


@every_app
def test_an_app_answers_as_it_does_alone_and_a_resume_is_free(app, cli, provider):
    answers, calls, bill = alone(app, provider, 3)
    grader_is_down = True

    def graded(prediction: str) -> bool:
        if grader_is_down and prediction != answers[0]:
            raise ConnectionError("the grader is down")
        return is_well(prediction)

    for exit_code in (3, 0):
        ran = cli(*RUN, on=Eval("e", cases(3), app(provider.url), [graded]))
        assert ran.code == exit_code, ran.err
        assert column("run", "response") == answers
        assert (len(provider.calls), provider.bill) == (2 * calls, pytest.approx(2 * bill))
        assert reported_cost() == pytest.approx(bill, rel=0.01)
        grader_is_down = False
    assert column("run", "graded") == ["1"] * 3
    assert KEY not in everything_written()


@every_app
def test_max_cost_holds_and_a_resume_pays_for_the_rest(app, cli, provider):
    answers, calls, bill = alone(app, provider, 24)  # so half the bill is over ten times any call
    spec = Eval("e", cases(24), app(provider.url), [is_well])
    ran = cli(*RUN, "--max-cost", bill / 2, on=spec)
    assert ran.code == 3, ran.err
    assert 0.7 < (provider.bill - bill) / (bill / 2) <= 1.1

    ran = cli(*RUN, on=spec)
    assert ran.code == 0, ran.err
    assert column("run", "response") == answers
    assert len(provider.calls) == 2 * calls
    assert reported_cost() == pytest.approx(bill, rel=0.01)


@every_app
def test_an_estimate_sends_nothing(app, cli, provider):
    ran = cli("--estimate", on=Eval("e", cases(3), app(provider.url), [is_well]))
    assert (ran.code, provider.calls) == (0, []), ran.err
    assert re.search(r"(About|At least) \d+ calls", ran.out)
    assert "$" in ran.out


def test_a_stream_that_outlasts_the_first_tokens_deadline_is_in_time(cli, provider):
    provider.respond = lambda call: Reply("all is well", chunk_delay=FIRST_TOKEN_DEADLINE_S / 5)  # in 7 events
    assert cli(*RUN, on=Eval("e", cases(1), streaming(provider.url), [is_well])).code == 0
    assert column("run", "response") == ["all is well"]
    assert float(column("run", "first_token_s")[0]) < float(column("run", "latency_s")[0])


@pytest.mark.parametrize("app", AGENTS.values(), ids=AGENTS)
def test_metrics_get_an_agents_tool_calls_and_transcript(app, cli, provider):
    seen = []

    def watch(tool_calls: list[ToolCall], transcript: list[Message]) -> bool:
        seen.append((tool_calls, transcript))
        return True

    assert cli(*RUN, on=Eval("e", cases(1), app(provider.url), [watch])).code == 0
    assert cli("score", "run", "--name", "again", on=Eval("e", cases(1), app(provider.url), [watch])).code == 0
    [(tool_calls, transcript), from_the_file] = seen
    assert [(call.name, call.arguments, call.result) for call in tool_calls] == [
        ("order_status", {"order": order}, f"order {order} is shipped") for order in (10, 110)
    ]
    assert [turn.role for turn in transcript] == ["user", "assistant", "tool", "tool", "assistant"]
    assert [transcript[0].text, transcript[-1].text] == ["Where is order 10?", *column("run", "response")]
    assert list(transcript[1].tool_calls) == tool_calls == from_the_file[0]


def test_any_call_to_bedrock_is_counted_at_a_private_endpoint_too(cli, provider):
    client, usage = bedrock_client(provider.url), {"inputTokens": 1_000_000, "outputTokens": 0}
    provider.routes[f"/model/{NOVA}/invoke"] = lambda request: {"usage": usage}

    def task(question):
        return client.invoke_model(modelId=NOVA, body='{"schemaVersion": "messages-v1"}')["body"].read().decode()

    cli(*RUN, on=Eval("e", cases(1), task, [is_well]))
    assert reported_cost() == pytest.approx(0.8)
