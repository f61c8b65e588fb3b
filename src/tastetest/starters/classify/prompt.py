"""What is tested: the prompts and the model call."""

from typing import Literal, get_args

from pydantic import BaseModel

from tastetest import complete

Label = Literal["billing", "bug", "account", "feature"]
LABELS = get_args(Label)
PROMPTS = {
    "plain": f"Classify the message as one of: {', '.join(LABELS)}. Reply in JSON, with the label.",
    "defined": "Classify the message as billing (charges, invoices), bug (something is broken), "
    "account (logins, users) or feature (a wish). Reply in JSON, with the label.",
}


class Choice(BaseModel):
    label: Label


async def classify(text: str, model: str | None, prompt: str) -> str:
    return (await complete(text, model=model, system=prompt, schema=Choice)).text
