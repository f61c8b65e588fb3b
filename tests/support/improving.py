"""An eval whose prompt can be improved, and a stand-in for the model that writes the drafts."""

import random
from pathlib import Path

from support.helpers import same
from tastetest import Eval, complete

WRITER, WEAK = "gpt-4o", "Answer for a {audience}."


STRONG = "Think twice, then answer for a {audience}."


FLAGS = ("improve", "--model", "gpt-4o-mini", "--writer-model", WRITER)


async def answer(question: str, model: str, prompt: str) -> str:
    return (await complete(question, model=model, system=prompt, max_tokens=20)).text


def cases(count):
    return [
        {
            "id": n,
            "category": "ab"[n % 2],
            "audience": "child",
            "question": f"Is parcel {n} here yet?",
            "expected": "yes",
        }
        for n in range(count)
    ]


def spec(count=150, task=answer, metrics=(same,), rows=None):
    return Eval("parcels", rows or cases(count), task, metrics, prompts={"weak": WEAK}, home=Path.cwd())


def serve(provider, drafts=(STRONG,), gain=0.3):
    """Half of the cases are right, and `gain` more once the prompt says to think twice."""

    def respond(call):
        if call.body["model"] == WRITER:
            draft = drafts[(len(writer_calls(provider)) - 1) % len(drafts)]
            return f"Here it is:\n<new_prompt>\n{draft}\n</new_prompt>" if isinstance(draft, str) else draft
        return "yes" if random.Random(call.text).random() < 0.5 + gain * ("Think twice" in call.system) else "no"

    provider.respond = respond


def writer_calls(provider):
    return [call for call in provider.calls if call.body["model"] == WRITER]


def named(number):
    def always(prediction: str) -> bool:
        return True

    always.__name__ = f"always_{number}"
    return always
