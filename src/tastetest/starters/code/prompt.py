"""What is tested: the prompts and the model call."""

from tastetest import complete

PROMPTS = {
    "plain": "Write the Python function. Reply with code only.",
    "careful": "Write the Python function, minding empty inputs and other edge cases. Reply with code only.",
}


async def write_code(question: str, model: str | None, prompt: str) -> str:
    return (await complete(question, model=model, system=prompt)).text
