"""Replies as real services send them, and a run through `complete()` or through the user's own client."""

import asyncio
import json

import anthropic
import openai
import pytest

from support.helpers import ask, column, questions, same
from support.provider import Fault
from tastetest import Eval, complete

GPT, CLAUDE = "gpt-4o", "claude-sonnet-5-5"


def own_client(question: str, model: str) -> str:
    turns = [{"role": "user", "content": question}]
    if model == CLAUDE:
        with anthropic.Anthropic() as claude:
            blocks = claude.messages.create(model=model, messages=turns, max_tokens=50).content
        return blocks[-1].text if blocks else ""
    with openai.OpenAI() as gpt:
        message = gpt.chat.completions.create(model=model, messages=turns).choices[0].message
    return (message and message.content) or ""


both_ways = pytest.mark.parametrize("task", [ask, own_client])


def run(cli, task=ask, model=GPT, rows=1, *more):
    return cli("--model", model, "--name", "run", *more, on=Eval("e", questions(rows), task, [same]))


def error(status, message="no", headers=None, **fields):
    return Fault(status, headers=headers or {}, raw=json.dumps({"error": {"message": message, **fields}}))


def whole(**body):
    return Fault(200, headers={"content-type": "application/json"}, raw=json.dumps(body))


def in_turn(provider, *replies):
    """Give these replies, and then `yes`."""
    left = iter(replies)
    provider.respond = lambda call: next(left, "yes")


def reply_to(model=GPT):
    return asyncio.run(complete("Hi", model=model))


def costs():
    return [float(cost) for cost in column("run", "cost_usd")]
