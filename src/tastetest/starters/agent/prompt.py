"""What is tested: the prompts, the tools and the model call."""

import json
from pathlib import Path

from tastetest import complete

ROLE = "You help the customers of a kitchen shop. An order can be refunded within 30 days of its delivery."
PROMPTS = {
    "plain": ROLE,
    "careful": f"{ROLE} Look an order up before you refund it. If you lack its number, ask. If you refuse, say why.",
}
SHOP = json.loads((Path(__file__).parent / "evals" / "shop.json").read_text(encoding="utf-8"))


# The model is told each tool's name, docstring and parameters, so they are part of the prompt.
def find_order(number: int) -> object:
    """Look up an order's item, price and delivery."""
    return SHOP["orders"].get(str(number), "There is no such order.")


def check_stock(item: str) -> object:
    """Count how many of an item are in stock."""
    return SHOP["stock"].get(item.lower(), f"The shop sells only: {', '.join(SHOP['stock'])}.")


def refund(number: int) -> str:
    """Pay an order back to the customer. This cannot be undone."""
    # It changes nothing: cases run at the same time, and a resumed run calls the tools again.
    return f"Refunded {SHOP['orders'][str(number)]['euros']} euros."


async def support(question: str, model: str | None, prompt: str) -> str:
    reply = await complete(question, model=model, system=prompt, tools=[find_order, check_stock, refund], max_steps=5)
    return reply.text
