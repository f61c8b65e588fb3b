"""What is tested: the prompts and the model call."""

from tastetest import complete

PROMPTS = {
    "plain": "Summarise the text in one sentence.",
    "facts": "Summarise the text in at most 25 words. Keep what happened, why, and the main figure.",
}


async def summarize(text: str, model: str | None, prompt: str) -> str:
    return (await complete(text, model=model, system=prompt)).text
