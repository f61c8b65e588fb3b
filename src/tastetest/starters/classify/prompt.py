"""What is tested: the prompts and the model call."""

from tastetest import complete

LABELS = ["billing", "bug", "account", "feature"]
PROMPTS = {
    "plain": f"Classify the message as one of: {', '.join(LABELS)}. Reply with the label alone.",
    "defined": "Classify the message as billing (charges, invoices), bug (something is broken), "
    "account (logins, users) or feature (a wish). Reply with the label alone.",
}


async def classify(text: str, model: str | None, prompt: str) -> str:
    return (await complete(text, model=model, system=prompt)).text
