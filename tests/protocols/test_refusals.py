"""Empty replies, refusals and cut-offs as real services send them, through `complete()` and the user's own client."""

import json

import anthropic
import openai
import pytest
from support.helpers import ask, column, number_in, questions, same
from support.provider import Fault, Reply
from support.services import CLAUDE, GPT, both_ways, error, in_turn, own_client, run, whole

from tastetest import Eval
from tastetest.protocols.chat import CHAT
from tastetest.protocols.responses import RESPONSES


@pytest.mark.parametrize(
    ("model", "empty", "as_it_came"),
    [
        (GPT, Reply(None), ""),
        (CLAUDE, whole(content=[], stop_reason="end_turn"), ""),
        (CLAUDE, Reply("{", "schema_enforcement_failed"), "{"),
    ],
)
def test_complete_asks_again_after_an_empty_reply_and_an_own_client_gets_it(model, empty, as_it_came, cli, provider):
    for name, task, answer, calls in (("ours", ask, "yes", 2), ("theirs", own_client, as_it_came, 3)):
        in_turn(provider, empty)
        assert cli("--model", model, "--name", name, on=Eval("e", questions(1), task, [same])).code == 0
        assert (column(name, "response"), len(provider.calls)) == ([answer], calls)


@both_ways
@pytest.mark.parametrize(
    "choice", [{"message": {}}, {"message": {"content": "Ha"}, "error": {"message": "upstream failed"}}]
)
def test_a_reply_without_an_answer_is_retried(task, choice, cli, provider):
    in_turn(provider, whole(choices=[choice]))
    assert run(cli, task).code == 0
    assert (column("run", "response"), len(provider.calls)) == (["yes"], 2)


@pytest.mark.usefixtures("no_backoff")
def test_a_reply_that_stays_empty_is_an_error(cli, provider):
    provider.respond = lambda call: Reply(None)
    assert run(cli, ask).code == 3
    assert "no content" in column("run", "error")[0]


def test_an_empty_turn_after_a_tools_result_is_an_answer(cli, provider):
    def task(question):
        turns = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": question}]}]
        return str(anthropic.Anthropic().messages.create(model=CLAUDE, messages=turns, max_tokens=9).content)

    in_turn(provider, whole(content=[], stop_reason="end_turn"))
    assert cli(on=Eval("e", questions(1), task, [same])).code == 0
    assert len(provider.calls) == 1


@both_ways
@pytest.mark.parametrize(
    ("model", "refusal", "cause"),
    [
        (GPT, whole(choices=[{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]), "PROHIBITED_CONTENT"),
        (CLAUDE, whole(content=[], stop_reason="refusal", stop_details={"category": "cyber"}), "cyber"),
    ],
)
def test_a_refusal_keeps_its_cause(task, model, refusal, cause, cli, provider):
    in_turn(provider, refusal)
    ran = run(cli, task, model)
    assert (ran.code, column("run", "finish_reason"), len(provider.calls)) == (0, ["refusal"], 1)
    assert cause in ran.out + ran.err


@pytest.mark.parametrize("more", [(), ("--batch",)])
def test_an_error_that_is_a_refusal_or_a_cut_off_is_scored_and_replayed(more, cli, provider):
    faults = [Fault(400, "Flagged.", code) for code in ("invalid_prompt", "bio_policy", "cyber_policy")]
    faults.append(Fault(400, "Could not finish the message because max_tokens or model output limit was reached."))
    provider.respond = lambda call: faults[number_in(call)] if number_in(call) < 4 else Fault(400)
    for _ in range(2):
        ran = run(cli, ask, GPT, 5, *more)
        assert column("run", "finish_reason")[:4] == ["refusal"] * 3 + ["length"]
        assert "bio_policy" in ran.out + ran.err
    assert sum(number_in(call) < 4 for call in provider.calls) == 4


def test_an_error_that_follows_a_streams_cut_off_is_that_cut_off():
    chunks = [{"choices": [{"delta": {"content": "Ha"}, "finish_reason": "length"}]}, {"error": {"code": 400}}]
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    assert CHAT.read_reply(CHAT.join_stream(stream)).finish_reason == "length"


def test_a_failed_response_can_be_a_refusal():
    failed = {"status": "failed", "output": [], "error": {"code": "bio_policy", "message": "Flagged."}}
    reply = RESPONSES.read_reply(failed)
    assert (reply.finish_reason, reply.cause) == ("refusal", "bio_policy: Flagged.")


def test_the_users_code_gets_the_sdks_error_for_a_refusal(cli, provider):
    def task(question, model):
        with pytest.raises(openai.BadRequestError) as caught:
            own_client(question, model)
        return caught.value.code

    in_turn(provider, error(400, code="bio_policy"))
    assert run(cli, task).code == 0
    assert column("run", "response") == ["bio_policy"]
