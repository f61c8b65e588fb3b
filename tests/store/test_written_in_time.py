"""A reply is on disk before the app has it, and a secret is masked however late it is learned."""

import asyncio
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.helpers import questions, same

from tastetest import Eval, complete
from tastetest.core import secrets as masking
from tastetest.gateway.call_store import Recorded, Response
from tastetest.store.calls import CallsWriter
from tastetest.store.journal import Journal


def journalled():
    return "".join(path.read_text() for path in Path("logs").glob("*.jsonl"))


def test_each_reply_is_in_the_journal_before_the_task_has_it(cli, provider):
    provider.respond = lambda call: f"reply to {call.text}."
    were_stored = []

    async def one(text):
        reply = await complete(text)
        were_stored.append(reply.text in journalled())
        return reply.text

    async def task(question):
        return (await asyncio.gather(one(f"{question} a"), one(f"{question} b")))[0]

    cli("--model", "gpt-4o", on=Eval("e", questions(10), task, [same]))
    assert were_stored == [True] * 20


def test_any_other_entry_is_written_at_once_with_the_replies_before_it():
    with ExitStack() as stack:
        journal = Journal(stack, Path("logs"), "e", "command")
        journal.remember("key", Recorded(Response(200, b"paid for")))
        journal.set_flag("hung")
        assert journalled().index("paid for") < journalled().index("hung")


def test_a_baselines_reply_is_copied_as_soon_as_it_is_used():
    with ExitStack() as stack:
        baseline = {"key": {"kind": "call", "response": {"content": "accepted"}}}
        assert Journal(stack, Path("logs"), "e", "command", baseline=baseline).recall("key")
        assert "accepted" in journalled()


@pytest.mark.parametrize("how", ["remembered", "variable", "while a line is written"])
def test_a_secret_learned_late_is_masked_in_the_calls_file(how, monkeypatch):
    secret = f"late1{secrets.token_hex(12)}"
    with ExitStack() as stack:
        writer = CallsWriter(stack, Path())
        if how == "while a line is written":  # as by another thread
            masking.read_environment()  # now, since this one will hold the lock that that needs
            forms = masking.forms_of
            monkeypatch.setattr(masking, "forms_of", lambda value: writer.add(secret, 1, []) or forms(value))
        else:
            writer.add(secret, 1, [])
        if how == "variable":
            monkeypatch.setenv("LATE_API_KEY", secret)
        else:
            masking.remember_secret(secret)
            writer.add("another", 1, [])
        writer.publish(Path("run.csv"))
    stored = Path("run.calls.jsonl").read_text()
    assert secret not in stored and masking.MASKED in stored
