"""Conversations from elsewhere, in a sheet's column, through `score`."""

import json
import re

import pytest
from support.helpers import column, write_rows
from support.logs import FORMS, OPENAI, write_lines

from tastetest import Eval, Message, ToolCall, judge

TRANSCRIPT = (
    'user: Where is order 7?\n\nassistant: [calls find({"order": 7})]\n\ntool: shipped\n\nassistant: It has shipped.'
)


@pytest.fixture
def judged(cli, provider):
    """Scores rows with a judge, and gives the parts of the last message that it was sent."""
    provider.respond = lambda call: json.dumps({"reason": "so", "score": 5})

    def run(file, rubric="Is it good?", task=None, name="run"):
        on = Eval("logs", None, task, [judge("quality", rubric)])
        ran = cli("score", file, "--judge-model", "gpt-4o", "--name", name, on=on)
        assert ran.code == 0, ran.err
        found = re.findall(r"<(\w+)-(\w{8})>\n(.*?)\n</\1-\2>", provider.calls[-1].text, re.DOTALL)
        return {tag: text for tag, _, text in found}

    return run


def chat(messages: list[dict]) -> str:
    raise AssertionError("stored answers need no task")


@pytest.mark.parametrize("task", [chat, None])
def test_a_logged_answer_is_not_its_own_reference(judged, task):
    parts = judged(write_lines([{"messages": OPENAI, "response": "It has shipped.", "latency_s": 2}]), task=task)
    assert set(parts) == {"question", "answer"}
    assert "It has shipped." not in parts["question"]
    assert judged("experiments/run.csv", task=task, name="again") == parts


def test_another_last_turn_is_still_the_reference(judged):
    parts = judged(write_lines([{"messages": OPENAI, "response": "No idea."}]), task=chat)
    assert parts["reference"] == "It has shipped."


def test_opentelemetrys_parts_reach_the_judge(judged):
    parts = judged(write_lines([{"messages": FORMS["otel"][:2], "response": "Yes."}]), task=chat)
    assert parts["question"] == "system: Be brief.\n\nuser: Where is order 7?"


@pytest.mark.parametrize(
    "turn",
    [{"role": "user", "body": "Hi"}, {"role": "user", "parts": [{"type": "text"}]}, {"role": "user", "content": ""}],
)
def test_unreadable_messages_are_refused_before_any_call(cli, provider, turn):
    file = write_lines([{"messages": OPENAI, "response": "Yes."}, {"messages": [turn], "response": "Yes."}])
    ran = cli("score", file, "--judge-model", "gpt-4o", on=Eval("logs", None, chat, [judge("quality", "Good?")]))
    assert (ran.code, provider.calls) == (2, [])
    assert "row 2, column 'messages'" in ran.err


@pytest.mark.parametrize("form", FORMS)
def test_tool_calls_have_their_results_in_every_form(cli, form):
    def made(transcript: list[Message], tool_calls: list[ToolCall]) -> tuple[bool, str]:
        in_turns = [call for turn in transcript for call in turn.tool_calls]
        return in_turns == tool_calls, repr([(call.name, call.arguments, call.result) for call in tool_calls])

    ran = cli("score", write_lines([{"transcript": FORMS[form]}]), "--name", "run", on=Eval("logs", None, None, [made]))
    assert ran.code == 0, ran.err
    assert (column("run", "made"), column("run", "made_reason")) == (["1"], ["[('find', {'order': 7}, 'shipped')]"])


@pytest.mark.parametrize("form", FORMS)
def test_a_transcript_alone_gives_the_judge_what_a_live_run_would(judged, form):
    parts = judged(write_lines([{"transcript": FORMS[form]}]), "Read {transcript} and {tool_calls}.")
    assert parts == {
        "question": "Where is order 7?",
        "transcript": TRANSCRIPT,
        "tool_calls": 'find({"order": 7})\nresult: shipped',
        "answer": "It has shipped.",
    }


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_conversation_in_a_csv(judged, write):
    assert judged(write_rows("log.csv", [{"transcript": write(OPENAI)}]), "{transcript}")["transcript"] == TRANSCRIPT


def test_a_transcript_in_prose_stays_as_it_is(judged):
    rows = [{"question": "Sum up.", "transcript": "[Ann] Hello.", "response": "A greeting."}]
    assert judged(write_lines(rows), "{transcript}")["transcript"] == "[Ann] Hello."
