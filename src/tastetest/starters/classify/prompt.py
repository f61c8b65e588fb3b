"""What is tested: the prompts and the model call."""

from typing import Literal

from pydantic import BaseModel

from tastetest import complete

PROMPTS = {
    "plain": "What is the topic of the customer's message? Reply in JSON.",
    "defined": "Classify the message as payment (charges, invoices, prices, refunds), "
    "error (something is broken or crashes), account (logins, passwords, users), "
    "suggestion (a wish for a new feature).",
}


class Choice(BaseModel):
    topic: Literal["payment", "error", "account", "suggestion"]


async def classify(text: str, model: str, prompt: str) -> str:
    """The schema holds the answer to the four topics, whatever the prompt says."""
    # Sampling drowns a tiny model's signal, whereas hosted reasoning models may refuse a temperature.
    temperature = 0 if model.startswith("local/") else None
    return (await complete(text, model=model, system=prompt, schema=Choice, temperature=temperature)).text
