"""NAME.calls.jsonl: each trial's calls, beside its CSV."""

import base64
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from conftest import ask, questions, rows_of, same, write_rows
from hypothesis import given
from hypothesis import strategies as st
from provider import Reply

from tastetest import Eval, complete, judge
from tastetest.core.call import Attachment, Call, Message, ToolCall
from tastetest.core.call import Reply as StoredReply
from tastetest.core.run import Record, Run
from tastetest.core.table import Table
from tastetest.core.trial import Output, Trial
from tastetest.store.calls import CallsWriter, StoredCalls
from tastetest.store.runs import load


def calls_of(name):
    run = load(Path(f"experiments/{name}.csv"))
    stored = StoredCalls(run)
    return [stored.of(row) for row in range(len(run.trials))]


@pytest.mark.parametrize("with_ids", [True, False])
def test_calls_stay_with_their_rows_through_sorting_and_scoring(with_ids, cli, provider):
    provider.respond = lambda call: (
        '{"reason": "so", "score": 7}' if call.system else Reply(f"{call.text} {len(provider.calls)}", reasoning="Hm.")
    )
    rows = [row | {"id": n} if with_ids else row for n, row in enumerate(questions(4))]
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "run", on=Eval("e", rows, ask, [judge("good", "Good?")]))
    write_rows("experiments/run.csv", rows_of("run")[::-1])
    for row, (answering, judging) in zip(rows_of("run"), calls_of("run"), strict=True):
        assert (answering.messages[0].text, answering.reply.text) == (row["question"], row["response"])
        assert (answering.reply.reasoning, answering.metric, judging.metric) == ("Hm.", None, "good")
        assert answering.reply.cost_usd == pytest.approx(float(row["cost_usd"]))

    cli("score", "run", "--name", "again", on=Eval("e", rows, ask, [same]))
    assert calls_of("again") == [calls[:1] for calls in calls_of("run")]


def test_what_many_trials_share_is_stored_once(cli, provider):
    system, template = "Be brief. " * 50, "Some rules.\n\n" * 200
    image = base64.b64encode(random.Random(0).randbytes(30_000)).decode()

    async def task(question):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        turns = [{"role": "user", "content": [picture]}, {"role": "user", "content": template + question}]
        return await complete(turns, system=system)

    cli("--model", "gpt-4o", "--name", "run", on=Eval("e", questions(50), task, [same]))
    stored = Path("experiments/run.calls.jsonl").read_text()
    assert (stored.count(system), stored.count(image), stored.count("Some rules.")) == (1, 1, 200)
    assert "authorization" not in stored.lower()
    messages = calls_of("run")[7][0].messages
    assert (messages[1].files, messages[2].text) == ([Attachment("image/png", image)], f"{template}question 7")


texts = st.text(max_size=9) | st.text('ab\n"', min_size=1, max_size=5).map(lambda text: text * 300)
values = st.dictionaries(st.sampled_from(["shared", "text", "calls"]), texts | st.integers(), max_size=2)
tool_calls = st.lists(st.builds(ToolCall, texts, values, st.none() | texts, texts), max_size=2).map(
    lambda own: own or ()
)
files = st.lists(st.builds(Attachment, texts, texts), max_size=2).map(lambda own: own or ())
counts = st.none() | st.integers(0, 2)
replies = st.builds(StoredReply, texts, input_tokens=counts, cost_usd=counts, reasoning=texts, tool_calls=tool_calls)
messages = st.builds(Message, st.sampled_from(["user", "tool"]), texts, texts, tool_calls, files, texts)
calls = st.builds(
    Call,
    texts,
    texts,
    st.lists(messages, max_size=2),
    values,
    st.integers(0, 9),
    st.sampled_from([None, "m"]),
    st.none() | replies,
    texts,
)


@given(st.lists(calls, max_size=2), st.sampled_from(["1", 'x", "calls": [', "é"]))
def test_what_is_written_is_read_back(own, case):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        path, writer = Path(folder, "run.csv"), CallsWriter(stack, Path(folder))
        writer.add(case, 1, own)
        writer.publish(path)
        run = Run("run", Table.from_rows([{"id": case}], "cases"), [Trial(1, Output())], Record(), path)
        assert StoredCalls(run).of(0) == own

        copier = CallsWriter(stack, Path(folder))
        copier.add(case, 1, own[:1], earlier=StoredCalls(run).behind_answer(0))
        copier.publish(path)
        assert StoredCalls(run).of(0) == [call for call in own if call.metric is None] + own[:1]
