"""Which call of a trace answered the user."""

import pytest

from tastetest.core.call import Call, Message, Reply
from tastetest.protocols.logs import read_log
from tastetest.protocols.records import Logged
from tastetest.protocols.side_calls import CallKinds
from tastetest.protocols.traces import join_trace


def call_span(span, parent, asked, said, started_at):
    call = Call("gpt-4o", "", [Message("user", asked)], {}, started_at, reply=Reply(said))
    return Logged("t", True, span, parent, calls=[call])


def root_span(span, question, answer):
    return Logged("t", True, span, is_root=True, question=question, answer=answer)


@pytest.mark.parametrize("times", [(1, 2), (2, 1)])
def test_of_calls_with_the_same_reply_it_is_the_one_with_the_users_question(times):
    spans = [
        root_span("app", "Has it shipped?", "Yes."),
        call_span("answer", "app", "Has it shipped?", "Yes.", times[0]),
        call_span("guard", "app", "Is this safe?", "Yes.", times[1]),
    ]
    assert join_trace(spans, CallKinds()).outcome is spans[1].calls[0]


def test_roots_that_disagree_leave_the_answer_unclear():
    spans = [
        root_span("app", "Has it shipped?", "Yes."),
        call_span("answer", "app", "Has it shipped?", "Yes.", 1),
        root_span("titler", "Name this chat.", "Shipping"),
        call_span("title", "titler", "Name this chat.", "Shipping", 2),
    ]
    assert "does not show which" in join_trace(spans, CallKinds()).problem


def observation(span, kind, request, reply, **more):
    return {"id": span, "traceId": "t", "type": kind, "startTime": None, "input": request, "output": reply, **more}


def test_an_outermost_observation_has_its_traces_own_output_only_if_it_is_around_the_calls():
    asked = [{"role": "user", "content": "Key?"}]
    around = observation("app", "SPAN", {"query": "Key?"}, {"answer": "I cannot say."})
    draft = observation("draft", "GENERATION", asked, "It is 7.", parentObservationId="app")
    assert join_trace(list(read_log([around, draft])), CallKinds()).answer == "I cannot say."

    beside = observation("search", "SPAN", "Key?", "Three documents")
    assert (
        join_trace(list(read_log([beside, draft | {"parentObservationId": None}])), CallKinds()).outcome.reply.text
        == "It is 7."
    )
    failed = observation("draft", "GENERATION", asked, None, level="ERROR", statusMessage="timed out")
    assert join_trace(list(read_log([beside, failed])), CallKinds()).error == "timed out"
